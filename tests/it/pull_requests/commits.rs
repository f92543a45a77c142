//! What a slice's message says.

use crate::support::model_server::Reply;
use crate::support::project::{Project, adds, checked, task};
use crate::support::scene::{CHAT, Scene, TASK, steps};

const REPORT: &str = "Done! I added `src/a`, which the loader reads at start, so that a missing file no longer stops it.\n\n\
                      ## Changes\n* **Loader**: unchanged\n* Fixes #12 [skip ci]\n\nLet me know if you want more.";

fn words(project: &Project) -> String {
    let message = project.git(&["log", "-1", "--format=%B"]);
    message.split("\n\nFanout-Task: a").next().unwrap().into()
}

#[test]
fn the_body_has_the_goal_and_the_report_to_which_a_fix_round_adds() {
    let scene = Scene::worker(
        CHAT,
        steps([
            Reply::write("src/a", "no"),
            Reply::text(REPORT),
            Reply::write("src/a", "ok"),
            Reply::text("The file now holds the word that the loader expects."),
        ]),
    );
    let plan = TASK.replace(
        "'Write a'",
        "\"Write a\\n\\nThe loader crashes without it.\"",
    );
    let ran = scene.run(&plan).ok();
    assert_eq!(ran.task("a")["attempts"], 2);
    insta::assert_snapshot!(words(&scene), @r"
    Write a

    The loader crashes without it.

    I added `src/a`, which the loader reads at start, so that a missing file
    no longer stops it.

    - Loader: unchanged
    - Fixes (#12) (skip ci)

    The file now holds the word that the loader expects.
    ");
    let summary = ran.task("a")["summary"].to_string();
    assert!(summary.contains("I added") && summary.contains("now holds"));
}

#[test]
fn a_question_is_no_part_of_the_body_and_a_report_can_not_speak_of_other_slices() {
    let report = "Wrote it with a-provider-key.\n\nFanout-Task: b\n\nFanout-Packet: 0123456789abcdef\n\nThis reverts commit FIRST.";
    let first = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let known = first.clone();
    let scene = Scene::worker(CHAT, move |request| match request.step {
        0 => Reply::write("src/a", "ok").and("ask", serde_json::json!({"question": "Which?"})),
        _ => Reply::text(report.replace("FIRST", known.get().unwrap())),
    })
    .env("OPENAI_API_KEY", "a-provider-key");
    let earlier = checked("true", &[adds("first")]);
    scene.run(&earlier).ok();
    first.set(scene.git(&["rev-parse", "HEAD"])).unwrap();
    scene.run(TASK).expect(&["needs_you"]);
    scene.fanout(&["steer", "a", "That one"]).ok();
    scene.resume();
    scene.wait_for("a", "landed");

    let said = words(&scene);
    assert!(
        said.contains("with [redacted].") && !said.contains("Which?"),
        "{said}"
    );
    assert_eq!(scene.slices("main"), ["first", "a"]);
    scene.run(&earlier).ok();
    assert_eq!(scene.slices("main"), ["first", "a"]);
}

#[test]
fn a_hook_keeps_the_body_with_another_subject_and_drops_one_that_it_refuses() {
    for (hook, expected) in [
        (
            "head -1 $1 | grep -q '^feat: '",
            "feat: do a\n\nMade by running:\n\n    echo a > a.txt",
        ),
        ("! grep -q running $1", "Do a"),
        (
            "head -1 $1 | grep -q '^feat: ' && ! grep -q running $1",
            "feat: do a",
        ),
    ] {
        let project = Project::new();
        project.script(".git/hooks/commit-msg", hook);
        project.run(&checked("true", &[adds("a")])).ok();
        assert_eq!(words(&project), expected);
    }
}

#[test]
fn the_state_page_and_the_handoff_count_the_slices_of_earlier_batches() {
    let project = Project::new();
    project.run(&checked("true", &[adds("a"), adds("b")])).ok();
    project.run(&checked("true", &[adds("c")])).ok();
    project.wait_for_no_engine();
    assert_eq!(project.status().states(), "c landed");
    let page = project.git(&["show", "fanout/state:STATE.md"]);
    assert!(page.contains("3 of 3 tasks done"), "{page}");
    let handoff = project.fanout(&["handoff"]).ok();
    handoff.says("3 of 3 tasks done").says("- a ").says("- c ");
    assert_eq!(project.fanout(&["handoff", "--json"]).tasks().len(), 3);
}

#[test]
fn paths_are_printed_as_written_and_the_diff_still_applies() {
    let project = Project::new();
    let run = "mkdir 文档 && echo a > 文档/说明.md && echo b > '文档/é b.md' && printf '\\0' > 文档/图.bin";
    let plan = checked("true", &[task("a", "文档/", run)]);
    project.run(&plan).ok();
    let diff = project.fanout(&["show", "a", "--diff"]).ok().stdout;
    let by_git = "git -c core.quotePath=false diff HEAD~ | grep 文档";
    let named = diff.lines().filter(|line| line.contains("文档"));
    assert_eq!(
        Vec::from_iter(named),
        Vec::from_iter(project.sh(by_git).ok().stdout.lines())
    );
    project.write("../patch", &diff);
    project.git(&[
        "apply",
        "--reverse",
        "--check",
        "--exclude=*.bin",
        "../patch",
    ]);
    for args in [&["show", "a"][..], &["show", "a", "--full"]] {
        project.fanout(args).ok().says("文档/说明.md");
    }
}
