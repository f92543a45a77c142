//! The rules against a made-up world, in which jobs end in any order, people interfere and the engine is killed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use proptest::prelude::*;

use super::*;
use crate::plan::batch::{Header, Source};
use crate::plan::flag::{Concern, Flag};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::plan::money::Tokens;
use crate::plan::money::{Money, Usage};
use crate::plan::outcome::Payer;
use crate::plan::outcome::{Outcome, Verdict};
use crate::plan::packet::{Kind, Packet};
use crate::plan::queue::Job;
use crate::plan::settings::Limit;
use crate::plan::settings::{BatchSettings, Budget, Role, Rung};
use crate::plan::slice::{CheckRun, Fault, Reuse, Stage};
use crate::plan::task::{Review, Spec, Work};

const SCOPES: [&str; 6] = ["a/", "a/x", "b/", "B/y", "c/*.rs", "d"];

#[derive(Default)]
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
    /// Each with whether it has been cancelled.
    running: BTreeMap<TaskKey, (Job, bool)>,
    tip: Oid,
    commits: u64,
    green: BTreeSet<Oid>,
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

impl World {
    fn new(seed: u64, calm: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let hold = !calm && rng.u8(..8) == 0;
        let settings = BatchSettings {
            workers: rng.usize(1..6),
            check_slots: rng.usize(1..4),
            hold,
            ..BatchSettings::default()
        };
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
            rng,
            settings,
            entries,
            calm,
            tip: Oid("0".into()),
            ..Self::default()
        }
    }

    fn offer(&self) -> ContextOffer {
        ContextOffer::of(self.settings.clone())
    }

    fn wake_coordinator(&mut self) {
        while !self.state.wakes().is_empty() {
            let state = &self.state;
            let was_asked = state.unnoted().any(|task| {
                state
                    .batch_of(task)
                    .approved_by()
                    .is_some_and(By::is_person)
            });
            let Ok(Reply::Turn(turn)) = self.decide(Input::BeginTurn {
                by: By::Yes,
                cause: TurnCause::Wake,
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
            assert!(
                needs.clone().all(|need| self.landed.contains_key(need)),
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
        decision.reply
    }

    fn reconcile(&mut self) {
        let wanted = self.state.wanted();
        let checks = wanted
            .values()
            .filter(|job| matches!(job, Job::Check { .. } | Job::CheckParent { .. }));
        assert!(checks.count() <= self.settings.check_slots);
        self.running.iter_mut().for_each(|(key, (job, stale))| {
            *stale |= !wanted.get(key).is_some_and(|current| current.is(job))
        });
        wanted
            .into_iter()
            .for_each(|(key, job)| _ = self.running.entry(key).or_insert((job, false)));
    }

    fn propose(&mut self) {
        let git_status = |entry: &Entry| {
            self.landed
                .get(&entry.spec.packet.id)
                .cloned()
                .map_or(GitStatus::Open, GitStatus::Landed)
        };
        let proposal = Proposal {
            header: Header {
                branch: "main".into(),
                base: self.tip.clone(),
                source: Source::Coordinator,
                ..Header::default()
            },
            settings: self.settings.clone(),
            entries: self
                .entries
                .iter()
                .map(|entry| Entry {
                    git_status: git_status(entry),
                    ..entry.clone()
                })
                .collect(),
            read_at: self.now + 1,
            ..Proposal::default()
        };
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

    /// No two are alike, so the word for one can't stand for another.
    fn flags(&mut self, path: &str) -> Vec<Flag> {
        if !self.trouble(8) {
            return Vec::new();
        }
        let concern = Concern::Copy {
            of: self.commit().0,
        };
        vec![Flag {
            path: path.into(),
            concern,
        }]
    }

    fn work(&mut self, task: &Task) -> Option<Work> {
        let own = task.spec.packet.write[0]
            .replace('*', "m")
            .trim_end_matches('/')
            .to_owned()
            + "/f";
        let path = if self.trouble(8) {
            SCOPES[self.rng.usize(..2) * 2].to_owned() + "stray"
        } else {
            own.replace(".rs/f", ".rs")
        };
        let flags = self.flags(&path);
        let changes = vec![Change {
            path,
            kind: ChangeKind::Added,
        }];
        Some(Work {
            base: self.tip.clone(),
            commit: self.commit(),
            changes,
            flags,
        })
        .filter(|_| !self.trouble(12))
    }

    fn land(&mut self, task: &Task, commit: Oid) -> Landing {
        if task.candidate.as_ref().unwrap().parent != self.tip {
            return Landing::Moved(self.tip.clone());
        } else if self.trouble(10) {
            return Landing::Obstructed("edits".into());
        }
        assert_eq!(task.phase, Phase::Landing);
        let is_checked = !task.spec.packet.verify.is_empty() || !task.spec.checks.is_empty();
        assert!(
            !is_checked || self.green.contains(&commit),
            "it landed on a tree that was not checked"
        );
        assert!(
            is_checked && !self.settings.hold || self.released.contains(&task.key),
            "it landed without a person"
        );
        assert!(
            task.changes()
                .all(|change| task.scope.contains(&change.path)),
            "a stray landed"
        );
        assert!(
            self.flagged[&commit]
                .iter()
                .all(|flag| self.widened.contains(&flag.sentence())),
            "a flagged file landed unseen"
        );
        assert!(
            self.landed
                .insert(task.id().into(), commit.clone())
                .is_none(),
            "it landed twice"
        );
        self.tip = commit.clone();
        Landing::Landed(commit)
    }

    /// The move may take all the slices that are landing, or only the first.
    fn move_branch(&mut self) -> Vec<(TaskKey, Landing)> {
        let (mut landings, mut together) = (Vec::new(), true);
        for task in self.state.landing_on("main").cloned().collect::<Vec<_>>() {
            let landing = if together {
                self.land(&task, task.slice().unwrap().1.clone())
            } else {
                Landing::Behind
            };
            together &= matches!(landing, Landing::Landed(_));
            self.most_together = self
                .most_together
                .max(landings.len() + usize::from(together));
            together &= !self.trouble(4);
            landings.push((task.key, landing));
        }
        landings
    }

    fn finish_job(&mut self) {
        let Some(key) = self
            .rng
            .choice(self.running.keys().copied().collect::<Vec<_>>())
        else {
            return;
        };
        let ((job, stale), task) = (
            self.running.remove(&key).unwrap(),
            self.state.tasks[&key].clone(),
        );
        let red = || Fault::Red {
            command: "check".into(),
            how: "failed".into(),
            lines: String::new(),
            already: false,
        };
        let run = |commit: &Oid, is_red: bool| CheckRun {
            command: "check".into(),
            commit: commit.clone(),
            status: Some(is_red.into()),
            passed: !is_red,
            millis: 0,
            flaky: false,
            log: String::new(),
        };
        let done = match job {
            _ if !stale && self.trouble(60) => JobOutcome::Crashed("a panic".into()),
            Job::Work { turn } => {
                let troubles = [
                    Outcome::Asked,
                    Outcome::GaveUp,
                    Outcome::Stuck,
                    Outcome::Failed,
                ];
                let outcome = if self.trouble(5) {
                    troubles[self.rng.usize(..4)]
                } else {
                    Outcome::Done
                }("said".into());
                let outcome = if stale && self.rng.bool() {
                    Outcome::Stopped
                } else {
                    outcome
                };
                JobOutcome::Worked(
                    Worked {
                        ignored: Vec::new(),
                        turn,
                        outcome,
                        profile: task.profile().into(),
                    },
                    self.work(&task).map_or(Left::NoChange, Left::Work),
                )
            }
            Job::Build {
                parent,
                on_tip: true,
                ..
            } if parent != self.tip => {
                return drop(self.give(Input::Tip {
                    branch: "main".into(),
                    from: parent,
                    to: self.tip.clone(),
                }));
            }
            Job::Build { work, parent, .. } => {
                let faults = [
                    Fault::Conflict(vec!["lock".into()]),
                    Fault::Hook("no".into()),
                    Fault::Empty,
                    Fault::Unsigned("no".into()),
                    Fault::Message("no".into()),
                    Fault::Branch("no".into()),
                ];
                let mut flags = Vec::new();
                let stage = if self.trouble(8) {
                    Stage::Faulty(faults[self.rng.usize(..faults.len())].clone())
                } else {
                    let commit = self.commit();
                    if self.bad.contains(task.id()) || self.tainted.contains(&parent) {
                        self.tainted.insert(commit.clone());
                    }
                    flags.extend(task.work.iter().flat_map(|work| work.flags.clone()));
                    // A hook may add to it.
                    flags.extend(self.flags("hooked"));
                    flags.retain(|flag| !task.dropped.contains(&flag.path));
                    self.flagged.insert(commit.clone(), flags.clone());
                    Stage::Built(commit)
                };
                JobOutcome::Built {
                    work,
                    parent,
                    stage,
                    flags,
                    judge_changes: Vec::new(),
                }
            }
            Job::Check {
                commit,
                reds,
                clean,
            } => {
                let is_rerun = reds > 0;
                let is_stale = !clean && self.stale.contains(task.id());
                let is_red = self.tainted.contains(&commit)
                    || is_stale
                    || self.trouble(3)
                    || is_rerun && self.trouble(2);
                assert!(
                    !is_rerun
                        || !self.calm
                        || self.bad.contains(task.id())
                        || self.stale.contains(task.id()),
                    "a good slice was run again"
                );
                assert!(
                    reds <= (self.settings.check_retries as usize)
                        .max(self.stale.contains(task.id()).into()),
                    "it was run again too often"
                );
                if !is_red {
                    self.green.insert(commit.clone());
                }
                self.check_runs += 1;
                JobOutcome::Checked {
                    runs: vec![run(&commit, is_red)],
                    commit,
                    fault: is_red.then(red),
                    reuse: if is_stale {
                        Reuse::Named
                    } else {
                        Reuse::Nothing
                    },
                }
            }
            Job::CheckParent { commit, parent, .. } => {
                assert!(
                    task.spec.packet.verify.is_empty(),
                    "a task's own check was run without its change"
                );
                let is_red = self.trouble(3);
                self.parent_runs += 1;
                JobOutcome::ParentChecked {
                    commit,
                    runs: vec![run(&parent, is_red)],
                    fault: is_red.then(red),
                }
            }
            Job::Review { work } => {
                let verdict = if self.trouble(3) {
                    Verdict::RequestChanges
                } else {
                    Verdict::Approve
                };
                JobOutcome::Reviewed {
                    work,
                    review: Review {
                        verdict,
                        findings: String::new(),
                    },
                }
            }
            Job::Land { .. } => {
                for (task, landing) in self.move_branch() {
                    self.decide(Input::Done(task, JobOutcome::Landing(landing)))
                        .unwrap();
                }
                self.wake_coordinator();
                return self.reconcile();
            }
            Job::Await => JobOutcome::Unobstructed,
        };
        self.give(Input::Done(key, done)).unwrap();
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

    fn answer(&mut self, by: By) {
        let Some(request) = self.rng.choice(self.state.requests.clone()) else {
            return;
        };
        if self.rng.u8(..5) == 0 {
            return drop(self.give(Input::Reject(by, request.id)));
        }
        let choice = *self.rng.choice(request.ask.choices()).unwrap();
        if choice == "widen" && by.is_person() {
            self.widened += &request.text;
        }
        self.released
            .extend(request.task.filter(|_| choice == "land" && by.is_person()));
        let _ = self.give(Input::Approve(
            by,
            Answer {
                request: request.id,
                choice: Some(choice.into()),
                ..Answer::default()
            },
            self.offer(),
        ));
    }

    fn interfere(&mut self) {
        let id = format!("t{}", self.rng.usize(..self.entries.len()));
        // Now and then the key is of a task that is gone.
        let task = self
            .state
            .find(&id)
            .map_or(TaskKey::default(), |task| task.key);
        let task = if self.trouble(20) {
            TaskKey(u64::MAX)
        } else {
            task
        };
        let by = [By::Cli, By::Cli, By::Yes, By::Supervisor][self.rng.usize(..4)];
        let command = match self.rng.u8(..13) {
            0 | 1 => TaskCommand::Cancel,
            2 | 3 => TaskCommand::Retry(
                [Retry::Again, Retry::Checks, Retry::Escalate][self.rng.usize(..3)],
            ),
            4 => TaskCommand::Steer("Otherwise".into()),
            5 => TaskCommand::Discard,
            6 if self.rng.bool() => return self.resume(),
            6 => return drop(self.give(Input::Pause(by))),
            7 => return self.tip = self.commit(),
            8 => return self.propose(),
            9 => return drop(self.give(Input::Permit(task, "May I?".into()))),
            _ => return self.answer(by),
        };
        let is_known = self.state.tasks.contains_key(&task);
        let reply = self.give(Input::Command(by, task, command, self.offer()));
        assert!(
            is_known || reply.is_err(),
            "a task that is gone took a command"
        );
    }

    /// `kills` is how many events in a hundred are followed by a restart.
    fn run(&mut self, kills: u8) {
        self.propose();
        for step in 0..5_000 {
            if step < 100 && self.trouble(4) {
                self.interfere();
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
        // A batch whose card was declined on resuming stays stopped until it is resumed.
        while self
            .state
            .open_tasks()
            .any(|task| !self.state.batch_of(task).is_live())
        {
            self.resume();
            while !self.running.is_empty() || !self.state.requests.is_empty() {
                if self.running.is_empty() {
                    self.answer(By::Cli)
                } else {
                    self.finish_job()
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
                !task.phase.is_success() || self.landed.contains_key(task.id()),
                "it is falsely done"
            );
        }
    }
}

#[test]
fn the_promises_hold_whatever_fails_and_whenever_the_engine_is_killed() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let mut landed = 0;
    let mut together = 0;
    let mut parent_runs = 0;
    let mut told = 0;
    for seed in 0..seeds {
        for kills in [0, 10, 100] {
            let mut world = World::new(seed, false);
            let run = std::panic::AssertUnwindSafe(|| world.run(kills));
            assert!(
                std::panic::catch_unwind(run).is_ok(),
                "seed {seed}, {kills} kills in a hundred"
            );
            landed += world.landed.len();
            together = together.max(world.most_together);
            parent_runs += world.parent_runs;
            told += world.told.len();
        }
    }
    assert!(
        landed > seeds as usize && together > 1,
        "too little landed for this to show anything"
    );
    assert!(
        parent_runs > 0 && told > 0,
        "too little happened for this to show anything"
    );
}

#[test]
fn with_no_failure_each_slice_costs_one_check_run() {
    for seed in 0..100 {
        let mut world = World::new(seed, true);
        world.run(0);
        assert_eq!(
            (world.landed.len(), world.check_runs),
            (world.entries.len(), world.entries.len()),
            "seed {seed}"
        );
        assert_eq!(
            (world.told.len(), world.parent_runs),
            (world.entries.len(), 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_red_slice_costs_its_rerun_and_at_most_the_runs_that_were_stacked_on_it() {
    for seed in 0..200 {
        let mut world = World::new(seed, true);
        for (n, Entry { spec, .. }) in world.entries.iter_mut().enumerate() {
            (spec.packet.write, spec.packet.after) =
                ([format!("{n}/")].into_iter().collect(), Default::default());
            (spec.ladder, spec.reviewer) = Default::default();
            world
                .bad
                .extend((world.rng.u8(..3) == 0).then(|| spec.packet.id.clone()));
        }
        world.run(0);
        let (tasks, reds, slots) = (
            world.entries.len(),
            world.bad.len(),
            world.settings.check_slots,
        );
        assert!(
            world.landed.len() == tasks - reds
                && world.bad.iter().all(|id| !world.landed.contains_key(id))
        );
        assert!(
            world.check_runs <= tasks + reds * slots,
            "seed {seed}: {} runs",
            world.check_runs
        );
    }
}

#[test]
fn no_slice_is_blamed_for_stale_output_even_with_no_reruns_allowed() {
    for seed in 0..200 {
        let mut world = World::new(seed, true);
        world.settings.check_retries = world.rng.u32(..2);
        for Entry { spec, .. } in &mut world.entries {
            (spec.ladder, spec.reviewer) = Default::default();
            if world.rng.bool() {
                world.stale.insert(spec.packet.id.clone());
            }
        }
        world.run(0);
        assert_eq!(world.landed.len(), world.entries.len(), "seed {seed}");
    }
}

#[test]
fn a_message_allows_one_quick_task_and_a_wake_allows_none() {
    let mut world = World::new(0, true);
    let propose = |world: &mut World, id: &str| {
        let packet = Packet {
            id: id.into(),
            kind: Kind::Explore,
            ..Packet::default()
        };
        let entry = Entry {
            spec: Spec {
                packet,
                ..Spec::default()
            },
            ..Entry::default()
        };
        let proposal = Proposal {
            entries: vec![entry],
            settings: world.settings.clone(),
            ..Proposal::default()
        };
        world
            .give(Input::ProposeInTurn(By::Key, Box::new(proposal)))
            .unwrap();
        world.state.find(id).unwrap().approved
    };
    for (cause, is_allowed) in [
        (TurnCause::Wake, false),
        (TurnCause::UserMessage, true),
        (TurnCause::ScopeQuestion, false),
    ] {
        world.give(Input::BeginTurn { by: By::Key, cause }).unwrap();
        assert_eq!(
            propose(&mut world, &format!("{cause:?}-first")),
            is_allowed,
            "{cause:?}"
        );
        assert!(
            !propose(&mut world, &format!("{cause:?}-second")),
            "{cause:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::plan::seeded(200))]

    #[test]
    fn no_order_of_calls_passes_a_budget(
        limits in [(0..2_000u64, 0..2_000u64), (0..5_000, 0..5_000), (0..8_000, 0..8_000)],
        calls in prop::collection::vec((0..10u8, 0..6u64, 1..600u64, 1..600u64, 0..=100u64), 1..80),
    ) {
        let [task, batch, day] = limits.map(|(usd, tokens)| Limit { usd: Money(usd), tokens: Some(tokens) });
        let mut world = World::new(7, true);
        world.settings.budget = Budget { task, batch, day };
        world.propose();
        let usage = |cost, output| Usage::new(Tokens { output, ..Tokens::default() }, Some(Money(cost)));
        for (action, who, cost, tokens, share) in calls {
            let open = world.state.reservations.iter().nth(who as usize % 3).map(|(call, open)| (*call, open.clone()));
            match (action, open) {
                (0, _) => world.kill(),
                (1..5, Some((call, open))) => {
                    let usage = usage(open.worst.cost.0 * share / 100, open.worst.tokens.output * share / 100);
                    prop_assert_eq!(world.give(Input::Charge { call: Some(call), payer: open.payer, usage, day }), Ok(Reply::Nothing));
                }
                _ => {
                    let task = Some(TaskKey(who)).filter(|key| world.state.tasks.contains_key(key));
                    let payer = Payer { role: Role::Worker, profile: "p".into(), task };
                    world.give(Input::Reserve { payer, worst: usage(cost, tokens), day }).unwrap();
                }
            }
            let state = &world.state;
            let within = |used: Usage, limit: Limit| used.cost <= limit.usd && Some(used.tokens.total()) <= limit.tokens;
            prop_assert!(state.tasks.values().all(|own| within(own.usage, task)));
            prop_assert!(state.batches.values().all(|own| within(own.usage, batch)));
            prop_assert!(within(state.ledger.today, day));
        }
    }
}
