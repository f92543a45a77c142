//! What has landed, read from commit trailers. A cache makes the cost that of the commits since the last look.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Repo;
use crate::error::Result;
use crate::plan::id::Oid;
use crate::store::{self, layout::Layout};

pub const TASK_TRAILER: &str = "Fanout-Task: ";
pub const PACKET_TRAILER: &str = "Fanout-Packet: ";
pub const WORKER_TRAILER: &str = "Fanout-Worker: ";
pub const CHECK_TRAILER: &str = "Fanout-Check: ";
/// As `git revert` words it, so that both kinds of revert are read alike.
pub const REVERTS: &str = "This reverts commit ";

const CACHE_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    pub id: String,
    pub hash: String,
    pub commit: Oid,
    /// By `fanout revert` or `git revert`, and not reinstated.
    pub reverted: bool,
}

/// A commit that is a slice or a revert.
#[derive(Serialize, Deserialize)]
struct Entry {
    commit: Oid,
    /// Ids and hashes. A squashed commit has several.
    tasks: Vec<(String, String)>,
    reverts: Vec<Oid>,
}

#[derive(Serialize, Deserialize)]
struct Cache {
    version: u32,
    tip: Oid,
    entries: Vec<Entry>,
}

impl Repo {
    /// Newest first.
    pub async fn slices(&self, tip: &Oid) -> Result<Vec<Slice>> {
        let path = Layout::new(&self.common).folder.join("slices.json");
        // A shallow history can grow below a tip that stays the same.
        let whole = !self.common.join("shallow").exists();
        let cache = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Cache>(&bytes).ok());
        let updated = match cache.filter(|cache| whole && cache.version == CACHE_VERSION) {
            Some(cache) if cache.tip == *tip => return Ok(slices(&cache.entries)),
            Some(cache) => self.update(cache, tip).await.ok(),
            None => None,
        };
        let entries = match updated {
            Some(entries) => entries,
            None => self.entries(tip.as_str()).await?,
        };
        let cache = Cache { version: CACHE_VERSION, tip: tip.clone(), entries };
        if let Some(bytes) = serde_json::to_vec(&cache).ok().filter(|_| whole) {
            // This fails until an engine has made the folder, so a preview stores nothing in a new repository.
            let _ = store::replace(&path, &bytes);
        }
        Ok(slices(&cache.entries))
    }

    /// The slices that `tip` has and `since` has not, newest first.
    pub async fn slices_since(&self, since: &Oid, tip: &Oid) -> Result<Vec<Slice>> {
        Ok(slices(&self.entries(&format!("{since}..{tip}")).await?))
    }

    async fn update(&self, cache: Cache, tip: &Oid) -> Result<Vec<Entry>> {
        let (ahead, behind) = (format!("{}..{tip}", cache.tip), format!("{tip}..{}", cache.tip));
        let (mut entries, gone) = tokio::try_join!(self.entries(&ahead), self.entries(&behind))?;
        let gone: HashSet<_> = gone.into_iter().map(|entry| entry.commit).collect();
        entries.extend(cache.entries.into_iter().filter(|entry| !gone.contains(&entry.commit)));
        Ok(entries)
    }

    async fn entries(&self, range: &str) -> Result<Vec<Entry>> {
        let git = self.git(["rev-list", "--no-commit-header", "--format=%H%n%B%x00", "--fixed-strings"]);
        let listed = git.args(["--grep", TASK_TRAILER, "--grep", REVERTS, range, "--"]).text().await?;
        Ok(listed.split('\0').filter_map(entry).collect())
    }
}

fn entry(printed: &str) -> Option<Entry> {
    let mut lines = printed.trim_start().lines().map(str::trim);
    let mut entry = Entry { commit: Oid(lines.next()?.to_owned()), tasks: Vec::new(), reverts: Vec::new() };
    let mut id = None;
    // The subject comes from a model or a plan, so it is never read as a trailer.
    for line in lines.skip(1) {
        if let Some(named) = line.strip_prefix(TASK_TRAILER) {
            id = Some(named);
        } else if let Some(hash) = line.strip_prefix(PACKET_TRAILER) {
            entry.tasks.extend(id.take().map(|id| (id.to_owned(), hash.to_owned())));
        } else if let Some(rest) = line.strip_prefix(REVERTS) {
            let commit: String = rest.chars().take_while(char::is_ascii_hexdigit).collect();
            entry.reverts.extend((commit.len() >= 7).then_some(Oid(commit)));
        }
    }
    Some(entry)
}

fn slices(entries: &[Entry]) -> Vec<Slice> {
    let (mut taken_back, mut slices) = (Vec::<&Oid>::new(), Vec::new());
    for entry in entries {
        // `git revert --reference` abbreviates the id.
        let reverted = taken_back.iter().any(|named| entry.commit.0.starts_with(named.as_str()));
        if !reverted {
            taken_back.extend(&entry.reverts);
        }
        let slice = |(id, hash): (String, String)| Slice { id, hash, commit: entry.commit.clone(), reverted };
        slices.extend(entry.tasks.iter().cloned().map(slice));
    }
    slices
}
