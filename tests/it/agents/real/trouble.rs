//! Budgets, limits and logins.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::{install, main_calls, roles, shell, start, times, write};
use crate::agents::{PLAN, Project, assert_reason};
use crate::support::model_server::Reply;

pub fn it_stops_at_the_first_report_past_a_budget_and_goes_on_once_raised(agent: &str) {
    let (project, server) = start(
        agent,
        "[budget]\ntask_tokens = 1000",
        |request| match request.results.len() {
            0 | 1 => shell(request, "sleep 1"),
            2 => shell(request, "echo b >a.txt"),
            _ => Reply::text("Done."),
        },
    );
    assert_reason(&project.run(), "needs_you", "was passed by");
    let reports_each_call = !matches!(agent, "opencode" | "kilo");
    assert_eq!(main_calls(&server).len() < 3, reports_each_call);
    project.ok(&["approve", &project.base.status().request("budget")]);
    project.assert_landed(&project.wait());
    // Gemini CLI is given it again, in case the interruption made it forget.
    let packets = times(&main_calls(&server).pop().unwrap(), "Write the letter");
    assert!(
        packets == 1 || (agent, packets) == ("gemini", 2),
        "{packets}"
    );
}

pub fn a_rate_limit_is_waited_out(agent: &str) {
    let refused = AtomicBool::new(false);
    let (project, _server) = start(agent, "", move |request| match request.results.len() {
        _ if !refused.swap(true, SeqCst) => {
            let error = json!({"type": "error", "error": {"type": "rate_limit_error", "code": 429, "message": "Slow down"}});
            Reply::status(429, error).header("retry-after", "1")
        }
        0 => write(request, "a.txt", "b"),
        _ => Reply::text("Done."),
    });
    let report = project.run();
    project.assert_landed(&report);
    assert_eq!(report["tasks"][0]["attempts"], 1);
    assert_eq!(
        project.log().contains("trying again in"),
        matches!(agent, "claude" | "codex")
    );
}

pub fn a_usage_limit_holds_every_worker_until_its_reset(agent: &str) {
    let reset = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 7200;
    let (mut project, server) = start(agent, "", move |_| {
        let error =
            json!({"type": "usage_limit_reached", "message": "Limit reached", "resets_at": reset});
        Reply::status(429, json!({"type": "error", "error": error}))
            .header("anthropic-ratelimit-unified-status", "rejected")
            .header(
                "anthropic-ratelimit-unified-representative-claim",
                "five_hour",
            )
            .header("anthropic-ratelimit-unified-reset", &reset.to_string())
            .header("x-codex-primary-used-percent", "100")
            .header("x-codex-primary-window-minutes", "300")
            .header("x-codex-primary-reset-at", &reset.to_string())
    });
    roles::subscribe(&mut project, agent, &server);
    project.configure(&format!("agent = '{agent}'\nbilling = 'subscription'"));
    project.detach();
    project.base.wait_for("letter", "waiting");
    let calls = server.requests().len();
    project.plan(
        &PLAN
            .replace("letter", "other")
            .replace("a.txt", "other.txt"),
    );
    project.detach();
    let other = project.base.wait_for("other", "waiting");
    let reason = other["reason"].as_str().unwrap();
    let seconds: u64 = reason
        .split("trying again in ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!((6900..=7201).contains(&seconds), "{reason}");
    assert_eq!(server.requests().len(), calls);
}

fn login_command(agent: &str) -> String {
    match agent {
        "codex" => "`codex login`".into(),
        "gemini" => "`gemini` and sign in".into(),
        _ => format!("`{agent} auth login`"),
    }
}

pub fn with_no_login_it_names_the_command(agent: &str) {
    let mut project = Project::new();
    install(&mut project, agent);
    assert_reason(&project.run(), "failed", &login_command(agent));
}

pub fn a_refused_key_names_the_login_command(agent: &str) {
    let error = json!({"type": "error", "error": {"type": "authentication_error", "code": 401, "message": "Invalid API key"}});
    let (project, _server) = start(agent, "", move |_| Reply::status(401, &error));
    assert_reason(&project.run(), "failed", &login_command(agent));
}
