//! Reads git, the journal and files for the app. All of it runs on another thread, so keys never wait for it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Session, saved};
use crate::error::{Context, Error, Result};
use crate::link::frame::{Command, Submission, Tasks};
use crate::plan::batch::By;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::query::history::History;
use crate::query::review::{self, Revisions, Subject};
use crate::secrets::Secrets;
use crate::store::plan_text::PlanText;
use crate::tui::app::review::{ReviewOf, ReviewRead};
use crate::tui::app::{App, Effect, PageKind};
use crate::tui::text::diff::Diff;
use crate::tui::text::row::row;
use crate::tui::theme::StyleRole;
use crate::tui::view;
use crate::{link, query};

const EVIDENCE_LOG_BYTES: usize = 32 * 1024;
const LOG_BYTES: usize = 512 * 1024;

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .context("finish a read")?
}

fn task_of(state: &State, key: TaskKey) -> Result<&Task> {
    state
        .tasks
        .get(&key)
        .ok_or_else(|| Error::new("the task has left the plan"))
}

impl Session {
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

    pub(super) fn submit_file(&mut self, path: String, only: Vec<String>, again: bool) {
        let file = self.locate(&path);
        let read = blocking(move || {
            let tasks = Tasks::Files(PlanText::read(&path, &file)?);
            Ok(Submission {
                tasks,
                only,
                again,
                uncommitted: None,
            })
        });
        self.load(read, |app, submission| {
            app.effects
                .push(Effect::Send(By::Key, Command::Submit(submission)));
        });
    }

    /// Completion gives paths from the repository's root; people also type them from where they stand.
    fn locate(&self, path: &str) -> PathBuf {
        if let Some(rest) = path.strip_prefix("~/") {
            return self.hello.env.home().join(rest);
        }
        let rooted = self.repo.checkout.join(path);
        if rooted.exists() { rooted } else { path.into() }
    }

    pub(super) fn load_card(&mut self, batch: BatchId) {
        let layout = self.layout.clone();
        let read = blocking(move || {
            let state = link::state(&layout)?;
            let batch = state.batches.get(&batch);
            Ok(batch.map(|batch| (state.card(batch), batch.header.verify.clone())))
        });
        self.load(read, |app, loaded| {
            if let Some((card, verify)) = loaded {
                app.card_loaded(card, verify);
            }
        });
    }

    pub(super) fn load_files(&mut self) {
        let repo = self.repo.clone();
        let arguments = [
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ];
        let list = async move { repo.git(arguments).bytes().await };
        self.load(list, |app, names| {
            let names = String::from_utf8_lossy(&names);
            app.composer
                .set_files(names.split_terminator('\0').map(String::from).collect());
            app.composer.complete(&app.settings.themes);
        });
    }

    pub(super) fn load_review(&mut self, of: ReviewOf) {
        let layout = self.layout.clone();
        let repo = self.repo.clone();
        let panes = self.app.panes.iter();
        let at_work = panes.filter_map(|(key, pane)| Some((*key, pane.live.worktree.clone()?)));
        let mut worktrees: BTreeMap<_, _> = at_work.collect();
        let read = async move {
            let (subjects, log, reviewed) = blocking(move || {
                let state = link::state(&layout)?;
                let task = task_of(&state, of.task)?;
                let (tasks, log) = if of.is_of_batch {
                    (
                        state.tasks_of(state.batch_of(task)).collect(),
                        String::new(),
                    )
                } else {
                    (vec![task], query::log(&layout, task, EVIDENCE_LOG_BYTES))
                };
                let subject = |task: &Task| Subject {
                    worktree: worktrees.remove(&task.key),
                    task: task.clone(),
                };
                let subjects: Vec<_> = tasks.into_iter().map(subject).collect();
                Ok((
                    subjects,
                    log,
                    Revisions::from_iter(saved::read(&layout).reviewed),
                ))
            })
            .await?;
            let revisions = review::revisions(&repo, &subjects)
                .await
                .unwrap_or_default();
            let pieces = if of.is_since {
                review::since(&repo, &subjects, &reviewed, &revisions).await
            } else {
                review::whole(&repo, &subjects, &revisions).await
            };
            blocking(move || {
                let texts = pieces.iter().flatten().map(|piece| &piece.text);
                let removed: Vec<_> = texts.flat_map(|it| query::removed_test_lines(it)).collect();
                let diff = match pieces {
                    Ok(pieces) => Diff::new(&pieces, of.is_of_batch),
                    Err(error) => Diff {
                        rows: vec![row(StyleRole::Warning, view::sentence(&error.full()))],
                        ..Diff::default()
                    },
                };
                let tasks: Vec<_> = subjects.iter().map(|subject| &subject.task).collect();
                Ok(ReviewRead {
                    tasks: tasks.iter().map(|task| task.key).collect(),
                    diff,
                    evidence: match tasks[..] {
                        [task] => view::review::evidence(task, &removed, &log),
                        _ => view::review::batch_evidence(&tasks, &removed),
                    },
                    was_reviewed: revisions.keys().any(|task| reviewed.contains_key(task)),
                    revisions,
                })
            })
            .await
        };
        self.load(read, move |app, read| app.review_loaded(of, read));
    }

