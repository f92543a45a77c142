//! Takes in what the engine says, and the passing of time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::prompt::{Prompt, Purpose};
use super::{App, Effect, Focus, Page, PageKind, Review, View};
use crate::error::ErrorKind;
use crate::error::{Error, Result};
use crate::link::frame::{Command, Entry, Receipt, Update};
use crate::plan::id::TaskKey;
use crate::plan::money::Money;
use crate::plan::view::Status;
use crate::store::thread::Voice;
use crate::text;
use crate::tui::text::diff::Diff;
use crate::tui::text::row::Row;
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
        let changed =
            update.summary.is_some() || update.order.is_some() || !update.tasks.is_empty();
        let talk =
            update.summary.is_some() || !update.streaming.is_empty() || !update.thread.is_empty();
        for Review { key, stale, .. } in self.reviews() {
            *stale |= update.tasks.contains_key(key)
                || update.live.contains_key(key)
                || update.output.contains_key(key);
        }
        self.board.absorb(&mut update);
        update
            .live
            .into_iter()
            .for_each(|(key, live)| self.panes.entry(key).or_default().live = live);
        for (key, text) in update.output {
            let pane = self.panes.entry(key).or_default();
            pane.output.push(&text, !pane.pager.follows());
        }
        if talk {
            update
                .thread
                .iter()
                .for_each(|entry| self.thread.push(entry));
            if update.streaming.start_over {
                self.thread.streaming.clear();
            }
            self.thread.streaming += &update.streaming.text;
            self.thread
                .set_tail(self.board.summary.thinking, &self.board.summary.queued);
        }
        if changed {
            self.plan_changed();
        }
    }

    pub fn plan_changed(&mut self) {
        self.inbox.refresh(&self.board);
        self.follow_cards();
        self.ring();
        if !self
            .selected
            .is_some_and(|key| self.board.order.contains(&key))
        {
            self.selected = None;
            if matches!(self.focus, Focus::Plan | Focus::Panes) {
                self.set_focus(if self.board.order.is_empty() {
                    Focus::Composer
                } else {
                    self.focus
                });
            }
        }
        if let excess @ 1.. = self.panes.len().saturating_sub(PANES_KEPT) {
            let ended = self
                .panes
                .keys()
                .filter_map(|key| self.board.tasks.get(key));
            let mut ended: Vec<_> = ended
                .filter(|task| !task.moving && Some(task.key) != self.selected)
                .collect();
            ended.sort_by_key(|task| (!task.state.is_success(), task.since));
            ended
                .iter()
                .take(excess)
                .for_each(|task| drop(self.panes.remove(&task.key)));
        }
        if let Some(View::Page(Page {
            kind: PageKind::Meter,
            rows,
            ..
        })) = self.views.last_mut()
        {
            *rows = view::meter::breakdown(&self.board);
        }
    }

    /// Once for each new need. Those that were there on attaching are on screen already.
    fn ring(&mut self) {
        let now = self
            .inbox
            .needs
            .iter()
            .map(|need| need.id.clone())
            .collect();
        let Some(before) = self.rung.replace(now) else {
            return;
        };
        let new = self
            .inbox
            .needs
            .iter()
            .filter(|need| !before.contains(&need.id));
        self.effects.extend(
            new.map(|need| {
                Effect::Notify(format!("{} {}: {}", need.subject, need.kind, need.text))
            }),
        );
    }

    /// A new connection sends everything again.
    pub fn attached(&mut self, everything: Update) {
        (self.detached, self.thread) = (false, Default::default());
        self.panes.clear();
        self.update(everything);
    }

    pub fn lost_engine(&mut self, why: &Error, plan: Update) {
        (self.detached, self.thread.streaming) = (true, String::new());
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
        let news = |state: Status| {
            let tasks = self
                .board
                .tasks
                .values()
                .filter(|task| task.state == state && task.since > visit.at);
            let ids = text::some_of(tasks.map(|task| &task.id), 6);
            (!ids.is_empty()).then(|| format!("\n{}: {ids}", view::state_name(state)))
        };
        let mut news: String = states.into_iter().filter_map(news).collect();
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
            let away = view::elapsed(self.now.saturating_sub(visit.at));
            self.tell(Voice::Note, format!("While you were away ({away}):{news}"));
        }
    }

    pub fn replied(&mut self, command: Command, result: Result<Receipt>) {
        if let Command::Amend { .. } = command {
            self.amended(result.is_ok());
        }
        if let Some(offer) = self.cards.offer.as_mut().filter(|_| result.is_err()) {
            // The timer's approval, if this was it, is no longer on its way.
            offer.left_ms = offer.left_ms.max(1);
        }
        match (command, result) {
            (Command::StopClock { .. }, _) | (Command::Say { .. }, Ok(_)) => {}
            (_, Ok(receipt)) => {
                if let Some(batch) = receipt.cards.first() {
                    self.cards.wanted = Some(*batch);
                    self.follow_cards();
                } else if !receipt.text.is_empty() {
                    self.say(text::one_line(&receipt.text));
                }
            }
            (Command::WithToken { command, .. }, Err(error))
                if error.message.contains("operator token") =>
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
            Command::Retry { task, .. } | Command::Steer { task, .. } => task.split('@').next(),
            _ => None,
        };
        let title = format!("The operator token, for {}", subject.unwrap_or("the batch"));
        self.prompt = Some(Prompt::words(title, Purpose::Token(command)));
    }

    fn reviews(&mut self) -> impl Iterator<Item = &mut Review> {
        self.views.iter_mut().filter_map(|view| {
            if let View::Review(review) = view {
                Some(&mut **review)
            } else {
                None
            }
        })
    }

    pub fn review_loaded(&mut self, key: TaskKey, diff: Diff, evidence: Vec<Row>) {
        let now = self.now;
        if let Some(review) = self.reviews().find(|review| review.key == key) {
            review.diff_pager.cursor = review
                .diff_pager
                .cursor
                .filter(|line| *line < diff.rows.len());
            (review.diff, review.evidence, review.loaded) = (diff, evidence, Some(now));
        }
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
            self.effects.push(Effect::LoadReview(review.key));
        }
    }

    /// How soon the screen changes by itself, if it does.
    pub fn next_tick(&self) -> Option<Duration> {
        let stale = matches!(self.views.last(), Some(View::Review(review)) if review.stale);
        let step = if self.is_counting() {
            Some(100)
        } else {
            (self.drawn.timers || stale).then_some(1_000)
        };
        step.map(|step| Duration::from_millis(step - self.now % step))
    }
}
