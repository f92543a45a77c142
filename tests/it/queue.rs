//! The landing queue: what is checked is what lands, and only the slice at fault is blamed.

use serde_json::json;

use crate::support::model_server::{ModelServer, Reply, Request};
use crate::support::project::{Project, Running, adds, checked, latch, task, wait_until};

const NOTE_COMMIT: &str = "git rev-parse HEAD >> $NOTES/checked";

fn for_model(id: &str, write: &str) -> String {
    format!("[[task]]\nid = '{id}'\ngoal = 'Do {id}'\nwrite = '{write}'\n")
}

fn with_worker(
    project: &Project,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> ModelServer {
    let server = ModelServer::start(script);
    project.user_config(&server.config("openai-chat", &["worker"]));
    server
}

/// Writes one file, then reports.
fn writes(path: &'static str) -> impl Fn(&Request) -> Reply {
    move |request| {
        if request.step == 0 {
            Reply::write(path, "new\n")
        } else {
            Reply::text("Done.")
        }
    }
}

/// A task that starts at once and finishes when `other` has landed.
fn after_landing_of(other: &str, id: &str, write: &str, run: &str) -> String {
    task(
        id,
        write,
        &format!(
            "{run}; until git -C ~/../repo log --format=%B main | grep -qx 'Fanout-Task: {other}'; do sleep 0.05; done"
        ),
    )
}

#[test]
fn stacked_slices_are_checked_side_by_side_once_each_on_the_commit_that_lands() {
    let project = Project::with(&[("fanout.toml", "check_slots = 4\n")]);
    let plan = checked(
        &format!("{NOTE_COMMIT}; {}", latch("check")),
        &["a", "b", "c", "d"].map(adds),
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    wait_until("four checks at once", || {
        project.noted("checked").len() == 4
    });
    project.release("check");
    running.wait().ok();
    let (mut checked, landed) = (
        project.noted("checked"),
        project.git(&["rev-list", "-4", "main"]),
    );
    let mut landed: Vec<_> = landed.lines().collect();
    checked.sort();
    landed.sort();
    assert_eq!(checked, landed);
}

#[test]
fn slices_behind_a_red_one_are_restacked_and_not_blamed() {
    let project = Project::with(&[("fanout.toml", "check_slots = 3\n")]);
    let behind = |id: &str| task(id, id, &format!("touch {id}; {}", latch("work")));
    let check = format!("{NOTE_COMMIT}; {}; test ! -e bad.txt", latch("check"));
    let plan = checked(&check, &[adds("bad"), behind("b"), behind("c")]);
    let running = project.spawn(&["run", project.plan(&plan), "--yes", "--json"]);
    project.wait_at("check");
    project.release("work");
    wait_until("three checks at once", || {
        project.noted("checked").len() == 3
    });
    project.release("check");
    let ran = running.wait().exits(1);
    assert_eq!(
        (ran.states().as_str(), &ran.task("c")["attempts"]),
        ("bad failed, b landed, c landed", &json!(1))
    );
    assert!(
        project
            .git(&["rev-list", "-2", "main"])
            .lines()
            .all(|it| project.noted("checked").contains(&it.into()))
    );
    assert_eq!(project.git(&["ls-files"]), "b\nc\nfanout.toml");
}

#[test]
fn the_queue_goes_on_during_a_rerun_and_a_flaky_slice_keeps_its_turn() {
    for (rerun, landed) in [("false", vec!["b"]), ("true", vec!["a", "b"])] {
        let project = Project::new();
        let first = format!(
            "test ! -e $NOTES/red || {{ {}; {rerun}; exit; }}; {}",
            latch("rerun"),
            latch("check")
        );
        let a = adds("a") + &format!("verify = '{first}; touch $NOTES/red; false'\n");
        let b = task("b", "b", &format!("touch b; {}", latch("work")))
            + &format!(
                "verify = 'test -e a.txt || echo alone >> $NOTES/b; {}'\n",
                latch("b-check")
            );
        let running = project.spawn(&["run", project.plan(&(a + &b)), "--yes"]);
        // A check that had company would be run again alone.
        for (reached, next) in [("check", "check"), ("rerun", "work")] {
            project.wait_at(reached);
            project.release(next);
        }
        wait_until("a check without the red slice", || {
            project.noted("b") == ["alone"]
        });
        project.release("b-check");
        wait_for_passes(&project, 1);
        assert!(project.slices("main").is_empty());
        project.release("rerun");
        running.wait();
        assert_eq!(project.slices("main"), landed);
    }
}

fn wait_for_passes(project: &Project, count: usize) {
    let passes = || {
        project
            .read(".git/fanout/journal/000001.jsonl")
            .matches(r#""passed":true"#)
            .count()
    };
    wait_until("checks that pass", || passes() >= count);
}

/// `b` and `c` have passed, stacked on `a`, whose check waits in the latch `check`.
fn green_behind_a_slow_check(project: &Project) -> Running {
    let behind = |id: &str| task(id, id, &format!("touch {id}; {}", latch(id)));
    let slow = adds("a") + &format!("verify = '{}'\n", latch("check"));
    let running = project.spawn(&[
        "run",
        project.plan(&checked("true", &[slow, behind("b"), behind("c")])),
        "--yes",
    ]);
    project.wait_at("check");
    for (id, passes) in [("b", 1), ("c", 2)] {
        project.release(id);
        wait_for_passes(project, passes);
    }
    running
}

#[test]
fn slices_that_are_ready_together_land_in_one_move_unless_a_hook_must_see_each() {
    for (hook, moves) in [("unused", 1), ("post-commit", 3), ("post-merge", 3)] {
        let project = Project::new();
        project.script(format!(".git/hooks/{hook}"), NOTE_COMMIT);
        let running = green_behind_a_slow_check(&project);
        project.release("check");
        running.wait().ok();
        assert_eq!(project.slices("main"), ["a", "b", "c"]);
        assert_eq!(
            project
                .git(&["reflog", "main"])
                .matches("fanout: land")
                .count(),
            moves
        );
        assert_eq!(
            project.noted("checked").len(),
            if moves == 1 { 0 } else { 3 }
        );
        assert_eq!(
            project.git(&["status", "--porcelain"])
                + &project.git(&["for-each-ref", "refs/fanout"]),
            ""
        );
    }
}

#[test]
fn of_slices_that_are_ready_together_only_the_one_in_the_users_way_waits() {
    let project = Project::new();
    let running = green_behind_a_slow_check(&project);
    project.write("b", "mine\n");
    project.release("check");
    running.wait().exits(1).says("uncommitted changes in b");
    assert_eq!(
        (project.slices("main"), project.read("b")),
        (vec!["a".into(), "c".into()], "mine\n".into())
    );
}

#[test]
fn a_kill_while_slices_land_together_loses_and_doubles_none() {
    let project = Project::new();
    let stalls = format!(
        "if [ $1 = committed ] && grep -q refs/heads/main; then {}; fi",
        latch("moved")
    );
    project.script(".git/hooks/reference-transaction", &stalls);
    let _running = green_behind_a_slow_check(&project);
    project.release("check");
    project.wait_at("moved");
    project.kill_engine();
    project.release("moved");
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["a", "b", "c"]);
    assert_eq!(project.status().states(), "a landed, b landed, c landed");
}

#[test]
fn a_check_never_sees_a_workers_ignored_files() {
    let project = Project::with(&[(".gitignore", "*.local\n")]);
    let relies =
        task("a", "a.txt", "touch a.txt needed.local") + "verify = 'test -e needed.local'\n";
    assert_eq!(project.run(&relies).exits(1).states(), "a failed");
}

#[test]
fn a_slice_that_is_red_only_on_the_new_tip_goes_back_there_with_the_failing_lines() {
    let project = Project::with(&[("defs", "old_name\n"), ("calls", "")]);
    let checkout = project.path.clone();
    let server = with_worker(&project, move |request| match request.step {
        0 => {
            wait_until("the rename", || {
                std::fs::read_to_string(checkout.join("defs")).is_ok_and(|it| it.contains("new"))
            });
            Reply::write("calls", "old_name\n")
        }
        _ if request.last().contains("error: undefined") => {
            Reply::call("shell", json!({"command": "cp defs calls"}))
        }
        _ => Reply::text("Done."),
    });
    let check = "for f in $(cat calls); do grep -qx $f defs || { echo \"$PWD/calls: error: undefined $f\"; exit 1; }; done";
    let plan = checked(
        check,
        &[
            for_model("call", "calls"),
            task(
                "rename",
                "defs",
                &format!("echo new_name > defs; {}", latch("work")),
            ),
        ],
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes", "--json"]);
    server.wait_for(1, |_| true);
    project.release("work");
    let ran = running.wait().ok();
    assert_eq!(
        (project.slices("main"), &ran.task("call")["attempts"]),
        (vec!["rename".into(), "call".into()], &json!(2))
    );
    assert!(server.requests().iter().any(|request| {
        request
            .last()
            .contains("\ncalls: error: undefined old_name")
    }));
    assert_eq!(project.read("calls"), "new_name\n");
}

#[test]
fn a_check_that_was_red_before_costs_no_fix_round_unless_the_task_names_it() {
    for (own, attempts, said) in [
        ("", 1, "already red"),
        ("verify = 'test -e absent'\n", 2, "failed with status 1"),
    ] {
        let project = Project::with(&[("fanout.toml", "verify = 'test -e absent'\n")]);
        let _server = with_worker(&project, writes("a.txt"));
        let ran = project.run(&(for_model("a", "a.txt") + own)).exits(1);
        assert!(
            ran.task("a")["attempts"] == attempts && ran.reason("a").contains(said),
            "{ran}"
        );
    }
}

#[test]
fn a_flaky_check_is_run_again_on_the_same_commit_and_recorded() {
    let project = Project::new();
    let server = with_worker(&project, writes("a.txt"));
    let check = format!("{NOTE_COMMIT}; test $(wc -l < $NOTES/checked) -gt 1");
    project
        .run(&checked(
            &check,
            &[for_model("a", "a.txt") + "verify = 'echo ran > $NOTES/second'\n"],
        ))
        .ok();
    assert_eq!(
        project.noted("checked"),
        vec![project.git(&["rev-parse", "main"]); 2]
    );
    assert_eq!(
        (server.requests().len(), project.noted("second").len()),
        (2, 1)
    );
    project.fanout(&["show", "a", "--full"]).ok().says("flaky");
}

#[test]
fn a_check_has_a_time_limit_and_a_full_log() {
    let project = Project::with(&[("fanout.toml", "check_minutes = 0.02\ncheck_retries = 0\n")]);
    let ran = project
        .run(&(adds("a") + "verify = 'seq 100000; sleep 600'\n"))
        .exits(1);
    assert!(
        ran.reason("a").contains("ran out of time") && ran.reason("a").len() < 2000,
        "{ran}"
    );
    assert_eq!(
        project
            .sh("cat $HOME/.local/share/fanout/*/tasks/*/check-*.log | wc -l")
            .stdout
            .trim(),
        "100000"
    );
}

#[test]
fn a_check_that_changes_tracked_files_is_red_and_names_them() {
    let project = Project::with(&[("deps.lock", "stale\n")]);
    let ran = project
        .run(&(adds("a") + "verify = 'echo fresh > deps.lock'\n"))
        .exits(1);
    assert!(
        ran.reason("a").contains("changed tracked files: deps.lock"),
        "{ran}"
    );
}

#[test]
fn a_lockfile_is_regenerated_on_the_stack() {
    let config =
        "shared = [{ path = 'deps.lock', regenerate = 'cat deps/* > deps.lock; touch other' }]\n";
    let project = Project::with(&[
        ("fanout.toml", config),
        ("deps/base", "base\n"),
        ("deps.lock", "base\n"),
    ]);
    let depends = |id: &str| format!("echo {id} > deps/{id}; cat deps/* > deps.lock");
    let tasks = [
        after_landing_of("y", "x", "deps/x", &depends("x")),
        task("y", "deps/y", &depends("y")),
        task("z", "deps/z", "echo z > deps/z"),
    ];
    let ran = project
        .run(&checked("cat deps/* | cmp - deps.lock", &tasks))
        .ok();
    assert_eq!(
        (
            project.read("deps.lock").as_str(),
            &ran.task("x")["attempts"]
        ),
        ("base\nx\ny\nz\n", &json!(1))
    );
    assert!(!project.path.join("other").exists());
}

#[test]
fn edits_of_a_shared_file_are_merged_and_a_commands_conflict_runs_it_again() {
    let project = Project::with(&[
        ("fanout.toml", "shared = 'LOG'\n"),
        ("LOG", "1\n2\n3\n4\n5\n"),
    ]);
    let tasks = [
        after_landing_of(
            "a",
            "top",
            "top",
            "(echo top; cat LOG) > $TMPDIR/new; cp $TMPDIR/new LOG",
        ),
        after_landing_of("a", "b", "b", "echo b >> LOG"),
        task("a", "a", "echo a >> LOG"),
    ];
    let ran = project.run(&checked("true", &tasks)).ok();
    assert_eq!(project.read("LOG"), "top\n1\n2\n3\n4\n5\na\nb\n");
    assert_eq!(
        [&ran.task("top")["attempts"], &ran.task("b")["attempts"]],
        [1, 2]
    );
}

#[test]
fn a_conflict_goes_back_to_the_worker_and_never_lands_with_its_markers() {
    let project = Project::with(&[("LOG", "old\n")]);
    let hold = crate::support::model_server::Hold::default();
    let held = hold.clone();
    let server = with_worker(&project, move |request| match request.step {
        _ if request.last().contains("An earlier attempt") => Reply::write("LOG", "mine\ntheirs\n"),
        0 => Reply::write("LOG", "theirs\n").held(&held),
        2 => Reply::call("shell", json!({"command": "git diff"})),
        _ => Reply::text("Done."),
    });
    let running = project.spawn(&[
        "run",
        project.plan(&checked("true", &[for_model("a", "LOG")])),
        "--yes",
    ]);
    server.wait_for(1, |_| true);
    project.commit(&[("LOG", "mine\n")]);
    hold.release();
    running.wait().exits(1).says("conflict markers");
    assert!(
        server.requests()[3].last().contains("+<<<<<<< "),
        "{}",
        server.requests()[3].last()
    );
    project
        .fanout(&["retry", "a", "--checks", "--yes"])
        .exits(1)
        .says("conflict");
    project.fanout(&["retry", "a", "--yes"]).ok();
    assert_eq!(project.read("LOG"), "mine\ntheirs\n");
}

#[test]
fn a_worker_that_only_asks_needs_you_and_can_be_answered() {
    let project = Project::new();
    let _server = with_worker(&project, |request| match request.step {
        0 => Reply::text("Tabs or spaces?"),
        1 => Reply::write("a.txt", request.last()),
        _ => Reply::text("Done."),
    });
    let ran = project
        .run(&checked("true", &[for_model("a", "a.txt")]))
        .exits(1);
    assert!(
        ran.states() == "a needs_you" && ran.reason("a").contains("Tabs or spaces?"),
        "{ran}"
    );
    assert!(project.slices("main").is_empty());
    project.fanout(&["steer", "a", "Tabs, please"]).ok();
    project.wait_for("a", "landed");
    assert!(project.read("a.txt").contains("Tabs, please"));
}

#[test]
fn half_a_task_neither_lands_nor_is_ticked_and_the_coordinator_gets_the_split() {
    let project = Project::with(&[(
        "TASKS.md",
        "- [ ] T1 Port everything in `src/`\n  - Verify: `true`\n",
    )]);
    let server = ModelServer::start(|request| match (request.model.as_str(), request.step) {
        ("worker", 0) => Reply::write("src/half", "half\n"),
        ("worker", _) => Reply::call(
            "give_up",
            json!({"reason": "Too large: split into north and south"}),
        ),
        _ => Reply::text("Noted."),
    });
    project.user_config(&server.config("openai-chat", &["coordinator", "worker"]));
    let ran = project
        .fanout(&["run", "TASKS.md", "--yes", "--json"])
        .exits(1);
    assert!(
        ran.reason("T1").contains("north and south") && project.read("TASKS.md").contains("[ ]"),
        "{ran}"
    );
    assert_eq!(
        (project.slices("main").len(), project.saved("src/half")),
        (0, vec!["half\n".into()])
    );
    project.fanout(&["ask", "What now?", "--yes"]);
    assert!(
        server
            .requests_to("coordinator")
            .iter()
            .any(|request| request.mentions("north and south"))
    );
}

fn with_list() -> (Project, ModelServer) {
    let item = |n: u8| format!("- [ ] T{n} Write `f{n}.txt`\n  - Verify: `true`\n");
    let project = Project::with(&[(
        "TASKS.md",
        &format!("Score: 0 / 2\n\n{}{}", item(1), item(2)),
    )]);
    let server = with_worker(&project, |request| match request.step {
        0 => Reply::call("shell", json!({"command": "touch f${FANOUT_TASK#T}.txt"})),
        _ => Reply::text("Done."),
    });
    (project, server)
}

#[test]
fn each_slice_holds_its_own_tick_and_a_revert_takes_it_back() {
    let (project, _server) = with_list();
    project.fanout(&["run", "TASKS.md", "--yes"]).ok();
    assert!(
        project
            .read("TASKS.md")
            .starts_with("Score: 2 / 2\n\n- [x] T1")
    );
    assert_eq!(
        project
            .git(&["show", "main~:TASKS.md"])
            .matches("[x]")
            .count(),
        1
    );
    let first = project.slices("main").remove(0);
    project.fanout(&["revert", &first, "--yes"]).ok();
    let list = project.read("TASKS.md");
    assert!(
        list.contains(&format!("[ ] {first}")) && list.starts_with("Score: 1 / 2"),
        "{list}"
    );
}

#[test]
fn a_slice_does_not_wait_for_the_users_edits_of_its_list() {
    let (project, _server) = with_list();
    let edited = project.read("TASKS.md") + "\nMy notes.\n";
    project.write("TASKS.md", &edited);
    project.fanout(&["run", "TASKS.md", "--yes"]).ok();
    assert_eq!(
        (project.slices("main").len(), project.read("TASKS.md")),
        (2, edited)
    );
}

#[test]
fn a_debt_row_is_quoted_in_the_packet_and_closed_in_the_slice() {
    let project = Project::with(&[(
        "docs/debt.md",
        "| ID | Debt | Status |\n|---|---|---|\n| TD-3 | Slow start | Open |\n",
    )]);
    project
        .run(&checked(
            "true",
            &[task("a", "a.txt", "cp $FANOUT_PACKET a.txt") + "closes = 'TD-3'\n"],
        ))
        .ok();
    assert!(
        project.read("a.txt").contains("Slow start")
            && project.read("docs/debt.md").contains("| Closed |")
    );
    assert_eq!(project.git(&["rev-list", "--count", "main"]), "2");
}
