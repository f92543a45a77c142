//! A multi-line text field. The caret moves by whole characters, so a joined emoji is one step and two cells.
//!
//! ratatui-textarea 0.9.5 was tried in its place, and fails that: it counts code points, so after a family emoji its
//! caret stands four cells too far, Left stops inside the emoji, and Backspace leaves half of it.

use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;

use super::pager::Direction;
use super::row::{cells, width, wrap};
use crate::text;

const UNDO_STEPS: usize = 50;

#[derive(Debug, Clone, Default)]
pub struct Editor {
    text: String,
    caret: usize,
    /// The text and caret before each change of more than one character.
    undo: Vec<(String, usize)>,
    /// The width at which it was last drawn.
    pub columns: usize,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_caret(&self) -> &str {
        &self.text[..self.caret]
    }

    /// Line ends of any kind become newlines, and terminal codes are dropped.
    pub fn replace(&mut self, range: Range<usize>, with: &str) {
        let with = text::plain(&with.replace("\r\n", "\n").replace('\r', "\n"));
        if with.chars().count() + self.text[range.clone()].graphemes(true).take(2).count() > 1 {
            self.undo
                .drain(..self.undo.len().saturating_sub(UNDO_STEPS));
            self.undo.push((self.text.clone(), self.caret));
        }
        self.caret = range.start + with.len();
        self.text.replace_range(range, &with);
    }

    pub fn insert(&mut self, text: &str) {
        self.replace(self.caret..self.caret, text);
    }

    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text.len(), text);
    }

    /// Types a character, or edits with the keys of readline.
    pub fn key(&mut self, key: KeyEvent) {
        use KeyCode::{Backspace, Char, Delete, End, Home, Left, Right};
        const NONE: KeyModifiers = KeyModifiers::NONE;
        const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
        const ALT: KeyModifiers = KeyModifiers::ALT;

        let caret = self.caret;
        let (before, after) = self.text.split_at(caret);
        let back = caret - before.graphemes(true).next_back().map_or(0, str::len);
        let on = caret + after.graphemes(true).next().map_or(0, str::len);
        let start = || before.rfind('\n').map_or(0, |at| at + 1);
        let end = || caret + after.find('\n').unwrap_or(after.len());
        let word_back = || {
            before
                .trim_end()
                .trim_end_matches(|c: char| !c.is_whitespace())
                .len()
        };

        let word_on = || {
            self.text.len()
                - after
                    .trim_start()
                    .trim_start_matches(|c: char| !c.is_whitespace())
                    .len()
        };

        match (key.code, key.modifiers - KeyModifiers::SHIFT) {
            (Char(c), NONE) => self.insert(c.encode_utf8(&mut [0; 4])),
            (Left, NONE) | (Char('b'), CONTROL) => self.caret = back,
            (Right, NONE) | (Char('f'), CONTROL) => self.caret = on,
            (Left, _) | (Char('b'), ALT) => self.caret = word_back(),
            (Right, _) | (Char('f'), ALT) => self.caret = word_on(),
            (Home, _) | (Char('a'), CONTROL) => self.caret = start(),
            (End, _) | (Char('e'), CONTROL) => self.caret = end(),
            (Backspace, NONE) | (Char('h'), CONTROL) => self.replace(back..caret, ""),
            (Delete, NONE) | (Char('d'), CONTROL) => self.replace(caret..on, ""),
            (Backspace, _) | (Char('w'), CONTROL) => self.replace(word_back()..caret, ""),
            (Delete, _) | (Char('d'), ALT) => self.replace(caret..word_on(), ""),
            (Char('u'), CONTROL) => self.replace(start().min(back)..caret, ""),
            (Char('k'), CONTROL) => self.replace(caret..end().max(on), ""),
            // Most terminals send Ctrl+_ as Ctrl+7.
            (Char('_' | '7' | '-' | '/'), CONTROL) => {
                if let Some(earlier) = self.undo.pop() {
                    (self.text, self.caret) = earlier;
                }
            }
            _ => {}
        }
    }

    /// The text on each screen line. A tab counts as one cell.
    pub fn lines(&self) -> Vec<Range<usize>> {
        let mut lines = Vec::new();
        let mut start = 0;
        for line in self.text.split('\n') {
            lines.extend(
                wrap(line, self.columns.max(1))
                    .into_iter()
                    .map(|part| start + part.start..start + part.end),
            );
            start += line.len() + 1;
        }
        lines
    }

    /// The caret's screen line and column.
    pub fn caret(&self, lines: &[Range<usize>]) -> (usize, usize) {
        let line = lines
            .iter()
            .rposition(|line| line.start <= self.caret)
            .unwrap_or(0);
        (line, width(&self.text[lines[line].start..self.caret]))
    }

    pub fn place_caret(&mut self, line: usize, column: usize) {
        let lines = self.lines();
        let Some(range) = lines.get(line).or(lines.last()) else {
            return;
        };
        // The end of a wrapped line is the start of the next.
        let wrapped = lines
            .get(line + 1)
            .is_some_and(|next| next.start == range.end);
        let mut used = 0;
        let mut offset = range.len();
        for (at, glyph, width) in cells(&self.text[range.clone()]) {
            used += width;
            if used > column || wrapped && at + glyph.len() == range.len() {
                offset = at;
                break;
            }
        }
        self.caret = range.start + offset;
    }

    /// False at the first or last screen line.
    pub fn step(&mut self, direction: Direction) -> bool {
        let lines = self.lines();
        let (line, column) = self.caret(&lines);
        let next = line
            .checked_add_signed(if direction == Direction::Down { 1 } else { -1 })
            .filter(|next| *next < lines.len());
        if let Some(next) = next {
            self.place_caret(next, column);
        }
        next.is_some()
    }
}
