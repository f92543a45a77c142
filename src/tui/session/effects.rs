//! Does what the app asks. Whatever reads git or the disk runs on another thread, so keys never wait for it.

use std::path::Path;

use super::{Session, Then, recall};
use crate::error::{Context, Error, Result};
use crate::link;
use crate::link::frame::{Command, Submission, Tasks};
use crate::plan::batch::By;
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::query;
use crate::store::layout::Layout;
use crate::store::plan_text::PlanText;
use crate::tui::app::{App, Effect, PageKind, Visit};
use crate::tui::text::diff::Diff;
use crate::tui::text::row::row;
use crate::tui::theme::StyleRole;
use crate::tui::view;

const EVIDENCE_LOG_BYTES: usize = 32 * 1024;
const LOG_BYTES: usize = 512 * 1024;

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .context("finish a read")?
}

fn task_of(layout: &Layout, key: TaskKey) -> Result<(State, Task)> {
    let state = link::state(layout)?;
    let task = state
        .tasks
        .get(&key)
        .cloned()
        .ok_or_else(|| Error::new("the task has left the plan"))?;
    Ok((state, task))
}

impl Session {
    pub(super) fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        then: impl FnOnce(&mut Self, Result<T>) + 'static,
    ) {
        let work = tokio::spawn(work);
        self.jobs.push(Box::pin(async move {
            let result = work.await.context("finish a job").flatten();
            Box::new(move |session: &mut Self| then(session, result)) as Then
        }));
    }

    /// A failure is shown.
    fn load<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        then: impl FnOnce(&mut App, T) + 'static,
    ) {
        self.spawn(work, |session, result| match result {
            Ok(value) => then(&mut session.app, value),
            Err(error) => session.app.error = Some(error),
        });
    }

    pub(super) async fn perform(&mut self, effect: Effect) {
        let (layout, repo) = (self.layout.clone(), self.repo.clone());
        match effect {
            Effect::Send(by, command) => self.send(by, command),
            Effect::Run { path, only, again } => {
                // Completion gives paths from the repository's root; people also type them from where they stand.
                let home = path
                    .strip_prefix("~/")
                    .map(|rest| self.hello.env.home().join(rest));
                let rooted = Some(repo.checkout.join(&path)).filter(|rooted| rooted.exists());
                let file = home
                    .or(rooted)
                    .unwrap_or_else(|| Path::new(&path).to_owned());
                let read = blocking(move || {
                    Ok(Submission {
                        tasks: Tasks::Files(PlanText::read(&path, &file)?),
                        only,
                        again,
                    })
                });
                self.load(read, |app, submission| {
                    app.effects
                        .push(Effect::Send(By::Key, Command::Submit(submission)))
                });
            }
            Effect::LoadCard(batch) => {
                let read = blocking(move || {
                    let state = link::state(&layout)?;
                    Ok(state
                        .batches
                        .get(&batch)
                        .map(|batch| (state.card(batch), batch.header.verify.clone())))
                });
                self.load(read, |app, card| {
                    card.into_iter()
                        .for_each(|(card, verify)| app.card_loaded(card, verify))
                });
            }
            Effect::LoadFiles => {
                let list = async move {
                    repo.git([
                        "ls-files",
                        "-z",
                        "--cached",
                        "--others",
                        "--exclude-standard",
                    ])
                    .bytes()
                    .await
                };
                self.load(list, |app, names| {
                    app.composer.files = String::from_utf8_lossy(&names)
                        .split_terminator('\0')
                        .map(String::from)
                        .collect();
                    app.composer.complete(&app.settings.themes);
                });
            }
            Effect::LoadReview(key) => {
                let worktree = self
                    .app
                    .panes
                    .get(&key)
                    .and_then(|pane| pane.live.worktree.clone());
                let read = async move {
                    let reading = layout.clone();
                    let (_, task) = blocking(move || task_of(&reading, key)).await?;
                    let text = query::diff(&repo, &task, worktree.as_deref()).await;
                    blocking(move || {
                        let removed =
                            query::removed_test_lines(text.as_deref().unwrap_or_default());
                        let failed = |error: Error| Diff {
                            rows: vec![row(StyleRole::Warning, view::sentence(&error.full()))],
                            ..Diff::default()
                        };
                        let log = query::log(&layout, &task, EVIDENCE_LOG_BYTES);
                        Ok((
                            text.map_or_else(failed, |text| Diff::parse(&text)),
                            view::review::evidence(&task, &removed, &log),
                        ))
                    })
                    .await
                };
                self.load(read, move |app, (diff, evidence)| {
                    app.review_loaded(key, diff, evidence)
                });
            }
            Effect::LoadLog(key) => {
                let read = blocking(move || {
                    let (_, task) = task_of(&layout, key)?;
                    Ok((
                        task.id().to_owned(),
                        view::review::log_rows(&query::log(&layout, &task, LOG_BYTES)),
                    ))
                });
                self.load(read, |app, (id, rows)| match rows.is_empty() {
                    true => app.say(format!("{id} has printed nothing.")),
                    false => app.open_page(PageKind::Log, format!("Log of {id}"), rows),
                });
            }
            Effect::LoadPacket(key) => {
                let read = blocking(move || {
                    let (state, task) = task_of(&layout, key)?;
                    Ok((
                        task.id().to_owned(),
                        view::pages::packet(&task.spec.packet, &state.view(&task).checks),
                    ))
                });
                self.load(read, |app, (id, rows)| {
                    app.open_page(PageKind::Packet, format!("Packet of {id}"), rows)
                });
            }
            Effect::EditDraft(text) => match self.edit(&text, ".md").await {
                Ok(text) => self.app.composer.editor.set(text.trim_end()),
                Err(error) => self.app.error = Some(error),
            },
            Effect::EditBatch(text) => {
                self.app.error = self
                    .edit(&text, ".toml")
                    .await
                    .and_then(|text| self.app.batch_edited(text))
                    .err();
            }
            Effect::Worktree { task, shell } => {
                self.app.error = self.visit_worktree(task, shell).await.err()
            }
            Effect::Remember(text) => recall::change(&layout, |recall| recall.remember(text)),
            Effect::Copy(text) => self.screen.copy(&text),
            Effect::Notify(text) => self.screen.notify(&text),
            Effect::Theme(name) => {
                self.theme = Some(name);
                self.settle();
            }
            Effect::Redraw => self.screen.forget(),
            Effect::Suspend => {
                self.screen.release();
                let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
                self.continued();
            }
            Effect::Quit { .. } if self.app.card_only => {
                let request = self.app.card_request().map(|request| request.id.clone());
                request.into_iter().for_each(|request| {
                    self.send(
                        By::Key,
                        Command::Reject {
                            request,
                            words: None,
                        },
                    )
                });
            }
            Effect::Quit { stop: true } if self.client.is_some() => {
                self.app.say("Saving all work…");
                let client = self.client.clone().into_iter();
                let stop = async move {
                    for client in client {
                        let _ = client.call(By::Key, Command::Stop).await;
                        while client.next().await.is_ok() {}
                    }
                    Ok(())
                };
                self.client = None;
                self.spawn(stop, |session, result| session.ending = Some(result));
            }
            Effect::Quit { .. } => self.ending = Some(Ok(())),
        }
    }

    /// Starts on the first block that the last frame drew plain, unless one is being done.
    pub(super) fn highlight(&mut self) {
        if let Some(block) = self
            .app
            .highlights
            .wanted
            .take()
            .filter(|_| !self.highlighting)
        {
            self.highlighting = true;
            self.spawn(blocking(move || Ok(block.highlight())), |session, lines| {
                session.highlighting = false;
                session.app.highlights.learn(lines.unwrap_or_default());
            });
        }
    }

    /// Records the time for the next visit, and keeps a draft that was not sent in the history.
    pub(super) fn save_visit(&self) {
        recall::change(&self.layout, |recall| {
            recall.remember(self.app.composer.editor.text().into());
            if self.visited {
                let at = crate::process::clock::now_ms();
                recall.visit = Some(Visit {
                    at,
                    cost: self.app.board.summary.meter.total.cost,
                });
            }
        });
    }
}
