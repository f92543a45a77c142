//! OpenAI's Chat Completions API, and the many servers that follow it loosely.

pub(super) mod reply;
pub(super) mod request;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::apply;

use super::lenient::or_default;

/// What a reply holds beyond its text and calls, and must be sent back with it. It is stored as `Reply::raw`.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Reasoning {
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Map<String, Value>>,
    /// Gemini's signature for each call, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    extra_content: Vec<Option<Map<String, Value>>>,
}
