//! The coordinator's thread. A turn starts for a message, or once for a batch that has settled, and never to wait.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Core, Engine};
use crate::agent::{Host, PaneEvent};
use crate::context::BatchContext;
use crate::coordinator::engine_link::{EngineLink, Turn};
use crate::error::{Error, Result};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::Input;
use crate::plan::money::Money;
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::settings::Role;
use crate::process::clock;
use crate::store::layout::{Home, make_private};
use crate::store::thread::{Entry, Voice};
use crate::{coordinator, store, text};

const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
const NOTES_BYTES: usize = 40 * 1024;
/// Turns that may follow one another with no word from the user.
const MOST_WAKES: u32 = 12;
const CONTEXT_FILE: &str = "context.json";

/// Whose environment the coordinator runs in, and on whose word its batches start.
#[derive(Clone)]
pub struct ThreadContext {
    pub site: BatchContext,
    pub budget: Option<Money>,
    pub by: By,
    /// Set for a turn that only proposes scopes for a list's tasks.
    pub offers: Option<super::lists::Offers>,
}

#[derive(Default)]
pub struct Thread {
    pub folder: Option<PathBuf>,
    /// Tokens in the context, and the window's size.
    pub context: Option<(u64, u64)>,
    /// Each message of the user's allows one small read-only task with no card.
    pub has_quick_task: bool,
    seat: Option<ThreadContext>,
    messages: VecDeque<(ThreadContext, String)>,
    turn: Option<CancellationToken>,
    wakes: u32,
}

impl Thread {
    pub fn restored(home: &Home) -> Self {
        let folder = store::entries(&home.threads()).into_iter().max();
        let context = folder
            .as_ref()
            .and_then(|folder| std::fs::read(folder.join(CONTEXT_FILE)).ok());
        Self {
            context: context.and_then(|bytes| serde_json::from_slice(&bytes).ok()),
            folder,
            ..Self::default()
        }
    }

    pub fn is_busy(&self) -> bool {
        self.turn.is_some()
    }

    pub fn queued(&self) -> Vec<String> {
        self.messages
            .iter()
            .map(|(_, message)| text::clip(&text::plain(message), 1_000))
            .collect()
    }

    pub fn seat(&mut self, site: BatchContext, budget: Option<Money>, by: By) {
        (self.seat, self.wakes) = (
            Some(ThreadContext {
                site,
                budget,
                by,
                offers: None,
            }),
            0,
        );
    }

    /// Queues a question of fanout's own.
    pub fn ask(&mut self, seat: ThreadContext, question: String) {
        self.messages.push_back((seat, question));
    }

    pub fn interrupt(&mut self) -> Receipt {
        self.turn.iter().for_each(CancellationToken::cancel);
        Receipt::default()
    }

    fn renew(&mut self, home: &Home) -> PathBuf {
        let folder = home.threads().join(format!("{:015}", clock::now_ms()));
        if let Err(error) = make_private(&folder) {
            tracing::warn!("{error}");
        }
        (self.folder, self.context) = (Some(folder.clone()), None);
        folder
    }
}

impl Engine {
    pub(super) fn say(&self, voice: Voice, words: &str) {
        self.broadcaster.say(
            &self.layout.thread(),
            Entry {
                at: clock::now_ms(),
                voice,
                text: text::plain(words.trim_end()),
            },
        );
    }

    pub(super) fn queue_message(
        self: &Arc<Self>,
        site: BatchContext,
        budget: Option<Money>,
        by: By,
        message: String,
    ) -> Result<Receipt> {
        site.config
            .role(Role::Coordinator)
            .ok_or_else(|| site.config.no_role(Role::Coordinator))?;
        if message.trim().is_empty() || message.len() > MAX_MESSAGE_BYTES {
            return Err(Error::refused("the message is empty, or longer than 1 MB")
                .hint("Name a file for it to read."));
        }
        self.change(|core| {
            core.thread.messages.push_back((
                ThreadContext {
                    site,
                    budget,
                    by,
                    offers: None,
                },
                message,
            ))
        });
        Ok(Receipt::default())
    }

    pub(super) fn new_thread(self: &Arc<Self>) -> Receipt {
        self.change(|core| {
            core.thread.interrupt();
            core.thread.renew(&self.home);
            self.say(Voice::Notice, "A fresh thread starts from the plan.");
        });
        Receipt::default()
    }

