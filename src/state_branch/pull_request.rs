//! A pull request's title and body: the slices, their evidence and cost, and whatever the plan has not done.

use std::collections::BTreeMap;

use super::page::{self, add_titled, code, prose, table_row};
use super::plan::Plan;
use super::record::Record;
use crate::error::Result;
use crate::git::{CHECK_TRAILER, Repo, Slice, unfold_trailers};
use crate::plan::money::{Usage, is_default};
use crate::secrets::Secrets;
use crate::text;

/// GitHub takes a body of up to 65,536 characters.
const TABLE_BYTES: usize = 35_000;
const REMARKS_BYTES: usize = 5_000;
const LIST_BYTES: usize = 10_000;

pub struct PullRequest {
    pub title: String,
    pub body: String,
}

impl PullRequest {
    /// `slices` are those that it would merge, oldest first.
    pub async fn write(
        repo: &Repo,
        plan: &Plan,
        slices: &[Slice],
        secrets: &Secrets,
    ) -> Result<Self> {
        let commits = slices.iter().map(|slice| format!("{}\n", slice.commit));
        let log = repo
            .git(["rev-list", "--no-walk=unsorted", "--no-commit-header"])
            .args(["--format=%H%n%B%x00", "--stdin"])
            .input(commits.collect::<String>())
            .text()
            .await?;
        let log = secrets.redact(&log);
        let messages: BTreeMap<_, _> = log
            .split('\0')
            .filter_map(|entry| entry.trim_start().split_once('\n'))
            .collect();

        let index = plan.index();
        let mut rows = Vec::new();
        for slice in slices {
            rows.push(Row {
                slice,
                message: messages.get(slice.commit.as_str()).unwrap_or(&""),
                record: index.get(&slice.name).map(|at| &plan.tasks[*at]),
            });
        }
        let title = secrets.redact(&title(plan, &rows));
        Ok(Self {
            title: text::clip(&text::one_line(&title), 200),
            body: secrets.redact(&body(plan, &rows)),
        })
    }
}

/// One slice, with its commit's message and its task's record.
struct Row<'a> {
    slice: &'a Slice,
    message: &'a str,
    record: Option<&'a Record>,
}

impl Row<'_> {
    fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    fn text(&self) -> String {
        let task = format!(
            "{} {}",
            code(&self.slice.name.id),
            prose(self.subject(), 120)
        );
        let cost = match self.record {
            Some(record) => record.usage().cost_text(),
            None => "not on record".into(),
        };
        table_row(&[
            task,
            self.slice.commit.short().into(),
            self.evidence(),
            cost,
        ])
    }

    /// From the record, or else from the trailers.
    fn evidence(&self) -> String {
        if let Some(record) = self.record.filter(|record| !record.evidence.is_empty()) {
            return page::evidence(record);
        }
        let checks: Vec<_> = unfold_trailers(self.message)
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
}

fn title(plan: &Plan, rows: &[Row]) -> String {
    if let Some(goal) = plan.goal() {
        let first_line = goal.lines().find(|line| !line.trim().is_empty());
        return first_line.unwrap_or_default().to_owned();
    }
    let first = rows.first().map_or("", Row::subject);
    match rows.len() {
        0 | 1 => first.to_owned(),
        count => format!("{first}, and {} more", count - 1),
    }
}

fn body(plan: &Plan, rows: &[Row]) -> String {
    let mut parts = Vec::new();
    if let Some(goal) = plan.goal() {
        parts.push(format!("{}\n", prose(goal, 2_000)));
    }

    let head = "| task | commit | evidence | cost |\n|---|---|---|---|\n".to_owned();
    let table = within(rows.iter().map(Row::text).collect(), TABLE_BYTES);
    add_titled(&mut parts, "## Slices", [head, table]);

    let mut remarks = Vec::new();
    for record in rows.iter().filter_map(|row| row.record) {
        for remark in &record.remarks {
            remarks.push(format!(
                "- {}: {}\n",
                code(record.id()),
                prose(remark, 1_500)
            ));
        }
    }
    add_titled(
        &mut parts,
        "## Look closely",
        [within(remarks, REMARKS_BYTES)],
    );

    let mut unfinished = Vec::new();
    for record in plan.current().filter(|record| !record.state.is_success()) {
        unfinished.push(format!(
            "- {} {}: {}\n",
            code(record.id()),
            prose(&record.packet.subject(), 120),
            record.state.name()
        ));
    }
    add_titled(&mut parts, "## Not done", [within(unfinished, LIST_BYTES)]);
    let commands = plan.tasks.iter().filter_map(page::operator).collect();
    add_titled(
        &mut parts,
        "## For an operator",
        [within(commands, LIST_BYTES)],
    );

    let usage: Usage = rows
        .iter()
        .filter_map(|row| row.record)
        .map(Record::usage)
        .sum();
    let mut cost = if is_default(&usage) {
        "These slices called no model.".into()
    } else {
        format!("These slices: {usage}.")
    };
    if plan.usage() != usage {
        cost += &format!(
            " All of this branch's tasks, with the coordinator: {}.",
            plan.usage()
        );
    }
    parts.push(format!("## Cost\n\n{cost}\n"));
    parts.join("\n")
}

/// As many as fit in these bytes, then how many more there are.
fn within(items: Vec<String>, bytes: usize) -> String {
    let mut text = String::new();
    for (shown, item) in items.iter().enumerate() {
        if text.len() + item.len() > bytes {
            return format!("{text}\nAnd {} more.\n", items.len() - shown);
        }
        text += item;
    }
    text
}
