//! Takes in what the engine says, and the passing of time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::needs::Need;
use super::plan_index::{PlanIndex, PlanLayout};
use super::prompt::{Prompt, Purpose};
use super::{App, Effect, Focus, PageKind, View};
use crate::error::ErrorKind;
use crate::error::{Error, Result};
use crate::link::frame::{Command, Entry, Receipt, ReplyDelta, Update};
use crate::plan::money::Money;
use crate::plan::view::Status;
use crate::store::thread::Voice;
use crate::text;
use crate::tui::keys::Action;
use crate::tui::view;

/// Panes of tasks that have ended give way beyond this many. Their logs stay on disk.
const PANES_KEPT: usize = 64;
const NOTICE_MS: u64 = 5_000;
const REVIEW_REFRESH_MS: u64 = 1_000;

/// When a person last looked, and what had been spent by then.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Visit {
    pub at: u64,
    pub cost: Money,
}

impl App {
    pub fn update(&mut self, mut update: Update) {
        if update.is_other_thread {
            self.leave_thread();
        }
        if let Some(summary) = &update.summary {
            self.ring_for_other_branches(summary);
        }
        for review in self.reviews() {
            let changed = update.tasks.keys().chain(update.live.keys());
            review.stale |= changed
                .chain(update.output.keys())
                .any(|key| review.has(*key));
        }
        for (key, live) in std::mem::take(&mut update.live) {
            self.panes.entry(key).or_default().live = live;
        }

        for (key, text) in &update.output {
            let pane = self.panes.entry(*key).or_default();
            pane.activity.push(text);
            if pane.pager.follows() {
                pane.output.push(text);
            } else {
                pane.output.push_or_hold(text);
            }
        }

        let has_summary = update.summary.is_some();
        if has_summary || update.order.is_some() || !update.tasks.is_empty() {
            self.update_plan(&mut update);
        }
        if has_summary || !update.streaming.is_empty() || !update.thread.is_empty() {
            let summary = &self.board.summary;
            self.thread.absorb(&update.thread, &update.streaming);
            self.thread.set_tail(summary.thinking, &summary.queued);
        }
    }

    fn update_plan(&mut self, update: &mut Update) {
        if PlanIndex::is_outdated_by(&self.board, update) {
            self.board.absorb(update);
            return self.plan_replaced();
        }
        let changed = update.tasks.keys().copied().collect();
        let old_requests = &self.board.summary.requests;
        let requests_changed = update
            .summary
            .as_ref()
            .is_some_and(|new| new.requests != *old_requests);
        self.index.absorb(&self.board, update);
        self.board.absorb(update);

        let mut new_needs = Vec::new();
        if requests_changed {
            new_needs = self.inbox.follow_requests(&self.board, &self.index);
        }
        new_needs.extend(self.inbox.follow_tasks(&self.board, &self.index, changed));
        self.plan_changed(&new_needs);
    }

    /// Looks at every task of the board again.
    pub fn plan_replaced(&mut self) {
        self.index = PlanIndex::new(&self.board);
        self.drawn.plan = PlanLayout::default();
        let new_needs = self.inbox.rebuild(&self.board, &self.index);
        self.plan_changed(&new_needs);
    }

    fn plan_changed(&mut self, new_needs: &[Need]) {
        self.follow_cards();
        if self.rings {
            for need in new_needs {
                let text = format!("{} {}: {}", need.subject, need.kind, need.text);
                self.effects.push(Effect::Notify(text));
            }
        }
        self.rings = true;

        if self
            .selected
            .and_then(|key| self.index.place(key))
            .is_none()
        {
            self.selected = None;
            if matches!(self.focus, Focus::Plan | Focus::Panes) {
                let has_tasks = !self.board.order.is_empty();
                self.set_focus(if has_tasks {
                    self.focus
                } else {
                    Focus::Composer
                });
            }
        }
        self.drop_old_panes();
        if let Some(View::Page(page)) = self.views.last_mut()
            && page.kind == PageKind::Meter
        {
            page.rows = view::meter::breakdown(&self.board, &self.index);
        }
    }

    fn drop_old_panes(&mut self) {
        let excess = self.panes.len().saturating_sub(PANES_KEPT);
        if excess == 0 {
            return;
        }
        let tasks = self.panes.keys().filter_map(|key| self.board.task(*key));
        let mut ended: Vec<_> = tasks
            .filter(|task| !task.moving && Some(task.key) != self.selected)
            .collect();
        ended.sort_by_key(|task| (!task.state.is_success(), task.since));
        for task in ended.iter().take(excess) {
            self.panes.remove(&task.key);
        }
    }

    /// A new connection sends everything again.
    pub fn attached(&mut self, everything: Update) {
        self.detached = false;
        self.thread = Default::default();
        self.panes.clear();
        self.update(everything);
    }

    pub fn lost_engine(&mut self, why: &Error, mut plan: Update) {
        self.detached = true;
        plan.streaming = ReplyDelta::start_over("");
        self.update(plan);
        self.tell(
            Voice::Notice,
            format!(
                "{}. Your next message or command starts it again.",
                why.message
            ),
        );
    }

    pub fn tell(&mut self, voice: Voice, text: String) {
        self.thread.push(&Entry {
            at: self.now,
            voice,
            text: view::sentence(&text),
        });
    }

