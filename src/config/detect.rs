//! What can serve as a model, found from the environment and PATH alone. Nothing here connects or runs a program.

use std::collections::BTreeMap;

use super::{Agent, Api, Profile, Provider, Runner};
use crate::process::Env;

/// A provider that needs no definition.
#[derive(Debug, Clone, Copy)]
pub struct Vendor {
    pub name: &'static str,
    pub key_env: &'static str,
    api: Api,
    base_url: &'static str,
    /// The variable with which the vendor's own clients are pointed elsewhere, and the path that they add to it.
    moved_by: Option<(&'static str, &'static str)>,
    cheap: &'static str,
    strong: &'static str,
}

/// In order of preference.
pub const VENDORS: [Vendor; 4] = [
    Vendor {
        name: "anthropic",
        key_env: "ANTHROPIC_API_KEY",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        moved_by: Some(("ANTHROPIC_BASE_URL", "/v1")),
        cheap: "claude-haiku-5-5",
        strong: "claude-sonnet-5-5",
    },
    Vendor {
        name: "openai",
        key_env: "OPENAI_API_KEY",
        api: Api::OpenaiResponses,
        base_url: "https://api.openai.com/v1",
        moved_by: Some(("OPENAI_BASE_URL", "")),
        cheap: "gpt-6-luna",
        strong: "gpt-6.1-sol",
    },
    Vendor {
        name: "openrouter",
        key_env: "OPENROUTER_API_KEY",
        api: Api::OpenaiChat,
        base_url: "https://openrouter.ai/api/v1",
        moved_by: None,
        cheap: "anthropic/claude-haiku-5.5",
        strong: "anthropic/claude-sonnet-5.5",
    },
    Vendor {
        name: "gemini",
        key_env: "GEMINI_API_KEY",
        api: Api::OpenaiChat,
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        moved_by: Some(("GOOGLE_GEMINI_BASE_URL", "/v1beta/openai")),
        cheap: "gemini-3.5-flash-lite",
        strong: "gemini-3.8-flash",
    },
];

/// Keys of providers that fanout has no definition for, which commands don't get either.
pub const OTHER_KEYS: [&str; 11] = [
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_API_KEY",
    "CEREBRAS_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "MOONSHOT_API_KEY",
    "TOGETHER_API_KEY",
    "XAI_API_KEY",
];

pub fn providers(env: &Env) -> BTreeMap<String, Provider> {
    let provider = |vendor: Vendor| {
        let moved = vendor.moved_by.and_then(|(variable, path)| {
            let address = env.get(variable)?.trim_end_matches('/');
            Some(format!(
                "{}{path}",
                address.strip_suffix(path).unwrap_or(address)
            ))
        });
        let base_url = moved.unwrap_or_else(|| vendor.base_url.into());
        Provider {
            name: vendor.name.into(),
            api: vendor.api,
            base_url,
            key_env: Some(vendor.key_env.into()),
        }
    };
    VENDORS
        .into_iter()
        .map(|vendor| (vendor.name.into(), provider(vendor)))
        .collect()
}

pub fn agents(env: &Env) -> Vec<Agent> {
    Agent::ALL
        .into_iter()
        .filter(|agent| env.which(agent.program()).is_some())
        .collect()
}

/// `cheap` and `strong` from the first key that is set, else from the first agent; and each agent under its name.
pub fn profiles(providers: &BTreeMap<String, Provider>, env: &Env) -> BTreeMap<String, Profile> {
    let by_key = VENDORS.into_iter().find_map(|vendor| {
        let provider = providers.get(vendor.name)?;
        env.get(provider.key_env.as_deref()?)?;
        Some([vendor.cheap, vendor.strong].map(|model| Runner::Model {
            provider: provider.clone(),
            model: model.into(),
        }))
    });

    let agents = agents(env);
    // An agent's own choice of model suits the user's plan and login better than a name fixed here.
    let runner = |agent: &Agent| Runner::Agent {
        agent: *agent,
        model: None,
    };
    let mut profiles: Vec<_> = agents
        .iter()
        .map(|agent| Profile::new(agent.program(), runner(agent), env))
        .collect();
    if let Some([cheap, strong]) =
        by_key.or_else(|| agents.first().map(|agent| [runner(agent), runner(agent)]))
    {
        profiles.push(Profile {
            escalate_to: Some("strong".into()),
            ..Profile::new("cheap", cheap, env)
        });
        profiles.push(Profile::new("strong", strong, env));
    }
    profiles
        .into_iter()
        .map(|profile| (profile.name.clone(), profile))
        .collect()
}
