//! The tasks of one file, each with its id. A file that would hide tasks from this reading is refused.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Document, Kind, Line};
use super::draft::Draft;
use super::{inline, shapes, status};
use crate::error::{Error, Result};
use crate::plan::file::MAX_TASKS;

#[derive(Default)]
pub struct Parsed {
    pub drafts: Vec<Draft>,
    pub ids: Vec<String>,
    /// The lines of open checkboxes that are part of no task.
    pub strays: Vec<usize>,
    /// The file is one task.
    pub whole_file: bool,
}

impl Parsed {
    pub fn new(file: &str, document: &Document, lines: &[Line]) -> Result<Self> {
        if let Some((line, error)) = unclosed(document, lines) {
            return Err(error.at(format!("{file}:{line}")));
        }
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
        for draft in &mut drafts {
            draft.tidy_title();
        }
        let drafts = merge_index_rows(drafts);
        Ok(Self {
            ids: ids(&drafts),
            drafts,
            strays: found.strays,
            whole_file: found.whole_file,
        })
    }
}

pub fn too_many() -> Error {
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
        if !draft.is_row {
            return None;
        }
        full.get(&key(draft)?).copied()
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
