//! The gate's one request: about paths outside a task's scope, and about flags on its work.
//!
//! No work with an unanswered flag joins the landing queue, and an answer counts only for the flags that its request
//! showed, until the work is saved anew.

use super::Step;
use crate::plan::attempt::AttemptResult;
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::flag::{Concern, Flag};
use crate::plan::gate::{Change, Stray};
use crate::plan::id::TaskKey;
use crate::plan::task::{Phase, Task};
use crate::text;

/// Any further flags make the next request.
const MOST_FLAGS_SHOWN: usize = 50;
const STRAY_CHOICES: &str = "`widen` lands them too, `drop` lands the rest without them, and `redo` sends the task back. \
                             A file that a tool makes belongs in .gitignore.";
const FILE_CHOICES: &str = "`widen` lands these files too, and so lets them be pushed; `drop` lands the rest without \
                            them; and `redo` sends the task back.";
const LARGE_FILE_NOTE: &str = "A remote that refuses a large file refuses every later push too. Such a file belongs in .gitignore or Git LFS.";
const CHECK_SCRIPT_NOTE: &str =
    "A task whose `write` names a check's script may change it unasked.";
const SUBMODULE_NOTE: &str =
    "No commit here can hold an edit inside a submodule, so even `widen` leaves that out.";
const SUBMODULE_CHOICES: &str = "No commit here can hold such an edit. `drop` lands the rest without it, as does \
                                 `widen`, and `redo` sends the task back.";

/// The flags that a request made now would show.
fn flags_to_show(task: &Task) -> Vec<Flag> {
    let mut shown = Vec::new();
    for flag in task.open_flags() {
        if shown.len() == MOST_FLAGS_SHOWN {
            break;
        }
        if !shown.contains(flag) {
            shown.push(flag.clone());
        }
    }
    shown
}

fn is_submodule(path: &str, flags: &[Flag]) -> bool {
    flags
        .iter()
        .any(|flag| flag.path == path && flag.submodule_edit().is_some())
}

fn choices(flags: &[Flag], has_strays: bool) -> String {
    let in_submodules = flags.iter().filter_map(Flag::submodule_edit).count();
    let is_large = |flag: &Flag| matches!(flag.concern, Concern::Large { .. });
    let is_check_script = |flag: &Flag| matches!(flag.concern, Concern::CheckScript { .. });
    if flags.is_empty() {
        return STRAY_CHOICES.into();
    }
    if in_submodules == flags.len() && !has_strays {
        return SUBMODULE_CHOICES.into();
    }

    let mut sentences = vec![FILE_CHOICES];
    if flags.iter().any(is_large) {
        sentences.push(LARGE_FILE_NOTE);
    }
    if flags.iter().any(is_check_script) {
        sentences.push(CHECK_SCRIPT_NOTE);
    }
    if in_submodules > 0 {
        sentences.push(SUBMODULE_NOTE);
    }
    sentences.join(" ")
}

