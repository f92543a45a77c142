//! `fanout ask`, against the scripted server.

use serde_json::json;

use crate::support::model_server::{Bill, ModelServer, Reply};
use crate::support::project::Project;

/// The coordinator proposes one task when it is asked to add a file, and otherwise only talks.
fn project() -> (Project, ModelServer) {
    let server = ModelServer::start(|request| match (request.model.as_str(), request.last()) {
        ("worker", _) if request.step == 0 => Reply::write("a.txt", "a\n"),
        ("worker", _) => Reply::text("Wrote it."),
        (_, last) if last.contains("Add a file") => {
            let task = json!({"id": "a", "goal": "Write a.txt", "write": "a.txt", "verify": "test -s a.txt"});
            Reply::call("propose_tasks", json!({"tasks": [task]}))
        }
        (_, last) if last.contains("Who are you") => Reply::text("The \x1b[31mcoordinator."),
        (_, last) if last.contains("Break") => {
            Reply::status(401, json!({"error": {"message": "bad key"}}))
        }
        (_, last) if last.contains("a landed") => Reply::text("It is in."),
        _ => Reply::text("Proposed."),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["coordinator", "worker"]));
    (project, server)
}

#[test]
fn ask_returns_once_the_landing_is_answered_and_counts_only_its_own_spend() {
    let (project, server) = project();
    let usage =
        |json: serde_json::Value| serde_json::from_value::<Bill>(json["usage"].clone()).unwrap();
    let first = project
        .fanout_with_input(&["ask", "-", "--yes"], "Who are you?")
        .ok();
    assert_eq!(first.stdout, "The coordinator.\n");
    let before = server.billed();

    let second = project
        .fanout(&["ask", "Add", "a", "file", "--yes", "--json"])
        .ok();
    assert_eq!(
        (second.states().as_str(), &second.json()["answer"]),
        ("a landed", &json!("It is in."))
    );
    assert_eq!(usage(project.status().json()), server.billed());
    assert_eq!(
        usage(second.json()).input,
        server.billed().input - before.input
    );
}

#[test]
fn without_yes_no_worker_is_called() {
    let (project, server) = project();
    let ran = project
        .fanout(&["ask", "Add a file", "--json"])
        .exits(1)
        .says("test -s a.txt")
        .says("fanout approve");
    assert_eq!(
        (ran.states().as_str(), server.requests_to("worker").len()),
        ("a proposed", 0)
    );
}

#[test]
fn a_coordinator_that_fails_gives_status_1_and_the_cause() {
    let (project, _server) = project();
    let ran = project
        .fanout(&["ask", "Break", "--yes", "--json"])
        .exits(1)
        .says("bad key");
    assert!(ran.json()["answer"].is_null());
}
