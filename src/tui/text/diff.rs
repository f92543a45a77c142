//! A unified diff as rows, with a list of its files on top, and its files and hunks marked.

use std::ops::{Range, RangeInclusive};

use super::row::{Row, row};
use super::syntax;
use crate::plan::id::TaskKey;
use crate::query::review::Piece;
use crate::tui::theme::StyleRole;

/// The rest of a longer diff is left to `fanout show --diff`.
const MOST_LINES: usize = 20_000;
/// What a comment quotes on each side of one line, and at most.
const QUOTED_AROUND: usize = 3;
const MOST_QUOTED: usize = 60;

#[derive(Default)]
pub struct Diff {
    pub rows: Vec<Row>,
    /// With more than one, each has a row at the top, in this order.
    pub files: Vec<File>,
    pub hunks: Vec<Hunk>,
    pub added: usize,
    pub removed: usize,
}

pub struct File {
    path: String,
    /// That of its name, above its hunks.
    pub row: usize,
    added: usize,
    removed: usize,
}

/// Lines that a comment is about.
#[derive(Debug, Clone)]
pub struct Quote {
    pub task: TaskKey,
    /// Such as `src/a.rs:12` or `src/a.rs:12-20`.
    pub place: String,
    /// As in a unified diff.
    pub lines: String,
}

pub struct Hunk {
    task: TaskKey,
    pub path: String,
    /// Its heading, then its lines.
    pub rows: Range<usize>,
    /// Each row's line in the new file.
    numbers: Vec<usize>,
}

impl Diff {
    /// With `has_headings`, each piece is under its own.
    pub fn new(pieces: &[Piece], has_headings: bool) -> Self {
        let mut diff = Self::default();
        for piece in pieces.iter().filter(|piece| !piece.text.is_empty()) {
            if has_headings {
                diff.add_gap();
                let heading = format!("── {} ──", piece.heading);
                diff.rows.push(row(StyleRole::Strong, heading));
            }
            diff.add(piece.task, &piece.text);
        }
        for hunk in &diff.hunks {
            let language = hunk.path.rsplit(['.', '/']).next().unwrap_or_default();
            syntax::mark(&mut diff.rows[hunk.rows.start + 1..hunk.rows.end], language);
        }
        diff.added = diff.files.iter().map(|file| file.added).sum();
        diff.removed = diff.files.iter().map(|file| file.removed).sum();
        if diff.files.len() > 1 {
            diff.list_files();
        }
        diff
    }

    fn add_gap(&mut self) {
        if !self.rows.is_empty() {
            self.rows.push(Row::default());
        }
    }

    fn list_files(&mut self) {
        let line = |file: &File| {
            let size = row(
                StyleRole::Good,
                format!("{:>5}", format!("+{}", file.added)),
            )
            .and(
                StyleRole::Bad,
                format!(" {:<6}", format!("-{}", file.removed)),
            );
            row(StyleRole::Text, &file.path).with_lead(size).fold()
        };
        let list: Vec<_> = self
            .files
            .iter()
            .map(line)
            .chain([Row::default()])
            .collect();
        for file in &mut self.files {
            file.row += list.len();
        }
        for hunk in &mut self.hunks {
            hunk.rows = hunk.rows.start + list.len()..hunk.rows.end + list.len();
        }
        self.rows.splice(..0, list);
    }

    /// The file that this row of the list on top names.
    pub fn listed_at(&self, at: usize) -> Option<&File> {
        self.files.get(at).filter(|_| self.files.len() > 1)
    }

