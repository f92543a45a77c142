//! Claude Code, through its streamed JSON input and output. Every request of its own gets an answer.

mod messages;
mod meter;
mod setup;

use std::time::Duration;

use serde_json::{Value, json};

use self::messages::{
    ApiError, AskedBecause, Assistant, Block, Control, ControlAnswer, ControlRequest,
    ControlResult, Frame, Outgoing, Question, RateLimit, ReplyEnd, StreamEvent, System, ToolInput,
    ToolRequest, User, UserMessage, Verdict,
};
use self::meter::Meter;
use super::driver::Driver;
use super::policy::PermissionRequest;
use super::turn::{Start, Turn, until};
use super::{program, refusals, server};
use crate::agent::{Halt, PaneEvent};
use crate::config::Billing;
use crate::error::Error;
use crate::model::lenient;
use crate::plan::money::{Money, Usage};
use crate::plan::outcome::Outcome;
use crate::text;

const OUTPUT_BYTES: usize = 8 * 1024;
/// Its first retry comes sooner than this, unless the provider has asked for a wait.
const OWN_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Claude {
    id: String,
    /// The last steering message, until it is echoed. If the reply ends first, another follows for it.
    queued: Option<String>,
    /// It is waiting for its model, which bills a call before the stream shows any of it.
    calling: bool,
    /// It was interrupted then.
    cut_off: bool,
    meter: Meter,
    window: Option<u64>,
    /// The last API error, and when the usage limit that was hit resets.
    error: ApiError,
    reset: Option<u64>,
}

impl Driver for Claude {
    async fn start(turn: &mut Turn<'_>) -> Result<Self, Halt> {
        let earlier = turn.session.get(|memory| memory.id.clone());
        let start = if earlier.is_some() && setup::launch(turn, earlier.as_deref()).await? {
            Start::Resumed
        } else if setup::launch(turn, None).await? {
            Start::Fresh
        } else {
            return Err(turn.wire.crash().await.into());
        };
        let mut claude = Self::default();
        claude.prompt(turn.first_prompt(start), turn);
        Ok(claude)
    }

    fn prompt(&mut self, words: String, turn: &mut Turn) {
        self.calling = true;
        say(&words, turn);
    }

    fn steer(&mut self, turn: &mut Turn) {
        if let Some(words) = turn.unsent() {
            self.queued = Some(say(&words, turn));
        }
    }

    fn interrupt(&mut self, turn: &mut Turn) {
        self.cut_off = self.calling;
        turn.wire.send(Control::Interrupt.frame());
    }

    async fn take(&mut self, frame: Value, turn: &mut Turn<'_>) -> Option<String> {
        match lenient::read(&frame) {
            Frame::System(system) => self.system(system, turn),
            Frame::StreamEvent(frame) => self.stream(frame.event, turn).await,
            Frame::Assistant(assistant) => self.assistant(assistant, turn),
            Frame::User(user) => self.user(user, turn),
            Frame::ControlRequest(request) => answer(request, turn).await,
            Frame::ControlResponse(frame) => {
                if let ControlResult::GetUsage { response } = frame.response {
                    let used = response.session;
                    self.meter
                        .charge_cost(used.total_cost_usd, &used.model_usage, Money::ZERO, turn)
                        .await;
                }
            }
            Frame::RateLimitEvent(event) => {
                self.reset = match event.rate_limit_info {
                    RateLimit::Rejected { resets_at } => resets_at,
                    RateLimit::Other => None,
                };
            }
            Frame::Result(end) => return self.end_reply(end, turn).await,
            Frame::Other => {}
        }
        None
    }

    async fn settle(&mut self, turn: &mut Turn<'_>) {
        self.meter.settle(turn).await;
        turn.charge(Usage {
            incomplete: self.cut_off,
            ..Usage::default()
        })
        .await;
    }
}

