//! Does what the app asks. Only the user's editor or shell holds up the event loop; all else is a job beside it.

use super::{JobCallback, Session, saved};
use crate::error::{Context, Result};
use crate::link::frame::Command;
use crate::plan::batch::By;
use crate::process::clock;
use crate::tui::app::{Effect, Visit, id_in};

impl Session {
    /// Runs `work` beside the event loop, and `then` in it. Work that is queued starts in the order it came.
    pub(super) fn queue<T: 'static>(
        &mut self,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        self.jobs.push(Box::pin(async move {
            let result = work.await;
            Box::new(move |session: &mut Self| then(session, result)) as JobCallback
        }));
    }

    /// As `queue`, with the work on another thread.
    pub(super) fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        then: impl FnOnce(&mut Self, Result<T>) + 'static,
    ) {
        let work = tokio::spawn(work);
        self.queue(async { work.await.context("finish a job").flatten() }, then);
    }

    pub(super) async fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Send(by, command) => self.send(by, command),
            Effect::Run { path, only, again } => self.submit_file(path, only, again),
            Effect::LoadCard(batch) => self.load_card(batch),
            Effect::LoadFiles => self.load_files(),
            Effect::LoadReview(of) => self.load_review(of),
            Effect::MarkReviewed(revisions) => {
                saved::change(&self.layout, |saved| saved.mark_reviewed(revisions))
            }
            Effect::LoadHistory(thread) => self.load_history(thread),
            Effect::LoadLog(key) => self.load_log(key),
            Effect::LoadPacket(key) => self.load_packet(key),
            Effect::EditDraft(text) => match self.edit(&text, ".md").await {
                Ok(text) => self.app.composer.editor.set(text.trim_end()),
                Err(error) => self.app.error = Some(error),
            },
            Effect::EditBatch(text) => {
                let edited = self.edit(&text, ".toml").await;
                self.app.error = edited.and_then(|text| self.app.batch_edited(text)).err();
            }
            Effect::LoadTaskToEdit(key) => self.load_task_to_edit(key),
            Effect::EditTask { task, text } => self.app.error = self.amend(task, text).await.err(),
            Effect::EnterWorktree {
                task,
                program,
                path,
            } => {
                self.app.error = self
                    .run_in_worktree(program, id_in(&task), &path)
                    .await
                    .err();
                self.send(By::Key, Command::Close { task });
            }
            Effect::Remember(text) => saved::change(&self.layout, |saved| saved.remember(text)),
            Effect::Copy(text) => self.screen.copy(&text),
            Effect::Notify(text) => self.screen.notify(&text),
            Effect::Theme(name) => {
                self.theme = Some(name);
                self.apply_settings();
            }
            Effect::Redraw => self.screen.forget(),
            Effect::Suspend => {
                self.screen.release();
                let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
                self.continued();
            }
            Effect::Quit { .. } if self.app.card_only => self.decline_card(),
            Effect::Quit { stop: true } => self.stop_and_leave(),
            Effect::Quit { stop: false } => self.ending = Some(Ok(())),
            Effect::Abandon => self.leave_at_once(),
        }
    }

    /// Records the time for the next visit, and keeps a draft that was not sent in the history.
    pub(super) fn save_visit(&self) {
        saved::change(&self.layout, |saved| {
            saved.remember(self.app.composer.editor.text().into());
            if self.visited {
                saved.visit = Some(Visit {
                    at: clock::now_ms(),
                    cost: self.app.board.summary.meter.total.cost,
                });
            }
        });
    }
}
