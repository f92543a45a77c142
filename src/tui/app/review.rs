//! Reviewing a task or a batch. Comments are gathered, and each worker gets all of its own as one message.

use std::collections::BTreeMap;

use super::needs::Need;
use super::prompt::{Prompt, Purpose, Step};
use super::{App, Effect, View, name_of};
use crate::link::frame::Command;
use crate::plan::id::TaskKey;
use crate::query::review::Revisions;
use crate::text;
use crate::tui::keys::Action;
use crate::tui::text::diff::{Diff, Quote};
use crate::tui::text::pager::Pager;
use crate::tui::text::row::Row;
use crate::tui::view;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReviewOf {
    pub task: TaskKey,
    /// It takes in the other tasks of that one's batch.
    pub is_of_batch: bool,
    /// Only what has changed since the last review.
    pub is_since: bool,
}

#[derive(Default)]
pub struct Review {
    pub of: ReviewOf,
    pub read: ReviewRead,
    /// The comments that wait, then the evidence.
    pub side: Vec<Row>,
    pub diff_pager: Pager,
    pub evidence_pager: Pager,
    pub on_evidence: bool,
    /// When it was read; `None` while it is being read.
    pub loaded: Option<u64>,
    /// One of its tasks has changed since.
    pub stale: bool,
}

#[derive(Default)]
pub struct ReviewRead {
    pub tasks: Vec<TaskKey>,
    pub diff: Diff,
    pub evidence: Vec<Row>,
    pub revisions: Revisions,
    /// One of the tasks has had a review before.
    pub was_reviewed: bool,
}

pub struct Comment {
    pub quote: Quote,
    pub words: String,
    /// The message that it has gone out in. It stays until the engine has taken that.
    sent_in: Option<String>,
    /// The engine has yet to reply to that message.
    awaits_reply: bool,
}

impl Review {
    pub fn row_in_sight(&self) -> usize {
        let pager = &self.diff_pager;
        pager.cursor.or(pager.shown.first().copied()).unwrap_or(0)
    }

    /// In a batch, the task whose change has the cursor.
    pub fn task_in_sight(&self) -> TaskKey {
        let at = self.row_in_sight();
        let quote = self.of.is_of_batch.then(|| self.read.diff.quote(at..=at));
        quote.flatten().map_or(self.of.task, |quote| quote.task)
    }

    pub fn has(&self, task: TaskKey) -> bool {
        task == self.of.task || self.read.tasks.contains(&task)
    }
}

impl App {
    pub(super) fn open_review(&mut self, of: ReviewOf) {
        self.views.pop_if(|view| matches!(view, View::Review(_)));
        self.views.push(View::Review(Box::new(Review {
            of,
            diff_pager: Pager::at_start(),
            evidence_pager: Pager::at_start(),
            ..Review::default()
        })));
        self.effects.push(Effect::LoadReview(of));
    }

    pub(super) fn reviews(&mut self) -> impl Iterator<Item = &mut Review> {
        self.views.iter_mut().filter_map(|view| match view {
            View::Review(review) => Some(&mut **review),
            _ => None,
        })
    }

    pub fn review(&self) -> Option<&Review> {
        match self.views.last()? {
            View::Review(review) => Some(review),
            _ => None,
        }
    }

    /// Those of the review on screen.
    pub fn waiting_comments(&self) -> impl Iterator<Item = &Comment> {
        let is_shown = |task| self.review().is_some_and(|review| review.has(task));
        self.comments
            .iter()
            .filter(move |it| is_shown(it.quote.task))
    }

    pub fn review_loaded(&mut self, of: ReviewOf, read: ReviewRead) {
        let now = self.now;
        if let Some(review) = self.reviews().find(|review| review.of == of) {
            let pager = &mut review.diff_pager;
            pager.cursor = pager.cursor.filter(|line| *line < read.diff.rows.len());
            review.read = read;
            review.loaded = Some(now);
        }
        self.show_comments();
    }

    fn show_comments(&mut self) {
        for view in &mut self.views {
            if let View::Review(review) = view {
                let own = self.comments.iter().filter(|it| review.has(it.quote.task));
                review.side = view::review::comments(own, &self.settings.keys);
                review.side.extend_from_slice(&review.read.evidence);
            }
        }
    }

    /// False unless the cursor is in the list of files.
    pub(super) fn go_to_listed_file(&mut self) -> bool {
        let Some(View::Review(review)) = self.views.last_mut() else {
            return false;
        };
        let file = review.read.diff.listed_at(review.row_in_sight());
        if let Some(file) = file {
            review.diff_pager.jump(file.row);
        }
        file.is_some()
    }

    pub(super) fn act_in_review(&mut self, action: Action) {
        let Some(View::Review(review)) = self.views.last_mut() else {
            return;
        };
        let current = review.row_in_sight();
        let diff = &review.read.diff;
        let hunks = diff.hunks.iter().map(|hunk| hunk.rows.start);
        let files = diff.files.iter().map(|file| file.row);
        let next = match action {
            Action::NextHunk => hunks.into_iter().find(|mark| *mark > current),
            Action::PreviousHunk => hunks.into_iter().rfind(|mark| *mark < current),
            Action::NextFile => files.into_iter().find(|mark| *mark > current),
            Action::PreviousFile => files.into_iter().rfind(|mark| *mark < current),
            Action::Files => Some(0),
            Action::Since if !review.read.was_reviewed => {
                let key = self.settings.keys.name(Action::SendReview);
                return self.say(format!(
                    "You have not reviewed this yet; {key} ends a review."
                ));
            }
            Action::Since => {
                let of = ReviewOf {
                    is_since: !review.of.is_since,
                    ..review.of
                };
                return self.open_review(of);
            }
            Action::SendReview => return self.send_review(),
            Action::DropComment => return self.drop_comment(),
            Action::Comment => {
                let other_end = review.diff_pager.anchor.take().unwrap_or(current);
                let Some(quote) = diff.quote(current.min(other_end)..=current.max(other_end))
                else {
                    return self.say("There is no line to comment on.");
                };
                let title = format!("Comment on {}", quote.place);
                self.prompt = Some(Prompt::words(title, Purpose::Comment(quote)));
                return;
            }
            _ => return,
        };
        if let Some(line) = next {
            review.diff_pager.jump(line);
        }
        review.on_evidence = false;
    }

