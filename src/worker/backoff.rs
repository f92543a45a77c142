//! Waits that all workers on one provider or agent share, so that one refusal holds them all back.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::agent::{Host, PaneEvent};
use crate::config::{Profile, Runner};
use crate::plan::outcome::Wait;
use crate::process::clock::now_ms;

const SHORTEST: Duration = Duration::from_millis(200);
const LONGEST_GUESS: Duration = Duration::from_secs(60);
/// A timer stops while the machine sleeps and a provider's limit doesn't, so the clock is read this often.
const GLANCE: Duration = Duration::from_secs(5);

/// The reason and the end, in milliseconds since 1970, by account.
static WAITS: Mutex<BTreeMap<String, (String, u64)>> = Mutex::new(BTreeMap::new());

pub struct Backoff {
    account: String,
}

fn waits() -> MutexGuard<'static, BTreeMap<String, (String, u64)>> {
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Backoff {
    pub fn of(profile: &Profile) -> Self {
        let account = match &profile.runner {
            Runner::Model { provider, .. } => {
                format!("{} {:?}", provider.base_url, provider.key_env)
            }
            Runner::Agent { agent, .. } => agent.program().to_owned(),
            Runner::Acp(command) => command.join(" "),
            Runner::Command(command) => command.clone(),
        };
        Self { account }
    }

    /// A fallback on the same account is another model, which has limits of its own.
    pub fn for_fallback(&self, profile: &Profile) -> Self {
        match Self::of(profile) {
            same if self.account.starts_with(&same.account) => Self {
                account: format!("{} {}", same.account, profile.name),
            },
            other => other,
        }
    }

    /// Waits as long as the provider asked, or else twice as long for each strike, with jitter.
    pub fn begin(&self, why: String, retry_after: Option<Duration>, strikes: u32) {
        let guess = Duration::from_secs(1 << strikes.saturating_sub(1).min(8)).min(LONGEST_GUESS);
        let delay = retry_after
            .unwrap_or_else(|| guess.mul_f64(0.75 + fastrand::f64() / 4.0))
            .max(SHORTEST);
        let until = now_ms().saturating_add(delay.as_millis().try_into().unwrap_or(u64::MAX));
        let mut waits = waits();
        if waits
            .get(&self.account)
            .is_none_or(|(_, known)| *known < until)
        {
            waits.insert(self.account.clone(), (why, until));
        }
    }

    /// The reason for the wait that is under way, and how much of it is left.
    pub fn pending(&self) -> Option<(String, Duration)> {
        let (why, until) = waits().get(&self.account)?.clone();
        Some((
            why,
            Duration::from_millis(until.checked_sub(now_ms()).filter(|left| *left > 0)?),
        ))
    }

    /// Ends the wait early, so that a person who tries again is not refused from memory.
    pub fn clear(&self) {
        waits().remove(&self.account);
    }

    /// Shows the task as waiting until the wait is over or the worker is cancelled.
    pub async fn wait(&self, host: &Host) {
        let mut shown = None;
        while !host.cancel.is_cancelled()
            && let Some((why, until)) = { waits().get(&self.account).cloned() }
            && let Some(left @ 1..) = until.checked_sub(now_ms())
        {
            if shown.replace(until) != Some(until) {
                let end =
                    jiff::Timestamp::from_millisecond(until as i64).unwrap_or(jiff::Timestamp::MAX);
                let time = end
                    .to_zoned_datetime(jiff::tz::TimeZone::system())
                    .strftime("%H:%M:%S");
                let why = format!(
                    "{why}; trying again in {} s, at {time}",
                    left.div_ceil(1000)
                );
                host.show(PaneEvent::Notice(&why));
                host.wait(Some(Wait {
                    why,
                    until: Some(until),
                }));
            }
            host.cancel
                .run_until_cancelled(tokio::time::sleep(GLANCE.min(Duration::from_millis(left))))
                .await;
        }
        host.wait(None);
    }
}
