//! The rules: an input and the time give events, or a refusal. After each input, whatever can move is moved.

mod admit;
mod advance;
mod answer;
mod batches;
mod blame;
mod corrections;
mod money;
mod propose;
mod results;
#[cfg(test)]
mod simulation;
mod task_commands;

pub use answer::Answer;
pub use batches::AttachContext;
pub use corrections::{Correction, Edited};
pub use propose::{Entry, GitStatus, Proposal};
pub use results::{JobOutcome, Landing, Worked};
pub use task_commands::{Retry, TaskCommand};

use super::batch::{Ask, By, Request};
use super::event::Event;
use super::id::{BatchId, CallId, Oid, TaskKey, digest};
use super::money::{Money, Usage};
use super::outcome::{Payer, Wait};
use super::settings::Limit;
use super::state::State;
use super::task::{AttemptResult, Next, Phase, Task};
use super::waiting::WaitingIndex;
use crate::error::Result;

#[derive(Debug, Clone)]
pub enum Input {
    /// The engine is ending. No batch is live any more, and the results of jobs still count.
    Halt,
    /// No job is running, and whatever they left has been reported.
    Restart,
    Propose(By, Box<Proposal>),
    AttachContext(By, Box<AttachContext>),
    Approve(By, Answer),
    Reject(By, String),
    StopClock(String),
    Command(By, TaskKey, TaskCommand),
    Pause(By, bool),
    Remember(String),
    Correct(Vec<Correction>),
    /// Tasks whose list was edited, and the one whose first worker is about to start.
    Unlist(Vec<(TaskKey, Edited)>, Option<TaskKey>),
    /// Late ticks for this batch have landed as this commit, and whether that is to be pushed.
    Ticked(BatchId, Oid, bool),
    /// What is wrong, or no longer is, with something that belongs to no task.
    Warning(&'static str, Option<String>),
    /// Sets a running batch's budget.
    Budget(By, BatchId, Money),
    /// An unconfined worker changed something outside its worktree.
    TaskWarning(TaskKey, String),
    /// For the audit log alone: who did what, to what.
    Record(By, &'static str, String),
    /// The coordinator has been given these tasks' landing notes.
    Noted(Vec<TaskKey>),
    Done(TaskKey, JobOutcome),
    /// A branch is not where it was last seen.
    Tip {
        branch: String,
        from: Oid,
        to: Oid,
    },
    Pushed {
        branch: String,
        commit: Oid,
        error: Option<String>,
    },
    /// `day` is the day's limit for a payer with no task.
    Reserve {
        payer: Payer,
        worst: Usage,
        day: Limit,
    },
    Charge {
        call: Option<CallId>,
        payer: Payer,
        usage: Usage,
        day: Limit,
    },
    Wait(TaskKey, Option<Wait>),
    /// Whether `setup` is running for the task.
    SetUp(TaskKey, bool),
    /// The worker has taken the task's steering.
    Delivered(TaskKey),
    /// A worker asks for a permission.
    Permit(TaskKey, String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Reply {
    #[default]
    Nothing,
    /// A sentence for whoever asked, and the tasks that it is about.
    Said(String, Vec<TaskKey>),
    Batch(BatchId),
    Granted(CallId),
    /// Calls in flight hold the room, or work is paused.
    Later,
    OverBudget,
}

#[derive(Debug, Clone)]
pub struct Now {
    /// Milliseconds since 1970.
    pub ms: u64,
    /// The local date, to which the day's budget belongs.
    pub date: String,
}

/// The events have been applied to the state, and must be stored before anything is done on their word.
#[derive(Debug)]
pub struct Decision {
    pub events: Vec<Event>,
    pub reply: Result<Reply>,
    /// The repository config that an approval has trusted.
    pub trusted: Option<String>,
}

struct Step<'a> {
    state: &'a mut State,
    /// The session's, which is kept current here for the length of the step.
    waiting: Option<WaitingIndex>,
    now: u64,
    events: Vec<Event>,
    trusted: Option<String>,
}

pub fn decide(state: &mut State, input: Input, now: &Now) -> Decision {
    let mut step = Step {
        waiting: state.session.waiting.take(),
        state,
        now: now.ms,
        events: Vec::new(),
        trusted: None,
    };
    if step.state.ledger.is_over_on(&now.date) {
        step.emit(Event::Day {
            date: now.date.clone(),
        });
    }
    let reply = step.take(input);
    step.advance();
    step.state.session.waiting = step.waiting;
    Decision {
        events: step.events,
        reply,
        trusted: step.trusted,
    }
}

/// Makes the state what a new engine would find, for a reader while none is running.
pub fn as_stopped(state: &mut State, now: &Now) {
    decide(state, Input::Restart, now);
}

impl Step<'_> {
    fn take(&mut self, input: Input) -> Result<Reply> {
        match input {
            Input::Halt => self.halt(),
            Input::Restart => self.restart(),
            Input::Propose(by, proposal) => return Ok(Reply::Batch(self.propose(by, *proposal))),
            Input::AttachContext(by, supply) => self.supply(by, *supply),
            Input::Approve(by, answer) => return self.approve(by, answer),
            Input::Reject(by, request) => return self.reject(by, &request),
            Input::StopClock(request) => self.stop_clock(&request),
            Input::Command(by, task, order) => {
                return Ok(Reply::Said(self.order(by, task, order)?, vec![task]));
            }
            Input::Pause(by, paused) => self.pause(by, paused),
            Input::Budget(by, batch, limit) => {
                self.record(by, "set the budget", format!("batch {batch}: {limit}"));
                self.set_budget(batch, Some(limit));
            }
            Input::TaskWarning(task, warning) => self.emit(Event::Warned { task, warning }),
            Input::Record(by, action, subject) => self.record(by, action, subject),
            Input::Remember(instruction) => self.remember(instruction),
            Input::Correct(corrections) => corrections
                .into_iter()
                .for_each(|correction| self.correct(correction)),
            Input::Unlist(tasks, starting) => {
                tasks
                    .into_iter()
                    .for_each(|(task, edited)| self.unlist(task, edited, starting == Some(task)));
            }
            Input::Ticked(batch, commit, pushes) => self.ticked(batch, commit, pushes),
            Input::Warning(topic, trouble)
                if self.state.general_warnings.get(topic) == trouble.as_ref() => {}
            Input::Warning(topic, trouble) => self.emit(Event::Troubled {
                topic: topic.into(),
                trouble,
            }),
            Input::Noted(tasks) => tasks
                .into_iter()
                .for_each(|task| self.emit(Event::Noted { task })),
            Input::Done(task, done) => self.done(task, done),
            Input::Tip { branch, from, to } => {
                // During a landing, the one who looked may have seen either side of it.
                if self.state.tips.get(&branch) == Some(&from) && !self.state.is_landing_on(&branch)
                {
                    self.emit(Event::Tip { branch, commit: to });
                }
            }
            Input::Pushed {
                branch,
                commit,
                error,
            } => {
                if self
                    .state
                    .pushes
                    .get(&branch)
                    .is_some_and(|push| error.is_none() || push.error != error)
                {
                    self.emit(Event::Pushed {
                        branch,
                        commit,
                        error,
                    });
                }
            }
            Input::Reserve { payer, worst, day } => return Ok(self.reserve(payer, worst, day)),
            Input::Charge {
                call,
                payer,
                usage,
                day,
            } => return Ok(self.charge(call, payer, usage, day)),
            Input::Wait(task, wait) => {
                if self
                    .state
                    .tasks
                    .get(&task)
                    .is_some_and(|task| task.phase.is_running() && task.wait != wait)
                {
                    self.emit(Event::Waited { task, wait });
                }
            }
            Input::SetUp(task, running) => {
                if self
                    .state
                    .tasks
                    .get(&task)
                    .is_some_and(|task| task.phase.is_running() && task.setting_up != running)
                {
                    self.emit(Event::SettingUp { task, running });
                }
            }
            Input::Delivered(task) => self.emit(Event::Delivered { task }),
            Input::Permit(task, text) => self.ask(Ask::Permission, Some(task), text),
        }
        Ok(Reply::Nothing)
    }

    fn emit(&mut self, event: Event) {
        let about = match &event {
            Event::Closed { request } => self
                .state
                .request(request)
                .ok()
                .and_then(|request| request.task),
            event => event.task(),
        };
        // The journal must always load, so an event that does not apply is never stored.
        if self.state.apply(&event, self.now).is_none() {
            debug_assert!(false, "{event:?} does not apply");
            return;
        }
        if !WaitingIndex::can_follow(&event) {
            self.waiting = None;
        } else if let Some(waiting) = &mut self.waiting
            && let Some(task) = about.and_then(|key| self.state.tasks.get(&key))
        {
            waiting.on_event(self.state, task, &event);
        }
        self.events.push(event);
    }

    fn task(&self, key: TaskKey) -> &Task {
        &self.state.tasks[&key]
    }

    fn record(&mut self, by: By, action: &str, subject: impl Into<String>) {
        self.emit(Event::Decided {
            by,
            action: action.into(),
            subject: subject.into(),
        });
    }

    /// Moves a task on, which closes whatever was being asked about it.
    fn go(&mut self, task: TaskKey, phase: Phase) {
        while let Some(request) = self.state.request_of(task) {
            self.emit(Event::Closed {
                request: request.id.clone(),
            });
        }
        self.emit(Event::Moved { task, phase });
    }

    fn queue(&mut self, task: TaskKey, next: Next) {
        self.go(task, Phase::Queued(next));
    }

    fn fail(&mut self, task: TaskKey, reason: String) {
        self.go(
            task,
            Phase::Failed {
                reason,
                replan: false,
            },
        );
    }

    fn need_person(&mut self, task: TaskKey, ask: Ask, text: String) {
        self.go(task, Phase::NeedsYou);
        self.ask(ask, Some(task), text);
    }

    fn ask(&mut self, ask: Ask, task: Option<TaskKey>, text: String) {
        let seed = |salt: u32| digest(format!("{} {} {salt}", self.state.requests_made, self.now));
        let mut ids = (0..).map(|salt| seed(salt)[..4 + salt as usize / 8 % 8].to_owned());
        let id = ids
            .find(|id| self.state.requests.iter().all(|request| request.id != *id))
            .unwrap_or_default();
        self.emit(Event::Asked {
            request: Request {
                id,
                ask,
                task,
                text,
            },
        });
    }

    /// Notes how the latest attempt ended, for the trail.
    fn conclude(&mut self, task: TaskKey, result: AttemptResult) {
        let latest = self.task(task).attempts.last();
        if latest.is_some_and(|attempt| attempt.result.as_ref() != Some(&result)) {
            self.emit(Event::Concluded { task, result });
        }
    }

    /// Drops a candidate, so that the work is built and checked afresh.
    fn unstack(&mut self, task: TaskKey) {
        if self.task(task).candidate.is_some() {
            self.emit(Event::Stacked {
                task,
                candidate: None,
            });
        }
    }
}
