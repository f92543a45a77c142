//! Runs one turn of the coordinator, and writes what is said in it to the thread.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::branch_files::BranchFiles;
use super::held::Held;
use super::{CONTEXT_FILE, Message, ThreadContext, Words, requests};
use crate::agent::{Handouts, Host, NamedFolders, PaneEvent};
use crate::attachments::References;
use crate::coordinator::engine_link::{self, CoordinatorRequest, EngineLink};
use crate::engine::host_requests::HostRequests;
use crate::engine::{EngineHandle, own_thread};
use crate::error::Result;
use crate::executor::ThrowawayShell;
use crate::plan::batch::By;
use crate::plan::decide::{Input, Turn};
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::settings::Role;
use crate::process::clock;
use crate::repo_map::Map;
use crate::store::thread::{self, Voice};
use crate::store::trust;
use crate::workspace::{Owner, Progress, Workspace};
use crate::{coordinator, store, text};

const MAP_FILE: &str = "map.txt";

pub struct RunningTurn {
    pub engine: EngineHandle,
    pub thread: ThreadContext,
    pub words: Words,
    pub turn: Turn,
    /// What a fresh conversation starts from.
    pub opening: String,
    pub folder: PathBuf,
    /// The conversation before this one was given up for its size.
    pub was_renewed: bool,
    pub cancel: CancellationToken,
}

