//! Codex, through its app server. Its own sandbox confines it, as that can't start inside fanout's.
//!
//! It runs with approvals `on-request`, under which it asks only to leave that sandbox. The stricter `untrusted` is no
//! use: a command approved there is run again unconfined when the sandbox stops it. Patches are judged by a hook.

mod hook;
mod setup;

use serde_json::{Value, json};

use super::driver::Driver;
use super::policy::PermissionRequest;
use super::program;
use super::turn::{Turn, until};
use super::wire::answers;
use crate::agent::{Halt, PaneEvent};
use crate::config::Billing;
use crate::error::Error;
use crate::json::{list, number, string};
use crate::plan::money::{Tokens, Usage};
use crate::plan::outcome::Outcome;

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
    report: String,
    /// The paths of the last patch, which a request for approval doesn't repeat.
    patched: Vec<String>,
    /// The command whose output is streaming.
    streaming: String,
    retries: u32,
    /// When the fullest usage window resets.
    reset: Option<u64>,
}

impl Driver for Codex {
    async fn start(turn: &mut Turn<'_>) -> Result<Self, Halt> {
        let (opened, resumed) = setup::open(turn).await?;
        let (thread, model) = (
            string(&opened["thread"]["id"]).into(),
            string(&opened["model"]).into(),
        );
        let mut codex = Self {
            thread,
            model,
            ..Self::default()
        };
        codex.prompt(turn.first_prompt(resumed), turn);
        Ok(codex)
    }

    fn prompt(&mut self, words: String, turn: &mut Turn) {
        (self.reply, self.queued, self.unreported) = (None, 1, true);
        let params =
            json!({"threadId": self.thread, "input": input(&words), "effort": turn.profile.effort});
        self.starting = turn.wire.request("turn/start", params);
    }

    fn steer(&mut self, turn: &mut Turn) {
        if let Some(reply) = &self.reply
            && let Some(words) = turn.unsent()
        {
            self.queued += 1;
            turn.wire.request(
                "turn/steer",
                json!({"threadId": self.thread, "expectedTurnId": reply, "input": input(&words)}),
            );
        }
    }

    fn interrupt(&mut self, turn: &mut Turn) {
        if let Some(reply) = &self.reply {
            turn.wire.request(
                "turn/interrupt",
                json!({"threadId": self.thread, "turnId": reply}),
            );
        }
    }

