//! `doctor`: what is missing and how to mend it. Unless it is asked to run the checks, it changes nothing and
//! connects to nothing.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::future::join_all;
use serde::Serialize;

use super::args::Output;
use super::repo_context::refuse_in_task;
use super::{Exit, RepoContext, models, print};
use crate::config::{Agent, Billing, Config, Profile, Provider, Runner, SandboxMode, detect};
use crate::error::{Error, Result};
use crate::imports::Imports;
use crate::link::frame;
use crate::plan::batch::By;
use crate::plan::settings::Role;
use crate::process::{Env, Program, sandbox};
use crate::store::trust;
use crate::worker::outside;
use crate::{link, state_branch, text, tui};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Work can start, with a limit.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    name: String,
    status: Level,
    text: String,
    mend: Option<String>,
}

fn ok(name: &str, text: impl Into<String>) -> Finding {
    Finding {
        name: name.into(),
        status: Level::Ok,
        text: text.into(),
        mend: None,
    }
}

fn warning(name: &str, text: impl Into<String>, mend: impl Into<String>) -> Finding {
    Finding {
        status: Level::Warning,
        mend: Some(mend.into()),
        ..ok(name, text)
    }
}

fn problem(name: &str, error: Error) -> Finding {
    Finding {
        status: Level::Problem,
        mend: error.hint,
        ..ok(name, error.message)
    }
}

fn judged(name: &str, result: Result<String>) -> Finding {
    result.map_or_else(|error| problem(name, error), |text| ok(name, text))
}

/// With `trial`, the checks are run on that word.
pub async fn run(trial: Option<By>, output: Output) -> Result<Exit> {
    if trial.is_some() {
        refuse_in_task()?;
    }
    let env = Env::current();
    let context = RepoContext::find().await;
    let config = models::config_anywhere(context.as_ref().ok());
    let mut findings = vec![judged("git", git(&env).await)];
    match &context {
        Ok(context) => findings.extend(repository(context, config.as_ref().ok()).await),
        Err(error) => findings.push(problem("repository", error.clone())),
    }

    match &config {
        Ok(config) => {
            findings.push(ok("config", config_files(context.as_ref().ok(), config)));
            if let Ok(context) = &context {
                findings.extend(commands(context, config).await);
                let has_commands =
                    !config.settings.verify.is_empty() || !config.settings.setup.is_empty();
                if has_commands && let Some(by) = trial {
                    findings.push(judged("trial", try_checks(context, by).await));
                }
            }
            // The TUI starts all the same, with the defaults.
            if let Some(mistake) = tui::mistake(config) {
                findings.push(Finding {
                    status: Level::Warning,
                    ..problem("terminal", mistake)
                });
            }
            findings.push(confinement(config));
            findings.extend(roles(config));
            findings.extend(providers(config, &env));
            findings.extend(agents(config, &env).await);
        }
        Err(error) => findings.push(problem("config", error.clone())),
    }

    let is_sound = findings
        .iter()
        .all(|finding| finding.status != Level::Problem);
    if output.json {
        print::json(&serde_json::json!({"ok": is_sound, "findings": findings}));
    } else {
        print::out(print::table(
            &findings.iter().flat_map(rows).collect::<Vec<_>>(),
        ));
    }
    Ok(Exit::done_if(is_sound))
}

fn rows(finding: &Finding) -> Vec<Vec<String>> {
    let level = format!("{:?}", finding.status).to_lowercase();
    let mut lines = finding
        .text
        .lines()
        .chain(finding.mend.as_deref())
        .map(text::one_line);
    let first = vec![
        level,
        text::one_line(&finding.name),
        lines.next().unwrap_or_default(),
    ];
    [first]
        .into_iter()
        .chain(lines.map(|line| vec![String::new(), String::new(), line]))
        .collect()
}

async fn try_checks(context: &RepoContext, by: By) -> Result<String> {
    print::aside("Running setup and the checks in a worktree...");
    let tried = context
        .client()
        .await?
        .call(by, frame::Command::TryChecks)
        .await;
    tried.map(|receipt| receipt.text).map_err(|error| Error {
        message: context.secrets().redact(&error.message),
        ..error
    })
}

