//! `handoff`: what a fresh thread or another agent needs to carry the plan on.

use serde_json::{Value, json};

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::error::Result;
use crate::git::STATE_BRANCH;
use crate::plan::brief::Spend;
use crate::secrets::Secrets;
use crate::state_branch::handoff::{GUIDES, Handoff};
use crate::state_branch::{PlanReport, Record};
use crate::{link, query};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The plan for this branch, and not for the current one
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// A teammate's plan, by their git email
    #[arg(long, value_name = "EMAIL")]
    from: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let config = context.config()?;
    let state = link::state(&context.layout)?;
    let secrets = Secrets::new(&config, &context.hello.env);
    let named = args.branch.as_deref().or(config.target.as_deref());
    let report = match (named, args.from.as_deref()) {
        (None, None) => {
            query::branch::latest(&context.repo, &state, &secrets, |plan| {
                plan.counted().next().is_none()
            })
            .await?
        }
        (named, from) => PlanReport::take(&context.repo, &state, &secrets, named, from).await?,
    };

    let mut guides = Vec::new();
    for guide in GUIDES {
        if context.repo.file(&report.tip, guide).await?.is_some() {
            guides.push(guide);
        }
    }
    let refs = [
        format!("refs/heads/{STATE_BRANCH}"),
        format!("refs/remotes/*/{STATE_BRANCH}"),
    ];
    let state_ref = context
        .repo
        .git(["for-each-ref", "--count=1", "--format=%(refname:short)"])
        .args(refs)
        .text()
        .await?;
    let handoff = Handoff {
        report: &report,
        settings: &config.settings,
        guides,
        state_ref: (!state_ref.is_empty()).then_some(state_ref),
    };

    let plan = &report.plan;
    let text = match plan.counted().next() {
        Some(_) => handoff.text(),
        None => format!(
            "There is no plan for {} to hand over. `fanout run PLAN` starts one.\n",
            plan.branch
        ),
    };

    let text = secrets.redact(&text);
    if plan.current().all(|record| record.state.is_success()) {
        for other in &report.others {
            print::aside(other);
        }
    }
    if !args.output.json {
        print::out(text);
        return Ok(Exit::Done);
    }

    let mut document = json!({
        "branch": plan.branch, "owner": plan.owner, "goal": plan.goal(), "read": handoff.reading_order(),
        "tasks": plan.counted().map(task).collect::<Value>(),
        "off_limits": handoff.off_limits().into_iter().flat_map(|(_, paths)| paths).collect::<Vec<_>>(),
        "instructions": plan.instructions, "usage": Spend::from(plan.usage()), "text": text,
    });
    secrets.redact_json(&mut document);
    print::json(&document);
    Ok(Exit::Done)
}

fn task(record: &Record) -> Value {
    let step = record.next.as_ref();
    json!({
        "id": record.id(), "title": record.packet.subject(), "state": record.state, "commit": record.commit,
        "evidence": record.evidence, "reason": record.reason, "operator": record.packet.operator,
        "owner": step.map(|step| &step.owner), "next_action": step.map(|step| &step.action),
        "failed_checks": record.evidence.iter().filter(|run| !run.passed).map(|run| &run.command).collect::<Vec<_>>(),
        "resume": step.map(|step| &step.command), "notes": record.handoff.notes,
    })
}
