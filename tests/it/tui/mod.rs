//! The real binary in a pseudo-terminal.

mod approval;
mod bench;
mod branches;
mod daily;
mod review;
mod screenshot;
mod terminal;
mod ways_on;
mod work;

use serde_json::json;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project};
use crate::support::terminal::{CTRL_C, CTRL_Y, ENTER, TAB, Terminal};

/// A coordinator that proposes two tasks when asked for greetings, and a worker that does each.
fn staffed(approval: &str) -> (Project, ModelServer) {
    let server = ModelServer::start(|request| match (request.model.as_str(), request.last()) {
        ("worker", _) if request.step > 0 => Reply::text("Wrote it."),
        ("worker", _) if request.mentions("Write en.txt") => Reply::write("en.txt", "hello\n"),
        ("worker", _) => Reply::write("fr.txt", "bonjour\n"),
        (_, last) if last.contains("Add greetings") => {
            let task = |id| json!({"id": id, "goal": format!("Write {id}.txt"), "write": format!("{id}.txt"), "verify": format!("test -s {id}.txt")});
            Reply::call("propose_tasks", json!({"tasks": [task("en"), task("fr")]}))
        }
        (_, last) if last.contains("landed") => Reply::text("Both greetings are **in**."),
        _ => Reply::text("Noted."),
    });
    let project = Project::new();
    project.user_config(&format!(
        "{}[approval]\n{approval}\n",
        server.config("openai-chat", &["coordinator", "worker"])
    ));
    (project, server)
}

/// Returns once the engine is attached, which the meter shows.
fn open(project: &Project) -> Terminal {
    let terminal = Terminal::start(&project.command(FANOUT, &[]), 120, 36);
    terminal.wait_for(" tokens");
    terminal
}

/// Opens the TUI and starts this plan from it.
fn run(project: &Project, plan: &str) -> Terminal {
    let terminal = open(project);
    terminal
        .keys(&format!("/run {}{ENTER}", project.plan(plan)))
        .wait_for("Ctrl+Y start ·");
    terminal.keys(CTRL_Y).wait_gone("Ctrl+Y");
    terminal
}

#[test]
fn a_typed_request_becomes_two_landed_slices_and_is_there_on_return() {
    let (project, server) = staffed("countdown_secs = 600");
    let mut terminal = open(&project);
    let card = terminal
        .keys("Add greetings")
        .keys(ENTER)
        .wait_for("Start 2 tasks?");
    assert!(
        [
            "write  en.txt",
            "check  test -s fr.txt",
            "Estimate ~$",
            "Starts in"
        ]
        .iter()
        .all(|it| card.contains(it)),
        "{card}"
    );
    assert!(server.requests_to("worker").is_empty());

    terminal.keys(CTRL_Y).wait_for("Both greetings are in.");
    terminal.wait_for("✓ 2 landed");
    let mut slices = project.slices("main");
    slices.sort();
    assert_eq!(
        (slices, project.read("fr.txt")),
        (vec!["en".into(), "fr".into()], "bonjour\n".into())
    );
    terminal.wait_for(&format!(
        "today ${:.4}",
        project.status().json()["usage"]["cost_usd"]
            .as_f64()
            .unwrap()
    ));
    terminal.keys(TAB).keys("d").wait_for("1 + hello");
    terminal.wait_for("exit 0");

    terminal.keys(CTRL_C).keys(CTRL_C);
    assert_eq!(terminal.exit(), 0);
    terminal.wait_restored();
    project.wait_for_no_engine();
    let terminal = open(&project);
    assert!(
        terminal
            .wait_for("Both greetings are in.")
            .contains("✓ 2 landed")
    );
    terminal.keys("\x1b[A").wait_for("┃ Add greetings");
}

#[test]
fn with_no_model_it_says_what_to_set_and_a_refused_message_is_kept() {
    let project = Project::new();
    let terminal = open(&project);
    terminal.wait_for("ANTHROPIC_API_KEY");
    terminal.keys("my words").keys(ENTER).wait_for("✗ No model");
    terminal.wait_for("┃ my words");
}
