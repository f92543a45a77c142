//! What a supervisor reads of one task: a brief that is always under 1 kB, and the full view with its handoff record.
//! Code builds both from the plan's state, and every text in them is free of terminal codes.

use serde::Serialize;

use super::attempt::Cause;
use super::batch::Source;
use super::id::Oid;
use super::money::{Usage, is_default};
use super::packet::Packet;
use super::slice::{CheckRun, Fault, Stage};
use super::state::State;
use super::task::{Phase, Review, Task};
use super::view::{Status, TaskView};
use crate::text;

/// Leaves room for a front end to reword `next`.
const BRIEF_BYTES: usize = 860;

/// Whatever is empty is left out, since the reader pays for each token.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Brief {
    pub id: String,
    pub state: Status,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// The start of the worker's report or answer.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: Option<String>,
    /// The last entry is "+N" if some are left out.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Option<String>,
    /// On changes to what judges it, and on new files that git ignores.
    #[serde(skip_serializing_if = "is_default")]
    pub remarks: Option<String>,
    /// The attempts, as in "cheap > fix > strong".
    #[serde(skip_serializing_if = "is_default")]
    pub trail: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<String>,
    /// The id of the request that holds it up.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub next: Option<String>,
    /// These two only as a person or supervisor has set them.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub next_action: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Full {
    pub id: String,
    pub title: String,
    pub state: Status,
    pub reason: Option<String>,
    pub branch: String,
    pub commit: Option<Oid>,
    /// The commit that holds its saved work, until that lands.
    pub saved: Option<Oid>,
    pub report: Option<String>,
    pub write: Vec<String>,
    pub files: Vec<String>,
    pub checks: Vec<String>,
    pub remarks: Vec<String>,
    pub evidence: Vec<CheckRun>,
    pub review: Option<Review>,
    pub trail: Vec<String>,
    pub steering: Vec<Steering>,
    pub request: Option<Pending>,
    pub usage: Spend,
    pub handoff: Record,
    /// As written, so it may hold anything.
    pub packet: Packet,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Steering {
    pub text: String,
    /// "queued", "delivered" or "undeliverable".
    pub receipt: &'static str,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Pending {
    pub id: String,
    pub kind: &'static str,
    pub text: String,
    pub choices: &'static [&'static str],
}

/// All that someone needs to take the task over.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Record {
    pub state: Status,
    /// Whose move it is.
    pub owner: Option<String>,
    pub next_action: Option<String>,
    pub failed_checks: Vec<FailedCheck>,
    /// The command that takes it further.
    pub resume: Option<String>,
    pub notes: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FailedCheck {
    pub command: String,
    pub how: String,
    /// The failing lines, while the slice that failed is the task's latest.
    #[serde(skip_serializing_if = "is_default")]
    pub lines: String,
}

/// Usage in the shape that JSON output promises.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spend {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// Null where a price is unknown.
    pub cost_usd: Option<f64>,
    /// The part of the cost that is a subscription's calls at list price.
    #[serde(skip_serializing_if = "is_default")]
    pub list_price_usd: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: bool,
}

impl From<Usage> for Spend {
    fn from(usage: Usage) -> Self {
        Self {
            input: usage.tokens.input,
            cache_read: usage.tokens.cache_read,
            cache_write: usage.tokens.cache_write,
            output: usage.tokens.output,
            cost_usd: usage.value().map(|money| money.usd()),
            list_price_usd: usage.list_cost.usd(),
            estimated: usage.estimated,
            incomplete: usage.incomplete,
        }
    }
}

impl State {
    pub fn brief(&self, task: &Task) -> Brief {
        let view = self.view(task);
        let sized = |percent: usize| self.brief_within(task, &view, percent);
        let fits =
            |brief: &Brief| serde_json::to_vec(brief).is_ok_and(|json| json.len() <= BRIEF_BYTES);
        // Escapes make the size of JSON hard to foretell, so it is measured.
        [100, 80, 60, 45, 30, 15]
            .into_iter()
            .map(sized)
            .find(fits)
            .unwrap_or_else(|| sized(3))
    }

