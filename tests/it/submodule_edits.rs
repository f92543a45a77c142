//! Edits inside submodules, which no slice can hold.

use serde_json::json;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, adds, checked, latch, task};

/// It has the submodule `lib`, which has the submodule `lib/deep`. Each has the files `data` and `old`.
fn with_submodules() -> Project {
    let project = Project::new();
    let submodule = "git -c protocol.file.allow=always submodule -q";
    let made = project.sh(&format!(
        "set -e; cd ..
         for r in inner lib; do git init -q $r; echo $r | tee $r/old > $r/data; git -C $r add .; done
         git -C inner commit -qm inner; cd lib; {submodule} add ../inner deep; git commit -qm lib
         cd ../repo; {submodule} add ../lib lib; {submodule} update --init --recursive; git commit -qm submodule"
    ));
    made.ok();
    project
}

/// Runs each git command that the waiting task's request names.
#[track_caller]
fn bring_back(project: &Project, id: &str) {
    project.wait_for(id, "needs_you");
    let reason = project.status().reason(id);
    assert!(reason.contains("inside the submodule lib"), "{reason}");
    for command in reason.split('`').filter(|it| it.starts_with("git ")) {
        project.sh(command).ok();
    }
}

fn changed(project: &Project, submodule: &str) -> String {
    let status = [
        "status",
        "--porcelain",
        "--no-renames",
        "--ignore-submodules",
    ];
    project.git(&[&["-C", submodule], &status[..]].concat())
}

#[test]
fn half_a_task_never_lands_unasked_and_the_other_half_is_kept() {
    let project = with_submodules();
    let script = "echo a > a.txt; for s in lib lib/deep; do echo more >> $s/data; echo new > $s/new; rm $s/old; done
                  git init -q lib/made; echo made > lib/made/file";
    let tasks = [task("a", "{a.txt,lib}", script), adds("b")];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(ran.states(), "a needs_you, b landed");
    project.fanout(&["resume", "--yes"]).exits(1);
    let reason = project.status().reason("a");

    project.fanout(&["approve", "a", "--choice", "drop"]).ok();
    project.wait_for("a", "landed");
    assert_eq!(project.git(&["diff", "--name-only", "HEAD~"]), "a.txt");
    project.fanout(&["clean"]).ok();
    project
        .sh("git submodule foreach --recursive git gc -q --prune=now")
        .ok();

    for command in reason.split('`').filter(|it| it.starts_with("git ")) {
        project.sh(command).ok();
    }
    assert_eq!(
        changed(&project, "lib"),
        "M  data\nA  made/file\nA  new\nD  old"
    );
    assert_eq!(changed(&project, "lib/deep"), "M  data\nA  new\nD  old");
    assert_eq!(project.read("lib/deep/data"), "inner\nmore\n");
}

#[test]
fn a_task_whose_only_edit_is_in_a_submodule_says_the_same() {
    let project = with_submodules();
    let tasks = [task("a", "lib/deep/data", "echo mended > lib/deep/data")];
    project
        .run(&checked("true", &tasks))
        .exits(1)
        .request("scope");
    bring_back(&project, "a");
    assert_eq!(project.read("lib/deep/data"), "mended\n");
}

#[test]
fn a_file_in_a_submodule_that_is_not_checked_out_is_kept_and_reaches_no_other_task() {
    let project = with_submodules();
    project
        .sh("git submodule deinit -q lib; rm -rf .git/modules")
        .ok();
    project.user_config("workers = 1\n");
    let tasks = [
        task("a", "{a.txt,lib}", "echo a > a.txt; echo new > lib/new"),
        task("b", "b.txt", "test ! -e lib/new && touch b.txt"),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(ran.states(), "a needs_you, b landed");
    bring_back(&project, "a");
    assert_eq!(project.read("lib/new"), "new\n");
}

#[test]
fn a_file_in_a_repository_that_was_committed_by_accident_is_kept_too() {
    let project = Project::new();
    let made = project.sh(
        "set -e; git init -q lib; echo data > lib/data; git -C lib add .; git -C lib commit -qm lib
         git add lib; git commit -qm accident",
    );
    made.ok();
    project.user_config("workers = 1\n");
    let tasks = [
        task("a", "{a.txt,lib}", "echo a > a.txt; echo new > lib/new"),
        task("b", "b.txt", "test ! -e lib/new && touch b.txt"),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(ran.states(), "a needs_you, b landed");
    bring_back(&project, "a");
    assert_eq!(project.read("lib/new"), "new\n");
    assert_eq!(project.read("lib/data"), "data\n");
}

#[test]
fn what_setup_leaves_in_a_submodule_is_no_edit() {
    let project = with_submodules();
    project.commit(&[(
        "fanout.toml",
        "setup = 'touch lib/built; echo patched >> lib/old'\n",
    )]);
    let tasks = [adds("a"), task("b", "lib", "echo more >> lib/data")];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(ran.states(), "a landed, b needs_you");
    bring_back(&project, "b");
    assert_eq!(changed(&project, "lib"), "M  data");
}

#[test]
fn an_edit_in_a_submodule_outlasts_a_kill() {
    let project = with_submodules();
    let script = format!("echo a > a.txt; echo more >> lib/data; {}", latch("work"));
    let plan = checked("true", &[task("a", ".", &script)]);
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("work");
    project.kill_engine();
    running.wait();

    project.fanout(&["cancel", "a"]).ok();
    project.fanout(&["retry", "a", "--checks"]);
    bring_back(&project, "a");
    assert_eq!(project.read("lib/data"), "lib\nmore\n");
}

#[test]
fn a_model_keeps_its_edit_from_turn_to_turn_until_it_is_sent_back() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::write("lib/data", "edited\n"),
        1 => Reply::call("ask", json!({"question": "Go on?"})),
        2 => Reply::call("shell", json!({"command": "cp lib/data first.txt"})),
        _ if request.last().contains("were undone") => {
            Reply::call("shell", json!({"command": "cp lib/data second.txt"}))
        }
        _ => Reply::text("Done."),
    });
    let project = with_submodules();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let plan = "verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = '.'\n";
    let question = project.run(plan).exits(1).request("question");

    project.fanout(&["approve", &question]).ok();
    project.wait_for("a", "needs_you");
    project.fanout(&["approve", "a", "--choice", "redo"]).ok();
    project.wait_for("a", "landed");
    assert_eq!(project.read("first.txt"), "edited\n");
    assert_eq!(project.read("second.txt"), "lib\n");
}
