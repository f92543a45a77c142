//! Reads TOML that people write. Every error names the file and line, and an unknown key its nearest neighbour.

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};
use crate::text;

pub fn parse<T: DeserializeOwned>(file: &str, source: &str) -> Result<T> {
    toml::from_str(source).map_err(|error| {
        let line = error.span().map_or(1, |span| line_at(source, span.start));
        let pasted = source.lines().nth(line - 1).and_then(trace_of_pasting);
        let fallback =
            || pasted.unwrap_or_else(|| format!("Mend line {line} of {file}, then try again."));
        let error = explain(error.message());
        Error {
            hint: error.hint.clone().or_else(|| Some(fallback())),
            ..error
        }
        .at(format!("{file}:{line}"))
    })
}

/// What a chat or a word processor leaves in a line, and TOML's own message doesn't point at.
fn trace_of_pasting(line: &str) -> Option<String> {
    if line.starts_with("```") {
        return Some("Remove the Markdown fence (```) around the TOML.".into());
    }
    // Inside a string, any character is fine.
    let is_odd = |c: &char| !c.is_ascii() && (c.is_whitespace() || "‘’“”\u{200b}".contains(*c));
    let odd = line.split(['"', '\'', '#']).next()?.chars().find(is_odd)?;
    Some(format!(
        "The line holds U+{:04X}, which only looks like a plain space or quote. Type it anew.",
        odd as u32
    ))
}

/// Puts serde's message in a plan writer's words, and names the nearest key or value.
pub fn explain(message: &str) -> Error {
    let unknown = message
        .split_once(", expected ")
        .filter(|(head, _)| head.starts_with("unknown "));
    let Some((head, known)) = unknown else {
        return Error::refused(message.replace("missing field", "missing key"));
    };
    let word = head.split('`').nth(1).unwrap_or_default();
    let what = if head.starts_with("unknown field") {
        "key"
    } else {
        "value"
    };
    let error = Error::refused(format!("unknown {what} `{}`", text::visible(word)));
    match text::nearest(word, known.split('`').skip(1).step_by(2)) {
        Some(nearest) => error.hint(format!("Did you mean `{nearest}`?")),
        None => error,
    }
}

/// The line of the value at `path`, such as `["task", "3", "after"]`, or of as much of the path as exists.
pub fn line_of(source: &str, path: &[&str]) -> usize {
    let Ok(table) = DeTable::parse(source) else {
        return 1;
    };
    let root = DeValue::Table(table.into_inner());
    let mut value = &root;
    let mut offset = 0;
    for step in path {
        let next = match value {
            DeValue::Array(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
            value => value.get(*step),
        };
        let Some(next) = next else { break };
        value = next.get_ref();
        offset = next.span().start;
    }
    line_at(source, offset)
}

fn line_at(source: &str, offset: usize) -> usize {
    source
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
        + 1
}
