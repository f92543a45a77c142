//! What an ACP agent sends. The protocol's own types serve for tool calls and permissions. They refuse a whole message
//! for one odd field and leave out the unstable counts of tokens, so what holds text, usage or a session is read here.

use agent_client_protocol::v1::schema::{RequestPermissionRequest, ToolCall, ToolCallUpdate};
use serde::Deserialize;
use serde_json::Value;
use serde_with::apply;

use crate::model::lenient::{List, or_default};

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "method")]
pub enum Request {
    #[serde(rename = "session/request_permission")]
    Permission {
        params: Option<Box<RequestPermissionRequest>>,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "method")]
pub enum Notification {
    #[serde(rename = "session/update")]
    Update { params: SessionUpdate },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionUpdate {
    pub session_id: Option<String>,
    pub update: Update,
}

#[derive(Default, Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum Update {
    AgentMessageChunk(Chunk),
    AgentThoughtChunk(Chunk),
    ToolCall(Box<ToolCall>),
    #[serde(rename = "tool_call_update")]
    ToolCallChange(Box<ToolCallUpdate>),
    #[serde(rename = "usage_update")]
    Usage(UsageUpdate),
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct Chunk {
    pub content: Content,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Content {
    Text {
        text: String,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
pub struct UsageUpdate {
    /// The tokens in the context, and the window's size.
    pub used: Option<u64>,
    pub size: Option<u64>,
    /// Of the whole session.
    pub cost: Cost,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "currency")]
pub enum Cost {
    #[serde(rename = "USD")]
    Dollars { amount: Option<f64> },
    #[default]
    #[serde(other)]
    Other,
}

/// The result of `session/prompt`.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplyEnd {
    pub stop_reason: StopReason,
    pub usage: Counts,
    #[serde(rename = "_meta")]
    meta: ReplyMeta,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    MaxTokens,
    MaxTurnRequests,
    Refusal,
    Cancelled,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub input_tokens: Option<u64>,
    pub cached_read_tokens: Option<u64>,
    pub cached_write_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub thought_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct ReplyMeta {
    quota: Quota,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Quota {
    model_usage: List<UsedModel>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct UsedModel {
    model: Option<String>,
}

impl ReplyEnd {
    /// The model that Gemini CLI chose, if it names one.
    pub fn model(&self) -> Option<&str> {
        let used = self.meta.quota.model_usage.iter();
        used.filter_map(|used| used.model.as_deref())
            .find(|model| !model.starts_with("auto"))
    }
}

/// The result of `initialize`.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Greeting {
    /// Any other than 1 is quoted to the user.
    pub protocol_version: Value,
    pub auth_methods: List<AuthMethod>,
    pub agent_capabilities: Capabilities,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct AuthMethod {
    pub description: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    pub load_session: bool,
}

/// The result of making, loading or setting up a session.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionState {
    pub session_id: String,
    config_options: List<ConfigOption>,
    models: Models,
}

impl SessionState {
    pub fn option(&self, category: Category) -> Option<&ConfigOption> {
        let mut options = self.config_options.iter();
        options.find(|option| option.category == category)
    }

    pub fn model(&self) -> &str {
        match self.option(Category::Model) {
            Some(option) => &option.current_value,
            None => &self.models.current_model_id,
        }
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Models {
    current_model_id: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigOption {
    pub id: String,
    category: Category,
    current_value: String,
    pub options: List<Choice>,
}

#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Model,
    ThoughtLevel,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Choice {
    pub value: String,
}