    async fn take(&mut self, frame: Value, turn: &mut Turn<'_>) -> Option<String> {
        let params = &frame["params"];
        if answers(&frame, self.starting) {
            if let Some(said) = frame["error"]["message"].as_str() {
                turn.stop(
                    Error::new(format!(
                        "Codex refused the prompt: {}",
                        program::brief(said)
                    ))
                    .into(),
                );
                return Some(String::new());
            }
            self.reply = frame["result"]["turn"]["id"].as_str().map(String::from);
            if turn.stopping.is_some() {
                self.interrupt(turn)
            } else {
                self.steer(turn)
            }
        }
        let own = params["threadId"] == self.thread.as_str();
        match string(&frame["method"]) {
            "" => {}
            _ if frame.get("id").is_some() => self.answer(&frame, turn).await,
            "thread/tokenUsage/updated" => self.charge(&params["tokenUsage"], own, turn).await,
            "account/rateLimits/updated" => {
                let windows = ["primary", "secondary"].map(|name| &params["rateLimits"][name]);
                let full = windows
                    .into_iter()
                    .filter(|window| window["usedPercent"].as_f64() >= Some(100.0));
                self.reset = full.filter_map(|window| window["resetsAt"].as_u64()).max();
            }
            "item/started" => self.item_started(&params["item"], turn),
            _ if !own => {}
            "item/agentMessage/delta" => turn.host.show(PaneEvent::Text(string(&params["delta"]))),
            "item/commandExecution/outputDelta" => {
                self.streaming = string(&params["itemId"]).to_owned();
                turn.host.show(PaneEvent::Output(string(&params["delta"])));
            }
            "item/completed" => self.item_completed(&params["item"], turn),
            "error" if params["willRetry"] == true => {
                self.retries += 1;
                // Its own retries would be hidden from the task's state and from the other workers.
                if status(&params["error"]) == Some(429) || self.retries >= 3 {
                    self.unreported = false;
                    turn.stop(self.failure(&params["error"], turn));
                }
            }
            "turn/completed" => {
                match string(&params["turn"]["status"]) {
                    "completed" => self.unreported = false,
                    "interrupted" => turn.stop(Error::new("Codex interrupted its own turn").into()),
                    _ => {
                        self.unreported = false;
                        turn.stop(self.failure(&params["turn"]["error"], turn));
                    }
                }
                if self.queued > 0 {
                    turn.resend();
                }
                return Some(std::mem::take(&mut self.report));
            }
            _ => {}
        }
        None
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
    fn item_started(&mut self, item: &Value, turn: &Turn) {
        match string(&item["type"]) {
            "commandExecution" => {
                let script = item["commandActions"][0]["command"]
                    .as_str()
                    .filter(|_| list(&item["commandActions"]).len() == 1);
                turn.show_tool("shell", script.unwrap_or(string(&item["command"])));
            }
            "fileChange" => {
                let paths = list(&item["changes"])
                    .iter()
                    .flat_map(|change| [&change["path"], &change["kind"]["move_path"]]);
                self.patched = paths
                    .filter_map(|path| path.as_str().map(String::from))
                    .collect();
                self.patched
                    .iter()
                    .for_each(|path| turn.show_tool("edit", path));
            }
            "mcpToolCall" => turn.show_tool(string(&item["tool"]), ""),
            "webSearch" => turn.show_tool("search the web", string(&item["query"])),
            _ => {}
        }
    }

    fn item_completed(&mut self, item: &Value, turn: &mut Turn) {
        match string(&item["type"]) {
            "userMessage" => {
                self.queued = self.queued.saturating_sub(1);
                if self.queued == 0 {
                    turn.heard(&self.thread);
                }
            }
            "agentMessage" => {
                self.report = string(&item["text"]).to_owned();
                turn.host.show(PaneEvent::Text("\n"));
            }
            "commandExecution" if item["id"] != self.streaming.as_str() => {
                turn.host
                    .show(PaneEvent::Output(string(&item["aggregatedOutput"])));
            }
            _ => {}
        }
    }

    /// The thread's total is repeated on resuming, so only its growth is charged.
    async fn charge(&mut self, usage: &Value, own: bool, turn: &mut Turn<'_>) {
        let (total, last) = (tokens(&usage["total"]), tokens(&usage["last"]));
        let mut new = last;
        if own {
            let before = turn
                .session
                .update(|memory| std::mem::replace(&mut memory.tokens, total));
            if total.total() >= before.total() {
                new = total.zip(before, u64::saturating_sub);
            }
            if let Some(window) = usage["modelContextWindow"].as_u64() {
                turn.host.show(PaneEvent::Context(last.total(), window));
            }
        }
        self.retries = 0;
        turn.charge(turn.priced(&self.model, new)).await;
    }

    async fn answer(&mut self, request: &Value, turn: &mut Turn<'_>) {
        let params = &request["params"];
        let because = params["reason"]
            .as_str()
            .map(|reason| format!(" ({reason})"))
            .unwrap_or_default();
        let decision = ["accept", "decline"].map(|decision| json!({"decision": decision}));
        let (permission, [yes, no]) = match string(&request["method"]) {
            "item/fileChange/requestApproval" if !self.patched.is_empty() => {
                (PermissionRequest::Edit(self.patched.clone()), decision)
            }
            "item/fileChange/requestApproval" => (
                PermissionRequest::Other(format!("write outside its sandbox{because}")),
                decision,
            ),
            "item/commandExecution/requestApproval" => {
                let what = params["command"].as_str().map_or_else(
                    || params["networkApprovalContext"].to_string(),
                    String::from,
                );
                (
                    PermissionRequest::Other(format!("run outside its sandbox: {what}{because}")),
                    decision,
                )
            }
            "item/permissions/requestApproval" => (
                PermissionRequest::Other(format!(
                    "widen its sandbox: {}{because}",
                    params["permissions"]
                )),
                [&params["permissions"], &json!({})]
                    .map(|granted| json!({"permissions": granted, "scope": "turn"})),
            ),
            "mcpServer/elicitation/request" => (
                PermissionRequest::Other(format!(
                    "use {}: {}",
                    string(&params["serverName"]),
                    string(&params["message"])
                )),
                ["accept", "decline"].map(|action| json!({"action": action, "content": {}})),
            ),
            "item/tool/requestUserInput" => {
                let questions: Vec<_> = list(&params["questions"])
                    .iter()
                    .map(|asked| string(&asked["question"]))
                    .collect();
                return turn.stop(Halt::Ended(Outcome::Asked(questions.join("\n"))));
            }
            _ => return turn.wire.respond_unknown(request),
        };
        if turn.stopping.is_some() {
            return turn.wire.respond(request, no);
        }
        match turn.policy.judge(permission).await {
            Ok(()) => turn.wire.respond(request, yes),
            Err(why) => {
                // A refusal has no field for its reason.
                turn.tell(why);
                self.steer(turn);
                turn.wire.respond(request, no);
            }
        }
    }

    fn failure(&self, error: &Value, turn: &Turn) -> Halt {
        let said = program::brief(
            error["additionalDetails"]
                .as_str()
                .unwrap_or(string(&error["message"])),
        );
        let (info, reset) = (&error["codexErrorInfo"], self.reset.and_then(until));
        match (string(info), status(error)) {
            ("unauthorized", _) | (_, Some(401)) => {
                program::not_logged_in(turn.profile, &said, None).into()
            }
            _ if said.starts_with("Missing environment variable") => {
                Error::new(format!("Codex: {said}"))
                    .hint("Export it, and set billing = \"api\" so that Codex gets it.")
                    .into()
            }
            ("usageLimitExceeded", _)
                if reset.is_none() && turn.profile.billing == Billing::Api =>
            {
                Error::new(format!("Codex: {said}"))
                    .hint("Add credit, or use another profile.")
                    .into()
            }
            ("usageLimitExceeded" | "rateLimitExceeded", _) | (_, Some(429)) => {
                turn.limited(&said, reset)
            }
            ("serverOverloaded" | "internalServerError", _) | (_, Some(408 | 500..)) => {
                turn.limited(&said, None)
            }
            // A connection that failed or broke.
            (_, None) if info.is_object() => turn.limited(&said, None),
            ("contextWindowExceeded" | "tooManyDenials", _) => {
                Halt::Ended(Outcome::Stuck(format!("Codex: {said}")))
            }
            _ => Error::new(format!("Codex failed: {said}")).into(),
        }
    }
}

fn input(words: &str) -> Value {
    json!([{"type": "text", "text": words}])
}

fn status(error: &Value) -> Option<u64> {
    error["codexErrorInfo"].as_object()?.values().next()?["httpStatusCode"].as_u64()
}

/// Its input includes the cache, and its output the reasoning.
fn tokens(counts: &Value) -> Tokens {
    let [prompt, cache_read, cache_write, output] = [
        "inputTokens",
        "cachedInputTokens",
        "cacheWriteInputTokens",
        "outputTokens",
    ]
    .map(|name| number(&counts[name]));
    Tokens {
        input: prompt
            .saturating_sub(cache_read)
            .saturating_sub(cache_write),
        cache_read,
        cache_write,
        output,
    }
}
