//! How a worker's turn ends, and who pays for its calls.

use serde::{Deserialize, Serialize};

use super::id::TaskKey;
use super::settings::Role;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The report, or the answer. It lands nothing by itself.
    Done(String),
    /// A question for a person. The conversation goes on with the answer.
    Asked(String),
    /// It needs to write these files or folders. The conversation goes on with the answer.
    WantsScope { paths: Vec<String>, reason: String },
    /// The work is blocked, partial or in need of a split.
    GaveUp(String),
    /// The model could not do it: it repeated itself or ran out of steps or context. A stronger one might.
    Stuck(String),
    /// Trouble that another attempt would not mend, such as a refused request, a time limit or a command's exit status.
    Failed(String),
    /// `setup` failed before the work began.
    NotSetUp(String),
    /// The provider would not serve it, as with a bad key, a spending cap or a long outage. That is no fault of its own.
    ProviderStopped(String),
    /// A budget refused the next call. The conversation goes on if a person raises it.
    OverBudget,
    /// It was cancelled, or the engine is stopping.
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payer {
    pub role: Role,
    pub profile: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskKey>,
    /// With no task: the branch whose thread makes the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

/// A wait that is not the task's fault, such as a rate limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// A sentence that includes the time.
    pub why: String,
    /// Milliseconds since 1970.
    pub until: Option<u64>,
}

/// A reviewer's word on a green slice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approve,
    RequestChanges,
    Unclear,
}
