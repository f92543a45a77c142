//! An ACP agent's tool calls, which arrive in pieces: shown once each, and put to policy as wishes.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde_json::Value;

use crate::agent::PaneEvent;
use crate::config::Agent;
use crate::text;
use crate::worker::outside::policy::PermissionRequest;
use crate::worker::outside::turn::Turn;
use crate::worker::outside::{program, server};

const MAX_OPEN: usize = 256;

/// The calls that have not ended, and whether each has been shown.
#[derive(Default)]
pub struct Calls(HashMap<ToolCallId, (ToolCall, bool)>);

impl Calls {
    pub fn update(&mut self, update: ToolCallUpdate, turn: &Turn) {
        let id = update.tool_call_id.clone();
        // Its arguments are known only once it is under way.
        let call = self.merge(update, |call| call.status != ToolCallStatus::Pending, turn);
        if matches!(
            call.status,
            ToolCallStatus::Completed | ToolCallStatus::Failed
        ) {
            for content in call
                .content
                .iter()
                .filter(|_| call.kind == ToolKind::Execute)
            {
                if let ToolCallContent::Content(content) = content
                    && let ContentBlock::Text(output) = &content.content
                {
                    turn.host.show(PaneEvent::Output(&format!(
                        "{}\n",
                        text::tail(output.text.trim_end(), 8 * 1024)
                    )));
                }
            }
            self.0.remove(&id);
        }
    }

    pub fn permission(&mut self, update: ToolCallUpdate, turn: &Turn) -> PermissionRequest {
        let own_server = update
            .meta
            .as_ref()
            .and_then(|meta| meta.get("gemini-cli"))
            .is_some_and(|meta| meta["mcp"]["server_name"] == server::NAME);
        let call = self.merge(update, |_| true, turn);
        let (input, paths) = (call.raw_input.as_ref().unwrap_or(&Value::Null), paths(call));
        // These two allow reads by default, so that a request for one is the user's own rule speaking.
        let by_rule = matches!(
            program::agent_of(turn.profile),
            Some(Agent::Opencode | Agent::Kilo)
        );
        // Kilo asks about every command that is not on its own short list, such as a project's tests.
        let asks_to_run = program::agent_of(turn.profile) != Some(Agent::Opencode);
        let other_folder =
            by_rule && (input["parentDir"].is_string() || input["directories"].is_array());
        match call.kind {
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move if !paths.is_empty() => {
                PermissionRequest::Edit(paths)
            }
            ToolKind::Read | ToolKind::Search if !by_rule => PermissionRequest::Read(paths),
            ToolKind::Execute if asks_to_run => PermissionRequest::Run,
            ToolKind::Execute => PermissionRequest::Other(format!(
                "run: {}",
                input["command"].as_str().unwrap_or(&call.title)
            )),
            ToolKind::Think => PermissionRequest::Own,
            // An edit there is asked for by itself, and the sandbox keeps a command from writing there.
            ToolKind::Other
                if other_folder
                    && (turn.launcher.sandbox.is_confined() || input["command"].is_null()) =>
            {
                PermissionRequest::Read(paths)
            }
            ToolKind::Other if !other_folder && (own_server || is_own(call, turn)) => {
                PermissionRequest::Own
            }
            _ if input.is_null() => PermissionRequest::Other(format!("use: {}", call.title)),
            _ => PermissionRequest::Other(format!("use: {} {input}", call.title)),
        }
    }

    fn merge(
        &mut self,
        update: ToolCallUpdate,
        ready: impl Fn(&ToolCall) -> bool,
        turn: &Turn,
    ) -> &ToolCall {
        if self.0.len() > MAX_OPEN {
            self.0.clear();
        }
        let id = update.tool_call_id;
        let (call, shown) = self
            .0
            .entry(id.clone())
            .or_insert_with(|| (ToolCall::new(id, ""), false));
        call.update(update.fields);
        if ready(call) && !std::mem::replace(shown, true) {
            let command = call
                .raw_input
                .as_ref()
                .and_then(|input| input["command"].as_str());
            match (call.kind, paths(call).first()) {
                (ToolKind::Execute, _) => turn.show_tool("shell", command.unwrap_or(&call.title)),
                (ToolKind::Read, Some(path)) => turn.show_tool("read", path),
                (ToolKind::Edit, Some(path)) => turn.show_tool("edit", path),
                _ => turn.show_tool(
                    call.title.trim_start_matches(&format!("{}_", server::NAME)),
                    "",
                ),
            }
        }
        call
    }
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
