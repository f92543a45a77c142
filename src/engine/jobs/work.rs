//! The jobs that run a worker: one turn of a task, and the review of its slice.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::RunningJob;
use super::recover;
use crate::agent::{Assignment, Host, PaneEvent};
use crate::config::Profile;
use crate::error::{Error, Result};
use crate::land::Worktree;
use crate::link::frame::Live;
use crate::plan::decide::{Input, JobOutcome, Worked};
use crate::plan::id::Oid;
use crate::plan::outcome::{Outcome, Payer, Verdict, Wait};
use crate::plan::packet::Kind;
use crate::plan::settings::Role;
use crate::plan::task::{RUN_PROFILE, Review, Task};
use crate::process::{End, Launcher};
use crate::store::layout::make_private;
use crate::worker::{self, Ended, packet::Brief};
use crate::{store, text};

const DISK_POLL: Duration = Duration::from_secs(2);
/// How much of a command's output stands as its report.
const OUTPUT_BYTES: usize = 1_000;

/// The folder of the conversation that the task's latest attempt holds.
fn conversation(folder: &Path, task: &Task) -> PathBuf {
    let number = task
        .attempts
        .last()
        .map_or(1, |attempt| attempt.conversation);
    let started = task
        .attempts
        .get(number - 1)
        .map_or(0, |attempt| attempt.started);
    folder.join(format!("conversation-{number}-{started}"))
}

impl RunningJob {
    pub(super) async fn work(&self, turn: u64) {
        let (order, task) = (&self.order, &self.order.task);
        let ended = |outcome| Ended {
            outcome,
            profile: task.profile().to_owned(),
        };
        let failed = |error: Error| {
            ended(if order.cancel.is_cancelled() {
                Outcome::Stopped
            } else {
                Outcome::Failed(error.full())
            })
        };
        let worktree = self.prepare().await;
        let Ended {
            mut outcome,
            profile,
        } = match &worktree {
            Ok(worktree) => {
                self.engine.broadcaster.live(task.key, |live| {
                    live.worktree = Some(worktree.launcher.cwd.clone())
                });
                let _watcher = (!task.is_explore())
                    .then(|| AbortOnDropHandle::new(tokio::spawn(self.watcher(worktree).run())));
                self.take_turn(worktree).await.unwrap_or_else(failed)
            }
            Err(error) => failed(error.clone()),
        };
        let mut worktree = worktree.ok();
        if let (Outcome::Done(_), Some(file)) = (&outcome, worktree.as_ref().and_then(unresolved)) {
            outcome = Outcome::Stuck(format!(
                "it left conflict markers in {}",
                text::visible(file)
            ));
        }
        let mut worked = Worked {
            turn,
            outcome,
            profile,
        };
        recover::note_end(order, &worked);

        let mut work = None;
        if let Some(own) = worktree.as_mut().filter(|_| !task.is_explore()) {
            match self.site.save(order, own).await {
                Ok(saved) => {
                    saved
                        .warnings
                        .iter()
                        .for_each(|warning| self.pane.line("!", warning));
                    self.engine.warn(task.key, saved.warnings);
                    work = Some(saved.work);
                }
                Err(error) => {
                    let place = own.launcher.cwd.display();
                    worked.outcome = Outcome::Failed(format!(
                        "Its work could not be saved, and stays in {place}: {}",
                        error.full()
                    ));
                    worktree = None;
                }
            }
        }
        self.engine.broadcaster.live(task.key, |live| {
            *live = Live {
                items: live.items,
                ..Default::default()
            }
        });
        // The worktree is given up in the same breath, so that the task's next turn finds it free.
        self.engine.change(|core| {
            core.running.remove(&task.key);
            let saved = work.iter().flatten().map(|work| work.commit.clone()).next();
            let visit = core.clients.visits.remove(&task.key);
            let is_recorded = core
                .decide(Input::Done(task.key, JobOutcome::Worked(worked, work)))
                .is_ok();
            match (worktree.filter(|_| is_recorded), visit) {
                (Some(worktree), Some(visit)) => self.leave_to(&visit, worktree, saved),
                (Some(worktree), None) => worktree.release(),
                (None, _) => {}
            }
        });
    }

