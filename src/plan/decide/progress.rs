//! What jobs and services report while they run. A report on a task that has moved on, or is gone, is dropped.

use super::{Step, Topic};
use crate::plan::event::Event;
use crate::plan::id::{Oid, TaskKey};
use crate::plan::outcome::Wait;
use crate::plan::task::{Phase, Task};

impl Step<'_> {
    fn running(&self, task: TaskKey) -> Option<&Task> {
        self.state
            .tasks
            .get(&task)
            .filter(|task| task.phase.is_running())
    }

    pub(super) fn wait(&mut self, task: TaskKey, wait: Option<Wait>) {
        if self.running(task).is_some_and(|task| task.wait != wait) {
            self.emit(Event::Waited { task, wait });
        }
    }

    pub(super) fn set_up(&mut self, task: TaskKey, running: bool) {
        if self
            .running(task)
            .is_some_and(|task| task.setting_up != running)
        {
            self.emit(Event::SettingUp { task, running });
        }
    }

    /// Gives the worker the messages that it has not had.
    pub(super) fn take_steering(&mut self, task: TaskKey) -> Vec<String> {
        let working = self
            .running(task)
            .filter(|task| task.phase == Phase::Working);
        let words: Vec<_> = working
            .into_iter()
            .flat_map(Task::undelivered)
            .map(String::from)
            .collect();
        if !words.is_empty() {
            self.emit(Event::Delivered { task });
        }
        words
    }

    pub(super) fn warn_of_task(&mut self, task: TaskKey, warning: String) {
        if self.state.tasks.contains_key(&task) {
            self.emit(Event::Warned { task, warning });
        }
    }

    pub(super) fn warn(&mut self, topic: Topic, warning: Option<String>) {
        if self.state.general_warnings.get(topic.name()) != warning.as_ref() {
            self.emit(Event::Troubled {
                topic: topic.name().into(),
                trouble: warning,
            });
        }
    }

    pub(super) fn tip_moved(&mut self, branch: String, from: &Oid, to: Oid) {
        // During a landing, the one who looked may have seen either side of it.
        if self.state.tips.get(&branch) == Some(from) && !self.state.is_landing_on(&branch) {
            self.emit(Event::Tip { branch, commit: to });
        }
    }

    pub(super) fn pushed(&mut self, branch: String, commit: Oid, error: Option<String>) {
        let is_news = self
            .state
            .pushes
            .get(&branch)
            .is_some_and(|push| error.is_none() || push.error != error);
        if is_news {
            self.emit(Event::Pushed {
                branch,
                commit,
                error,
            });
        }
    }
}
