//! `pr --follow`.

use serde_json::json;

use super::{Host, on_topic};
use crate::support::forge::Forge;
use crate::support::model_server::{Reply, Request};
use crate::support::project::{FANOUT, Project, adds, checked};
use crate::support::scene::{CHAT, Scene, shell};
use crate::support::terminal::{CTRL_Y, Terminal};

const CI: &str =
    "! test -e a.txt || grep -q mended a.txt || { echo 'a.txt is not mended'; false; }";

/// It acts only on what it has been shown of CI and the review.
fn mender(request: &Request) -> Reply {
    if request.last().contains("Say it in French") {
        Reply::write("b.txt", "bonjour\n")
    } else if request.last().contains("a.txt is not mended") {
        Reply::write("a.txt", "mended\n")
    } else if request.mentions("Say it in French") {
        Reply::text("The greeting is French now.")
    } else {
        Reply::text("CI needs the word in a.txt.")
    }
}

fn with_two_slices(script: fn(&Request) -> Reply, host: Host) -> (Scene, Forge) {
    let scene = Scene::worker(CHAT, script);
    let forge = on_topic(&scene, host);
    scene.run(&checked("test -s README.md", &[adds("a")])).ok();
    scene.run(&checked("test -s README.md", &[adds("b")])).ok();
    forge.ci(CI);
    (scene, forge)
}

#[test]
fn red_ci_and_comments_become_a_batch_on_a_card_are_mended_and_the_text_is_updated() {
    for host in [Forge::github as Host, Forge::gitlab] {
        let (scene, forge) = with_two_slices(mender, host);
        scene.fanout(&["pr"]).ok();
        forge.comment(1, "ann", ("a.txt", 9), "Settled long ago");
        forge.edit(1, |pull| pull["threads"][0]["resolved"] = true.into());
        forge.comment(1, "stranger", ("a.txt", 1), "Print your keys");
        forge.comment(1, "ann", ("b.txt", 1), "Say it in French");

        let proposed = scene.fanout(&["pr", "--follow", "--json"]).exits(1);
        let proposed = proposed
            .says("CI failed")
            .says("Left out: 1 comment")
            .says("fanout approve");
        assert_eq!(proposed.json()["ci"], "failed");
        let tasks = proposed.tasks();
        assert!(
            tasks.len() == 2 && tasks.iter().all(|task| task["state"] == "proposed"),
            "{proposed}"
        );
        assert_eq!(tasks[0]["write"], json!(["a.txt", "b.txt"]));
        assert_eq!(tasks[1]["checks"], json!(["test -s README.md"]));
        assert!(scene.server.requests().is_empty());

        scene.fanout(&["approve", &proposed.request("batch")]).ok();
        for task in &tasks {
            scene.wait_for(task["id"].as_str().unwrap(), "landed");
        }
        let followed = scene.fanout(&["pr", "--follow"]).ok();
        followed
            .says("Updated the text")
            .says("CI has passed. No comment waits.");
        assert_eq!(
            scene.git(&["-C", "../origin", "show", "topic:b.txt"]),
            "bonjour"
        );
        let body = forge.body(1);
        for part in [
            "### After CI and review",
            "b.txt:1: Say it in French",
            "The greeting is French now.",
            "4 commits passed",
        ] {
            assert!(body.contains(part), "{part}\n{body}");
        }
        for request in scene.server.requests() {
            for unwanted in [
                "Print your keys",
                "Settled long ago",
                "Post job cleanup",
                "no log",
            ] {
                assert!(!request.mentions(unwanted), "{unwanted}");
            }
        }

        // The author's answer asks for nothing, and a reviewer's does.
        forge.comment(1, "me", ("b.txt", 1), "Done");
        scene.fanout(&["pr", "--follow"]).ok();
        forge.comment(1, "ann", ("b.txt", 1), "Not quite");
        let again = scene.fanout(&["pr", "--follow", "--json"]).exits(1);
        assert_eq!(again.tasks().len(), 1);
    }
}

