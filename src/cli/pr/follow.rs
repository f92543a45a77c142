//! `pr --follow`: push, wait for CI, propose a batch for what CI and reviewers found, and go round again.
//!
//! It keeps nothing of its own. A task names the comments that it closes, so any later run knows what is left.

use std::time::{Duration, Instant};

use serde_json::json;

use super::document;
use super::feedback::Feedback;
use super::publish::{Published, Publisher};
use crate::cli::args::Follow;
use crate::cli::follow::Follower;
use crate::cli::report::Report;
use crate::cli::signals::interrupted;
use crate::cli::{Exit, print, run};
use crate::error::{Error, Result};
use crate::forge::{CheckState, Forge, PullState};
use crate::link::frame::{Command, Submission, Tasks};
use crate::plan::file::PlanFile;
use crate::plan::packet::Packet;
use crate::text;

/// Nobody sees these start, so CI that stays red must not spend for ever.
const MOST_UNSEEN_BATCHES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// For the forge to take in a push, and for CI to begin.
const TIME_TO_START: Duration = Duration::from_secs(90);
const TIME_TO_FINISH: Duration = Duration::from_secs(2 * 60 * 60);
const CI_FILES: [&str; 4] = [
    ".github/workflows",
    ".gitlab-ci.yml",
    ".circleci",
    "Jenkinsfile",
];

/// What one look came to.
struct Round {
    published: Published,
    /// The worst of all checks.
    ci: Option<CheckState>,
    tasks: Vec<Packet>,
}

pub async fn run(publisher: &Publisher<'_>, forge: &Forge<'_>) -> Result<Exit> {
    let args = publisher.args;
    let mut report = Report::default();
    let mut batches = 0;
    let again = args.follow_command();
    let (round, is_done) = loop {
        let mut round = tokio::select! {
            round = look(publisher, forge) => round?,
            error = interrupted() => return Err(error.hint(format!("`{again}` carries on."))),
        };
        if round.tasks.is_empty() {
            let is_green = matches!(round.ci, None | Some(CheckState::Passed));
            let is_done = is_green && round.published.is_whole;
            break (round, is_done);
        }
        if args.yes && batches == MOST_UNSEEN_BATCHES {
            print::aside(format!(
                "There is more to mend after {MOST_UNSEEN_BATCHES} batches, so look before you run this again."
            ));
            break (round, false);
        }
        batches += 1;
        if !mend(publisher, std::mem::take(&mut round.tasks), &mut report).await? {
            print::aside(format!(
                "Once these have landed, `{again}` pushes them and goes on."
            ));
            break (round, false);
        }
    };

    if args.output.json {
        let mut json = report.json();
        if let (Some(all), serde_json::Value::Object(pull)) =
            (json.as_object_mut(), document(&round.published, args.each))
        {
            all.extend(pull);
        }
        json["ci"] = json!(round.ci.map(word));
        print::json(&json);
    } else {
        for url in round.published.pulls.iter().flat_map(|pull| &pull.url) {
            print::out(url);
        }
    }
    Ok(Exit::done_if(is_done))
}

fn word(state: CheckState) -> &'static str {
    match state {
        CheckState::Passed => "passed",
        CheckState::Stopped => "stopped",
        CheckState::Pending => "pending",
        CheckState::Failed => "failed",
    }
}

async fn look(publisher: &Publisher<'_>, forge: &Forge<'_>) -> Result<Round> {
    let published = publisher.publish().await?;
    for pull in published.pulls.iter().flat_map(|sent| &sent.pull) {
        let name = forge.reference(pull);
        match pull.state {
            PullState::Open => {}
            PullState::Merged => print::aside(format!("{name} is merged.")),
            PullState::Closed => print::aside(format!("{name} was closed.")),
        }
    }

    let mut tasks = Vec::new();
    let all = wait(publisher, forge, &published).await?;
    for feedback in &all {
        let own = feedback.tasks(publisher, forge, &published.plan).await?;
        print::aside(verdict(feedback, own.is_empty()));
        tasks.extend(own);
    }
    let state = |feedback: &Feedback| match feedback.state() {
        None if !feedback.has_head => Some(CheckState::Pending),
        state => state,
    };
    let ci = all.iter().filter_map(state).max();
    Ok(Round {
        published,
        ci,
        tasks,
    })
}

