//! The state branch, and resuming from git alone.

use serde_json::json;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project, Ran, latch, task, wait_until};
use crate::support::terminal::{CTRL_Y, Terminal};

const PUSH: &str = "push = true\n";

/// A task that writes its own file, and notes that it ran.
fn noting(id: &str) -> String {
    task(
        id,
        &format!("{id}.txt"),
        &format!("echo {id} >> $NOTES/ran; echo {id} > {id}.txt"),
    )
}

/// The same, once its latch is released.
fn held(id: &str) -> String {
    task(
        id,
        &format!("{id}.txt"),
        &format!(
            "{}; echo {id} >> $NOTES/ran; echo {id} > {id}.txt",
            latch(id)
        ),
    )
}

fn plan(tasks: &[String]) -> String {
    format!(
        "goal = 'Fill the shelf'\nverify = 'true'\n{}",
        tasks.concat()
    )
}

/// Runs the plan with one worker, and stops it when `id` is reached.
fn stop_at(project: &Project, tasks: &[String], id: &str, landed: usize) {
    project
        .fanout(&[
            "run",
            project.plan(&plan(tasks)),
            "--yes",
            "--detach",
            "--workers",
            "1",
        ])
        .ok();
    project.wait_at(id);
    wait_until("the slices before it", || {
        project.slices("main").len() == landed
    });
    project.fanout(&["stop"]).ok();
}

fn page(project: &Project) -> String {
    project.git(&["show", "fanout/state:STATE.md"])
}

fn resume(project: &Project) -> Ran {
    project.fanout(&["resume", "--yes", "--json"])
}

/// A file as the first release wrote it. It is never regenerated.
fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/formats/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Commits one change to the state branch, as someone else might.
fn tamper(project: &Project, script: &str) {
    let steps = format!(
        "git worktree add -q ../state fanout/state && cd ../state && {script} && git commit -qam Edit"
    );
    project
        .sh(&format!("({steps}) && git worktree remove ../state"))
        .ok();
}

#[test]
fn a_ten_task_plan_stopped_halfway_is_finished_in_a_clone_with_no_task_run_twice() {
    let (first, ids) = (
        Project::new(),
        (0..10).map(|n| format!("t{n}")).collect::<Vec<_>>(),
    );
    let origin = first.add_origin();
    first.user_config(PUSH);
    let tasks: Vec<_> = ids
        .iter()
        .map(|id| if id == "t5" { held(id) } else { noting(id) })
        .collect();
    stop_at(&first, &tasks, "t5", 5);
    assert_eq!(first.git(&["status", "--porcelain"]), "");
    assert!(
        page(&first).contains("5 of 10 tasks done"),
        "{}",
        page(&first)
    );

    let second = Project::cloned(&origin);
    let before = second.status();
    assert_eq!(
        (&before.task("t4")["state"], &before.task("t5")["next"]),
        (&json!("landed"), &json!("fanout resume"))
    );
    second
        .fanout(&["resume"])
        .exits(1)
        .says("5 tasks for main")
        .says("read from fanout/state")
        .says("Fill the shelf");
    assert!(second.noted("ran").is_empty());
    second.release("t5");
    assert_eq!(resume(&second).ok().tasks().len(), 10);

    let [mut ran, mut slices] = [
        [first.noted("ran"), second.noted("ran")].concat(),
        second.slices("main"),
    ];
    ran.sort();
    slices.sort();
    assert_eq!((&ran, &slices), (&ids, &ids));
    assert_eq!(page(&second).matches("| landed |").count(), 10);
    assert_eq!(
        page(&second).matches("`true` passed").count(),
        10,
        "the first clone's evidence is kept"
    );
}