/// One that is too old is refused with the identity, as it is before a run.
async fn git(env: &Env) -> Result<String> {
    let output = Program::new("git", Path::new("/"), env.clone())
        .args(["--version"])
        .output()
        .await;
    let said = output.map_err(|error| error.hint("Install git."))?.stdout;
    Ok(String::from_utf8_lossy(&said)
        .trim()
        .trim_start_matches("git version ")
        .into())
}

async fn repository(context: &RepoContext, config: Option<&Config>) -> Vec<Finding> {
    let target = context
        .repo
        .target(config.and_then(|config| config.target.as_deref()))
        .await;
    let plan = link::state(&context.layout).and_then(|state| {
        let engine = if context.layout.has_engine()? {
            "an"
        } else {
            "no"
        };
        Ok(format!(
            "{}, and {engine} engine is running",
            text::count(state.open.len(), "open task")
        ))
    });
    let mut findings = vec![
        ok("repository", context.repo.checkout.display().to_string()),
        judged(
            "branch",
            target.map(|(branch, tip)| format!("slices land on {branch}, now at {}", tip.short())),
        ),
        judged("identity", context.repo.identity().await),
        judged("plan", plan),
    ];
    if let Err(error) = state_branch::check_usable(&context.repo).await {
        findings.push(Finding {
            status: Level::Warning,
            ..problem("state branch", error)
        });
    }
    findings
}

fn config_files(context: Option<&RepoContext>, config: &Config) -> String {
    let own = context.map(|context| context.repo.checkout.join(crate::plan::gate::CONFIG_FILE));
    let files = [config.user_file()]
        .into_iter()
        .chain(own)
        .filter(|file| file.exists());
    match files
        .map(|file| file.display().to_string())
        .collect::<Vec<_>>()
        .as_slice()
    {
        [] => "no file, so the defaults hold".into(),
        files => files.join(" and "),
    }
}

async fn commands(context: &RepoContext, config: &Config) -> Vec<Finding> {
    let settings = &config.settings;
    let mut findings = vec![match settings.verify.as_slice() {
        [] => warning(
            "checks",
            "none is set, so a task with no check of its own needs you before it lands",
            "`fanout init` looks for the test command, or set `verify` in fanout.toml.",
        ),
        verify => ok("checks", text::some_of(verify, 5)),
    }];
    // Only a plain first word is judged: anything else takes a shell to understand.
    let is_plain = |word: &&str| {
        word.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };

    let programs = settings
        .verify
        .iter()
        .chain(&settings.setup)
        .filter_map(|command| command.split_whitespace().next());
    let builtins = [
        "cd", "if", "for", "while", "case", "export", "set", "exec", "exit", "command", "ulimit",
        "umask",
    ];
    let is_missing =
        |word: &&str| !builtins.contains(word) && context.hello.env.which(word).is_none();
    let missing: std::collections::BTreeSet<_> =
        programs.filter(is_plain).filter(is_missing).collect();
    if !missing.is_empty() {
        let text = format!("not on PATH: {}", text::some_of(missing, 5));
        findings.push(warning(
            "commands",
            text,
            "Install it, or mend `verify` and `setup` in the config.",
        ));
    }

    let imports = Imports::find(&context.repo).await.warning();
    findings.extend(imports.map(|text| Finding {
        status: Level::Warning,
        ..ok("imports", text)
    }));
    if let Some(untrusted) = trust::untrusted(&context.layout, config) {
        let count = text::count(untrusted.commands.len(), "command");
        findings.push(ok(
            "trust",
            format!("the next card will ask you to trust {count} from fanout.toml"),
        ));
    }
    findings
}

fn confinement(config: &Config) -> Finding {
    let file = config.user_file();
    match (config.sandbox.mode, sandbox::unavailable()) {
        (SandboxMode::Off, _) => warning(
            "sandbox",
            "not in force, as `sandbox.mode` is \"off\": commands can write wherever you can",
            format!("Set it to \"auto\" in {}.", file.display()),
        ),
        (SandboxMode::Required, Some(why)) => problem(
            "sandbox",
            Error::new(format!("required, but {why}")).hint(format!(
                "Use a Linux with Landlock, or set `sandbox.mode` to \"auto\" in {}.",
                file.display()
            )),
        ),
        (SandboxMode::Auto, Some(why)) => warning(
            "sandbox",
            format!("not in force: {why}"),
            "Scopes are still held at landing. For confinement, use a Linux with Landlock, or a container.",
        ),
        (_, None) => ok(
            "sandbox",
            "Landlock confines writes to the worktree, $TMPDIR and package caches",
        ),
    }
}

