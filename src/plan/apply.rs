//! Folds events into state. It holds no policy, so a journal written under older rules loads as it was.

use super::attempt::AttemptResult;
use super::batch::{Ask, Batch, BatchPhase, Request, Source};
use super::budget::{Level, Raise};
use super::event::Event;
use super::id::{BatchId, TaskKey};
use super::money::Usage;
use super::outcome::Payer;
use super::scope::Scope;
use super::settings::Widen;
use super::state::{Push, RedBranch, State};
use super::task::{Phase, Steer, Task};

/// How many check runs a task remembers. The logs of older ones stay on disk.
const EVIDENCE_KEPT: usize = 40;

impl State {
    /// `None` means that the event names a task or batch that does not exist, so the journal is damaged.
    pub fn apply(&mut self, event: &Event, at: u64) -> Option<()> {
        // Only the rules keep this current, and they put it back afterwards.
        self.session.waiting = None;
        match event {
            Event::Restarted => {
                for batch in self.batches.values_mut() {
                    batch.has_context = false;
                }
            }
            Event::Day { date } => {
                self.ledger.date.clone_from(date);
                self.ledger.today = Usage::default();
                self.ledger.raise = Raise::default();
                self.ledger.raised_over.clear();
            }
            Event::Decided { .. } => {}
            Event::Paused { paused } => self.paused = *paused,
            Event::Remembered { instruction } => self.instructions.push(instruction.clone()),
            Event::Troubled {
                topic,
                trouble: Some(warning),
            } => {
                self.general_warnings.insert(topic.clone(), warning.clone());
            }
            Event::Troubled {
                topic,
                trouble: None,
            } => {
                self.general_warnings.remove(topic);
            }

            Event::Proposed {
                batch,
                header,
                tasks,
            } => {
                self.last_batch = *batch;
                if header.source == Source::Coordinator {
                    self.note_thread(&header.branch);
                }
                self.tips
                    .entry(header.branch.clone())
                    .or_insert_with(|| header.base.clone());
                let proposed = Batch {
                    id: *batch,
                    header: header.clone(),
                    tasks: tasks.clone(),
                    ..Batch::default()
                };
                self.batches.insert(*batch, proposed);
            }
            Event::Amended {
                batch,
                header,
                tasks,
            } => {
                let batch = self.batches.get_mut(batch)?;
                batch.header.clone_from(header);
                batch.tasks.clone_from(tasks);
            }
            Event::Supplied {
                batch,
                settings,
                untrusted,
            } => {
                let batch = self.batches.get_mut(batch)?;
                batch.settings.clone_from(settings);
                batch.untrusted.clone_from(untrusted);
                batch.has_context = true;
            }
            Event::HostsAllowed { batch, hosts } => {
                self.batches
                    .get_mut(batch)?
                    .allowed_hosts
                    .extend_from_slice(hosts);
            }
            Event::WidensFreely { batch } => {
                self.batches.get_mut(batch)?.settings.approval.widen = Widen::Free;
            }
            Event::Approved { batch, by } => {
                let batch = self.batches.get_mut(batch)?;
                batch.phase = BatchPhase::Approved(*by);
                batch.untrusted = None;
                for key in &batch.tasks {
                    if let Some(task) = self.tasks.get_mut(key) {
                        task.approved |= !task.phase.is_settled();
                    }
                }
            }
            Event::Declined { batch } => {
                let batch = self.batches.get_mut(batch)?;
                batch.phase = BatchPhase::Unapproved;
                batch.has_context = false;
            }
            Event::ClockStopped { batch } => self.batches.get_mut(batch)?.clock_stopped = true,
            Event::Cleared { batch } => {
                let batch = self.batches.get_mut(batch)?;
                batch.phase = BatchPhase::Cleared {
                    approved: batch.approved_by(),
                };
            }
            Event::Forgotten { batch } => self.forget_batch(*batch)?,

            Event::Added {
                task: key,
                batch,
                spec,
                needs,
            } => {
                self.batches.get(batch)?;
                let task = Task {
                    key: *key,
                    batch: *batch,
                    spec: spec.as_ref().clone(),
                    scope: Scope::parse(spec.packet.write.iter()).ok()?,
                    needs: needs.clone(),
                    added: at,
                    since: at,
                    ..Task::default()
                };
                self.tasks.insert(*key, task);
                self.open.insert(*key);
                self.last_task = *key;
            }
            Event::Adopted {
                task,
                batch,
                spec,
                needs,
            } => {
                let task = self.tasks.get_mut(task)?;
                if task.spec.packet.write != spec.packet.write {
                    task.scope = Scope::parse(spec.packet.write.iter()).ok()?;
                }
                task.batch = self.batches.get(batch)?.id;
                task.spec.clone_from(spec);
                task.needs.clone_from(needs);
            }
            Event::Moved { task, phase } => self.move_task(*task, phase, at)?,
            Event::Warned { task, warning } => {
                self.tasks.get_mut(task)?.warnings.push(warning.clone());
                self.warned.insert(*task);
            }
            Event::Attempted { task, attempt } => {
                if let Some(predecessor) = attempt.predecessor {
                    self.tasks.get_mut(&predecessor)?.context_reused = true;
                }
                self.tasks.get_mut(task)?.attempts.push(attempt.clone());
            }

            Event::Tip { branch, commit } => {
                self.tips.insert(branch.clone(), commit.clone());
            }
            Event::BranchRed { branch, checks, .. } if checks.is_empty() => {
                self.red_branches.remove(branch);
            }
            Event::BranchRed {
                branch,
                commit,
                checks,
            } => {
                let red = RedBranch {
                    commit: commit.clone(),
                    checks: checks.clone(),
                };
                self.red_branches.insert(branch.clone(), red);
            }
            Event::RunAlone { checks } => self.lone_checks.clone_from(checks),
            Event::PushDue {
                branch,
                batch,
                commit,
            } => {
                self.pushes.insert(
                    branch.clone(),
                    Push {
                        batch: *batch,
                        commit: commit.clone(),
                        error: None,
                    },
                );
            }
            Event::Pushed {
                branch,
                commit,
                error,
            } => {
                if let Some(push) = self.pushes.get_mut(branch)
                    && push.commit == *commit
                {
                    push.error.clone_from(error);
                    if error.is_none() {
                        self.pushes.remove(branch);
                    }
                }
            }

            Event::Asked { request } => self.add_request(request)?,
            Event::Closed { request } => self.requests.retain(|pending| pending.id != *request),

            Event::Reserved { call, reservation } => {
                self.last_call = *call;
                self.reservations.insert(*call, reservation.clone());
            }
            Event::Charged { call, payer, usage } => {
                if let Some(call) = call {
                    self.reservations.remove(call);
                }
                self.add_usage(payer, *usage)?;
            }
            Event::Raised {
                level,
                task,
                batch,
                unit,
                limit,
                configured,
            } => match level {
                Level::Task => self.tasks.get_mut(task.as_ref()?)?.raise.set(*unit, *limit),
                Level::Batch => self
                    .batches
                    .get_mut(batch.as_ref()?)?
                    .raise
                    .set(*unit, *limit),
                Level::Day => self.ledger.raise_over(*configured).set(*unit, *limit),
            },

            event => {
                let key = event.task()?;
                apply_to_task(self.tasks.get_mut(&key)?, event)?;
                self.list_task(key)?;
            }
        }
        Some(())
    }