    pub(super) fn load_history(&mut self, thread: Option<usize>) {
        let (layout, hello) = (self.layout.clone(), self.hello.clone());
        let branch = self.app.board.summary.branch.clone();
        let read = blocking(move || {
            let secrets = Secrets::of(&hello.checkout, &hello.env);
            let history = History::read(&layout, &secrets, &branch)?;
            let Some(number) = thread else {
                return Ok(("History".into(), view::history::list(&history)));
            };
            match history.threads.iter().find(|it| it.number == number) {
                Some(found) => Ok((
                    format!("Thread {number}, on {}", found.branch),
                    view::history::thread(found),
                )),
                None => Err(Error::refused(format!("there is no thread {number}"))
                    .hint("/history lists them.")),
            }
        });
        self.load(read, |app, (title, rows)| {
            app.open_page(PageKind::History, title, rows)
        });
    }

    pub(super) fn load_log(&mut self, key: TaskKey) {
        let layout = self.layout.clone();
        let read = blocking(move || {
            let state = link::state(&layout)?;
            let task = task_of(&state, key)?;
            let rows = view::review::log_rows(&query::log(&layout, task, LOG_BYTES));
            Ok((task.id().to_owned(), rows))
        });
        self.load(read, |app, (id, rows)| {
            if rows.is_empty() {
                app.say(format!("{id} has printed nothing."));
            } else {
                app.open_page(PageKind::Log, format!("Log of {id}"), rows);
            }
        });
    }

    pub(super) fn load_packet(&mut self, key: TaskKey) {
        let layout = self.layout.clone();
        let read = blocking(move || {
            let state = link::state(&layout)?;
            let task = task_of(&state, key)?;
            let rows = view::pages::packet(&task.spec.packet, &state.view(task).checks);
            Ok((task.id().to_owned(), rows))
        });
        self.load(read, |app, (id, rows)| {
            app.open_page(PageKind::Packet, format!("Brief of {id}"), rows);
        });
    }

    pub(super) fn load_task_to_edit(&mut self, key: TaskKey) {
        let layout = self.layout.clone();
        let read = blocking(move || {
            let state = link::state(&layout)?;
            let task = task_of(&state, key)?;
            if task.phase.is_success() {
                let why = format!("{} is done already", task.id());
                return Err(Error::refused(why).hint("Ask for a new task."));
            }
            Ok(Effect::EditTask {
                task: format!("{}@{}:{}", task.id(), task.spec.hash, state.branch_of(task)),
                text: task.packet_to_edit()?,
            })
        });
        self.load(read, |app, edit| app.effects.push(edit));
    }

    /// Starts on the first block that the last frame drew plain, unless one is being done.
    pub(super) fn highlight(&mut self) {
        if self.highlighting {
            return;
        }
        if let Some(block) = self.app.highlights.wanted.take() {
            self.highlighting = true;
            self.spawn(blocking(move || Ok(block.highlight())), |session, lines| {
                session.highlighting = false;
                session.app.highlights.learn(lines.unwrap_or_default());
            });
        }
    }
}
