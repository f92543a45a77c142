//! How a person opens a worker's agent on their own terminal, in the conversation that it had.

use std::path::Path;

use super::program;
use super::session::Session;
use crate::config::{Agent, Billing, Profile};
use crate::error::Result;
use crate::process::Env;

pub struct Takeover {
    pub words: Vec<String>,
    pub env: Env,
    /// What the person should know of the conversation.
    pub caveat: Option<String>,
}

/// `None` if the profile has no agent that a person can talk to. `env` has no key, and `keys` has them all.
pub fn prepare(
    profile: &Profile,
    conversation: &Path,
    worktree: &Path,
    env: Env,
    keys: &Env,
) -> Result<Option<Takeover>> {
    let Some(agent) = program::agent_of(profile) else {
        return Ok(None);
    };
    let name = program::name(profile);
    let (id, folder) = Session::load(conversation, &name).get(|it| (it.id.clone(), it.cwd.clone()));
    let has_moved = folder != worktree;
    // The others stay tied to their first folder, which may by now be another task's worktree.
    let id = id.filter(|_| !has_moved || matches!(agent, Agent::Claude | Agent::Codex));

    let program = program::locate(agent.program(), &env)?;
    let mut words = vec![program.display().to_string()];
    if let Some(id) = &id {
        let flag = match agent {
            Agent::Claude | Agent::Gemini => "--resume",
            Agent::Codex => "resume",
            Agent::Opencode | Agent::Kilo => "--session",
        };
        words.extend([flag.into(), id.clone()]);
    }
    if agent == Agent::Codex {
        words.extend(["--cd".into(), worktree.display().to_string()]);
    }
    if let Some(model) = program::model_of(profile) {
        words.extend(["--model".into(), model.into()]);
    }

    // It pays as its worker did.
    let mut given = program::login_tokens(profile);
    if profile.billing == Billing::Api {
        given.extend(agent.api_keys().into_iter().map(String::from));
        if agent == Agent::Codex {
            given.extend(program::codex_provider_keys(keys));
        }
    }
    let env = program::with_keys(env, given, keys);

    let caveat = match id {
        None => Some(format!(
            "{name} starts a fresh conversation, as it can't continue the worker's here."
        )),
        Some(_) if has_moved => Some(format!(
            "The conversation began in {}. Tell {name} that the work is in its current folder now.",
            folder.display()
        )),
        Some(_) => None,
    };
    Ok(Some(Takeover {
        words,
        env: env.without(["CLAUDECODE"]),
        caveat,
    }))
}
