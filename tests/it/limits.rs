//! The limits in docs/limits.md that no test beside a parser covers.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::model_server::Reply;
use crate::support::project::{Project, task};
use crate::support::scene::{CHAT, Scene, TASK, read, shell, steps, writes_its_file};

fn quoted(count: usize, entry: impl Fn(usize) -> String) -> String {
    json!((0..count).map(entry).collect::<Vec<_>>()).to_string()
}

#[test]
fn each_part_of_a_plan_is_taken_at_its_limit_and_refused_past_it() {
    let project = Project::new();
    type Plan = fn(usize) -> String;
    let limits: [(usize, Plan, &str); 5] = [
        (
            100,
            |n| task(&"a".repeat(n), "a", "true"),
            "1 to 100 letters",
        ),
        (
            100_000,
            |n| task("a", "a", &":".repeat(n)),
            "longer than 100 kB",
        ),
        (
            1_000,
            |n| task("a", "a", "true") + "read = " + &quoted(n, |n| format!("f{n}")),
            "over 1000 `read` entries",
        ),
        (
            1_024,
            |n| task("a", &"a".repeat(n), "true"),
            "longer than 1024 bytes",
        ),
        (
            256,
            |n| task("a", &format!("{{{}}}", vec!["a"; n].join(",")), "true"),
            "more than 256 alternatives",
        ),
    ];
    for (limit, plan, said) in limits {
        project
            .fanout(&["preview", project.plan(&plan(limit))])
            .ok();
        project
            .fanout(&["preview", project.plan(&plan(limit + 1))])
            .exits(2)
            .says(said);
    }
}

#[test]
fn checks_that_many_tasks_share_count_once_for_each() {
    let project = Project::new();
    let rows = task("a", "{item}", "true") + "each = " + &quoted(340, |n| n.to_string());
    let plan = format!("verify = '{}'\n{rows}", ":".repeat(100_000));
    project
        .fanout(&["run", project.plan(&plan), "--yes"])
        .exits(2)
        .says("larger than 32 MB once it is written out");
    assert_eq!(project.status().states(), "");
}

#[test]
fn a_list_whose_phases_imply_too_many_dependencies_is_refused() {
    let project = Project::new();
    let phase = |phase: usize| {
        let tasks: String = (0..1_001)
            .map(|n| format!("- [ ] T{phase}{n:04} [P] Do it\n"))
            .collect();
        format!("## Phase {phase}: Work\n\n{tasks}\n")
    };
    project.write("../tasks.md", phase(1) + &phase(2));
    project
        .fanout(&["preview", "../tasks.md"])
        .exits(2)
        .says("too large to put in order");
}

#[test]
fn a_config_with_too_many_profiles_is_refused() {
    let project = Project::new();
    project.user_config(
        &(0..201)
            .map(|n| format!("[profile.p{n}]\ncommand = 'true'\n"))
            .collect::<String>(),
    );
    project
        .fanout(&["models"])
        .exits(2)
        .says("more than 200 profiles");
}

#[test]
fn a_template_over_256_kb_fails_its_task_before_any_call() {
    let scene = Scene::worker(CHAT, writes_its_file)
        .user_file("prompts/worker.md", &"x".repeat((256 << 10) + 1));
    assert!(
        scene.run(TASK).reason("a").contains("larger than 256 KB")
            && scene.server.requests().is_empty()
    );
}

#[test]
fn a_message_over_1_mb_never_reaches_the_coordinator() {
    let scene = Scene::new(CHAT, &["coordinator"], |_| Reply::text("Yes"));
    scene
        .fanout_with_input(&["ask", "-"], &"x".repeat((1 << 20) + 1))
        .exits(2)
        .says("larger than 1 MB");
    // Where a command line can't be that long, only the TUI reaches the engine's own limit.
    if cfg!(target_os = "linux") {
        let word = "x".repeat(100_000);
        scene
            .fanout(&[&["ask"][..], &[word.as_str(); 11]].concat())
            .exits(2)
            .says("longer than 1 MB");
    }
    assert!(scene.server.requests().is_empty());
}

#[test]
fn steering_or_an_answer_over_100_kb_is_refused_and_the_question_stays() {
    let scene = Scene::worker(CHAT, |_| Reply::call("ask", json!({"question": "Which?"})));
    let (request, words) = (scene.run(TASK).request("question"), "x".repeat(100_001));
    scene
        .fanout(&["steer", "a", &words])
        .exits(2)
        .says("longer than 100 kB");
    scene
        .fanout(&["approve", &request, &words])
        .exits(2)
        .says("longer than 100 kB");
    assert_eq!(
        (
            scene.status().request("question"),
            scene.server.requests().len()
        ),
        (request, 1)
    );
}

#[test]
fn a_standing_instruction_is_cut_at_1000_bytes() {
    let remember = Reply::call("remember", json!({"text": "x".repeat(5_000)}));
    let scene = Scene::new(CHAT, &["coordinator"], steps([remember]));
    scene.ask("Remember").ok();
    assert_eq!(
        scene.fanout(&["handoff", "--json"]).json()["instructions"],
        json!(["x".repeat(997) + "…"])
    );
}

#[test]
fn an_endless_operator_token_is_a_wrong_one() {
    let project = Project::new();
    project.fanout(&["token"]).ok();
    let card = project
        .fanout(&["run", project.plan(&task("a", "a", "true")), "--json"])
        .request("batch");
    project
        .sh(&format!("fanout approve {card} < /dev/zero"))
        .exits(1)
        .says("operator token");
    assert_eq!(project.status().request("batch"), card);
}

#[test]
fn a_reply_over_4_mb_that_is_not_streamed_is_charged_and_tried_again() {
    let first = AtomicBool::new(true);
    let scene = Scene::worker(CHAT, move |request| {
        match first.swap(false, Ordering::SeqCst) {
            true => Reply::status(
                200,
                format!(
                    r#"{{"choices":[{{"message":{{"content":"{}"}}}}]}}"#,
                    "x".repeat(4 << 20)
                ),
            ),
            false => writes_its_file(request),
        }
    });
    let report = scene.run(TASK).expect(&["landed"]);
    assert!(
        report.json()["usage"]["estimated"] == true
            && report.bill().input > scene.server.billed().input
    );
    scene
        .fanout(&["show", "a", "--log"])
        .says("larger than 4 MB, and not streamed");
}

#[test]
fn a_vast_file_a_long_path_and_a_65th_call_are_tool_errors() {
    let edit = json!({"path": "src/vast", "old": "a", "new": "b"});
    let many = (0..64).fold(read("src/a"), |reply, _| {
        reply.and("read", json!({"path": "src/a"}))
    });
    let replies = [
        shell("mkdir -p src; echo ok > src/a; dd if=/dev/null of=src/vast bs=1048576 seek=33"),
        read("src/vast")
            .and("edit", edit)
            .and("read", json!({"path": "a".repeat(1_025)})),
        shell("rm src/vast"),
        many,
    ];
    let scene = Scene::worker(CHAT, steps(replies));
    scene.run(TASK).expect(&["landed"]);
    let results = scene.server.requests().pop().unwrap().results;
    assert!(
        results[1..3]
            .iter()
            .all(|result| result.contains("larger than 32 MB")),
        "{results:?}"
    );
    assert!(results[3].contains("not a usable path"), "{results:?}");
    assert!(
        !results[68].starts_with("Error") && results[69].contains("at most 64 calls"),
        "{results:?}"
    );
}
