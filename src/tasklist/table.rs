//! Markdown tables, with each cell a slice of the document.

use super::document::{Kind, Line};

pub struct Table<'a> {
    /// The index of its header among the lines.
    pub start: usize,
    pub header: Vec<&'a str>,
    /// Each row's line index and cells.
    pub rows: Vec<(usize, Vec<&'a str>)>,
}

pub fn tables<'a>(lines: &[Line<'a>]) -> Vec<Table<'a>> {
    let is_row = |line: &Line| line.kind == Kind::Text && line.text.contains('|');
    let is_divider = |line: &Line| {
        is_row(line)
            && line
                .text
                .chars()
                .all(|c| "|-:".contains(c) || c.is_whitespace())
    };

    let starts = |at: usize| {
        is_row(&lines[at])
            && lines
                .get(at + 1)
                .is_some_and(|next| is_divider(next) && next.text.contains('-'))
    };
    let mut tables = Vec::new();
    let mut at = 0;
    while at < lines.len() {
        if !starts(at) {
            at += 1;
            continue;
        }
        let mut table = Table {
            start: at,
            header: cells(lines[at].text),
            rows: Vec::new(),
        };
        at += 2;
        // A blank line or a comment between rows doesn't end the table: the rows after it would be lost.
        while let Some(line) = lines.get(at)
            && !starts(at)
        {
            let adjoins = lines[at - 1].kind == Kind::Text;
            match line.kind {
                Kind::Text if line.text.starts_with('|') || is_row(line) && adjoins => {
                    table.rows.push((at, cells(line.text)))
                }
                Kind::Blank | Kind::Hidden => {}
                _ => break,
            }
            at += 1;
        }
        tables.push(table);
    }
    tables
}

/// Splits at the bars that are neither escaped nor in a code span.
fn cells(row: &str) -> Vec<&str> {
    let row = row.strip_prefix('|').unwrap_or(row);
    let spans_close = row.matches('`').count().is_multiple_of(2);
    let mut in_code = false;
    let mut escaped = false;
    let mut parts: Vec<&str> = Vec::new();
    let mut start = 0;
    for (at, c) in row.char_indices() {
        in_code ^= c == '`' && spans_close;
        if c == '|' && !in_code && !escaped {
            parts.push(&row[start..at]);
            start = at + 1;
        }
        escaped = c == '\\';
    }
    if start < row.len() {
        parts.push(&row[start..]);
    }
    parts.into_iter().map(trimmed).collect()
}

/// An empty cell keeps its place after the first space, where a word would go.
fn trimmed(cell: &str) -> &str {
    let inside = cell.strip_prefix(' ').unwrap_or(cell);
    if cell.trim().is_empty() {
        &inside[..0]
    } else {
        cell.trim()
    }
}
