//! Gives working tasks their hosts, and takes slices off a host that is gone or that another contradicts.

use super::{Checked, Step, Topic};
use crate::plan::event::Event;
use crate::plan::hosts::{Duty, HostName, HostState};
use crate::plan::id::TaskKey;
use crate::plan::outcome::Wait;
use crate::plan::slice::{Candidate, Fault, Stage};
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::text;

impl Step<'_> {
    pub(super) fn host_changed(&mut self, key: String, name: HostName, state: HostState) {
        let states = &mut self.state.session.hosts.states;
        states.insert(key, (name, state));
        let down = states.values().filter_map(|(name, state)| match state {
            HostState::Down(why) => Some(format!("The host {name} is not in use: {why}")),
            _ => None,
        });
        let warning = down.reduce(|all, next| format!("{all} {next}"));
        self.warn(Topic::Hosts, warning);
    }

    /// One that is down stays so until it is up, or each new try would be news.
    pub(super) fn host_is_slow(&mut self, key: String, name: HostName, words: String) {
        if matches!(self.state.host_state(&key), HostState::Away(_)) {
            self.host_changed(key, name, HostState::Away(Some(words)));
        }
    }

    /// A slice names its host, so one that has yet to pass there is built again for another.
    pub(super) fn leave_lost_hosts(&mut self) {
        let state = &*self.state;
        let is_stranded = |task: &&Task| {
            task.candidate.as_ref().is_some_and(|candidate| {
                matches!(candidate.stage, Stage::Built(_) | Stage::Suspect(..))
                    && !state.can_check_on(task, &candidate.host)
            })
        };
        let stranded = state.stacked_tasks().filter(is_stranded);
        for task in stranded.map(|task| task.key).collect::<Vec<_>>() {
            self.unstack(task);
        }
    }

    pub(super) fn place_on_hosts(&mut self) {
        let state = &mut *self.state;
        let is_queued = |key: &TaskKey| {
            let task = state.tasks.get(key);
            task.is_some_and(|task| task.phase.is_in_landing_queue())
        };
        let session = &mut state.session;
        session.probes.retain(|key, _| is_queued(key));
        session.hosts.settled_on.retain(|key, _| is_queued(key));

        let mut waits = self.place_workers();
        let state = &*self.state;
        if state
            .batches
            .values()
            .any(|it| !it.settings.hosts.is_empty())
        {
            for entry in state.stack() {
                if entry.stage.is_none() && state.lacks_check_host(entry.task) {
                    waits.push((entry.task.key, why_no_host(state, entry.task, Duty::Check)));
                }
            }
        }

        let waiting = waits.iter().map(|(task, _)| *task).collect();
        let before = std::mem::replace(&mut self.state.session.hosts.waiting, waiting);
        for task in before {
            if !self.state.session.hosts.waiting.contains(&task) {
                self.wait(task, None);
            }
        }
        for (task, why) in waits {
            self.wait(task, Some(Wait { why, until: None }));
        }
    }

    /// Gives those that must wait, and why.
    fn place_workers(&mut self) -> Vec<(TaskKey, String)> {
        let state = &*self.state;
        let needs_host = |task: &&Task| {
            task.phase == Phase::Working
                && state.batch_of(task).is_live()
                && state.worker_host(task).is_none()
        };
        let unplaced = state.active_tasks().filter(needs_host);
        let unplaced: Vec<_> = unplaced.map(|task| task.key).collect();
        let mut waits = Vec::new();
        if unplaced.is_empty() {
            return waits;
        }

        let mut load = state.worker_load();
        for task in unplaced {
            match self.state.choose_host(self.task(task), Duty::Work, &load) {
                Some(host) => {
                    load.add(&host);
                    self.emit(Event::Placed { task, host });
                }
                None => waits.push((task, why_no_host(self.state, self.task(task), Duty::Work))),
            }
        }
        waits
    }

    /// Takes a rerun on another host than the slice's own. True if the check was red there too, which is then a rerun
    /// like any other.
    pub(super) fn take_second_opinion(
        &mut self,
        task: TaskKey,
        candidate: &Candidate,
        checked: &Checked,
    ) -> bool {
        let Stage::Suspect(_, Fault::Red { command, .. }) = &candidate.stage else {
            return false;
        };
        if matches!(&checked.fault, Some(Fault::Red { command: red, .. }) if red == command) {
            return true;
        }
        let mut passes = checked.runs.iter().filter(|run| run.passed);
        let has_passed = if self.state.is_setup(self.task(task), command) {
            checked.fault.is_none() || !checked.runs.is_empty()
        } else {
            passes.any(|run| run.command == *command)
        };
        let runs = checked.runs.clone();
        self.emit(Event::Checked { task, runs });

        let (own, other) = (&candidate.host, &checked.host);
        let known = &mut self.state.session.hosts;
        if !has_passed {
            // That host has trouble of its own, and has said nothing of this check.
            known.settled_on.insert(task, own.clone());
            return false;
        }
        known.settled_on.insert(task, other.clone());
        known.in_doubt.insert(own.clone());
        known.in_doubt.remove(other);
        self.state.session.clear_probe(task, command);
        let warning = format!(
            "`{}` was red on {own} and green on {other}, for the same commit. Either it is flaky or the hosts differ, \
             and `fanout hosts` says what each lacks. The slice is checked on {other} instead.",
            text::clip(&text::visible(command), 200)
        );
        self.warn_of_task(task, warning);
        self.unstack(task);
        false
    }
}

fn why_no_host(state: &State, task: &Task, duty: Duty) -> String {
    let reasons = state.hosts_for(task, duty).map(|offer| {
        let name = &offer.name;
        match state.host_state(&offer.key) {
            HostState::Away(None) => format!("{name} is being reached"),
            HostState::Away(Some(said)) => format!("{name} is being reached ({said})"),
            HostState::Down(_) => format!("{name} is down"),
            _ if state.is_short_of_memory(&offer.key) => format!("{name} is short of memory"),
            HostState::Up { .. } => format!("{name} is full"),
        }
    });
    format!("It waits for a host: {}.", text::some_of(reasons, 4))
}
