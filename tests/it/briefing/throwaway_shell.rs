//! The coordinator's and explorers' `shell`: where it runs, what it can reach, and who must allow it.

use std::net::TcpListener;

use serde_json::json;

use super::coordinated;
use crate::support::model_server::Reply;
use crate::support::project::{FANOUT, wait_until};
use crate::support::scene::{CHAT, Scene, shell, steps};
use crate::support::skip::skipped_without;
use crate::support::terminal::{CTRL_Y, ENTER, ESC, Terminal};

const NOTE: &str = "echo ran >> $NOTES/ran";
const UNCONFINED: &str = "[sandbox]\nmode = 'off'";

/// The kernel is asked through another program, so that a fault in fanout's own detection skips nothing.
fn can_be_contained(scene: &Scene) -> bool {
    let probe = "python3 -c 'import ctypes; exit(ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) < 2)'";
    let can = scene
        .sh(&format!("unshare -rn true && {probe} && echo yes"))
        .text()
        .contains("yes");
    if !can {
        skipped_without("a network namespace");
    }
    can
}

fn results(scene: &Scene, model: &str) -> Vec<String> {
    scene.server.requests_to(model).pop().unwrap().results
}

/// The id of the one request that is pending, once there is one.
fn pending(scene: &Scene) -> String {
    wait_until("a request", || {
        scene.status().json()["requests"][0].is_object()
    });
    scene.status().request("permission")
}

#[test]
fn commands_run_set_up_in_a_throwaway_worktree_with_a_loopback_of_their_own() {
    let users_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = users_server.local_addr().unwrap().port();
    let connect = |port: &str| {
        format!(
            "python3 -c \"import socket as s; own = s.create_server(('127.0.0.1', 0)); s.create_connection(('127.0.0.1', {port}))\""
        )
    };
    let scene = coordinated(
        CHAT,
        vec![
            shell("git log -1 --format=%s | head -1"),
            shell(
                "wc -l < $NOTES/setups; cat a.txt made; echo changed > a.txt; git commit -qam Thrown; git log -1 --format=%s",
            ),
            shell("echo changed > $CHECKOUT/a.txt"),
            shell(&connect("own.getsockname()[1]")),
            shell(&connect(&port.to_string())),
            shell("echo \"[$OPENAI_API_KEY] $MY_TOKEN\""),
            Reply::text("Seen"),
            shell("cat a.txt"),
        ],
    );
    let checkout = scene.path.display().to_string();
    let scene = scene
        .env("CHECKOUT", &checkout)
        .env("OPENAI_API_KEY", "a-provider-key")
        .env("MY_TOKEN", "hunter2hunter2")
        .file(
            "fanout.toml",
            "setup = 'echo >> $NOTES/setups; echo by setup > made'\n",
        )
        .file(".gitignore", "made\n")
        .file("a.txt", "committed\n");
    if !can_be_contained(&scene) {
        return;
    }
    scene.git(&["commit", "-q", "--allow-empty", "-m", "The last commit"]);
    scene.write("a.txt", "the user's edit\n");
    scene.ask("Look").ok();
    scene.ask("Again").ok();

    let results = results(&scene, "coordinator");
    assert_eq!(results[0], "The last commit\n[exit 0]");
    assert_eq!(results[1], "1\ncommitted\nby setup\nThrown\n[exit 0]");
    assert!(!results[2].ends_with("[exit 0]"), "{}", results[2]);
    assert_eq!(results[3], "[exit 0]");
    assert!(results[4].contains("Connection refused"), "{}", results[4]);
    assert_eq!(
        results[5..],
        ["[] [redacted]\n[exit 0]", "committed\n[exit 0]"]
    );
    assert_eq!(scene.read("a.txt"), "the user's edit\n");
    assert_eq!(
        scene.git(&["log", "--all", "--grep=Thrown", "--oneline"]),
        ""
    );
}

