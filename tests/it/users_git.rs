//! The user's git: their hooks, signing and identity apply, and their checkout may be dirty and in use throughout.

use crate::support::project::{Project, Running, adds, checked, latch, task, wait_until};

fn with_hook(name: &str, body: &str) -> Project {
    let project = Project::with(&[(".gitignore", ".hooks/\n"), ("other.txt", "other\n")]);
    project.script(format!(".hooks/{name}"), body);
    project.git(&["config", "core.hooksPath", ".hooks"]);
    project
}

/// Task `a`, held in its work until `work` is released.
fn started(project: &Project, check: &str) -> Running {
    let plan = checked(
        check,
        &[task(
            "a",
            "a.txt",
            &format!("echo a > a.txt; {}", latch("work")),
        )],
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes", "--json"]);
    project.wait_at("work");
    running
}

#[test]
fn a_slice_is_one_commit_by_the_user_with_its_trailers() {
    let project = Project::new();
    project
        .run(&checked(
            "true\ntrue",
            &[adds("a") + "title = 'Fanout-Task: b'\nverify = 'test -e a.txt'\n"],
        ))
        .ok();
    let shown = project.git(&["log", "-1", "--format=%ae %ce%n%B"]);
    let lines: Vec<_> = shown
        .lines()
        .filter(|line| !line.starts_with("Fanout-Packet: "))
        .collect();
    let trailers = [
        "Fanout-Task: a",
        "Fanout-Worker: run",
        r"Fanout-Check: true\ntrue",
        "Fanout-Check: test -e a.txt",
    ];
    assert_eq!(
        lines,
        [
            &["test@example.com test@example.com", "Fanout-Task: b", ""][..],
            &["Do a", "", "Made by running:", "", "    echo a > a.txt", ""],
            &trailers[..]
        ]
        .concat()
    );
    project.wait_for_no_engine();
    assert!(project.saved("a.txt").is_empty());
}

#[test]
fn a_hook_in_an_ignored_folder_can_reject_a_slice_whose_work_is_kept() {
    let project = with_hook(
        "pre-commit",
        "git diff --cached | grep -q '^+a$' && echo 'no a allowed' && exit 1; exit 0",
    );
    let ran = project
        .run(&checked("true", &[adds("a"), adds("b")]))
        .exits(1);
    assert!(ran.reason("a").contains("no a allowed"), "{ran}");
    assert_eq!(
        (project.slices("main"), project.saved("a.txt")),
        (vec!["b".into()], vec!["a\n".into()])
    );
}

#[test]
fn what_a_hook_reformats_is_checked_and_lands() {
    let project = with_hook("pre-commit", "echo formatted > a.txt; git add a.txt");
    project
        .run(&checked("grep -q formatted a.txt", &[adds("a")]))
        .ok();
    assert_eq!(project.read("a.txt"), "formatted\n");
}

#[test]
fn a_hooks_change_out_of_scope_is_a_stray_that_can_be_dropped() {
    let project = with_hook(
        "pre-commit",
        "echo formatted > other.txt; git add other.txt",
    );
    let ran = project.run(&checked("true", &[adds("a")])).exits(1);
    assert!(ran.reason("a").contains("other.txt"), "{ran}");
    project
        .fanout(&["approve", &ran.request("scope"), "--choice", "drop"])
        .ok();
    project.wait_for("a", "landed");
    assert_eq!(project.git(&["diff", "--name-only", "HEAD~"]), "a.txt");
}

#[test]
fn message_hooks_apply_but_cannot_take_the_trailers_and_post_commit_waits_for_the_landing() {
    let project = with_hook("commit-msg", "echo \"PROJ-1: $(head -1 $1)\" > $1");
    project.script(
        ".hooks/post-commit",
        "git log -1 --format=%s >> $NOTES/post",
    );
    project
        .run(&checked("test ! -e b.txt", &[adds("a"), adds("b")]))
        .exits(1);
    assert_eq!(
        (project.slices("main"), project.noted("post")),
        (vec!["a".into()], vec!["PROJ-1: Do a".into()])
    );
}

#[test]
fn a_job_that_a_hook_leaves_in_the_background_holds_up_no_landing() {
    let project = with_hook(
        "post-merge",
        &format!("({}; echo ended >> $NOTES/job) &", latch("job")),
    );
    project.run(&checked("true", &[adds("a")])).ok();
    project.release("job");
    wait_until("the job's end", || !project.noted("job").is_empty());
}

#[test]
fn a_signer_that_waits_is_ended_and_nothing_lands_unsigned() {
    let project = Project::with(&[("fanout.toml", "check_minutes = 0.03\n")]);
    let signs = "cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2
                 printf -- '-----BEGIN PGP SIGNATURE-----\\nx\\n-----END PGP SIGNATURE-----\\n'";
    project.script(
        "../bin/signer",
        &format!(
            "echo Passphrase: > /dev/tty; {}; {signs}",
            latch("passphrase")
        ),
    );
    project
        .sh("git config commit.gpgsign true && git config gpg.program signer")
        .ok();
    let ran = project.run(&checked("true", &[adds("a")])).exits(1);
    assert_eq!(
        (ran.states(), project.slices("main").len()),
        ("a needs_you".into(), 0)
    );
    assert!(ran.reason("a").contains("passphrase"), "{ran}");
    project.release("passphrase");
    project.fanout(&["approve", &ran.request("signing")]).ok();
    project.wait_for("a", "landed");
    assert!(
        project
            .git(&["cat-file", "commit", "main"])
            .contains("\ngpgsig ")
    );
}

#[test]
fn uncommitted_files_stay_and_only_the_slices_on_them_wait() {
    let tracked = ["staged", "unstaged", "deleted"].map(|name| (name, "old\n"));
    let project = Project::with(&[&tracked[..], &[(".gitignore", "ignored\n")]].concat());
    let mine = "for f in staged unstaged untracked ignored; do echo mine > $f; done; git add staged; rm deleted";
    project
        .sh(&format!("{mine}; git config merge.autoStash true"))
        .ok();
    let look = || {
        project.sh("git status --porcelain --ignored; git diff --cached; cat staged unstaged untracked ignored")
    };
    let before = look().stdout;

    let names = ["staged", "unstaged", "deleted", "untracked"];
    let mut tasks: Vec<_> = names
        .map(|name| task(name, name, &format!("echo theirs > {name}")))
        .into();
    tasks.extend([
        task(
            "ignored",
            "{ignored,.gitignore}",
            "echo theirs > ignored; : > .gitignore",
        ),
        adds("elsewhere"),
    ]);
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(
        (project.slices("main"), look().stdout),
        (vec!["elsewhere".into()], before)
    );
    for name in names.into_iter().chain(["ignored"]) {
        assert!(
            ran.task(name)["state"] == "waiting" && ran.reason(name).contains(name),
            "{ran}"
        );
    }

    project
        .sh("git checkout -q HEAD -- . && rm untracked ignored")
        .ok();
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(
        project
            .sh("cat staged unstaged deleted untracked ignored")
            .stdout,
        "theirs\n".repeat(5)
    );
}

#[test]
fn a_waiting_slice_lands_by_itself_once_its_file_is_free() {
    let project = Project::new();
    project.write("a.txt", "mine\n");
    let plan = checked(
        "true",
        &[
            adds("a"),
            task("slow", "slow", &format!("touch slow; {}", latch("work"))),
        ],
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_for("a", "waiting");
    project.sh("mv a.txt mine.txt").ok();
    project.wait_for("a", "landed");
    project.release("work");
    running.wait().ok();
}

#[test]
fn an_edit_that_git_was_told_to_overlook_is_not_overwritten() {
    let project = Project::with(&[("a.txt", "old\n")]);
    project
        .sh("git update-index --assume-unchanged a.txt; echo mine > a.txt")
        .ok();
    let ran = project.run(&checked("true", &[adds("a")])).exits(1);
    assert!(
        ran.reason("a").contains("a.txt") && project.read("a.txt") == "mine\n",
        "{ran}"
    );
}

#[test]
fn a_branch_that_another_worktree_has_checked_out_moves_there() {
    let project = Project::new();
    project.git(&["worktree", "add", "-q", "-b", "feature", "../peer"]);
    project
        .fanout(&[
            "run",
            project.plan(&checked("true", &[adds("a")])),
            "--yes",
            "--branch",
            "feature",
        ])
        .ok();
    assert_eq!(
        (project.read("../peer/a.txt"), project.slices("main").len()),
        ("a\n".into(), 0)
    );
    assert_eq!(project.git(&["-C", "../peer", "status", "--porcelain"]), "");
}

#[test]
fn a_named_branch_is_made_and_the_checkout_left_alone() {
    let project = Project::new();
    project.write("a.txt", "mine\n");
    project
        .fanout(&[
            "run",
            project.plan(&checked("true", &[adds("a")])),
            "--yes",
            "--branch",
            "work/new",
        ])
        .ok();
    assert_eq!(
        (project.slices("work/new"), project.read("a.txt")),
        (vec!["a".into()], "mine\n".into())
    );
    assert_eq!(
        project.git(&["rev-parse", "work/new~"]),
        project.git(&["rev-parse", "HEAD"])
    );
}

#[test]
fn a_slice_lands_on_the_approved_branch_after_the_user_switched() {
    let project = Project::new();
    let running = started(&project, "true");
    project.git(&["switch", "-qc", "elsewhere"]);
    project.release("work");
    running.wait().ok();
    assert_eq!(
        (
            project.slices("main").len(),
            project.slices("elsewhere").len()
        ),
        (1, 0)
    );
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_commit_during_the_check_makes_the_slice_be_checked_on_the_new_tip() {
    let project = Project::new();
    let plan = checked(
        &format!("git rev-parse HEAD >> $NOTES/checked; {}", latch("check")),
        &[adds("a")],
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("check");
    let mine = project.commit(&[("mine.txt", "mine\n")]);
    project.release("check");
    running.wait().ok();
    assert_eq!(project.git(&["rev-parse", "HEAD~"]), mine);
    assert_eq!(
        project.noted("checked")[1..],
        [project.git(&["rev-parse", "HEAD"])]
    );
}

#[test]
fn a_commit_that_the_user_took_off_the_branch_does_not_come_back() {
    let project = Project::new();
    project.commit(&[("regret.txt", "")]);
    let running = started(&project, "true");
    project.git(&["reset", "-q", "--hard", "HEAD~"]);
    project.release("work");
    running.wait().ok();
    assert_eq!(project.git(&["ls-files"]), "README.md\na.txt");
}

#[test]
fn a_slice_waits_for_the_users_rebase_to_end() {
    let project = Project::new();
    project.commit(&[("mine.txt", "")]);
    let running = started(&project, "true");
    project.sh("git rebase -q --exec false HEAD~").exits(1);
    project.release("work");
    assert!(running.wait().exits(1).reason("a").contains("rebased"));
    project.git(&["rebase", "--continue"]);
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(project.git(&["ls-files"]), "README.md\na.txt\nmine.txt");
}

#[test]
fn a_repository_that_cannot_take_a_slice_is_refused_before_any_work() {
    let cases = [
        ("git checkout -q --orphan new", "no commit yet"),
        ("git checkout -q --detach", "detached"),
        (
            "git commit -q --allow-empty -m x; git rebase -q --exec false HEAD~",
            "git rebase --continue",
        ),
        ("git config --global --unset user.email", "user.email"),
        ("git checkout -qb fanout/state", "--branch"),
    ];
    for (cause, said) in cases {
        let project = Project::new();
        project.sh(cause);
        project
            .run(&checked(
                "true",
                &[task("a", "a", "echo ran > $NOTES/work")],
            ))
            .exits(2)
            .says(said);
        assert!(project.noted("work").is_empty());
    }
    let project = Project::new();
    for (name, said) in [
        ("a..b", "not a valid branch name"),
        ("main/below", "while `main` exists"),
    ] {
        let plan = project.plan(&checked("true", &[adds("a")]));
        project
            .fanout(&["run", plan, "--yes", "--branch", name])
            .exits(2)
            .says(said);
    }
}

fn with_remote() -> Project {
    let project = Project::new();
    project
        .sh("git clone -q --bare . ../remote.git && git remote add origin ../remote.git")
        .ok();
    project.user_config("push = true\n");
    project
}

fn remote_tip(project: &Project) -> String {
    project.git(&["-C", "../remote.git", "rev-parse", "main"])
}

#[test]
fn slices_are_pushed_as_they_land() {
    let project = with_remote();
    let plan = checked(
        "true",
        &[
            adds("a"),
            task("slow", "slow", &format!("touch slow; {}", latch("work"))),
        ],
    );
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    let first = project.wait_for("a", "landed");
    wait_until("the first push", || first["commit"] == remote_tip(&project));
    project.release("work");
    running.wait().ok();
    assert_eq!(remote_tip(&project), project.git(&["rev-parse", "main"]));
}

#[test]
fn a_rejected_push_is_shown_never_forced_and_tried_again() {
    let project = with_remote();
    let theirs = "git clone -q ../remote.git ../theirs && cd ../theirs && git commit -q --allow-empty -m x && git push -q";
    project.sh(theirs).ok();
    let before = remote_tip(&project);
    project
        .run(&checked("true", &[adds("a")]))
        .says("could not push");
    assert_eq!(
        (remote_tip(&project), project.slices("main")),
        (before, vec!["a".into()])
    );
    project.git(&["pull", "-q", "--rebase", "origin", "main"]);
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(remote_tip(&project), project.git(&["rev-parse", "main"]));
}
