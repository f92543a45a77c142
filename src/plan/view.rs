//! The plan as front ends show it. Every text here is free of terminal codes.

use serde::{Deserialize, Serialize};

use super::batch::{Ask, Request};
use super::id::{BatchId, Oid, TaskKey};
use super::money::Usage;
use super::packet::Kind;
use super::settings::Limit;
use super::state::State;
use super::task::{Phase, Row, Steer, Task};
use crate::text;

const FILES_SHOWN: usize = 200;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Proposed,
    Queued,
    Working,
    Checking,
    Reviewing,
    Waiting,
    NeedsYou,
    Blocked,
    Landed,
    Answered,
    PendingOperator,
    Failed,
    Cancelled,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proposed => "proposed",
            Self::Queued => "queued",
            Self::Working => "working",
            Self::Checking => "checking",
            Self::Reviewing => "reviewing",
            Self::Waiting => "waiting",
            Self::NeedsYou => "needs_you",
            Self::Blocked => "blocked",
            Self::Landed => "landed",
            Self::Answered => "answered",
            Self::PendingOperator => "pending_operator",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Landed | Self::Answered | Self::PendingOperator)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskView {
    pub key: TaskKey,
    pub batch: BatchId,
    pub id: String,
    pub hash: String,
    pub title: String,
    pub kind: Kind,
    pub state: Status,
    /// A sentence, for every state that isn't progress or success.
    pub reason: Option<String>,
    /// It can come further with no word from anyone.
    pub moving: bool,
    /// The command that takes it further, if it needs one.
    pub next: Option<String>,
    /// Commands that do so in another way.
    #[serde(default)]
    pub other_ways: Vec<String>,
    /// It has failed only on checks that are red without it too.
    #[serde(default)]
    pub red_already: bool,
    /// The machine has failed it.
    #[serde(default)]
    pub machine_fault: bool,
    /// The ids of the tasks that have taken its place.
    #[serde(default)]
    pub replaced_by: Vec<String>,
    pub write: Vec<String>,
    pub after: Vec<String>,
    pub checks: Vec<String>,
    pub operator: Vec<String>,
    pub row: Option<Row>,
    pub branch: String,
    pub commit: Option<Oid>,
    pub profile: String,
    /// The other machine on which its worker or its checks are running.
    #[serde(default)]
    pub host: Option<String>,
    /// One entry an attempt, such as "cheap (fix): check failed".
    pub trail: Vec<String>,
    /// The first of the saved changes, and how many there are.
    pub files: Vec<String>,
    pub file_count: usize,
    /// The start of the worker's report or answer.
    pub summary: Option<String>,
    /// Sentences on changes to what judges it, and on new files that git ignores.
    #[serde(default)]
    pub remarks: Vec<String>,
    pub steering: Vec<Steer>,
    pub flaky: bool,
    pub usage: Usage,
    /// When its first attempt began and when it entered this state, in milliseconds since 1970.
    pub started: Option<u64>,
    pub since: u64,
}