    fn brief_within(&self, task: &Task, view: &TaskView, percent: usize) -> Brief {
        let cut =
            |words: &str, bytes: usize| text::clip(&text::one_line(words), bytes * percent / 100);
        let mut room = 160 * percent / 100;
        let mut files = Vec::new();
        for path in &view.files {
            let Some(left) = room.checked_sub(path.len() + 8) else {
                break;
            };
            room = left;
            files.push(path.clone());
        }
        if view.file_count > files.len() {
            files.push(format!("+{}", view.file_count - files.len()));
        }

        // An answer is the whole of an explore task's result, where a report only describes a slice.
        let summary = task
            .report
            .as_deref()
            .map(|report| cut(report, if task.is_explore() { 750 } else { 220 }));
        let reason = view.reason.as_deref().map(|reason| cut(reason, 400));
        let repeats = |summary: &str| {
            reason
                .as_ref()
                .is_some_and(|reason| reason.contains(summary.trim_end_matches('…')))
        };
        Brief {
            id: view.id.clone(),
            state: view.state,
            commit: view.commit.as_ref().map(|commit| commit.short().to_owned()),
            summary: summary.filter(|summary| !summary.is_empty() && !repeats(summary)),
            reason,
            files,
            checks: self.check_tally(task).map(|tally| cut(&tally, 120)),
            remarks: Some(cut(&view.remarks.join(" "), 300)).filter(|words| !words.is_empty()),
            trail: short_trail(task).map(|trail| cut(&trail, 120)),
            cost: (!is_default(&task.usage)).then(|| task.usage.cost_text()),
            request: self.holding_request(task).map(|request| request.id.clone()),
            next: self
                .resume_command(task, view)
                .map(|next| text::clip(&next, 200)),
            owner: task
                .handoff
                .owner
                .as_deref()
                .map(|owner| cut(owner, 60))
                .filter(|words| !words.is_empty()),
            next_action: task
                .handoff
                .next_action
                .as_deref()
                .map(|next| cut(next, 160))
                .filter(|words| !words.is_empty()),
        }
    }

    pub fn full(&self, task: &Task) -> Full {
        let view = self.view(task);
        let receipt = |delivered| {
            if delivered {
                "delivered"
            } else if task.phase.is_settled() || !task.has_model() {
                "undeliverable"
            } else {
                "queued"
            }
        };
        let steering = view.steering.iter().map(|steer| Steering {
            text: steer.text.clone(),
            receipt: receipt(steer.delivered),
        });
        let evidence = task.evidence.iter().map(|run| CheckRun {
            command: text::visible(&run.command),
            ..run.clone()
        });
        Full {
            saved: match &task.work {
                Some(work) if !task.phase.is_success() => Some(work.commit.clone()),
                _ => None,
            },
            report: task
                .report
                .as_deref()
                .map(|report| text::plain(report).trim().to_owned()),
            files: task
                .changes()
                .map(|change| text::visible(&change.path))
                .collect(),
            evidence: evidence.collect(),
            review: task.review.as_ref().map(|review| Review {
                findings: text::plain(&review.findings),
                ..*review
            }),
            steering: steering.collect(),
            request: self.holding_request(task).map(|request| Pending {
                id: request.id.clone(),
                kind: request.ask.kind(),
                text: text::plain(&request.text),
                choices: request.ask.choices(),
            }),
            usage: task.usage.into(),
            handoff: self.record(task, &view),
            packet: task.spec.packet.clone(),
            id: view.id,
            title: view.title,
            state: view.state,
            reason: view.reason,
            branch: view.branch,
            commit: view.commit,
            write: view.write,
            checks: view.checks,
            remarks: view.remarks,
            trail: view.trail,
        }
    }

    pub fn record(&self, task: &Task, view: &TaskView) -> Record {
        let submitter = match self.batch_of(task).header.source {
            Source::Supervisor => "supervisor",
            Source::Coordinator => "coordinator",
            Source::File(_) | Source::Command => "person",
        };
        let (owner, action) = match (self.holding_request(task), &task.phase) {
            (Some(request), _) => (
                Some("person"),
                Some(format!(
                    "Answer {} request {}.",
                    request.ask.kind(),
                    request.id
                )),
            ),
            (None, Phase::Landed { .. } | Phase::Answered) => (None, None),
            _ if !view.replaced_by.is_empty() => (None, None),
            (None, Phase::PendingOperator { .. }) => {
                (Some("person"), Some("Run the operator's checks.".into()))
            }
            (None, Phase::Obstructed { .. }) => (
                Some("person"),
                Some("Clear the way in the checkout.".into()),
            ),
            (None, Phase::Blocked { .. }) => {
                (Some(submitter), Some("Get its dependency landed.".into()))
            }
            (None, Phase::Failed { replan: true, .. }) => (
                Some(submitter),
                Some("Amend the task, or split it with `replaces`.".into()),
            ),
            (None, Phase::Failed { .. }) => {
                (Some(submitter), Some("Mend the cause, then retry.".into()))
            }
            (None, Phase::Cancelled { .. }) => (
                Some(submitter),
                Some("Run it again if it is still wanted.".into()),
            ),
            _ if !view.moving || self.paused => (Some(submitter), Some("Resume the plan.".into())),
            (None, Phase::Working) => (Some(view.profile.as_str()), Some("Wait.".into())),
            _ => (Some("fanout"), Some("Wait.".into())),
        };
        let given = |words: &Option<String>| {
            words
                .as_deref()
                .map(text::plain)
                .filter(|words| !words.trim().is_empty())
        };
        let wait = || {
            view.moving
                .then(|| format!("fanout wait {}", self.operand(task)))
        };
        Record {
            state: view.state,
            owner: given(&task.handoff.owner).or(owner.map(String::from)),
            next_action: given(&task.handoff.next_action).or(action),
            failed_checks: self.failed_checks(task),
            resume: self.resume_command(task, view).or_else(wait),
            notes: given(&task.handoff.notes),
        }
    }

