//! Claude Code, through its streamed JSON input and output.
//!
//! Tokens are charged call by call from the stream. Their cost follows from Claude Code's own running total, as it
//! knows new models and cache lifetimes that the price table doesn't.

use std::time::Duration;

use serde_json::{Value, json};

use super::driver::Driver;
use super::policy::PermissionRequest;
use super::turn::{Turn, until};
use super::{program, server};
use crate::agent::{Halt, PaneEvent};
use crate::config::Billing;
use crate::error::{Error, Result};
use crate::json::{list, number, string};
use crate::plan::money::{Money, Tokens, Usage};
use crate::plan::outcome::Outcome;
use crate::text;

/// Sub-agents, worktrees and schedules are left out: fanout has the one plan.
const WORKER_TOOLS: &str = "Bash,Read,Grep,Glob,Edit,Write,NotebookEdit,WebFetch,WebSearch,Skill";
const READER_TOOLS: &str = "Read,Grep,Glob";
const EDIT_TOOLS: [&str; 3] = ["Edit", "Write", "NotebookEdit"];

#[derive(Default)]
pub struct Claude {
    id: String,
    model: String,
    /// The last steering message, until it is echoed. If the reply ends first, another follows for it.
    queued: Option<String>,
    /// The counts so far of the call that is streaming.
    call: Option<Tokens>,
    /// It is waiting for its model, which bills a call before the stream shows any of it.
    calling: bool,
    /// It was interrupted then.
    cut_off: bool,
    /// What has been charged since its last result.
    tokens: Tokens,
    cost: Money,
    /// Tokens that are charged, but not yet their cost.
    uncosted: Tokens,
    window: Option<u64>,
    /// The kind of the last API error, and when the usage limit that was hit resets.
    error: String,
    reset: Option<u64>,
}

impl Driver for Claude {
    async fn start(turn: &mut Turn<'_>) -> Result<Self, Halt> {
        let earlier = turn.session.get(|memory| memory.id.clone());
        let resumed = earlier.is_some() && launch(turn, earlier.as_deref()).await?;
        if !resumed && !launch(turn, None).await? {
            return Err(turn.wire.crash().await.into());
        }
        let mut claude = Self::default();
        claude.prompt(turn.first_prompt(resumed), turn);
        Ok(claude)
    }

    fn prompt(&mut self, words: String, turn: &mut Turn) {
        self.calling = true;
        say(words, turn);
    }

    fn steer(&mut self, turn: &mut Turn) {
        if let Some(words) = turn.unsent() {
            self.queued = Some(say(words, turn));
        }
    }

    fn interrupt(&mut self, turn: &mut Turn) {
        self.cut_off = self.calling;
        control(turn, json!({"subtype": "interrupt"}));
    }

    async fn take(&mut self, frame: Value, turn: &mut Turn<'_>) -> Option<String> {
        match string(&frame["type"]) {
            "system" => self.system(&frame, turn),
            "stream_event" => self.stream(&frame["event"], turn).await,
            "assistant" => {
                self.error = string(&frame["error"]).to_owned();
                if self.queued.is_none() && self.error.is_empty() {
                    turn.heard(&self.id);
                }
                for call in list(&frame["message"]["content"])
                    .iter()
                    .filter(|block| block["type"] == "tool_use")
                {
                    let tool = string(&call["name"]).trim_start_matches(&own_prefix());
                    turn.show_tool(
                        &tool.to_lowercase().replace("bash", "shell"),
                        subject(&call["input"]),
                    );
                }
            }
            "user" if frame["isReplay"] == true => {
                drop(self.queued.take_if(|uuid| frame["uuid"] == uuid.as_str()))
            }
            "user" => {
                self.calling = true;
                let streams =
                    ["stdout", "stderr"].map(|name| string(&frame["tool_use_result"][name]));
                for output in streams.into_iter().filter(|output| !output.is_empty()) {
                    turn.host.show(PaneEvent::Output(&format!(
                        "{}\n",
                        text::tail(output, 8 * 1024)
                    )));
                }
            }
            "control_request" => permit(&frame, turn).await,
            "control_response" if frame["response"]["request_id"] == "get_usage" => {
                let session = &frame["response"]["response"]["session"];
                self.charge_cost(
                    &session["total_cost_usd"],
                    &session["model_usage"],
                    Money::ZERO,
                    turn,
                )
                .await;
            }
            "rate_limit_event" => {
                let limit = &frame["rate_limit_info"];
                self.reset = limit["resetsAt"]
                    .as_u64()
                    .filter(|_| limit["status"] == "rejected");
            }
            "result" => return self.result(&frame, turn).await,
            _ => {}
        }
        None
    }

