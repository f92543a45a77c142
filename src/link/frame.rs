//! What client and engine say to each other: one JSON value a line. Both ends are the same version, or they stop
//! after the greeting, so this is no stored or public format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::finding::Finding;
use crate::config::{Config, Flags};
use crate::error::Error;
use crate::git::{Repo, usual_patience};
use crate::plan::amendment::Amendment;
use crate::plan::batch::By;
pub use crate::plan::decide::Retry;
use crate::plan::file::PlanFile;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::{Money, Usage};
use crate::plan::task::Handoff;
use crate::plan::view::{Meter, RequestView, TaskView};
use crate::process::Env;
use crate::store::plan_text::PlanText;
pub use crate::store::thread::Entry;

/// The hidden first argument that makes this binary an engine.
pub const ENGINE_ARGUMENT: &str = "__engine";
/// How much of a pane's output an update keeps.
pub const PANE_BYTES: usize = 64 * 1024;
/// In a pane's output, a worker's own words follow this, up to the next line of fanout's. Terminals show nothing for it.
pub const WORDS_MARK: &str = "\x1b[0;10m";
/// Begins a line of fanout's in a pane's output, such as a tool call.
pub const STEP_MARK: &str = "\x1b[0;2m";
pub const MAX_FRAME_BYTES: usize = 128 * 1024 * 1024;

/// The engine's first line. Its shape never changes, so that any two versions can tell that they differ.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
    pub pid: u32,
}

/// The client's first line: where and how its batches run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The git directory that the repository's worktrees share.
    pub common: PathBuf,
    pub checkout: PathBuf,
    pub env: Env,
    pub flags: Flags,
    /// If this client starts the engine, the work stops when it leaves, unless others need the engine. It has nothing
    /// to do with other machines.
    pub hosts: bool,
}

impl Hello {
    /// As the client found it. It may have been moved or broken since.
    pub fn repo(&self) -> Repo {
        let (checkout, common) = (self.checkout.clone(), self.common.clone());
        Repo::known(checkout, common, self.env.clone(), usual_patience())
    }

