//! What differs on macOS, imitated.
//!
//! Under `core.ignoreCase` git hides a new spelling on any file system. Only on one that ignores case does the old name
//! also stay in reach: to show that too, run these tests with TMPDIR on such a file system.

use crate::support::project::{Project, adds, checked};
use crate::support::skip::skipped_without;

fn ignoring_case(files: &[(&str, &str)]) -> Project {
    let project = Project::with(files);
    project.git(&["config", "core.ignoreCase", "true"]);
    project
}

fn renaming(id: &str, write: &str, run: &str) -> String {
    format!("[[task]]\nid = '{id}'\ngoal = 'Rename'\nwrite = {write}\nrun = '{run}'\n")
}

#[test]
fn a_rename_that_changes_only_letter_case_is_in_the_slice() {
    for (run, files) in [
        ("mv notes.md NOTES.md", "NOTES.md docs/a.md docs/b.log"),
        ("git mv notes.md Notes.md", "Notes.md docs/a.md docs/b.log"),
        ("mv docs Docs", "Docs/a.md Docs/b.log notes.md"),
        (
            "mv docs Docs; mv Docs/a.md Docs/A.md; mv Docs/b.log Docs/c.md",
            "Docs/A.md Docs/c.md notes.md",
        ),
    ] {
        let project = ignoring_case(&[
            ("notes.md", "n\n"),
            ("docs/a.md", "a\n"),
            ("docs/b.log", "b\n"),
        ]);
        project.write(".git/info/exclude", "*.log\n");
        let scope = r#"["notes.md", "Notes.md", "NOTES.md", "docs/", "Docs/"]"#;
        let plan = project.plan(&checked("true", &[renaming("case", scope, run)]));
        project.fanout(&["run", plan, "--yes"]).ok();
        let landed = project.git(&["ls-tree", "-r", "--name-only", "main"]);
        assert_eq!(landed.replace('\n', " "), files, "{run}");
        assert_eq!(project.git(&["status", "--short"]), "", "{run}");
    }
}

#[test]
fn a_rename_that_did_not_land_is_not_found_by_the_next_task() {
    let project = ignoring_case(&[("docs/a.md", "a\n")]);
    let failing = renaming("case", r#"["docs/", "Docs/"]"#, "mv docs Docs; false");
    let plan = project.plan(&checked("true", &[failing, adds("next")]));
    let ran = project.fanout(&["run", plan, "--yes", "--json", "--workers", "1"]);
    assert_eq!(ran.states(), "case failed, next landed");
    assert_eq!(project.git(&["ls-files"]), "docs/a.md\nnext.txt");
}

#[test]
fn a_folder_that_the_commit_spells_in_two_ways_is_no_rename() {
    let project = ignoring_case(&[("docs/a.md", "a\n")]);
    let add = "git update-index --add --cacheinfo 100644,$(git rev-parse :docs/a.md),Docs/b.md";
    project
        .sh(&format!(
            "{add} && git commit -qm Both && git checkout -q ."
        ))
        .ok();
    project.run(&checked("true", &[adds("next")])).ok();
    assert_eq!(project.git(&["ls-files"]), "Docs/b.md\ndocs/a.md\nnext.txt");
}

#[test]
fn a_task_lands_while_other_processes_hold_every_pipe_of_git() {
    if !cfg!(target_os = "linux") {
        return skipped_without("/proc");
    }
    let project = Project::new();
    let lock = std::fs::File::create(project.root.join("lock")).unwrap();
    lock.lock().unwrap();
    // Each holder has git's output, and the writing end of its input if that is a pipe, until the lock is dropped.
    let git = project.sh("command -v git").ok().stdout;
    let holder = format!("flock -s {}/lock true", project.root.display());
    let wrapper = format!(
        "if [ -p /proc/$$/fd/0 ]; then {holder} 9>/proc/$$/fd/0 & else {holder} & fi\nexec {} \"$@\"",
        git.trim()
    );
    project.script("../bin/git", &wrapper);
    let ran = project.run(&checked("true", &[adds("a")]));
    drop(lock);
    assert_eq!(ran.states(), "a landed");
}

#[test]
fn caches_in_the_library_folder_are_writable_and_made_only_where_there_is_one() {
    let project = Project::new();
    for tool in ["pip", "go", "yarn", "pnpm"] {
        project.script(format!("../bin/{tool}"), "");
    }
    project.run(&checked("true", &[adds("a")])).ok();
    assert!(!project.home.join("Library").exists());

    std::fs::create_dir_all(project.home.join("Library/Caches")).unwrap();
    let folders = "Caches/pip Caches/go-build Caches/Yarn pnpm/store";
    let check = format!("for f in {folders}; do mkdir -p ~/Library/$f/new || exit; done");
    project.run(&checked(&check, &[adds("b")])).ok();
}
