//! Any agent that speaks the Agent Client Protocol: OpenCode, Kilo, Gemini CLI and `acp = […]`.
//!
//! The protocol has no way to speak during a reply, and no field for a refusal's reason. So steering ends the reply,
//! and reasons follow in the next prompt.
//!
//! Gemini CLI forgets a prompt and all its reply if it is interrupted during a model call. So steering waits until it
//! asks for a permission, and a prompt that had to be interrupted elsewhere is repeated.

mod calls;
mod messages;
mod meter;
mod setup;

use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, PermissionOptionKind, PromptRequest,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    SelectedPermissionOutcome, SessionId, TextContent,
};
use serde_json::Value;

use self::calls::Calls;
use self::messages::{Content, Notification, ReplyEnd, Request, StopReason, Update};
use self::meter::Meter;
use super::driver::Driver;
use super::rpc::{ErrorData, Incoming, RequestId, Response, RpcError};
use super::tools::REPORT_BYTES;
use super::turn::{Start, Turn};
use super::{program, refusals};
use crate::agent::{Halt, PaneEvent};
use crate::config::Agent;
use crate::error::Error;
use crate::model::lenient;
use crate::plan::outcome::Outcome;

const REPEATED: &str = "You were interrupted, and may have lost the message below. What you did for it is kept, so look before you redo it.";

pub struct Acp {
    session: SessionId,
    /// The agent's advice on logging in.
    login: Option<String>,
    /// The request whose response ends the reply.
    prompt: u64,
    cancelled: bool,
    /// The prompt, for an agent that may forget it.
    forgettable: Option<String>,
    /// Steering waits for the next request for permission.
    steered: bool,
    report: String,
    /// A tool call or a retry came after the last words, so they are no report, and more words begin a new one.
    superseded: bool,
    calls: Calls,
    meter: Meter,
}

impl Driver for Acp {
    async fn start(turn: &mut Turn<'_>) -> Result<Self, Halt> {
        let opened = setup::open(turn).await?;
        let mut words = turn.first_prompt(opened.start);
        if opened.start == Start::Fresh {
            words = format!("{}\n\n{words}", turn.instructions()?);
        }
        let mut acp = Self::new(opened.session, opened.model, opened.login);
        acp.prompt(words, turn);
        Ok(acp)
    }

    fn prompt(&mut self, words: String, turn: &mut Turn) {
        self.cancelled = false;
        self.steered = false;
        self.superseded = true;
        if program::agent_of(turn.profile) == Some(Agent::Gemini) {
            self.forgettable = Some(words.clone());
        }

        self.meter.begin();
        let prompt = PromptRequest::new(
            self.session.clone(),
            vec![ContentBlock::Text(TextContent::new(words))],
        );
        self.prompt = turn.wire.request("session/prompt", prompt);
    }

    fn steer(&mut self, turn: &mut Turn) {
        self.steered = true;
        if self.forgettable.is_none() {
            self.cancel(turn);
        }
    }

    fn interrupt(&mut self, turn: &mut Turn) {
        if let Some(prompt) = self.forgettable.take()
            && !self.cancelled
        {
            turn.tell(format!("{REPEATED}\n\n{prompt}"));
        }
        self.cancel(turn);
    }

    async fn take(&mut self, frame: Value, turn: &mut Turn<'_>) -> Option<String> {
        match Incoming::of(&frame) {
            Incoming::Response(id) if id == self.prompt => {
                let response: Response<ReplyEnd> = lenient::read(&frame);
                self.meter.reply(&response.result, turn).await;
                self.conclude(response.into_result(), turn);
                let report = std::mem::take(&mut self.report);
                return Some(if self.superseded {
                    String::new()
                } else {
                    report
                });
            }
            Incoming::Notification => {
                if let Notification::Update { params } = lenient::read(&frame)
                    && params.session_id.as_deref() == Some(&*self.session.0)
                {
                    self.update(params.update, turn).await;
                }
            }
            Incoming::Request(id) => self.answer(id, lenient::read(&frame), turn).await,
            Incoming::Response(_) | Incoming::Other => {}
        }
        None
    }

    async fn settle(&mut self, turn: &mut Turn<'_>) {
        self.meter.reply(&ReplyEnd::default(), turn).await;
    }
}

impl Acp {
    pub fn new(session: SessionId, model: String, login: Option<String>) -> Self {
        Self {
            session,
            login,
            prompt: 0,
            cancelled: false,
            forgettable: None,
            steered: false,
            report: String::new(),
            superseded: false,
            calls: Calls::default(),
            meter: Meter::new(model),
        }
    }

    fn cancel(&mut self, turn: &Turn) {
        self.cancelled = true;
        turn.wire.notify(
            "session/cancel",
            CancelNotification::new(self.session.clone()),
        );
    }

