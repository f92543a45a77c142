//! The commands that start work and follow it, and `preview`, which starts none.

use std::sync::Arc;

use super::args::{Follow, Limits, Output, Plan, Work};
use super::follow::{Followed, Follower};
use super::report::Report;
use super::{Exit, RepoContext, card, missed_warnings, print};
use crate::config::Flags;
use crate::error::Result;
use crate::intake::{self, Preview};
use crate::link::frame::{Command, Submission, Tasks};
use crate::plan::batch::By;
use crate::plan::brief::Spend;
use crate::plan::card::CardTask;
use crate::plan::packet::Kind;
use crate::plan::settings::Role;
use crate::recipes::Recipes;
use crate::store::plan_text::PlanText;

pub async fn preview(plan: Plan, limits: Limits, output: Output) -> Result<Exit> {
    let mut context = RepoContext::find().await?;
    context.hello.flags = limits.flags();
    let mut config = context.config()?;
    let has_coordinator = config.role(Role::Coordinator).is_some();
    let no_worker = config.stand_in_for_a_worker(&context.hello.env);
    let budget = context.hello.flags.budget;
    let config = Arc::new(config);
    let Preview {
        mut state,
        batch,
        missed,
    } = intake::preview(
        &context.repo,
        config.clone(),
        budget,
        &mut submission(plan)?,
    )
    .await?;
    if let Some(batch) = state.batches.get_mut(&batch) {
        batch.header.missed = missed.run(&context.repo, &config).await;
    }
    let mut card = state.card(&state.batches[&batch]);
    if let Some(error) = no_worker
        && card.tasks.iter().any(|task| task.packet.run.is_none())
    {
        card.warnings
            .push(format!("These can't run yet: {}", error.full()));
    } else if !has_coordinator && card.tasks.iter().any(needs_scope) {
        card.warnings.push(
            "There is no coordinator to propose the unknown scopes, so name those tasks' files before you run them.".into(),
        );
    }
    if !output.json {
        print::out(card::text(&card));
        return Ok(Exit::Done);
    }

    let tasks = card.tasks.iter().map(|task| task.view.clone()).collect();
    let mut json = Report {
        tasks,
        warnings: card.all_warnings(),
        ..Report::default()
    }
    .json();
    for (index, task) in card.tasks.iter().enumerate() {
        let json = &mut json["tasks"][index];
        // The card's id is made up: nothing is stored under it.
        json["next"] = serde_json::Value::Null;
        json["behind"] = task.behind.clone().into();
        json["other_ways"] = serde_json::json!([]);
        json["replaces"] = task.replaces.clone().into();
        json["unchecked"] = task.unchecked.into();
        json["unscoped"] = needs_scope(task).into();
        json["missed"] = serde_json::json!(task.missed);
        json["goal"] = task.packet.goal.clone().into();
        json["done"] = task.packet.done.to_vec().into();
    }
    json["sandbox"] = card.sandbox.as_str().into();
    json["estimate"] = serde_json::json!(Spend::from(card.estimate));
    json["done"] = card.done.clone().into();
    print::warnings(card.all_warnings());
    print::json(&json);
    Ok(Exit::Done)
}

fn needs_scope(task: &CardTask) -> bool {
    task.view.kind == Kind::Edit && task.view.write.is_empty()
}

pub async fn run(plan: Plan, work: Work) -> Result<Exit> {
    tokio::task::spawn_blocking(Recipes::parse_ahead);
    let context = RepoContext::to_change(work.limits.flags()).await?;
    let options = work.follow;
    let mut submission = submission(plan)?;
    let (config, budget) = (Arc::new(context.config()?), context.hello.flags.budget);
    let Preview {
        state,
        batch,
        missed,
    } = intake::preview(&context.repo, config.clone(), budget, &mut submission).await?;
    let batch = &state.batches[&batch];
    let open: Vec<_> = state.still_open(batch).collect();
    if options.yes || open.is_empty() {
        print::warnings(state.warnings_of(batch));
    }
    let print_missed = || missed_warnings::print_soon(&context.repo, config, missed, &open);
    let printing_missed = options.yes.then(print_missed);
    let converses = open
        .iter()
        .any(|task| !task.is_explore() && task.scope.is_empty());
    let lists = Vec::from_iter(batch.header.listing.clone());
    // A large plan takes a while to free, and the engine need not wait for that.
    tokio::task::spawn_blocking(move || drop(state));

    let mut follower = Follower::attach(&context, options).await?;
    if converses {
        follower = follower.conversing();
    }
    let mut followed = follower
        .listing(lists)
        .follow(by(options.yes), [Command::Submit(submission)])
        .await?;
    if let Some(printing) = printing_missed
        && followed.failure.is_none()
    {
        printing.await;
    }
    finish(followed.report(), followed, options, None)
}

