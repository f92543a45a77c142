//! Tasks, requests and spend, as the JSON that scripts rely on and as text that says what to do next.
//! A report of the plan or of some tasks holds no secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::print;
use crate::plan::brief::Spend;
use crate::plan::id::TaskKey;
use crate::plan::money::Usage;
use crate::plan::state::State;
use crate::plan::view::{RequestView, Status, TaskView};
use crate::secrets::Secrets;
use crate::text;

const TITLE_BYTES: usize = 72;
/// Of a long reason, the first line and the last ones are shown, as a command says last what went wrong.
const REASON_LINES: usize = 30;
const LINE_BYTES: usize = 600;

#[derive(Default)]
pub struct Report {
    pub tasks: Vec<TaskView>,
    pub requests: Vec<RequestView>,
    pub usage: Usage,
    pub warnings: Vec<String>,
}

impl Report {
    /// The whole plan, and all that was ever spent.
    pub fn of_plan(state: &mut State, secrets: &Secrets) -> Self {
        let keys: Vec<_> = state.plan().iter().map(|task| task.key).collect();
        let usage = state.ledger.total;
        Self::new(state, &keys, usage, secrets)
    }

    /// These tasks, with their requests and their batches' cards.
    pub fn of_tasks(state: &mut State, keys: &[TaskKey], usage: Usage, secrets: &Secrets) -> Self {
        let mut report = Self::new(state, keys, usage, secrets);
        let (keys, batches): (BTreeSet<_>, BTreeSet<_>) = report
            .tasks
            .iter()
            .map(|task| (task.key, task.batch))
            .unzip();
        report.requests.retain(|request| match request.key {
            Some(key) => keys.contains(&key),
            None => request.batch.is_some_and(|batch| batches.contains(&batch)),
        });
        report
    }

    /// These tasks, with every request. It redacts them in `state`, as a view could cut a key in half.
    pub fn new(state: &mut State, keys: &[TaskKey], usage: Usage, secrets: &Secrets) -> Self {
        secrets.redact_tasks(state, keys);
        let tasks = keys
            .iter()
            .filter_map(|key| state.tasks.get(key))
            .map(|task| state.view(task))
            .collect();
        let requests = state
            .requests
            .iter()
            .map(|request| state.request_view(request))
            .collect();
        let mut report = Self {
            tasks,
            requests,
            usage,
            warnings: state.warnings(),
        };
        report.redact(secrets);
        report
    }

    /// Text by text, so that a private key with no end can't swallow the tasks after it.
    pub fn redact(&mut self, secrets: &Secrets) {
        for task in &mut self.tasks {
            let texts = std::iter::once(&mut task.title)
                .chain(&mut task.reason)
                .chain(&mut task.summary)
                .chain(&mut task.remarks)
                .chain(&mut task.checks)
                .chain(&mut task.operator);
            for text in texts {
                *text = secrets.redact(text);
            }
        }
        for warning in &mut self.warnings {
            *warning = secrets.redact(warning);
        }
    }

    pub fn has_started(&self) -> bool {
        self.tasks.iter().any(|task| task.state != Status::Proposed)
    }

    pub fn is_complete(&self) -> bool {
        self.tasks.iter().all(TaskView::is_done)
    }

    pub fn json(&self) -> Value {
        let task = |task: &TaskView| {
            json!({
                "id": task.id, "title": task.title, "state": task.state, "write": task.write, "after": task.after,
                "branch": task.branch, "commit": task.commit, "attempts": task.trail.len(), "reason": task.reason,
                "next": task.next, "kind": task.kind, "profile": task.profile, "checks": task.checks,
                "operator": task.operator, "row": task.row, "summary": task.summary, "remarks": task.remarks,
                "other_ways": task.other_ways, "replaced_by": task.replaced_by, "host": task.host,
            })
        };

        let request = |request: &RequestView| {
            let RequestView {
                id,
                task,
                kind,
                text,
                choices,
                ..
            } = request;
            json!({"id": id, "task": task, "kind": kind, "text": text, "choices": choices})
        };
        json!({
            "tasks": self.tasks.iter().map(task).collect::<Value>(),
            "requests": self.requests.iter().map(request).collect::<Value>(),
            "usage": Spend::from(self.usage),
            "warnings": self.warnings,
        })
    }

