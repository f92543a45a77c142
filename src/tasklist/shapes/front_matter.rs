//! A task that is a whole file, with its fields in front matter.

use super::Reader;
use crate::tasklist::document::Kind;
use crate::tasklist::draft::Draft;
use crate::tasklist::fields::{self, Body, Key};
use crate::tasklist::inline::{self, leading_id};
use crate::tasklist::status::{self, Mark, Status};

impl<'a> Reader<'a> {
    /// The keys of YAML front matter, as far as tasks use it: scalars, folded text and lists of strings.
    pub(super) fn front_matter(&self) -> Body {
        let mut body = Body::default();
        let mut key = None;
        let unquoted = |value: &'a str| value.trim().trim_matches(['"', '\'']);
        for line in self
            .lines
            .iter()
            .filter(|line| line.kind == Kind::FrontMatter && line.text != "---")
        {
            let value = match (inline::bullet(line.text), line.text.split_once(':')) {
                (Some((_, item)), _) => item,
                (None, Some((name, value))) if line.indent == 0 => {
                    key = fields::key(name);
                    value.trim_start()
                }
                _ => line.text,
            };
            let list = value
                .strip_prefix('[')
                .and_then(|list| list.strip_suffix(']'));
            let items: Vec<&str> = match list {
                Some(list) if list.contains(['"', '\'']) => list
                    .split(if list.contains('"') { '"' } else { '\'' })
                    .skip(1)
                    .step_by(2)
                    .collect(),
                Some(list) => vec![list],
                None => vec![unquoted(value)],
            };
            for item in items
                .into_iter()
                .filter(|item| !["", ">", ">-", "|", "|-"].contains(item))
            {
                match key {
                    Some(key @ (Key::Verify | Key::Operator)) => {
                        body.add(self.document, key, &format!("`` {item} ``"))
                    }
                    Some(key) => body.add(self.document, key, item),
                    None => {}
                }
            }
        }
        body
    }

    pub(super) fn whole_file(&self, front: Body, file_stem: &str) -> Draft {
        let top = self
            .lines
            .iter()
            .position(|line| line.kind == Kind::Heading(1) && fields::key(line.text).is_none());
        let below = top
            .filter(|top| {
                self.lines[..*top]
                    .iter()
                    .all(|line| line.kind != Kind::Text)
            })
            .map_or(0, |top| top + 1);
        let mut body = Body::read(self.document, &self.lines[below..]);
        let heading = top.map(|top| status::in_title(self.document, self.lines[top].text).1);
        let title = front.texts(Key::Title).collect::<Vec<_>>().join(" ");
        let id = front
            .texts(Key::Id)
            .next()
            .or(leading_id(file_stem).map(|lead| lead.id))
            .unwrap_or(file_stem)
            .to_owned();
        body.marks = front.marks;
        body.items.splice(0..0, front.items);
        if body.marks.is_empty()
            && let Some(last) = self
                .lines
                .iter()
                .rfind(|line| line.kind == Kind::FrontMatter)
        {
            let line = format!("status: Done{}", self.document.line_end());
            body.marks.push(Mark {
                status: Status::Open,
                tick: self.document.replace(&last.text[..0], line),
            });
        }

        let title = if title.is_empty() {
            heading.unwrap_or_else(|| file_stem.to_owned())
        } else {
            title
        };
        Draft {
            id: Some(id),
            title,
            line: 1,
            body,
            ..Draft::default()
        }
    }
}
