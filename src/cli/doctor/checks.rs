//! What `doctor` finds of the config's `setup` and checks.

use std::collections::BTreeSet;

use crate::cli::{RepoContext, print};
use crate::config::Config;
use crate::error::Result;
use crate::imports::Imports;
use crate::link::finding::{Finding, Level, ok, problem, warning};
use crate::link::frame::{Command, Receipt};
use crate::plan::batch::By;
use crate::plan::script::{first_programs, hidden_status};
use crate::store::trust;
use crate::text;

/// Has the engine run them: on the tip, and then on broken sources.
pub async fn trial(context: &RepoContext, by: By) -> Vec<Finding> {
    print::aside("Running setup and the checks in a worktree, then again on broken sources...");
    let mut findings = match try_checks(context, by).await {
        Ok(receipt) => [vec![ok("trial", receipt.text)], receipt.findings].concat(),
        Err(error) => vec![problem("trial", error)],
    };
    let secrets = context.secrets();
    for finding in &mut findings {
        for words in std::iter::once(&mut finding.text).chain(&mut finding.mend) {
            *words = secrets.redact(words);
        }
    }
    findings
}

async fn try_checks(context: &RepoContext, by: By) -> Result<Receipt> {
    context.client().await?.call(by, Command::TryChecks).await
}

/// It runs nothing.
pub async fn commands(context: &RepoContext, config: &Config) -> Vec<Finding> {
    let settings = &config.settings;
    let mut findings = vec![match settings.verify.as_slice() {
        [] => warning(
            "checks",
            "none is set, so a task with no check of its own needs you before it lands",
            "`fanout init` looks for the test command, or set `verify` in fanout.toml.",
        ),
        verify => ok("checks", text::some_of(verify, 5)),
    }];
    for check in &settings.verify {
        if let Some(hidden) = hidden_status(check) {
            findings.push(warning(
                "exit status",
                hidden.sentence(check),
                hidden.mend(),
            ));
        }
    }

    let programs = first_programs(settings.verify.iter().chain(&settings.setup));
    let is_missing = |word: &&str| context.hello.env.which(word).is_none();
    let missing: BTreeSet<_> = programs.filter(is_missing).collect();
    if !missing.is_empty() {
        let text = format!("not on PATH: {}", text::some_of(missing, 5));
        findings.push(warning(
            "commands",
            text,
            "Install it, or mend `verify` and `setup` in the config.",
        ));
    }

    let imports = Imports::find(&context.repo, &config.recipes)
        .await
        .warning();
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
