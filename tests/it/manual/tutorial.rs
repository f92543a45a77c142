//! docs/getting-started.md, from top to bottom.

use serde_json::json;

use super::guide::{Guide, Page};
use super::{approve, landed, new_task, serve_models, unit_test};
use crate::support::forge::Forge;
use crate::support::model_server::{Reply, Request};
use crate::support::project::Project;
use crate::support::terminal::{CTRL_C, CTRL_Y, ENTER, Terminal, text_of};

const PAGE: &str = "docs/getting-started.md";
const GREET: &str = "def greet(name):\n    return f'Hello, {name}'\n";
const SHOUT: &str = "def greet(name, shout=False):\n    text = f'Hello, {name}'\n    return text.upper() if shout else text\n";
const FAREWELL: &str = "def farewell(name):\n    return f'Goodbye, {name}'\n";

fn worker(request: &Request) -> Reply {
    let with_test = |code: Reply, path: &str, test: String| {
        code.and("write", json!({"path": path, "content": test}))
    };
    match new_task(request) {
        Some("shout") => with_test(
            Reply::write("greet.py", SHOUT),
            "tests/test_shout.py",
            unit_test("greet", "greet.greet('you', True) == 'HELLO, YOU'"),
        ),
        Some(_) => with_test(
            Reply::write("farewell.py", FAREWELL),
            "tests/test_farewell.py",
            unit_test("farewell", "farewell.farewell('you') == 'Goodbye, you'"),
        ),
        None => Reply::text("It is written and tested."),
    }
}

#[test]
fn the_tutorial_has_no_command_outside_its_blocks() {
    assert_eq!(Page::read(PAGE).commands_in_prose(), [""; 0]);
}

#[test]
fn the_tutorial_leads_from_the_demo_to_a_pull_request() {
    let test = unit_test("greet", "greet.greet('you') == 'Hello, you'");
    let mut project = Project::with(&[
        (".gitignore", "__pycache__/\n"),
        ("greet.py", GREET),
        ("tests/test_greet.py", &test),
    ]);
    let forge = Forge::github(&project);
    let tasks = json!([
        {"id": "shout", "goal": "Let greet() shout", "write": ["greet.py", "tests/test_shout.py", "tests/test_greet.py"]},
        {"id": "farewell", "goal": "Add farewell()", "write": ["farewell.py", "tests/test_farewell.py"]},
    ]);
    let server = serve_models(&mut project, tasks, worker);
    let mut guide = Page::read(PAGE).whole();

    // The one command that is not run: it needs the registry and a release build. The binary under test is on PATH.
    assert_eq!(guide.command("cargo"), "cargo install --locked --path .");
    watch_the_demo(&mut guide, &project);
    set_up(&mut guide, &project);

    guide.save(&project, "plan.toml");
    approve(
        guide.run_in_terminal(&project, "fanout run"),
        "Start 1 task?",
    );
    let log = guide.run(&project, "git log").ok();
    guide.shows(&log);
    assert!(server.requests().is_empty());

    guide.export(&mut project, "ANTHROPIC_API_KEY");
    let models = guide.run(&project, "fanout models").ok();
    models.says("cheap").says("strong");
    let request = ask_for_a_change(&mut guide, &project);
    assert!(server.requests()[0].mentions(&request));

    let status = guide.run(&project, "fanout status").ok();
    guide.shows(&status);
    let diff = guide.run(&project, "fanout show").ok();
    diff.says("+def greet(name, shout=False):");
    assert_eq!(landed(&project), ["changelog", "farewell", "shout"]);

    guide.run(&project, "fanout pr").ok().says("/pull/1");
    assert!(forge.body(1).contains("3 commits passed"));
    assert_eq!(
        project.git(&["-C", "../origin", "rev-parse", "greeting-options"]),
        project.git(&["rev-parse", "HEAD"])
    );
}

fn watch_the_demo(guide: &mut Guide, project: &Project) {
    let terminal = guide.run_in_terminal(project, "fanout demo");
    terminal.wait_for("Start 4 tasks?");
    terminal.keys(CTRL_Y).wait_for("✓ 1 landed");
    terminal.wait_for("✓ 4 landed");
    leave(terminal);
}

fn set_up(guide: &mut Guide, project: &Project) {
    guide.run(project, "git switch").ok();
    let init = guide.run(project, "fanout init").ok();
    guide.shows(&init);
    let doctor = guide.run(project, "fanout doctor").ok();
    doctor.says("fails with the sources");
    guide.run(project, "git add").ok();
    guide.run(project, "git commit").ok();
}

/// Gives the request that was typed.
fn ask_for_a_change(guide: &mut Guide, project: &Project) -> String {
    let terminal = guide.run_in_terminal(project, "fanout");
    let request = guide.text().trim().to_owned();
    terminal.wait_for(" tokens");
    terminal.keys(&request).keys(ENTER);
    terminal.wait_for("Start 2 tasks?");
    terminal.wait_for("Starts in");
    terminal.keys(CTRL_Y).wait_for("All of it has landed.");
    leave(terminal);
    request
}

/// Presses Ctrl+C twice, and answers the question that comes if the coordinator's turn has yet to end.
fn leave(mut terminal: Terminal) {
    terminal.keys(CTRL_C).keys(CTRL_C);
    let screen = terminal.wait_until("the shell, or a question", |screen, _| {
        !screen.alternate_screen() || text_of(screen).contains("keeping all work")
    });
    if screen.alternate_screen() {
        terminal.keys(ENTER);
    }
    assert_eq!(terminal.exit(), 0);
}
