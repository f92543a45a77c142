//! One interface to every kind of worker. Trouble that is not the task's fault is waited out here, so the caller sees
//! only how the turn ended.

mod backoff;
mod excerpts;
pub mod outside;
pub mod packet;
pub mod review;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use self::backoff::Backoff;
pub use self::backoff::reopen_accounts;
use self::watch::Watched;
use crate::agent::{self, Assignment, Halt, Host, PaneEvent};
use crate::config::Profile;
use crate::model::Patience;
use crate::plan::outcome::Outcome;
use crate::process::clock::now_ms;
use crate::process::own_thread::step;

/// Waits in a row before a profile is given up for its fallback.
const WAITS_BEFORE_FALLBACK: u32 = 3;
/// With no fallback, an outage is waited out for this long, and for at least this many waits.
const LONGEST_OUTAGE_MS: u64 = 60 * 60 * 1000;
const FEWEST_WAITS: u32 = 8;
/// A longer wait is not begun: where there is a fallback, or at all.
const LONGEST_BEFORE_FALLBACK: Duration = Duration::from_secs(2 * 60);
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 60 * 60);

#[derive(Debug)]
pub struct Ended {
    pub outcome: Outcome,
    /// The profile that did the last of the work, which may be a fallback.
    pub profile: String,
}

/// Runs one turn to its end. The assignment is left with the profile that ran last.
pub async fn run(assignment: &mut Assignment, mut host: Host) -> Ended {
    let mut backoff = Backoff::of(assignment);
    let mut tried = vec![assignment.profile.name.clone()];
    let mut worked = Duration::ZERO;
    let mut strikes = 0;
    let mut first_strike = 0;
    let mut is_exhausted = false;

    let outcome = loop {
        if let Some(why) = backoff.closure()
            && !host.cancel.is_cancelled()
        {
            break Outcome::ProviderStopped(why);
        }
        if let Some((why, left)) = backoff.pending() {
            match fallback(assignment, &tried) {
                Some(next) if strikes > WAITS_BEFORE_FALLBACK || left > LONGEST_BEFORE_FALLBACK => {
                    host.show(PaneEvent::Notice(&format!(
                        "{why}; going on with profile {}",
                        next.name
                    )));
                    tried.push(next.name.clone());
                    host.payer.profile = next.name.clone();
                    assignment.profile = next;
                    backoff = backoff.for_fallback(assignment);
                    strikes = 0;
                    is_exhausted = false;
                    continue;
                }
                None if is_exhausted || left > LONGEST_WAIT => {
                    backoff.clear();
                    let waiting = if left > LONGEST_WAIT {
                        "the wait would take hours"
                    } else {
                        "waiting did not help"
                    };
                    break Outcome::ProviderStopped(format!(
                        "{why}, and {waiting}. Try again later, or set a `fallback` profile."
                    ));
                }
                _ => backoff.wait(&host).await,
            }
        }
        if host.cancel.is_cancelled() {
            break Outcome::Stopped;
        }

        match watch::run(assignment, &host, &backoff, &mut worked).await {
            Watched::Yielded => {}
            Watched::Halted {
                halt: Halt::Ended(Outcome::ProviderStopped(why)),
                ..
            } => {
                backoff.close_account(why.clone());
                break Outcome::ProviderStopped(why);
            }
            Watched::Halted {
                halt: Halt::Ended(outcome),
                ..
            } => break outcome,
            Watched::Halted {
                halt:
                    Halt::Limited {
                        why,
                        retry_after,
                        patience,
                    },
                progressed,
            } => {
                strikes = if progressed { 1 } else { strikes + 1 };
                if strikes == 1 {
                    first_strike = now_ms();
                }
                is_exhausted =
                    has_waited_enough(patience, strikes, now_ms().saturating_sub(first_strike));
                backoff.begin(why, retry_after, strikes);
            }
        }
    };
    Ended {
        outcome,
        profile: assignment.profile.name.clone(),
    }
}

fn has_waited_enough(patience: Patience, strikes: u32, waited_ms: u64) -> bool {
    match patience {
        Patience::Outage => strikes > FEWEST_WAITS && waited_ms > LONGEST_OUTAGE_MS,
        Patience::Waits(most) => strikes > most,
    }
}

/// The profile to go on with, unless it has been tried.
fn fallback(assignment: &Assignment, tried: &[String]) -> Option<Profile> {
    let name = assignment.profile.fallback.as_ref()?;
    if tried.contains(name) {
        return None;
    }
    let preset = assignment.preset.as_deref();
    assignment.config.profile(name, preset).ok()
}

/// Runs one turn with no limit, wait or fallback.
pub async fn drive(assignment: &Assignment, host: &Host) -> Halt {
    if assignment.profile.is_built_in() {
        step(|| agent::run(assignment, host)).await
    } else {
        step(|| outside::run(assignment, host)).await
    }
}
