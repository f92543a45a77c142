//! The table `[sandbox]`, and the one change that fanout makes to the user's file: a host that is always allowed.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml_edit::{Array, DocumentMut, Item, Value};

use super::file::File;
use super::values::{Hosts, Variables};
use crate::error::{Context, Error, Result};
use crate::plan::packet::List;
use crate::plan::settings::SandboxLevel;
use crate::process::Env;
use crate::store;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "the table [sandbox], with `level`, `mode` or `writable`"
)]
pub struct SandboxTable {
    pub level: Option<SandboxLevel>,
    pub mode: Option<SandboxMode>,
    /// Folders that commands may write to, beside the worktree and the usual caches.
    pub writable: Option<List>,
    /// What a command writes to /tmp is seen by its own task alone, where the kernel allows that.
    pub private_tmp: Option<bool>,
    /// Under `strict`: paths that commands can't read, beside the usual credential stores.
    pub hidden: Option<List>,
    /// Under `strict`: hidden paths that commands may read, and Unix sockets that they may reach.
    pub readable: Option<List>,
    /// Under `strict`: what commands may connect to, beside the recipes' registries and an agent's own API.
    pub allow_hosts: Option<Hosts>,
    /// Under `strict`: variables that look like secrets and still reach commands.
    pub pass_env: Option<Variables>,
}

/// The level is among a batch's settings.
#[derive(Debug, Clone, Default)]
pub struct Sandbox {
    pub mode: SandboxMode,
    /// Absolute paths.
    pub writable: Vec<PathBuf>,
    /// Commands write to the machine's own `/tmp`, even where they could have a private one.
    pub shares_tmp: bool,
    pub strict: StrictSettings,
    /// A flag gave the level.
    pub is_level_given: bool,
}

/// As the user wrote them, so that they hold on any host.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StrictSettings {
    pub hidden: Vec<String>,
    pub readable: Vec<String>,
    pub allow_hosts: Vec<String>,
    pub pass_env: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SandboxMode {
    #[default]
    Auto,
    Required,
    Off,
}

impl Sandbox {
    pub(super) fn read(file: &File, table: &SandboxTable, env: &Env) -> Result<Self> {
        let paths = |key: &str, list: &Option<List>| {
            let written = list.as_ref().map_or(Vec::new(), |list| list.0.clone());
            match written.iter().find(|path| absolute(path, env).is_none()) {
                Some(path) => Err(file
                    .error(
                        &["sandbox", key],
                        format!("{path:?} is not an absolute path"),
                    )
                    .hint("Start it with / or ~/.")),
                None => Ok(written),
            }
        };
        let writable = paths("writable", &table.writable)?;
        Ok(Self {
            mode: table.mode.unwrap_or_default(),
            writable: writable.iter().filter_map(|it| absolute(it, env)).collect(),
            shares_tmp: table.private_tmp == Some(false),
            strict: StrictSettings {
                hidden: paths("hidden", &table.hidden)?,
                readable: paths("readable", &table.readable)?,
                allow_hosts: inner!(table.allow_hosts).unwrap_or_default(),
                pass_env: inner!(table.pass_env).unwrap_or_default(),
            },
            is_level_given: false,
        })
    }
}

/// `None` unless it starts with `/` or `~/`.
pub fn absolute(folder: &str, env: &Env) -> Option<PathBuf> {
    match Path::new(folder).strip_prefix("~") {
        Ok(rest) => Some(env.home().join(rest)),
        Err(_) => Some(PathBuf::from(folder)).filter(|path| path.is_absolute()),
    }
}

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
    store::layout::make_private(file.parent().unwrap_or(&file))?;
    store::replace_synced(&file, new.as_bytes())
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
