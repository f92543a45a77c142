//! `status`: the plan, what waits for a person, and all spend so far. It needs no engine.

use super::args::Output;
use super::report::Report;
use super::{Exit, RepoContext, print};
use crate::error::Result;
use crate::link;
use crate::plan::money::Usage;
use crate::plan::state::State;
use crate::secrets::Secrets;
use crate::state_branch::{self, PlanReport};

pub struct Status {
    report: Report,
    paused: bool,
}

impl Status {
    pub async fn read(context: &RepoContext) -> Result<Self> {
        let mut state = link::state(&context.layout)?;
        let compared = state_branch::as_in_git(&context.repo, &mut state).await;
        let secrets = context.secrets();
        let mut report = Report::of_plan(&mut state, &secrets);
        let read_git = if report.tasks.is_empty() {
            fill_from_git(&mut report, context, &state, &secrets).await
        } else {
            compared
        };
        if let Err(error) = read_git {
            report.warnings.push(secrets.redact(&error.full()));
        }
        Ok(Self {
            report,
            paused: state.paused,
        })
    }

    pub fn json(&self) -> serde_json::Value {
        let mut json = self.report.json();
        json["paused"] = self.paused.into();
        json
    }
}

pub async fn run(output: Output) -> Result<Exit> {
    let status = Status::read(&RepoContext::find().await?).await?;
    if output.json {
        print::json(&status.json());
        return Ok(Exit::Done);
    }
    let report = status.report;
    if report.tasks.is_empty() {
        print::out("The plan is empty. `fanout` opens the TUI, and `fanout run PLAN` runs a plan.");
    } else {
        print::out(report.headline());
    }
    print::out(report.text());
    Ok(Exit::Done)
}

/// Where the journal has no plan, as in a fresh clone, the state branch may.
async fn fill_from_git(
    report: &mut Report,
    context: &RepoContext,
    state: &State,
    secrets: &Secrets,
) -> Result<()> {
    let config = context.config().unwrap_or_default();
    if context.repo.target(config.target.as_deref()).await.is_err() {
        return Ok(());
    }

    let PlanReport {
        plan,
        others,
        doubles,
        ..
    } = PlanReport::take(
        &context.repo,
        state,
        secrets,
        config.target.as_deref(),
        None,
    )
    .await?;
    report.tasks = plan
        .current()
        .map(|record| record.view(&plan.branch))
        .collect();
    if report.usage == Usage::default() {
        report.usage = plan.usage();
    }
    report.warnings.extend(doubles);
    report.warnings.extend(others);
    report.redact(secrets);
    Ok(())
}