    fn move_task(&mut self, key: TaskKey, phase: &Phase, at: u64) -> Option<()> {
        let task = self.tasks.get_mut(&key)?;
        let batch = self.batches.get_mut(&task.batch)?;

        let latest = task.attempts.last();
        let did_it =
            latest.is_some_and(|attempt| attempt.result != Some(AttemptResult::LandedElsewhere));
        if phase.is_success() && !task.phase.is_success() && task.has_model() && did_it {
            let (tasks, usage) = self
                .ledger
                .history
                .entry(task.spec.ladder[0].profile.clone())
                .or_default();
            *tasks += 1;
            *usage += task.usage;
        }

        if phase.is_in_landing_queue() != task.phase.is_in_landing_queue() {
            let length = self
                .queue_lengths
                .entry(batch.header.branch.clone())
                .or_default();
            if phase.is_in_landing_queue() {
                self.queue.push(key);
                *length = length.saturating_add(1);
            } else {
                self.queue.retain(|queued| *queued != key);
                *length = length.saturating_sub(1);
            }
            self.queue_lengths.retain(|_, length| *length > 0);
        }

        if let BatchPhase::Cleared { approved } = batch.phase
            && !phase.is_settled()
        {
            batch.phase = approved.map_or(BatchPhase::Unapproved, BatchPhase::Approved);
        }

        match (&task.phase, phase) {
            (Phase::Queued(next), Phase::Blocked { .. }) => {
                task.when_unblocked = Some(next.clone())
            }
            (_, Phase::Blocked { .. }) => {}
            _ => task.when_unblocked = None,
        }
        task.reordered &= !phase.is_running();
        task.phase.clone_from(phase);
        task.since = at;
        task.noted = false;
        task.wait = None;
        task.setting_up = false;
        task.is_placed = false;
        task.vouched &= phase.is_success();
        if phase.is_success() {
            task.reports.clear();
        }
        self.list_task(key)
    }

