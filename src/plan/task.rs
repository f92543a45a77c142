//! One task: what was approved, and how far it has come.

use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, AttemptResult, Cause};
use super::budget::{Overrun, Raise};
use super::flag::Flag;
use super::gate::Change;
use super::hosts::HostName;
use super::id::{BatchId, Oid, TaskKey};
use super::money::{Usage, is_default};
use super::outcome::{Verdict, Wait};
use super::packet::{Kind, Packet};
use super::refusals::HostRecord;
use super::remark::IgnoredFile;
use super::scope::Scope;
use super::settings::{Limit, Rung};
use super::slice::{Candidate, CheckRun, Fault, Stage};

/// The name that stands for a profile where a `run` command does the work.
pub const RUN_PROFILE: &str = "run";

/// A task as its card shows it. Only a new card or an amendment changes it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub packet: Packet,
    pub hash: String,
    /// The plan's and the preset's checks, which run after the config's and before the packet's own.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<String>,
    /// The preset's standing instructions.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Vec<String>,
    /// Empty where no model works.
    #[serde(skip_serializing_if = "is_default")]
    pub ladder: Vec<Rung>,
    #[serde(skip_serializing_if = "is_default")]
    pub reviewer: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<Limit>,
    #[serde(skip_serializing_if = "is_default")]
    pub estimate: Usage,
    #[serde(skip_serializing_if = "is_default")]
    pub row: Option<Row>,
    /// The tracked list in which its slice ticks it, from the repository's root.
    #[serde(skip_serializing_if = "is_default")]
    pub list: Option<String>,
    /// A digest of all that its list says of it, by which an edit there is noticed.
    #[serde(skip_serializing_if = "is_default")]
    pub wording: Option<String>,
    /// The slice that this task takes back.
    #[serde(skip_serializing_if = "is_default")]
    pub reverts: Option<Oid>,
    /// The task whose place it takes, once its batch is approved.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: Option<TaskKey>,
    /// Its packet as its plan has it, if it has been amended since.
    #[serde(skip_serializing_if = "is_default")]
    pub planned: Option<Box<Packet>>,
}

/// A task's place in an `each` inventory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub group: String,
    pub item: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub key: TaskKey,
    pub batch: BatchId,
    pub spec: Spec,
    /// The packet's `write`, and whatever has been added.
    pub scope: Scope,
    /// The entries of its scope that no person has seen.
    #[serde(default)]
    pub unvetted: Vec<String>,
    /// Paths on which it met a conflict. It takes turns on them as if they were in its scope.
    pub contended: Scope,
    pub needs: Vec<TaskKey>,
    /// It was given other dependencies after it had begun.
    #[serde(default)]
    pub reordered: bool,
    pub phase: Phase,
    /// What it was to do next when it was blocked.
    #[serde(default)]
    pub when_unblocked: Option<Next>,
    /// When it was proposed.
    #[serde(default)]
    pub added: u64,
    /// A batch that holds it was approved.
    pub approved: bool,
    /// A later run of the same task stands in its place.
    pub replaced: bool,
    /// The tasks that have taken over its work and its dependants.
    #[serde(default)]
    pub successors: Vec<TaskKey>,
    /// What its worktree starts with: a model's until it has saved work of its own, and a command's every time.
    #[serde(default)]
    pub inherited: Option<Inheritance>,
    pub attempts: Vec<Attempt>,
    /// Counts the times that a worker was given the word. Results name it, so stale ones are dropped.
    pub turn: u64,
    /// What that turn adds: failing lines, an answer, the user's words.
    pub message: Option<String>,
    /// Where its worker runs, or ran last, in a batch with hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<HostName>,
    /// `host` was chosen since it last began to work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_placed: bool,
    pub work: Option<Work>,
    /// Stray paths that a person chose to leave out of the slice.
    pub dropped: Vec<String>,
    /// The flags of this work on which a person has had their say.
    #[serde(default)]
    pub answered: Vec<Flag>,
    /// What a person gave as its commit's subject.
    #[serde(default)]
    pub subject: Option<String>,
    /// What its worker last said. Once the work is finished, that is all of `reports`.
    pub report: Option<String>,
    /// What its workers said each time that they finished this work: at first, and after each round of fixes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reports: Vec<String>,
    pub candidate: Option<Candidate>,
    pub evidence: Vec<CheckRun>,
    pub review: Option<Review>,
    /// A person has let this work land, past a hold, a review or a lack of checks.
    pub released: bool,
    /// The checks that a person has let this work fail, as long as they are red without it too.
    #[serde(default)]
    pub waived: Vec<String>,
    /// A person has said that it landed, though no commit has its trailers.
    pub vouched: bool,
    /// A person asked for its checks alone, so a red one calls no model.
    pub checks_only: bool,
    /// What its worker, unconfined, may have changed outside its worktree.
    pub warnings: Vec<String>,
    /// The new files in its scope that git ignores.
    #[serde(default)]
    pub ignored: Vec<IgnoredFile>,
    /// What a person has allowed its agent, which has yet to ask for it again.
    #[serde(default)]
    pub permitted: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: HostRecord,
    pub steering: Vec<Steer>,
    pub wait: Option<Wait>,
    /// `setup` is running in a worktree for it.
    #[serde(default)]
    pub setting_up: bool,
    pub usage: Usage,
    pub raise: Raise,
    /// The budget that refused its last call.
    pub overrun: Option<Overrun>,
    pub handoff: Handoff,
    /// The coordinator has been told of this phase.
    pub noted: bool,
    /// Another task has continued its worker's context.
    pub context_reused: bool,
    /// When it entered this phase, in milliseconds since 1970.
    pub since: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Proposed,
    Queued(Next),
    Working,
    /// In the landing queue.
    Checking,
    /// The intent to move the branch is on record.
    Landing,
    /// Green, but the user's checkout is in the way.
    Obstructed {
        reason: String,
    },
    NeedsYou,
    Blocked {
        on: TaskKey,
    },
    Landed {
        commit: Oid,
    },
    PendingOperator {
        commit: Oid,
    },
    Answered,
    Failed {
        reason: String,
        /// The worker gave up, so the plan itself needs thought.
        #[serde(default)]
        replan: bool,
    },
    Cancelled {
        reason: String,
    },
}

