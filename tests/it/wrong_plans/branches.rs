//! Batches for different branches.

use crate::support::project::{Project, checked, latch, task};

#[test]
fn tasks_for_different_branches_do_not_wait_for_each_other_and_the_plan_shows_which_is_which() {
    let project = Project::new();
    let slow = task(
        "slow",
        "a.txt",
        &format!("{}; echo slow > a.txt", latch("slow")),
    );
    let running = project.spawn(&["run", project.plan(&checked("true", &[slow])), "--yes"]);
    project.wait_at("slow");

    let quick = checked("true", &[task("quick", "a.txt", "echo quick > a.txt")]);
    let plan = project.plan(&quick);
    project.fanout(&["preview", plan]).ok().says("behind slow");
    let card = project.fanout(&["preview", plan, "--branch", "other"]).ok();
    assert!(
        card.text().contains("for other") && !card.text().contains("behind"),
        "{card}"
    );
    project
        .fanout(&["run", plan, "--branch", "other", "--yes"])
        .ok();
    assert_eq!(project.slices("other"), ["quick"]);
    project
        .fanout(&["status"])
        .ok()
        .says("[main] Do slow")
        .says("[other] Do quick");

    project.release("slow");
    running.wait().ok();
    assert_eq!(project.read("a.txt"), "slow\n");
}
