//! The coordinator's threads, one for each target branch, which take turns side by side.
//!
//! A turn starts for a message, or once for a batch that has settled, and never to wait.
//!
//! A turn runs in the context of the message's sender. A wake runs in that of the turn which proposed the batch.

mod branch_files;
mod held;
mod requests;
mod turn;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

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
use crate::store::layout::Layout;
use crate::{store, text};

const CONTEXT_FILE: &str = "context.json";

/// Whose environment the coordinator runs in, and on whose word its batches start.
#[derive(Clone)]
pub struct ThreadContext {
    pub branch: String,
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
    /// Ends the turn in this branch's thread.
    Interrupt(String),
    /// The thread's next turn starts a fresh conversation in this folder.
    NewThread {
        branch: String,
        folder: PathBuf,
    },
    /// Batches from before this engine wake their threads in this context.
    Resumed(ThreadContext),
    /// Tokens in the context of this folder's conversation, and the window's size.
    ContextUse(PathBuf, (u64, u64)),
    TurnEnded(String),
}

impl From<Message> for state_loop::Message {
    fn from(message: Message) -> Self {
        Self::Coordinator(message)
    }
}

#[derive(Default)]
pub struct Coordinator {
    threads: BTreeMap<String, Thread>,
    wake_contexts: BTreeMap<BatchId, ThreadContext>,
    /// Something has happened since the rules were last asked whether to wake a thread.
    has_news: bool,
}

#[derive(Default)]
pub struct Thread {
    pub folder: Option<PathBuf>,
    pub context_use: Option<(u64, u64)>,
    /// Each with its start, as watchers are shown it.
    queue: VecDeque<(Prompt, String)>,
    turn: Option<(ThreadContext, CancellationToken)>,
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

/// The newest conversation has the last name, and two that begin together have different ones.
pub fn fresh_folder(home: &Home) -> PathBuf {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    LATEST.fetch_max(clock::now_ms(), Ordering::Relaxed);
    let name = LATEST.fetch_add(1, Ordering::Relaxed);
    home.threads().join(format!("{name:015}"))
}

impl Thread {
    pub fn queued(&self) -> Vec<String> {
        self.queue.iter().map(|(_, shown)| shown.clone()).collect()
    }

    fn interrupt(&self) {
        if let Some((_, cancel)) = &self.turn {
            cancel.cancel();
        }
    }

    fn renew(&mut self, folder: PathBuf) {
        self.folder = Some(folder);
        self.context_use = None;
    }
}

impl Coordinator {
    pub fn restored(layout: &Layout, home: &Home) -> Self {
        let mut coordinator = Self::default();
        for branch in store::thread::branches(layout) {
            coordinator.on(branch);
        }
        let mut folders = store::entries(&home.threads());
        folders.sort();
        for folder in folders {
            if let Some(branch) = store::thread::branch_of(&folder) {
                coordinator.on(branch).folder = Some(folder);
            }
        }
        for thread in coordinator.threads.values_mut() {
            let file = thread.folder.as_ref().map(|it| it.join(CONTEXT_FILE));
            let stored = file.and_then(|file| std::fs::read(file).ok());
            thread.context_use = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        }
        coordinator
    }

    fn on(&mut self, branch: String) -> &mut Thread {
        self.threads.entry(branch).or_default()
    }

    pub fn thread(&self, branch: &str) -> Option<&Thread> {
        self.threads.get(branch)
    }

    pub fn branches(&self) -> impl Iterator<Item = &str> {
        self.threads.keys().map(String::as_str)
    }

    pub fn is_busy(&self) -> bool {
        self.threads.values().any(|thread| thread.turn.is_some())
    }

    pub fn is_busy_on(&self, branch: &str) -> bool {
        self.thread(branch).is_some_and(|it| it.turn.is_some())
    }

    /// Each thread's present conversation.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.threads.values().flat_map(|thread| &thread.folder)
    }

