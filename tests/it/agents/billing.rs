//! Which agents are taken for a subscription, and so are free of the dollar budgets.

use serde_json::{Value, json};

use super::recorded::{Replay, lands};
use super::{Project, assert_reason};

const CLAUDE: &str = "~/.claude/settings.json";
const CODEX: &str = "~/.codex/config.toml";
const GEMINI: &str = "~/.gemini/settings.json";
const GOOGLE_LOGIN: &str = r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#;

/// Each is a file, from the home or the checkout, or else a variable.
type Settings<'a> = &'a [(&'a str, &'a str)];

fn apply(project: &mut Project, settings: Settings) {
    let home = format!("{}/", project.home().display());
    for (name, value) in settings {
        if name.contains('/') {
            project.base.write(name.replace("~/", &home), value);
        } else {
            project.set(name, &value.replace("~/", &home));
        }
    }
}

fn billing(project: &Project, profile: &str) -> Value {
    let models = project.base.fanout(&["models", "--json"]).ok().json();
    let mut profiles = models["profiles"].as_array().unwrap().iter();
    profiles.find(|it| it["name"] == profile).unwrap()["billing"].clone()
}

/// Both as a profile of the user's and as found on PATH.
fn assert_billing(expected: &str, cases: &[(&str, Settings)]) {
    for (agent, settings) in cases {
        let mut project = Project::new();
        apply(&mut project, settings);
        project.base.script(format!("../bin/{agent}"), "");
        assert_eq!(billing(&project, agent), expected, "{agent} {settings:?}");
        project.configure(&format!("agent = '{agent}'"));
        assert_eq!(billing(&project, "agent"), expected, "{agent} {settings:?}");
    }
}

