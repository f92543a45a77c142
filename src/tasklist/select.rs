//! Which of a list's tasks a run takes, and what each of them waits for.

use std::collections::{BTreeMap, BTreeSet};

use super::inline::id_key;
use super::json::MASTER;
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
    fn position(&self, id: &str) -> Option<usize> {
        let ids = || self.entries.iter().map(|entry| entry.packet.id.as_str());
        let key = id_key(id);
        ids()
            .position(|own| own == id)
            .or_else(|| ids().position(|own| id_key(own) == key))
    }

    /// The tasks of the group or tag with this name.
    fn members(&self, name: &str) -> Vec<usize> {
        let key = id_key(name);
        let is_member = |at: &usize| {
            let entry = &self.entries[*at];
            entry.tag.as_deref() == Some(name) || entry.groups.iter().any(|id| id_key(id) == key)
        };
        (0..self.entries.len()).filter(is_member).collect()
    }

    /// Whether a task, a group or a tag has this name.
    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some() || !self.members(name).is_empty()
    }

    fn tags(&self) -> Vec<&str> {
        let tags = self.entries.iter().filter_map(|entry| entry.tag.as_deref());
        let mut tags: Vec<_> = tags.collect();
        tags.dedup();
        tags
    }

    /// `only` as it reads while `current` is Task Master's tag. With no ids, that is the whole tag.
    pub fn within_tag(&self, only: &[String], current: Option<&str>) -> Result<Vec<String>> {
        let tags = self.tags();
        let tag = match (current, &tags[..]) {
            (_, []) => return Ok(only.to_vec()),
            (Some(current), _) => Some(current).filter(|current| tags.contains(current)),
            (None, [sole]) => Some(*sole),
            (None, _) => tags.contains(&MASTER).then_some(MASTER),
        };
        if only.is_empty() {
            let tag = tag.ok_or_else(|| {
                let current = text::visible(current.unwrap_or(MASTER));
                Error::refused(format!("the list has no task under the tag `{current}`")).hint(
                    format!("Pick one with --only: {}.", text::some_of(&tags, 20)),
                )
            })?;
            return Ok(vec![tag.to_owned()]);
        }

        let qualified = |name: &String| {
            let in_tag = tag.map(|tag| super::json::id_in(tag, name));
            let in_master = name.strip_prefix("master-").map(String::from);
            let mut spellings = [in_tag, Some(name.clone()), in_master]
                .into_iter()
                .flatten();
            spellings
                .find(|name| self.has(name))
                .unwrap_or_else(|| name.clone())
        };
        Ok(only.iter().map(qualified).collect())
    }

    /// Says which tag was taken, if the list has others with open tasks.
    pub fn other_tags(&self, taken: &str) -> Option<String> {
        let open = self
            .entries
            .iter()
            .filter(|entry| entry.status == Status::Open);
        let mut others: Vec<_> = open.filter_map(|entry| entry.tag.as_deref()).collect();
        others.dedup();
        others.retain(|tag| *tag != taken);
        (!others.is_empty()).then(|| {
            format!(
                "These are the tasks of the tag `{}`. --only picks another: {}.",
                text::visible(taken),
                text::some_of(others, 10)
            )
        })
    }

    /// The tasks that `only` names one by one, and all that it covers.
    pub fn covered_by(&self, only: &[String]) -> Result<(BTreeSet<usize>, BTreeSet<usize>)> {
        let mut named = BTreeSet::new();
        let mut covered = BTreeSet::new();
        if only.is_empty() {
            covered.extend(0..self.entries.len());
        }
        for name in only {
            let members = self.members(name);
            match self.position(name) {
                _ if !members.is_empty() => covered.extend(members),
                Some(at) => named.extend([at]),
                None => {
                    let ids = self.entries.iter().map(|entry| &entry.packet.id);
                    let mut hint = format!("Its ids are {}.", text::some_of(ids, 20));
                    if self.tags().len() > 1 {
                        hint += &format!(" Its tags are {}.", text::some_of(self.tags(), 20));
                    }
                    let why = format!("the list has no task `{}`", text::visible(name));
                    return Err(Error::refused(why).hint(hint));
                }
            }
        }
        covered.extend(&named);
        Ok((named, covered))
    }

    /// The open tasks that `only` covers, and held ones that it names. `again` says which ticked ones to take too.
    pub fn select(&self, only: &[String], again: impl Fn(&Entry) -> bool) -> Result<Selection> {
        let (named, covered) = self.covered_by(only)?;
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
        for at in covered.iter().copied() {
            let entry = &self.entries[at];
            match &entry.status {
                Status::Done if !again(entry) => {}
                Status::Held(why) if !named.contains(&at) => {
                    left_out.push((at, format!("is {why}")))
                }
                _ => {
                    if let Some(fault) = &entry.fault {
                        return Err(fault.clone().at(entry.place()));
                    }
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
                if named.contains(&at) || !covered.contains(&need) {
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
