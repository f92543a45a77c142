//! The lines that Claude Code prints and reads. A tool's input stays raw, as it is sent back with a permission.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::apply;

use crate::model::anthropic::ApiUsage;
use crate::model::lenient::{List, OrDefault, or_default};
use crate::worker::outside::rpc::RequestId;

#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Frame {
    System(System),
    StreamEvent(StreamFrame),
    Assistant(Assistant),
    User(User),
    ControlRequest(ControlRequest),
    ControlResponse(ControlResponse),
    RateLimitEvent(RateLimitEvent),
    Result(ReplyEnd),
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    Init {
        session_id: String,
        model: String,
    },
    ApiRetry {
        error: String,
        error_status: Option<u64>,
        attempt: Option<u64>,
        retry_delay_ms: Option<f64>,
    },
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct StreamFrame {
    pub event: StreamEvent,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamEvent {
    MessageStart {
        message: StartedMessage,
    },
    ContentBlockDelta {
        delta: Delta,
    },
    MessageDelta {
        usage: ApiUsage,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct StartedMessage {
    pub model: Option<String>,
    pub usage: ApiUsage,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Delta {
    pub text: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct Assistant {
    pub error: ApiError,
    pub message: AssistantMessage,
}

#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApiError {
    #[default]
    #[serde(rename = "")]
    None,
    AuthenticationFailed,
    #[serde(rename = "billing_error")]
    Billing,
    RateLimit,
    #[serde(rename = "server_error", alias = "overloaded")]
    Server,
    MaxOutputTokens,
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct AssistantMessage {
    pub content: List<Block>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    ToolUse {
        name: String,
        input: Box<ToolInput>,
    },
    #[default]
    #[serde(other)]
    Other,
}

/// The arguments, of any of its tools or ours, that are shown or judged.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct ToolInput {
    pattern: Option<String>,
    file_path: Option<String>,
    notebook_path: Option<String>,
    path: Option<String>,
    pub command: Option<String>,
    url: Option<String>,
    query: Option<String>,
    item: Option<String>,
    goal: Option<String>,
    question: Option<String>,
    reason: Option<String>,
}

impl ToolInput {
    /// What is shown with the tool's name.
    pub fn subject(self) -> String {
        let subjects = [
            self.pattern,
            self.file_path,
            self.notebook_path,
            self.command,
            self.url,
            self.query,
            self.item,
            self.goal,
            self.question,
            self.reason,
        ];
        subjects.into_iter().flatten().next().unwrap_or_default()
    }

    pub fn paths(self) -> Vec<String> {
        let paths = [self.file_path, self.notebook_path, self.path];
        paths.into_iter().flatten().collect()
    }
}

/// The echo of a message of ours, or a tool's result.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct User {
    #[serde(rename = "isReplay")]
    pub is_replay: bool,
    pub uuid: String,
    pub tool_use_result: ToolOutput,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct ToolOutput {
    pub stdout: String,
    pub stderr: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct ControlRequest {
    pub request_id: Option<RequestId>,
    pub request: Question,
}

#[derive(Default, Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum Question {
    CanUseTool(ToolRequest),
    /// The one hook that fanout sets, which comes before each command.
    HookCallback,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct ToolRequest {
    pub tool_name: String,
    pub input: Value,
    pub decision_reason_type: AskedBecause,
    pub matched_ask_rule: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AskedBecause {
    Rule,
    Hook,
    SafetyCheck,
    SandboxOverride,
    /// A rule asks about one part of a compound command. fanout's hook has allowed all others.
    SubcommandResults,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct ControlResponse {
    pub response: ControlResult,
}

/// A request's id is its kind.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "request_id", rename_all = "snake_case")]
pub enum ControlResult {
    Initialize {
        response: Greeting,
    },
    GetUsage {
        response: UsageReport,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Greeting {
    pub account: Account,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    api_provider: String,
    api_key_source: String,
    token_source: String,
}

impl Account {
    /// The cloud, key or token that it pays with, unless that is a subscription's login.
    pub fn pays_with(&self) -> Option<&str> {
        let sources = [&self.api_provider, &self.api_key_source, &self.token_source];
        sources.into_iter().map(String::as_str).find(|source| {
            !matches!(*source, "" | "none" | "firstParty" | "claude.ai")
                && !source.starts_with("CLAUDE_CODE_OAUTH_TOKEN")
        })
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct UsageReport {
    pub session: SessionUsage,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct SessionUsage {
    pub total_cost_usd: Option<f64>,
    pub model_usage: ByModel,
}

pub type ByModel = BTreeMap<String, OrDefault<ModelUsage>>;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelUsage {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    #[serde(rename = "costUSD")]
    pub cost_usd: Option<f64>,
    pub cost_basis: CostBasis,
    pub context_window: Option<u64>,
}

impl ModelUsage {
    pub fn counts(&self) -> ApiUsage {
        ApiUsage {
            input_tokens: self.input_tokens,
            cache_read_input_tokens: self.cache_read_input_tokens,
            cache_creation_input_tokens: self.cache_creation_input_tokens,
            output_tokens: self.output_tokens,
        }
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CostBasis {
    Unknown,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct RateLimitEvent {
    pub rate_limit_info: RateLimit,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum RateLimit {
    Rejected {
        #[serde(rename = "resetsAt")]
        resets_at: Option<u64>,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct ReplyEnd {
    pub result: String,
    pub is_error: bool,
    /// It is shown where nothing else gives a reason.
    pub subtype: String,
    /// Why the model's last reply ended. It is null if the stream broke off before saying so.
    #[serde_with(skip_apply)]
    #[serde(default = "end_turn")]
    pub stop_reason: Value,
    /// Why Claude Code's own loop ended.
    pub terminal_reason: String,
    pub errors: List<String>,
    pub api_error_status: Option<u64>,
    pub user_message_uuids: List<String>,
    /// Of this reply.
    pub usage: ApiUsage,
    pub model_usage_since_last_result: ByModel,
    /// Of the whole conversation.
    pub total_cost_usd: Option<f64>,
    #[serde(rename = "modelUsage")]
    pub model_usage: ByModel,
}

fn end_turn() -> Value {
    "end_turn".into()
}

impl ReplyEnd {
    /// How it ended, unless that was normal. Claude Code calls these a success.
    pub fn odd_ending(&self) -> Option<&str> {
        let reasons = [
            self.stop_reason.as_str().unwrap_or("no stop reason"),
            &self.terminal_reason,
            &self.subtype,
        ];
        let normal = ["", "end_turn", "stop_sequence", "completed", "success"];
        reasons.into_iter().find(|reason| !normal.contains(reason))
    }
}

/// A line for Claude Code.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Outgoing<'a> {
    User {
        uuid: &'a str,
        message: UserMessage<'a>,
    },
    ControlRequest {
        request_id: &'static str,
        request: Control,
    },
    ControlResponse {
        response: ControlAnswer,
    },
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "user")]
pub struct UserMessage<'a> {
    pub content: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum Control {
    Initialize { hooks: Value },
    Interrupt,
    GetUsage { skip_behaviors: bool },
}

impl Control {
    pub fn frame(self) -> Outgoing<'static> {
        let request_id = match self {
            Self::Initialize { .. } => "initialize",
            Self::Interrupt => "interrupt",
            Self::GetUsage { .. } => "get_usage",
        };
        Outgoing::ControlRequest {
            request_id,
            request: self,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum ControlAnswer {
    Success {
        request_id: Option<RequestId>,
        response: Value,
    },
    Error {
        request_id: Option<RequestId>,
        error: &'static str,
    },
}

#[derive(Serialize)]
#[serde(tag = "behavior", rename_all = "snake_case")]
pub enum Verdict {
    Allow {
        #[serde(rename = "updatedInput")]
        updated_input: Value,
    },
    Deny {
        message: String,
    },
}
