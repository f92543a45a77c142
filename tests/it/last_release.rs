//! What version 0.2.0 really left on disk still opens, and its plan can be finished. See tests/formats/README.md.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::support::model_server::{ModelServer, Reply, Request};
use crate::support::project::{FANOUT, Project};
use crate::support::terminal::Terminal;

const FORMATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");
const MADE_IN: &str = "/tmp/fanout-sample";
const LANDED_BEFORE: [&str; 3] = ["greet", "parse", "flash"];

fn unpacked() -> Project {
    let project = Project::no_repository();
    let archive = format!("{FORMATS}/release-0.2.0.tar.gz");
    project.sh(&format!("tar -xmzf '{archive}' -C ..")).ok();

    let holders = project
        .sh(&format!("grep -rlF {MADE_IN} . ../home/.local"))
        .ok();
    for path in holders.stdout.lines() {
        let text = project.read(path);
        project.write(path, text.replace(MADE_IN, project.root.to_str().unwrap()));
    }
    project
}

/// Workers write only what was still missing when the engine was killed, or in a clone.
fn reply(request: &Request) -> Reply {
    let has_written = |path| request.results.iter().any(|result| result.contains(path));
    if request.model == "coordinator" {
        Reply::text("Noted.")
    } else if request.mentions("Write three verses") && !has_written("3.txt") {
        Reply::write("verses/3.txt", "third\n")
    } else if request.mentions("Name the colour") && !has_written("colour.txt") {
        Reply::write("colour.txt", "teal\n")
    } else {
        Reply::text("Done.")
    }
}

fn connect(project: &Project) -> ModelServer {
    let server = ModelServer::start(reply);
    let models = server.config("openai-chat", &["coordinator", "worker"]);
    project.user_config(&format!("push = true\n{models}"));
    project.write(project.notes.join("mended"), "");
    server
}

/// Whether `new` has all that `old` has. An object may have gained fields.
fn has_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, old)| has_all_of(&new[key], old))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => new == old,
    }
}

#[track_caller]
fn assert_finished(project: &Project) {
    project
        .fanout(&["approve", "flash", "--choice", "passed"])
        .ok();
    project.wait_for_no_engine();
    let status = project.status();
    assert_eq!(
        status.states(),
        "parse landed, where answered, flash landed, print landed, docs landed, colour landed, verses landed"
    );
    assert!(
        status.json()["warnings"].as_array().unwrap().is_empty(),
        "{status}"
    );

    let mut slices = project.slices("origin/main");
    assert_eq!(slices[..3], LANDED_BEFORE);
    slices[3..].sort();
    assert_eq!(slices[3..], ["colour", "docs", "print", "verses"]);
    assert!(project.noted("ran").is_empty(), "a finished task ran again");
    assert_eq!(project.read("docs.txt"), "print\n");
    assert_eq!(project.read("verses/1.txt"), "first\n");
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    let page = project.git(&["show", "origin/fanout/state:STATE.md"]);
    assert!(
        page.contains("8 of 8 tasks done") && page.contains("Use short lines"),
        "{page}"
    );
}

#[test]
fn its_plan_spend_work_and_logs_are_all_there() {
    let project = unpacked();
    let then = std::fs::read(format!("{FORMATS}/release-0.2.0-status.json")).unwrap();
    let mut then: Value = serde_json::from_slice(&then).unwrap();
    // That release left a blocked task's `next` empty.
    assert_eq!(then["tasks"][4]["state"], "blocked");
    then["tasks"][4]["next"] = "fanout retry print".into();
    let now = project.status().json();
    assert!(has_all_of(&now, &then), "then: {then}\nnow: {now}");

    assert_eq!(project.slices("main"), LANDED_BEFORE);
    assert_eq!(project.saved("verses/1.txt"), ["first\n"]);
    project
        .fanout(&["show", "print", "--diff"])
        .ok()
        .says("+print");
    project
        .fanout(&["show", "verses", "--log"])
        .ok()
        .says("verses/2.txt");
    project.fanout(&["log"]).ok().says("approve").says("stop");
    let handoff = project.fanout(&["handoff"]).ok();
    handoff
        .says("Goal: Fill the sample")
        .says("Use short lines");
}

