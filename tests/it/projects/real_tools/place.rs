//! Where worktrees are, and a change of that.

use crate::support::project::{Project, adds, checked, latch, task};

fn notes_its_place(id: &str) -> String {
    task(id, id, &format!("pwd -P > {id}"))
}

#[test]
fn no_folder_above_a_worktree_is_hidden() {
    let project = Project::new();
    project.run(&checked("true", &[notes_its_place("a")])).ok();
    let place = project.read("a");
    let below_home = place.strip_prefix(project.home.to_str().unwrap()).unwrap();
    assert!(!below_home.contains("/."), "{place}");
}

#[test]
fn the_place_follows_the_variable_and_the_key_after_the_first_run() {
    let mut project = Project::new();
    project.run(&checked("true", &[adds("a")])).ok();
    project.wait_for_no_engine();
    project.set("XDG_DATA_HOME", project.home.join(".data"));
    project.run(&checked("true", &[notes_its_place("b")])).ok();
    project.wait_for_no_engine();
    assert!(project.read("b").contains("/.data/fanout/"));
    project.fanout(&["doctor"]).says("lies below .data");

    project.user_config("worktrees = '~/my trees'\n");
    project.run(&checked("true", &[notes_its_place("c")])).ok();
    assert!(project.read("c").contains("/my trees/"));
    let doctor = || project.fanout(&["doctor"]);
    doctor()
        .says("others are still in")
        .says("fanout-worktrees");

    project
        .fanout(&["clean"])
        .ok()
        .says("Removed 6 idle worktrees");
    assert!(project.pool().is_empty() && !doctor().text().contains("still in"));
}

#[test]
fn unsaved_work_in_the_earlier_place_is_saved_even_if_git_has_lost_its_worktree() {
    for damage in ["true", "rm -r .git/worktrees"] {
        let project = Project::new();
        let work = task("a", "a.txt", &format!("echo a > a.txt; {}", latch("a")));
        let running = project.spawn(&["run", project.plan(&checked("true", &[work])), "--yes"]);
        project.wait_at("a");
        project.kill_engine();
        running.wait();

        project.sh(damage).ok();
        project.user_config("worktrees = '~/trees'\n");
        project.fanout(&["clean"]).ok();
        assert_eq!(project.saved("a.txt"), ["a\n"]);
    }
}

#[test]
fn a_place_that_cannot_be_is_refused_with_the_reason() {
    let project = Project::new();
    let inside = format!("worktrees = '{}/trees'", project.path.display());
    for (config, reason) in [
        ("worktrees = 'trees'", "is not an absolute path"),
        (inside.as_str(), "is inside the repository"),
        ("worktrees = '~/.gitconfig/trees'", "Set `worktrees`"),
    ] {
        project.user_config(config);
        let ran = project.fanout(&["run", project.plan(&checked("true", &[adds("a")])), "--yes"]);
        assert_ne!(ran.says(reason).code, 0);
    }
    project.user_config("");
    project.commit(&[("fanout.toml", "worktrees = '/anywhere'\n")]);
    project
        .fanout(&["doctor"])
        .says("a repository's file can't set `worktrees`");
}
