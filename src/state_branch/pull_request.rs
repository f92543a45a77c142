//! A pull request's title and body: the slices, their evidence and cost, and whatever the plan has not done.

use super::page::{self, code, prose, table_row, titled};
use super::plan::{Plan, Record};
use crate::error::Result;
use crate::git::{CHECK_TRAILER, Repo, Slice};
use crate::plan::money::{Usage, is_default};
use crate::secrets::Secrets;
use crate::text;

/// GitHub takes a body of up to 65,536 characters.
const TABLE_BYTES: usize = 40_000;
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
        let commits: String = slices
            .iter()
            .map(|slice| format!("{}\n", slice.commit))
            .collect();
        let log = repo.git([
            "rev-list",
            "--no-walk=unsorted",
            "--no-commit-header",
            "--format=%H%n%B%x00",
            "--stdin",
        ]);
        let log = secrets.redact(&log.input(commits).text().await?);
        let messages: std::collections::BTreeMap<_, _> = log
            .split('\0')
            .filter_map(|entry| entry.trim_start().split_once('\n'))
            .collect();
        let (index, mut rows, mut usage, mut subjects) =
            (plan.index(), Vec::new(), Usage::default(), Vec::new());
        for slice in slices {
            let message = messages
                .get(slice.commit.as_str())
                .copied()
                .unwrap_or_default();
            let record = index.get(&slice.name).map(|at| &plan.tasks[*at]);
            let evidence = match record.filter(|record| !record.evidence.is_empty()) {
                Some(record) => page::evidence(record),
                None => {
                    let checks = message
                        .lines()
                        .filter_map(|line| line.strip_prefix(CHECK_TRAILER));
                    let checks: Vec<_> = checks
                        .map(|check| format!("{} passed", code(&text::clip(check, 200))))
                        .collect();
                    if checks.is_empty() {
                        "unchecked".into()
                    } else {
                        checks.join("; ")
                    }
                }
            };
            let cost = record.map_or("not on record".into(), |record| record.usage().cost_text());
            usage += record.map(Record::usage).unwrap_or_default();
            let subject = message.lines().next().unwrap_or_default();
            let task = format!("{} {}", code(&slice.name.id), prose(subject, 120));
            rows.push(table_row(&[
                task,
                slice.commit.short().into(),
                evidence,
                cost,
            ]));
            subjects.push(subject);
        }

        let title = match (plan.goal(), &subjects[..]) {
            (Some(goal), _) => goal
                .lines()
                .find(|line| !line.trim().is_empty())
                .unwrap_or_default()
                .to_owned(),
            (None, [only]) => (*only).to_owned(),
            (None, all) => format!(
                "{}, and {} more",
                all.first().unwrap_or(&""),
                all.len().saturating_sub(1)
            ),
        };
        let mut parts: Vec<_> = plan
            .goal()
            .map(|goal| format!("{}\n", prose(goal, 2_000)))
            .into_iter()
            .collect();
        let head = "| task | commit | evidence | cost |\n|---|---|---|---|\n".to_owned();
        parts.extend(titled(
            "## Slices",
            std::iter::once(head).chain(within(rows, TABLE_BYTES)),
        ));
        let unfinished = plan
            .current()
            .filter(|record| !record.state.is_success())
            .map(|record| {
                format!(
                    "- {} {}: {}\n",
                    code(record.id()),
                    prose(&record.packet.subject(), 120),
                    record.state.name()
                )
            });
        parts.extend(titled(
            "## Not done",
            within(unfinished.collect(), LIST_BYTES),
        ));
        parts.extend(titled(
            "## For an operator",
            within(
                plan.tasks.iter().filter_map(page::operator).collect(),
                LIST_BYTES,
            ),
        ));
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
        Ok(Self {
            title: text::clip(&text::one_line(&secrets.redact(&title)), 200),
            body: secrets.redact(&parts.join("\n")),
        })
    }
}

/// As many as fit, then how many more there are.
fn within(items: Vec<String>, mut room: usize) -> impl Iterator<Item = String> {
    let fitting = items
        .iter()
        .take_while(|item| {
            room.checked_sub(item.len())
                .map(|left| room = left)
                .is_some()
        })
        .count();
    let rest = (fitting < items.len()).then(|| format!("\nAnd {} more.\n", items.len() - fitting));
    items.into_iter().take(fitting).chain(rest)
}
