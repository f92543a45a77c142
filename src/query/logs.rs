//! A task's logs as one text, in the order they were written.

use std::path::Path;

use crate::plan::task::Task;
use crate::secrets::Secrets;
use crate::store::layout::Layout;
use crate::{store, text};

/// About the last `most_bytes` of what its attempts and checks printed, each under a heading. It is free of terminal
/// codes and of whatever has a key's shape. Empty if nothing has run.
pub fn log(layout: &Layout, task: &Task, most_bytes: usize) -> String {
    let Some(home) = layout.home() else {
        return String::new();
    };
    let attempts = task.attempts.iter().zip(1..).map(|(attempt, number)| {
        let heading = format!(
            "attempt {number}: {} ({})",
            attempt.profile,
            attempt.cause.name()
        );
        (heading, home.attempt_log(task, number))
    });

    let checks = task.evidence.iter().map(|run| {
        let heading = format!(
            "check on {}: {} ({})",
            run.commit.short(),
            run.command,
            run.outcome()
        );
        (heading, home.task(task).join(&run.log))
    });

    let all: Vec<_> = attempts.chain(checks).collect();
    let mut parts: Vec<_> = all
        .iter()
        .filter_map(|(heading, path)| Some((path.metadata().ok()?.modified().ok()?, heading, path)))
        .collect();
    if parts.is_empty() && !all.is_empty() && !home.task(task).exists() {
        return "Its logs are gone: they are kept for `keep_days`, on the machine that ran it.\n"
            .into();
    }
    parts.sort_by_key(|(written, ..)| *written);

    let mut room = most_bytes;
    let mut shown = Vec::new();
    for (_, heading, path) in parts.iter().rev() {
        let (end, whole) = end_of(path, room)
            .unwrap_or_else(|cause| (format!("could not read it: {cause}"), true));
        let part = format!(
            "== {}\n{}{}\n",
            text::visible(heading),
            if whole { "" } else { "…\n" },
            end.trim_end()
        );
        room = room.saturating_sub(part.len());
        shown.push(part);
        if room == 0 || !whole {
            break;
        }
    }
    shown.reverse();
    Secrets::default().redact(&shown.concat())
}

/// The file's last lines as plain text, and whether that is all of it.
fn end_of(path: &Path, most_bytes: usize) -> std::io::Result<(String, bool)> {
    let (bytes, whole) = store::tail(path, most_bytes)?;
    let printed = String::from_utf8_lossy(&bytes);
    let mut kept = &*printed;
    // A cut may fall inside a key, whose end alone would not be known for one.
    if !whole && let Some((_, rest)) = kept.split_once('\n').or_else(|| kept.split_once(' ')) {
        kept = rest;
    }
    Ok((text::plain(kept), whole))
}
