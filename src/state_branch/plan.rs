//! One owner's plan for one target branch. This is a stored format: add defaulted fields, and change none.
//!
//! A file is JSON lines: the plan's heading, then one record a task. Merging two copies loses no task and no spend.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::verdict::Undone;
use crate::git::TaskName;
use crate::plan::batch::{Listing, Source};
use crate::plan::id::{Oid, digest};
use crate::plan::money::{Usage, is_default};
use crate::plan::packet::Packet;
use crate::plan::task::{Handoff, Row};
use crate::plan::view::{Status, TaskView};
use crate::text;

/// How many cleared tasks a plan remembers.
const CLEARED_KEPT: usize = 2_000;

/// Spend by the moment at which its payer began, so that copies can be merged without counting any twice.
pub type Tally = BTreeMap<u64, Usage>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub branch: String,
    /// An email address in lower case.
    pub owner: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: Vec<String>,
    /// What each journal's coordinator spent, which can't be split by plan.
    #[serde(default, skip_serializing_if = "is_default")]
    pub coordinator: Tally,
    /// In plan order.
    #[serde(skip)]
    pub tasks: Vec<Record>,
}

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: bool,
    /// It repeats a task that had landed, so an old slice says nothing of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub again: bool,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unlanded {
    pub commit: Oid,
    /// Its worker was done, so only its checks are left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: bool,
    /// It is an ancestor of the state branch, so a clone has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub carried: bool,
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
            // These reach git's command line, and the names of refs and folders.
            let commits = record
                .commit
                .iter()
                .chain(&record.vouched)
                .chain(record.work.iter().map(|it| &it.commit));
            let is_commit = |commit: &Oid| is_hex(&commit.0, 40) || is_hex(&commit.0, 64);
            if !is_hex(&record.hash, 16) || !commits.chain([&record.base]).all(is_commit) {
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

    /// Takes in another copy. For each task, the record that moved last wins, or else the one with the answer.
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
            .filter(|it| it.cleared)
            .map(|it| it.since)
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

    pub(super) fn merge(&mut self, mut other: Self) {
        let is_later = (other.since, other.written) > (self.since, self.written);
        if other.settles(self) || is_later && !self.settles(&other) {
            std::mem::swap(self, &mut other);
        }
        merge_spend(&mut self.spend, &other.spend);
    }

    /// Whether this is an answer that `other` was written in ignorance of. No trailer would bring it back.
    pub(super) fn settles(&self, other: &Self) -> bool {
        let is_repeat = other.journal == self.journal || other.repeats >= self.since;
        self.state == Status::Answered && other.state != Status::Answered && !is_repeat
    }

    /// A command for this task, whose id may start with a dash.
    pub fn command(&self, verb: &str, flags: &str) -> String {
        let id = text::shell_word(self.id());
        let words = if id.starts_with('-') {
            [verb, flags, "--", &id]
        } else {
            [verb, &id, flags, ""]
        };
        words
            .iter()
            .filter(|word| !word.is_empty())
            .fold("fanout".to_owned(), |all, word| format!("{all} {word}"))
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
        (self.state, self.commit, self.reason) = (state, commit, reason);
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
        match self.evidence.len() {
            _ if self.vouched.is_some() && self.state.is_success() => "a person's word".into(),
            _ if !failed.is_empty() => format!("failed: {}", text::some_of(failed, 2)),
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
            usage: self.usage(),
            since: self.since,
            ..TaskView::default()
        }
    }
}

fn is_hex(word: &str, length: usize) -> bool {
    word.len() == length && word.bytes().all(|byte| byte.is_ascii_hexdigit())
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
    use proptest::prelude::*;

    use super::*;
    use crate::plan::money::{Money, Tokens};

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
            let (ours, theirs) = (copy(1, &ours), copy(2, &theirs));
            let both = merged(ours.clone(), &theirs);
            prop_assert_eq!(&both, &merged(theirs.clone(), &ours));
            prop_assert_eq!(&both, &merged(both.clone(), &theirs));
            prop_assert_eq!(both.usage(), ours.usage() + theirs.usage());
        }
    }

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
    fn a_commit_id_that_could_pass_for_an_option_is_refused_with_its_line() {
        let mut plan = copy(1, &[(1, (0, 0))].into());
        plan.tasks[0].commit = Some(Oid("--output=x".into()));
        assert_eq!(Plan::parse(&plan.bytes()).unwrap_err().0, 2);
    }
}
