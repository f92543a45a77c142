//! The loop that every protocol shares: prompt, watch, steer, and stop so that the last report still arrives.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::turn::Turn;
use crate::agent::{Halt, PaneEvent};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;

/// How long an interrupted agent has to report what it used.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// Prompts in a row that only give the reason for a refusal.
const MAX_REMINDERS: u32 = 5;
/// How often in one turn it is told to go on after a reply that ended early.
const MAX_EARLY_ENDS: u32 = 2;
const GO_ON: &str =
    "Your reply ended before your report. Finish what is left, then give your report.";

/// One agent's protocol.
pub trait Driver: Sized {
    /// Starts the agent, in its earlier conversation if it can, and sends the first prompt.
    async fn start(turn: &mut Turn) -> Result<Self, Halt>;
    fn prompt(&mut self, words: String, turn: &mut Turn);
    /// Gets `Turn::unsent` to the agent while it works, or ends its reply so that the next prompt can.
    fn steer(&mut self, turn: &mut Turn);
    fn interrupt(&mut self, turn: &mut Turn);
    /// Gives the agent's report once it has replied. A failure goes to `Turn::stop`, and an odd ending to
    /// `Turn::ended_early`. Unknown frames are ignored.
    async fn take(&mut self, frame: Value, turn: &mut Turn) -> Option<String>;
    /// Charges what is known of the calls that the agent never reported.
    async fn settle(&mut self, turn: &mut Turn);
}

pub async fn drive<D: Driver>(turn: &mut Turn<'_>) -> Result<Halt, Halt> {
    turn.take_steering().await;
    let mut driver = D::start(turn).await?;
    let report = converse(&mut driver, turn).await;
    driver.settle(turn).await;
    Ok(match turn.stopping.take() {
        _ if turn.host.cancel.is_cancelled() => Halt::Ended(Outcome::Stopped),
        Some(halt) => halt,
        None => Halt::Ended(Outcome::Done(report)),
    })
}

async fn converse(driver: &mut impl Driver, turn: &mut Turn<'_>) -> String {
    let host = turn.host;
    let mut deadline = None;
    let mut reminders = 0;
    let mut early_ends = 0;
    loop {
        if turn.stopping.is_some() && deadline.is_none() {
            driver.interrupt(turn);
            deadline = Some(Instant::now() + LAST_WORDS);
        }
        let frame = tokio::select! {
            biased;
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return String::new(),
            () = host.cancel.cancelled(), if deadline.is_none() => {
                turn.stop(Halt::Ended(Outcome::Stopped));
                continue;
            }
            () = host.steered.notified(), if deadline.is_none() => {
                if turn.take_steering().await {
                    reminders = 0;
                    driver.steer(turn);
                }
                continue;
            }
            frame = turn.wire.receive() => frame,
        };
        let Some(frame) = frame else {
            let crash = turn.wire.crash().await;
            turn.stop(crash.into());
            return String::new();
        };

        host.show(PaneEvent::Text(""));
        let Some(report) = driver.take(frame, turn).await else {
            continue;
        };
        if turn.stopping.is_some() {
            return report;
        }

        reminders = if turn.take_steering().await {
            0
        } else {
            reminders + 1
        };
        let ended = turn.session.get(|memory| memory.ending.is_some());
        let early = early_end(&report, turn);
        if ended {
            return report;
        }
        let mut words = turn.unsent();
        if let (None, Some(how)) = (&words, early) {
            early_ends += 1;
            let why = format!("{} {how}", turn.name);
            if early_ends > MAX_EARLY_ENDS {
                turn.stop(Halt::Ended(Outcome::Stuck(format!(
                    "{why}, and did so again when told to go on."
                ))));
                return report;
            }
            host.show(PaneEvent::Notice(&format!("{why}, and is told to go on")));
            words = Some(GO_ON.into());
        }
        match words {
            None => return report,
            Some(words) if reminders > MAX_REMINDERS => {
                turn.stop(Halt::Ended(Outcome::Stuck(format!(
                    "It kept asking for what is refused: {words}"
                ))));
                return report;
            }
            Some(words) => {
                host.show(PaneEvent::Text("\n"));
                driver.prompt(words, turn);
            }
        }
    }
}

/// Why this reply is no report. A coordinator may have nothing to add to a proposal, and its word lands nothing.
fn early_end(report: &str, turn: &mut Turn) -> Option<String> {
    let is_silent = report.trim().is_empty() && turn.assignment.role != Role::Coordinator;
    let silent = is_silent.then(|| "ended its reply with no report".to_owned());
    turn.ended_early.take().or(silent)
}
