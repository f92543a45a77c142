//! `doctor`: what is missing and how to mend it. Unless it is asked to run the checks or to call the models, it
//! changes nothing here, and connects to nothing but the hosts of the config.

mod calls;
mod checks;
mod prices;
mod sandbox;
mod workers;

use std::path::Path;

use super::args::Output;
use super::repo_context::{config_anywhere, refuse_in_task};
use super::{Exit, RepoContext, hosts, print};
use crate::config::Config;
use crate::error::Result;
use crate::link::finding::{Finding, Level, judged, ok, problem};
use crate::plan::batch::By;
use crate::plan::settings::SandboxLevel;
use crate::process::{Env, Program};
use crate::{link, state_branch, text, tui};

/// With `trial`, the checks are run on that word.
pub async fn run(
    trial: Option<By>,
    calls_models: bool,
    level: Option<SandboxLevel>,
    output: Output,
) -> Result<Exit> {
    if trial.is_some() || calls_models {
        refuse_in_task()?;
    }
    let env = Env::current();
    let context = RepoContext::find().await.map(|mut context| {
        context.hello.flags.sandbox = level;
        context
    });
    let config = config_anywhere(context.as_ref().ok());
    let mut findings = vec![judged("git", git(&env).await)];
    match &context {
        Ok(context) => findings.extend(repository(context, config.as_ref().ok()).await),
        Err(error) => findings.push(problem("repository", error.clone())),
    }

    match &config {
        Ok(config) => {
            findings.push(ok("config", config_files(context.as_ref().ok(), config)));
            if let Ok(context) = &context {
                findings.extend(checks::commands(context, config).await);
                let has_commands =
                    !config.settings.verify.is_empty() || !config.settings.setup.is_empty();
                if has_commands && let Some(by) = trial {
                    findings.extend(checks::trial(context, by).await);
                }
            }
            // The TUI starts all the same, with the defaults.
            if let Some(mistake) = tui::mistake(config) {
                findings.push(Finding {
                    status: Level::Warning,
                    ..problem("terminal", mistake)
                });
            }
            findings.push(sandbox::confinement(config).await);
            findings.extend(sandbox::strict(config).await);
            if let Ok(context) = &context {
                findings.push(sandbox::worktrees(context, config));
            }
            // A task's command has no business on the user's other machines.
            if refuse_in_task().is_ok() {
                findings.extend(hosts::findings(context.as_ref().ok(), config).await);
            }
            findings.extend(workers::roles(config));
            findings.extend(workers::providers(config, &env));
            findings.extend(workers::agents(config, &env).await);
            findings.extend(prices::findings(config));
            if calls_models {
                findings.extend(calls::findings(context.as_ref().ok(), config, &env).await);
            }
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
            target.map(|(branch, tip)| format!("commits land on {branch}, now at {}", tip.short())),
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