    pub fn text(&self) -> String {
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("warning: {}\n", text::one_line(warning)));
        let parts = [
            self.table(),
            self.explanations(),
            self.remarks(),
            warnings.collect(),
            self.total(),
        ];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn branches(&self) -> BTreeSet<&str> {
        self.tasks.iter().map(|task| task.branch.as_str()).collect()
    }

    /// For someone who has been away: what landed, what needs them, and what it cost.
    pub fn headline(&self) -> String {
        let named = |is_meant: &dyn Fn(&TaskView) -> bool| {
            let tasks = self.tasks.iter().filter(|task| is_meant(task));
            let ids: Vec<_> = tasks.map(|task| &task.id).collect();
            match ids.len() {
                0 => "nothing".to_owned(),
                count => format!("{count} ({})", text::some_of(ids, 8)),
            }
        };
        let needs_person = |task: &TaskView| {
            task.next.is_some() && !matches!(task.state, Status::Blocked | Status::Cancelled)
        };
        let landed = self.tasks.iter().filter(|task| task.commit.is_some());
        let mut branches: BTreeSet<_> = landed.map(|task| task.branch.as_str()).collect();
        if branches.is_empty() {
            branches = self.branches();
        }
        let branches = text::some_of(branches, 3);
        let mut lines = vec![
            format!(
                "Landed on {branches}: {}",
                named(&|task| task.commit.is_some())
            ),
            format!("Needs you: {}", named(&needs_person)),
        ];
        let is_blocked = |task: &TaskView| task.state == Status::Blocked;
        let is_under_way = |task: &TaskView| task.moving && task.next.is_none();
        if self.tasks.iter().any(is_blocked) {
            lines.push(format!("Blocked: {}", named(&is_blocked)));
        }
        if self.tasks.iter().any(is_under_way) {
            lines.push(format!("Under way: {}", named(&is_under_way)));
        }
        let usage: Usage = self.tasks.iter().map(|task| task.usage).sum();
        lines.push(if usage == Usage::default() {
            "Cost: no model calls".into()
        } else {
            format!("Cost: {usage}")
        });
        lines.join("\n") + "\n\n"
    }

    fn remarks(&self) -> String {
        let mut lines = String::new();
        for task in &self.tasks {
            let reason = task.reason.as_deref().unwrap_or_default();
            for remark in task
                .remarks
                .iter()
                .filter(|remark| !reason.contains(*remark))
            {
                lines += &format!("note: {}: {remark}\n", task.id);
            }
        }
        lines
    }

    /// One line a task. The rows of an inventory stand under a line that counts them.
    fn table(&self) -> String {
        let mut inventories = BTreeMap::<&str, Vec<&TaskView>>::new();
        for task in &self.tasks {
            if let Some(row) = &task.row {
                inventories.entry(&row.group).or_default().push(task);
            }
        }

        let has_several_branches = self.branches().len() > 1;
        let line = |name: String, task: &TaskView, about: &str| {
            let commit = task.commit.as_ref().map_or("", |commit| commit.short());
            let flaky = if task.flaky {
                " (a check was flaky)"
            } else {
                ""
            };
            let mut about = text::clip(about, TITLE_BYTES) + flaky;
            if has_several_branches {
                about = format!("[{}] {about}", text::visible(&task.branch));
            }
            vec![name, task.state.name().into(), commit.into(), about]
        };

        let mut lines = Vec::new();
        for task in &self.tasks {
            let Some(row) = &task.row else {
                lines.push(line(task.id.clone(), task, &task.title));
                continue;
            };
            let Some(rows) = inventories.remove(row.group.as_str()) else {
                continue;
            };
            let done = rows.iter().filter(|row| row.state.is_success()).count();
            let verdict = if done == rows.len() {
                "complete"
            } else {
                "unfinished"
            };
            lines.push(vec![
                row.group.clone(),
                format!("{done} of {}", rows.len()),
                String::new(),
                verdict.into(),
            ]);
            let item = |task: &TaskView| {
                task.row
                    .as_ref()
                    .map(|row| row.item.clone())
                    .unwrap_or_default()
            };
            lines.extend(
                rows.into_iter()
                    .map(|task| line(format!("  {}", task.id), task, &item(task))),
            );
        }
        print::table(&lines)
    }

