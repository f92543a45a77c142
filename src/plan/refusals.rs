//! What a task has been refused by the strict sandbox, and what a person has said to that.
//!
//! A host is written as the entry of `allow_hosts` that would allow it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostRecord {
    /// Nobody has been asked about these yet.
    pub open: RefusedHosts,
    /// For this task alone.
    pub allowed: Vec<String>,
    /// Its worker was told to do without these.
    pub declined: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusedHosts {
    pub hosts: Vec<String>,
    /// In a worker's turn, or the `setup` before it.
    pub by_worker: bool,
    /// In the landing queue, by a check, `setup`, `regenerate` or a hook.
    pub by_checks: bool,
}
