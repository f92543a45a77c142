//! Whether an agent may pay by the call with no API key from fanout, as its variables and settings files show.
//!
//! A stored login is never read. Claude Code and Codex say what kind theirs is when they start.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Agent, read_text};
use crate::process::Env;

const CLAUDE_CLOUDS: [&str; 7] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
];
/// Each may hold a key, or lead to one.
const CLAUDE_CREDENTIALS: [&str; 5] = [
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_FEDERATION_RULE_ID",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
];
const CLAUDE_MANAGED: [&str; 2] = [
    "/etc/claude-code",
    "/Library/Application Support/ClaudeCode",
];
/// What gives a Codex provider a credential of its own.
const CODEX_CREDENTIALS: [&str; 5] = [
    "env_key",
    "experimental_bearer_token",
    "auth",
    "http_headers",
    "env_http_headers",
];
const GEMINI_SYSTEM: [&str; 2] = ["/etc/gemini-cli", "/Library/Application Support/GeminiCli"];

/// Why an agent is not taken for a subscription.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PaidRoute {
    pub agent: Agent,
    /// It names a setting, and never holds its value.
    pub why: String,
    /// No subscription is used this way, so its dollars count whatever a profile says.
    pub is_certain: bool,
}

struct Sign {
    why: String,
    is_certain: bool,
}

impl Sign {
    fn certain(why: String) -> Self {
        Self {
            why,
            is_certain: true,
        }
    }

    fn doubt(why: String) -> Self {
        Self {
            why,
            is_certain: false,
        }
    }
}

/// A file of an agent's own, whatever its syntax.
struct SettingsFile {
    path: PathBuf,
    settings: Value,
}

impl SettingsFile {
    fn sets(&self, key: &str) -> String {
        format!("{} sets {key}", self.path.display())
    }
}

/// `root` is the checkout, whose own agent settings count too.
pub fn paid_routes(root: &Path, env: &Env) -> Vec<PaidRoute> {
    let route = |agent: Agent| {
        let signs = match agent {
            Agent::Claude => claude(root, env),
            Agent::Codex => codex(root, env),
            Agent::Gemini => gemini(root, env),
            Agent::Opencode | Agent::Kilo => {
                vec![Sign::doubt("its login may be any provider's key".into())]
            }
        };
        let sign = signs.into_iter().min_by_key(|sign| !sign.is_certain)?;
        Some(PaidRoute {
            agent,
            why: sign.why,
            is_certain: sign.is_certain,
        })
    };
    Agent::ALL.into_iter().filter_map(route).collect()
}

