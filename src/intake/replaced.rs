//! Tasks whose place others take. They are left out of a plan, and what came after them comes after those others.

use std::collections::{BTreeMap, BTreeSet};

use super::{Draft, Intake};
use crate::error::Error;
use crate::plan::file::{Expanded, Problem};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::text;

impl Intake {
    /// Gives the tasks that stay, and a warning for each that the plan itself doesn't say is replaced.
    pub(super) fn without_replaced(
        &self,
        mut tasks: Vec<Expanded>,
        draft: &Draft,
        state: &State,
    ) -> Result<(Vec<Expanded>, Vec<String>), Problem> {
        // Tasks from the state branch, and amended ones, stay as they are given.
        let is_given = |task: &Expanded| {
            let mark = draft.marks.get(task.index);
            mark.is_some_and(|mark| mark.git_status.is_some())
        };
        let written: BTreeMap<_, _> = tasks.iter().map(|task| (&task.packet.id, task)).collect();

        let mut successors = BTreeMap::<String, Vec<String>>::new();
        for task in tasks.iter().filter(|task| !is_given(task)) {
            if let Some(id) = &task.packet.replaces {
                self.check_replaces(task, id, &written, state)?;
                let ids = successors.entry(id.clone()).or_default();
                ids.push(task.packet.id.clone());
            }
        }

        let in_a_ring = tasks.iter().find(|task| {
            let next = successors.get(&task.packet.id);
            next.is_some_and(|next| in_their_place(next, &successors).is_empty())
        });
        if let Some(task) = in_a_ring {
            let why = format!(
                "task `{}` and the one that it replaces replace each other in turn",
                task.packet.id
            );
            let error = Error::refused(why).hint("Take one `replaces` out.");
            return Err(Problem::new(task.index, "replaces", error));
        }

        let mut warnings = Vec::new();
        let earlier = state.tasks.values().filter(|old| {
            !old.replaced
                && !old.successors.is_empty()
                && state.branch_of(old) == self.header.branch
        });
        for old in earlier {
            let ids: Vec<_> = state.successors(old).into_iter().map(Task::id).collect();
            let in_plan = written.get(&old.spec.packet.id);
            let is_wanted = in_plan.is_some_and(|task| {
                draft.again
                    || is_given(task)
                    || draft.hash(task.index, &task.packet) != old.spec.hash
            });
            if ids.is_empty() || is_wanted || successors.contains_key(old.id()) {
                continue;
            }
            if in_plan.is_some() {
                warnings.push(format!(
                    "`{}` was replaced by {}, so it is not run. --again runs it all the same.",
                    old.id(),
                    text::some_of(&ids, 5)
                ));
            }
            successors.insert(old.id().into(), ids.into_iter().map(String::from).collect());
        }

        tasks.retain(|task| !successors.contains_key(&task.packet.id));
        for task in &mut tasks {
            let packet = &mut task.packet;
            if packet.after.iter().any(|id| successors.contains_key(id)) {
                packet.after.0 = in_their_place(&packet.after, &successors);
                packet.after.0.retain(|id| *id != packet.id);
            }
        }
        Ok((tasks, warnings))
    }

    fn check_replaces(
        &self,
        task: &Expanded,
        id: &String,
        written: &BTreeMap<&String, &Expanded>,
        state: &State,
    ) -> Result<(), Problem> {
        let is_done = |task: &Expanded| self.git_status(&task.packet, task.packet.hash()).is_done();
        if is_done(task) {
            return Ok(());
        }
        let branch = &self.header.branch;
        let earlier = state.find_on(branch, id);
        let in_plan = written.get(id).copied();
        let has_landed = match (earlier, in_plan) {
            (Some(earlier), _) => earlier.phase.is_success(),
            (None, Some(in_plan)) => is_done(in_plan),
            (None, None) => self.history.slices.has_id(id),
        };

        let (what, hint) = if has_landed {
            let hint = "Take `replaces` out; `fanout revert` takes a landed task back.";
            ("is done already".to_owned(), hint.to_owned())
        } else if earlier.is_none() && in_plan.is_none() {
            let on_branch = state
                .tasks
                .values()
                .filter(|it| state.branch_of(it) == branch);
            let hint = match text::nearest(id, on_branch.map(Task::id)) {
                Some(nearest) => format!("Did you mean `{nearest}`?"),
                None => {
                    "Take `replaces` out. In a fresh clone, `fanout resume` brings the plan first."
                        .into()
                }
            };
            (format!("is no task for {}", text::visible(branch)), hint)
        } else if let Some(dependant) =
            earlier.and_then(|old| self.awaited_dependant(task, old, written, state))
        {
            let hint =
                format!("`{dependant}` would wait for it in turn, so take that out of `after`.");
            (format!("`{dependant}` is after"), hint)
        } else {
            return Ok(());
        };
        let id = text::visible(&text::clip(id, 100));
        let error = Error::refused(format!(
            "task `{}` replaces `{id}`, which {what}",
            task.packet.id
        ));
        Err(Problem::new(task.index, "replaces", error.hint(hint)))
    }

    /// A task of an earlier plan that waits for `old`, and that `task` would wait for.
    fn awaited_dependant<'a>(
        &self,
        task: &'a Expanded,
        old: &Task,
        written: &BTreeMap<&String, &'a Expanded>,
        state: &State,
    ) -> Option<&'a str> {
        let mut seen = BTreeSet::new();
        let mut ahead: Vec<_> = task.packet.after.iter().collect();
        while let Some(id) = ahead.pop() {
            if !seen.insert(id) {
                continue;
            } else if let Some(need) = written.get(id) {
                ahead.extend(need.packet.after.iter());
            } else if let Some(need) = state.find_on(&self.header.branch, id)
                && state.waits_for(need, old.key)
            {
                return Some(id);
            }
        }
        None
    }
}

/// A task that replaces another may be replaced in turn.
fn in_their_place(ids: &[String], successors: &BTreeMap<String, Vec<String>>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let mut ahead: Vec<_> = ids.iter().rev().collect();
    let mut found = Vec::new();
    while let Some(id) = ahead.pop() {
        if !seen.insert(id) {
            continue;
        }
        match successors.get(id) {
            Some(next) => ahead.extend(next.iter().rev()),
            None => found.push(id.clone()),
        }
    }
    found
}
