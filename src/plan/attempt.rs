//! One run of a worker on a task: why it began, and how it ended.

use serde::{Deserialize, Serialize};

use super::id::TaskKey;
use super::money::is_default;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    First,
    Fix,
    Conflict,
    Escalate,
    /// A person sent it back with words.
    Comment,
    Retry,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Fix => "fix",
            Self::Conflict => "conflict",
            Self::Escalate => "escalate",
            Self::Comment => "comment",
            Self::Retry => "retry",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub cause: Cause,
    pub rung: usize,
    pub profile: String,
    /// The number of the attempt whose conversation this one continues; its own for a fresh context.
    pub conversation: usize,
    /// The landed task whose worker's context it starts from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub predecessor: Option<TaskKey>,
    pub started: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<AttemptResult>,
}

/// How an attempt ended. It is stored and shown as a few words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum AttemptResult {
    Landed,
    /// A pull or a merge brought the task's slice.
    LandedElsewhere,
    Answered,
    ChangedNothing,
    /// A person agreed that there was nothing to change.
    Accepted,
    Strayed,
    Conflict,
    CheckFailed,
    RedAlready,
    MachineFault,
    ProviderStopped,
    HookRejected,
    BranchRefused,
    GaveUp,
    Stuck,
    Failed,
    Cancelled,
    /// Words that another version wrote.
    Other(String),
}

impl AttemptResult {
    const KNOWN: [Self; 17] = [
        Self::Landed,
        Self::LandedElsewhere,
        Self::Answered,
        Self::ChangedNothing,
        Self::Accepted,
        Self::Strayed,
        Self::Conflict,
        Self::CheckFailed,
        Self::RedAlready,
        Self::MachineFault,
        Self::ProviderStopped,
        Self::HookRejected,
        Self::BranchRefused,
        Self::GaveUp,
        Self::Stuck,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn words(&self) -> &str {
        match self {
            Self::Landed => "landed",
            Self::LandedElsewhere => "had landed elsewhere",
            Self::Answered => "answered",
            Self::ChangedNothing => "changed nothing",
            Self::Accepted => "had nothing to change",
            Self::Strayed => "strayed",
            Self::Conflict => "conflict",
            Self::CheckFailed => "check failed",
            Self::RedAlready => "check was red already",
            Self::MachineFault => "the machine failed",
            Self::ProviderStopped => "the provider stopped it",
            Self::HookRejected => "hook rejected it",
            Self::BranchRefused => "hook refused the branch",
            Self::GaveUp => "gave up",
            Self::Stuck => "stuck",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Other(words) => words,
        }
    }
}

impl From<String> for AttemptResult {
    fn from(words: String) -> Self {
        Self::KNOWN
            .into_iter()
            .find(|known| known.words() == words)
            .unwrap_or(Self::Other(words))
    }
}

impl From<AttemptResult> for String {
    fn from(result: AttemptResult) -> Self {
        result.words().to_owned()
    }
}
