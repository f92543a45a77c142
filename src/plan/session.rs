//! What the rules keep in mind while one engine runs. None of it is stored, and a new engine does well without it.

use std::collections::{BTreeMap, VecDeque};

use super::hosts::HostKnowledge;
use super::id::{BatchId, Oid, TaskKey};
use super::probes::Probed;
use super::slice::{CheckRun, MachineFault};
use super::waiting::WaitingIndex;

const REMEMBERED_PASSES: usize = 1024;
const REMEMBERED_REDS: usize = 64;
/// After this many passes beside itself, a check is taken not to mind that company.
pub const PASSES_IN_COMPANY: u32 = 4;

#[derive(Debug, Clone, Default)]
pub struct Session {
    /// `None` until the rules next need it.
    pub waiting: Option<WaitingIndex>,
    /// By branch.
    pub threads: BTreeMap<String, Thread>,
    /// For each request of a coordinator's, the branch of its thread.
    pub asking: BTreeMap<String, String>,
    pub hosts: HostKnowledge,
    /// Of the tasks in the landing queue.
    pub probes: BTreeMap<TaskKey, Probed>,
    /// The batch that last had a red check.
    pub batch_with_red: Option<BatchId>,
    /// How often each check has passed beside itself. `None` once it has been red in company and then passed.
    passes_in_company: BTreeMap<String, Option<u32>>,
    /// The newest commits, and the checks that passed on them.
    passes: VecDeque<(Oid, String)>,
    reds: VecDeque<KnownRed>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Thread {
    /// The coordinator's turns since the user's last word.
    pub wakes: u32,
    /// Its last turn had no room for all the landing notes.
    pub owes_notes: bool,
    /// Each message of the user's allows one small read-only task with no card.
    pub has_quick_task: bool,
}

/// A check that is red on a commit which slices are built on.
#[derive(Debug, Clone)]
pub struct KnownRed {
    pub commit: Oid,
    pub command: String,
    pub lines: String,
    pub machine: Option<MachineFault>,
}

/// Two states are the same if their journals say the same.
impl PartialEq for Session {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Session {}

impl Session {
    pub fn thread(&mut self, branch: &str) -> &mut Thread {
        self.threads.entry(branch.into()).or_default()
    }

    pub fn note_passes(&mut self, runs: &[CheckRun]) {
        for run in runs.iter().filter(|run| run.passed) {
            self.passes
                .push_back((run.commit.clone(), run.command.clone()));
        }
        self.passes
            .drain(..self.passes.len().saturating_sub(REMEMBERED_PASSES));
    }

    pub fn note_passes_in_company(&mut self, checks: &[String]) {
        for check in checks {
            if let Some(count) = self
                .passes_in_company
                .entry(check.clone())
                .or_insert(Some(0))
            {
                *count = count.saturating_add(1);
            }
        }
    }

    pub fn note_upset_by_company(&mut self, check: &str) {
        self.passes_in_company.insert(check.to_owned(), None);
    }

    pub fn was_upset_by_company(&self, check: &str) -> bool {
        self.passes_in_company.get(check) == Some(&None)
    }

    pub fn bears_company(&self, check: &str) -> bool {
        let count = self.passes_in_company.get(check).copied().flatten();
        count.is_some_and(|count| count >= PASSES_IN_COMPANY)
    }

    /// The check has passed on the task's slice, whatever its probe said.
    pub fn clear_probe(&mut self, task: TaskKey, check: &str) {
        if let Some(probed) = self.probes.get_mut(&task) {
            probed.red.take_if(|red| red == check);
        }
    }

    pub fn note_red(&mut self, red: KnownRed) {
        self.passes
            .retain(|(on, check)| *on != red.commit || *check != red.command);
        self.reds.push_front(red);
        self.reds.truncate(REMEMBERED_REDS);
    }

    pub fn red_on(&self, commit: &Oid, command: &str) -> Option<&KnownRed> {
        self.reds
            .iter()
            .find(|red| red.commit == *commit && red.command == command)
    }

    /// Someone may have mended what made them red, outside git.
    pub fn forget_reds(&mut self) {
        self.reds.clear();
    }

    pub fn has_passed(&self, commit: &Oid, command: &str) -> bool {
        self.passes
            .iter()
            .any(|(on, check)| on == commit && check == command)
    }
}
