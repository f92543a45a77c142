//! Keeps the hosts that a person allows always, in their own config.

use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, Value};

use crate::error::{Context, Error, Result};

/// Adds them to `sandbox.allow_hosts`. The rest of the file stays as it is, and so does a link to it.
pub fn allow_always(user_file: &Path, hosts: &[String]) -> Result<()> {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let file = user_file.canonicalize().unwrap_or(user_file.to_owned());
    let old = match std::fs::read_to_string(&file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read.context(format_args!("read {}", file.display()))?,
    };
    let new = with_hosts(&old, hosts)
        .ok_or_else(|| Error::new(format!("{} is not a valid config", file.display())))?;
    super::layout::make_private(file.parent().unwrap_or(&file))?;
    super::replace_synced(&file, new.as_bytes())
}

fn with_hosts(config: &str, hosts: &[String]) -> Option<String> {
    let mut document: DocumentMut = config.parse().ok()?;
    let sandbox = document.entry("sandbox").or_insert_with(toml_edit::table);
    let entry = sandbox.as_table_like_mut()?.entry("allow_hosts");
    let list = entry.or_insert(Item::Value(Array::new().into()));
    if let Some(one) = list.as_str() {
        *list = Item::Value(Value::from_iter([one]));
    }
    let list = list.as_array_mut()?;
    for host in hosts {
        if !list.iter().any(|known| known.as_str() == Some(host)) {
            list.push(host);
        }
    }
    let new = document.to_string();
    Some(if config.contains("\r\n") {
        new.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        new
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_added_however_the_table_is_written() {
        for (old, new) in [
            ("", "[sandbox]\nallow_hosts = [\"a.test\"]\n"),
            (
                "# mine\r\n[sandbox]\r\nlevel = 'strict' # why\r\n",
                "# mine\r\n[sandbox]\r\nlevel = 'strict' # why\r\nallow_hosts = [\"a.test\"]\r\n",
            ),
            (
                "sandbox.allow_hosts = 'b.test'\n",
                "sandbox.allow_hosts = [\"b.test\", \"a.test\"]\n",
            ),
            (
                "sandbox = { allow_hosts = ['a.test'] }\n",
                "sandbox = { allow_hosts = ['a.test'] }\n",
            ),
        ] {
            assert_eq!(with_hosts(old, &["a.test".into()]).as_deref(), Some(new));
        }
    }
}
