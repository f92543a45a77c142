//! One task on the state branch. This is a stored format: add defaulted fields, and change none.
//!
//! Two records of a task merge alike in either order, and the result has the spend of both.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::verdict::Undone;
use crate::git::TaskName;
use crate::plan::batch::{Listing, Source};
use crate::plan::id::Oid;
use crate::plan::money::{Usage, is_default};
use crate::plan::packet::Packet;
use crate::plan::task::{Handoff, Row};
use crate::plan::view::{Status, TaskView};
use crate::text;

/// Spend by the moment at which its payer began, so that copies can be merged without counting any twice.
pub type Tally = BTreeMap<u64, Usage>;

/// What a task has of its batch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    #[serde(skip_serializing_if = "is_default")]
    pub goal: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub verify: Vec<String>,
    pub source: Source,
    #[serde(skip_serializing_if = "is_default")]
    pub listing: Option<Listing>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub state: Status,
    pub packet: Packet,
    pub hash: String,
    pub origin: Origin,
    /// Where the branch was when the task was proposed.
    pub base: Oid,
    /// When the journal that wrote this began, when the task entered its state, and when the record last changed.
    pub journal: u64,
    pub since: u64,
    pub written: u64,
    /// When that journal last proposed the task or began an attempt, unless it has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub began: u64,
    /// Since when an engine that pushes has had the task in hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: bool,
    /// It repeats a task that had landed, so an old slice says nothing of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub again: bool,
    /// It was tried again after its operator checks, so it may rightly have several slices.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reworked: bool,
    /// The `since` of the answer that it was proposed to replace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub row: Option<Row>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wording: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<Oid>,
    /// The branch's tip when a person said that it had landed, though its trailers were gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vouched: Option<Oid>,
    /// What it changed, unless that is too much to list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub evidence: Vec<Evidence>,
    /// Sentences on changes to what judges it, and on new files that git ignores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remarks: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spend: Tally,
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<Step>,
    /// As a person or supervisor gave it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handoff: Handoff,
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<Unlanded>,
}

/// The latest run of one check.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub command: String,
    pub passed: bool,
    pub outcome: String,
}

/// Whose move it is, what it is, and the command for it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub owner: String,
    pub action: String,
    pub command: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unlanded {
    pub commit: Oid,
    /// Its worker was done, so only its checks are left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: bool,
    /// It is an ancestor of the state branch, so a clone has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub carried: bool,
    /// A writer has looked for keys in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub screened: bool,
    /// The commit in which a key was found: this one, or one that it went on from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withheld: Option<Oid>,
}

impl Record {
    pub fn id(&self) -> &str {
        &self.packet.id
    }

    pub fn name(&self) -> TaskName {
        TaskName::new(&self.packet.id, &self.hash)
    }

    pub fn usage(&self) -> Usage {
        self.spend.values().copied().sum()
    }

    pub fn is_settled(&self) -> bool {
        self.state.is_success() || matches!(self.state, Status::Failed | Status::Cancelled)
    }

    /// Whether its work is being written, checked or reviewed.
    pub(super) fn is_under_way(&self) -> bool {
        matches!(
            self.state,
            Status::Working | Status::Checking | Status::Reviewing
        )
    }

    /// The record that moved last wins, unless the other outranks it.
    pub(super) fn merge(&mut self, mut other: Self) {
        let is_later = (other.since, other.written) > (self.since, self.written);
        if other.outranks(self) || is_later && !self.outranks(&other) {
            std::mem::swap(self, &mut other);
        }
        merge_spend(&mut self.spend, &other.spend);
    }

    /// Whether this is an answer or a claim that `other` was written in ignorance of. No trailer would bring it back.
    pub(super) fn outranks(&self, other: &Self) -> bool {
        if other.journal == self.journal {
            return false;
        }
        if self.state == Status::Answered {
            return other.state != Status::Answered && other.repeats < self.since;
        }
        let is_idle = other.claimed.is_none() && !other.state.is_success();
        is_idle && self.claimed.is_some_and(|claimed| other.began <= claimed)
    }

    /// A command for this task, whose id may start with a dash.
    pub fn command(&self, verb: &str, flags: &str) -> String {
        let id = text::shell_word(self.id());
        let words = if id.starts_with('-') {
            [verb, flags, "--", &id]
        } else {
            [verb, &id, flags, ""]
        };
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        format!("fanout {}", words.join(" "))
    }

