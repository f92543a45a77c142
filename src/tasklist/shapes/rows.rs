//! Tasks that are the rows of a table.

use super::Reader;
use crate::tasklist::document::Kind;
use crate::tasklist::draft::Draft;
use crate::tasklist::fields::{self, Body, Key};
use crate::tasklist::inline::{self, leading_id, words};
use crate::tasklist::status::{self, Status};
use crate::tasklist::table::Table;

impl Reader<'_> {
    pub(super) fn rows(&self, table: &Table) -> Vec<Draft> {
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
        let has_id = column(Key::Id).is_some();
        let has_status = column(Key::Status).is_some();
        let has_scope = column(Key::Write).is_some();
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
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            if filled == 1 && (title_column != 0 || title_cell.starts_with("**")) {
                return None;
            }

            let mut body = Body::default();
            for (column, (cell, key)) in cells
                .iter()
                .zip(&keys)
                .enumerate()
                .filter(|(at, _)| *at != title_column)
            {
                match key {
                    Some(Key::Status) => body.add(self.document, Key::Status, cell),
                    Some(key) => {
                        for item in cell_items(cell) {
                            body.add(self.document, *key, &item);
                        }
                    }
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
                draft.id = Some(id);
                draft.title = title;
            }
            draft.is_row = true;
            self.mark_title(&mut draft, title_cell, mark);
            Some(draft)
        };
        table.rows.iter().filter_map(row).collect()
    }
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
