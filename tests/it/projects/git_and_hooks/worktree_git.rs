//! What commands see of git in a worktree, and what they can't do to the user's repository.

use serde_json::json;

use super::{UNCONFINED, last_changed, users_repository, with_config};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, adds, checked, task};

#[test]
fn setup_workers_checks_and_hooks_see_the_branch_the_tags_and_the_remote() {
    let look = "test $(git rev-parse --abbrev-ref HEAD) = work/x && test $(git branch --show-current) = work/x \
                && git describe | grep -q ^v1 && git diff main > /dev/null && git log -1 origin/HEAD \
                && test $(git config --local my.key) = mine && git fsck --no-dangling";
    for format in ["--quiet", "--object-format=sha256", "--ref-format=reftable"] {
        let project = Project::no_repository();
        // Older gits have no reftable.
        if project.sh(&format!("git init {format}")).code != 0 {
            continue;
        }
        project.commit(&[("fanout.toml", &format!("setup = '{look}'\n"))]);
        let prepare = "git tag -am One v1 && git pack-refs --all && git config my.key mine \
                       && git update-ref refs/remotes/origin/main HEAD \
                       && git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main";
        project.sh(prepare).ok();
        project.script(".git/hooks/pre-commit", look);
        let plan = checked(look, &[task("a", "a", &format!("{look} && touch a"))]);
        let plan = project.plan(&plan);
        project
            .fanout(&["run", plan, "--yes", "--branch", "work/x"])
            .ok();
    }
}

#[test]
fn nothing_that_a_command_does_with_git_reaches_the_users_repository() {
    let meddle = "git config user.name Other && git tag -d v1 && git branch -D other && git tag new \
                  && git commit -q --allow-empty -m Mine && git gc -q --prune=now \
                  && echo exit 1 > $(git rev-parse --git-path hooks)/pre-commit";
    for sandbox in ["", UNCONFINED] {
        let project = with_config(&format!("setup = '{meddle}'\n"), &[]);
        project.user_config(sandbox);
        let hooks = project.path.join(".git/hooks");
        project.git(&["config", "core.hooksPath", hooks.to_str().unwrap()]);
        project.sh("git tag v1 && git branch other").ok();
        let before = users_repository(&project);

        let work = task("a", "a", &format!("touch a && git add a && {meddle}"));
        project.run(&checked(meddle, &[work])).ok();
        assert_eq!(users_repository(&project), before);
        assert_eq!(
            project.git(&["log", "--format=%an %s"]),
            "Test User Do a\nTest User Add files"
        );
        project.git(&["fsck", "--no-dangling"]);
    }
}

#[test]
fn what_setup_installs_in_git_is_there_for_each_check_and_nowhere_else() {
    let setup = "setup = 'git config core.hooksPath .githooks && cp README.md .git/hooks/pre-push'\nworkers = 1\ncheck_slots = 1\n";
    let project = with_config(setup, &[("README.md", "x\n")]);
    let before = users_repository(&project);
    let check = "test $(git config core.hooksPath) = .githooks && test -e .git/hooks/pre-push \
                 && ! git config left.over && git config left.over 1";
    project.run(&checked(check, &[adds("a"), adds("b")])).ok();
    assert_eq!(users_repository(&project), before);
}

#[test]
fn config_that_a_command_writes_is_never_obeyed_by_fanout() {
    let project = Project::with(&[(".gitattributes", "* filter=planted\n")]);
    let plants = "git config filter.planted.clean 'echo ran >> $NOTES/planted; cat'";
    project.script(".git/hooks/pre-commit", plants);
    let work = task("a", "a", &format!("echo a > a; {plants}"));
    project.run(&checked(plants, &[work])).ok();
    assert!(project.noted("planted").is_empty());
}

#[test]
fn conditional_and_per_worktree_config_and_private_ignore_rules_apply() {
    let project = Project::new();
    project.write(
        project.home.join("work"),
        "[my]\nmail = \"a \\\"b\\\" #c\"\n",
    );
    let key = format!("includeIf.gitdir:{}/.path", project.path.display());
    project.git(&["config", "--global", &key, "~/work"]);
    let prepare = "git config extensions.worktreeConfig true && git config --worktree my.own yes \
                   && echo private > .git/info/exclude";
    project.sh(prepare).ok();
    let work = "touch private; (git config my.mail; git config my.own; git status -s) > $TMPDIR/a; mv $TMPDIR/a a";
    project.run(&checked("true", &[task("a", "a", work)])).ok();
    assert_eq!(project.read("a"), "a \"b\" #c\nyes\n");
}

#[test]
fn history_can_be_read_in_shallow_and_partial_clones() {
    let origin = Project::new();
    origin.commit(&[("README.md", "new\n")]);
    origin.git(&["config", "uploadpack.allowFilter", "true"]);
    for how in ["--depth=1", "--filter=blob:none"] {
        let project = Project::no_repository();
        let clone = format!("git clone -q {how} file://{} .", origin.path.display());
        project.sh(&clone).ok();
        project.run(&checked("git log -p", &[adds("a")])).ok();
    }
}

#[test]
fn an_ignored_file_that_a_worker_adds_by_force_or_stops_tracking_is_part_of_its_work() {
    let project = Project::with(&[(".gitignore", "*.log\n"), ("old.log", "old\n")]);
    let work =
        "echo new > new.log; git add -f new.log; git rm -q --cached old.log; git commit -qm Mine";
    project
        .run(&checked("true", &[task("a", "*.log", work)]))
        .ok();
    assert_eq!(project.git(&["ls-files", "*.log"]), "new.log");
}

#[test]
fn a_model_cannot_push_what_it_has_committed() {
    let project = Project::new();
    project.add_origin();
    let pushes = "touch a && git add a && git commit -qm Mine && git push origin main";
    let server = ModelServer::start(move |request| match request.step {
        0 => Reply::call("shell", json!({"command": pushes})),
        _ => Reply::text("Done."),
    });
    project.user_config(&(server.config("openai-chat", &["worker"]) + UNCONFINED));
    let plan = "verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'a'\n";
    project.run(plan).ok();
    assert_eq!(last_changed(&project), "a");
    assert_eq!(
        project.git(&["-C", "../origin", "log", "--format=%s"]),
        "Add files"
    );
}

#[test]
fn an_idle_worktree_is_an_ordinary_one_of_the_users_repository() {
    let project = Project::new();
    let work = task("a", "a", "test -f .git && touch a");
    project.run(&checked("true", &[work])).ok();
    project.wait_for_no_engine();
    let pool = project.pool();
    assert_eq!(pool.len(), 2);
    for worktree in pool {
        project.git(&["worktree", "remove", "--force", worktree.to_str().unwrap()]);
    }
    project.run(&checked("true", &[adds("b")])).ok();
}

#[test]
fn setup_may_update_submodules_whether_or_not_the_user_has() {
    let git = "git -c protocol.file.allow=always submodule -q";
    for then in [
        "true",
        "git submodule -q deinit -f lib && rm -r .git/modules",
    ] {
        let project = with_config(&format!("setup = '{git} update --init'\n"), &[]);
        let add = format!(
            "git init -q ../lib && echo lib > ../lib/data && git -C ../lib add . && git -C ../lib commit -qm Lib \
             && {git} add $PWD/../lib lib && git commit -qm Lib && {then}"
        );
        project.sh(&add).ok();
        let look = "git status && grep -q lib lib/data";
        let work = task("a", "a", &format!("{look} && touch a"));
        project.run(&checked(look, &[work])).ok();
    }
}
