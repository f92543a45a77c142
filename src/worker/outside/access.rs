//! What an agent needs under the strict sandbox: its own login, its own variables, and its API.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::program::agent_of;
use crate::agent::Assignment;
use crate::config::{Agent, Billing};
use crate::process::Launcher;
use crate::process::network::{HostPattern, Target};

/// In an agent's own folders.
const SETTINGS_FILES: [&str; 6] = [
    "settings.json",
    "config.toml",
    "opencode.json",
    "opencode.jsonc",
    "kilo.json",
    "kilo.jsonc",
];
/// How each of them names a provider's address, in a variable or in a file of any syntax.
static BASE_URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)base_?url["']?\s*[:=]\s*["']?(https?://[!#-&(-~]+)"#).expect("it is valid")
});

struct Needs {
    /// The starts of its variables' names.
    prefixes: &'static [&'static str],
    /// Its maker's API and login.
    hosts: &'static [&'static str],
    /// It calls these by itself and works without them, so a person is not asked.
    optional_hosts: &'static [&'static str],
}

fn needs(agent: Agent) -> Needs {
    match agent {
        Agent::Claude => Needs {
            prefixes: &["ANTHROPIC_", "CLAUDE_"],
            hosts: &[
                "api.anthropic.com",
                "claude.ai",
                "platform.claude.com",
                "console.anthropic.com",
            ],
            optional_hosts: &[
                "*.anthropic.com",
                "*.claude.ai",
                "*.datadoghq.com",
                "*.sentry.io",
            ],
        },
        Agent::Codex => Needs {
            prefixes: &["CODEX_", "OPENAI_"],
            hosts: &["api.openai.com", "chatgpt.com", "auth.openai.com"],
            optional_hosts: &["*.chatgpt.com"],
        },
        Agent::Opencode => Needs {
            prefixes: &["OPENCODE_"],
            hosts: &["opencode.ai", "*.opencode.ai", "models.dev"],
            optional_hosts: &[],
        },
        Agent::Kilo => Needs {
            prefixes: &["KILO_"],
            hosts: &["api.kilo.ai", "models.dev"],
            optional_hosts: &["*.posthog.com"],
        },
        Agent::Gemini => Needs {
            prefixes: &["GEMINI_", "GOOGLE_GEMINI_"],
            hosts: &[
                "generativelanguage.googleapis.com",
                "cloudcode-pa.googleapis.com",
                "oauth2.googleapis.com",
            ],
            optional_hosts: &["play.googleapis.com"],
        },
    }
}

/// `folders` are the agent's own.
pub fn grant(launcher: &mut Launcher, assignment: &Assignment, folders: &[PathBuf]) {
    let Some(gateway) = launcher.gateway.clone() else {
        return;
    };
    let agent = agent_of(&assignment.profile);
    let mut readable = folders.to_vec();
    if agent == Some(Agent::Claude) {
        readable.push(launcher.env.home().join("Library/Keychains"));
    }
    launcher
        .sandbox
        .change_guards(|guards| guards.show(readable));

    let files = folders
        .iter()
        .flat_map(|it| SETTINGS_FILES.map(|name| it.join(name)));
    let mut settings: Vec<_> = files.flat_map(std::fs::read_to_string).collect();
    if let Some(needs) = agent.map(needs) {
        gateway.allow(needs.hosts.iter().flat_map(|it| it.parse()));
        gateway.overlook(needs.optional_hosts.iter().flat_map(|it| it.parse()));
        let keys = assignment.config.key_names();
        for (name, value) in gateway.users_env().iter() {
            let shown = name.to_string_lossy();
            let is_its_own = needs.prefixes.iter().any(|it| shown.starts_with(it));
            // Its billing has decided on the keys.
            if is_its_own && !keys.iter().any(|key| *key == shown) {
                settings.push(format!("{shown}={}", value.display()));
                launcher.env = launcher.env.clone().with(name, value);
            }
        }
    }

    let mut urls: Vec<_> = settings.iter().flat_map(|text| base_urls(text)).collect();
    // Which provider the others use can't be known.
    let has_one_maker = matches!(agent, Some(Agent::Claude | Agent::Codex | Agent::Gemini));
    if !has_one_maker && assignment.profile.billing == Billing::Api {
        let providers = assignment.config.providers.values();
        urls.extend(providers.map(|provider| provider.base_url.as_str()));
    }
    gateway.allow(
        urls.into_iter()
            .filter_map(Target::of_url)
            .map(HostPattern::Exact),
    );
}

fn base_urls(settings: &str) -> impl Iterator<Item = &str> {
    let found = BASE_URL.captures_iter(settings);
    found.filter_map(|found| settings.get(found.get_group(1)?.range()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_providers_address_is_found_in_each_syntax() {
        for settings in [
            "ANTHROPIC_BASE_URL=https://a.test/v1",
            r#"{"env": {"ANTHROPIC_BASE_URL": "https://a.test/v1"}, "url": "https://b.test"}"#,
            "model_providers.s = { base_url = 'https://a.test/v1' }",
            r#"{"options":{"baseURL":"https://a.test/v1"}}"#,
        ] {
            assert_eq!(
                Vec::from_iter(super::base_urls(settings)),
                ["https://a.test/v1"]
            );
        }
    }
}
