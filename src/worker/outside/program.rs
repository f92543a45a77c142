//! What differs between the agents outside their protocols: versions, logins, keys and the folders they write.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::agent::Assignment;
use crate::config::{Agent, Billing, Profile, Runner};
use crate::error::{Error, Result};
use crate::process::{Command, Env, Launcher};
use crate::text;

const VERSION_LIMIT: Duration = Duration::from_secs(60);
/// These say where an agent keeps its login, and which server it calls.
const LOGIN_PLACES: [&str; 9] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "ANTHROPIC_BASE_URL",
    "OPENAI_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    pub found: String,
    pub oldest_supported: &'static str,
    pub supported: bool,
}

/// What holds the agent's writes, given whether fanout's sandbox is in force.
pub fn confinement(profile: &Profile, sandboxed: bool, is_strict: bool) -> &'static str {
    match profile.runner {
        Runner::Agent { .. } | Runner::Acp(_) if sandboxed && is_strict => {
            "confined by fanout's strict sandbox, with its own folders and API open"
        }
        _ if sandboxed && is_strict => "confined by fanout's strict sandbox",
        Runner::Agent {
            agent: Agent::Codex,
            ..
        } => "confined by Codex's own sandbox",
        _ if !sandboxed => "not confined",
        Runner::Agent { .. } | Runner::Acp(_) => {
            "confined by fanout's sandbox, with its own folders writable"
        }
        Runner::Model { .. } | Runner::Command(_) => "confined by fanout's sandbox",
    }
}

pub async fn version(agent: Agent, env: &Env) -> Result<Version> {
    let program = agent.program();
    let command =
        Command::new(locate(program, env)?, Path::new("/"), env.clone()).args(["--version"]);
    let finished = command
        .limit(VERSION_LIMIT)
        .run(&CancellationToken::new(), |_| {})
        .await?;
    if finished.ok()
        && let Some(version) = judge_version(&finished.output, oldest_supported(agent))
    {
        return Ok(version);
    }
    let said = text::one_line(text::tail(&finished.output, 300));
    let error = Error::new(format!("`{program} --version` gave no version: {said}"));
    Err(error.hint(format!("Reinstall {program}.")))
}

/// The first release of the series that the tests run. An earlier Claude Code starts its total cost again on resuming,
/// so a resumed turn would be charged too little.
fn oldest_supported(agent: Agent) -> &'static str {
    match agent {
        Agent::Claude => "2.1.277",
        Agent::Codex => "0.177.0",
        Agent::Opencode => "1.19.0",
        Agent::Kilo => "7.7.0",
        Agent::Gemini => "0.72.0",
    }
}

fn judge_version(output: &str, oldest_supported: &'static str) -> Option<Version> {
    let numbers = |word: &str| -> Option<[u64; 3]> {
        let mut parts = word.split(['.', '-', '+']).map(|part| part.parse().ok());
        Some([parts.next()??, parts.next()??, parts.next()??])
    };
    let output = text::plain(output);
    // Warnings come first, and may hold other programs' versions.
    let mut words = output
        .lines()
        .rev()
        .flat_map(str::split_whitespace)
        .map(|word| word.trim_start_matches('v'));
    let found = words.find(|word| numbers(word).is_some())?;
    Some(Version {
        found: text::clip(found, 60),
        oldest_supported,
        supported: numbers(found) >= numbers(oldest_supported),
    })
}

pub fn locate(program: &str, env: &Env) -> Result<PathBuf> {
    let found = if program.contains('/') {
        Some(program.into())
    } else {
        env.which(program)
    };
    found.ok_or_else(|| {
        Error::new(format!("{} is not on PATH", text::visible(program)))
            .hint("Install it, or use another profile.")
    })
}

pub fn agent_of(profile: &Profile) -> Option<Agent> {
    match profile.runner {
        Runner::Agent { agent, .. } => Some(agent),
        _ => None,
    }
}

pub fn model_of(profile: &Profile) -> Option<&str> {
    match &profile.runner {
        Runner::Agent { model, .. } => model.as_deref(),
        _ => None,
    }
}

/// Its name in messages.
pub fn name(profile: &Profile) -> String {
    match (agent_of(profile), &profile.runner) {
        (Some(Agent::Claude), _) => "Claude Code".into(),
        (Some(Agent::Codex), _) => "Codex".into(),
        (Some(Agent::Opencode), _) => "OpenCode".into(),
        (Some(Agent::Kilo), _) => "Kilo".into(),
        (Some(Agent::Gemini), _) => "Gemini CLI".into(),
        (None, Runner::Acp(words)) => text::clip(&text::visible(&words.join(" ")), 60),
        (None, _) => format!("The command of profile {}", profile.name),
    }
}

/// An agent's words, fit for a task's reason.
pub fn shorten(said: &str) -> String {
    text::clip(&text::one_line(said), 400)
}

