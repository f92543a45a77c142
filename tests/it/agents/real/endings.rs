//! Replies that are no report, and refusals that waiting can or can't mend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::{main_calls, start, times, write};
use crate::agents::assert_reason;
use crate::support::model_server::{Reply, Request};

const GO_ON: &str = "ended before your report";

/// Writes the wrong letter and ends with `odd`, until it is told to go on.
fn finishes_after(agent: &str, odd: Reply) {
    let script = move |request: &Request| match request.results.len() {
        0 => write(request, "a.txt", "a"),
        1 if times(request, GO_ON) == 0 => odd.clone(),
        1 => super::shell(request, "echo b >a.txt"),
        _ => Reply::text("Done."),
    };
    let (project, _server) = start(agent, "fix_rounds = 0", script);
    let report = project.run();
    project.assert_landed(&report);
    assert_eq!(report["tasks"][0]["attempts"], 1);
}

pub fn after_an_empty_reply_the_task_lands_whole(agent: &str) {
    finishes_after(agent, Reply::text(""));
}

pub fn a_reply_that_ends_oddly_is_no_report(agent: &str) {
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Half"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "novel"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let events =
        events.map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap()));
    finishes_after(agent, Reply::status(200, events.concat()));
}

pub fn a_spending_cap_stops_it_at_once(agent: &str) {
    let error = match agent {
        "claude" => {
            json!({"type": "rate_limit_error", "message": "You have reached your API usage limits.",
            "details": {"error_code": "enforced_spend_limit_reached"}})
        }
        "codex" => {
            json!({"code": "project_spend_limit_exceeded", "message": "Spend limit reached."})
        }
        _ => {
            json!({"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Your project has exceeded its monthly spending cap."})
        }
    };
    let body = json!({"type": "error", "error": error});
    let (project, server) = start(agent, "", move |_| Reply::status(429, &body));
    assert_reason(&project.run(), "failed", "raise the limit");
    assert!(main_calls(&server).len() <= 2 && !project.log().contains("trying again"));
}

pub fn an_overload_is_waited_out(agent: &str) {
    let is_over = Arc::new(AtomicBool::new(false));
    let seen = is_over.clone();
    let (project, _server) = start(agent, "", move |request| match request.results.len() {
        _ if !seen.load(SeqCst) => {
            let error = json!({"type": "overloaded_error", "message": "Overloaded"});
            Reply::status(529, json!({"type": "error", "error": error}))
        }
        0 => write(request, "a.txt", "b"),
        _ => Reply::text("Done."),
    });
    if agent == "codex" {
        // Its retries of each request only make the test slower.
        let config = project.base.read(project.home().join(".codex/config.toml"));
        let config = config.replace("wire_api", "request_max_retries = 0, wire_api");
        project.write_home(".codex/config.toml", &config);
    }
    project.detach();
    project.until("it waits", || project.log().contains("trying again in"));
    is_over.store(true, SeqCst);
    let report = project.wait();
    project.assert_landed(&report);
    assert_eq!(report["tasks"][0]["attempts"], 1);
}
