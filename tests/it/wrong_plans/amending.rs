//! Changing a task, which keeps its work.

use serde_json::json;

use super::{for_worker, trailers, with_worker};
use crate::support::mcp::Mcp;
use crate::support::model_server::{Hold, Reply};
use crate::support::project::{Project, adds, checked, latch, task};
use crate::support::scene::{CHAT, Scene, TASK, steps};

/// Does the first half and gives up, unless that is there already.
const HALVES: &str = "if [ -e a.txt ]; then cp $FANOUT_PACKET $NOTES/packet; echo second > b.txt
    else echo first > a.txt; echo 'FANOUT_GIVE_UP: It needs b.txt.'; fi";

fn half_done() -> Project {
    let project = with_worker(HALVES, "");
    let plan =
        for_worker("a", &["a.txt"], "test -s b.txt") + &adds("c") + "after = 'a'\nverify = 'true'";
    assert_eq!(project.run(&plan).exits(1).states(), "a failed, c blocked");
    project
}

#[test]
fn a_task_that_gave_up_goes_on_from_its_work_and_frees_its_dependant() {
    let project = half_done();
    let flags = [
        "--write",
        "a.txt",
        "--write",
        "b.txt",
        "--goal",
        "Do both halves",
    ];
    project.fanout(&[&["amend", "a"], &flags[..]].concat()).ok();
    project.wait_for("c", "landed");
    assert_eq!(
        project.read("a.txt") + &project.read("b.txt"),
        "first\nsecond\n"
    );
    let packet = project.noted("packet").join("\n");
    assert!(
        packet.contains("The goal is now: Do both halves"),
        "{packet}"
    );
    project
        .fanout(&["log"])
        .ok()
        .says(r#"write = ["a.txt","b.txt"]"#);

    // It is still the task that its plan names.
    project.fanout(&["run", "../plan.toml", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["a", "c"]);
}

#[test]
fn a_wrong_check_or_scope_is_mended_with_no_second_run_of_the_work() {
    for (verify, run, flags) in [
        ("false", "", &["--verify", "test -s a.txt"][..]),
        (
            "true",
            "touch b.txt",
            &["--write", "a.txt", "--write", "b.txt"],
        ),
    ] {
        let project = Project::new();
        let work = format!("echo run >> $NOTES/work; echo a > a.txt; {run}");
        let plan = task("a", "a.txt", &work) + &format!("verify = '{verify}'");
        project.run(&plan).exits(1);
        project.fanout(&[&["amend", "a"], flags].concat()).ok();
        project.wait_for("a", "landed");
        assert_eq!(project.noted("work").len(), 1);
        assert_ne!(trailers(&project, "Fanout-Check"), "false");
    }
}

#[test]
fn a_worker_at_work_hears_of_the_change_in_the_same_conversation() {
    let hold = Hold::default();
    let held = Reply::text("Thinking").held(&hold);
    let scene = Scene::worker(CHAT, move |request| match request.results.len() {
        0 => Reply::write("src/a", "ok"),
        1 if request.mentions("Your task has changed") => Reply::write("docs/a", "ok"),
        1 => held.clone(),
        _ => Reply::text("Done"),
    });
    let running = scene.start(TASK);
    scene
        .server
        .wait_for(1, |request| request.results.len() == 1);
    scene.ok(&["amend", "a", "--write", "src/", "--write", "docs/"]);
    assert_eq!(running.wait().ok().task("a")["attempts"], 1);
    hold.release();
    assert_eq!(scene.git(&["ls-files"]), "README.md\ndocs/a\nsrc/a");
}

#[test]
fn a_new_order_holds_even_for_a_task_that_has_begun_and_shares_the_later_ones_scope() {
    let project = Project::new();
    let early =
        task("early", "src/", "mkdir -p src; touch src/early") + "verify = 'test -e src/late'\n";
    let late = format!("{}; mkdir -p src; touch src/late", latch("late"));
    let plan = early + &task("late", "src/", &late) + "verify = 'true'";
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("late");
    project.fanout(&["amend", "early", "--after", "late"]).ok();
    assert_eq!(project.status().states(), "early queued, late working");
    project
        .fanout(&["amend", "late", "--after", "early"])
        .exits(2)
        .says("would wait for it in turn");
    project.release("late");
    running.wait().ok();
    assert_eq!(project.slices("main"), ["late", "early"]);
}

#[test]
fn a_blocked_task_shows_its_ways_on_and_each_is_a_command() {
    let project = half_done();
    let blocked = project.status().task("c");
    assert_eq!(blocked["next"], "fanout retry a");
    assert_eq!(
        blocked["other_ways"],
        json!(["fanout amend --after= c", "fanout cancel c"])
    );
    project
        .fanout(&["status"])
        .ok()
        .says("or: fanout amend --after= c");
    project.sh("fanout amend --after= c").ok();
    project.wait_for("c", "landed");
}

#[test]
fn a_bad_amendment_is_refused_and_changes_nothing() {
    let project = half_done();
    let before = project.status().stdout;
    for (flags, cause) in [
        (&["--write", "../x"][..], "leaves the repository"),
        (&["--write", ""], "no write scope"),
        (&["--goal", " "], "empty goal"),
        (&["--after", "nobody"], "no task"),
        (&["--after", "a"], "cycle"),
        (&["--write", "a.txt"], "like that already"),
        (&[], "no terminal"),
    ] {
        let args = [&["amend", "a"], flags].concat();
        project.fanout(&args).exits(2).says(cause);
    }
    assert_eq!(project.status().stdout, before);

    project.run(&checked("true", &[adds("done")])).ok();
    let landed = project.fanout(&["amend", "done", "--goal", "More"]);
    landed.exits(2).says("has landed");
}

#[test]
fn with_no_flag_the_packet_opens_in_the_editor_and_a_refused_edit_is_given_back() {
    let mut project = half_done();
    project.env.insert("EDITOR".into(), "edit".into());
    let edit = |script: &str| {
        project.script(project.root.join("bin/edit"), script);
        project.fanout(&["amend", "a"])
    };
    edit("true").ok().says("Nothing was changed");
    edit("echo 'gaol = \"my words\"' >> $1")
        .exits(2)
        .says("my words");
    edit("sed -i 's/^id = .*/id = \"z\"/' $1")
        .exits(2)
        .says("`id` can't be amended");
    edit(r#"sed -i 's/"a.txt"/"a.txt", "b.txt"/; s/$/\r/' $1"#).ok();
    project.wait_for("c", "landed");
}

#[test]
fn a_supervisor_changes_a_goal_at_once_but_a_scope_or_a_check_only_on_a_card() {
    let project = half_done();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    for change in [
        json!({"id": "a", "verify": ["true"]}),
        json!({"id": "a", "write": ["."]}),
    ] {
        let reply = mcp.call("amend_task", change);
        assert_eq!(reply["state"], "proposed", "{reply}");
        assert_eq!(
            mcp.call("approve_task", json!({"id": reply["request"]}))["approved"],
            false
        );
        project
            .fanout(&["reject", reply["request"].as_str().unwrap()])
            .ok();
        let task = project.status().task("a");
        assert_eq!(
            (&task["state"], &task["write"], &task["checks"]),
            (
                &json!("failed"),
                &json!(["a.txt"]),
                &json!(["test -s b.txt"])
            )
        );
    }

    let reply = mcp.call("amend_task", json!({"id": "a", "goal": "Try again"}));
    assert!(reply["request"].is_null(), "{reply}");
    assert_eq!(mcp.wait("a")["state"], "needs_you");

    let reply = mcp.call(
        "amend_task",
        json!({"id": "a", "write": ["a.txt", "b.txt"]}),
    );
    project
        .fanout(&["approve", reply["request"].as_str().unwrap()])
        .ok()
        .says("its earlier version, and goes on from its saved work");
    project.wait_for("c", "landed");
    assert_eq!(project.slices("main"), ["a", "c"]);
}

#[test]
fn the_coordinator_widens_a_scope_unasked_only_with_widen() {
    for (flags, states) in [
        (&["--yes"][..], "a failed, a proposed"),
        (&["--yes", "--widen"], "a landed"),
    ] {
        let packet =
            json!({"id": "a", "goal": "Write a", "write": ["a"], "verify": ["test -s a -a -s b"]});
        let coordinator = steps([
            Reply::call("propose_tasks", json!({"tasks": [packet]})),
            Reply::text("Started."),
            Reply::call("amend", json!({"task": "a", "write": ["a", "b"]})),
        ]);
        let worker = steps([
            Reply::write("a", "a"),
            Reply::call("give_up", json!({"reason": "It needs b."})),
            Reply::write("b", "b"),
        ]);
        let scene = Scene::new(
            CHAT,
            &["coordinator", "worker"],
            move |request| match request.model.as_str() {
                "coordinator" => coordinator(request),
                _ => worker(request),
            },
        );
        scene.fanout(&[&["ask", "Write a"], flags].concat());
        assert_eq!(scene.status().states(), states);
    }
}

#[test]
fn a_task_that_is_edited_in_its_plan_goes_on_from_its_work() {
    let project = half_done();
    let edited = project
        .read("../plan.toml")
        .replace(r#"["a.txt"]"#, r#"["a.txt", "b.txt"]"#);
    project
        .fanout(&["preview", project.plan(&edited)])
        .ok()
        .says("its earlier version, and goes on from its saved work on a.txt");
    let again = project.fanout(&["preview", "../plan.toml", "--again"]).ok();
    assert!(!again.text().contains("earlier version"), "{again}");

    assert_eq!(project.run(&edited).ok().states(), "a landed, c landed");
    assert_eq!(project.read("a.txt"), "first\n");
    assert_eq!(project.status().states(), "a landed, c landed");
}

#[test]
fn an_edited_command_starts_afresh_and_an_edited_check_does_not() {
    let project = Project::new();
    let plan = |word: &str, check: &str| {
        let run = format!("echo {word} | tee -a $NOTES/work >> a.txt");
        task("a", "a.txt", &run) + &format!("verify = '{check}'")
    };
    project.run(&plan("wrong", "false")).exits(1);
    project.run(&plan("right", "false")).exits(1);
    project.run(&plan("right", "true")).ok();
    assert_eq!(project.read("a.txt"), "right\n");
    assert_eq!(project.noted("work"), ["wrong", "right"]);
}

#[test]
fn a_plan_that_is_run_again_as_it_was_undoes_no_amendment() {
    let project = Project::new();
    let plan = adds("a") + "verify = 'false'";
    project.run(&plan).exits(1);
    let check = "test -e $NOTES/ready";
    project.fanout(&["amend", "a", "--verify", check]).ok();
    project.fanout(&["wait"]).exits(1);

    project.write(project.notes.join("ready"), "");
    project.run(&plan).ok();
    assert_eq!(trailers(&project, "Fanout-Check"), check);
}

#[test]
fn while_a_models_amendment_waits_on_its_card_the_id_still_means_the_task() {
    let project = half_done();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let reply = mcp.call("amend_task", json!({"id": "a", "verify": ["true"]}));
    assert_eq!(reply["state"], "proposed", "{reply}");
    let flags = ["amend", "a", "--write", "a.txt", "--write", "b.txt"];
    project.fanout(&flags).ok();
    project.wait_for("c", "landed");
    assert_eq!(project.read("b.txt"), "second\n");
}

#[test]
fn a_model_cannot_shed_a_check_or_widen_a_scope_by_replacing_a_persons_task() {
    for (write, verify, state) in [
        ("a.txt", "true", "proposed"),
        (".", "test -s b.txt", "proposed"),
        ("a.txt", "test -s b.txt", "needs_you"),
    ] {
        let project = half_done();
        let mut mcp = Mcp::start(&project, &["--yes"]);
        let new = json!({"id": "z", "goal": "Do a", "write": [write], "verify": [verify], "replaces": "a"});
        mcp.call("delegate_tasks", json!({"tasks": [new]}));
        project.wait_for("z", state);
        assert!(project.slices("main").is_empty());
    }
}
