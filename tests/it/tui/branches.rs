//! A thread for each branch.

use serde_json::json;

use super::open;
use crate::support::model_server::{Hold, Reply, Request};
use crate::support::project::{FANOUT, Project, checked, task};
use crate::support::scene::{CHAT, Scene, read};
use crate::support::terminal::{CTRL_Y, ENTER, ESC, TAB, Terminal};

const CTRL_R: &str = "\x12";
const CTRL_S: &str = "\x13";

/// "Add NAME" becomes a task `add`, on any branch, whose worker writes NAME.txt.
fn reply(request: &Request) -> Reply {
    let last = request.last().lines().next_back().unwrap_or_default();
    if request.model == "worker" {
        let name = ["login", "search"]
            .into_iter()
            .find(|it| request.mentions(it));
        return match request.step {
            0 => Reply::write(&format!("{}.txt", name.unwrap()), "done\n"),
            _ => Reply::text("Wrote it."),
        };
    }
    if let Some(name) = last.strip_prefix("Add ") {
        let task = json!({"id": "add", "goal": format!("Write {name}"), "write": format!("{name}.txt"), "verify": "true"});
        Reply::call(
            "propose_tasks",
            json!({"goal": format!("The {name} feature"), "tasks": [task]}),
        )
    } else if let Some(path) = last.strip_prefix("Read ") {
        read(path)
    } else if request.last().contains("Landing notes") {
        Reply::text("It is in.")
    } else {
        Reply::text(format!("Heard: {last}"))
    }
}

