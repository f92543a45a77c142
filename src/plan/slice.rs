//! A slice on its way through the landing queue.

use serde::{Deserialize, Serialize};

use super::flag::Flag;
use super::gate::Change;
use super::id::Oid;
use super::money::is_default;
use super::remark::JudgeChange;

/// A task's work, stacked on one parent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub parent: Oid,
    pub stage: Stage,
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
}

impl CheckRun {
    pub fn outcome(&self) -> String {
        match self.status {
            _ if self.flaky => "passed on a rerun, so flaky".into(),
            _ if self.passed => "passed".into(),
            None => "ran out of time".into(),
            Some(0) => "changed tracked files".into(),
            Some(status) => format!("failed with status {status}"),
        }
    }
}

impl Candidate {
    pub fn commit(&self) -> Option<&Oid> {
        match &self.stage {
            Stage::Built(commit) | Stage::Suspect(commit, _) | Stage::Green(commit) => Some(commit),
            Stage::Faulty(_) => None,
        }
    }
}
