//! From a journal's state to records. Free text is redacted on the way, and no transcript or log is read.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Plan;
use super::record::{Evidence, Origin, Record, Step, Tally, Unlanded, merge_spend};
use super::redactions;
use crate::git::TaskName;
use crate::plan::batch::{Ask, Header, Source};
use crate::plan::id::Oid;
use crate::plan::money::is_default;
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::plan::view::Status;
use crate::secrets::Secrets;
use crate::text;

const MOST_FILES: usize = 50;
const REASON_BYTES: usize = 1_500;

/// One journal, as it stands.
pub struct JournalExport<'a> {
    pub state: &'a State,
    /// When the journal began, which tells it from any other.
    pub journal: u64,
    pub secrets: &'a Secrets,
}

impl JournalExport<'_> {
    /// An empty plan for each target branch and owner that the journal has tasks for.
    pub(super) fn plans(&self) -> Vec<Plan> {
        let headers = self
            .state
            .batches
            .values()
            .map(|batch| (&batch.header.branch, &batch.header.owner));
        headers
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|(branch, owner)| Plan::new(branch, owner))
            .collect()
    }

    /// Brings the plan up to date with whatever this journal knows that is newer. The result may hold a secret that
    /// the export does not know, so it is for planning, and `merge_redacted` is for storing and showing.
    pub fn merge_into(&self, plan: &mut Plan) {
        self.merge_claiming(plan, None);
    }

    /// With a time, the tasks that the engine has in hand are claimed as of then.
    pub(super) fn merge_claiming(&self, plan: &mut Plan, claim_time: Option<u64>) {
        let state = self.state;
        let tasks: Vec<_> = state
            .tasks
            .values()
            .filter(|task| self.belongs_in(plan, task))
            .collect();
        let places = state.plan().into_iter().enumerate();
        let places: BTreeMap<_, _> = places.map(|(at, task)| (task.key, at)).collect();
        let index = plan.index();

        let mut spend = BTreeMap::<TaskName, Tally>::new();
        let mut in_journal = BTreeSet::new();
        let mut newest = BTreeMap::new();
        for task in &tasks {
            let name = TaskName::of(&task.spec);
            if let Some(first) = task.attempts.first()
                && !is_default(&task.usage)
            {
                let tally = spend.entry(name.clone()).or_default();
                tally.insert(first.started, task.usage);
            }
            if task.replaced {
                continue;
            }
            if self.is_news(task, index.get(&name).map(|at| &plan.tasks[*at])) {
                newest.insert(name.clone(), task);
            }
            in_journal.insert(name);
        }

        let mut newest = Vec::from_iter(newest);
        newest.sort_by_key(|(_, task)| (places.get(&task.key), task.key));
        for (name, task) in newest {
            let batch = state.batch_of(task);
            let mut record = self.record(task);
            record.cleared = !places.contains_key(&task.key);
            record.spend = spend.remove(&name).unwrap_or_default();
            let is_stopped = task.phase.is_settled() || matches!(task.phase, Phase::Blocked { .. });
            if batch.is_live() && !is_stopped {
                record.claimed = claim_time;
            }
            match index.get(&name) {
                Some(at) => update(&mut plan.tasks[*at], record, task, &batch.header),
                None => plan.tasks.push(record),
            }
        }

        for record in &mut plan.tasks {
            if record.journal == self.journal && !in_journal.contains(&record.name()) {
                record.cleared = true;
                if !record.is_settled() {
                    record.enter(Status::Cancelled, None, Some("It was withdrawn.".into()));
                }
            }
        }

        let instructions = state.instructions.iter();
        plan.instruct(instructions.map(|words| self.secrets.redact(words)));
        let is_coordinated = tasks.iter().any(|task| {
            let header = &state.batch_of(task).header;
            header.source == Source::Coordinator || header.listing.is_some()
        });
        let planning = state.ledger.thread_on(&plan.branch);
        if is_coordinated && !is_default(&planning) {
            let spend = [(self.journal, planning)].into();
            merge_spend(&mut plan.coordinator, &spend);
        }
    }

    fn belongs_in(&self, plan: &Plan, task: &Task) -> bool {
        let header = &self.state.batch_of(task).header;
        header.branch == plan.branch && header.owner == plan.owner && task.spec.reverts.is_none()
    }

    /// A batch that nobody approved leaves no trace, but for what it has learnt of tasks that were.
    fn is_news(&self, task: &Task, known: Option<&Record>) -> bool {
        let batch = self.state.batch_of(task);
        let phase = &task.phase;
        task.approved
            || match known {
                Some(_) => phase.is_success() || phase.is_settled() && batch.header.recalled,
                None => phase.is_success() && (batch.approved_by().is_some() || task.vouched),
            }
    }

    pub fn record(&self, task: &Task) -> Record {
        let header = &self.state.batch_of(task).header;
        let (state, reason) = self.state.status(task);
        let reason = reason.map(|reason| self.secrets.redact(&text::plain(&reason)));
        let mut record = Record {
            state,
            packet: task.spec.packet.clone(),
            hash: task.spec.hash.clone(),
            origin: Origin {
                goal: header.goal.clone(),
                verify: header.verify.clone(),
                source: header.source.clone(),
                listing: header.listing.clone(),
            },
            base: header.base.clone(),
            journal: self.journal,
            since: task.since,
            again: header.again,
            reworked: !task.spec.packet.operator.is_empty() && task.attempts.len() > 1,
            row: task.spec.row.clone(),
            list: task.spec.list.clone(),
            wording: task.spec.wording.clone(),
            commit: self.landed_as(task).cloned(),
            vouched: task.vouched.then(|| header.base.clone()),
            evidence: self.evidence(task),
            remarks: task.remarks(),
            reason: reason.map(|reason| text::clip(&reason, REASON_BYTES)),
            handoff: task.handoff.clone(),
            ..Record::default()
        };

        if task.changes().nth(MOST_FILES).is_none() {
            record.files = task.changes().map(|change| change.path.clone()).collect();
        }
        if !task.attempts.is_empty() || task.work.is_some() {
            record.profile = task.profile().into();
        }
        if task.phase == Phase::Answered {
            record.answer.clone_from(&task.report);
        }
        if !task.phase.is_success() {
            record.began = began(task);
            record.work = self.unlanded(task);
        }
        // Its scope has been widened.
        if task.scope.entries().len() > record.packet.write.len() {
            record.packet.write = task.scope.entries().iter().collect();
        }
        record.next = self.step(task, &record);
        redactions::redacted(record, self.secrets)
    }

    /// Its slice, or the one that a person is being asked about.
    fn landed_as<'a>(&'a self, task: &'a Task) -> Option<&'a Oid> {
        match self.state.request_of(task.key).map(|request| &request.ask) {
            Some(Ask::Squashed(doubted)) => task.phase.commit().or(Some(doubted)),
            _ => task.phase.commit(),
        }
    }

    fn evidence(&self, task: &Task) -> Vec<Evidence> {
        let latest = |command: &str| {
            let run = task.evidence.iter().rfind(|run| run.command == command)?;
            Some(Evidence {
                command: command.into(),
                passed: run.passed,
                outcome: run.outcome(),
            })
        };
        let checks = self.state.checks(task);
        checks.into_iter().filter_map(latest).collect()
    }

    fn unlanded(&self, task: &Task) -> Option<Unlanded> {
        let finished = self.state.has_finished_work(task);
        let inherited = task.inherited.as_ref().map(|other| &other.work);
        // A command that is not finished starts over, from what it took over.
        let work = if finished || task.has_model() {
            task.work.as_ref().or(inherited)
        } else {
            inherited.or(task
                .work
                .as_ref()
                .filter(|_| !task.starts_from_another_task()))
        };
        Some(Unlanded {
            commit: work?.commit.clone(),
            finished,
            ..Unlanded::default()
        })
    }

    /// A request's id means nothing on another clone, so commands name the task.
    fn step(&self, task: &Task, record: &Record) -> Option<Step> {
        let is_done = matches!(task.phase, Phase::Landed { .. } | Phase::Answered);
        if is_done || !self.state.successors(task).is_empty() {
            return None;
        }
        let own = self.state.record(task, &self.state.view(task));
        let request = self.state.holding_request(task);
        let (action, command) = match request.map(|request| &request.ask) {
            Some(Ask::Batch(_)) => (
                Some("Resume the plan.".into()),
                Some("fanout resume".into()),
            ),
            Some(ask) => {
                let command = match ask {
                    Ask::Question => record.command("steer", "") + " ANSWER",
                    Ask::Subject => record.command("approve", "") + " SUBJECT",
                    _ => record.command("approve", &ask.choice_flag()),
                };
                (
                    Some(format!("Answer its {} request.", ask.kind())),
                    Some(command),
                )
            }
            None if matches!(task.phase, Phase::Blocked { .. }) => {
                let names_request = |command: &String| command.starts_with("fanout approve");
                (
                    own.next_action,
                    own.resume.filter(|command| !names_request(command)),
                )
            }
            None => (own.next_action, own.resume),
        };
        Some(Step {
            owner: own.owner.unwrap_or_default(),
            action: task
                .handoff
                .next_action
                .clone()
                .or(action)
                .unwrap_or_default(),
            command: command.unwrap_or("fanout resume".into()),
        })
    }
}

