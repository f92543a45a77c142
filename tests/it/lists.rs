//! Markdown task lists through the real binary: scopes, ticks, and edits during a run.

use serde_json::json;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, Ran, Running, latch, wait_until};

/// A worker that writes `ID.txt`, after waiting at its latch if the task is `held`. One runs at a time.
fn with_list(list: &str, held: &str) -> Project {
    let project = Project::with(&[("TASKS.md", list)]);
    project.user_config(&config(held));
    project
}

pub fn config(held: &str) -> String {
    let work = format!(
        "if [ $FANOUT_TASK = \"{held}\" ]; then {}; fi; echo $FANOUT_TASK >> $NOTES/ran; cp $FANOUT_PACKET $FANOUT_TASK.txt",
        latch("held")
    );
    format!(
        "workers = 1\nverify = 'true'\n[profile.script]\ncommand = '{work}'\n[roles]\nworker = 'script'\n"
    )
}

fn boxes(ids: &[&str]) -> String {
    ids.iter()
        .map(|id| format!("- [ ] {id} Write `{id}.txt`\n"))
        .collect()
}

fn run(project: &Project) -> Ran {
    project.fanout(&["run", "TASKS.md", "--yes", "--json"])
}

fn run_until_held(project: &Project) -> Running {
    let running = project.spawn(&["run", "TASKS.md", "--yes", "--json"]);
    project.wait_at("held");
    running
}

#[test]
fn parallel_slices_each_tick_their_own_task_and_move_the_score() {
    let list = format!(
        "\u{feff}# Plan\n\nProgress: 0 / 4\n\n{}",
        boxes(&["T1", "T2", "T3", "T4"])
    )
    .replace('\n', "\r\n");
    let project = with_list(&list, "");
    project
        .fanout(&["run", "TASKS.md", "--yes", "--workers", "4"])
        .ok();
    assert_eq!(
        project.read("TASKS.md"),
        list.replace("[ ]", "[x]").replace("0 / 4", "4 / 4")
    );
    for (back, id) in project.slices("main").iter().rev().enumerate() {
        let changed = project.git(&[
            "show",
            "--format=",
            "--numstat",
            &format!("main~{back}"),
            "--",
            "TASKS.md",
        ]);
        assert_eq!(changed, "2\t2\tTASKS.md", "{id}");
    }
    run(&project)
        .ok()
        .says("TASKS.md has no open task: 4 of 4 tasks done");
    project
        .fanout(&["preview", "TASKS.md"])
        .ok()
        .says("has no open task");
    assert_eq!(project.noted("ran").len(), 4);
}

#[test]
fn a_folder_with_a_file_per_task_is_worked_through_in_order_of_its_dependencies() {
    let file = |id: &str, more: &str| {
        format!("---\nid: {id}\ntitle: Write it\nstatus: To Do\nfiles: [{id}.txt]\n{more}---\n")
    };
    let project = Project::with(&[
        ("tasks/a.md", &file("M-1", "dependencies: [M-2]\n")),
        ("tasks/b.md", &file("M-2", "")),
    ]);
    project.user_config(&config(""));
    project.fanout(&["run", "tasks", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["M-2", "M-1"]);
    assert_eq!(
        project.read("tasks/b.md"),
        file("M-2", "").replace("To Do", "Done")
    );
}

#[test]
fn debt_rows_are_quoted_and_closed_and_the_archive_is_never_read() {
    let list = "## Task 1: Round once\n\nTouch: `1.txt`\n\nRead: `old/notes.md:1-1`\n\nDebt: TD-1\n\nCloses: TD-2\n";
    let debt = "| ID | What | Status |\n|-|-|-|\n| TD-1 | Slow sums | open |\n| TD-2 | Rounds twice | open |\n";
    let stale = debt.replace("Slow sums", "Outdated");
    let project = Project::with(&[
        ("TASKS.md", list),
        ("z-debt.md", debt),
        ("old/debt.md", &stale),
        ("old/notes.md", "Outdated\n"),
    ]);
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::call("read", json!({"path": "old/notes.md"}))
            .and("search", json!({"pattern": "Outdat|Slow"})),
        1 => Reply::write("1.txt", "1\n"),
        _ => Reply::text("Done."),
    });
    project.user_config(&format!(
        "archive = 'old/'\nverify = 'true'\n{}",
        server.config("openai-chat", &["worker"])
    ));
    run(&project).ok();
    let last = server.requests().pop().unwrap();
    assert!(
        last.mentions("Slow sums")
            && last.mentions("Rounds twice")
            && !last.body.to_string().contains("Outdated")
    );
    assert!(
        last.results[0].contains("is archived") && last.results[1].contains("z-debt.md"),
        "{:?}",
        last.results
    );
    assert_eq!(
        project.read("z-debt.md"),
        debt.replace("twice | open", "twice | closed")
    );
    assert_eq!(
        project.git(&["show", "--format=", "--name-only"]),
        "1.txt\nTASKS.md\nz-debt.md"
    );
}