impl Claude {
    fn system(&mut self, system: System, turn: &mut Turn) {
        match system {
            System::Init { session_id, model } => {
                self.id = session_id;
                self.meter.model = model;
            }
            System::ApiRetry {
                error,
                error_status,
                attempt,
                retry_delay_ms,
            } => {
                self.calling = false;
                let delay = retry_delay_ms
                    .and_then(|delay| Duration::try_from_secs_f64(delay / 1000.0).ok());
                let wait = self.reset.and_then(until).or(delay);
                let is_brief = attempt == Some(1) && wait.is_some_and(|wait| wait < OWN_DELAY);
                // The user's settings can give it more retries than fanout does.
                let halt = match (error_status, attempt) {
                    _ if is_brief => return,
                    (Some(401), Some(2..)) => refusals::not_logged_in(turn.profile, &error, None),
                    (Some(429), _) => turn.limited("rate limited", wait),
                    (_, Some(3..)) => {
                        turn.limited(&format!("its API keeps failing ({error})"), None)
                    }
                    _ => return,
                };
                turn.stop(halt);
            }
            System::Other => {}
        }
    }

    async fn stream(&mut self, event: StreamEvent, turn: &mut Turn<'_>) {
        match event {
            StreamEvent::MessageStart { message } => {
                self.calling = true;
                self.meter.begin_call(message.usage, turn).await;
                if let Some(model) = message.model {
                    self.meter.model = model;
                }
            }
            StreamEvent::ContentBlockDelta { delta } => {
                turn.host.show(PaneEvent::Text(&delta.text));
            }
            StreamEvent::MessageDelta { usage } => {
                self.calling = false;
                if let Some(call) = self.meter.end_call(usage, turn).await
                    && let Some(window) = self.window.or(turn.profile.context)
                {
                    turn.host.show(PaneEvent::Context(call.total(), window));
                }
                // Under a subscription no budget waits for the cost, and the question makes it ask its maker.
                if turn.billing == Billing::Api && turn.profile.price.is_none() {
                    let request = Control::GetUsage {
                        skip_behaviors: true,
                    };
                    turn.wire.send(request.frame());
                }
            }
            StreamEvent::Other => {}
        }
    }

    fn assistant(&mut self, assistant: Assistant, turn: &mut Turn) {
        self.error = assistant.error;
        if self.queued.is_none() && self.error == ApiError::None {
            turn.heard(&self.id);
        }
        for block in assistant.message.content.0 {
            if let Block::ToolUse { name, input } = block {
                let tool = name.trim_start_matches(&own_prefix()).to_lowercase();
                turn.show_tool(&tool.replace("bash", "shell"), &input.subject());
            }
        }
    }

    fn user(&mut self, user: User, turn: &Turn) {
        if user.is_replay {
            if self.queued == Some(user.uuid) {
                self.queued = None;
            }
            return;
        }

        self.calling = true;
        for output in [user.tool_use_result.stdout, user.tool_use_result.stderr] {
            if !output.is_empty() {
                let end = text::tail(&output, OUTPUT_BYTES);
                turn.host.show(PaneEvent::Output(&format!("{end}\n")));
            }
        }
    }

    async fn end_reply(&mut self, end: ReplyEnd, turn: &mut Turn<'_>) -> Option<String> {
        self.meter.end_reply(&end, turn).await;
        let model = end.model_usage.get(&self.meter.model);
        self.window = model.and_then(|model| model.0.context_window);

        if let Some(uuid) = &self.queued
            && end.user_message_uuids.contains(uuid)
        {
            self.queued = None;
        }
        if end.is_error {
            turn.stop(self.failure(&end, turn));
        } else if self.queued.is_none() {
            turn.heard(&self.id);
            let odd = end.odd_ending().map(program::shorten);
            turn.ended_early = odd.map(|how| format!("ended its reply with {how}"));
        }

        let another_follows = self.queued.is_some() && turn.stopping.is_none();
        if another_follows {
            None
        } else {
            Some(end.result)
        }
    }

