//! `replaces`: a task that starts from another's work and takes over its dependants.

use serde_json::json;

use super::with_worker;
use crate::support::project::{Project, adds, checked, latch, task, wait_until};

fn first_plan() -> String {
    let gives_up = "mkdir src; echo a > src/a; echo b > src/b; exit 1";
    checked(
        "true",
        &[
            task("parser", "src/", gives_up),
            adds("docs") + "after = 'parser'\n",
            adds("site") + "after = 'docs'\n",
        ],
    )
}

fn stopped() -> Project {
    let project = Project::new();
    let ran = project.run(&first_plan()).exits(1);
    assert_eq!(ran.states(), "parser failed, docs blocked, site blocked");
    project
}

fn replacer(id: &str, write: &str, run: &str) -> String {
    task(id, write, run) + "replaces = 'parser'\n"
}

fn run_second(project: &Project, tasks: &[String]) -> crate::support::project::Ran {
    project.write("../second.toml", checked("true", tasks));
    project.fanout(&["run", "../second.toml", "--yes", "--json"])
}

#[test]
fn it_starts_from_the_saved_work_and_the_dependants_follow_in_the_same_run() {
    let project = stopped();
    let ran = run_second(
        &project,
        &[replacer("parser-2", "src/", "echo more >> src/a")],
    )
    .ok();
    assert_eq!(ran.states(), "parser-2 landed, docs landed, site landed");
    assert_eq!(
        project.read("src/a") + &project.read("src/b"),
        "a\nmore\nb\n"
    );

    let old = project.status().task("parser");
    assert_eq!(
        (&old["state"], &old["replaced_by"], &old["next"]),
        (&json!("cancelled"), &json!(["parser-2"]), &json!(null))
    );
    project
        .fanout(&["retry", "parser"])
        .exits(2)
        .says("was replaced");
    project.fanout(&["resume", "--yes"]).ok();
    project
        .run(&first_plan())
        .ok()
        .says("`parser` was replaced by parser-2");
    assert_eq!(project.slices("main"), ["parser-2", "docs", "site"]);
}

#[test]
fn it_may_stand_in_the_same_plan_which_can_then_be_run_again() {
    let project = stopped();
    let plan = first_plan() + &replacer("parser-2", "src/", "echo more >> src/a");
    for _ in 0..2 {
        project.run(&plan).ok();
        assert_eq!(project.slices("main"), ["parser-2", "docs", "site"]);
    }
    assert_eq!(project.read("src/a"), "a\nmore\n");
}

#[test]
fn a_split_is_one_card_and_each_part_gets_its_share_of_the_work() {
    let project = stopped();
    let parts = [
        replacer("part-a", "src/a", "echo more >> src/a"),
        replacer("part-b", "src/b", "echo more >> src/b"),
    ];
    project.write("../second.toml", checked("true", &parts));
    let ran = project
        .fanout(&["run", "../second.toml", "--json"])
        .exits(1);
    assert!(
        ran.text().contains("saved work on src/a, without src/b"),
        "{ran}"
    );
    assert_eq!(ran.json()["requests"].as_array().unwrap().len(), 1);
    assert_eq!(project.status().task("parser")["state"], "failed");

    project.fanout(&["approve", &ran.request("batch")]).ok();
    project.wait_for("site", "landed");
    assert_eq!(
        project.status().task("docs")["after"],
        json!(["part-a", "part-b"])
    );
    assert_eq!(project.slices("main")[2..], ["docs", "site"]);
    assert_eq!(
        project.read("src/a") + &project.read("src/b"),
        "a\nmore\nb\nmore\n"
    );
}

