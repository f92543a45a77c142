//! Only a normal ending is a worker's report.

use serde_json::json;

use super::{assert_landed_whole, interrupted_by, writes_two_files, written};
use crate::support::model_server::{APIS, Bill, Hold, Reply, Request};
use crate::support::scene::{CHAT, Scene, TASK};

#[test]
fn after_an_abnormal_ending_the_same_call_is_made_and_the_task_lands_whole() {
    let done = Reply::text("Done");
    let mut cases = vec![
        (
            CHAT,
            done.clone()
                .ending("function_call_filter: MALFORMED_FUNCTION_CALL"),
        ),
        (CHAT, done.clone().ending("insufficient_system_resource")),
        (CHAT, done.clone().ending("error")),
        (CHAT, done.clone().ending("")),
        (CHAT, done.clone().ending("tool_calls")),
        ("anthropic", done.clone().ending("pause_turn")),
        ("anthropic", done.ending("tool_use")),
    ];
    for api in APIS {
        cases.push((api, Reply::text(" \n").thinking("signed")));
        cases.push((api, Reply::write("src/never", "x").ending("novelty")));
    }

    for (api, reply) in cases {
        let scene = Scene::worker(api, interrupted_by([reply]));
        let report = scene.run(TASK);
        assert_eq!(report.bill(), scene.server.billed(), "{api}");
        assert_landed_whole(&scene, report);
        let requests = scene.server.requests();
        assert_eq!((requests.len(), &requests[1].body), (4, &requests[2].body));
    }
}

#[test]
fn a_model_that_stays_empty_is_told_so_and_then_given_up_with_its_work_kept() {
    let scene = Scene::worker(CHAT, interrupted_by(vec![Reply::text(""); 9]));
    scene.run(TASK).expect(&["failed"]).says("reply was empty");
    let requests = scene.server.requests();
    assert_eq!(requests.len(), 6);
    assert!(
        requests[3]
            .last()
            .contains("Nothing came of your last step")
    );
    assert_eq!(scene.saved("src/a"), ["ok"]);
}

#[test]
fn a_refusal_is_reported_and_lands_nothing() {
    for (api, reason) in
        APIS.into_iter()
            .zip(["content_filter: SAFETY", "content_filter", "refusal"])
    {
        let refusal =
            Reply::text("I will not").and("write", json!({"path": "src/b", "content": "x"}));
        let scene = Scene::worker(api, interrupted_by([refusal.ending(reason)]));
        scene
            .run(TASK)
            .expect(&["failed"])
            .says("refused to go on. I will not");
        assert!(scene.server.requests().len() == 2 && scene.slices("main").is_empty());
    }
}

#[test]
fn a_written_call_that_does_not_parse_is_no_report() {
    let scene = Scene::worker(
        CHAT,
        interrupted_by([
            Reply::text("Next:\n<tool_call>{\"name\": \"write\", \"arguments\": {\"path"),
            Reply::text(r#"{"name": "save", "arguments": {"path": "src/b"}}"#),
        ]),
    );
    assert_landed_whole(&scene, scene.run(TASK));
    assert!(
        scene.server.requests()[2]
            .last()
            .contains("not a valid tool call")
    );
}

/// A model whose second write takes `needs` tokens, and which refuses a limit above `allows`.
fn thinker(needs: u64, allows: u64) -> impl Fn(&Request) -> Reply + Send + Sync {
    move |request| {
        let limit = request.output_limit();
        if limit > allows {
            let message = format!("max_tokens: {limit} > {allows}, the most for model-2025-4096");
            Reply::status(400, json!({"error": {"message": message}}))
        } else if written(request) == 1 && limit < needs {
            Reply::text("").thinking("signed").at_limit().billing(Bill {
                input: 100,
                output: limit,
                ..Bill::default()
            })
        } else {
            writes_two_files(request)
        }
    }
}

fn limits(scene: &Scene) -> Vec<u64> {
    let requests = scene.server.requests();
    requests.iter().map(Request::output_limit).collect()
}

#[test]
fn a_reply_that_is_cut_off_gets_more_room_up_to_the_models_own_limit() {
    for api in APIS {
        let scene = Scene::worker(api, thinker(40_000, 50_000));
        assert_landed_whole(&scene, scene.run(TASK));
        assert_eq!(
            limits(&scene),
            [16_000, 16_000, 32_000, 64_000, 50_000, 50_000]
        );
    }

    let scene = Scene::worker(CHAT, thinker(0, 8192));
    assert_landed_whole(&scene, scene.run(TASK));
    assert_eq!(limits(&scene), [16_000, 8192, 8192, 8192]);
}

#[test]
fn more_room_waits_for_the_budget_and_the_low_limit_is_not_paid_for_again() {
    let scene = Scene::worker(CHAT, thinker(20_000, 50_000)).settings("[budget]\ntask_usd = 0.2");
    let request = scene.run(TASK).expect(&["needs_you"]).request("budget");
    scene.ok(&["approve", &request]);
    assert_landed_whole(&scene, scene.resume());
    assert_eq!(limits(&scene), [16_000, 16_000, 32_000, 32_000]);
}

#[test]
fn the_users_own_output_limit_stands() {
    let scene = Scene::worker(CHAT, thinker(20_000, 50_000)).settings("max_output = 9000");
    scene.run(TASK).expect(&["failed"]).says("`max_output`");
    assert_eq!(limits(&scene), [9000; 5]);
}

#[test]
fn a_stream_that_goes_silent_is_called_again() {
    let silent = Reply::text("Done").held(&Hold::default());
    let scene = Scene::worker(CHAT, interrupted_by([silent])).settings("stall_minutes = 0.05");
    assert_landed_whole(&scene, scene.run(TASK));
    let requests = scene.server.requests();
    assert_eq!(requests[1].body, requests[2].body);
}