    async fn prepare(&self) -> Result<Worktree> {
        let (site, order) = (&self.site, &self.order);
        if order.task.spec.wording.is_some() && order.task.is_untouched(true) {
            self.engine
                .sync_list(order.task.batch, Some(order.task.key))
                .await;
            if order.cancel.is_cancelled() {
                return Err(Error::new("cancelled"));
            }
        }
        let mut held = false;
        while let Some(why) = site.pool.low_disk(site.config.min_free_mb) {
            if !std::mem::replace(&mut held, true) {
                self.engine
                    .decide(Input::Wait(order.task.key, Some(Wait { why, until: None })))?;
            }
            order
                .cancel
                .run_until_cancelled(tokio::time::sleep(DISK_POLL))
                .await
                .ok_or(Error::new("cancelled"))?;
        }
        if held {
            self.engine.decide(Input::Wait(order.task.key, None))?;
        }
        // The last turn's work may have been left unsaved, as on a full disk.
        let mut order = order.clone();
        if let Some((earlier, saved)) = site.save_abandoned(&order).await? {
            order.task.work = saved.work.or(order.task.work);
            earlier.release();
        }
        // A command starts over on a clean tree. A model carries on from its saved work.
        site.prepare(&order, &self.tip().await?, order.task.has_model())
            .await
    }

    async fn take_turn(&self, worktree: &Worktree) -> Result<Ended> {
        let (order, task) = (&self.order, &self.order.task);
        let profile = task.spec.ladder.get(task.rung());
        let profile = profile
            .map(|rung| {
                self.site
                    .config
                    .profile(&rung.profile, task.spec.packet.preset.as_deref())
            })
            .transpose()?;
        let packet = self.packet(worktree, profile.as_ref()).await?;
        let file = order.folder.join("packet.md");
        store::replace(&file, packet.as_bytes())?;
        let launcher = Launcher {
            env: worktree.launcher.env.clone().with("FANOUT_PACKET", file),
            ..worktree.launcher.clone()
        };
        let Some(profile) = profile else {
            return Ok(Ended {
                outcome: self.command(&launcher, worktree).await?,
                profile: RUN_PROFILE.into(),
            });
        };

        let attempt = task.attempts.last();
        let cause = attempt.map_or("first", |attempt| attempt.cause.name());
        let held = worker::outside::confinement(&profile, launcher.writable.is_some());
        self.pane.line(
            "·",
            &format!(
                "attempt {}, {} ({cause}), {held}",
                task.attempts.len(),
                profile.name
            ),
        );
        let conflicts = text::some_of(
            worktree.conflicts.iter().map(|path| text::visible(path)),
            20,
        );
        let told = task
            .message
            .as_ref()
            .is_some_and(|message| message.contains(&conflicts));
        let conflicts = (!conflicts.is_empty() && !told)
            .then(|| format!("Resolve the conflict markers in: {conflicts}"));
        let predecessor = attempt
            .and_then(|attempt| attempt.predecessor)
            .and_then(|key| {
                self.engine.read(|core| {
                    core.state
                        .tasks
                        .get(&key)
                        .map(|task| conversation(&self.engine.home.task(task), task))
                })
            });
        let role = if task.is_explore() {
            Role::Explorer
        } else {
            Role::Worker
        };
        let assignment = Assignment {
            preset: task.spec.packet.preset.clone(),
            gate: (role == Role::Worker).then(|| order.gate.clone()),
            message: task
                .message
                .clone()
                .into_iter()
                .chain(conflicts)
                .reduce(|first, next| format!("{first}\n\n{next}")),
            predecessor: predecessor.filter(|folder| folder.exists()),
            items: task.spec.packet.items.to_vec(),
            ..self.assignment(
                role,
                profile,
                launcher,
                packet,
                conversation(&order.folder, task),
            )?
        };
        let host = self.host(&assignment);
        let ended = worker::run(assignment, host).await;
        self.pane.end_line();
        Ok(ended)
    }

    async fn command(&self, launcher: &Launcher, worktree: &Worktree) -> Result<Outcome> {
        let Some(script) = &self.order.task.spec.packet.run else {
            // A revert has been applied already.
            let conflicts = text::some_of(
                worktree.conflicts.iter().map(|path| text::visible(path)),
                20,
            );
            return Ok(match conflicts.is_empty() {
                true => Outcome::Done(String::new()),
                false => Outcome::Failed(format!(
                    "Later changes to {conflicts} are in the way. Revert those first."
                )),
            });
        };
        self.pane.line("$", script);
        let finished = launcher
            .shell(script)
            .run(&self.order.cancel, |text| self.pane.print(text))
            .await?;
        self.pane.end_line();
        let output = text::plain(text::tail(&finished.output, OUTPUT_BYTES))
            .trim()
            .to_owned();
        Ok(match finished.end {
            End::Exited(0) if self.order.task.is_explore() => {
                Outcome::Done(text::plain(&finished.output))
            }
            End::Exited(0) => Outcome::Done(output),
            End::Exited(status) => Outcome::Failed(format!(
                "The command failed with status {status}.\n{output}"
            )),
            End::TimedOut | End::Cancelled => Outcome::Stopped,
        })
    }

