//! Says when the state branch is written and slices are pushed, and in whose context. Neither ever holds up a
//! landing, and a rejected push loses nothing.
//!
//! While work moves, writes are spaced so that they take a small share of the time however large the plan is. Once
//! nothing moves, or the engine is ending, they follow at once.

mod round;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use self::round::{Outcome, Push, Round, Write};
use crate::context::BatchContext;
use crate::engine::{EngineHandle, state_loop};
use crate::git::Repo;
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::state::State;
use crate::plan::task::Phase;
use crate::secrets::Secrets;
use crate::state_branch::claimed_batch;

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// After a write comes a rest this many times as long, and no shorter than this.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// Work that has only just begun has more use for the cores.
const FIRST_REST: Duration = Duration::from_millis(500);

pub enum Message {
    /// Whatever could not be written or pushed is tried again, in this context if its batch has ended.
    Resumed(BatchContext),
    RoundEnded(Outcome),
}

impl From<Message> for state_loop::Message {
    fn from(message: Message) -> Self {
        Self::Publisher(message)
    }
}

pub struct Publisher {
    /// For a write that no batch has a context for. Nothing is pushed from it.
    repo: Repo,
    /// A batch's own, or if it has none, that of the client who acted on it.
    contexts: BTreeMap<BatchId, BatchContext>,
    /// Of every context that it has had. A journal of version 0.2 may hold them as they were printed.
    secret_values: BTreeSet<String>,
    due: Due,
    progress: Progress,
    retry: Option<Retry>,
    /// Rounds in a row that have failed.
    failures: u32,
}

#[derive(Default)]
struct Due {
    /// Set if the state branch is behind, to the batches that have news for it.
    write: Option<BTreeSet<BatchId>>,
    /// Other clones must hear that news, so no rest comes before it.
    urgent: bool,
    push: bool,
}

enum Progress {
    Ready,
    /// With the batches whose news it writes, and the end of the rest that a round of pushes has interrupted.
    Running {
        news: BTreeSet<BatchId>,
        rest_until: Option<Instant>,
    },
    Resting {
        until: Instant,
    },
}

struct Retry {
    at: Instant,
    news: BTreeSet<BatchId>,
}

impl Publisher {
    /// The last engine may have been killed before it wrote, so the first round catches up.
    pub fn new(repo: Repo) -> Self {
        Self {
            repo,
            contexts: BTreeMap::new(),
            secret_values: BTreeSet::new(),
            due: Due {
                write: Some(BTreeSet::new()),
                urgent: false,
                push: false,
            },
            progress: Progress::Ready,
            retry: None,
            failures: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.progress, Progress::Running { .. })
    }

    /// What an earlier engine could not push may go with this batch.
    pub fn on_context(&mut self, batch: BatchId, context: &BatchContext) {
        self.keep_context(batch, context);
        if context.config.settings.push {
            self.add_news([batch]);
        }
    }

    fn keep_context(&mut self, batch: BatchId, context: &BatchContext) {
        self.secret_values.extend(context.secrets.values());
        self.contexts.insert(batch, context.clone());
    }

    pub fn on_command(&mut self, batches: &[BatchId], sender: &BatchContext, state: &State) {
        for batch in batches {
            if state
                .batches
                .get(batch)
                .is_some_and(|batch| !batch.has_context)
            {
                self.keep_context(*batch, sender);
            }
        }
    }

    pub fn on_event(&mut self, event: &Event, state: &State) {
        if let Some(batch) = claimed_batch(event, state) {
            self.add_news([batch]);
            self.due.urgent = true;
        }

        let batch_of = |task| state.tasks.get(task).map(|task| task.batch);
        match event {
            Event::PushDue { .. } => self.due.push = true,
            Event::Moved { task, phase } if !phase.is_running() && *phase != Phase::Proposed => {
                self.add_news(batch_of(task))
            }
            Event::Handed { task, .. } | Event::Saved { task, .. } => self.add_news(batch_of(task)),
            Event::Approved { batch, .. } => {
                self.add_news([*batch]);
                if matches!(self.progress, Progress::Ready) {
                    let until = Instant::now() + FIRST_REST;
                    self.progress = Progress::Resting { until };
                }
            }
            Event::Charged { payer, .. } if payer.task.is_none() => {
                self.add_news([state.last_batch])
            }
            // It changes no record of a task that has ended, but is the last chance for a round that has failed.
            Event::Restarted if !state.open.is_empty() || self.may_have_failed() => {
                self.add_news([state.last_batch])
            }
            Event::Remembered { .. } | Event::Replaced { .. } => self.add_news([state.last_batch]),
            // It is the doing of a newer batch, whose config says whether anything is pushed.
            Event::Cleared { .. } => self.add_news([]),
            Event::Forgotten { batch } => {
                self.contexts.remove(batch);
            }
            _ => {}
        }
    }

    fn may_have_failed(&self) -> bool {
        self.failures > 0 || self.is_busy()
    }

    fn add_news(&mut self, batches: impl IntoIterator<Item = BatchId>) {
        self.due.write.get_or_insert_default().extend(batches);
    }

