//! Waits that all workers on one account share, so that one refusal holds them all back. Batches with different keys
//! or logins are on different accounts, and so are those that reach the provider by different ways.
//!
//! A refusal that waiting can't mend closes the account, so that its other workers stop without a call.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::outside;
use crate::agent::{Assignment, Host, PaneEvent};
use crate::config::Runner;
use crate::model::HttpSettings;
use crate::plan::id::digest;
use crate::plan::outcome::Wait;
use crate::process::clock::now_ms;
use crate::sync::lock;

const SHORTEST: Duration = Duration::from_millis(200);
const LONGEST_GUESS: Duration = Duration::from_secs(60);
/// A timer stops while the machine sleeps and a provider's limit doesn't, so the clock is read this often.
const GLANCE: Duration = Duration::from_secs(5);
/// The cause may be mended with no word to fanout, so a closed account is tried again after this long.
const CLOSED_FOR_MS: u64 = 10 * 60 * 1000;

static CLOSED: Mutex<BTreeMap<Account, SharedWait>> = Mutex::new(BTreeMap::new());
static WAITS: Mutex<BTreeMap<Backoff, SharedWait>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Backoff {
    account: Account,
    /// The profile, if it is a fallback with limits of its own.
    fallback: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Account {
    /// A server's address, or an agent's command.
    service: String,
    /// A digest of the variables and headers that say whose account it is.
    owner: String,
    http: HttpSettings,
}

#[derive(Clone)]
struct SharedWait {
    why: String,
    /// In milliseconds since 1970.
    until: u64,
}

fn waits() -> MutexGuard<'static, BTreeMap<Backoff, SharedWait>> {
    lock(&WAITS)
}

fn closed() -> MutexGuard<'static, BTreeMap<Account, SharedWait>> {
    lock(&CLOSED)
}

/// Whoever asks for work may have mended what closed an account, and must not be refused from memory.
pub fn reopen_accounts() {
    closed().clear();
}

impl Account {
    fn of(assignment: &Assignment) -> Self {
        let runner = &assignment.profile.runner;
        let service = match runner {
            Runner::Model { provider, .. } => provider.base_url.clone(),
            Runner::Agent { agent, .. } => agent.program().to_owned(),
            Runner::Acp(command) => command.join(" "),
            Runner::Command(command) => command.clone(),
        };
        let variables = match runner {
            Runner::Model { provider, .. } => provider.variables().cloned().collect(),
            _ => outside::account_variables(assignment),
        };
        let env = &assignment.keys;
        let values: Vec<_> = variables.iter().map(|name| env.get(name)).collect();
        let extras = match runner {
            Runner::Model { provider, .. } => Some((&provider.headers, &provider.query)),
            _ => None,
        };
        Self {
            owner: digest(format!("{values:?} {extras:?}")),
            http: HttpSettings::new(&service, env),
            service,
        }
    }
}

impl Backoff {
    pub fn of(assignment: &Assignment) -> Self {
        Self {
            account: Account::of(assignment),
            fallback: None,
        }
    }

    /// `assignment` has the fallback's profile. On the same account that is another model, with limits of its own.
    pub fn for_fallback(&self, assignment: &Assignment) -> Self {
        let mut next = Self::of(assignment);
        if next.account == self.account {
            next.fallback = Some(assignment.profile.name.clone());
        }
        next
    }

    /// Waits as long as the provider asked, or else twice as long for each strike, with jitter.
    pub fn begin(&self, why: String, retry_after: Option<Duration>, strikes: u32) {
        let guess = Duration::from_secs(1 << strikes.saturating_sub(1).min(8)).min(LONGEST_GUESS);
        let delay = retry_after
            .unwrap_or_else(|| guess.mul_f64(0.75 + fastrand::f64() / 4.0))
            .max(SHORTEST);
        let until = now_ms().saturating_add(delay.as_millis().try_into().unwrap_or(u64::MAX));

        let mut waits = waits();
        if waits.get(self).is_none_or(|known| known.until < until) {
            waits.insert(self.clone(), SharedWait { why, until });
        }
    }

    /// The reason for the wait that is under way, and how much of it is left.
    pub fn pending(&self) -> Option<(String, Duration)> {
        let (wait, left) = self.under_way()?;
        Some((wait.why, left))
    }

    fn under_way(&self) -> Option<(SharedWait, Duration)> {
        let wait = waits().get(self)?.clone();
        match wait.until.saturating_sub(now_ms()) {
            0 => None,
            left => Some((wait, Duration::from_millis(left))),
        }
    }

    pub fn close_account(&self, why: String) {
        let until = now_ms().saturating_add(CLOSED_FOR_MS);
        closed().insert(self.account.clone(), SharedWait { why, until });
    }

    /// Why the account is closed, if it is.
    pub fn closure(&self) -> Option<String> {
        let closure = closed().get(&self.account)?.clone();
        (closure.until > now_ms()).then_some(closure.why)
    }

    pub fn holds_back(&self) -> bool {
        self.pending().is_some() || self.closure().is_some()
    }

    /// Ends the wait early, so that a person who tries again is not refused from memory.
    pub fn clear(&self) {
        waits().remove(self);
    }

    /// Shows the task as waiting until the wait is over, the account is closed or the worker is cancelled.
    pub async fn wait(&self, host: &Host) {
        let mut shown = None;
        while !host.cancel.is_cancelled()
            && self.closure().is_none()
            && let Some((wait, left)) = self.under_way()
        {
            if shown != Some(wait.until) {
                shown = Some(wait.until);
                show(&wait, left, host);
            }
            let glance = tokio::time::sleep(left.min(GLANCE));
            host.cancel.run_until_cancelled(glance).await;
        }
        host.wait(None);
    }
}

fn show(wait: &SharedWait, left: Duration, host: &Host) {
    let end = jiff::Timestamp::from_millisecond(wait.until as i64).unwrap_or(jiff::Timestamp::MAX);
    let time = end
        .to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%H:%M:%S");
    let seconds = left.as_millis().div_ceil(1000);
    let why = format!("{}; trying again in {seconds} s, at {time}", wait.why);
    host.show(PaneEvent::Notice(&why));
    host.wait(Some(Wait {
        why,
        until: Some(wait.until),
    }));
}