    pub(super) fn start_turn(self: &Arc<Self>, core: &mut Core) {
        if self.stopping.is_cancelled() {
            core.thread.interrupt();
            return;
        }
        let thread = &mut core.thread;
        let may_wake = thread.seat.is_some() && thread.wakes < MOST_WAKES && !core.state.paused;
        if thread.is_busy()
            || thread.messages.is_empty() && !(may_wake && core.state.wakes_coordinator())
        {
            return;
        }
        let mut offers = None;
        let words = thread.messages.pop_front().map(|(seat, words)| {
            (thread.has_quick_task, offers) = (seat.offers.is_none(), seat.offers);
            thread.seat(seat.site, seat.budget, seat.by);
            words
        });
        let Some(mut seat) = thread.seat.clone() else {
            return;
        };
        seat.offers = offers;
        thread.wakes += u32::from(words.is_none());

        let state = &core.state;
        let noted: Vec<_> = state.unnoted().collect();
        // `--yes` covers what follows from its own batches, and not from those that a person approved.
        if words.is_none()
            && noted
                .iter()
                .any(|task| !matches!(state.batch_of(task).approved_by(), Some(By::Yes | By::Rule)))
        {
            seat.by = By::Coordinator;
        }
        let notes = text::clip(
            &noted
                .iter()
                .map(|task| state.landing_note(task))
                .collect::<Vec<_>>()
                .join("\n\n"),
            NOTES_BYTES,
        );
        let is_full = thread
            .context
            .is_some_and(|(used, window)| used > window / 2);
        let folder = match thread.folder.clone() {
            Some(_) if is_full && noted.iter().any(|task| task.phase.commit().is_some()) => {
                self.say(
                    Voice::Notice,
                    "The context was over half full, so a fresh thread starts from the plan.",
                );
                thread.renew(&self.home)
            }
            Some(folder) => folder,
            None => thread.renew(&self.home),
        };
        if noted.iter().any(|task| task.approved) {
            self.say(Voice::Note, &notes);
        }
        words
            .iter()
            .filter(|_| seat.offers.is_none())
            .for_each(|words| self.say(Voice::User, words));
        let message = (!notes.is_empty())
            .then(|| format!("Landing notes:\n{notes}"))
            .into_iter()
            .chain(words);
        let (message, opening) = (message.collect::<Vec<_>>().join("\n\n"), state.opening());
        let cancel = thread.turn.insert(CancellationToken::new()).clone();
        let noted = noted.iter().map(|task| task.key).collect();
        let _ = core.decide(Input::Noted(noted));
        tokio::spawn(
            self.clone()
                .take_turn(seat, folder, opening, message, cancel),
        );
    }

    async fn take_turn(
        self: Arc<Self>,
        seat: ThreadContext,
        folder: PathBuf,
        opening: String,
        message: String,
        cancel: CancellationToken,
    ) {
        let (config, keys) = (seat.site.config.clone(), seat.site.env.clone());
        let (link, mut requests) = mpsc::unbounded_channel();
        let (engine, own) = (self.clone(), folder.clone());
        let host = Host {
            payer: Payer {
                role: Role::Coordinator,
                profile: config
                    .role(Role::Coordinator)
                    .map(|it| it.name.clone())
                    .unwrap_or_default(),
                task: None,
            },
            cancel,
            steered: Arc::default(),
            screen: Arc::new(move |shown| engine.show(shown, &own)),
            engine: self.signals.clone(),
        };
        let turn = async {
            let launcher = crate::confinement::reader(&seat.site, &self.home)?;
            let (number, conversation, link) = (clock::now_ms(), folder.clone(), EngineLink(link));
            let scopes_only = seat.offers.is_some();
            Ok(coordinator::turn(
                Turn {
                    scopes_only,
                    config,
                    keys,
                    launcher,
                    opening,
                    message,
                    number,
                    conversation,
                    link,
                },
                host,
            )
            .await)
        };
        let serve = async {
            while let Some((request, reply)) = requests.recv().await {
                let _ = reply.send(
                    self.answer_request(&seat, request)
                        .await
                        .map_err(|error| error.full()),
                );
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = turn => outcome.unwrap_or_else(|error: Error| Outcome::Failed(error.full())),
            never = serve => never,
        };
        let streamed = self.broadcaster.end_stream();
        let reply = match &outcome {
            Outcome::Done(reply) | Outcome::Asked(reply) if streamed.trim().is_empty() => reply,
            _ => &streamed,
        };
        if !reply.trim().is_empty() {
            self.say(Voice::Coordinator, reply);
        }
        match outcome {
            Outcome::Done(_) | Outcome::Asked(_) => {}
            Outcome::Stopped => self.say(Voice::Notice, "Interrupted."),
            Outcome::OverBudget => {
                self.say(
                    Voice::Error,
                    "The day's budget has no room for the coordinator. Raise `day_usd` under [budget] in your config.",
                );
            }
            Outcome::GaveUp(why) | Outcome::Stuck(why) | Outcome::Failed(why) => {
                self.say(Voice::Error, &why)
            }
        }
        self.change(|core| {
            if let Some(context) = core
                .thread
                .context
                .filter(|_| core.thread.folder.as_ref() == Some(&folder))
            {
                let _ = store::replace(
                    &folder.join(CONTEXT_FILE),
                    serde_json::json!(context).to_string().as_bytes(),
                );
            }
            core.thread.turn = None;
        });
    }

    fn show(self: &Arc<Self>, shown: PaneEvent, folder: &PathBuf) {
        let (voice, line) = match shown {
            PaneEvent::Text(text) => return self.broadcaster.stream(text),
            PaneEvent::Tool(call) => (Voice::Tool, call),
            PaneEvent::Notice(notice) => (Voice::Notice, notice),
            PaneEvent::Context(used, window) => {
                return self.change(|core| {
                    if core.thread.folder.as_ref() == Some(folder) {
                        core.thread.context = Some((used, window));
                    }
                });
            }
            PaneEvent::Output(_) | PaneEvent::Items(..) => return,
        };
        let streamed = self.broadcaster.end_stream();
        if !streamed.trim().is_empty() {
            self.say(Voice::Coordinator, &streamed);
        }
        self.say(voice, &text::one_line(line));
    }
}
