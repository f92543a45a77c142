//! Codex, through its app server. Its own sandbox confines it, as that can't start inside fanout's.
//! The strict level has it the other way round: fanout's confines it, and its own is off.
//!
//! It runs with approvals `on-request`, under which it asks only to leave that sandbox. The stricter `untrusted` is no
//! use: a command approved there is run again unconfined when the sandbox stops it. Patches are judged by a hook.

mod hook;
mod messages;
mod meter;
mod setup;

use serde_json::{Map, Value};

use self::messages::{
    About, Answer, Cause, Decision, Empty, ErrorUpdate, Input, InterruptTurn, Item, Notification,
    Question, StartTurn, SteerTurn, TurnError, TurnState, TurnStatus, TurnUpdate,
};
use super::driver::Driver;
use super::policy::PermissionRequest;
use super::rpc::{Incoming, RequestId, Response};
use super::turn::{Turn, until};
use super::{program, refusals};
use crate::agent::{Halt, PaneEvent};
use crate::config::Billing;
use crate::error::Error;
use crate::model::lenient;
use crate::plan::money::Usage;
use crate::plan::outcome::Outcome;

/// Codex's own retries before fanout waits in its place.
const MOST_RETRIES: u32 = 3;
/// The same for a failure with no status, which may be a WebSocket's. Codex gives that up after five.
const MOST_RECONNECTIONS: u32 = 6;

#[derive(Default)]
pub struct Codex {
    thread: String,
    model: String,
    /// The request that started the reply under way, and that reply's id once it is known.
    starting: u64,
    reply: Option<String>,
    /// Messages that it has not yet taken in.
    queued: usize,
    /// It has begun a call that it has not reported.
    unreported: bool,
    /// It has reported some call of this reply.
    counted: bool,
    report: String,
    /// The paths of the last patch, which a request for approval doesn't repeat.
    patched: Vec<String>,
    /// The command whose output is streaming.
    streaming: Option<String>,
    retries: u32,
    /// When the fullest usage window resets.
    reset: Option<u64>,
}

impl Driver for Codex {
    async fn start(turn: &mut Turn<'_>) -> Result<Self, Halt> {
        let (opened, start) = setup::open(turn).await?;
        let mut codex = Self {
            thread: opened.thread.id,
            model: opened.model,
            ..Self::default()
        };
        codex.prompt(turn.first_prompt(start), turn);
        Ok(codex)
    }

    fn prompt(&mut self, words: String, turn: &mut Turn) {
        self.reply = None;
        self.queued = 1;
        self.unreported = true;
        self.counted = false;
        let params = StartTurn {
            thread_id: &self.thread,
            input: [Input { text: &words }],
            effort: turn.profile.effort.as_deref(),
        };
        self.starting = turn.wire.request("turn/start", params);
    }

    fn steer(&mut self, turn: &mut Turn) {
        if let Some(reply) = &self.reply
            && let Some(words) = turn.unsent()
        {
            self.queued += 1;
            let params = SteerTurn {
                thread_id: &self.thread,
                expected_turn_id: reply,
                input: [Input { text: &words }],
            };
            turn.wire.request("turn/steer", params);
        }
    }

    fn interrupt(&mut self, turn: &mut Turn) {
        if let Some(reply) = &self.reply {
            let params = InterruptTurn {
                thread_id: &self.thread,
                turn_id: reply,
            };
            turn.wire.request("turn/interrupt", params);
        }
    }

    async fn take(&mut self, frame: Value, turn: &mut Turn<'_>) -> Option<String> {
        match Incoming::of(&frame) {
            Incoming::Response(id) if id == self.starting => {
                self.started(lenient::read(&frame), turn)
            }
            Incoming::Request(id) => {
                self.answer(id, lenient::read(&frame), turn).await;
                None
            }
            Incoming::Notification => self.notified(&frame, turn).await,
            Incoming::Response(_) | Incoming::Other => None,
        }
    }

    async fn settle(&mut self, turn: &mut Turn<'_>) {
        turn.charge(Usage {
            incomplete: self.unreported,
            ..Usage::default()
        })
        .await;
    }
}

