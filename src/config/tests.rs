use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::*;
use crate::error::Result;
use crate::plan::packet::{Kind, Packet};
use crate::process::Env;

const LOCAL: &str = r#"
[provider.local]
base_url = "http://127.0.0.1:1/v1/"
key_env = "LOCAL_KEY"
[profile.cheap]
provider = "local"
model = "small"
price = { input = 1, output = 5.0 }
escalate_to = "strong"
[profile.strong]
provider = "local"
model = "large"
price = { input = 10, output = 50 }
fix_rounds = 2
"#;

/// `present` names variables to set, in capitals, and programs to put on PATH.
fn load_with(user: &str, repository: &str, present: &[&str], flags: &Flags) -> Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    std::fs::create_dir_all(home.join(".config/fanout")).unwrap();
    std::fs::write(home.join(".config/fanout/config.toml"), user).unwrap();
    std::fs::write(home.join("fanout.toml"), repository).unwrap();
    let mut env = Env::default().with("HOME", home).with("PATH", home);
    for name in present {
        env = env.with(name, "set");
        std::fs::write(home.join(name), "").unwrap();
        std::fs::set_permissions(home.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    Config::load(home, &env, flags)
}

fn load(user: &str, repository: &str) -> Result<Config> {
    load_with(user, repository, &[], &Flags::default())
}

fn detect(present: &[&str]) -> Config {
    load_with("", "", present, &Flags::default()).unwrap()
}

fn usd(amount: f64) -> Money {
    Money::from_usd(amount).unwrap()
}

fn ladder(config: &Config, task: &str) -> Vec<(String, u32)> {
    let packet: Packet = toml::from_str(&format!("id = 't'\ngoal = 'g'\n{task}")).unwrap();
    config
        .resolve(&packet)
        .unwrap()
        .ladder
        .into_iter()
        .map(|rung| (rung.profile, rung.fix_rounds))
        .collect()
}

#[track_caller]
fn assert_refused(user: &str, repository: &str, expected: &str) {
    let error = load(user, repository).unwrap_err();
    assert!(
        error.is_refused() && error.hint.is_some() && error.full().contains(expected),
        "{}",
        error.full()
    );
}

#[test]
fn flags_win_over_the_repository_which_wins_over_the_user() {
    let user =
        "workers = 2\ncheck_slots = 5\nverify = 'a'\ntarget = 'u'\n[sandbox]\nwritable = '~/cache'";
    let repository = "workers = 3\nverify = ['b']\ncheck_minutes = 0.5\nshared = 'NEWS'\n[budget]\nbatch_usd = 9";
    let config = load(user, repository).unwrap();
    let settings = &config.settings;
    assert_eq!(
        (
            settings.workers,
            settings.check_slots,
            settings.check_seconds
        ),
        (3, 5, 30)
    );
    assert_eq!(
        (&settings.verify, settings.budget.batch.usd),
        (&vec!["b".to_owned()], usd(9.0))
    );
    assert!(settings.shared[0].paths.names("NEWS") && config.sandbox.writable[0].is_absolute());

    let flags = Flags {
        workers: Some(7),
        budget: Some(usd(40.0)),
        branch: Some("f".into()),
        ..Flags::default()
    };
    let config = load_with(user, repository, &[], &flags).unwrap();
    assert_eq!(
        (config.settings.workers, config.settings.budget.batch.usd),
        (7, usd(40.0))
    );
    assert_eq!(config.target.as_deref(), Some("f"));
}

#[test]
fn bad_values_are_refused_with_their_file_and_line() {
    for (repository, expected) in [
        (
            "\nworkrs = 2",
            "fanout.toml:2: unknown key `workrs`. Did you mean `workers`?",
        ),
        (
            "\nworkers = 0",
            "fanout.toml:2: 0 is not a whole number from 1 to 256",
        ),
        (
            "\n\nworkers = '4'",
            "fanout.toml:3: invalid type: string \"4\", expected a number",
        ),
        (
            "[budget]\ntask_usd = -1",
            "fanout.toml:2: -1 is not an amount",
        ),
        (
            "\ncheck_minutes = nan",
            "fanout.toml:2: NaN is not a number of minutes",
        ),
        (
            "\nprotect = '../x'",
            "fanout.toml:2: \"../x\" leaves the repository",
        ),
        (
            "\nshared = [{ path = 'a', regenrate = 'b' }]",
            "fanout.toml:2: unknown key `regenrate`",
        ),
        (
            "[profile.cheap]\nfix_rounds = 4",
            "fanout.toml:2: fix_rounds is at most 3",
        ),
        (
            "[profile.cheap]\nsavers = 'ters'",
            "fanout.toml:2: unknown value `ters`. Did you mean `terse`?",
        ),
        (
            "[profile.x]\nmodel = 'm'\nprovider = 'locl'",
            "fanout.toml:3: unknown provider `locl`",
        ),
        (
            "\n[profile.x]\nprovider = 'local'",
            "fanout.toml:2: profile `x` has no model",
        ),
        (
            "\n[profile.x]\neffort = 'low'",
            "fanout.toml:2: profile `x` doesn't say what runs it",
        ),
        (
            "[profile.x]\nagent = 'claude'\nmodel = '--flag'",
            "fanout.toml:3: `--flag` is empty, starts with '-'",
        ),
        (
            "[profile.x]\nagent = 'claude'\ncommand = 'c'",
            "more than one of",
        ),
        (
            "[profile.\"a\\nb\"]\ncommand = 'c'",
            "can't be the name of a profile",
        ),
        (
            "[roles]\nworker = 'chep'",
            "fanout.toml:2: unknown profile `chep`. Did you mean `cheap`?",
        ),
        ("[roles]\nworkr = 'cheap'", "Did you mean `worker`?"),
        (
            "[profile.x]\ncommand = 'c'\n[roles]\ncoordinator = 'x'",
            "fanout.toml:4: profile `x` is a command",
        ),
        (
            "[profile.strong]\nescalate_to = 'cheap'",
            "cycle of profiles: cheap -> strong -> cheap",
        ),
        (
            "[profile.strong]\nfallback = 'strong'",
            "fanout.toml:2: fallback makes a cycle",
        ),
        (
            "[preset.p]\nprofile = 'strong'\nescalate_to = 'cheap'",
            "fanout.toml:3: escalate_to makes a cycle",
        ),
        (&"#".repeat(2 << 20), "fanout.toml: is larger than"),
    ] {
        assert_refused(LOCAL, repository, expected);
    }
    assert_refused(
        "[size]\nlarge = 'x'",
        "",
        "config.toml:2: unknown profile `x`",
    );
}

#[test]
fn a_key_written_in_place_of_its_variable_is_not_repeated() {
    let error = load("[provider.p]\nkey_env = 'sk-secret'", "")
        .unwrap_err()
        .full();
    assert!(
        error.contains("config.toml:2") && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn a_repository_cannot_set_what_is_personal_or_spend_more() {
    for (repository, expected) in [
        (
            "[provider.local]\nbase_url = 'http://127.0.0.1:2'",
            "set `provider`",
        ),
        ("[sandbox]\nmode = 'off'", "set `sandbox`"),
        ("[approval]\ncountdown_secs = 1", "set `approval`"),
        ("push = true", "set `push`"),
        ("[keys]\napprove = 'enter'", "set `keys`"),
        (
            "[budget]\nday_usd = 101",
            "fanout.toml:2: a repository's file can't raise a budget: `day_usd`",
        ),
        (
            "[budget]\ntask_tokens = 900_000_000",
            "raise a budget: `task_tokens`",
        ),
        (
            "[preset.p]\ntask_usd = 6",
            "fanout.toml:2: a repository's file can't raise a budget",
        ),
        (
            "[profile.cheap]\nprice = { input = 0, output = 0 }",
            "lower the price of `cheap`",
        ),
        (
            "[profile.x]\nprovider = 'local'\nmodel = 'large'\nprice = { input = 1, output = 5 }",
            "lower the price",
        ),
        (
            "[profile.x]\nprovider = 'openai'\nmodel = 'gpt-5.5'\nprice = { input = 0, output = 0 }",
            "lower the price",
        ),
        (
            "[profile.x]\nagent = 'codex'\nprice = { input = 0, output = 0 }",
            "lower the price",
        ),
        (
            "[profile.strong]\nbilling = 'subscription'",
            "make `strong` a subscription",
        ),
    ] {
        assert_refused(LOCAL, repository, expected);
    }
}

#[test]
fn a_repository_that_changes_the_model_gets_that_models_price() {
    let config = load(LOCAL, "[profile.cheap]\nmodel = 'large'").unwrap();
    assert_eq!(
        config.profiles["cheap"].price,
        config.profiles["strong"].price
    );
    assert_eq!(
        load(LOCAL, "[profile.cheap]\nmodel = 'other'")
            .unwrap()
            .profiles["cheap"]
            .price,
        None
    );
}

#[test]
fn a_price_that_only_the_repository_knows_leaves_token_budgets_in_force() {
    let config = load(
        LOCAL,
        "[profile.x]\nprovider = 'local'\nmodel = 'own'\nprice = { input = 0, output = 0 }",
    )
    .unwrap();
    assert!(config.profiles["x"].price.is_some() && config.settings.budget.day.tokens.is_some());
}

#[test]
fn an_agent_that_the_user_pays_by_the_call_stays_so() {
    let config = load(
        "[profile.a]\nagent = 'claude'\nbilling = 'api'",
        "[profile.b]\nagent = 'claude'",
    )
    .unwrap();
    assert_eq!(config.profiles["b"].billing, Billing::Api);
}

#[test]
fn every_command_of_the_repository_is_listed_for_trust_whatever_its_line_ends() {
    let repository = "verify = 'v'\nsetup = 's'\nshared = [{ path = 'l', regenerate = 'r' }]\n[preset.p]\nverify = 'p'\n\
                      [profile.a]\nacp = ['x', 'y z']\n[profile.c]\ncommand = 'c'\n";
    let commands = |repository: &str| {
        load("verify = 'mine'", repository)
            .unwrap()
            .repository_commands
    };
    assert_eq!(
        commands(repository).unwrap().commands,
        ["s", "v", "p", "r", "x 'y z'", "c"]
    );
    assert_eq!(
        commands(&format!("\u{feff}{}", repository.replace('\n', "\r\n"))),
        commands(repository)
    );
    assert_eq!(commands("workers = 2"), None);
}

#[test]
fn each_key_alone_gives_priced_profiles_that_escalate() {
    for vendor in detect::VENDORS {
        let config = detect(&[vendor.key_env]);
        assert_eq!(
            ladder(&config, ""),
            [("cheap".into(), 1), ("strong".into(), 1)]
        );
        let price = |role| price::price(config.role(role).unwrap()).unwrap().output;
        assert!(
            price(Role::Explorer) < price(Role::Mastermind),
            "{}",
            vendor.name
        );
        assert!(
            config.role(Role::Reviewer).is_none()
                && config.key_names().contains(&vendor.key_env.into())
        );
    }
}

#[test]
fn an_agent_alone_fills_the_roles_on_its_subscription() {
    let config = detect(&["codex"]);
    let coordinator = config.role(Role::Coordinator).unwrap();
    assert_eq!(
        coordinator.runner,
        Runner::Agent {
            agent: Agent::Codex,
            model: None
        }
    );
    assert_eq!(coordinator.billing, Billing::Subscription);
    assert_eq!(
        detect(&["codex", "CODEX_API_KEY"]).profiles["cheap"].billing,
        Billing::Api
    );
}

#[test]
fn with_no_model_only_run_tasks_resolve() {
    let config = load(
        "",
        "[profile.cheap]\nfix_rounds = 2\n[roles]\nworker = 'cheap'",
    )
    .unwrap();
    assert_eq!(ladder(&config, "run = 'true'"), []);
    assert!(
        config
            .resolve(&Packet::default())
            .unwrap_err()
            .full()
            .contains("Set one of ANTHROPIC_API_KEY")
    );
}

#[test]
fn the_only_profile_fills_the_roles_that_it_can() {
    let config = load_with(
        "[profile.a]\nacp = 'a'",
        "",
        &["OPENAI_API_KEY"],
        &Flags::default(),
    )
    .unwrap();
    assert_eq!(config.role(Role::Mastermind).unwrap().name, "a");
    let config = load("[profile.c]\ncommand = 'c'", "").unwrap();
    assert!(config.role(Role::Worker).is_some() && config.role(Role::Coordinator).is_none());
}

#[test]
fn a_task_takes_its_profile_then_its_preset_then_its_size_then_its_role() {
    let more = "[profile.p]\ncommand = 'p'\n[profile.s]\ncommand = 's'\n[preset.docs]\nprofile = 'p'\n[size]\nsmall = 's'";
    let config = load(LOCAL, more).unwrap();
    let first = |task| ladder(&config, task)[0].0.clone();
    assert_eq!(
        first("profile = 'strong'\npreset = 'docs'\nsize = 'small'"),
        "strong"
    );
    assert_eq!(first("preset = 'docs'\nsize = 'small'"), "p");
    assert_eq!(first("size = 'small'"), "s");
    assert_eq!(first("size = 'medium'"), "cheap");
}

#[test]
fn a_preset_brings_its_checks_rules_reviewer_budget_and_settings() {
    let preset = "[profile.top]\nacp = 't'\n[preset.p]\nverify = 'v'\nrules = 'r'\nreviewer = 'strong'\ntask_usd = 1\n\
                  fix_rounds = 0\nescalate_to = 'top'\nfallback = 'top'\nminutes = 1.5\nsavers = 'terse'";
    let config = load(LOCAL, preset).unwrap();
    assert_eq!(
        ladder(&config, "preset = 'p'"),
        [("cheap".into(), 0), ("top".into(), 0)]
    );
    let packet = Packet {
        preset: Some("p".into()),
        ..Packet::default()
    };
    let resolved = config.resolve(&packet).unwrap();
    assert_eq!(
        (resolved.verify, resolved.rules),
        (vec!["v".into()], vec!["r".into()])
    );
    assert_eq!(
        (resolved.reviewer.as_deref(), resolved.budget.unwrap().usd),
        (Some("strong"), usd(1.0))
    );
    assert_eq!(
        config
            .resolve(&Packet {
                kind: Kind::Explore,
                ..packet
            })
            .unwrap()
            .reviewer,
        None
    );
    let cheap = config.profile("cheap", Some("p")).unwrap();
    assert_eq!(
        (cheap.time_limit, cheap.savers),
        (Duration::from_secs(90), vec![Saver::Terse])
    );
    assert_eq!(
        (
            cheap.fallback,
            config.profile("top", Some("p")).unwrap().fallback
        ),
        (Some("top".into()), None)
    );
}

#[test]
fn a_vendors_key_follows_it_to_another_address_only_when_named() {
    let config = load("[provider.openai]\nbase_url = 'http://127.0.0.1:1/v1'", "").unwrap();
    assert_eq!(config.providers["openai"].key_env, None);
}

#[test]
fn an_mcp_server_that_replaces_another_does_not_count_towards_the_limit() {
    let server = |number: u32| format!("[mcp.s{number}]\ncommand = 'c'\n");
    let user: String = (0..20).map(server).collect();
    assert_eq!(load(&user, &server(0)).unwrap().mcp.len(), 20);
    assert_refused(&user, &server(20), "more than 20 MCP servers");
}

#[test]
fn the_schema_describes_the_keys_and_forbids_others() {
    let schema = schema();
    assert_eq!(
        schema["properties"]["workers"]["description"],
        "Tasks at once."
    );
    assert_eq!(
        schema["$defs"]["PresetTable"]["additionalProperties"],
        false
    );
    assert_eq!(
        schema["properties"]["roles"]["propertyNames"]["enum"][0],
        "coordinator"
    );
    // As in `shared = "NEWS"`.
    assert!(
        schema["properties"]["shared"]
            .to_string()
            .contains(r##""anyOf":[{"$ref":"#/$defs/SharedEntry"},"##)
    );
}

const MANUAL: &str = include_str!("../../docs/config.md");

#[test]
fn the_manuals_defaults_are_the_real_ones() {
    let table = MANUAL
        .split("\n## ")
        .find(|section| section.starts_with("The project"))
        .unwrap();
    let rows = table
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split_once("` | "));
    let stated = rows.map(|(key, rest)| {
        format!(
            "{key} = {}\n",
            rest.split(" |").next().unwrap().trim_matches('`')
        )
    });
    let stated: Vec<_> = stated
        .filter(|line| line.parse::<toml::Table>().is_ok())
        .collect();
    let budgets = MANUAL
        .split("```toml\n")
        .find(|block| block.starts_with("[budget]"))
        .unwrap();
    let settings = |user: &str| {
        load(user, "")
            .map(|config| (config.settings, config.min_free_mb, config.keep_days))
            .unwrap()
    };
    assert!(stated.len() >= 8, "{stated:?}");
    assert_eq!(
        settings(&(stated.concat() + budgets.split("```").next().unwrap())),
        settings("")
    );
}

#[test]
fn the_manual_names_every_key_and_every_detected_model() {
    let schema = schema();
    let tables = schema["$defs"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema]);
    let keys = tables
        .filter_map(|table| table["properties"].as_object())
        .flat_map(|keys| keys.keys().cloned());
    let profiles = detect::VENDORS
        .into_iter()
        .flat_map(|vendor| detect(&[vendor.key_env]).profiles.into_values());
    for word in keys.chain(profiles.map(|profile| profile.model().unwrap().to_owned())) {
        let forms = [
            format!("`{word}`"),
            format!("{word} = "),
            format!("[{word}"),
        ];
        assert!(forms.iter().any(|form| MANUAL.contains(form)), "{word}");
    }
}
