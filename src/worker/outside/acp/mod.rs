//! Any agent that speaks the Agent Client Protocol: OpenCode, Kilo, Gemini CLI and `acp = […]`.
//!
//! The protocol has no way to speak during a reply, and no field for a refusal's reason. So steering ends the reply,
//! and reasons follow in the next prompt.
//!
//! Gemini CLI forgets a prompt and all its reply if it is interrupted during a model call. So steering waits until it
//! asks for a permission, and a prompt that had to be interrupted elsewhere is repeated.

mod calls;
mod meter;
mod setup;

use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, PermissionOptionKind, PromptRequest,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    SelectedPermissionOutcome, SessionId, SessionNotification, SessionUpdate, TextContent,
};
use serde::Deserialize;
use serde_json::Value;

use self::calls::Calls;
use self::meter::Meter;
use super::driver::Driver;
use super::program;
use super::tools::REPORT_BYTES;
use super::turn::Turn;
use super::wire::answers;
use crate::agent::{Halt, PaneEvent};
use crate::config::Agent;
use crate::error::Error;
use crate::json::string;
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
    /// A tool call came after the report's last words, so more words begin a new one.
    superseded: bool,
    calls: Calls,
    meter: Meter,
}

impl Driver for Acp {
    async fn start(turn: &mut Turn<'_>) -> Result<Self, Halt> {
        let setup::Opened {
            session,
            resumed,
            model,
            login,
        } = setup::open(turn).await?;
        let mut acp = Self::new(session, model, login);
        let words = turn.first_prompt(resumed);
        acp.prompt(
            if resumed {
                words
            } else {
                format!("{}\n\n{words}", turn.instructions()?)
            },
            turn,
        );
        Ok(acp)
    }

    fn prompt(&mut self, words: String, turn: &mut Turn) {
        (self.cancelled, self.steered, self.superseded) = (false, false, true);
        self.forgettable =
            (program::agent_of(turn.profile) == Some(Agent::Gemini)).then(|| words.clone());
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
        if let Some(prompt) = self.forgettable.take().filter(|_| !self.cancelled) {
            turn.tell(format!("{REPEATED}\n\n{prompt}"));
        }
        self.cancel(turn);
    }

    async fn take(&mut self, frame: Value, turn: &mut Turn<'_>) -> Option<String> {
        if answers(&frame, self.prompt) {
            self.meter.reply(&frame["result"], turn).await;
            self.conclude(&frame, turn);
            return Some(self.report.clone());
        }
        match (string(&frame["method"]), frame.get("id")) {
            ("session/update", None) => {
                self.update(
                    SessionNotification::deserialize(&frame["params"]).ok()?,
                    turn,
                )
                .await
            }
            ("session/request_permission", Some(_)) => {
                if self.steered && !self.cancelled {
                    self.cancel(turn);
                }
                let outcome = match RequestPermissionRequest::deserialize(&frame["params"]) {
                    Ok(request) if !self.cancelled && turn.stopping.is_none() => {
                        self.permit(request, turn).await
                    }
                    _ => RequestPermissionOutcome::Cancelled,
                };
                turn.wire
                    .respond(&frame, RequestPermissionResponse::new(outcome));
            }
            ("", _) | (_, None) => {}
            _ => turn.wire.respond_unknown(&frame),
        }
        None
    }

    async fn settle(&mut self, turn: &mut Turn<'_>) {
        self.meter.reply(&Value::Null, turn).await;
    }
}

impl Acp {
    pub fn new(session: SessionId, model: String, login: Option<String>) -> Self {
        let (report, calls, meter) = (String::new(), Calls::default(), Meter::new(model));
        Self {
            session,
            login,
            prompt: 0,
            cancelled: false,
            forgettable: None,
            steered: false,
            report,
            superseded: false,
            calls,
            meter,
        }
    }

