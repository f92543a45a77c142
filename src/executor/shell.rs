//! `shell` for those who change nothing: the coordinator and explorers.
//!
//! Its commands run in a worktree that carries no mark, so nothing that they write is saved. They run unasked only
//! where they are confined and have no network, and only once a person has allowed that in this repository.

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::agent::{Host, PaneEvent, ShellCall, ToolCall, ToolResult, ToolSource, ToolSpec};
use crate::confinement;
use crate::error::Result;
use crate::plan::id::Oid;
use crate::process::{Launcher, Network, sandbox};
use crate::store::layout::Layout;
use crate::store::trust;
use crate::text;
use crate::workspace::{Access, Lease, Purpose, Workspace, ready, reset};

/// A person must see all of what they allow.
const MAX_ASKED_BYTES: usize = 4000;
const DECLINED: &str = "The user has not allowed that. Work with read and search.";

pub struct ThrowawayShell {
    workspace: Workspace,
    host: Host,
    /// `None` for the target branch's tip, as it stands at the first command.
    commit: Option<Oid>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A card or `--yes` has allowed commands, whatever the repository's record says.
    is_allowed: bool,
    /// The person said no, and is not asked again in this turn.
    is_declined: bool,
    worktree: Option<Throwaway>,
}

struct Throwaway {
    _lease: Lease,
    launcher: Launcher,
    /// `setup` has been tried in it.
    is_prepared: bool,
}

impl ThrowawayShell {
    pub fn new(workspace: Workspace, host: Host, commit: Option<Oid>, is_allowed: bool) -> Self {
        Self {
            workspace,
            host,
            commit,
            state: Mutex::new(State {
                is_allowed,
                ..State::default()
            }),
        }
    }

    async fn answer(&self, call: ShellCall) -> ToolResult {
        let script = call.script()?;
        let mut state = self.state.lock().await;
        let is_contained = confinement::is_in_force(self.workspace.rules.sandbox)
            && sandbox::can_go_offline().await;
        self.get_permission(&mut state, &script, is_contained)
            .await?;

        let needs_setup = !is_git_alone(&script);
        let mut notes = Vec::new();
        let worktree = match state.worktree.take() {
            Some(worktree) if worktree.is_prepared || !needs_setup => worktree,
            unfit => {
                drop(unfit);
                let opened = self.open(needs_setup, is_contained, &mut notes).await;
                opened.map_err(|error| format!("There is no worktree for it: {}", error.full()))?
            }
        };
        let command = state.worktree.insert(worktree).launcher.shell(&script);

        let print = |piece: &str| self.host.show(PaneEvent::Output(piece));
        let finished = command
            .limit(call.limit())
            .run(&self.host.cancel, print)
            .await;
        let finished = finished.map_err(|error| error.full())?;
        let output = text::plain(&finished.output);
        notes.push(
            self.workspace
                .context
                .secrets
                .redact_values(output.trim_end()),
        );
        Ok(call.result(&notes.join("\n"), finished.end))
    }

    async fn get_permission(
        &self,
        state: &mut State,
        script: &str,
        is_contained: bool,
    ) -> Result<(), String> {
        let context = &self.workspace.context;
        let layout = Layout::new(&context.repo.common);
        if is_contained && (state.is_allowed || trust::allows_commands(&layout, &context.config)) {
            return Ok(());
        }
        if is_contained && state.is_declined {
            return Err(DECLINED.into());
        }
        if script.len() > MAX_ASKED_BYTES {
            return Err("That needs a person's permission, and is too long to show to one.".into());
        }

        let mut question = vec![format!("The {} asks to run:", self.host.payer.role.name())];
        question.extend(
            text::visible_lines(script)
                .iter()
                .map(|line| format!("  {line}")),
        );
        question.push(if is_contained {
            "It runs in a throwaway worktree, confined and with no network. A yes allows all such commands in this repository."
        } else {
            "It runs in a throwaway worktree, but can't be confined and kept off the network here, so each command asks."
        }.into());
        let untrusted = trust::untrusted(&layout, &context.config).filter(|_| !state.is_allowed);
        if let Some(untrusted) = &untrusted {
            question.push("A yes also trusts the commands in fanout.toml:".into());
            let lines = untrusted
                .commands
                .iter()
                .flat_map(|command| text::visible_lines(command));
            question.extend(lines.map(|line| format!("  {line}")));
        }

        self.host.show(PaneEvent::Notice(
            "The command waits for your yes, among the requests.",
        ));
        if !self.host.permit(question.join("\n")).await {
            state.is_declined = true;
            return Err(DECLINED.into());
        }
        if is_contained || untrusted.is_some() {
            trust::allow_commands(&layout, &context.config).map_err(|error| error.full())?;
        }
        Ok(())
    }

    async fn open(
        &self,
        needs_setup: bool,
        is_contained: bool,
        notes: &mut Vec<String>,
    ) -> Result<Throwaway> {
        let workspace = &self.workspace;
        let context = &workspace.context;
        let commit = match &self.commit {
            Some(commit) => commit.clone(),
            None => self.tip().await?,
        };
        context.read_included(&commit).await?;
        let mut lease = workspace.lease(Purpose::Work);
        if !needs_setup {
            reset(workspace, &mut lease, &commit).await?;
        } else if let Err(error) = ready(workspace, &mut lease, &commit).await {
            workspace.stop_if_cancelled()?;
            notes.push(format!("[The worktree is not set up: {}]", error.message));
            reset(workspace, &mut lease, &commit).await?;
        }

        let mut launcher = workspace.launcher(&lease, Access::Write).await;
        if is_contained {
            launcher.gateway = None;
            launcher.sandbox.change_guards(|guards| {
                guards.network = Network::Offline;
                guards.is_apart = true;
            });
        }
        Ok(Throwaway {
            _lease: lease,
            launcher,
            is_prepared: needs_setup,
        })
    }

    async fn tip(&self) -> Result<Oid> {
        let context = &self.workspace.context;
        let (_, tip) = context
            .repo
            .target(context.config.target.as_deref())
            .await?;
        Ok(tip)
    }
}

impl ToolSource for ThrowawayShell {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec::simple(
            "shell",
            "Run a command, such as git log or a test, in a throwaway copy of the committed files, with no network",
            &["command", "minutes? integer"],
        )]
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        Box::pin(async move {
            let mut results = Vec::new();
            for call in &calls {
                results.push(if self.host.cancel.is_cancelled() {
                    Err("Interrupted.".into())
                } else {
                    self.answer(call.arguments()).await
                });
            }
            results
        })
    }
}

/// Whether it only reads history, which need not wait for `setup`.
fn is_git_alone(script: &str) -> bool {
    const PROGRAMS: [&str; 8] = ["git", "head", "tail", "grep", "sort", "uniq", "wc", "cut"];
    let commands = script.split([';', '&', '|', '\n']);
    let mut programs = commands.filter_map(|command| command.split_whitespace().next());
    !script.contains("bisect") && programs.all(|program| PROGRAMS.contains(&program))
}