/// What a queued task does when its turn comes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Attempt {
        cause: Cause,
        rung: usize,
        message: Option<String>,
    },
    /// A new turn of the same attempt.
    Continue { message: Option<String> },
    /// The same turn again, after the engine stopped or a budget was raised.
    Interrupted,
    /// The saved work joins the landing queue.
    Check,
}

impl Next {
    pub const FIRST: Self = Self::Attempt {
        cause: Cause::First,
        rung: 0,
        message: None,
    };

    /// The same step, with more for the worker to read.
    pub fn telling(self, words: String) -> Self {
        let with = |earlier: Option<String>| match earlier {
            Some(earlier) => Some(format!("{earlier}\n\n{words}")),
            None => Some(words.clone()),
        };
        match self {
            Self::Attempt {
                cause,
                rung,
                message,
            } => Self::Attempt {
                cause,
                rung,
                message: with(message),
            },
            Self::Continue { message } => Self::Continue {
                message: with(message),
            },
            Self::Interrupted | Self::Check => Self::Continue {
                message: with(None),
            },
        }
    }
}

/// What a worker left, as a commit on `base` under a ref of fanout's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub base: Oid,
    pub commit: Oid,
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: Vec<Flag>,
}

/// Another task's work, as far as this one takes it over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inheritance {
    pub work: Work,
    pub left_out: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    pub verdict: Verdict,
    pub findings: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steer {
    pub text: String,
    pub delivered: bool,
}

/// What a person or supervisor has added to the record that code builds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handoff {
    pub owner: Option<String>,
    pub notes: Option<String>,
    pub next_action: Option<String>,
}

impl Phase {
    /// It will not move again unless someone asks.
    pub fn is_settled(&self) -> bool {
        self.is_success() || matches!(self, Self::Failed { .. } | Self::Cancelled { .. })
    }

    pub fn is_success(&self) -> bool {
        matches!(
            self,
            Self::Landed { .. } | Self::PendingOperator { .. } | Self::Answered
        )
    }

    /// It holds its scope.
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Working | Self::Checking | Self::Landing)
    }

    pub fn is_in_landing_queue(&self) -> bool {
        matches!(self, Self::Checking | Self::Landing)
    }

    pub fn commit(&self) -> Option<&Oid> {
        match self {
            Self::Landed { commit } | Self::PendingOperator { commit } => Some(commit),
            _ => None,
        }
    }
}

impl Task {
    pub fn id(&self) -> &str {
        &self.spec.packet.id
    }

    pub fn is_explore(&self) -> bool {
        self.spec.packet.kind == Kind::Explore
    }

    pub fn has_model(&self) -> bool {
        !self.spec.ladder.is_empty()
    }

    pub fn rung(&self) -> usize {
        self.attempts
            .last()
            .map_or(0, |attempt| attempt.rung)
            .min(self.spec.ladder.len().saturating_sub(1))
    }

    pub fn profile(&self) -> &str {
        let planned = self.spec.ladder.first().map(|rung| &rung.profile);
        self.attempts
            .last()
            .map(|attempt| &attempt.profile)
            .or(planned)
            .map_or(RUN_PROFILE, String::as_str)
    }