fn claude(root: &Path, env: &Env) -> Vec<Sign> {
    let own = folder(env, "CLAUDE_CONFIG_DIR", ".claude");
    let mut paths = vec![
        own.join("settings.json"),
        root.join(".claude/settings.json"),
        root.join(".claude/settings.local.json"),
    ];
    for managed in CLAUDE_MANAGED.map(Path::new) {
        paths.push(managed.join("managed-settings.json"));
        let parts = std::fs::read_dir(managed.join("managed-settings.d"));
        let parts = parts.into_iter().flatten().flatten().map(|it| it.path());
        paths.extend(parts.filter(|part| part.extension().is_some_and(|it| it == "json")));
    }
    let mut signs = Vec::new();
    let files = read_all(paths, &mut signs);

    // Its files replace the variables that it was started with, and the later file wins.
    let lookup = |name: &str| {
        let in_file = files.iter().rev().find_map(|file| {
            let value = match file.settings["env"].get(name)? {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            Some((value, file.sets(name)))
        });
        let given = || Some((env.get(name)?.to_owned(), format!("{name} is set")));
        in_file
            .or_else(given)
            .filter(|(value, _)| !value.is_empty())
    };
    for (value, why) in CLAUDE_CLOUDS.into_iter().filter_map(lookup) {
        if !["0", "false", "no", "off"].contains(&value.trim().to_lowercase().as_str()) {
            signs.push(Sign::certain(why));
        }
    }
    for (_, why) in CLAUDE_CREDENTIALS.into_iter().filter_map(lookup) {
        signs.push(Sign::doubt(why));
    }
    // A gateway that is given a subscription's token passes it on.
    if let Some((_, why)) = lookup("ANTHROPIC_BASE_URL")
        && lookup("CLAUDE_CODE_OAUTH_TOKEN").is_none()
    {
        signs.push(Sign::doubt(why));
    }

    for file in &files {
        for key in Agent::Claude.api_keys() {
            if text(&file.settings["env"][key]).is_some() {
                signs.push(Sign::doubt(file.sets(key)));
            }
        }
        if text(&file.settings["apiKeyHelper"]).is_some() {
            signs.push(Sign::doubt(file.sets("apiKeyHelper")));
        }
        if text(&file.settings["forceLoginMethod"]).is_some_and(|method| method != "claudeai") {
            signs.push(Sign::doubt(file.sets("forceLoginMethod")));
        }
    }
    signs
}

fn codex(root: &Path, env: &Env) -> Vec<Sign> {
    let paths = vec![
        "/etc/codex/config.toml".into(),
        folder(env, "CODEX_HOME", ".codex").join("config.toml"),
        root.join(".codex/config.toml"),
        "/etc/codex/managed_config.toml".into(),
    ];
    let mut signs = Vec::new();
    let files = read_all(paths, &mut signs);
    if env.get("OPENAI_BASE_URL").is_some() {
        signs.push(Sign::doubt("OPENAI_BASE_URL is set".into()));
    }

    let uses_the_login = |provider: &str| {
        let mut tables = files
            .iter()
            .filter_map(|file| file.settings["model_providers"].get(provider))
            .peekable();
        if tables.peek().is_none() {
            return provider == "openai";
        }
        tables.all(|table| {
            table["requires_openai_auth"] == true
                && CODEX_CREDENTIALS.iter().all(|key| table[key].is_null())
        })
    };
    for file in &files {
        let profile = text(&file.settings["profile"]).unwrap_or_default();
        for settings in [&file.settings, &file.settings["profiles"][profile]] {
            if text(&settings["model_provider"]).is_some_and(|name| !uses_the_login(name)) {
                signs.push(Sign::doubt(file.sets("model_provider")));
            }
            if text(&settings["openai_base_url"]).is_some() {
                signs.push(Sign::doubt(file.sets("openai_base_url")));
            }
            if settings["forced_login_method"] == "api" {
                signs.push(Sign::doubt(file.sets("forced_login_method")));
            }
        }
    }
    signs
}

/// Over ACP it uses an API key, also one from a `.env` or the keychain, unless its settings choose another way.
fn gemini(root: &Path, env: &Env) -> Vec<Sign> {
    let system = |variable: &str, name: &str| match env.get(variable) {
        Some(path) => vec![PathBuf::from(path)],
        None => GEMINI_SYSTEM.map(|it| Path::new(it).join(name)).into(),
    };
    let home = env.get("GEMINI_CLI_HOME").map_or(env.home(), PathBuf::from);
    let paths = [
        system("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", "system-defaults.json"),
        vec![home.join(".gemini/settings.json")],
        vec![root.join(".gemini/settings.json")],
        system("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "settings.json"),
    ];
    let mut signs = Vec::new();
    let files = read_all(paths.concat(), &mut signs);

    let chosen = files.iter().rev().find_map(|file| {
        let way = text(&file.settings["security"]["auth"]["selectedType"])?;
        Some((way, file.sets("security.auth.selectedType")))
    });
    match chosen {
        Some(("oauth-personal", _)) => {}
        Some(("vertex-ai" | "gemini-api-key", why)) => signs.push(Sign::certain(why)),
        Some((_, why)) => signs.push(Sign::doubt(why)),
        None => signs.push(Sign::doubt("its settings choose no Google login".into())),
    }
    for name in ["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GEMINI_BASE_URL"] {
        if env.get(name).is_some_and(|value| value != "false") {
            signs.push(Sign::doubt(format!("{name} is set")));
        }
    }
    signs
}

fn folder(env: &Env, moved_by: &str, usual: &str) -> PathBuf {
    env.get(moved_by)
        .map_or_else(|| env.home().join(usual), PathBuf::from)
}

/// Those that exist. One that can't be understood may say anything, which is a sign.
fn read_all(paths: Vec<PathBuf>, signs: &mut Vec<Sign>) -> Vec<SettingsFile> {
    let mut files = Vec::new();
    for path in paths.into_iter().filter(|path| path.is_file()) {
        match parse(&path) {
            Some(settings) => files.push(SettingsFile { path, settings }),
            None => signs.push(Sign::doubt(format!("{} can't be read", path.display()))),
        }
    }
    files
}

fn parse(path: &Path) -> Option<Value> {
    let content = read_text(path, "", "").ok()?;
    if path.extension().is_some_and(|it| it == "toml") {
        return toml::from_str(&content).ok();
    }
    let lines = content.lines();
    let json: String = lines.filter(|it| !it.trim().starts_with("//")).collect();
    if json.trim().is_empty() {
        return Some(Value::Null);
    }
    serde_json::from_str(&json).ok()
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
