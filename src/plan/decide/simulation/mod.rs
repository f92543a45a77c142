//! The rules against a made-up world, in which jobs end in any order, people interfere and the engine is killed.

mod hosts;
mod jobs;
mod people;
mod properties;
mod timing;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::plan::batch::{Header, Source};
use crate::plan::flag::{Concern, Flag};
use crate::plan::gate::{CONFIG_FILE, Change, ChangeKind};
use crate::plan::hosts::HostName;
use crate::plan::id::Oid;
use crate::plan::money::{Money, Tokens, Usage};
use crate::plan::outcome::{Outcome, Payer, Verdict};
use crate::plan::packet::{Kind, Packet};
use crate::plan::probes::Probe;
use crate::plan::queue::Job;
use crate::plan::scope::Scope;
use crate::plan::settings::{BatchSettings, Budget, CheckRule, Limit, Role, Rung, Widen};
use crate::plan::slice::{Built, CheckRun, Doubts, Fault, MachineFault, Reuse};
use crate::plan::task::{Review, Spec, Work};

const SCOPES: [&str; 6] = ["a/", "a/x", "b/", "B/y", "c/*.rs", "d"];

/// A check of the config that only slices in `a/` must pass.
const PATH_CHECK: &str = "check a";

#[derive(Clone, Default)]
struct World {
    rng: Rng,
    now: u64,
    state: State,
    /// What a reader of the journal would have.
    replayed: State,
    settings: BatchSettings,
    entries: Vec<Entry>,
    /// Nothing goes wrong, and nobody interferes.
    calm: bool,
    /// It was not always calm.
    was_troubled: bool,
    journal: Journal,
    /// Every check is red on every commit, for as long as it is not calm.
    is_branch_red: bool,
    events: usize,
    /// Each with whether it has been cancelled.
    running: BTreeMap<TaskKey, (Job, bool)>,
    probes: BTreeMap<TaskKey, Probe>,
    tip: Oid,
    commits: u64,
    /// The host that each commit's trailers name.
    named_hosts: BTreeMap<Oid, HostName>,
    /// Each commit, with a check that has passed on it and where, or failed.
    green: BTreeSet<(Oid, String, HostName)>,
    red: BTreeSet<(Oid, String)>,
    /// The checks that each commit's trailers call red.
    marked_red: BTreeMap<Oid, Vec<String>>,
    /// The tasks for which a person has typed `land`.
    waived: BTreeSet<TaskKey>,
    /// The ids of the tasks that a person has accepted with no change.
    accepted: BTreeSet<String>,
    amended: BTreeSet<String>,
    superseded: BTreeSet<String>,
    /// The rarer things that have happened.
    seen: BTreeSet<&'static str>,
    released: BTreeSet<TaskKey>,
    /// The flags of each commit that was built.
    flagged: BTreeMap<Oid, Vec<Flag>>,
    /// The text of each request that a person has answered with `widen`.
    widened: String,
    landed: BTreeMap<String, Oid>,
    check_runs: usize,
    parent_runs: usize,
    /// The tasks that the coordinator has had a note of.
    told: BTreeSet<String>,
    /// Every check is red on a commit that holds one of these tasks.
    bad: BTreeSet<String>,
    /// Those commits.
    tainted: BTreeSet<Oid>,
    /// The checks of these tasks are red on any tree but a clean one.
    stale: BTreeSet<String>,
    /// The most slices that one move of the branch has landed.
    most_together: usize,
}

fn check_run(command: &str, commit: &Oid, host: &HostName, is_red: bool) -> CheckRun {
    CheckRun {
        command: command.into(),
        commit: commit.clone(),
        status: Some(is_red.into()),
        passed: !is_red,
        millis: 0,
        flaky: false,
        log: String::new(),
        host: host.clone(),
    }
}

/// It is printed if a test fails.
#[derive(Clone, Default)]
struct Journal {
    seed: u64,
    events: Vec<Event>,
}

impl Drop for Journal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("The journal of seed {}:", self.seed);
            for event in &self.events {
                println!("{}", serde_json::json!(event));
            }
        }
    }
}

