//! A new worktree starts from a copy of what another has built or installed.

use super::{cargo_project, npm_project};
use crate::support::project::{Project, adds, checked, latch, task};

/// Lands `first`. Then checks `second`, which does `work`, while another check holds the first worktree.
fn in_a_second_worktree(project: &Project, check: &str, work: &str) -> String {
    project.run(&checked(check, &[adds("first")])).ok();
    let check = format!(
        "case $FANOUT_TASK in held) {};; *) ({check}); s=$?; touch $NOTES/check.released; exit $s;; esac",
        latch("check")
    );
    let second = task("second", "src/", &format!("{}; {work}", latch("work")));
    let plan = project.plan(&checked(&check, &[adds("held"), second]));
    let running = project.spawn(&["run", plan, "--yes", "--json"]);
    project.wait_at("check");
    project.release("work");
    let ran = running.wait();
    assert!(project.pool().len() >= 4, "{ran}");
    ran.task("second")["state"].as_str().unwrap().to_owned()
}

#[test]
fn a_second_worktree_builds_the_projects_own_code_and_no_dependency() {
    for has_shared_folder in [false, true] {
        let mut project = cargo_project("");
        if has_shared_folder {
            let shared = project.root.join("target").display().to_string();
            project.env.insert("CARGO_TARGET_DIR".into(), shared);
        }
        let breaks = "sed -i s/42/43/ src/main.rs; cargo build";
        assert_eq!(
            in_a_second_worktree(&project, "cargo run", breaks),
            "failed"
        );
        assert_eq!(project.noted("builds").len(), 1);
    }
}

#[test]
fn checks_that_begin_together_pay_for_one_cold_build() {
    let project = cargo_project("check_slots = 3\n");
    project
        .run(&checked("cargo run", &["a", "b", "c"].map(adds)))
        .ok();
    assert_eq!(project.noted("builds").len(), 1);
}

#[test]
fn worktrees_that_begin_together_install_once_and_share_no_file() {
    let project = npm_project("setup = 'npm ci'", "", &[]);
    let uses = "node -e 'require(\"assert\")(require(\"answers\") === 42)'";
    let spoils = |id| {
        let work = format!("{uses} && echo > node_modules/answers/index.js && touch {id}");
        task(id, id, &work)
    };
    // A file that the lockfile names is installed for, and its checksum may hold any one letter as a word.
    let ids = ["north", "south", "eastern", "western"];
    project.run(&checked(uses, &ids.map(spoils))).ok();
    assert_eq!(project.noted("installs").len(), 1);
}

#[test]
fn an_install_that_holds_its_own_path_is_made_anew() {
    let notes_path = r#""postinstall": "pwd > node_modules/place""#;
    let project = npm_project("setup = 'npm ci'", notes_path, &[]);
    let check = "test $(cat node_modules/place) = $PWD";
    project.run(&checked(check, &[adds("a")])).ok();
    assert_eq!(project.noted("installs").len(), 2);
}

#[test]
fn a_named_cache_is_copied_unless_it_holds_its_own_path_and_clean_removes_the_copy() {
    let project = Project::with(&[
        ("fanout.toml", "cache = ['out/*']"),
        (".gitignore", "out/\n"),
        ("src/a", ""),
    ]);
    project.write("out/users", "");
    let check = "echo $(ls out) $(find src/a -newer out/plain) >> $NOTES/found; mkdir -p out; touch out/plain; pwd > out/placed";
    let work = "touch src/b; mkdir -p out; touch out/workers";
    assert_eq!(in_a_second_worktree(&project, check, work), "landed");
    assert_eq!(project.noted("found"), ["", "plain src/a"]);

    project.fanout(&["clean"]).ok();
    assert_eq!(project.sh("find $HOME -name plain").ok().stdout, "");
}
