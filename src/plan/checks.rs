//! Which checks a task's slice must pass, and in which order they run.

use std::collections::BTreeSet;

use super::scope::Scope;
use super::session::PASSES_IN_COMPANY;
use super::slice::Candidate;
use super::state::State;
use super::task::Task;

impl State {
    /// Every check of a task, in the order of their lists: the config's, the plan's and the preset's, then its own.
    pub fn checks<'a>(&'a self, task: &'a Task) -> Vec<&'a str> {
        if task.is_explore() {
            return Vec::new();
        }
        let settings = &self.batch_of(task).settings;
        let applies = |check: &&String| match settings.paths_of(check) {
            Some(paths) => self.touches(task, check, paths),
            None => true,
        };
        let all = settings
            .verify
            .iter()
            .filter(applies)
            .chain(&task.spec.checks)
            .chain(task.spec.packet.verify.iter());
        let mut seen = BTreeSet::new();
        all.map(String::as_str)
            .filter(|command| seen.insert(*command))
            .collect()
    }

    /// Until there is work to go by, a check counts if the task's scope reaches its paths.
    fn touches(&self, task: &Task, check: &String, paths: &Scope) -> bool {
        if task.work.is_none() {
            return task.scope.overlaps(paths);
        }
        let mut added = task.candidate.iter().flat_map(|built| &built.added_checks);
        task.changes().any(|change| paths.contains(&change.path))
            || added.any(|added| added == check)
    }

    /// The config's checks whose `paths` the task's work does not touch.
    pub fn other_path_checks(&self, task: &Task) -> Vec<(String, Scope)> {
        let own = self.checks(task);
        let rules = self.batch_of(task).settings.check_rules.iter();
        rules
            .filter(|rule| !own.contains(&rule.run.as_str()))
            .filter_map(|rule| Some((rule.run.clone(), rule.paths.clone()?)))
            .collect()
    }

    /// The checks that have neither passed on the candidate nor been excused.
    pub fn checks_left<'a>(&'a self, task: &'a Task, candidate: &Candidate) -> Vec<&'a str> {
        let mut left = self.checks(task);
        left.retain(|check| !candidate.has_passed(check) && !candidate.excuses(check));
        left
    }

    /// What the candidate's next run holds. The task's own checks go first, as they are the quickest and the likeliest
    /// to be red.
    pub fn next_checks(&self, task: &Task, candidate: &Candidate) -> Vec<String> {
        let mut checks = self.checks(task);
        if candidate.in_full {
            checks.retain(|check| !candidate.excuses(check));
        } else {
            checks = self.checks_left(task, candidate);
            checks.sort_by_key(|check| self.is_shared_check(task, check));
        }
        checks.into_iter().map(String::from).collect()
    }

    /// Whether the config, the plan or the preset has it.
    pub fn is_shared_check(&self, task: &Task, check: &str) -> bool {
        let config = &self.batch_of(task).settings.verify;
        let mut shared = config.iter().chain(&task.spec.checks);
        shared.any(|other| other == check)
    }

    /// Whether the checks that ran beside its last red may explain that. They don't if it has often passed among them.
    pub fn suspects_company(&self, candidate: &Candidate) -> bool {
        let is_used_to_it = |red: &String| self.session.bears_company(red);
        let doubts = &candidate.doubts;
        doubts.crowded
            && !(doubts.among_its_like && candidate.reds.last().is_some_and(is_used_to_it))
    }

    /// Whether the rerun of its red check has the machine to itself.
    pub fn reruns_alone(&self, task: &Task, candidate: &Candidate) -> bool {
        self.suspects_company(candidate) && !self.tries_company_first(task, candidate)
    }

    /// A run alone would hold up many slices, whose own runs may show meanwhile that the check bears company.
    fn tries_company_first(&self, task: &Task, candidate: &Candidate) -> bool {
        let [only_red] = &candidate.reds[..] else {
            return false;
        };
        let settings = &self.batch_of(task).settings;
        let enough = PASSES_IN_COMPANY as usize;
        let mut from_it_on = self.queued().skip_while(|other| other.key != task.key);
        candidate.doubts.among_its_like
            && !self.session.was_upset_by_company(only_red)
            && settings.check_retries > 0
            && settings.check_slots > enough
            && from_it_on.nth(enough).is_some()
    }

    /// Whether no other check may run beside this one now.
    pub fn runs_alone(&self, task: &Task, check: &str) -> bool {
        let was_crowded = task.candidate.as_ref().is_some_and(|candidate| {
            self.reruns_alone(task, candidate)
                && candidate.reds.last().is_some_and(|red| red == check)
        });
        let has_lock = self.batch_of(task).settings.lock_of(check).is_some();
        was_crowded || !has_lock && self.lone_checks.iter().any(|lone| lone == check)
    }
}
