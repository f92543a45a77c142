//! The coordinator's turns: when it is woken, which landing notes it gets, and on whose word its batches start.

use super::{Proposal, Step};
use crate::plan::batch::By;
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::state::State;

/// Turns that may follow one another with no word from the user.
const MOST_WAKES: u32 = 12;
/// The landing notes of one turn. Those that don't fit come whole in the next.
const NOTES_BYTES: usize = 40 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TurnCause {
    UserMessage,
    /// fanout asks it for the scopes of a list's tasks.
    ScopeQuestion,
    /// A batch has settled, or needs replanning.
    Wake,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Turn {
    /// On whose word the batches that it proposes start.
    pub by: By,
    /// Empty if there is no news.
    pub notes: String,
    /// They tell of work that was approved, so the user sees them too.
    pub shows_notes: bool,
    /// They tell of a slice, so this is a good moment for a fresh thread.
    pub has_landing: bool,
}

impl State {
    /// The batches for which the coordinator is to be woken now, newest first.
    pub fn wakes(&self) -> Vec<BatchId> {
        if self.paused {
            return Vec::new();
        }
        let is_allowed = |batch: &BatchId| {
            let thread = self.session.threads.get(&self.batches[batch].header.branch);
            thread.is_none_or(|thread| thread.wakes < MOST_WAKES || thread.owes_notes)
        };
        let mut batches = self.batches_to_report();
        batches.retain(is_allowed);
        batches
    }
}

impl Step<'_> {
    pub(super) fn begin_turn(&mut self, by: By, cause: TurnCause, branch: &str) -> Turn {
        let thread = self.state.session.thread(branch);
        let owed_notes = thread.owes_notes;
        match cause {
            TurnCause::Wake if owed_notes => {}
            TurnCause::Wake => thread.wakes += 1,
            TurnCause::UserMessage | TurnCause::ScopeQuestion => {
                thread.wakes = 0;
                thread.has_quick_task = cause == TurnCause::UserMessage;
            }
        }

        let state = &*self.state;
        let mut unnoted: Vec<_> = state.unnoted().collect();
        unnoted.retain(|task| state.branch_of(task) == branch);
        let mut notes = Vec::new();
        let mut bytes = 0;
        for task in &unnoted {
            let note = state.landing_note(task);
            bytes += note.len() + 2;
            if bytes > NOTES_BYTES && !notes.is_empty() {
                break;
            }
            notes.push(note);
        }
        let (noted, later) = unnoted.split_at(notes.len());
        if !later.is_empty() {
            notes.push(format!(
                "{} more follow in your next turn. Wait for them before you act.",
                later.len()
            ));
        }

        // `--yes` covers what follows from its own batches, and not from those that a person approved.
        let is_covered = unnoted
            .iter()
            .all(|task| matches!(state.batch_of(task).approved_by(), Some(By::Yes | By::Rule)));
        let turn = Turn {
            by: if cause == TurnCause::Wake && !is_covered {
                By::Coordinator
            } else {
                by
            },
            notes: notes.join("\n\n"),
            shows_notes: noted.iter().any(|task| task.approved),
            has_landing: !owed_notes && noted.iter().any(|task| task.phase.commit().is_some()),
        };

        let owes_notes = !later.is_empty();
        let noted: Vec<_> = noted.iter().map(|task| task.key).collect();
        self.state.session.thread(branch).owes_notes = owes_notes;
        for task in noted {
            self.emit(Event::Noted { task });
        }
        turn
    }

    /// The coordinator approves nothing. Its batch starts at once only under `--yes`, or as a message's quick task.
    pub(super) fn propose_in_turn(&mut self, by: By, proposal: Proposal) -> BatchId {
        let is_quick = match &proposal.entries[..] {
            [only] => proposal.header.review.is_none() && only.spec.packet.is_quick_task(),
            _ => false,
        };
        let thread = self.state.session.thread(&proposal.header.branch);
        let by = if by == By::Yes {
            By::Yes
        } else if is_quick && thread.has_quick_task {
            thread.has_quick_task = false;
            By::Rule
        } else {
            By::Coordinator
        };
        self.propose(by, proposal)
    }
}
