//! Whether a job that finds no idle worktree makes one, or waits for one to be given back.
//!
//! In a large repository, making one takes longer than several quick jobs. So a job waits while worktrees change hands
//! faster than one is made, until the waiting has cost more than another worktree would.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::git::Repo;
use crate::sync::lock;

/// git writes a file in about 25 µs, and its entry in an index has about 80 bytes.
const NANOS_PER_INDEX_BYTE: u64 = 300;
/// One that is made sooner is never waited for.
const LEAST_COST: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Another is made once jobs have waited for this many times its cost, for each that there is: each saves less than the
/// one before.
const PAYBACK: u32 = 2;

/// Of the worktrees for one purpose.
#[derive(Default)]
pub struct Shortage {
    /// The job that holds it is next. It counts the time that jobs have waited since a worktree was last made.
    queue: tokio::sync::Mutex<Duration>,
    /// When a job last got a worktree, or should at the latest get the first.
    last_handover: Mutex<Option<Instant>>,
    changed: Notify,
}

/// About the time that a new worktree takes, going by the size of the user's index.
pub fn cost_of_a_worktree(repo: &Repo) -> Duration {
    let index = repo.git_dir().join("index").metadata();
    let bytes = index.map_or(0, |index| index.len());
    Duration::from_nanos(bytes.saturating_mul(NANOS_PER_INDEX_BYTE))
}

impl Shortage {
    /// What `take_idle` gives in time. With `None`, the caller makes one more than the `count` that there are.
    pub async fn wait<T>(
        &self,
        cost: Duration,
        count: impl FnOnce() -> usize,
        take_idle: impl Fn() -> Option<T>,
    ) -> Option<T> {
        if cost < LEAST_COST {
            return None;
        }
        let latest = Instant::now() + LONGEST_WAIT;
        let mut waited = self.queue.lock().await;
        let worth = cost * PAYBACK * count().max(1) as u32;
        loop {
            if let Some(idle) = take_idle() {
                return Some(idle);
            }
            let now = Instant::now();
            let Some(handover) = *self.last_handover() else {
                break;
            };
            // Nothing can be given back before the first is made, and a second would be no sooner.
            let counts = handover <= now;
            let mut deadline = latest.min(handover + cost);
            if counts {
                deadline = deadline.min(now + worth.saturating_sub(*waited));
            }
            if deadline <= now {
                break;
            }
            let _ = tokio::time::timeout_at(deadline.into(), self.changed.notified()).await;
            if counts {
                *waited += now.elapsed();
            }
        }
        *waited = Duration::ZERO;
        self.last_handover().get_or_insert(latest);
        None
    }

    /// A job has got a worktree, or has failed to make one.
    pub fn note_handover(&self) {
        *self.last_handover() = Some(Instant::now());
        self.changed.notify_one();
    }

    pub fn note_return(&self) {
        self.changed.notify_one();
    }

    fn last_handover(&self) -> MutexGuard<'_, Option<Instant>> {
        lock(&self.last_handover)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const COST: Duration = Duration::from_secs(5);

    fn makes_one_at_once(shortage: &Shortage, cost: Duration) -> bool {
        shortage
            .wait(cost, || 2, || None::<()>)
            .now_or_never()
            .is_some()
    }

    #[tokio::test]
    async fn the_first_job_makes_a_worktree_and_the_next_gets_it_when_it_is_given_back() {
        let shortage = Shortage::default();
        assert!(makes_one_at_once(&shortage, COST));

        let idle = Mutex::new(None);
        let mut next = Box::pin(shortage.wait(COST, || 1, || idle.lock().unwrap().take()));
        assert_eq!((&mut next).now_or_never(), None);
        shortage.note_handover();
        assert_eq!((&mut next).now_or_never(), None);

        *idle.lock().unwrap() = Some("the first");
        shortage.note_return();
        assert_eq!(next.await, Some("the first"));
    }

    #[tokio::test]
    async fn nobody_waits_for_a_cheap_worktree_a_long_job_or_more_than_another_would_cost() {
        let shortage = Shortage::default();
        shortage.note_handover();
        assert!(!makes_one_at_once(&shortage, COST));
        assert!(makes_one_at_once(&shortage, LEAST_COST / 2));

        *shortage.queue.lock().await = COST * PAYBACK;
        assert!(!makes_one_at_once(&shortage, COST));
        *shortage.queue.lock().await = COST * PAYBACK * 2;
        assert!(makes_one_at_once(&shortage, COST));
        assert!(!makes_one_at_once(&shortage, COST));

        *shortage.last_handover() = Some(Instant::now() - COST);
        assert!(makes_one_at_once(&shortage, COST));
    }
}
