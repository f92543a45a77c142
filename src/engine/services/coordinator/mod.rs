//! The coordinator's thread. A turn starts for a message, or once for a batch that has settled, and never to wait.
//!
//! A turn runs in the context of the message's sender. A wake runs in that of the turn which proposed the batch.

mod held;
mod requests;
mod turn;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use self::turn::RunningTurn;
use super::lists::Offers;
use crate::attachments::Attachments;
use crate::context::BatchContext;
use crate::engine::{EngineHandle, state_loop};
use crate::plan::batch::{By, Source};
use crate::plan::decide::{Turn, TurnCause};
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::money::Money;
use crate::plan::state::State;
use crate::process::clock;
use crate::store::home::Home;
use crate::{store, text};

const CONTEXT_FILE: &str = "context.json";

/// Whose environment the coordinator runs in, and on whose word its batches start.
#[derive(Clone)]
pub struct ThreadContext {
    pub context: BatchContext,
    pub budget: Option<Money>,
    pub by: By,
}

/// What a turn is for.
pub struct Prompt {
    pub thread: ThreadContext,
    pub words: Words,
}

pub enum Words {
    User(String, Attachments),
    /// fanout asks for the scopes of a list's tasks, and the turn's proposals go there in place of a card.
    ScopeQuestion(String, Offers),
    /// It is woken for landing notes alone.
    None,
}

pub enum Message {
    Prompt(Prompt),
    Interrupt,
    /// The next turn starts a fresh conversation in this folder.
    NewThread(PathBuf),
    /// Batches from before this engine wake it in this context.
    Resumed(ThreadContext),
    /// Tokens in the context of this folder's conversation, and the window's size.
    ContextUse(PathBuf, (u64, u64)),
    TurnEnded,
}

impl From<Message> for state_loop::Message {
    fn from(message: Message) -> Self {
        Self::Coordinator(message)
    }
}

#[derive(Default)]
pub struct CoordinatorThread {
    folder: Option<PathBuf>,
    context_use: Option<(u64, u64)>,
    /// Each with its start, as watchers are shown it.
    queue: VecDeque<(Prompt, String)>,
    turn: Option<(ThreadContext, CancellationToken)>,
    wake_contexts: BTreeMap<BatchId, ThreadContext>,
    /// Something has happened since the rules were last asked whether to wake it.
    has_news: bool,
}

impl Prompt {
    pub fn cause(&self) -> TurnCause {
        match self.words {
            Words::User(..) => TurnCause::UserMessage,
            Words::ScopeQuestion(..) => TurnCause::ScopeQuestion,
            Words::None => TurnCause::Wake,
        }
    }
}

impl Words {
    fn text(&self) -> Option<&str> {
        match self {
            Self::User(words, _) | Self::ScopeQuestion(words, _) => Some(words),
            Self::None => None,
        }
    }
}

/// The newest thread has the last name.
pub fn fresh_folder(home: &Home) -> PathBuf {
    home.threads().join(format!("{:015}", clock::now_ms()))
}

impl CoordinatorThread {
    pub fn restored(home: &Home) -> Self {
        let folder = store::entries(&home.threads()).into_iter().max();
        let stored = folder
            .as_ref()
            .and_then(|folder| std::fs::read(folder.join(CONTEXT_FILE)).ok());
        let context_use = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self {
            folder,
            context_use,
            ..Self::default()
        }
    }

    pub fn is_busy(&self) -> bool {
        self.turn.is_some()
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub fn context_use(&self) -> Option<(u64, u64)> {
        self.context_use
    }

    /// That of the turn which is running.
    pub fn context(&self) -> Option<BatchContext> {
        let (thread, _) = self.turn.as_ref()?;
        Some(thread.context.clone())
    }

    pub fn queued(&self) -> Vec<String> {
        self.queue.iter().map(|(_, shown)| shown.clone()).collect()
    }

    pub fn interrupt(&self) {
        if let Some((_, cancel)) = &self.turn {
            cancel.cancel();
        }
    }

    pub fn take(&mut self, message: Message, state: &State) {
        self.has_news = true;
        match message {
            Message::Prompt(prompt) => {
                self.adopt_older_batches(&prompt.thread, state);
                let shown =
                    text::clip(&text::plain(prompt.words.text().unwrap_or_default()), 1_000);
                self.queue.push_back((prompt, shown));
            }
            Message::Interrupt => self.interrupt(),
            Message::NewThread(folder) => {
                self.interrupt();
                self.renew(folder);
            }
            Message::Resumed(thread) => self.adopt_older_batches(&thread, state),
            Message::ContextUse(folder, tokens) if self.folder.as_ref() == Some(&folder) => {
                self.context_use = Some(tokens)
            }
            Message::ContextUse(..) => {}
            Message::TurnEnded => self.turn = None,
        }
    }

    fn adopt_older_batches(&mut self, thread: &ThreadContext, state: &State) {
        for batch in state
            .batches
            .values()
            .filter(|batch| batch.header.source == Source::Coordinator)
        {
            self.wake_contexts
                .entry(batch.id)
                .or_insert_with(|| thread.clone());
        }
    }

    fn renew(&mut self, folder: PathBuf) {
        self.folder = Some(folder);
        self.context_use = None;
    }

    pub fn on_context(&mut self, batch: BatchId, context: &BatchContext) {
        if let Some(thread) = self.wake_contexts.get_mut(&batch) {
            thread.context = context.clone();
        }
    }

    pub fn on_event(&mut self, event: &Event) {
        match event {
            Event::Proposed { batch, header, .. }
                if header.source == Source::Coordinator && !header.recalled =>
            {
                if let Some((thread, _)) = &self.turn {
                    self.wake_contexts.insert(*batch, thread.clone());
                }
            }
            Event::Forgotten { batch } => {
                self.wake_contexts.remove(batch);
            }
            Event::Moved { phase, .. } => self.has_news |= !phase.is_running(),
            Event::Paused { .. } | Event::Approved { .. } | Event::Amended { .. } => {
                self.has_news = true
            }
            _ => {}
        }
    }

    /// What its next turn is for, if one is due now.
    pub fn next_prompt(&mut self, state: &State) -> Option<Prompt> {
        if self.is_busy() {
            return None;
        }
        if let Some((prompt, _)) = self.queue.pop_front() {
            return Some(prompt);
        }
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let thread = state
            .wakes()
            .iter()
            .find_map(|batch| self.wake_contexts.get(batch))?;
        Some(Prompt {
            thread: thread.clone(),
            words: Words::None,
        })
    }

    pub fn start(&mut self, prompt: Prompt, turn: Turn, state: &State, engine: &EngineHandle) {
        let is_half_full = self
            .context_use
            .is_some_and(|(used, window)| used > window / 2);
        let was_renewed = is_half_full && turn.has_landing;
        let folder = match self.folder.clone() {
            Some(folder) if !was_renewed => folder,
            _ => {
                let folder = fresh_folder(&engine.home);
                self.renew(folder.clone());
                folder
            }
        };

        let cancel = CancellationToken::new();
        self.turn = Some((prompt.thread.clone(), cancel.clone()));
        let running = RunningTurn {
            engine: engine.clone(),
            thread: ThreadContext {
                by: turn.by,
                ..prompt.thread
            },
            words: prompt.words,
            opening: state.opening(),
            turn,
            folder,
            was_renewed,
            cancel,
        };
        engine.start(running.run_to_its_end(), |_| Message::TurnEnded.into());
    }
}
