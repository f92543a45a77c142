//! Starts an ACP agent so that it asks before each edit, and opens its session.

use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    Implementation, InitializeRequest, LoadSessionRequest, McpServer, McpServerStdio,
    NewSessionRequest, SessionId,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::messages::{Category, Greeting, SessionState};
use crate::agent::{Halt, PaneEvent};
use crate::config::{Agent, Runner};
use crate::error::{Error, Result};
use crate::process::Command;
use crate::text;
use crate::worker::outside::turn::{Start, Turn};
use crate::worker::outside::{program, server};

const MOST_STARTS: u64 = 5;

pub struct Opened {
    pub session: SessionId,
    pub start: Start,
    pub model: String,
    pub login: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SetOption<'a> {
    session_id: &'a str,
    config_id: &'a str,
    value: &'a str,
}

/// OpenCode and Kilo make or upgrade one database as they start, and all but one crash if several do so at once. They
/// may be other engines' or the user's own, so no lock would help. A start costs nothing, and is made again.
pub async fn open(turn: &mut Turn<'_>) -> Result<Opened, Halt> {
    let shares_a_database = matches!(
        program::agent_of(turn.profile),
        Some(Agent::Opencode | Agent::Kilo)
    );
    let mut starts = 1;
    loop {
        let command = command(turn)?;
        turn.wire.launch(command).await?;
        match open_session(turn).await {
            Err(_) if shares_a_database && turn.wire.is_closed() && starts < MOST_STARTS => {}
            opened => return opened,
        }
        tokio::time::sleep(Duration::from_millis(starts * fastrand::u64(50..250))).await;
        starts += 1;
    }
}

async fn open_session(turn: &mut Turn<'_>) -> Result<Opened, Halt> {
    let greeting = greet(turn).await?;
    let first_method = greeting.auth_methods.first();
    let login = first_method.and_then(|method| method.description.clone());

    let mut loaded = None;
    if greeting.agent_capabilities.load_session {
        loaded = load_session(turn).await?;
    }
    let (mut state, start) = match loaded {
        Some(state) => (state, Start::Resumed),
        None => (new_session(login.as_deref(), turn).await?, Start::Fresh),
    };
    let id = state.session_id.clone();

    let wanted = program::model_of(turn.profile);
    let model = wanted.unwrap_or(state.model()).to_owned();
    // Gemini CLI takes its model as an argument.
    if let Some(model) = wanted
        && program::agent_of(turn.profile) != Some(Agent::Gemini)
    {
        state = choose(&id, state, Category::Model, model, turn).await?;
    }
    if let Some(effort) = &turn.profile.effort {
        choose(&id, state, Category::ThoughtLevel, effort, turn).await?;
    }
    Ok(Opened {
        session: id.into(),
        start,
        model,
        login,
    })
}

async fn greet(turn: &mut Turn<'_>) -> Result<Greeting, Halt> {
    let hello = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(Implementation::new("fanout", env!("CARGO_PKG_VERSION")));
    let greeting = turn.wire.call("initialize", hello).await?;
    let greeting: Greeting = greeting.map_err(|error| super::failure(&error, None, turn))?;
    if greeting.protocol_version != 1 {
        let why = format!(
            "{} speaks version {} of ACP, and fanout version 1",
            turn.name,
            program::shorten(&greeting.protocol_version.to_string())
        );
        let error = Error::new(why).hint("Use a release of it that speaks version 1.");
        return Err(error.into());
    }
    Ok(greeting)
}

/// The earlier session, if there is one and the agent still has it.
async fn load_session(turn: &mut Turn<'_>) -> Result<Option<SessionState>, Halt> {
    let cwd = turn.launcher.cwd.clone();
    let Some(session_id) = turn.session.get(|memory| memory.id.clone()) else {
        return Ok(None);
    };
    // A session stays tied to its first folder, which may by now be another task's worktree.
    if turn.session.get(|memory| memory.cwd != cwd) {
        return Ok(None);
    }

    let load = LoadSessionRequest::new(session_id.clone(), cwd).mcp_servers(servers(turn));
    let Ok(mut state) = turn.wire.call::<SessionState>("session/load", load).await? else {
        return Ok(None);
    };
    state.session_id = session_id;
    Ok(Some(state))
}

async fn new_session(login: Option<&str>, turn: &mut Turn<'_>) -> Result<SessionState, Halt> {
    let new = NewSessionRequest::new(turn.launcher.cwd.clone()).mcp_servers(servers(turn));
    let state = turn.wire.call("session/new", new).await?;
    state.map_err(|error| super::failure(&error, login, turn))
}

fn servers(turn: &Turn) -> Vec<McpServer> {
    let Some(tools) = &turn.tools else {
        return Vec::new();
    };
    let server = McpServerStdio::new(server::NAME, &tools.program).args(tools.args.to_vec());
    vec![McpServer::Stdio(server)]
}

/// Gives the options as they then stand, since they depend on each other.
async fn choose(
    session_id: &str,
    state: SessionState,
    category: Category,
    value: &str,
    turn: &mut Turn<'_>,
) -> Result<SessionState, Halt> {
    let Some(option) = state.option(category) else {
        let notice = format!("{} has no setting that takes {value}", turn.name);
        turn.host
            .show(PaneEvent::Notice(&program::shorten(&notice)));
        return Ok(state);
    };

    let params = SetOption {
        session_id,
        config_id: &option.id,
        value,
    };
    let changed = turn.wire.call("session/set_config_option", params).await?;
    changed.map_err(|error| {
        let why = program::shorten(&format!("{} refused {value}: {}", turn.name, error.message));
        let offered = text::some_of(option.options.iter().map(|choice| &choice.value), 10);
        let profile = &turn.profile.name;
        let hint = format!("Mend [profile.{profile}]; it offers: {offered}.");
        Error::new(why).hint(hint).into()
    })
}

fn command(turn: &Turn) -> Result<Command> {
    Ok(match &turn.profile.runner {
        Runner::Agent {
            agent: Agent::Gemini,
            model,
        } => {
            let command = turn
                .command("gemini")?
                .args(["--acp", "--approval-mode", "default"]);
            // It starts no MCP server in a folder that it has not been told to trust, as every new worktree is.
            command
                .args(model.iter().flat_map(|model| ["--model", model]))
                .env("GEMINI_CLI_TRUST_WORKSPACE", "true")
        }
        Runner::Agent { agent, .. } => {
            let variable = format!("{}_PERMISSION", agent.program().to_uppercase());
            let rules = permissions(&variable, turn);
            turn.command(agent.program())?
                .args(["acp"])
                .env(variable, rules)
        }
        Runner::Acp(words) if !words.is_empty() => turn.command(&words[0])?.args(&words[1..]),
        _ => {
            return Err(Error::new(format!(
                "profile {} names no agent",
                turn.profile.name
            )));
        }
    })
}

/// For OpenCode and Kilo, on top of the user's own. Sub-agents would go unmetered, and ACP can't carry their questions.
fn permissions(variable: &str, turn: &Turn) -> String {
    let users = turn.launcher.env.get(variable);
    let mut rules: Map<String, Value> = users
        .and_then(|rules| serde_json::from_str(rules).ok())
        .unwrap_or_default();
    rules.extend(["task", "question", "suggest"].map(|tool| (tool.into(), "deny".into())));
    if turn.writes() {
        rules.insert("edit".into(), json!({"*": "ask"}));
    } else {
        rules.extend(["edit", "bash"].map(|tool| (tool.into(), "deny".into())));
    }
    Value::Object(rules).to_string()
}
