//! What has landed, read from commit trailers. A cache makes the cost that of the commits since the last look.

use std::collections::{HashMap, HashSet};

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

/// What the id of a task that reverts another starts with.
pub const REVERT_PREFIX: &str = "revert-";
/// As `git revert` names the parent that a reverted merge goes back to.
const MAINLINE: &str = "changes made to ";

const CACHE_VERSION: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    pub id: String,
    pub hash: String,
    pub commit: Oid,
    /// By `fanout revert` or `git revert`, and not reinstated.
    pub reverted: bool,
    /// By `fanout revert`, which also says that the task is no longer wanted.
    pub withdrawn: bool,
}

/// A commit that is a slice or a revert.
#[derive(Serialize, Deserialize)]
struct Entry {
    commit: Oid,
    subject: String,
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
    pub fn is_shallow(&self) -> bool {
        self.common.join("shallow").exists()
    }

    /// Newest first.
    pub async fn slices(&self, tip: &Oid) -> Result<Vec<Slice>> {
        let path = Layout::new(&self.common).folder.join("slices.json");
        // A shallow history can grow below a tip that stays the same.
        let whole = !self.is_shallow();
        let cache = std::fs::read(&path)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Cache>(&bytes).ok());
        let updated = match cache.filter(|cache| whole && cache.version == CACHE_VERSION) {
            Some(cache) if cache.tip == *tip => return Ok(self.judge(&cache.entries).await),
            Some(cache) => self.update(cache, tip).await.ok(),
            None => None,
        };
        let entries = match updated {
            Some(entries) => entries,
            None => self.entries(tip.as_str()).await?,
        };
        let cache = Cache {
            version: CACHE_VERSION,
            tip: tip.clone(),
            entries,
        };
        if let Some(bytes) = serde_json::to_vec(&cache).ok().filter(|_| whole) {
            // This fails until an engine has made the folder, so a preview stores nothing in a new repository.
            let _ = store::replace(&path, &bytes);
        }
        Ok(self.judge(&cache.entries).await)
    }

    /// The slices that `tip` has and `since` has not, newest first.
    pub async fn slices_since(&self, since: &Oid, tip: &Oid) -> Result<Vec<Slice>> {
        Ok(self
            .judge(&self.entries(&format!("{since}..{tip}")).await?)
            .await)
    }

    async fn update(&self, cache: Cache, tip: &Oid) -> Result<Vec<Entry>> {
        let (ahead, behind) = (
            format!("{}..{tip}", cache.tip),
            format!("{tip}..{}", cache.tip),
        );
        let (mut entries, gone) = tokio::try_join!(self.entries(&ahead), self.entries(&behind))?;
        let gone: HashSet<_> = gone.into_iter().map(|entry| entry.commit).collect();
        entries.extend(
            cache
                .entries
                .into_iter()
                .filter(|entry| !gone.contains(&entry.commit)),
        );
        Ok(entries)
    }

    async fn entries(&self, range: &str) -> Result<Vec<Entry>> {
        let git = self.git([
            "rev-list",
            "--no-commit-header",
            "--format=%H%n%B%x00",
            "--fixed-strings",
        ]);
        let listed = git
            .args(["--grep", TASK_TRAILER, "--grep", REVERTS, range, "--"])
            .text()
            .await?;
        let mut entries = Vec::new();
        for (mut entry, mainline) in listed.split('\0').filter_map(entry) {
            // The revert of a merge takes back the slices that the merge brought in.
            if let (Some(mainline), [merge]) = (mainline, &entry.reverts[..]) {
                let git = self.git(["rev-list", "--fixed-strings", "--grep", TASK_TRAILER]);
                let brought = git
                    .args([&format!("{mainline}..{merge}"), "--"])
                    .text()
                    .await
                    .unwrap_or_default();
                entry
                    .reverts
                    .extend(brought.lines().map(|commit| Oid(commit.to_owned())));
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn judge(&self, entries: &[Entry]) -> Vec<Slice> {
        // By position, with the position of the revert.
        let (mut taken_back, mut slices) = (HashMap::<usize, usize>::new(), Vec::new());
        for (at, entry) in entries.iter().enumerate() {
            let revert = taken_back.get(&at).map(|by| &entries[*by]);
            let slice = |(id, hash): (String, String)| {
                let withdrawn = revert.is_some_and(|revert| revert.withdraws(&id));
                Slice {
                    id,
                    hash,
                    commit: entry.commit.clone(),
                    reverted: revert.is_some(),
                    withdrawn,
                }
            };
            slices.extend(entry.tasks.iter().cloned().map(slice));
            for named in entry.reverts.iter().filter(|_| revert.is_none()) {
                let older = entries.iter().enumerate().skip(at + 1);
                // `git revert --reference` abbreviates the id.
                let target = match older
                    .clone()
                    .find(|(_, other)| other.commit.0.starts_with(named.as_str()))
                {
                    Some((target, _)) => Some(target),
                    None => {
                        let likely = older.filter(|(it, other)| {
                            !taken_back.contains_key(it) && entry.undoes(other)
                        });
                        self.rebased_target(entry, named, likely.collect()).await
                    }
                };
                taken_back.extend(target.map(|target| (target, at)));
            }
        }
        slices
    }

    /// The position of the one that `revert` takes back, if the commit that it names is no longer below it.
    async fn rebased_target(
        &self,
        revert: &Entry,
        named: &Oid,
        likely: Vec<(usize, &Entry)>,
    ) -> Option<usize> {
        let (first, _) = *likely.first()?;
        if self
            .merge_base(named, &revert.commit)
            .await
            .is_some_and(|base| base.0.starts_with(named.as_str()))
        {
            return None;
        } else if likely.len() == 1 {
            return Some(first);
        }
        // Tasks can share a subject, so their paths tell them apart.
        let commits = [revert]
            .into_iter()
            .chain(likely.iter().map(|(_, entry)| *entry));
        let git = self.git([
            "diff-tree",
            "--stdin",
            "--always",
            "-r",
            "--name-only",
            "--format=%x00",
        ]);
        let listed = git
            .input(
                commits
                    .map(|entry| format!("{}\n", entry.commit))
                    .collect::<String>(),
            )
            .text()
            .await
            .ok()?;
        let mut paths = listed.split('\0').skip(1).map(str::trim);
        let own = paths.next()?;
        likely
            .iter()
            .zip(paths)
            .find(|(_, paths)| *paths == own)
            .map(|((at, _), _)| *at)
    }
}

impl Entry {
    fn withdraws(&self, id: &str) -> bool {
        self.tasks
            .iter()
            .any(|(own, _)| own.strip_prefix(REVERT_PREFIX) == Some(id))
    }

    /// Judged by their words, as a rebase leaves a revert naming a commit that is gone.
    fn undoes(&self, other: &Self) -> bool {
        let subject = self.subject.replacen("Reapply \"", "Revert \"Revert \"", 1);
        let quoted = subject
            .strip_prefix("Revert \"")
            .map(|rest| rest.trim_end_matches('"'));
        match self.tasks.is_empty() {
            true => quoted == Some(other.subject.trim_end_matches('"')),
            false => {
                self.tasks.len() == 1 && other.tasks.len() == 1 && self.withdraws(&other.tasks[0].0)
            }
        }
    }
}

/// Also gives the mainline, if it reverts a merge.
fn entry(printed: &str) -> Option<(Entry, Option<Oid>)> {
    let hex = |text: &str| {
        Some(Oid(text
            .chars()
            .take_while(char::is_ascii_hexdigit)
            .collect()))
        .filter(|it| it.0.len() > 6)
    };
    let mut lines = printed.trim_start().lines().map(str::trim);
    // The subject comes from a model or a plan, so it is never read as a trailer.
    let (commit, subject) = (
        Oid(lines.next()?.to_owned()),
        lines.next().unwrap_or_default().to_owned(),
    );
    // `git merge --squash` lists each commit by its id before its message, newest first.
    let (mut id, mut mainline) = (None, None);
    let (mut tasks, mut reverts) = (Vec::<(String, String)>::new(), Vec::<Oid>::new());
    let (mut has_ids, mut is_undone) = (false, false);
    for line in lines {
        if let Some(own) = line.strip_prefix("commit ").and_then(hex) {
            // What was squashed together with its revert is not in the commit.
            is_undone = reverts
                .extract_if(.., |named| own.0.starts_with(named.as_str()))
                .count()
                > 0;
            has_ids = true;
        } else if is_undone {
            continue;
        } else if let Some(named) = line.strip_prefix(TASK_TRAILER) {
            id = Some(named);
        } else if let Some((id, hash)) = line
            .strip_prefix(PACKET_TRAILER)
            .and_then(|hash| Some((id.take()?, hash)))
        {
            // Other squashes give no ids, and list the oldest first.
            let undone = id.strip_prefix(REVERT_PREFIX).filter(|_| !has_ids);
            if let Some(at) = tasks
                .iter()
                .rposition(|(earlier, _)| undone == Some(earlier))
            {
                tasks.remove(at);
                reverts.pop();
            }
            tasks.push((id.to_owned(), hash.to_owned()));
        } else if let Some(rest) = line.strip_prefix(REVERTS) {
            reverts.extend(hex(rest));
        } else if let Some(rest) = line.strip_prefix(MAINLINE) {
            mainline = hex(rest);
        }
    }
    Some((
        Entry {
            commit,
            subject,
            tasks,
            reverts,
        },
        mainline,
    ))
}