    fn add(&mut self, task: TaskKey, text: &str) {
        let mut path = "";
        let mut in_hunk = false;
        let mut old = 0;
        let mut new = 0;
        let mut lines = text.lines();
        for line in lines
            .by_ref()
            .take(MOST_LINES.saturating_sub(self.rows.len()))
        {
            if let Some(names) = line.strip_prefix("diff --git ") {
                // Both names are the same unless the file was renamed, whatever they hold.
                let half = names
                    .get(names.len() / 2..)
                    .unwrap_or_default()
                    .trim_start_matches([' ', '"']);
                let name = half
                    .strip_prefix("b/")
                    .or(names.rsplit_once(" b/").map(|(_, name)| name));
                path = name.unwrap_or(names).trim_end_matches('"');
                in_hunk = false;
                self.add_gap();
                self.files.push(File {
                    path: path.into(),
                    row: self.rows.len(),
                    added: 0,
                    removed: 0,
                });
                self.rows.push(row(StyleRole::Accent, path));
            } else if let Some(ranges) = line.strip_prefix("@@ -") {
                let start = |range: &str| {
                    range
                        .split([',', ' '])
                        .next()
                        .and_then(|n| n.parse().ok())
                        .unwrap_or(0)
                };
                old = start(ranges);
                new = ranges.split_once('+').map_or(0, |(_, new)| start(new));
                in_hunk = true;
                let at = self.rows.len();
                self.hunks.push(Hunk {
                    task,
                    path: path.into(),
                    rows: at..at + 1,
                    numbers: vec![new],
                });
                self.rows.push(row(StyleRole::Muted, line).fold());
            } else if in_hunk && let Some(hunk) = self.hunks.last_mut() {
                let (sign, code) = line.split_at_checked(1).unwrap_or((" ", line));
                let (number, role, background) = match sign {
                    "+" => (new, StyleRole::Good, Some(StyleRole::Added)),
                    "-" => (old, StyleRole::Bad, Some(StyleRole::Removed)),
                    _ => (new, StyleRole::Muted, None),
                };
                let number = if sign == "\\" {
                    String::new()
                } else {
                    number.to_string()
                };
                let mut line = row(StyleRole::Text, code).with_lead(
                    row(StyleRole::Muted, format!("{number:>4} "))
                        .and(role, sign)
                        .and(role, " "),
                );
                line.background = background;
                self.rows.push(line);
                hunk.rows.end += 1;
                hunk.numbers.push(new);
                if let Some(file) = self.files.last_mut() {
                    file.added += usize::from(sign == "+");
                    file.removed += usize::from(sign == "-");
                }
                old += usize::from(" -".contains(sign));
                new += usize::from(" +".contains(sign));
            } else if !["index ", "--- ", "+++ "]
                .iter()
                .any(|noise| line.starts_with(noise))
            {
                self.rows.push(row(
                    StyleRole::Muted,
                    line.strip_suffix(" mode 100644").unwrap_or(line),
                ));
            }
        }
        if let more @ 1.. = lines.count() {
            self.rows.push(row(
                StyleRole::Warning,
                format!("{more} more lines; `fanout show TASK --diff` prints them all."),
            ));
        }
    }

    /// The selected rows, as far as they are in one file. A single row comes with those around it.
    pub fn quote(&self, selected: RangeInclusive<usize>) -> Option<Quote> {
        let (first, last) = selected.into_inner();
        let first = self.listed_at(first).map_or(first, |file| file.row);
        let start = self.hunks.iter().position(|hunk| first < hunk.rows.end);
        let start = start.or(self.hunks.len().checked_sub(1))?;
        let hunk = &self.hunks[start];
        let first = first.clamp(
            hunk.rows.start + 1,
            hunk.rows.end.max(hunk.rows.start + 2) - 1,
        );
        let selected = first..=last.max(first);
        let shown = if last <= first {
            let above = first.saturating_sub(QUOTED_AROUND).max(hunk.rows.start);
            above..=(first + QUOTED_AROUND).min(hunk.rows.end)
        } else {
            selected.clone()
        };

        let mut numbers = Vec::new();
        let mut lines = Vec::new();
        let same_file = |other: &&Hunk| (other.task, &other.path) == (hunk.task, &hunk.path);
        for hunk in self.hunks[start..].iter().take_while(same_file) {
            for at in (hunk.rows.start + 1..hunk.rows.end).filter(|at| shown.contains(at)) {
                let sign = match self.rows[at].background {
                    Some(StyleRole::Added) => '+',
                    Some(_) => '-',
                    None => ' ',
                };
                lines.push(format!("{sign}{}\n", self.rows[at].text()));
                if selected.contains(&at) {
                    numbers.push(hunk.numbers[at - hunk.rows.start]);
                }
            }
        }
        let place = match (numbers.first()?, numbers.last()?) {
            (first, last) if first == last => format!("{}:{first}", hunk.path),
            (first, last) => format!("{}:{first}-{last}", hunk.path),
        };
        if lines.len() > MOST_QUOTED {
            lines.truncate(MOST_QUOTED);
            lines.push("…\n".into());
        }
        Some(Quote {
            task: hunk.task,
            place,
            lines: lines.concat(),
        })
    }
}
