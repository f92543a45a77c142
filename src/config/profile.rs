//! Ways to run a worker.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Provider, detect};
use crate::plan::money::{Money, Price};
use crate::plan::settings::Limit;
use crate::process::Env;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub runner: Runner,
    /// The model's window in tokens, if the user gave it.
    pub context: Option<u64>,
    pub max_output: Option<u64>,
    /// The user's own price, which wins over the table.
    pub price: Option<Price>,
    /// Only the repository's file gives the price, so budgets count the calls as if it were unknown.
    pub price_is_unvouched: bool,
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

impl Profile {
    /// A profile with the default settings. An agent whose API key is not in `env` is on a subscription.
    pub fn new(name: &str, runner: Runner, env: &Env) -> Self {
        let billing = match &runner {
            Runner::Agent { agent, .. }
                if agent.api_keys().iter().all(|key| env.get(key).is_none()) =>
            {
                Billing::Subscription
            }
            _ => Billing::Api,
        };
        Self {
            name: name.to_owned(),
            runner,
            context: None,
            max_output: None,
            price: None,
            price_is_unvouched: false,
            effort: None,
            billing,
            fix_rounds: 1,
            escalate_to: None,
            fallback: None,
            time_limit: Duration::from_secs(60 * 60),
            stall_limit: Duration::from_secs(10 * 60),
            savers: Vec::new(),
        }
    }

    pub fn model(&self) -> Option<&str> {
        match &self.runner {
            Runner::Model { model, .. } => Some(model),
            Runner::Agent { model, .. } => model.as_deref(),
            Runner::Acp(_) | Runner::Command(_) => None,
        }
    }

    /// Whether its tool loop is fanout's own.
    pub fn is_built_in(&self) -> bool {
        matches!(self.runner, Runner::Model { .. })
    }

    /// Whether it can hold the coordinator's thread.
    pub fn can_converse(&self) -> bool {
        !matches!(self.runner, Runner::Command(_))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    pub const ALL: [Self; 5] = [
        Self::Claude,
        Self::Codex,
        Self::Opencode,
        Self::Kilo,
        Self::Gemini,
    ];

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
    pub fn api_keys(self) -> Vec<&'static str> {
        let any_provider = detect::VENDORS
            .iter()
            .map(|vendor| vendor.key_env)
            .chain(detect::OTHER_KEYS);
        match self {
            Self::Claude => vec![
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "AWS_BEARER_TOKEN_BEDROCK",
            ],
            Self::Codex => vec!["OPENAI_API_KEY", "CODEX_API_KEY"],
            Self::Gemini => vec!["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            Self::Opencode => any_provider.chain(["OPENCODE_API_KEY"]).collect(),
            Self::Kilo => any_provider.chain(["KILO_API_KEY"]).collect(),
        }
    }

    /// The variable that holds a subscription's login, where there is one.
    pub fn login_token(self) -> Option<&'static str> {
        (self == Self::Claude).then_some("CLAUDE_CODE_OAUTH_TOKEN")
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Preset {
    pub profile: Option<String>,
    pub verify: Vec<String>,
    pub rules: Vec<String>,
    /// Empty for no review, whatever the role says.
    pub reviewer: Option<String>,
    pub task_usd: Option<Money>,
    pub task_tokens: Option<u64>,
    pub tuning: Tuning,
}

impl Preset {
    /// Its task budget if it has one, completed from the `usual` one.
    pub fn budget(&self, usual: Limit) -> Option<Limit> {
        (self.task_usd.is_some() || self.task_tokens.is_some()).then(|| Limit {
            usd: self.task_usd.unwrap_or(usual.usd),
            tokens: self.task_tokens.or(usual.tokens),
        })
    }
}

/// Changes to a profile's settings. An empty name removes a link.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub fix_rounds: Option<u32>,
    pub escalate_to: Option<String>,
    pub fallback: Option<String>,
    pub effort: Option<String>,
    pub time_limit: Option<Duration>,
    pub stall_limit: Option<Duration>,
    pub savers: Option<Vec<Saver>>,
}

impl Tuning {
    pub(super) fn or(self, under: Self) -> Self {
        Self {
            fix_rounds: self.fix_rounds.or(under.fix_rounds),
            escalate_to: self.escalate_to.or(under.escalate_to),
            fallback: self.fallback.or(under.fallback),
            effort: self.effort.or(under.effort),
            time_limit: self.time_limit.or(under.time_limit),
            stall_limit: self.stall_limit.or(under.stall_limit),
            savers: self.savers.or(under.savers),
        }
    }

    pub(super) fn apply(self, profile: &mut Profile) {
        profile.fix_rounds = self.fix_rounds.unwrap_or(profile.fix_rounds);
        profile.escalate_to = self
            .escalate_to
            .or(profile.escalate_to.take())
            .filter(|name| !name.is_empty());
        profile.fallback = self
            .fallback
            .or(profile.fallback.take())
            .filter(|name| !name.is_empty());
        profile.effort = self.effort.or(profile.effort.take());
        profile.time_limit = self.time_limit.unwrap_or(profile.time_limit);
        profile.stall_limit = self.stall_limit.unwrap_or(profile.stall_limit);
        profile.savers = self.savers.unwrap_or(std::mem::take(&mut profile.savers));
    }
}

/// A way in which one profile leads to another.
#[derive(Debug, Clone, Copy)]
pub(super) enum Link {
    Escalation,
    Fallback,
}

impl Link {
    pub fn key(self) -> &'static str {
        self.pick("escalate_to", "fallback")
    }

    pub fn of(self, profile: &Profile) -> Option<&str> {
        self.pick(&profile.escalate_to, &profile.fallback)
            .as_deref()
    }

    pub fn in_tuning(self, tuning: &Tuning) -> Option<&str> {
        self.pick(&tuning.escalate_to, &tuning.fallback).as_deref()
    }

    fn pick<T>(self, escalation: T, fallback: T) -> T {
        match self {
            Self::Escalation => escalation,
            Self::Fallback => fallback,
        }
    }
}
