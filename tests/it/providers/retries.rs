//! What can heal is waited out. What can't stops at once, and `resume` goes on from the work so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::{assert_landed_whole, interrupted_by, writes_two_files, written};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::scene::{CHAT, Scene, TASK, task, writes_its_file};

const RESPONSES: &str = "openai-responses";

fn failed_response(code: &str) -> Reply {
    Reply::text("").failing(json!({"code": code, "message": "Their own words"}))
}

#[test]
fn what_waiting_cannot_mend_stops_every_task_on_the_provider_after_one_call() {
    let message = "Their own words";
    let capped = json!({"error": {"type": "rate_limit_error", "message": message,
        "details": {"error_code": "enforced_spend_limit_reached"}}});
    let project_capped =
        json!({"error": {"code": "project_spend_limit_exceeded", "message": message}});
    for (api, reply, cause) in [
        ("anthropic", Reply::status(429, capped), "spending limit"),
        (CHAT, Reply::status(429, project_capped), "spending limit"),
        (CHAT, Reply::status(401, message), "refused the API key"),
        (RESPONSES, failed_response("cyber_policy"), "policy"),
        (RESPONSES, failed_response("bio_policy"), "policy"),
        (
            RESPONSES,
            failed_response("data_residency_mismatch"),
            "policy",
        ),
    ] {
        let scene = Scene::worker(api, move |_| reply.clone()).top("workers = 1");
        let report = scene
            .run(&(task("a", "a") + &task("b", "b")))
            .expect(&["failed"; 2]);
        for id in ["a", "b"] {
            let reason = report.reason(id);
            assert!(
                reason.contains(cause) && reason.contains(message),
                "{reason}"
            );
            assert_eq!(report.task(id)["next"], "fanout resume");
        }
        assert_eq!(scene.server.requests().len(), 1, "{cause}");
    }
}

#[test]
fn resume_goes_on_from_the_saved_work_in_the_same_engine_and_other_providers_never_stop() {
    let is_capped = Arc::new(AtomicBool::new(true));
    let capped = is_capped.clone();
    let scene = Scene::worker(CHAT, move |request| {
        if request.mentions("An earlier attempt's changes") && request.step == 0 {
            Reply::write("src/b", "ok")
        } else if written(request) == 1 && capped.load(SeqCst) {
            Reply::status(402, "Pay up")
        } else {
            writes_its_file(request)
        }
    });
    let other = ModelServer::start(writes_its_file);
    let scene = scene.top("workers = 1").settings(&format!(
        "[provider.other]\nbase_url = '{}'\n{}",
        other.url(),
        ModelServer::profile("other").replace("local", "other")
    ));
    // Its check keeps the engine alive.
    let slow = task("c", "c").replace(
        "c/c'",
        &format!("c/c && {}'", crate::support::project::latch("check")),
    );
    let plan = format!("{TASK}{}{slow}profile = 'other'", task("b", "b"));
    scene.ok(&["run", scene.plan(&plan), "--yes", "--detach"]);
    scene.wait_at("check");
    scene.status().expect(&["failed", "failed", "checking"]);
    assert_eq!(scene.server.requests().len(), 2);

    is_capped.store(false, SeqCst);
    let resumed = scene.spawn(&["resume", "--yes", "--json"]);
    scene.server.wait_for(3, |_| true);
    scene.release("check");
    resumed.wait().ok();
    assert_eq!(
        scene.git(&["ls-files", "src", "b", "c"]),
        "b/b\nc/c\nsrc/a\nsrc/b"
    );
}

#[test]
fn a_long_overload_costs_no_attempt() {
    let overloaded = Reply::status(529, json!({"error": {"type": "overloaded_error"}}));
    let scene = Scene::worker(
        "anthropic",
        interrupted_by(vec![overloaded.header("retry-after", "0"); 14]),
    );
    assert_landed_whole(&scene, scene.run(TASK));
    assert_eq!(scene.server.requests().len(), 17);
}

#[test]
fn the_providers_word_on_another_try_wins_over_the_status() {
    let marked =
        |status, retry| Reply::status(status, "Their own words").header("x-should-retry", retry);
    for status in [429, 503] {
        let scene = Scene::worker(CHAT, interrupted_by([marked(status, "false")]));
        scene.run(TASK).expect(&["failed"]).says("Their own words");
        assert_eq!(scene.server.requests().len(), 2);
    }
    let scene = Scene::worker(CHAT, interrupted_by([marked(400, "true")]));
    assert_landed_whole(&scene, scene.run(TASK));
}

#[test]
fn an_error_in_a_stream_is_retried_only_if_its_code_is_an_outage() {
    let scene = Scene::worker(RESPONSES, interrupted_by([failed_response("server_error")]));
    assert_landed_whole(&scene, scene.run(TASK));

    let scene = Scene::worker(RESPONSES, |request| match written(request) {
        _ if request.mentions("# Task b") => writes_its_file(request),
        1 => failed_response("a_new_reason"),
        _ => writes_two_files(request),
    });
    let scene = scene.top("workers = 1");
    scene
        .run(&format!("{TASK}{}", task("b", "b")))
        .expect(&["failed", "landed"])
        .says("a_new_reason: Their own words");
    assert_eq!(scene.server.requests().len(), 4);
}
