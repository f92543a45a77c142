//! One line of styled text. It never holds a control character, so whatever is drawn stays in its cells.

use std::ops::Range;

use ratatui::buffer::CellWidth;
use ratatui::style::Style;
use unicode_segmentation::UnicodeSegmentation;

use super::syntax::CodeLine;
use crate::text;
use crate::tui::theme::StyleRole;

#[derive(Debug, Clone, Default)]
pub struct Row {
    text: String,
    runs: Vec<Run>,
    /// Stands before the text and is not copied. Its bars repeat on wrapped lines.
    pub lead: Option<Box<Row>>,
    /// Lies under the whole line.
    pub background: Option<StyleRole>,
    pub code: Option<CodeLine>,
    /// It is cut at the edge rather than wrapped.
    pub folded: bool,
}

/// A stretch of a row in one style.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Run {
    pub end: usize,
    pub role: StyleRole,
    /// What it adds to the style of its role.
    pub extra: Style,
}

pub fn row(role: StyleRole, text: impl AsRef<str>) -> Row {
    Row::default().and(role, text)
}

/// One row a line.
pub fn rows(role: StyleRole, text: &str) -> impl Iterator<Item = Row> {
    text.lines().map(move |line| row(role, line))
}

impl Row {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn push(&mut self, role: StyleRole, style: Style, text: &str) {
        if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            self.text += text;
        } else {
            self.text += &text::plain(text)
                .replace('\t', "    ")
                .replace(['\n', '\u{2028}', '\u{2029}'], " ");
        }
        self.runs.push(Run {
            end: self.text.len(),
            role,
            extra: style,
        });
    }

    pub fn and(mut self, role: StyleRole, text: impl AsRef<str>) -> Self {
        self.push(role, Style::new(), text.as_ref());
        self
    }

    pub fn join(mut self, other: &Self) -> Self {
        for run in &other.runs {
            self.runs.push(Run {
                end: self.text.len() + run.end,
                ..*run
            });
        }
        self.text += &other.text;
        self
    }

    /// Adds `other` after a dot, if both hold something.
    pub fn join_dotted(self, other: &Self) -> Self {
        if self.text.is_empty() || other.text.is_empty() {
            return self.join(other);
        }
        self.and(StyleRole::Muted, " · ").join(other)
    }

    pub fn with_lead(self, lead: Self) -> Self {
        Self {
            lead: Some(Box::new(lead)),
            ..self
        }
    }

    pub fn fold(self) -> Self {
        Self {
            folded: true,
            ..self
        }
    }

    /// As rows of at most `most` bytes, broken after a space where there is one. A row is wrapped whole whenever any
    /// of it is on screen, so this bounds what a frame costs.
    pub fn split(self, most: usize) -> Vec<Self> {
        if self.text.len() <= most {
            return vec![self];
        }
        let mut parts = Vec::new();
        let mut start = 0;
        while start < self.text.len() {
            let mut end = self.text.floor_char_boundary(start + most);
            if end < self.text.len()
                && let Some(space) = self.text[start..end].rfind(' ')
            {
                end = start + space + 1;
            }
            parts.push(self.part(start..end));
            if self.folded {
                break;
            }
            start = end;
        }
        parts
    }

    fn part(&self, range: Range<usize>) -> Self {
        let first = self.runs.partition_point(|run| run.end <= range.start);
        let last = self.runs.partition_point(|run| run.end < range.end);
        let runs = self.runs[first..=last].iter().map(|run| Run {
            end: range.end.min(run.end) - range.start,
            ..*run
        });
        Self {
            runs: runs.collect(),
            text: self.text[range].to_owned(),
            lead: self.lead.clone(),
            code: None,
            ..*self
        }
    }

    pub fn width(&self) -> usize {
        width(&self.text)
    }

    /// How many of `width` columns the lead gets.
    pub fn indent(&self, width: usize) -> usize {
        self.lead
            .as_ref()
            .map_or(0, |lead| lead.width().min(width / 2))
    }

    /// The part of the text on each screen line.
    pub fn wrapped(&self, width: usize) -> Vec<Range<usize>> {
        wrap(
            &self.text,
            if self.folded {
                usize::MAX
            } else {
                width - self.indent(width)
            },
        )
    }
}

/// Each character as a person sees it, with its offset and its width in cells.
pub fn cells(text: &str) -> impl Iterator<Item = (usize, &str, usize)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = &text[at..];
        let (glyph, width) = match rest.as_bytes() {
            // A row has no line end, and nothing else joins two ASCII characters. Unicode's rules are slow to say so.
            [_] | [..0x80, ..0x80, ..] => (&rest[..1], 1),
            _ => match rest.graphemes(true).next()? {
                glyph if glyph.len() == 1 => (glyph, 1),
                glyph => (glyph, usize::from(glyph.cell_width())),
            },
        };
        let start = at;
        at += glyph.len();
        Some((start, glyph, width))
    })
}

pub fn width(text: &str) -> usize {
    if text.is_ascii() {
        text.len()
    } else {
        cells(text).map(|(_, _, width)| width).sum()
    }
}

/// Breaks after a space where it can, and never inside a character. The ranges cover the text, and there is always one.
/// A space at a break may overhang the line.
pub fn wrap(text: &str, columns: usize) -> Vec<Range<usize>> {
    #[cfg(test)]
    crate::tui::tests::cost::count_bytes(text.len());
    let mut lines = Vec::new();
    let mut start = 0;
    let mut used = 0;
    let mut gap = None;
    // No character is wider than its bytes are many.
    let may_break = if text.len() <= columns { "" } else { text };
    for (at, glyph, width) in cells(may_break) {
        while used > 0 && used + width > columns && (glyph != " " || used > columns) {
            let (end, before) = gap.take().unwrap_or((at, used));
            lines.push(start..end);
            start = end;
            used -= before;
        }
        used += width;
        if glyph == " " && !text[start..at].trim_start().is_empty() {
            gap = Some((at + 1, used));
        }
    }
    lines.push(start..text.len());
    lines
}

/// Exactly `columns` wide: padded, or cut with an ellipsis.
pub fn fit(text: &str, columns: usize) -> String {
    let cut = width(text) > columns;
    let mut used = 0;
    let room = columns.saturating_sub(usize::from(cut));
    let mut kept = String::new();
    for (_, glyph, width) in cells(text) {
        if used + width > room {
            break;
        }
        used += width;
        kept += glyph;
    }
    let mark = if cut && columns > 0 { "…" } else { "" };
    format!("{kept}{mark}{}", " ".repeat(room - used))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plan::seeded(300))]

        #[test]
        fn wrapping_keeps_every_character_and_fits(text in "([a-c ]|한|👩‍👩‍👧|\u{202f}|e\u{301}){0,40}", columns in 2usize..12) {
            let lines: Vec<_> = wrap(&text, columns).into_iter().map(|line| &text[line]).collect();
            prop_assert_eq!(lines.concat(), text.clone());
            prop_assert!(cells(&text).map(|(at, glyph, _)| (at, glyph)).eq(text.grapheme_indices(true)));
            prop_assert_eq!(lines.iter().map(|line| cells(line).count()).sum::<usize>(), cells(&text).count());
            prop_assert!(lines.iter().all(|line| width(line.strip_suffix(' ').unwrap_or(line)) <= columns));
            prop_assert_eq!(width(&fit(&text, columns)), columns);
        }
    }
}
