//! The coordinator: one turn of the thread. It reads a little, and changes things only by requests to the engine.

mod division;
pub mod engine_link;
mod tools;

use std::sync::Arc;

use self::engine_link::Turn;
use self::tools::CoordinatorTools;
use crate::agent::{Assignment, Handouts, Host, McpServers, PaneEvent, Worktree, house_rules};
use crate::config::{McpServer, Profile};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::{text, worker};

pub async fn turn(turn: Turn, host: Host) -> Outcome {
    let Some(profile) = turn.config.role(Role::Coordinator) else {
        return Outcome::Failed(turn.config.no_role(Role::Coordinator).full());
    };
    let mut assignment = assign(&turn, Role::Coordinator, profile, opening(&turn));
    assignment.message = Some(turn.message.clone());
    assignment.handouts = turn.handouts.clone();
    if let Ok(worktree) = Worktree::of(&turn.launcher, &turn.config.settings.archive) {
        assignment.handouts.preface =
            house_rules::preface(&worktree, &turn.handouts.folders, profile);
    }

    let configs = mcp_servers(&turn, profile, &host);
    let servers = Arc::new(McpServers::start(configs, &turn.launcher, &host).await);
    let shell = turn.shell.clone();
    let own = Arc::new(CoordinatorTools::new(turn, host.clone()));
    assignment.tools = vec![own, shell, servers.clone()];
    let ended = worker::run(&mut assignment, host).await;
    servers.end().await;

    match ended.outcome {
        Outcome::Stuck(why) => {
            Outcome::Stuck(format!("{why}\n/new starts a fresh thread from the plan."))
        }
        outcome => outcome,
    }
}

/// Those that may run. An outside agent has servers of its own.
fn mcp_servers(turn: &Turn, profile: &Profile, host: &Host) -> Vec<McpServer> {
    if !profile.is_built_in() {
        return Vec::new();
    }
    let all = turn.config.mcp.iter().cloned();
    let (allowed, waiting): (Vec<_>, Vec<_>) =
        all.partition(|server| turn.is_trusted || !server.needs_trust);
    if !waiting.is_empty() {
        let names = text::some_of(waiting.iter().map(|server| &server.name), 5);
        host.show(PaneEvent::Notice(&format!(
            "These MCP servers of fanout.toml start once a card has trusted its commands: {names}."
        )));
    }
    allowed
}

fn assign(turn: &Turn, role: Role, profile: &Profile, opening: String) -> Assignment {
    Assignment {
        role,
        profile: profile.clone(),
        preset: None,
        config: turn.config.clone(),
        keys: turn.keys.clone(),
        launcher: turn.launcher.clone(),
        gate: None,
        archive: turn.config.settings.archive.clone(),
        opening,
        message: None,
        turn: turn.number,
        conversation: turn.conversation.clone(),
        predecessor: None,
        items: Vec::new(),
        tools: Vec::new(),
        handouts: Handouts {
            folders: turn.handouts.folders.clone(),
            ..Handouts::default()
        },
        remote_tools: None,
        background: Arc::default(),
    }
}

/// What a fresh thread knows after the house rules: what the config adds to packets, and the plan.
fn opening(turn: &Turn) -> String {
    let config = &turn.config;
    let settings = &config.settings;
    let facts = [
        (
            "Files that any task may change",
            text::some_of(
                settings
                    .shared
                    .iter()
                    .flat_map(|shared| shared.paths.entries()),
                10,
            ),
        ),
        (
            "Protected, so a write scope must name each existing file",
            text::some_of(settings.protect.entries(), 10),
        ),
        (
            "Profiles, if the user asks for one",
            text::some_of(config.profiles.keys(), 20),
        ),
        ("Presets", text::some_of(config.presets.keys(), 20)),
    ];
    let facts: Vec<_> = facts
        .iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(what, list)| format!("{what}: {list}"))
        .collect();

    let parts = [facts.join("\n"), turn.opening.clone()];
    parts
        .into_iter()
        .filter(|part| !part.trim().is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
}