#[test]
fn nothing_runs_before_a_yes_and_one_yes_serves_the_repository() {
    let replies = vec![
        shell(NOTE),
        Reply::text("No"),
        shell(NOTE),
        Reply::text("Yes"),
        shell(NOTE),
    ];
    let scene =
        coordinated(CHAT, replies).file("fanout.toml", "setup = 'echo ran >> $NOTES/setup'\n");
    if !can_be_contained(&scene) {
        return;
    }
    scene
        .fanout(&["ask", "Look"])
        .ok()
        .says("There is no terminal to ask on");
    assert!(results(&scene, "coordinator")[0].contains("has not allowed"));
    assert!(scene.noted("ran").is_empty() && scene.noted("setup").is_empty());

    let mut terminal = Terminal::start(&scene.command(FANOUT, &["ask", "Look"]), 120, 36);
    let screen = terminal.wait_for("Ctrl+Y allows it");
    assert!(
        screen.contains(NOTE) && screen.contains("$NOTES/setup"),
        "{screen}"
    );
    terminal.keys(&format!("y{ENTER}{CTRL_Y}"));
    assert_eq!(terminal.exit(), 0);
    scene.fanout(&["ask", "Look"]).ok();
    assert_eq!(scene.noted("ran").len(), 2);
}

#[test]
fn where_it_can_not_be_confined_each_command_asks_whatever_yes_says() {
    let second = "echo second >> $NOTES/ran";
    let scene = coordinated(CHAT, vec![shell(NOTE), shell(second), Reply::text("Seen")])
        .settings(UNCONFINED);
    scene.fanout(&["ask", "Look", "--yes", "--detach"]).ok();
    let first = pending(&scene);
    scene
        .fanout(&["status"])
        .says(NOTE)
        .says("each command asks");
    assert!(scene.noted("ran").is_empty());
    scene.ok(&["approve", &first]);
    scene.ok(&["reject", &pending(&scene)]);
    scene
        .server
        .wait_for(1, |request| request.last().contains("has not allowed"));
    assert_eq!(scene.noted("ran"), ["ran"]);
}

#[test]
fn the_inbox_answers_the_coordinator_and_its_request_ends_with_its_turn() {
    let scene = coordinated(
        CHAT,
        vec![shell(NOTE), shell("echo second"), shell("echo third")],
    )
    .settings(UNCONFINED);
    let terminal = Terminal::start(&scene.command(FANOUT, &[]), 120, 36);
    terminal.wait_for(" tokens");
    terminal
        .keys(&format!("Look{ENTER}"))
        .wait_for("waits for your yes");
    terminal
        .keys("\x0f")
        .wait_for("The coordinator asks to run");
    terminal.keys("1").wait_for("echo second");
    assert_eq!(scene.noted("ran"), ["ran"]);

    terminal.keys(ESC).wait_gone("Needs you");
    terminal.keys(ESC).wait_for("Interrupted.");
    assert_eq!(scene.status().json()["requests"], json!([]));
}

#[test]
fn a_request_of_the_coordinators_does_not_outlive_its_engine() {
    let scene = coordinated(CHAT, vec![shell(NOTE)]).settings(UNCONFINED);
    scene.fanout(&["ask", "Look", "--detach"]).ok();
    pending(&scene);
    scene.kill_engine();
    assert_eq!(scene.status().json()["requests"], json!([]));
    assert!(scene.noted("ran").is_empty());
}

#[test]
fn an_explorer_runs_commands_once_approved_and_a_quick_one_goes_on_without() {
    let coordinator = steps([Reply::call(
        "quick_task",
        json!({"goal": "Who?", "items": ["a"]}),
    )]);
    let explorer = steps([shell("git blame -p a.txt | grep '^author '")]);
    let scene = Scene::new(
        CHAT,
        &["explorer", "coordinator"],
        move |request| match request.model.as_str() {
            "coordinator" => coordinator(request),
            _ => explorer(request),
        },
    )
    .file("a.txt", "a\n");
    if !can_be_contained(&scene) {
        return;
    }
    scene
        .fanout(&["ask", "Who wrote it?", "--json"])
        .ok()
        .expect(&["answered"]);
    assert!(results(&scene, "explorer")[0].contains("has not allowed"));

    scene
        .run("[[task]]\nid = 'who'\nkind = 'explore'\ngoal = 'Who wrote it?'\n")
        .expect(&["answered"]);
    assert_eq!(results(&scene, "explorer"), ["author Test User\n[exit 0]"]);
}
