//! What people, supervisors and the coordinator can tell one task to do.

use serde::{Deserialize, Serialize};

use super::blame::MOST_ATTEMPTS;
use super::{ContextOffer, Said, Step};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::attempt::{AttemptResult, Cause};
use crate::plan::batch::{Ask, By};
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::task::{Handoff, Next, Phase, Task, Work};
use crate::text;

pub(super) const MAX_WORDS_BYTES: usize = 100_000;

#[derive(Debug, Clone)]
pub enum TaskCommand {
    Steer(String),
    Retry(Retry),
    /// Its slice may land, though checks are red that are red without it too.
    Land,
    Cancel,
    Discard,
    SetHandoff(Handoff),
    /// A person has edited its work by hand.
    Edit(Option<Work>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retry {
    Again,
    /// Only the checks, on the saved work.
    Checks,
    Escalate,
}

impl Task {
    pub fn next_attempt_needs_person(&self) -> bool {
        let most = if self.spec.packet.irreversible {
            1
        } else {
            MOST_ATTEMPTS
        };
        self.attempts.len() >= most
    }

    pub(super) fn may_be_attempted_by(&self, by: By) -> bool {
        by.is_person() || !self.next_attempt_needs_person()
    }
}

impl State {
    /// Whether a person may open its work for a hand edit.
    pub fn may_edit_by_hand(&self, task: &Task) -> Result<()> {
        let (what, hint) = if task.phase.is_success() || task.is_explore() {
            ("has no unlanded work", "Its diff shows what it did.")
        } else if self.is_moving(task) {
            ("is on its way", "Cancel it first, or wait until it stops.")
        } else if !task.approved {
            ("was never approved", "Start its batch first.")
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("`{}` {what}", task.id())).hint(hint))
    }

    /// Whether a supervisor or the coordinator may run it again once it has ended.
    pub fn may_rerun_unasked(&self, task: &Task) -> bool {
        let gated =
            self.batch_of(task).settings.approval.require_operator || task.spec.packet.irreversible;
        task.approved && !gated && task.attempts.len() < MOST_ATTEMPTS
    }
}

impl Step<'_> {
    pub(super) fn command(
        &mut self,
        by: By,
        task: TaskKey,
        command: TaskCommand,
        offer: &ContextOffer,
    ) -> Result<Said> {
        let batch = self.state.task(task)?.batch;
        self.effects.acted_on.push(batch);
        if matches!(
            command,
            TaskCommand::Cancel | TaskCommand::Discard | TaskCommand::SetHandoff(_)
        ) {
            return self.carry_out(by, task, command);
        }

        if !self.state.batches[&batch].has_context {
            offer.context()?;
        } else if matches!(command, TaskCommand::Retry(_)) {
            self.renew_context(by, batch, offer)?;
        }
        // The command comes first, so that a refused one sets nothing else in the batch going.
        let mut said = self.carry_out(by, task, command)?;
        said.cards = self.ensure_context(by, batch, offer)?;
        Ok(said)
    }

    pub(super) fn carry_out(
        &mut self,
        by: By,
        task: TaskKey,
        command: TaskCommand,
    ) -> Result<Said> {
        let id = self.task(task).id().to_owned();
        let (action, said) = match command {
            TaskCommand::Steer(words) => ("steer", self.steer(by, task, words)?),
            TaskCommand::Retry(how) => ("retry", self.retry(by, task, how)?),
            TaskCommand::Land => ("land anyway", self.land_anyway(by, task)?),
            TaskCommand::Cancel => ("cancel", self.cancel_on_command(by, task)?),
            TaskCommand::Discard => ("discard", self.discard(task)?),
            TaskCommand::SetHandoff(handoff) => ("hand over", self.set_handoff(task, handoff)),
            TaskCommand::Edit(work) => ("edit", self.take_edit(by, task, work)?),
        };
        self.record(by, action, &id);
        Ok(Said::of_task(format!("`{id}` {said}."), task))
    }