    async fn packet(&self, worktree: &Worktree, profile: Option<&Profile>) -> Result<String> {
        let (config, order, task) = (&self.site.config, &self.order, &self.order.task);
        let (instructions, goal) = self.engine.read(|core| {
            (
                core.state.instructions.clone(),
                core.state.batch_of(task).header.goal.clone(),
            )
        });
        worker::packet::render(&Brief {
            packet: &task.spec.packet,
            write: task.scope.entries(),
            shared: order.gate.shared.entries(),
            protect: order.gate.protect.entries(),
            checks: &order.checks,
            rules: &[task.spec.rules.clone(), instructions].concat(),
            plan_goal: goal.as_deref(),
            debt_rows: &self.site.debt_rows(order, &worktree.base).await?,
            worktree: &worktree.launcher.cwd,
            archive: &config.settings.archive,
            profile,
            folder: &config.folder,
        })
    }

    fn assignment(
        &self,
        role: Role,
        profile: Profile,
        launcher: Launcher,
        opening: String,
        conversation: PathBuf,
    ) -> Result<Assignment> {
        make_private(&conversation)?;
        Ok(Assignment {
            role,
            profile,
            preset: None,
            config: self.site.config.clone(),
            keys: self.site.env.clone(),
            launcher,
            gate: None,
            archive: self.site.config.settings.archive.clone(),
            opening,
            message: None,
            turn: self.order.task.turn,
            conversation,
            predecessor: None,
            items: Vec::new(),
            toolbox: None,
        })
    }

    fn host(&self, assignment: &Assignment) -> Host {
        let (engine, pane, task) = (self.engine.clone(), self.pane.clone(), self.order.task.key);
        let screen = move |shown: PaneEvent| match shown {
            PaneEvent::Text(text) | PaneEvent::Output(text) => pane.print(text),
            PaneEvent::Tool(call) => pane.line("›", call),
            PaneEvent::Notice(notice) => pane.line("!", notice),
            PaneEvent::Items(ticked, total) => engine
                .broadcaster
                .live(task, |live| live.items = Some((ticked, total))),
            PaneEvent::Context(..) => {}
        };
        Host {
            payer: Payer {
                role: assignment.role,
                profile: assignment.profile.name.clone(),
                task: Some(task),
            },
            cancel: self.order.cancel.clone(),
            steered: self.steered.clone(),
            screen: Arc::new(screen),
            engine: self.engine.signals.clone(),
        }
    }

    /// A review that can't be had is unclear, which puts the slice before a person.
    pub(super) async fn review(&self, work: Oid) -> JobOutcome {
        let (verdict, findings) = match self
            .ask_reviewer()
            .await
            .unwrap_or_else(|error| Outcome::Failed(error.full()))
        {
            Outcome::Done(findings) => (worker::review::verdict(&findings), findings),
            Outcome::OverBudget => return JobOutcome::ReviewOverBudget,
            Outcome::Stopped => (Verdict::Unclear, "the review was stopped".into()),
            Outcome::Asked(why)
            | Outcome::GaveUp(why)
            | Outcome::Stuck(why)
            | Outcome::Failed(why) => (Verdict::Unclear, why),
        };
        JobOutcome::Reviewed {
            work,
            review: Review { verdict, findings },
        }
    }

    async fn ask_reviewer(&self) -> Result<Outcome> {
        let (site, order, task) = (&self.site, &self.order, &self.order.task);
        let (Some(reviewer), Some(work)) = (&task.spec.reviewer, &task.work) else {
            return Ok(Outcome::Stopped);
        };
        let profile = site.config.profile(reviewer, None)?;
        let (from, to) = task.slice().unwrap_or((&work.base, &work.commit));
        let diff = site.repo.diff(from, to).await?;
        // An explorer's worktree is read-only, and is never taken for the task's work.
        let mut reading = order.clone();
        reading.task.spec.packet.kind = Kind::Explore;
        let worktree = site.prepare(&reading, to, false).await?;
        let review = async {
            let prompt =
                worker::review::prompt(&self.packet(&worktree, Some(&profile)).await?, &diff);
            // A review that a budget or a crash cut short goes on from the steps that were paid for.
            let folder = order
                .folder
                .join(format!("review-{}-{}", task.turn, work.commit));
            let launcher = worktree.launcher.clone();
            let assignment =
                self.assignment(Role::Reviewer, profile.clone(), launcher, prompt, folder)?;
            self.pane.line("·", &format!("review, {reviewer}"));
            let host = self.host(&assignment);
            Ok(worker::run(assignment, host).await.outcome)
        };
        let outcome = review.await;
        worktree.release();
        outcome
    }
}

/// A file that was handed over in conflict and still is.
fn unresolved(worktree: &Worktree) -> Option<&String> {
    let marked = |text: String| {
        ["<<<<<<< ", ">>>>>>> "]
            .iter()
            .all(|marker| text.lines().any(|line| line.starts_with(marker)))
    };
    worktree
        .conflicts
        .iter()
        .find(|path| std::fs::read_to_string(worktree.launcher.cwd.join(path)).is_ok_and(marked))
}
