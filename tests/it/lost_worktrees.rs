//! Unsaved work outlasts the loss of what accounts for its worktree, and a move of the repository.

use std::path::PathBuf;

use crate::support::model_server::{Hold, ModelServer, Reply};
use crate::support::project::{Project, Running, adds, checked, latch, task};

const SLOT: &str = "$HOME/fanout-worktrees/*/*";

/// Task `a` has written `a.txt`, and is held.
fn working(project: &Project) -> Running {
    let work = task("a", "a.txt", &format!("echo a > a.txt; {}", latch("work")));
    let running = project.spawn(&["run", project.plan(&checked("true", &[work])), "--yes"]);
    project.wait_at("work");
    running
}

fn killed() -> Project {
    let project = Project::new();
    let running = working(&project);
    project.kill_engine();
    running.wait();
    project
}

fn rescued(project: &Project) -> Vec<String> {
    let refs = project.git(&["for-each-ref", "--format=%(refname)", "refs/fanout/rescued"]);
    refs.lines().map(String::from).collect()
}

fn rename(project: &mut Project, name: &str) -> PathBuf {
    let new = project.root.join(name);
    std::fs::rename(&project.path, &new).unwrap();
    std::mem::replace(&mut project.path, new)
}

#[test]
fn a_worktree_that_nothing_accounts_for_is_saved_and_named() {
    let record = format!("$(echo {SLOT}/slot.json)");
    for damage in [
        format!(": > {record}"),
        format!("printf '{{\"version\":1,\"pur' > {record}"),
        format!("rm {record}"),
        format!("sed -i.old 's/\"version\":1/\"version\":9/' {record}"),
        format!("rm -r {record} .git/worktrees"),
        format!("(cd {SLOT}/fanout-pool-* && git add a.txt && git commit -qm Mine); rm {record}"),
        "mv .git/fanout/journal ../journal".to_owned(),
        "mv .git/fanout ../fanout".to_owned(),
    ] {
        let project = killed();
        project.sh(&damage).ok();
        let plan = project.plan(&checked("true", &[adds("b")]));
        let ran = project.fanout(&["run", plan, "--yes"]).ok();

        let [name] = &rescued(&project)[..] else {
            panic!("{damage}: {ran}");
        };
        let way_back = format!("git cherry-pick -n {name}");
        ran.says(&way_back);
        project.fanout(&["status"]).says(&way_back);
        project.fanout(&["clean"]).says(name);
        project.sh(&way_back).ok();
        assert_eq!(project.git(&["status", "-s"]), "A  a.txt", "{damage}");

        project.git(&["update-ref", "-d", name]);
        project.fanout(&["clean"]).ok();
        assert!(!project.fanout(&["status"]).text().contains("warning"));
    }
}

#[test]
fn clean_drops_rescued_work_only_when_told_to() {
    let project = killed();
    project.sh(&format!("rm {SLOT}/slot.json")).ok();
    project.fanout(&["clean"]).ok();
    let name = rescued(&project).remove(0);
    let cleaned = project.fanout(&["clean", "--unlanded"]).ok();
    cleaned.says(&format!("Dropped {name}"));
    assert!(rescued(&project).is_empty());
    assert!(!project.fanout(&["status"]).text().contains("warning"));
}

#[test]
fn one_that_cannot_be_saved_whole_is_left_alone() {
    let project = killed();
    let worktree = project.pool().remove(0);
    let nest = "git init -q inner && echo x > inner/x && rm ../slot.json";
    project
        .sh(&format!("cd {} && {nest}", worktree.display()))
        .ok();
    let path = worktree.display().to_string();

    project.run(&checked("true", &[adds("b")])).ok().says(&path);
    project.fanout(&["clean", "--unlanded"]).says(&path);
    assert_eq!(project.read(worktree.join("inner/x")), "x\n");

    std::fs::remove_dir_all(&worktree).unwrap();
    project.fanout(&["clean"]).ok();
    assert!(!project.fanout(&["status"]).text().contains("warning"));
}

