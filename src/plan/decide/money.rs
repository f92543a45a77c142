//! Reservations and charges. No order of calls passes a budget, since each is granted at its worst.

use super::{Reply, Step};
use crate::plan::batch::Ask;
use crate::plan::budget::{Counted, Overrun, Reservation};
use crate::plan::event::Event;
use crate::plan::id::{CallId, TaskKey};
use crate::plan::money::Usage;
use crate::plan::outcome::Payer;
use crate::plan::settings::Limit;
use crate::plan::task::Next;

impl Step<'_> {
    pub(super) fn reserve(&mut self, payer: Payer, worst: Usage, day: Limit) -> Reply {
        let task = payer.task.and_then(|key| self.state.tasks.get(&key));
        if let Some(overrun) = self.state.overrun(task, worst, day, Counted::Spent) {
            return self.overran(&payer, overrun);
        }
        if self.state.paused && task.is_some()
            || self
                .state
                .overrun(task, worst, day, Counted::SpentAndReserved)
                .is_some()
        {
            return Reply::Later;
        }
        let call = CallId(self.state.last_call.0 + 1);
        self.emit(Event::Reserved {
            call,
            reservation: Reservation { payer, worst },
        });
        Reply::Granted(call)
    }

    pub(super) fn charge(
        &mut self,
        call: Option<CallId>,
        payer: Payer,
        usage: Usage,
        day: Limit,
    ) -> Reply {
        self.emit(Event::Charged {
            call,
            payer: payer.clone(),
            usage,
        });
        let nothing_more = Usage {
            unpriced: usage.unpriced,
            subscription: usage.subscription,
            ..Usage::default()
        };
        let task = payer.task.and_then(|key| self.state.tasks.get(&key));
        match self.state.overrun(task, nothing_more, day, Counted::Spent) {
            Some(overrun) => self.overran(&payer, overrun),
            None => Reply::Nothing,
        }
    }

    fn overran(&mut self, payer: &Payer, overrun: Overrun) -> Reply {
        if let Some(task) = payer.task.filter(|key| self.state.tasks.contains_key(key)) {
            self.emit(Event::Overran { task, overrun });
        }
        Reply::OverBudget
    }

    pub(super) fn hold_for_budget(&mut self, task: TaskKey) {
        match self.task(task).overrun {
            Some(overrun) => self.need_person(task, Ask::Budget(overrun), overrun.text()),
            None => self.fail(task, "A budget refused its next call.".into()),
        }
    }

    /// Goes on with what a budget held: the worker's turn, or the review of its slice.
    pub(super) fn go_on_after_budget(&mut self, task: TaskKey) {
        let own = self.task(task);
        let next = match (self.state.awaits_review(own), own.undelivered().next()) {
            (false, _) => Next::Interrupted,
            (true, None) => Next::Check,
            (true, Some(_)) => Next::Continue { message: None },
        };
        self.queue(task, next);
    }

    /// One raise, or a new day, lets every task go on that it makes room for.
    pub(super) fn continue_within_budget(&mut self) {
        let mut fitting = Vec::new();
        for request in &self.state.requests {
            if let Ask::Budget(overrun) = &request.ask
                && let Some(task) = request.task.and_then(|key| self.state.tasks.get(&key))
                && self.state.batch_of(task).is_live()
                && self
                    .state
                    .overrun(Some(task), overrun.worst, Limit::default(), Counted::Spent)
                    .is_none()
            {
                fitting.push(task.key);
            }
        }
        for task in fitting {
            self.go_on_after_budget(task);
        }
    }
}