    /// The config as it stands now.
    pub fn config(&self) -> crate::error::Result<Config> {
        Config::load(&self.checkout, &self.env, &self.flags)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub by: By,
    pub command: Command,
}

/// A task is named by its id, `ID@HASH` or `ID@:BRANCH`. Every command answers with a `Receipt`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// Asks for `Update`s, starting with everything. With `panes`, live files, output and the thread's past come too,
    /// and the plan and the requests are those of this client's target branch alone.
    Watch {
        panes: bool,
    },
    /// Makes this the client's target branch, and shows it that branch's thread and plan.
    SwitchThread {
        branch: String,
    },
    /// Proposes a batch. `By::Yes` approves it too.
    Submit(Submission),
    /// Replaces a pending batch's tasks or budget. The batch is validated again, and gets a new request.
    Amend {
        request: String,
        plan: Option<PlanFile>,
        budget: Option<Money>,
    },
    /// Ends a pause and carries on stopped batches in this client's environment. `By::Cli`, or a repository config
    /// that is not trusted, puts each stopped batch on a card first.
    Resume,
    /// As `Resume`, and takes a teammate's plan from the state branch.
    ResumeFrom {
        owner: String,
    },
    /// Carries on one task's stopped batch in this client's environment. It needs a card unless it was approved.
    CarryOn {
        task: String,
    },
    Approve(Approval),
    /// A command that was refused with `ErrorKind::NeedsToken`.
    WithToken {
        token: String,
        command: Box<Command>,
    },
    /// Declines a request. A coordinator whose batch it is gets the words.
    Reject {
        request: String,
        words: Option<String>,
    },
    /// Stops a card's clock for good.
    StopClock {
        request: String,
    },
    /// A message for the coordinator, queued if it is busy. `By::Yes` approves the batches that come of it.
    Say {
        text: String,
    },
    /// Ends the coordinator's turn.
    Interrupt,
    NewThread,
    /// Redirects a worker, answers its question, or sends its slice back with a comment.
    Steer {
        task: String,
        text: String,
    },
    Retry {
        task: String,
        how: Retry,
    },
    /// Changes an unlanded task, which goes on from its saved work.
    AmendTask {
        task: String,
        amendment: Amendment,
    },
    /// Lands a slice whose only red checks are red without it too.
    Land {
        task: String,
    },
    /// Proposes a task that mends the red branch which has stopped this one.
    Mend {
        task: String,
    },
    Cancel {
        task: String,
    },
    Discard {
        task: String,
    },
    Revert {
        task: String,
    },
    /// Gives a worktree that holds the task's work, in `Receipt::path`, until `Close` or until the client leaves.
    Open {
        task: String,
    },
    /// As `Open`, with its agent's conversation or else a shell in `Receipt::invitation`. No worker may be running.
    Attach {
        task: String,
    },
    /// As `Open`, of a set-up copy whose changes are thrown away. `Receipt::invitation` has its environment.
    Try {
        task: String,
    },
    /// Gives its worker's worktree, or else a copy of its work that stays, in `Receipt::path`.
    Path {
        task: String,
    },
    /// Gives the worktree back, or ends its `setup` if it is not ready. A hand edit in it is saved, gated and
    /// checked like any other.
    Close {
        task: String,
    },
    /// Sets the fields that are `Some`.
    Hand {
        task: String,
        handoff: Handoff,
    },
    /// Runs the config's checks on the tip, then on broken sources. `By::Yes` allows untrusted commands. It ends if the
    /// client leaves.
    TryChecks,
    Pause,
    /// Acts as if this client had gone. An engine that stays replies; one that ends closes the connection instead.
    Leave,
    /// Saves all work and ends the engine.
    Stop,
    /// Removes idle worktrees. `unlanded` also drops the saved work of tasks that have settled.
    Clean {
        unlanded: bool,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Tasks {
    /// A TOML plan, a task list, or a folder of them.
    Files(PlanText),
    /// Tasks that a supervisor or the coordinator gave.
    Given(PlanFile),
    /// Tasks that quote a pull request's CI and reviewers.
    FromForge(PlanFile),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Submission {
    pub tasks: Tasks,
    /// Only these ids, if any are given.
    pub only: Vec<String>,
    /// Repeats tasks that have landed.
    pub again: bool,
    /// The checkout's uncommitted paths, if the client has only just looked. They are only warned of.
    #[serde(default)]
    pub uncommitted: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Approval {
    pub request: String,
    pub choice: Option<String>,
    /// An answer, or the words that go with `redo`.
    pub words: Option<String>,
    /// The new limit for a budget, in its own unit: dollars or tokens.
    pub amount: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    Reply {
        id: u64,
        result: Result<Receipt, Error>,
    },
    Update(Box<Update>),
    /// Why the engine is ending, if nobody asked it to.
    Failed(Error),
}

/// By the time a watching client has this, it has been sent the updates that the command caused.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// What happened, as a sentence for a person.
    pub text: String,
    /// The tasks that the command was about, in plan order.
    pub tasks: Vec<TaskKey>,
    /// Batches that now wait on a card.
    pub cards: Vec<BatchId>,
    pub path: Option<PathBuf>,
    #[serde(default)]
    pub invitation: Option<Invitation>,
    /// Of `TryChecks`, on broken sources and under the strict sandbox.
    #[serde(default)]
    pub findings: Vec<Finding>,
}

/// What a client runs on its terminal, in a worktree that it was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub words: Vec<String>,
    pub env: Env,
}

/// What has changed. Updates merge while a client is slow, and the oldest output is dropped first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Update {
    pub summary: Option<Summary>,
    /// The plan's tasks in order, when that list has changed.
    pub order: Option<Vec<TaskKey>>,
    pub tasks: BTreeMap<TaskKey, TaskView>,
    pub live: BTreeMap<TaskKey, Live>,
    /// More of a pane's output, as it was printed: it may hold any terminal code, and end mid-line.
    pub output: BTreeMap<TaskKey, String>,
    /// The thread so far is void, as the client now watches another branch's.
    #[serde(default)]
    pub is_other_thread: bool,
    /// Finished entries of the thread.
    pub thread: Vec<Entry>,
    /// What is new of the coordinator's reply.
    pub streaming: ReplyDelta,
}

/// A change to the reply that is being streamed. The default changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplyDelta {
    /// The text so far is void: it has become an entry, or the client has just attached.
    pub start_over: bool,
    /// Plain text to append.
    pub text: String,
}

