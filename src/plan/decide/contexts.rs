//! Which batches take the context of the client who acts on them: its checkout, config and environment.
//!
//! A batch keeps its submitter's for as long as that engine runs. It takes another only when it has none, or when a
//! person retries or resumes it while nothing in it moves.

use std::collections::{BTreeMap, BTreeSet};

use super::{Retry, Said, Step};
use crate::error::{Error, Result};
use crate::plan::batch::{By, Untrusted};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::{Money, Usage};
use crate::plan::settings::{BatchSettings, SandboxLevel, Widen};
use crate::plan::task::{Next, Phase, Spec, Task};

/// A client's context, as far as the rules need it. What is wrong with it matters only if a batch would take it.
#[derive(Debug, Clone)]
pub enum ContextOffer {
    Ready(Box<AttachContext>),
    /// Its config or repository can't be read.
    Unreadable(Error),
    /// Its config allows no work on this machine.
    Forbidden(Error),
}

#[derive(Debug, Clone, Default)]
pub struct AttachContext {
    pub settings: BatchSettings,
    pub untrusted: Option<Untrusted>,
    /// The open tasks that this config makes dearer than their card said.
    pub dearer: BTreeMap<TaskKey, Usage>,
    /// The secrets that its settings spell out.
    pub secret_values: Vec<String>,
    /// A flag gave the sandbox's level.
    pub is_level_given: bool,
}

impl ContextOffer {
    #[cfg(any(test, feature = "fuzz"))]
    pub fn of(settings: BatchSettings) -> Self {
        Self::Ready(Box::new(AttachContext {
            settings,
            ..AttachContext::default()
        }))
    }

    pub(super) fn context(&self) -> Result<&AttachContext> {
        match self {
            Self::Ready(context) => Ok(context),
            Self::Unreadable(error) | Self::Forbidden(error) => Err(error.clone()),
        }
    }
}

/// When a batch that takes a context goes back on a card.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Card {
    IfUnseen,
    /// Even if it was approved, so that a person sees what is left.
    Always,
}

