//! An ACP agent's tool calls, which arrive in pieces: shown once each, and put to policy when they ask for permission.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_with::apply;

use crate::agent::PaneEvent;
use crate::config::Agent;
use crate::model::lenient::{self, or_default};
use crate::text;
use crate::worker::outside::policy::PermissionRequest;
use crate::worker::outside::turn::Turn;
use crate::worker::outside::{program, server};

const MAX_OPEN: usize = 256;
const OUTPUT_BYTES: usize = 8 * 1024;

/// The arguments, of any of an agent's tools, that are shown or judged.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolInput {
    /// A string, for the agents that are known.
    command: Value,
    /// OpenCode and Kilo give one of these two for a folder outside the worktree.
    parent_dir: Option<String>,
    directories: Option<Vec<IgnoredAny>>,
}

/// What Gemini CLI adds to a call.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct GeminiMeta {
    mcp: McpMeta,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct McpMeta {
    server_name: String,
}

/// The calls that have not ended.
#[derive(Default)]
pub struct Calls(HashMap<ToolCallId, OpenCall>);

struct OpenCall {
    call: ToolCall,
    shown: bool,
}

impl OpenCall {
    fn show_once(&mut self, turn: &Turn) {
        if std::mem::replace(&mut self.shown, true) {
            return;
        }
        let call = &self.call;
        match (call.kind, paths(call).first()) {
            (ToolKind::Execute, _) => {
                let input = input(call);
                turn.show_tool("shell", input.command.as_str().unwrap_or(&call.title));
            }
            (ToolKind::Read, Some(path)) => turn.show_tool("read", path),
            (ToolKind::Edit, Some(path)) => turn.show_tool("edit", path),
            _ => {
                let own_prefix = format!("{}_", server::NAME);
                turn.show_tool(call.title.trim_start_matches(&own_prefix), "");
            }
        }
    }
}

impl Calls {
    pub fn update(&mut self, update: ToolCallUpdate, turn: &Turn) {
        let id = update.tool_call_id.clone();
        let open = self.merge(update);
        // Its arguments are known only once it is under way.
        if open.call.status != ToolCallStatus::Pending {
            open.show_once(turn);
        }

        if let ToolCallStatus::Completed | ToolCallStatus::Failed = open.call.status {
            if open.call.kind == ToolKind::Execute {
                show_output(&open.call, turn);
            }
            self.0.remove(&id);
        }
    }

    pub fn permission(&mut self, update: ToolCallUpdate, turn: &Turn) -> PermissionRequest {
        let gemini = update.meta.as_ref().and_then(|meta| meta.get("gemini-cli"));
        let gemini: GeminiMeta = gemini.map(lenient::read).unwrap_or_default();
        let own_server = gemini.mcp.server_name == server::NAME;
        let open = self.merge(update);
        open.show_once(turn);

        let call = &open.call;
        let input = input(call);
        let paths = paths(call);
        // These two allow reads by default, so that a request for one is the user's own rule speaking.
        let by_rule = matches!(
            program::agent_of(turn.profile),
            Some(Agent::Opencode | Agent::Kilo)
        );
        // Kilo asks about every command that is not on its own short list, such as a project's tests.
        let asks_to_run = program::agent_of(turn.profile) != Some(Agent::Opencode);
        let other_folder = by_rule && (input.parent_dir.is_some() || input.directories.is_some());

        match call.kind {
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move if !paths.is_empty() => {
                PermissionRequest::Edit(paths)
            }
            ToolKind::Read | ToolKind::Search if !by_rule => PermissionRequest::Read(paths),
            ToolKind::Execute if asks_to_run => PermissionRequest::Run,
            ToolKind::Execute => PermissionRequest::Other(format!(
                "run: {}",
                input.command.as_str().unwrap_or(&call.title)
            )),
            ToolKind::Think => PermissionRequest::Own,
            // An edit there is asked for by itself, and the sandbox keeps a command from writing there.
            ToolKind::Other
                if other_folder
                    && (turn.launcher.sandbox.is_confined() || input.command.is_null()) =>
            {
                PermissionRequest::Read(paths)
            }
            ToolKind::Other if !other_folder && (own_server || is_own(call, turn)) => {
                PermissionRequest::Own
            }
            _ => PermissionRequest::Other(match &call.raw_input {
                None | Some(Value::Null) => format!("use: {}", call.title),
                Some(input) => format!("use: {} {input}", call.title),
            }),
        }
    }

    fn merge(&mut self, update: ToolCallUpdate) -> &mut OpenCall {
        if self.0.len() > MAX_OPEN {
            self.0.clear();
        }
        let id = update.tool_call_id;
        let open = self.0.entry(id.clone()).or_insert_with(|| OpenCall {
            call: ToolCall::new(id, ""),
            shown: false,
        });
        open.call.update(update.fields);
        open
    }
}

fn show_output(call: &ToolCall, turn: &Turn) {
    for content in &call.content {
        if let ToolCallContent::Content(content) = content
            && let ContentBlock::Text(output) = &content.content
        {
            let end = text::tail(output.text.trim_end(), OUTPUT_BYTES);
            turn.host.show(PaneEvent::Output(&format!("{end}\n")));
        }
    }
}

fn input(call: &ToolCall) -> ToolInput {
    call.raw_input
        .as_ref()
        .map(lenient::read)
        .unwrap_or_default()
}

fn paths(call: &ToolCall) -> Vec<String> {
    let changed = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Diff(diff) => Some(&diff.path),
        _ => None,
    });
    let all = call
        .locations
        .iter()
        .map(|location| &location.path)
        .chain(changed);
    all.map(|path| path.to_string_lossy().into_owned())
        .collect()
}

/// Agents join a server's name to a tool's in many ways, such as `mcp__fanout__ask` and `fanout/ask`.
fn is_own(call: &ToolCall, turn: &Turn) -> bool {
    let name = call
        .name
        .as_deref()
        .unwrap_or(&call.title)
        .trim_start_matches("mcp")
        .trim_start_matches(['_', '.']);
    let tool = name
        .strip_prefix(server::NAME)
        .map(|rest| rest.trim_start_matches(['_', '/', '.', ':', '-', ' ']));
    turn.tool_names.iter().any(|own| Some(own.as_str()) == tool)
}
