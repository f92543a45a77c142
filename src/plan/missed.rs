//! Files that a task's scope probably misses, as its card tells of them. They hold nothing up.

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::card::CardTask;
use super::decide::Proposal;
use super::packet::Packet;
use super::scope::Scope;
use super::state::State;
use super::task::Task;
use crate::text;

const MOST_WARNINGS: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MissedFile {
    /// The task's id.
    pub task: String,
    pub path: String,
    /// A clause with no terminal code.
    pub evidence: String,
}

impl MissedFile {
    /// The entry of a scope that names exactly this file.
    pub fn entry(&self) -> Option<String> {
        Scope::of_paths([&self.path]).entries().first().cloned()
    }
}

/// A sentence for each of the first few.
pub fn warnings<'a>(missed: impl IntoIterator<Item = &'a MissedFile>) -> Vec<String> {
    let sentence = |file: &MissedFile| {
        let path = text::visible(&file.path);
        format!("`{}` may also need {path}: {}.", file.task, file.evidence)
    };
    let mut missed = missed.into_iter();
    let mut warnings: Vec<_> = missed.by_ref().take(MOST_WARNINGS).map(sentence).collect();
    match missed.count() {
        0 => {}
        more => warnings.push(format!(
            "Scopes may miss {}.",
            text::count(more, "more file")
        )),
    }
    warnings
}

impl CardTask {
    /// Its packet, with the files that its scope probably misses.
    pub fn packet_with_missed(&self) -> Packet {
        let mut packet = self.packet.clone();
        let entries = self.missed.iter().filter_map(MissedFile::entry);
        packet.write.0.extend(entries);
        packet
    }
}

impl State {
    /// Those that its scope has not gained since.
    pub fn missed_by<'a>(
        &self,
        batch: &'a Batch,
        task: &'a Task,
    ) -> impl Iterator<Item = &'a MissedFile> + use<'a> {
        let missed = batch.header.missed.iter();
        missed.filter(|file| file.task == task.id() && !task.scope.contains(&file.path))
    }

    pub fn missed_warnings(&self, batch: &Batch) -> Vec<String> {
        let open = self.still_open(batch);
        warnings(open.flat_map(|task| self.missed_by(batch, task)))
    }

    /// What no task of the proposal should be given: the scopes of other open tasks for its branch, and task lists.
    pub fn held_beside(&self, proposal: &Proposal) -> Vec<Scope> {
        let packets = proposal.entries.iter().map(|entry| &entry.spec.packet);
        let own: std::collections::BTreeSet<_> = packets
            .flat_map(|packet| [Some(packet.id.as_str()), packet.replaces.as_deref()])
            .flatten()
            .collect();
        let others = self.open_tasks().filter(|task| {
            self.branch_of(task) == proposal.header.branch && !own.contains(task.id())
        });
        let headers = self.batches.values().map(|batch| &batch.header);
        let lists = headers.chain([&proposal.header]).flat_map(|it| &it.listing);
        let lists = Scope::of_paths(lists.map(|list| &list.path));
        others
            .map(|task| task.scope.clone())
            .chain([lists])
            .collect()
    }
}
