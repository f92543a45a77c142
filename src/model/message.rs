//! A conversation in no provider's format, so that any profile can continue it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Image;
use crate::plan::money::is_default;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON schema.
    pub parameters: Value,
}

impl ToolSpec {
    /// A tool whose arguments are strings, unless their name is followed by a type. A `?` marks an optional one.
    pub fn simple(name: &str, description: &str, arguments: &[&str]) -> Self {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for argument in arguments {
            let (name, kind) = argument.split_once(' ').unwrap_or((argument, "string"));
            let schema = if kind == "list" {
                json!({"type": "array", "items": {"type": "string"}})
            } else {
                json!({"type": kind})
            };
            properties.insert(name.trim_end_matches('?').into(), schema);
            if !name.ends_with('?') {
                required.push(name);
            }
        }

        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
        }
    }
}

pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: Vec<Message<'a>>,
}

pub enum Message<'a> {
    User(&'a str),
    /// From the user's side. One that a tool gave comes after all the results of that reply.
    Image(&'a Image),
    Reply(&'a Reply),
    Result {
        call: &'a str,
        text: Cow<'a, str>,
        error: bool,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<Call>,
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Stop,
    /// The provider's own form of the reply, with its reasoning, to be sent back unchanged.
    #[serde(skip_serializing_if = "is_default")]
    pub raw: Option<Value>,
    /// The API, server and model that wrote it.
    pub origin: String,
    /// A digest of everything that came before it.
    pub prefix: String,
    /// The tokens of the prompt and the reply together, if the provider reported them.
    pub context: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As the model wrote them, so not always JSON.
    pub arguments: String,
}

impl Call {
    pub fn parse(&self) -> Result<Map<String, Value>, serde_json::Error> {
        if self.arguments.trim().is_empty() {
            Ok(Map::new())
        } else {
            serde_json::from_str(&self.arguments)
        }
    }

    /// Servers refuse a history that holds malformed arguments.
    pub(super) fn sound_arguments(&self) -> &str {
        if self.parse().is_ok_and(|arguments| !arguments.is_empty()) {
            &self.arguments
        } else {
            "{}"
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Finished,
    /// By the output limit. None of its calls may run.
    Cut,
    Refused,
    /// The server took it for a tool call, and could not parse it.
    Garbled,
}
