//! Starts the jobs that the rules want and cancels the rest. A task has one job at a time, and each runs to its end.

mod landing;
mod live_files;
mod recover;
mod work;

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::broadcaster::Pane;
use super::{Core, Engine};
use crate::land::{BatchContext, Checked, Order};
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::{Oid, TaskKey};
use crate::plan::queue::Job;
use crate::plan::slice::{Fault, Stage};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::store::layout::make_private;

pub struct Running {
    task: TaskKey,
    job: Job,
    cancel: CancellationToken,
    pub steered: Arc<Notify>,
}

/// All that a job is given.
#[derive(Clone)]
pub struct RunningJob {
    pub engine: Arc<Engine>,
    pub site: BatchContext,
    pub order: Order,
    pub pane: Arc<Pane>,
    pub steered: Arc<Notify>,
}

impl Running {
    /// It is waiting for a person.
    pub fn is_waiting(&self, state: &State) -> bool {
        !self.cancel.is_cancelled()
            && (self.job == Job::Await || state.request_of(self.task).is_some())
    }

    pub fn is_ending(&self) -> bool {
        self.cancel.is_cancelled()
    }
}

impl Engine {
    pub(super) fn reconcile(self: &Arc<Self>, core: &mut Core) {
        let wanted = if self.stopping.is_cancelled() {
            Default::default()
        } else {
            core.state.wanted()
        };
        for (key, running) in &core.running {
            if !wanted.get(key).is_some_and(|job| job.is(&running.job)) {
                running.cancel.cancel();
            }
        }
        for (key, job) in wanted {
            let task = &core.state.tasks[&key];
            let Some(site) = core
                .sites
                .get(&task.batch)
                .filter(|_| !core.running.contains_key(&key))
            else {
                continue;
            };
            let post = self.post(&core.state, site, task, matches!(job, Job::Work { .. }));
            let (cancel, steered) = (post.order.cancel.clone(), post.steered.clone());
            core.running.insert(
                key,
                Running {
                    task: key,
                    job: job.clone(),
                    cancel,
                    steered,
                },
            );
            tokio::spawn(post.run(job));
        }
    }

    /// With `logged`, what the pane shows also goes to the latest attempt's log.
    pub(super) fn post(
        self: &Arc<Self>,
        state: &State,
        site: &BatchContext,
        task: &Task,
        logged: bool,
    ) -> RunningJob {
        let folder = self.home.task(task);
        if let Err(error) = make_private(&folder) {
            tracing::warn!("{error}");
        }
        let log = logged.then(|| self.home.attempt_log(task, task.attempts.len()));
        let pane = Pane::new(self, task.key, log.as_deref());
        let (printer, engine, key) = (pane.clone(), self.clone(), task.key);
        let order = Order {
            task: task.clone(),
            branch: state.batch_of(task).header.branch.clone(),
            gate: state.gate(task),
            checks: state.checks(task).into_iter().map(String::from).collect(),
            folder,
            cancel: CancellationToken::new(),
            print: Arc::new(move |text| printer.print(text)),
            setting_up: Arc::new(move |running| drop(engine.decide(Input::SetUp(key, running)))),
        };
        RunningJob {
            engine: self.clone(),
            site: site.clone(),
            order,
            pane,
            steered: Arc::default(),
        }
    }
}

impl RunningJob {
    async fn run(self, job: Job) {
        let (site, order, key) = (&self.site, &self.order, self.order.task.key);
        tracing::info!(task = order.task.id(), ?job, "began");
        let parent = order
            .task
            .candidate
            .as_ref()
            .map(|candidate| candidate.parent.clone())
            .unwrap_or_default();
        let checked = |commit, Checked { runs, fault }, confirmed| JobOutcome::Checked {
            commit,
            runs,
            fault,
            confirmed,
        };
        if matches!(job, Job::Work { .. } | Job::Build { .. })
            && let Some(commit) = self.landed_elsewhere().await
        {
            return self.finish(Some(Input::Done(key, JobOutcome::Found(commit))));
        }
        let done = match job {
            Job::Work { turn } => return self.work(turn).await,
            Job::Land { .. } => return self.land().await,
            Job::Build {
                work,
                parent,
                on_tip,
            } => return self.build(work, parent, on_tip).await,
            Job::Check { commit } => {
                checked(commit.clone(), site.check(order, &commit).await, false)
            }
            Job::Confirm { commit } => {
                let Some(Stage::Suspect(_, fault)) =
                    order.task.candidate.as_ref().map(|it| it.stage.clone())
                else {
                    return self.finish(None);
                };
                checked(
                    commit.clone(),
                    site.confirm(order, &parent, &commit, fault).await,
                    true,
                )
            }
            Job::Review { work } => self.review(work).await,
            Job::Await => {
                order
                    .cancel
                    .run_until_cancelled(self.await_checkout())
                    .await;
                JobOutcome::Unobstructed
            }
        };
        self.finish((!order.cancel.is_cancelled()).then_some(Input::Done(key, done)));
    }

    /// Reports, and frees the task for its next job.
    pub(super) fn finish(&self, input: Option<Input>) {
        self.engine.change(|core| {
            core.running.remove(&self.order.task.key);
            input.into_iter().for_each(|input| drop(core.decide(input)));
        })
    }

    async fn build(&self, work: Oid, parent: Oid, on_tip: bool) {
        let (order, key) = (&self.order, self.order.task.key);
        let tip = if on_tip {
            self.tip().await
        } else {
            Ok(parent.clone())
        };
        let stage = match tip {
            Ok(to) if to != parent => {
                return self.finish(Some(Input::Tip {
                    branch: order.branch.clone(),
                    from: parent,
                    to,
                }));
            }
            Ok(_) => self.site.build(order, &parent).await,
            Err(error) => Stage::Faulty(Fault::Broken(error.full())),
        };
        self.finish((!order.cancel.is_cancelled()).then_some(Input::Done(
            key,
            JobOutcome::Built {
                work,
                parent,
                stage,
            },
        )));
    }

    /// The task's slice, if a pull or a merge has brought it since its batch was proposed.
    async fn landed_elsewhere(&self) -> Option<Oid> {
        let task = Some(&self.order.task)
            .filter(|task| !task.is_explore() && !task.follows_own_slice())?;
        let base = self.engine.read(|core| {
            let header = &core.state.batches.get(&task.batch)?.header;
            (!header.again).then(|| header.base.clone())
        })?;
        self.site.gained_since(&self.order, &base).await.ok()?
    }

    /// The target branch's tip. A branch that the batch was meant to make is made now.
    pub(super) async fn tip(&self) -> crate::error::Result<Oid> {
        let (repo, branch) = (&self.site.repo, &self.order.branch);
        if let Some(tip) = repo.tip(branch).await? {
            return Ok(tip);
        }
        let start = self.engine.read(|core| {
            let header = &core.state.batches.get(&self.order.task.batch)?.header;
            // Once a slice has moved the tip from every base, the branch was there, and someone has taken it away.
            let mut makers = core
                .state
                .batches
                .values()
                .map(|it| &it.header)
                .filter(|it| it.branch == *branch && !it.existed);
            core.state
                .tips
                .get(branch)
                .filter(|tip| !header.existed && makers.any(|it| it.base == **tip))
                .cloned()
        });
        let start = start.ok_or_else(|| self.order.branch_is_gone())?;
        repo.make_branch(branch, &start).await?;
        Ok(repo.tip(branch).await?.unwrap_or(start))
    }
}
