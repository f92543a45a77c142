//! Changes a task's goal, scope, checks or order. It keeps its name, its work, its conversation and its budget.
//!
//! A model's change that widens the scope or alters a command is not made here. It goes to a card, as a new version
//! that would replace the task.

use std::collections::BTreeMap;

use super::{ContextOffer, Entry, Proposal, Said, Step};
use crate::error::{Error, Result};
use crate::plan::attempt::{AttemptResult, Cause};
use crate::plan::batch::{Ask, Batch, By};
use crate::plan::event::Event;
use crate::plan::file::start_order;
use crate::plan::id::TaskKey;
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::{Next, Phase, Spec, Task};
use crate::text;

impl State {
    /// Whether the task's finished work needs only its checks, once the task is as `new` says.
    pub(super) fn work_stands(&self, task: &Task, new: &Spec) -> bool {
        let (old, packet) = (&task.spec.packet, &new.packet);
        let is_finished = self.has_finished_work(task) || task.failed_in_the_queue();
        if !is_finished || old.run != packet.run {
            return false;
        }
        let has_other_checks = old.verify != packet.verify || task.spec.checks != new.checks;
        let is_red = task.failed_in_the_queue()
            && matches!(
                task.last_result(),
                Some(AttemptResult::CheckFailed | AttemptResult::HookRejected)
            );
        let has_same_job = old.goal == packet.goal && old.done == packet.done;
        !task.has_model() || has_same_job && (has_other_checks || !is_red)
    }

    /// The entries of `write` that let the task write something new.
    fn wider_entries(&self, task: &Task, write: &[String]) -> Vec<String> {
        let gate = self.gate(task);
        let is_within = |entry: &String| {
            let is_plain = !entry.contains(['*', '?', '{', '\\']);
            let path = entry.trim_end_matches('/');
            // A plain name may be a folder, and naming a protected file lets it change.
            is_plain
                && Scope::of_paths([path]).names(path)
                && task.scope.contains(path)
                && task.scope.contains(&format!("{path}/any/file"))
                && !gate.protects(path, true)
        };
        let mut wider = new_entries(task, write);
        wider.retain(|entry| !is_within(entry));
        wider
    }

    fn needs_card(&self, by: By, task: &Task, new: &Packet) -> bool {
        if by.is_person() {
            return false;
        }
        let all_else = Packet {
            goal: new.goal.clone(),
            write: new.write.clone(),
            after: new.after.clone(),
            ..task.spec.packet.clone()
        };
        all_else != *new || self.widens_unasked(task, &new.write)
    }

    /// Whether `write` lets the task write something new that is not free to take.
    fn widens_unasked(&self, task: &Task, write: &[String]) -> bool {
        let wider = self.wider_entries(task, write);
        let is_plain = |entry: &String| Scope::of_paths([entry]).entries() == [entry.clone()];
        let is_free = wider.iter().all(is_plain) && self.may_widen_freely(task, &wider);
        !wider.is_empty() && !is_free
    }

    /// Whether by this batch a model would widen a task or alter its commands, with `amend` or with `replaces`.
    pub fn loosens_a_task(&self, batch: &Batch) -> bool {
        let loosens = |new: &Task| {
            let Some(old) = new.spec.replaces.and_then(|key| self.tasks.get(&key)) else {
                return false;
            };
            let header = &self.batch_of(old).header;
            let is_a_persons = !header.source.is_model() || header.amends_task;
            let kept = self.checks(new);
            let mut checks = old.spec.checks.iter().chain(old.spec.packet.verify.iter());
            is_a_persons
                && (checks.any(|check| !kept.contains(&check.as_str()))
                    || self.widens_unasked(old, &new.spec.packet.write))
        };
        let mut offered = self.still_open(batch).filter(|task| !task.approved);
        batch.header.amends_task || batch.header.source.is_model() && offered.any(loosens)
    }

