//! What Codex's app server sends during a reply, and what it is sent then.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::apply;

use crate::model::lenient::{List, OrDefault, or_default};

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "method")]
pub enum Notification {
    #[serde(rename = "thread/tokenUsage/updated")]
    TokenUsage { params: UsageUpdate },
    #[serde(rename = "account/rateLimits/updated")]
    RateLimits { params: LimitsUpdate },
    #[serde(rename = "item/started")]
    ItemStarted { params: ItemUpdate },
    #[serde(rename = "item/completed")]
    ItemCompleted { params: ItemUpdate },
    #[serde(rename = "item/agentMessage/delta")]
    Text { params: Delta },
    #[serde(rename = "item/commandExecution/outputDelta")]
    Output { params: Delta },
    #[serde(rename = "error")]
    Error { params: ErrorUpdate },
    #[serde(rename = "turn/completed")]
    TurnCompleted { params: TurnUpdate },
    #[default]
    #[serde(other)]
    Other,
}

/// Which thread any notification is about. A sub-agent has its own.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct About {
    pub params: ThreadRef,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadRef {
    pub thread_id: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageUpdate {
    pub token_usage: TokenUsage,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenUsage {
    pub total: Counts,
    pub last: Counts,
    pub model_context_window: Option<u64>,
}

/// Its input includes the cache, and its output the reasoning.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub input_tokens: Option<u64>,
    pub cached_input_tokens: Option<u64>,
    pub cache_write_input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitsUpdate {
    pub rate_limits: RateLimits,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct RateLimits {
    primary: UsageWindow,
    secondary: UsageWindow,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct UsageWindow {
    used_percent: Option<f64>,
    resets_at: Option<u64>,
}

impl RateLimits {
    /// When the last of the full windows resets.
    pub fn reset(&self) -> Option<u64> {
        [&self.primary, &self.secondary]
            .into_iter()
            .filter(|window| window.used_percent >= Some(100.0))
            .filter_map(|window| window.resets_at)
            .max()
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct ItemUpdate {
    pub item: Item,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Item {
    UserMessage,
    AgentMessage {
        text: String,
        /// From `request_user_input_async`, which waits for no answer. The text has them with their choices.
        questions: Vec<IgnoredAny>,
    },
    CommandExecution {
        id: Option<String>,
        command: String,
        command_actions: List<CommandAction>,
        aggregated_output: String,
    },
    FileChange {
        changes: List<Change>,
    },
    McpToolCall {
        tool: String,
    },
    WebSearch {
        query: String,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct CommandAction {
    pub command: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Change {
    pub path: Option<String>,
    pub kind: ChangeKind,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct ChangeKind {
    pub move_path: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delta {
    pub item_id: Option<String>,
    pub delta: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorUpdate {
    pub error: TurnError,
    pub will_retry: bool,
}

/// It is also the result of `turn/start`.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct TurnUpdate {
    pub turn: TurnState,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct TurnState {
    pub id: Option<String>,
    pub status: TurnStatus,
    pub error: TurnError,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnStatus {
    Completed,
    Interrupted,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnError {
    pub message: String,
    pub additional_details: Option<String>,
    codex_error_info: Option<ErrorInfo>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorInfo {
    /// Under the name of what went wrong with it.
    Connection(BTreeMap<String, OrDefault<HttpFailure>>),
    Named(Cause),
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct HttpFailure {
    http_status_code: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Unauthorized,
    UsageLimitExceeded,
    #[serde(
        rename = "projectSpendLimitExceeded",
        alias = "organizationSpendLimitExceeded"
    )]
    SpendLimitExceeded,
    RateLimitExceeded,
    ServerOverloaded,
    InternalServerError,
    ContextWindowExceeded,
    TooManyDenials,
    /// A connection that was refused with this status, or that failed or broke with none.
    #[serde(skip)]
    Connection(Option<u64>),
    #[serde(other)]
    Other,
}

impl TurnError {
    pub fn is_of_websocket(&self) -> bool {
        let details = self.additional_details.as_deref().unwrap_or_default();
        let details = details.to_lowercase();
        ["websocket", "ws://", "wss://"]
            .iter()
            .any(|sign| details.contains(sign))
    }

    pub fn cause(&self) -> Cause {
        match &self.codex_error_info {
            Some(ErrorInfo::Connection(failures)) => {
                let failure = failures.values().next();
                Cause::Connection(failure.and_then(|failure| failure.0.http_status_code))
            }
            Some(ErrorInfo::Named(cause)) => *cause,
            None => Cause::Other,
        }
    }
}

/// A request from Codex.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "method")]
pub enum Question {
    #[serde(rename = "item/fileChange/requestApproval")]
    FileChange { params: Approval },
    #[serde(rename = "item/commandExecution/requestApproval")]
    Command { params: Approval },
    #[serde(rename = "item/permissions/requestApproval")]
    Permissions { params: Approval },
    #[serde(rename = "mcpServer/elicitation/request")]
    Elicitation { params: Elicitation },
    #[serde(rename = "item/tool/requestUserInput")]
    UserInput { params: UserInput },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    reason: Option<String>,
    pub command: Option<String>,
    /// These two are shown whole, as a person must see all that they allow. `permissions` is sent back too.
    pub network_approval_context: Value,
    pub permissions: Value,
}

impl Approval {
    pub fn because(&self) -> String {
        match &self.reason {
            Some(reason) => format!(" ({reason})"),
            None => String::new(),
        }
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Elicitation {
    pub server_name: String,
    pub message: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct UserInput {
    pub questions: List<UserQuestion>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct UserQuestion {
    pub question: String,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Approval {
        decision: Decision,
    },
    Permissions {
        permissions: Value,
        scope: &'static str,
    },
    Elicitation {
        action: Decision,
        content: Empty,
    },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Decision {
    Accept,
    Decline,
}

#[derive(Serialize)]
pub struct Empty {}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartTurn<'a> {
    pub thread_id: &'a str,
    pub input: [Input<'a>; 1],
    pub effort: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SteerTurn<'a> {
    pub thread_id: &'a str,
    pub expected_turn_id: &'a str,
    pub input: [Input<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InterruptTurn<'a> {
    pub thread_id: &'a str,
    pub turn_id: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
pub struct Input<'a> {
    pub text: &'a str,
}
