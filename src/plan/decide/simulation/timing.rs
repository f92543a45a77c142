//! The rules against a clock, on hosts that never fail: how long a batch takes, and what holds it up.

use std::time::{Duration, Instant};

use super::hosts::offer;
use super::*;
use crate::plan::hosts::HostState;
use crate::plan::probes::Probed;

const CHECK: &str = "check";
/// What the engine's own steps are assumed to take, in milliseconds. docs/performance.md gives them too.
const BUILD_MS: u64 = 40;
const LAND_MS: u64 = 100;

#[derive(Clone, Copy)]
struct Scene {
    hosts: usize,
    slots: usize,
    tasks: usize,
    /// One in this many is red. 0 for none.
    red_every: usize,
    check_ms: u64,
    has_probes: bool,
}

struct Timed {
    scene: Scene,
    state: State,
    now: u64,
    /// Each with the time at which it ends.
    jobs: BTreeMap<TaskKey, (Job, u64)>,
    probes: BTreeMap<TaskKey, Probe>,
    probe_ends: BTreeMap<TaskKey, u64>,
    /// Whether each commit that was built holds a red slice.
    is_tainted: Vec<bool>,
    /// Real time, spent in the rules.
    thinking: Duration,
}

impl Timed {
    fn run(scene: Scene) -> Self {
        let mut timed = Self {
            scene,
            state: State::default(),
            now: 0,
            jobs: BTreeMap::new(),
            probes: BTreeMap::new(),
            probe_ends: BTreeMap::new(),
            is_tainted: vec![false],
            thinking: Duration::ZERO,
        };
        timed.propose();
        while timed.finish_next() {}
        let tasks = timed.state.tasks.values();
        assert!(
            tasks
                .into_iter()
                .all(|task| task.phase.is_success() != timed.is_red(task.key))
        );
        timed
    }

    fn is_red(&self, task: TaskKey) -> bool {
        task.0.checked_rem(self.scene.red_every as u64) == Some(2)
    }

    fn propose(&mut self) {
        let Scene { hosts, slots, .. } = self.scene;
        let offers: Vec<_> = (0..hosts)
            .map(|n| offer(&format!("h{n}"), slots, slots))
            .collect();
        for host in offers.clone() {
            let state = HostState::Up {
                is_warm: true,
                is_short_of_memory: false,
            };
            self.give(Input::Host {
                key: host.key,
                name: host.name,
                state,
            });
        }
        let entry = |n| Entry {
            spec: Spec {
                packet: Packet {
                    id: format!("t{n}"),
                    write: [format!("{n}/")].into_iter().collect(),
                    ..Packet::default()
                },
                checks: vec![CHECK.into()],
                ..Spec::default()
            },
            ..Entry::default()
        };
        let proposal = Proposal {
            header: Header {
                branch: "main".into(),
                base: Oid("0".into()),
                ..Header::default()
            },
            settings: BatchSettings {
                workers: hosts * slots,
                check_slots: hosts * slots,
                hosts: offers,
                ..BatchSettings::default()
            },
            entries: (0..self.scene.tasks).map(entry).collect(),
            ..Proposal::default()
        };
        self.give(Input::Propose(By::Yes, Box::new(proposal)));
    }

    fn give(&mut self, input: Input) {
        let now = Now {
            ms: self.now,
            date: "2030-01-01".into(),
        };
        let began = Instant::now();
        decide(&mut self.state, input, &now).reply.unwrap();
        let wanted = self.state.wanted();
        let mut probes = BTreeMap::new();
        if self.scene.has_probes {
            probes = self.state.wanted_probes(&wanted, &self.probes);
        }
        self.thinking += began.elapsed();

        self.jobs
            .retain(|key, (job, _)| wanted.get(key).is_some_and(|it| it.is(job)));
        for (key, job) in wanted {
            let length = match job {
                Job::Build { .. } => BUILD_MS,
                Job::Land { .. } => LAND_MS,
                Job::Work { .. } => 0,
                _ => self.scene.check_ms,
            };
            self.jobs.entry(key).or_insert((job, self.now + length));
        }
        self.probe_ends
            .retain(|key, _| probes.get(key) == self.probes.get(key) && probes.contains_key(key));
        for key in probes.keys() {
            self.probe_ends
                .entry(*key)
                .or_insert(self.now + BUILD_MS + self.scene.check_ms);
        }
        self.probes = probes;
    }

