//! The thread as rows. Finished entries are laid out once, and so is all but the end of the reply that streams.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::link::frame::ReplyDelta;
use crate::store::thread::{Entry, Voice};
use crate::tui::text::markdown;
use crate::tui::text::pager::{Lines, Pager};
use crate::tui::text::row::{Row, row};
use crate::tui::text::stream::{Section, Stream};
use crate::tui::theme::StyleRole;

const ROWS_KEPT: usize = 10_000;
/// A longer line is broken, so that no frame wraps more than this of it.
const ROW_BYTES: usize = 8 * 1024;

#[derive(Default)]
pub struct Thread {
    pub rows: Rows,
    pub pager: Pager,
    reply: Stream,
    last_voice: Option<Voice>,
}

#[derive(Default)]
pub struct Rows {
    /// Those of the entries, then those of the reply's closed sections.
    finished: VecDeque<Row>,
    /// How many of them are the reply's.
    of_reply: usize,
    dropped: usize,
    tail: Vec<Row>,
}

impl Rows {
    fn take_reply(&mut self) -> VecDeque<Row> {
        let entries = self.finished.len() - std::mem::take(&mut self.of_reply);
        self.finished.split_off(entries)
    }

    fn drop_oldest(&mut self) {
        let excess = self.finished.len().saturating_sub(ROWS_KEPT);
        self.finished.drain(..excess);
        self.dropped += excess;
        self.of_reply = self.of_reply.min(self.finished.len());
    }

    fn needs_gap_before(&self, section: &Section) -> bool {
        !(section.mid_block || section.rows.is_empty() || self.finished.is_empty())
    }
}

pub fn entry_rows(voice: Voice, text: &str) -> Vec<Row> {
    let (mark, mark_role, role) = match voice {
        Voice::Coordinator => return markdown::render(text),
        Voice::Tool => {
            return vec![
                row(StyleRole::Muted, text)
                    .with_lead(row(StyleRole::Muted, "› "))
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
        (0, _) | (_, Voice::User) => row(role, line).with_lead(row(mark_role, mark)),
        (_, Voice::Note) => row(StyleRole::Muted, line).with_lead(row(mark_role, "  ")),
        _ => row(role, line).with_lead(row(mark_role, "  ")),
    };
    paragraphs
        .into_iter()
        .flat_map(|paragraph| paragraph.lines().enumerate().map(line))
        .collect()
}

impl Thread {
    /// Adds an entry, before any reply that streams.
    pub fn push(&mut self, Entry { voice, text, .. }: &Entry) {
        let rows = &mut self.rows;
        let reply = rows.take_reply();

        let runs_on = self.last_voice == Some(*voice) && matches!(voice, Voice::Tool | Voice::Note);
        if self.last_voice.is_some() && !runs_on {
            rows.finished.push_back(Row::default());
        }
        self.last_voice = Some(*voice);
        for row in entry_rows(*voice, text) {
            rows.finished.extend(row.split(ROW_BYTES));
        }

        rows.of_reply = reply.len();
        rows.finished.extend(reply);
        rows.drop_oldest();
    }

    /// Takes in what is new. `set_tail` shows it.
    pub fn absorb(&mut self, entries: &[Entry], delta: &ReplyDelta) {
        if delta.start_over {
            self.reply = Stream::default();
            self.rows.take_reply();
        }
        for entry in entries {
            self.push(entry);
        }

        let rows = &mut self.rows;
        for section in self.reply.push(&delta.text) {
            let before = rows.finished.len();
            if rows.needs_gap_before(&section) {
                rows.finished.push_back(Row::default());
            }
            rows.finished.extend(section.rows);
            rows.of_reply += rows.finished.len() - before;
            rows.drop_oldest();
        }
    }

    /// Lays out what follows the finished rows.
    pub fn set_tail(&mut self, thinking: bool, queued: &[String]) {
        let mut tail = Vec::new();
        let open = self.reply.open_section();
        if self.rows.needs_gap_before(&open) {
            tail.push(Row::default());
        }
        tail.extend(open.rows);

        let mut add_block = |block: Vec<Row>| {
            if !(tail.is_empty() && self.rows.finished.is_empty()) {
                tail.push(Row::default());
            }
            tail.extend(block);
        };
        if thinking && self.reply.is_empty() {
            add_block(vec![
                row(StyleRole::Working, "● ").and(StyleRole::Muted, "thinking…"),
            ]);
        }
        if !queued.is_empty() {
            add_block(queued.iter().map(|text| queued_row(text)).collect());
        }
        self.rows.tail = tail;
    }
}

fn queued_row(message: &str) -> Row {
    let start = &message[..message.floor_char_boundary(ROW_BYTES)];
    row(StyleRole::Muted, start)
        .with_lead(row(StyleRole::Warning, "queued: "))
        .fold()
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
