//! Worktrees, recycled across tasks and runs. Each has build caches of its own.
//!
//! Workers and checks never share one. A worktree that may hold unsaved work carries its task's mark on disk, and is
//! neither recycled nor removed while it does.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use super::check_turns::CheckTurns;
use super::cores::Cores;
use super::git_folder;
use super::inventory::Inventory;
use super::orphans::{LeftAlone, Orphan};
use super::scan::Scan;
use super::seeds::{self, Shelf};
use super::shortage::{Found, Making, Shortage, cost_of_a_worktree};
use super::slot::{Purpose, RECORD_VERSION, Record, Slot};
use super::surroundings::Surroundings;
use crate::error::{Context, Result};
use crate::git::{Cone, Repo};
use crate::store::home::Home;
use crate::store::layout::make_private;
use crate::store::{self, remove, size};
use crate::sync::lock;

pub struct Pool {
    repo: Repo,
    pub(super) home: Home,
    state: Mutex<PoolState>,
    /// git fails now and then if its list of worktrees is read or changed while another is being added.
    pub(super) registry: tokio::sync::Mutex<()>,
    /// A copy of a check worktree's build caches.
    pub(super) caches: Shelf,
    /// A copy of the packages that `setup` installed.
    pub(super) installed: Shelf,
    pub check_turns: CheckTurns,
    pub(super) cores: Cores,
    shortage: Shortage,
}

#[derive(Default)]
pub(super) struct PoolState {
    /// The one used last is last.
    pub idle: Vec<Slot>,
    /// The tasks whose last slot no other task gets, as they will be back for it. The latest is last.
    expected: Vec<String>,
    ports: HashSet<u16>,
    /// Found at the start, and not saved yet.
    orphans: Vec<Orphan>,
    pub left_alone: Vec<LeftAlone>,
}

/// The use of one slot, until it is dropped.
pub struct Lease {
    pool: Arc<Pool>,
    pub(super) slot: Slot,
    pub(super) port: u16,
    pub(super) surroundings: Surroundings,
    /// `None` unless its purpose is `Sparse`.
    pub(super) cone: Option<Cone>,
}

impl Pool {
    /// Removes whatever a kill left half made. No process of an earlier engine may still be running.
    pub fn open(repo: &Repo, home: &Home) -> Result<Arc<Self>> {
        make_private(&home.pool())?;
        let inventory = Inventory::take(repo, &home.pools());
        for admin in &inventory.stale_admins {
            remove(admin);
        }
        let shelf = |name: &str| Shelf::open(home.pool().join(seeds::FOLDER).join(name));
        let (caches, old_caches) = shelf("caches");
        let (installed, old_installed) = shelf("installed");
        // Deleting a large worktree takes seconds, and nothing waits for it.
        std::thread::spawn(move || {
            for folder in [inventory.rubbish, old_caches, old_installed].concat() {
                remove(&folder);
            }
        });

        let state = Mutex::new(PoolState {
            idle: inventory.idle,
            orphans: inventory.orphans,
            ..PoolState::default()
        });
        Ok(Arc::new(Self {
            repo: repo.clone(),
            home: home.clone(),
            state,
            registry: Default::default(),
            caches,
            installed,
            check_turns: CheckTurns::default(),
            cores: Cores::default(),
            shortage: Shortage::default(),
        }))
    }

    /// A sentence, if the pool's disk has less than this free.
    pub fn low_disk(&self, min_free_mb: u64) -> Option<String> {
        let disk = rustix::fs::statvfs(self.home.pool()).ok()?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
        if free >= min_free_mb {
            return None;
        }
        Some(format!(
            "The worktrees' disk has {free} MB free, below `min_free_mb` ({min_free_mb}). \
             Free some space, or run `fanout clean`."
        ))
    }

    pub fn folder(&self) -> PathBuf {
        self.home.pool()
    }

    /// That, and the earlier places that still hold worktrees.
    pub fn folders(&self) -> Vec<PathBuf> {
        self.home.pools()
    }

    /// The folder of one owner's packet, conversations and logs.
    pub fn folder_of(&self, slug: &str) -> PathBuf {
        self.home.tasks().join(slug)
    }

    pub fn attachments(&self) -> PathBuf {
        self.home.attachments()
    }

