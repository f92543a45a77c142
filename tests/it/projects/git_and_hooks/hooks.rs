//! `pre-commit` hooks: what they see, what they may write, and what comes of their rewrites and refusals.

use super::{UNCONFINED, last_changed, model_writing, subject, users_repository, with_config};
use crate::support::project::{Project, adds, checked, task};
use crate::support::skip::skipped_without;

/// Rewrites the given files as formatters do, and says whether any changed.
const FORMAT: &str = "changed=0; format() { for file; do grep -q ugly $file && sed -i.old s/ugly/fine/ $file \
                      && rm $file.old && changed=1; done; }";

fn with_pre_commit(body: &str) -> Project {
    let project = Project::with(&[("other.txt", "ugly\n")]);
    project.script(".git/hooks/pre-commit", body);
    project
}

#[test]
fn a_hook_whose_tests_make_a_repository_leaves_the_users_alone() {
    for sandbox in ["", UNCONFINED] {
        let project = with_pre_commit(
            "set -e; cd $(mktemp -d); git init -q; git config user.name Scratch; git config core.bare false
             touch x; git add x; git commit -qm Scratch; test $(git ls-files) = x; git init -q --bare bare",
        );
        project.user_config(sandbox);
        let before = users_repository(&project);
        project.run(&checked("true", &[adds("a")])).ok();
        assert_eq!(users_repository(&project), before);
        assert_eq!(last_changed(&project), "a.txt");
    }
}

#[test]
fn a_hook_finds_the_slice_from_its_own_path_and_its_author_in_the_environment() {
    let finds = "test -e $(dirname $0)/UP/a.txt && test $GIT_AUTHOR_EMAIL = test@example.com";
    let project = with_pre_commit(&finds.replace("UP", "../.."));
    project.run(&checked("true", &[adds("a")])).ok();

    let project = Project::new();
    project.script(".githooks/pre-commit", &finds.replace("UP", ".."));
    let install = "git add . && git commit -qm Hook && git config core.hooksPath .githooks";
    project.sh(install).ok();
    project.run(&checked("true", &[adds("a")])).ok();
}

#[test]
fn a_slice_cannot_switch_off_the_hook_that_judges_it() {
    let project = Project::new();
    project.script(".githooks/pre-commit", "test ! -e bad");
    let install = "git add . && git commit -qm Hook && git config core.hooksPath .githooks";
    project.sh(install).ok();
    let work = task("a", ".", "touch bad; echo true > .githooks/pre-commit");
    project.run(&checked("true", &[work])).exits(1);
    assert!(project.slices("main").is_empty());
}

