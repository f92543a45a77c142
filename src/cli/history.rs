//! `history`: earlier batches and threads.

use serde_json::{Value, json};

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::error::{Error, Result};
use crate::plan::brief::Spend;
use crate::plan::money::Usage;
use crate::query::history::{History, PastBatch, PastThread, timestamp, when};
use crate::store::thread::Voice;
use crate::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only what holds all of these words, in any case
    words: Vec<String>,
    /// Only this branch's
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Only the newest N batches and N threads
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Print all that was said in the thread of this number
    #[arg(long, value_name = "N", conflicts_with_all = ["words", "branch", "last"])]
    thread: Option<usize>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let named = context.config().ok().and_then(|config| config.target);
    let current = context.repo.target_name(named.as_deref()).await;
    let mut history = History::read(&context.layout, &context.secrets(), &current)?;
    if let Some(number) = args.thread {
        let Some(thread) = history.threads.iter().find(|it| it.number == number) else {
            let error = Error::refused(format!("there is no thread {number}"));
            return Err(error.hint("`fanout history` lists them."));
        };
        print_thread(thread, args.output.json);
        return Ok(Exit::Done);
    }

    history.keep_matching(&args.words);
    if let Some(branch) = &args.branch {
        history.batches.retain(|batch| batch.branch == *branch);
        history.threads.retain(|thread| thread.branch == *branch);
    }
    history.batches.truncate(args.last.unwrap_or(usize::MAX));
    history.threads.truncate(args.last.unwrap_or(usize::MAX));

    let History { batches, threads } = &history;
    if args.output.json {
        let batches: Vec<_> = batches.iter().map(batch_json).collect();
        let threads: Vec<_> = threads.iter().map(thread_json).collect();
        print::json(&json!({"batches": batches, "threads": threads}));
    } else if batches.is_empty() && threads.is_empty() {
        print::out("No batch or thread was found.");
    } else {
        let mut parts: Vec<_> = batches.iter().map(batch_text).collect();
        if !threads.is_empty() {
            parts.push(threads_text(threads));
        }
        print::out(parts.join("\n"));
    }
    Ok(Exit::Done)
}

fn time_json(at: u64) -> String {
    format!("{:.3}", timestamp(at))
}

fn batch_json(batch: &PastBatch) -> Value {
    let tasks = batch.tasks.iter().map(|task| {
        json!({"id": task.id, "title": task.title, "state": task.state, "commit": task.commit})
    });
    json!({
        "at": time_json(batch.at),
        "branch": batch.branch,
        "goal": batch.goal,
        "tasks": tasks.collect::<Vec<_>>(),
        "usage": Spend::from(batch.usage),
    })
}

fn thread_json(thread: &PastThread) -> Value {
    json!({
        "number": thread.number,
        "at": time_json(thread.at()),
        "branch": thread.branch,
        "title": thread.title(),
        "messages": thread.messages().count(),
    })
}

fn batch_text(batch: &PastBatch) -> String {
    let mut heading = format!("{}  {}  {}", when(batch.at), batch.branch, batch.goal);
    if batch.usage != Usage::default() {
        heading += &format!("  ({})", batch.usage.cost_text());
    }
    let mut rows = Vec::new();
    for task in &batch.tasks {
        let commit = task.commit.as_ref().map(|commit| commit.short());
        let cells = [
            task.state.name(),
            commit.unwrap_or_default(),
            &task.id,
            &task.title,
        ];
        rows.push(cells.map(String::from).into());
    }
    format!("{heading}\n{}", print::indent(&print::table(&rows), 2))
}

fn threads_text(threads: &[PastThread]) -> String {
    let row = |thread: &PastThread| {
        vec![
            thread.number.to_string(),
            when(thread.at()),
            thread.branch.clone(),
            text::count(thread.messages().count(), "message"),
            text::clip(&thread.title(), 80),
        ]
    };
    let table = print::table(&threads.iter().map(row).collect::<Vec<_>>());
    format!(
        "Threads; `fanout history --thread N` prints one:\n{}",
        print::indent(&table, 2)
    )
}

fn print_thread(thread: &PastThread, as_json: bool) {
    if as_json {
        let entries = thread.entries.iter().map(
            |entry| json!({"at": time_json(entry.at), "voice": entry.voice, "text": entry.text}),
        );
        let mut document = thread_json(thread);
        document["entries"] = entries.collect();
        print::json(&document);
        return;
    }
    let mut lines = format!("{}  {}\n", when(thread.at()), thread.branch);
    for entry in &thread.entries {
        let speaker = match entry.voice {
            Voice::User => "you",
            Voice::Coordinator => "coordinator",
            Voice::Tool => "tool",
            Voice::Note | Voice::Notice | Voice::Error => "fanout",
        };
        lines += &format!("\n{speaker}:\n{}", print::indent(&entry.text, 2));
    }
    print::out(lines);
}