/// Until there is something to mend, or CI has ended.
async fn wait<'a>(
    publisher: &Publisher<'_>,
    forge: &Forge<'_>,
    published: &'a Published,
) -> Result<Vec<Feedback<'a>>> {
    let (args, plan) = (publisher.args, &published.plan);
    let open = published.pulls.iter().filter(|sent| sent.is_open());
    let open: Vec<_> = open
        .filter_map(|it| Some((it, it.pull.as_ref()?)))
        .collect();
    let checkout = &publisher.repo.checkout;
    let has_ci = CI_FILES.iter().any(|file| checkout.join(file).exists());
    let started = Instant::now();
    let mut pause = FIRST_PAUSE;
    let mut told = String::new();
    let mut failures = 0;
    loop {
        let mut read = Vec::new();
        for pull in &open {
            read.push(Feedback::read(forge, plan, *pull, args.all_comments).await);
        }
        let all = match read.into_iter().collect::<Result<Vec<_>>>() {
            Ok(all) => all,
            // A long wait outlasts a short loss of the network.
            Err(error) if !told.is_empty() && failures < 3 => {
                failures += 1;
                print::aside(format!("warning: {}", error.message));
                tokio::time::sleep(pause).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        failures = 0;

        let may_start = started.elapsed() < TIME_TO_START;
        if let Some(other) = all.iter().find(|it| !it.has_head && !may_start) {
            let error = Error::new(format!("{} has commits that are not here", other.name));
            return Err(error.hint("Take them in with `git pull`, and run this again."));
        }
        let is_running = |feedback: &&Feedback| match feedback.state() {
            None => may_start && (!feedback.has_head || has_ci && feedback.sent.is_fresh),
            Some(state) => state == CheckState::Pending && started.elapsed() < TIME_TO_FINISH,
        };
        let running = all.iter().filter(is_running);
        let running = text::some_of(running.map(|feedback| &feedback.name), 10);
        if running.is_empty() || args.no_wait || all.iter().any(|it| it.has_work(plan)) {
            return Ok(all);
        }
        if running != told {
            print::aside(format!("Waiting for CI on {running}..."));
            told = running;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn verdict(feedback: &Feedback, has_no_task: bool) -> String {
    let ci = match feedback.state() {
        None => "No CI has reported.".into(),
        Some(CheckState::Passed) => "CI has passed.".into(),
        Some(state @ CheckState::Pending) => format!("Still running: {}.", feedback.names(state)),
        Some(state @ CheckState::Stopped) => {
            format!(
                "Cancelled, or waiting for a person: {}.",
                feedback.names(state)
            )
        }
        Some(state @ CheckState::Failed) if has_no_task => format!(
            "CI failed, and its task changed nothing, so run the job again: {}.",
            feedback.names(state)
        ),
        Some(state @ CheckState::Failed) => format!("CI failed: {}.", feedback.names(state)),
    };
    let mut verdict = format!("{}: {ci}", feedback.name);
    if has_no_task {
        verdict += " No comment waits.";
    }
    if feedback.strangers > 0 {
        verdict += &format!(
            " Left out: {} from outside the project, which --all-comments takes.",
            text::count(feedback.strangers, "comment")
        );
    }
    verdict
}

/// Proposes the tasks and follows them. True if all of them are done.
async fn mend(publisher: &Publisher<'_>, tasks: Vec<Packet>, all: &mut Report) -> Result<bool> {
    let args = publisher.args;
    let submission = Submission {
        uncommitted: None,
        tasks: Tasks::FromForge(PlanFile {
            goal: Some("Mend what CI and the reviewers found".into()),
            tasks,
            ..PlanFile::default()
        }),
        only: Vec::new(),
        again: false,
    };
    let options = Follow {
        yes: args.yes,
        detach: false,
        output: args.output,
    };
    let mut followed = Follower::attach(publisher.context, options)
        .await?
        .follow(run::by(args.yes), [Command::Submit(submission)])
        .await?;
    let report = followed.report();
    if report.has_started() {
        print::aside(format!("\n{}", report.text()));
    }
    if let Some(failure) = followed.redacted_failure() {
        return Err(failure);
    }

    let is_complete = !report.tasks.is_empty() && report.is_complete();
    all.tasks.extend(report.tasks);
    all.usage += report.usage;
    all.requests = report.requests;
    all.warnings = report.warnings;
    Ok(is_complete)
}
