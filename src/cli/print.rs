//! All that the command line writes. Terminal codes never pass, and a reader that has gone is no error.

use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::error::Error;
use crate::text;

static LOST: AtomicBool = AtomicBool::new(false);

/// Writes whole lines to standard output. False once nobody reads it.
pub fn out(lines: impl AsRef<str>) -> bool {
    raw(ended(text::plain(lines.as_ref())).as_bytes())
}

/// Writes whole lines to standard error: progress, prompts and warnings.
pub fn aside(lines: impl AsRef<str>) {
    let _ = std::io::stderr().write_all(ended(text::plain(lines.as_ref())).as_bytes());
}

pub fn warnings(warnings: Vec<String>) {
    for warning in warnings {
        aside(format!("warning: {warning}"));
    }
}

/// Text for a person, which steps aside when standard output is kept for JSON.
pub fn tell(json: bool, lines: impl AsRef<str>) {
    if json {
        aside(lines);
    } else {
        out(lines);
    }
}

/// One compact JSON document on one line.
pub fn json(value: &impl Serialize) -> bool {
    raw(ended(serde_json::to_string(value).unwrap_or_default()).as_bytes())
}

/// Bytes as they are, for text that fanout wrote itself or that goes to no terminal.
pub fn raw(bytes: &[u8]) -> bool {
    let mut stdout = std::io::stdout().lock();
    let Err(cause) = stdout.write_all(bytes).and_then(|()| stdout.flush()) else {
        return true;
    };
    if cause.kind() != ErrorKind::BrokenPipe && !LOST.swap(true, Ordering::Relaxed) {
        error(&Error::new(format!("could not write the output: {cause}")));
    }
    false
}

/// Whether output that somebody wanted could not be written, as on a full disk.
pub(super) fn lost() -> bool {
    LOST.load(Ordering::Relaxed)
}

pub(super) fn error(error: &Error) {
    aside(format!("error: {}", error.message));
    if let Some(hint) = &error.hint {
        aside(format!("hint: {hint}"));
    }
}

/// Lines of cells in columns, two spaces apart.
pub fn table(rows: &[Vec<String>]) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.width())
            .max()
    };
    let widths: Vec<_> = (0..columns)
        .map(|column| width(column).unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).filter(|(_, width)| **width > 0);
        let padded: String = cells
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width() + 2))
            .collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Every line moved right, so that none can pass for one of fanout's own.
pub fn indent(lines: &str, spaces: usize) -> String {
    lines
        .trim_end()
        .lines()
        .map(|line| format!("{}\n", format!("{:spaces$}{line}", "").trim_end()))
        .collect()
}

fn ended(mut lines: String) -> String {
    if !lines.is_empty() && !lines.ends_with('\n') {
        lines.push('\n');
    }
    lines
}
