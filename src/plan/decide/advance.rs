//! Moves the head of each landing queue: to the branch, to a person, or back to its worker.

use super::Step;
use super::widening::may_free_paths;
use crate::plan::batch::Ask;
use crate::plan::id::TaskKey;
use crate::plan::outcome::Verdict;
use crate::plan::queue::QueueEntry;
use crate::plan::slice::{Fault, Stage};
use crate::plan::task::Phase;
use crate::text;

/// How many slices land in one move of the branch.
const MOST_TOGETHER: usize = 8;

enum Move {
    /// A suspect slice needs no further run.
    Confirm,
    Blame(Fault),
    Stop(Ask),
    Land,
}

impl Step<'_> {
    pub(super) fn advance(&mut self) {
        self.continue_within_budget();
        let mut seen = 0;
        loop {
            self.leave_lost_hosts();
            while let Some((task, next)) = self.next_in_queue() {
                match next {
                    Move::Confirm => self.confirm_fault(task),
                    Move::Blame(fault) => self.blame(task, fault),
                    Move::Stop(ask) => self.stop(task, ask),
                    Move::Land => {
                        for task in self.green_from(task) {
                            self.go(task, Phase::Landing);
                        }
                    }
                }
            }
            let unseen = std::mem::replace(&mut seen, self.events.len())..;
            if self.events[unseen].iter().any(may_free_paths) {
                self.grant_freed_paths();
            }
            if !self.admit() && !self.stop_waiting_agent() {
                return;
            }
        }
    }

    fn next_in_queue(&self) -> Option<(TaskKey, Move)> {
        let state = &*self.state;
        state
            .stack()
            .into_iter()
            .filter(|entry| entry.task.phase == Phase::Checking)
            .find_map(|entry| {
                let task = entry.task;
                let branch = state.branch_of(task);
                let next = match (entry.stage?, state.stop_for_person(task)) {
                    (Stage::Suspect(..), _)
                        if entry.proven && state.job_for_suspect(task).is_none() =>
                    {
                        Move::Confirm
                    }
                    (Stage::Faulty(fault), _) if entry.on_tip => Move::Blame(fault.clone()),
                    (Stage::Green(_), _) if state.awaits_review(task) => return None,
                    (Stage::Green(_), Some(ask)) => Move::Stop(ask),
                    (Stage::Green(_), None)
                        if entry.on_tip && !state.paused && !state.is_landing_on(branch) =>
                    {
                        Move::Land
                    }
                    _ => return None,
                };
                Some((task.key, next))
            })
    }

    /// The slice, and those of its batch right behind it that need nothing more either.
    fn green_from(&self, first: TaskKey) -> Vec<TaskKey> {
        let state = &*self.state;
        let batch = self.task(first).batch;
        let is_ready = |QueueEntry { task, stage, .. }: &QueueEntry| {
            let waits = state.awaits_review(task) || state.stop_for_person(task).is_some();
            task.batch == batch && matches!(stage, Some(Stage::Green(_))) && !waits
        };
        let entries = state
            .stack()
            .into_iter()
            .skip_while(|entry| entry.task.key != first);
        entries
            .take_while(is_ready)
            .take(MOST_TOGETHER)
            .map(|entry| entry.task.key)
            .collect()
    }

    fn stop(&mut self, task: TaskKey, ask: Ask) {
        let review = self
            .task(task)
            .review
            .as_ref()
            .filter(|review| review.verdict != Verdict::Approve)
            .map(|review| {
                let verdict = if review.verdict == Verdict::Unclear {
                    "gave no clear verdict"
                } else {
                    "requests changes"
                };
                format!(
                    "The reviewer {verdict}: {}",
                    text::clip(review.findings.trim(), 2_000)
                )
            });
        let own = match ask {
            Ask::Unchecked if !self.state.other_path_checks(self.task(task)).is_empty() => Some(
                "No check's `paths` cover its change, so it is unchecked and only a person can land it.",
            ),
            Ask::Unchecked => {
                Some("It has no check, so it is unchecked and only a person can land it.")
            }
            Ask::Hold => Some("Its checks passed, and `hold` keeps it for a person."),
            _ => None,
        };
        let text = own
            .map(String::from)
            .into_iter()
            .chain(review)
            .collect::<Vec<_>>()
            .join(" ");
        self.need_person(task, ask, text);
    }
}
