//! The tutorial and the how-to recipes, followed as a reader would, with each command and file read from the page.

mod guide;
mod how_to;
mod tutorial;

use serde_json::{Value, json};

use crate::support::model_server::{ModelServer, Reply, Request};
use crate::support::project::Project;
use crate::support::terminal::{CTRL_Y, Terminal};

/// Puts a scripted server at Anthropic's address, so that a key is all that the project lacks and its config is left to
/// the page. The coordinator proposes `tasks` once, and the mastermind admits them.
fn serve_models(
    project: &mut Project,
    tasks: Value,
    worker: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> ModelServer {
    let server = ModelServer::start(move |request| {
        let has_tool = |name: &str| request.tools.iter().any(|tool| tool == name);
        if has_tool("write") {
            worker(request)
        } else if !has_tool("propose_tasks") {
            Reply::text(r#"{"verdict": "admit", "reason": "The scopes are apart."}"#)
        } else if request.step == 0 {
            Reply::call("propose_tasks", json!({"tasks": tasks}))
        } else if request.last().contains("landed") {
            Reply::text("All of it has landed.")
        } else {
            Reply::text("The tasks are proposed.")
        }
    });
    let address = server.url().trim_end_matches("/v1").to_owned();
    project.env.insert("ANTHROPIC_BASE_URL".into(), address);
    server
}

/// The id in the worker's newest message, if that is a brief.
fn new_task(request: &Request) -> Option<&str> {
    let (_, brief) = request.last().split_once("# Task ")?;
    brief.lines().next()
}

/// Starts the card that asks `question`, and waits until the command has succeeded.
#[track_caller]
fn approve(mut terminal: Terminal, question: &str) {
    terminal.wait_for(question);
    terminal.keys(CTRL_Y);
    assert_eq!(terminal.exit(), 0, "{}", terminal.wait_for(""));
}

/// A Python test file, which holds `claim` of `module`.
fn unit_test(module: &str, claim: &str) -> String {
    format!(
        "import unittest\n\nimport {module}\n\n\nclass Test(unittest.TestCase):\n    def test_it(self):\n        assert {claim}\n"
    )
}

/// The ids of the tasks that have landed on the current branch, whatever order they finished in.
fn landed(project: &Project) -> Vec<String> {
    let mut ids = project.slices("HEAD");
    ids.sort();
    ids
}
