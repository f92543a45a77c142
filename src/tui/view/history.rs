//! Earlier batches and threads, as pages.

use super::{sign_and_role, state_name};
use crate::plan::money::Usage;
use crate::query::history::{History, PastThread, when};
use crate::text;
use crate::tui::app::thread::entry_rows;
use crate::tui::text::row::{Row, row};
use crate::tui::theme::StyleRole;

/// Both in one list, newest first.
pub fn list(history: &History) -> Vec<Row> {
    let heading = |at, branch: &str| {
        row(StyleRole::Muted, when(at)).and(StyleRole::Accent, format!("  {branch}  "))
    };
    let mut blocks = Vec::new();
    for batch in &history.batches {
        let mut head = heading(batch.at, &batch.branch).and(StyleRole::Strong, &batch.goal);
        if batch.usage != Usage::default() {
            head = head.join_dotted(&row(StyleRole::Text, batch.usage.cost_text()));
        }
        let mut rows = vec![head];
        for task in &batch.tasks {
            let (sign, role) = sign_and_role(task.state);
            let end = match &task.commit {
                Some(commit) => commit.short().into(),
                None => state_name(task.state),
            };
            let line = row(StyleRole::Text, format!("{}  {}", task.id, task.title))
                .join_dotted(&row(StyleRole::Muted, end));
            rows.push(line.with_lead(row(role, format!("  {sign} "))));
        }
        blocks.push((batch.at, rows));
    }
    for thread in &history.threads {
        let messages = text::count(thread.messages().count(), "message");
        let head = heading(thread.at(), &thread.branch).and(StyleRole::Strong, thread.title());
        let how = format!(
            "  A thread of {messages}; /history {} reads it",
            thread.number
        );
        blocks.push((thread.at(), vec![head, row(StyleRole::Muted, how)]));
    }

    if blocks.is_empty() {
        return vec![row(StyleRole::Muted, "Nothing has been said or run yet.")];
    }
    blocks.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
    let blocks: Vec<_> = blocks.into_iter().map(|(_, rows)| rows).collect();
    blocks.join(&Row::default())
}

pub fn thread(thread: &PastThread) -> Vec<Row> {
    let entries = thread.entries.iter();
    let blocks: Vec<_> = entries.map(|it| entry_rows(it.voice, &it.text)).collect();
    blocks.join(&Row::default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::view::Status;
    use crate::query::history::{PastBatch, PastTask};

    #[test]
    fn a_state_is_named_as_in_the_plan() {
        let task = PastTask {
            state: Status::NeedsYou,
            ..PastTask::default()
        };
        let batch = PastBatch {
            tasks: vec![task],
            ..PastBatch::default()
        };
        let rows = list(&History {
            batches: vec![batch],
            threads: Vec::new(),
        });
        assert!(rows[1].text().ends_with("needs you"));
    }
}
