//! Tasks proposed together, and the requests that wait for a person.

use serde::{Deserialize, Serialize};

use super::budget::{Overrun, Raise};
use super::id::{BatchId, Oid, TaskKey};
use super::missed::MissedFile;
use super::money::{Usage, is_default};
use super::refusals::RefusedHosts;
use super::settings::BatchSettings;

/// Who made a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    /// A person, on a card or in the TUI.
    Key,
    /// A person, with a command.
    Cli,
    Timer,
    Yes,
    Supervisor,
    Coordinator,
    /// fanout itself, where no approval is needed.
    Rule,
}

impl By {
    pub fn is_person(self) -> bool {
        matches!(self, Self::Key | Self::Cli)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "a key",
            Self::Cli => "a command",
            Self::Timer => "timer",
            Self::Yes => "--yes",
            Self::Supervisor => "a supervisor",
            Self::Coordinator => "the coordinator",
            Self::Rule => "rule",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A plan or task list, by the path that was given.
    File(String),
    Coordinator,
    Supervisor,
    /// A command such as `revert`.
    #[default]
    Command,
}

impl Source {
    pub fn is_model(&self) -> bool {
        matches!(self, Self::Coordinator | Self::Supervisor)
    }
}

/// What a batch's card says beside its tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub goal: Option<String>,
    pub source: Source,
    pub branch: String,
    pub base: Oid,
    /// The branch was there when the batch was proposed, so if it is gone, the user has renamed or deleted it.
    #[serde(skip_serializing_if = "is_default")]
    pub existed: bool,
    /// The submitter's email address, in lower case.
    pub owner: String,
    #[serde(skip_serializing_if = "is_default")]
    pub listing: Option<Listing>,
    /// It holds what was added to or changed in its list during a run.
    #[serde(skip_serializing_if = "is_default")]
    pub sequel: bool,
    /// It repeats tasks that had landed.
    #[serde(skip_serializing_if = "is_default")]
    pub again: bool,
    /// Its tasks or their work were read from the state branch, where anyone who can push may have put them.
    #[serde(skip_serializing_if = "is_default")]
    pub recalled: bool,
    /// Its tasks quote what others wrote on a pull request.
    #[serde(skip_serializing_if = "is_default")]
    pub from_forge: bool,
    /// Its one task is a model's change to a task that was approved, with a wider scope or another command.
    #[serde(skip_serializing_if = "is_default")]
    pub amends_task: bool,
    /// Its one task mends a red branch, for the slices that wait on that.
    #[serde(skip_serializing_if = "is_default")]
    pub mends_branch: bool,
    /// Standing instructions from the state branch, which approving the batch keeps.
    #[serde(skip_serializing_if = "is_default")]
    pub instructions: Vec<String>,
    /// The plan's own checks.
    #[serde(skip_serializing_if = "is_default")]
    pub verify: Vec<String>,
    /// The division review's verdict.
    #[serde(skip_serializing_if = "is_default")]
    pub review: Option<String>,
    /// Such as uncommitted edits that won't travel, or a sandbox that is not in force.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// No sandbox was in force when it was proposed.
    #[serde(skip_serializing_if = "is_default")]
    pub unconfined: bool,
    /// Files that its tasks' scopes probably miss.
    #[serde(skip_serializing_if = "is_default")]
    pub missed: Vec<MissedFile>,
    /// The submitter's secrets that the batch's own text spells out, so the journal has them anyway. A later engine
    /// lacks that environment, and must still keep them off the state branch.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_values: Vec<String>,
}

impl Header {
    pub fn note_secrets(&mut self, values: &[String]) {
        for value in values {
            if !self.secret_values.contains(value) {
                self.secret_values.push(value.clone());
            }
        }
    }
}

/// The task list, or folder of them, that a batch came from and keeps up with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// From the checkout's root, unless it is outside.
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub only: Vec<String>,
}

/// Commands from a repository's config that the user has not trusted yet. Approving the batch trusts them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Untrusted {
    pub digest: String,
    pub commands: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub id: BatchId,
    pub header: Header,
    pub settings: BatchSettings,
    pub untrusted: Option<Untrusted>,
    /// In plan order, with those that an earlier batch had already.
    pub tasks: Vec<TaskKey>,
    pub phase: BatchPhase,
    /// The running engine holds an environment and config for it.
    pub has_context: bool,
    pub clock_stopped: bool,
    pub usage: Usage,
    pub raise: Raise,
    /// What a person has added to `allow_hosts` since it read the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_hosts: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchPhase {
    /// It has not been put on a card yet, or its card was declined.
    #[default]
    Unapproved,
    /// Its card waits for an answer. One that is being resumed was approved before.
    OnCard {
        earlier: Option<By>,
    },
    Approved(By),
    /// It has left `status`. A retry of one of its tasks brings it back.
    Cleared {
        approved: Option<By>,
    },
}

