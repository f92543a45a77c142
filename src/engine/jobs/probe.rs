//! The jobs that check a task's work alone on the tip. One runs beside its task's own job, and shows in no pane.

use std::collections::BTreeMap;

use tokio_util::sync::CancellationToken;

use super::{JobInput, hosts};
use crate::check::{Check, Checked, Tree};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::state_loop::Message;
use crate::executor::{Executor, JobControl, JobEvents, JobKind};
use crate::landing;
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::probes::{Probe, Probed};
use crate::plan::queue::Job;
use crate::plan::slice::Fault;
use crate::plan::state::State;
use crate::process::Pause;
use crate::workspace::Workspace;

/// The probes that are running. It belongs to the loop.
#[derive(Default)]
pub struct Probes {
    /// Those that are still wanted.
    running: BTreeMap<TaskKey, Probe>,
    /// Of those, and of the cancelled ones that have not ended yet.
    cancels: BTreeMap<TaskKey, CancellationToken>,
}

impl Probes {
    pub fn reconcile(
        &mut self,
        state: &State,
        jobs: &BTreeMap<TaskKey, Job>,
        contexts: &BTreeMap<BatchId, BatchContext>,
        engine: &EngineHandle,
        pause: &Pause,
    ) {
        let mut wanted = BTreeMap::new();
        if !engine.stopping.is_cancelled() {
            wanted = state.wanted_probes(jobs, &self.running);
        }
        for (key, _) in self
            .running
            .extract_if(.., |key, probe| wanted.get(key) != Some(probe))
        {
            self.cancels[&key].cancel();
        }

        for (key, probe) in wanted {
            let task = &state.tasks[&key];
            if self.cancels.contains_key(&key) {
                continue;
            }
            let Some(context) = contexts.get(&task.batch) else {
                continue;
            };
            let input = JobInput::new(state, task);
            let workspace = Workspace {
                pause: pause.clone(),
                ..Workspace::new(context, &engine.pool, input.owner())
            };
            self.cancels.insert(key, workspace.cancel.clone());
            self.running.insert(key, probe.clone());

            let cancel = workspace.cancel.clone();
            let job = run(engine.clone(), workspace, input, probe.clone());
            // One that could not be had says nothing, and is not tried again.
            engine.start(job, move |checked| {
                let outcome = outcome(probe, checked.ok().flatten().unwrap_or_default());
                let input = (!cancel.is_cancelled()).then(|| Box::new(Input::Done(key, outcome)));
                Message::ProbeEnded(super::Ended { task: key, input })
            });
        }
    }

    pub fn remove(&mut self, task: TaskKey) {
        self.running.remove(&task);
        self.cancels.remove(&task);
    }

    pub fn is_empty(&self) -> bool {
        self.cancels.is_empty()
    }
}

async fn run(
    engine: EngineHandle,
    workspace: Workspace,
    input: JobInput,
    probe: Probe,
) -> Option<Checked> {
    let (task, context) = (&input.task, &workspace.context);
    let repo = &context.repo;
    let merged = landing::work_onto(repo, task.work.as_ref()?, &task.dropped, &probe.tip).await;
    let merged = merged.ok().filter(|merged| merged.conflicts.is_empty())?;
    let commit = repo
        .scratch_commit(&merged.tree, &probe.tip, "Alone on the tip")
        .await
        .ok()?;

    let check = |command: &String| Check::new(command, &context.config.settings);
    let kind = JobKind::Check {
        checks: input.checks.iter().map(check).collect(),
        tree: Tree::Warm,
    };
    let spec = input.spec(&context.config, &commit, kind);
    let control = JobControl {
        pause: workspace.pause.clone(),
        ..JobControl::cancelled_by(workspace.cancel.clone())
    };
    let events = JobEvents::ignored();
    let result = if probe.host.remote().is_some() {
        hosts::run_check(&engine, &workspace, &probe.host, spec, events, control).await
    } else {
        Executor::new(context, &engine.pool)
            .run(spec, events, control)
            .await
    };
    result.into_checked()
}

fn outcome(probe: Probe, checked: Checked) -> JobOutcome {
    let red = match checked.fault {
        Some(Fault::Red { command, .. }) => Some(command),
        _ => None,
    };
    JobOutcome::Probed {
        probed: Probed {
            work: probe.work,
            host: probe.host,
            red,
        },
        passed_in_company: checked.passed_in_company,
    }
}