#[test]
fn with_the_journal_deleted_finished_work_goes_to_its_checks_and_a_cancelled_task_stays_cancelled()
{
    let project = Project::new();
    let tasks = [
        noting("a"),
        noting("b") + &format!("after = 'a'\nverify = '{}'\n", latch("check")),
        held("c"),
    ];
    project
        .fanout(&["run", project.plan(&plan(&tasks)), "--yes", "--detach"])
        .ok();
    project.wait_at("check");
    project.fanout(&["cancel", "c"]).ok();
    project.fanout(&["stop"]).ok();
    project.sh("rm -r .git/fanout").ok();

    ["check", "c"]
        .into_iter()
        .for_each(|name| project.release(name));
    assert_eq!(
        resume(&project).exits(1).states(),
        "a landed, b landed, c cancelled"
    );
    assert_eq!(project.noted("ran"), ["a", "b"]);
    project.fanout(&["retry", "c", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["a", "b", "c"]);
}

#[test]
fn a_killed_engines_state_is_caught_up_past_its_stale_lock() {
    let project = Project::new();
    project
        .fanout(&[
            "run",
            project.plan(&plan(&[noting("a"), held("b")])),
            "--yes",
            "--detach",
        ])
        .ok();
    project.wait_for("a", "landed");
    project.kill_engine();
    project.fanout(&["clean"]).ok();
    project.wait_for_no_engine();
    project.sh("git update-ref -d refs/heads/fanout/state; mkdir -p .git/refs/heads/fanout; touch .git/refs/heads/fanout/state.lock").ok();
    project.fanout(&["clean"]).ok();
    project.wait_for_no_engine();
    assert!(
        page(&project).contains("`a` Do a | landed")
            && page(&project).contains("`b` Do b | queued")
    );
}

#[test]
fn a_models_unlanded_work_and_the_standing_instructions_travel_and_no_key_does() {
    const KEY: &str = "plain-words-no-shape";
    let server = ModelServer::start(|request| match (request.model.as_str(), request.step) {
        ("coordinator", 0) => {
            let tasks = json!([{"id": "a", "goal": format!("Write a.txt with {KEY}"), "write": "a.txt", "verify": "test -s a.txt"}]);
            Reply::call("remember", json!({"text": "Use short lines"}))
                .and("propose_tasks", json!({"tasks": tasks}))
        }
        ("worker", 0) => Reply::write("a.txt", "half\n"),
        ("worker", _) => Reply::call("give_up", json!({"reason": format!("It wants {KEY}")})),
        _ => Reply::text("Noted."),
    });
    let mut first = Project::new();
    let origin = first.add_origin();
    first.env.insert("SERVICE_TOKEN".into(), KEY.into());
    first.user_config(
        &(PUSH.to_owned() + &server.config("openai-chat", &["coordinator", "worker"])),
    );
    first.fanout(&["ask", "Go", "--yes"]).exits(1);
    let stored = first.git(&["log", "-p", "--first-parent", "fanout/state"]);
    assert!(
        !stored.contains(KEY) && stored.contains("It wants [redacted]"),
        "{stored}"
    );
    assert!(
        page(&first).contains("### Needs a person") && page(&first).contains("Spent"),
        "{}",
        page(&first)
    );

    let second = Project::cloned(&origin);
    assert_eq!(
        second.status().json()["usage"],
        first.status().json()["usage"]
    );
    resume(&second).exits(2).says("fanout/state");
    let server = ModelServer::start(|_| Reply::text("It is all there."));
    second.user_config(&server.config("openai-chat", &["worker"]));
    resume(&second).ok();
    assert_eq!(second.read("a.txt"), "half\n");
    assert!(server.requests()[0].mentions("Use short lines"));
}

#[test]
fn work_and_commands_that_hold_a_key_stay_behind() {
    let mut first = Project::new();
    let origin = first.add_origin();
    first
        .env
        .insert("SERVICE_TOKEN".into(), "plain-words-no-shape".into());
    first.user_config(PUSH);
    let leaky = task("a", "a.txt", "echo plain-words-no-shape > a.txt") + "verify = 'false'\n";
    first
        .run(&plan(&[leaky]))
        .exits(1)
        .says("The saved work of a holds a key");
    let second = Project::cloned(&origin);
    assert!(
        !second
            .git(&["log", "-p", "--all"])
            .contains("plain-words-no-shape")
    );
    assert!(
        resume(&second)
            .exits(1)
            .reason("a")
            .contains("held a secret")
    );
}

#[test]
fn a_rebased_slice_counts_and_a_reverted_one_does_not() {
    let project = Project::new();
    let both = plan(&[noting("a"), noting("b") + "after = 'a'\n"]);
    project.run(&both).ok();
    project.sh("git switch -qc new main~2 && git commit -q --allow-empty -m New && git rebase -q new main").ok();
    assert_eq!(
        project.status().task("b")["commit"],
        project.git(&["rev-parse", "main"])
    );
    resume(&project).ok().says("Nothing is left");

    project.git(&["revert", "--no-edit", "main"]);
    assert!(project.status().reason("b").contains("was reverted"));
    let clone = Project::cloned(&project.path);
    assert_eq!(clone.status().states(), "a landed, b failed");
    resume(&clone).ok();
    assert_eq!(clone.noted("ran"), ["b"]);
    project.fanout(&["retry", "b"]).ok();
    assert_eq!(project.noted("ran"), ["a", "b", "b"]);
}

#[test]
fn after_a_squash_it_asks_and_remembers_the_answer_and_after_a_reset_it_redoes() {
    let project = Project::new();
    let both = plan(&[noting("a"), noting("b") + "after = 'a'\n"]);
    project.run(&both).ok();
    project.git(&["reset", "-q", "--hard", "main~1"]);
    assert_eq!(project.status().states(), "a landed, b failed");
    project.run(&both).ok();
    assert_eq!(project.noted("ran"), ["a", "b", "b"]);

    project
        .sh("git reset -q --soft main~2 && git commit -qm Squashed")
        .ok();
    assert_eq!(
        resume(&Project::cloned(&project.path)).exits(1).states(),
        "a needs_you, b needs_you"
    );
    for _ in 0..2 {
        project.run(&both).exits(1).request("squashed");
    }
    for id in ["a", "b"] {
        project.fanout(&["approve", id, "--choice", "landed"]).ok();
    }
    assert_eq!(project.run(&both).ok().states(), "a landed, b landed");
    let clone = Project::cloned(&project.path);
    assert_eq!(resume(&clone).ok().states(), "a landed, b landed");
    assert_eq!(clone.status().states(), "a landed, b landed");
    assert_eq!(
        (project.noted("ran").len(), clone.noted("ran").len()),
        (3, 0)
    );
}

#[test]
fn another_branchs_plan_is_asked_about_only_once_it_is_squashed_in() {
    let project = Project::new();
    let one = project.plan(&plan(&[noting("a")]));
    for branch in ["feature", "other"] {
        project
            .fanout(&["run", one, "--yes", "--branch", branch])
            .ok();
    }
    assert_eq!(project.noted("ran").len(), 2);
    project
        .sh("git merge -q --squash feature && git commit -qm Squashed")
        .ok();
    project
        .fanout(&["run", one, "--yes", "--json"])
        .exits(1)
        .request("squashed");
    assert_eq!(project.noted("ran").len(), 2);
}

#[test]
fn a_squashed_slice_is_asked_about_when_its_file_changed_again_in_slices_that_landed_together() {
    let project = Project::new();
    project.user_config("check_slots = 2\n");
    let on_feature = |tasks: &[String]| {
        let file = project.plan(&plan(tasks));
        project
            .fanout(&["run", file, "--yes", "--branch", "feature"])
            .ok();
    };
    on_feature(&[noting("a")]);

    // The top slice comes first in the plan, and has passed by the time that the one below it does.
    let change = format!("{}; echo again > a.txt", latch("top"));
    let top = task("top", "a.txt", &change) + "verify = 'touch $NOTES/below.released'\n";
    let slow_check = format!("touch $NOTES/top.released; {}; sleep 0.3", latch("below"));
    on_feature(&[top, noting("below") + &format!("verify = '{slow_check}'\n")]);

    project
        .sh("git merge -q --squash feature && git commit -qm Squashed")
        .ok();
    let again = project.run(&plan(&[noting("a")]));
    again.exits(1).request("squashed");
    assert_eq!(project.noted("ran"), ["a", "below"]);
}

#[test]
fn two_clones_that_both_advanced_are_reconciled_by_task_and_never_by_force() {
    let first = Project::new();
    let origin = first.add_origin();
    first
        .sh("git -C ../origin config receive.denyNonFastForwards true")
        .ok();
    let second = Project::cloned(&origin);
    [&first, &second]
        .into_iter()
        .for_each(|project| project.user_config(PUSH));
    first.run(&plan(&[noting("a")])).ok();
    let pushed = first.git(&["rev-parse", "fanout/state"]);
    second
        .run(&plan(&[noting("b")]))
        .ok()
        .says("main is not pushed");
    second.git(&["pull", "-q", "--rebase", "origin", "main"]);
    assert_eq!(resume(&second).ok().json()["warnings"], json!([]));

    let third = Project::cloned(&origin);
    third.git(&[
        "merge-base",
        "--is-ancestor",
        &pushed,
        "origin/fanout/state",
    ]);
    assert_eq!(third.status().states(), "b landed, a landed");
    assert_eq!(
        third.status().task("b")["commit"],
        third.git(&["rev-parse", "main"])
    );
}

#[test]
fn what_another_clone_finished_is_not_redone_before_or_after_it_is_pulled() {
    let first = Project::new();
    let origin = first.add_origin();
    first.user_config(PUSH);
    stop_at(&first, &[noting("a"), held("b")], "b", 1);
    let second = Project::cloned(&origin);
    second.user_config(PUSH);
    [&first, &second]
        .into_iter()
        .for_each(|project| project.release("b"));
    resume(&second).ok();

    first.git(&["fetch", "-q"]);
    resume(&first)
        .exits(2)
        .says("origin/main has slices that main lacks: b");
    first
        .fanout(&["run", "../plan.toml", "--yes"])
        .exits(2)
        .says("git pull");
    first.git(&["pull", "-q"]);
    assert_eq!(first.status().states(), "a landed, b landed");
    assert_eq!(resume(&first).ok().states(), "a landed, b landed");
    assert_eq!(first.noted("ran"), ["a"]);
}

#[test]
fn a_slice_that_is_pulled_is_not_made_again_by_a_retry_an_approval_or_a_running_worker() {
    let one = plan(&[task(
        "a",
        "a",
        &format!(
            "test ! -e $NOTES/fails || exit 1; {}; echo once >> a",
            latch("a")
        ),
    )]);
    let (other, pull) = (Project::new(), "git pull -q");
    let clones = [(); 3].map(|()| Project::cloned(&other.path));
    let [failed, pending, working] = &clones;
    other.release("a");
    other.run(&one).ok();

    failed.write(failed.notes.join("fails"), "");
    failed.run(&one).exits(1);
    failed
        .sh(&format!("{pull} && rm $NOTES/fails && fanout retry a"))
        .ok();

    let card = pending
        .fanout(&["run", pending.plan(&one), "--json"])
        .request("batch");
    pending
        .sh(&format!("{pull} && fanout approve {card} && fanout wait"))
        .ok();

    let running = working.spawn(&["run", working.plan(&one), "--yes"]);
    working.wait_at("a");
    working.sh(pull).ok();
    working.release("a");
    running.wait().ok();
    for clone in &clones {
        assert_eq!(
            (clone.slices("main").len(), clone.status().states()),
            (1, "a landed".into())
        );
    }
}

#[test]
fn what_a_teammate_landed_and_squashed_is_asked_about_and_a_shallow_clone_is_warned() {
    let first = Project::new();
    let one = plan(&[noting("a")]);
    first
        .fanout(&["run", first.plan(&one), "--yes", "--branch", "feature"])
        .ok();
    first
        .sh("git merge -q --squash feature && git commit -qm Squashed")
        .ok();
    let second = Project::cloned(&first.path);
    second.git(&["config", "user.email", "mate@example.com"]);
    second.run(&one).exits(1).request("squashed");

    let shallow = Project::no_repository();
    shallow
        .sh(&format!(
            "git clone -q --depth 1 file://{} .",
            first.path.display()
        ))
        .ok();
    shallow
        .fanout(&["preview", shallow.plan(&one)])
        .ok()
        .says("git fetch --unshallow");
}

#[test]
fn a_branch_that_was_renamed_is_not_made_again() {
    let project = Project::new();
    let tasks = [held("a")];
    stop_at(&project, &tasks, "a", 0);
    project.git(&["branch", "-m", "trunk"]);
    project.release("a");
    assert!(
        resume(&project)
            .exits(1)
            .reason("a")
            .contains("the branch main is gone")
    );
    project.run(&plan(&tasks)).ok();
    assert_eq!(
        (
            project.slices("trunk").len(),
            project.git(&["branch", "--list", "main"])
        ),
        (1, String::new())
    );
}

#[test]
fn a_plan_of_another_owner_or_branch_is_taken_only_when_asked() {
    let first = Project::new();
    stop_at(&first, &[noting("a"), held("b")], "b", 1);
    let second = Project::cloned(&first.path);
    second.release("b");
    second.git(&["switch", "-qc", "side"]);
    resume(&second)
        .ok()
        .says("git switch main && fanout resume");
    second
        .sh("git switch -q main && git config user.email mate@example.com")
        .ok();
    assert!(
        resume(&second)
            .ok()
            .says("fanout resume --from test@example.com")
            .tasks()
            .is_empty()
    );
    second
        .fanout(&["resume", "--from", "nobody@example.com"])
        .exits(2)
        .says("test@example.com on main");
    second
        .fanout(&["handoff", "--from", "test@example.com"])
        .ok()
        .says("- b queued");
    second
        .fanout(&["resume", "--yes", "--from", "Test@example.com"])
        .ok();
    assert_eq!(second.noted("ran"), ["b"]);
    assert!(
        page(&second).contains("by `mate@example.com`")
            && page(&second).contains("by `test@example.com`")
    );
}

#[test]
fn the_tui_in_a_fresh_clone_shows_what_is_left_on_a_card_with_no_clock() {
    let first = Project::new();
    stop_at(&first, &[noting("a"), held("b")], "b", 1);
    let second = Project::cloned(&first.path);
    second.release("b");
    let terminal = Terminal::start(&second.command(FANOUT, &[]), 140, 40);
    terminal.wait_for("its tasks were read from git");
    terminal.keys(CTRL_Y);
    second.wait_for("b", "landed");
    assert_eq!(second.noted("ran"), ["b"]);
}

#[test]
fn a_declined_card_leaves_the_plan_in_git_to_be_offered_again() {
    let first = Project::new();
    stop_at(&first, &[held("a")], "a", 0);
    let second = Project::cloned(&first.path);
    let card = second
        .fanout(&["resume", "--json"])
        .exits(1)
        .request("batch");
    second.fanout(&["reject", &card]).ok();
    second.release("a");
    assert_eq!(resume(&second).ok().states(), "a landed");
}

#[test]
fn a_teammates_standing_instructions_are_all_on_the_card_and_kept_only_if_it_is_approved() {
    let first = Project::new();
    stop_at(&first, &[held("a")], "a", 0);
    let rules = json!((0..30).map(|n| format!("Rule {n}.")).collect::<Vec<_>>());
    tamper(
        &first,
        &format!(
            "sed '1s/}}$/,\"instructions\":{rules}}}/' plans/* > ../x && cat ../x > plans/$(ls plans)"
        ),
    );
    let second = Project::cloned(&first.path);
    second.git(&["config", "user.email", "mate@example.com"]);
    let kept = || {
        second
            .read(".git/fanout/journal/000001.jsonl")
            .matches("\"remembered\"")
            .count()
    };
    second
        .fanout(&["resume", "--from", "test@example.com"])
        .exits(1)
        .says("Rule 0.")
        .says("Rule 29.");
    second
        .fanout(&["reject", &second.status().request("batch")])
        .ok();
    assert_eq!(kept(), 0);

    second.release("a");
    second
        .fanout(&["resume", "--yes", "--from", "test@example.com"])
        .ok();
    assert_eq!(kept(), 30);
    second.fanout(&["handoff", "--json"]).ok().says("Rule 29.");
}

#[test]
fn an_instruction_that_held_a_secret_does_not_come_back_as_a_second_one() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::call(
            "remember",
            json!({"text": "Log in with plain-words-no-shape"}),
        ),
        _ => Reply::text("Noted."),
    });
    let mut project = Project::new();
    project
        .env
        .insert("SERVICE_TOKEN".into(), "plain-words-no-shape".into());
    project.user_config(&server.config("openai-chat", &["coordinator"]));
    project.fanout(&["ask", "Remember", "--yes"]).ok();
    project.run(&plan(&[noting("a")])).ok();
    assert!(
        page(&project).contains("Log in with \\[redacted]"),
        "{}",
        page(&project)
    );
    resume(&project).ok();
    assert_eq!(
        project
            .read(".git/fanout/journal/000001.jsonl")
            .matches("\"remembered\"")
            .count(),
        1
    );
}

