//! From a journal's state to records. Free text is redacted on the way, and no transcript or log is read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::plan::{Evidence, Origin, Plan, Record, Step, Tally, Unlanded, merge_spend};
use crate::git::TaskName;
use crate::plan::batch::{Ask, Header, Source};
use crate::plan::money::is_default;
use crate::plan::state::State;
use crate::plan::task::{Next, Phase, Task};
use crate::plan::view::Status;
use crate::secrets::Secrets;
use crate::text;

const MOST_FILES: usize = 50;
const REASON_BYTES: usize = 1_500;
/// What names a task or a commit, or is a word of the format. A variable that happens to hold such a word, as in
/// `DB_PASSWORD=postgres`, must not rename a task or damage its plan.
const UNREDACTED: [&str; 12] = [
    "/state",
    "/hash",
    "/base",
    "/commit",
    "/vouched",
    "/work/commit",
    "/wording",
    "/row/group",
    "/origin/source",
    "/packet/id",
    "/packet/after",
    "/packet/kind",
];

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

    fn tasks_for<'a>(&'a self, branch: &'a str, owner: &'a str) -> impl Iterator<Item = &'a Task> {
        self.state.tasks.values().filter(move |task| {
            let header = &self.state.batch_of(task).header;
            header.branch == branch && header.owner == owner && task.spec.reverts.is_none()
        })
    }

    /// Brings the plan up to date with whatever this journal knows that is newer.
    pub fn merge_into(&self, plan: &mut Plan) {
        let (state, branch, owner) = (self.state, plan.branch.clone(), plan.owner.clone());
        let order: BTreeMap<_, _> = state
            .plan()
            .iter()
            .enumerate()
            .map(|(at, task)| (task.key, at))
            .collect();
        let (mut index, mut newest, mut spend) =
            (plan.index(), BTreeMap::new(), BTreeMap::<_, Tally>::new());
        let (mut held, mut coordinated) = (BTreeSet::new(), false);
        for task in self.tasks_for(&branch, &owner) {
            let name = TaskName::of(&task.spec);
            let batch = state.batch_of(task);
            let paid = task.attempts.first().filter(|_| !is_default(&task.usage));
            spend
                .entry(name.clone())
                .or_default()
                .extend(paid.map(|first| (first.started, task.usage)));
            coordinated |=
                batch.header.source == Source::Coordinator || batch.header.listing.is_some();
            // A batch that nobody approved leaves no trace, but for what it has learnt of tasks that were.
            let is_news = match index.contains_key(&name) {
                true => task.phase.is_success() || task.phase.is_settled() && batch.header.recalled,
                false => task.phase.is_success() && (batch.approved_by().is_some() || task.vouched),
            };
            if !task.replaced {
                held.insert(name.clone());
                newest.extend((task.approved || is_news).then_some((name, task)));
            }
        }
        let mut newest: Vec<_> = newest.into_iter().collect();
        newest.sort_by_key(|(_, task)| (order.get(&task.key), task.key));
        for (name, task) in newest {
            let mut record = Record {
                cleared: !order.contains_key(&task.key),
                ..self.record(task)
            };
            record.spend = spend.remove(&name).unwrap_or_default();
            match index.get(&name) {
                Some(at) => update(
                    &mut plan.tasks[*at],
                    record,
                    task,
                    &state.batch_of(task).header,
                ),
                None => {
                    index.insert(name, plan.tasks.len());
                    plan.tasks.push(record);
                }
            }
        }
        for record in plan
            .tasks
            .iter_mut()
            .filter(|it| it.journal == self.journal && !held.contains(&it.name()))
        {
            record.cleared = true;
            if !record.is_settled() {
                record.enter(Status::Cancelled, None, Some("It was withdrawn.".into()));
            }
        }
        plan.instruct(
            state
                .instructions
                .iter()
                .map(|instruction| self.secrets.redact(instruction)),
        );
        if coordinated && !is_default(&state.ledger.thread) {
            merge_spend(
                &mut plan.coordinator,
                &[(self.journal, state.ledger.thread)].into(),
            );
        }
    }

    pub fn record(&self, task: &Task) -> Record {
        let (state, header) = (self.state, &self.state.batch_of(task).header);
        let (status, reason) = state.status(task);
        let request = state.request_of(task.key);
        let finished = matches!(
            task.phase,
            Phase::Queued(Next::Check)
                | Phase::Checking
                | Phase::Landing
                | Phase::Obstructed { .. }
        ) || request.is_some_and(|request| {
            matches!(
                request.ask,
                Ask::Scope(_) | Ask::Unchecked | Ask::Hold | Ask::Review | Ask::Signing
            )
        });
        let doubted = request.and_then(|request| {
            if let Ask::Squashed(commit) = &request.ask {
                Some(commit)
            } else {
                None
            }
        });
        let latest = |command: &str| {
            let run = task
                .evidence
                .iter()
                .rev()
                .find(|run| run.command == command)?;
            Some(Evidence {
                command: command.into(),
                passed: run.passed,
                outcome: run.outcome(),
            })
        };
        let files: Vec<_> = task
            .changes()
            .map(|change| change.path.clone())
            .take(MOST_FILES + 1)
            .collect();
        let work = task.work.as_ref().filter(|_| !task.phase.is_success());
        let mut record = Record {
            state: status,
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
            row: task.spec.row.clone(),
            list: task.spec.list.clone(),
            wording: task.spec.wording.clone(),
            commit: task.phase.commit().or(doubted).cloned(),
            vouched: task.vouched.then(|| header.base.clone()),
            files: if files.len() > MOST_FILES {
                Vec::new()
            } else {
                files
            },
            evidence: state.checks(task).into_iter().filter_map(latest).collect(),
            profile: if task.attempts.is_empty() && task.work.is_none() {
                ""
            } else {
                task.profile()
            }
            .into(),
            answer: task
                .report
                .clone()
                .filter(|_| task.phase == Phase::Answered),
            reason: reason.map(|reason| {
                text::clip(&self.secrets.redact(&text::plain(&reason)), REASON_BYTES)
            }),
            handoff: task.handoff.clone(),
            work: work.map(|work| Unlanded {
                commit: work.commit.clone(),
                finished,
                carried: false,
            }),
            ..Record::default()
        };
        // A person has widened it.
        if task.scope.entries().len() > record.packet.write.len() {
            record.packet.write = task.scope.entries().iter().collect();
        }
        record.next = self.step(task, &record);
        self.redacted(record)
    }

    fn redacted(&self, record: Record) -> Record {
        let mut value = serde_json::json!(record);
        // A source that is an object holds a file's name.
        let exact = UNREDACTED.map(|place| {
            value
                .pointer_mut(place)
                .filter(|it| !it.is_object())
                .map(Value::take)
        });
        self.secrets.redact_json(&mut value);
        for (place, exact) in UNREDACTED.into_iter().zip(exact) {
            value
                .pointer_mut(place)
                .into_iter()
                .zip(exact)
                .for_each(|(field, exact)| *field = exact);
        }
        serde_json::from_value(value).unwrap_or(record)
    }

    /// A request's id means nothing on another clone, so commands name the task.
    fn step(&self, task: &Task, record: &Record) -> Option<Step> {
        if matches!(task.phase, Phase::Landed { .. } | Phase::Answered) {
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
                    _ => record.command("approve", &ask.choice_flag()),
                };
                (
                    Some(format!("Answer its {} request.", ask.kind())),
                    Some(command),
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

fn update(known: &mut Record, mut new: Record, task: &Task, header: &Header) {
    // What this journal has only been told of, it knows less of than the record does.
    let is_hearsay = task.attempts.is_empty() && task.evidence.is_empty();
    if is_hearsay && new.is_settled() && new.state == known.state && !task.vouched {
        known.cleared |= new.cleared;
        known.handoff = if is_default(&new.handoff) {
            known.handoff.clone()
        } else {
            new.handoff
        };
        return;
    }
    if is_hearsay {
        (new.base, new.profile) = (known.base.clone(), known.profile.clone());
        (new.files, new.evidence) = (known.files.clone(), known.evidence.clone());
    }
    if let (Some(work), Some(old)) = (&mut new.work, &known.work) {
        work.carried = old.carried && old.commit == work.commit;
    }
    let is_own = known.journal == new.journal;
    // It would have been run even by a clone that knew the answer.
    let is_wanted = task.added > known.since && (header.again || known.cleared && !header.recalled);
    let repeats =
        known.state == Status::Answered && new.state != Status::Answered && (is_own || is_wanted);
    new.repeats = if repeats { known.since } else { known.repeats };
    // A journal's own word replaces what it said before, even if the clock has been set back.
    if is_own || new.settles(known) || new.since >= known.since && !known.settles(&new) {
        new.written = known.written;
        std::mem::swap(known, &mut new);
    }
    merge_spend(&mut known.spend, &new.spend);
}