    async fn settle(&mut self, turn: &mut Turn<'_>) {
        self.charge_call(true, turn).await;
        let usage = turn.priced(&self.model, std::mem::take(&mut self.uncosted));
        let (estimated, incomplete) = (usage.cost > Money::ZERO, self.cut_off);
        turn.charge(Usage {
            tokens: Tokens::default(),
            estimated,
            incomplete,
            ..usage
        })
        .await;
    }
}

impl Claude {
    fn system(&mut self, frame: &Value, turn: &mut Turn) {
        match string(&frame["subtype"]) {
            "init" => {
                (self.id, self.model) = (
                    string(&frame["session_id"]).into(),
                    string(&frame["model"]).into(),
                );
                let source = string(&frame["apiKeySource"]);
                if turn.profile.billing == Billing::Subscription && !matches!(source, "" | "none") {
                    let notice = format!(
                        "Claude Code has an API key of its own ({source}); set billing = \"api\" to count its dollars"
                    );
                    turn.host.show(PaneEvent::Notice(&program::brief(&notice)));
                }
            }
            "api_retry" => {
                self.calling = false;
                let (said, delay) = (string(&frame["error"]), frame["retry_delay_ms"].as_f64());
                let delay =
                    delay.and_then(|delay| Duration::try_from_secs_f64(delay / 1000.0).ok());
                match (frame["error_status"].as_u64(), number(&frame["attempt"])) {
                    // The first retry may refresh a login.
                    (Some(401), 2..) => {
                        turn.stop(program::not_logged_in(turn.profile, said, None).into())
                    }
                    // Its own retries would be hidden from the task's state and from the other workers.
                    (Some(429), _) => turn
                        .stop(turn.limited("rate limited", self.reset.and_then(until).or(delay))),
                    (_, 3..) => {
                        turn.stop(turn.limited(&format!("its API keeps failing ({said})"), None))
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    async fn stream(&mut self, event: &Value, turn: &mut Turn<'_>) {
        match string(&event["type"]) {
            "message_start" => {
                self.charge_call(true, turn).await;
                self.model = event["message"]["model"]
                    .as_str()
                    .unwrap_or(&self.model)
                    .to_owned();
                (self.call, self.calling) = (Some(api_tokens(&event["message"]["usage"])), true);
            }
            "content_block_delta" => turn
                .host
                .show(PaneEvent::Text(string(&event["delta"]["text"]))),
            "message_delta" => {
                self.calling = false;
                self.call = self
                    .call
                    .map(|call| call.zip(api_tokens(&event["usage"]), u64::max));
                if let (Some(call), Some(window)) =
                    (self.call, self.window.or(turn.profile.context))
                {
                    turn.host.show(PaneEvent::Context(call.total(), window));
                }
                self.charge_call(false, turn).await;
                // Under a subscription no budget waits for the cost, and the question makes it ask its maker.
                if turn.profile.billing == Billing::Api && turn.profile.price.is_none() {
                    control(
                        turn,
                        json!({"subtype": "get_usage", "skip_behaviors": true}),
                    );
                }
            }
            _ => {}
        }
    }

    /// A call that was cut off has said little of its output.
    async fn charge_call(&mut self, cut_off: bool, turn: &mut Turn<'_>) {
        if let Some(tokens) = self.call.take() {
            self.charge_tokens(tokens, cut_off, turn).await;
        }
    }

    async fn charge_tokens(&mut self, tokens: Tokens, incomplete: bool, turn: &mut Turn<'_>) {
        self.tokens = self.tokens.zip(tokens, u64::saturating_add);
        let cost = turn.profile.price.map(|price| price.of(tokens));
        if cost.is_none() {
            self.uncosted = self.uncosted.zip(tokens, u64::saturating_add);
        }
        turn.charge(Usage {
            tokens,
            cost: cost.unwrap_or_default(),
            incomplete,
            ..Usage::default()
        })
        .await;
    }

    /// `total` runs over the whole conversation, but may have lost a process that was killed. `least` can't have.
    async fn charge_cost(
        &mut self,
        total: &Value,
        models: &Value,
        least: Money,
        turn: &mut Turn<'_>,
    ) {
        let Some(total) = total
            .as_f64()
            .and_then(Money::from_usd)
            .filter(|_| turn.profile.price.is_none())
        else {
            return;
        };
        let before = turn
            .session
            .update(|memory| std::mem::replace(&mut memory.cost, total));
        let cost = Money(
            total
                .0
                .saturating_sub(before.0)
                .max(least.0.saturating_sub(self.cost.0)),
        );
        self.cost = self.cost + cost;
        let uncosted = std::mem::take(&mut self.uncosted);
        // It prices a model that it doesn't know as if it were its default.
        let usage = match per_model(models).any(|model| model["costBasis"] == "unknown") {
            true => Usage {
                tokens: Tokens::default(),
                ..turn.priced(&self.model, uncosted)
            },
            false => Usage {
                cost,
                ..Usage::default()
            },
        };
        turn.charge(usage).await;
    }

    async fn result(&mut self, frame: &Value, turn: &mut Turn<'_>) -> Option<String> {
        self.charge_call(true, turn).await;
        // The stream leaves out side calls, and calls that were not streamed.
        let (mut tokens, mut cost) = (Tokens::default(), Money::ZERO);
        for model in per_model(&frame["model_usage_since_last_result"]) {
            let [input, cache_read, cache_write, output] = [
                "inputTokens",
                "cacheReadInputTokens",
                "cacheCreationInputTokens",
                "outputTokens",
            ]
            .map(|name| number(&model[name]));
            tokens = tokens.zip(
                Tokens {
                    input,
                    cache_read,
                    cache_write,
                    output,
                },
                u64::saturating_add,
            );
            cost = cost
                + model["costUSD"]
                    .as_f64()
                    .and_then(Money::from_usd)
                    .unwrap_or_default();
        }
        let unstreamed = tokens
            .zip(api_tokens(&frame["usage"]), u64::max)
            .zip(self.tokens, u64::saturating_sub);
        self.charge_tokens(unstreamed, false, turn).await;
        if self.tokens != Tokens::default() {
            self.charge_cost(&frame["total_cost_usd"], &frame["modelUsage"], cost, turn)
                .await;
        }
        (self.tokens, self.cost) = Default::default();
        self.window = frame["modelUsage"][&self.model]["contextWindow"].as_u64();

        self.queued.take_if(|uuid| {
            list(&frame["user_message_uuids"])
                .iter()
                .any(|answered| answered == uuid.as_str())
        });
        if frame["is_error"] == true {
            turn.stop(self.failure(frame, turn));
        } else if self.queued.is_none() {
            turn.heard(&self.id);
        }
        (self.queued.is_none() || turn.stopping.is_some())
            .then(|| string(&frame["result"]).to_owned())
    }

    fn failure(&self, frame: &Value, turn: &Turn) -> Halt {
        let said = [&frame["result"], &frame["errors"][0], &frame["subtype"]].map(string);
        let said = program::brief(
            said.into_iter()
                .find(|said| !said.is_empty())
                .unwrap_or("no reason given"),
        );
        match (self.error.as_str(), frame["api_error_status"].as_u64()) {
            ("authentication_failed", _) | (_, Some(401)) => {
                program::not_logged_in(turn.profile, &said, None).into()
            }
            ("billing_error", _) => Error::new(format!("Claude Code: {said}"))
                .hint("Add credit, or use another profile.")
                .into(),
            ("rate_limit", _) | (_, Some(429)) => turn.limited(&said, self.reset.and_then(until)),
            ("server_error", _) | (_, Some(500..)) => turn.limited(&said, None),
            _ if said.contains("too long") || frame["subtype"] == "error_max_turns" => {
                Halt::Ended(Outcome::Stuck(format!("Claude Code: {said}")))
            }
            _ => Error::new(format!("Claude Code failed: {said}")).into(),
        }
    }
}

/// Whether it came up. It doesn't for a conversation that it no longer has.
async fn launch(turn: &mut Turn<'_>, resume: Option<&str>) -> Result<bool, Halt> {
    turn.wire
        .launch(turn.command("claude")?.args(arguments(turn, resume)?))
        .await?;
    control(turn, json!({"subtype": "initialize"}));
    loop {
        match turn.wire.expect().await {
            Ok(frame) if frame["type"] == "control_response" => return Ok(true),
            Ok(frame) if frame["type"] == "result" => return Ok(false),
            Ok(_) => {}
            Err(Halt::Ended(Outcome::Failed(_))) if resume.is_some() => return Ok(false),
            Err(halt) => return Err(halt),
        }
    }
}

fn arguments(turn: &Turn, resume: Option<&str>) -> Result<Vec<String>> {
    let streaming = "-p --verbose --input-format stream-json --output-format stream-json --include-partial-messages";
    let asking = "--replay-user-messages --permission-mode manual --permission-prompt-tool stdio";
    let mut arguments: Vec<String> = streaming
        .split(' ')
        .chain(asking.split(' '))
        .map(String::from)
        .collect();
    // A rule to ask outranks the user's rules to allow, so that every edit is judged.
    let archived = turn
        .assignment
        .archive
        .entries()
        .iter()
        .map(|entry| entry.trim_end_matches('/'));
    let hidden: Vec<_> = archived
        .flat_map(|entry| [format!("Read(./{entry})"), format!("Read(./{entry}/**)")])
        .collect();
    let settings = json!({"permissions": {"ask": EDIT_TOOLS, "deny": hidden}});
    let servers = turn.tools.as_ref().map(|tools| {
        json!({"mcpServers": {server::NAME: {"command": tools.program, "args": tools.args, "alwaysLoad": true}}})
            .to_string()
    });
    let options = [
        (
            "--tools",
            Some(
                if turn.writes() {
                    WORKER_TOOLS
                } else {
                    READER_TOOLS
                }
                .to_owned(),
            ),
        ),
        ("--settings", Some(settings.to_string())),
        ("--mcp-config", servers),
        ("--append-system-prompt", Some(turn.instructions()?)),
        ("--model", program::model_of(turn.profile).map(String::from)),
        ("--effort", turn.profile.effort.clone()),
        ("--resume", resume.map(String::from)),
    ];
    arguments.extend(
        options
            .into_iter()
            .filter_map(|(option, value)| Some([option.to_owned(), value?]))
            .flatten(),
    );
    // The user's own servers may write.
    arguments.extend((!turn.writes()).then(|| "--strict-mcp-config".to_owned()));
    Ok(arguments)
}

/// Gives the message's id.
fn say(words: String, turn: &Turn) -> String {
    let [a, b, c, d, e] = [32, 16, 12, 12, 48].map(|bits| fastrand::u64(..1 << bits));
    let uuid = format!("{a:08x}-{b:04x}-4{c:03x}-8{d:03x}-{e:012x}");
    turn.wire
        .send(json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": words}}));
    uuid
}

fn control(turn: &Turn, request: Value) {
    turn.wire.send(
        json!({"type": "control_request", "request_id": request["subtype"], "request": request}),
    );
}

async fn permit(frame: &Value, turn: &Turn<'_>) {
    let (request, id) = (&frame["request"], &frame["request_id"]);
    let response = if request["subtype"] == "can_use_tool" {
        let verdict = if turn.stopping.is_some() {
            Err("Stop now.".into())
        } else {
            turn.policy.judge(permission(request)).await
        };
        let verdict = match verdict {
            Ok(()) => json!({"behavior": "allow", "updatedInput": request["input"]}),
            Err(why) => json!({"behavior": "deny", "message": why}),
        };
        json!({"subtype": "success", "request_id": id, "response": verdict})
    } else {
        json!({"subtype": "error", "request_id": id, "error": "fanout does not offer this"})
    };
    turn.wire
        .send(json!({"type": "control_response", "response": response}));
}

fn permission(request: &Value) -> PermissionRequest {
    let (tool, input) = (string(&request["tool_name"]), &request["input"]);
    let paths = ["file_path", "notebook_path", "path"]
        .iter()
        .filter_map(|name| input[name].as_str().map(String::from));
    // The user's own rules and hooks, and its safety checks, want a person.
    let flagged = matches!(
        string(&request["decision_reason_type"]),
        "rule" | "hook" | "safetyCheck" | "sandboxOverride"
    ) || request["matched_ask_rule"].is_object();
    match tool {
        _ if tool.starts_with(&own_prefix()) => PermissionRequest::Own,
        _ if EDIT_TOOLS.contains(&tool) => PermissionRequest::Edit(paths.collect()),
        "Read" | "Grep" | "Glob" if !flagged => PermissionRequest::Read(paths.collect()),
        "Bash" | "Skill" if !flagged => PermissionRequest::Run,
        "Bash" => PermissionRequest::Other(format!("run: {}", string(&input["command"]))),
        _ => PermissionRequest::Other(format!("use {tool}: {input}")),
    }
}

fn own_prefix() -> String {
    format!("mcp__{}__", server::NAME)
}

fn subject(input: &Value) -> &str {
    let names = [
        "pattern",
        "file_path",
        "notebook_path",
        "command",
        "url",
        "query",
        "item",
        "goal",
        "question",
        "reason",
    ];
    names
        .iter()
        .find_map(|name| input[name].as_str())
        .unwrap_or_default()
}

fn per_model(models: &Value) -> impl Iterator<Item = &Value> {
    models
        .as_object()
        .into_iter()
        .flat_map(|models| models.values())
}

fn api_tokens(usage: &Value) -> Tokens {
    let [input, cache_read, cache_write, output] = [
        "input_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
        "output_tokens",
    ]
    .map(|name| number(&usage[name]));
    Tokens {
        input,
        cache_read,
        cache_write,
        output,
    }
}
