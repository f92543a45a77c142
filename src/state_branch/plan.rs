//! One owner's plan for one target branch. This is a stored format: add defaulted fields, and change none.
//!
//! A file is JSON lines: the plan's heading, then one record a task. Merging two copies loses no task and no spend.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::record::{Record, Tally, merge_spend};
use crate::git::TaskName;
use crate::plan::id::{Oid, digest};
use crate::plan::money::{Usage, is_default};
use crate::text;

/// How many cleared tasks a plan remembers.
const CLEARED_KEPT: usize = 2_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub branch: String,
    /// An email address in lower case.
    pub owner: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: Vec<String>,
    /// What each journal's coordinator spent on this branch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub coordinator: Tally,
    /// In plan order.
    #[serde(skip)]
    pub tasks: Vec<Record>,
}

impl Plan {
    pub fn new(branch: &str, owner: &str) -> Self {
        Self {
            branch: branch.into(),
            owner: owner.to_lowercase(),
            ..Self::default()
        }
    }

    /// Its file on the state branch: readable, and distinct on a file system that ignores case.
    pub fn path(&self) -> String {
        let letters = |name: &str| -> String {
            name.chars()
                .take(40)
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
                .collect()
        };
        let mark = digest(format!("{}\n{}", self.branch, self.owner));
        format!(
            "plans/{}.{}.{}.jsonl",
            letters(&self.branch),
            letters(&self.owner),
            &mark[..12]
        )
    }

    /// The error is a line's number, and what is wrong with it.
    pub fn parse(bytes: &[u8]) -> Result<Self, (usize, String)> {
        let source = text::decode(bytes).map_err(|line| (line, "this is not UTF-8".to_owned()))?;
        let mut lines = (1..)
            .zip(source.lines())
            .filter(|(_, line)| !line.trim().is_empty());
        let (number, heading) = lines.next().unwrap_or((1, ""));
        let mut plan: Self =
            serde_json::from_str(heading).map_err(|why| (number, why.to_string()))?;
        for (number, line) in lines {
            let record: Record =
                serde_json::from_str(line).map_err(|why| (number, why.to_string()))?;
            if !has_sound_ids(&record) {
                return Err((number, "a hash or a commit id is malformed".into()));
            }
            plan.tasks.push(record);
        }
        Ok(plan)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let records = self.tasks.iter().map(serde_json::to_string);
        let lines = std::iter::once(serde_json::to_string(self))
            .chain(records)
            .flatten();
        lines
            .map(|line| line + "\n")
            .collect::<String>()
            .into_bytes()
    }

    pub fn index(&self) -> BTreeMap<TaskName, usize> {
        self.tasks
            .iter()
            .enumerate()
            .map(|(at, record)| (record.name(), at))
            .collect()
    }

    /// Takes in another copy. For each task, `Record::merge` says which record wins.
    pub fn merge(&mut self, other: Self) {
        self.instruct(other.instructions);
        merge_spend(&mut self.coordinator, &other.coordinator);
        let index = self.index();
        for record in other.tasks {
            match index.get(&record.name()) {
                Some(at) => self.tasks[*at].merge(record),
                None => self.tasks.push(record),
            }
        }
    }

    pub fn instruct(&mut self, instructions: impl IntoIterator<Item = String>) {
        let mut known: BTreeSet<_> = self.instructions.iter().cloned().collect();
        self.instructions.extend(
            instructions
                .into_iter()
                .filter(|instruction| known.insert(instruction.clone())),
        );
    }

    pub(super) fn drop_oldest_cleared(&mut self) {
        let mut times: Vec<_> = self
            .tasks
            .iter()
            .filter(|record| record.cleared)
            .map(|record| record.since)
            .collect();
        times.sort_by_key(|since| std::cmp::Reverse(*since));
        if let Some(oldest) = times.get(CLEARED_KEPT - 1) {
            self.tasks
                .retain(|record| !record.cleared || record.since >= *oldest);
        }
    }

