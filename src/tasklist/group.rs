//! What a group of tasks hands down to each of them. It is bounded, as it is repeated for every task.

use super::document::{Kind, Line};
use super::draft::Draft;
use super::fields::{self, Key};
use super::{order, paths, score};
use crate::text;

pub const PART_OF: &str = "It is one part of this, whose instructions hold for it too";
const NOTE_BYTES: usize = 3_000;
const SHARED_BYTES: usize = 2_000;

/// A checkbox with numbered ones below it, or the heading of a phase.
#[derive(Debug, Clone, Default)]
pub struct Group {
    pub id: Option<String>,
    pub title: String,
    /// Its own lines, if it has any.
    pub instructions: Option<String>,
    pub depends: Vec<String>,
    pub write: Vec<String>,
    pub is_checkpoint: bool,
}

impl Group {
    /// `lines` are those that `head` was read from.
    pub fn new(mut head: Draft, lines: &[Line]) -> Self {
        head.tidy_title();
        let write = head.body.texts(Key::Write);
        Self {
            instructions: instructions(&head.title, lines),
            depends: few(head.body.texts(Key::Depends)),
            write: few(write.flat_map(|line| paths::in_field(line).0)),
            is_checkpoint: order::is_checkpoint(&head.title),
            id: head.id,
            title: head.title,
        }
    }
}

/// The title and its lines as a note. A score is left out, as ticks move it.
pub fn instructions(title: &str, lines: &[Line]) -> Option<String> {
    let said = |line: &Line| match line.kind {
        Kind::Text if !score::is_score(line) => Some(fields::respelled(line.text)),
        Kind::Fence | Kind::Code | Kind::FenceEnd => Some(line.text.to_owned()),
        _ => None,
    };
    let said: Vec<_> = lines.iter().filter_map(said).collect();
    let text = format!("{title}\n{}", said.join("\n"));
    (!said.is_empty()).then(|| note(PART_OF, &text, "the task list"))
}

pub fn note(label: &str, text: &str, list: &str) -> String {
    let mut note = format!("{label}: {}", text::clip(text, NOTE_BYTES));
    if text.len() > NOTE_BYTES {
        note += &format!(" (The rest is in {list}.)");
    }
    note
}

/// As many of the first as every task can be given.
pub fn few(items: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut bytes = 0;
    let items = items.into_iter().map(|item| item.as_ref().to_owned());
    let fits = |item: &String| {
        bytes += item.len() + 1;
        bytes <= SHARED_BYTES
    };
    items.take_while(fits).collect()
}
