//! The rules.

use serde::{Deserialize, Serialize};

use super::event::Event;
use super::state::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retry {
    Again,
    /// Only the checks, on the saved work.
    Checks,
    Escalate,
}

/// Makes the state what a new engine would find, for a reader while none is running.
pub fn as_stopped(state: &mut State, now: u64) {
    state.apply(&Event::Restarted, now);
}
