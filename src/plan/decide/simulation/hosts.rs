//! Worlds with several hosts, which come and go and run short of memory.

use super::*;
use crate::plan::hosts::{Duty, HostOffer, HostState, LOCAL, Load};
use crate::plan::probes::Probed;

const UP: HostState = HostState::Up {
    is_warm: true,
    is_short_of_memory: false,
};

pub(super) fn offer(name: &str, workers: usize, checks: usize) -> HostOffer {
    HostOffer {
        name: HostName(name.into()),
        key: name.into(),
        workers,
        checks,
    }
}

impl World {
    fn with_hosts(seed: u64, calm: bool) -> Self {
        let mut world = Self::new(seed, calm);
        let rng = &mut world.rng;
        let hosts = vec![
            offer(LOCAL, rng.usize(..2), rng.usize(..2)),
            offer("big", rng.usize(1..4), rng.usize(1..8)),
            offer("small", rng.usize(..2), rng.usize(1..3)),
        ];
        world.settings.workers = hosts.iter().map(|host| host.workers).sum();
        world.settings.check_slots = hosts.iter().map(|host| host.checks).sum();
        world.settings.hosts = hosts;
        for entry in &mut world.entries {
            if rng.u8(..5) == 0 {
                entry.spec.packet.host = Some("small".into());
            }
        }
        world
    }

    /// Its jobs end only once the rules know that it is down.
    fn set_host(&mut self, name: &str, state: HostState) {
        let is_lost = matches!(state, HostState::Down(_));
        let host = HostName(name.into());
        let is_there = |job: &Job| job.host() == Some(&host) && !matches!(job, Job::Build { .. });
        let mut lost = Vec::new();
        if is_lost {
            lost.extend(self.running.extract_if(.., |_, (job, _)| is_there(job)));
        }
        let input = Input::Host {
            key: name.into(),
            name: host.clone(),
            state,
        };
        self.decide(input).unwrap();

        for (key, (job, _)) in lost {
            self.seen.insert("lost a job");
            if let Job::Work { turn, .. } = job {
                let worked = Worked {
                    turn,
                    outcome: Outcome::Stopped,
                    profile: self.state.tasks[&key].profile().into(),
                    ignored: Vec::new(),
                };
                let outcome = JobOutcome::Worked(worked, Left::Unsaved);
                self.decide(Input::Done(key, outcome)).unwrap();
            }
        }
        self.wake_coordinator();
        self.reconcile();
    }

    /// Changes a host, or ends a probe. False if it did neither.
    pub(super) fn step_hosts(&mut self, may_lose: bool) -> bool {
        if self.settings.hosts.is_empty() {
            return false;
        }
        let host = self.settings.hosts[self.rng.usize(..self.settings.hosts.len())].clone();
        let is_up =
            |host: &&HostOffer| matches!(self.state.host_state(&host.key), HostState::Up { .. });
        let away = self
            .settings
            .hosts
            .iter()
            .find(|host| !is_up(host))
            .cloned();
        if let Some(away) = away.filter(|_| self.running.is_empty() || self.rng.u8(..4) == 0) {
            self.set_host(&away.key, UP);
        } else if may_lose && self.rng.u8(..8) == 0 {
            let state = if host.key != LOCAL && self.rng.bool() {
                HostState::Down("It is gone.".into())
            } else {
                HostState::Up {
                    is_warm: self.rng.bool(),
                    is_short_of_memory: self.rng.bool(),
                }
            };
            self.set_host(&host.key, state);
        } else if self.rng.bool()
            && let Some((key, probe)) = self.probes.pop_first()
        {
            // Alone on the tip, a good slice may lack what is ahead of it.
            let task = &self.state.tasks[&key];
            let is_red = self.bad.contains(task.id()) || self.rng.u8(..4) == 0;
            let probed = Probed {
                work: probe.work,
                host: probe.host,
                red: is_red.then(|| self.state.checks(task)[0].into()),
            };
            self.seen.insert("probed");
            let outcome = JobOutcome::Probed {
                probed,
                passed_in_company: Vec::new(),
            };
            self.give(Input::Done(key, outcome)).unwrap();
        } else {
            return false;
        }
        true
    }

