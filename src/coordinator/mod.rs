//! The coordinator: one turn of the thread. It reads a little, and changes things only by requests to the engine.

mod division;
pub mod engine_link;
mod tools;

use std::sync::Arc;

use self::engine_link::Turn;
use self::tools::CoordinatorTools;
use crate::agent::{self, Assignment, Host, Numbering, Worktree};
use crate::config::Profile;
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::{text, worker};

/// The first of these that the repository has is given to a fresh thread, up to this size.
const RULES_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const RULES_BYTES: usize = 16 * 1024;

pub async fn turn(turn: Turn, host: Host) -> Outcome {
    let Some(profile) = turn.config.role(Role::Coordinator) else {
        return Outcome::Failed(turn.config.no_role(Role::Coordinator).full());
    };
    let mut assignment = assign(&turn, Role::Coordinator, profile, opening(&turn));
    assignment.message = Some(turn.message.clone());
    assignment.tools = vec![Arc::new(CoordinatorTools::new(turn, host.clone()))];

    match worker::run(assignment, host).await.outcome {
        Outcome::Stuck(why) => {
            Outcome::Stuck(format!("{why}\n/new starts a fresh thread from the plan."))
        }
        outcome => outcome,
    }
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
    }
}

/// What a fresh thread knows: the repository's rules, what the config adds to packets, and the plan.
fn opening(turn: &Turn) -> String {
    let config = &turn.config;
    let settings = &config.settings;
    let worktree = Worktree::new(&turn.launcher.cwd, &settings.archive);
    let rules = RULES_FILES.iter().find_map(|name| {
        let place = worktree.as_ref().ok()?.find(name).ok()?;
        let (rules, _) = agent::read_lines(
            &place.full,
            name,
            1..=usize::MAX,
            Numbering::Bare,
            RULES_BYTES,
        )
        .ok()?;
        Some(format!(
            "The repository's {name}:\n<rules>\n{}\n</rules>",
            rules.trim()
        ))
    });

    let facts = [
        (
            "Checks that every task gets already",
            text::some_of(&settings.verify, 10),
        ),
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

    let parts = [
        rules.unwrap_or_default(),
        facts.join("\n"),
        turn.opening.clone(),
    ];
    parts
        .into_iter()
        .filter(|part| !part.trim().is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
}
