//! `show`: one task, briefly or in full, or its diff or logs.

use std::io::IsTerminal;

use serde_json::json;

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::error::Result;
use crate::plan::brief::{Brief, Full};
use crate::plan::outcome::Verdict;
use crate::plan::task::Task;
use crate::{link, query, text};

const LOG_BYTES: usize = 64 * 1024 * 1024;
const REMOVED_LINES_SHOWN: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The task's id, or ID@HASH for an earlier task with that id
    task: String,
    /// Everything: the report, evidence, steering, the handoff record and the packet
    #[arg(long)]
    full: bool,
    /// Its slice, or its work so far, as a patch
    #[arg(long)]
    diff: bool,
    /// What its attempts and checks printed
    #[arg(long)]
    log: bool,
    #[command(flatten)]
    output: Output,
}

/// Labelled values, in order. An empty one is not shown.
type Fields = Vec<(&'static str, String)>;

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let secrets = context.secrets();
    let mut state = link::state(&context.layout)?;
    let key = state.find(&args.task)?.key;
    secrets.redact_tasks(&mut state, &[key]);
    let task = &state.tasks[&key];
    let worktree = if args.diff {
        query::worktree(&context.hello, task).await?
    } else {
        None
    };

    // The rest is still worth showing where the commits are gone.
    let diff = query::diff(&context.repo, task, worktree.as_deref()).await;
    let diff = secrets.redact_values(&if args.diff {
        diff?
    } else {
        diff.unwrap_or_default()
    });

    let log = args
        .log
        .then(|| secrets.redact_values(&query::log(&context.layout, task, LOG_BYTES)));
    let removed = query::removed_test_lines(&diff);
    let brief = state.brief(task);
    let full = state.full(task);

    if args.output.json {
        let mut json = if args.full { json!(full) } else { json!(brief) };
        if args.full {
            json["removed_test_lines"] = removed
                .iter()
                .map(|(path, line)| json!({"path": path, "line": line}))
                .collect();
        } else if !removed.is_empty() {
            json["removed_test_lines"] = removed.len().into();
        }
        secrets.redact_json(&mut json);
        if args.diff {
            json["diff"] = diff.into();
        }
        if let Some(log) = log {
            json["log"] = log.into();
        }
        print::json(&json);
        return Ok(Exit::Done);
    }
    if args.full || !args.diff && !args.log {
        let fields = if args.full {
            all_fields(task, &full, &removed)
        } else {
            brief_fields(&brief, &full, &removed)
        };
        print::out(secrets.redact(&format!(
            "{}: {}\n{}",
            full.id,
            full.title,
            labelled(fields)
        )));
    }
    if args.diff && diff.is_empty() {
        print::aside(format!("Task {} has no change to show.", task.id()));
    } else if args.diff && std::io::stdout().is_terminal() {
        print::out(&diff);
    } else if args.diff {
        // A patch must stay exact to apply.
        print::raw(diff.as_bytes());
    }

    match log.as_deref() {
        Some("") => print::aside(format!("Task {} has printed nothing yet.", task.id())),
        Some(log) => {
            print::out(log);
        }
        None => {}
    }
    Ok(Exit::Done)
}

fn brief_fields(brief: &Brief, full: &Full, removed: &[(String, String)]) -> Fields {
    let latest = full.steering.len().saturating_sub(2);
    vec![
        ("state", state_line(full)),
        ("reason", or_empty(&brief.reason)),
        ("summary", or_empty(&brief.summary)),
        ("files", brief.files.join(", ")),
        ("checks", or_empty(&brief.checks)),
        ("remarks", full.remarks.join("\n")),
        ("tests", removed_lines(removed, REMOVED_LINES_SHOWN)),
        ("trail", or_empty(&brief.trail)),
        (
            "steering",
            lines(&full.steering[latest..], |message| {
                format!("{}: {}", message.receipt, text::clip(&message.text, 70))
            }),
        ),
        ("cost", or_empty(&brief.cost)),
        ("owner", or_empty(&brief.owner)),
        ("next action", or_empty(&brief.next_action)),
        ("next", or_empty(&brief.next)),
    ]
}

