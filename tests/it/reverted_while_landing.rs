//! The branch gains a slice of the task, and the revert of that, before the landing is on record.

use crate::support::project::{Project, adds, checked, latch};

#[test]
fn a_slice_that_was_reverted_while_the_engine_was_dead_is_not_landed_again() {
    let rebase =
        "git switch -qc new main~2 && git commit -q --allow-empty -m New && git rebase -q new main";
    for then in ["true", rebase] {
        let project = Project::new();
        project.script(".git/hooks/post-commit", &latch("landed"));
        let plan = project.plan(&checked("true", &[adds("a")]));
        project.fanout(&["run", plan, "--yes", "--detach"]).ok();
        project.wait_at("landed");
        project.kill_engine();
        project.release("landed");
        project
            .sh(&format!("git revert --no-edit main && {then}"))
            .ok();

        project.fanout(&["clean"]).ok();
        project.wait_for_no_engine();
        let status = project.status();
        assert!(status.reason("a").contains("was reverted"), "{status}");
        assert_eq!(project.slices("main"), ["a"]);
        project.fanout(&["retry", "a"]).ok();
        assert_eq!(project.read("a.txt"), "a\n");
    }
}

#[test]
fn another_clones_reverted_slice_does_not_pass_for_this_one() {
    let plan = checked(&latch("check"), &[adds("a")]);
    let other = Project::new();
    let project = Project::cloned(&other.path);
    other.git(&["config", "user.email", "mate@example.com"]);
    other.release("check");
    other.run(&plan).ok();
    other.git(&["revert", "--no-edit", "main"]);

    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("check");
    project.git(&["pull", "-q"]);
    project.release("check");
    running.wait().ok();
    assert_eq!(project.read("a.txt"), "a\n");
    assert_eq!(project.status().states(), "a landed");
}