    /// False if nothing is running.
    fn finish_next(&mut self) -> bool {
        let jobs = self.jobs.iter().map(|(key, (_, end))| (*end, false, *key));
        let probes = self.probe_ends.iter().map(|(key, end)| (*end, true, *key));
        let Some((end, is_probe, key)) = jobs.chain(probes).min() else {
            return false;
        };
        self.now = end;
        let outcome = if is_probe {
            let probe = self.probes.remove(&key).unwrap();
            let red = self.is_red(key).then(|| CHECK.to_owned());
            JobOutcome::Probed {
                passed_in_company: Vec::from_iter(red.is_none().then(|| CHECK.into())),
                probed: Probed {
                    work: probe.work,
                    host: probe.host,
                    red,
                },
            }
        } else {
            let (job, _) = self.jobs.remove(&key).unwrap();
            if let Job::Land { .. } = job {
                let landing = self.state.landing_on("main");
                let slices = landing.map(|task| (task.key, task.slice().unwrap().1.clone()));
                for (task, commit) in slices.collect::<Vec<_>>() {
                    self.give(Input::Done(
                        task,
                        JobOutcome::Landing(Landing::Landed(commit)),
                    ));
                }
                return true;
            }
            self.outcome(key, job)
        };
        self.give(Input::Done(key, outcome));
        true
    }

    fn outcome(&mut self, key: TaskKey, job: Job) -> JobOutcome {
        let is_tainted = |commit: &Oid| self.is_tainted[commit.0.parse::<usize>().unwrap()];
        match job {
            Job::Work { turn, .. } => {
                let worked = Worked {
                    turn,
                    outcome: Outcome::Done(String::new()),
                    profile: "run".into(),
                    ignored: Vec::new(),
                };
                let change = Change {
                    path: format!("{}f", self.state.tasks[&key].spec.packet.write[0]),
                    kind: ChangeKind::Added,
                };
                let work = Work {
                    base: Oid("0".into()),
                    commit: Oid(format!("work {key}")),
                    changes: vec![change],
                    flags: Vec::new(),
                };
                JobOutcome::Worked(worked, Left::Work(work))
            }
            Job::Build {
                work, parent, host, ..
            } => {
                let commit = Oid(self.is_tainted.len().to_string());
                self.is_tainted
                    .push(is_tainted(&parent) || self.is_red(key));
                let built = Ok(Built {
                    commit,
                    host,
                    ..Built::default()
                });
                JobOutcome::Built {
                    work,
                    parent,
                    built,
                }
            }
            Job::Check {
                commit,
                host,
                alone,
                ..
            } => JobOutcome::Checked {
                checked: verdict(&commit, host, is_tainted(&commit), alone),
                commit,
            },
            Job::CheckParent {
                commit,
                parent,
                host,
                ..
            } => JobOutcome::ParentChecked {
                checked: verdict(&parent, host, is_tainted(&parent), true),
                commit,
                parent,
            },
            other => panic!("{other:?} has no place here"),
        }
    }

    fn checks(&self) -> f64 {
        self.now as f64 / self.scene.check_ms as f64
    }
}

fn verdict(commit: &Oid, host: HostName, is_red: bool, was_alone: bool) -> Checked {
    let run = check_run(CHECK, commit, &host, is_red);
    let fault = Fault::Red {
        command: CHECK.into(),
        how: "failed".into(),
        lines: String::new(),
        already: false,
    };
    Checked {
        runs: vec![run],
        fault: is_red.then_some(fault),
        doubts: Doubts {
            crowded: is_red && !was_alone,
            among_its_like: true,
            ..Doubts::default()
        },
        passed_in_company: Vec::from_iter((!is_red && !was_alone).then(|| CHECK.into())),
        host,
        ..Checked::default()
    }
}

#[test]
fn with_spare_slots_four_red_slices_are_found_together() {
    let scene = Scene {
        hosts: 4,
        slots: 16,
        tasks: 16,
        red_every: 4,
        check_ms: 60_000,
        has_probes: true,
    };
    let rounds = |scene| Timed::run(scene).checks().round();
    assert_eq!(
        rounds(Scene {
            red_every: 0,
            ..scene
        }),
        1.0
    );
    assert_eq!(rounds(scene), 2.0);
    assert!(
        rounds(Scene {
            has_probes: false,
            ..scene
        }) >= 5.0
    );
}

#[test]
#[ignore = "an estimate"]
fn a_thousand_slots() {
    for (tasks, red_every, check_ms) in [(1_000, 0, 300_000), (1_000, 0, 5_000), (500, 50, 300_000)]
    {
        let timed = Timed::run(Scene {
            hosts: 40,
            slots: 25,
            tasks,
            red_every,
            check_ms,
            has_probes: true,
        });
        println!(
            "{tasks} slices, {} red, a check of {} s: {} s ({:.1} checks), and {:.1} s in the rules",
            tasks.checked_div(red_every).unwrap_or(0),
            check_ms / 1_000,
            timed.now / 1_000,
            timed.checks(),
            timed.thinking.as_secs_f64()
        );
    }
}