    /// Says what has happened since the last visit.
    pub fn welcome_back(&mut self, visit: Visit) {
        let states = [
            Status::Landed,
            Status::Answered,
            Status::PendingOperator,
            Status::Failed,
            Status::NeedsYou,
        ];
        let mut news = String::new();
        for state in states {
            let tasks = self
                .board
                .seen()
                .filter(|task| task.state == state && task.since > visit.at);
            let ids = text::some_of(tasks.map(|task| &task.id), 6);
            if !ids.is_empty() {
                news += &format!("\n{}: {ids}", view::state_name(state));
            }
        }
        if let spent @ 1.. = self
            .board
            .summary
            .meter
            .total
            .cost
            .0
            .saturating_sub(visit.cost.0)
        {
            news += &format!("\nspent: {}", Money(spent));
        }
        if !news.is_empty() {
            let needing = self.other_branches().filter(|branch| branch.needs > 0);
            let names = text::some_of(needing.map(|branch| &branch.name), 6);
            if !names.is_empty() {
                let key = self.settings.keys.name(Action::Branches);
                news += &format!("\nother branches that need you ({key}): {names}");
            }
            let away = view::elapsed(self.now.saturating_sub(visit.at));
            self.tell(Voice::Note, format!("While you were away ({away}):{news}"));
        }
    }

    pub fn replied(&mut self, command: Command, result: Result<Receipt>) {
        if let Command::Amend { .. } = command {
            self.amended(result.is_ok());
        }
        if result.is_err()
            && let Some(shown) = &mut self.cards.shown
        {
            // The timer's approval, if this was it, is no longer on its way.
            shown.left_ms = shown.left_ms.max(1);
        }

        self.set_review_awaits_reply(&command, false);
        let needs_token =
            |error: &Error| matches!(error.kind, ErrorKind::NeedsToken | ErrorKind::WrongToken);
        if !result.as_ref().is_err_and(needs_token)
            && self.review_answered(&command, result.is_ok())
        {
            self.error = result.err();
            return;
        }

        match (command, result) {
            (Command::Open { task }, result) => self.worktree_opened(task, result),
            (Command::StopClock { .. }, _) | (Command::Say { .. }, Ok(_)) => {}
            // The engine's own words for these name a command for the shell.
            (Command::Pause, Ok(_)) => {
                let key = self.settings.keys.name(Action::Pause);
                self.say(format!("All work is paused. {key} carries on."));
            }
            (Command::Stop, Ok(_)) => {
                self.say("The engine has stopped, and all work is saved. /resume carries on.");
            }
            (_, Ok(receipt)) => {
                if let Some(batch) = receipt.cards.first() {
                    self.cards.wanted = Some(*batch);
                    self.follow_cards();
                } else if !receipt.text.is_empty() {
                    self.say(text::one_line(&receipt.text));
                }
            }
            (Command::WithToken { command, .. }, Err(error))
                if error.kind == ErrorKind::WrongToken =>
            {
                self.error = Some(Error {
                    hint: None,
                    ..error
                });
                self.ask_for_token(command);
            }
            (command, Err(error)) if error.kind == ErrorKind::NeedsToken => {
                self.ask_for_token(Box::new(command))
            }
            (command, Err(error)) => {
                if let Command::Say { text } = command
                    && self.composer.editor.text().is_empty()
                {
                    self.composer.editor.set(&text);
                }
                self.error = Some(error);
            }
        }
    }

    fn ask_for_token(&mut self, command: Box<Command>) {
        let subject = match &*command {
            Command::Approve(approval) => {
                let request = self
                    .board
                    .summary
                    .requests
                    .iter()
                    .find(|request| request.id == approval.request);
                request.and_then(|request| request.task.as_deref())
            }
            Command::Retry { task, .. } | Command::Steer { task, .. } => Some(super::id_in(task)),
            _ => None,
        };
        let title = format!("The operator token, for {}", subject.unwrap_or("the batch"));
        self.prompt = Some(Prompt::words(title, Purpose::Token(command)));
    }

    /// Call it once the keys that have come are handled, so that a key wins over the clock.
    pub fn advance(&mut self, now: u64) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.now, now));
        self.count_down(elapsed);
        self.notice
            .take_if(|(_, since)| now.abs_diff(*since.get_or_insert(now)) > NOTICE_MS);
        if let Some(View::Review(review)) = self.views.last_mut()
            && review.stale
            && review
                .loaded
                .take_if(|at| now.abs_diff(*at) >= REVIEW_REFRESH_MS)
                .is_some()
        {
            review.stale = false;
            self.effects.push(Effect::LoadReview(review.of));
        }
    }

    /// How soon the screen changes by itself, if it does.
    pub fn next_tick(&self) -> Option<Duration> {
        if let Some(left) = self.quiet_ms_left() {
            return Some(Duration::from_millis(left));
        }
        let stale = matches!(self.views.last(), Some(View::Review(review)) if review.stale);
        let step = if self.is_counting() {
            100
        } else if self.drawn.timers || stale {
            1_000
        } else {
            return None;
        };
        Some(Duration::from_millis(step - self.now % step))
    }
}
