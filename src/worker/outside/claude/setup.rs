//! Starts Claude Code so that it asks before each edit, changing nothing in the user's settings.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::messages::{Control, ControlResult, Frame};
use crate::agent::Halt;
use crate::error::{Context, Result};
use crate::model::lenient;
use crate::plan::outcome::Outcome;
use crate::worker::outside::turn::Turn;
use crate::worker::outside::{program, server};

/// Sub-agents, worktrees and schedules are left out: fanout has the one plan.
const WORKER_TOOLS: &str = "Bash,Read,Grep,Glob,Edit,Write,NotebookEdit,WebFetch,WebSearch,Skill";
const READER_TOOLS: &str = "Read,Grep,Glob";
pub const EDIT_TOOLS: [&str; 3] = ["Edit", "Write", "NotebookEdit"];

#[derive(Serialize)]
struct Settings {
    permissions: Permissions,
}

#[derive(Serialize)]
struct Permissions {
    ask: [&'static str; 3],
    deny: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct McpConfig<'a> {
    mcp_servers: BTreeMap<&'static str, McpServer<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct McpServer<'a> {
    command: &'a str,
    args: &'a [String],
    always_load: bool,
}

/// Whether it came up. It doesn't for a conversation that it no longer has.
pub async fn launch(turn: &mut Turn<'_>, resume: Option<&str>) -> Result<bool, Halt> {
    let command = turn.command("claude")?.args(arguments(turn, resume)?);
    // One retry may refresh a login. Only its last failure has the provider's words, which tell a spending cap from a
    // rate limit, and a longer wait would be hidden from the task's state and from the other workers.
    let command = command.env("CLAUDE_CODE_MAX_RETRIES", "1");
    turn.wire.launch(command).await?;
    // It asks about most compound commands, and doesn't say if a rule of the user's is why. Once a hook has allowed a
    // command, only such rules and its safety checks still ask.
    let hooks = json!({"PreToolUse": [{"matcher": "Bash", "hookCallbackIds": ["command"]}]});
    turn.wire.send(Control::Initialize { hooks }.frame());
    loop {
        match turn.wire.expect().await.map(|frame| lenient::read(&frame)) {
            Ok(Frame::ControlResponse(frame)) => {
                if let ControlResult::Initialize { response } = frame.response
                    && let Some(source) = response.account.pays_with()
                {
                    turn.pays_by_the_call(&format!("it uses {source}")).await?;
                }
                return Ok(true);
            }
            Ok(Frame::Result(_)) => return Ok(false),
            Ok(_) => {}
            Err(Halt::Ended(Outcome::Failed(_))) if resume.is_some() => return Ok(false),
            Err(halt) => return Err(halt),
        }
    }
}

fn arguments(turn: &Turn, resume: Option<&str>) -> Result<Vec<String>> {
    let streaming = "-p --verbose --input-format stream-json --output-format stream-json --include-partial-messages";
    let asking = "--replay-user-messages --permission-mode manual --permission-prompt-tool stdio";
    let fixed = streaming.split(' ').chain(asking.split(' '));
    let mut arguments: Vec<_> = fixed.map(String::from).collect();
    let mut add = |option: &str, value: &str| arguments.extend([option.into(), value.into()]);

    let tools = if turn.writes() {
        WORKER_TOOLS
    } else {
        READER_TOOLS
    };
    add("--tools", tools);
    add("--settings", &json(&settings(turn))?);
    if let Some(bridge) = &turn.tools {
        let server = McpServer {
            command: &bridge.program,
            args: &bridge.args,
            always_load: true,
        };
        let mcp_servers = BTreeMap::from([(server::NAME, server)]);
        add("--mcp-config", &json(&McpConfig { mcp_servers })?);
    }
    add("--append-system-prompt", &turn.instructions()?);
    if let Some(model) = program::model_of(turn.profile) {
        add("--model", model);
    }
    if let Some(effort) = &turn.profile.effort {
        add("--effort", effort);
    }
    if let Some(id) = resume {
        add("--resume", id);
    }

    // The user's own servers may write.
    if !turn.writes() {
        arguments.push("--strict-mcp-config".into());
    }
    Ok(arguments)
}

fn settings(turn: &Turn) -> Settings {
    let mut deny = Vec::new();
    for entry in turn.assignment.archive.entries() {
        let entry = entry.trim_end_matches('/');
        deny.extend([format!("Read(./{entry})"), format!("Read(./{entry}/**)")]);
    }
    // A rule to ask outranks the user's rules to allow, so that every edit is judged.
    let ask = EDIT_TOOLS;
    Settings {
        permissions: Permissions { ask, deny },
    }
}

fn json(settings: &impl Serialize) -> Result<String> {
    serde_json::to_string(settings).context("write Claude Code's settings")
}