#[test]
fn a_declined_card_leaves_the_task_and_its_work_as_they_were() {
    let project = stopped();
    project.write(
        "../second.toml",
        checked("true", &[replacer("next", "src/", "true")]),
    );
    let ran = project
        .fanout(&["run", "../second.toml", "--json"])
        .exits(1);
    project.fanout(&["reject", &ran.request("batch")]).ok();
    let status = project.status();
    assert_eq!(status.task("parser")["next"], "fanout retry parser");
    assert_eq!(status.task("docs")["after"], json!(["parser"]));
    assert_eq!(project.saved("src/a"), ["a\n"]);
}

#[test]
fn a_task_that_is_still_at_work_hands_over_all_that_it_has_written() {
    let project = Project::new();
    let slow = format!("echo early > a.txt; {}", latch("slow"));
    let plan = checked("true", &[task("parser", "a.txt", &slow)]);
    let first = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("slow");
    run_second(&project, &[replacer("next", "a.txt", "echo late >> a.txt")]).ok();
    first.wait();
    assert_eq!(project.read("a.txt"), "early\nlate\n");
}

#[test]
fn a_retry_and_a_fresh_clone_both_start_from_the_work_that_was_taken_over() {
    let project = Project::new();
    project.user_config("push = true");
    let origin = project.add_origin();
    project.run(&first_plan()).exits(1);
    let picky = "echo more >> src/a; test -e $NOTES/ready";
    run_second(&project, &[replacer("parser-2", "src/", picky)]).exits(1);

    let clone = Project::cloned(&origin);
    for project in [&clone, &project] {
        project.write(project.notes.join("ready"), "");
    }
    clone.fanout(&["resume", "--yes"]).ok();
    assert_eq!(
        clone.slices("main"),
        ["parser-2", "docs", "site"],
        "{}",
        clone.status()
    );
    project.fanout(&["retry", "parser-2"]).ok();
    for project in [&clone, &project] {
        assert_eq!(project.read("src/a"), "a\nmore\n");
    }
}

#[test]
fn it_must_name_an_unlanded_task() {
    let project = stopped();
    project.run(&checked("true", &[adds("done")])).ok();
    for (keys, cause) in [
        ("replaces = 'parsre'", "Did you mean `parser`?"),
        ("replaces = 'done'", "is done already"),
        ("replaces = 'next'", "replaces itself"),
        (
            "replaces = 'parser'\nafter = 'site'",
            "would wait for it in turn",
        ),
        (
            "replaces = 'parser'\nafter = 'parser'",
            "is after the task that it replaces",
        ),
    ] {
        run_second(&project, &[adds("next") + keys])
            .exits(2)
            .says(cause)
            .says("second.toml:");
    }
}

#[test]
fn tasks_that_replace_each_other_are_refused() {
    let ring = [("a", "b"), ("b", "c"), ("c", "a")];
    let ring = ring.map(|(id, old)| adds(id) + &format!("replaces = '{old}'\n"));
    let ran = Project::new().run(&checked("true", &ring));
    ran.exits(2).says("replace each other");
}

#[test]
fn a_lists_task_is_ticked_once_those_in_its_place_have_landed() {
    let project = with_worker("echo 'FANOUT_GIVE_UP: It is too hard.'", "verify = 'true'");
    project.commit(&[("TASKS.md", "- [ ] T1 Write `a.txt`\n")]);
    project.fanout(&["run", "TASKS.md", "--yes"]).exits(1);
    run_second(&project, &[adds("a") + "replaces = 'T1'\n"]).ok();
    wait_until("the tick", || {
        let list = project.git(&["show", "main:TASKS.md"]);
        list.starts_with("- [x] T1")
    });
    project.wait_for_no_engine();
}

#[test]
fn a_later_batch_leaves_in_the_plan_what_a_blocked_task_waits_for() {
    let project = Project::new();
    project.run(&(adds("a") + "verify = 'false'")).exits(1);
    run_second(&project, &[adds("b") + "after = 'a'\n"]).exits(1);
    project.run(&checked("true", &[adds("c")])).ok();
    assert_eq!(project.status().states(), "a failed, b blocked, c landed");
}
