//! Everything that can happen to a plan. This is a stored format: add variants and defaulted fields, change none.
//!
//! A release that adds a variant raises the journal's `FORMAT`, so that an older one asks for an upgrade and does not
//! call the journal damaged.

use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, AttemptResult};
use super::batch::{By, Header, Request, Untrusted};
use super::budget::{Level, Overrun, Reservation, Unit};
use super::flag::Flag;
use super::hosts::HostName;
use super::id::{BatchId, CallId, Oid, TaskKey};
use super::money::{Usage, is_default};
use super::outcome::{Payer, Wait};
use super::refusals::HostRecord;
use super::remark::IgnoredFile;
use super::settings::{BatchSettings, Limit};
use super::slice::{Candidate, CheckRun};
use super::task::{Handoff, Inheritance, Phase, Review, Spec, Work};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A new engine holds no environment for any batch.
    Restarted,
    /// The local date changed.
    Day {
        date: String,
    },
    /// For the audit log alone.
    Decided {
        by: By,
        action: String,
        subject: String,
    },
    Paused {
        paused: bool,
    },
    Remembered {
        instruction: String,
    },
    /// A warning that belongs to no task begins or ends.
    Troubled {
        topic: String,
        trouble: Option<String>,
    },

    Proposed {
        batch: BatchId,
        header: Header,
        tasks: Vec<TaskKey>,
    },
    Added {
        task: TaskKey,
        batch: BatchId,
        spec: Box<Spec>,
        #[serde(default, skip_serializing_if = "is_default")]
        needs: Vec<TaskKey>,
    },
    /// A pending batch, or one whose list was edited, now holds these tasks.
    Amended {
        batch: BatchId,
        header: Header,
        tasks: Vec<TaskKey>,
    },
    /// An unfinished task goes on in this batch, as it is written there.
    Adopted {
        task: TaskKey,
        batch: BatchId,
        spec: Box<Spec>,
        needs: Vec<TaskKey>,
    },
    Replaced {
        task: TaskKey,
    },
    /// Follows the `Adopted` of an amendment.
    Revised {
        task: TaskKey,
        /// It must wait for its new dependencies, though it has begun.
        reordered: bool,
        /// Dropped paths that its new scope takes back in.
        restored: Vec<String>,
        /// New entries of its scope that no person has seen.
        unvetted: Vec<String>,
    },
    /// Other tasks have taken over its work and its dependants.
    Superseded {
        task: TaskKey,
        by: Vec<TaskKey>,
    },
    Inherited {
        task: TaskKey,
        inheritance: Option<Inheritance>,
    },
    Supplied {
        batch: BatchId,
        #[serde(rename = "terms")]
        settings: Box<BatchSettings>,
        #[serde(default, skip_serializing_if = "is_default")]
        untrusted: Option<Untrusted>,
    },
    /// From now on, its tasks get free paths unasked.
    WidensFreely {
        batch: BatchId,
    },
    Approved {
        batch: BatchId,
        by: By,
    },
    Declined {
        batch: BatchId,
    },
    ClockStopped {
        batch: BatchId,
    },
    Cleared {
        batch: BatchId,
    },
    /// The batch and its tasks leave memory. The journal still has them.
    Forgotten {
        batch: BatchId,
    },

    Moved {
        task: TaskKey,
        phase: Phase,
    },
    Attempted {
        task: TaskKey,
        attempt: Attempt,
    },
    Turned {
        task: TaskKey,
        message: Option<String>,
    },
    Reported {
        task: TaskKey,
        profile: String,
        report: Option<String>,
        /// It describes finished work, so it joins the earlier reports of that work.
        #[serde(default, skip_serializing_if = "is_default")]
        adds: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        ignored: Vec<IgnoredFile>,
    },
    /// An answer that was given on another clone.
    Recalled {
        task: TaskKey,
        report: String,
    },
    /// A person says that it has landed, though its trailers are gone.
    Vouched {
        task: TaskKey,
    },
    /// Until its next turn, only its checks run.
    Rechecked {
        task: TaskKey,
    },
    Warned {
        task: TaskKey,
        warning: String,
    },
    /// How the latest attempt ended.
    Concluded {
        task: TaskKey,
        result: AttemptResult,
    },
    Saved {
        task: TaskKey,
        work: Option<Work>,
    },
    /// Its worker's turn runs on this host.
    Placed {
        task: TaskKey,
        host: HostName,
    },
    Waited {
        task: TaskKey,
        wait: Option<Wait>,
    },
    SettingUp {
        task: TaskKey,
        running: bool,
    },
    Steered {
        task: TaskKey,
        text: String,
    },
    Delivered {
        task: TaskKey,
    },
    Widened {
        task: TaskKey,
        paths: Vec<String>,
        /// The flags that the request showed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        flags: Vec<Flag>,
        /// No person was asked.
        #[serde(default, skip_serializing_if = "is_default")]
        freely: bool,
    },
    Dropped {
        task: TaskKey,
        paths: Vec<String>,
        /// The edits inside submodules that are left out.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        flags: Vec<Flag>,
    },
    /// A person has worded its commit.
    SubjectGiven {
        task: TaskKey,
        subject: String,
    },
    Contended {
        task: TaskKey,
        paths: Vec<String>,
    },
    Stacked {
        task: TaskKey,
        candidate: Option<Candidate>,
    },
    Checked {
        task: TaskKey,
        runs: Vec<CheckRun>,
    },
    Reviewed {
        task: TaskKey,
        review: Review,
    },
    Released {
        task: TaskKey,
    },
    /// These are now all the checks that its slice may fail.
    Waived {
        task: TaskKey,
        checks: Vec<String>,
    },
    /// `None` once the permission is used.
    Permitted {
        task: TaskKey,
        what: Option<String>,
    },
    HostsNoted {
        task: TaskKey,
        hosts: HostRecord,
    },
    /// A person has allowed these always.
    HostsAllowed {
        batch: BatchId,
        hosts: Vec<String>,
    },
    Handed {
        task: TaskKey,
        handoff: Handoff,
    },
    Noted {
        task: TaskKey,
    },

    Tip {
        branch: String,
        commit: Oid,
    },
    /// These are now all the checks that are known to be red on the branch, as of this commit.
    BranchRed {
        branch: String,
        commit: Oid,
        checks: Vec<String>,
    },
    /// These are now all the checks that run with no other beside them.
    RunAlone {
        checks: Vec<String>,
    },
    /// A slice landed in a batch that pushes.
    PushDue {
        branch: String,
        batch: BatchId,
        commit: Oid,
    },
    Pushed {
        branch: String,
        commit: Oid,
        error: Option<String>,
    },

    Asked {
        request: Request,
    },
    Closed {
        request: String,
    },

    Reserved {
        call: CallId,
        reservation: Reservation,
    },
    Charged {
        call: Option<CallId>,
        payer: Payer,
        usage: Usage,
    },
    Overran {
        task: TaskKey,
        overrun: Overrun,
    },
    Raised {
        level: Level,
        task: Option<TaskKey>,
        batch: Option<BatchId>,
        unit: Unit,
        limit: u64,
        /// The config's limit for the day, which a raise of it stands in for.
        #[serde(default, skip_serializing_if = "is_default")]
        configured: Option<Limit>,
    },
}

