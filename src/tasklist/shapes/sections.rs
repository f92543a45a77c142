//! Tasks that are headings, with their labels below them.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Reader, phase};
use crate::tasklist::document::{Kind, Line};
use crate::tasklist::draft::Draft;
use crate::tasklist::fields::{self, Body, Key};
use crate::tasklist::status;

impl Reader<'_> {
    /// The innermost headings that are tasks. At the `numbered` levels, a bare number is enough to make one.
    pub(super) fn sections(
        &self,
        row_lines: &BTreeSet<usize>,
        numbered: &[Kind],
    ) -> Vec<(Range<usize>, Draft)> {
        let mut found: Vec<(Range<usize>, Draft)> = Vec::new();
        for (start, line) in self.lines.iter().enumerate().rev() {
            let Kind::Heading(level) = line.kind else {
                continue;
            };
            let (mark, title) = status::in_title(self.document, line.text);
            let lead = self.lead(&title);
            let named = lead.is_some_and(|lead| !lead.numeral || numbered.contains(&line.kind));
            let end = self.section_end(start, level);
            let inner = found.iter().rev().take_while(|(span, _)| span.start < end);
            // Within "Task 3", a labelled heading with no id is a step of it.
            let holds_tasks = inner.clone().any(|(_, draft)| !named || draft.id.is_some());
            if holds_tasks
                || fields::key(line.text).is_some()
                || !named && row_lines.range(start..=end).next().is_some()
            {
                continue;
            }
            let body = Body::read(self.document, &self.lines[start + 1..end]);
            let box_title = |number: &usize| {
                Some(status::checkbox(self.document, self.lines[number - 1].text)?.1)
            };
            let boxes_named = body
                .loose_boxes
                .iter()
                .filter_map(box_title)
                .any(|title| self.lead(title).is_some());
            let scoped = body.has(Key::Write) && (phase(&title).is_none() || lead.is_some());
            let labels = [Key::Goal, Key::Done, Key::Verify, Key::Depends, Key::Write]
                .map(|key| body.has(key));
            let labels = labels.iter().filter(|has| **has).count() + body.marks.len().min(1);
            let boxed = status::checkbox(self.document, line.text).is_some();
            let is_task = if boxes_named {
                named && scoped
            } else if named || boxed {
                true
            } else if lead.is_none() && self.lines[start + 1..end].iter().any(opens_phase) {
                false
            } else if body.loose_boxes.is_empty() {
                let enough_labels = if lead.is_some() || mark.is_some() {
                    1
                } else {
                    2
                };
                scoped || labels >= enough_labels
            } else {
                scoped && self.has_own_scope(start + 1..end, &body.loose_boxes)
            };
            if is_task {
                found.truncate(found.len() - inner.count());
                let mut draft = self.draft(start, &title, body);
                self.mark_title(&mut draft, line.text, mark);
                found.push((start..end, draft));
            }
        }
        found
    }

    /// Where the section whose heading is at `start` ends.
    fn section_end(&self, start: usize, level: usize) -> usize {
        let ends = |line: &Line| matches!(line.kind, Kind::Heading(other) if other <= level);
        self.lines[start + 1..]
            .iter()
            .position(ends)
            .map_or(self.lines.len(), |offset| start + 1 + offset)
    }

    /// A scope that is indented below a checkbox is that checkbox's, and not its section's.
    fn has_own_scope(&self, span: Range<usize>, boxes: &[usize]) -> bool {
        let is_box = |at: usize| boxes.binary_search(&self.lines[at].number).is_ok();
        let own = self.lines_between_items(span, is_box);
        Body::read(self.document, &own).has(Key::Write)
    }
}

fn opens_phase(line: &Line) -> bool {
    matches!(line.kind, Kind::Heading(_)) && phase(line.text).is_some()
}
