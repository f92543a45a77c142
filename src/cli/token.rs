//! `token`: makes an operator token, shows it once, and keeps only its SHA-256.

use std::io::{ErrorKind, Read};

use super::{Exit, print, repo_context};
use crate::error::{Context, Error, Result};
use crate::plan::id::digest;
use crate::{store, text};

const KEY: &str = "operator_token_sha256";

pub fn run() -> Result<Exit> {
    repo_context::refuse_in_task()?;
    // The token is the user's own, so no repository's file has a say.
    let config = repo_context::config_anywhere(None)?;
    let path = config
        .user_file()
        .canonicalize()
        .unwrap_or_else(|_| config.user_file());
    if config.operator_token_sha256.is_some() {
        let hint = format!(
            "To replace it, delete {KEY} from {}, and run `fanout token` again.",
            path.display()
        );
        return Err(Error::refused("an operator token is set up already").hint(hint));
    }

    let mut random = [0; 32];
    std::fs::File::open("/dev/urandom")
        .and_then(|mut source| source.read_exact(&mut random))
        .context("draw a token")?;
    let token = &digest(random)[..24];
    let setting = format!("{KEY} = \"{}\"\n", digest(token));

    let bytes = match std::fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.context(format_args!("read {}", path.display()))?,
    };
    let (old, encoding) = text::decode_exactly(&bytes).map_err(|line| {
        Error::refused("is not UTF-8 text")
            .hint("Save it as UTF-8.")
            .at(format!("{}:{line}", path.display()))
    })?;

    let new = with_setting(&old, &setting).ok_or_else(|| {
        Error::refused(format!("could not find the place for the token in {}", path.display()))
            .hint("Write its approval settings as a table under the line [approval], and run `fanout token` again.")
    })?;
    store::layout::make_private(&config.folder)?;
    store::replace_synced(&path, &encoding.encode(new))?;
    print::out(token);
    print::aside(format!(
        "Keep this token where no agent can read it. {} holds only its SHA-256.",
        path.display()
    ));
    if !config.settings.approval.require_operator {
        print::aside(
            "Set require_operator = true under [approval] there, so that only a person approves.",
        );
    }
    Ok(Exit::Done)
}

/// The file with the setting under `[approval]`, and all else as the user wrote it.
fn with_setting(file: &str, setting: &str) -> Option<String> {
    let mut lines: Vec<_> = file
        .split_inclusive('\n')
        .map(|line| line.trim_end_matches('\n').to_owned() + "\n")
        .collect();
    let is_header = |code: &str| code.trim() == "[approval]";
    match lines
        .iter()
        .position(|line| line.split('#').next().is_some_and(is_header))
    {
        Some(header) => lines.insert(header + 1, setting.into()),
        None => lines.push(format!(
            "{}[approval]\n{setting}",
            if file.is_empty() { "" } else { "\n" }
        )),
    }

    let new = lines.concat();
    new.parse::<toml::Table>()
        .ok()?
        .get("approval")?
        .get(KEY)
        .is_some()
        .then_some(new)
}

#[test]
fn the_setting_joins_an_approval_table_that_opens_a_file_saved_on_windows() {
    let setting = format!("{KEY} = 'x'\n");
    let saved = "\u{feff}[approval]\r\ncountdown_secs = 0\r\n";
    let (old, encoding) = text::decode_exactly(saved.as_bytes()).unwrap();
    let file =
        with_setting(&old, &setting).map(|new| String::from_utf8(encoding.encode(new)).unwrap());
    assert_eq!(
        file,
        Some(format!(
            "\u{feff}[approval]\r\n{setting}countdown_secs = 0\r\n"
        ))
    );
}
