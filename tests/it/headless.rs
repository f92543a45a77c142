//! Plans run from the command line, from the file to the commits.

use serde_json::json;

use crate::support::project::{FANOUT, Project, latch, task};
use crate::support::terminal::{ENTER, Terminal};

const CHECKED: &str = "verify = 'test ! -e broken'\n";

fn plan(tasks: &[String]) -> String {
    format!("{CHECKED}{}", tasks.concat())
}

#[test]
fn each_task_lands_as_one_commit_by_the_user_with_its_trailers() {
    let project = Project::new();
    let ran = project
        .run(&plan(&[
            task("a", "a.txt", "echo a > a.txt") + "title = 'Add a'\n",
            task("b", "b/", "mkdir b; echo b > b/b"),
        ]))
        .ok();
    assert_eq!(ran.states(), "a landed, b landed");
    assert_eq!(
        ran.json()["usage"],
        json!({"input": 0, "cache_read": 0, "cache_write": 0, "output": 0, "cost_usd": 0.0})
    );
    let a = ran.task("a");
    let keys = ["title", "write", "after", "branch", "attempts", "reason"];
    assert_eq!(
        json!(keys.map(|key| &a[key])),
        json!(["Add a", ["a.txt"], [], "main", 1, null])
    );

    let shown = project.git(&[
        "show",
        "--name-only",
        "--format=%an%n%B",
        a["commit"].as_str().unwrap(),
    ]);
    for line in [
        "Test User",
        "Add a",
        "Fanout-Task: a",
        "Fanout-Worker: run",
        "Fanout-Check: test ! -e broken",
        "a.txt",
    ] {
        assert!(shown.lines().any(|it| it == line), "{line}\n{shown}");
    }
    assert_eq!(project.git(&["rev-list", "--count", "main"]), "3");
    assert_eq!(
        (
            project.read("a.txt"),
            project.git(&["status", "--porcelain"])
        ),
        ("a\n".into(), String::new())
    );
    assert_eq!(project.engine(), None);
    ran.says("a landed");
}

#[test]
fn tasks_with_disjoint_scopes_run_side_by_side() {
    let project = Project::new();
    let tasks = ["a", "b"].map(|id| task(id, id, &format!("{}; echo > {id}", latch(id))));
    let run = project.spawn(&["run", project.plan(&plan(&tasks)), "--yes"]);
    ["a", "b"].iter().for_each(|id| project.wait_at(id));
    assert_eq!(project.status().states(), "a working, b working");
    ["a", "b"].iter().for_each(|id| project.release(id));
    run.wait().ok().says("2 of 2 tasks done");
}

#[test]
fn a_dependant_and_an_overlapping_task_start_from_the_slice_before_them() {
    let project = Project::new();
    let source = plan(&[
        task("copy", "copy.txt", "cp docs/log.md copy.txt") + "after = 'second'\n",
        task("first", "docs/", "mkdir docs; echo 1 > docs/log.md"),
        task("second", "docs/*.md", "echo 2 >> docs/log.md"),
    ]);
    project
        .fanout(&["preview", project.plan(&source)])
        .ok()
        .says("behind first, whose scope overlaps");
    project.run(&source).ok();
    assert_eq!(project.slices("main"), ["first", "second", "copy"]);
    assert_eq!(project.read("copy.txt"), "1\n2\n");
}

#[test]
fn a_task_that_does_not_land_says_why_blocks_its_dependants_and_stops_no_other() {
    let project = Project::new();
    let source = plan(&[
        task("red", "broken", "echo > broken"),
        task("idle", "idle", "true"),
        task("crash", "crash", "echo the disk is on fire; exit 3"),
        task("stray", "mine", "echo > mine; echo > theirs"),
        task("later", "later", "echo > later") + "after = 'red'\n",
        task("fine", "fine", "echo > fine"),
    ]);
    let ran = project
        .run(&source)
        .exits(1)
        .says("next: fanout retry red")
        .says("--choice 'widen|drop|redo'");
    assert_eq!(
        ran.states(),
        "red failed, idle needs_you, crash failed, stray needs_you, later blocked, fine landed"
    );
    let why = [
        ("red", "test ! -e broken"),
        ("idle", "changed nothing"),
        ("crash", "on fire"),
        ("stray", "theirs"),
    ];
    why.iter()
        .for_each(|(id, why)| assert!(ran.reason(id).contains(why), "{id}\n{ran}"));
    assert_eq!(project.slices("main"), ["fine"]);
    assert!(
        project
            .git(&["log", "--glob=refs/fanout/", "--format=", "--name-only"])
            .contains("broken")
    );

    project
        .fanout(&["approve", &ran.request("scope"), "--choice", "drop"])
        .ok()
        .says("theirs");
    project.wait_for("stray", "landed");
    assert!(!project.path.join("theirs").exists());
}