impl Codex {
    /// Gives an empty report if the prompt was refused.
    fn started(&mut self, response: Response<TurnUpdate>, turn: &mut Turn) -> Option<String> {
        match response.into_result() {
            Ok(started) => self.reply = started.turn.id,
            Err(error) => {
                let said = program::shorten(&error.message);
                turn.stop(Error::new(format!("Codex refused the prompt: {said}")).into());
                return Some(String::new());
            }
        }
        if turn.stopping.is_some() {
            self.interrupt(turn);
        } else {
            self.steer(turn);
        }
        None
    }

    async fn notified(&mut self, frame: &Value, turn: &mut Turn<'_>) -> Option<String> {
        let about: About = lenient::read(frame);
        let own = about.params.thread_id.as_ref() == Some(&self.thread);
        match lenient::read(frame) {
            Notification::TokenUsage { params } => {
                self.retries = 0;
                self.counted = true;
                if own {
                    meter::charge_thread(&params.token_usage, &self.model, turn).await;
                } else {
                    meter::charge_call(&params.token_usage.last, &self.model, turn).await;
                }
            }
            Notification::RateLimits { params } => self.reset = params.rate_limits.reset(),
            Notification::ItemStarted { params } => self.item_started(params.item, turn),
            _ if !own => {}
            Notification::Text { params } => turn.host.show(PaneEvent::Text(&params.delta)),
            Notification::Output { params } => {
                self.streaming = params.item_id;
                turn.host.show(PaneEvent::Output(&params.delta));
            }
            Notification::ItemCompleted { params } => self.item_completed(params.item, turn),
            Notification::Error { params } => self.error(&params, turn),
            Notification::TurnCompleted { params } => {
                return Some(self.completed(&params.turn, turn).await);
            }
            Notification::Other => {}
        }
        None
    }

    fn item_started(&mut self, item: Item, turn: &Turn) {
        // What it said before a tool call is no report.
        if !matches!(item, Item::AgentMessage { .. } | Item::Other) {
            self.report.clear();
        }
        match item {
            Item::CommandExecution {
                command,
                command_actions,
                ..
            } => {
                let script = match &command_actions[..] {
                    [only] => only.command.as_ref().unwrap_or(&command),
                    _ => &command,
                };
                turn.show_tool("shell", script);
            }
            Item::FileChange { changes } => {
                self.patched.clear();
                for change in changes.0 {
                    self.patched.extend(change.path);
                    self.patched.extend(change.kind.move_path);
                }
                for path in &self.patched {
                    turn.show_tool("edit", path);
                }
            }
            Item::McpToolCall { tool } => turn.show_tool(&tool, ""),
            Item::WebSearch { query } => turn.show_tool("search the web", &query),
            _ => {}
        }
    }

    fn item_completed(&mut self, item: Item, turn: &mut Turn) {
        match item {
            Item::UserMessage => {
                self.queued = self.queued.saturating_sub(1);
                if self.queued == 0 {
                    turn.heard(&self.thread);
                }
            }
            // It would go on with a guess.
            Item::AgentMessage { text, questions } if !questions.is_empty() => {
                turn.stop(Halt::Ended(Outcome::Asked(text)));
            }
            Item::AgentMessage { text, .. } => {
                self.report = text;
                turn.host.show(PaneEvent::Text("\n"));
            }
            Item::CommandExecution {
                id,
                aggregated_output,
                ..
            } if id.is_none() || id != self.streaming => {
                turn.host.show(PaneEvent::Output(&aggregated_output));
            }
            _ => {}
        }
    }

    /// Its own retries would be hidden from the task's state and from the other workers.
    fn error(&mut self, update: &ErrorUpdate, turn: &mut Turn) {
        if !update.will_retry {
            return;
        }
        let most = match update.error.cause() {
            Cause::Connection(Some(429)) => 1,
            // It falls back to plain requests, as where a proxy refuses the upgrade.
            _ if update.error.is_of_websocket() => return,
            Cause::Unauthorized | Cause::Connection(Some(401)) => 1,
            Cause::Connection(None) => MOST_RECONNECTIONS,
            _ => MOST_RETRIES,
        };
        self.retries += 1;
        if self.retries >= most {
            self.unreported = false;
            turn.stop(self.failure(&update.error, turn));
        }
    }

    /// Gives the report.
    async fn completed(&mut self, state: &TurnState, turn: &mut Turn<'_>) -> String {
        match state.status {
            TurnStatus::Completed => {
                self.unreported = false;
                if !self.counted {
                    turn.charge(turn.uncounted()).await;
                }
            }
            TurnStatus::Interrupted => {
                turn.stop(Error::new("Codex interrupted its own turn").into());
            }
            TurnStatus::Other => {
                self.unreported = false;
                turn.stop(self.failure(&state.error, turn));
            }
        }
        if self.queued > 0 {
            turn.resend();
        }
        std::mem::take(&mut self.report)
    }