    /// Puts the task in the sets that it belongs in now, and takes it out of the others.
    fn list_task(&mut self, key: TaskKey) -> Option<()> {
        let task = self.tasks.get(&key)?;
        let is_active = matches!(
            task.phase,
            Phase::Working | Phase::Landing | Phase::Obstructed { .. }
        );
        let is_stacked = task.phase.is_in_landing_queue() && task.candidate.is_some();
        for (set, belongs) in [
            (&mut self.open, !task.phase.is_settled()),
            (&mut self.active, is_active),
            (&mut self.stacked, is_stacked),
        ] {
            if belongs {
                set.insert(key);
            } else {
                set.remove(&key);
            }
        }
        Some(())
    }

    fn forget_batch(&mut self, batch: BatchId) -> Option<()> {
        self.batches.remove(&batch)?;
        self.tasks.retain(|_, task| task.batch != batch);
        for set in [
            &mut self.open,
            &mut self.warned,
            &mut self.active,
            &mut self.stacked,
        ] {
            set.retain(|key| self.tasks.contains_key(key));
        }
        self.queue.retain(|key| self.tasks.contains_key(key));
        Some(())
    }

    fn add_request(&mut self, request: &Request) -> Option<()> {
        if let Ask::Batch(batch) = &request.ask {
            let batch = self.batches.get_mut(batch)?;
            batch.phase = BatchPhase::OnCard {
                earlier: batch.approved_by(),
            };
        }
        if let Some(task) = &request.task {
            self.tasks.get(task)?;
        }
        self.requests_made += 1;
        self.requests.push(request.clone());
        Some(())
    }

    fn add_usage(&mut self, payer: &Payer, usage: Usage) -> Option<()> {
        self.ledger.total += usage;
        self.ledger.today += usage;
        match payer.task.and_then(|key| self.tasks.get_mut(&key)) {
            Some(task) => {
                task.usage += usage;
                let batch = self.batches.get_mut(&task.batch)?;
                batch.usage += usage;
                let branch = batch.header.branch.clone();
                self.ledger.branches.entry(branch).or_default().tasks += usage;
            }
            None => {
                self.ledger.thread += usage;
                let branch = payer.branch.as_ref().unwrap_or(&self.ledger.latest_thread);
                let spend = self.ledger.branches.entry(branch.clone()).or_default();
                spend.thread += usage;
            }
        }
        Some(())
    }

    /// Calls that name no branch, and came before any batch, led to this one.
    fn note_thread(&mut self, branch: &str) {
        let ledger = &mut self.ledger;
        ledger.latest_thread = branch.into();
        if let Some(earlier) = ledger.branches.remove("") {
            ledger.branches.entry(branch.into()).or_default().thread += earlier.thread;
        }
    }
}

