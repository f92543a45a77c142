//! A built-in worker's loop, for a worktree that is on another host. Its transcript, its calls and its keys stay here.

use std::sync::Arc;

use super::work::{self, line_to_engine};
use super::{JobControl, JobEvent, JobEvents, JobKind, JobSpec, Performer, requests};
use crate::agent::{Assignment, RemoteTools, ToolsOffer};
use crate::error::{Error, Result};
use crate::plan::outcome::Outcome;
use crate::process::{Env, Launcher};
use crate::worker;
use crate::workspace::Workspace;

/// Runs the turn, and tells the tools how it ended.
pub async fn run_loop(
    workspace: &Workspace,
    spec: &JobSpec,
    offer: ToolsOffer,
    tools: Arc<RemoteTools>,
    events: &JobEvents,
    control: JobControl,
) {
    let JobKind::Work(work) = &spec.kind else {
        return;
    };
    let Performer::Model(model) = &work.performer else {
        return;
    };
    // It starts no command, and needs only the pause.
    let launcher = Launcher {
        pause: control.pause.clone(),
        ..Launcher::new(workspace.folder(), Env::default())
    };
    let assignment = work::assignment(workspace, work, model, launcher)
        .and_then(|assignment| with_tools(assignment, offer, &tools));
    let mut assignment = match assignment {
        Ok(assignment) => assignment,
        Err(error) => return tools.end(Outcome::Failed(error.full()), model.profile.clone()),
    };

    let (host, asked) = line_to_engine(&assignment, work.task, events, &control);
    let worker = worker::run(&mut assignment, host);
    let ended = requests::serve(worker, asked, control.answers, events).await;
    events.send(JobEvent::EndLine);
    tools.end(ended.outcome, ended.profile);
}

fn with_tools(
    mut assignment: Assignment,
    offer: ToolsOffer,
    tools: &Arc<RemoteTools>,
) -> Result<Assignment> {
    // Any other kind would run here, at a host's word.
    if !assignment.profile.is_built_in() {
        return Err(Error::new("its host took it for a built-in worker"));
    }
    assignment.config = Arc::new(assignment.config.with_profiles_like(&assignment.profile));
    assignment.opening = offer.opening;
    assignment.message = offer.message;
    assignment.handouts.preface = offer.preface;
    assignment.handouts.opening_images = offer.images;
    assignment.remote_tools = Some(tools.clone());
    Ok(assignment)
}
