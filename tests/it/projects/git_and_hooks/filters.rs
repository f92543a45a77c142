//! Filters, and files that git shows as changed right after checkout.

use super::{last_changed, users_repository};
use crate::support::project::{Project, adds, checked, task};

const USES_GIT: &str = "touch a.sec && git status && git diff && git stash && git stash pop";

/// Changes and adds a filtered file, with git in use in the worker, a hook and the check.
fn lands_filtered_files(project: &Project) {
    project.commit(&[(".gitattributes", "*.sec filter=it\n"), ("a.sec", "old\n")]);
    project.script(".git/hooks/pre-commit", "git diff --cached && git status");
    let before = users_repository(project);
    let work = format!("grep -qx old a.sec && echo new > a.sec && cp a.sec b.sec && {USES_GIT}");
    let check = "grep -qx new a.sec && touch a.sec && git status && git diff --exit-code";
    project
        .run(&checked(check, &[task("a", "*.sec", &work)]))
        .ok();
    assert_eq!(project.read("a.sec") + &project.read("b.sec"), "new\nnew\n");
    assert_ne!(
        project.sh("git cat-file blob HEAD:b.sec").ok().stdout,
        "new\n"
    );
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert_eq!(users_repository(project), before);
}

fn with_filter(clean: &str, smudge: &str) -> Project {
    let project = Project::with(&[(".gitignore", "tools/\n")]);
    for (key, value) in [("clean", clean), ("smudge", smudge), ("required", "true")] {
        project.git(&["config", &format!("filter.it.{key}"), value]);
    }
    project
}

#[test]
fn a_filter_finds_its_key_in_the_git_folder() {
    for folder in [
        ".git",
        "$(git rev-parse --git-dir)",
        "$(git rev-parse --git-common-dir)",
    ] {
        let command = format!("key=$(cat {folder}/crypt/key) && tr a-z $key");
        let project = with_filter(&command, &command);
        project.write(".git/crypt/key", "n-za-m");
        lands_filtered_files(&project);
    }
}

#[test]
fn what_a_filter_stores_in_the_git_folder_is_there_when_the_slice_lands() {
    for name in ["", " %f"] {
        let project = with_filter(&format!("put{name}"), &format!("get{name}"));
        let store = "set -e; store=$(git rev-parse --git-dir)/store; mkdir -p $store";
        let put = "cat > $store/$$; id=$(cksum < $store/$$ | tr -d ' '); mv $store/$$ $store/$id; echo $id";
        project.script("../bin/put", &format!("{store}; {put}"));
        project.script("../bin/get", &format!("{store}; cat $store/$(cat)"));
        lands_filtered_files(&project);
    }
}

#[test]
fn a_filter_may_be_an_untracked_script_of_the_checkout() {
    let project = with_filter("tools/rot %f", "./tools/rot");
    project.script("tools/rot", "tr a-z n-za-m");
    lands_filtered_files(&project);
}

#[test]
fn a_filters_script_finds_a_key_that_it_names_by_a_relative_path() {
    for key in [".git/key", "tools/key"] {
        let project = with_filter("rot", "rot %f");
        project.script("../bin/rot", &format!("tr a-z $(cat {key})"));
        project.write(key, "n-za-m");
        project.write(".worktreeinclude", "tools/key\n");
        project.write(".git/info/exclude", ".worktreeinclude\n");
        lands_filtered_files(&project);
    }
}

#[test]
fn a_filter_that_writes_its_folder_into_a_file_writes_the_worktrees() {
    let project = with_filter("sed s,$PWD,ROOT,", "sed s,ROOT,$PWD,");
    project.commit(&[(".gitattributes", "paths filter=it\n"), ("paths", "ROOT\n")]);
    let check = "test $(cat paths) = $PWD";
    project.run(&checked(check, &[adds("a")])).ok();
}

/// As `lands_filtered_files`, for a tool that has a filter name of its own.
fn lands_with_tool(project: &Project, attributes: &str, stored_as: &str) {
    project.commit(&[(".gitattributes", attributes), ("a.sec", "old\n")]);
    let before = users_repository(project);
    let work = format!("grep -qx old a.sec && echo new > a.sec && {USES_GIT}");
    let check = "rm a.sec && git checkout a.sec && grep -qx new a.sec && git diff --exit-code";
    project
        .run(&checked(check, &[task("a", "a.sec", &work)]))
        .ok();
    assert_eq!(project.read("a.sec"), "new\n");
    assert_eq!(last_changed(project), "a.sec");
    project.sh("git cat-file blob HEAD:a.sec").says(stored_as);
    assert_eq!(users_repository(project), before);
}

#[test]
#[ignore = "needs git-lfs"]
fn git_works_on_files_in_lfs() {
    let project = Project::new().with_tools(&["git-lfs"]);
    project.sh("git lfs install").ok();
    lands_with_tool(&project, "*.sec filter=lfs diff=lfs -text\n", "oid sha256:");
}

#[test]
#[ignore = "needs git-crypt"]
fn git_works_on_files_under_git_crypt() {
    let project = Project::new().with_tools(&["git-crypt"]);
    project.sh("git-crypt init").ok();
    lands_with_tool(
        &project,
        "*.sec filter=git-crypt diff=git-crypt\n",
        "GITCRYPT",
    );
}

/// Three files that don't survive a checkout and an `add`.
fn with_unsettled_files() -> Project {
    let project = Project::with(&[
        ("gradlew.bat", "one\r\ntwo\r\n"),
        ("mixed.bat", "one\r\ntwo\n"),
        ("lossy.nb", "code\noutput\n"),
    ]);
    project.commit(&[(".gitattributes", "*.bat text eol=crlf\n*.nb filter=strip\n")]);
    project.git(&["config", "filter.strip.clean", "grep -v output"]);
    project
}

#[test]
fn a_file_that_git_shows_as_changed_after_checkout_holds_nothing_up() {
    let project = with_unsettled_files();
    project.script(".git/hooks/pre-commit", "git diff --exit-code");
    let touches = task("b", ".", "touch *.bat *.nb b.txt; git commit -qam Mine");
    project
        .run(&checked("touch *.bat *.nb", &[adds("a"), touches]))
        .ok();
    let changed = project.git(&["diff", "--name-only", "HEAD~2", "HEAD"]);
    assert_eq!(changed, "a.txt\nb.txt");
}

#[test]
fn such_a_file_lands_if_a_worker_changes_it_unless_the_user_has_too() {
    let project = with_unsettled_files();
    project.write("mixed.bat", "mine\r\n");
    assert!(project.git(&["status", "-s"]).contains("gradlew.bat"));
    let adds_to = |id, file: &str| task(id, file, &format!("printf 'three\\r\\n' >> {file}"));
    let tasks = [adds_to("a", "gradlew.bat"), adds_to("b", "mixed.bat")];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(ran.states(), "a landed, b waiting");
    assert_eq!(project.read("gradlew.bat"), "one\r\ntwo\r\nthree\r\n");
    assert_eq!(project.read("mixed.bat"), "mine\r\n");
}