impl World {
    fn new(seed: u64, calm: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let hold = !calm && rng.u8(..8) == 0;
        let mut settings = BatchSettings {
            workers: rng.usize(1..6),
            check_slots: rng.usize(1..4),
            hold,
            ..BatchSettings::default()
        };
        if !calm && rng.bool() {
            settings.approval.widen = Widen::Free;
        }
        if !calm && rng.bool() {
            settings.verify.push(PATH_CHECK.into());
            settings.check_rules.push(CheckRule {
                run: PATH_CHECK.into(),
                paths: Scope::parse(["a/"]).ok(),
                lock: None,
            });
        }
        let entry = |n: usize, rng: &mut Rng| {
            let has_check = calm || rng.u8(..6) > 0;
            let is_own_check = rng.bool();
            let packet = Packet {
                id: format!("t{n}"),
                goal: "Work".into(),
                write: [SCOPES[rng.usize(..SCOPES.len())]].into_iter().collect(),
                after: (0..n)
                    .filter(|_| rng.u8(..6) == 0)
                    .map(|need| format!("t{need}"))
                    .collect(),
                verify: (has_check && is_own_check)
                    .then_some("check")
                    .into_iter()
                    .collect(),
                ..Packet::default()
            };
            let ladder = (0..rng.usize(..3))
                .map(|n| Rung {
                    profile: format!("p{n}"),
                    fix_rounds: 3,
                })
                .collect();
            let reviewer = (rng.u8(..4) == 0).then(|| "reviewer".into());
            Entry {
                spec: Spec {
                    hash: packet.hash(),
                    checks: (has_check && !is_own_check)
                        .then(|| "check".into())
                        .into_iter()
                        .collect(),
                    packet,
                    ladder,
                    reviewer,
                    ..Spec::default()
                },
                ..Entry::default()
            }
        };
        let mut entries: Vec<_> = (0..rng.usize(1..10)).map(|n| entry(n, &mut rng)).collect();
        rng.shuffle(&mut entries);
        Self {
            journal: Journal {
                seed,
                events: Vec::new(),
            },
            is_branch_red: seed.is_multiple_of(6),
            rng,
            settings,
            entries,
            calm,
            was_troubled: !calm,
            tip: Oid("0".into()),
            ..Self::default()
        }
    }

    fn offer(&self) -> ContextOffer {
        ContextOffer::of(self.settings.clone())
    }

    fn wake_coordinator(&mut self) {
        while let Some(batch) = self.state.wakes().first() {
            let state = &self.state;
            let branch = state.batches[batch].header.branch.clone();
            let was_asked = state.unnoted().any(|task| {
                state.branch_of(task) == branch
                    && state
                        .batch_of(task)
                        .approved_by()
                        .is_some_and(By::is_person)
            });
            let Ok(Reply::Turn(turn)) = self.decide(Input::BeginTurn {
                by: By::Yes,
                cause: TurnCause::Wake,
                branch,
            }) else {
                panic!("no turn began");
            };
            assert!(!turn.notes.is_empty(), "it was woken for nothing");
            assert!(
                !was_asked || turn.by != By::Yes,
                "--yes covered what follows from a person's batch"
            );
            self.told.extend(
                turn.notes
                    .split("\n\n")
                    .filter_map(|note| Some(note.split_once(' ')?.0.to_owned())),
            );
        }
    }

    fn give(&mut self, input: Input) -> Result<Reply> {
        let reply = self.decide(input);
        self.wake_coordinator();
        self.reconcile();
        reply
    }

