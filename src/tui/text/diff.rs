//! A unified diff as rows, with its files and hunks marked.

use std::ops::Range;

use super::row::{Row, row};
use super::syntax;
use crate::tui::theme::StyleRole;

/// The rest of a longer diff is left to `fanout show --diff`.
const MOST_LINES: usize = 20_000;

#[derive(Default)]
pub struct Diff {
    pub rows: Vec<Row>,
    /// The row of each file's name.
    pub files: Vec<usize>,
    pub hunks: Vec<Hunk>,
    pub added: usize,
    pub removed: usize,
}

pub struct Hunk {
    pub path: String,
    /// Its heading, then its lines.
    pub rows: Range<usize>,
    /// Each row's line in the new file.
    numbers: Vec<usize>,
}

impl Diff {
    pub fn parse(text: &str) -> Self {
        let mut diff = Self::default();
        let mut path = "";
        let mut in_hunk = false;
        let mut old = 0;
        let mut new = 0;
        let mut lines = text.lines();
        for line in lines.by_ref().take(MOST_LINES) {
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
                if !diff.rows.is_empty() {
                    diff.rows.push(Row::default());
                }
                diff.files.push(diff.rows.len());
                diff.rows.push(row(StyleRole::Accent, path));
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
                let at = diff.rows.len();
                diff.hunks.push(Hunk {
                    path: path.into(),
                    rows: at..at + 1,
                    numbers: vec![new],
                });
                diff.rows.push(row(StyleRole::Muted, line).fold());
            } else if in_hunk && let Some(hunk) = diff.hunks.last_mut() {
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
                diff.rows.push(line);
                hunk.rows.end += 1;
                hunk.numbers.push(new);
                diff.added += usize::from(sign == "+");
                diff.removed += usize::from(sign == "-");
                old += usize::from(" -".contains(sign));
                new += usize::from(" +".contains(sign));
            } else if !["index ", "--- ", "+++ "]
                .iter()
                .any(|noise| line.starts_with(noise))
            {
                diff.rows.push(row(
                    StyleRole::Muted,
                    line.strip_suffix(" mode 100644").unwrap_or(line),
                ));
            }
        }
        if let more @ 1.. = lines.count() {
            diff.rows.push(row(
                StyleRole::Warning,
                format!("{more} more lines; `fanout show TASK --diff` prints them all."),
            ));
        }

        for hunk in &diff.hunks {
            let language = hunk.path.rsplit(['.', '/']).next().unwrap_or_default();
            syntax::mark(&mut diff.rows[hunk.rows.start + 1..hunk.rows.end], language);
        }
        diff
    }

    /// The place of a row, such as `src/a.rs:12`, and the hunk around it as a worker should read it.
    pub fn quote(&self, at: usize) -> Option<(String, String)> {
        const AROUND: usize = 12;
        let hunk = self
            .hunks
            .iter()
            .find(|hunk| at < hunk.rows.end)
            .or(self.hunks.last())?;
        let at = at.clamp(hunk.rows.start, hunk.rows.end - 1);
        let near =
            at.saturating_sub(AROUND).max(hunk.rows.start + 1)..(at + AROUND).min(hunk.rows.end);
        let sign = |row: &Row| match row.background {
            Some(StyleRole::Added) => '+',
            Some(_) => '-',
            None => ' ',
        };
        let lines = self.rows[near]
            .iter()
            .map(|row| format!("{}{}\n", sign(row), row.text()));
        Some((
            format!("{}:{}", hunk.path, hunk.numbers[at - hunk.rows.start]),
            lines.collect(),
        ))
    }
}