    fn cancel(&mut self, turn: &Turn) {
        self.cancelled = true;
        turn.wire.notify(
            "session/cancel",
            CancelNotification::new(self.session.clone()),
        );
    }

    async fn update(&mut self, notification: SessionNotification, turn: &mut Turn<'_>) {
        match notification.update {
            _ if notification.session_id != self.session => return,
            SessionUpdate::AgentMessageChunk(chunk) => {
                let ContentBlock::Text(words) = chunk.content else {
                    return;
                };
                if std::mem::take(&mut self.superseded) {
                    self.report.clear();
                }
                if self.report.len() <= REPORT_BYTES {
                    self.report += &words.text;
                }
                turn.host.show(PaneEvent::Text(&words.text));
            }
            SessionUpdate::ToolCall(call) => {
                self.superseded = true;
                self.calls.update(call.into(), turn);
            }
            SessionUpdate::ToolCallUpdate(update) => self.calls.update(update, turn),
            SessionUpdate::AgentThoughtChunk(_) => {}
            SessionUpdate::UsageUpdate(usage) => return self.meter.update(usage, turn).await,
            _ => return,
        }
        turn.heard(&self.session.0);
    }

    async fn permit(
        &mut self,
        request: RequestPermissionRequest,
        turn: &mut Turn<'_>,
    ) -> RequestPermissionOutcome {
        turn.heard(&self.session.0);
        // An answer for always would hide the next request from policy, or outlive the task.
        let kind = match turn
            .policy
            .judge(self.calls.permission(request.tool_call, turn))
            .await
        {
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

    fn conclude(&mut self, response: &Value, turn: &mut Turn) {
        let stuck = |why: &str| Halt::Ended(Outcome::Stuck(format!("{} {why}.", turn.name)));
        let told = turn.session.get(|memory| !memory.unheard.is_empty());
        let halt = match string(&response["result"]["stopReason"]) {
            // A prompt that was cancelled before any sign of life may not have been stored.
            _ if self.cancelled => return turn.resend(),
            _ if !response["error"].is_null() => {
                failure(&response["error"], self.login.as_deref(), turn)
            }
            "max_tokens" => stuck("ran out of tokens"),
            "max_turn_requests" => stuck("ran out of steps"),
            "refusal" => stuck("refused to go on"),
            "cancelled" if !told => {
                Error::new(format!("{} cancelled its own turn", turn.name)).into()
            }
            _ => return turn.heard(&self.session.0),
        };
        turn.stop(halt);
    }
}

/// Only the code for a missing login is standard, so the rest is told from the words.
fn failure(error: &Value, login: Option<&str>, turn: &Turn) -> Halt {
    let details = error["data"]["details"]
        .as_str()
        .or(error["data"].as_str())
        .unwrap_or_default();
    let said = program::brief(&format!("{} {details}", string(&error["message"])));
    let lower = format!("{said} {}", error["data"]["errorName"])
        .to_lowercase()
        .replace(['_', '-'], " ");
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let code = error["code"].as_i64().unwrap_or_default();
    if matches!(code, -32000 | 401)
        || says(&[
            "api key",
            "unauthorized",
            "authenticat",
            "autherror",
            "not logged in",
            "sign in",
        ])
    {
        program::not_logged_in(turn.profile, &said, login).into()
    } else if says(&[
        "insufficient quota",
        "credit balance",
        "insufficient credit",
        "insufficient balance",
    ]) {
        Error::new(format!("{}: {said}", turn.name))
            .hint("Add credit, or use another profile.")
            .into()
    } else if matches!(code, 429 | 502..=529)
        || says(&[
            "rate limit",
            "usage limit",
            "too many requests",
            "quota",
            "overloaded",
        ])
    {
        turn.limited(&said, None)
    } else if says(&["contextoverflow", "context length", "too long"]) {
        Halt::Ended(Outcome::Stuck(format!("{}: {said}", turn.name)))
    } else {
        Error::new(format!("{} failed: {said}", turn.name)).into()
    }
}