fn apply_to_task(task: &mut Task, event: &Event) -> Option<()> {
    match event {
        Event::Replaced { .. } => task.replaced = true,
        Event::Revised {
            reordered,
            restored,
            unvetted,
            ..
        } => {
            task.reordered |= reordered;
            task.dropped.retain(|path| !restored.contains(path));
            task.unvetted.extend_from_slice(unvetted);
        }
        Event::Superseded { by, .. } => task.successors.clone_from(by),
        Event::Inherited { inheritance, .. } => task.inherited.clone_from(inheritance),
        Event::Permitted { what, .. } => task.permitted.clone_from(what),
        Event::HostsNoted { hosts, .. } => task.hosts.clone_from(hosts),
        Event::Waived { checks, .. } => task.waived.clone_from(checks),
        Event::Turned { message, .. } => {
            task.turn += 1;
            task.message.clone_from(message);
            task.checks_only = false;
        }
        Event::Recalled { report, .. } => task.report = Some(report.clone()),
        Event::Vouched { .. } => task.vouched = true,
        Event::SubjectGiven { subject, .. } => task.subject = Some(subject.clone()),
        Event::Rechecked { .. } => task.checks_only = true,
        Event::Reported {
            profile,
            report,
            adds,
            ignored,
            ..
        } => {
            task.ignored.clone_from(ignored);
            task.attempts.last_mut()?.profile.clone_from(profile);
            task.report = report.clone().or(task.report.take());
            if *adds {
                let news = report.iter().filter(|new| !task.reports.contains(new));
                task.reports.extend(news.cloned().collect::<Vec<_>>());
                if !task.reports.is_empty() {
                    task.report = Some(task.reports.join("\n\n"));
                }
            }
        }
        Event::Concluded { result, .. } => task.attempts.last_mut()?.result = Some(result.clone()),
        // What was said of the old work says nothing of the new.
        Event::Saved { work, .. } => {
            task.work.clone_from(work);
            if work.is_none() {
                task.reports.clear();
            }
            task.candidate = None;
            task.review = None;
            task.released = false;
            task.waived.clear();
            task.answered.clear();
            if task.has_model() {
                task.inherited = None;
            }
        }
        Event::Waited { wait, .. } => task.wait.clone_from(wait),
        Event::Placed { host, .. } => {
            task.host = Some(host.clone());
            task.is_placed = true;
        }
        Event::SettingUp { running, .. } => task.setting_up = *running,
        Event::Steered { text, .. } => task.steering.push(Steer {
            text: text.clone(),
            delivered: false,
        }),
        Event::Delivered { .. } => {
            for steer in &mut task.steering {
                steer.delivered = true;
            }
        }
        Event::Widened {
            paths,
            flags,
            freely,
            ..
        } => {
            task.unvetted.retain(|path| !paths.contains(path));
            if *freely {
                task.unvetted.extend_from_slice(paths);
            }
            task.answered.extend_from_slice(flags);
            task.scope = std::mem::take(&mut task.scope).with(&Scope::of_paths(paths));
            task.dropped.retain(|path| !paths.contains(path));
        }
        Event::Dropped { paths, flags, .. } => {
            task.dropped.extend_from_slice(paths);
            task.answered.extend_from_slice(flags);
        }
        Event::Contended { paths, .. } => {
            task.contended = std::mem::take(&mut task.contended).with(&Scope::of_paths(paths));
        }
        Event::Stacked { candidate, .. } => task.candidate.clone_from(candidate),
        Event::Checked { runs, .. } => {
            task.evidence.extend_from_slice(runs);
            let kept = EVIDENCE_KEPT.max(runs.len());
            task.evidence
                .drain(..task.evidence.len().saturating_sub(kept));
        }
        Event::Reviewed { review, .. } => task.review = Some(review.clone()),
        Event::Released { .. } => task.released = true,
        Event::Handed { handoff, .. } => task.handoff = handoff.clone(),
        Event::Noted { .. } => task.noted = true,
        Event::Overran { overrun, .. } => task.overrun = Some(*overrun),
        _ => return None,
    }
    Some(())
}
