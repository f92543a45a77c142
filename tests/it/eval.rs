//! `just eval`, against the scripted server.

use serde_json::{Value, json};

use crate::support::model_server::{Hold, ModelServer, Reply};
use crate::support::project::{Project, Running};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/eval/main.py");
const REQUEST: &str = "Make the answer 42";
const HIDDEN_TEST: &str = "grep -q 42 answer.txt # hidden-from-workers\n";

/// Of its last three commits, only the middle one has a test that fails on its parent. Gives that one's id.
fn history() -> (Project, String) {
    let project = Project::with(&[
        ("answer.txt", "0\n"),
        ("tests/test_answer.sh", "test -s answer.txt\n"),
        (
            "fanout.toml",
            "verify = 'sh tests/test_answer.sh'\nhold = true\n",
        ),
    ]);
    project.commit(&[
        ("answer.txt", "1\n"),
        ("tests/test_answer.sh", "test -f answer.txt\n"),
    ]);
    project.commit(&[
        ("answer.txt", "42\n"),
        ("tests/test_answer.sh", HIDDEN_TEST),
    ]);
    project.git(&["commit", "-q", "--amend", "-m", REQUEST]);
    project.git(&["tag", "v1"]);
    let commit = project.git(&["rev-parse", "HEAD"]);
    project.commit(&[("README.md", "# Sample\n")]);
    (project, commit)
}

fn eval(project: &Project, args: &[&str]) -> Running {
    let args = [&["-B", SCRIPT, ".", "--json"], args].concat();
    Running::start(project.command("python3", &args))
}

fn pick(rows: &Value, keys: &[&str]) -> Value {
    let row = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_commit_is_replayed_with_its_tests_hidden_and_they_judge_each_setting() {
    let (project, commit) = history();
    let look = format!("git cat-file -e {commit} || echo absent; git log --all -p; cat tests/*");
    let server = ModelServer::start(move |request| {
        let planned = request.mentions("Put 42 there");
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) => {
                let task = json!({"id": "a", "goal": "Put 42 there", "write": "notes.txt"});
                Reply::call("propose_tasks", json!({"tasks": [task]}))
            }
            ("worker", 0) => Reply::call("shell", json!({"command": look})),
            ("worker", 1) if planned => {
                Reply::call("shell", json!({"command": "echo 42 > answer.txt"}))
            }
            // The single agent gets it wrong, in a way that the visible test allows.
            ("worker", 1) => Reply::write("answer.txt", "41\n"),
            _ => Reply::text("Done."),
        }
    });
    project.user_config(&server.config("openai-chat", &["coordinator", "worker"]));
    let files = || project.sh("find . -type f -exec cksum {} + | sort").stdout;
    let before = files();

    let report = eval(&project, &["--test", "sh tests/test_answer.sh"]);
    let report = report.wait().ok().json();
    assert_eq!(
        pick(
            &report["settings"],
            &["setting", "requests", "passed", "landed", "scope_misses"]
        ),
        json!([
            ["fanout: coordinator + worker", 1, 1, 1, 1],
            ["single agent: worker", 1, 0, 1, 0]
        ]),
        "{report:#}"
    );
    assert_eq!(
        pick(&report["skipped"], &["reason"]),
        json!([
            ["it changes no test"],
            ["its tests pass on its parent too"],
            ["it has no parent here"]
        ])
    );
    let billed = server.billed();
    let tokens = |index: usize| report["settings"][index]["tokens"].as_u64().unwrap();
    assert_eq!(
        tokens(0) + tokens(1),
        billed.input + billed.cache_read + billed.cache_write + billed.output
    );

    assert!(server.requests_to("coordinator")[0].mentions(REQUEST));
    let looked = server.wait_for(2, |request| request.model == "worker" && request.step == 1);
    assert!(looked.mentions(REQUEST) && looked.last().contains("absent"));
    for request in server.requests() {
        assert!(!request.body.to_string().contains("hidden-from-workers"));
    }
    assert_eq!(files(), before);
    assert_eq!(project.sh("ls -A $TMPDIR").stdout, "");
}

#[test]
fn the_budget_holds_the_coordinator_and_a_signal_leaves_no_engine() {
    let (mut project, commit) = history();
    let hold = Hold::default();
    let held = hold.clone();
    let server = ModelServer::start(move |_| Reply::text("Done.").held(&held));
    project.user_config(&server.config("openai-chat", &["coordinator", "worker"]));

    let report = eval(&project, &["--commits", &commit, "--budget", "0.000001"]);
    let report = report.wait().ok().json();
    for run in report["runs"].as_array().unwrap() {
        assert!(run["reasons"].to_string().contains("budget"), "{run}");
    }
    assert_eq!(pick(&report["settings"], &["passed"]), json!([[0], [0]]));
    assert!(server.requests().is_empty());

    let args = ["--commits", "v1", "--only", "single", "--keep", "../kept"];
    let running = eval(&project, &args);
    server.wait_for(1, |request| request.model == "worker");
    running.signal(libc::SIGTERM);
    running.wait().exits(1).says("Stopped");
    project.path = project.root.join("kept/run-1/repo");
    assert_eq!(project.engine(), None);
    assert!(project.read("../../report.json").contains(&commit));
    hold.release();
}