    /// Those of the turns that are running.
    pub fn contexts(&self) -> Vec<BatchContext> {
        let turns = self.threads.values().flat_map(|thread| &thread.turn);
        turns.map(|(thread, _)| thread.context.clone()).collect()
    }

    pub fn interrupt_all(&self) {
        for thread in self.threads.values() {
            thread.interrupt();
        }
    }

    pub fn take(&mut self, message: Message, state: &State) {
        self.has_news = true;
        match message {
            Message::Prompt(prompt) => {
                self.adopt_older_batches(&prompt.thread, state);
                let shown =
                    text::clip(&text::plain(prompt.words.text().unwrap_or_default()), 1_000);
                let thread = self.on(prompt.thread.branch.clone());
                thread.queue.push_back((prompt, shown));
            }
            Message::Interrupt(branch) => {
                if let Some(thread) = self.thread(&branch) {
                    thread.interrupt();
                }
            }
            Message::NewThread { branch, folder } => {
                let thread = self.on(branch);
                thread.interrupt();
                thread.renew(folder);
            }
            Message::Resumed(thread) => self.adopt_older_batches(&thread, state),
            Message::ContextUse(folder, tokens) => {
                let mut threads = self.threads.values_mut();
                if let Some(thread) = threads.find(|it| it.folder.as_ref() == Some(&folder)) {
                    thread.context_use = Some(tokens);
                }
            }
            Message::TurnEnded(branch) => self.on(branch).turn = None,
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
                .or_insert_with(|| ThreadContext {
                    branch: batch.header.branch.clone(),
                    ..thread.clone()
                });
        }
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
                let turn = self.thread(&header.branch).and_then(|it| it.turn.as_ref());
                if let Some(thread) = turn.map(|(thread, _)| thread.clone()) {
                    self.wake_contexts.insert(*batch, thread);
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

    /// What the next turn is for, in each thread that has one due now.
    pub fn due_prompts(&mut self, state: &State) -> Vec<Prompt> {
        let free = self.threads.values_mut().filter(|it| it.turn.is_none());
        let queued = free.filter_map(|thread| thread.queue.pop_front());
        let mut prompts: Vec<_> = queued.map(|(prompt, _)| prompt).collect();
        // A thread that is busy now brings news again when its turn ends.
        if !std::mem::take(&mut self.has_news) {
            return prompts;
        }
        for batch in state.wakes() {
            if let Some(thread) = self.wake_contexts.get(&batch)
                && !self.is_busy_on(&thread.branch)
                && !prompts.iter().any(|due| due.thread.branch == thread.branch)
            {
                prompts.push(Prompt {
                    thread: thread.clone(),
                    words: Words::None,
                });
            }
        }
        prompts
    }

    pub fn start(&mut self, prompt: Prompt, turn: Turn, state: &State, engine: &EngineHandle) {
        let branch = prompt.thread.branch.clone();
        let thread = self.on(branch.clone());
        let is_half_full = thread
            .context_use
            .is_some_and(|(used, window)| used > window / 2);
        let was_renewed = is_half_full && turn.has_landing;
        let folder = match thread.folder.clone() {
            Some(folder) if !was_renewed => folder,
            _ => {
                let folder = fresh_folder(&engine.home);
                thread.renew(folder.clone());
                folder
            }
        };

        let cancel = CancellationToken::new();
        thread.turn = Some((prompt.thread.clone(), cancel.clone()));
        let running = RunningTurn {
            engine: engine.clone(),
            thread: ThreadContext {
                by: turn.by,
                context: prompt.thread.context.held_to(&branch),
                ..prompt.thread
            },
            words: prompt.words,
            opening: state.opening(&branch),
            turn,
            folder,
            was_renewed,
            cancel,
        };
        engine.start(running.run_to_its_end(), move |_| {
            Message::TurnEnded(branch).into()
        });
    }
}
