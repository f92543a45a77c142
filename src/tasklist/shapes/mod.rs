//! Finds the tasks in one file: as front matter, sections, table rows or checkboxes.

mod checkboxes;
mod front_matter;
mod rows;
mod sections;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::document::{Document, Kind, Line};
use super::draft::Draft;
use super::fields::{Body, Key};
use super::group::{self, Group};
use super::inline::{self, Lead, id_key, leading_id};
use super::status::{self, Mark, Status};
use super::table::tables;

pub struct Found {
    pub drafts: Vec<Draft>,
    /// The lines of open checkboxes that are part of no task.
    pub strays: Vec<usize>,
    /// The file is one task.
    pub whole_file: bool,
}

struct Reader<'a> {
    document: &'a Document,
    lines: &'a [Line<'a>],
    /// How many titles open with each id prefix.
    prefixes: BTreeMap<String, usize>,
}

pub fn find(document: &Document, lines: &[Line], file_stem: &str) -> Found {
    let mut reader = Reader {
        document,
        lines,
        prefixes: BTreeMap::new(),
    };
    for line in lines {
        let title = match line.kind {
            Kind::Heading(_) => Some(line.text),
            Kind::Text => status::checkbox(document, line.text).map(|(_, title)| title),
            _ => None,
        };
        if let Some(prefix) = title
            .and_then(leading_id)
            .and_then(|lead| inline::id_prefix(lead.id))
        {
            *reader.prefixes.entry(prefix.to_lowercase()).or_default() += 1;
        }
    }

    let front = reader.front_matter();
    let has_id = front.has(Key::Id);
    let has_status = !front.marks.is_empty();
    let (drafts, strays) = if has_id && has_status {
        Default::default()
    } else {
        reader.list()
    };
    if drafts.is_empty() && (has_status || has_id && front.has(Key::Title)) {
        return Found {
            drafts: vec![reader.whole_file(front, file_stem)],
            strays: Vec::new(),
            whole_file: true,
        };
    }
    Found {
        drafts,
        strays,
        whole_file: false,
    }
}

impl Reader<'_> {
    fn list(&self) -> (Vec<Draft>, Vec<usize>) {
        let tables: Vec<_> = tables(self.lines)
            .iter()
            .map(|table| self.rows(table))
            .collect();
        let row_lines: BTreeSet<usize> = tables.iter().flatten().map(|row| row.line).collect();
        let mut drafts = Vec::new();
        let mut free = vec![true; self.lines.len()];
        let mut sections = self.sections(&row_lines, &[]);
        // If "## 1. …" is a task, so is "## 2. …", although it has no label.
        let numbered = sections
            .iter()
            .filter(|(_, draft)| draft.id.as_deref().and_then(inline::id_prefix) == Some(""));
        let numbered = numbered.map(|(span, _)| self.lines[span.start]);
        let numbered =
            numbered.filter(|line| leading_id(line.text).is_some_and(|lead| lead.numeral));
        let mut levels: Vec<Kind> = numbered.map(|line| line.kind).collect();
        levels.dedup();
        if !levels.is_empty() {
            sections = self.sections(&row_lines, &levels);
        }

        for (span, draft) in sections {
            free[span].fill(false);
            drafts.push(draft);
        }
        drafts.extend(
            tables
                .into_iter()
                .flatten()
                .filter(|row| free[row.line - 1]),
        );
        // Beside tasks with ids, a checkbox with none is a checklist for people.
        let named = drafts.iter().any(|draft| draft.id.is_some());
        let (boxes, strays): (Vec<_>, Vec<_>) = self
            .checkboxes(&free)
            .into_iter()
            .partition(|draft| !named || draft.id.is_some());
        drafts.extend(boxes);
        drafts.sort_by_key(|draft| draft.line);
        self.place(&mut drafts);
        (
            drafts,
            strays
                .iter()
                .filter(|stray| stray.status() == Status::Open)
                .map(|stray| stray.line)
                .collect(),
        )
    }

    fn lead<'t>(&self, title: &'t str) -> Option<Lead<'t>> {
        let count = |lead: &Lead| {
            self.prefixes
                .get(&inline::id_prefix(lead.id)?.to_lowercase())
                .copied()
        };
        leading_id(title).filter(|lead| lead.certain || count(lead) > Some(1))
    }

    fn draft(&self, index: usize, title: &str, body: Body) -> Draft {
        let lead = self.lead(title);
        let title = lead.map_or(title, |lead| lead.rest).to_owned();
        Draft {
            id: lead.map(|lead| lead.id.to_owned()),
            title,
            line: index + 1,
            body,
            ..Draft::default()
        }
    }

    /// Gives a draft the status that its title carries. With none anywhere, a tick is a sign after the title.
    fn mark_title(&self, draft: &mut Draft, title: &str, mark: Option<Mark>) {
        draft.body.marks.extend(mark);
        if draft.body.marks.is_empty() {
            let boxes = &draft.body.boxes;
            let all_ticked = !boxes.is_empty() && boxes.iter().all(|it| *it == Status::Done);
            let status = if all_ticked {
                Status::Done
            } else {
                Status::Open
            };
            draft.body.marks.push(Mark {
                status,
                tick: self.document.append(title, " ✅"),
            });
        }
    }

    /// Tells each draft its heading and its phase.
    fn place(&self, drafts: &mut [Draft]) {
        let mut above = Vec::<(usize, &Line)>::new();
        let mut introductions = BTreeMap::new();
        let mut read = 0;
        for draft in drafts {
            for line in &self.lines[read..draft.line] {
                if let Kind::Heading(level) = line.kind {
                    above.retain(|(outer, _)| *outer < level);
                    if line.number < draft.line {
                        above.push((level, line));
                    }
                }
            }
            read = draft.line;
            let titles = || above.iter().map(|(_, line)| inline::unmarked(line.text));
            draft.phase = titles().find_map(|title| phase(&title));
            if draft.phase.is_none() && draft.is_checkbox {
                draft.phase = titles().find_map(|title| Some(id_key(leading_id(&title)?.id)));
            }
            draft.group = draft.group.take().or_else(|| titles().next_back());
            if draft.is_checkbox
                && draft.phase.is_some()
                && let Some((_, heading)) = above.last()
            {
                let introduction = introductions
                    .entry(heading.number)
                    .or_insert_with(|| Rc::new(self.introduction(heading)));
                draft.groups.insert(0, introduction.clone());
            }
        }
    }

    /// What stands between a heading in a phase and its first checkbox.
    fn introduction(&self, heading: &Line) -> Group {
        let below = &self.lines[heading.number..];
        let ends = |line: &Line| {
            matches!(line.kind, Kind::Heading(_))
                || status::checkbox(self.document, line.text).is_some()
        };
        let own = &below[..below.iter().position(ends).unwrap_or(below.len())];
        Group {
            instructions: group::instructions(&inline::unmarked(heading.text), own),
            ..Group::default()
        }
    }
}

/// The number of the phase that a heading opens.
fn phase(title: &str) -> Option<String> {
    let (word, rest) = title
        .trim_start_matches(inline::is_ornament)
        .split_once(' ')?;
    let number = rest
        .split(|c| !inline::is_id_char(c))
        .next()?
        .trim_end_matches(['.', '-']);
    let is_phase =
        ["phase", "stage", "milestone", "wave", "sprint"].contains(&word.to_lowercase().as_str());
    (is_phase && (inline::id_prefix(number).is_some() || number.len() == 1)).then(|| id_key(number))
}
