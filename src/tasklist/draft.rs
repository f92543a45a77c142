//! A task as a list states it, and the packet that it makes.

use std::rc::Rc;

use super::fields::{Body, Item, Key};
use super::group::Group;
use super::inline::{self, unmarked, words};
use super::mentions::Mentions;
use super::status::Status;
use super::{commands, paths, score};
use crate::plan::packet::{List, Packet, Size};

/// The phrases that open a remark in a title, and the field that it fills.
const REMARKS: [(&[&str], Key); 3] = [
    (
        &[
            "depends on",
            "depends",
            "blocked by",
            "after",
            "requires",
            "needs",
        ],
        Key::Depends,
    ),
    (&["closes"], Key::Closes),
    (&["debt"], Key::Debt),
];

#[derive(Debug, Clone, Default)]
pub struct Draft {
    pub id: Option<String>,
    /// Its number in an ordered list.
    pub ordinal: Option<String>,
    pub title: String,
    pub line: usize,
    pub body: Body,
    /// The heading or checkbox that it stands under.
    pub group: Option<String>,
    /// All that hand something down to it, outermost first.
    pub groups: Vec<Rc<Group>>,
    pub phase: Option<String>,
    /// It is marked `[P]`: it need not wait for the task above it.
    pub parallel: bool,
    pub is_row: bool,
    pub is_checkbox: bool,
}

impl Draft {
    /// Where a list says it twice, done wins, then held: nothing is paid for on a doubt.
    pub fn status(&self) -> Status {
        let statuses = || self.body.marks.iter().map(|mark| &mark.status);
        let held = || statuses().find(|status| **status != Status::Open);
        statuses()
            .find(|status| **status == Status::Done)
            .or_else(held)
            .cloned()
            .unwrap_or_default()
    }

    pub fn has_undone_mark(&self) -> bool {
        let mut marks = self.body.marks.iter();
        marks.any(|mark| mark.status != Status::Done)
    }

    pub fn points(&self) -> Option<f64> {
        score::number(self.body.texts(Key::Score).next()?)?
            .parse()
            .ok()
    }

    /// Takes the tags and the remarks such as "(depends on T2)" out of the title.
    pub fn tidy_title(&mut self) {
        let mut title = unmarked(&self.title);
        for _ in 0..8 {
            let tag = title
                .strip_prefix(['[', '('])
                .and_then(|rest| rest.split_once([']', ')']));
            let Some((tag, rest)) =
                tag.filter(|(tag, _)| *tag == "P" || inline::id_prefix(tag).is_some())
            else {
                break;
            };
            self.parallel |= tag == "P";
            title = rest.trim_start().to_owned();
        }

        for tag in [" [P]", " (P)"] {
            if let Some(rest) = title.strip_suffix(tag) {
                self.parallel = true;
                title = rest.to_owned();
            }
        }
        for (phrases, key) in REMARKS {
            if let Some((rest, value)) = phrases
                .iter()
                .find_map(|phrase| take_remark(&title, phrase))
            {
                self.body.items.push((key, Item::Text(value)));
                title = rest;
            }
        }
        self.title = title;
    }

    fn title_or<'a>(&'a self, id: &'a str) -> &'a str {
        if self.title.is_empty() {
            self.body.texts(Key::Goal).next().unwrap_or(id)
        } else {
            &self.title
        }
    }

    /// The lines in which its scope is looked for, if it has no label for one.
    fn prose<'a>(&'a self, id: &'a str) -> Option<impl Iterator<Item = &'a str>> {
        let details = self.body.details.iter().map(String::as_str);
        let details = details.filter(|line| self.is_checkbox && !line.starts_with("```"));
        (!self.body.has(Key::Write)).then(|| details.chain([self.title_or(id)]).rev())
    }

    pub fn mentions(&self, id: &str) -> Option<Mentions> {
        let scoped = self.groups.iter().rfind(|group| !group.write.is_empty());
        Some(Mentions {
            lines: self.prose(id)?.map(String::from).collect(),
            inherited: scoped.map(|group| group.write.clone()).unwrap_or_default(),
        })
    }

    /// What it says that it depends on, and what its groups say.
    pub fn depends(&self) -> impl Iterator<Item = &str> {
        let inherited = self.groups.iter().flat_map(|group| &group.depends);
        let own = self.body.texts(Key::Depends);
        own.chain(inherited.map(String::as_str))
    }

