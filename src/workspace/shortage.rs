//! Whether a job that finds no idle worktree makes one, or waits for one to be given back.
//!
//! In a large repository, making one takes longer than several quick jobs. So a job waits while worktrees change hands
//! faster than one is made, until the waiting has cost more than another worktree would. It costs nothing while every
//! core is busy.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::slot::Purpose;
use crate::git::Repo;
use crate::process::clock::processor_time;
use crate::sync::lock;

/// git writes a file in about 25 µs, and its entry in an index has about 80 bytes.
const NANOS_PER_INDEX_BYTE: u64 = 300;
/// One that is made sooner is never waited for.
const LEAST_COST: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Another is made once jobs have waited for this many times its cost, for each that there is: each saves less than the
/// one before.
const PAYBACK: u32 = 2;
/// Jobs are long if no worktree has changed hands for this many times its cost. The first use of one is slow.
const LONG_JOB: u32 = 2;

/// Its arrays have a place for each purpose.
#[derive(Default)]
pub struct Shortage {
    /// The job that holds one is next.
    queues: [tokio::sync::Mutex<Waited>; 3],
    times: Mutex<Times>,
    changed: Notify,
}

/// How long jobs have waited since a worktree was last made.
#[derive(Default)]
struct Waited {
    time: Duration,
    /// What fanout and its commands used in that time.
    processor: Duration,
}

impl Waited {
    /// The time for which one more job would have had a core.
    fn lost(&self, cores: u32) -> Duration {
        let idle = (self.time * cores).saturating_sub(self.processor);
        self.time.min(idle)
    }
}

#[derive(Default)]
struct Times {
    /// When a job last got a worktree.
    handover: [Option<Instant>; 3],
    being_made: [usize; 3],
    /// When one was last made, for whatever purpose.
    made: Option<Instant>,
}

/// A job's decision to make a worktree, until it has one or has failed.
pub struct Making<'a> {
    shortage: &'a Shortage,
    purpose: Purpose,
}

pub enum Found<'a, T> {
    Idle(T),
    Nothing(Making<'a>),
}

/// About the time that a new worktree takes, going by the size of the user's index.
pub fn cost_of_a_worktree(repo: &Repo) -> Duration {
    let index = repo.git_dir().join("index").metadata();
    let bytes = index.map_or(0, |index| index.len());
    Duration::from_nanos(bytes.saturating_mul(NANOS_PER_INDEX_BYTE))
}

impl Shortage {
    /// What `take_idle` gives in time. `count` gives the number of worktrees that there are for the purpose.
    pub async fn wait<T>(
        &self,
        purpose: Purpose,
        cost: Duration,
        count: impl FnOnce() -> usize,
        take_idle: impl Fn() -> Option<T>,
    ) -> Found<'_, T> {
        if cost < LEAST_COST {
            return Found::Nothing(self.begin_making(purpose));
        }
        let latest = Instant::now() + LONGEST_WAIT;
        let mut waited = self.queues[purpose as usize].lock().await;
        let worth = cost * PAYBACK * count().max(1) as u32;
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        loop {
            let changed = self.changed.notified();
            if let Some(idle) = take_idle() {
                return Found::Idle(idle);
            }
            let (now, used) = (Instant::now(), processor_time());
            let (deadline, counts) = match lock(&self.times).outlook(purpose) {
                Outlook::NoneToWaitFor => break,
                Outlook::HeldUp => (latest, false),
                Outlook::InUseSince(since) => {
                    let paid = now + worth.saturating_sub(waited.lost(cores));
                    (latest.min(paid).min(since + cost * LONG_JOB), true)
                }
            };
            if deadline <= now {
                break;
            }
            let _ = tokio::time::timeout_at(deadline.into(), changed).await;
            if counts {
                waited.time += now.elapsed();
                waited.processor += processor_time().saturating_sub(used);
            }
        }
        *waited = Waited::default();
        Found::Nothing(self.begin_making(purpose))
    }

    fn begin_making(&self, purpose: Purpose) -> Making<'_> {
        lock(&self.times).being_made[purpose as usize] += 1;
        self.changed.notify_waiters();
        Making {
            shortage: self,
            purpose,
        }
    }

    pub fn note_handover(&self, purpose: Purpose) {
        lock(&self.times).handover[purpose as usize] = Some(Instant::now());
    }

    pub fn note_return(&self) {
        self.changed.notify_waiters();
    }
}

