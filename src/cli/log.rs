//! `log`: who decided what.

use serde_json::json;

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::error::{Error, Result};
use crate::plan::batch::By;
use crate::query::Changes;
use crate::query::audit::{Audit, Entry};
use crate::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only what concerns this task
    task: Option<String>,
    /// Only the last N entries
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Go on printing entries as they come; with --json, one object a line
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let mut audit = Audit::new(context.secrets());
    let wanted = |entry: &Entry| args.task.as_ref().is_none_or(|id| entry.tasks.contains(id));
    let mut entries = audit.read(&context.layout)?;
    if let Some(id) = &args.task
        && !args.follow
        && !entries.iter().any(wanted)
    {
        let nearest = text::nearest(
            id,
            entries
                .iter()
                .flat_map(|entry| &entry.tasks)
                .map(String::as_str),
        );
        let hint = nearest.map_or("The log is empty.".into(), |nearest| {
            format!("Did you mean `{nearest}`?")
        });
        return Err(
            Error::refused(format!("the log has no task `{}`", text::visible(id))).hint(hint),
        );
    }
    entries.retain(wanted);
    entries.drain(
        ..entries
            .len()
            .saturating_sub(args.last.unwrap_or(usize::MAX)),
    );

    let show = |entry: &Entry| {
        if args.output.json {
            print::json(entry)
        } else {
            print::out(line(entry))
        }
    };
    if args.follow {
        let mut changes = Changes::new(&context.layout)?;
        while entries.iter().filter(|entry| wanted(entry)).all(show) {
            changes.next().await?;
            entries = audit.read(&context.layout)?;
        }
    } else if args.output.json {
        print::json(&json!({"entries": entries}));
    } else if entries.is_empty() && args.last.is_none() {
        print::out("Nothing has been decided yet.");
    } else {
        print::out(entries.iter().map(line).collect::<String>());
    }
    Ok(Exit::Done)
}

fn line(entry: &Entry) -> String {
    let who = if entry.by == By::Rule {
        "fanout"
    } else {
        entry.by.name()
    };
    let time = entry
        .at
        .to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%Y-%m-%d %H:%M:%S")
        .to_string();
    format!(
        "{}\n",
        format!("{time}  by {who:<15}  {} {}", entry.action, entry.subject).trim_end()
    )
}