#[test]
fn a_stale_clone_hides_no_answer_and_a_repeat_replaces_it() {
    let script = format!(
        "{}; echo look >> $NOTES/ran; test ! -e $NOTES/broken && echo Found it",
        latch("look")
    );
    let look =
        format!("[[task]]\nid = 'look'\nkind = 'explore'\ngoal = 'Look'\nrun = '''{script}'''\n");
    // The coordinator's questions are all asked as with --again.
    for flags in [&[][..], &["--again"]] {
        let first = Project::new();
        let origin = first.add_origin();
        first.user_config(PUSH);
        first
            .fanout(&[&["run", first.plan(&look), "--yes", "--detach"], flags].concat())
            .ok();
        first.wait_at("look");
        first.fanout(&["stop"]).ok();
        let second = Project::cloned(&origin);
        second.user_config(PUSH);
        second.release("look");
        assert_eq!(resume(&second).ok().states(), "look answered");

        first.fanout(&["cancel", "look"]).ok();
        resume(&first);
        first.wait_for_no_engine();
        let third = Project::cloned(&origin);
        third.git(&[
            "merge-base",
            "--is-ancestor",
            &first.git(&["rev-parse", "fanout/state"]),
            "origin/fanout/state",
        ]);
        assert_eq!(third.status().states(), "look answered", "{flags:?}");
        third.fanout(&["handoff"]).ok().says("Found it");
        assert_eq!(resume(&first).code, 0);
        assert_eq!(
            (first.status().states().as_str(), first.noted("ran").len()),
            ("look answered", 0)
        );

        third.user_config(PUSH);
        third.release("look");
        third.write(third.notes.join("broken"), "");
        third
            .fanout(&["run", third.plan(&look), "--yes", "--again"])
            .exits(1);
        assert_eq!(Project::cloned(&origin).status().states(), "look failed");
    }
}

