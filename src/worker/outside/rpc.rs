//! The envelopes of JSON-RPC, for Codex and for ACP agents.
//!
//! Only the message types of agent-client-protocol 5.2 are used, and not its connection:
//! - It refuses a request that lacks `"jsonrpc"`, as in `a_permission_that_policy_cannot_settle_waits_for_a_person`.
//! - Its ids are random, so it never hears the answers in the recorded streams.
//! - It reads all that an agent prints into a queue with no limit, even while a handler waits for a person.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use serde_with::apply;

use crate::model::lenient::{self, OrDefault, or_default};

const METHOD_NOT_FOUND: i64 = -32601;

/// The id of an agent's request.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RequestId {
    Number(Number),
    Text(String),
}

#[derive(Serialize)]
#[serde(tag = "jsonrpc", rename = "2.0")]
pub struct Request<'a, P> {
    /// `None` for a notification.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    pub method: &'a str,
    pub params: P,
}

#[derive(Serialize)]
#[serde(tag = "jsonrpc", rename = "2.0")]
pub struct Answer<R> {
    pub id: RequestId,
    pub result: R,
}

#[derive(Serialize)]
#[serde(tag = "jsonrpc", rename = "2.0")]
pub struct Refusal {
    id: RequestId,
    error: RefusalReason,
}

#[derive(Serialize)]
struct RefusalReason {
    code: i64,
    message: &'static str,
}

impl Refusal {
    pub fn of_unknown_method(id: RequestId) -> Self {
        let error = RefusalReason {
            code: METHOD_NOT_FOUND,
            message: "fanout does not offer this method",
        };
        Self { id, error }
    }
}

/// What a frame from an agent is.
pub enum Incoming {
    /// To the request with this id.
    Response(u64),
    Request(RequestId),
    Notification,
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Envelope {
    id: Option<RequestId>,
    method: String,
}

impl Incoming {
    pub fn of(frame: &Value) -> Self {
        let envelope: Envelope = lenient::read(frame);
        match envelope.id {
            Some(id) if !envelope.method.is_empty() => Self::Request(id),
            None if !envelope.method.is_empty() => Self::Notification,
            Some(RequestId::Number(id)) => id.as_u64().map_or(Self::Other, Self::Response),
            _ => Self::Other,
        }
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(bound = "R: DeserializeOwned + Default")]
pub struct Response<R> {
    pub result: R,
    pub error: Option<OrDefault<RpcError>>,
}

impl<R> Response<R> {
    pub fn into_result(self) -> Result<R, RpcError> {
        match self.error {
            Some(OrDefault(error)) => Err(error),
            None => Ok(self.result),
        }
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct RpcError {
    pub code: Option<i64>,
    pub message: String,
    pub data: Option<ErrorData>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum ErrorData {
    Text(String),
    Fields(ErrorFields),
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorFields {
    pub details: String,
    pub error_name: String,
}