impl Step<'_> {
    /// Gates the saved work, and puts it in the landing queue if it passes.
    pub(super) fn submit(&mut self, task: TaskKey) {
        let own = self.task(task);
        let gate = self.state.gate(own);
        let strays: Vec<_> = own
            .changes()
            .filter(|change| gate.judge(change).is_some())
            .cloned()
            .collect();

        if !strays.is_empty() || own.open_flags().next().is_some() {
            self.strayed(task, strays);
        } else if own.changes().next().is_none() {
            self.changed_nothing(task);
        } else {
            self.go(task, Phase::Checking);
        }
    }

    fn changed_nothing(&mut self, task: TaskKey) {
        let own = self.task(task);
        let mut text = if own.work.is_some() {
            "Without the dropped paths, it has changed nothing.".to_owned()
        } else {
            let who = if own.has_model() {
                "The worker"
            } else {
                "The command"
            };
            match &own.report {
                Some(report) => format!(
                    "{who} changed nothing. It said: {}",
                    text::clip(report, 2_000)
                ),
                None => format!("{who} changed nothing."),
            }
        };
        if let Some(remark) = own.remark_on_left_out() {
            text = format!("{text}\n{remark}");
        }
        self.ask_to_accept(task, text);
    }

    pub(super) fn ask_to_accept(&mut self, task: TaskKey, why: String) {
        let text = format!("{why}\nIf that is right, `accept` counts the task as done.");
        self.conclude(task, AttemptResult::ChangedNothing);
        self.need_person(task, Ask::NoChange, text);
    }

    /// Asks about these paths, and about the task's open flags.
    pub(super) fn strayed(&mut self, task: TaskKey, strays: Vec<Change>) {
        let flags = flags_to_show(self.task(task));
        let mut paths: Vec<_> = strays.iter().map(|change| change.path.clone()).collect();
        if flags.is_empty() && self.state.may_widen_freely(self.task(task), &paths) {
            return self.widen_freely(task, paths);
        }

        let mut lines: Vec<_> = flags.iter().map(Flag::sentence).collect();
        if !strays.is_empty() {
            lines.push(self.name_strays(task, &strays));
            lines.extend(self.state.name_holders(self.task(task), &paths));
            self.conclude(task, AttemptResult::Strayed);
        }
        lines.push(choices(&flags, !strays.is_empty()));

        for flag in flags {
            if !paths.contains(&flag.path) {
                paths.push(flag.path);
            }
        }
        self.need_person(task, Ask::Scope(paths), lines.join("\n"));
    }

    fn name_strays(&self, task: TaskKey, strays: &[Change]) -> String {
        let gate = self.state.gate(self.task(task));
        let (protected, outside): (Vec<_>, Vec<_>) = strays
            .iter()
            .partition(|change| gate.judge(change) == Some(Stray::Protected));

        let mut sentences = Vec::new();
        for (changes, what) in [
            (outside, "paths outside its scope"),
            (protected, "protected files"),
        ] {
            if !changes.is_empty() {
                let paths = changes.iter().map(|change| text::visible(&change.path));
                sentences.push(format!("It changed {what}: {}.", text::some_of(paths, 20)));
            }
        }
        sentences.join(" ")
    }

    /// The flags that the task's request for these paths showed, and those of the paths that a slice can hold.
    fn shown(&self, task: TaskKey, mut paths: Vec<String>) -> (Vec<Flag>, Vec<String>) {
        let own = self.task(task);
        let mut flags = flags_to_show(own);
        flags.retain(|flag| paths.contains(&flag.path));
        // The commit that a submodule is pinned to may have changed as well.
        paths.retain(|path| {
            !is_submodule(path, &flags) || own.changes().any(|change| change.path == *path)
        });
        (flags, paths)
    }

    pub(super) fn widen(&mut self, task: TaskKey, paths: Vec<String>) -> &'static str {
        let (flags, paths) = self.shown(task, paths);
        let said = if flags.is_empty() {
            "has a wider scope, and goes to its checks"
        } else if flags.iter().any(|flag| flag.submodule_edit().is_some()) {
            "goes to its checks, without its edits inside submodules"
        } else {
            "goes to its checks with those files"
        };
        self.emit(Event::Widened {
            task,
            paths,
            flags,
            freely: false,
        });
        self.recheck(task);
        said
    }

    pub(super) fn drop_paths(&mut self, task: TaskKey, paths: Vec<String>) -> &'static str {
        let (mut flags, paths) = self.shown(task, paths);
        // A file's flag must still stop that file, should it find a way back into the slice.
        flags.retain(|flag| flag.submodule_edit().is_some());
        self.emit(Event::Dropped { task, paths, flags });
        self.recheck(task);
        "goes to its checks without those paths"
    }

    pub(super) fn redo(
        &mut self,
        task: TaskKey,
        paths: Vec<String>,
        words: Option<String>,
    ) -> &'static str {
        let (flags, mut paths) = self.shown(task, paths);
        let (in_submodules, on_files): (Vec<_>, Vec<_>) = flags
            .into_iter()
            .partition(|flag| flag.submodule_edit().is_some());

        let mut lines = Vec::new();
        if !on_files.is_empty() {
            lines.push("None of this may be committed. Take it out of your changes:".to_owned());
            lines.extend(on_files.iter().map(Flag::sentence));
        }
        let own = self.task(task);
        let gate = self.state.gate(own);
        paths.retain(|path| {
            let is_stray = |change: &Change| change.path == *path && gate.judge(change).is_some();
            !on_files.iter().any(|flag| flag.path == *path) || own.changes().any(is_stray)
        });
        if !paths.is_empty() {
            let paths = text::some_of(paths.iter().map(|path| text::visible(path)), 50);
            lines.push(format!(
                "You may not change these paths. Undo your changes to them: {paths}"
            ));
        }

        // A worker has no git inside a submodule, and so could not undo its edits there.
        if !in_submodules.is_empty() {
            let names = in_submodules.iter().map(|flag| text::visible(&flag.path));
            lines.push(format!(
                "You may not change files inside a submodule. Your changes in these were undone: {}",
                text::some_of(names, 50)
            ));
            self.emit(Event::Dropped {
                task,
                paths: Vec::new(),
                flags: in_submodules,
            });
        }
        self.send_back(task, Some(lines.join("\n")), words)
    }
}