    async fn answer(&mut self, id: RequestId, question: Question, turn: &mut Turn<'_>) {
        let answer = match question {
            Question::FileChange { params } => {
                let permission = if self.patched.is_empty() {
                    let because = params.because();
                    PermissionRequest::Other(format!("write outside its sandbox{because}"))
                } else {
                    PermissionRequest::Edit(self.patched.clone())
                };
                let decision = self.decide(permission, turn).await;
                Answer::Approval { decision }
            }
            Question::Command { params } => {
                let because = params.because();
                let what = match params.command {
                    Some(command) => command,
                    None => params.network_approval_context.to_string(),
                };
                let what = format!("run outside its sandbox: {what}{because}");
                let decision = self.decide(PermissionRequest::Other(what), turn).await;
                Answer::Approval { decision }
            }
            Question::Permissions { params } => {
                let because = params.because();
                let what = format!("widen its sandbox: {}{because}", params.permissions);
                let permissions = match self.decide(PermissionRequest::Other(what), turn).await {
                    Decision::Accept => params.permissions,
                    Decision::Decline => Map::new().into(),
                };
                Answer::Permissions {
                    permissions,
                    scope: "turn",
                }
            }
            Question::Elicitation { params } => {
                let what = format!("use {}: {}", params.server_name, params.message);
                Answer::Elicitation {
                    action: self.decide(PermissionRequest::Other(what), turn).await,
                    content: Empty {},
                }
            }
            Question::UserInput { params } => {
                let asked = params.questions.iter().map(|asked| asked.question.as_str());
                let questions = asked.collect::<Vec<_>>().join("\n");
                turn.stop(Halt::Ended(Outcome::Asked(questions)));
                return;
            }
            Question::Other => {
                turn.wire.respond_unknown(id);
                return;
            }
        };
        turn.wire.respond(id, answer);
    }

    async fn decide(&mut self, permission: PermissionRequest, turn: &mut Turn<'_>) -> Decision {
        if turn.stopping.is_some() {
            return Decision::Decline;
        }
        match turn.policy.judge(permission).await {
            Ok(()) => Decision::Accept,
            Err(why) => {
                // A refusal has no field for its reason.
                turn.tell(why);
                self.steer(turn);
                Decision::Decline
            }
        }
    }

    fn failure(&self, error: &TurnError, turn: &Turn) -> Halt {
        let said = program::shorten(error.additional_details.as_ref().unwrap_or(&error.message));
        let reset = self.reset.and_then(until);
        match error.cause() {
            Cause::Unauthorized | Cause::Connection(Some(401)) => {
                refusals::not_logged_in(turn.profile, &said, None)
            }
            _ if said.starts_with("Missing environment variable") => {
                Error::new(format!("Codex: {said}"))
                    .hint("Export it, and set billing = \"api\" so that Codex gets it.")
                    .into()
            }
            Cause::SpendLimitExceeded => refusals::no_money(turn.profile, &said),
            Cause::UsageLimitExceeded if reset.is_none() && turn.billing == Billing::Api => {
                refusals::no_money(turn.profile, &said)
            }
            _ if reset.is_none() && refusals::says_no_money(&said) => {
                refusals::no_money(turn.profile, &said)
            }
            Cause::UsageLimitExceeded | Cause::RateLimitExceeded | Cause::Connection(Some(429)) => {
                turn.limited(&said, reset)
            }
            Cause::ServerOverloaded
            | Cause::InternalServerError
            | Cause::Connection(None | Some(408 | 500..)) => turn.limited(&said, None),
            Cause::ContextWindowExceeded | Cause::TooManyDenials => {
                Halt::Ended(Outcome::Stuck(format!("Codex: {said}")))
            }
            // A proxy that answers the upgrade with a bare 400 ends the turn in this way.
            Cause::Other if said.is_empty() => Error::new("Codex failed, and gave no reason")
                .hint("If a proxy refuses WebSockets, set supports_websockets = false for its provider.")
                .into(),
            Cause::Connection(Some(_)) | Cause::Other => {
                Error::new(format!("Codex failed: {said}")).into()
            }
        }
    }
}
