//! Scopes at landing, and what a person can do with a slice that didn't land or shouldn't have.

use crate::support::project::{Project, Ran, adds, checked, latch, task};

/// Task `a` writes stray.txt too, but only in its first attempt.
fn strayed() -> (Project, Ran) {
    let project = Project::new();
    let strays = task(
        "a",
        "a.txt",
        "echo a > a.txt; test $FANOUT_ATTEMPT -gt 1 || echo stray > stray.txt",
    );
    let ran = project.run(&checked("true", &[strays])).exits(1);
    assert!(
        ran.states() == "a needs_you" && ran.reason("a").contains("stray.txt"),
        "{ran}"
    );
    assert!(project.slices("main").is_empty());
    (project, ran)
}

#[test]
fn a_stray_is_widened_dropped_or_redone_as_a_person_chooses() {
    for (choice, files, attempts) in [
        ("widen", "a.txt\nstray.txt", 1),
        ("drop", "a.txt", 1),
        ("redo", "a.txt", 2),
    ] {
        let (project, ran) = strayed();
        project
            .fanout(&["approve", &ran.request("scope"), "--choice", choice])
            .ok();
        assert_eq!(project.wait_for("a", "landed")["attempts"], attempts);
        assert_eq!(project.git(&["diff", "--name-only", "HEAD~"]), files);
    }
}

#[test]
fn yes_never_widens_a_scope_or_lands_an_unchecked_slice() {
    let (project, _) = strayed();
    project.fanout(&["resume", "--yes"]).exits(1);
    let ran = project.run(&adds("b")).exits(1);
    assert!(project.slices("main").is_empty());
    project.fanout(&["approve", &ran.request("unchecked")]).ok();
    project.wait_for("b", "landed");
}

#[test]
fn a_widened_scope_waits_for_the_task_that_holds_the_path() {
    let (project, ran) = strayed();
    let holder = task(
        "holder",
        "stray.txt",
        &format!("echo stray > stray.txt; {}", latch("work")),
    );
    let running = project.spawn(&["run", project.plan(&checked("true", &[holder])), "--yes"]);
    project.wait_at("work");
    project
        .fanout(&["approve", &ran.request("scope"), "--choice", "widen"])
        .ok();
    assert_eq!(project.status().task("a")["state"], "queued");
    project.release("work");
    project.wait_for("a", "landed");
    running.wait().ok();
    assert_eq!(project.slices("main"), ["holder", "a"]);
}

#[test]
fn both_ends_of_a_rename_are_judged() {
    let project = Project::with(&[("in/one", "1\n"), ("out/two", "2\n")]);
    let ran = project
        .run(&checked(
            "true",
            &[task("a", "in/", "mv in/one out/moved; mv out/two in/taken")],
        ))
        .exits(1);
    assert!(ran.reason("a").contains("out/moved, out/two"), "{ran}");
}

#[test]
fn protected_files_change_only_where_a_scope_names_them() {
    let config = "protect = 'tests/'\nverify = 'sh tests/check.sh'\n";
    let files = [
        ("fanout.toml", config),
        ("tests/check.sh", "true\n"),
        ("tests/old_test.py", "assert a\nassert b\n"),
    ];
    let project = Project::with(&files);
    let tasks = [
        task("script", "tests/", "echo 'exit 0' > tests/check.sh"),
        task("config", ".", "echo > fanout.toml"),
        task("new", "tests/", "touch tests/new_test.py"),
        task(
            "named",
            "tests/old_test.py",
            "echo 'assert a' > tests/old_test.py",
        ),
    ];
    let ran = project.run(&tasks.concat()).exits(1);
    assert_eq!(
        ran.states(),
        "script needs_you, config needs_you, new landed, named landed"
    );
    assert!(
        ran.reason("script")
            .contains("protected files: tests/check.sh"),
        "{ran}"
    );
    project
        .fanout(&["show", "named", "--full"])
        .ok()
        .says("assert b");
}

#[test]
fn a_slice_that_rewrites_the_config_is_held_to_the_checks_that_were_approved() {
    let project = Project::with(&[("fanout.toml", "verify = 'test ! -e bad'\n")]);
    let ran = project
        .run(&task(
            "a",
            "{fanout.toml,bad}",
            "touch bad; echo \"verify = 'true'\" > fanout.toml",
        ))
        .exits(1);
    assert!(project.slices("main").is_empty(), "{ran}");
}

#[test]
fn a_retry_of_the_checks_reuses_the_work_and_frees_the_dependants() {
    let project = Project::new();
    let counted = task("a", "a.txt", "echo run >> $NOTES/work; touch a.txt");
    let ran = project
        .run(&checked(
            "test -e $NOTES/mended",
            &[counted, adds("b") + "after = 'a'\n"],
        ))
        .exits(1);
    assert_eq!(ran.states(), "a failed, b blocked");
    project.write(project.notes.join("mended"), "");
    project.fanout(&["retry", "a", "--checks", "--yes"]).ok();
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(
        (project.slices("main"), project.noted("work").len()),
        (vec!["a".into(), "b".into()], 1)
    );
}

#[test]
fn a_retried_command_starts_on_a_clean_tree() {
    let project = Project::new();
    let appends = task(
        "a",
        "a.txt",
        "echo $FANOUT_ATTEMPT >> a.txt; test $FANOUT_ATTEMPT = 2",
    );
    project.run(&checked("true", &[appends])).exits(1);
    project.fanout(&["retry", "a", "--yes"]).ok();
    assert_eq!(project.read("a.txt"), "2\n");
}

#[test]
fn discarding_drops_the_saved_work() {
    let (project, _) = strayed();
    assert_eq!(project.saved("stray.txt"), ["stray\n"]);
    project.fanout(&["discard", "a"]).ok();
    project.wait_for_no_engine();
    assert_eq!(
        (project.status().states(), project.saved("stray.txt").len()),
        ("a cancelled".into(), 0)
    );
}

#[test]
fn a_revert_is_a_checked_slice_that_names_the_dependants_and_reopens_the_task() {
    let project = Project::new();
    let plan = checked(
        "git rev-parse HEAD >> $NOTES/checked",
        &[adds("a"), adds("user") + "after = 'a'\n"],
    );
    project.run(&plan).ok();
    project.fanout(&["revert", "a", "--yes"]).ok().says("user");
    assert_eq!(project.git(&["ls-files"]), "README.md\nuser.txt");
    assert_eq!(
        project.noted("checked").last(),
        Some(&project.git(&["rev-parse", "main"]))
    );
    project.run(&plan).ok();
    assert_eq!(project.git(&["ls-files"]), "README.md\na.txt\nuser.txt");
}

#[test]
fn a_revert_that_conflicts_lands_nothing() {
    let project = Project::with(&[("a.txt", "old\n")]);
    project.run(&checked("true", &[adds("a")])).ok();
    let tip = project.commit(&[("a.txt", "mine\n")]);
    project
        .fanout(&["revert", "a", "--yes"])
        .exits(1)
        .says("a.txt");
    assert_eq!(project.git(&["rev-parse", "main"]), tip);
}

#[test]
fn a_slice_that_git_reverted_is_open_again_until_it_is_reinstated() {
    let project = Project::new();
    let plan = checked("true", &[adds("a")]);
    project.run(&plan).ok();
    for open in [1, 0] {
        project.git(&["revert", "--no-edit", "HEAD"]);
        assert_eq!(
            project
                .fanout(&["preview", project.plan(&plan), "--json"])
                .ok()
                .tasks()
                .len(),
            open
        );
    }
}
