//! Tasks that are checkboxes, with what is indented below them.

use std::ops::Range;
use std::rc::Rc;

use super::Reader;
use crate::tasklist::document::{Kind, Line};
use crate::tasklist::draft::Draft;
use crate::tasklist::fields::{self, Body, Key};
use crate::tasklist::group::Group;
use crate::tasklist::inline::{self, words};
use crate::tasklist::status;

const DEEPEST_GROUP: usize = 8;

impl<'a> Reader<'a> {
    /// A checkbox with numbered ones below it is their group. Unnumbered ones below it are its done checks.
    pub(super) fn checkboxes(&self, free: &[bool]) -> Vec<Draft> {
        let title_at = |at: usize| {
            let line = &self.lines[at];
            if line.kind != Kind::Text {
                return None;
            }
            status::checkbox(self.document, line.text)
        };

        let mut drafts = Vec::<Draft>::new();
        // Those that hold their tasks by indent, each with its end, and those that do so by number alone.
        let mut groups = Vec::<(usize, Rc<Group>)>::new();
        let mut flat_groups = Vec::<Rc<Group>>::new();
        let mut last_body = 0..0;
        let mut in_criteria = false;
        let mut at = 0;
        while let Some(line) = self.lines.get(at) {
            let start = at;
            at += 1;
            let checkbox = if free[start] { title_at(start) } else { None };
            let Some((mark, title)) = checkbox else {
                let criteria =
                    |name: &str| fields::key(name) == Some(Key::Done) && words(name) != "done";
                in_criteria = match (line.kind, fields::label(line.text)) {
                    (Kind::Heading(_), _) => criteria(line.text),
                    (Kind::Text, Some(label)) => criteria(label.name) && label.value.is_empty(),
                    _ => in_criteria,
                };
                continue;
            };
            if words(title).is_empty()
                || in_criteria && self.lead(title).is_none_or(|lead| lead.numeral)
            {
                continue;
            }
            let end = self.item_end(start);
            groups.retain(|(end, _)| *end > start);
            let has_id = |at| {
                title_at(at)
                    .is_some_and(|(_, title)| self.lead(title).is_some() && !title.starts_with('#'))
            };
            if groups.len() < DEEPEST_GROUP && (at..end).any(has_id) {
                let own = self.lines_between_items(at..end, has_id);
                let head = self.draft(start, title, Body::read(self.document, &own));
                groups.push((end, Rc::new(Group::new(head, &own))));
                continue;
            }
            let wraps = |line: &&Line| {
                line.kind == Kind::Text
                    && inline::bullet(line.text).is_none()
                    && fields::label(line.text).is_none()
            };
            let wrapped: Vec<_> = self.lines[at..end]
                .iter()
                .take_while(wraps)
                .map(|line| line.text)
                .collect();
            let mut body = Body::read(self.document, &self.lines[at + wrapped.len()..end]);
            body.marks.insert(0, mark);
            let title = [&[title], &wrapped[..]].concat().join(" ");
            let mut draft = self.draft(
                start,
                title.trim_start_matches(|c| inline::is_emoji(c) || c == ' '),
                body,
            );
            draft.ordinal = inline::bullet(line.text)
                .and_then(|(marker, _)| marker.strip_suffix(['.', ')']))
                .map(String::from);
            draft.is_checkbox = true;
            // "1. Major step" heads "1.1" and "1.2" even when they are not indented.
            let heads = |head: &Option<String>| {
                head.as_ref()
                    .zip(draft.id.as_ref())
                    .is_some_and(|(head, id)| id.starts_with(&format!("{head}.")))
            };
            flat_groups.retain(|group| heads(&group.id));
            if let Some(head) = drafts.pop_if(|last| heads(&last.id))
                && flat_groups.len() < DEEPEST_GROUP
            {
                flat_groups.push(Rc::new(Group::new(head, &self.lines[last_body])));
            }
            let indented = groups.iter().map(|(_, group)| group);
            draft.groups = indented.chain(&flat_groups).cloned().collect();
            draft.group = draft.groups.last().map(|group| group.title.clone());
            drafts.push(draft);
            last_body = at + wrapped.len()..end;
            at = end;
        }
        drafts
    }

    /// The lines of `span` that belong to none of the items that `opens_item` finds there.
    pub(super) fn lines_between_items(
        &self,
        span: Range<usize>,
        opens_item: impl Fn(usize) -> bool,
    ) -> Vec<Line<'a>> {
        let mut own = Vec::new();
        let mut at = span.start;
        while at < span.end {
            if opens_item(at) {
                at = self.item_end(at);
            } else {
                own.push(self.lines[at]);
                at += 1;
            }
        }
        own
    }

    /// Where the list item at `start` ends.
    pub(super) fn item_end(&self, start: usize) -> usize {
        let indent = self.lines[start].indent;
        let ends = |at: &usize| {
            let line = &self.lines[*at];
            let lazy = self.lines[at - 1].kind == Kind::Text
                && inline::bullet(line.text).is_none()
                && status::checkbox(self.document, line.text).is_none()
                && fields::label(line.text).is_some_and(|label| label.key.is_some());
            match line.kind {
                Kind::Heading(_) | Kind::Rule => true,
                Kind::Text => line.indent <= indent && !lazy,
                Kind::Fence => {
                    line.indent <= indent
                        && !self.lines[at - 1].text.trim_end_matches('*').ends_with(':')
                }
                _ => false,
            }
        };
        (start + 1..self.lines.len())
            .find(ends)
            .unwrap_or(self.lines.len())
    }
}
