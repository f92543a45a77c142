//! A kill at a chosen instant, and what the next engine makes of the remains.

use std::path::PathBuf;

use crate::support::model_server::{Hold, ModelServer, Reply};
use crate::support::project::{Project, Running, adds, checked, latch, signal, task, wait_until};

const COUNTED: &str = "echo run >> $NOTES/work; echo a >> a.txt";

fn start(project: &Project, plan: &str) -> Running {
    project.spawn(&["run", project.plan(plan), "--yes", "--json"])
}

fn journal(project: &Project) -> PathBuf {
    project.path.join(".git/fanout/journal/000001.jsonl")
}

fn resumes_to_one_slice(project: &Project, runs: usize) {
    project.fanout(&["resume", "--yes"]).ok();
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(
        (project.slices("main"), project.read("a.txt")),
        (vec!["a".into()], "a\n".into())
    );
    assert_eq!(
        (project.noted("work").len(), project.status().states()),
        (runs, "a landed".into())
    );
}

/// Puts a git on PATH that runs `before` when its arguments match `pattern`.
fn intercept_git(project: &Project, pattern: &str, before: &str) {
    let git = project.sh("command -v git").stdout;
    project.script(
        "../bin/git",
        &format!(
            "case \"$*\" in {pattern}) {before};; esac\nexec {} \"$@\"",
            git.trim()
        ),
    );
}

#[test]
fn a_kill_after_the_branch_moved_and_before_the_record_lands_nothing_twice() {
    let project = Project::new();
    project.script(".git/hooks/post-merge", &latch("moved"));
    let _running = start(&project, &checked("true", &[task("a", "a.txt", COUNTED)]));
    project.wait_at("moved");
    project.kill_engine();
    project.release("moved");
    project.git(&[
        "commit",
        "-q",
        "--amend",
        "--no-edit",
        "--date=2001-01-01T00:00:00",
    ]);
    project.commit(&[("later.txt", "")]);
    resumes_to_one_slice(&project, 1);
}

#[test]
fn a_new_engine_waits_for_the_git_that_a_dead_one_started() {
    let project = Project::new();
    intercept_git(
        &project,
        "*read-tree\\ -m*",
        &format!("echo merge >> $NOTES/merges; {}", latch("merge")),
    );
    let _running = start(&project, &checked("true", &[task("a", "a.txt", COUNTED)]));
    project.wait_at("merge");
    project.kill_engine();
    let resuming = project.spawn(&["resume", "--yes"]);
    let engine_lock = std::fs::File::open(project.path.join(".git/fanout/engine.lock")).unwrap();
    wait_until("the next engine", || {
        engine_lock
            .try_lock_shared()
            .map(|()| engine_lock.unlock())
            .is_err()
    });
    project.release("merge");
    resuming.wait().ok();
    assert_eq!(project.noted("merges").len(), 1);
    resumes_to_one_slice(&project, 1);
}

#[test]
fn a_task_cancelled_in_its_check_never_lands() {
    let project = Project::new();
    let _running = start(&project, &checked(&latch("check"), &[adds("a")]));
    project.wait_at("check");
    project.kill_engine();
    project.fanout(&["cancel", "a"]).ok();
    project.release("check");
    project.fanout(&["resume", "--yes"]);
    assert_eq!(
        (project.status().states(), project.slices("main").len()),
        ("a cancelled".into(), 0)
    );
    assert_eq!(project.saved("a.txt"), ["a\n"]);
}

#[test]
fn an_attempt_that_had_finished_is_not_run_again() {
    // While its work is being saved, and while it is being checked.
    for (pattern, check) in [
        ("*update-index*", "true".to_owned()),
        ("never", latch("crash")),
    ] {
        let project = Project::new();
        intercept_git(&project, pattern, &latch("crash"));
        let _running = start(&project, &checked(&check, &[task("a", "a.txt", COUNTED)]));
        project.wait_at("crash");
        project.kill_engine();
        project.release("crash");
        resumes_to_one_slice(&project, 1);
    }
}