#[test]
fn an_unchecked_task_is_marked_and_lands_only_on_a_persons_word() {
    let (project, source) = (Project::new(), task("a", "a", "echo > a"));
    project
        .fanout(&["preview", project.plan(&source)])
        .ok()
        .says("UNCHECKED");
    let ran = project.run(&source).exits(1);
    assert_eq!(
        (ran.states().as_str(), project.slices("main").len()),
        ("a needs_you", 0)
    );
    project.fanout(&["approve", &ran.request("unchecked")]).ok();
    project.wait_for("a", "landed");
}

#[test]
fn a_second_run_redoes_nothing_unless_told_to() {
    let project = Project::new();
    let source = plan(&[task("a", "a", "echo run >> $NOTES/runs; echo line >> a")]);
    let commit = project.run(&source).ok().task("a")["commit"].clone();
    assert_eq!(
        project.run(&source).ok().says("Already done").task("a")["commit"],
        commit
    );
    assert_eq!(
        project
            .fanout(&["preview", "../plan.toml", "--json"])
            .ok()
            .tasks()
            .len(),
        0
    );
    assert_eq!(project.noted("runs").len(), 1);

    project
        .fanout(&["run", "../plan.toml", "--yes", "--again"])
        .ok();
    assert_eq!(project.read("a"), "line\nline\n");
    project
        .run(&plan(&[task("a", "other", "echo > other")]))
        .ok();
    assert_eq!(project.slices("main"), ["a", "a", "a"]);
}

#[test]
fn preview_stores_and_starts_nothing() {
    let project = Project::new();
    let plan = project.plan(&plan(&[task("a", "a", "echo > $NOTES/ran")]));
    let listing = || project.sh("find .. -type f | sort").ok().stdout;
    let before = listing();
    assert_eq!(
        project.fanout(&["preview", plan, "--json"]).ok().states(),
        "a proposed"
    );
    assert_eq!(listing(), before);
}

#[test]
fn with_no_terminal_and_no_yes_the_card_waits_for_approve_or_reject() {
    let project = Project::with(&[("fanout.toml", "verify = 'test -s a'")]);
    let plan = project.plan(&task("a", "a", "echo ran >> $NOTES/runs; echo a > a"));
    let request = project
        .fanout(&["run", plan, "--json"])
        .exits(1)
        .says("trusts these commands")
        .request("batch");
    project.fanout(&["reject", &request]).ok();
    project
        .fanout(&["approve", &request])
        .exits(2)
        .says("no request");

    let ran = project.fanout(&["run", plan, "--json"]).exits(1);
    assert_eq!(
        (ran.states().as_str(), project.noted("runs").len()),
        ("a proposed", 0)
    );
    project
        .fanout(&["approve", "a"])
        .exits(2)
        .says(&ran.request("batch"));
    project
        .fanout(&["approve", &ran.request("batch")])
        .ok()
        .says("echo a > a")
        .says("test -s a");
    project.wait_for("a", "landed");
}

#[test]
fn the_card_warns_of_uncommitted_edits_but_not_of_the_plan_and_config_themselves() {
    let project = Project::new();
    project.write("fanout.toml", CHECKED);
    project.write("plan.toml", task("a", "a", "true"));
    project.write("README.md", "edited");
    project
        .fanout(&["preview", "plan.toml"])
        .ok()
        .says("uncommitted edits to README.md.");
}

#[test]
fn the_operator_token_is_typed_without_echo() {
    let project = Project::new();
    let token = project.fanout(&["token"]).ok().stdout;
    let plan = project.plan(&plan(&[task("a", "a", "echo > a")]));
    let request = project
        .fanout(&["run", plan, "--json"])
        .exits(1)
        .request("batch");
    let mut terminal = Terminal::start(&project.command(FANOUT, &["approve", &request]), 100, 30);
    terminal.wait_for("Operator token:");
    let screen = terminal
        .keys(token.trim())
        .keys(ENTER)
        .wait_for("Started 1 task");
    assert!(
        screen.contains("echo > a") && !screen.contains(token.trim()),
        "{screen}"
    );
    assert_eq!(terminal.exit(), 0);
    project.wait_for("a", "landed");
}