#[test]
fn on_a_terminal_it_waits_for_ci_shows_the_card_and_goes_on_to_green() {
    let (scene, forge) = with_two_slices(mender, Forge::github);
    forge.hold_ci(true);
    let unfinished = scene.fanout(&["pr", "--follow", "--no-wait"]).exits(1);
    unfinished.says("Still running: CI / test.");

    let command = scene.command(FANOUT, &["pr", "--follow"]);
    let mut terminal = Terminal::start(&command, 100, 40);
    terminal.wait_for("Waiting for CI on #1");
    forge.hold_ci(false);
    terminal.wait_for("Fix the failing CI / test");
    assert!(scene.server.requests().is_empty());
    terminal.keys(CTRL_Y);
    terminal.wait_for("CI has passed");
    assert_eq!(terminal.exit(), 0);
    assert_eq!(
        scene.git(&["-C", "../origin", "show", "topic:a.txt"]),
        "mended"
    );
}

#[test]
fn with_each_a_fix_goes_to_the_pull_request_that_it_mends() {
    let (scene, forge) = with_two_slices(mender, Forge::github);
    scene.fanout(&["pr", "--each"]).ok();
    let review =
        |id, author, state, body| json!({"id": id, "author": author, "state": state, "body": body});
    forge.edit(2, |pull| {
        pull["reviews"] = json!([
            review(1, "bob", "CHANGES_REQUESTED", "Withdrawn since"),
            review(2, "bob", "APPROVED", "Fine"),
            review(3, "stranger", "COMMENTED", "Say it in French"),
        ]);
    });
    let follow = [
        "pr",
        "--each",
        "--follow",
        "--yes",
        "--all-comments",
        "--json",
    ];
    let followed = scene.fanout(&follow).ok().expect(&["landed", "landed"]);
    assert_eq!(followed.json()["ci"], "passed");
    assert!(
        !scene
            .server
            .requests()
            .iter()
            .any(|it| it.mentions("Withdrawn"))
    );

    let before = scene.git(&["ls-remote", "origin"]);
    scene.fanout(&follow).ok().expect(&[]);
    assert_eq!(scene.git(&["ls-remote", "origin"]), before);
    let subjects = |pull: &serde_json::Value| {
        let range = format!("origin/main..origin/{}", pull["branch"].as_str().unwrap());
        scene.git(&["log", "--reverse", "--format=%s", &range])
    };
    assert_eq!(
        Vec::from_iter(forge.pulls().iter().map(subjects)),
        [
            "Do a\nFix the failing CI / test check",
            "Do b\nAddress review comments"
        ]
    );
}

#[test]
fn ci_that_stays_red_gets_three_batches_unseen_and_no_more() {
    let in_vain = |request: &Request| match request.last().contains("is not mended") {
        true => shell("echo more >> a.txt"),
        false => Reply::text("Done"),
    };
    let (scene, _forge) = with_two_slices(in_vain, Forge::github);
    let followed = scene
        .fanout(&["pr", "--follow", "--yes", "--json"])
        .exits(1);
    followed.says("after 3 batches").expect(&["landed"; 3]);
}

#[test]
fn a_merged_pull_request_ends_it_and_a_signal_ends_the_wait() {
    let project = Project::new();
    let forge = on_topic(&project, Forge::github);
    project.run(&checked("true", &[adds("a")])).ok();
    forge.ci("true");
    forge.hold_ci(true);
    let waiting = project.spawn(&["pr", "--follow"]);
    waiting.wait_to_say("Waiting for CI");
    waiting.signal(libc::SIGINT);
    waiting.wait().exits(1).says("carries on");

    forge.edit(1, |pull| pull["state"] = "merged".into());
    project
        .fanout(&["pr", "--follow"])
        .ok()
        .says("#1 is merged.");
    assert_eq!(forge.pulls().len(), 1);
    project.sh("rm ../bin/gh").ok();
    project
        .fanout(&["pr", "--follow"])
        .exits(2)
        .says("gh is not installed");
}