    async fn update(&mut self, update: Update, turn: &mut Turn<'_>) {
        match update {
            Update::AgentMessageChunk(chunk) => {
                let Content::Text { text } = chunk.content else {
                    return;
                };
                if std::mem::take(&mut self.superseded) {
                    self.report.clear();
                }
                if self.report.len() <= REPORT_BYTES {
                    self.report += &text;
                }
                turn.host.show(PaneEvent::Text(&text));
            }
            Update::ToolCall(call) => {
                self.superseded = true;
                self.calls.update((*call).into(), turn);
            }
            Update::ToolCallChange(update) => self.calls.update(*update, turn),
            // Gemini CLI says only in this way that a reply was broken, and calls it a normal end if all retries are.
            Update::AgentThoughtChunk(chunk) => {
                self.superseded |=
                    matches!(chunk.content, Content::Text { text } if text.starts_with("[Retry "));
            }
            Update::Usage(usage) => return self.meter.update(usage, turn).await,
            Update::Other => return,
        }
        turn.heard(&self.session.0);
    }

    async fn answer(&mut self, id: RequestId, request: Request, turn: &mut Turn<'_>) {
        let Request::Permission { params } = request else {
            turn.wire.respond_unknown(id);
            return;
        };
        if self.steered && !self.cancelled {
            self.cancel(turn);
        }

        let outcome = match params {
            Some(request) if !self.cancelled && turn.stopping.is_none() => {
                self.permit(*request, turn).await
            }
            _ => RequestPermissionOutcome::Cancelled,
        };
        turn.wire
            .respond(id, RequestPermissionResponse::new(outcome));
    }

    async fn permit(
        &mut self,
        request: RequestPermissionRequest,
        turn: &mut Turn<'_>,
    ) -> RequestPermissionOutcome {
        turn.heard(&self.session.0);
        let permission = self.calls.permission(request.tool_call, turn);
        // An answer for always would hide the next request from policy, or outlive the task.
        let kind = match turn.policy.judge(permission).await {
            Ok(()) => PermissionOptionKind::AllowOnce,
            Err(why) => {
                turn.tell(format!(
                    "A tool call was refused: {why} Carry on; if you had finished, give your report again."
                ));
                PermissionOptionKind::RejectOnce
            }
        };
        match request
            .options
            .into_iter()
            .find(|option| option.kind == kind)
        {
            Some(option) => {
                RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id))
            }
            None => RequestPermissionOutcome::Cancelled,
        }
    }

    fn conclude(&mut self, end: Result<ReplyEnd, RpcError>, turn: &mut Turn) {
        // A prompt that was cancelled before any sign of life may not have been stored.
        if self.cancelled {
            turn.resend();
            return;
        }

        let stuck = |why: &str| Halt::Ended(Outcome::Stuck(format!("{} {why}.", turn.name)));
        let told = turn.session.get(|memory| !memory.unheard.is_empty());
        let halt = match end.map(|end| end.stop_reason) {
            Err(error) => failure(&error, self.login.as_deref(), turn),
            Ok(StopReason::MaxTokens) => stuck("ran out of tokens"),
            Ok(StopReason::MaxTurnRequests) => stuck("ran out of steps"),
            Ok(StopReason::Refusal) => stuck("refused to go on"),
            Ok(StopReason::Cancelled) if !told => {
                Error::new(format!("{} cancelled its own turn", turn.name)).into()
            }
            Ok(StopReason::EndTurn) => return turn.heard(&self.session.0),
            Ok(StopReason::Cancelled | StopReason::Other) => {
                turn.ended_early = Some("ended its reply with no normal stop reason".into());
                return turn.heard(&self.session.0);
            }
        };
        turn.stop(halt);
    }
}

/// Only the code for a missing login is standard, so the rest is told from the words.
fn failure(error: &RpcError, login: Option<&str>, turn: &Turn) -> Halt {
    let (details, name) = match &error.data {
        Some(ErrorData::Text(details)) => (details.as_str(), ""),
        Some(ErrorData::Fields(fields)) => (fields.details.as_str(), fields.error_name.as_str()),
        None => ("", ""),
    };
    let said = program::shorten(&format!("{} {details}", error.message));
    let lower = format!("{said}\n{name}")
        .to_lowercase()
        .replace(['_', '-'], " ");
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));

    if error.code == Some(402) || refusals::says_no_money(&said) {
        refusals::no_money(turn.profile, &said)
    } else if matches!(error.code, Some(-32000 | 401))
        || says(&[
            "api key",
            "unauthorized",
            "authenticat",
            "autherror",
            "not logged in",
            "sign in",
        ])
    {
        refusals::not_logged_in(turn.profile, &said, login)
    } else if matches!(error.code, Some(429 | 502..=529))
        || says(&[
            "rate limit",
            "usage limit",
            "too many requests",
            "quota",
            "overloaded",
            "service unavailable",
            "bad gateway",
            "gateway timeout",
        ])
    {
        turn.limited(&said, None)
    } else if says(&["contextoverflow", "context length", "too long"]) {
        Halt::Ended(Outcome::Stuck(format!("{}: {said}", turn.name)))
    } else {
        Error::new(format!("{} failed: {said}", turn.name)).into()
    }
}
