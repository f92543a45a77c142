//! Checks whose exit status is hidden by a pipe, `|| true` or a later command.

use serde_json::json;

use crate::support::mcp::Mcp;
use crate::support::model_server::Reply;
use crate::support::project::{Project, adds, checked};
use crate::support::scene::{CHAT, Scene, steps};

/// One task for each check, which is its alone.
fn plan(checks: &[&str]) -> String {
    let with_check =
        |(at, check)| format!("{}verify = {}\n", adds(&format!("t{at}")), json!(check));
    checks.iter().enumerate().map(with_check).collect()
}

#[test]
fn a_failure_before_a_pipe_is_red() {
    let project = Project::with(&[("test.sh", "echo first\necho 'FAIL: sums' >&2\nexit 3\n")]);
    let checks = [
        "sh test.sh 2>&1 | tail -1",
        "cd . && sh test.sh 2>&1 | tee $TMPDIR/log",
        "sh test.sh 2>&1 | grep -v first | tail && echo ok",
        "cat test.sh | sh 2>&1 | cat # it's shown",
        "set -e\nsh test.sh 2>&1 |\n  sort\necho done",
        "(sh test.sh 2>&1 | head -20)",
    ];
    let ran = project.run(&plan(&checks)).exits(1);
    for at in 0..checks.len() {
        let reason = ran.reason(&format!("t{at}"));
        assert!(reason.contains("failed with status 3"), "{ran}");
        assert!(reason.contains("FAIL: sums"), "{ran}");
    }
    assert!(project.slices("main").is_empty());
}

#[test]
fn a_sound_slice_lands_under_any_pipe() {
    let project = Project::with(&[("usage.sh", "echo usage\nexit 2\n")]);
    let checks = [
        "yes | head -1",
        "python3 -c 'while True: print(1)' | head -3",
        "python3 -c 'while True: print(1)' | sed 2q | tail -1",
        "seq 1000000 | grep -q 1",
        "! grep x README.md | grep y",
        "! sh usage.sh | grep -v usage",
        "sh usage.sh | grep -q usage",
        "sh usage.sh | tee $TMPDIR/out && grep -q usage $TMPDIR/out",
        "echo a | grep -v a | tail -1",
        "test \"$(sh usage.sh | tail -1)\" = usage",
        "echo 'false | tail' | tail -1 > $TMPDIR/out && grep -qxF 'false | tail' $TMPDIR/out",
    ];
    project.run(&plan(&checks)).ok();
}

#[test]
fn the_card_and_doctor_warn_of_what_still_hides_a_status() {
    let project = Project::new();
    for (check, cause) in [
        ("sh test.sh || true", "`||` hides"),
        ("sh test.sh || echo failed", "`||` hides"),
        ("sh test.sh; echo done", "a later command hides"),
        ("sh test.sh; exit 0", "a later command hides"),
        ("sh test.sh &", "`&` hides"),
        ("sh test.sh | head", "the pipe hides"),
    ] {
        let plan = project.plan(&checked(check, &[adds("a")]));
        project.fanout(&["preview", plan]).ok().says(cause);
        let warnings = project.fanout(&["preview", plan, "--json"]).json()["warnings"].take();
        assert!(warnings.to_string().contains(check), "{warnings}");
    }
    let quoted = checked("grep -qE 'a|| true; b &|Sample' README.md", &[adds("a")]);
    let ran = project.fanout(&["preview", project.plan(&quoted)]).ok();
    assert!(!ran.text().contains("hides"), "{ran}");

    project.commit(&[("fanout.toml", "verify = 'make test || true'\n")]);
    project
        .fanout(&["doctor"])
        .ok()
        .says("can pass when `make test` fails");
}

#[test]
fn a_supervisor_and_the_coordinator_are_warned_too() {
    let task =
        json!({"id": "a", "goal": "Write a", "write": ["a"], "verify": ["make test || true"]});
    let propose = Reply::call("propose_tasks", json!({"tasks": [&task]}));
    let coordinator = steps([propose]);
    let scene = Scene::new(
        CHAT,
        &["worker", "coordinator"],
        move |request| match request.model.as_str() {
            "coordinator" => coordinator(request),
            _ => Reply::text("Done"),
        },
    );
    scene.ask("Write a");
    let requests = scene.server.requests_to("coordinator");
    assert!(
        requests
            .iter()
            .any(|request| request.last().contains("hides its exit status"))
    );

    let other = Scene::worker(CHAT, steps([]));
    let reply = Mcp::start(&other, &[]).delegate(&[task]);
    assert!(
        reply["warnings"]
            .to_string()
            .contains("hides its exit status"),
        "{reply}"
    );
}
