//! The rules: an input and the time give events, or a refusal. After each input, whatever can move is moved.

mod admit;
mod advance;
mod amend;
mod answer;
mod batches;
mod blame;
mod contexts;
mod corrections;
mod input;
mod money;
mod permissions;
mod placement;
mod progress;
mod propose;
mod red_branch;
mod refused_hosts;
mod replace;
mod reruns;
mod results;
mod scope_request;
#[cfg(test)]
mod simulation;
mod task_commands;
mod turns;
mod widening;

pub use answer::Answer;
pub use contexts::{AttachContext, ContextOffer};
pub use corrections::{Correction, Edited, Import};
pub use input::{Audited, Input, Reply, Said, Topic};
pub use propose::{Entry, GitStatus, Proposal};
pub use results::{Checked, JobOutcome, Landing, Left, Worked};
pub use task_commands::{Retry, TaskCommand};
pub use turns::{Turn, TurnCause};

use super::attempt::AttemptResult;
use super::batch::{Ask, By, Request};
use super::event::Event;
use super::id::{BatchId, TaskKey, digest};
use super::slice::Candidate;
use super::state::State;
use super::task::{Next, Phase, Task};
use super::waiting::WaitingIndex;
use crate::error::{Error, Result};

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
    pub effects: Effects,
}

/// What the engine must do beside storing the events.
#[derive(Debug, Default)]
pub struct Effects {
    /// The repository config that an approval has trusted.
    pub trusted: Option<String>,
    /// The permission request that a person has granted.
    pub permitted: Option<String>,
    /// The batches that a command was about. One that has no context is published with the sender's.
    pub acted_on: Vec<BatchId>,
}

struct Step<'a> {
    state: &'a mut State,
    /// The session's, which is kept current here for the length of the step.
    waiting: Option<WaitingIndex>,
    now: u64,
    events: Vec<Event>,
    effects: Effects,
}

pub fn decide(state: &mut State, input: Input, now: &Now) -> Decision {
    let mut step = Step {
        waiting: state.session.waiting.take(),
        state,
        now: now.ms,
        events: Vec::new(),
        effects: Effects::default(),
    };
    if step.state.ledger.is_over_on(&now.date) {
        step.emit(Event::Day {
            date: now.date.clone(),
        });
    }
    let reply = step.take(input);
    step.advance();
    step.place_on_hosts();
    step.state.session.waiting = step.waiting;
    Decision {
        events: step.events,
        reply,
        effects: step.effects,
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
            Input::Restart => {
                self.warn(Topic::Hosts, None);
                self.restart()
            }

            Input::Propose(_, proposal)
                if proposal
                    .amends
                    .is_some_and(|batch| !self.state.batches.contains_key(&batch)) =>
            {
                return Err(
                    Error::refused("the batch has left the plan").hint("Run its plan again.")
                );
            }
            Input::Propose(by, proposal) => return Ok(Reply::Batch(self.propose(by, *proposal))),
            Input::Amend(by, task, proposal, offer) => {
                return self
                    .amend_task(by, task, *proposal, &offer)
                    .map(Reply::Said);
            }
            Input::Import(by, import) => return self.import(by, *import).map(Reply::Said),
            Input::Approve(by, answer, offer) => {
                return self.approve(by, answer, &offer).map(Reply::Said);
            }
            Input::Reject(by, request, words) => {
                return self.reject(by, &request, words).map(Reply::Said);
            }
            Input::StopClock(request) => self.stop_clock(&request),
            Input::Command(by, task, command, offer) => {
                return self.command(by, task, command, &offer).map(Reply::Said);
            }
            Input::Resume { by, budget, offer } => {
                return self.resume(by, budget, &offer).map(Reply::Said);
            }
            Input::CarryOn(by, task, offer) => {
                return self.carry_on(by, task, &offer).map(Reply::Said);
            }
            Input::Pause(by) => self.pause(by, true),
            Input::Record(by, Audited::Stop) => self.record(by, "stop", "all work"),
            Input::Record(by, Audited::WrongToken { subject }) => {
                self.record(by, "give a wrong token", subject)
            }

            Input::BeginTurn { by, cause, branch } => {
                return Ok(Reply::Turn(self.begin_turn(by, cause, &branch)));
            }
            Input::ProposeInTurn(by, proposal) => {
                return Ok(Reply::Batch(self.propose_in_turn(by, *proposal)));
            }
            Input::Remember(instruction) => self.remember(instruction),

            Input::Correct(corrections) => {
                for correction in corrections {
                    self.correct(correction);
                }
            }
            Input::Unlist(tasks, starting) => {
                for (task, edited) in tasks {
                    self.unlist(task, edited, starting == Some(task));
                }
            }
            Input::Ticked {
                batch,
                commit,
                pushes,
            } => self.ticked(batch, commit, pushes),
            Input::Tip { branch, from, to } => self.tip_moved(branch, &from, to),
            Input::TipChecked {
                branch,
                commit,
                red,
            } => self.note_red_branch(&branch, commit, Vec::from_iter(red)),
            Input::ForgetLoneChecks => self.set_lone_checks(Vec::new()),
            Input::Pushed {
                branch,
                commit,
                error,
            } => self.pushed(branch, commit, error),
            Input::Warning(topic, warning) => self.warn(topic, warning),

            Input::Host { key, name, state } => self.host_changed(key, name, state),
            Input::HostIsSlow { key, name, words } => self.host_is_slow(key, name, words),

            Input::Done(task, outcome) => self.done(task, outcome),
            Input::TaskWarning(task, warning) => self.warn_of_task(task, warning),
            Input::Wait(task, wait) => self.wait(task, wait),
            Input::SetUp(task, running) => self.set_up(task, running),
            Input::HostRefused(task, host) => self.note_refusal(task, host),
            Input::TakeSteering(task) => return Ok(Reply::Steering(self.take_steering(task))),
            Input::Permit(task, text) => return Ok(self.permit(task, text)),
            Input::PermitInTurn { branch, what } => return Ok(self.permit_in_turn(branch, what)),
            Input::EndTurn(branch) => self.close_turn_requests(Some(&branch)),
            Input::Reserve { payer, worst, day } => return Ok(self.reserve(payer, worst, day)),
            Input::Charge {
                call,
                payer,
                usage,
                day,
            } => return Ok(self.charge(call, payer, usage, day)),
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
        if phase.is_success() {
            self.warn_of_hosts(task);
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

    fn cancel(&mut self, task: TaskKey, reason: String) {
        self.go(task, Phase::Cancelled { reason });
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

    /// Sends the saved work to be built and checked afresh.
    fn recheck(&mut self, task: TaskKey) {
        self.unstack(task);
        self.queue(task, Next::Check);
    }

    fn stack(&mut self, task: TaskKey, candidate: Candidate) {
        self.emit(Event::Stacked {
            task,
            candidate: Some(candidate),
        });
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