impl Batch {
    /// Its tasks may move.
    pub fn is_live(&self) -> bool {
        self.has_context && !self.is_on_card() && self.approved_by().is_some()
    }

    pub fn is_on_card(&self) -> bool {
        matches!(self.phase, BatchPhase::OnCard { .. })
    }

    pub fn is_cleared(&self) -> bool {
        matches!(self.phase, BatchPhase::Cleared { .. })
    }

    /// On whose word it last started.
    pub fn approved_by(&self) -> Option<By> {
        match self.phase {
            BatchPhase::Unapproved => None,
            BatchPhase::Approved(by) => Some(by),
            BatchPhase::OnCard { earlier: by } | BatchPhase::Cleared { approved: by } => by,
        }
    }
}

/// A question that only an answer closes. Any change to what it asks makes a new request with a new id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub ask: Ask,
    pub task: Option<TaskKey>,
    pub text: String,
}

impl Request {
    pub fn is_the_coordinators(&self) -> bool {
        self.ask == Ask::Permission && self.task.is_none()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Batch(BatchId),
    /// Its work has changed these paths, and may not.
    Scope(Vec<String>),
    /// Its worker asks to write these paths.
    MoreScope(Vec<String>),
    Question,
    /// Its work is done, and changes nothing.
    NoChange,
    Permission,
    /// The same, of an agent that was stopped so that other tasks could go on.
    LatePermission,
    /// It went wrong after the sandbox refused it these.
    Host(RefusedHosts),
    Budget(Overrun),
    Unchecked,
    Hold,
    Review,
    Signing,
    /// For a commit whose message a hook refuses.
    Subject,
    Operator,
    /// It landed as this commit, which the branch no longer has under its trailers.
    Squashed(Oid),
}

impl Ask {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Batch(_) => "batch",
            Self::Scope(_) | Self::MoreScope(_) => "scope",
            Self::Question | Self::NoChange => "question",
            Self::Permission | Self::LatePermission => "permission",
            Self::Host(_) => "host",
            Self::Budget(_) => "budget",
            Self::Unchecked => "unchecked",
            Self::Hold => "hold",
            Self::Review => "review",
            Self::Signing => "signing",
            Self::Subject => "subject",
            Self::Operator => "operator",
            Self::Squashed(_) => "squashed",
        }
    }

    /// Words for the worker answer it.
    pub fn is_question(&self) -> bool {
        matches!(self, Self::Question | Self::NoChange)
    }

    /// Its worker has finished, so only the way to the branch is left.
    pub fn is_about_finished_work(&self) -> bool {
        if let Self::Host(refused) = self {
            return !refused.by_worker;
        }
        matches!(
            self,
            Self::Scope(_)
                | Self::Unchecked
                | Self::Hold
                | Self::Review
                | Self::Signing
                | Self::Subject
        )
    }

    /// Empty where there is only one way to say yes. It is quoted, or pasting it into a shell would take the first.
    pub fn choice_flag(&self) -> String {
        match self.choices() {
            _ if *self == Self::NoChange => "--choice accept".into(),
            [_] => String::new(),
            choices => format!("--choice '{}'", choices.join("|")),
        }
    }

    /// The ways to say yes. The first is the default, except for a scope and a squashed slice.
    pub fn choices(&self) -> &'static [&'static str] {
        match self {
            Self::Batch(_) => &["start"],
            Self::Scope(_) => &["widen", "drop", "redo"],
            Self::Question => &["continue"],
            Self::MoreScope(_) => &["widen"],
            Self::NoChange => &["continue", "accept"],
            Self::Permission | Self::LatePermission => &["allow"],
            Self::Host(_) => &["once", "always"],
            Self::Budget(_) => &["raise"],
            Self::Unchecked => &["land"],
            Self::Hold | Self::Review => &["land", "redo"],
            Self::Signing | Self::Subject => &["retry"],
            Self::Operator => &["passed", "failed"],
            Self::Squashed(_) => &["landed", "redo"],
        }
    }
}
