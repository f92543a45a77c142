//! Markdown task lists and debt logs, as people write them. Nothing here does I/O.
//!
//! A list gives the same packets however it was saved, and whichever of its tasks are ticked. A file that holds no task
//! is an error, and whatever is passed over in one that does is reported.

mod commands;
pub mod debt;
mod document;
mod draft;
mod fields;
mod inline;
mod order;
mod paths;
mod select;
mod shapes;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod tick;

use std::collections::{BTreeMap, BTreeSet};

use document::{Document, Kind, Line};
use draft::Draft;
use fields::Key;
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
    /// Its `after` has the dependencies that the list states, done or not.
    pub packet: Packet,
    pub file: String,
    pub line: usize,
    pub status: Status,
    turn: order::Turn,
}

impl Entry {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

/// The tasks of one file, with their ids.
#[derive(Default)]
struct Parsed {
    drafts: Vec<Draft>,
    ids: Vec<String>,
    strays: Vec<usize>,
    whole_file: bool,
}

impl Parsed {
    fn new(file: &str, document: &Document, lines: &[Line]) -> Result<Self> {
        unclosed(document, lines).map_or(Ok(()), |(line, error)| {
            Err(error.at(format!("{file}:{line}")))
        })?;
        if let Some(line) = lines
            .iter()
            .find(|line| line.kind == Kind::Text && line.text.starts_with('\x1b'))
        {
            let error = Error::refused(
                "this line opens with a terminal code, which hides whether it is a task",
            );
            return Err(error
                .hint("Take the code out.")
                .at(format!("{file}:{}", line.number)));
        }
        let stem = std::path::Path::new(file)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        let found = shapes::find(document, lines, &stem);
        if found.drafts.len() > MAX_TASKS {
            return Err(too_many().at(file));
        }
        let mut drafts = found.drafts;
        drafts.iter_mut().for_each(Draft::tidy_title);
        let drafts = merge_index_rows(drafts);
        Ok(Self {
            ids: ids(&drafts),
            drafts,
            strays: found.strays,
            whole_file: found.whole_file,
        })
    }
}

fn too_many() -> Error {
    Error::refused(format!("the list has more than {MAX_TASKS} tasks"))
        .hint("Split it into smaller lists.")
}

/// A code block or comment that is never closed, and so hides tasks.
fn unclosed(document: &Document, lines: &[Line]) -> Option<(usize, Error)> {
    let last = lines
        .last()
        .filter(|last| matches!(last.kind, Kind::Code | Kind::Hidden))?;
    let hidden = lines
        .iter()
        .rev()
        .take_while(|line| line.kind == last.kind && !line.text.contains("-->"));
    let first = hidden.clone().last()?.number;
    let is_task = |line: &Line| {
        line.text.starts_with("##") || status::checkbox(document, line.text.trim()).is_some()
    };
    let (line, what) = if last.kind == Kind::Code {
        (first - 1, "code block")
    } else {
        (first, "comment")
    };
    let error = Error::refused(format!(
        "this {what} is never closed, so the tasks below it would be missed"
    ));
    hidden
        .clone()
        .any(is_task)
        .then(|| (line, error.hint("Close it.")))
}

/// A table row with the id of a section or checkbox is an index entry for it: one task, ticked in both places.
fn merge_index_rows(mut drafts: Vec<Draft>) -> Vec<Draft> {
    let key = |draft: &Draft| draft.id.as_deref().map(inline::id_key);
    let full = drafts.iter().enumerate().filter(|(_, draft)| !draft.is_row);
    let full: BTreeMap<_, _> = full
        .filter_map(|(at, draft)| Some((key(draft)?, at)))
        .collect();
    let target = |draft: &Draft| {
        key(draft)
            .filter(|_| draft.is_row)
            .and_then(|key| full.get(&key).copied())
    };
    for at in 0..drafts.len() {
        let Some(target) = target(&drafts[at]) else {
            continue;
        };
        let row = std::mem::take(&mut drafts[at].body);
        let body = &mut drafts[target].body;
        let new: Vec<_> = row
            .items
            .into_iter()
            .filter(|(key, _)| !body.has(*key))
            .collect();
        body.items.extend(new);
        body.marks.extend(row.marks);
    }
    drafts.retain(|draft| target(draft).is_none());
    drafts
}

/// A task's own id, else its number in the list, else its title's first words. Numbers that repeat are no ids.
fn ids(drafts: &[Draft]) -> Vec<String> {
    let given = |draft: &Draft| draft.id.clone().or_else(|| draft.ordinal.clone());
    let is_number = |id: &String| inline::id_prefix(id) == Some("");
    let numbers: Vec<_> = drafts
        .iter()
        .filter_map(given)
        .filter(|id| id.chars().all(char::is_numeric))
        .collect();
    let numbers_repeat = numbers.iter().collect::<BTreeSet<_>>().len() < numbers.len();
    let mut taken = BTreeMap::<String, usize>::new();
    let id = |draft: &Draft| match given(draft)
        .filter(|id| !(numbers_repeat && is_number(id) && !id.contains('.')))
    {
        Some(id) => {
            let bare = id.trim_matches(|c| inline::is_ornament(c) || c == '#');
            if bare.chars().all(inline::is_id_char) && !bare.is_empty() {
                bare.to_owned()
            } else {
                inline::slug(bare)
            }
        }
        None => {
            let slug = inline::slug(&draft.title);
            let count = taken
                .entry(slug.clone())
                .and_modify(|count| *count += 1)
                .or_insert(1);
            if *count == 1 {
                slug
            } else {
                format!("{slug}_{count}")
            }
        }
    };
    drafts.iter().map(id).collect()
}

impl TaskList {
    /// Reads one file, or the files of the folder `name`. Each is a name and its bytes.
    pub fn read(name: &str, files: &[(String, Vec<u8>)]) -> Result<Self> {
        let mut list = Self::default();
        let (mut all, mut origins, mut skipped, mut first_line) =
            (Parsed::default(), Vec::new(), Vec::new(), 1);
        for (file, bytes) in files {
            let document = Document::new(file, bytes)?;
            let lines = document.lines();
            let parsed = Parsed::new(file, &document, &lines)?;
            if parsed.drafts.is_empty() {
                let is_listed = |line: &&Line| {
                    inline::bullet(line.text).is_some() || line.text.starts_with('|')
                };
                let listed = lines
                    .iter()
                    .filter(|line| line.kind == Kind::Text)
                    .find(is_listed);
                first_line = listed
                    .or(lines.iter().find(|line| line.kind == Kind::Text))
                    .map_or(1, |line| line.number);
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
            let turn = order::Turn {
                phase: draft.phase.clone(),
                parallel: draft.parallel,
            };
            let mut entry = Entry {
                packet: draft.packet(&all.ids[at]),
                file: file.clone(),
                line: draft.line,
                status: draft.status(),
                turn,
            };
            if entry.status == Status::Done
                && draft
                    .body
                    .marks
                    .iter()
                    .any(|mark| mark.status != Status::Done)
            {
                disputed.push(entry.packet.id.clone());
            }
            // What a finished task once waited for no longer matters.
            for statement in draft
                .body
                .texts(Key::Depends)
                .filter(|_| draft.status() != Status::Done)
            {
                let found = index.references(statement, at);
                entry
                    .packet
                    .after
                    .0
                    .extend(found.tasks.iter().map(|need| all.ids[*need].clone()));
                list.unresolved(&mut entry, statement, &found, whole_file)?;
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
                let error = Error::refused(format!(
                    "task `{id}` depends on `{unknown}`, which is not in the list"
                ));
                return Err(error.hint("Mend the id, or take it out.").at(entry.place()));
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
                .filter(|earlier| earlier.status != Status::Done || entry.status != Status::Done)
            {
                let error = Error::refused(format!(
                    "the id `{}` is also at {}",
                    entry.packet.id,
                    earlier.place()
                ));
                return Err(error.hint("Give each task its own id.").at(entry.place()));
            }
        }
        Ok(())
    }
}
