//! One turn of a command, a model or an agent in a worktree. However a worker's turn ends, its work is saved.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join;
use tokio::sync::{mpsc, watch};

use super::{
    JobControl, JobEvent, JobEvents, JobResult, ModelTurn, Performer, ThrowawayShell, TurnEnd,
    TurnPurpose, WorkSpec, opening, requests,
};
use crate::agent::{
    self, Assignment, Handouts, Host, McpServers, PaidRequest, PaneEvent, ToolOrder,
};
use crate::error::{Error, ErrorKind, Result};
use crate::git::Cone;
use crate::plan::id::{Oid, TaskKey};
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::scope::Scope;
use crate::plan::settings::Role;
use crate::process::own_thread::step;
use crate::process::{End, Launcher};
use crate::store::layout::make_private;
use crate::workspace::{Inputs, Workspace, Worktree, scan_ahead};
use crate::{store, text, worker};

/// How much of a command's output stands as its report.
const OUTPUT_BYTES: usize = 1_000;

pub(super) struct Turn<'a> {
    pub workspace: &'a Workspace,
    pub commit: &'a Oid,
    pub spec: &'a WorkSpec,
    pub events: &'a JobEvents,
    pub in_use: &'a watch::Sender<Option<PathBuf>>,
}

impl Turn<'_> {
    /// Gives the worktree too, unless its work could not be saved. A worker's still has its mark.
    pub async fn run(&self, control: JobControl) -> (JobResult, Option<Worktree>) {
        let mut worktree = match step(|| self.open()).await {
            Ok(worktree) => worktree,
            Err(error) => {
                let end = self.failed(&error);
                self.events.send(JobEvent::TurnEnded(end.clone()));
                return (JobResult::Worked { end, saved: None }, None);
            }
        };

        self.in_use.send_replace(Some(worktree.path()));
        let mut warnings = Vec::new();
        let performed = self.perform(&worktree, control, &mut warnings).await;
        self.in_use.send_replace(None);

        let mut end = performed.unwrap_or_else(|error| self.failed(&error));
        if matches!(end.outcome, Outcome::Done(_))
            && let Some(file) = self.unresolved(&worktree.path())
        {
            let file = text::visible(file);
            end.outcome = Outcome::Stuck(format!("it left conflict markers in {file}"));
        }
        self.events.send(JobEvent::TurnEnded(end.clone()));
        if self.spec.role != Role::Worker {
            return (JobResult::Worked { end, saved: None }, Some(worktree));
        }

        if matches!(end.outcome, Outcome::WantsScope { .. }) {
            self.workspace.pool.expect_back(&self.workspace.owner.slug);
        }
        match step(|| worktree.save(self.workspace)).await {
            Ok(mut saved) => {
                saved.warnings.append(&mut warnings);
                let saved = Some(saved);
                (JobResult::Worked { end, saved }, Some(worktree))
            }
            // The worktree keeps its mark, and is saved before the task goes on.
            Err(error) if error.kind == ErrorKind::Hung && self.workspace.cancel.is_cancelled() => {
                end.outcome = Outcome::Stopped;
                (JobResult::Worked { end, saved: None }, None)
            }
            Err(error) => {
                end.outcome = Outcome::Failed(format!(
                    "Its work could not be saved, and stays in {}: {}",
                    worktree.path().display(),
                    error.full()
                ));
                (JobResult::Worked { end, saved: None }, None)
            }
        }
    }

    async fn open(&self) -> Result<Worktree> {
        self.workspace.open_folder()?;
        if self.spec.role == Role::Worker {
            let (edits, cone) = (self.spec.edits.as_ref(), self.cone().await?);
            Worktree::for_writing(self.workspace, self.commit, edits, cone).await
        } else {
            Worktree::for_reading(self.workspace, self.commit).await
        }
    }

    /// The user's sparse checkout, unless the task names something that it leaves out.
    async fn cone(&self) -> Result<Option<Cone>> {
        let Workspace { context, rules, .. } = self.workspace;
        let Some(cone) = context.repo.cone(self.commit).await else {
            return Ok(None);
        };
        let briefing = &self.spec.briefing;
        let packet = &briefing.packet;
        let texts = packet.read.iter().chain(&packet.run);
        let texts = texts.chain(&briefing.checks).chain(&rules.setup);
        let mut needed = Inputs::of(&context.config.recipes, texts)
            .named
            .with(&briefing.scope);
        if let Some(edits) = &self.spec.edits {
            let changes = context.repo.changes(self.commit, &edits.commit).await?;
            needed = needed.with(&Scope::of_paths(changes.iter().map(|it| &it.path)));
        }
        if needed.overlaps(&Scope::of_paths(&cone.left_out)) {
            return Ok(None);
        }
        Ok(Some(cone))
    }

    fn failed(&self, error: &Error) -> TurnEnd {
        let outcome = if self.workspace.cancel.is_cancelled() {
            Outcome::Stopped
        } else if error.kind == ErrorKind::SetupFailed {
            Outcome::NotSetUp(error.full())
        } else {
            Outcome::Failed(error.full())
        };
        TurnEnd::without_profile(outcome)
    }

    async fn perform(
        &self,
        worktree: &Worktree,
        control: JobControl,
        warnings: &mut Vec<String>,
    ) -> Result<TurnEnd> {
        let outcome = match &self.spec.performer {
            Performer::Model(model) => {
                let mut assignment = step(|| self.assignment(model, worktree)).await?;
                return Ok(self.run_model(&mut assignment, control, warnings).await);
            }
            Performer::Command(script) => step(|| self.run_command(script, worktree)).await?,
            Performer::Revert if self.conflicts().is_empty() => Outcome::Done(String::new()),
            Performer::Revert => Outcome::Failed(format!(
                "Later changes to {} are in the way. Revert those first.",
                self.conflict_names()
            )),
        };
        Ok(TurnEnd::without_profile(outcome))
    }

    async fn run_command(&self, script: &str, worktree: &Worktree) -> Result<Outcome> {
        let mut launcher = worktree.launcher(self.workspace).await;
        let opening =
            opening::gather(self.workspace, &self.spec.briefing, &launcher.cwd, None).await?;
        self.hand_over(&opening.packet, &mut launcher)?;

        let limit = self.workspace.rules.limit;
        self.events.line("$", script);
        let command = launcher.shell(script).limit(limit);
        let running = command.run(&self.workspace.cancel, |text| self.events.print(text));
        let finished = tokio::select! {
            finished = running => finished?,
            never = self.prepare_for_checks() => match never {},
        };
        self.events.send(JobEvent::EndLine);

        // Half a secret could not be found afterwards, and neither could one with a colour in it.
        let output = self
            .workspace
            .context
            .secrets
            .redact_values(&text::plain(&finished.output));
        let tail = text::tail(&output, OUTPUT_BYTES);
        let tail = tail.trim();
        Ok(match finished.end {
            End::Exited(0) if self.spec.role == Role::Explorer => Outcome::Done(output.clone()),
            End::Exited(0) => Outcome::Done(tail.to_owned()),
            End::Exited(status) => {
                Outcome::Failed(format!("The command failed with status {status}.\n{tail}"))
            }
            End::TimedOut => Outcome::Failed(format!(
                "The command ran out of time after {} s. Raise `check_minutes` if it needs longer.\n{tail}",
                limit.as_secs()
            )),
            End::Cancelled => Outcome::Stopped,
        })
    }

    /// It ends by being dropped. A model's turn takes longer than a scan holds, so this is for commands.
    async fn prepare_for_checks(&self) -> Infallible {
        if self.spec.role == Role::Worker && !self.spec.briefing.checks.is_empty() {
            scan_ahead(self.workspace).await;
        }
        std::future::pending().await
    }

    async fn assignment(&self, model: &ModelTurn, worktree: &Worktree) -> Result<Box<Assignment>> {
        let launcher = worktree.launcher(self.workspace).await;
        let mut assignment = assignment(self.workspace, self.spec, model, launcher)?;
        let (root, profile) = (&assignment.launcher.cwd, Some(&assignment.profile));
        let opening = opening::gather(self.workspace, &self.spec.briefing, root, profile).await?;
        assignment.opening = opening.packet;
        assignment.handouts = opening.handouts;
        match &model.purpose {
            TurnPurpose::Review { from } => {
                let diff = self.workspace.context.repo.diff(from, self.commit).await?;
                assignment.opening = worker::review::prompt(&assignment.opening, &diff);
                self.events.line("·", &format!("review, {}", model.profile));
            }
            TurnPurpose::Attempt { cause, message, .. } => {
                self.hand_over(&assignment.opening, &mut assignment.launcher)?;
                assignment.message = self.with_conflicts(message.as_deref());
                self.announce(&assignment, cause);
            }
        }
        Ok(Box::new(assignment))
    }

    fn announce(&self, assignment: &Assignment, cause: &str) {
        let Assignment {
            profile, launcher, ..
        } = assignment;
        let held = worker::outside::confinement(
            profile,
            launcher.sandbox.is_confined(),
            launcher.is_strict(),
        );
        let attempt = self.workspace.owner.attempt;
        let line = format!("attempt {attempt}, {} ({cause}), {held}", profile.name);
        self.events.line("·", &line);
    }

    async fn run_model(
        &self,
        assignment: &mut Assignment,
        control: JobControl,
        warnings: &mut Vec<String>,
    ) -> TurnEnd {
        let (host, asked) = line_to_engine(assignment, self.spec.task, self.events, &control);
        let worker = step(|| self.run_with_tools(assignment, host, control.tool_orders, warnings));
        let ended = requests::serve(worker, asked, control.answers, self.events).await;
        self.events.send(JobEvent::EndLine);
        TurnEnd {
            outcome: ended.outcome,
            profile: Some(ended.profile),
        }
    }

    /// Whatever its tools have started is gone when it returns, so that nothing writes to work that is being saved.
    async fn run_with_tools(
        &self,
        assignment: &mut Assignment,
        host: Host,
        tool_orders: Option<mpsc::UnboundedReceiver<ToolOrder>>,
        warnings: &mut Vec<String>,
    ) -> worker::Ended {
        let servers = step(|| self.add_tools(assignment, &host)).await;
        warnings.extend(servers.warnings.iter().cloned());

        let background = assignment.background.clone();
        let ended = match tool_orders {
            Some(orders) if assignment.profile.is_built_in() => {
                step(|| self.serve_tools(assignment, host, orders)).await
            }
            Some(_) => {
                assignment.config =
                    Arc::new(assignment.config.with_profiles_like(&assignment.profile));
                step(|| worker::run(assignment, host)).await
            }
            None => step(|| worker::run(assignment, host)).await,
        };
        step(|| join(background.end(), servers.end())).await;
        ended
    }

    async fn add_tools(&self, assignment: &mut Assignment, host: &Host) -> Arc<McpServers> {
        if assignment.role == Role::Explorer {
            let commit = Some(self.commit.clone());
            let shell = ThrowawayShell::new(
                self.workspace.clone(),
                host.clone(),
                commit,
                self.spec.is_approved,
            );
            assignment.tools.push(Arc::new(shell));
        }
        let configs = &assignment.config.mcp;
        let mut servers = McpServers::default();
        if !configs.is_empty()
            && assignment.role != Role::Reviewer
            && assignment.profile.is_built_in()
        {
            servers = step(|| McpServers::start(configs.clone(), &assignment.launcher, host)).await;
        }
        let servers = Arc::new(servers);
        assignment.tools.push(servers.clone());
        servers
    }

    async fn serve_tools(
        &self,
        assignment: &Assignment,
        host: Host,
        orders: mpsc::UnboundedReceiver<ToolOrder>,
    ) -> worker::Ended {
        let events = self.events.clone();
        let report = move |report| events.send(JobEvent::Tools(report));
        let served = agent::serve_tools(assignment, &host, orders, report).await;
        let profile = assignment.profile.name.clone();
        let (outcome, profile) = match served {
            Ok(ended) => ended.unwrap_or((Outcome::Stopped, profile)),
            Err(error) => (Outcome::Failed(error.full()), profile),
        };
        worker::Ended { outcome, profile }
    }

    /// Lets the launcher's commands read the packet.
    fn hand_over(&self, packet: &str, launcher: &mut Launcher) -> Result<()> {
        let file = self.workspace.folder().join("packet.md");
        store::replace(&file, packet.as_bytes())?;
        launcher.env = launcher.env.clone().with("FANOUT_PACKET", file);
        Ok(())
    }

    fn conflicts(&self) -> &[String] {
        match &self.spec.edits {
            Some(edits) => &edits.conflicts,
            None => &[],
        }
    }

    fn conflict_names(&self) -> String {
        text::some_of(self.conflicts().iter().map(|path| text::visible(path)), 20)
    }

    /// The turn's message, with a word on the conflicts unless it names them already.
    fn with_conflicts(&self, message: Option<&str>) -> Option<String> {
        let names = self.conflict_names();
        if names.is_empty() {
            return message.map(String::from);
        }
        let resolve = format!("Resolve the conflict markers in: {names}");
        Some(match message {
            Some(message) if message.contains(&names) => message.to_owned(),
            Some(message) => format!("{message}\n\n{resolve}"),
            None => resolve,
        })
    }

    /// A file that was handed over in conflict and still is.
    fn unresolved(&self, worktree: &Path) -> Option<&String> {
        let has_markers = |text: String| {
            ["<<<<<<< ", ">>>>>>> "]
                .iter()
                .all(|marker| text.lines().any(|line| line.starts_with(marker)))
        };
        self.conflicts()
            .iter()
            .find(|path| std::fs::read_to_string(worktree.join(path)).is_ok_and(has_markers))
    }
}

