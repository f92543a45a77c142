//! Task lists in Markdown or JSON, and debt logs, as people keep them. Nothing here does I/O.
//!
//! A list gives the same packets however it was saved, and whichever of its tasks are ticked. A file that holds no task
//! is an error, and whatever is passed over in one that does is reported.

mod commands;
pub mod debt;
mod document;
mod draft;
mod fields;
mod group;
mod inline;
mod json;
mod mentions;
mod order;
mod parsed;
mod paths;
mod score;
mod select;
mod shapes;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod tick;

use std::collections::BTreeMap;

use document::{Document, Kind, Line};
use draft::Draft;
pub use mentions::{Files, Mentions};
use parsed::{Parsed, too_many};
pub use status::Status;
pub use tick::tick;

use crate::error::{Error, Result};
use crate::plan::file::MAX_TASKS;
use crate::plan::packet::Packet;
use crate::text;

const FORMS: &str = "A task is a checkbox (`- [ ] T1 Do it`), a heading (`## Task 1: Do it`) with labels such as \
    `**Touch:**` below it, a row of a table with Task and Status columns, or a file whose front matter has an id and a \
    status.";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskList {
    pub entries: Vec<Entry>,
    /// What was passed over, each with its place.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its `after` has the dependencies that the list states, done or not. Its hash is the task's.
    pub packet: Packet,
    pub file: String,
    pub line: usize,
    pub status: Status,
    /// Set if the list gives it no scope. These then give the one that it runs with.
    pub mentions: Option<Mentions>,
    /// The ids of the groups that it is part of.
    groups: Vec<String>,
    /// Task Master keeps several lists in a file, each under a tag.
    tag: Option<String>,
    turn: order::Turn,
    /// Why it can't be run.
    fault: Option<Error>,
}

impl Entry {
    /// With no `after` yet.
    fn new(draft: &Draft, id: &str, file: &str) -> Self {
        let groups = || draft.groups.iter();
        Self {
            packet: draft.packet(id),
            file: file.to_owned(),
            line: draft.line,
            status: draft.status(),
            mentions: draft.mentions(id),
            groups: groups().filter_map(|group| group.id.clone()).collect(),
            tag: None,
            turn: order::Turn {
                phase: draft.phase.clone(),
                parallel: draft.parallel,
                is_checkpoint: order::is_checkpoint(&draft.title)
                    || groups().any(|group| group.is_checkpoint),
            },
            fault: None,
        }
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

impl TaskList {
    /// Reads one file, or the files of the folder `name`. Each is a name and its bytes.
    pub fn read(name: &str, files: &[(String, Vec<u8>)]) -> Result<Self> {
        let mut list = Self::default();
        let mut all = Parsed::default();
        let mut origins = Vec::new();
        let mut skipped = Vec::new();
        let mut first_line = 1;
        for (file, bytes) in files {
            let document = Document::new(file, bytes)?;
            if files.len() == 1 && json::is_json(file, &document) {
                return json::read(file, &document);
            }
            let lines = document.lines();
            let parsed = Parsed::new(file, &document, &lines)?;
            if parsed.drafts.is_empty() {
                first_line = likeliest_task_line(&lines);
                skipped.push(file);
            }
            if let Some(first) = parsed.strays.first() {
                let count = parsed.strays.len();
                list.warnings.push(format!(
                    "{file}:{first}: {count} open checkbox(es) with no id stand outside every task and are left alone"
                ));
            }
            origins.extend(parsed.drafts.iter().map(|_| (file, parsed.whole_file)));
            all.drafts.extend(parsed.drafts);
            all.ids.extend(parsed.ids);
            if all.drafts.len() > MAX_TASKS {
                return Err(too_many().at(name));
            }
        }
        if all.drafts.is_empty() {
            let place = if let [(file, _)] = files {
                format!("{file}:{first_line}")
            } else {
                name.to_owned()
            };
            return Err(Error::refused("nothing here reads as a task")
                .hint(FORMS)
                .at(place));
        }
        if !skipped.is_empty() {
            list.warnings
                .push(format!("no task in {}", text::some_of(skipped, 5)));
        }

        let mut disputed = Vec::new();
        let index = order::Index::new(&all.drafts, &all.ids);
        for (at, (draft, (file, whole_file))) in all.drafts.iter().zip(origins).enumerate() {
            let mut entry = Entry::new(draft, &all.ids[at], file);
            // What a finished task once waited for no longer matters.
            if entry.status != Status::Done {
                for statement in draft.depends() {
                    let found = index.references(statement, at);
                    let needs = found.tasks.iter().map(|need| all.ids[*need].clone());
                    entry.packet.after.0.extend(needs);
                    list.unresolved(&mut entry, statement, &found, whole_file)?;
                }
            } else if draft.has_undone_mark() {
                disputed.push(entry.packet.id.clone());
            }
            list.entries.push(entry);
        }
        if !disputed.is_empty() {
            let ids = text::some_of(disputed, 5);
            list.warnings.push(format!(
                "{name}: done in one place and open in another, so taken as done: {ids}"
            ));
        }
        list.check_ids()?;
        Ok(list)
    }

    /// Where each task is a file, finished ones are often moved away, so a missing dependency is only reported.
    fn unresolved(
        &mut self,
        entry: &mut Entry,
        statement: &str,
        found: &order::References,
        whole_file: bool,
    ) -> Result<()> {
        let id = &entry.packet.id;
        let what = match found.unknown.first() {
            Some(unknown) if !whole_file && entry.status == Status::Open => {
                return Err(unknown_dependency(id, unknown).at(entry.place()));
            }
            Some(_) => found.unknown.join(", "),
            None if found.is_prose => text::clip(&text::one_line(statement), 200),
            None => return Ok(()),
        };
        self.warnings.push(format!(
            "{}: task `{id}` doesn't wait for \"{what}\", which is not in the list",
            entry.place()
        ));
        entry.packet.notes.0.push(format!("It depends on: {what}"));
        Ok(())
    }

    fn check_ids(&self) -> Result<()> {
        let mut seen = BTreeMap::<&str, &Entry>::new();
        for entry in &self.entries {
            let earlier = seen.insert(&entry.packet.id, entry);
            if let Some(earlier) = earlier
                && (earlier.status != Status::Done || entry.status != Status::Done)
            {
                return Err(repeated_id(&entry.packet.id, &earlier.place()).at(entry.place()));
            }
        }
        Ok(())
    }
}

fn unknown_dependency(id: &str, unknown: &str) -> Error {
    let unknown = text::visible(&text::clip(unknown, 100));
    Error::refused(format!(
        "task `{id}` depends on `{unknown}`, which is not in the list"
    ))
    .hint("Mend the id, or take it out.")
}

fn repeated_id(id: &str, earlier: &str) -> Error {
    Error::refused(format!("the id `{id}` is also at {earlier}")).hint("Give each task its own id.")
}

/// The line to blame in a file that has no task: its first list item or table row, else its first text.
fn likeliest_task_line(lines: &[Line]) -> usize {
    let texts = || lines.iter().filter(|line| line.kind == Kind::Text);
    let is_listed =
        |line: &&Line| inline::bullet(line.text).is_some() || line.text.starts_with('|');
    let line = texts().find(is_listed).or(texts().next());
    line.map_or(1, |line| line.number)
}
