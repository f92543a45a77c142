//! Why a call gave no reply, sorted by what can be done about it.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::Value;
use serde_with::apply;

use super::lenient::{self, List, or_default};
use crate::config::Provider;
use crate::error::Error;
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// A rate limit, an overload or a broken connection: the same call may work later.
    Limited {
        why: String,
        retry_after: Option<Duration>,
    },
    /// The context is too long for the model.
    Overflow,
    /// The provider no longer takes the reasoning that was sent back, as after a change of key.
    StaleReasoning,
    /// The server could not parse the model's tool call. This is what the model wrote, as far as the server says.
    Garbled(String),
    /// Another try would end the same way.
    Fatal(Error),
    Cancelled,
}

const NO_MONEY: [&str; 7] = [
    "insufficient_quota",
    "credit_balance",
    "credit balance",
    "billing_error",
    "billing_hard_limit",
    "insufficient credits",
    "insufficient balance",
];
const BAD_KEY: [&str; 5] = [
    "authentication_error",
    "invalid_api_key",
    "api_key_invalid",
    "api key not valid",
    "valid api key",
];
const OVERFLOW: [&str; 8] = [
    "prompt is too long",
    "context_length_exceeded",
    "exceed_context_size",
    "maximum context length",
    "context window",
    "exceed context limit",
    "request_too_large",
    "exceeds the maximum number of tokens",
];
const STALE: [&str; 5] = [
    "bound to a different conversation",
    "in `thinking` block",
    "invalid_encrypted_content",
    "thought signature",
    "thought_signature",
];
/// From llama.cpp, Ollama and Groq.
const GARBLED: [&str; 3] = [
    "failed to parse input at pos",
    "error parsing tool call",
    "tool_use_failed",
];
const MISTAKE: [&str; 4] = [
    "invalid_request",
    "invalid_prompt",
    "not_found_error",
    "permission_error",
];

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorBody {
    Wrapped { error: ApiError },
    Bare(ApiError),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ApiError {
    Text(String),
    Fields(ErrorFields),
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct ErrorFields {
    /// Some servers put an HTTP status here.
    code: Option<u16>,
    message: String,
}

impl ErrorFields {
    fn of(body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps its error in a list.
        let Ok(ErrorBody::Wrapped { error } | ErrorBody::Bare(error)) =
            ErrorBody::deserialize(json.get(0).unwrap_or(&json))
        else {
            return Self::default();
        };
        match error {
            ApiError::Text(message) => Self {
                code: None,
                message,
            },
            ApiError::Fields(fields) => fields,
        }
    }
}

/// The places in which an event of any of the APIs can hold an error. The error stays whole, as `classify` searches
/// all of its text.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct FailedEvent {
    #[serde(rename = "type")]
    kind: EventKind,
    error: Option<Value>,
    response: FailedPart,
    choices: List<FailedPart>,
}

#[derive(Default, PartialEq, Deserialize)]
enum EventKind {
    #[serde(rename = "error", alias = "response.failed")]
    Failed,
    #[default]
    #[serde(other)]
    Other,
}

/// It is no struct, as serde would take a list's first element for the error.
#[derive(Default, Deserialize)]
#[serde(untagged)]
enum FailedPart {
    Object {
        error: Option<Value>,
    },
    #[default]
    Other,
}

impl FailedPart {
    fn error(self) -> Option<Value> {
        match self {
            Self::Object { error } => error,
            Self::Other => None,
        }
    }
}

/// The error in an event of a stream, as a body for `classify`.
pub(super) fn in_event(json: &Value) -> Option<String> {
    let event: FailedEvent = lenient::read(json);
    let choice = event.choices.0.into_iter().next().unwrap_or_default();
    match event.error.or(event.response.error()).or(choice.error()) {
        Some(error) => Some(error.to_string()),
        None if event.kind == EventKind::Failed => Some(json.to_string()),
        None => None,
    }
}

/// `status` is `None` for an error inside a stream.
pub(super) fn classify(
    provider: &Provider,
    status: Option<u16>,
    body: &str,
    retry_after: Option<Duration>,
) -> Failure {
    let error = ErrorFields::of(body);
    let status = status.or(error.code.filter(|code| (400..600).contains(code)));
    let said = [&error.message, body]
        .into_iter()
        .find(|said| !said.is_empty());
    let said = text::clip(&text::one_line(said.unwrap_or("no reason given")), 400);
    let detail = match status {
        Some(status) => format!("{status}: {said}"),
        None => said.clone(),
    };

    let name = &provider.name;
    let lower = body.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let fatal = |what: &str, hint: String| {
        Failure::Fatal(Error::new(format!("{name} {what} ({detail})")).hint(hint))
    };
    let may_pass = match status {
        Some(status) => matches!(status, 408 | 409 | 429 | 500..),
        None => !says(&MISTAKE),
    };

    if status == Some(402) || says(&NO_MONEY) {
        fatal(
            "says that the account is out of credit",
            "Add credit, or use another profile.".into(),
        )
    } else if status == Some(401) || says(&BAD_KEY) {
        let hint = match &provider.key_env {
            Some(variable) => format!("Set {variable} to a valid key."),
            None => {
                format!("Set `key_env` in [provider.{name}] to the variable that holds the key.")
            }
        };
        fatal("refused the API key", hint)
    } else if says(&GARBLED) {
        Failure::Garbled(
            said.split_once(": ")
                .map_or(&*said, |(_, written)| written)
                .to_owned(),
        )
    } else if status == Some(413) || status != Some(429) && says(&OVERFLOW) {
        Failure::Overflow
    } else if says(&STALE) {
        Failure::StaleReasoning
    } else if may_pass {
        let what = if status == Some(429) || says(&["rate_limit"]) {
            "is rate limited"
        } else {
            "is unavailable"
        };
        Failure::Limited {
            why: format!("{name} {what} ({detail})"),
            retry_after: retry_after.or(said_delay(&lower)),
        }
    } else {
        let hint = format!(
            "Check `base_url` and `api` in [provider.{name}], and the profile's model and limits."
        );
        fatal("refused the request", hint)
    }
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |date: &str| {
        let date = jiff::fmt::rfc2822::parse(date).ok()?.timestamp();
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    };
    header("retry-after-ms")
        .and_then(|text| seconds(text, 0.001))
        .or_else(|| {
            header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)))
        })
}

