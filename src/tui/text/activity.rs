//! What a worker is doing, read from its pane's output: its latest words, and its steps with their output folded.

use std::collections::VecDeque;

use super::output::printed;
use super::row::{Row, row};
use crate::link::frame::{STEP_MARK, WORDS_MARK};
use crate::text;
use crate::tui::theme::StyleRole;

const STEPS_KEPT: usize = 30;
/// Of the latest words, of the latest step's output, and of a step's own line.
const KEPT_BYTES: usize = 1024;
const LONGEST_CODE: usize = 64;
const TOOL_SIGN: char = '›';

#[derive(Default)]
pub struct Activity {
    words: String,
    steps: VecDeque<Step>,
    /// The end of the latest step's output.
    output: String,
    is_speaking: bool,
    has_called_a_tool: bool,
}

struct Step {
    /// With its sign.
    text: String,
    /// How many its command has printed.
    lines: usize,
}

impl Activity {
    /// A mark is never cut in two, as it is printed together with what follows it.
    pub fn push(&mut self, more: &str) {
        for line in more.split_inclusive('\n') {
            if let Some(step) = line.strip_prefix(STEP_MARK) {
                self.begin_step(step);
            } else if let Some(words) = line.strip_prefix(WORDS_MARK) {
                self.is_speaking = true;
                self.words.clear();
                keep_end(&mut self.words, words);
            } else if self.is_speaking {
                keep_end(&mut self.words, line);
            } else if let Some(step) = self.steps.back_mut() {
                step.lines += usize::from(line.ends_with('\n'));
                keep_end(&mut self.output, line);
            }
        }
    }

    fn begin_step(&mut self, line: &str) {
        self.is_speaking = false;
        self.has_called_a_tool |= line.starts_with(TOOL_SIGN);
        self.output.clear();
        if self.steps.len() == STEPS_KEPT {
            self.steps.pop_front();
        }
        self.steps.push_back(Step {
            text: text::clip(text::plain(line).trim_end(), KEPT_BYTES),
            lines: 0,
        });
    }

    /// Otherwise it is a plain command, whose output is all there is to show.
    pub fn is_an_agents(&self) -> bool {
        self.has_called_a_tool
    }

    /// The last paragraph of what it said last, on one line. A report's closing form is passed over.
    pub fn words(&self) -> String {
        let plain = text::plain(&self.words);
        let mut paragraphs = plain.trim_end().rsplit("\n\n");
        let telling = paragraphs.clone().find(|it| !is_form(it));
        text::one_line(telling.or(paragraphs.next()).unwrap_or_default())
    }

    pub fn current_step(&self) -> Option<Row> {
        let step = self.steps.back().filter(|_| !self.is_speaking)?;
        Some(step.row(StyleRole::Working))
    }

    /// The last few lines that the current step has printed.
    pub fn current_output(&self, most: usize) -> Vec<Row> {
        let lines = self
            .output
            .lines()
            .rev()
            .filter(|line| !line.trim().is_empty());
        let shown = if self.is_speaking { 0 } else { most };
        let indented = |line| printed(line).with_lead(row(StyleRole::Muted, "  ")).fold();
        let mut rows: Vec<_> = lines.take(shown).map(indented).collect();
        rows.reverse();
        rows
    }

    /// Newest first. With `shows_current`, the current one is on screen already.
    pub fn earlier_steps(&self, shows_current: bool) -> impl Iterator<Item = Row> {
        let shown = usize::from(shows_current && !self.is_speaking);
        let steps = self.steps.iter().rev().skip(shown);
        steps.map(|step| step.row(StyleRole::Muted))
    }
}

impl Step {
    fn row(&self, role: StyleRole) -> Row {
        let mut line = row(role, &self.text);
        if self.lines > 0 {
            line = line.join_dotted(&row(StyleRole::Muted, text::count(self.lines, "line")));
        }
        line.fold()
    }
}

/// It lists files or checks, which the pane has already, or says that nothing is in the way.
fn is_form(paragraph: &str) -> bool {
    const MARKS: [char; 6] = ['#', '*', '-', '.', ' ', '\n'];
    let (label, answer) = paragraph.split_once([':', '\n']).unwrap_or_default();
    match label.trim_matches(MARKS).to_lowercase().as_str() {
        "files" | "files changed" | "checks" | "checks run" => {
            // Blockers may follow in the same paragraph.
            answer
                .find("Blockers")
                .is_none_or(|at| is_form(&answer[at..]))
        }
        "blockers" => answer.trim_matches(MARKS).eq_ignore_ascii_case("none"),
        _ => false,
    }
}

fn keep_end(kept: &mut String, more: &str) {
    kept.push_str(&more[start_of_end(more)..]);
    if kept.len() > 2 * KEPT_BYTES {
        kept.drain(..start_of_end(kept));
    }
}

/// Never within a colour's code, whose rest would show as text.
fn start_of_end(text: &str) -> usize {
    let cut = text.ceil_char_boundary(text.len().saturating_sub(KEPT_BYTES));
    let before = text[..cut].trim_end_matches(|c: char| c.is_ascii_digit() || c == ';');
    let before_code = before
        .strip_suffix('[')
        .unwrap_or(before)
        .strip_suffix('\x1b');
    match before_code {
        Some(before) if cut - before.len() <= LONGEST_CODE => before.len(),
        _ => cut,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_of_output_is_not_cut_within_a_colour() {
        for padding in 0..12 {
            let mut kept = String::new();
            for _ in 0..300 {
                keep_end(&mut kept, &"\x1b[32m.\x1b[0m".repeat(7));
                keep_end(&mut kept, &".".repeat(padding));
                assert!(kept.starts_with(['\x1b', '.']), "{kept:?}");
                assert!(kept.len() <= 2 * KEPT_BYTES);
            }
        }
    }

    #[test]
    fn the_latest_words_are_not_the_form_that_ends_a_report() {
        for (report, expected) in [
            (
                "It parses.\n\n**Files:** a.py\n**Blockers:** None.",
                "It parses.",
            ),
            (
                "It parses.\n\n## Checks\npytest\n\n## Blockers\nNone.",
                "It parses.",
            ),
            ("It parses.\n\nBlockers: b is slow", "Blockers: b is slow"),
            ("Files: a.py", "Files: a.py"),
        ] {
            let mut activity = Activity::default();
            activity.push(&format!("{WORDS_MARK}{report}\n"));
            assert_eq!(activity.words(), expected);
        }
    }
}