fn all_fields(task: &Task, full: &Full, removed: &[(String, String)]) -> Fields {
    let packet = &full.packet;
    let record = &full.handoff;
    let evidence = lines(&full.evidence, |run| {
        format!(
            "{} on {} in {:.1} s: {}",
            run.outcome(),
            run.commit.short(),
            run.millis as f64 / 1e3,
            run.command
        )
    });

    let failed = lines(&record.failed_checks, |check| {
        format!(
            "{}: {}\n{}",
            check.command,
            check.how,
            print::indent(&check.lines, 2)
        )
        .trim_end()
        .to_owned()
    });

    let request = lines(full.request.as_slice(), |request| {
        format!(
            "{} ({}): {}",
            request.id,
            request.kind,
            request.choices.join(", ")
        )
    });
    let verdict = |verdict| match verdict {
        Verdict::Approve => "approve",
        Verdict::RequestChanges => "request changes",
        Verdict::Unclear => "unclear",
    };

    let review = lines(full.review.as_slice(), |review| {
        format!("{}\n{}", verdict(review.verdict), review.findings)
    });
    vec![
        ("state", state_line(full)),
        ("reason", or_empty(&full.reason)),
        ("request", request),
        ("goal", packet.goal.clone()),
        ("done", packet.done.join("\n")),
        (
            "rules",
            lines(
                &[&task.spec.rules[..], &packet.rules].concat(),
                String::clone,
            ),
        ),
        ("context", packet.notes.join("\n")),
        ("items", packet.items.join("\n")),
        ("read", lines(&packet.read, |path| text::visible(path))),
        ("write", full.write.join("\n")),
        ("after", packet.after.join(", ")),
        (
            "run",
            lines(packet.run.as_slice(), |command| text::visible(command)),
        ),
        ("checks", full.checks.join("\n")),
        (
            "operator",
            lines(&packet.operator, |command| text::visible(command)),
        ),
        ("report", or_empty(&full.report)),
        ("files", full.files.join("\n")),
        (
            "saved as",
            lines(full.saved.as_slice(), ToString::to_string),
        ),
        ("remarks", full.remarks.join("\n")),
        ("tests", removed_lines(removed, usize::MAX)),
        ("evidence", evidence),
        ("failed checks", failed),
        ("review", review),
        ("trail", full.trail.join("\n")),
        (
            "steering",
            lines(&full.steering, |message| {
                format!("{}: {}", message.receipt, message.text)
            }),
        ),
        (
            "cost",
            if task.usage == Default::default() {
                String::new()
            } else {
                task.usage.to_string()
            },
        ),
        ("owner", or_empty(&record.owner)),
        ("notes", or_empty(&record.notes)),
        ("next action", or_empty(&record.next_action)),
        ("resume", or_empty(&record.resume)),
    ]
}

fn state_line(full: &Full) -> String {
    let place = full
        .commit
        .as_ref()
        .map(|commit| format!(" as {} on {}", commit.short(), text::visible(&full.branch)));
    full.state.name().to_owned() + &place.unwrap_or_default()
}

fn removed_lines(removed: &[(String, String)], most: usize) -> String {
    if removed.is_empty() {
        return String::new();
    }
    let shown = lines(&removed[..most.min(removed.len())], |(path, line)| {
        format!("{path}: {}", text::clip(line, 160))
    });
    let rest = if removed.len() > most {
        "\n… `--full` has them all"
    } else {
        ""
    };
    format!(
        "{} removed from existing tests\n{shown}{rest}",
        text::count(removed.len(), "line")
    )
}

fn or_empty(value: &Option<String>) -> String {
    value.clone().unwrap_or_default()
}

fn lines<T>(items: &[T], line: impl Fn(&T) -> String) -> String {
    items.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A value's later lines are indented, so that none can pass for a field.
fn labelled(mut fields: Fields) -> String {
    fields.retain(|(_, value)| !value.trim().is_empty());
    let width = fields
        .iter()
        .map(|(label, _)| label.len() + 2)
        .max()
        .unwrap_or(0);
    let field = |(label, value): &(&str, String)| {
        format!(
            "  {label:width$}{}",
            print::indent(&text::plain(value), width + 2).trim_start()
        )
    };
    fields.iter().map(field).collect()
}