    /// Everything but `after`, which takes the whole list to settle.
    pub fn packet(&self, id: &str) -> Packet {
        let body = &self.body;
        let title = self.title_or(id);

        let said: Vec<&str> = body
            .texts(Key::Goal)
            .filter(|goal| *goal != title)
            .collect();
        let goal = [
            title.to_owned(),
            said.join("\n"),
            body.details.join("\n").trim().to_owned(),
        ];
        let goal = goal
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n");

        let mut notes: Vec<_> = self
            .group
            .iter()
            .map(|group| format!("In its list it stands under \"{group}\"."))
            .collect();
        let groups = self.groups.iter();
        notes.extend(groups.filter_map(|group| group.instructions.clone()));
        let mut write = self.entries(Key::Write, "Scope", &mut notes);
        let read = self.entries(Key::Read, "Read", &mut notes);
        let prose = self.prose(id).into_iter().flatten();
        write.extend(prose.flat_map(paths::spelled_in));

        let mut done: Vec<String> = body.texts(Key::Done).map(String::from).collect();
        let (verify, sentences): (Vec<_>, Vec<_>) =
            body.all(Key::Verify).map(commands::in_item).unzip();
        done.extend(sentences.into_iter().flatten());
        let operator = body.all(Key::Operator).map(commands::in_item);
        let name = |key| {
            body.texts(key)
                .next()
                .map(|name| name.trim_matches(inline::is_ornament).to_owned())
        };
        Packet {
            id: id.to_owned(),
            goal,
            title: Some(title.to_owned()),
            write: unique(write),
            read: unique(
                read.into_iter()
                    .filter(|path| crate::plan::scope::Scope::parse([path]).is_ok()),
            ),
            done: List(done),
            verify: unique(verify.into_iter().flatten()),
            operator: operator
                .flat_map(|(commands, sentence)| sentence.map_or(commands, |whole| vec![whole]))
                .collect(),
            rules: body.texts(Key::Rules).collect(),
            updates: unique(self.entries(Key::Updates, "Keep true", &mut notes)),
            notes: List(notes),
            debt: unique(body.texts(Key::Debt).flat_map(debt_ids)),
            closes: unique(body.texts(Key::Closes).flat_map(debt_ids)),
            profile: name(Key::Profile),
            preset: name(Key::Preset),
            size: name(Key::Size).and_then(|size| match words(&size).split(' ').next() {
                Some("xs" | "s" | "small") => Some(Size::Small),
                Some("m" | "medium") => Some(Size::Medium),
                Some("l" | "xl" | "large") => Some(Size::Large),
                _ => None,
            }),
            ..Packet::default()
        }
    }

    /// The paths under a label. An item that says more than its paths is kept as a note.
    fn entries(&self, key: Key, label: &str, notes: &mut Vec<String>) -> Vec<String> {
        let lines = self.body.all(key).flat_map(|item| match item {
            Item::Text(text) => std::slice::from_ref(text),
            Item::Code { lines, .. } => lines.as_slice(),
        });
        let mut entries = Vec::new();
        for line in lines {
            let (paths, complete) = paths::in_field(line);
            if !complete {
                notes.push(format!("{label}: {line}"));
            }
            entries.extend(paths);
        }
        entries
    }
}

/// The title without "(PHRASE ids)", or without a closing "— PHRASE: ids", and those ids.
fn take_remark(title: &str, phrase: &str) -> Option<(String, String)> {
    let lower = title.to_ascii_lowercase();
    let opened = |opening: &str| {
        lower
            .find(&format!("{opening}{phrase}"))
            .map(|at| (at, at + opening.len() + phrase.len()))
    };

    let trailing = || {
        [" — ", " – ", " - ", "; ", ". ", ", "]
            .iter()
            .find_map(|opening| opened(opening))
    };
    let (start, value, end) = match opened("(").or_else(|| opened("[")) {
        Some((start, value)) => (start, value, value + lower[value..].find([')', ']'])?),
        None if phrase.contains(' ') => {
            let (start, value) = trailing()?;
            (start, value, title.len())
        }
        None => return None,
    };

    let ids = title[value..end].trim_start_matches([':', ' ']);
    let first = ids.split([' ', ',', '–']).next().unwrap_or_default();
    let names_ids = first.contains(|c: char| c.is_ascii_digit())
        && (phrase.contains(' ') || !ids.contains(" ") || ids.contains(','));
    let rest = format!(
        "{}{}",
        title[..start].trim_end(),
        title.get(end + 1..).unwrap_or_default()
    );
    (names_ids || first.to_lowercase().starts_with("task")).then(|| (rest, ids.to_owned()))
}

fn debt_ids(text: &str) -> impl Iterator<Item = String> {
    let words = text
        .split(|c| !inline::is_id_char(c))
        .map(|word| word.trim_matches(['.', '_']));
    words
        .filter(|word| inline::id_prefix(word).is_some_and(|prefix| !prefix.is_empty()))
        .map(String::from)
}

fn unique(items: impl IntoIterator<Item = String>) -> List {
    List(paths::unique(items))
}
