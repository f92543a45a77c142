//! A day's work, from two requests to two pull requests.

use serde_json::json;

use super::open;
use crate::support::forge::Forge;
use crate::support::model_server::{Reply, Request};
use crate::support::project::FANOUT;
use crate::support::scene::{CHAT, Scene};
use crate::support::terminal::{CTRL_Y, ENTER, TAB, Terminal};

const CI: &str =
    "! test -e search.txt || grep -q index search.txt || { echo 'search has no index'; false; }";

fn coordinator(request: &Request) -> Reply {
    let last = request.last().lines().next_back().unwrap_or_default();
    let Some(name) = last.strip_prefix("Add ") else {
        return Reply::text("It is in.");
    };
    let task = json!({
        "id": name, "title": format!("Add {name}"), "goal": format!("Write {name}.txt"),
        "write": format!("{name}.txt"), "verify": "true",
    });
    Reply::call("propose_tasks", json!({"tasks": [task]}))
}

fn worker(request: &Request) -> Reply {
    match request.last() {
        last if last.contains("A review") => Reply::write("login.txt", "NAME\nPASSWORD\nBUTTON\n"),
        last if last.contains("search has no index") => Reply::write("search.txt", "box\nindex\n"),
        _ if request.step > 0 => Reply::text("It does what was asked."),
        _ if request.mentions("Write login.txt") => {
            Reply::write("login.txt", "name\npassword\nbutton\n")
        }
        _ => Reply::write("search.txt", "box\n"),
    }
}

fn request_on_new_branch(terminal: &Terminal, name: &str) {
    terminal
        .keys(&format!("/branch {name}{ENTER}"))
        .wait_for(&format!("repo · {name}"));
    terminal
        .keys(&format!("Add {name}{ENTER}"))
        .wait_for("Start 1 task?");
    terminal.keys(CTRL_Y).wait_gone("Start 1 task?");
}

#[test]
fn two_features_reach_their_pull_requests_through_a_review_and_a_red_ci() {
    let script = |request: &Request| match request.model.as_str() {
        "coordinator" => coordinator(request),
        _ => worker(request),
    };
    let scene = Scene::new(CHAT, &["coordinator", "worker"], script)
        .settings("[approval]\ncountdown_secs = 600");
    let forge = Forge::github(&scene);
    forge.ci(CI);

    let terminal = open(&scene);
    request_on_new_branch(&terminal, "search");
    terminal.wait_for("It is in.");
    // A batch takes the config as it stands, so only this one waits for a review.
    let config = scene.read(scene.home.join(".config/fanout/config.toml"));
    scene.user_config(&format!("hold = true\n{config}"));
    request_on_new_branch(&terminal, "login");
    scene.wait_for("login", "needs_you");

    terminal.keys(TAB).keys("d").wait_for("1 + name");
    terminal.keys("]");
    for line in 1..=3 {
        terminal
            .keys("jc")
            .wait_for(&format!("Comment on login.txt:{line}"));
        terminal.keys(&format!("Shout line {line}{ENTER}"));
    }
    terminal.wait_for("3 comments, not sent");
    terminal.keys("S").wait_for("3 + BUTTON");
    assert_eq!(scene.wait_for("login", "needs_you")["attempts"], 2);
    terminal.wait_for("1 land");
    terminal.keys("1");
    assert_eq!(scene.wait_for("login", "landed")["attempts"], 2);

    scene.user_config(&config);
    let follow = |branch| {
        let command = scene.command(FANOUT, &["pr", "--follow", "--branch", branch]);
        Terminal::start(&command, 100, 40)
    };
    let mut login = follow("login");
    login.wait_for("CI has passed");
    assert_eq!(login.exit(), 0);
    let mut search = follow("search");
    search.wait_for("Fix the failing CI / test");
    search.keys(CTRL_Y).wait_for("CI has passed");
    assert_eq!(search.exit(), 0);

    let pulls = forge.pulls();
    let titles: Vec<_> = pulls.iter().map(|pull| &pull["title"]).collect();
    assert_eq!(titles, ["Add login", "Add search"]);
    let pushed = |file| scene.git(&["-C", "../origin", "show", file]);
    assert_eq!(pushed("login:login.txt"), "NAME\nPASSWORD\nBUTTON");
    assert_eq!(pushed("search:search.txt"), "box\nindex");
    assert!(!forge.body(1).contains("search") && !forge.body(2).contains("login"));
    assert_eq!(
        scene
            .git(&["status", "--porcelain", "--branch"])
            .lines()
            .count(),
        1
    );
    assert_eq!(scene.git(&["branch", "--show-current"]), "main");
}