    /// Sets a state that git, not a journal, has shown it to be in.
    pub(super) fn enter(&mut self, state: Status, commit: Option<Oid>, reason: Option<String>) {
        let step = |action: &str, command| {
            Some(Step {
                owner: "person".into(),
                action: action.into(),
                command,
            })
        };
        self.next = match state {
            Status::Landed | Status::Answered => None,
            Status::PendingOperator => step(
                "Run the operator's checks.",
                self.command("approve", "--choice passed"),
            ),
            Status::Cancelled => step(
                "Run it again if it is still wanted.",
                self.command("retry", ""),
            ),
            _ => step("Resume the plan.", "fanout resume".into()),
        };
        self.state = state;
        self.commit = commit;
        self.reason = reason;
        self.claimed = None;
    }

    pub(super) fn undo(&mut self, undone: Undone) {
        let state = if undone.withdrawn {
            Status::Cancelled
        } else {
            Status::Failed
        };
        self.enter(state, None, Some(undone.why));
    }

    /// "2 checks passed", "failed: cargo test".
    pub fn tally(&self) -> String {
        let failed: Vec<_> = self
            .evidence
            .iter()
            .filter(|run| !run.passed)
            .map(|run| &run.command)
            .collect();
        if self.vouched.is_some() && self.state.is_success() {
            return "a person's word".into();
        }
        if !failed.is_empty() {
            return format!("failed: {}", text::some_of(failed, 2));
        }
        match self.evidence.len() {
            0 if self.commit.is_none() => String::new(),
            0 if self.profile.is_empty() => "its trailers".into(),
            0 => "unchecked".into(),
            passed => format!("{} passed", text::count(passed, "check")),
        }
    }

    /// As `status` lists it, where the journal does not have it.
    pub fn view(&self, branch: &str) -> TaskView {
        let shown = |entries: &[String]| entries.iter().map(|entry| text::visible(entry)).collect();
        TaskView {
            id: text::visible(self.id()),
            hash: self.hash.clone(),
            title: self.packet.subject(),
            kind: self.packet.kind,
            state: self.state,
            reason: self.reason.as_deref().map(text::plain),
            next: self.next.as_ref().map(|step| text::visible(&step.command)),
            write: shown(&self.packet.write),
            after: shown(&self.packet.after),
            checks: shown(&[self.origin.verify.as_slice(), &self.packet.verify].concat()),
            operator: shown(&self.packet.operator),
            row: self.row.as_ref().map(|row| Row {
                group: text::visible(&row.group),
                item: text::visible(&row.item),
            }),
            branch: branch.into(),
            commit: self.commit.clone(),
            profile: text::one_line(&self.profile),
            summary: self
                .answer
                .as_deref()
                .map(|answer| text::clip(text::plain(answer).trim(), 600)),
            remarks: shown(&self.remarks),
            usage: self.usage(),
            since: self.since,
            ..TaskView::default()
        }
    }
}

/// A payer's spend only grows, so the larger figure is the later one.
pub(super) fn merge_spend(ours: &mut Tally, theirs: &Tally) {
    let size = |usage: &Usage| (usage.tokens.total(), usage.cost);
    for (payer, usage) in theirs {
        let known = ours.entry(*payer).or_insert(*usage);
        if size(usage) > size(known) {
            *known = *usage;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_yields_only_to_a_record_that_knew_of_it() {
        let answer = Record {
            state: Status::Answered,
            journal: 1,
            since: 5,
            ..Record::default()
        };
        for (journal, repeats, state) in [
            (2, 0, Status::Answered),
            (2, 5, Status::Failed),
            (1, 0, Status::Failed),
        ] {
            let later = Record {
                state: Status::Failed,
                journal,
                since: 9,
                repeats,
                ..Record::default()
            };
            for (mut ours, theirs) in [(answer.clone(), later.clone()), (later, answer.clone())] {
                ours.merge(theirs);
                assert_eq!(ours.state, state, "journal {journal}, repeats {repeats}");
            }
        }
    }

    #[test]
    fn a_claim_yields_only_to_its_own_journal_or_to_work_that_began_after_it() {
        let claimed = Record {
            state: Status::Working,
            journal: 1,
            since: 5,
            claimed: Some(5),
            ..Record::default()
        };
        for (journal, began, state) in [
            (2, 3, Status::Working),
            (2, 7, Status::Failed),
            (1, 3, Status::Failed),
        ] {
            let later = Record {
                state: Status::Failed,
                journal,
                since: 9,
                began,
                ..Record::default()
            };
            for (mut ours, theirs) in [(claimed.clone(), later.clone()), (later, claimed.clone())] {
                ours.merge(theirs);
                assert_eq!(ours.state, state, "journal {journal}, began {began}");
            }
        }
    }
}