    /// The tasks that have not been cleared.
    pub fn current(&self) -> impl DoubleEndedIterator<Item = &Record> + Clone {
        self.tasks.iter().filter(|record| !record.cleared)
    }

    /// Those, and the tasks of earlier batches whose slices stand.
    pub fn counted(&self) -> impl Iterator<Item = &Record> + Clone {
        let counts = |record: &&Record| {
            !record.cleared || record.state.is_success() && record.commit.is_some()
        };
        self.tasks.iter().filter(counts)
    }

    pub fn goal(&self) -> Option<&str> {
        self.current()
            .rev()
            .find_map(|record| record.origin.goal.as_deref())
    }

    pub fn coordinator_usage(&self) -> Usage {
        self.coordinator.values().copied().sum()
    }

    pub fn usage(&self) -> Usage {
        self.tasks.iter().map(Record::usage).sum::<Usage>() + self.coordinator_usage()
    }
}

/// These reach git's command line, and the names of refs and folders.
fn has_sound_ids(record: &Record) -> bool {
    let mut commits = vec![&record.base];
    commits.extend(&record.commit);
    commits.extend(&record.vouched);
    if let Some(work) = &record.work {
        commits.push(&work.commit);
        commits.extend(&work.withheld);
    }
    let is_commit = |commit: &Oid| is_hex(&commit.0, 40) || is_hex(&commit.0, 64);
    is_hex(&record.hash, 16) && commits.into_iter().all(is_commit)
}

fn is_hex(word: &str, length: usize) -> bool {
    word.len() == length && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::money::{Money, Tokens};
    use crate::plan::packet::Packet;
    use crate::plan::view::Status;

    fn copy(journal: u64, tasks: &BTreeMap<u8, (u64, u64)>) -> Plan {
        let record = |(id, (since, cost)): (&u8, &(u64, u64))| Record {
            packet: Packet {
                id: id.to_string(),
                ..Packet::default()
            },
            hash: "0".repeat(16),
            base: Oid("0".repeat(40)),
            spend: [(journal, Usage::new(Tokens::default(), Some(Money(*cost))))].into(),
            since: *since,
            state: if cost % 3 == 0 {
                Status::Answered
            } else {
                Status::Failed
            },
            repeats: cost % 4,
            claimed: (cost % 3 == 1).then_some(cost % 5),
            began: cost % 7,
            written: journal,
            journal,
            ..Record::default()
        };
        Plan {
            tasks: tasks.iter().map(record).collect(),
            ..Plan::new("main", "a@b")
        }
    }

    fn merged(mut ours: Plan, theirs: &Plan) -> Plan {
        ours.merge(Plan::parse(&theirs.bytes()).unwrap());
        ours.tasks.sort_by_key(Record::name);
        ours
    }

    proptest! {
        #![proptest_config(crate::plan::seeded(64))]

        #[test]
        fn two_copies_merge_alike_either_way_and_count_all_spend_once(
            ours in prop::collection::btree_map(0..6u8, (0..4u64, 0..99u64), 0..6),
            theirs in prop::collection::btree_map(0..6u8, (0..4u64, 0..99u64), 0..6),
        ) {
            let ours = copy(1, &ours);
            let theirs = copy(2, &theirs);
            let both = merged(ours.clone(), &theirs);
            prop_assert_eq!(&both, &merged(theirs.clone(), &ours));
            prop_assert_eq!(&both, &merged(both.clone(), &theirs));
            prop_assert_eq!(both.usage(), ours.usage() + theirs.usage());
        }
    }

    #[test]
    fn a_commit_id_that_could_pass_for_an_option_is_refused_with_its_line() {
        let mut plan = copy(1, &[(1, (0, 0))].into());
        plan.tasks[0].commit = Some(Oid("--output=x".into()));
        assert_eq!(Plan::parse(&plan.bytes()).unwrap_err().0, 2);
    }
}