impl Event {
    /// The task that it changes, if it is about one.
    pub fn task(&self) -> Option<TaskKey> {
        match self {
            Self::Added { task, .. }
            | Self::Adopted { task, .. }
            | Self::Replaced { task }
            | Self::Revised { task, .. }
            | Self::Superseded { task, .. }
            | Self::Inherited { task, .. }
            | Self::Waived { task, .. }
            | Self::Permitted { task, .. }
            | Self::HostsNoted { task, .. }
            | Self::Moved { task, .. }
            | Self::Attempted { task, .. }
            | Self::Turned { task, .. }
            | Self::Reported { task, .. }
            | Self::Recalled { task, .. }
            | Self::Vouched { task }
            | Self::SubjectGiven { task, .. }
            | Self::Rechecked { task }
            | Self::Warned { task, .. }
            | Self::Concluded { task, .. }
            | Self::Saved { task, .. }
            | Self::Placed { task, .. }
            | Self::Waited { task, .. }
            | Self::SettingUp { task, .. }
            | Self::Steered { task, .. }
            | Self::Delivered { task }
            | Self::Widened { task, .. }
            | Self::Dropped { task, .. }
            | Self::Contended { task, .. }
            | Self::Stacked { task, .. }
            | Self::Checked { task, .. }
            | Self::Reviewed { task, .. }
            | Self::Released { task }
            | Self::Handed { task, .. }
            | Self::Noted { task }
            | Self::Overran { task, .. } => Some(*task),
            Self::Asked { request } => request.task,
            Self::Charged { payer, .. } => payer.task,
            Self::Raised { task, .. } => *task,
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Each shape of each event, as journals have it.
    const STORED: &str = concat!(
        include_str!("../../tests/formats/events-1.jsonl"),
        include_str!("../../tests/formats/events-2.jsonl"),
        include_str!("../../tests/formats/events-2-hosts.jsonl"),
        include_str!("../../tests/formats/events-hosts.jsonl"),
    );

    fn has_all_of(kept: &Value, stored: &Value) -> bool {
        match stored {
            Value::Object(fields) => fields
                .iter()
                .all(|(key, field)| has_all_of(&kept[key], field)),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .all(|(at, item)| has_all_of(&kept[at], item)),
            _ => kept == stored,
        }
    }

    #[test]
    fn every_stored_event_is_read_whole() {
        for line in STORED.lines() {
            let event: Event =
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
            assert!(
                has_all_of(
                    &serde_json::to_value(event).unwrap(),
                    &line.parse().unwrap()
                ),
                "{line}"
            );
        }
    }

    #[test]
    fn every_variant_has_a_stored_example() {
        // serde's complaint lists the variants.
        let complaint = serde_json::from_str::<Event>(r#""unknown""#)
            .unwrap_err()
            .to_string();
        let mut variants: Vec<_> = complaint.split('`').skip(3).step_by(2).collect();
        assert!(variants.contains(&"raised"), "{complaint}");
        variants.retain(|variant| {
            STORED
                .lines()
                .all(|line| line.split('"').nth(1) != Some(variant))
        });
        assert_eq!(variants, [""; 0]);
    }
}
