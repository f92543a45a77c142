//! The thread as rows. Finished entries are laid out once; only the reply that streams is laid out again.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::store::thread::{Entry, Voice};
use crate::tui::text::markdown;
use crate::tui::text::pager::{Lines, Pager};
use crate::tui::text::row::{Row, row};
use crate::tui::theme::StyleRole;

const ROWS_KEPT: usize = 10_000;

#[derive(Default)]
pub struct Thread {
    pub rows: Rows,
    pub pager: Pager,
    pub streaming: String,
}

#[derive(Default)]
pub struct Rows {
    finished: VecDeque<Row>,
    dropped: usize,
    last_voice: Option<Voice>,
    tail: Vec<Row>,
}

fn spoken(voice: Voice, text: &str) -> Vec<Row> {
    let (mark, mark_ink, role) = match voice {
        Voice::Coordinator => return markdown::render(text),
        Voice::Tool => {
            return vec![
                row(StyleRole::Muted, text)
                    .led(row(StyleRole::Muted, "› "))
                    .fold(),
            ];
        }
        Voice::User => ("▌ ", StyleRole::Focus, StyleRole::Strong),
        Voice::Note => ("◆ ", StyleRole::Working, StyleRole::Text),
        Voice::Notice => ("· ", StyleRole::Muted, StyleRole::Muted),
        Voice::Error => ("✗ ", StyleRole::Bad, StyleRole::Bad),
    };
    // Each paragraph of a note is about one task, and its first line says how that ended.
    let paragraphs = if voice == Voice::Note {
        text.trim_end().split("\n\n").collect()
    } else {
        vec![text.trim_end()]
    };
    let line = |(at, line): (usize, &str)| match (at, voice) {
        (0, _) | (_, Voice::User) => row(role, line).led(row(mark_ink, mark)),
        (_, Voice::Note) => row(StyleRole::Muted, line).led(row(mark_ink, "  ")),
        _ => row(role, line).led(row(mark_ink, "  ")),
    };
    paragraphs
        .into_iter()
        .flat_map(|paragraph| paragraph.lines().enumerate().map(line))
        .collect()
}

impl Thread {
    pub fn push(&mut self, Entry { voice, text, .. }: &Entry) {
        let rows = &mut self.rows;
        let runs_on = |last| last == *voice && matches!(voice, Voice::Tool | Voice::Note);
        if rows
            .last_voice
            .replace(*voice)
            .is_some_and(|last| !runs_on(last))
        {
            rows.finished.push_back(Row::default());
        }
        rows.finished.extend(spoken(*voice, text));
        rows.dropped += rows
            .finished
            .drain(..rows.finished.len().saturating_sub(ROWS_KEPT))
            .count();
    }

    /// Lays out what follows the finished entries.
    pub fn set_tail(&mut self, thinking: bool, queued: &[String]) {
        let mut blocks = vec![markdown::render(&self.streaming)];
        if thinking && self.streaming.is_empty() {
            blocks.push(vec![
                row(StyleRole::Working, "● ").and(StyleRole::Muted, "thinking…"),
            ]);
        }
        let waiting = |text: &String| {
            row(StyleRole::Muted, text)
                .led(row(StyleRole::Warning, "queued: "))
                .fold()
        };
        blocks.push(queued.iter().map(waiting).collect());
        let parted = blocks
            .into_iter()
            .filter(|block| !block.is_empty())
            .flat_map(|block| [vec![Row::default()], block]);
        self.rows.tail = parted
            .flatten()
            .skip(usize::from(self.rows.finished.is_empty()))
            .collect();
    }
}

impl Lines for Rows {
    fn ends(&self) -> Option<(usize, usize)> {
        Some((
            self.dropped,
            self.dropped + (self.finished.len() + self.tail.len()).checked_sub(1)?,
        ))
    }

    fn row(&self, line: usize) -> Cow<'_, Row> {
        let at = line.saturating_sub(self.dropped);
        self.finished
            .get(at)
            .or_else(|| self.tail.get(at - self.finished.len()))
            .map(Cow::Borrowed)
            .unwrap_or_default()
    }
}