#[test]
fn a_hook_is_confined_and_the_user_is_told_the_key_that_allows_more() {
    let project = with_pre_commit("echo ran >> $HOME/state/log");
    project.write(project.home.join("state/log"), "");
    let (server, plan) = model_writing(&project, "a.txt", "a\n");
    let ran = project.run(&plan);
    if ran.text().contains("sandbox is not in force") {
        return skipped_without("Landlock");
    }
    for advice in ["`sandbox.writable`", "`fanout retry --checks a`"] {
        assert!(ran.reason("a").contains(advice), "{ran}");
    }
    assert_eq!(project.read(project.home.join("state/log")), "");

    let allowed = "[sandbox]\nwritable = ['~/state']\n";
    project.user_config(&(server.config("openai-chat", &["worker"]) + allowed));
    project.fanout(&["retry", "a", "--checks", "--yes"]).ok();
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_hook_that_guards_the_branch_costs_no_fix_round_and_the_work_lands_on_another() {
    for guard in [
        "test $(git rev-parse --abbrev-ref HEAD) != main",
        "git branch --show-current | grep -q ^work || { echo 'Bad branch name'; exit 1; }",
    ] {
        let project = with_pre_commit(guard);
        let (server, plan) = model_writing(&project, "a.txt", "a\n");
        let ran = project.run(&plan).exits(1);
        for words in ["refuses commits on main", "`fanout retry --checks a`"] {
            assert!(ran.reason("a").contains(words), "{ran}");
        }
        assert!(project.slices("main").is_empty());

        project
            .fanout(&["run", project.plan(&plan), "--yes", "--branch", "work"])
            .ok();
        assert_eq!(project.slices("work"), ["a"]);
        assert_eq!(server.requests().len(), 2);
    }
}

#[test]
fn a_hook_that_lacks_a_program_costs_no_fix_round() {
    let project = with_pre_commit("node_modules/.bin/lint");
    let (server, plan) = model_writing(&project, "a.txt", "a\n");
    let ran = project.run(&plan).exits(1);
    assert!(ran.reason("a").contains("`setup`"), "{ran}");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_hook_that_refuses_the_files_sends_them_back_to_the_worker() {
    let project = with_pre_commit("! grep -H bad a.txt");
    let (server, plan) = model_writing(&project, "a.txt", "bad\n");
    let ran = project.run(&plan).exits(1);
    assert!(ran.reason("a").contains("a.txt:bad"), "{ran}");
    assert!(server.requests().len() > 2);
}

#[test]
fn what_a_hook_rewrites_lands_in_scope_and_is_left_out_elsewhere() {
    for ending in ["exit $changed", "exit 0", "git add a.txt; exit $changed"] {
        let project = with_pre_commit(&format!("{FORMAT}; format *.txt; touch cache; {ending}"));
        let (server, plan) = model_writing(&project, "a.txt", "ugly\n");
        let check = "'grep -q fine a.txt && grep -q ugly other.txt'";
        project.run(&plan.replace("'true'", check)).ok();
        assert_eq!(last_changed(&project), "a.txt");
        assert_eq!(project.read("a.txt"), "fine\n");
        assert_eq!(server.requests().len(), 2);
    }
}

#[test]
fn what_a_hook_changes_in_the_index_alone_lands() {
    let project = with_pre_commit(
        "git update-index --cacheinfo 100755,$(echo fine | git hash-object -w --stdin),a.txt; git rm -q --cached b.txt",
    );
    let work = task("a", ".", "echo ugly | tee a.txt b.txt");
    project.run(&checked("test -x a.txt", &[work])).ok();
    assert_eq!(last_changed(&project), "a.txt");
    assert_eq!(project.read("a.txt"), "fine\n");
}

#[test]
fn a_hook_that_never_stops_rewriting_gets_a_few_runs() {
    let stamps = "echo run >> $NOTES/runs; echo stamp >> a.txt";
    let project = with_pre_commit(stamps);
    project.run(&checked("true", &[adds("a")])).ok();
    assert_eq!(project.read("a.txt"), "a\nstamp\n");

    let project = with_pre_commit(&format!("{stamps}; exit 1"));
    project.run(&checked("true", &[adds("a")])).exits(1);
    // The last is on another branch.
    assert_eq!(project.noted("runs").len(), 5);
}

#[test]
fn a_hook_can_stash_as_lint_staged_does() {
    let project = with_pre_commit(&format!(
        "{FORMAT}; git stash store -m backup $(git stash create) && format a.txt && git add a.txt; git stash drop"
    ));
    let work = task("a", "a.txt", "echo ugly > a.txt");
    project.run(&checked("true", &[work])).ok();
    assert_eq!(project.read("a.txt"), "fine\n");
    assert_eq!(project.git(&["stash", "list"]), "");
}

#[test]
#[ignore = "needs pre-commit and ruff"]
fn what_ruff_formats_under_pre_commit_lands_with_no_model_call() {
    let config = "repos:\n- repo: local\n  hooks:\n  - {id: format, name: format, entry: ruff format ., \
                  language: system, pass_filenames: false}\n";
    let files = [(".pre-commit-config.yaml", config), ("old.py", "y=2\n")];
    let project =
        with_config("setup = 'pre-commit install'\n", &files).with_tools(&["pre-commit", "ruff"]);
    project.sh("pre-commit install").ok();
    let (server, plan) = model_writing(&project, "a.py", "x=1\n");
    project.run(&plan).ok();
    assert_eq!(last_changed(&project), "a.py");
    assert_eq!(project.read("a.py"), "x = 1\n");
    assert_eq!(server.requests().len(), 2);
}

#[test]
#[ignore = "needs lefthook"]
fn lefthook_installs_in_setup_and_its_hooks_apply() {
    let config = "pre-commit:\n  commands:\n    format:\n      run: sed -i s/ugly/fine/ {staged_files}\n      \
                  stage_fixed: true\n";
    let project = with_config("setup = 'lefthook install'\n", &[("lefthook.yml", config)])
        .with_tools(&["lefthook"]);
    for (id, lands_as) in [("a", "ugly\n"), ("b", "fine\n")] {
        let before = users_repository(&project);
        let work = task(id, id, &format!("lefthook install && echo ugly > {id}"));
        project.run(&checked("true", &[work])).ok();
        assert_eq!(project.read(id), lands_as);
        assert_eq!(users_repository(&project), before);
        project.sh("lefthook install").ok();
    }
}

#[test]
#[ignore = "needs husky"]
fn husky_installs_in_setup_and_its_hooks_apply() {
    let hook = "echo \"$(git branch --show-current): $(cat $1)\" > $1\n";
    let project = with_config("setup = 'husky'\n", &[(".husky/commit-msg", hook)])
        .with_tools(&["husky", "node"]);
    for (id, lands_as) in [("a", "Do a"), ("b", "main: Do b")] {
        let before = users_repository(&project);
        project.run(&checked("true", &[adds(id)])).ok();
        assert_eq!(subject(&project), lands_as);
        assert_eq!(users_repository(&project), before);
        project.sh("husky").ok();
    }
}
