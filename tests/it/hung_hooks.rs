//! A hook or filter that hangs has the checks' time limit, and holds up neither `stop` nor `cancel`.

use crate::support::project::{Project, Running, adds, checked, latch, task, wait_until};

const FILTERED: (&str, &str) = (".gitattributes", "*.slow filter=slow\n");

fn impatient(files: &[(&str, &str)]) -> Project {
    Project::with(&[files, &[("fanout.toml", "check_minutes = 0.05\n")]].concat())
}

/// Shell text that never ends by itself.
fn hang() -> String {
    format!("echo $$ >> $NOTES/hung; {}", latch("hook"))
}

fn hang_in_transaction(state: &str) -> String {
    format!(
        "if [ $1 = {state} ] && grep -q ' refs/heads/main'; then {}; fi",
        hang()
    )
}

fn with_filter(project: &Project, kind: &str, hangs_if: &str) {
    let filter = format!("if {hangs_if}; then {}; fi; cat", hang());
    project.script("../bin/slow", &filter);
    project.git(&["config", &format!("filter.slow.{kind}"), "slow"]);
}

fn start(project: &Project, work: String) -> Running {
    project.spawn(&["run", project.plan(&checked("true", &[work])), "--yes"])
}

fn nothing_is_left(project: &Project) {
    let locks = project
        .sh("find .git -name '*.lock' -not -path '.git/fanout/*' -not -path '.git/worktrees/*'");
    assert_eq!(locks.stdout, "");
    let hung = project.noted("hung");
    assert!(!hung.is_empty());
    for pid in hung {
        wait_until("the hook's end", || {
            let state = project.sh(&format!("ps -o stat= -p {pid}")).stdout;
            state.is_empty() || state.trim().starts_with('Z')
        });
    }
}

#[test]
fn one_that_hangs_after_the_move_leaves_the_slice_landed_and_is_named() {
    for (name, body) in [
        ("post-merge", hang()),
        ("post-commit", hang()),
        ("post-index-change", hang()),
        ("reference-transaction", hang_in_transaction("committed")),
    ] {
        let project = impatient(&[]);
        project.script(format!(".git/hooks/{name}"), &body);
        let said = format!("the {name} hook ran out of time after 3 s");
        start(&project, adds("a")).wait().ok().says(&said);
        project.fanout(&["status"]).says(&said);
        assert_eq!(project.slices("main"), ["a"]);
        assert_eq!(project.git(&["--no-optional-locks", "status", "-s"]), "");
        nothing_is_left(&project);
    }
}

#[test]
fn one_that_hangs_before_the_move_leaves_the_checkout_as_it_was() {
    let project = impatient(&[]);
    let hook = ".git/hooks/reference-transaction";
    project.script(hook, &hang_in_transaction("prepared"));
    let ran = start(&project, adds("a")).wait().exits(1);
    ran.says("the reference-transaction hook ran out of time");
    project.wait_for_no_engine();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert!(project.slices("main").is_empty());
    nothing_is_left(&project);

    project.release("hook");
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(project.read("a.txt"), "a\n");
}

#[test]
fn a_monitor_and_post_checkout_are_never_waited_for() {
    let project = Project::new();
    project.script(".git/hooks/post-checkout", &hang());
    project.script(".git/hooks/monitor", &hang());
    project.git(&["config", "core.fsmonitor", ".git/hooks/monitor"]);
    start(&project, adds("a")).wait().ok();
    assert_eq!(project.read("a.txt"), "a\n");
    assert!(project.noted("hung").is_empty());
}

#[test]
fn a_pre_push_hook_is_named_and_the_slice_stays_landed() {
    let project = impatient(&[]);
    project.add_origin();
    project.user_config("push = true\n");
    let hook = format!("if grep -q refs/heads/main; then {}; fi", hang());
    project.script(".git/hooks/pre-push", &hook);
    start(&project, adds("a")).wait().says("the pre-push hook");
    assert_eq!(project.slices("main"), ["a"]);
    project.wait_for_no_engine();
    nothing_is_left(&project);
}

#[test]
fn a_smudge_filter_that_hangs_in_a_landing_leaves_the_checkout_as_it_was() {
    let project = impatient(&[FILTERED, ("b.txt", "old\n"), ("z.slow", "old\n")]);
    with_filter(&project, "smudge", "[ -d .git ]");
    let work = "for file in a.txt b.txt z.slow; do echo new > $file; done";
    let ran = start(&project, task("a", ".", work)).wait().exits(1);
    ran.says("bin/slow").says("ran out of time");
    project.wait_for_no_engine();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert_eq!(project.read("z.slow"), "old\n");
    nothing_is_left(&project);
}

#[test]
fn a_smudge_filter_that_hangs_in_a_reset_fails_the_task() {
    let project = impatient(&[FILTERED, ("z.slow", "old\n")]);
    with_filter(&project, "smudge", "true");
    let ran = start(&project, adds("a")).wait().exits(1);
    ran.says("bin/slow").says("ran out of time");
    assert_eq!(project.status().states(), "a failed");
    nothing_is_left(&project);
}

#[test]
fn a_clean_filter_that_hangs_in_a_save_loses_no_work() {
    let project = impatient(&[FILTERED]);
    with_filter(&project, "clean", "true");
    let ran = start(&project, task("a", ".", "echo a > a.slow")).wait();
    ran.exits(1).says("could not be saved").says("bin/slow");
    project.wait_for_no_engine();
    nothing_is_left(&project);

    project.release("hook");
    project.fanout(&["retry", "a", "--checks", "--yes"]).ok();
    assert_eq!(project.read("a.slow"), "a\n");
}

#[test]
fn stop_waits_for_no_hook() {
    for (name, body, slices) in [
        ("post-merge", hang(), 1),
        ("reference-transaction", hang_in_transaction("prepared"), 0),
        ("pre-push", hang(), 1),
    ] {
        let project = Project::new();
        project.add_origin();
        project.user_config("push = true\n");
        project.script(format!(".git/hooks/{name}"), &body);
        let running = start(&project, adds("a"));
        project.wait_at("hook");
        if slices == 1 {
            wait_until("the landing", || !project.slices("main").is_empty());
        }
        project.fanout(&["stop"]).ok();
        running.wait();
        assert_eq!(project.slices("main").len(), slices, "{name}");
        assert_eq!(project.git(&["status", "--porcelain"]), "");
        nothing_is_left(&project);

        project.release("hook");
        project.fanout(&["resume", "--yes"]).ok();
        assert_eq!(project.slices("main"), ["a"]);
    }
}

#[test]
fn cancel_waits_for_no_filter_and_clean_keeps_the_work() {
    let project = Project::with(&[FILTERED]);
    with_filter(&project, "clean", "true");
    let keeps_engine_up = task("b", "b.txt", &latch("b"));
    let plan = checked(
        "true",
        &[task("a", "a.slow", "echo a > a.slow"), keeps_engine_up],
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("hook");
    project.fanout(&["cancel", "a"]).ok();
    project.fanout(&["clean"]).says("Kept the worktree of a");
    project.fanout(&["stop"]).ok();
    running.wait();
    nothing_is_left(&project);

    project.release("hook");
    project.fanout(&["clean"]).ok();
    assert_eq!(project.saved("a.slow"), ["a\n"]);
}
