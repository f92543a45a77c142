//! Starts an ACP agent so that it asks before each edit, and opens its session.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    Implementation, InitializeRequest, LoadSessionRequest, McpServer, McpServerStdio,
    NewSessionRequest, SessionId,
};
use serde_json::{Map, Value, json};

use crate::agent::{Halt, PaneEvent};
use crate::config::{Agent, Runner};
use crate::error::{Error, Result};
use crate::json::{list, string};
use crate::process::Command;
use crate::worker::outside::turn::Turn;
use crate::worker::outside::{program, server};

pub struct Opened {
    pub session: SessionId,
    pub resumed: bool,
    pub model: String,
    pub login: Option<String>,
}

pub async fn open(turn: &mut Turn<'_>) -> Result<Opened, Halt> {
    turn.wire.launch(command(turn)?).await?;
    let hello = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(Implementation::new("fanout", env!("CARGO_PKG_VERSION")));
    let agent = turn
        .wire
        .call("initialize", hello)
        .await?
        .map_err(|error| super::failure(&error, None, turn))?;
    if agent["protocolVersion"] != 1 {
        let why = format!(
            "{} speaks version {} of ACP, and fanout version 1",
            turn.name,
            program::brief(&agent["protocolVersion"].to_string())
        );
        return Err(Error::new(why)
            .hint("Use a release of it that speaks version 1.")
            .into());
    }
    let login = agent["authMethods"][0]["description"]
        .as_str()
        .map(String::from);
    let cwd = turn.launcher.cwd.clone();
    let servers = turn
        .tools
        .iter()
        .map(|tools| McpServerStdio::new(server::NAME, &tools.program).args(tools.args.to_vec()));
    let servers: Vec<_> = servers.map(McpServer::Stdio).collect();

    // A session stays tied to its first folder, which may by now be another task's worktree.
    let earlier = turn
        .session
        .get(|memory| memory.id.clone().filter(|_| memory.cwd == cwd));
    let mut loaded = None;
    if let Some(id) = earlier.filter(|_| agent["agentCapabilities"]["loadSession"] == true) {
        let load = LoadSessionRequest::new(id.clone(), &cwd).mcp_servers(servers.clone());
        loaded = turn
            .wire
            .call("session/load", load)
            .await?
            .ok()
            .map(|state| (id, state));
    }
    let resumed = loaded.is_some();
    let (id, state) = match loaded {
        Some(loaded) => loaded,
        None => {
            let new = turn
                .wire
                .call(
                    "session/new",
                    NewSessionRequest::new(cwd).mcp_servers(servers),
                )
                .await?;
            let state = new.map_err(|error| super::failure(&error, login.as_deref(), turn))?;
            (string(&state["sessionId"]).to_owned(), state)
        }
    };

    let wanted = program::model_of(turn.profile);
    let current =
        option(&state, "model").map_or(
            &state["models"]["currentModelId"],
            |option| &option["currentValue"],
        );
    let model = wanted.unwrap_or(string(current)).to_owned();
    let mut state = state;
    // Gemini CLI takes its model as an argument.
    if let Some(model) = wanted.filter(|_| program::agent_of(turn.profile) != Some(Agent::Gemini)) {
        state = choose(&id, &state, "model", model, turn).await?;
    }
    if let Some(effort) = &turn.profile.effort {
        choose(&id, &state, "thought_level", effort, turn).await?;
    }
    Ok(Opened {
        session: id.into(),
        resumed,
        model,
        login,
    })
}

fn option<'a>(state: &'a Value, category: &str) -> Option<&'a Value> {
    list(&state["configOptions"])
        .iter()
        .find(|option| option["category"] == category)
}

/// Gives the options as they then stand, since they depend on each other.
async fn choose(
    session: &str,
    state: &Value,
    category: &str,
    value: &str,
    turn: &mut Turn<'_>,
) -> Result<Value, Halt> {
    let Some(option) = option(state, category) else {
        turn.host.show(PaneEvent::Notice(&program::brief(&format!(
            "{} has no setting that takes {value}",
            turn.name
        ))));
        return Ok(state.clone());
    };
    let params = json!({"sessionId": session, "configId": option["id"], "value": value});
    turn.wire
        .call("session/set_config_option", params)
        .await?
        .map_err(|error| {
            let offered = crate::text::some_of(
                list(&option["options"])
                    .iter()
                    .map(|choice| string(&choice["value"])),
                10,
            );
            let why = program::brief(&format!(
                "{} refused {value}: {}",
                turn.name,
                string(&error["message"])
            ));
            Error::new(why)
                .hint(format!(
                    "Mend [profile.{}]; it offers: {offered}.",
                    turn.profile.name
                ))
                .into()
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
            let rules = permissions(turn.launcher.env.get(&variable), turn.writes());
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
fn permissions(users: Option<&str>, writes: bool) -> String {
    let mut rules: Map<String, Value> = users
        .and_then(|rules| serde_json::from_str(rules).ok())
        .unwrap_or_default();
    rules.extend(["task", "question", "suggest"].map(|tool| (tool.into(), "deny".into())));
    if writes {
        rules.insert("edit".into(), json!({"*": "ask"}));
    } else {
        rules.extend(["edit", "bash"].map(|tool| (tool.into(), "deny".into())));
    }
    Value::Object(rules).to_string()
}
