//! The hook that Codex runs before each patch, so that one outside the scope is refused with the reason.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::apply;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::error::Result;
use crate::model::lenient::{self, or_default};
use crate::worker::outside::policy::{PermissionRequest, Policy};
use crate::worker::outside::turn::Turn;

const MAX_EVENT_BYTES: u64 = 32 * 1024 * 1024;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Event {
    tool_input: ToolInput,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct ToolInput {
    /// The patch.
    command: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    hook_specific_output: Verdict,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    hook_event_name: &'static str,
    permission_decision: &'static str,
    permission_decision_reason: String,
}

/// Gives the hook's command.
pub fn open(turn: &Turn) -> Result<String> {
    let policy = turn.policy.clone();
    let serve = move |stream| judge(stream, policy.clone());
    Ok(turn.bridge.open("patches", serve)?.shell_command())
}

pub fn setting(command: &str) -> String {
    let command = toml::Value::from(command);
    format!(
        r#"hooks.PreToolUse=[{{matcher="apply_patch",hooks=[{{type="command",command={command}}}]}}]"#
    )
}

async fn judge(mut stream: UnixStream, policy: Policy) {
    let mut event = Vec::new();
    let _ = (&mut stream)
        .take(MAX_EVENT_BYTES)
        .read_to_end(&mut event)
        .await;
    let event: Value = serde_json::from_slice(&event).unwrap_or_default();
    let event: Event = lenient::read(&event);

    let edit = PermissionRequest::Edit(paths(&event.tool_input.command));
    let Err(why) = policy.judge(edit).await else {
        return;
    };
    let output = Output {
        hook_specific_output: Verdict {
            hook_event_name: "PreToolUse",
            permission_decision: "deny",
            permission_decision_reason: why,
        },
    };
    if let Ok(output) = serde_json::to_vec(&output) {
        let _ = stream.write_all(&output).await;
    }
}

fn paths(patch: &str) -> Vec<String> {
    let heads = [
        "*** Add File:",
        "*** Update File:",
        "*** Delete File:",
        "*** Move to:",
    ];
    let named = patch
        .lines()
        .filter_map(|line| heads.iter().find_map(|head| line.strip_prefix(head)));
    named.map(|path| path.trim().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_patch_names_both_ends_of_a_move_and_nothing_from_its_content() {
        let patch = "*** Begin Patch\n*** Update File: a b\n*** Move to: c\n+*** Add File: d\n*** Delete File: e\n";
        assert_eq!(super::paths(patch), ["a b", "c", "e"]);
    }
}
