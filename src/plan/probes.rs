//! Checks slices alone on the tip, with slots that the stack doesn't need.
//!
//! On a stack, a red slice spoils the checks of all above it, so several red ones are found one after another. A probe
//! lands nothing and blames nobody. A slice whose probe is red only has nothing built on it, until its own check speaks.

use std::collections::BTreeMap;

use super::hosts::{Duty, HostName, LOCAL, Load};
use super::id::{Oid, TaskKey};
use super::queue::Job;
use super::slice::Stage;
use super::state::State;
use super::task::{Phase, Task};

/// With no more slots than this, probes save no time.
const FEW_SLOTS: usize = 4;

/// One run of a task's checks, on its work merged onto `tip`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    pub work: Oid,
    pub tip: Oid,
    pub host: HostName,
}

#[derive(Debug, Clone)]
pub struct Probed {
    pub work: Oid,
    pub host: HostName,
    /// The check that was red, for as long as it has not passed on the task's slice.
    pub red: Option<String>,
}

impl State {
    /// `jobs` are the wanted ones. A probe that is `running` goes on where it is, while it has a slot.
    pub fn wanted_probes(
        &self,
        jobs: &BTreeMap<TaskKey, Job>,
        running: &BTreeMap<TaskKey, Probe>,
    ) -> BTreeMap<TaskKey, Probe> {
        let mut probes = BTreeMap::new();
        let Some(first) = self.queued().next() else {
            return probes;
        };
        let slots = self.batch_of(first).settings.check_slots;
        // A task that is working will need its slot soon.
        let working = self.active_tasks();
        let working = working.filter(|task| task.phase == Phase::Working).count();
        let spare = slots.saturating_sub(self.queue.len() + working);
        if slots <= FEW_SLOTS || spare == 0 {
            return probes;
        }

        let mut load = Load::default();
        for host in jobs.values().filter_map(Job::check_host) {
            load.add(host);
        }
        let mut tasks: Vec<_> = self.queued().skip(1).collect();
        // The stack's own checks speak for those at its front.
        tasks.reverse();
        tasks.sort_by_key(|task| !running.contains_key(&task.key));
        for task in tasks {
            if probes.len() < spare
                && let Some(probe) = self.probe_for(task, running.get(&task.key), &load)
            {
                load.add(&probe.host);
                probes.insert(task.key, probe);
            }
        }
        probes
    }

    fn probe_for(&self, task: &Task, running: Option<&Probe>, load: &Load) -> Option<Probe> {
        let batch = self.batch_of(task);
        let tip = self.tips.get(&batch.header.branch)?;
        let work = &task.work.as_ref()?.commit;
        let checks = self.checks(task);
        let holds_up_others = |check: &&str| {
            batch.settings.lock_of(check).is_some() || self.lone_checks.iter().any(|it| it == check)
        };
        let is_plain_already = task.candidate.as_ref().is_some_and(|candidate| {
            candidate.parent == *tip || matches!(candidate.stage, Stage::Green(_))
        });
        if task.phase != Phase::Checking
            || !batch.is_live()
            || checks.is_empty()
            || checks.iter().any(holds_up_others)
            || is_plain_already
            || self.probed(task).is_some()
            || self.red_branches.contains_key(&batch.header.branch)
        {
            return None;
        }

        if let Some(probe) = running.filter(|probe| probe.work == *work) {
            let has_slot = self.can_check_on(task, &probe.host)
                && self.has_check_slot(task, &probe.host, load);
            return has_slot.then(|| probe.clone());
        }
        Some(Probe {
            work: work.clone(),
            tip: tip.clone(),
            host: self.host_for_probe(task, load)?,
        })
    }

    /// The emptiest, which the stack will want last. This machine is the user's own, so it waits for a first red.
    fn host_for_probe(&self, task: &Task, load: &Load) -> Option<HostName> {
        let may_use = |key: &str| {
            let has_had_red = self.session.batch_with_red == Some(task.batch);
            !self.is_short_of_memory(key) && (key != LOCAL || has_had_red)
        };
        if self.host_offers(task).is_empty() {
            return may_use(LOCAL).then(HostName::default);
        }
        self.hosts_up_for(task, Duty::Check)
            .filter(|offer| may_use(&offer.key) && load.of(&offer.name) < offer.checks)
            .max_by_key(|offer| offer.checks - load.of(&offer.name))
            .map(|offer| offer.name.clone())
    }

    fn probed(&self, task: &Task) -> Option<&Probed> {
        let work = task.work.as_ref()?;
        let probed = self.session.probes.get(&task.key)?;
        (probed.work == work.commit).then_some(probed)
    }

    pub fn red_probe(&self, task: &Task) -> Option<&Probed> {
        self.probed(task).filter(|probed| probed.red.is_some())
    }

    /// Whether its probe stands for one rerun of this check: it was red too, and on another host if there is one.
    pub fn was_red_in_probe(&self, task: &Task, check: &String, own: &HostName) -> bool {
        self.red_probe(task).is_some_and(|probed| {
            probed.red.as_ref() == Some(check)
                && (probed.host != *own || self.rerun_host(task, own) == *own)
        })
    }
}