    fn failure(&self, end: &ReplyEnd, turn: &Turn) -> Halt {
        let first_error = end.errors.first().map_or("", String::as_str);
        let said = [end.result.as_str(), first_error, &end.subtype]
            .into_iter()
            .find(|said| !said.is_empty());
        let said = program::shorten(said.unwrap_or("no reason given"));

        let reset = self.reset.and_then(until);
        let is_stuck = said.contains("too long")
            || end.subtype == "error_max_turns"
            || end.stop_reason == "refusal"
            || end.terminal_reason.starts_with("malformed_tool_use");

        match (self.error, end.api_error_status) {
            (ApiError::Billing, _) => refusals::no_money(turn.profile, &said),
            _ if reset.is_none() && refusals::says_no_money(&said) => {
                refusals::no_money(turn.profile, &said)
            }
            (ApiError::AuthenticationFailed, _) | (_, Some(401)) => {
                refusals::not_logged_in(turn.profile, &said, None)
            }
            (ApiError::RateLimit, _) | (_, Some(429)) => turn.limited(&said, reset),
            (ApiError::Server, _) | (_, Some(408 | 409 | 500..)) => turn.limited(&said, None),
            (error, _) if is_stuck || error == ApiError::MaxOutputTokens => {
                Halt::Ended(Outcome::Stuck(format!("Claude Code: {said}")))
            }
            _ => Error::new(format!("Claude Code failed: {said}")).into(),
        }
    }
}

/// Gives the message's id.
fn say(words: &str, turn: &Turn) -> String {
    let [a, b, c, d, e] = [32, 16, 12, 12, 48].map(|bits| fastrand::u64(..1 << bits));
    let uuid = format!("{a:08x}-{b:04x}-4{c:03x}-8{d:03x}-{e:012x}");
    turn.wire.send(Outgoing::User {
        uuid: &uuid,
        message: UserMessage { content: words },
    });
    uuid
}

async fn answer(request: ControlRequest, turn: &Turn<'_>) {
    let request_id = request.request_id;
    let response = match request.request {
        Question::CanUseTool(tool) => ControlAnswer::Success {
            request_id,
            response: json!(judge(tool, turn).await),
        },
        Question::HookCallback => ControlAnswer::Success {
            request_id,
            response: judge_command(turn).await,
        },
        Question::Other => ControlAnswer::Error {
            request_id,
            error: "fanout does not offer this",
        },
    };
    turn.wire.send(Outgoing::ControlResponse { response });
}

async fn judge(request: ToolRequest, turn: &Turn<'_>) -> Verdict {
    match decide(permission(&request), turn).await {
        Ok(()) => Verdict::Allow {
            updated_input: request.input,
        },
        Err(message) => Verdict::Deny { message },
    }
}

/// The hook's output.
async fn judge_command(turn: &Turn<'_>) -> Value {
    let (decision, reason) = match decide(PermissionRequest::Run, turn).await {
        Ok(()) => ("allow", String::new()),
        Err(why) => ("deny", why),
    };
    json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": decision,
        "permissionDecisionReason": reason,
    }})
}

async fn decide(permission: PermissionRequest, turn: &Turn<'_>) -> Result<(), String> {
    if turn.stopping.is_some() {
        return Err("Stop now.".into());
    }
    turn.policy.judge(permission).await
}

fn permission(request: &ToolRequest) -> PermissionRequest {
    let tool = request.tool_name.as_str();
    let input: ToolInput = lenient::read(&request.input);
    // The user's own rules and hooks, and its safety checks, want a person.
    let flagged =
        request.decision_reason_type != AskedBecause::Other || request.matched_ask_rule.is_some();
    match tool {
        _ if tool.starts_with(&own_prefix()) => PermissionRequest::Own,
        _ if setup::EDIT_TOOLS.contains(&tool) => PermissionRequest::Edit(input.paths()),
        "Read" | "Grep" | "Glob" if !flagged => PermissionRequest::Read(input.paths()),
        "Bash" | "Skill" if !flagged => PermissionRequest::Run,
        "Bash" => PermissionRequest::Other(format!("run: {}", input.command.unwrap_or_default())),
        _ => PermissionRequest::Other(format!("use {tool}: {}", request.input)),
    }
}

fn own_prefix() -> String {
    format!("mcp__{}__", server::NAME)
}
