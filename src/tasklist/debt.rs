//! Rows of a debt log: a table row, list item or section that opens with the id.

use super::document::{Document, Edit, Kind, Line};
use super::fields::{self, Body, Key};
use super::inline::{self, is_ornament, leading_id};
use super::status::{self, Mark, Status};
use super::table::tables;
use crate::text;

const MAX_QUOTE_BYTES: usize = 4000;

struct Row {
    quote: String,
    /// Empty where the row is closed already.
    closing: Vec<Edit>,
}

/// What the log says of `id`, for a packet.
pub fn quote(log: &[u8], id: &str) -> Option<String> {
    find(&Document::new("", log).ok()?, id).map(|row| text::clip(&row.quote, MAX_QUOTE_BYTES))
}

/// The log with `id` marked closed: in its status if it has one, else struck through. `None` if it has no such row.
pub fn close(log: &[u8], id: &str) -> Option<Vec<u8>> {
    let document = Document::new("", log).ok()?;
    find(&document, id).map(|row| document.edited(row.closing))
}

fn find(document: &Document, id: &str) -> Option<Row> {
    let lines = document.lines();
    in_table(document, &lines, id)
        .or_else(|| (0..lines.len()).find_map(|at| in_text(document, &lines[at..], id)))
}

fn opens_with(text: &str, id: &str) -> bool {
    let bare = text.trim_matches(is_ornament);
    bare.eq_ignore_ascii_case(id)
        || leading_id(text).is_some_and(|lead| inline::id_key(lead.id) == inline::id_key(id))
}

fn closing(marks: Vec<Mark>) -> Vec<Edit> {
    marks
        .into_iter()
        .filter(|mark| mark.status != Status::Done)
        .map(|mark| mark.tick)
        .collect()
}

fn struck(document: &Document, parts: &[&str]) -> Vec<Edit> {
    let unstruck = parts
        .iter()
        .filter(|part| !part.is_empty() && !parts[0].contains("~~") && !part.contains("~~"));
    unstruck
        .map(|part| document.replace(part, format!("~~{part}~~")))
        .collect()
}

fn in_table(document: &Document, lines: &[Line], id: &str) -> Option<Row> {
    tables(lines).into_iter().find_map(|table| {
        let column = |key| {
            table
                .header
                .iter()
                .position(|name| fields::key(name) == Some(key))
        };
        let id_column = column(Key::Id).unwrap_or(0);
        let (_, cells) = table.rows.iter().find(|(_, cells)| {
            cells
                .get(id_column)
                .is_some_and(|cell| opens_with(cell, id))
        })?;
        let said = table
            .header
            .iter()
            .zip(cells)
            .filter(|(_, cell)| !cell.is_empty());
        let mut quote = said
            .map(|(name, cell)| format!("{name}: {}", inline::unmarked(cell)))
            .collect::<Vec<_>>()
            .join("; ");
        let closing = match column(Key::Status)
            .filter(|column| *column != id_column)
            .and_then(|column| cells.get(column))
        {
            Some(cell) => closing(vec![status::stated(document, cell, "Closed")]),
            None => struck(document, cells),
        };
        if cells[id_column].contains("~~") {
            quote += " (closed)";
        }
        Some(Row { quote, closing })
    })
}

/// The row that starts at the first of `lines`, if it is `id`'s.
fn in_text(document: &Document, lines: &[Line], id: &str) -> Option<Row> {
    let (first, below) = lines.split_first()?;
    let checkbox = status::checkbox(document, first.text);
    let title = match (first.kind, &checkbox) {
        (Kind::Text | Kind::Heading(_), Some((_, title))) => title,
        (Kind::Heading(_), None) => first.text,
        (Kind::Text, None) => inline::bullet(first.text)?.1,
        _ => return None,
    };
    if !opens_with(title, id) {
        return None;
    }

    let belongs = |line: &&Line| match (first.kind, line.kind) {
        (Kind::Heading(level), Kind::Heading(other)) => other > level,
        (Kind::Heading(_), _) | (_, Kind::Blank | Kind::Code) => true,
        _ => line.indent > first.indent,
    };
    let below = &below[..below.iter().take_while(belongs).count()];
    let mut marks = Body::read(document, below).marks;
    marks.extend(checkbox.map(|(mark, _)| mark));
    let closing = if marks.is_empty() {
        struck(document, &[title])
    } else {
        closing(marks)
    };

    let text = below
        .iter()
        .filter(|line| !matches!(line.kind, Kind::Blank | Kind::Hidden | Kind::Rule))
        .map(|line| line.text);
    Some(Row {
        quote: [title]
            .into_iter()
            .chain(text)
            .collect::<Vec<_>>()
            .join("\n"),
        closing,
    })
}
