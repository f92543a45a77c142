//! `doctor --checks`: the config's `setup` and checks, run on the branch's tip, as they would be for a slice.

use std::time::Instant;

use super::{context, prove_checks, said};
use crate::check::Tree;
use crate::context::BatchContext;
use crate::engine::jobs::{check_unplanned, check_unplanned_with};
use crate::engine::server::Client;
use crate::error::{Error, Result};
use crate::link::finding::{Finding, ok, problem, warning};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::Input;
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::store::layout::Layout;
use crate::store::trust;
use crate::workspace::{Owner, Workspace};
use crate::{confinement, text};

pub async fn try_checks(client: &Client, by: By) -> Result<Receipt> {
    let engine = &client.engine;
    if engine.read(|state| state.paused).await {
        return Err(Error::refused("all work is paused").hint("Run `fanout resume` first."));
    }
    let context = context::read(client).await?;
    confinement::check(&context.config).await?;
    refuse_untrusted(&engine.layout, &context, by)?;

    let (branch, commit) = context
        .repo
        .target(context.config.target.as_deref())
        .await?;
    let workspace = Workspace {
        cancel: client.leaving.clone(),
        ..Workspace::new(&context, &engine.pool, Owner::named("doctor"))
    };
    let folder = engine.open_folder(&workspace)?;
    let started = Instant::now();
    let checked = check_unplanned(&workspace, &commit).await;

    let red = match &checked.fault {
        Some(Fault::Red { command, .. }) if checked.doubts.machine.is_none() => {
            Some(command.clone())
        }
        _ => None,
    };
    if red.is_some() || checked.fault.is_none() {
        engine.report(Input::TipChecked {
            branch,
            commit: commit.clone(),
            red,
        });
    }

    let has_checks = !context.config.settings.verify.is_empty();
    let tip = commit.short();
    let why = match checked.fault {
        None if has_checks => {
            let seconds = checked.runs.iter().map(|run| run.millis).sum::<u64>() as f64 / 1e3;
            let proof = prove_checks::prove(&workspace, &commit, started.elapsed()).await;
            let mut findings =
                proof.unwrap_or_else(|error| vec![problem(prove_checks::NAME, error)]);
            findings.extend(try_strict(&workspace, &commit).await);
            return Ok(Receipt {
                findings,
                ..said(format!(
                    "they pass on {tip} in a worktree, in {seconds:.1} s"
                ))
            });
        }
        None => {
            return Ok(Receipt {
                findings: Vec::from_iter(try_strict(&workspace, &commit).await),
                ..said(format!("`setup` passes on {tip} in a worktree"))
            });
        }
        Some(Fault::Broken(why)) if !has_checks => return Err(Error::new(why)),
        Some(fault) => describe(fault),
    };
    Err(Error::new(why).hint(format!(
        "A worktree has only committed files, what `setup` makes and what .worktreeinclude lists. \
         The logs are in {}.",
        folder.display()
    )))
}

/// Whether what has just passed does so under the strict sandbox too.
async fn try_strict(passed: &Workspace, commit: &Oid) -> Option<Finding> {
    const NAME: &str = "under strict";
    if !confinement::is_in_force(passed.rules.sandbox) {
        return None;
    }
    if passed.rules.strict.is_some() {
        return Some(ok(NAME, "that is the level at which they passed"));
    }
    let config = &passed.context.config;
    let mut workspace = passed.clone();
    workspace.rules.strict = Some(config.sandbox.strict.clone());
    let checks = &config.settings.verify;
    let checked = check_unplanned_with(&workspace, commit, checks, Tree::Clean).await;

    let Some(fault) = checked.fault else {
        return Some(ok(NAME, "they pass too"));
    };
    let mend = format!(
        "Before you set that level, give them what they need with `allow_hosts`, `readable` or `pass_env` under [sandbox] in {}.",
        config.user_file().display()
    );
    Some(warning(NAME, describe(fault), mend))
}

fn describe(fault: Fault) -> String {
    match fault {
        Fault::Red {
            command,
            how,
            lines,
            ..
        } => format!("`{}` {how}\n{lines}", text::visible(&command)),
        Fault::Broken(why) => why,
        other => format!("{other:?}"),
    }
}

fn refuse_untrusted(layout: &Layout, context: &BatchContext, by: By) -> Result<()> {
    let Some(untrusted) = trust::untrusted(layout, &context.config) else {
        return Ok(());
    };
    let hint = if context.config.settings.approval.require_operator {
        "Approving a batch trusts them."
    } else if by == By::Yes {
        return Ok(());
    } else {
        "Add --yes to run them this once."
    };
    let commands = text::some_of(untrusted.commands, 20);
    Err(Error::refused(format!("these commands are not trusted yet: {commands}")).hint(hint))
}
