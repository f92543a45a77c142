//! The part of the config that the rules need. A batch keeps the terms it was submitted under.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hosts::HostOffer;
use super::money::{Money, is_default};
use super::scope::Scope;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchSettings {
    pub workers: usize,
    pub check_slots: usize,
    /// This machine and the others. Empty if the config has no `[host]`.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<HostOffer>,
    pub verify: Vec<String>,
    /// For those of `verify` that have `paths` or a `lock`.
    #[serde(skip_serializing_if = "is_default")]
    pub check_rules: Vec<CheckRule>,
    pub check_retries: u32,
    pub check_seconds: u64,
    pub hold: bool,
    pub setup: Vec<String>,
    pub shared: Vec<Shared>,
    pub protect: Scope,
    pub archive: Scope,
    pub push: bool,
    pub approval: Approval,
    pub budget: Budget,
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: SandboxLevel,
}

impl Default for BatchSettings {
    fn default() -> Self {
        Self {
            workers: 4,
            check_slots: 2,
            hosts: Vec::new(),
            verify: Vec::new(),
            check_rules: Vec::new(),
            check_retries: 1,
            check_seconds: 30 * 60,
            hold: false,
            setup: Vec::new(),
            shared: Vec::new(),
            protect: Scope::default(),
            archive: Scope::default(),
            push: false,
            approval: Approval::default(),
            budget: Budget::default(),
            sandbox: SandboxLevel::Writes,
        }
    }
}

impl BatchSettings {
    pub fn lock_of(&self, check: &str) -> Option<&str> {
        self.rule_of(check)?.lock.as_deref()
    }

    /// `None` if it runs for every slice.
    pub fn paths_of(&self, check: &str) -> Option<&Scope> {
        self.rule_of(check)?.paths.as_ref()
    }

    fn rule_of(&self, check: &str) -> Option<&CheckRule> {
        self.check_rules.iter().find(|rule| rule.run == check)
    }

    pub fn widens_freely(&self) -> bool {
        self.approval.widen == Widen::Free
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckRule {
    pub run: String,
    /// It runs only for slices that change one of these.
    pub paths: Option<Scope>,
    /// It never runs beside another check with this lock.
    pub lock: Option<String>,
}

/// Files that any task may change. They are merged at landing, or made anew by `regenerate`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shared {
    pub paths: Scope,
    pub regenerate: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Approval {
    pub countdown_secs: u64,
    pub timer_max: Money,
    pub require_operator: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub widen: Widen,
}

impl Default for Approval {
    fn default() -> Self {
        Self {
            countdown_secs: 15,
            timer_max: Money(2_000_000_000),
            require_operator: false,
            widen: Widen::Ask,
        }
    }
}

/// Who lets a task write a path that is not protected, and that no open task holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Widen {
    #[default]
    Ask,
    Free,
}

/// `writes` confines what commands write. `strict` also hides credentials and other processes, and limits the network.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum SandboxLevel {
    #[default]
    Writes,
    Strict,
}

impl SandboxLevel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Writes => "writes",
            Self::Strict => "strict",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub task: Limit,
    pub batch: Limit,
    pub day: Limit,
}

impl Default for Budget {
    fn default() -> Self {
        let dollars = |usd: u64| Limit {
            usd: Money(usd * 1_000_000_000),
            tokens: None,
        };
        Self {
            task: dollars(5),
            batch: dollars(25),
            day: dollars(100),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub usd: Money,
    /// Unset, a default holds the calls that dollars can't: unpriced ones and those under a subscription.
    pub tokens: Option<u64>,
}

/// One step of a task's way up: a profile, and how often a red slice goes back to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rung {
    pub profile: String,
    pub fix_rounds: u32,
}

/// The job that a model call does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Coordinator,
    Worker,
    Explorer,
    Mastermind,
    Reviewer,
}

impl Role {
    pub const ALL: [Self; 5] = [
        Self::Coordinator,
        Self::Worker,
        Self::Explorer,
        Self::Mastermind,
        Self::Reviewer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Coordinator => "coordinator",
            Self::Worker => "worker",
            Self::Explorer => "explorer",
            Self::Mastermind => "mastermind",
            Self::Reviewer => "reviewer",
        }
    }
}