    fn set_handoff(&mut self, task: TaskKey, new: Handoff) -> &'static str {
        let old = self.task(task).handoff.clone();
        let pick = |new: Option<String>, old| {
            new.or(old)
                .map(|words| text::clip(&words, 4_000))
                .filter(|words| !words.is_empty())
        };
        let handoff = Handoff {
            owner: pick(new.owner, old.owner),
            notes: pick(new.notes, old.notes),
            next_action: pick(new.next_action, old.next_action),
        };
        self.emit(Event::Handed { task, handoff });
        "has its handoff updated"
    }

    fn take_edit(&mut self, by: By, task: TaskKey, work: Option<Work>) -> Result<&'static str> {
        self.may_reopen(by, task)?;
        if self.task(task).phase.is_running() {
            return Err(self.refusal(
                task,
                "is running again, so the edit was not taken",
                "Cancel it first.",
            ));
        }
        self.emit(Event::Saved { task, work });
        self.emit(Event::Rechecked { task });
        self.queue(task, Next::Check);
        Ok("goes to its checks with your edit")
    }

    pub(super) fn refusal(&self, task: TaskKey, what: &str, hint: &str) -> Error {
        Error::refused(format!("`{}` {what}", self.task(task).id())).hint(hint)
    }

    /// Whether `by` may have more work done on it.
    pub(super) fn may_reopen(&self, by: By, key: TaskKey) -> Result<()> {
        let task = self.task(key);
        let (what, hint) = match &task.phase {
            Phase::Landing | Phase::Landed { .. } | Phase::PendingOperator { .. } => (
                "has landed",
                "Propose a new task, or take this one back with `fanout revert`.",
            ),
            Phase::Answered => ("has been answered", "Propose a new task."),
            Phase::Proposed => ("waits for approval", "Answer its card, or change it there."),
            _ if !task.approved => ("was never approved", "Run its plan again."),
            _ if !self.state.successors(task).is_empty() => {
                ("was replaced", "Go on with the task that took its place.")
            }
            phase if phase.is_settled() && self.state.repeated().contains(&key) => {
                ("has been proposed anew", "Answer that card first.")
            }
            phase
                if phase.is_settled() && !by.is_person() && !self.state.may_rerun_unasked(task) =>
            {
                (
                    "may be run again only by a person",
                    "Ask for `fanout retry`, or propose the task anew.",
                )
            }
            _ => return Ok(()),
        };
        Err(self.refusal(key, what, hint))
    }

    /// Whether `by` may begin another attempt at it.
    pub(super) fn may_attempt(&self, by: By, task: TaskKey) -> Result<()> {
        if !self.task(task).may_be_attempted_by(by) {
            return Err(self.refusal(
                task,
                "may be run again only by a person",
                "Tell the user what it needs.",
            ));
        }
        Ok(())
    }

    fn steer(&mut self, by: By, task: TaskKey, words: String) -> Result<&'static str> {
        if words.trim().is_empty() || words.len() > MAX_WORDS_BYTES {
            return Err(
                Error::refused("the message is empty, or longer than 100 kB")
                    .hint("Say what to do."),
            );
        }
        let undeliverable = |error: Error| Error {
            message: format!("undeliverable: {}", error.message),
            kind: ErrorKind::Other,
            ..error
        };
        self.may_reopen(by, task).map_err(undeliverable)?;
        let own = self.task(task);
        let ask = self
            .state
            .request_of(task)
            .map(|request| request.ask.clone());
        if matches!(own.phase, Phase::Cancelled { .. }) {
            return Err(undeliverable(self.refusal(
                task,
                "was cancelled",
                "Retry it first.",
            )));
        }
        if let Some(Ask::MoreScope(_)) = ask {
            return Ok(self.refuse_scope(task, Some(words)));
        }
        if ask.as_ref().is_some_and(Ask::is_question) {
            self.may_answer_question(by, task)?;
            return Ok(self.answer_question(task, words));
        }
        if !own.has_model() {
            return Err(undeliverable(self.refusal(
                task,
                "is a command, not a model",
                "Change its plan, and run that.",
            )));
        }
        let at_work = match &own.phase {
            Phase::Queued(next) => *next != Next::Check,
            Phase::NeedsYou => matches!(ask, Some(Ask::Budget(_) | Ask::Squashed(_))),
            phase => matches!(phase, Phase::Working | Phase::Blocked { .. }),
        };
        if !at_work {
            self.may_attempt(by, task).map_err(undeliverable)?;
        }
        self.emit(Event::Steered { task, text: words });
        Ok(if at_work {
            "has the message queued for its next step"
        } else {
            self.send_back(task, None, None)
        })
    }

    fn may_retry(&self, by: By, key: TaskKey, how: Retry) -> Result<()> {
        self.may_reopen(by, key)?;
        let task = self.task(key);
        let ask = self.state.request_of(key).map(|request| &request.ask);
        let is_under_way = self.state.is_moving(task) && !matches!(task.phase, Phase::Queued(_));
        let (what, hint) = if matches!(task.phase, Phase::Blocked { .. }) {
            (
                "is blocked",
                "Retry the task that it depends on, or change its order with `fanout amend --after`.",
            )
        } else if matches!(ask, Some(Ask::Squashed(_))) {
            ("may have landed already", "Answer its request.")
        } else if how == Retry::Escalate && task.rung() + 1 >= task.spec.ladder.len() {
            (
                "has no profile to escalate to",
                "Set `escalate_to` on its profile.",
            )
        } else if how == Retry::Checks && task.work.is_none() {
            ("has no saved work to check", "Retry it without --checks.")
        } else if how != Retry::Escalate && is_under_way {
            ("is still under way", "Cancel it first, or wait for it.")
        } else if how == Retry::Checks {
            return Ok(());
        } else {
            return self.may_attempt(by, key);
        };
        Err(self.refusal(key, what, hint))
    }

    pub(super) fn retry(&mut self, by: By, key: TaskKey, how: Retry) -> Result<&'static str> {
        self.may_retry(by, key, how)?;
        self.state.session.forget_reds();
        self.forget_refusals(key);
        if how == Retry::Checks {
            self.emit(Event::Rechecked { task: key });
            self.recheck(key);
            return Ok("goes to its checks");
        }

        let task = self.task(key);
        let rung = task.rung() + usize::from(how == Retry::Escalate);
        let ended = match task.phase {
            Phase::Queued(_) => None,
            _ => self.state.status(task).1,
        };
        let message = task.work.as_ref().map(|_| {
            let ended = ended
                .map(|why| format!(" It ended like this: {why}"))
                .unwrap_or_default();
            format!("An earlier attempt's changes are in the worktree.{ended}")
        });
        let cause = if task.attempts.is_empty() {
            Cause::First
        } else {
            Cause::Retry
        };
        self.queue(
            key,
            Next::Attempt {
                cause,
                rung,
                message,
            },
        );
        Ok(if how == Retry::Escalate {
            "goes to the next profile"
        } else {
            "runs again"
        })
    }

    fn cancel_on_command(&mut self, by: By, task: TaskKey) -> Result<&'static str> {
        match self.task(task).phase.clone() {
            Phase::Cancelled { .. } | Phase::Failed { .. } => return Ok("had ended already"),
            Phase::Answered => {
                return Err(self.refusal(task, "has been answered", "There is nothing to cancel."));
            }
            phase if phase.is_success() || phase == Phase::Landing => {
                return Err(self.refusal(task, "has landed", "`fanout revert` takes it back."));
            }
            phase if phase.is_running() => self.conclude(task, AttemptResult::Cancelled),
            _ => {}
        }
        self.cancel(task, format!("It was cancelled by {}.", by.name()));
        if by == By::Coordinator {
            self.emit(Event::Noted { task });
        }
        self.leave_card(task);
        Ok("is cancelled, and its work is kept")
    }

    fn discard(&mut self, task: TaskKey) -> Result<&'static str> {
        let phase = &self.task(task).phase;
        if phase.is_success() || *phase == Phase::Landing {
            return Err(self.refusal(
                task,
                "has no unlanded work",
                "`fanout revert` takes a slice back.",
            ));
        }
        self.cancel(task, "Its work was discarded.".into());
        self.emit(Event::Saved { task, work: None });
        self.set_inheritance(task, None);
        self.leave_card(task);
        Ok("is discarded")
    }

    /// If it was to be a new version of a task, the earlier one stands again.
    fn leave_card(&mut self, task: TaskKey) {
        let own = self.task(task);
        let batch = own.batch;
        if !own.approved && self.state.earlier_version(own).is_some() {
            self.emit(Event::Replaced { task });
        }
        self.revise_card(batch);
    }
}
