//! All that the rules can be told, and all that they can answer.

use super::{
    Answer, ContextOffer, Correction, Edited, Import, JobOutcome, Proposal, TaskCommand, Turn,
    TurnCause,
};
use crate::plan::batch::By;
use crate::plan::hosts::{HostName, HostState};
use crate::plan::id::{BatchId, CallId, Oid, TaskKey};
use crate::plan::money::{Money, Usage};
use crate::plan::outcome::{Payer, Wait};
use crate::plan::settings::Limit;

/// A key in an input may be stale. A command on a task that is gone is refused, and a report on one is dropped.
#[derive(Debug, Clone)]
pub enum Input {
    /// The engine is ending. No batch is live any more, and the results of jobs still count.
    Halt,
    /// No job is running, and whatever they left has been reported.
    Restart,

    // From clients.
    Propose(By, Box<Proposal>),
    /// The proposal's one entry is the task as it is to be.
    Amend(By, TaskKey, Box<Proposal>, ContextOffer),
    Import(By, Box<Import>),
    Approve(By, Answer, ContextOffer),
    /// A request, and words for the worker that made it.
    Reject(By, String, Option<String>),
    StopClock(String),
    Command(By, TaskKey, TaskCommand, ContextOffer),
    /// Ends a pause, and carries on every stopped batch. A budget replaces that of each open batch.
    Resume {
        by: By,
        budget: Option<Money>,
        offer: ContextOffer,
    },
    /// Carries on this task's batch alone.
    CarryOn(By, TaskKey, ContextOffer),
    Pause(By),
    ForgetLoneChecks,
    /// For the audit log alone.
    Record(By, Audited),

    // From the coordinator's thread.
    /// `by` is the word on which the thread's batches start.
    BeginTurn {
        by: By,
        cause: TurnCause,
        branch: String,
    },
    ProposeInTurn(By, Box<Proposal>),
    Remember(String),

    // From git and from task lists.
    Correct(Vec<Correction>),
    /// Tasks whose list was edited, and the one whose first worker is about to start.
    Unlist(Vec<(TaskKey, Edited)>, Option<TaskKey>),
    /// Late ticks for this batch have landed.
    Ticked {
        batch: BatchId,
        commit: Oid,
        pushes: bool,
    },
    /// A branch is not where it was last seen.
    Tip {
        branch: String,
        from: Oid,
        to: Oid,
    },
    /// The config's checks were run on a branch's tip, up to the one that is `red`.
    TipChecked {
        branch: String,
        commit: Oid,
        red: Option<String>,
    },
    Pushed {
        branch: String,
        commit: Oid,
        error: Option<String>,
    },
    /// What is wrong, or no longer is, with something that belongs to no task.
    Warning(Topic, Option<String>),
    /// A host has come or gone, or its memory has.
    Host {
        key: String,
        name: HostName,
        state: HostState,
    },
    /// What its launcher says while it is being reached.
    HostIsSlow {
        key: String,
        name: HostName,
        words: String,
    },

    // From jobs.
    Done(TaskKey, JobOutcome),
    /// What a person should know of a task, though it goes on.
    TaskWarning(TaskKey, String),
    Wait(TaskKey, Option<Wait>),
    /// Whether `setup` is running for the task.
    SetUp(TaskKey, bool),
    /// The sandbox has refused one of its commands this host.
    HostRefused(TaskKey, String),
    TakeSteering(TaskKey),
    /// A worker asks for a permission.
    Permit(TaskKey, String),
    /// The coordinator of this branch's thread asks to run a command.
    PermitInTurn {
        branch: String,
        what: String,
    },
    /// The turn in this branch's thread is over, and so is whatever it was asking.
    EndTurn(String),
    /// `day` is the day's limit for a payer with no task.
    Reserve {
        payer: Payer,
        worst: Usage,
        day: Limit,
    },
    Charge {
        call: Option<CallId>,
        payer: Payer,
        usage: Usage,
        day: Limit,
    },
}

/// What a warning is about, where that is no task. Each has one warning at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    ListEdits,
    ListAdditions,
    Ticks,
    /// A hook hung after the last commit of late ticks had landed.
    TickHooks,
    StateBranch,
    /// Worktrees that no task accounts for.
    Orphans,
    Notify,
    Hosts,
}

impl Topic {
    /// As the journal has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ListEdits => "list",
            Self::ListAdditions => "added",
            Self::Ticks => "ticks",
            Self::TickHooks => "tick-hooks",
            Self::StateBranch => "state",
            Self::Orphans => "orphans",
            Self::Notify => "notify",
            Self::Hosts => "hosts",
        }
    }
}

/// What changes no task, and still belongs in the audit log.
#[derive(Debug, Clone)]
pub enum Audited {
    Stop,
    WrongToken { subject: String },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Reply {
    #[default]
    Nothing,
    Said(Said),
    Batch(BatchId),
    Turn(Turn),
    /// The id of the request that was made.
    Asked(String),
    /// A person has allowed this already.
    Permitted,
    Steering(Vec<String>),
    Granted(CallId),
    /// Calls in flight hold the room, or work is paused.
    Later,
    OverBudget,
}

/// What a command did.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Said {
    /// A sentence for whoever asked.
    pub text: String,
    /// The tasks that it was about.
    pub tasks: Vec<TaskKey>,
    /// The batches that must be approved before those tasks can move.
    pub cards: Vec<BatchId>,
}

impl Said {
    pub(super) fn of_task(text: String, task: TaskKey) -> Self {
        Self {
            text,
            tasks: vec![task],
            cards: Vec::new(),
        }
    }
}
