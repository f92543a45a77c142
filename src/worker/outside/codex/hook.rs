//! The hook that Codex runs before each patch, so that one outside the scope is refused with the reason.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::error::Result;
use crate::json::string;
use crate::worker::outside::policy::{PermissionRequest, Policy};
use crate::worker::outside::turn::Turn;

const MAX_EVENT_BYTES: u64 = 32 * 1024 * 1024;

/// Gives the hook's command.
pub fn open(turn: &mut Turn) -> Result<String> {
    let policy = turn.policy.clone();
    Ok(turn
        .bridge
        .open("patches", move |stream| judge(stream, policy.clone()))?
        .shell_command())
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
    if let Err(why) = policy
        .judge(PermissionRequest::Edit(paths(string(
            &event["tool_input"]["command"],
        ))))
        .await
    {
        let verdict = json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why});
        let _ = stream
            .write_all(
                json!({"hookSpecificOutput": verdict})
                    .to_string()
                    .as_bytes(),
            )
            .await;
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
