//! One job on a runner. A worker's files go to the engine while it works, so that a lost host costs little.

use std::convert::Infallible;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::Runner;
use super::mirror::git_dir;
use crate::agent::{ToolOrder, ToolReport};
use crate::context::BatchContext;
use crate::error::Result;
use crate::executor::{
    Answer, Executor, JobControl, JobEvent, JobEvents, JobKind, JobResult, JobSpec, RequestId,
};
use crate::git::Repo;
use crate::hosts::lock;
use crate::hosts::outbound::uses_lfs;
use crate::hosts::protocol::{Id, JobOrder, JobReport, Parcel, Report};
use crate::hosts::wire::{FileId, Wire};
use crate::plan::flag::Flag;
use crate::plan::id::Oid;
use crate::plan::settings::Role;
use crate::process::{Pause, own_thread};
use crate::store::remove;
use crate::workspace::{Pool, submodule_stores};

/// Between two looks at a worker's files. A large tree is looked at less often, so that looking takes little of the host.
const SHORTEST_REST: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(30);
const SKIPPED: &str = "\n[fanout: the link is too slow for this output, so some is left out]\n";

/// The way in to a job.
pub struct RunningJob {
    cancel: CancellationToken,
    paused: watch::Sender<bool>,
    steered: Arc<Notify>,
    answers: mpsc::UnboundedSender<(RequestId, Answer)>,
    tool_orders: mpsc::UnboundedSender<ToolOrder>,
}

impl RunningJob {
    pub fn take(&self, order: JobOrder) {
        match order {
            JobOrder::Cancel => self.cancel.cancel(),
            JobOrder::Pause(is_paused) => _ = self.paused.send_replace(is_paused),
            JobOrder::Steered => self.steered.notify_one(),
            JobOrder::Answer(id, answer) => _ = self.answers.send((id, answer)),
            JobOrder::Tools(order) => _ = self.tool_orders.send(order),
        }
    }
}

pub fn start(
    runner: &Arc<Runner>,
    id: Id,
    mut context: BatchContext,
    pool: Arc<Pool>,
    spec: JobSpec,
) {
    let (answers, answered) = mpsc::unbounded_channel();
    let (tool_orders, ordered) = mpsc::unbounded_channel();
    let job = RunningJob {
        cancel: CancellationToken::new(),
        paused: watch::Sender::new(false),
        steered: Arc::default(),
        answers,
        tool_orders,
    };
    let control = JobControl {
        cancel: job.cancel.clone(),
        pause: Pause::new(job.paused.subscribe()),
        steered: job.steered.clone(),
        answers: answered,
        tool_orders: Some(ordered),
    };
    context.repo = context.repo.hurried_by(&job.cancel);
    lock(&runner.jobs).insert(id, job);

    let ended = own_thread::run(run(runner.wire.clone(), id, context, pool, spec, control));
    let runner = runner.clone();
    tokio::spawn(async move {
        let report = ended.await.flatten().unwrap_or_else(JobReport::Failed);
        lock(&runner.jobs).remove(&id);
        runner.wire.send(&Report::Job(id, report.into()));
    });
}

async fn run(
    wire: Arc<Wire>,
    id: Id,
    context: BatchContext,
    pool: Arc<Pool>,
    spec: JobSpec,
    control: JobControl,
) -> Result<JobReport> {
    let executor = Executor::new(&context, &pool);
    let (steps, stepped) = mpsc::unbounded_channel();
    let events = events(wire.clone(), id, steps);
    let folder = pool.folder_of(&spec.owner.slug);
    let mut parcels = Parcels::new(&wire, id, &context.repo, &spec);
    let result = tokio::select! {
        result = executor.run(spec.clone(), events, control) => result,
        never = parcels.follow(&executor, stepped) => match never {},
    };
    if let Some(worktree) = executor.take_saved_worktree() {
        worktree.release();
    }

    let mut work = None;
    let mut logs = Vec::new();
    match &result {
        JobResult::Checked(checked) => {
            for run in &checked.runs {
                let path = folder.join(&run.log);
                logs.push(send_if_there(&wire, File::open(&path).ok()).await?);
                remove(&path);
            }
        }
        JobResult::Worked { saved, .. } => {
            if let Some(saved) = saved.as_ref().and_then(|saved| saved.work.as_ref()) {
                work = Some(parcels.send(&saved.commit, &saved.flags).await?);
            }
        }
        JobResult::Lost => {}
    }
    Ok(JobReport::Ended { result, work, logs })
}

