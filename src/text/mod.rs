//! Keeps text from models, commands and files as text: no terminal codes, and of bounded size.

mod clean;
mod encoding;
mod mentions;
pub mod prose;

pub use clean::{Cleaner, plain, visible};
pub use encoding::{Encoding, decode, decode_exactly};
pub use mentions::{Mention, mentions};

/// As `visible` for a script, line by line and with its indentation.
pub fn visible_lines(script: &str) -> Vec<String> {
    let indent = |line: &str| " ".repeat(line.len() - line.trim_start_matches([' ', '\t']).len());
    script
        .trim()
        .split('\n')
        .map(|line| indent(line) + &visible(line))
        .collect()
}

/// Plain text on one line, with runs of white space folded.
pub fn one_line(text: &str) -> String {
    plain(&text.replace('\r', " "))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// At most `bytes` bytes, ending in an ellipsis if anything was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]
    )
}

/// The last `bytes` bytes, from the start of a line where there is one.
pub fn tail(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let end = &text[text.ceil_char_boundary(text.len() - bytes)..];
    end.split_once('\n')
        .map(|(_, rest)| rest)
        .filter(|rest| !rest.is_empty())
        .unwrap_or(end)
}

/// "a, b, c and 4 more".
pub fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown = names
        .by_ref()
        .take(most)
        .map(|name| visible(name.as_ref()))
        .collect::<Vec<_>>()
        .join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "1 task", "2 tasks".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The candidate that `word` most likely meant.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 200).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// One word for `sh`, whatever it holds.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-+=:@,".contains(c))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A run of at least `least` backticks, longer than any in `text`.
pub fn backticks(text: &str, least: usize) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(|run| run.len() + 1)
            .fold(least, usize::max),
    )
}

/// A Markdown code block that nothing in `text` can close.
pub fn fenced(language: &str, text: &str) -> String {
    let fence = backticks(text, 3);
    format!(
        "{fence}{language}\n{}\n{fence}",
        text.trim_end_matches('\n')
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(clip("한국어 text", 8), "한…");
        assert_eq!(tail("one\ntwo\n한국어", 11), "한국어");
    }
}