impl ReplyDelta {
    pub fn append(text: impl Into<String>) -> Self {
        Self {
            start_over: false,
            text: text.into(),
        }
    }

    pub fn start_over(text: impl Into<String>) -> Self {
        Self {
            start_over: true,
            text: text.into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.start_over && self.text.is_empty()
    }

    /// Takes in a later change, at the cost of that change alone.
    pub fn merge(&mut self, later: Self) {
        if later.start_over {
            *self = later;
        } else {
            self.text.push_str(&later.text);
        }
    }
}

impl Update {
    pub fn is_empty(&self) -> bool {
        let Self {
            summary,
            order,
            tasks,
            live,
            output,
            is_other_thread,
            thread,
            streaming,
        } = self;
        let none = summary.is_none() && order.is_none() && streaming.is_empty() && !is_other_thread;
        none && tasks.is_empty() && live.is_empty() && output.is_empty() && thread.is_empty()
    }

    /// Takes in a later update.
    pub fn merge(&mut self, later: Self) {
        self.summary = later.summary.or(self.summary.take());
        self.order = later.order.or(self.order.take());
        self.streaming.merge(later.streaming);
        self.tasks.extend(later.tasks);
        self.live.extend(later.live);
        if later.is_other_thread {
            self.is_other_thread = true;
            self.thread.clear();
        }
        self.thread.extend(later.thread);
        for (task, text) in later.output {
            self.print(task, &text);
        }
    }

    pub fn print(&mut self, task: TaskKey, text: &str) {
        let pane = self.output.entry(task).or_default();
        pane.push_str(text);
        if pane.len() > 2 * PANE_BYTES {
            pane.drain(..pane.ceil_char_boundary(pane.len() - PANE_BYTES));
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Whose thread this client watches.
    #[serde(default)]
    pub branch: String,
    /// Every branch that has a thread or a plan, by name. Only a client with panes is told.
    #[serde(default)]
    pub branches: Vec<BranchView>,
    pub requests: Vec<RequestView>,
    pub meter: Meter,
    pub paused: bool,
    /// Nothing more can move without a person.
    pub idle: bool,
    /// A push, the state branch or a task list is being seen to.
    pub publishing: bool,
    /// The coordinator is in a turn, in that branch's thread.
    pub thinking: bool,
    /// Messages that wait for the coordinator's next turn.
    pub queued: Vec<String>,
    /// Tokens in the coordinator's context, and its window.
    pub context: Option<(u64, u64)>,
    /// Troubles that belong to no task, such as a rejected push.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BranchView {
    pub name: String,
    /// Tasks that are being worked on or checked.
    pub running: usize,
    /// Requests, and failed tasks that have none.
    pub needs: usize,
    pub thinking: bool,
    pub usage: Usage,
}

/// What is known of a task only while it runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Live {
    pub worktree: Option<PathBuf>,
    /// Paths that differ from the base now, each with whether it is a stray.
    pub files: Vec<(String, bool)>,
    /// An explorer's ticked and total items.
    pub items: Option<(usize, usize)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_changes_to_a_reply_say_what_they_said_one_by_one() {
        let mut delta = ReplyDelta::append("a");
        delta.merge(ReplyDelta::append("b"));
        assert_eq!(delta, ReplyDelta::append("ab"));

        delta.merge(ReplyDelta::start_over(""));
        assert!(!delta.is_empty());

        delta.merge(ReplyDelta::append("c"));
        delta.merge(ReplyDelta::default());
        assert_eq!(delta, ReplyDelta::start_over("c"));
    }
}