/// All of a turn's assignment that needs no look at its worktree.
pub(super) fn assignment(
    workspace: &Workspace,
    spec: &WorkSpec,
    model: &ModelTurn,
    launcher: Launcher,
) -> Result<Assignment> {
    let context = &workspace.context;
    let briefing = &spec.briefing;
    let preset = match model.purpose {
        TurnPurpose::Attempt { .. } => briefing.packet.preset.clone(),
        TurnPurpose::Review { .. } => None,
    };
    let conversation = workspace.folder().join(&model.conversation);
    let mut assignment = Assignment {
        role: spec.role,
        opening: String::new(),
        profile: context.config.profile(&model.profile, preset.as_deref())?,
        preset,
        config: context.config.clone(),
        keys: context.env.clone(),
        launcher,
        gate: None,
        archive: briefing.archive.clone(),
        message: None,
        turn: model.turn,
        conversation,
        predecessor: None,
        items: Vec::new(),
        tools: Vec::new(),
        remote_tools: None,
        handouts: Handouts::default(),
        background: Arc::default(),
    };
    make_private(&assignment.conversation)?;

    if let TurnPurpose::Attempt { predecessor, .. } = &model.purpose {
        assignment.items = briefing.packet.items.to_vec();
        if spec.role == Role::Worker {
            assignment.gate = Some(briefing.gate.clone());
        }
        if let Some(earlier) = predecessor {
            let folder = workspace.pool.folder_of(&earlier.slug);
            let folder = folder.join(&earlier.conversation);
            if folder.exists() {
                assignment.predecessor = Some(folder);
            }
        }
    }
    Ok(assignment)
}

/// What the worker shows becomes events. What it asks comes out of the receiver.
pub(super) fn line_to_engine(
    assignment: &Assignment,
    task: TaskKey,
    events: &JobEvents,
    control: &JobControl,
) -> (Host, mpsc::UnboundedReceiver<PaidRequest>) {
    let events = events.clone();
    let screen = move |shown: PaneEvent| match shown {
        PaneEvent::Text(words) => events.send(JobEvent::Words(words.into())),
        PaneEvent::Output(text) => events.print(text),
        PaneEvent::Tool(call) => events.line("›", call),
        PaneEvent::Notice(notice) => events.line("!", notice),
        PaneEvent::Items(ticked, total) => events.send(JobEvent::Items { ticked, total }),
        PaneEvent::Context(..) => {}
    };
    let (engine, asked) = mpsc::unbounded_channel();
    let host = Host {
        payer: Payer {
            role: assignment.role,
            profile: assignment.profile.name.clone(),
            task: Some(task),
            branch: None,
        },
        cancel: control.cancel.clone(),
        steered: control.steered.clone(),
        screen: Arc::new(screen),
        engine,
    };
    (host, asked)
}