    pub(super) fn assert_placed_well(&self, wanted: &BTreeMap<TaskKey, Job>) {
        let jobs = wanted.iter().filter_map(|(key, job)| match job {
            Job::Work { host, .. } => Some((key, host, Duty::Work)),
            Job::Build { .. } => None,
            _ => Some((key, job.host()?, Duty::Check)),
        });
        let probes = self
            .probes
            .iter()
            .map(|(key, probe)| (key, &probe.host, Duty::Check));
        let (mut workers, mut checks) = (Load::default(), Load::default());
        for (key, host, duty) in jobs
            .chain(probes)
            .filter(|_| !self.settings.hosts.is_empty())
        {
            let offer = |name: &str| {
                self.settings
                    .hosts
                    .iter()
                    .find(|it| it.name.0 == name)
                    .unwrap()
            };
            let load = if duty == Duty::Work {
                &mut workers
            } else {
                &mut checks
            };
            load.add(host);
            assert!(
                load.of(host) <= offer(&host.0).slots(duty),
                "{host} has too many jobs"
            );
            let is_up = matches!(self.state.host_state(&host.0), HostState::Up { .. });
            assert!(
                is_up || duty == Duty::Work,
                "a check is on {host}, which is down"
            );
            if let Some(named) = &self.state.tasks[key].spec.packet.host {
                assert!(
                    host.0 == *named || offer(named).slots(duty) == 0,
                    "it left its host"
                );
            }
        }
    }
}

#[test]
fn the_promises_hold_on_hosts_that_come_and_go() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        for kills in [0, 10] {
            let mut world = World::with_hosts(seed, false);
            world.run(kills);
            seen.extend(world.seen);
        }
    }
    for event in [
        "lost a job",
        "probed",
        "landed from a host",
        "hosts disagreed",
    ] {
        assert!(seen.contains(event), "no world had `{event}`");
    }
}

#[test]
fn neither_a_lost_host_nor_a_red_probe_costs_a_good_slice_an_attempt() {
    for seed in 0..60 {
        let mut world = World::with_hosts(seed, true);
        world.run(0);
        assert_eq!(world.landed.len(), world.entries.len(), "seed {seed}");
        let mut tasks = world.state.tasks.values();
        assert!(tasks.all(|task| task.attempts.len() == 1), "seed {seed}");
    }
}

#[test]
fn a_warm_host_goes_first_and_one_that_is_short_of_memory_last() {
    let mut world = World::new(0, true);
    world.settings.hosts = ["short", "cold", "warm"]
        .map(|name| offer(name, 2, 2))
        .into();
    world.propose();
    for name in ["short", "cold", "warm"] {
        let state = HostState::Up {
            is_warm: name != "cold",
            is_short_of_memory: name == "short",
        };
        world.set_host(name, state);
    }
    let task = world.state.tasks.values().next().unwrap();
    let mut load = Load::default();
    let order = std::iter::from_fn(|| {
        let host = world.state.choose_host(task, Duty::Check, &load)?;
        load.add(&host);
        Some(host.0)
    });
    assert_eq!(
        Vec::from_iter(order),
        ["warm", "warm", "cold", "cold", "short"]
    );
}

#[test]
fn with_no_hosts_this_machine_takes_one_worker_while_it_is_short_of_memory() {
    for seed in 0..20 {
        let mut world = World::new(seed, true);
        let short = HostState::Up {
            is_warm: true,
            is_short_of_memory: true,
        };
        world.set_host(LOCAL, short);
        world.propose();
        while !world.running.is_empty() {
            let wanted = world.state.wanted();
            let workers = wanted
                .values()
                .filter(|job| matches!(job, Job::Work { .. }));
            assert!(workers.count() <= 1);
            assert!(wanted.values().filter_map(Job::check_host).count() <= 1);
            world.finish_job();
        }
        assert_eq!(world.landed.len(), world.entries.len(), "seed {seed}");
    }
}
