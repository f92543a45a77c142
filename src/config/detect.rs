//! What can serve as a model, found from the environment and PATH alone. Nothing here connects or runs a program.

use std::collections::BTreeMap;

use super::{Agent, Api, Profile, Provider, Runner};
use crate::process::Env;

/// A provider that needs no definition.
#[derive(Debug, Clone, Copy)]
pub struct Vendor {
    pub name: &'static str,
    pub key_env: &'static str,
    /// The variables from which the vendor's own clients take a key, if there are more. The first that is set counts.
    key_order: &'static [&'static str],
    /// The variable from which they take headers, one a line.
    custom_headers: Option<&'static str>,
    /// Headers that they send, each with the variable that holds its value.
    usual_headers: &'static [(&'static str, &'static str)],
    api: Api,
    base_url: &'static str,
    /// The variable with which the vendor's own clients are pointed elsewhere, and the path that they add to it.
    moved_by: Option<(&'static str, &'static str)>,
    cheap: &'static str,
    strong: &'static str,
}

/// The Messages API gets this one as a bearer token, and any other key as `x-api-key`.
pub const BEARER_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// In order of preference.
pub const VENDORS: [Vendor; 4] = [
    Vendor {
        name: "anthropic",
        key_env: "ANTHROPIC_API_KEY",
        key_order: &["ANTHROPIC_API_KEY", BEARER_TOKEN],
        custom_headers: Some("ANTHROPIC_CUSTOM_HEADERS"),
        usual_headers: &[],
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        moved_by: Some(("ANTHROPIC_BASE_URL", "/v1")),
        cheap: "claude-haiku-5-5",
        strong: "claude-sonnet-5-5",
    },
    Vendor {
        name: "openai",
        key_env: "OPENAI_API_KEY",
        key_order: &[],
        custom_headers: Some("OPENAI_CUSTOM_HEADERS"),
        usual_headers: &[
            ("openai-organization", "OPENAI_ORG_ID"),
            ("openai-project", "OPENAI_PROJECT_ID"),
        ],
        api: Api::OpenaiResponses,
        base_url: "https://api.openai.com/v1",
        moved_by: Some(("OPENAI_BASE_URL", "")),
        cheap: "gpt-6-luna",
        strong: "gpt-6.1-sol",
    },
    Vendor {
        name: "openrouter",
        key_env: "OPENROUTER_API_KEY",
        key_order: &[],
        custom_headers: None,
        usual_headers: &[],
        api: Api::OpenaiChat,
        base_url: "https://openrouter.ai/api/v1",
        moved_by: None,
        cheap: "anthropic/claude-haiku-5.5",
        strong: "anthropic/claude-sonnet-5.5",
    },
    Vendor {
        name: "gemini",
        key_env: "GEMINI_API_KEY",
        key_order: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
        custom_headers: None,
        usual_headers: &[],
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

impl Vendor {
    fn provider(self, env: &Env) -> Provider {
        let mut keys = self.key_order.iter().copied();
        let key_env = keys.find(|name| env.get(name).is_some());
        let key_env = key_env.unwrap_or(self.key_env);
        let mut provider = Provider::new(self.name, self.api, &self.address(env));
        provider.key_env = Some(key_env.into());

        let mut add = |name: &str, value: &str| {
            let name = name.trim().to_lowercase();
            provider.headers.insert(name, value.trim().to_owned());
        };
        // A gateway may want the token for itself, and pass the key on.
        if keys.any(|name| name == BEARER_TOKEN)
            && let Some(token) = env.get(BEARER_TOKEN)
        {
            add("authorization", &format!("Bearer {}", token.trim()));
        }
        for (name, variable) in self.usual_headers {
            if let Some(value) = env.get(variable) {
                add(name, value);
            }
        }
        let custom = self.custom_headers.and_then(|variable| env.get(variable));
        for line in custom.unwrap_or_default().lines() {
            if let Some((name, value)) = line.split_once(':') {
                add(name, value);
            }
        }
        provider
    }

    fn address(self, env: &Env) -> String {
        let moved = self
            .moved_by
            .and_then(|(variable, path)| Some((env.get(variable)?.trim(), path)));
        let Some((address, path)) = moved else {
            return self.base_url.into();
        };
        let (address, query) = address.split_at(address.find('?').unwrap_or(address.len()));
        let address = address.trim_end_matches('/');
        let address = address.strip_suffix(path).unwrap_or(address);
        format!("{address}{path}{query}")
    }
}

pub fn providers(env: &Env) -> BTreeMap<String, Provider> {
    VENDORS
        .into_iter()
        .map(|vendor| (vendor.name.into(), vendor.provider(env)))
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