    fn decide(&mut self, input: Input) -> Result<Reply> {
        self.now += 1;
        let now = Now {
            ms: self.now,
            date: "2030-01-01".into(),
        };
        let before = self.state.clone();
        let mut unindexed = self.state.clone();
        unindexed.session.waiting = None;
        let expected = decide(&mut unindexed, input.clone(), &now).events;
        let decision = decide(&mut self.state, input, &now);
        assert_eq!(
            decision.events, expected,
            "the index of waiting tasks changed a decision"
        );
        let stored: Vec<Event> =
            serde_json::from_str(&serde_json::to_string(&decision.events).unwrap()).unwrap();
        stored
            .iter()
            .for_each(|event| self.replayed.apply(event, self.now).unwrap());
        self.journal.events.extend(stored);
        assert_eq!(self.replayed, self.state, "replay differs");
        assert!(self.state.is_sound(), "its journal would not load");

        let running: Vec<_> = self
            .state
            .tasks
            .values()
            .filter(|task| task.phase.is_running())
            .collect();
        for (at, task) in running.iter().enumerate() {
            assert!(
                running[..at]
                    .iter()
                    .all(|other| !other.scope.overlaps(&task.scope)),
                "running scopes overlap"
            );
            assert!(task.approved, "it started unseen");
            let needs = task.spec.packet.after.iter();
            let is_reordered = before.tasks.get(&task.key).is_some_and(|was| was.reordered);
            assert!(
                self.amended.contains(task.id()) && !is_reordered
                    || needs.clone().all(|need| self.is_done(need)),
                "it started before {needs:?}"
            );
        }
        assert!(
            running
                .iter()
                .filter(|task| task.phase == Phase::Working)
                .count()
                <= self.settings.workers
        );
        for event in &decision.events {
            self.events += usize::from(!matches!(event, Event::Decided { .. }));
            self.watch(&before, event);
        }
        decision.reply
    }

    fn is_done(&self, id: &str) -> bool {
        self.landed.contains_key(id) || self.accepted.contains(id)
    }

    fn watch(&mut self, before: &State, event: &Event) {
        match event {
            Event::Widened {
                task,
                paths,
                freely: true,
                ..
            } => {
                assert!(self.settings.widens_freely(), "it was widened unasked");
                assert!(
                    !paths.contains(&CONFIG_FILE.into()),
                    "it got a protected file"
                );
                let wanted = Scope::of_paths(paths);
                let held = |state: &State, key: &TaskKey| {
                    state.open.contains(key) && state.tasks[key].scope.overlaps(&wanted)
                };
                let mut others = before.open.iter().filter(|key| *key != task);
                assert!(
                    others.all(|key| !held(before, key)
                        || !held(&self.state, key)
                        || self.state.tasks[key].spec.replaces == Some(*task)),
                    "it got a path that an open task holds"
                );
                self.seen.insert("widened freely");
            }
            Event::Revised { reordered, .. } => {
                self.seen
                    .insert(if *reordered { "reordered" } else { "amended" });
            }
            Event::Superseded { task, by } => {
                let old = self
                    .state
                    .tasks
                    .get(task)
                    .unwrap_or_else(|| &before.tasks[task]);
                if by.iter().any(|new| self.state.tasks[new].id() == old.id()) {
                    self.seen.insert("amended on a card");
                } else {
                    self.superseded.insert(old.id().into());
                    self.seen
                        .insert(if by.len() > 1 { "split" } else { "replaced" });
                }
            }
            Event::Inherited { .. } => {
                self.seen.insert("inherited");
            }
            Event::Warned { warning, .. } if warning.contains("and green on") => {
                self.seen.insert("hosts disagreed");
            }
            Event::RunAlone { .. } => {
                self.seen.insert("interference");
            }
            _ => {}
        }
    }

    fn reconcile(&mut self) {
        let wanted = self.state.wanted();
        let checks = wanted
            .values()
            .filter(|job| matches!(job, Job::Check { .. } | Job::CheckParent { .. }));
        self.probes = self.state.wanted_probes(&wanted, &self.probes);
        assert!(checks.count() + self.probes.len() <= self.settings.check_slots);
        self.assert_placed_well(&wanted);
        self.running.iter_mut().for_each(|(key, (job, stale))| {
            *stale |= !wanted.get(key).is_some_and(|current| current.is(job))
        });
        wanted
            .into_iter()
            .for_each(|(key, job)| _ = self.running.entry(key).or_insert((job, false)));
    }