#[test]
fn a_secret_that_is_also_an_id_or_a_commit_leaves_the_plan_whole() {
    let mut first = Project::new();
    first.env.insert("DB_PASSWORD".into(), "postgres".into());
    first
        .env
        .insert("CACHE_KEY".into(), first.git(&["rev-parse", "main"]));
    let tasks = [
        task("postgres-up", "a.txt", "echo a > a.txt"),
        held("b") + "after = 'postgres-up'\n",
    ];
    stop_at(&first, &tasks, "b", 1);
    let second = Project::cloned(&first.path);
    second.release("b");
    assert_eq!(
        resume(&second).ok().states(),
        "postgres-up landed, b landed"
    );
}

#[test]
fn a_plan_past_its_size_limit_is_not_read() {
    let project = Project::new();
    stop_at(&project, &[held("a")], "a", 0);
    project.git(&["config", "core.looseCompression", "1"]);
    tamper(
        &project,
        "dd if=/dev/null of=plans/$(ls plans) bs=1048576 seek=257",
    );
    project.sh("rm -r .git/fanout").ok();
    resume(&project).exits(2).says("larger than 256 MB");
}

#[test]
fn a_newer_format_a_damaged_plan_and_a_bad_task_are_refused_and_left_alone() {
    let first = Project::new();
    stop_at(&first, &[held("a")], "a", 0);
    for (edit, said) in [
        (
            "sed 's,\"a.txt\",\"../a.txt\",' plans/* > ../x && cat ../x > plans/$(ls plans)",
            "fanout/state: task `a`",
        ),
        (
            "echo '{' >> plans/$(ls plans)",
            ".jsonl:3: the plan is damaged",
        ),
        ("echo 2 > FORMAT", "a newer fanout wrote fanout/state"),
    ] {
        tamper(&first, edit);
        let second = Project::cloned(&first.path);
        resume(&second).exits(2).says(said);
        assert_eq!(second.git(&["branch", "--list", "fanout/*"]), "");
    }
    let tip = first.git(&["rev-parse", "fanout/state"]);
    first
        .run(&plan(&[noting("b")]))
        .exits(2)
        .says("Upgrade fanout");
    resume(&first).exits(2);
    assert_eq!(first.git(&["rev-parse", "fanout/state"]), tip);
}