    pub fn take(&mut self, message: Message, state: &State) {
        match message {
            Message::Resumed(context) => {
                for batch in state.batches.values() {
                    if state.still_open(batch).next().is_none() {
                        self.keep_context(batch.id, &context);
                    }
                }
                self.add_news(state.batches.keys().copied());
                self.due.push = true;
            }
            Message::RoundEnded(outcome) => self.end_round(outcome),
        }
    }

    fn end_round(&mut self, outcome: Outcome) {
        let Progress::Running {
            news,
            mut rest_until,
        } = std::mem::replace(&mut self.progress, Progress::Ready)
        else {
            return;
        };
        let now = Instant::now();
        if let Some(took) = outcome.write_time {
            // The round that catches up comes just before an engine's first batch.
            let shortest = if news.is_empty() {
                FIRST_REST
            } else {
                SHORTEST_REST
            };
            rest_until = Some(now + shortest.max(took * REST_FACTOR));
        }
        if let Some(until) = rest_until {
            self.progress = Progress::Resting { until };
        }

        if outcome.failed {
            let wait = FIRST_WAIT
                .saturating_mul(1 << self.failures.min(16))
                .min(LONGEST_WAIT);
            let earlier = self
                .retry
                .take()
                .map(|retry| retry.news)
                .unwrap_or_default();
            self.retry = Some(Retry {
                at: now + wait,
                news: &earlier | &news,
            });
            self.failures = self.failures.saturating_add(1);
        } else if outcome.write_time.is_some() {
            self.retry = None;
            self.failures = 0;
        }
    }

    /// When something falls due with no message to say so.
    pub fn next_time(&self) -> Option<Instant> {
        let retry = self.retry.as_ref().map(|retry| retry.at);
        match self.progress {
            Progress::Running { .. } => None,
            Progress::Resting { until } if self.due.write.is_some() => {
                Some(retry.map_or(until, |at| at.min(until)))
            }
            Progress::Ready | Progress::Resting { .. } => retry,
        }
    }

    /// `is_still` says that nothing moves, so there is nothing to wait for.
    pub fn start_what_is_due(&mut self, state: &State, is_still: bool, engine: &EngineHandle) {
        let now = Instant::now();
        let rest_until = match self.progress {
            Progress::Running { .. } => return,
            Progress::Resting { until } if until > now => Some(until),
            Progress::Ready | Progress::Resting { .. } => None,
        };
        if let Some(retry) = self.retry.take_if(|retry| retry.at <= now) {
            self.add_news(retry.news);
            self.due.push = true;
        }

        let mut news = None;
        let is_urgent = std::mem::take(&mut self.due.urgent)
            && self
                .contexts
                .values()
                .any(|context| context.config.settings.push);
        if rest_until.is_none() || is_still || is_urgent {
            news = self.due.write.take();
        }
        if state.tasks.is_empty() {
            news = None;
        }
        if !std::mem::take(&mut self.due.push) && news.is_none() {
            return;
        }

        let round = Round {
            engine: engine.clone(),
            write: news.as_ref().map(|news| self.write(state, news)),
            pushes: self.pushes(state),
        };
        self.progress = Progress::Running {
            news: news.unwrap_or_default(),
            rest_until,
        };
        engine.start(round.run(), |outcome| {
            Message::RoundEnded(outcome.unwrap_or(Outcome {
                write_time: None,
                failed: true,
            }))
            .into()
        });
    }

    fn pushing_context(&self, batch: &BatchId) -> Option<&BatchContext> {
        self.contexts
            .get(batch)
            .filter(|context| context.config.settings.push)
    }

    fn pushes(&self, state: &State) -> Vec<Push> {
        let mut pushes = Vec::new();
        for (branch, push) in &state.pushes {
            // A push takes the whole branch along, so any batch that pushes it can stand in.
            let on_branch = state
                .batches
                .values()
                .rev()
                .filter(|batch| batch.header.branch == *branch);
            let mut batches = [&push.batch]
                .into_iter()
                .chain(on_branch.map(|batch| &batch.id));
            if let Some(context) = batches.find_map(|batch| self.pushing_context(batch)) {
                pushes.push(Push {
                    context: context.clone(),
                    branch: branch.clone(),
                    commit: push.commit.clone(),
                });
            }
        }
        pushes
    }

    /// The branch is pushed by the newest batch that has news for it and whose config pushes.
    fn write(&self, state: &State, news: &BTreeSet<BatchId>) -> Write {
        let sender = news
            .iter()
            .rev()
            .find(|batch| self.pushing_context(batch).is_some());
        let writer = sender.or(news.last()).unwrap_or(&state.last_batch);

        let spelled_out = state
            .batches
            .values()
            .flat_map(|batch| &batch.header.secret_values);
        Write {
            repo: self
                .contexts
                .get(writer)
                .map_or(&self.repo, |context| &context.repo)
                .clone(),
            branch: state
                .batches
                .get(writer)
                .map(|batch| batch.header.branch.clone())
                .unwrap_or_default(),
            pushes: sender.is_some(),
            secrets: Secrets::of_values(self.secret_values.iter().chain(spelled_out).cloned()),
            state: state.clone(),
        }
    }
}