impl TaskView {
    /// It has succeeded, or other tasks stand for it.
    pub fn is_done(&self) -> bool {
        self.state.is_success() || !self.replaced_by.is_empty()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestView {
    pub id: String,
    pub task: Option<String>,
    pub key: Option<TaskKey>,
    pub batch: Option<BatchId>,
    #[serde(default)]
    pub branch: String,
    pub kind: String,
    pub text: String,
    pub choices: Vec<String>,
    /// For a batch: the timer may still start it.
    pub clock: bool,
    /// A running agent waits for the answer, so the request ends with it.
    #[serde(default)]
    pub holds_agent: bool,
    /// The coordinator or an explorer asks to run a command, and can go on without it.
    #[serde(default)]
    pub is_look: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub total: Usage,
    /// The coordinator's and mastermind's part of the total.
    pub thread: Usage,
    pub today: Usage,
    pub day_limit: Limit,
    /// All that the watcher's branch has cost.
    #[serde(default)]
    pub branch: Usage,
    /// The use and limit of its newest approved batch.
    pub batch: Option<(Usage, Limit)>,
}

impl State {
    pub fn view(&self, task: &Task) -> TaskView {
        let (state, reason) = self.status(task);
        let packet = &task.spec.packet;
        let shown = |entries: &[String]| entries.iter().map(|entry| text::visible(entry)).collect();
        let trail = task.attempts.iter().map(|attempt| {
            let result = attempt
                .result
                .as_ref()
                .map(|result| format!(": {}", result.words()))
                .unwrap_or_default();
            text::one_line(&format!(
                "{} ({}){result}",
                attempt.profile,
                attempt.cause.name()
            ))
        });
        let steering = task.steering.iter().map(|steer| Steer {
            text: text::one_line(&steer.text),
            ..*steer
        });
        let successors = self.successors(task);
        TaskView {
            key: task.key,
            batch: task.batch,
            id: packet.id.clone(),
            hash: task.spec.hash.clone(),
            title: packet.subject(),
            kind: packet.kind,
            state,
            reason: reason.map(|reason| text::plain(&reason)),
            moving: self.is_moving(task),
            next: self.next_command(task),
            other_ways: self.other_ways(task),
            red_already: !task.red_already().is_empty(),
            machine_fault: task.failed_for_the_machine(),
            replaced_by: successors.iter().map(|next| next.id().into()).collect(),
            write: shown(task.scope.entries()),
            after: packet.after.to_vec(),
            checks: self.checks(task).into_iter().map(text::visible).collect(),
            operator: shown(&packet.operator),
            row: task.spec.row.as_ref().map(|row| Row {
                group: row.group.clone(),
                item: text::visible(&row.item),
            }),
            branch: self.batch_of(task).header.branch.clone(),
            commit: task.phase.commit().cloned(),
            profile: text::one_line(task.profile()),
            host: self.host_at_work(task).map(String::from),
            trail: trail.collect(),
            files: task
                .changes()
                .take(FILES_SHOWN)
                .map(|change| text::visible(&change.path))
                .collect(),
            file_count: task.changes().count(),
            summary: task
                .report
                .as_deref()
                .map(|report| text::clip(text::plain(report).trim(), 600)),
            remarks: task.remarks(),
            steering: steering.collect(),
            flaky: task.evidence.iter().any(|run| run.flaky),
            usage: task.usage,
            started: task.attempts.first().map(|attempt| attempt.started),
            since: task.since,
        }
    }

    pub fn status(&self, task: &Task) -> (Status, Option<String>) {
        let request = self
            .request_of(task.key)
            .map(|request| request.text.clone());
        let stopped = !self.batch_of(task).is_live();
        let aside = self.remark_on_progress(task);
        let waits = || Some("Its batch waits for approval.".into());
        match &task.phase {
            Phase::Proposed => (Status::Proposed, waits()),
            Phase::Queued(_) if self.batch_of(task).is_on_card() => (Status::Queued, waits()),
            Phase::Queued(_) if stopped => (
                Status::Queued,
                Some("Its batch was stopped before it finished.".into()),
            ),
            Phase::Queued(_) => (Status::Queued, aside),
            Phase::PendingOperator { .. } => (Status::PendingOperator, request),
            _ if request.is_some() => (Status::NeedsYou, request),
            _ if task.wait.is_some() => (
                Status::Waiting,
                task.wait.as_ref().map(|wait| wait.why.clone()),
            ),
            Phase::Working => (Status::Working, aside),
            Phase::Checking if self.awaits_review(task) => (Status::Reviewing, aside),
            Phase::Checking | Phase::Landing => (Status::Checking, aside),
            Phase::Obstructed { reason } => (Status::Waiting, Some(reason.clone())),
            Phase::NeedsYou => (Status::NeedsYou, request),
            Phase::Blocked { on } => {
                let name = self.tasks.get(on).map_or("another task", Task::id);
                (
                    Status::Blocked,
                    Some(format!("It depends on `{name}`, which has not landed.")),
                )
            }
            Phase::Landed { .. } => (Status::Landed, None),
            Phase::Answered => (Status::Answered, None),
            Phase::Failed { reason, .. } => (Status::Failed, Some(reason.clone())),
            Phase::Cancelled { reason } => (Status::Cancelled, Some(reason.clone())),
        }
    }

    /// Why a task that is on its way may seem to stand still.
    fn remark_on_progress(&self, task: &Task) -> Option<String> {
        if self.paused && self.is_moving(task) {
            return Some("Work is paused.".into());
        }
        if !task.setting_up {
            return None;
        }
        let setup = text::some_of(&self.batch_of(task).settings.setup, 3);
        Some(format!(
            "Its worktree is being set up: {}",
            text::clip(&setup, 200)
        ))
    }

    pub fn request_view(&self, request: &Request) -> RequestView {
        let task = request.task.and_then(|key| self.tasks.get(&key));
        let card = if let Ask::Batch(batch) = request.ask {
            self.batches.get(&batch)
        } else {
            None
        };
        RequestView {
            id: request.id.clone(),
            task: task.map(|task| task.id().to_owned()),
            key: request.task,
            batch: card.map(|batch| batch.id).or(task.map(|task| task.batch)),
            branch: self.branch_of_request(request).unwrap_or_default().into(),
            kind: request.ask.kind().into(),
            text: text::plain(&request.text),
            choices: request
                .ask
                .choices()
                .iter()
                .map(|choice| choice.to_string())
                .collect(),
            holds_agent: request.ask == Ask::Permission,
            is_look: request.ask == Ask::Permission && task.is_none_or(Task::is_explore),
            clock: card.is_some_and(|batch| self.why_no_timer(batch).is_none()),
        }
    }

    /// Troubles that hold up no task: a rejected push, and what unconfined workers did outside their worktrees.
    pub fn warnings(&self) -> Vec<String> {
        let pushes = self.pushes.iter().filter_map(|(branch, push)| {
            Some(format!("{branch} is not pushed: {}", push.error.as_ref()?))
        });
        let tasks = self
            .warned
            .iter()
            .filter_map(|key| self.tasks.get(key))
            .filter(|task| !self.batch_of(task).is_cleared());
        let tasks = tasks.flat_map(|task| {
            task.warnings
                .iter()
                .map(|warning| format!("{}: {warning}", task.id()))
        });
        pushes
            .chain(self.general_warnings.values().cloned())
            .chain(tasks)
            .map(|warning| text::one_line(&warning))
            .collect()
    }

    /// `day_limit` is the config's.
    pub fn meter(&self, day_limit: Limit, branch: &str) -> Meter {
        let mut newest_first = self.batches_on(branch).into_iter().rev();
        let batch = newest_first.find(|batch| batch.approved_by().is_some());
        Meter {
            total: self.ledger.total,
            thread: self.ledger.thread,
            branch: self.ledger.total_on(branch),
            today: self.ledger.today,
            day_limit: self.ledger.day_limit(day_limit),
            batch: batch.map(|batch| (batch.usage, batch.limit())),
        }
    }
}
