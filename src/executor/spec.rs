//! A job, what it says while it runs, and how it ends, as data that can cross a pipe.
//!
//! A spec names commits and never a local path, and holds no key.

use serde::{Deserialize, Serialize};

use crate::agent::ToolReport;
use crate::check::{Check, Checked, Tree};
use crate::plan::gate::Gate;
use crate::plan::id::{CallId, Oid, TaskKey};
use crate::plan::money::Usage;
use crate::plan::outcome::{Outcome, Payer, Wait};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::settings::Role;
use crate::worker::packet::EarlierTask;
use crate::workspace::{CommandRules, Edits, Owner, Saved};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobSpec {
    pub owner: Owner,
    /// What the worktree is reset to.
    pub commit: Oid,
    pub rules: CommandRules,
    pub kind: JobKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum JobKind {
    /// With no check, it tries `setup` alone.
    Check {
        checks: Vec<Check>,
        tree: Tree,
    },
    Work(Box<WorkSpec>),
}

impl JobKind {
    /// What its worktree starts with beyond the job's commit.
    pub fn edits(&self) -> Option<&Edits> {
        match self {
            Self::Check { .. } => None,
            Self::Work(work) => work.edits.as_ref(),
        }
    }

    /// The shell commands that it runs, or that its worker is likely to.
    pub fn commands(&self) -> Vec<String> {
        match self {
            Self::Check { checks, .. } => {
                checks.iter().map(|check| check.command.clone()).collect()
            }
            Self::Work(work) => {
                let mut commands = work.briefing.checks.clone();
                if let Performer::Command(script) = &work.performer {
                    commands.push(script.clone());
                }
                commands
            }
        }
    }
}

/// One turn of a worker, an explorer or a reviewer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkSpec {
    /// The task that pays for its calls.
    pub task: TaskKey,
    /// Only a worker may write, and only its worktree is saved.
    pub role: Role,
    /// Earlier work or a revert, merged onto the job's commit.
    pub edits: Option<Edits>,
    pub briefing: Briefing,
    pub performer: Performer,
    /// A card or `--yes` has covered it, so an explorer's commands need no further yes.
    pub is_approved: bool,
}

/// What the packet's text is made from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Briefing {
    pub packet: Packet,
    pub scope: Scope,
    pub gate: Gate,
    pub archive: Scope,
    pub checks: Vec<String>,
    pub rules: Vec<String>,
    pub plan_goal: Option<String>,
    pub debt_rows: Vec<String>,
    pub earlier: Vec<EarlierTask>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Performer {
    Command(String),
    /// The edits are the whole work.
    Revert,
    /// A model or an outside agent.
    Model(ModelTurn),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelTurn {
    /// The executor finds the profile, and its key, in its own config and environment.
    pub profile: String,
    pub turn: u64,
    /// The name of the conversation that it holds or continues.
    pub conversation: String,
    pub purpose: TurnPurpose,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TurnPurpose {
    Attempt {
        /// Why the attempt was begun, in a word.
        cause: String,
        message: Option<String>,
        predecessor: Option<Predecessor>,
    },
    /// Judges the change from this commit to the job's.
    Review { from: Oid },
}

/// A landed task's conversation, which a fresh one continues if the executor has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Predecessor {
    pub slug: String,
    pub conversation: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum JobEvent {
    Output(String),
    /// What the worker says, as against what its commands print.
    Words(String),
    /// A line of its own in the pane, after a mark such as `$` or `!`.
    Line {
        mark: String,
        text: String,
    },
    /// What comes next must not continue an unfinished line.
    EndLine,
    /// An explorer's progress.
    Items {
        ticked: usize,
        total: usize,
    },
    SettingUp(bool),
    /// The sandbox has refused a command the host that this entry of `allow_hosts` would allow.
    HostRefused(String),
    /// The worker is waiting, or is working again.
    Waiting(Payer, Option<Wait>),
    /// It is answered through `JobControl`. Reservations that are open when the job ends are the caller's to free.
    Ask(RequestId, Payer, Request),
    /// On a runner, for the loop of a built-in worker.
    Tools(ToolReport),
    /// The turn is over, and its work is about to be saved.
    TurnEnded(TurnEnd),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    Reserve(Usage),
    Charge(Option<CallId>, Usage),
    Steering,
    Permit(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Answer {
    /// `None` if a budget refuses the call.
    Reserved(Option<CallId>),
    Charged {
        within_budget: bool,
    },
    Steering(Vec<String>),
    Permitted(bool),
    /// Nobody will answer.
    Dropped,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TurnEnd {
    pub outcome: Outcome,
    /// The profile that did the last of the work, which may be a fallback. `None` if no model began.
    pub profile: Option<String>,
}

impl TurnEnd {
    pub fn without_profile(outcome: Outcome) -> Self {
        Self {
            outcome,
            profile: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum JobResult {
    Checked(Checked),
    Worked {
        end: TurnEnd,
        /// `None` if nothing was saved, so that any earlier work stands.
        saved: Option<Saved>,
    },
    /// The executor went away. The job is run again, and no slice is blamed.
    Lost,
}

impl JobResult {
    /// `None` if the job was lost.
    pub fn into_checked(self) -> Option<Checked> {
        match self {
            Self::Checked(checked) => Some(checked),
            Self::Worked { .. } | Self::Lost => None,
        }
    }
}
