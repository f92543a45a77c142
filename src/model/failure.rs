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
        patience: Patience,
    },
    /// The reply is empty, or did not end in a normal way. The model may do better at once.
    Unfinished(String),
    /// The model doesn't allow replies as long as the call's limit.
    OutputLimit(Error),
    /// The context is too long for the model.
    Overflow,
    /// The provider no longer takes the reasoning that was sent back, as after a change of key.
    StaleReasoning,
    /// The server could not parse the model's tool call. This is what the model wrote, as far as the server says.
    Garbled(String),
    /// Another try would end the same way.
    Fatal(Error),
    /// So would every other call on this account, until a person acts.
    Closed(Error),
    Cancelled,
}

/// How long trouble is worth waiting out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// The provider says that it is busy or down.
    Outage,
    /// The cause may well last, so it gets this many waits in a row.
    Waits(u32),
}

impl Patience {
    pub const USUAL: Self = Self::Waits(8);
}

/// What the headers of an error say of another try.
#[derive(Clone, Copy, Default)]
pub(super) struct Advice {
    retry_after: Option<Duration>,
    should_retry: Option<bool>,
}

impl Advice {
    pub fn of(headers: &HeaderMap) -> Self {
        let should_retry = headers.get("x-should-retry");
        Self {
            retry_after: retry_after(headers),
            should_retry: should_retry.and_then(|value| value.to_str().ok()?.parse().ok()),
        }
    }
}

const SPENDING_CAP: [&str; 9] = [
    "spend_limit",
    "spend limit",
    "spending cap",
    "spending limit",
    "usage_limit_exceeded",
    "api usage limits",
    "budget_exceeded",
    "budget has been exceeded",
    "key limit exceeded",
];
const POLICY: [&str; 8] = [
    "cyber_policy",
    "bio_policy",
    "misalignment_policy",
    "data_residency_mismatch",
    "unsupported_country",
    "organization_on_hold",
    "account_deactivated",
    "access_terminated",
];
/// These are about one prompt.
const FILTERED: [&str; 3] = ["content_filter", "content_policy", "invalid_prompt"];
const OUTPUT_LIMIT: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// Signs of a passing trouble, for an error that has no status.
const PASSING: [&str; 19] = [
    "overload",
    "rate_limit",
    "rate limit",
    "too_many_requests",
    "slow_down",
    "throttl",
    "capacity",
    "unavailable",
    "server_error",
    "api_error",
    "internal",
    "upstream",
    "stream_",
    "connection",
    "disconnect",
    "timeout",
    "timed out",
    "try again",
    "retry",
];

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
    code: Option<Code>,
    message: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Code {
    Number(u16),
    Word(String),
}

impl ErrorFields {
    /// Some servers give an HTTP status as the code.
    fn status(&self) -> Option<u16> {
        let code = match self.code.as_ref()? {
            Code::Number(code) => *code,
            Code::Word(word) => word.parse().ok()?,
        };
        (400..600).contains(&code).then_some(code)
    }

    fn named_code(&self) -> Option<&str> {
        match &self.code {
            Some(Code::Word(word)) if word.contains(char::is_alphabetic) => Some(word),
            _ => None,
        }
    }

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
        // A response repeats the prompt, in which any words may stand.
        None if event.kind == EventKind::Failed && json.get("response").is_some() => {
            Some(String::new())
        }
        None if event.kind == EventKind::Failed => Some(json.to_string()),
        None => None,
    }
}

/// `status` is `None` for an error inside a stream.
pub(super) fn classify(
    provider: &Provider,
    status: Option<u16>,
    body: &str,
    advice: Advice,
) -> Failure {
    let error = ErrorFields::of(body);
    let status = status.or(error.status());
    let said = [&error.message, body]
        .into_iter()
        .find(|said| !said.is_empty());
    let said = text::clip(&text::one_line(said.unwrap_or("no reason given")), 400);
    let detail = match (status, error.named_code()) {
        (Some(status), _) => format!("{status}: {said}"),
        (None, Some(code)) => format!("{}: {said}", text::clip(&text::one_line(code), 60)),
        (None, None) => said.clone(),
    };

    let name = &provider.name;
    let lower = body.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let told = |what: &str, hint: &str| Error::new(format!("{name} {what} ({detail})")).hint(hint);
    let is_outage = match status {
        Some(status) => matches!(status, 408 | 409 | 429 | 500 | 502..=504 | 507..),
        None => says(&PASSING) && !says(&MISTAKE) && !says(&FILTERED),
    };
    // Inside a stream, an error that names no cause at all may be anything.
    let is_vague = status.is_none() && error.named_code().is_none() && !says(&MISTAKE);
    let insists = advice.should_retry == Some(true);

    // This one comes first, as its body holds the model's own words.
    if says(&GARBLED) {
        let written = said.split_once(": ").map_or(&*said, |(_, written)| written);
        Failure::Garbled(written.to_owned())
    } else if says(&SPENDING_CAP) {
        let hint = "Raise that limit, or use another profile.";
        Failure::Closed(told("says that a spending limit is reached", hint))
    } else if status == Some(402) || says(&NO_MONEY) {
        let hint = "Add credit, or use another profile.";
        Failure::Closed(told("says that the account is out of credit", hint))
    } else if says(&POLICY) {
        let hint =
            "Settle it with the provider, change the task that it blocked, or use another profile.";
        Failure::Closed(told("blocked a call by its policy", hint))
    } else if (status == Some(401) || says(&BAD_KEY)) && !insists {
        Failure::Closed(told("refused the API key", &how_to_mend_key(provider)))
    } else if status == Some(413) || status != Some(429) && says(&OVERFLOW) {
        Failure::Overflow
    } else if says(&STALE) {
        Failure::StaleReasoning
    } else if advice.should_retry.unwrap_or(is_outage || is_vague) {
        let what = if status == Some(429) || says(&["rate_limit"]) {
            "is rate limited"
        } else {
            "is unavailable"
        };
        Failure::Limited {
            why: format!("{name} {what} ({detail})"),
            retry_after: advice.retry_after.or(said_delay(&lower)),
            patience: if is_outage {
                Patience::Outage
            } else {
                Patience::USUAL
            },
        }
    } else if is_outage {
        let hint = "It says that another try would not help.";
        Failure::Fatal(told("refused the request", hint))
    } else if says(&FILTERED) {
        let hint = "Reword the task, or use another profile.";
        Failure::Fatal(told("refused the prompt", hint))
    } else if says(&OUTPUT_LIMIT) {
        let hint = "Set the profile's `max_output` to what the model allows.";
        Failure::OutputLimit(told("refused the request", hint))
    } else {
        let hint = format!(
            "Check `base_url` and `api` in [provider.{name}], and the profile's model and limits."
        );
        Failure::Fatal(told("refused the request", &hint))
    }
}

fn how_to_mend_key(provider: &Provider) -> String {
    let variables: Vec<_> = provider.variables().map(String::as_str).collect();
    if variables.is_empty() {
        let name = &provider.name;
        return format!("Set `key_env` in [provider.{name}] to the variable that holds the key.");
    }
    format!("Set {} to a valid key.", variables.join(" or "))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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
        let provider = Provider::new("p", Api::OpenaiChat, "");
        match classify(&provider, status, body, Advice::default()) {
            Failure::Limited { retry_after, .. } => format!("limited {retry_after:?}"),
            Failure::Fatal(error) | Failure::Closed(error) => error.message,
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