    /// Why each task is where it is, and what to type. Tasks with the same story share one.
    fn explanations(&self) -> String {
        let mut branches_of = BTreeMap::<&str, BTreeSet<&str>>::new();
        for task in &self.tasks {
            branches_of
                .entry(&task.id)
                .or_default()
                .insert(&task.branch);
        }
        let mut stories = Vec::<(Vec<String>, String)>::new();
        let mut places = BTreeMap::new();
        for task in &self.tasks {
            let name = match branches_of[task.id.as_str()].len() {
                1 => task.id.clone(),
                _ => format!("{}@:{}", task.id, text::shell_word(&task.branch)),
            };
            let Some(story) = explanation(task, &name) else {
                continue;
            };
            let place = *places.entry(story.clone()).or_insert(stories.len());
            if place == stories.len() {
                stories.push((Vec::new(), story));
            }
            stories[place].0.push(name);
        }

        let mut told: Vec<_> = stories
            .iter()
            .map(|(ids, story)| format!("{}: {story}", text::some_of(ids, 6)))
            .collect();
        let is_named = |id: &str| {
            self.tasks
                .iter()
                .any(|task| task.next.as_ref().is_some_and(|next| next.contains(id)))
        };

        for request in self
            .requests
            .iter()
            .filter(|request| request.key.is_none() && !is_named(&request.id))
        {
            let text = print::indent(&request.text, 2);
            told.push(format!(
                "{} request:\n{text}  next: fanout approve {}\n",
                request.kind, request.id
            ));
        }
        told.concat()
    }

    fn total(&self) -> String {
        let mut counts = BTreeMap::new();
        for task in self.tasks.iter() {
            *counts.entry(task.state.name()).or_insert(0) += 1;
        }
        let counts: Vec<_> = counts
            .iter()
            .map(|(state, count)| format!("{count} {state}"))
            .collect();
        let mut sentences = Vec::new();
        if !self.tasks.is_empty() {
            let done = self
                .tasks
                .iter()
                .filter(|task| task.state.is_success())
                .count();
            sentences.push(format!(
                "{done} of {} done: {}.",
                text::count(self.tasks.len(), "task"),
                counts.join(", ")
            ));
        }
        if self.usage != Usage::default() {
            sentences.push(format!("Spent {}.", self.usage));
        }
        print::indent(&sentences.join(" "), 0)
    }
}

/// Why the task is where it is, and what to type.
fn explanation(task: &TaskView, name: &str) -> Option<String> {
    let said = if task.state == Status::Answered {
        &task.summary
    } else {
        &task.reason
    };
    let mut lines: Vec<_> = said
        .as_deref()?
        .lines()
        .map(|line| text::clip(line, LINE_BYTES))
        .collect();
    if lines.len() > REASON_LINES + 2 {
        lines.splice(1..lines.len() - REASON_LINES, ["…".into()]);
    }

    let mut said = print::indent(&lines.join("\n"), 2);
    if lines.iter().any(|line| line.ends_with('…')) {
        let view = if task.state == Status::Answered {
            "--full"
        } else {
            "--log"
        };
        said += &format!("  more: fanout show {name} {view}\n");
    }

    let mut next = String::new();
    if let Some(command) = &task.next {
        next += &format!("  next: {command}\n");
    }
    for command in &task.other_ways {
        next += &format!("  or: {command}\n");
    }
    Some(format!("{}\n{said}{next}", task.state.name()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::id::Oid;

    #[test]
    fn an_id_that_two_branches_have_is_explained_with_its_branch() {
        let failed = |id: &str, branch: &str| TaskView {
            id: id.into(),
            branch: branch.into(),
            state: Status::Failed,
            reason: Some(format!("{id} broke on {branch}…")),
            ..TaskView::default()
        };
        let report = Report {
            tasks: vec![failed("x", "a"), failed("x", "b"), failed("y", "b")],
            ..Report::default()
        };
        let text = report.explanations();
        for name in ["x@:a", "x@:b", "y"] {
            assert!(text.contains(&format!("{name}: failed\n")), "{text}");
            assert!(text.contains(&format!("show {name} --log\n")), "{text}");
        }
    }

    #[test]
    fn the_headline_names_only_the_branches_on_which_work_has_landed() {
        let task = |branch: &str| TaskView {
            id: format!("{branch}1"),
            branch: branch.into(),
            ..TaskView::default()
        };
        let mut report = Report {
            tasks: vec![task("a"), task("b")],
            ..Report::default()
        };
        assert!(report.headline().starts_with("Landed on a, b: nothing\n"));
        report.tasks[1].commit = Some(Oid("5f2c91ab".repeat(5)));
        assert!(report.headline().starts_with("Landed on b: 1 (b1)\n"));
    }
}
