//! `path`, `try` and `attach`.

use crate::support::project::{Project, adds, checked, latch, task};

/// `a` has written "no" to `dir/a`, and has failed its check. `b` waits for it.
fn failed() -> Project {
    let project = Project::with(&[(".gitignore", "installed\n"), ("dir/keep", "")]);
    project.user_config("check_retries = 0\nsetup = 'echo set up > installed'\n");
    let a = task("a", "dir/a", "echo no > dir/a") + "verify = 'grep -q ok dir/a'\n";
    let ran = project.run(&checked("true", &[a, adds("b") + "after = 'a'\n"]));
    assert_eq!(ran.states(), "a failed, b blocked");
    project
}

fn with_shell(project: &mut Project, script: &str) {
    project.script("../shell", script);
    let shell = project.root.join("shell").display().to_string();
    project.env.insert("SHELL".into(), shell);
}

#[test]
fn try_runs_on_a_set_up_copy_and_passes_on_input_output_and_status() {
    let project = failed();
    let script = "cat a ../installed -; echo oops >&2; echo ok > a; exit 7";
    let ran = project.sh(&format!(
        "cd dir && echo in | fanout try a -- sh -c '{script}'"
    ));
    assert_eq!(
        (ran.code, &*ran.stdout, &*ran.stderr),
        (7, "no\nset up\nin\n", "oops\n")
    );
    assert_eq!(
        project
            .fanout(&["try", "a", "--", "cat", "dir/a"])
            .ok()
            .stdout,
        "no\n"
    );
    assert_eq!(project.status().states(), "a failed, b blocked");
    assert!(project.saved("dir/a").iter().all(|saved| saved == "no\n"));

    project
        .fanout(&["try", "a", "--", "no-such-program"])
        .exits(127);
    let nothing = project.fanout(&["try", "b", "--", "true"]).exits(2);
    nothing.says("has changed nothing yet");
    let endless = project.spawn(&["try", "a", "--", "sh", "-c", &latch("try")]);
    project.wait_at("try");
    endless.signal(libc::SIGTERM);
    endless.wait().exits(128 + libc::SIGTERM);
}

#[test]
fn path_and_try_see_a_running_task_and_path_gives_a_copy_afterwards() {
    let project = Project::new();
    let slow = task("a", "a", &format!("echo 1 > a; {}; echo 2 > a", latch("a")));
    let run = project.spawn(&["run", project.plan(&checked("true", &[slow])), "--yes"]);
    project.wait_at("a");
    let shown = || project.sh(r#"cat "$(fanout path a)/a""#).ok().text();
    assert_eq!(shown(), "1\n");
    assert_eq!(
        project.fanout(&["try", "a", "--", "cat", "a"]).ok().stdout,
        "1\n"
    );
    project.release("a");
    run.wait().ok();
    assert_eq!(shown(), "2\n");

    let path = project.fanout(&["path", "a"]).ok().stdout;
    let path = std::path::Path::new(path.trim_end());
    project.write(path.join("mine"), "");
    project.fanout(&["clean"]).ok().says("you have changed");
    std::fs::remove_file(path.join("mine")).unwrap();
    project.fanout(&["clean"]).ok().says("1 copy");
    assert!(!path.exists() && project.pool().is_empty());
}

#[test]
fn a_copy_follows_the_work_until_a_person_changes_it() {
    let mut project = failed();
    let path = project.fanout(&["path", "a"]).ok().stdout;
    let file = format!("{}/dir/a", path.trim_end());
    with_shell(&mut project, "echo still >> dir/a");
    project.fanout(&["attach", "a"]).exits(1);
    assert_eq!(project.fanout(&["path", "a"]).ok().text(), path);
    assert_eq!(project.read(&file), "no\nstill\n");

    project.write(&file, "mine");
    project.fanout(&["attach", "a"]).exits(1);
    project
        .fanout(&["path", "a"])
        .ok()
        .says("lacks the task's later work");
    assert_eq!(project.read(&file), "mine");
}

#[test]
fn what_a_person_hands_back_is_gated_and_checked() {
    let mut project = failed();
    with_shell(&mut project, "true");
    project
        .fanout(&["attach", "a"])
        .ok()
        .says("Nothing was changed");
    with_shell(&mut project, "echo ok > dir/a; echo stray > stray");
    let handed = project.fanout(&["attach", "a", "--json"]).exits(1);
    let request = handed.request("scope");
    project
        .fanout(&["approve", &request, "--choice", "drop"])
        .ok();
    project.wait_for("b", "landed");
    assert_eq!(project.read("dir/a"), "ok\n");
    assert!(!project.path.join("stray").exists());
    project
        .fanout(&["attach", "a"])
        .exits(2)
        .says("has no unlanded work");
}

#[test]
fn attach_stops_a_running_worker_which_goes_on_if_nothing_was_changed() {
    for (script, expected) in [
        ("echo person >> a", "1\nperson\n"),
        ("touch $NOTES/a.released", "1\n2\n"),
    ] {
        let mut project = Project::new();
        with_shell(&mut project, script);
        let slow = task(
            "a",
            "a",
            &format!("echo 1 > a; {}; echo 2 >> a", latch("a")),
        );
        let plan = project.plan(&checked("true", &[slow, adds("b") + "after = 'a'\n"]));
        project.fanout(&["run", plan, "--yes", "--detach"]).ok();
        project.wait_at("a");
        project.fanout(&["attach", "a"]).ok();
        project.wait_for("b", "landed");
        assert_eq!(project.read("a"), expected);
    }
}
