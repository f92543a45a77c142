//! Task lists and debt logs in a slice. They are edited on the tree that lands, so slices never conflict over them.

use super::Branch;
use crate::context::BatchContext;
use crate::error::Result;
use crate::git::Repo;
use crate::plan::id::Oid;
use crate::plan::packet::Packet;
use crate::tasklist::{self, Status, TaskList, debt};

/// What a slice ticks and closes.
pub struct Tracked {
    pub id: String,
    pub hash: String,
    /// The list that holds the task.
    pub list: Option<String>,
    /// The ids of debt rows.
    pub closes: Vec<String>,
}

/// The rows that the packet's `debt` and `closes` name, quoted.
pub async fn debt_rows(
    context: &BatchContext,
    packet: &Packet,
    commit: &Oid,
) -> Result<Vec<String>> {
    let mut ids = packet.debt.to_vec();
    let closed = packet.closed_debt().map(String::from);
    ids.extend(closed.filter(|id| !packet.debt.contains(id)));

    let mut rows = Vec::new();
    for id in &ids {
        let found = find_row(context, commit, |log| debt::quote(log, id)).await?;
        rows.push(match found {
            Some((path, quote)) => format!("{quote} ({path})"),
            None => format!("{id}: no committed Markdown file has this row"),
        });
    }
    Ok(rows)
}

/// `tree` with the task ticked and its debt rows closed, and the files in which that was done.
pub(super) async fn track(
    branch: &Branch,
    task: &Tracked,
    mut tree: Oid,
) -> Result<(Oid, Vec<String>)> {
    let context = &branch.context;
    let repo = &context.repo;
    let mut changed = Vec::new();
    for id in &task.closes {
        if let Some((path, closed)) = find_row(context, &tree, |log| debt::close(log, id)).await? {
            tree = repo.with_file(&tree, &path, closed).await?;
            changed.push(path);
        }
    }

    if let Some(list) = &task.list
        && let Some(old) = repo.file(&tree, list).await?
        && let Some(ticked) = tasklist::tick(list, &old, &task.id, &task.hash)
        && !branch.is_being_edited(list).await?
    {
        tree = repo.with_file(&tree, list, ticked).await?;
        changed.push(list.clone());
    }
    Ok((tree, changed))
}

/// `onto`'s tree without the tick that `slice` made in `list`, if that was its only change there.
///
/// Later ticks have moved the score and the lines around it, so the tick is taken back as if it had come last.
pub(super) async fn untick(
    repo: &Repo,
    list: &str,
    before: &Oid,
    slice: &Oid,
    onto: &Oid,
) -> Result<Option<Oid>> {
    let versions = tokio::try_join!(
        repo.file(before, list),
        repo.file(slice, list),
        repo.file(onto, list)
    )?;
    let (Some(old), Some(ticked), Some(now)) = versions else {
        return Ok(None);
    };
    let Ok(TaskList { entries, .. }) = TaskList::read(list, &[(list.to_owned(), now)]) else {
        return Ok(None);
    };

    let done = entries
        .iter()
        .filter(|entry| entry.status == Status::Done)
        .map(|entry| &entry.packet);
    let tick = |text: &[u8], task: &Packet| tasklist::tick(list, text, &task.id, &task.hash());
    let (own, others): (Vec<_>, Vec<_>) =
        done.partition(|task| tick(&old, task).as_ref() == Some(&ticked));
    let without = others
        .into_iter()
        .fold(old, |text, task| tick(&text, task).unwrap_or(text));
    let Some(with) = own.first().and_then(|task| tick(&without, task)) else {
        return Ok(None);
    };

    let base = repo
        .scratch_commit(&repo.with_file(onto, list, with).await?, onto, "Ticked")
        .await?;
    let change = repo
        .scratch_commit(
            &repo.with_file(onto, list, without).await?,
            &base,
            "Unticked",
        )
        .await?;
    let merged = repo.merge(&base, &change, onto).await?;
    if !merged.conflicts.is_empty() {
        return Ok(None);
    }
    Ok(Some(merged.tree))
}

/// The first Markdown file in which `find` finds something. Those with "debt" in their path come first.
async fn find_row<T>(
    context: &BatchContext,
    tree: &Oid,
    find: impl Fn(&[u8]) -> Option<T>,
) -> Result<Option<(String, T)>> {
    let repo = &context.repo;
    let mut logs = repo.files(tree).await?;
    let is_markdown = |path: &str| {
        [".md", ".markdown"]
            .iter()
            .any(|end| path.to_lowercase().ends_with(end))
    };
    logs.retain(|path| is_markdown(path) && !context.config.settings.archive.contains(path));
    logs.sort_by_key(|path| !path.to_lowercase().contains("debt"));
    for path in logs {
        if let Some(found) = repo.file(tree, &path).await?.and_then(|log| find(&log)) {
            return Ok(Some((path, found)));
        }
    }
    Ok(None)
}
