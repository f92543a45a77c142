//! A scope that misses a path: the worker's request for it, and the paths that are granted with no person's word.
//!
//! A task whose scope has grown waits its turn again, so tasks that run together still have disjoint ones.

use super::Step;
use crate::plan::batch::{Ask, By};
use crate::plan::event::Event;
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::TaskKey;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::{Next, Task};
use crate::text;

/// More than this in one task is likelier a tool's litter than a gap in the plan.
const MOST_FREE_PATHS: usize = 100;
const MOST_NAMED: usize = 20;

/// Whether a request that had to wait may be granted after this.
pub(super) fn may_free_paths(event: &Event) -> bool {
    match event {
        Event::Moved { phase, .. } => phase.is_settled(),
        Event::Supplied { .. }
        | Event::Approved { .. }
        | Event::WidensFreely { .. }
        | Event::Revised { .. } => true,
        _ => false,
    }
}

fn named(paths: &[String]) -> String {
    text::some_of(paths.iter().map(|path| text::visible(path)), MOST_NAMED)
}

impl State {
    /// The other open tasks for its branch whose scopes overlap this one.
    fn holders<'a>(&'a self, task: &'a Task, scope: &'a Scope) -> impl Iterator<Item = &'a Task> {
        self.open_tasks().filter(move |other| {
            other.key != task.key
                && other.spec.replaces != Some(task.key)
                && self.branch_of(other) == self.branch_of(task)
                && other.scope.overlaps(scope)
        })
    }

    /// A sentence, if other tasks hold some of these paths.
    pub(super) fn name_holders(&self, task: &Task, paths: &[String]) -> Option<String> {
        let wanted = Scope::of_paths(paths);
        let holders = self.holders(task, &wanted).map(|other| {
            let is_held = |path: &&String| other.scope.overlaps(&Scope::of_paths([path]));
            let held: Vec<_> = paths.iter().filter(is_held).take(3).cloned().collect();
            format!("`{}` holds {}", other.id(), named(&held))
        });
        let holders: Vec<_> = holders.take(5).collect();
        if holders.is_empty() {
            return None;
        }
        Some(format!(
            "{}, so with `widen` the tasks take turns.",
            holders.join("; ")
        ))
    }

    /// Whether these paths may all join its scope with no person's word.
    pub(super) fn may_widen_freely(&self, task: &Task, paths: &[String]) -> bool {
        if !self.batch_of(task).settings.widens_freely()
            || paths.is_empty()
            || task.unvetted.len() + paths.len() > MOST_FREE_PATHS
        {
            return false;
        }
        let wanted = Scope::of_paths(paths);
        let is_each_a_path = wanted.entries().len() == paths.len()
            && !wanted.roots().contains("")
            && paths.iter().all(|path| wanted.contains(path));
        is_each_a_path
            && self.protected(task, paths).is_empty()
            && !self.holds_a_list(&wanted)
            && self.holders(task, &wanted).next().is_none()
    }

    /// Whoever may write a task list can add tasks to a run.
    fn holds_a_list(&self, scope: &Scope) -> bool {
        let mut lists = self.batches.values().flat_map(|it| &it.header.listing);
        lists.any(|list| scope.overlaps(&Scope::of_paths([&list.path])))
    }

    /// Only its saved work can show that a file is new, and so not protected.
    fn protected(&self, task: &Task, paths: &[String]) -> Vec<String> {
        let gate = self.gate(task);
        let is_protected = |path: &&String| {
            let adds = |change: &Change| change.path == **path && change.kind == ChangeKind::Added;
            gate.protects(path, !task.changes().any(adds))
        };
        paths.iter().filter(is_protected).cloned().collect()
    }
}

impl Step<'_> {
    /// Its worker has ended a turn with `request_scope`.
    pub(super) fn scope_wanted(&mut self, task: TaskKey, paths: Vec<String>, reason: &str) {
        let own = self.task(task);
        if self.state.may_widen_freely(own, &paths) {
            self.record(
                By::Rule,
                "widen",
                format!("{}: {}", own.id(), named(&paths)),
            );
            self.grant_scope(task, paths, true, None);
            return;
        }

        let mut lines = vec![format!(
            "It asks to write {}: {}",
            named(&paths),
            text::clip(reason, 2_000)
        )];
        let protected = self.state.protected(own, &paths);
        if !protected.is_empty() {
            lines.push(format!("These are protected: {}.", named(&protected)));
        }
        lines.extend(self.state.name_holders(own, &paths));
        lines.push("`widen` lets it go on with them. Rejected, it goes on without.".into());
        self.need_person(task, Ask::MoreScope(paths), lines.join("\n"));
    }

    pub(super) fn grant_scope(
        &mut self,
        task: TaskKey,
        paths: Vec<String>,
        freely: bool,
        words: Option<String>,
    ) -> &'static str {
        let granted = format!("Granted. You may also write: {}", named(&paths));
        self.emit(Event::Widened {
            task,
            paths,
            flags: Vec::new(),
            freely,
        });
        self.continue_with(task, granted, words);
        "goes on with a wider scope"
    }

    pub(super) fn refuse_scope(&mut self, task: TaskKey, words: Option<String>) -> &'static str {
        let refused =
            "Your scope stays as it is. Finish within it, or give up and say what is left.";
        self.continue_with(task, refused.into(), words);
        "goes on within its scope"
    }

    fn continue_with(&mut self, task: TaskKey, message: String, words: Option<String>) {
        let mut next = Next::Continue {
            message: Some(message),
        };
        if let Some(words) = words {
            next = next.telling(words);
        }
        self.queue(task, next);
    }

    /// For paths that its finished work has changed.
    pub(super) fn widen_freely(&mut self, task: TaskKey, paths: Vec<String>) {
        let subject = format!("{}: {}", self.task(task).id(), named(&paths));
        self.record(By::Rule, "widen", subject);
        self.emit(Event::Widened {
            task,
            paths,
            flags: Vec::new(),
            freely: true,
        });
        self.recheck(task);
    }

    /// Answers the requests whose paths no open task holds any longer.
    pub(super) fn grant_freed_paths(&mut self) {
        let is_for_scope = |ask: &Ask| matches!(ask, Ask::Scope(_) | Ask::MoreScope(_));
        let requests = self.state.requests.iter();
        let waiting: Vec<_> = requests
            .filter(|request| is_for_scope(&request.ask))
            .filter_map(|request| self.state.tasks.get(&request.task?))
            .filter(|task| {
                let batch = self.state.batch_of(task);
                batch.is_live() && batch.settings.widens_freely()
            })
            .map(|task| task.key)
            .collect();

        for task in waiting {
            let own = self.task(task);
            match self.state.request_of(task).map(|request| &request.ask) {
                Some(Ask::MoreScope(paths)) if self.state.may_widen_freely(own, paths) => {
                    self.scope_wanted(task, paths.clone(), "")
                }
                Some(Ask::Scope(paths))
                    if own.open_flags().next().is_none()
                        && self.state.may_widen_freely(own, paths) =>
                {
                    self.widen_freely(task, paths.clone())
                }
                _ => {}
            }
        }
    }
}
