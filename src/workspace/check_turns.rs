//! Which checks may run side by side, and what company each had.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::sync;

/// A named lock, until it is dropped.
pub type HeldLock = Box<dyn Send + Sync>;
type TakeLock = Box<dyn Fn(&str) -> BoxFuture<'static, HeldLock> + Send + Sync>;

#[derive(Default)]
pub struct CheckTurns {
    /// Each check holds it, and one that runs alone holds it alone. Waiters are served in order.
    machine: RwLock<()>,
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// A runner's named locks are its engine's, since checks on two hosts may share a database.
    engines_locks: OnceLock<TakeLock>,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    begun: u64,
    /// Each turn's command, and those that have run beside it.
    turns: BTreeMap<u64, (Arc<str>, BTreeSet<Arc<str>>)>,
}

/// One check's right to run, until it is dropped.
pub struct CheckTurn<'a> {
    turns: &'a CheckTurns,
    number: u64,
    _named: Option<HeldLock>,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

impl CheckTurns {
    /// The named lock is always taken first, so no two checks can wait for each other.
    pub async fn take(&self, command: &str, lock: Option<&str>, alone: bool) -> CheckTurn<'_> {
        let mut named = None;
        if let Some(name) = lock {
            named = Some(self.lock(name).await);
        }
        let (shared, alone) = if alone {
            (None, Some(self.machine.write().await))
        } else {
            (Some(self.machine.read().await), None)
        };

        let mut running = self.running();
        running.begun += 1;
        let number = running.begun;
        let command = Arc::<str>::from(command);
        let mut company = BTreeSet::new();
        for (other, its_company) in running.turns.values_mut() {
            its_company.insert(command.clone());
            company.insert(other.clone());
        }
        running.turns.insert(number, (command, company));
        CheckTurn {
            turns: self,
            number,
            _named: named,
            _shared: shared,
            _alone: alone,
        }
    }

    pub fn lock(&self, name: &str) -> BoxFuture<'static, HeldLock> {
        if let Some(take) = self.engines_locks.get() {
            return take(name);
        }
        let mut locks = sync::lock(&self.locks);
        let lock = locks.entry(name.to_owned()).or_default().clone();
        Box::pin(async { Box::new(lock.lock_owned().await) as HeldLock })
    }

    pub fn take_locks_from(&self, engine: TakeLock) {
        let _ = self.engines_locks.set(engine);
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        sync::lock(&self.running)
    }
}

impl CheckTurn<'_> {
    /// The checks that have run at any moment of this turn.
    pub fn company(&self) -> BTreeSet<Arc<str>> {
        self.turns.running().turns[&self.number].1.clone()
    }
}

impl Drop for CheckTurn<'_> {
    fn drop(&mut self) {
        self.turns.running().turns.remove(&self.number);
    }
}