#[test]
fn the_state_branch_is_not_moved_under_a_checkout_of_it() {
    let project = Project::new();
    project.run(&plan(&[noting("a")])).ok();
    project.git(&["worktree", "add", "-q", "../state", "fanout/state"]);
    project
        .run(&plan(&[noting("b")]))
        .ok()
        .says("fanout/state is not up to date: it is checked out");
    assert_eq!(
        project.git(&["-C", "../state", "status", "--porcelain"]),
        ""
    );
    project.git(&["worktree", "remove", "../state"]);
    assert_eq!(resume(&project).ok().json()["warnings"], json!([]));
    assert!(page(&project).contains("`b` Do b | landed"));
}

#[test]
fn operator_checks_hold_nothing_up_and_are_recorded_in_any_clone() {
    let first = Project::new();
    let flash = |id| noting(id) + "operator = './flash --port \"a|b\"'\n";
    let all = plan(&[flash("a"), noting("b") + "after = 'a'\n", flash("c")]);
    assert_eq!(
        first.run(&all).ok().states(),
        "a pending_operator, b landed, c pending_operator"
    );
    assert!(
        page(&first).contains("```sh\n./flash --port \"a|b\"\n```"),
        "{}",
        page(&first)
    );
    first.fanout(&["approve", "c", "--choice", "failed"]).ok();
    first.wait_for_no_engine();

    let second = Project::cloned(&first.path);
    assert_eq!(
        resume(&second).exits(1).states(),
        "a pending_operator, b landed, c failed"
    );
    second.fanout(&["approve", "a", "--choice", "passed"]).ok();
    second.wait_for_no_engine();
    let third = Project::cloned(&second.path);
    assert_eq!(
        third.run(&all).ok().states(),
        "a landed, b landed, c pending_operator"
    );
    assert!(second.noted("ran").is_empty() && third.noted("ran").is_empty());
}

