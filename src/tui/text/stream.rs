//! Markdown that comes in pieces, laid out in time that is linear in its length.
//!
//! Only its open end is laid out again, and that is never longer than `OPEN_BYTES`. What lies before is closed at the
//! start of a block. A block that is too long by itself is cut inside, which may spoil an emphasis or a table there,
//! until the finished reply takes the place of all this.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Tag};

use super::markdown;
use super::row::Row;

const OPEN_BYTES: usize = 8 * 1024;
/// Far below `OPEN_BYTES`, so that repeating a fence's line can't undo a cut.
const FENCE_BYTES: usize = 256;

#[derive(Default)]
pub struct Stream {
    open: String,
    /// The open text goes on with a block whose start is closed.
    mid_block: bool,
}

/// A stretch of the text, laid out.
pub struct Section {
    pub rows: Vec<Row>,
    /// It belongs to the block before it, so no empty line parts them.
    pub mid_block: bool,
}

/// Where the open text is closed.
struct Cut {
    at: usize,
    mid_block: bool,
    /// The line that opened the code block in which the cut falls, or nothing.
    fence: String,
}

impl Stream {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Gives the sections that this text has closed.
    pub fn push(&mut self, mut text: &str) -> Vec<Section> {
        let mut closed = Vec::new();
        loop {
            let (fitting, rest) =
                text.split_at(text.floor_char_boundary(OPEN_BYTES - self.open.len()));
            self.open.push_str(fitting);
            if rest.is_empty() {
                return closed;
            }
            text = rest;

            let cut = find_cut(&self.open);
            closed.push(self.section(cut.at));
            self.open.replace_range(..cut.at, &cut.fence);
            self.mid_block = cut.mid_block;
        }
    }

    pub fn open_section(&self) -> Section {
        self.section(self.open.len())
    }

    fn section(&self, end: usize) -> Section {
        Section {
            rows: markdown::render(&self.open[..end]),
            mid_block: self.mid_block,
        }
    }
}

/// Before the last block, or else late in the only one.
fn find_cut(text: &str) -> Cut {
    let line_start = |at: usize| text[..at].rfind('\n').map_or(0, |end| end + 1);
    let mut last_block = 0;
    let mut last_code: Option<Range<usize>> = None;
    let mut depth = 0;
    for (event, range) in markdown::parse(text).into_offset_iter() {
        if depth == 0 {
            last_block = range.start;
        }
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                last_code = Some(range);
                depth += 1;
            }
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    if let at @ 1.. = line_start(last_block) {
        return Cut {
            at,
            mid_block: false,
            fence: String::new(),
        };
    }

    let after_last = |mark| {
        let at = text.rfind(mark)? + 1;
        (at > text.len() / 2).then_some(at)
    };
    let at = after_last('\n').or(after_last(' ')).unwrap_or(text.len());
    let mut fence = String::new();
    if let Some(code) = last_code.filter(|code| code.start < at && at <= code.end) {
        let line = text[code.start..].lines().next().unwrap_or_default();
        let indent = (code.start - line_start(code.start)).min(3);
        fence = format!(
            "{:indent$}{}\n",
            "",
            &line[..line.floor_char_boundary(FENCE_BYTES)]
        );
    }
    Cut {
        at,
        mid_block: true,
        fence,
    }
}