    /// A task that waits behind another is resumed by whatever resumes that one.
    fn resume_command(&self, task: &Task, view: &TaskView) -> Option<String> {
        view.next
            .clone()
            .or_else(|| self.next_command(self.blocker(task)?))
    }

    /// The task that must be seen to before this one can move: at the root of its dependencies, or in its turn's way.
    pub fn blocker<'a>(&'a self, task: &'a Task) -> Option<&'a Task> {
        if matches!(task.phase, Phase::Queued(_)) && self.batch_of(task).is_live() && self.is_idle()
        {
            return self.open_tasks().find(|other| other.phase.is_running());
        }
        let next = |task: &&Task| {
            if let Phase::Blocked { on } = &task.phase {
                self.tasks.get(on)
            } else {
                None
            }
        };
        std::iter::successors(next(&task), next)
            .take(self.tasks.len())
            .last()
    }

    fn failed_checks(&self, task: &Task) -> Vec<FailedCheck> {
        let fault = task
            .candidate
            .as_ref()
            .and_then(|candidate| match &candidate.stage {
                Stage::Suspect(_, fault) | Stage::Faulty(fault) => Some(fault),
                Stage::Built(_) | Stage::Green(_) => None,
            });
        let failure = |command: &str| {
            let (how, lines) = match fault {
                Some(Fault::Red {
                    command: red,
                    how,
                    lines,
                    ..
                }) if red == command => (how.clone(), lines.as_str()),
                _ => (
                    latest_run(task, command)
                        .filter(|run| !run.passed)?
                        .outcome(),
                    "",
                ),
            };
            Some(FailedCheck {
                command: text::visible(command),
                how: text::one_line(&how),
                lines: text::plain(lines),
            })
        };
        self.checks(task).into_iter().filter_map(failure).collect()
    }

    /// "2 passed", "failed: cargo test", or `None` before any has run.
    fn check_tally(&self, task: &Task) -> Option<String> {
        let failed = self.failed_checks(task);
        if !failed.is_empty() {
            return Some(format!(
                "failed: {}",
                text::some_of(failed.iter().map(|check| &check.command), 2)
            ));
        }
        let runs: Vec<_> = self
            .checks(task)
            .into_iter()
            .filter_map(|command| latest_run(task, command))
            .collect();
        match (runs.len(), runs.iter().filter(|run| run.flaky).count()) {
            (0, _) if task.phase.commit().is_some() && self.checks(task).is_empty() => {
                Some("unchecked".into())
            }
            (0, _) => None,
            (passed, 0) => Some(format!("{passed} passed")),
            (passed, flaky) => Some(format!("{passed} passed, {flaky} flaky")),
        }
    }
}

fn latest_run<'a>(task: &'a Task, command: &str) -> Option<&'a CheckRun> {
    task.evidence
        .iter()
        .rev()
        .find(|run| run.command == command)
}

/// Names the profile where it changes, and otherwise the cause of the attempt.
fn short_trail(task: &Task) -> Option<String> {
    let mut profile = None;
    let steps = task.attempts.iter().map(|attempt| {
        let same = profile.replace(&attempt.profile) == Some(&attempt.profile);
        if same && attempt.cause != Cause::First {
            attempt.cause.name()
        } else {
            &attempt.profile
        }
    });
    Some(steps.collect::<Vec<_>>().join(" > ")).filter(|trail| !trail.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::attempt::Attempt;
    use crate::plan::batch::Batch;
    use crate::plan::gate::{Change, ChangeKind};
    use crate::plan::task::Work;

    proptest! {
        #![proptest_config(crate::plan::seeded(48))]

        #[test]
        fn a_brief_is_under_a_kilobyte_whatever_the_task_holds(
            id in "[a-z-]{1,100}",
            words in "[\"\\\\a한\u{1b}\n ]{0,1500}",
            count in 0usize..300,
        ) {
            let attempt = Attempt {
                cause: Cause::Fix, rung: 0, profile: words.clone(), conversation: 1, predecessor: None, started: 0, result: None,
            };
            let path = text::clip(&words, count);
            let changes = vec![Change { path, kind: ChangeKind::Added }; count];
            let run = CheckRun {
                command: words.clone(), commit: Oid::default(), status: None, passed: false, millis: 0, flaky: false, log: String::new(),
                host: Default::default(),
            };
            let mut task = Task {
                approved: true,
                phase: Phase::Failed { reason: format!("x{words}"), replan: false },
                report: Some(format!("y{words}")),
                attempts: vec![attempt; count % 9],
                work: Some(Work { base: Oid::default(), commit: Oid::default(), changes, flags: Vec::new() }),
                evidence: vec![run],
                ..Task::default()
            };
            task.spec.packet.id = id;
            task.spec.checks = vec![words];
            let state = State { batches: [(task.batch, Batch::default())].into(), ..State::default() };
            let json = serde_json::to_string(&state.brief(&task)).unwrap();
            prop_assert!(json.len() <= BRIEF_BYTES, "{} bytes: {json}", json.len());
            prop_assert!(!json.contains("\\u001b"));
        }
    }
}
