//! A list's file as text and as lines that know their place in it, so that an edit changes no other byte.
//!
//! Lines are read one by one rather than as CommonMark, which would turn a list indented with tabs into code.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::text::{self, Encoding};

/// The text as it was saved, with its own line ends.
pub struct Document {
    text: String,
    encoding: Encoding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Blank,
    Text,
    Heading(usize),
    Rule,
    /// The line that opens a code block.
    Fence,
    Code,
    /// The line that closes one.
    FenceEnd,
    FrontMatter,
    /// A comment, or a heading's underline.
    Hidden,
}

#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    pub number: usize,
    pub kind: Kind,
    /// In columns.
    pub indent: usize,
    /// Without its indent and, for a heading, its marks. Code keeps what indent it has beyond its fence's.
    pub text: &'a str,
}

/// Replaces a part of the document.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    pub range: Range<usize>,
    pub text: String,
}

impl Document {
    pub fn new(file: &str, bytes: &[u8]) -> Result<Self> {
        if bytes.len() as u64 > crate::plan::file::MAX_BYTES {
            return Err(Error::refused("is larger than 16 MB")
                .hint("Split it into smaller lists.")
                .at(file));
        }
        let not_text = |line| {
            Error::refused("is not UTF-8 text")
                .hint("Save it as UTF-8.")
                .at(format!("{file}:{line}"))
        };
        let (text, encoding) = text::decode_exactly(bytes).map_err(not_text)?;
        Ok(Self { text, encoding })
    }

    pub fn text(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }

    /// The edit that replaces `part`, which must be a slice of this document's text.
    pub fn replace(&self, part: &str, text: impl Into<String>) -> Edit {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        Edit {
            range: start..start + part.len(),
            text: text.into(),
        }
    }

    /// The edit that adds `text` after `part`.
    pub fn append(&self, part: &str, text: &str) -> Edit {
        self.replace(&part[part.len()..], text)
    }

    pub fn line_end(&self) -> &'static str {
        if self.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        }
    }

    /// The file's bytes with these edits made. One that overlaps an earlier one is left out.
    pub fn edited(&self, mut edits: Vec<Edit>) -> Vec<u8> {
        edits.sort_by_key(|edit| edit.range.start);
        let mut text = String::new();
        let mut copied = 0;
        for edit in edits {
            if let Some(between) = self.text.get(copied..edit.range.start) {
                text.extend([between, &edit.text]);
                copied = edit.range.end;
            }
        }
        text += &self.text[copied..];
        self.encoding.encode(text)
    }

    pub fn lines(&self) -> Vec<Line<'_>> {
        let raw: Vec<&str> = self
            .text()
            .split('\n')
            .flat_map(|line| line.trim_end_matches('\r').split('\r'))
            .collect();
        let front_matter = front_matter(&raw);
        let mut lines: Vec<Line> = Vec::with_capacity(raw.len());
        let mut fence: Option<(&str, usize)> = None;
        let mut in_comment = false;
        for (index, raw) in raw.into_iter().enumerate() {
            let margin = &raw[..raw.len() - raw.trim_start().len()];
            let indent = margin
                .chars()
                .fold(0, |at, c| if c == '\t' { at / 4 * 4 + 4 } else { at + 1 });
            let mut text = raw.trim_start().trim_end();
            let kind = if front_matter.contains(&index) {
                Kind::FrontMatter
            } else if let Some((marks, margin_chars)) = fence {
                if text.starts_with(marks) && text.chars().all(|c| marks.starts_with(c)) {
                    fence = None;
                    Kind::FenceEnd
                } else {
                    let cut: usize = margin.chars().take(margin_chars).map(char::len_utf8).sum();
                    text = raw[cut..].trim_end();
                    Kind::Code
                }
            } else if in_comment || text.starts_with("<!--") {
                in_comment = !text.contains("-->");
                Kind::Hidden
            } else if let Some(marks) = fence_marks(text) {
                fence = Some((marks, margin.chars().count()));
                Kind::Fence
            } else if let Some(level) = underline(text, &lines) {
                lines[index - 1].kind = Kind::Heading(level);
                Kind::Hidden
            } else {
                let kind;
                (kind, text) = plain_kind(without_comment(text));
                kind
            };
            lines.push(Line {
                number: index + 1,
                kind,
                indent,
                text,
            });
        }
        lines
    }
}

fn front_matter(raw: &[&str]) -> Range<usize> {
    let start = raw
        .iter()
        .position(|line| !line.trim().is_empty())
        .unwrap_or_default();
    let has_key = |line: &&str| {
        line.split_once(':')
            .is_some_and(|(key, _)| key.chars().all(is_key_char))
    };
    let end = raw
        .iter()
        .skip(start + 1)
        .position(|line| line.trim_end() == "---");
    match end {
        Some(end) if raw[start].trim() == "---" && raw.get(start + 1).is_some_and(has_key) => {
            start..start + end + 2
        }
        _ => 0..0,
    }
}

fn is_key_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_- ".contains(c)
}

fn fence_marks(text: &str) -> Option<&str> {
    let text = super::inline::bullet(text).map_or(text, |(_, rest)| rest);
    let mark = text.chars().next().filter(|c| "`~".contains(*c))?;
    let rest = text.trim_start_matches(mark);
    let marks = &text[..text.len() - rest.len()];
    (marks.len() >= 3 && !rest.contains(mark)).then_some(marks)
}

/// The level that `text` gives to the line above, where that stands alone and isn't a list item, label or row.
fn underline(text: &str, above: &[Line]) -> Option<usize> {
    let level = ['=', '-']
        .iter()
        .position(|mark| text.len() >= 3 && text.chars().all(|c| c == *mark))?
        + 1;
    let (title, before) = above.split_last()?;
    let alone =
        before.last().is_none_or(|line| line.kind != Kind::Text) && title.kind == Kind::Text;
    let plain = super::inline::bullet(title.text).is_none()
        && !title.text.starts_with(['*', '|', '[', '_', '`']);
    (alone && plain && super::fields::label(title.text).is_none_or(|label| label.key.is_none()))
        .then_some(level)
}

fn without_comment(text: &str) -> &str {
    text.strip_suffix("-->")
        .and_then(|text| text.rsplit_once("<!--"))
        .map_or(text, |(text, _)| text.trim_end())
}

fn plain_kind(text: &str) -> (Kind, &str) {
    let title = text.trim_start_matches('#');
    let level = text.len() - title.len();
    let is_rule =
        |mark| text.matches(mark).count() >= 3 && text.chars().all(|c| c == mark || c == ' ');
    if text.is_empty() {
        (Kind::Blank, text)
    } else if (1..=6).contains(&level) && (title.starts_with(char::is_whitespace) || level > 1) {
        let unclosed = title.trim_end_matches('#');
        let title = if unclosed.ends_with(' ') {
            unclosed
        } else {
            title
        };
        (Kind::Heading(level), title.trim())
    } else if ['-', '*', '_'].into_iter().any(is_rule) {
        (Kind::Rule, text)
    } else {
        (Kind::Text, text)
    }
}
