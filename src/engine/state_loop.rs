//! The one owner of the state. It takes one message at a time, on a thread of its own, and writes only its decisions:
//! the journal, and which config has been trusted.
//!
//! After each message it starts and cancels jobs and services to match the state, and tells the watchers. So a
//! client never sees a plan at rest while something that follows from it has yet to begin.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use tokio::sync::oneshot;

use super::jobs::{self, Jobs};
use super::server::{Activity, Broadcaster, Interest, Outbox};
use super::services::coordinator::{self, Coordinator};
use super::services::hosts::HostKeepers;
use super::services::lists::{self, ListSync};
use super::services::notifier::Notifier;
use super::services::publisher::{self, Publisher};
use super::{EngineHandle, redact};
use crate::context::BatchContext;
use crate::error::{Context, Error, Result};
use crate::plan::decide::{self, Effects, Input, Reply};
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::outcome::Payer;
use crate::plan::state::State;
use crate::plan::task::Phase;
use crate::process::clock;
use crate::store::journal::Journal;
use crate::store::trust;

pub enum Message {
    Decide(Decide),
    /// Answered with whether all of them are in the journal.
    Record(Vec<Input>, oneshot::Sender<bool>),
    /// A task's worker, or else the coordinator, asks a person for a permission and waits for the answer.
    Permit {
        asker: Payer,
        what: String,
        answer: oneshot::Sender<bool>,
    },
    Look(Box<dyn FnOnce(&StateLoop) + Send>),
    /// It is called after each change, until it gives true.
    Wait(Waiter),
    Watch(Weak<Outbox>, Interest),
    JobEnded(jobs::Ended),
    ProbeEnded(jobs::Ended),
    Coordinator(coordinator::Message),
    Lists(lists::Message),
    Publisher(publisher::Message),
    /// The `notify` command has run, or is left to run on.
    Notified,
}

type Waiter = Box<dyn FnMut(&StateLoop) -> bool + Send>;
type MakeInput = Box<dyn FnOnce(&State) -> Result<Input> + Send>;

type TakeReply = Box<dyn FnOnce(&State, Result<Reply>) + Send>;

pub struct Decide {
    pub input: MakeInput,
    /// The sender's. Only the batches that the rules name get it.
    pub context: Option<BatchContext>,
    pub then: TakeReply,
}

pub struct StateLoop {
    engine: EngineHandle,
    state: State,
    journal: Journal,
    /// Why the journal can't be written. The state is then ahead of it, and nothing more is decided.
    failure: Option<Error>,
    /// They are never stored.
    contexts: BTreeMap<BatchId, BatchContext>,
    jobs: Jobs,
    hosts: HostKeepers,
    /// The workers that wait for a permission, by request.
    permissions: BTreeMap<String, oneshot::Sender<bool>>,
    waiters: Vec<Waiter>,
    broadcaster: Broadcaster,
    coordinator: Coordinator,
    lists: ListSync,
    publisher: Publisher,
    notifier: Notifier,
}

impl StateLoop {
    pub fn new(
        engine: EngineHandle,
        journal: Journal,
        state: State,
        coordinator: Coordinator,
        publisher: Publisher,
    ) -> Self {
        Self {
            engine,
            state,
            journal,
            failure: None,
            contexts: BTreeMap::new(),
            jobs: Jobs::default(),
            hosts: HostKeepers::default(),
            permissions: BTreeMap::new(),
            waiters: Vec::new(),
            broadcaster: Broadcaster::default(),
            coordinator,
            lists: ListSync::default(),
            publisher,
            notifier: Notifier::default(),
        }
    }