    /// The user's worktrees that have this branch checked out.
    pub async fn checkouts_of(&self, repo: &Repo, branch: &str) -> Result<Vec<PathBuf>> {
        let _registry = self.registry.lock().await;
        let mut checkouts = repo.checkouts_of(branch).await?;
        let pools = self.folders();
        checkouts.retain(|path| !pools.iter().any(|pool| path.starts_with(pool)));
        Ok(checkouts)
    }

    /// Gives up whatever unsaved work an idle worktree holds for this task.
    pub fn discard_unsaved(self: &Arc<Self>, task: &str) {
        if let Some(mut lease) = self.lease_marked(task) {
            // Its worker may have installed from a manifest that it had changed.
            lease.slot.record.setup = None;
            lease.slot.unmark();
        }
    }

    /// Removes the idle worktrees that hold no unsaved work, and the copies of caches. Gives their number and bytes.
    pub async fn clean(&self) -> Result<(usize, u64)> {
        let slots: Vec<_> = self
            .state()
            .idle
            .extract_if(.., |slot| slot.record.unsaved_on.is_none())
            .collect();
        let mut bytes = self.caches.clear() + self.installed.clear();
        for slot in &slots {
            let folder = slot.folder.clone();
            bytes += tokio::task::spawn_blocking(move || size(&folder))
                .await
                .context("measure a worktree")?;
            self.destroy(slot).await;
        }
        for earlier in &self.folders()[1..] {
            let _ = fs::remove_dir(earlier);
        }
        Ok((slots.len(), bytes))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, PoolState> {
        lock(&self.state)
    }

    /// Keeps the task's slot for it, unless many tasks have asked for that since.
    pub fn expect_back(&self, task: &str) {
        const MOST_EXPECTED: usize = 8;
        let expected = &mut self.state().expected;
        expected.push(task.to_owned());
        expected.drain(..expected.len().saturating_sub(MOST_EXPECTED));
    }

    /// An idle slot, or one that has yet to be made.
    pub(super) fn lease(self: &Arc<Self>, purpose: Purpose, task: &str) -> Lease {
        let slot = self.take_idle(purpose, task);
        self.lend(slot.unwrap_or_else(|| self.new_slot(purpose, task)))
    }

    fn lend(self: &Arc<Self>, slot: Slot) -> Lease {
        Lease {
            pool: self.clone(),
            slot,
            port: free_port(&mut self.state().ports),
            surroundings: Surroundings::default(),
            cone: None,
        }
    }

    /// The slot that this task had last, else the one used last.
    fn take_idle(&self, purpose: Purpose, task: &str) -> Option<Slot> {
        let mut state = self.state();
        let pool = self.folder();
        let free = |slot: &Slot| {
            let is_unused = slot.record.purpose == purpose && slot.record.unsaved_on.is_none();
            is_unused && slot.folder.starts_with(&pool)
        };
        let own = state
            .idle
            .iter()
            .rposition(|slot| free(slot) && slot.record.task == task);
        state.expected.retain(|expected| expected != task);
        let is_spare = |slot: &Slot| {
            free(slot) && (purpose == Purpose::Check || !state.expected.contains(&slot.record.task))
        };
        let at = own.or_else(|| state.idle.iter().rposition(is_spare))?;
        let mut slot = state.idle.remove(at);
        slot.end_scanning();
        task.clone_into(&mut slot.record.task);
        self.shortage.note_handover(purpose);
        Some(slot)
    }

    /// If the lease's slot has yet to be made, it gets one that is given back soon enough in its place.
    pub(super) async fn wait_if_that_pays(&self, lease: &mut Lease) -> Option<Making<'_>> {
        if lease.slot.is_made() {
            return None;
        }
        let Record { purpose, task, .. } = &lease.slot.record;
        let cost = cost_of_a_worktree(&self.repo);
        let count = || self.count(*purpose);
        let take_idle = || self.take_idle(*purpose, task);
        match self.shortage.wait(*purpose, cost, count, take_idle).await {
            Found::Idle(slot) => {
                lease.slot = slot;
                None
            }
            Found::Nothing(making) => Some(making),
        }
    }

