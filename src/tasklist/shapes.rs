//! Finds the tasks in one file: as front matter, sections, table rows or checkboxes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::document::{Document, Kind, Line};
use super::draft::Draft;
use super::fields::{self, Body, Key};
use super::inline::{self, Lead, id_key, leading_id, words};
use super::status::{self, Mark, Status};
use super::table::{Table, tables};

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
    let (has_id, has_status) = (front.has(Key::Id), !front.marks.is_empty());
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

impl<'a> Reader<'a> {
    fn list(&self) -> (Vec<Draft>, Vec<usize>) {
        let tables: Vec<_> = tables(self.lines)
            .iter()
            .map(|table| self.rows(table))
            .collect();
        let row_lines: BTreeSet<usize> = tables.iter().flatten().map(|row| row.line).collect();
        let (mut drafts, mut free) = (Vec::new(), vec![true; self.lines.len()]);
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
            let all_ticked =
                !draft.body.boxes.is_empty() && draft.body.boxes.iter().all(|(_, ticked)| *ticked);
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

    /// Where the section whose heading is at `start` ends.
    fn section_end(&self, start: usize, level: usize) -> usize {
        let ends = |line: &Line| matches!(line.kind, Kind::Heading(other) if other <= level);
        self.lines[start + 1..]
            .iter()
            .position(ends)
            .map_or(self.lines.len(), |offset| start + 1 + offset)
    }

    /// The innermost headings that are tasks. At the `numbered` levels, a bare number is enough to make one.
    fn sections(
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
            let scoped = body.has(Key::Write) && phase(&title).is_none_or(|_| lead.is_some());
            let labels = [Key::Goal, Key::Done, Key::Verify, Key::Depends, Key::Write]
                .map(|key| body.has(key));
            let labels = labels.iter().filter(|has| **has).count() + body.marks.len().min(1);
            let boxed = status::checkbox(self.document, line.text).is_some();
            let is_task = match body.loose_boxes.is_empty() {
                _ if boxes_named => named && scoped,
                _ if named || boxed => true,
                _ if lead.is_none() && self.lines[start + 1..end].iter().any(opens_phase) => false,
                true => {
                    scoped
                        || labels
                            >= if lead.is_some() || mark.is_some() {
                                1
                            } else {
                                2
                            }
                }
                false => scoped && self.has_own_scope(start + 1..end, &body.loose_boxes),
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

    /// A scope that is indented below a checkbox is that checkbox's, and not its section's.
    fn has_own_scope(&self, span: Range<usize>, boxes: &[usize]) -> bool {
        let (mut own, mut at) = (Vec::new(), span.start);
        while at < span.end {
            if boxes.binary_search(&self.lines[at].number).is_ok() {
                at = self.item_end(at).max(at + 1);
            } else {
                own.push(self.lines[at]);
                at += 1;
            }
        }
        Body::read(self.document, &own).has(Key::Write)
    }

    fn rows(&self, table: &Table) -> Vec<Draft> {
        let mut keys: Vec<_> = table
            .header
            .iter()
            .map(|name| {
                if *name == "#" {
                    Some(Key::Id)
                } else {
                    fields::key(name)
                }
            })
            .collect();
        let is_status = |cell: &str| {
            status::stated(self.document, cell, "").status == Status::Done || words(cell).len() < 3
        };
        for (column, name) in table.header.iter().enumerate() {
            let mut cells = table.rows.iter().filter_map(|(_, cells)| cells.get(column));
            if !keys.contains(&Some(Key::Status))
                && ["done", "✅", "✓"].contains(&name.to_lowercase().as_str())
                && cells.all(|cell| is_status(cell))
            {
                keys[column] = Some(Key::Status);
            }
        }
        let column = |key| keys.iter().position(|own| *own == Some(key));
        let Some(title_column) = column(Key::Title).or(column(Key::Goal)) else {
            return Vec::new();
        };
        let of_tasks = words(table.header[title_column]).starts_with("task");
        let heading = self.lines[..table.start]
            .iter()
            .rev()
            .take(50)
            .find(|line| matches!(line.kind, Kind::Heading(_)));
        let of_debt = heading.is_some_and(|heading| words(heading.text).contains("debt"));
        let (has_id, has_status, has_scope) = (
            column(Key::Id).is_some(),
            column(Key::Status).is_some(),
            column(Key::Write).is_some(),
        );
        let listed = if of_tasks {
            has_id || has_status || has_scope
        } else {
            has_id && (has_scope || has_status && !of_debt)
        };
        if !listed {
            return Vec::new();
        }
        let row = |(index, cells): &(usize, Vec<&str>)| {
            let title_cell = *cells.get(title_column).filter(|cell| !cell.is_empty())?;
            // A row with one cell filled is a heading within the table.
            cells
                .iter()
                .filter(|cell| !cell.is_empty())
                .nth(1)
                .or(cells
                    .first()
                    .filter(|_| title_column == 0 && !title_cell.starts_with("**")))?;
            let mut body = Body::default();
            for (column, (cell, key)) in cells
                .iter()
                .zip(&keys)
                .enumerate()
                .filter(|(at, _)| *at != title_column)
            {
                match key {
                    Some(Key::Status) => body.add(self.document, Key::Status, cell),
                    Some(key) => cell_items(cell)
                        .iter()
                        .for_each(|item| body.add(self.document, *key, item)),
                    None if cell.is_empty() => {}
                    None => body
                        .details
                        .push(format!("{}: {cell}", table.header[column])),
                }
            }
            let (mark, title) = status::in_title(self.document, title_cell);
            let id = body
                .texts(Key::Id)
                .next()
                .map(|id| leading_id(id).map_or(id, |lead| lead.id).to_owned());
            let mut draft = self.draft(*index, &title, body);
            if let Some(id) = id {
                (draft.id, draft.title) = (Some(id), title);
            }
            draft.is_row = true;
            self.mark_title(&mut draft, title_cell, mark);
            Some(draft)
        };
        table.rows.iter().filter_map(row).collect()
    }

    /// A checkbox with numbered ones below it is their group. Unnumbered ones below it are its done checks.
    fn checkboxes(&self, free: &[bool]) -> Vec<Draft> {
        let title_at = |at: usize| {
            status::checkbox(self.document, self.lines[at].text)
                .filter(|_| self.lines[at].kind == Kind::Text)
        };
        let (mut drafts, mut groups, mut in_criteria, mut at) =
            (Vec::<Draft>::new(), Vec::<(usize, String)>::new(), false, 0);
        while let Some(line) = self.lines.get(at) {
            let start = at;
            at += 1;
            let Some((mark, title)) = title_at(start).filter(|_| free[start]) else {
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
            if groups.len() < 8 && (at..end).any(has_id) {
                groups.push((end, title.to_owned()));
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
            draft.group = groups.last().map(|(_, title)| title.clone());
            draft.is_checkbox = true;
            // "1. Major step" heads "1.1" and "1.2" even when they are not indented.
            let heads = |last: &mut Draft| {
                last.id
                    .as_ref()
                    .zip(draft.id.as_ref())
                    .is_some_and(|(last, id)| id.starts_with(&format!("{last}.")))
            };
            drafts.pop_if(heads);
            drafts.push(draft);
            at = end;
        }
        drafts
    }

    /// Where the list item at `start` ends.
    fn item_end(&self, start: usize) -> usize {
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

    /// Tells each draft its heading and its phase.
    fn place(&self, drafts: &mut [Draft]) {
        let (mut above, mut read) = (Vec::<(usize, &Line)>::new(), 0);
        for draft in drafts {
            for line in &self.lines[read..draft.line] {
                if let Kind::Heading(level) = line.kind {
                    above.retain(|(outer, _)| *outer < level);
                    above.extend((line.number < draft.line).then_some((level, line)));
                }
            }
            read = draft.line;
            let titles = || above.iter().map(|(_, line)| inline::unmarked(line.text));
            let numbered = |title: String| {
                Some(
                    leading_id(&title)
                        .filter(|_| draft.is_checkbox)?
                        .id
                        .to_owned(),
                )
            };
            draft.phase = titles()
                .find_map(|title| phase(&title))
                .or_else(|| titles().find_map(numbered).map(|id| id_key(&id)));
            draft.group = draft.group.take().or_else(|| titles().next_back());
        }
    }

    /// The keys of YAML front matter, as far as tasks use it: scalars, folded text and lists of strings.
    fn front_matter(&self) -> Body {
        let (mut body, mut key) = (Body::default(), None);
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

    fn whole_file(&self, front: Body, file_stem: &str) -> Draft {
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
        let title = Some(front.texts(Key::Title).collect::<Vec<_>>().join(" "))
            .filter(|title| !title.is_empty());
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
        let title = title.or(heading).unwrap_or_else(|| file_stem.to_owned());
        Draft {
            id: Some(id),
            title,
            line: 1,
            body,
            ..Draft::default()
        }
    }
}

fn opens_phase(line: &Line) -> bool {
    matches!(line.kind, Kind::Heading(_)) && phase(line.text).is_some()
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

fn cell_items(cell: &str) -> Vec<String> {
    let cell = cell
        .replace("\\|", "|")
        .replace("<br/>", "<br>")
        .replace("<br />", "<br>");
    cell.split("<br>")
        .map(|item| inline::without_bullet(item.trim()).to_owned())
        .collect()
}