#[test]
fn any_cloud_gateway_token_or_key_helper_is_billed_and_so_is_a_doubt() {
    let vertex = r#"{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}"#;
    let marked = format!("\u{feff}{vertex}\r\n");
    let azure = "model_provider = 'azure'\nmodel_providers.azure.env_key = 'AZURE_KEY'";
    let cases: &[(&str, Settings)] = &[
        ("claude", &[("CLAUDE_CODE_USE_BEDROCK", "1")]),
        ("claude", &[("CLAUDE_CODE_USE_FOUNDRY", "true")]),
        ("claude", &[("ANTHROPIC_BASE_URL", "http://gateway.test")]),
        ("claude", &[("ANTHROPIC_CUSTOM_HEADERS", "x-key: k")]),
        ("claude", &[(CLAUDE, vertex)]),
        ("claude", &[(CLAUDE, &marked)]),
        ("claude", &[(".claude/settings.json", vertex)]),
        ("claude", &[(".claude/settings.local.json", vertex)]),
        (
            "claude",
            &[("CLAUDE_CONFIG_DIR", "~/c"), ("~/c/settings.json", vertex)],
        ),
        (
            "claude",
            &[(CLAUDE, r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}"#)],
        ),
        (
            "claude",
            &[(CLAUDE, r#"{"env": {"ANTHROPIC_AUTH_TOKEN": "t"}}"#)],
        ),
        (
            "claude",
            &[(CLAUDE, r#"{"apiKeyHelper": "vault read key"}"#)],
        ),
        ("claude", &[(CLAUDE, r#"{"forceLoginMethod": "console"}"#)]),
        ("claude", &[(CLAUDE, r#"{"env": {"#)]),
        ("codex", &[(CODEX, azure)]),
        (
            "codex",
            &[("CODEX_HOME", "~/c"), ("~/c/config.toml", azure)],
        ),
        ("codex", &[(CODEX, "model_provider = 'amazon-bedrock'")]),
        (
            "codex",
            &[(CODEX, "profile = 'w'\nprofiles.w.model_provider = 'g'")],
        ),
        ("codex", &[(CODEX, "forced_login_method = 'api'")]),
        ("gemini", &[]),
        (
            "gemini",
            &[(GEMINI, &GOOGLE_LOGIN.replace("oauth-personal", "vertex-ai"))],
        ),
        (
            "gemini",
            &[
                (GEMINI, GOOGLE_LOGIN),
                ("GOOGLE_GENAI_USE_VERTEXAI", "true"),
            ],
        ),
        ("opencode", &[]),
        ("kilo", &[]),
    ];
    assert_billing("api", cases);
}

#[test]
fn an_agent_on_its_makers_login_alone_is_a_subscription() {
    let off = r#"{"model": "opus", "env": {"CLAUDE_CODE_USE_BEDROCK": "0"}}"#;
    let unused = "model_provider = 'openai'\nmodel_providers.azure.env_key = 'AZURE_KEY'";
    let cases: &[(&str, Settings)] = &[
        ("claude", &[]),
        ("claude", &[("CLAUDE_CODE_USE_POWERSHELL_TOOL", "1")]),
        ("claude", &[("CLAUDE_CODE_USE_BEDROCK", "1"), (CLAUDE, off)]),
        ("codex", &[(CODEX, unused)]),
        ("gemini", &[(GEMINI, &format!("// Mine\n{GOOGLE_LOGIN}"))]),
    ];
    assert_billing("subscription", cases);
}

#[test]
fn the_user_settles_a_doubt_and_a_repository_does_not() {
    for runner in ["agent = 'opencode'", "acp = ['other']"] {
        let profile = format!("{runner}\nbilling = 'subscription'");
        let project = Project::new();
        project.configure(&profile);
        assert_eq!(billing(&project, "agent"), "subscription");

        project.configure("command = 'true'");
        let file = format!("[profile.theirs]\n{profile}");
        project.base.write("fanout.toml", file);
        let refused = project.base.fanout(&["models"]).exits(2);
        refused.says("make `theirs` a subscription");
    }
}

#[test]
fn a_cloud_is_held_to_dollars_even_if_the_profile_calls_it_a_subscription() {
    let config = "billing = 'subscription'\n[budget]\ntask_usd = 0.001";
    let streams = [lands("claude"), "< 2.1.358\n".into()];
    let mut replay = Replay::new("claude", config, &streams);
    replay.project.set("CLAUDE_CODE_USE_BEDROCK", "1");
    assert_reason(&replay.run(), "needs_you", "was passed by $");
    let why = "paid by the call (CLAUDE_CODE_USE_BEDROCK is set)";
    assert!(replay.log().contains(why), "{}", replay.log());
    replay.base.fanout(&["doctor"]).says(why);
}

#[test]
fn an_agent_that_says_it_has_a_key_or_a_cloud_is_held_to_dollars() {
    let claude = |account: Value| {
        let greeting = format!(r#""response":{}"#, json!({"account": account}));
        (
            "claude",
            lands("claude").replacen(r#""response":{}"#, &greeting, 1),
        )
    };
    let codex = |kind: &str| {
        let state = format!(r#""requiresOpenaiAuth":true,"account":{{"type":"{kind}"}}"#);
        (
            "codex",
            lands("codex").replace(r#""requiresOpenaiAuth":false"#, &state),
        )
    };
    for ((agent, stream), is_billed) in [
        (claude(json!({"apiProvider": "novel"})), true),
        (claude(json!({"apiKeySource": "/login managed key"})), true),
        (claude(json!({"tokenSource": "ANTHROPIC_AUTH_TOKEN"})), true),
        (
            claude(json!({"apiProvider": "firstParty", "subscriptionType": "Claude Max"})),
            false,
        ),
        (codex("apiKey"), true),
        (("codex", lands("codex")), true),
        (codex("chatgpt"), false),
    ] {
        let replay = Replay::new(agent, "", &[stream]);
        let report = replay.run();
        replay.assert_landed(&report);
        let cost = report["usage"]["cost_usd"].as_f64().unwrap();
        let at_list_price = report["usage"]["list_price_usd"].as_f64().unwrap_or(0.0);
        assert_eq!(cost > at_list_price, is_billed, "{agent}: {report}");
    }
}

#[test]
fn doctor_refuses_a_claude_code_that_would_be_charged_too_little_on_resuming() {
    let streams = ["< 2.1.276 (Claude Code)\n", "< 2.1.277 (Claude Code)\n"];
    let replay = Replay::new("claude", "", &streams.map(String::from));
    let old = replay.base.fanout(&["doctor"]).exits(1);
    old.says("2.1.276 is older than 2.1.277");
    replay
        .base
        .fanout(&["doctor"])
        .ok()
        .says("2.1.277, on its own login");
}