/// The delay in words such as "retry in 5 s", which is all that an error inside a stream can give.
fn said_delay(message: &str) -> Option<Duration> {
    let rest = ["retry in ", "try again in "]
        .iter()
        .find_map(|words| Some(message.split_once(words)?.1))?;
    let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    let (_, seconds) = units
        .iter()
        .find(|(name, _)| unit.trim_start().starts_with(name))?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Api;

    fn class(status: Option<u16>, body: &str) -> String {
        let provider = Provider {
            name: "p".into(),
            api: Api::OpenaiChat,
            base_url: String::new(),
            key_env: None,
        };
        match classify(&provider, status, body, None) {
            Failure::Limited { retry_after, .. } => format!("limited {retry_after:?}"),
            Failure::Fatal(error) => error.message,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn an_empty_account_is_not_a_rate_limit() {
        let body = r#"{"error":{"message":"Pay up","code":"insufficient_quota"}}"#;
        assert_eq!(
            class(Some(429), body),
            "p says that the account is out of credit (429: Pay up)"
        );
    }

    #[test]
    fn overflow_is_known_under_any_status() {
        assert_eq!(
            class(
                Some(500),
                r#"{"error":{"type":"exceed_context_size_error"}}"#
            ),
            "Overflow"
        );
        assert_eq!(
            class(
                Some(400),
                r#"{"error":{"message":"prompt is too long: 9 > 8"}}"#
            ),
            "Overflow"
        );
    }

    #[test]
    fn a_delay_is_read_from_the_message() {
        assert_eq!(
            class(
                Some(429),
                r#"[{"error":{"message":"Please retry in 2.5s."}}]"#
            ),
            "limited Some(2.5s)"
        );
        assert_eq!(
            class(None, r#"{"error":{"message":"Try again in 20ms"}}"#),
            "limited Some(20ms)"
        );
        assert_eq!(class(Some(529), "<html>"), "limited None");
    }

    #[test]
    fn an_error_inside_a_stream_is_judged_by_its_code() {
        assert_eq!(
            class(None, r#"{"error":{"code":401,"message":"no"}}"#),
            "p refused the API key (401: no)"
        );
        assert_eq!(
            class(None, r#"{"error":{"type":"overloaded_error"}}"#),
            "limited None"
        );
    }
}
