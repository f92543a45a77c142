//! Why a reply ended, in the words of any of the APIs. Only a reason that is known to be normal finishes a reply.

use super::failure::{Failure, Patience};
use super::message::{Reply, Stop};
use crate::text;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Ending {
    #[default]
    Unsaid,
    Normal,
    /// Normal, if the calls have come.
    Calls,
    Cut,
    Refused,
    /// The server failed while it wrote the reply, for this reason.
    Failed(String, Patience),
    Unknown(String),
    /// Another reply began before it had ended.
    Spliced,
}

impl Ending {
    pub fn of(reason: &str) -> Self {
        let shown = || text::clip(&text::one_line(reason), 100);
        // Gemini adds a detail, as in "content_filter: SAFETY".
        let word = reason.split(':').next().unwrap_or_default();
        match word.trim().to_lowercase().as_str() {
            "" => Self::Unsaid,
            "stop" | "end_turn" | "stop_sequence" | "completed" | "eos" | "eos_token" => {
                Self::Normal
            }
            "tool_calls" | "tool_use" | "function_call" => Self::Calls,
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded" => Self::Cut,
            "content_filter"
            | "refusal"
            | "safety"
            | "sensitive"
            | "prohibited_content"
            | "guardrail_intervened" => Self::Refused,
            "insufficient_system_resource" => Self::Failed(shown(), Patience::Outage),
            "error" | "network_error" | "failed" => Self::Failed(shown(), Patience::USUAL),
            _ => Self::Unknown(shown()),
        }
    }

    /// A stream can give several reasons, and a normal one never makes up for another.
    pub fn add(&mut self, later: Self) {
        let gives_way = match self {
            Self::Unsaid => true,
            Self::Normal | Self::Calls => !matches!(later, Self::Unsaid | Self::Normal),
            _ => later == Self::Refused,
        };
        if gives_way {
            *self = later;
        }
    }

    /// How the reply stopped, or why it is of no use.
    pub fn judge(&self, reply: &Reply, provider: &str) -> Result<Stop, Failure> {
        let fault = match self {
            Self::Cut => return Ok(Stop::Cut),
            Self::Refused => return Ok(Stop::Refused),
            Self::Normal | Self::Calls if !reply.calls.is_empty() => return Ok(Stop::Finished),
            Self::Normal if !reply.text.trim().is_empty() => return Ok(Stop::Finished),
            Self::Failed(reason, patience) => {
                return Err(Failure::Limited {
                    why: format!("{provider} broke off its reply ({reason})"),
                    retry_after: None,
                    patience: *patience,
                });
            }
            Self::Normal => "was empty".into(),
            Self::Calls => "announced a tool call, and held none".into(),
            Self::Unsaid => "ended with no reason given".into(),
            Self::Spliced => "began again in the middle".into(),
            Self::Unknown(reason) => format!("ended with `{reason}`"),
        };
        Err(Failure::Unfinished(format!("the reply {fault}")))
    }
}
