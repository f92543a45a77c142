//! Each slice's checks and cost, folded under a line that sums them up.

use super::summary::inline;
use super::{Contents, Extent, Row, within};
use crate::git::{CHECK_TRAILER, RED_TRAILER, unfold_trailers};
use crate::plan::money::{Usage, is_default};
use crate::state_branch::page::{self, code, table_row};
use crate::state_branch::record::Record;
use crate::text::{self, prose};

const TABLE_BYTES: usize = 20_000;

pub(super) fn of(contents: &Contents, rows: &[Row]) -> String {
    let slices: Vec<_> = rows.iter().filter(|row| row.slice.is_some()).collect();
    let table = within(slices.iter().map(|row| line(row)).collect(), TABLE_BYTES);
    let mut notes = String::new();
    if let Extent::Layer { is_copy: true, .. } = contents.extent {
        notes = format!(
            "These checks ran on {}, on top of the commits before it there. They have not run on this copy.\n\n",
            code(&contents.plan.branch)
        );
    }
    format!(
        "<details>\n<summary>{}</summary>\n\n{notes}| task | commit | evidence | cost |\n|---|---|---|---|\n\
         {table}\n### Cost\n\n{}\n\n</details>",
        headline(rows),
        cost(contents, rows)
    )
}

/// What went unchecked shows without unfolding.
fn headline(rows: &[Row]) -> String {
    let has = |row: &Row, key: &str| row.message.lines().any(|line| line.starts_with(key));
    let red = rows.iter().filter(|row| has(row, RED_TRAILER)).count();
    let is_green = |row: &&Row| has(row, CHECK_TRAILER) && !has(row, RED_TRAILER);
    let green = rows.iter().filter(is_green).count();
    let mut parts = Vec::new();
    for (count, how) in [
        (green, "passed"),
        (red, "red as before"),
        (rows.len() - green - red, "not checked by fanout"),
    ] {
        if count > 0 {
            parts.push(format!("{} {how}", text::count(count, "commit")));
        }
    }
    format!("Checks: {}", parts.join(", "))
}

fn line(row: &Row) -> String {
    let id = row.slice.map_or("", |slice| &slice.name.id);
    let cost = match row.record {
        Some(record) => record.usage().cost_text(),
        None => "not on record".into(),
    };
    let subject = text::clip(&prose::inert(&text::one_line(row.subject())), 120);
    table_row(&[
        format!("{} {}", code(id), inline(&subject)),
        row.commit.short().into(),
        checks(row),
        cost,
    ])
}

/// From the record, or else from the trailers.
fn checks(row: &Row) -> String {
    if let Some(record) = row.record.filter(|record| !record.evidence.is_empty()) {
        return page::evidence(record);
    }
    let checks: Vec<_> = unfold_trailers(&row.message)
        .lines()
        .filter_map(|line| line.strip_prefix(CHECK_TRAILER))
        .map(|check| format!("{} passed", code(&text::clip(check, 200))))
        .collect();
    if checks.is_empty() {
        "unchecked".into()
    } else {
        checks.join("; ")
    }
}

fn cost(contents: &Contents, rows: &[Row]) -> String {
    let records = rows.iter().filter_map(|row| row.record);
    let usage: Usage = records.map(Record::usage).sum();
    let mut cost = if is_default(&usage) {
        "These commits called no model.".into()
    } else {
        format!("These commits: {usage}.")
    };
    let whole = contents.plan.usage();
    if whole != usage && matches!(contents.extent, Extent::Branch(_)) {
        cost += &format!(" All of this branch's tasks, with their planning: {whole}.");
    }
    cost
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::id::Oid;

    #[test]
    fn a_subject_keeps_its_code_spans_and_stays_in_its_cell() {
        let row = Row {
            commit: Oid("5f2c91ab".repeat(5)),
            slice: None,
            message: "Fix `a | b` for <i>".into(),
            record: None,
            cancels_out: false,
        };
        let line = line(&row);
        assert!(
            line.contains(r" Fix `a \| b` for \<i> | 5f2c91ab |"),
            "{line}"
        );
    }
}
