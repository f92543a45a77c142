//! Which tasks another clone is working on. An engine that pushes marks the record of each task that it may work on,
//! and takes the mark off when the task or the engine ends. Nothing tells a clone that died from one that is busy, so
//! only a person overrules a claim.

use std::collections::BTreeMap;

use super::branch::StateBranch;
use super::export::began;
use super::plan::Plan;
use crate::git::TaskName;
use crate::plan::attempt::Cause;
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::state::State;
use crate::plan::task::{Next, Phase};
use crate::process::clock;
use crate::text;

/// The claims of other clones on the tasks of one target branch.
#[derive(Default)]
pub struct Claims(BTreeMap<TaskName, Claim>);

struct Claim {
    owner: String,
    journal: u64,
    /// In milliseconds since 1970.
    since: u64,
}

/// The batch whose tasks the engine takes in hand with this event. Other clones must hear of that with no delay.
pub fn claimed_batch(event: &Event, state: &State) -> Option<BatchId> {
    match event {
        Event::Approved { batch, .. } | Event::Supplied { batch, .. } => Some(*batch),
        Event::Moved {
            task,
            phase:
                Phase::Queued(Next::Attempt {
                    cause: Cause::Retry | Cause::Comment,
                    ..
                }),
        } => state.tasks.get(task).map(|task| task.batch),
        _ => None,
    }
}

impl Claims {
    /// Leaves out those on a task that a third clone has taken up since.
    pub fn read(stored: &StateBranch, branch: &str, journal: u64) -> Self {
        let plans: Vec<&Plan> = stored
            .plans()
            .filter(|plan| plan.branch == branch)
            .collect();
        let mut claims = BTreeMap::new();
        for plan in &plans {
            for record in plan.current().filter(|record| record.journal != journal) {
                let Some(since) = record.claimed else {
                    continue;
                };
                let name = record.name();
                if claims
                    .get(&name)
                    .is_none_or(|claim: &Claim| claim.since < since)
                {
                    let claim = Claim {
                        owner: plan.owner.clone(),
                        journal: record.journal,
                        since,
                    };
                    claims.insert(name, claim);
                }
            }
        }
        if claims.is_empty() {
            return Self::default();
        }

        // A teammate takes a task up in a plan of their own.
        for record in plans.iter().flat_map(|plan| &plan.tasks) {
            let name = record.name();
            if let Some(claim) = claims.get(&name)
                && record.journal != claim.journal
                && record.began > claim.since
            {
                claims.remove(&name);
            }
        }
        Self(claims)
    }

    /// Drops the claim on a task that this clone set about after it was made.
    pub fn yield_to(&mut self, task: &TaskName, began: u64) {
        if self.0.get(task).is_some_and(|claim| began > claim.since) {
            self.0.remove(task);
        }
    }

    /// Drops the claims on tasks that this clone has taken up since, or is working on in any case.
    pub fn yield_to_journal(&mut self, state: &State, branch: &str) {
        if self.0.is_empty() {
            return;
        }
        for task in state.tasks.values() {
            if !task.approved || state.batch_of(task).header.branch != branch {
                continue;
            }
            let name = TaskName::of(&task.spec);
            if state.is_moving(task) {
                self.0.remove(&name);
            } else {
                self.yield_to(&name, began(task));
            }
        }
    }

    /// Those of these tasks that are claimed, if any are, as in "x, y (a@b, 3 minutes ago)".
    pub fn describe(&self, tasks: &[TaskName]) -> Option<String> {
        let claimed: Vec<_> = tasks
            .iter()
            .filter(|task| self.0.contains_key(task))
            .collect();
        let Claim { owner, since, .. } = &self.0[*claimed.first()?];
        let ids = text::some_of(claimed.iter().map(|task| &task.id), 10);
        let minutes = clock::now_ms().saturating_sub(*since) / 60_000;
        let when = match minutes {
            0 => "a moment ago".to_owned(),
            1..120 => format!("{} ago", text::count(minutes as usize, "minute")),
            _ => format!("{} hours ago", minutes / 60),
        };
        Some(text::visible(&format!("{ids} ({owner}, {when})")))
    }
}