#[test]
fn half_made_half_deleted_and_untouched_worktrees_go_with_no_word() {
    for remains in [
        "rm slot.json; touch half-made",
        "rm slot.json; mv $PWD $PWD.deleted",
        "rm slot.json fanout-pool-*/a.txt",
    ] {
        let project = killed();
        project.sh(&format!("cd {SLOT} && {remains}")).ok();
        let cleaned = project.fanout(&["clean"]).ok();
        assert!(!cleaned.text().contains("accounts for"), "{cleaned}");
        assert!(rescued(&project).is_empty() && project.pool().is_empty());
    }
}

#[test]
fn the_task_keeps_its_work_if_only_gits_entry_for_the_worktree_is_gone() {
    let project = killed();
    project.sh("rm -r .git/worktrees").ok();
    project.fanout(&["clean"]).ok();
    assert_eq!(project.saved("a.txt"), ["a\n"]);
}

#[test]
fn a_worker_carries_on_from_its_files_after_the_repository_is_renamed_under_it() {
    let hold = Hold::default();
    let held = hold.clone();
    let server = ModelServer::start(move |request| match request.step {
        0 => Reply::write("a.txt", "a\n"),
        _ => Reply::text("Done.").held(&held),
    });
    let mut project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let plan = "verify = 'git status'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'a.txt'\n";
    let running = project.spawn(&["run", project.plan(plan), "--yes"]);
    server.wait_for(1, |request| request.step == 1);

    let old = rename(&mut project, "renamed");
    hold.release();
    project.fanout(&["resume", "--yes"]).ok();
    running.wait().exits(1).says("was moved");
    assert_eq!(project.read("a.txt"), "a\n");
    assert_eq!(project.slices("main"), ["a"]);
    let first_steps = server.requests().into_iter().filter(|it| it.step == 0);
    assert_eq!(first_steps.count(), 1);
    assert!(!old.exists());
}

#[test]
fn an_engine_whose_repository_has_moved_ends_by_itself() {
    let mut project = Project::new();
    let running = working(&project);
    rename(&mut project, "renamed");
    running
        .wait()
        .exits(1)
        .says("`fanout resume` where it is now");
    project.wait_for_no_engine();
    project.fanout(&["cancel", "a"]).ok();
    assert_eq!(project.saved("a.txt"), ["a\n"]);
}

#[test]
fn worktrees_are_repaired_after_each_move_between_runs() {
    let mut project = killed();
    let worktree = project.pool().remove(0).display().to_string();
    for name in ["renamed", "repo"] {
        rename(&mut project, name);
        project.fanout(&["cancel", "a"]);
        project.wait_for_no_engine();
        assert_eq!(project.saved("a.txt"), ["a\n"]);
        let common = project.git(&["-C", &worktree, "rev-parse", "--git-common-dir"]);
        assert_eq!(PathBuf::from(common), project.path.join(".git"));
    }
}

#[test]
fn a_copy_never_takes_the_originals_worktrees() {
    for original in ["repo", "renamed"] {
        let mut project = killed();
        let worktree = project.pool().remove(0);
        project.sh("cp -Rp . ../copy").ok();
        rename(&mut project, original);

        project.path = project.root.join("copy");
        project.run(&checked("true", &[adds("b")])).ok();
        project.fanout(&["clean"]).ok();
        project.wait_for_no_engine();
        assert_eq!(project.read(worktree.join("a.txt")), "a\n");
        // With the original gone from its place, it may have been deleted, so the copy keeps the work too.
        assert_eq!(rescued(&project).len(), usize::from(original == "renamed"));

        project.path = project.root.join(original);
        project.fanout(&["cancel", "a"]).ok();
        assert_eq!(project.saved("a.txt"), ["a\n"]);
    }
}