    /// A plan that is run again as it was does not undo what was amended since.
    pub(super) fn keep_amendments(&self, proposal: &mut Proposal) {
        let header = &proposal.header;
        let amended = self.tasks.values().filter(|task| {
            task.spec.planned.is_some()
                && task.approved
                && !task.replaced
                && !task.phase.is_success()
                && self.branch_of(task) == header.branch
        });
        let amended: BTreeMap<_, _> = amended.map(|task| (task.id(), &task.spec)).collect();
        if amended.is_empty() || proposal.again || header.amends_task || header.recalled {
            return;
        }

        let mut entries = proposal.entries.clone();
        for Entry { spec, .. } in &mut entries {
            let old = amended.get(spec.packet.id.as_str());
            let Some(old) = old.filter(|old| old.planned.as_deref() == Some(&spec.packet)) else {
                continue;
            };
            if !old.packet.is_for_the_same_worker(&spec.packet) {
                spec.clone_from(old);
            }
            spec.packet.clone_from(&old.packet);
            spec.planned.clone_from(&old.planned);
        }
        // An edit to another task may go against an amended order, and then the plan counts.
        let packets: Vec<_> = entries.iter().map(|entry| &entry.spec.packet).collect();
        if start_order(&packets).is_ok() {
            proposal.entries = entries;
        }
    }

    fn needs_of(&self, task: &Task, after: &[String]) -> Result<Vec<TaskKey>> {
        let by_id = self.keys_by_id(self.branch_of(task));
        let mut needs = Vec::new();
        for id in after {
            let by_hash = || Some(self.find(id).ok()?.key);
            // One that is not in the plan has landed.
            let Some(need) = by_id.get(id.as_str()).copied().or_else(by_hash) else {
                continue;
            };
            if self.waits_for(&self.tasks[&need], task.key) {
                let why = format!(
                    "`{}` can't be after `{id}`, which would wait for it in turn",
                    task.id()
                );
                return Err(Error::refused(why).hint("Change the order of that one first."));
            }
            needs.push(need);
        }
        Ok(needs)
    }
}

/// The entries of `write` that the task's scope lacks, though it may cover them.
fn new_entries(task: &Task, write: &[String]) -> Vec<String> {
    let is_new = |entry: &&String| !task.scope.entries().contains(entry);
    write.iter().filter(is_new).cloned().collect()
}

/// What its worker is told.
fn news(old: &Packet, new: &Packet) -> String {
    let mut lines = vec!["Your task has changed. Your work so far is in the worktree.".to_owned()];
    if old.goal != new.goal {
        lines.push(format!("The goal is now: {}", new.goal));
    }
    for (heading, old, new) in [
        ("Done when", &old.done, &new.done),
        ("Write only", &old.write, &new.write),
        ("Its own checks", &old.verify, &new.verify),
        ("Read first", &old.read, &new.read),
        ("Rules", &old.rules, &new.rules),
        ("Notes", &old.notes, &new.notes),
    ] {
        if old != new && new.is_empty() {
            lines.push(format!("{heading}: none."));
        } else if old != new {
            lines.push(format!("{heading}:\n- {}", new.join("\n- ")));
        }
    }
    lines.join("\n")
}

/// For the audit log.
fn changed_keys(old: &Packet, new: &Packet) -> String {
    let [old, new] = [old, new].map(|packet| serde_json::json!(packet));
    let keys = [&old, &new].into_iter().flat_map(|it| it.as_object());
    let mut keys: Vec<_> = keys.flat_map(|fields| fields.keys()).collect();
    keys.sort();
    keys.dedup();
    keys.retain(|key| old[*key] != new[*key]);
    let changes = keys.iter().map(|key| match &new[*key] {
        serde_json::Value::Null => format!("no {key}"),
        value => format!("{key} = {}", text::clip(&value.to_string(), 200)),
    });
    changes.collect::<Vec<_>>().join("; ")
}

