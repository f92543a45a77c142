//! What all of an engine's landings share: the lock on the user's checkouts, and what earlier landings found out.
//!
//! None of it is stored. Without it, the next engine only reads more history.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::recovery::StepNote;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::plan::id::Oid;
use crate::sync::lock;
use crate::workspace::work_refs;

const REMEMBERED_LANDINGS: usize = 20_000;

const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct LandingState {
    /// Held while a branch moves, when the user's checkout is between two commits.
    pub(super) moving: tokio::sync::Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// By the slug of the slice's task.
    refusals: HashMap<String, Refusal>,
    /// For a commit that this engine landed, the nearest one below it that came from elsewhere. It spares reading the
    /// history for each task.
    foreign_bases: HashMap<Oid, Oid>,
    /// By a batch's base.
    gained: HashMap<Oid, Gained>,
}

/// The packet hashes of the slices from a batch's base up to a commit that came from elsewhere.
struct Gained {
    up_to: Oid,
    hashes: HashSet<String>,
}

/// git refused for a reason that can't be watched, so the next try waits, longer each time.
struct Refusal {
    sentence: String,
    at: Instant,
    wait: Duration,
}

impl Known {
    fn foreign_base(&self, commit: &Oid) -> Oid {
        self.foreign_bases.get(commit).unwrap_or(commit).clone()
    }
}

impl LandingState {
    fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.known)
    }

    /// A job that is cancelled does not wait for a landing that waits for a hook.
    pub(super) async fn lock_unless_hurried(
        &self,
        repo: &Repo,
    ) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        tokio::select! {
            moving = self.moving.lock() => Ok(moving),
            () = repo.patience().until_out_of_time_to_stop() => Err(Error::new("it was cancelled")),
        }
    }

    /// Reads files of the checkout at a moment when no landing is rewriting them.
    pub async fn between_landings<T>(&self, read: impl FnOnce() -> T) -> T {
        let _moving = self.moving.lock().await;
        read()
    }

    /// Drops the refs that keep the work of tasks that have landed or were discarded.
    pub async fn forget(&self, repo: &Repo, slugs: &[String]) -> Result<()> {
        if slugs.is_empty() {
            return Ok(());
        }
        for slug in slugs {
            self.known().refusals.remove(slug);
        }

        let folders: Vec<_> = slugs.iter().map(|slug| work_refs(slug)).collect();
        if repo.unpin_loose(&folders) {
            return Ok(());
        }
        let listing = repo.git(["for-each-ref", "--format=delete %(refname)"]);
        let deletions = listing.args(folders).bytes().await?;
        if deletions.is_empty() {
            return Ok(());
        }

        let _moving = self.moving.lock().await;
        let note = StepNote::begin(repo, vec![repo.common.join("packed-refs.lock")], None)?;
        let delete = repo.git(["update-ref", "--stdin"]).without_hooks();
        let deleted = delete.input(deletions).run().await;
        note.end();
        deleted
    }

    pub(super) fn note_landing(&self, parent: &Oid, commit: &Oid) {
        let mut known = self.known();
        let foreign_base = known.foreign_base(parent);
        if known.foreign_bases.len() >= REMEMBERED_LANDINGS {
            known.foreign_bases.clear();
            known.gained.clear();
        }
        known.foreign_bases.insert(commit.clone(), foreign_base);
    }

    /// False if it is known that no slice with this packet came from elsewhere between `base` and `tip`.
    pub(super) fn may_have_gained(&self, base: &Oid, tip: &Oid, hash: &str) -> bool {
        let known = self.known();
        let up_to = known.foreign_base(tip);
        if up_to == known.foreign_base(base) {
            return false;
        }
        match known.gained.get(base) {
            Some(gained) if gained.up_to == up_to => gained.hashes.contains(hash),
            _ => true,
        }
    }

    pub(super) fn note_gained(&self, base: &Oid, tip: &Oid, hashes: HashSet<String>) {
        let mut known = self.known();
        let up_to = known.foreign_base(tip);
        known.gained.insert(base.clone(), Gained { up_to, hashes });
    }

    pub(super) fn note_refusal(&self, slug: &str, sentence: &str) {
        let refusals = &mut self.known().refusals;
        let wait = match refusals.get(slug) {
            Some(last) => LONGEST_WAIT.min(last.wait * 2),
            None => FIRST_WAIT,
        };
        let refusal = Refusal {
            sentence: sentence.to_owned(),
            at: Instant::now(),
            wait,
        };
        refusals.insert(slug.to_owned(), refusal);
    }

    /// Why git refused this slice, if it is too early to try again.
    pub(super) fn recent_refusal(&self, slug: &str) -> Option<String> {
        match self.known().refusals.get(slug) {
            Some(refusal) if refusal.at.elapsed() < refusal.wait => Some(refusal.sentence.clone()),
            _ => None,
        }
    }
}