#[test]
fn with_no_coordinator_tasks_without_a_scope_are_named_and_nothing_starts() {
    let project = with_list("- [ ] T1 Write `T1.txt`\n- [ ] T2 Make it faster\n", "");
    assert_eq!(
        project
            .fanout(&["preview", "TASKS.md", "--json"])
            .ok()
            .task("T2")["write"],
        json!([])
    );
    run(&project)
        .exits(2)
        .says("TASKS.md:2: T2")
        .says("no coordinator");
    project
        .fanout(&["run", "TASKS.md", "--yes", "--only", "t1"])
        .ok();
    assert_eq!(project.noted("ran"), ["T1"]);
}

fn with_coordinator(project: &Project, server: &ModelServer) {
    let provider = format!(
        "[provider.local]\napi = 'openai-chat'\nbase_url = '{}'\n",
        server.url()
    );
    project.user_config(&format!(
        "{}coordinator = 'lead'\n{provider}{}",
        config(""),
        ModelServer::profile("lead")
    ));
}

#[test]
fn the_coordinator_proposes_scopes_on_the_card_and_changes_nothing_else() {
    let server = ModelServer::start(|request| {
        let offer = |id: &str, write: &str| json!({"id": id, "goal": "Something else", "write": write, "run": "touch x"});
        match request.step {
            0 => Reply::call(
                "propose_tasks",
                json!({"tasks": [offer("T1", "T1.txt"), offer("T2", "../out"), offer("T9", "x")]}),
            ),
            1 => Reply::call("propose_tasks", json!({"tasks": [offer("T2", "T2.txt")]})),
            _ => Reply::text("Scoped."),
        }
    });
    let project = Project::with(&[("src/lib.rs", "")]);
    with_coordinator(&project, &server);
    // Outside the repository it can't be ticked, so only the trailers say what has landed.
    project.write(
        "../TASKS.md",
        "- [ ] T1 Make it smaller\n- [ ] T2 Make it faster\n",
    );
    project
        .fanout(&["run", "../TASKS.md"])
        .exits(1)
        .says("write    T2.txt")
        .says("Make it faster");
    assert!(project.noted("ran").is_empty() && server.requests()[0].mentions("src/lib.rs"));
    assert!(
        server.requests()[1]
            .last()
            .contains("still need `write`, under exactly these ids: T2")
    );

    let card = project.status().request("batch");
    project.fanout(&["approve", &card]).ok();
    project.fanout(&["wait"]).ok();
    project.wait_for_no_engine();
    project
        .sh("rm -r .git/fanout && git branch -qD fanout/state")
        .ok();
    assert_eq!(
        project
            .fanout(&["run", "../TASKS.md", "--yes", "--json"])
            .ok()
            .states(),
        "T1 landed, T2 landed"
    );
    assert!(project.read("T2.txt").contains("Make it faster"));
    assert_eq!(
        (project.noted("ran").len(), server.requests().len()),
        (2, 3)
    );
}