fn scene(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Scene {
    Scene::new(CHAT, &["coordinator", "worker"], script)
        .settings("[approval]\ncountdown_secs = 600")
}

fn go_to(terminal: &Terminal, branch: &str) {
    terminal
        .keys(&format!("/branch {branch}{ENTER}"))
        .wait_for(&format!("repo · {branch}"));
}

#[test]
fn two_features_go_side_by_side_each_with_its_own_thread_plan_and_spend() {
    let hold = Hold::default();
    let held = hold.clone();
    let scene = scene(move |request| match request.last().ends_with("Add login") {
        true => reply(request).held(&held),
        false => reply(request),
    });
    let main = scene.git(&["rev-parse", "main"]);
    let terminal = open(&scene);
    go_to(&terminal, "login");
    terminal.keys("Add login\r").wait_for("thinking");

    // The second thread does not wait for the first.
    terminal
        .keys(CTRL_S)
        .wait_for("2 Another branch, or a new one");
    terminal.wait_for("1 main");
    terminal
        .keys("2search\r")
        .wait_for("search will be made from");
    let screen = terminal.keys("Add search\r").wait_for("Start 1 task?");
    assert!(
        screen.contains("● login") && !screen.contains("Add login"),
        "{screen}"
    );
    terminal.keys(CTRL_Y).wait_for("It is in.");

    let bells = terminal.requests().bells;
    hold.release();
    let screen = terminal.wait_for("! login");
    assert!(!screen.contains("Start 1 task?"), "{screen}");
    assert_eq!(terminal.requests().bells, bells + 1);
    terminal.keys(CTRL_S).wait_for("login  ! 1 needs you");
    let screen = terminal.keys(ENTER).wait_for("Start 1 task?");
    assert!(
        screen.contains("Add login") && !screen.contains("Add search"),
        "{screen}"
    );
    terminal.keys(CTRL_Y).wait_for("It is in.");

    assert_eq!(scene.git(&["show", "login:login.txt"]), "done");
    assert_eq!(
        scene.git(&["diff", "--name-only", "main", "search"]),
        "search.txt"
    );
    assert_eq!(scene.git(&["rev-parse", "HEAD"]), main);
    assert_eq!(scene.git(&["status", "--porcelain", "--branch"]), "## main");
    for request in scene.server.requests_to("coordinator") {
        assert!(
            request.mentions("login") != request.mentions("search"),
            "{:?}",
            request.said
        );
    }

    // The other branch's batch has cleared this one's from `status`, and its thread still has it.
    go_to(&terminal, "search");
    terminal.wait_for("✓ 1 landed");
    terminal.keys(TAB).keys("d").wait_for("search.txt");
    terminal
        .keys(ESC)
        .keys(CTRL_R)
        .wait_for("login  The login feature");
    terminal.wait_for("search  The search feature");
    terminal
        .keys(ESC)
        .keys(ESC)
        .keys("/history 1\r")
        .wait_for("Thread 1, on login");
}

#[test]
fn a_coordinator_reads_its_own_branch_and_not_the_checkout() {
    let scene = scene(reply);
    scene
        .fanout(&["ask", "Add login", "--yes", "--branch", "login"])
        .ok();
    let read_on = |branch| {
        scene
            .fanout(&["ask", "Read login.txt", "--branch", branch])
            .ok()
    };
    read_on("login").says("Heard: 1 done");
    read_on("main").says("does not exist");
}

#[test]
fn the_thread_follows_the_checkout_until_a_branch_is_chosen() {
    let scene = scene(reply);
    let terminal = open(&scene);
    terminal.keys("One\r").wait_for("Heard: One");
    scene.git(&["switch", "-qc", "other"]);
    let screen = terminal.keys("Two\r").wait_for("Heard: Two");
    assert!(
        screen.contains("repo · other") && !screen.contains("One"),
        "{screen}"
    );

    go_to(&terminal, "main");
    terminal.keys("/stop\r").wait_for("STOPPED");
    let screen = terminal.keys("Three\r").wait_for("Heard: Three");
    assert!(
        screen.contains("Heard: One") && !screen.contains("Two"),
        "{screen}"
    );
    assert!(scene.server.requests().pop().unwrap().mentions("One"));
}

#[test]
fn a_bad_name_changes_nothing_and_a_detached_head_has_a_thread() {
    let scene = scene(reply);
    scene.git(&["switch", "-q", "--detach"]);
    let terminal = Terminal::start(&scene.command(FANOUT, &[]), 80, 24);
    terminal.wait_for("· HEAD");
    terminal.keys("/branch a..b\r").wait_for("✗");
    let screen = terminal.keys("Why?\r").wait_for("Heard: Why?");
    assert!(screen.contains("· HEAD"), "{screen}");
}

#[test]
fn two_asks_at_once_each_wait_for_and_report_their_own_branch() {
    let hold = Hold::default();
    let held = hold.clone();
    let scene =
        scene(
            move |request| match request.model == "worker" && request.mentions("login") {
                true => reply(request).held(&held),
                false => reply(request),
            },
        );
    let slow = scene.spawn(&["ask", "Add login", "--yes", "--json", "--branch", "login"]);
    scene
        .server
        .wait_for(1, |request| request.model == "worker");
    let quick = scene
        .fanout(&["ask", "Add search", "--yes", "--json", "--branch", "search"])
        .ok();
    hold.release();
    let slow = slow.wait().ok();

    let mut input = 0;
    for (ran, branch) in [(quick, "search"), (slow, "login")] {
        assert_eq!(ran.states(), "add landed");
        assert_eq!(ran.task("add")["branch"], branch);
        input += ran.json()["usage"]["input"].as_u64().unwrap();
    }
    assert_eq!(input, scene.server.billed().input);
}

#[test]
fn history_finds_batches_and_threads_newest_first() {
    let scene = scene(reply);
    scene.fanout(&["history"]).ok().says("No batch or thread");
    scene
        .fanout(&["ask", "Add login", "--yes", "--branch", "login"])
        .ok();
    scene.ask("Add search").ok();
    scene.fanout(&["ask", "--new", "Why?"]).ok();

    let history = scene.fanout(&["history", "--json"]).ok().json();
    let column = |list: &str, key: &str| -> Vec<_> {
        let all = history[list].as_array().unwrap().iter();
        all.map(|it| it[key].as_str().unwrap()).collect()
    };
    assert_eq!(column("batches", "branch"), ["main", "login"]);
    assert_eq!(
        column("batches", "goal"),
        ["The search feature", "The login feature"]
    );
    assert_eq!(
        column("threads", "title"),
        ["Why?", "Add search", "Add login"]
    );
    let login = &history["batches"][1];
    assert_eq!(
        login["tasks"][0]["commit"],
        scene.git(&["rev-parse", "login"])
    );
    assert!(login["usage"]["cost_usd"].as_f64().unwrap() > 0.0);

    let found = scene
        .fanout(&["history", "LOGIN"])
        .ok()
        .says("landed")
        .stdout;
    assert!(!found.contains("search"), "{found}");
    scene
        .fanout(&["history", "--thread", "2"])
        .ok()
        .says("you:\n  Add search");
    scene
        .fanout(&["history", "--thread", "9"])
        .exits(2)
        .says("no thread 9");
}

#[test]
fn what_to_type_next_names_the_branch_if_a_newer_task_elsewhere_has_the_same_id() {
    let project = Project::new();
    for (branch, file) in [("it's-first", "a.txt"), ("second", "b.txt")] {
        let work = task("a", file, &format!("touch {file}"));
        let plan = checked("test -e $NOTES/mended", &[work]);
        let args = ["run", project.plan(&plan), "--yes", "--branch", branch];
        project.fanout(&args).exits(1);
    }
    let next = |name: &str| {
        let shown = project.fanout(&["show", name]).stdout;
        let mut lines = shown.lines().filter_map(|it| it.strip_prefix("  next "));
        lines.next().unwrap().trim().to_owned()
    };
    assert!(next("a").ends_with(" a"), "{}", next("a"));

    project.write(project.notes.join("mended"), "");
    project.sh(&next("a@:it's-first")).ok();
    assert_eq!(project.slices("it's-first"), ["a"]);
    assert!(project.slices("second").is_empty());
}