#[test]
fn an_inventory_is_complete_only_when_every_row_is_even_in_a_clone() {
    let first = Project::new();
    let port = task(
        "port",
        "{item}.txt",
        "test {item} != south -o -e $NOTES/mended && echo x > {item}.txt",
    );
    first
        .run(&plan(&[port + "each = ['north', 'south']\n"]))
        .exits(1);
    let second = Project::cloned(&first.path);
    second
        .fanout(&["status"])
        .ok()
        .says("1 of 2")
        .says("unfinished");
    second.write(second.notes.join("mended"), "");
    second
        .fanout(&["resume", "--yes"])
        .ok()
        .says("2 of 2")
        .says("complete");
}

#[test]
fn the_first_format_of_the_state_branch_still_opens() {
    let project = Project::new();
    project.git(&["switch", "-q", "--orphan", "fanout/state"]);
    project.commit(&[
        ("FORMAT", "1\n"),
        ("plans/main.jsonl", &fixture("state-1.jsonl")),
    ]);
    project.git(&["switch", "-q", "main"]);
    let status = project.status();
    assert_eq!(
        status.states(),
        "parse needs_you, flash needs_you, print failed, docs blocked, where answered"
    );
    assert!(
        status.reason("print").contains("test -s missing") && status.json()["usage"]["output"] != 0
    );
    project
        .fanout(&["handoff"])
        .ok()
        .says("Goal: Read durations")
        .says("Use short lines");
}

#[test]
fn the_first_format_of_the_journal_still_opens() {
    let project = Project::new();
    project.write(
        ".git/fanout/journal/000001.jsonl",
        fixture("journal-1.jsonl"),
    );
    let status = project.status();
    assert_eq!(
        status.states(),
        "parse landed, flash pending_operator, print failed, docs blocked, where answered"
    );
    assert!(status.json()["usage"]["output"] != 0);
    project.fanout(&["log"]).ok().says("approve");
}

#[test]
fn two_cards_for_a_new_branch_need_not_have_one_base() {
    let project = Project::new();
    let propose = |id| {
        project.fanout(&[
            "run",
            project.plan(&plan(&[noting(id)])),
            "--branch",
            "new",
            "--json",
        ])
    };
    let first = propose("a").request("batch");
    project.commit(&[("mine", "")]);
    propose("b");
    project.fanout(&["approve", &first]).ok();
    project.wait_for("a", "landed");
}