    pub fn start(self, inbox: Receiver<Message>) -> Result<()> {
        let runtime = tokio::runtime::Handle::current();
        let run = move || {
            let _in_runtime = runtime.enter();
            // The state may be half changed. Recovery from a sudden end is the path that is well trodden.
            if catch_unwind(AssertUnwindSafe(|| self.run(&inbox))).is_err() {
                std::process::exit(101);
            }
        };
        std::thread::Builder::new()
            .name("state".into())
            .spawn(run)
            .context("start the engine")?;
        Ok(())
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    pub fn lists(&self) -> &ListSync {
        &self.lists
    }

    pub fn context_of(&self, batch: BatchId) -> Option<&BatchContext> {
        self.contexts.get(&batch)
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn is_publishing(&self) -> bool {
        self.publisher.is_busy() || self.lists.is_busy()
    }

    pub fn is_notifying(&self) -> bool {
        self.notifier.is_busy()
    }

    pub fn has_work(&self) -> bool {
        !self.jobs.is_empty()
            || !self.state.is_idle()
            || self.coordinator.is_busy()
            || self.is_publishing()
    }

    fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            let received = match self.publisher.next_time() {
                Some(time) => inbox.recv_timeout(time.saturating_duration_since(Instant::now())),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            match received {
                Ok(message) => self.take(message),
                Err(RecvTimeoutError::Timeout) => self.settle(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Look(look) => {
                contained(|| look(self));
                return;
            }
            Message::Wait(mut waiter) => {
                if contained(|| waiter(self)) == Some(false) {
                    self.waiters.push(waiter);
                }
                return;
            }
            Message::Decide(decide) => return self.answer(decide),
            Message::Record(inputs, answer) => {
                let recorded = inputs.into_iter().all(|input| self.record(input).is_some());
                self.settle();
                let _ = answer.send(recorded);
                return;
            }
            Message::Permit {
                asker,
                what,
                answer,
            } => {
                let input = match asker.task {
                    Some(task) => Input::Permit(task, what),
                    None => Input::PermitInTurn {
                        branch: asker.branch.unwrap_or_default(),
                        what,
                    },
                };
                match self.record(input) {
                    Some(Reply::Asked(request)) => _ = self.permissions.insert(request, answer),
                    reply => _ = answer.send(reply == Some(Reply::Permitted)),
                }
            }
            Message::Watch(outbox, interest) => self.broadcaster.add(outbox, interest),
            Message::JobEnded(ended) => {
                self.jobs.remove(ended.task);
                self.take_result(ended);
            }
            Message::ProbeEnded(ended) => {
                self.jobs.remove_probe(ended.task);
                self.take_result(ended);
            }
            Message::Coordinator(message) => self.coordinator.take(message, &self.state),
            Message::Lists(message) => self.lists.take(message, &self.state, &self.engine),
            Message::Publisher(message) => self.publisher.take(message, &self.state),
            Message::Notified => self.notifier.delivered(),
        }
        self.settle();
    }

    fn answer(
        &mut self,
        Decide {
            input,
            context,
            then,
        }: Decide,
    ) {
        let Some(input) = contained(|| input(&self.state)) else {
            return;
        };
        let reply = input.and_then(|input| self.decide(input, context.as_ref()));
        self.settle();
        contained(|| then(&self.state, reply));
    }

    /// For an input that nobody waits on.
    fn record(&mut self, input: Input) -> Option<Reply> {
        self.decide(input, None)
            .inspect_err(|error| tracing::warn!("an input was refused: {error}"))
            .ok()
    }

    fn take_result(&mut self, ended: jobs::Ended) {
        if let Some(input) = ended.input {
            self.record(*input);
        }
    }

    fn decide(&mut self, mut input: Input, sender: Option<&BatchContext>) -> Result<Reply> {
        // Jobs fail for the move, and no task is to blame. The next engine finds what a kill would have left.
        if self.failure.is_none() && self.engine.has_lost_repository() {
            let common = self.engine.layout.common.display();
            let error = Error::new(format!("the repository at {common} was moved or deleted"));
            self.failure = Some(error.hint("Run `fanout resume` where it is now."));
            self.engine.stopping.cancel();
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }

        let task = redact::task_of(&input).and_then(|key| self.state.tasks.get(&key));
        let own = task.and_then(|task| self.contexts.get(&task.batch));
        for context in own.into_iter().chain(sender) {
            redact::input(&mut input, &context.secrets);
        }

        let now = clock::now();
        let decision = decide::decide(&mut self.state, input, &now);
        if !decision.events.is_empty() {
            let durable = decision.events.iter().any(|event| {
                matches!(
                    event,
                    Event::Moved {
                        phase: Phase::Landing,
                        ..
                    }
                )
            });
            if let Err(error) = self
                .journal
                .append(now.ms, &decision.events, &self.state, durable)
            {
                tracing::error!("{error}");
                self.failure = Some(error.clone());
                self.engine.stopping.cancel();
                return Err(error);
            }
        }
        // Whatever the approval starts must find its config trusted.
        if let Some(digest) = &decision.effects.trusted
            && let Err(error) = trust::grant(&self.engine.layout, digest)
        {
            tracing::warn!("{error}");
        }

        if let Some(context) = sender {
            self.publisher
                .on_command(&decision.effects.acted_on, context, &self.state);
            self.attach(&decision.events, context);
        }
        for event in &decision.events {
            self.follow(event, &decision.effects);
        }
        decision.reply
    }

    /// The one way in which a batch gets a context.
    fn attach(&mut self, events: &[Event], context: &BatchContext) {
        for event in events {
            if let Event::Supplied {
                batch, settings, ..
            } = event
            {
                let context = &context.at_level(settings.sandbox);
                self.contexts.insert(*batch, context.clone());
                self.publisher.on_context(*batch, context);
                self.coordinator.on_context(*batch, context);
            }
        }
    }

    fn follow(&mut self, event: &Event, effects: &Effects) {
        match event {
            Event::Forgotten { batch } => {
                self.contexts.remove(batch);
            }
            Event::Closed { request } => {
                if let Some(worker) = self.permissions.remove(request) {
                    let _ = worker.send(effects.permitted.as_ref() == Some(request));
                }
            }
            Event::Steered { task, .. } => self.jobs.on_steered(*task),
            _ => {}
        }
        self.broadcaster.on_event(event);
        self.coordinator.on_event(event);
        self.lists.on_event(event, &self.state, &self.contexts);
        self.publisher.on_event(event, &self.state);
        self.notifier.on_event(event, &self.state);
    }

    /// Brings all that runs, and all who watch or wait, into line with the state.
    fn settle(&mut self) {
        let is_stopping = self.engine.stopping.is_cancelled();
        if is_stopping {
            self.coordinator.interrupt_all();
        } else {
            self.start_turns();
            self.lists.start_what_is_due(&self.state, &self.engine);
        }
        self.hosts
            .reconcile(&self.state, &self.contexts, &self.engine);
        self.jobs
            .reconcile(&self.state, &self.contexts, &self.engine);
        if self.failure.is_none() {
            let is_still = if is_stopping {
                self.jobs.is_empty()
            } else {
                self.state.paused || self.state.is_idle()
            };
            self.publisher
                .start_what_is_due(&self.state, is_still, &self.engine);
            self.notifier
                .start_what_is_due(&self.state, &self.contexts, &self.engine);
        }

        let activity = Activity {
            idle: self.state.is_idle() && self.jobs.all_wait_for_a_person(&self.state),
            publishing: self.is_publishing(),
            coordinator: &self.coordinator,
        };
        self.broadcaster
            .broadcast(&self.state, &activity, &self.engine.feed);

        let mut waiters = std::mem::take(&mut self.waiters);
        waiters.retain_mut(|waiter| contained(|| waiter(self)) == Some(false));
        self.waiters = waiters;
    }

    fn start_turns(&mut self) {
        for prompt in self.coordinator.due_prompts(&self.state) {
            if let Some(Reply::Turn(turn)) = self.record(Input::BeginTurn {
                by: prompt.thread.by,
                cause: prompt.cause(),
                branch: prompt.thread.branch.clone(),
            }) {
                self.notifier.on_turn(&prompt.thread.context);
                self.coordinator
                    .start(prompt, turn, &self.state, &self.engine);
            }
        }
    }
}

/// A closure can't change the state, so its panic fails only whoever sent it.
fn contained<T>(closure: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(closure)).ok()
}
