//! Which checks may run side by side, and whether one had company.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

#[derive(Default)]
pub struct CheckTurns {
    /// Each check holds it, and one that runs alone holds it alone. Waiters are served in order.
    machine: RwLock<()>,
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    running: usize,
    begun: u64,
}

/// One check's right to run, until it is dropped.
pub struct CheckTurn<'a> {
    turns: &'a CheckTurns,
    began_in_company: bool,
    number: u64,
    _named: Option<OwnedMutexGuard<()>>,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

impl CheckTurns {
    /// The named lock is always taken first, so no two checks can wait for each other.
    pub async fn take(&self, lock: Option<&str>, alone: bool) -> CheckTurn<'_> {
        let mut named = None;
        if let Some(name) = lock {
            named = Some(self.named(name).lock_owned().await);
        }
        let (shared, alone) = if alone {
            (None, Some(self.machine.write().await))
        } else {
            (Some(self.machine.read().await), None)
        };

        let mut counts = self.counts();
        counts.running += 1;
        counts.begun += 1;
        CheckTurn {
            turns: self,
            began_in_company: counts.running > 1,
            number: counts.begun,
            _named: named,
            _shared: shared,
            _alone: alone,
        }
    }

    fn named(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
        locks.entry(name.to_owned()).or_default().clone()
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CheckTurn<'_> {
    /// Whether another check has run at any moment of this turn.
    pub fn had_company(&self) -> bool {
        self.began_in_company || self.turns.counts().begun != self.number
    }
}

impl Drop for CheckTurn<'_> {
    fn drop(&mut self) {
        self.turns.counts().running -= 1;
    }
}