    /// Of those that have been made, whether in use or not.
    fn count(&self, purpose: Purpose) -> usize {
        let folders = store::entries(&self.folder());
        let slots = folders.iter().map(|folder| Slot::load(folder));
        slots
            .filter(|slot| slot.has_record() && slot.record.purpose == purpose)
            .count()
    }

    pub fn has_idle_worktree(&self) -> bool {
        !self.state().idle.is_empty()
    }

    /// Whether a worktree that nobody is using may hold this task's unsaved work.
    pub fn holds(&self, task: &str) -> bool {
        self.state()
            .idle
            .iter()
            .any(|slot| slot.record.unsaved_on.is_some() && slot.record.task == task)
    }

    /// The tasks whose unsaved work the idle worktrees may hold.
    pub fn marks(&self) -> Vec<String> {
        let mut marks = Vec::new();
        for slot in &self.state().idle {
            if slot.record.unsaved_on.is_some() {
                marks.push(slot.record.task.clone());
            }
        }
        marks
    }

    pub(super) fn take_orphans(&self, unknown: &[String]) -> Vec<Orphan> {
        let mut state = self.state();
        let mut orphans = std::mem::take(&mut state.orphans);
        let is_orphan = |slot: &mut Slot| {
            slot.record.unsaved_on.is_some() && unknown.contains(&slot.record.task)
        };
        orphans.extend(state.idle.extract_if(.., is_orphan).map(Orphan::Own));
        orphans
    }

    /// The slot that carries this task's mark.
    pub(super) fn lease_marked(self: &Arc<Self>, task: &str) -> Option<Lease> {
        let mut state = self.state();
        let at = state
            .idle
            .iter()
            .position(|slot| slot.record.unsaved_on.is_some() && slot.record.task == task)?;
        let slot = state.idle.remove(at);
        drop(state);
        Some(self.lend(slot))
    }

    fn new_slot(&self, purpose: Purpose, task: &str) -> Slot {
        Slot {
            folder: self.home.pool().join(format!("{:08x}", fastrand::u32(..))),
            record: Record {
                version: RECORD_VERSION,
                purpose,
                task: task.to_owned(),
                ..Record::default()
            },
            ..Slot::default()
        }
    }

    pub(super) async fn destroy(&self, slot: &Slot) {
        // Under another name it is no slot, so what a kill leaves of it is never taken for work.
        let mut folder = slot.folder.with_extension("deleted");
        if fs::rename(&slot.folder, &folder).is_err() {
            folder = slot.folder.clone();
        }
        self.unregister(slot).await;
        let _ = tokio::task::spawn_blocking(move || remove(&folder)).await;
    }

    pub(super) async fn unregister(&self, slot: &Slot) {
        let _registry = self.registry.lock().await;
        remove(&slot.tree(&self.repo).admin);
    }
}

impl Lease {
    /// Spares the next use of the slot a look at every file.
    pub fn remember(&mut self, scan: Scan) {
        self.slot.scan = Some(scan);
    }

    /// Deletes the slot, and stands for one that has yet to be made.
    pub async fn start_over(&mut self) {
        let record = &self.slot.record;
        let mut fresh = self.pool.new_slot(record.purpose, &record.task);
        fresh.place.clone_from(&self.slot.place);
        let old = std::mem::replace(&mut self.slot, fresh);
        self.pool.destroy(&old).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // While it is idle, `git worktree` can move, repair or remove it like any other.
        let tree = self.slot.tree(&self.pool.repo);
        let _ = match self.slot.record.purpose {
            // The next check would have to, with a slice waiting for it.
            Purpose::Check => git_folder::discard(&tree),
            Purpose::Work | Purpose::Sparse => git_folder::mend_pointer(&tree),
        };
        let mut state = self.pool.state();
        state.ports.remove(&self.port);
        if self.slot.is_made() {
            state.idle.push(std::mem::take(&mut self.slot));
            self.pool.shortage.note_return();
        }
    }
}

/// A port that nothing listens on and no other lease has.
fn free_port(taken: &mut HashSet<u16>) -> u16 {
    let offered = || {
        Some(
            std::net::TcpListener::bind(("127.0.0.1", 0))
                .ok()?
                .local_addr()
                .ok()?
                .port(),
        )
    };
    std::iter::from_fn(offered)
        .take(64)
        .find(|port| taken.insert(*port))
        .unwrap_or(0)
}