/// The answers of a built-in worker's tools go to `steps`, and all else straight to the engine.
fn events(wire: Arc<Wire>, id: Id, steps: mpsc::UnboundedSender<JobEvent>) -> JobEvents {
    let is_skipping = AtomicBool::new(false);
    JobEvents::new(move |event| {
        let event = match event {
            JobEvent::Tools(ToolReport::Answered(_)) => return drop(steps.send(event)),
            JobEvent::Output(_) | JobEvent::Tools(ToolReport::Output(_)) => {
                let is_congested = wire.is_congested();
                match (is_skipping.swap(is_congested, Relaxed), is_congested) {
                    (true, true) => return,
                    (false, true) => JobEvent::Output(SKIPPED.into()),
                    (_, false) => event,
                }
            }
            other => other,
        };
        wire.send(&Report::Job(id, JobReport::Event(event).into()));
    })
}

async fn send_if_there(wire: &Wire, file: Option<File>) -> Result<Option<FileId>> {
    match file {
        Some(file) => wire.send_file(file).await.map(Some),
        None => Ok(None),
    }
}

/// A worker's files on their way to the engine. Each parcel's commit is a child of the one before, so it holds only
/// what has changed since.
struct Parcels<'a> {
    wire: &'a Wire,
    job: Id,
    repo: &'a Repo,
    spec: &'a JobSpec,
    /// The engine has it, and all that it reaches.
    latest: Oid,
}

impl<'a> Parcels<'a> {
    fn new(wire: &'a Wire, job: Id, repo: &'a Repo, spec: &'a JobSpec) -> Self {
        let edits = spec.kind.edits();
        Self {
            wire,
            job,
            repo,
            spec,
            latest: edits.map_or(&spec.commit, |edits| &edits.commit).clone(),
        }
    }

    /// A step's files go before its results, so a transcript never tells of an edit that the engine lacks.
    async fn follow(
        &mut self,
        executor: &Executor,
        mut steps: mpsc::UnboundedReceiver<JobEvent>,
    ) -> Infallible {
        let may_write = matches!(&self.spec.kind, JobKind::Work(work) if work.role == Role::Worker);
        let mut rest = SHORTEST_REST;
        loop {
            let step = tokio::select! {
                Some(step) = steps.recv() => Some(step),
                () = tokio::time::sleep(rest) => None,
            };
            let worktree = executor.worktree_in_use().borrow().clone();
            if may_write && let Some(worktree) = worktree {
                let began = Instant::now();
                // Files come and go under a running command. The next look, or the save, will have them.
                if let Err(error) = self.send_progress(&worktree).await {
                    tracing::warn!("{error}");
                }
                rest = (began.elapsed() * 10).clamp(SHORTEST_REST, LONGEST_REST);
            }
            if let Some(step) = step {
                self.report(JobReport::Event(step));
            }
        }
    }

    async fn send_progress(&mut self, worktree: &std::path::Path) -> Result<()> {
        let snapshot = self.repo.pool_tree(worktree);
        let tree = snapshot.snapshot(&self.spec.commit).await?.tree;
        if tree != self.repo.tree(&self.latest).await? {
            let parcel = self.send(&tree, &[]).await?;
            self.latest = parcel.commit.clone();
            self.report(JobReport::Progress(parcel));
        }
        Ok(())
    }

    /// Sends the tree of `files`, and the edits in submodules that `flags` name.
    async fn send(&self, files: &Oid, flags: &[Flag]) -> Result<Parcel> {
        let repo = self.repo;
        let commit = repo
            .scratch_commit(files, &self.latest, "Work so far")
            .await?;
        let mut wanted = vec![(String::new(), commit.clone(), self.latest.clone())];
        for flag in flags {
            let Some(edit) = flag.submodule_edit() else {
                continue;
            };
            let stores = submodule_stores(repo, &self.spec.commit).await?;
            let store = stores.into_iter().find(|store| store.path == flag.path);
            wanted.push(match store.filter(|_| !edit.in_superproject) {
                Some(store) => (store.path, edit.commit.clone(), store.commit),
                None => (String::new(), edit.commit.clone(), self.latest.clone()),
            });
        }

        let mut packs = Vec::new();
        for (store, commit, had) in wanted {
            let pack = repo.pack(&git_dir(repo, &store), &[commit], &[had]).await?;
            packs.push((store, self.wire.send_file(pack).await?));
        }
        let mut lfs_objects = Vec::new();
        if uses_lfs(repo, &commit).await? {
            let folder = repo.lfs_folder().await?;
            for path in repo.lfs_objects(Some(&self.latest), &commit).await? {
                let object = File::open(folder.join(path)).ok();
                lfs_objects.extend(send_if_there(self.wire, object).await?);
            }
        }
        Ok(Parcel {
            commit,
            packs,
            lfs_objects,
        })
    }

    fn report(&self, report: JobReport) {
        self.wire.send(&Report::Job(self.job, report.into()));
    }
}