    fn proposal(&self, entries: Vec<Entry>) -> Proposal {
        Proposal {
            header: Header {
                branch: "main".into(),
                base: self.tip.clone(),
                source: Source::Coordinator,
                ..Header::default()
            },
            settings: self.settings.clone(),
            entries,
            read_at: self.now + 1,
            ..Proposal::default()
        }
    }

    fn propose(&mut self) {
        let git_status = |entry: &Entry| {
            self.landed
                .get(&entry.spec.packet.id)
                .cloned()
                .map_or(GitStatus::Open, GitStatus::Landed)
        };
        let entries = self.entries.iter().map(|entry| Entry {
            git_status: git_status(entry),
            ..entry.clone()
        });
        let proposal = self.proposal(entries.collect());
        let by = if self.calm || self.rng.bool() {
            By::Yes
        } else {
            By::Cli
        };
        self.give(Input::Propose(by, Box::new(proposal))).unwrap();
    }

    fn commit(&mut self) -> Oid {
        self.commits += 1;
        Oid(self.commits.to_string())
    }

    fn trouble(&mut self, one_in: u8) -> bool {
        !self.calm && self.rng.u8(..one_in) == 0
    }

    /// A landing that was under way may or may not have moved the branch.
    fn kill(&mut self) {
        let jobs = std::mem::take(&mut self.running);
        self.give(Input::Halt).unwrap();
        if jobs
            .values()
            .any(|(job, _)| matches!(job, Job::Land { .. }))
            && self.rng.bool()
        {
            for (task, landing) in self
                .move_branch()
                .into_iter()
                .filter(|(_, landing)| matches!(landing, Landing::Landed(_)))
            {
                self.give(Input::Done(task, JobOutcome::Landing(landing)))
                    .unwrap();
            }
        }
        self.give(Input::Restart).unwrap();
        self.state.session = Default::default();
        if self.trouble(6) {
            self.propose();
        }
        // A command may carry on a stopped batch before anyone resumes it.
        if self.trouble(6) && self.now < 2_000 {
            self.interfere();
        }
        self.resume();
    }

    fn resume(&mut self) {
        self.give(Input::Resume {
            by: By::Yes,
            budget: None,
            offer: self.offer(),
        })
        .unwrap();
    }

    fn take_steps(&mut self, steps: usize, kills: u8) {
        for step in 0..steps {
            if self.step_hosts(step < 200) {
                continue;
            } else if step < 100 && self.trouble(4) {
                self.interfere();
            } else if step < 100 && self.is_branch_red && self.trouble(4) {
                self.land_red(By::Cli, TaskKey::default());
            } else if !self.running.is_empty() {
                self.finish_job();
            } else if self.state.paused {
                self.resume();
            } else if !self.state.requests.is_empty() {
                self.answer(By::Cli);
            } else {
                break;
            }
            if self.rng.u8(..100) < kills {
                self.kill();
            }
        }
    }

    /// `kills` is how many events in a hundred are followed by a restart.
    fn run(&mut self, kills: u8) {
        self.propose();
        self.take_steps(5_000, kills);
        // A batch whose card was declined on resuming stays stopped until it is resumed.
        while self
            .state
            .open_tasks()
            .any(|task| !self.state.batch_of(task).is_live())
        {
            self.resume();
            loop {
                if self.step_hosts(false) {
                    continue;
                } else if !self.running.is_empty() {
                    self.finish_job()
                } else if !self.state.requests.is_empty() {
                    self.answer(By::Cli)
                } else {
                    break;
                }
            }
        }
        for task in self.state.tasks.values().filter(|task| !task.replaced) {
            let is_blocked = matches!(task.phase, Phase::Blocked { on } if !self.state.tasks[&on].phase.is_success());
            assert!(
                task.phase.is_settled() || is_blocked,
                "{} is stuck in {:?}",
                task.id(),
                task.phase
            );
            assert!(
                !task.phase.is_success() || self.is_done(task.id()),
                "it is falsely done"
            );
        }
    }
}
