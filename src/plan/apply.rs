//! Folds events into state. It holds no policy, so a journal written under older rules loads as it was.

use super::batch::{Ask, Batch};
use super::budget::{Level, Raise};
use super::event::Event;
use super::money::Usage;
use super::scope::Scope;
use super::state::{Push, State};
use super::task::{FOUND, Phase, Steer, Task};

/// How many check runs a task remembers. The logs of older ones stay on disk.
const EVIDENCE_KEPT: usize = 40;

impl State {
    /// `None` means that the event names a task or batch that does not exist, so the journal is damaged.
    pub fn apply(&mut self, event: &Event, at: u64) -> Option<()> {
        match event {
            Event::Restarted => self
                .batches
                .values_mut()
                .for_each(|batch| batch.supplied = false),
            Event::Day { date } => {
                self.ledger.date.clone_from(date);
                (self.ledger.today, self.ledger.raise) = (Usage::default(), Raise::default());
                self.ledger.raised_over.clear();
            }
            Event::Decided { .. } => {}
            Event::Paused { paused } => self.paused = *paused,
            Event::Remembered { instruction } => self.instructions.push(instruction.clone()),
            Event::Troubled {
                topic,
                trouble: Some(trouble),
            } => {
                self.troubles.insert(topic.clone(), trouble.clone());
            }
            Event::Troubled {
                topic,
                trouble: None,
            } => drop(self.troubles.remove(topic)),

            Event::Proposed {
                batch,
                header,
                tasks,
            } => {
                self.last_batch = *batch;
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
            Event::Added {
                task: key,
                batch,
                spec,
                needs,
            } => {
                self.batches.get(batch)?;
                let scope = Scope::parse(spec.packet.write.iter()).ok()?;
                let (spec, needs) = (spec.as_ref().clone(), needs.clone());
                self.tasks.insert(
                    *key,
                    Task {
                        key: *key,
                        batch: *batch,
                        spec,
                        scope,
                        needs,
                        added: at,
                        since: at,
                        ..Task::default()
                    },
                );
                self.open.insert(*key);
                self.last_task = *key;
            }
            Event::Amended {
                batch,
                header,
                tasks,
            } => {
                let batch = self.batches.get_mut(batch)?;
                (batch.header, batch.tasks) = (header.clone(), tasks.clone());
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
                (task.batch, task.spec, task.needs) = (
                    self.batches.get(batch)?.id,
                    spec.as_ref().clone(),
                    needs.clone(),
                );
            }
            Event::Supplied {
                batch,
                settings,
                untrusted,
            } => {
                let batch = self.batches.get_mut(batch)?;
                (batch.settings, batch.untrusted, batch.supplied) =
                    (settings.as_ref().clone(), untrusted.clone(), true);
            }
            Event::Approved { batch, by } => {
                let batch = self.batches.get_mut(batch)?;
                (batch.approved, batch.pending, batch.untrusted) = (Some(*by), false, None);
                for key in &batch.tasks {
                    self.tasks
                        .entry(*key)
                        .and_modify(|task| task.approved |= !task.phase.is_settled());
                }
            }
            Event::Declined { batch } => {
                let batch = self.batches.get_mut(batch)?;
                (batch.pending, batch.supplied, batch.approved) = (false, false, None);
            }
            Event::ClockStopped { batch } => self.batches.get_mut(batch)?.clock_stopped = true,
            Event::Cleared { batch } => self.batches.get_mut(batch)?.cleared = true,
            Event::Forgotten { batch } => {
                self.batches.remove(batch)?;
                self.tasks.retain(|_, task| task.batch != *batch);
                self.open.retain(|key| self.tasks.contains_key(key));
                self.warned.retain(|key| self.tasks.contains_key(key));
                self.queue.retain(|key| self.tasks.contains_key(key));
            }

            Event::Moved { task, phase } => {
                let task = self.tasks.get_mut(task)?;
                let did_it = task
                    .attempts
                    .last()
                    .is_some_and(|attempt| attempt.result.as_deref() != Some(FOUND));
                if phase.is_success() && !task.phase.is_success() && task.has_model() && did_it {
                    let (tasks, usage) = self
                        .ledger
                        .history
                        .entry(task.spec.ladder[0].profile.clone())
                        .or_default();
                    (*tasks, *usage) = (*tasks + 1, *usage + task.usage);
                }
                (task.phase, task.since, task.noted, task.wait) = (phase.clone(), at, false, None);
                (task.vouched, task.setting_up) = (task.vouched && phase.is_success(), false);
                match phase.is_settled() {
                    true => self.open.remove(&task.key),
                    false => self.open.insert(task.key),
                };
                match matches!(phase, Phase::Checking | Phase::Landing) {
                    true if self.queue.contains(&task.key) => {}
                    true => self.queue.push(task.key),
                    false => self.queue.retain(|key| *key != task.key),
                }
                if !phase.is_settled() {
                    self.batches.get_mut(&task.batch)?.cleared = false;
                }
            }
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

            Event::Tip { branch, commit } => drop(self.tips.insert(branch.clone(), commit.clone())),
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
                if let Some(push) = self
                    .pushes
                    .get_mut(branch)
                    .filter(|push| push.commit == *commit)
                {
                    push.error.clone_from(error);
                    self.pushes
                        .retain(|name, _| error.is_some() || name != branch);
                }
            }

            Event::Asked { request } => {
                if let Ask::Batch(batch) = &request.ask {
                    self.batches.get_mut(batch)?.pending = true;
                }
                if let Some(task) = &request.task {
                    self.tasks.get(task)?;
                }
                self.requests_made += 1;
                self.requests.push(request.clone());
            }
            Event::Closed { request } => self.requests.retain(|pending| pending.id != *request),

            Event::Reserved { call, reservation } => {
                self.last_call = *call;
                self.reservations.insert(*call, reservation.clone());
            }
            Event::Charged { call, payer, usage } => {
                call.and_then(|call| self.reservations.remove(&call));
                self.ledger.total += *usage;
                self.ledger.today += *usage;
                match payer.task.and_then(|key| self.tasks.get_mut(&key)) {
                    Some(task) => {
                        task.usage += *usage;
                        self.batches.get_mut(&task.batch)?.usage += *usage;
                    }
                    None => self.ledger.thread += *usage,
                }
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

            event => apply_to_task(self.tasks.get_mut(&event.task()?)?, event)?,
        }
        Some(())
    }
}

fn apply_to_task(task: &mut Task, event: &Event) -> Option<()> {
    match event {
        Event::Replaced { .. } => task.replaced = true,
        Event::Turned { message, .. } => {
            (task.turn, task.message, task.checks_only) = (task.turn + 1, message.clone(), false)
        }
        Event::Recalled { report, .. } => task.report = Some(report.clone()),
        Event::Vouched { .. } => task.vouched = true,
        Event::Rechecked { .. } => task.checks_only = true,
        Event::Reported {
            profile, report, ..
        } => {
            task.attempts.last_mut()?.profile.clone_from(profile);
            task.report = report.clone().or(task.report.take());
        }
        Event::Concluded { result, .. } => task.attempts.last_mut()?.result = Some(result.clone()),
        // What was said of the old work says nothing of the new.
        Event::Saved { work, .. } => {
            (task.work, task.candidate, task.review, task.released) =
                (work.clone(), None, None, false);
        }
        Event::Waited { wait, .. } => task.wait.clone_from(wait),
        Event::SettingUp { running, .. } => task.setting_up = *running,
        Event::Steered { text, .. } => task.steering.push(Steer {
            text: text.clone(),
            delivered: false,
        }),
        Event::Delivered { .. } => task
            .steering
            .iter_mut()
            .for_each(|steer| steer.delivered = true),
        Event::Widened { paths, .. } => {
            task.scope = std::mem::take(&mut task.scope).with(&Scope::of_paths(paths));
            task.dropped.retain(|path| !paths.contains(path));
        }
        Event::Dropped { paths, .. } => task.dropped.extend_from_slice(paths),
        Event::Contended { paths, .. } => {
            task.contended = std::mem::take(&mut task.contended).with(&Scope::of_paths(paths));
        }
        Event::Stacked { candidate, .. } => task.candidate.clone_from(candidate),
        Event::Checked { runs, .. } => {
            task.evidence.extend_from_slice(runs);
            task.evidence.drain(
                ..task
                    .evidence
                    .len()
                    .saturating_sub(EVIDENCE_KEPT.max(runs.len())),
            );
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