/// When this journal last set about the task.
pub fn began(task: &Task) -> u64 {
    let attempted = task.attempts.last().map_or(0, |attempt| attempt.started);
    attempted.max(task.added)
}

fn update(known: &mut Record, mut new: Record, task: &Task, header: &Header) {
    // What this journal has only been told of, it knows less of than the record does.
    let is_hearsay = task.attempts.is_empty() && task.evidence.is_empty();
    if is_hearsay && new.is_settled() && new.state == known.state && !task.vouched {
        known.cleared |= new.cleared;
        if !is_default(&new.handoff) {
            known.handoff = new.handoff;
        }
        return;
    }
    if is_hearsay {
        new.base.clone_from(&known.base);
        new.profile.clone_from(&known.profile);
        new.files.clone_from(&known.files);
        new.evidence.clone_from(&known.evidence);
        new.remarks.clone_from(&known.remarks);
        new.reworked = known.reworked;
    }

    if let (Some(work), Some(old)) = (&mut new.work, &known.work) {
        work.withheld.clone_from(&old.withheld);
        if work.commit == old.commit {
            work.carried = old.carried;
            work.screened = old.screened;
        }
    }
    let is_own = known.journal == new.journal;
    if is_own && new.claimed.is_some() {
        new.claimed = known.claimed.or(new.claimed);
    }
    // It would have been run even by a clone that knew the answer.
    let is_wanted = task.added > known.since && (header.again || known.cleared && !header.recalled);
    let repeats =
        known.state == Status::Answered && new.state != Status::Answered && (is_own || is_wanted);
    new.repeats = if repeats { known.since } else { known.repeats };

    // A journal's own word replaces what it said before, even if the clock has been set back.
    if is_own || new.outranks(known) || new.since >= known.since && !known.outranks(&new) {
        new.written = known.written;
        std::mem::swap(known, &mut new);
    }
    merge_spend(&mut known.spend, &new.spend);
}
