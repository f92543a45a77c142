//! A slice on its way through the landing queue.

use serde::{Deserialize, Serialize};

use super::flag::Flag;
use super::gate::Change;
use super::hosts::HostName;
use super::id::Oid;
use super::money::is_default;
use super::remark::JudgeChange;

/// A task's work, stacked on one parent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub parent: Oid,
    pub stage: Stage,
    /// Where its checks must pass, as its commit's trailers say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: HostName,
    /// The check that was red in each run on it so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reds: Vec<String>,
    /// What the worktree of the last run held of earlier ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reuse: Reuse,
    /// What its commit was flagged for, and no person had allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: Vec<Flag>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub judge_changes: Vec<JudgeChange>,
    /// Checks whose `paths` only the commit touches, as through a hook or a regenerated file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub added_checks: Vec<String>,
    /// How often its checks have been started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rounds: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub passed: Vec<String>,
    /// The checks that are red on its parent too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excused: Vec<Excused>,
    /// A check may have lacked what an earlier one builds, so each run has them all, in the order of their lists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_full: bool,
    /// Of its last red.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubts: Doubts,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excused {
    pub command: String,
    pub how: String,
    /// The failing lines, with the slice and without it.
    pub lines: String,
    pub lines_without: String,
}

/// Signs that a red is not the commit's fault.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Doubts {
    /// Another check ran beside it.
    #[serde(skip_serializing_if = "is_default")]
    pub crowded: bool,
    /// Each of those was one of its own slice's checks, run for another.
    #[serde(skip_serializing_if = "is_default")]
    pub among_its_like: bool,
    /// It names an ignored path that is missing, which another check may build.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_output: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub machine: Option<MachineFault>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineFault {
    /// A sentence.
    pub cause: String,
    /// Otherwise a slice could have caused it, and it counts only if the parent shows it too.
    pub is_certain: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Built(Oid),
    /// Red, and not blamed yet. It is looked into only when everything ahead of it has passed.
    Suspect(Oid, Fault),
    Green(Oid),
    Faulty(Fault),
}

/// Output of earlier runs in a check's worktree, which could explain a red.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reuse {
    #[default]
    Nothing,
    /// Caches that a recipe knows, or what `setup` made of another commit.
    Known,
    /// What `cache` names, which nothing vouches for.
    Named,
}

/// Why a candidate can't land.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Red {
        command: String,
        /// "failed with status 1", "ran out of time", "changed tracked files: a".
        how: String,
        lines: String,
        /// The check fails on the parent too.
        #[serde(default)]
        already: bool,
    },
    Conflict(Vec<String>),
    Hook(String),
    /// A hook refuses every form of the message, which no worker can change.
    Message(String),
    /// A hook refuses commits on the target branch.
    Branch(String),
    Strays(Vec<Change>),
    /// The branch has this change already.
    Empty,
    /// git could not sign the commit.
    Unsigned(String),
    /// Trouble that is not the worker's to mend, such as a failed `setup`.
    Broken(String),
    /// The machine failed a check, so the same work may pass once that is mended.
    Machine(String),
}

/// One run of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckRun {
    pub command: String,
    pub commit: Oid,
    /// `None` if it ran out of time.
    pub status: Option<i32>,
    pub passed: bool,
    pub millis: u64,
    /// It passed only on a rerun of the same tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flaky: bool,
    /// The log's file name in the task's folder.
    pub log: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: HostName,
}

impl CheckRun {
    pub fn outcome(&self) -> String {
        let outcome = match self.status {
            _ if self.flaky => "passed on a rerun, so flaky".into(),
            _ if self.passed => "passed".into(),
            None => "ran out of time".into(),
            Some(0) => "changed tracked files".into(),
            Some(status) => format!("failed with status {status}"),
        };
        match self.host.remote() {
            Some(host) => format!("{outcome} (on {host})"),
            None => outcome,
        }
    }
}

impl Candidate {
    pub fn new(parent: Oid, stage: Stage) -> Self {
        Self {
            parent,
            stage,
            host: HostName::default(),
            reds: Vec::new(),
            reuse: Reuse::Nothing,
            flags: Vec::new(),
            judge_changes: Vec::new(),
            added_checks: Vec::new(),
            rounds: 0,
            passed: Vec::new(),
            excused: Vec::new(),
            in_full: false,
            doubts: Doubts::default(),
        }
    }

    pub fn excuses(&self, check: &str) -> bool {
        self.excused.iter().any(|red| red.command == check)
    }

    pub fn has_passed(&self, check: &str) -> bool {
        self.passed.iter().any(|passed| passed == check)
    }

    pub fn excused_checks(&self) -> Vec<String> {
        self.excused.iter().map(|red| red.command.clone()).collect()
    }

    pub fn commit(&self) -> Option<&Oid> {
        match &self.stage {
            Stage::Built(commit) | Stage::Suspect(commit, _) | Stage::Green(commit) => Some(commit),
            Stage::Faulty(_) => None,
        }
    }
}

/// A slice that has been committed on one parent.
#[derive(Debug, Clone, Default)]
pub struct Built {
    pub commit: Oid,
    pub host: HostName,
    /// Found on the commit itself, so whatever put a file there.
    pub flags: Vec<Flag>,
    pub judge_changes: Vec<JudgeChange>,
    /// Checks whose `paths` the commit touches, and the work does not.
    pub added_checks: Vec<String>,
}
