//! How long a trusted program may wait for one that it has started, as git does for a hook, a filter or a merge driver.
//!
//! The program's own work has no limit, so a large checkout is never cut short.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::Pid;
use tokio_util::sync::CancellationToken;

use super::pause::TICK;
use super::{End, family};

/// What is left of any limit once the work has been stopped or cancelled.
const HURRIED_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Patience {
    pub limit: Duration,
    /// Cancelled when somebody waits for the work to end. A sound hook or filter can still finish.
    pub hurry: CancellationToken,
}

/// A child that has outlasted the limit.
pub struct Hung {
    pub command: String,
    /// The rest of a sentence about it.
    pub how: String,
}

impl Patience {
    /// Returns once one child of this process has run for too long.
    pub async fn until_hung(&self, parent: Option<Pid>) -> Hung {
        let Some(parent) = parent else {
            return std::future::pending().await;
        };
        let mut ages: HashMap<i32, Duration> = HashMap::new();
        loop {
            tokio::time::sleep(TICK).await;
            let before = std::mem::take(&mut ages);
            for child in family::children(parent.as_raw_pid()) {
                let age = before.get(&child).map_or(Duration::ZERO, |age| *age + TICK);
                if let Some(how) = self.judge(age) {
                    let command = family::command_line(child);
                    return Hung { command, how };
                }
                ages.insert(child, age);
            }
        }
    }

    /// Returns a moment after the work has been stopped or cancelled.
    pub async fn until_out_of_time_to_stop(&self) {
        self.hurry.cancelled().await;
        tokio::time::sleep(HURRIED_LIMIT).await;
    }

    /// For a supervised command that had this limit. `None` if it exited by itself.
    pub fn how_it_hung(&self, end: End) -> Option<String> {
        match end {
            End::Exited(_) => None,
            End::TimedOut => Some(format!("ran out of time after {} s", self.limit.as_secs())),
            End::Cancelled => Some("was cut short by a stop or a cancel".to_owned()),
        }
    }

    fn judge(&self, age: Duration) -> Option<String> {
        if age >= self.limit {
            self.how_it_hung(End::TimedOut)
        } else if age >= HURRIED_LIMIT && self.hurry.is_cancelled() {
            self.how_it_hung(End::Cancelled)
        } else {
            None
        }
    }
}