impl RunningTurn {
    pub async fn run_to_its_end(self) {
        self.say_what_it_is_for();
        let outcome = match AssertUnwindSafe(self.run()).catch_unwind().await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) => Outcome::Failed(error.full()),
            Err(panic) => Outcome::Failed(own_thread::bug(panic.as_ref()).full()),
        };
        self.engine
            .report(Input::EndTurn(self.thread.branch.clone()));
        self.say_how_it_ended(outcome);
        self.store_context_use().await;
    }

    fn say(&self, voice: Voice, words: &str) {
        self.engine.feed.say(&self.thread.branch, voice, words);
    }

    fn say_what_it_is_for(&self) {
        if self.was_renewed {
            self.say(
                Voice::Notice,
                "The context was over half full, so a fresh thread starts from the plan.",
            );
        }
        if self.turn.shows_notes {
            self.say(Voice::Note, &self.turn.notes);
        }
        if let Words::User(words, attached) = &self.words {
            self.say(Voice::User, words);
            for notice in &attached.notices {
                self.say(Voice::Notice, notice);
            }
        }
    }

    async fn run(&self) -> Result<Outcome> {
        thread::make_folder(&self.folder, &self.thread.branch)?;
        let context = &self.thread.context;
        let mut message = Vec::new();
        if !self.turn.notes.is_empty() {
            message.push(format!("Landing notes:\n{}", self.turn.notes));
        }
        message.extend(self.words.text().map(String::from));

        let Some(map) = self.cancel.run_until_cancelled(self.map()).await else {
            return Ok(Outcome::Stopped);
        };
        let mut references = References::of_thread(&self.folder);
        let mut handouts = Handouts {
            folders: NamedFolders::new(&context.config, self.engine.home.attachments()),
            ..Handouts::default()
        };
        if let Words::User(_, attached) = &self.words {
            message.extend(attached.parts.iter().cloned());
            handouts.message_images.clone_from(&attached.images);
            references.keep(&attached.references, &self.folder)?;
        }

        let host = self.host();
        let has_yes =
            self.thread.by == By::Yes && !context.config.settings.approval.require_operator;
        let screen = host.screen.clone();
        let workspace = Workspace {
            cancel: self.cancel.clone(),
            report: Arc::new(move |progress| {
                if let Progress::Denied(denial) = progress {
                    screen(PaneEvent::Notice(&denial.to_string()));
                }
            }),
            ..Workspace::new(context, &self.engine.pool, Owner::named("coordinator"))
        };
        let files = BranchFiles::open(
            &workspace,
            &self.thread.branch,
            &self.engine.home,
            &self.folder,
        )
        .await?;
        message.extend(files.remark.clone());
        let (link, mut requests) = mpsc::unbounded_channel();
        let turn = engine_link::Turn {
            config: context.config.clone(),
            keys: context.env.clone(),
            launcher: files.launcher.clone(),
            opening: format!("{map}\n\n{}", self.opening).trim().to_owned(),
            message: message.join("\n\n"),
            number: clock::now_ms(),
            scopes_only: matches!(self.words, Words::ScopeQuestion(..)),
            conversation: self.folder.clone(),
            link: EngineLink(link),
            handouts,
            shell: Arc::new(ThrowawayShell::new(workspace, host.clone(), None, has_yes)),
            is_trusted: has_yes || trust::untrusted(&self.engine.layout, &context.config).is_none(),
        };
        let mut held = Held::default();
        let answer_requests = async {
            while let Some((mut request, reply)) = requests.recv().await {
                if let CoordinatorRequest::Propose { packets, .. } = &mut request {
                    references.fill_in(packets);
                }
                let result =
                    requests::answer(&self.engine, &self.thread, &self.words, &mut held, request)
                        .await;
                let _ = reply.send(result.map_err(|error| error.full()));
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = coordinator::turn(turn, host) => outcome,
            never = answer_requests => never,
        };
        if !self.cancel.is_cancelled() {
            requests::release(&self.engine, &self.thread, &mut held).await?;
        }
        Ok(outcome)
    }

    /// A thread keeps the map that it began with, so all its calls start with the same bytes.
    async fn map(&self) -> String {
        let path = self.folder.join(MAP_FILE);
        if let Ok(map) = std::fs::read_to_string(&path) {
            return map;
        }
        let map = match Map::read(&self.thread.context).await {
            Ok(map) => map.text(),
            Err(error) => {
                let notice = format!(
                    "The coordinator has no map of the repository: {}",
                    error.full()
                );
                self.say(Voice::Notice, &notice);
                String::new()
            }
        };
        let _ = store::replace(&path, map.as_bytes());
        map
    }

    fn host(&self) -> Host {
        let context = &self.thread.context;
        let profile = context.config.role(Role::Coordinator);
        let engine = self.engine.clone();
        let folder = self.folder.clone();
        let branch = self.thread.branch.clone();
        Host {
            payer: Payer {
                role: Role::Coordinator,
                profile: profile
                    .map(|profile| profile.name.clone())
                    .unwrap_or_default(),
                task: None,
                branch: Some(branch.clone()),
            },
            cancel: self.cancel.clone(),
            steered: Arc::default(),

            screen: Arc::new(move |event| show(&engine, &branch, &folder, event)),
            engine: HostRequests::new(&self.engine, context).into_channel(),
        }
    }

    fn say_how_it_ended(&self, outcome: Outcome) {
        let was_streamed = self.engine.feed.finish_reply(&self.thread.branch);
        match outcome {
            Outcome::Done(reply) | Outcome::Asked(reply) => {
                if !was_streamed && !reply.trim().is_empty() {
                    self.say(Voice::Coordinator, &reply);
                }
            }
            Outcome::Stopped => self.say(Voice::Notice, "Interrupted."),
            Outcome::OverBudget => self.say(
                Voice::Error,
                "The day's budget has no room for the coordinator. Raise `day_usd` under [budget] in your config.",
            ),
            Outcome::GaveUp(why)
            | Outcome::Stuck(why)
            | Outcome::Failed(why)
            | Outcome::NotSetUp(why)
            | Outcome::ProviderStopped(why)
            | Outcome::WantsScope { reason: why, .. } => self.say(Voice::Error, &why),
        }
    }

    async fn store_context_use(&self) {
        let folder = self.folder.clone();
        let branch = self.thread.branch.clone();
        let tokens = self.engine.look(move |owner| {
            let thread = owner.coordinator().thread(&branch)?;
            thread.context_use.filter(|_| thread.folder == Some(folder))
        });
        if let Some(tokens) = tokens.await {
            let json = serde_json::json!(tokens).to_string();
            let _ = store::replace(&self.folder.join(CONTEXT_FILE), json.as_bytes());
        }
    }
}

fn show(engine: &EngineHandle, branch: &str, folder: &Path, event: PaneEvent) {
    let (voice, line) = match event {
        PaneEvent::Text(piece) => return engine.feed.stream_reply(branch, piece),
        PaneEvent::Context(used, window) => {
            return engine.send(Message::ContextUse(folder.to_owned(), (used, window)));
        }
        PaneEvent::Output(_) | PaneEvent::Items(..) => return,
        PaneEvent::Tool(call) => (Voice::Tool, call),
        PaneEvent::Notice(notice) => (Voice::Notice, notice),
    };
    engine.feed.finish_reply(branch);
    engine.feed.say(branch, voice, &text::one_line(line));
}