    /// Whether the two may not run together.
    pub fn contends_with(&self, other: &Self) -> bool {
        [&self.scope, &self.contended]
            .iter()
            .any(|ours| ours.overlaps(&other.scope) || ours.overlaps(&other.contended))
    }

    /// The saved changes that are still meant for the slice.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.work
            .iter()
            .flat_map(|work| &work.changes)
            .filter(|change| !self.dropped.contains(&change.path))
    }

    /// The flags that wait for a person: those of the saved work, and those that hooks or `regenerate` gave its slice.
    pub fn open_flags(&self) -> impl Iterator<Item = &Flag> {
        let saved = self.work.iter().flat_map(|work| &work.flags);
        let built = self.candidate.iter().flat_map(|candidate| &candidate.flags);
        saved
            .filter(|flag| flag.submodule_edit().is_some() || !self.dropped.contains(&flag.path))
            .chain(built)
            .filter(|flag| !self.answered.contains(flag))
    }

    /// The parent and the commit of its slice, as it was last built.
    pub fn slice(&self) -> Option<(&Oid, &Oid)> {
        self.candidate
            .as_ref()
            .and_then(|candidate| Some((&candidate.parent, candidate.commit()?)))
    }

    /// Its slice stays when its operator checks fail, and a further attempt adds another.
    pub fn follows_own_slice(&self) -> bool {
        let has_landed = |attempt: &Attempt| {
            matches!(
                attempt.result,
                Some(AttemptResult::Landed | AttemptResult::LandedElsewhere)
            )
        };
        !self.spec.packet.operator.is_empty() && self.attempts.iter().any(has_landed)
    }

    /// Why its slice could not land, as it was last built.
    fn fault(&self) -> Option<&Fault> {
        match &self.candidate.as_ref()?.stage {
            Stage::Faulty(fault) => Some(fault),
            _ => None,
        }
    }

    pub fn last_result(&self) -> Option<&AttemptResult> {
        self.attempts.last()?.result.as_ref()
    }

    fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed { .. })
    }

    /// The checks for which it has failed, if each of them is red without its slice too.
    pub fn red_already(&self) -> Vec<String> {
        match (self.fault(), &self.candidate) {
            (
                Some(Fault::Red {
                    command,
                    already: true,
                    ..
                }),
                Some(candidate),
            ) if self.has_failed() => {
                if candidate.excused.is_empty() {
                    vec![command.clone()]
                } else {
                    candidate.excused_checks()
                }
            }
            _ => Vec::new(),
        }
    }

    /// The machine failed it, in its checks or before its work began, or its provider stopped it.
    pub fn failed_for_the_machine(&self) -> bool {
        let could_not_work = matches!(
            self.last_result(),
            Some(AttemptResult::MachineFault | AttemptResult::ProviderStopped)
        );
        self.has_failed() && (could_not_work || matches!(self.fault(), Some(Fault::Machine(_))))
    }

    /// The machine failed its latest attempt, or the one before.
    pub fn was_failed_by_its_host(&self) -> bool {
        let mut latest = self.attempts.iter().rev().take(2);
        latest.any(|attempt| attempt.result == Some(AttemptResult::MachineFault))
    }

    /// Its worker had finished when it failed, and no slice of this work has passed.
    pub fn failed_in_the_queue(&self) -> bool {
        let was_judged = matches!(
            self.last_result(),
            None | Some(
                AttemptResult::CheckFailed
                    | AttemptResult::RedAlready
                    | AttemptResult::HookRejected
                    | AttemptResult::BranchRefused
            )
        );
        match self.fault() {
            _ if !self.has_failed() => false,
            Some(Fault::Machine(_)) => true,
            Some(_) => was_judged,
            None => false,
        }
    }

    /// It waits for its dependencies before it goes on.
    pub fn minds_order(&self) -> bool {
        self.attempts.is_empty() || self.reordered
    }

    pub fn undelivered(&self) -> impl Iterator<Item = &str> {
        self.steering
            .iter()
            .filter(|steer| !steer.delivered)
            .map(|steer| steer.text.as_str())
    }

    /// Its id as a command's argument. An id may start with a dash, which must not read as a flag.
    pub fn operand(&self) -> String {
        if self.id().starts_with('-') {
            format!("-- {}", self.id())
        } else {
            self.id().to_owned()
        }
    }

    /// Its work is finished, and a hook refuses commits on its branch.
    pub fn failed_for_its_branch(&self) -> bool {
        self.has_failed() && self.last_result() == Some(&AttemptResult::BranchRefused)
    }

    /// A name for its refs and folders that is valid whatever the id holds.
    pub fn slug(&self) -> String {
        format!(
            "{}-{}-{}",
            self.id().replace('.', "_"),
            self.spec.hash.get(..8).unwrap_or_default(),
            self.key
        )
    }
}
