//! All that a job needs of the state, copied once as it starts. Nothing here does I/O.

use crate::config::Config;
use crate::executor::{Briefing, JobKind, JobSpec, Predecessor};
use crate::plan::batch::By;
use crate::plan::gate::Gate;
use crate::plan::id::Oid;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::text;
use crate::worker::packet::EarlierTask;
use crate::workspace::{CommandRules, Owner};

/// Of the tasks that one comes after, the last are described to its worker, each with some of its files.
const MOST_EARLIER: usize = 12;
const MOST_FILES: usize = 30;

#[derive(Clone)]
pub struct JobInput {
    pub task: Task,
    /// The task as a command's argument.
    pub operand: String,
    pub branch: String,
    pub gate: Gate,
    pub checks: Vec<String>,
    /// Those of them that run beside no other check.
    pub lone_checks: Vec<String>,
    /// The checks that would run too, if the slice touched their paths.
    pub other_path_checks: Vec<(String, Scope)>,
    /// The user's standing instructions.
    pub instructions: Vec<String>,
    pub plan_goal: Option<String>,
    pub predecessor: Option<Predecessor>,
    pub earlier: Vec<EarlierTask>,
    /// A card or `--yes` has covered it, as none has a quick task.
    pub is_approved: bool,
    /// A slice of this task that the branch has gained since this commit is taken for its own.
    pub found_since: Option<Oid>,
    /// Where the branch starts, if the batch is meant to make it.
    pub branch_start: Option<Oid>,
    /// The tasks whose slices are landing behind this one's, in order.
    pub behind: Vec<Task>,
    /// What a person has allowed it, beside the config's `allow_hosts`.
    pub allowed_hosts: Vec<String>,
}

impl JobInput {
    pub fn new(state: &State, task: &Task) -> Self {
        let header = &state.batch_of(task).header;
        let checks: Vec<_> = state.checks(task).into_iter().map(String::from).collect();
        let lone_checks = checks.iter().filter(|check| state.runs_alone(task, check));
        let mut input = Self {
            task: task.clone(),
            operand: state.operand(task),
            branch: header.branch.clone(),
            gate: state.gate(task),
            lone_checks: lone_checks.cloned().collect(),
            checks,
            other_path_checks: state.other_path_checks(task),
            instructions: state.instructions.clone(),
            plan_goal: header.goal.clone(),
            predecessor: predecessor(state, task),
            earlier: earlier_tasks(state, task),
            is_approved: state.batch_of(task).approved_by() != Some(By::Rule),
            found_since: None,
            branch_start: None,
            behind: Vec::new(),
            allowed_hosts: [&*state.batch_of(task).allowed_hosts, &task.hosts.allowed].concat(),
        };
        if !header.again && !task.is_explore() && !task.follows_own_slice() {
            input.found_since = Some(header.base.clone());
        }
        if !header.existed {
            input.branch_start = unmoved_start(state, &header.branch);
        }
        if task.phase == Phase::Landing {
            input.behind = state.landing_on(&header.branch).skip(1).cloned().collect();
        }
        input
    }

    pub fn owner(&self) -> Owner {
        Owner {
            branch: Some(self.branch.clone()),
            operand: self.task.approved.then(|| self.operand.clone()),
            ..owner(&self.task)
        }
    }

    pub fn rules(&self, config: &Config) -> CommandRules {
        let mut rules = CommandRules::of(config);
        if let Some(strict) = &mut rules.strict {
            strict.allow_hosts.extend_from_slice(&self.allowed_hosts);
        }
        rules
    }

    pub fn spec(&self, config: &Config, commit: &Oid, kind: JobKind) -> JobSpec {
        JobSpec {
            owner: self.owner(),
            commit: commit.clone(),
            rules: self.rules(config),
            kind,
        }
    }

    pub fn briefing(&self, config: &Config, debt_rows: Vec<String>) -> Briefing {
        let task = &self.task;
        Briefing {
            packet: task.spec.packet.clone(),
            scope: task.scope.clone(),
            gate: self.gate.clone(),
            archive: config.settings.archive.clone(),
            checks: self.checks.clone(),
            rules: [task.spec.rules.as_slice(), &self.instructions].concat(),
            plan_goal: self.plan_goal.clone(),
            debt_rows,
            earlier: self.earlier.clone(),
        }
    }
}

/// Enough to find and save the task's worktree. Commands need `JobInput::owner`.
pub fn owner(task: &Task) -> Owner {
    Owner {
        id: task.id().to_owned(),
        slug: task.slug(),
        attempt: task.attempts.len().max(1),
        operand: None,
        scope: task.scope.clone(),
        branch: None,
        may_push: !task.has_model(),
    }
}

/// The name of the conversation that the task's latest attempt holds.
pub fn conversation(task: &Task) -> String {
    let number = task
        .attempts
        .last()
        .map_or(1, |attempt| attempt.conversation);
    let started = task
        .attempts
        .get(number - 1)
        .map_or(0, |attempt| attempt.started);
    format!("conversation-{number}-{started}")
}

fn earlier_tasks(state: &State, task: &Task) -> Vec<EarlierTask> {
    let keys = &task.needs[task.needs.len().saturating_sub(MOST_EARLIER)..];
    let mut described = Vec::new();
    for earlier in keys.iter().filter_map(|key| state.tasks.get(key)) {
        let changes = earlier.work.iter().flat_map(|work| &work.changes);
        let paths = changes.map(|change| &change.path);
        described.push(EarlierTask {
            id: earlier.id().to_owned(),
            title: earlier.spec.packet.subject(),
            report: earlier.report.clone(),
            files: text::some_of(
                paths.filter(|path| !earlier.dropped.contains(path)),
                MOST_FILES,
            ),
        });
    }
    described
}

fn predecessor(state: &State, task: &Task) -> Option<Predecessor> {
    let earlier = state.tasks.get(&task.attempts.last()?.predecessor?)?;
    Some(Predecessor {
        slug: earlier.slug(),
        conversation: conversation(earlier),
    })
}

/// Once a slice has moved the tip from every base, the branch was there, and if it is gone, someone took it away.
fn unmoved_start(state: &State, branch: &str) -> Option<Oid> {
    let tip = state.tips.get(branch)?;
    state
        .batches
        .values()
        .map(|batch| &batch.header)
        .find(|header| header.branch == branch && !header.existed && header.base == *tip)
        .map(|header| header.base.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::batch::Header;
    use crate::plan::event::Event;
    use crate::plan::id::{BatchId, TaskKey};
    use crate::plan::task::Spec;

    #[test]
    fn a_hint_to_retry_names_the_branch_where_the_id_alone_means_another_task() {
        let mut state = State::default();
        for (number, branch) in [(1, "old"), (2, "new")] {
            let (batch, task) = (BatchId(number), TaskKey(number));
            let header = Header {
                branch: branch.into(),
                ..Header::default()
            };
            let mut spec = Box::<Spec>::default();
            spec.packet.id = "a".into();
            for event in [
                Event::Proposed {
                    batch,
                    header,
                    tasks: vec![task],
                },
                Event::Added {
                    task,
                    batch,
                    spec,
                    needs: Vec::new(),
                },
                Event::Approved { batch, by: By::Yes },
            ] {
                state.apply(&event, 0).unwrap();
            }
        }

        let operand = |key| {
            JobInput::new(&state, &state.tasks[&TaskKey(key)])
                .owner()
                .operand
        };
        assert_eq!(operand(1).as_deref(), Some("a@:old"));
        assert_eq!(operand(2).as_deref(), Some("a"));
    }
}
