//! `wait`: blocks until tasks settle or need an answer.

use std::time::Duration;

use serde_json::json;

use super::args::Output;
use super::report::Report;
use super::{Exit, RepoContext, print};
use crate::error::Result;
use crate::query::wait::{Wait, Waited};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The tasks' ids; with none, the whole plan
    #[arg(value_name = "TASK")]
    tasks: Vec<String>,
    /// Return when one of them has settled, and not only when all have
    #[arg(long)]
    any: bool,
    /// Give up after this long: seconds, or a time such as 90s, 10m or 1h30m
    #[arg(long, value_name = "TIME", value_parser = duration, allow_negative_numbers = true)]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let wait = Wait {
        names: &args.tasks,
        any: args.any,
        limit: args.timeout,
        published: true,
        patient: &|_, _| false,
    };

    let Waited {
        mut state,
        keys,
        timed_out,
    } = wait.run(&context.hello).await?;
    let secrets = context.secrets();
    let usage = keys.iter().map(|key| state.tasks[key].usage).sum();
    let report = Report::of_tasks(&mut state, &keys, usage, &secrets);
    if args.output.json {
        let mut json = report.json();
        for (at, key) in keys.iter().enumerate() {
            let brief = state.brief(&state.tasks[key]);
            for (name, value) in [
                ("files", json!(brief.files)),
                ("trail", json!(brief.trail)),
                ("cost", json!(brief.cost)),
            ] {
                json["tasks"][at][name] = value;
            }
        }
        json["timed_out"] = timed_out.into();
        secrets.redact_json(&mut json);
        print::json(&json);
    } else if keys.is_empty() {
        print::out("The plan is empty, so there is nothing to wait for.");
    } else {
        print::out(report.text());
    }
    if timed_out {
        print::aside("The time ran out. The work goes on, and `fanout wait` waits again.");
    }

    // With --any, the tasks that are still moving have not failed.
    let fine = report
        .tasks
        .iter()
        .all(|task| task.is_done() || args.any && task.moving);
    Ok(Exit::done_if(fine && !timed_out))
}

fn duration(word: &str) -> Result<Duration, &'static str> {
    let parsed = match word.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => word
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|time| time.try_into().ok()),
    };
    parsed.ok_or("give seconds, or a time such as 90s, 10m or 1h30m")
}