#[test]
fn its_thread_is_shown_and_its_conversation_goes_on() {
    let project = unpacked();
    let server = connect(&project);
    project.fanout(&["ask", "Which mascot?"]).says("Noted.");
    let request = &server.requests_to("coordinator")[0];
    assert!(request.mentions("Add a greeting, and keep lines short"));
    assert!(request.body.to_string().contains("the mascot is a heron"));

    let terminal = Terminal::start(&project.command(FANOUT, &[]), 200, 80);
    terminal.wait_for("Add a greeting, and keep lines short");
}

#[test]
fn its_thread_goes_to_the_current_branch_whichever_is_named_first() {
    let project = unpacked();
    let server = connect(&project);
    let threads = || project.fanout(&["history", "--json"]).ok().json()["threads"].take();
    let before = threads();
    assert_eq!(before[0]["title"], "Add a greeting, and keep lines short");

    project
        .fanout(&["ask", "Hello", "--branch", "other"])
        .says("Noted.");
    assert!(!server.requests_to("coordinator")[0].mentions("Add a greeting, and keep"));
    assert_eq!(threads()[1], before[0]);
    project.fanout(&["ask", "Which mascot?"]).says("Noted.");
    assert!(server.requests_to("coordinator")[1].mentions("Add a greeting, and keep"));
}

#[test]
fn its_plan_is_finished_in_place_with_the_work_that_the_kill_left_unsaved() {
    let project = unpacked();
    let server = connect(&project);
    let resumed = project.fanout(&["resume", "--yes", "--json"]).exits(1);
    assert_eq!(resumed.task("verses")["state"], "landed", "{resumed}");
    assert_eq!(project.read("verses/2.txt"), "second\n");
    let first = &server.requests_to("worker")[0];
    assert!(
        first.step > 0,
        "the worker's conversation was not continued"
    );

    project.fanout(&["steer", "colour", "Teal"]).ok();
    project.wait_for("colour", "landed");
    project.fanout(&["retry", "print", "--checks"]).ok();
    project.wait_for("docs", "landed");
    assert_finished(&project);
}

#[test]
fn its_plan_is_finished_in_a_fresh_clone() {
    let first = unpacked();
    let clone = Project::cloned(&first.root.join("origin"));
    let server = connect(&clone);
    assert_eq!(
        clone.status().states(),
        "parse landed, where answered, flash pending_operator, print failed, docs blocked, colour needs_you, \
         verses queued"
    );

    clone.fanout(&["resume", "--yes"]).ok();
    assert!(server.requests_to("worker")[0].mentions("Use short lines"));
    assert_finished(&clone);
}

#[test]
fn its_running_engine_is_named_and_left_alone() {
    let project = unpacked();
    let folder = project.path.join(".git/fanout");
    let lock = File::create(folder.join("engine.lock")).unwrap();
    lock.lock().unwrap();
    let _ = std::fs::remove_file(folder.join("socket"));
    let socket = UnixListener::bind(folder.join("socket")).unwrap();
    let journal = || project.sh("cat .git/fanout/journal/*").ok().stdout;
    let before = journal();

    let client = project.spawn(&["resume", "--yes"]);
    let (mut engine, _) = socket.accept().unwrap();
    writeln!(engine, r#"{{"version":"0.2.0","pid":4321}}"#).unwrap();
    client
        .wait()
        .exits(2)
        .says("the running engine is 0.2.0")
        .says("`kill 4321` saves its work and ends it; then run `fanout resume`.");
    let mut told = String::new();
    engine.read_to_string(&mut told).unwrap();
    assert_eq!((told.as_str(), journal()), ("", before));
}