/// The assignment's launcher with the agent's own keys, and its own folders writable.
pub fn launcher(assignment: &Assignment) -> Launcher {
    let profile = &assignment.profile;
    let api_keys = api_keys(assignment);
    let mut launcher = assignment.launcher.clone();
    // Claude Code sets CLAUDECODE for its commands, one of which may have been fanout.
    launcher.env = launcher.env.without(&api_keys).without(["CLAUDECODE"]);

    let mut given = login_tokens(profile);
    if profile.billing == Billing::Api {
        given.extend(api_keys);
    }
    launcher.env = with_keys(launcher.env, given, &assignment.keys);

    if !launcher.sandbox.is_confined() {
        return launcher;
    }
    let folders = own_folders(profile, &launcher);
    super::access::grant(&mut launcher, assignment, &folders);
    launcher.allow(folders)
}

/// `env`, with each of these variables that `keys` has.
pub fn with_keys(mut env: Env, names: Vec<String>, keys: &Env) -> Env {
    for name in names {
        if let Some(key) = keys.get(&name) {
            env = env.with(name, key);
        }
    }
    env
}

/// The variables that decide whose account the agent works on.
pub fn account_variables(assignment: &Assignment) -> Vec<String> {
    let mut names = api_keys(assignment);
    names.extend(login_tokens(&assignment.profile));
    names.extend(LOGIN_PLACES.map(String::from));
    names
}

/// The variables that may hold a key with which the agent pays by the call.
fn api_keys(assignment: &Assignment) -> Vec<String> {
    let known = assignment.config.key_names();
    // Which provider any other program uses can't be known.
    let Some(agent) = agent_of(&assignment.profile) else {
        return known;
    };
    let mut names: Vec<_> = agent.api_keys().into_iter().map(String::from).collect();
    if agent == Agent::Codex {
        let others = codex_provider_keys(&assignment.keys);
        names.extend(others.into_iter().filter(|name| known.contains(name)));
    }
    names
}

/// The variables that may hold a subscription's login.
pub fn login_tokens(profile: &Profile) -> Vec<String> {
    let agents = match agent_of(profile) {
        Some(agent) => vec![agent],
        None => Agent::ALL.into(),
    };
    let names = agents.into_iter().filter_map(Agent::login_token);
    names.map(String::from).collect()
}

/// The variables that the user's Codex config names as the keys of other providers.
pub fn codex_provider_keys(env: &Env) -> Vec<String> {
    let folder = env
        .get("CODEX_HOME")
        .map_or_else(|| env.home().join(".codex"), PathBuf::from);
    let config = std::fs::read_to_string(folder.join("config.toml")).unwrap_or_default();
    let config: toml::Table = config.parse().unwrap_or_default();
    let providers = config
        .get("model_providers")
        .and_then(toml::Value::as_table)
        .into_iter()
        .flatten();
    providers
        .filter_map(|(_, provider)| Some(provider.get("env_key")?.as_str()?.to_owned()))
        .collect()
}

/// Where it keeps conversations and logins. A refreshed login replaces its file, so whole folders are needed.
fn own_folders(profile: &Profile, launcher: &Launcher) -> Vec<PathBuf> {
    let env = &launcher.env;
    let home = env.home();
    let cache = env.xdg("XDG_CACHE_HOME", ".cache");
    let state = env.xdg("XDG_STATE_HOME", ".local/state");
    let bases = [
        env.xdg("XDG_CONFIG_HOME", ".config"),
        env.xdg("XDG_DATA_HOME", ".local/share"),
        cache.clone(),
        state.clone(),
    ];
    let usual = |name: &str| bases.iter().map(|base| base.join(name)).collect::<Vec<_>>();
    let moved = |variable: &str| env.get(variable).map(PathBuf::from);
    let mut folders = match (agent_of(profile), &profile.runner) {
        (Some(Agent::Claude), _) => {
            vec![
                moved("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude")),
                cache.join("claude-cli-nodejs"),
            ]
        }
        (Some(Agent::Codex), _) if launcher.is_strict() => {
            vec![moved("CODEX_HOME").unwrap_or(home.join(".codex"))]
        }
        (Some(Agent::Opencode), _) => usual("opencode"),
        (Some(Agent::Kilo), _) => [usual("kilo"), vec![state.join("kilo-sandbox-policy")]].concat(),
        (Some(Agent::Gemini), _) => vec![
            moved("GEMINI_CLI_HOME")
                .unwrap_or(home.clone())
                .join(".gemini"),
        ],
        (None, Runner::Acp(words)) => {
            let name = words
                .first()
                .and_then(|word| Path::new(word).file_name()?.to_str());
            return name.map_or_else(Vec::new, |name| {
                [usual(name), vec![home.join(format!(".{name}"))]].concat()
            });
        }
        _ => Vec::new(),
    };

    // A sandbox rule needs a path that exists.
    folders.retain(|folder| std::fs::create_dir_all(folder).is_ok());
    if agent_of(profile) == Some(Agent::Claude) {
        folders.push(home.join(".claude.json"));
    }
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number_in_each_agents_wording() {
        let judge = |output| {
            judge_version(output, "0.177.0").map(|version| (version.found, version.supported))
        };
        assert_eq!(
            judge("2.1.358 (Claude Code)\n"),
            Some(("2.1.358".into(), true))
        );
        assert_eq!(
            judge("node v18.0.1 is old\ncodex-cli 0.98.0\n"),
            Some(("0.98.0".into(), false))
        );
        assert_eq!(
            judge("v0.177.0-alpha.2"),
            Some(("0.177.0-alpha.2".into(), true))
        );
        assert_eq!(judge("usage: codex 1.2"), None);
    }
}