#[test]
fn a_scope_is_paid_for_once_and_a_coordinator_that_gives_none_starts_nothing() {
    let server = ModelServer::start(|request| match request.last() {
        last if last.contains("smaller") => Reply::call(
            "propose_tasks",
            json!({"tasks": [{"id": "T1", "goal": "x", "write": "T1.txt", "verify": "test -e $NOTES/mended"}]}),
        ),
        _ => Reply::text("That is all."),
    });
    let project = Project::with(&[(
        "TASKS.md",
        "- [ ] T1 Make it smaller\n- [ ] T2 Make it faster\n",
    )]);
    with_coordinator(&project, &server);
    run(&project)
        .exits(1)
        .says("TASKS.md:2: T2")
        .says("the coordinator proposed none");
    assert!(project.noted("ran").is_empty());

    let only = || project.fanout(&["run", "TASKS.md", "--yes", "--only", "T1", "--json"]);
    assert_eq!(only().exits(1).states(), "T1 failed");
    let asked = server.requests().len();
    project.write(project.notes.join("mended"), "");
    only().ok();
    assert_eq!(
        (
            server.requests().len(),
            project.read("TASKS.md").matches("[x] T1").count()
        ),
        (asked, 1)
    );
}

#[test]
fn under_yes_ticked_and_removed_tasks_never_start_and_new_and_changed_ones_run() {
    let list = boxes(&["T1", "T2", "T3", "T4"]) + "- [ ] T5 Write `T5.txt` (depends on T2, T4)\n";
    let project = with_list(&list, "T1");
    let running = run_until_held(&project);
    let edited = list
        .replace("[ ] T2", "[x] T2")
        .replace(&boxes(&["T3"]), "")
        .replace("`T4.txt`", "`T4.txt` neatly")
        + &boxes(&["T6"]);
    project.commit(&[("TASKS.md", &edited)]);
    project.release("held");
    let ran = running.wait().ok();
    let mut started = project.noted("ran");
    started.sort();
    assert_eq!(
        (started, ran.tasks().len()),
        (["T1", "T4", "T5", "T6"].map(String::from).into(), 4),
        "{ran}"
    );
    assert!(project.read("T4.txt").contains("neatly"));
    let place = |id| project.slices("main").iter().position(|slice| slice == id);
    assert!(place("T4") < place("T5"));
    assert_eq!(project.read("TASKS.md"), edited.replace("[ ]", "[x]"));
}

#[test]
fn without_yes_a_task_added_during_the_run_waits_on_a_card() {
    let project = with_list(&boxes(&["T1"]), "T1");
    let card = project
        .fanout(&["run", "TASKS.md", "--json"])
        .exits(1)
        .request("batch");
    project.fanout(&["approve", &card]).ok();
    project.wait_at("held");
    project.commit(&[("TASKS.md", &boxes(&["T1", "T2"]))]);
    project.release("held");
    project.wait_for_no_engine();
    assert_eq!(project.status().states(), "T1 landed, T2 proposed");
    project
        .fanout(&["approve", &project.status().request("batch")])
        .ok()
        .says("added to or changed in TASKS.md");
    project.wait_for("T2", "landed");
}

#[test]
fn a_list_that_breaks_or_belongs_to_another_branch_withdraws_nothing() {
    for edit in [
        "echo prose > TASKS.md",
        "git switch -qc side && echo '- [ ] T9 Write `T9.txt`' > TASKS.md && git commit -qam Other",
    ] {
        let project = with_list(&boxes(&["T1", "T2"]), "T1");
        let running = run_until_held(&project);
        project.sh(edit).ok();
        project.release("held");
        assert_eq!(running.wait().ok().states(), "T1 landed, T2 landed");
    }
}