#[test]
fn an_interrupted_command_starts_over_on_a_clean_tree() {
    let project = Project::new();
    let _running = start(
        &project,
        &checked(
            "true",
            &[task("a", "a.txt", &format!("{COUNTED}; {}", latch("work")))],
        ),
    );
    project.wait_at("work");
    project.kill_engine();
    project.release("work");
    resumes_to_one_slice(&project, 2);
}

#[test]
fn a_worktree_is_not_reused_until_its_dead_engines_worker_has_ended() {
    let project = Project::new();
    let lingers =
        "trap '' TERM; touch $NOTES/first; while :; do echo late > late.txt; sleep 0.01; done";
    let work =
        format!("if [ ! -e $NOTES/first ]; then exec > /dev/null 2>&1; {lingers}; fi; {COUNTED}");
    let _running = start(&project, &checked("true", &[task("a", "a.txt", &work)]));
    wait_until("the worker", || project.notes.join("first").exists());
    project.kill_engine();
    resumes_to_one_slice(&project, 1);
}

#[test]
fn an_interrupted_worker_carries_on_from_its_files_even_after_a_clean() {
    let hold = Hold::default();
    let held = hold.clone();
    let server = ModelServer::start(move |request| match request.step {
        0 => Reply::write("a.txt", "a\n"),
        _ => Reply::text("Done.").held(&held),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let _running = start(
        &project,
        "verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'a.txt'\n",
    );
    server.wait_for(1, |request| request.step == 1);
    project.kill_engine();
    hold.release();
    project.fanout(&["clean"]).ok();
    resumes_to_one_slice(&project, 0);
    assert_eq!(
        server
            .requests()
            .iter()
            .filter(|request| request.step == 0)
            .count(),
        1
    );
}

/// Killed in its check, with the work saved.
fn crashed() -> Project {
    let project = Project::new();
    let running = start(
        &project,
        &checked(&latch("check"), &[task("a", "a.txt", COUNTED)]),
    );
    project.wait_at("check");
    project.kill_engine();
    project.release("check");
    running.wait();
    project
}

#[test]
fn a_torn_last_line_of_the_journal_is_passed_over() {
    let project = crashed();
    project.write(
        journal(&project),
        project.read(journal(&project)) + r#"{"v":1,"at":1,"events":[{"#,
    );
    resumes_to_one_slice(&project, 1);
}

#[test]
fn damage_in_the_middle_of_the_journal_is_reported() {
    let project = crashed();
    project.write(
        journal(&project),
        project
            .read(journal(&project))
            .replacen('\n', "\n\0\0\0\n", 1),
    );
    project.fanout(&["status"]).exits(2).says("000001.jsonl:2");
    project
        .fanout(&["resume", "--yes"])
        .exits(2)
        .says("damaged");
    assert!(project.slices("main").is_empty());
}

#[test]
fn our_stale_locks_are_removed_and_the_users_are_not() {
    let project = crashed();
    let locks = "for folder in .git/worktrees/*; do touch $folder/index.lock $folder/HEAD.lock; done
                 for ref in $(find .git/refs/fanout -type f); do touch $ref.lock; done; touch .git/index.lock";
    project.sh(locks).ok();
    let ran = project.fanout(&["resume", "--yes", "--json"]).exits(1);
    assert!(ran.reason("a").contains("index.lock"), "{ran}");
    project.wait_for_no_engine();
    project.sh("rm .git/index.lock").ok();
    resumes_to_one_slice(&project, 1);
}

#[test]
fn deleted_worktrees_are_made_again() {
    for deleted in [
        "$HOME/.local/share/fanout $HOME/fanout-worktrees",
        ".git/worktrees",
        "$HOME/fanout-worktrees/*/*/fanout-*",
    ] {
        let project = crashed();
        project.sh(&format!("rm -rf {deleted}")).ok();
        resumes_to_one_slice(&project, 1);
        assert!(project.pool().iter().all(|worktree| worktree.is_dir()));
    }
}

#[test]
fn a_worktree_deleted_under_its_worker_is_not_read_as_deletions() {
    let project = Project::new();
    let running = start(
        &project,
        &checked(
            "true",
            &[task("a", ".", &format!("{COUNTED}; {}", latch("work")))],
        ),
    );
    project.wait_at("work");
    std::fs::remove_dir_all(&project.pool()[0]).unwrap();
    project.release("work");
    assert!(running.wait().exits(1).reason("a").contains("deleted"));
    project.fanout(&["retry", "a", "--yes"]).ok();
    assert_eq!(project.git(&["ls-files"]), "README.md\na.txt");
}

#[test]
fn a_half_finished_fast_forward_is_undone_and_the_users_edits_stay() {
    let files = [
        ("a.txt", ""),
        ("gone", "old\n"),
        ("z.slow", "old\n"),
        ("mine", "old\n"),
    ];
    let project =
        Project::with(&[&files[..], &[(".gitattributes", "*.slow filter=slow\n")]].concat());
    let stalls = format!(
        "if [ -e .git/index.lock ]; then (ps -o ppid= -p $PPID; echo $PPID) > $NOTES/movers; {}; fi; cat",
        latch("half")
    );
    project.script("../bin/slow", &stalls);
    project.sh("git config filter.slow.smudge slow; echo staged > mine; git add mine; echo unstaged >> mine").ok();
    let work = format!("{COUNTED}; rm gone; mkdir new; echo new > new/file; echo new > z.slow");
    let _running = start(&project, &checked("true", &[task("a", ".", &work)]));
    project.wait_at("half");
    project.kill_engine();
    // The process that moves the branch, and then its git.
    for mover in project.noted("movers") {
        signal(mover.trim().parse().unwrap(), libc::SIGKILL);
    }
    project.release("half");
    assert!(
        project.path.join(".git/index.lock").exists() && project.path.join("new/file").exists()
    );
    resumes_to_one_slice(&project, 1);
    assert_eq!(project.git(&["status", "--porcelain"]), "MM mine");
    assert_eq!(
        (project.git(&["show", ":mine"]), project.read("mine")),
        ("staged".into(), "staged\nunstaged\n".into())
    );
}

#[test]
fn a_branch_that_git_refuses_to_move_leaves_the_checkout_as_it_was() {
    let project = Project::new();
    project.script(
        ".git/hooks/reference-transaction",
        "! grep -q refs/heads/main || { echo frozen >&2; exit 1; }",
    );
    let ran = project
        .run(&checked(
            "true",
            &[task("a", ".", "echo a > a.txt; echo more >> README.md")],
        ))
        .exits(1);
    assert!(ran.reason("a").contains("frozen"), "{ran}");
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn work_that_could_not_be_saved_on_a_full_disk_is_saved_later() {
    let project = Project::new();
    let full = "[ -e $NOTES/freed ] || { echo 'fatal: No space left on device' >&2; exit 128; }";
    intercept_git(&project, "*update-index*", full);
    project
        .run(&checked("true", &[task("a", "a.txt", COUNTED)]))
        .exits(1)
        .says("No space left");
    project.fanout(&["clean"]).ok();
    project.wait_for_no_engine();
    project.write(project.notes.join("freed"), "");
    project.fanout(&["retry", "a", "--checks", "--yes"]).ok();
    resumes_to_one_slice(&project, 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_journal_that_cannot_be_written_stops_the_engine_and_loses_nothing() {
    let project = Project::new();
    let plan = project.plan(&checked(&latch("check"), &[task("a", "a.txt", COUNTED)]));
    let running = Running::start(project.command(
        "sh",
        &["-c", &format!("trap '' XFSZ; exec fanout run {plan} --yes")],
    ));
    project.wait_at("check");
    let bytes = journal(&project).metadata().unwrap().len() + 10;
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    // SAFETY: the limit outlives the call, and no old limit is asked for.
    assert_eq!(
        unsafe {
            libc::prlimit(
                project.engine().unwrap(),
                libc::RLIMIT_FSIZE,
                &limit,
                std::ptr::null_mut(),
            )
        },
        0
    );
    project.release("check");
    running.wait().exits(1).says("could not write the journal");
    assert!(project.slices("main").is_empty());
    project.wait_for_no_engine();
    resumes_to_one_slice(&project, 1);
}