    pub(super) fn add_comment(&mut self, quote: Quote, words: String) {
        self.comments.push(Comment {
            quote,
            words,
            sent_in: None,
            awaits_reply: false,
        });
        self.show_comments();
    }

    /// Asks before a task lands whose worker has not had its comments.
    pub(super) fn minding_comments(&self, need: &Need, step: Step) -> Step {
        let is_own = |comment: &&Comment| Some(comment.quote.task) == need.key;
        let unsent = self.comments.iter().filter(is_own).count();
        match step {
            Step::Send(Command::Approve(approval))
                if unsent > 0 && approval.choice.as_deref() == Some("land") =>
            {
                let unsent = text::count(unsent, "comment");
                let title = format!("Your review of {} has {unsent} unsent", need.subject);
                let land = Command::Approve(approval);
                Step::Ask(Box::new(Prompt::confirm(
                    title,
                    "Land it all the same",
                    land,
                )))
            }
            step => step,
        }
    }

    fn drop_comment(&mut self) {
        let Some(review) = self.review() else { return };
        match self
            .comments
            .iter()
            .rposition(|it| review.has(it.quote.task))
        {
            Some(last) => {
                let dropped = self.comments.remove(last);
                self.say(format!("Dropped the comment on {}.", dropped.quote.place));
            }
            None => self.say("There is no comment to drop."),
        }
        self.show_comments();
    }

    fn send_review(&mut self) {
        let Some(review) = self.review() else { return };
        if self.waiting_comments().any(|it| it.awaits_reply) {
            return self.say("The review is on its way.");
        }
        let revisions = review.read.revisions.clone();
        // What has landed has no worker left, so the coordinator plans the change.
        let mut by_worker: BTreeMap<Option<String>, Vec<usize>> = BTreeMap::new();
        for (at, comment) in self.comments.iter().enumerate() {
            if let Some(task) = self.board.task(comment.quote.task)
                && review.has(task.key)
            {
                let worker = task.commit.is_none().then(|| name_of(task));
                by_worker.entry(worker).or_default().push(at);
            }
        }

        if by_worker.is_empty() {
            self.say("Marked as reviewed, with no comment.");
        }
        for (worker, places) in by_worker {
            let comments: Vec<_> = places.iter().map(|at| &self.comments[*at]).collect();
            let text = message(&comments, worker.is_some());
            for at in places {
                self.comments[at].sent_in = Some(text.clone());
                self.comments[at].awaits_reply = true;
            }
            self.send(match worker {
                Some(task) => Command::Steer { task, text },
                None => Command::Say { text },
            });
        }
        self.effects.push(Effect::MarkReviewed(revisions));
        for review in self.reviews() {
            review.stale = true;
        }
    }

    /// To send a task back while its diff is on screen is to have reviewed that.
    pub(super) fn sent_back_from_review(&mut self) {
        if let Some(review) = self.review()
            && !review.of.is_of_batch
        {
            let revisions = review.read.revisions.clone();
            self.effects.push(Effect::MarkReviewed(revisions));
        }
    }

    /// While the operator token is asked for, no reply is due: the question may be dismissed.
    pub(super) fn set_review_awaits_reply(&mut self, command: &Command, awaits_reply: bool) {
        let Some(text) = message_in(command) else {
            return;
        };
        for comment in &mut self.comments {
            if comment.sent_in.as_ref() == Some(text) {
                comment.awaits_reply = awaits_reply;
            }
        }
    }

    /// Comments that the engine has refused can be sent again. True if the command was a review's.
    pub(super) fn review_answered(&mut self, command: &Command, was_taken: bool) -> bool {
        let Some(text) = message_in(command) else {
            return false;
        };
        let is_in_it = |comment: &Comment| comment.sent_in.as_ref() == Some(text);
        let count = self.comments.iter().filter(|it| is_in_it(it)).count();
        if was_taken {
            self.comments.retain(|comment| !is_in_it(comment));
        }
        for comment in self.comments.iter_mut().filter(|it| is_in_it(it)) {
            comment.sent_in = None;
        }
        if count > 0 && was_taken {
            self.say(format!(
                "Sent a review of {}.",
                text::count(count, "comment")
            ));
            self.show_comments();
        }
        count > 0
    }
}

fn message_in(command: &Command) -> Option<&String> {
    match command {
        Command::WithToken { command, .. } => message_in(command),
        Command::Steer { text, .. } | Command::Say { text } => Some(text),
        _ => None,
    }
}

fn message(comments: &[&Comment], is_for_worker: bool) -> String {
    let count = text::count(comments.len(), "comment");
    let mut message = if is_for_worker {
        format!("A review of your change, with {count}. Deal with each.")
    } else {
        format!("A review of work that has landed, with {count}. Plan what they ask for.")
    };
    for (comment, number) in comments.iter().zip(1..) {
        let Quote { place, lines, .. } = &comment.quote;
        let quoted = text::fenced("diff", lines.trim_end());
        message += &format!("\n\n{number}. On {place}:\n{quoted}\n{}", comment.words);
    }
    message
}
