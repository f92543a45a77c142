//! Which of a list's tasks a run takes, and what each of them waits for.

use std::collections::{BTreeMap, BTreeSet};

use super::inline::id_key;
use super::{Entry, Status, TaskList, order};
use crate::error::{Error, Result};
use crate::text;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    /// In list order. Each `after` names tasks of this selection only.
    pub entries: Vec<Entry>,
    /// The unfinished tasks that are left out, each with its place and the reason.
    pub left_out: Vec<String>,
}

impl TaskList {
    /// The task that a person means by `id`: "2", "task-2" and "Task 2" are one.
    pub fn position(&self, id: &str) -> Result<usize> {
        let ids = || self.entries.iter().map(|entry| entry.packet.id.as_str());
        let key = id_key(id);
        ids()
            .position(|own| own == id)
            .or_else(|| ids().position(|own| id_key(own) == key))
            .ok_or_else(|| {
                let error = Error::refused(format!("the list has no task `{}`", text::visible(id)));
                error.hint(format!("Its ids are {}.", text::some_of(ids(), 20)))
            })
    }

    /// The open tasks, or those in `only` even if they are held. `again` says which ticked ones to take too.
    pub fn select(&self, only: &[String], again: impl Fn(&Entry) -> bool) -> Result<Selection> {
        let named = only
            .iter()
            .map(|id| self.position(id))
            .collect::<Result<BTreeSet<_>>>()?;
        let by_id: BTreeMap<_, _> = self
            .entries
            .iter()
            .enumerate()
            .map(|(at, entry)| (&entry.packet.id, at))
            .collect();
        let needs = |at: usize| {
            self.entries[at]
                .packet
                .after
                .iter()
                .filter_map(|id| by_id.get(id).copied())
        };

        let mut taken = BTreeSet::new();
        let mut left_out = Vec::new();
        for (at, entry) in self
            .entries
            .iter()
            .enumerate()
            .filter(|(at, _)| only.is_empty() || named.contains(at))
        {
            match &entry.status {
                Status::Done if !again(entry) => {}
                Status::Held(why) if only.is_empty() => left_out.push((at, format!("is {why}"))),
                _ => {
                    taken.insert(at);
                }
            }
        }

        // Whatever depends on an unfinished task that isn't taken can't run either.
        let mut dependants = BTreeMap::<usize, Vec<usize>>::new();
        for at in &taken {
            for need in needs(*at) {
                dependants.entry(need).or_default().push(*at);
            }
        }

        let missing = dependants
            .keys()
            .filter(|need| !taken.contains(need) && self.entries[**need].status != Status::Done);
        let mut missing: Vec<usize> = missing.copied().collect();
        while let Some(need) = missing.pop() {
            let need_id = &self.entries[need].packet.id;
            for at in dependants.remove(&need).unwrap_or_default() {
                if !taken.remove(&at) {
                    continue;
                }
                let entry = &self.entries[at];
                if !only.is_empty() {
                    let error = Error::refused(format!(
                        "task `{}` depends on `{need_id}`, which is not done",
                        entry.packet.id
                    ));
                    return Err(error
                        .hint(format!("Add {need_id} to --only, or tick it."))
                        .at(entry.place()));
                }
                left_out.push((at, format!("depends on `{need_id}`, which is left out")));
                missing.push(at);
            }
        }
        left_out.sort();
        let reason = |(at, why): (usize, String)| {
            format!(
                "{}: task `{}` {why}",
                self.entries[at].place(),
                self.entries[at].packet.id
            )
        };

        let taken: Vec<usize> = taken.into_iter().collect();
        let stated: Vec<Vec<usize>> = taken
            .iter()
            .map(|at| {
                needs(*at)
                    .filter_map(|need| taken.binary_search(&need).ok())
                    .collect()
            })
            .collect();
        Ok(Selection {
            entries: self.ordered(&taken, &stated)?,
            left_out: left_out.into_iter().map(reason).collect(),
        })
    }

    /// The entries at `taken`, each after what it states and what the list's order implies.
    fn ordered(&self, taken: &[usize], stated: &[Vec<usize>]) -> Result<Vec<Entry>> {
        let turns: Vec<_> = taken
            .iter()
            .map(|at| self.entries[*at].turn.clone())
            .collect();
        let in_turn = self.entries.iter().any(|entry| entry.turn.parallel);
        let implied = order::implied(&turns, stated, in_turn).ok_or_else(|| {
            Error::refused("the list's phases are too large to put in order")
                .hint("Run a part with --only.")
        })?;
        let entry = |((at, stated), implied): ((&usize, &Vec<usize>), Vec<usize>)| {
            let mut entry = self.entries[*at].clone();
            let after: BTreeSet<usize> = stated.iter().copied().chain(implied).collect();
            entry.packet.after = after
                .into_iter()
                .map(|need| self.entries[taken[need]].packet.id.as_str())
                .collect();
            entry
        };
        Ok(taken.iter().zip(stated).zip(implied).map(entry).collect())
    }
}