impl Step<'_> {
    /// Makes sure that the batch can run. Gives it back if it waits on a card.
    pub(super) fn ensure_context(
        &mut self,
        by: By,
        batch: BatchId,
        offer: &ContextOffer,
    ) -> Result<Vec<BatchId>> {
        if !self.state.batches[&batch].has_context {
            self.attach(by, batch, offer.context()?, None, Card::IfUnseen);
        }
        Ok(if self.state.batches[&batch].is_on_card() {
            vec![batch]
        } else {
            Vec::new()
        })
    }

    /// Work that failed is tried again with the config and environment as they are now, as they may be the cause.
    pub(super) fn renew_context(
        &mut self,
        by: By,
        batch: BatchId,
        offer: &ContextOffer,
    ) -> Result<()> {
        let state = &*self.state;
        let own = &state.batches[&batch];
        let is_still = !state
            .tasks_of(own)
            .any(|task| state.is_moving(task) || task.phase.is_running());
        if is_still
            && own.is_live()
            && by.is_person()
            && !matches!(offer, ContextOffer::Unreadable(_))
        {
            self.attach(by, batch, offer.context()?, None, Card::IfUnseen);
        }
        Ok(())
    }

    pub(super) fn carry_on(&mut self, by: By, task: TaskKey, offer: &ContextOffer) -> Result<Said> {
        let batch = self.state.task(task)?.batch;
        let cards = self.ensure_context(by, batch, offer)?;
        self.record(by, "resume", format!("batch {batch}"));
        Ok(Said {
            text: String::new(),
            tasks: vec![task],
            cards,
        })
    }

    pub(super) fn resume(
        &mut self,
        by: By,
        budget: Option<Money>,
        offer: &ContextOffer,
    ) -> Result<Said> {
        self.pause(by, false);
        for thread in self.state.session.threads.values_mut() {
            thread.wakes = 0;
        }
        self.effects.acted_on.extend(self.state.batches.keys());

        let open: BTreeSet<_> = self.state.open_tasks().map(|task| task.batch).collect();
        for batch in open {
            let own = &self.state.batches[&batch];
            if !own.has_context || own.is_on_card() {
                let would_move =
                    |task: &Task| matches!(task.phase, Phase::Queued(_) | Phase::Obstructed { .. });
                let is_shown = by.is_person() && self.state.still_open(own).any(would_move);
                let card = if is_shown {
                    Card::Always
                } else {
                    Card::IfUnseen
                };
                self.attach(by, batch, offer.context()?, budget, card);
            } else if let Some(limit) = budget {
                self.record(by, "set the budget", format!("batch {batch}: {limit}"));
                self.set_budget(batch, budget);
            }
            if let Ok(context) = offer.context() {
                self.let_widen(by, batch, context);
                self.wake_followers(by, batch, context);
            }
            // The user may have cleared the way a moment ago, and this client would leave before the next look.
            self.look_at_checkout_again(batch);
        }
        self.carry_on_after_machine(by, offer)?;

        let on_cards = self
            .state
            .batches
            .values()
            .filter(|batch| batch.is_on_card());
        Ok(Said {
            text: String::new(),
            tasks: self.state.open.iter().copied().collect(),
            cards: on_cards.map(|batch| batch.id).collect(),
        })
    }

    /// `resume --widen` counts for a batch that never stopped, too.
    fn let_widen(&mut self, by: By, batch: BatchId, context: &AttachContext) {
        let own = &self.state.batches[&batch];
        let is_allowed = by.is_person() || !own.settings.approval.require_operator;
        if context.settings.widens_freely()
            && !own.settings.widens_freely()
            && own.is_live()
            && is_allowed
        {
            self.record(by, "let scopes widen", format!("batch {batch}"));
            self.emit(Event::WidensFreely { batch });
        }
    }

    /// Tries again all that the machine has failed, in the environment as it is now.
    fn carry_on_after_machine(&mut self, by: By, offer: &ContextOffer) -> Result<()> {
        let state = &*self.state;
        let repeated = state.repeated();
        let stopped = state.plan().into_iter().filter(|task| {
            task.failed_for_the_machine()
                && !repeated.contains(&task.key)
                && (by.is_person() || state.may_rerun_unasked(task))
        });
        let stopped: Vec<_> = stopped.map(|task| (task.batch, task.key)).collect();
        let batches: BTreeSet<_> = stopped.iter().map(|(batch, _)| *batch).collect();
        for batch in batches {
            self.renew_context(by, batch, offer)?;
            self.ensure_context(by, batch, offer)?;
        }

        for (_, task) in stopped {
            let own = self.task(task);
            if own.failed_in_the_queue() {
                self.state.session.forget_reds();
                self.recheck(task);
            } else if own.may_be_attempted_by(by) {
                self.retry(by, task, Retry::Again)?;
            }
        }
        Ok(())
    }

    /// Whoever starts a batch also carries on the stopped batches whose tasks are to follow it.
    pub(super) fn wake_followers(&mut self, by: By, batch: BatchId, context: &AttachContext) {
        let state = &*self.state;
        if !state.batches[&batch].is_live() {
            return;
        }
        let followers = state.followers(&state.batches[&batch]).into_iter();
        let stopped: BTreeSet<_> = followers
            .map(|task| state.batch_of(&state.tasks[&task]))
            .filter(|other| !other.has_context && !other.is_on_card())
            .map(|other| other.id)
            .collect();

        for other in stopped {
            let mut context = context.clone();
            context.settings.budget.batch = self.state.batches[&other].settings.budget.batch;
            context
                .untrusted
                .take_if(|commands| self.effects.trusted.as_ref() == Some(&commands.digest));
            self.attach(by, other, &context, None, Card::IfUnseen);
        }
    }

    fn attach(
        &mut self,
        by: By,
        batch: BatchId,
        context: &AttachContext,
        budget: Option<Money>,
        card: Card,
    ) {
        let old = &self.state.batches[&batch];
        let open: Vec<_> = self.state.still_open(old).map(|task| task.key).collect();
        let mut settings = context.settings.clone();
        // Only a person's config lifts the operator's gate.
        settings.approval.require_operator |=
            old.settings.approval.require_operator && !by.is_person();
        if settings.approval.require_operator && !by.is_person() && !old.settings.widens_freely() {
            settings.approval.widen = Widen::Ask;
        }
        // The command that answers a request seldom repeats the flag that the batch was started with.
        let may_lower = context.is_level_given && (by.is_person() || by == By::Yes);
        if old.settings.sandbox == SandboxLevel::Strict && !may_lower {
            settings.sandbox = SandboxLevel::Strict;
        }

        let has_other_checks = old.settings.verify != settings.verify
            || old.settings.check_rules != settings.check_rules;
        let needs_card = if old.is_on_card() {
            // An answer to the card as it was must not count.
            old.settings != settings
                || old.untrusted != context.untrusted
                || budget.is_some() && budget != old.raise.usd
                || open.iter().any(|task| context.dearer.contains_key(task))
        } else {
            card == Card::Always || old.approved_by().is_none() || context.untrusted.is_some()
        };

        self.note_secrets(batch, &context.secret_values);
        self.set_settings(batch, settings, context.untrusted.clone(), budget);
        for task in open {
            if let Some(estimate) = context.dearer.get(&task) {
                self.set_estimate(task, *estimate);
            }
            if has_other_checks {
                self.check_anew(task);
            }
        }
        // Nothing has watched the checkout while the batch was stopped.
        self.look_at_checkout_again(batch);

        if needs_card {
            self.ask_to_start(batch);
        }
        if by == By::Yes
            && self.state.batches[&batch].is_on_card()
            && self.may_start(by, batch).is_ok()
        {
            self.start(by, batch);
        }
    }

    fn set_estimate(&mut self, task: TaskKey, estimate: Usage) {
        let Task {
            batch, spec, needs, ..
        } = self.task(task).clone();
        self.emit(Event::Adopted {
            task,
            batch,
            spec: Box::new(Spec { estimate, ..spec }),
            needs,
        });
    }

    fn look_at_checkout_again(&mut self, batch: BatchId) {
        let is_obstructed =
            |task: &&Task| task.batch == batch && matches!(task.phase, Phase::Obstructed { .. });
        let obstructed: Vec<_> = self
            .state
            .active_tasks()
            .filter(is_obstructed)
            .map(|task| task.key)
            .collect();
        for task in obstructed {
            self.queue(task, Next::Check);
        }
    }
}