#[test]
fn only_and_branch_choose_what_lands_where() {
    let project = Project::new();
    let plan = project.plan(&plan(
        &["a", "b", "c"].map(|id| task(id, id, &format!("echo > {id}"))),
    ));
    let ran = project
        .fanout(&[
            "run",
            plan,
            "--yes",
            "--json",
            "--only",
            "a,c",
            "--branch",
            "try",
            "--workers",
            "1",
        ])
        .ok();
    assert_eq!(
        (ran.states().as_str(), &ran.task("a")["branch"]),
        ("a landed, c landed", &json!("try"))
    );
    assert_eq!(
        (project.slices("try"), project.slices("main").len()),
        (vec!["a".to_owned(), "c".into()], 0)
    );
    project
        .fanout(&["run", plan, "--yes", "--only", "d"])
        .exits(2)
        .says("`d`");
}

#[test]
fn an_inventory_is_complete_only_when_every_row_is() {
    let project = Project::new();
    let rows = task(
        "port",
        "{item}",
        "test {item} != south -o -e $NOTES/mended && echo > {item}",
    );
    let plan = project.plan(&plan(&[rows + "each = ['north', 'south', 'west']"]));
    let text = project
        .fanout(&["run", plan, "--yes"])
        .exits(1)
        .says("2 of 3")
        .stdout;
    assert!(!text.contains("complete"), "{text}");
    project.write(project.notes.join("mended"), "");
    project.fanout(&["retry", "port-south"]).ok();
    project
        .fanout(&["status"])
        .ok()
        .says("3 of 3")
        .says("complete");
}

#[test]
fn an_interrupt_saves_and_stops_and_resume_carries_on() {
    let project = Project::new();
    let tasks = [
        task("a", "a", "echo a >> $NOTES/runs; echo > a"),
        task("b", "b", &format!("{}; echo > b", latch("b"))) + "after = 'a'\n",
    ];
    let run = project.spawn(&["run", project.plan(&plan(&tasks)), "--yes", "--json"]);
    project.wait_at("b");
    run.signal(libc::SIGINT);
    assert_eq!(
        run.wait().exits(1).says("fanout resume").states(),
        "a landed, b queued"
    );
    assert_eq!(project.engine(), None);

    project.release("b");
    project.fanout(&["resume"]).exits(1).says("fanout approve");
    assert_eq!(
        project.fanout(&["resume", "--yes", "--json"]).ok().states(),
        "a landed, b landed"
    );
    assert_eq!(project.noted("runs").len(), 1);
}

#[test]
fn detached_work_goes_on_until_stop() {
    let project = Project::new();
    let plan = project.plan(&plan(&[task(
        "a",
        "a",
        &format!("{}; echo > a", latch("a")),
    )]));
    project
        .fanout(&["run", plan, "--yes", "--detach"])
        .ok()
        .says("fanout wait");
    project.wait_at("a");
    project.fanout(&["stop"]).ok();
    assert_eq!(
        (
            project.engine(),
            project.status().task("a")["next"].as_str()
        ),
        (None, Some("fanout resume"))
    );
    project.fanout(&["stop"]).ok().says("No engine");

    project.fanout(&["resume", "--yes", "--detach"]).ok();
    project.release("a");
    project.wait_for("a", "landed");
    project.wait_for_no_engine();
}

#[test]
fn a_run_whose_engine_is_stopped_or_killed_says_how_to_go_on() {
    let project = Project::new();
    let plan = project.plan(&plan(&[task(
        "a",
        "a",
        &format!("{}; echo > a", latch("a")),
    )]));
    for end in [
        |project: &Project| drop(project.fanout(&["stop"]).ok()),
        Project::kill_engine,
    ] {
        let run = project.spawn(&["run", plan, "--yes", "--json"]);
        run.wait_to_say("a working");
        end(&project);
        assert_eq!(
            run.wait().exits(1).says("fanout resume").states(),
            "a queued"
        );
    }
}

#[test]
fn a_pause_holds_all_work_until_resume() {
    let project = Project::new();
    let plan = project.plan(&plan(&[task(
        "a",
        "a",
        &format!("{}; echo > a", latch("a")),
    )]));
    let run = project.spawn(&["run", plan, "--yes"]);
    project.wait_at("a");
    project.fanout(&["pause"]).ok();
    project.release("a");
    run.wait_to_say("paused");
    let status = project.status();
    assert_eq!(
        (status.states().as_str(), &status.json()["paused"]),
        ("a working", &json!(true))
    );
    project.fanout(&["resume", "--yes"]).ok();
    run.wait().ok();
}

