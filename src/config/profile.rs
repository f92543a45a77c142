//! Ways to run a worker.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::money::Price;

#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    pub name: String,
    pub runner: Runner,
    /// The model's window in tokens, if the user gave it.
    pub context: Option<u64>,
    pub max_output: Option<u64>,
    /// The user's own price, which wins over the table.
    pub price: Option<Price>,
    pub effort: Option<String>,
    pub billing: Billing,
    pub fix_rounds: u32,
    pub escalate_to: Option<String>,
    pub fallback: Option<String>,
    /// `minutes`: the longest that one attempt may work.
    pub time_limit: Duration,
    /// `stall_minutes`: the longest that it may stay silent.
    pub stall_limit: Duration,
    pub savers: Vec<Saver>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Runner {
    /// The built-in tool loop.
    Model {
        provider: Provider,
        model: String,
    },
    Agent {
        agent: Agent,
        model: Option<String>,
    },
    /// Any program that speaks the Agent Client Protocol.
    Acp(Vec<String>),
    /// A shell command that is given the packet.
    Command(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub name: String,
    pub api: Api,
    pub base_url: String,
    pub key_env: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
    Opencode,
    Kilo,
    Gemini,
}

impl Agent {
    pub const ALL: [Self; 5] = [Self::Claude, Self::Codex, Self::Opencode, Self::Kilo, Self::Gemini];

    /// Its name in the config and on PATH.
    pub fn program(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Kilo => "kilo",
            Self::Gemini => "gemini",
        }
    }

    /// The variables through which it makes paid API calls.
    pub fn api_keys(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
            Self::Codex => &["OPENAI_API_KEY", "CODEX_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            Self::Opencode | Self::Kilo => {
                &["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY"]
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Billing {
    Api,
    Subscription,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Saver {
    Terse,
    MinimalCode,
    ShortPrompt,
    Rtk,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Preset {
    pub profile: Option<String>,
    pub verify: Vec<String>,
    pub rules: Vec<String>,
}
