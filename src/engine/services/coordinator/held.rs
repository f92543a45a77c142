//! A batch whose scopes probably miss files waits for the end of the turn, so that the coordinator can mend it first.
//!
//! The coordinator is told once in a turn. If it does nothing, the batch goes to its card as it is.

use crate::plan::decide::Proposal;
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;

const WAYS_ON: &str = "Add a file only if the task has to change it: call amend with its whole write list. \
    Proposing these tasks again replaces the whole batch. Then, or if the scopes are right, end your turn: \
    the batch goes on by itself, and landing notes will wake you.";

#[derive(Default)]
pub struct Held {
    pub batch: Option<Proposal>,
    was_told: bool,
}

impl Held {
    pub fn would_hold(&self, proposal: &Proposal) -> bool {
        !self.was_told && !proposal.header.missed.is_empty()
    }

    /// Gives what the coordinator is told.
    pub fn hold(&mut self, proposal: Proposal, warnings: &[String]) -> String {
        self.batch = Some(proposal);
        self.was_told = true;
        format!(
            "Taken, and not yet shown to the user. From history and references:\n{}\n{WAYS_ON}",
            warnings.join("\n")
        )
    }

    pub fn packets(&self) -> impl Iterator<Item = &Packet> {
        let entries = self.batch.iter().flat_map(|batch| &batch.entries);
        entries.map(|entry| &entry.spec.packet)
    }

    /// Whether these tasks are the held ones over again, by an id or a path.
    pub fn is_replaced_by(&self, new: &[Packet]) -> bool {
        let scope = |packet: &Packet| Scope::parse(packet.write.iter()).unwrap_or_default();
        let is_held = |id: &String| self.packets().any(|old| old.id == *id);
        let held = self
            .packets()
            .fold(Scope::default(), |all, old| all.with(&scope(old)));
        new.iter().any(|new| {
            is_held(&new.id) || !new.after.iter().any(is_held) && held.overlaps(&scope(new))
        })
    }
}
