//! A task that rightly changes nothing.

use serde_json::json;

use super::with_worker;
use crate::support::mcp::Mcp;
use crate::support::project::{Project, adds, checked, task, wait_until};

#[test]
fn one_answer_accepts_it_and_its_dependants_go_on() {
    let project = Project::new();
    let confirms = task(
        "confirm",
        "a.txt",
        "echo run >> $NOTES/work; echo It holds.",
    );
    let plan = checked("true", &[confirms, adds("b") + "after = 'confirm'\n"]);
    let ran = project.run(&plan).exits(1);
    assert_eq!(ran.states(), "confirm needs_you, b blocked");
    assert_eq!(ran.task("b")["next"], ran.task("confirm")["next"]);

    let mut mcp = Mcp::start(&project, &["--yes"]);
    let refusal = mcp.refusal("approve_task", json!({"id": "confirm", "choice": "accept"}));
    assert!(refusal.contains("only a person"), "{refusal}");

    project
        .sh(ran.task("confirm")["next"].as_str().unwrap())
        .ok();
    project.wait_for("b", "landed");
    assert_eq!(
        project.run(&plan).ok().states(),
        "confirm answered, b landed"
    );
    assert_eq!(project.noted("work").len(), 1);
    assert_eq!(project.slices("main"), ["b"]);
}

#[test]
fn it_is_ticked_in_its_list() {
    let project = with_worker("echo It holds.", "verify = 'true'");
    project.commit(&[(
        "TASKS.md",
        "- [ ] T1 Confirm that `README.md` has a title\n",
    )]);
    project.fanout(&["run", "TASKS.md", "--yes"]).exits(1);
    project
        .fanout(&["approve", "T1", "--choice", "accept"])
        .ok();
    wait_until("the tick", || {
        project
            .git(&["show", "main:TASKS.md"])
            .starts_with("- [x] T1")
    });
    project.wait_for_no_engine();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_change_that_the_branch_has_already_is_accepted_alike() {
    let project = Project::new();
    let ran = project.run(&adds("a")).exits(1);
    project.commit(&[("a.txt", "a\n")]);
    project.fanout(&["approve", &ran.request("unchecked")]).ok();
    wait_until("the question", || {
        project
            .status()
            .reason("a")
            .contains("has this change already")
    });
    project.fanout(&["approve", "a", "--choice", "accept"]).ok();
    assert_eq!(project.status().states(), "a answered");
}
