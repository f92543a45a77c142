//! Background commands, images, and what `edit` says when it finds no match.

use serde_json::json;

use super::{PNG, image_part};
use crate::support::model_server::{APIS, Reply};
use crate::support::project::latch;
use crate::support::scene::{CHAT, Scene, TASK, read, shell, steps};

fn in_background(command: &str) -> Reply {
    Reply::call("shell", json!({"command": command, "background": true}))
}

fn is_alive(pid: &str) -> bool {
    // SAFETY: signal 0 only asks whether the process is there.
    unsafe { libc::kill(pid.parse().unwrap(), 0) == 0 }
}

#[test]
fn a_worker_tests_against_a_server_that_it_started_and_stops_it() {
    let serve =
        "echo $$ > $NOTES/server; exec python3 -um http.server --bind 127.0.0.1 $FANOUT_PORT";
    let get = "until python3 -c \"import urllib.request as r; print(r.urlopen('http://127.0.0.1:$FANOUT_PORT/page').read())\" \
               2> /dev/null; do sleep 0.1; done";
    let replies = [
        in_background(serve),
        shell(get),
        Reply::call("background", json!({"id": 1})),
        Reply::call("background", json!({"id": "1", "stop": "true"})),
        shell("kill -0 $(cat $NOTES/server) 2> /dev/null"),
        Reply::call("background", json!({"id": 2})),
        Reply::write("src/a", "ok"),
    ];
    let scene = Scene::worker(CHAT, steps(replies)).file("page", "served");
    scene.run(TASK).expect(&["landed"]);
    let results = scene.server.requests().pop().unwrap().results;
    assert!(
        results[0].ends_with("[Background command 1 is running.]"),
        "{results:?}"
    );
    assert_eq!(results[1], "b'served'\n[exit 0]");
    assert!(
        results[2].contains("GET /page") && !results[3].contains("GET /page"),
        "{results:?}"
    );
    assert!(
        results[3].ends_with("[Stopped.]") && results[4] == "[exit 1]",
        "{results:?}"
    );
    assert!(results[5].contains("no background command 2"));
}

#[test]
fn background_commands_are_gone_before_the_work_is_saved() {
    let writer = "mkdir src; echo $$ > $NOTES/writer; trap 'echo last >> src/log; exit' TERM; echo up; \
                  while :; do echo more >> src/log; sleep 0.01; done";
    let wait = "until [ -s src/log ]; do sleep 0.05; done";
    let replies = [
        in_background(writer),
        shell(wait),
        Reply::write("src/a", "ok"),
    ];
    let scene = Scene::worker(CHAT, steps(replies));
    scene.run(TASK).expect(&["landed"]);
    assert!(scene.read("src/log").ends_with("last\n") && !is_alive(&scene.noted("writer")[0]));
}

#[test]
fn a_background_command_ends_when_its_task_is_cancelled() {
    let replies = [
        in_background("echo $$ > $NOTES/pid; echo up; exec sleep 600"),
        shell(&format!(
            "until [ -s $NOTES/pid ]; do sleep 0.05; done; {}",
            latch("working")
        )),
    ];
    let scene = Scene::worker(CHAT, steps(replies));
    let running = scene.start(TASK);
    scene.wait_at("working");
    scene.ok(&["cancel", "a"]);
    running.wait().expect(&["cancelled"]);
    assert!(!is_alive(&scene.noted("pid")[0]));
}

#[test]
fn an_image_that_is_read_comes_after_all_results_of_its_reply() {
    for api in APIS {
        let both = read("shot.png").and("read", json!({"path": "broken.png"}));
        let scene = Scene::worker(api, steps([both, Reply::write("src/a", "ok")]));
        scene.write("shot.png", PNG);
        scene.write("broken.png", &PNG[..14]);
        scene.sh("git add . && git commit -qm Pictures").ok();
        scene.run(TASK).expect(&["landed"]);
        let body = scene.server.requests()[1].body.to_string();
        let order = [
            "shot.png is an image",
            "broken.png is a damaged image",
            &image_part(api),
        ];
        assert!(
            order.map(|part| body.find(part).expect(part)).is_sorted(),
            "{body}"
        );
    }
}

#[test]
fn a_model_that_takes_no_images_goes_on_without_them() {
    let replies = steps([read("shot.png"), Reply::write("src/a", "ok")]);
    let scene = Scene::worker(CHAT, move |request| {
        if request.body.to_string().contains("image_url") {
            return Reply::status(
                500,
                json!({"error": {"message": "image input is not supported"}}),
            );
        }
        replies(request)
    });
    scene.write("shot.png", PNG);
    scene.sh("git add . && git commit -qm Picture").ok();
    scene.run(TASK).expect(&["landed"]);
    assert!(scene.server.requests()[2].mentions("The images are left out"));
}

#[test]
fn an_edit_that_finds_no_match_shows_the_nearest() {
    let edit = |old: &str| Reply::call("edit", json!({"path": "src/a", "old": old, "new": "x"}));
    let replies = [
        edit("fn total(items: &[u32]) -> u32 {\n  items.iter().sum()\n}"),
        edit("fn largest(items: &[u32]) -> u32 {\n\titems.max()\n}"),
        edit("items.iter().copied().maximum()"),
        edit("nothing of the kind"),
        edit("items.iter()"),
        Reply::write("src/a", "ok"),
    ];
    let source = "fn total(items: &[u32]) -> u32 {\n\titems.iter().sum()\n}\n\n\
                  fn largest(items: &[u32]) -> u32 {\n\titems.iter().copied().max().unwrap()\n}\n";
    let scene = Scene::worker(CHAT, steps(replies)).file("src/a", source);
    scene.run(TASK).expect(&["landed"]);
    let results = scene.server.requests().pop().unwrap().results;
    let expected = [
        "src/a:1-3, which differs only in white space:\n```\nfn total(items: &[u32]) -> u32 {\n\titems.iter().sum()\n}\n```",
        "src/a:5-7:\n```\nfn largest",
        "src/a:6-6:\n```\n\titems.iter().copied().max().unwrap()\n```",
        "nothing like it is",
        "matches 2 places in src/a, at lines 2, 6.",
    ];
    for (result, part) in results.iter().zip(expected) {
        assert!(result.contains(part), "{part} is not in {result}");
    }
}