enum Outlook {
    NoneToWaitFor,
    /// The first has yet to be made, or the making of one for another purpose slows every job down.
    HeldUp,
    InUseSince(Instant),
}

impl Times {
    fn outlook(&self, purpose: Purpose) -> Outlook {
        let own = self.being_made[purpose as usize];
        let others = self.being_made.iter().sum::<usize>() - own;
        match self.handover[purpose as usize] {
            None if own == 0 => Outlook::NoneToWaitFor,
            Some(handover) if others == 0 => {
                Outlook::InUseSince(handover.max(self.made.unwrap_or(handover)))
            }
            _ => Outlook::HeldUp,
        }
    }
}

impl Drop for Making<'_> {
    fn drop(&mut self) {
        let mut times = lock(&self.shortage.times);
        times.being_made[self.purpose as usize] -= 1;
        times.made = Some(Instant::now());
        times.handover[self.purpose as usize] = times.made;
        self.shortage.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const COST: Duration = Duration::from_secs(5);

    /// `None` if the job waits.
    fn making(shortage: &Shortage, purpose: Purpose, cost: Duration) -> Option<Making<'_>> {
        match shortage
            .wait(purpose, cost, || 2, || None::<()>)
            .now_or_never()?
        {
            Found::Nothing(making) => Some(making),
            Found::Idle(()) => unreachable!(),
        }
    }

    #[tokio::test]
    async fn the_first_job_makes_a_worktree_and_the_next_gets_it_when_it_is_given_back() {
        let shortage = Shortage::default();
        let first = making(&shortage, Purpose::Work, COST).unwrap();

        let idle = Mutex::new(None);
        let mut next = Box::pin(shortage.wait(Purpose::Work, COST, || 1, || lock(&idle).take()));
        assert!((&mut next).now_or_never().is_none());
        drop(first);
        assert!((&mut next).now_or_never().is_none());

        *lock(&idle) = Some("the first");
        shortage.note_return();
        assert!(matches!(next.await, Found::Idle("the first")));
    }

    #[tokio::test]
    async fn nobody_waits_for_a_cheap_worktree_or_for_more_than_another_would_cost() {
        let shortage = Shortage::default();
        let makes_one = |cost| making(&shortage, Purpose::Work, cost).is_some();
        shortage.note_handover(Purpose::Work);
        assert!(!makes_one(COST));
        assert!(makes_one(LEAST_COST / 2));

        let waited = &shortage.queues[Purpose::Work as usize];
        waited.lock().await.time = COST * PAYBACK;
        assert!(!makes_one(COST));
        waited.lock().await.time = COST * PAYBACK * 2;
        assert!(makes_one(COST));
        assert!(!makes_one(COST));
    }

    #[tokio::test]
    async fn waiting_while_every_core_was_busy_pays_for_no_worktree() {
        let shortage = Shortage::default();
        shortage.note_handover(Purpose::Work);
        let time = COST * PAYBACK * 2;
        let processor = time * 10_000;
        *shortage.queues[Purpose::Work as usize].lock().await = Waited { time, processor };
        assert!(making(&shortage, Purpose::Work, COST).is_none());

        let processor = time * 3 / 2;
        let lost_on = |cores| Waited { time, processor }.lost(cores);
        assert_eq!([1, 2, 8].map(lost_on), [Duration::ZERO, time / 2, time]);
    }

    #[tokio::test]
    async fn behind_long_jobs_all_make_their_own_at_once_unless_the_machine_is_held_up() {
        let shortage = Shortage::default();
        let long_ago = Instant::now() - COST * LONG_JOB;
        lock(&shortage.times).handover[Purpose::Work as usize] = Some(long_ago);
        let for_workers = [(); 3].map(|()| making(&shortage, Purpose::Work, COST));
        assert!(for_workers.iter().all(Option::is_some));

        let _for_a_check = making(&shortage, Purpose::Check, COST).unwrap();
        assert!(making(&shortage, Purpose::Work, COST).is_none());
    }
}