impl Step<'_> {
    pub(super) fn amend_task(
        &mut self,
        by: By,
        key: TaskKey,
        mut proposal: Proposal,
        offer: &ContextOffer,
    ) -> Result<Said> {
        let task = self.state.task(key)?;
        let batch = task.batch;
        let Some(entry) = proposal.entries.first_mut() else {
            return Ok(Said::default());
        };
        self.may_amend(by, task, &entry.spec)?;
        let needs = self.state.needs_of(task, &entry.spec.packet.after)?;
        let as_planned = || Box::new(task.spec.packet.clone());
        entry.spec.planned = Some(task.spec.planned.clone().unwrap_or_else(as_planned));

        if self.state.needs_card(by, task, &entry.spec.packet) {
            entry.spec.replaces = Some(key);
            proposal.header.amends_task = true;
            let card = self.propose(by, proposal);
            return Ok(Said {
                text: "The change widens the scope or alters a command, so it waits on a card for a person."
                    .into(),
                ..self.state.describe_proposed(card, None)
            });
        }

        let spec = entry.spec.clone();
        if !self.state.batches[&batch].has_context {
            offer.context()?;
        }
        self.effects.acted_on.push(batch);
        self.note_secrets(batch, &proposal.header.secret_values);
        let said = self.make_amendment(by, key, spec, needs);
        Ok(Said {
            cards: self.ensure_context(by, batch, offer)?,
            ..Said::of_task(
                format!("`{}` is amended, and {said}.", self.task(key).id()),
                key,
            )
        })
    }

    fn may_amend(&self, by: By, task: &Task, new: &Spec) -> Result<()> {
        let key = task.key;
        if task.phase != Phase::Proposed || !by.is_person() {
            self.may_reopen(by, key)?;
        }
        let old = task.current_packet();
        let ask = self.state.request_of(key).map(|request| &request.ask);
        let is_running_command = task.phase == Phase::Working && !task.has_model();
        let (what, hint) = if task.spec.reverts.is_some() {
            ("is a revert", "Cancel it, and run a task of your own.")
        } else if matches!(ask, Some(Ask::Squashed(_))) {
            ("may have landed already", "Answer its request.")
        } else if old == new.packet {
            (
                "is like that already",
                "Give another goal, scope, check or order.",
            )
        } else if is_running_command && old.irreversible {
            (
                "is irreversible, and is running",
                "Wait until its command has ended.",
            )
        } else if task.attempts.is_empty() || self.state.work_stands(task, new) {
            return Ok(());
        } else if task.has_model()
            && !task.phase.is_settled()
            && !self.state.has_finished_work(task)
        {
            // It goes on in the same attempt.
            return Ok(());
        } else {
            return self.may_attempt(by, key);
        };
        Err(self.refusal(key, what, hint))
    }

    fn make_amendment(
        &mut self,
        by: By,
        key: TaskKey,
        spec: Spec,
        needs: Vec<TaskKey>,
    ) -> &'static str {
        let task = self.task(key);
        let old = task.current_packet();
        let batch = task.batch;
        let (next, said) = self.after_amendment(task, &spec);

        let scope = Scope::parse(spec.packet.write.iter()).unwrap_or_default();
        let is_taken_in = |path: &&String| scope.contains(path) && !task.scope.contains(path);
        let restored = task.dropped.iter().filter(is_taken_in).cloned().collect();
        let unvetted = if by.is_person() {
            Vec::new()
        } else {
            new_entries(task, &spec.packet.write)
        };
        let reordered = needs.iter().any(|need| !task.needs.contains(need));

        let subject = format!("{}: {}", old.id, changed_keys(&old, &spec.packet));
        self.record(by, "amend", subject);
        // It leaves its scope before that changes.
        if let Some(next) = next {
            self.unstack(key);
            self.queue(key, next);
        }
        self.emit(Event::Adopted {
            task: key,
            batch,
            spec: Box::new(spec),
            needs,
        });
        self.emit(Event::Revised {
            task: key,
            reordered,
            restored,
            unvetted,
        });
        if self.state.batches[&batch].is_on_card() {
            self.emit(Event::ClockStopped { batch });
            self.revise_card(batch);
        }
        said
    }

    /// What the task does next, if that changes, and the same in words.
    fn after_amendment(&self, task: &Task, new: &Spec) -> (Option<Next>, &'static str) {
        if task.phase == Phase::Proposed {
            return (None, "waits for approval");
        }
        if self.state.work_stands(task, new) {
            return (Some(Next::Check), "its saved work goes to the checks");
        }
        let pending = match &task.phase {
            Phase::Queued(next) => Some(next.clone()),
            Phase::Blocked { .. } => task.when_unblocked.clone(),
            _ => None,
        };
        let pending = pending.filter(|next| *next != Next::Check);
        if task.attempts.is_empty() {
            return (pending.or(Some(Next::FIRST)), "starts when its turn comes");
        }

        let attempt = |cause| Next::Attempt {
            cause,
            rung: task.rung(),
            message: None,
        };
        if new.ladder.is_empty() {
            return (Some(attempt(Cause::Retry)), "runs again");
        }
        let is_mid_attempt = !task.phase.is_settled() && !self.state.has_finished_work(task);
        let next = match pending {
            _ if task.spec.ladder != new.ladder => attempt(Cause::Retry),
            Some(next) => next,
            None if is_mid_attempt => Next::Continue { message: None },
            None => attempt(Cause::Comment),
        };
        let news = news(&task.current_packet(), &new.packet);
        (
            Some(next.telling(news)),
            "its worker goes on from its saved work",
        )
    }
}
