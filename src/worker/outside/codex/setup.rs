//! Starts Codex and opens its thread, changing nothing in the user's Codex config or login.

use serde_json::{Map, Value, json};

use super::hook;
use crate::agent::{Halt, PaneEvent};
use crate::config::{Agent, Billing};
use crate::error::Error;
use crate::json::{list, string};
use crate::process::sandbox;
use crate::worker::outside::turn::Turn;
use crate::worker::outside::{program, server};

/// `consult` waits for another model.
const TOOL_SECONDS: u64 = 3600;

/// The thread, and whether it is the earlier one.
pub async fn open(turn: &mut Turn<'_>) -> Result<(Value, bool), Halt> {
    let hook = turn.writes().then(|| hook::open(turn)).transpose()?;
    let settings: Vec<_> = hook.iter().map(|command| hook::setting(command)).collect();
    launch(turn, &settings).await?;
    log_in(turn, settings).await?;

    let mut config = Map::new();
    if let Some(tools) = &turn.tools {
        let server = json!({
            "command": tools.program,
            "args": tools.args,
            "required": true,
            "default_tools_approval_mode": "approve",
            "omit_tools_from": ["deferred"],
            "tool_timeout_sec": TOOL_SECONDS,
        });
        config.insert(format!("mcp_servers.{}", server::NAME), server);
    }
    if let Some(command) = hook {
        config.insert(
            "sandbox_workspace_write.writable_roots".into(),
            writable_folders(turn).into(),
        );
        // The user's checkout may be there.
        config.insert(
            "sandbox_workspace_write.exclude_slash_tmp".into(),
            true.into(),
        );
        let listed = turn
            .wire
            .call("hooks/list", json!({}))
            .await?
            .unwrap_or_default();
        match list(&listed["data"][0]["hooks"])
            .iter()
            .find(|hook| hook["command"] == command.as_str())
        {
            // This trusts fanout's own hook alone, for this process.
            Some(own) => drop(config.insert(
                "hooks.state".into(),
                json!({string(&own["key"]): {"trusted_hash": own["currentHash"]}}),
            )),
            None => turn.host.show(PaneEvent::Notice(
                "Codex runs no hooks, so only the gate holds its edits to the scope",
            )),
        }
    }
    let params = json!({
        "model": program::model_of(turn.profile),
        "sandbox": if turn.writes() { "workspace-write" } else { "read-only" },
        "approvalPolicy": if turn.writes() { "on-request" } else { "never" },
        "approvalsReviewer": "user",
        "developerInstructions": turn.instructions()?,
        "config": config,
    });
    if let Some(id) = turn.session.get(|memory| memory.id.clone()) {
        let mut params = params.clone();
        (params["threadId"], params["excludeTurns"]) = (id.into(), true.into());
        params["cwd"] = turn.launcher.cwd.to_string_lossy().into();
        if let Ok(thread) = turn.wire.call("thread/resume", params).await? {
            return Ok((thread, true));
        }
    }
    // It starts in its process's folder. Naming that would mark the repository as trusted in the user's config.
    Ok((require(turn, "thread/start", params).await?, false))
}

async fn launch(turn: &mut Turn<'_>, settings: &[String]) -> Result<(), Halt> {
    let command = turn
        .command("codex")?
        .confine(crate::process::SandboxPolicy::Unconfined)
        .args(["app-server"]);
    turn.wire
        .launch(command.args(settings.iter().flat_map(|setting| ["-c", setting])))
        .await?;
    require(
        turn,
        "initialize",
        json!({"clientInfo": {"name": "fanout", "version": env!("CARGO_PKG_VERSION")}}),
    )
    .await?;
    turn.wire.notify("initialized", json!({}));
    Ok(())
}

/// The app server reads no key from its environment, so one that has no login is given the key, to hold in memory.
async fn log_in(turn: &mut Turn<'_>, mut settings: Vec<String>) -> Result<(), Halt> {
    let account = turn
        .wire
        .call("account/read", json!({}))
        .await?
        .unwrap_or_default();
    if account["account"]["type"] == "apiKey" && turn.profile.billing == Billing::Subscription {
        turn.host.show(PaneEvent::Notice(
            "Codex is logged in with an API key; set billing = \"api\" to count its dollars",
        ));
    }
    if account["requiresOpenaiAuth"] != true || !account["account"].is_null() {
        return Ok(());
    }
    let key = Agent::Codex
        .api_keys()
        .iter()
        .rev()
        .find_map(|name| turn.launcher.env.get(name))
        .map(String::from);
    let key = key.ok_or_else(|| program::not_logged_in(turn.profile, "it has no account", None))?;
    settings.push(r#"cli_auth_credentials_store="ephemeral""#.into());
    launch(turn, &settings).await?;
    require(
        turn,
        "account/login/start",
        json!({"type": "apiKey", "apiKey": key}),
    )
    .await
    .map(drop)
}

async fn require(turn: &mut Turn<'_>, method: &str, params: Value) -> Result<Value, Halt> {
    turn.wire.call(method, params).await?.map_err(|error| {
        let said = program::brief(string(&error["message"]));
        Error::new(format!("Codex refused {method}: {said}"))
            .hint("Check it with `fanout doctor`.")
            .into()
    })
}

/// What fanout's own sandbox would allow. A file or a device among them would stop Codex's from starting.
fn writable_folders(turn: &Turn) -> Vec<String> {
    let usual = || {
        let paths = [
            sandbox::usual_writable(&turn.launcher.env),
            turn.assignment.config.sandbox.writable.clone(),
        ];
        paths
            .iter()
            .flatten()
            .flat_map(|path| sandbox::around(path, &turn.launcher.guarded))
            .collect()
    };
    let paths = turn
        .launcher
        .sandbox
        .writable()
        .map_or_else(usual, <[_]>::to_vec);
    let folders = paths
        .iter()
        .filter(|path| path.is_dir() && !path.starts_with("/dev") && **path != turn.launcher.cwd);
    folders
        .filter_map(|path| path.to_str().map(String::from))
        .collect()
}
