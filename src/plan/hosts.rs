//! The machines that a batch may use, and which of them takes a job.
//!
//! A slice's host is chosen before the slice is built, because its commit names that host in a trailer. A batch whose
//! config has no `[host]` table has no offers, and runs everything here.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::id::TaskKey;
use super::state::State;
use super::task::{Phase, Task};

pub const LOCAL: &str = "local";

/// The default is this machine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HostName(pub String);

impl Default for HostName {
    fn default() -> Self {
        Self(LOCAL.into())
    }
}

impl HostName {
    /// `None` for this machine.
    pub fn remote(&self) -> Option<&str> {
        (self.0 != LOCAL).then_some(&self.0)
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What one host does for a batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostOffer {
    pub name: HostName,
    /// Names the runner. Batches whose configs define a host alike share it.
    pub key: String,
    pub workers: usize,
    pub checks: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Work,
    Check,
}

impl HostOffer {
    pub fn slots(&self, duty: Duty) -> usize {
        match duty {
            Duty::Work => self.workers,
            Duty::Check => self.checks,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostState {
    /// It is being reached, or no batch needs it. A launcher may have said why it takes long.
    Away(Option<String>),
    Down(String),
    Up {
        /// It has a worktree of this repository.
        is_warm: bool,
        is_short_of_memory: bool,
    },
}

/// What the rules know of hosts while one engine runs.
#[derive(Debug, Clone, Default)]
pub struct HostKnowledge {
    /// By key.
    pub states: BTreeMap<String, (HostName, HostState)>,
    /// A check that was red on one of these was green elsewhere, so they get checks last.
    pub in_doubt: BTreeSet<HostName>,
    /// The slices whose checks stay on one host, as a second opinion has been had.
    pub settled_on: BTreeMap<TaskKey, HostName>,
    /// The tasks that are shown as waiting for a host.
    pub waiting: BTreeSet<TaskKey>,
}

/// How many jobs of one duty each host has.
#[derive(Debug, Default)]
pub struct Load(BTreeMap<HostName, usize>);

impl Load {
    pub fn of(&self, host: &HostName) -> usize {
        self.0.get(host).copied().unwrap_or(0)
    }

    pub fn add(&mut self, host: &HostName) {
        *self.0.entry(host.clone()).or_default() += 1;
    }
}

/// This machine is up until it is known to be short of memory.
const LOCAL_STATE: &HostState = &HostState::Up {
    is_warm: true,
    is_short_of_memory: false,
};

impl State {
    pub fn host_offers(&self, task: &Task) -> &[HostOffer] {
        &self.batch_of(task).settings.hosts
    }

    pub fn host_state(&self, key: &str) -> &HostState {
        match self.session.hosts.states.get(key) {
            Some((_, state)) => state,
            None if key == LOCAL => LOCAL_STATE,
            None => &HostState::Away(None),
        }
    }

    pub fn is_short_of_memory(&self, key: &str) -> bool {
        matches!(
            self.host_state(key),
            HostState::Up {
                is_short_of_memory: true,
                ..
            }
        )
    }

    fn is_up(&self, offer: &HostOffer) -> bool {
        matches!(self.host_state(&offer.key), HostState::Up { .. })
    }

    /// The hosts that could do this for the task: the one that it names, if that does such jobs, or else any.
    pub fn hosts_for<'a>(
        &'a self,
        task: &'a Task,
        duty: Duty,
    ) -> impl Iterator<Item = &'a HostOffer> + Clone {
        let offers = self.host_offers(task).iter();
        let able = offers.filter(move |offer| offer.slots(duty) > 0);
        let is_named = |offer: &HostOffer| task.spec.packet.host.as_ref() == Some(&offer.name.0);
        let is_bound = able.clone().any(is_named);
        able.filter(move |offer| !is_bound || is_named(offer))
    }

    /// Those of them that are up.
    pub fn hosts_up_for<'a>(
        &'a self,
        task: &'a Task,
        duty: Duty,
    ) -> impl Iterator<Item = &'a HostOffer> + Clone {
        self.hosts_for(task, duty).filter(|offer| self.is_up(offer))
    }

    pub fn can_check_on(&self, task: &Task, host: &HostName) -> bool {
        if self.host_offers(task).is_empty() {
            return host.remote().is_none();
        }
        let mut hosts = self.hosts_up_for(task, Duty::Check);
        hosts.any(|offer| offer.name == *host)
    }

    /// Whether a check that is already meant for this host has a slot there.
    pub fn has_check_slot(&self, task: &Task, host: &HostName, load: &Load) -> bool {
        let offers = self.host_offers(task);
        let has_slot = |offer: &HostOffer| offer.name == *host && load.of(host) < offer.checks;
        offers.is_empty() || offers.iter().any(has_slot)
    }

    /// It has hosts, and none of them that could check it is up.
    pub fn lacks_check_host(&self, task: &Task) -> bool {
        !self.host_offers(task).is_empty() && self.hosts_up_for(task, Duty::Check).next().is_none()
    }

    /// The host for a new job of the task. One that is short of memory takes a job only while it has none.
    pub fn choose_host(&self, task: &Task, duty: Duty, load: &Load) -> Option<HostName> {
        if self.host_offers(task).is_empty() {
            let local = HostName::default();
            return (!self.is_short_of_memory(LOCAL) || load.of(&local) == 0).then_some(local);
        }
        let known = &self.session.hosts;
        let settled = known.settled_on.get(&task.key);
        let settled = settled.filter(|host| duty == Duty::Check && self.can_check_on(task, host));
        let has_room = |offer: &&HostOffer| {
            let is_short = self.is_short_of_memory(&offer.key);
            let slots = if is_short { 1 } else { offer.slots(duty) };
            load.of(&offer.name) < slots && settled.is_none_or(|host| *host == offer.name)
        };

        let rank = |offer: &&HostOffer| {
            let name = &offer.name;
            let worked_there = task.host.as_ref() == Some(name);
            let (is_unwanted, is_wanted) = match duty {
                // Its worktree is there, and so is an outside agent's conversation.
                Duty::Work if task.was_failed_by_its_host() => (worked_there, false),
                Duty::Work => (false, worked_there),
                Duty::Check => {
                    let was_red = self.red_probe(task).is_some_and(|red| red.host == *name);
                    (was_red || known.in_doubt.contains(name), false)
                }
            };
            let is_warm = matches!(
                self.host_state(&offer.key),
                HostState::Up { is_warm: true, .. }
            );
            let fullness = load.of(name) * 1_000 / offer.slots(duty);
            let is_short = self.is_short_of_memory(&offer.key);
            (is_short, is_unwanted, !is_wanted, !is_warm, fullness)
        };
        let with_room = self.hosts_up_for(task, duty).filter(has_room);
        with_room.min_by_key(rank).map(|offer| offer.name.clone())
    }

    /// Where a red check is run again: on the next host that is up, so that a fault of one host shows.
    pub fn rerun_host(&self, task: &Task, own: &HostName) -> HostName {
        if self.session.hosts.settled_on.contains_key(&task.key) {
            return own.clone();
        }
        let hosts = self.hosts_up_for(task, Duty::Check);
        let after = hosts.clone().skip_while(|offer| offer.name != *own);
        let mut ring = after.chain(hosts);
        let next = ring.find(|offer| offer.name != *own && !self.is_short_of_memory(&offer.key));
        next.map_or(own, |offer| &offer.name).clone()
    }

    pub fn worker_load(&self) -> Load {
        let mut load = Load::default();
        for task in self.active_tasks() {
            if task.phase == Phase::Working
                && let Some(host) = self.worker_host(task)
            {
                load.add(&host);
            }
        }
        load
    }

    /// Where a working task's turn runs. `None` while it waits for a host.
    pub fn worker_host(&self, task: &Task) -> Option<HostName> {
        if self.host_offers(task).is_empty() {
            return Some(HostName::default());
        }
        task.host.clone().filter(|_| task.is_placed)
    }

    /// The other machine on which its worker or its checks are running.
    pub fn host_at_work<'a>(&self, task: &'a Task) -> Option<&'a str> {
        match task.phase {
            Phase::Working if task.is_placed => task.host.as_ref()?.remote(),
            Phase::Checking | Phase::Landing => task.candidate.as_ref()?.host.remote(),
            _ => None,
        }
    }
}