#[test]
fn a_tick_follows_in_a_checked_commit_once_the_users_edits_to_the_list_are_committed() {
    let list = format!("Progress: 0 / 2\n\n{}", boxes(&["T1", "T2"]));
    let project = with_list(&list, "");
    let edited = format!("# My notes\n\n{list}");
    project.write("TASKS.md", &edited);
    run(&project).ok().says("T1, T2 landed unticked");
    assert_eq!(
        (
            project.read("TASKS.md"),
            project.git(&["show", "main:TASKS.md"]) + "\n"
        ),
        (edited.clone(), list)
    );

    project.git(&["commit", "-qam", "Notes"]);
    assert_eq!(run(&project).ok().json()["warnings"], json!([]));
    assert_eq!(
        project.read("TASKS.md"),
        edited.replace("[ ]", "[x]").replace("0 / 2", "2 / 2")
    );
    assert_eq!(
        project.git(&["log", "-1", "--format=%B"]),
        "Tick T1, T2 in TASKS.md\n\nFanout-Check: true"
    );
    assert_eq!(
        (project.slices("main").len(), project.noted("ran").len()),
        (2, 2)
    );

    project.commit(&[("TASKS.md", &edited)]);
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(
        project.read("TASKS.md"),
        edited,
        "a tick that was taken back is not made again"
    );
}

#[test]
fn a_tick_that_becomes_possible_during_the_run_is_made_before_it_ends() {
    let project = with_list(&boxes(&["T1", "T2"]), "T2");
    project.write("TASKS.md", format!("# Notes\n{}", boxes(&["T1", "T2"])));
    let running = run_until_held(&project);
    wait_until("the first slice", || {
        project.status().task("T1")["state"] == "landed"
    });
    project.git(&["commit", "-qam", "Notes"]);
    project.release("held");
    running.wait().ok();
    assert_eq!(project.read("TASKS.md").matches("[x]").count(), 2);
}

#[test]
fn a_ticked_task_whose_slice_was_reverted_is_reported() {
    let project = with_list(&boxes(&["T1", "T2"]), "");
    run(&project).ok();
    project.fanout(&["revert", "T1"]).ok();
    assert_eq!(
        project.read("TASKS.md"),
        boxes(&["T1", "T2"]).replace("[ ] T2", "[x] T2")
    );
    project.commit(&[("TASKS.md", &project.read("TASKS.md").replace("[ ]", "[x]"))]);
    project
        .fanout(&["run", "TASKS.md"])
        .ok()
        .says("TASKS.md:1: task `T1` is ticked, but its slice");
    project.commit(&[(
        "TASKS.md",
        &project.read("TASKS.md").replace("[x] T1", "[ ] T1"),
    )]);
    assert_eq!(run(&project).ok().states(), "T1 landed");
}

#[test]
fn resaved_plans_configs_and_lists_give_the_same_batch() {
    let list = include_str!("../tasklists/sections.md");
    let plan = "goal = 'Two'\n[[task]]\n  id = 'a'\n  goal = '''One\ntwo'''\n  write = ['a/']\n";
    let preview = |save: &dyn Fn(&str) -> String| {
        let project = Project::new();
        project.user_config(&save(&config("")));
        project.write("fanout.toml", save("verify = [\n  'make',\n]\n"));
        [("../TASKS.md", list), ("../plan.toml", plan)].map(|(name, text)| {
            project.write(name, save(text));
            project.fanout(&["preview", name, "--json"]).ok().json()["tasks"].clone()
        })
    };
    let clean = preview(&str::to_owned);
    assert_eq!(
        (
            clean[0][0]["checks"][0].as_str(),
            clean[1][0]["goal"].as_str()
        ),
        (Some("make"), Some("One\ntwo"))
    );
    assert_eq!(
        preview(&|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        clean
    );
    assert_eq!(
        preview(&|text| text.replace("\n  ", "\n\t").replace("\n- ", "\n*\t")),
        clean
    );
}

#[test]
fn a_file_with_no_task_names_its_line_and_the_known_forms() {
    let project = with_list("# Ideas\n\n- faster\n\n```\n- [ ] T1 An example\n```\n", "");
    run(&project)
        .exits(2)
        .says("TASKS.md:3: nothing here reads as a task")
        .says("A task is a checkbox");
}
