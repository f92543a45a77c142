//! The one answer to "has this task landed?": the slices in a branch's history, each standing or reverted.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Repo;
use super::trailers::Entry;
use crate::error::Result;
use crate::plan::id::Oid;
use crate::plan::task::Spec;

/// What a task is known by in every clone, and what its slice's trailers say.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskName {
    pub id: String,
    /// Of its packet, as that was first written.
    pub hash: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    pub name: TaskName,
    pub commit: Oid,
}

/// What the trailers show of one task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// Its newest slice that stands.
    Present(Oid),
    /// Its newest slice. None stands in its place.
    Reverted(Oid, RevertedBy),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RevertedBy {
    /// `git revert`, which says nothing of whether the task is still wanted.
    Git,
    /// `fanout revert`, which withdraws the task too.
    Fanout,
}

#[derive(Debug, Default)]
pub struct SliceIndex {
    /// Newest first.
    standing: Vec<Slice>,
    by_name: BTreeMap<TaskName, Presence>,
}

impl TaskName {
    pub fn new(id: impl Into<String>, hash: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            hash: hash.into(),
        }
    }

    pub fn of(spec: &Spec) -> Self {
        Self::new(&spec.packet.id, &spec.hash)
    }
}

/// As commands take it.
impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.id, self.hash)
    }
}

impl Presence {
    /// The slice, if it stands.
    pub fn standing(self) -> Option<Oid> {
        match self {
            Self::Present(slice) => Some(slice),
            Self::Absent | Self::Reverted(..) => None,
        }
    }
}

impl SliceIndex {
    /// Of the whole history below `tip`.
    pub async fn read(repo: &Repo, tip: &Oid) -> Result<Self> {
        let entries = repo.all_entries(tip).await?;
        Ok(Self::of_entries(repo, &entries).await)
    }

    /// Of the commits that `tip` has and `since` has not.
    pub async fn read_since(repo: &Repo, since: &Oid, tip: &Oid) -> Result<Self> {
        let entries = repo.entries(&format!("{since}..{tip}")).await?;
        Ok(Self::of_entries(repo, &entries).await)
    }

    pub fn find(&self, task: &TaskName) -> Presence {
        self.by_name.get(task).cloned().unwrap_or(Presence::Absent)
    }

    /// Whether a slice stands for any task with this id.
    pub fn has_id(&self, id: &str) -> bool {
        self.by_name
            .range(TaskName::new(id, "")..)
            .take_while(|(name, _)| name.id == id)
            .any(|(_, presence)| matches!(presence, Presence::Present(_)))
    }

    /// The slices that have not been taken back, newest first.
    pub fn standing(&self) -> &[Slice] {
        &self.standing
    }

    /// The tasks that have several slices standing, each with those, newest first.
    pub fn repeated(&self) -> BTreeMap<&TaskName, Vec<&Oid>> {
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for Slice { name, commit } in &self.standing {
            let own = slices.entry(name).or_default();
            // A squash may list a task twice.
            if own.last() != Some(&commit) {
                own.push(commit);
            }
        }
        slices.retain(|_, own| own.len() > 1);
        slices
    }

    async fn of_entries(repo: &Repo, entries: &[Entry]) -> Self {
        let mut index = Self::default();
        // By position. A revert that was itself reverted takes nothing back.
        let mut reverts = HashMap::<usize, &Entry>::new();
        for (at, entry) in entries.iter().enumerate() {
            let revert = reverts.get(&at).copied();
            for name in &entry.tasks {
                index.add_older(name, &entry.commit, revert);
            }
            if revert.is_some() {
                continue;
            }

            for named in &entry.reverts {
                let mut older = entries.iter().enumerate().skip(at + 1);
                // `git revert --reference` abbreviates the id.
                let is_named = |other: &Entry| other.commit.0.starts_with(named.as_str());
                let target = match older.clone().find(|(_, other)| is_named(other)) {
                    Some((target, _)) => Some(target),
                    None => {
                        let likely: Vec<_> = older
                            .by_ref()
                            .filter(|(commit, other)| {
                                !reverts.contains_key(commit) && entry.undoes(other)
                            })
                            .collect();
                        rebased_target(repo, entry, named, &likely).await
                    }
                };
                if let Some(target) = target {
                    reverts.insert(target, entry);
                }
            }
        }
        index
    }

    /// Adds a slice that is older than all those added so far.
    fn add_older(&mut self, name: &TaskName, commit: &Oid, revert: Option<&Entry>) {
        let known = self.by_name.entry(name.clone()).or_insert(Presence::Absent);
        match revert {
            None => {
                if !matches!(known, Presence::Present(_)) {
                    *known = Presence::Present(commit.clone());
                }
                self.standing.push(Slice {
                    name: name.clone(),
                    commit: commit.clone(),
                });
            }
            Some(revert) if *known == Presence::Absent => {
                let by = if revert.withdraws(&name.id) {
                    RevertedBy::Fanout
                } else {
                    RevertedBy::Git
                };
                *known = Presence::Reverted(commit.clone(), by);
            }
            Some(_) => {}
        }
    }
}

/// The position of the one that `revert` takes back, if the commit that it names is no longer below it.
async fn rebased_target(
    repo: &Repo,
    revert: &Entry,
    named: &Oid,
    likely: &[(usize, &Entry)],
) -> Option<usize> {
    let (first, _) = *likely.first()?;
    let base = repo.merge_base(named, &revert.commit).await;
    if base.is_some_and(|base| base.0.starts_with(named.as_str())) {
        return None;
    }
    if likely.len() == 1 {
        return Some(first);
    }

    // Tasks can share a subject, so their paths tell them apart.
    let mut commits = format!("{}\n", revert.commit);
    for (_, entry) in likely {
        commits += &format!("{}\n", entry.commit);
    }
    let listed = repo
        .git(["diff-tree", "--stdin", "--always", "-r"])
        .args(["--name-only", "--format=%x00"])
        .input(commits)
        .text()
        .await
        .ok()?;
    let mut paths = listed.split('\0').skip(1).map(str::trim);
    let own = paths.next()?;
    let ((target, _), _) = likely.iter().zip(paths).find(|(_, paths)| *paths == own)?;
    Some(*target)
}