fn roles(config: &Config) -> Vec<Finding> {
    let finding = |role: Role| match config.role(role) {
        Some(profile) => ok(
            role.name(),
            format!("{}: {}", profile.name, models::runner(profile)),
        ),
        None => {
            let limit = if role == Role::Worker {
                "only `run` tasks work"
            } else {
                "only plans and lists work"
            };
            warning(
                role.name(),
                format!("no model or agent, so {limit}"),
                config.no_role(role).hint.unwrap_or_default(),
            )
        }
    };

    let roles: &[Role] = if config.profiles.is_empty() {
        &[Role::Worker]
    } else {
        &[Role::Coordinator, Role::Worker]
    };
    roles.iter().copied().map(finding).collect()
}

/// Those that a profile uses.
fn providers(config: &Config, env: &Env) -> Vec<Finding> {
    let used = config
        .profiles
        .values()
        .filter_map(|profile| match &profile.runner {
            Runner::Model { provider, .. } => Some((&provider.name, provider)),
            _ => None,
        });
    let finding = |provider: &Provider| {
        let name = format!("provider {}", provider.name);
        // An address may hold a password, or a key in its query.
        let host =
            reqwest::Url::parse(&provider.base_url).map(|url| url.origin().ascii_serialization());
        let host = host.unwrap_or_default();
        match &provider.key_env {
            None => ok(&name, format!("{host}, with no key")),
            Some(key) if env.get(key).is_some() => {
                ok(&name, format!("{host}, with the key in {key}"))
            }
            Some(key) => problem(
                &name,
                Error::new(format!("{key} is not set")).hint(format!("Export {key}.")),
            ),
        }
    };
    used.collect::<BTreeMap<_, _>>()
        .into_values()
        .map(finding)
        .collect()
}

/// Those that a profile uses, and those on PATH.
async fn agents(config: &Config, env: &Env) -> Vec<Finding> {
    let is_confined = config.sandbox.mode != SandboxMode::Off && sandbox::unavailable().is_none();
    let held = |profile: &Profile| outside::confinement(profile, is_confined);
    let examine = async |agent: Agent| {
        let runs_it = |profile: &&Profile| matches!(profile.runner, Runner::Agent { agent: its, .. } if its == agent);
        let name = format!("agent {}", agent.program());
        let used = config.profiles.values().find(runs_it);
        if used.is_none() && !detect::agents(env).contains(&agent) {
            return None;
        }
        let profile = used
            .cloned()
            .unwrap_or_else(|| Profile::new("", Runner::Agent { agent, model: None }, env));
        let billing = if profile.billing == Billing::Api {
            "paid by the call"
        } else {
            "on its own login"
        };
        let finding = match outside::version(agent, env).await {
            Ok(version) if version.supported => ok(
                &name,
                format!("{}, {billing}, {}", version.found, held(&profile)),
            ),
            Ok(version) => problem(
                &name,
                Error::new(format!(
                    "{} is older than {}, the oldest supported",
                    version.found, version.oldest_supported
                ))
                .hint(format!("Upgrade {}.", agent.program())),
            ),
            Err(error) => problem(&name, error),
        };
        // One that was merely found stops nothing.
        let is_needed = Role::ALL
            .iter()
            .filter_map(|role| config.role(*role))
            .any(|text| runs_it(&text));
        let is_harmless =
            finding.status == Level::Problem && !is_needed && (config.detected || used.is_none());
        Some(Finding {
            status: if is_harmless {
                Level::Warning
            } else {
                finding.status
            },
            ..finding
        })
    };

    let mut findings: Vec<_> = join_all(Agent::ALL.map(examine))
        .await
        .into_iter()
        .flatten()
        .collect();
    for profile in config.profiles.values() {
        let Runner::Acp(argv) = &profile.runner else {
            continue;
        };
        let found = outside::locate(argv.first().map_or("", String::as_str), env);
        let text = found.map(|path| format!("{}, {}", path.display(), held(profile)));
        findings.push(judged(&format!("profile {}", profile.name), text));
    }
    findings
}
