//! Starts Codex and opens its thread, changing nothing in the user's Codex config or login.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::hook;
use super::messages::Empty;
use crate::agent::{Halt, PaneEvent};
use crate::config::Agent;
use crate::error::Error;
use crate::model::lenient::{List, OrDefault, or_default};
use crate::process::{SandboxPolicy, sandbox};
use crate::worker::outside::turn::{Start, Turn};
use crate::worker::outside::{program, refusals, server};

/// `consult` waits for another model.
const TOOL_SECONDS: u64 = 3600;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Initialize {
    client_info: ClientInfo,
}

#[derive(Serialize)]
struct ClientInfo {
    name: &'static str,
    version: &'static str,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AccountState {
    account: Option<OrDefault<Account>>,
    requires_openai_auth: bool,
}

#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Account {
    Chatgpt,
    /// An API key, or a cloud's credentials.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "apiKey", rename_all = "camelCase")]
struct LogIn {
    api_key: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct HookList {
    data: List<FolderHooks>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct FolderHooks {
    hooks: List<ListedHook>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedHook {
    key: String,
    command: String,
    current_hash: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StartThread<'a> {
    model: Option<&'a str>,
    sandbox: &'static str,
    approval_policy: &'static str,
    approvals_reviewer: &'static str,
    developer_instructions: String,
    config: Overrides,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResumeThread<'a> {
    #[serde(flatten)]
    settings: &'a StartThread<'a>,
    thread_id: String,
    exclude_turns: bool,
    cwd: String,
}

/// Settings for this thread alone, by their dotted paths in Codex's config.
#[derive(Default, Serialize)]
struct Overrides {
    #[serde(flatten)]
    mcp_servers: BTreeMap<String, McpServer>,
    #[serde(flatten)]
    writing: Option<Writing>,
}

#[derive(Serialize)]
struct McpServer {
    command: String,
    args: [String; 2],
    required: bool,
    default_tools_approval_mode: &'static str,
    omit_tools_from: [&'static str; 1],
    tool_timeout_sec: u64,
}

#[derive(Serialize)]
struct Writing {
    #[serde(rename = "sandbox_workspace_write.writable_roots")]
    writable_roots: Vec<String>,
    #[serde(rename = "sandbox_workspace_write.exclude_slash_tmp")]
    exclude_slash_tmp: bool,
    #[serde(rename = "hooks.state", skip_serializing_if = "BTreeMap::is_empty")]
    hooks: BTreeMap<String, HookState>,
}

#[derive(Serialize)]
struct HookState {
    trusted_hash: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Opened {
    pub thread: Thread,
    pub model: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Thread {
    pub id: String,
}

pub async fn open(turn: &mut Turn<'_>) -> Result<(Opened, Start), Halt> {
    let hook = if turn.writes() {
        Some(hook::open(turn)?)
    } else {
        None
    };
    let settings: Vec<_> = hook.iter().map(|command| hook::setting(command)).collect();
    launch(turn, &settings).await?;
    log_in(turn, settings).await?;

    let mut params = StartThread {
        model: program::model_of(turn.profile),
        sandbox: "read-only",
        approval_policy: "never",
        approvals_reviewer: "user",
        developer_instructions: turn.instructions()?,
        config: Overrides::default(),
    };
    if let Some(tools) = &turn.tools {
        let server = McpServer {
            command: tools.program.clone(),
            args: tools.args.clone(),
            required: true,
            default_tools_approval_mode: "approve",
            omit_tools_from: ["deferred"],
            tool_timeout_sec: TOOL_SECONDS,
        };
        let path = format!("mcp_servers.{}", server::NAME);
        params.config.mcp_servers.insert(path, server);
    }
    if let Some(command) = hook {
        params.sandbox = "workspace-write";
        params.approval_policy = "on-request";
        params.config.writing = Some(Writing {
            writable_roots: writable_folders(turn),
            // The user's checkout may be there.
            exclude_slash_tmp: true,
            hooks: trust_hook(&command, turn).await?,
        });
    }
    if turn.launcher.is_strict() {
        params.sandbox = "danger-full-access";
    }

    if let Some(thread_id) = turn.session.get(|memory| memory.id.clone()) {
        let resume = ResumeThread {
            settings: &params,
            thread_id,
            exclude_turns: true,
            cwd: turn.launcher.cwd.to_string_lossy().into(),
        };
        if let Ok(opened) = turn.wire.call("thread/resume", resume).await? {
            return Ok((opened, Start::Resumed));
        }
    }
    // It starts in its process's folder. Naming that would mark the repository as trusted in the user's config.
    Ok((require(turn, "thread/start", params).await?, Start::Fresh))
}

async fn launch(turn: &mut Turn<'_>, settings: &[String]) -> Result<(), Halt> {
    let mut command = turn.command("codex")?.args(["app-server"]);
    if turn.launcher.is_strict() {
        // It fetches their list from github.com at each start, and a person would be asked about that host.
        command = command.args(["-c", "features.plugins=false"]);
    } else {
        command = command.confine(SandboxPolicy::Unconfined);
    }
    let command = command.args(settings.iter().flat_map(|setting| ["-c", setting]));
    turn.wire.launch(command).await?;

    let client_info = ClientInfo {
        name: "fanout",
        version: env!("CARGO_PKG_VERSION"),
    };
    let _: IgnoredAny = require(turn, "initialize", Initialize { client_info }).await?;
    turn.wire.notify("initialized", Empty {});
    Ok(())
}

/// The app server reads no key from its environment, so one that has no login is given the key, to hold in memory.
async fn log_in(turn: &mut Turn<'_>, mut settings: Vec<String>) -> Result<(), Halt> {
    let state = turn.wire.call("account/read", Empty {}).await?;
    let state: AccountState = state.unwrap_or_default();
    if matches!(state.account, Some(OrDefault(Account::Other))) {
        turn.pays_by_the_call("its login is no ChatGPT plan")
            .await?;
    }
    // Where its config was seen to name another provider, a subscription is the user's own word.
    let is_foreseen = turn
        .assignment
        .config
        .paid_route(&turn.profile.runner)
        .is_some();
    if !state.requires_openai_auth && !is_foreseen {
        turn.pays_by_the_call("it uses another provider").await?;
    }
    if !state.requires_openai_auth || state.account.is_some() {
        return Ok(());
    }

    let names = Agent::Codex.api_keys();
    let key = names
        .iter()
        .rev()
        .find_map(|name| turn.launcher.env.get(name));
    let Some(api_key) = key.map(String::from) else {
        return Err(refusals::not_logged_in(
            turn.profile,
            "it has no account",
            None,
        ));
    };
    settings.push(r#"cli_auth_credentials_store="ephemeral""#.into());
    launch(turn, &settings).await?;
    let _: IgnoredAny = require(turn, "account/login/start", LogIn { api_key }).await?;
    Ok(())
}

/// The state that trusts fanout's own hook alone, for this process.
async fn trust_hook(
    command: &str,
    turn: &mut Turn<'_>,
) -> Result<BTreeMap<String, HookState>, Halt> {
    let listed = turn.wire.call("hooks/list", Empty {}).await?;
    let listed: HookList = listed.unwrap_or_default();
    let folder = listed.data.0.into_iter().next().unwrap_or_default();
    let mut hooks = folder.hooks.0.into_iter();
    let Some(own) = hooks.find(|hook| hook.command == command) else {
        turn.host.show(PaneEvent::Notice(
            "Codex runs no hooks, so only the gate holds its edits to the scope",
        ));
        return Ok(BTreeMap::new());
    };
    let trusted_hash = own.current_hash;
    Ok(BTreeMap::from([(own.key, HookState { trusted_hash })]))
}

async fn require<R: DeserializeOwned + Default>(
    turn: &mut Turn<'_>,
    method: &str,
    params: impl Serialize,
) -> Result<R, Halt> {
    turn.wire.call(method, params).await?.map_err(|error| {
        let said = program::shorten(&error.message);
        Error::new(format!("Codex refused {method}: {said}"))
            .hint("Check it with `fanout doctor`.")
            .into()
    })
}

/// What fanout's own sandbox would allow. A file or a device among them would stop Codex's from starting.
fn writable_folders(turn: &Turn) -> Vec<String> {
    let usual = || {
        let paths = [
            crate::confinement::usual_writable(&turn.assignment.config.recipes, &turn.launcher.env),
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