#[test]
fn a_run_beside_other_work_lists_only_its_own_and_leaves_the_rest_running() {
    let project = Project::new();
    let slow = project.plan(&plan(&[task(
        "slow",
        "slow",
        &format!("{}; echo > slow", latch("slow")),
    )]));
    project.fanout(&["run", slow, "--yes", "--detach"]).ok();
    project.wait_at("slow");
    assert_eq!(
        project
            .run(&plan(&[task("quick", "quick", "echo > quick")]))
            .ok()
            .states(),
        "quick landed"
    );
    assert_eq!(project.status().states(), "slow working, quick landed");
    project.release("slow");
    project.wait_for("slow", "landed");
}

#[test]
fn a_retry_is_followed_through_to_the_tasks_that_it_unblocks() {
    let tasks = [
        task("a", "a", "test -e $NOTES/mended && echo > a"),
        task("b", "b", "echo > b") + "after = 'a'\n",
    ];
    for retry in [
        &["retry", "--json", "a"][..],
        &["retry", "--json", "b", "a"],
    ] {
        let project = Project::new();
        project.run(&plan(&tasks)).exits(1);
        project.write(project.notes.join("mended"), "");
        assert_eq!(project.fanout(retry).ok().states(), "a landed, b landed");
    }
}

#[test]
fn retry_checks_runs_no_worker_and_revert_takes_the_slice_back() {
    let project = Project::new();
    project
        .run(
            &(task("a", "a", "echo a >> $NOTES/runs; echo > a")
                + "verify = 'test -e $NOTES/mended'"),
        )
        .exits(1);
    project.write(project.notes.join("mended"), "");
    assert_eq!(
        project
            .fanout(&["retry", "a", "--checks", "--json"])
            .ok()
            .states(),
        "a landed"
    );
    assert_eq!(project.noted("runs").len(), 1);
    project
        .fanout(&["retry", "aa"])
        .exits(2)
        .says("Did you mean `a`");

    project.user_config("verify = 'true'");
    project.fanout(&["revert", "a"]).ok();
    assert!(!project.path.join("a").exists());
}

#[test]
fn cancel_keeps_the_work_and_only_discard_or_clean_unlanded_drops_it() {
    let project = Project::new();
    let tasks = ["a", "b"].map(|id| task(id, id, &format!("echo > {id}; {}", latch(id))));
    let run = project.spawn(&["run", project.plan(&plan(&tasks)), "--yes", "--json"]);
    for id in ["a", "b"] {
        project.wait_at(id);
        project.fanout(&["cancel", id]).ok();
    }
    assert_eq!(run.wait().exits(1).states(), "a cancelled, b cancelled");
    let saved = || {
        project
            .git(&["for-each-ref", "refs/fanout/work"])
            .lines()
            .count()
    };
    project.fanout(&["clean"]).ok();
    assert_eq!(saved(), 2);
    project.fanout(&["discard", "a"]).ok();
    assert_eq!(saved(), 1);
    project.fanout(&["clean", "--unlanded"]).ok();
    assert_eq!(saved(), 0);
}

#[test]
fn inside_a_task_only_queries_work() {
    let mut project = Project::new();
    let plan = project.plan(&plan(&[task("a", "a", "echo > a")]));
    project.env.insert("FANOUT_TASK".into(), "outer".into());
    for args in [
        &["run", plan, "--yes"][..],
        &["ask", "x"],
        &["resume"],
        &["approve", "1"],
        &["stop"],
        &["init"],
        &[],
    ] {
        project.fanout(args).exits(2).says("FANOUT_TASK");
    }
    project.fanout(&["preview", plan]).ok();
    assert_eq!(project.status().states(), "");
}

#[test]
fn terminal_codes_from_plans_and_commands_never_reach_the_terminal() {
    let project = Project::new();
    let source = task("a", "a", "printf '\\033]0;title\\007\\033[2Jboom'; exit 1")
        + "title = \"Red\\u001b[31m\"\n";
    let plan = project.plan(&plan(&[source]));
    let said = [&["preview", plan][..], &["run", plan, "--yes"], &["status"]]
        .map(|args| project.fanout(args).text());
    assert!(
        said[1].contains("boom") && !said.concat().contains(['\x1b', '\x07']),
        "{said:?}"
    );
}
