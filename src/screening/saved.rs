//! A commit of saved work lists its flags in its message, so they are known wherever and whenever that commit is.

use super::{Included, LARGE_BYTES, screen};
use crate::error::{Context, Result};
use crate::git::Repo;
use crate::plan::flag::Flag;
use crate::plan::id::Oid;

const FLAG_TRAILER: &str = "Fanout-Flag: ";

/// The message for a commit of saved work.
pub fn message(subject: &str, flags: &[Flag]) -> Result<String> {
    let mut message = format!("{subject}\n");
    if !flags.is_empty() {
        message.push('\n');
    }
    for flag in flags {
        let json = serde_json::to_string(flag).context("note a flag")?;
        message.push_str(&format!("{FLAG_TRAILER}{json}\n"));
    }
    Ok(message)
}

/// The flags with which this commit was saved.
pub async fn noted(repo: &Repo, commit: &Oid) -> Result<Vec<Flag>> {
    let message = repo.commit_message(commit).await?;
    message
        .lines()
        .filter_map(|line| line.strip_prefix(FLAG_TRAILER))
        .map(|json| serde_json::from_str(json).context("read the flags of saved work"))
        .collect()
}

/// The flags of work that was saved at another time or place: those it came with, and those that this clone finds.
pub async fn screen_saved(repo: &Repo, base: &Oid, commit: &Oid) -> Result<Vec<Flag>> {
    let mut flags = noted(repo, commit).await?;
    let files = repo.changed_files(base, commit).await?;
    for flag in screen(repo, &Included::of(repo).await?, base, &files).await? {
        if !flags.contains(&flag) {
            flags.push(flag);
        }
    }
    Ok(flags)
}

/// Whether saved work may be pushed with no one asked. It may not if that can't be found out.
///
/// Its history counts too: a large file in there would stay on the state branch after the user has taken it off theirs.
pub async fn may_travel(repo: &Repo, base: &Oid, commit: &Oid) -> bool {
    let is_clear = async || -> Result<bool> {
        Ok(noted(repo, commit).await?.is_empty()
            && !repo.has_unpushed_blob_from(commit, LARGE_BYTES + 1).await?
            && screen_saved(repo, base, commit).await?.is_empty())
    };
    is_clear().await.unwrap_or(false)
}