/// Which of the coordinator's threads a message goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    Current,
    Fresh,
}

pub async fn ask(text: String, thread: Thread, work: Work) -> Result<Exit> {
    ask_in(
        &RepoContext::to_change(work.limits.flags()).await?,
        text,
        thread,
        work.follow,
    )
    .await
}

pub async fn ask_in(
    context: &RepoContext,
    text: String,
    thread: Thread,
    options: Follow,
) -> Result<Exit> {
    let config = context.config()?;
    config
        .role(Role::Coordinator)
        .ok_or_else(|| config.no_role(Role::Coordinator))?;
    let follower = Follower::attach(context, options).await?.conversing();
    if thread == Thread::Fresh {
        follower.start_fresh_thread().await?;
    }
    let mut followed = follower
        .follow(by(options.yes), [Command::Say { text }])
        .await?;
    let answer = followed.replies.last().map(|reply| reply.trim().to_owned());
    finish(followed.report(), followed, options, Some(answer.into()))
}

pub async fn resume(from: Option<String>, work: Work) -> Result<Exit> {
    let context = RepoContext::to_change(work.limits.flags()).await?;
    let options = work.follow;
    context.config()?;
    let command = from.map_or(Command::Resume, |owner| Command::ResumeFrom { owner });
    let mut followed = Follower::attach(&context, options)
        .await?
        .conversing()
        .follow(by(options.yes), [command])
        .await?;
    let Followed {
        state,
        tasks,
        secrets,
        ..
    } = &mut followed;
    // Tasks from git whose card was declined have left the plan, and are still not done.
    let declined = tasks
        .iter()
        .filter_map(|key| state.tasks.get(key))
        .filter(|task| task.replaced && !task.approved);
    let keys: Vec<_> = state
        .plan()
        .into_iter()
        .chain(declined)
        .map(|task| task.key)
        .collect();
    let usage = state.ledger.total;
    let report = Report::new(state, &keys, usage, secrets);
    finish(report, followed, options, None)
}

/// `retry`, `land`, `mend` and `revert`. Whoever types one has chosen its tasks, so it is a person's decision with or without --yes.
pub async fn named_tasks(commands: Vec<Command>, flags: Flags, options: Follow) -> Result<Exit> {
    let context = RepoContext::to_change(flags).await?;
    let mut followed = Follower::attach(&context, options)
        .await?
        .follow(By::Cli, commands)
        .await?;
    finish(followed.report(), followed, options, None)
}

fn submission(plan: Plan) -> Result<Submission> {
    let tasks = Tasks::Files(PlanText::read(&plan.plan.to_string_lossy(), &plan.plan)?);
    let only = plan.only.iter().map(|id| id.trim().to_owned()).collect();
    Ok(Submission {
        tasks,
        only,
        again: plan.again,
        uncommitted: None,
    })
}

pub fn by(yes: bool) -> By {
    if yes { By::Yes } else { By::Cli }
}

/// `answer` is given for `ask`, and is the coordinator's last reply, or null.
pub fn finish(
    report: Report,
    followed: Followed,
    options: Follow,
    answer: Option<serde_json::Value>,
) -> Result<Exit> {
    let json = options.output.json;
    let goes_on = options.detach && report.tasks.iter().any(|task| task.moving);
    if goes_on {
        print::tell(
            json,
            "The work goes on. `fanout status` shows it, `fanout wait` waits for it, `fanout stop` ends it.",
        );
    } else if report.tasks.is_empty() {
        print::aside(report.text());
    } else if report.has_started() {
        // Otherwise the card has said it all.
        print::aside("\n");
        print::tell(json, report.text());
    }
    if json {
        let mut document = report.json();
        if let Some(answer) = answer {
            document["answer"] = answer;
        }
        print::json(&document);
    }

    let exit = match followed.redacted_failure() {
        Some(failure) => Err(failure),
        None => Ok(Exit::done_if(goes_on || report.is_complete())),
    };
    // The program is about to end, and a large plan takes a while to free.
    std::mem::forget((report, followed));
    exit
}
