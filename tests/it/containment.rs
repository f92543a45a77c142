//! What a worker or a check can reach, and what is left of it afterwards.

use std::os::unix::fs::PermissionsExt;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, adds, checked, latch, task};
use crate::support::skip::skipped_without;

const UNCONFINED: &str = "[sandbox]\nmode = 'off'\n";

/// `None` on a machine that can't confine, where `required` refuses to run. The test is then said to be skipped.
fn confined(more_config: &str) -> Option<Project> {
    let project = Project::new();
    project.user_config(&format!(
        "[sandbox]\nmode = 'required'\n{}",
        more_config.replace("ROOT", project.root.to_str().unwrap())
    ));
    let preview = project.fanout(&["preview", project.plan(&adds("a"))]);
    if preview.text().contains("the sandbox is required") {
        skipped_without("Landlock");
        return None;
    }
    preview.ok();
    Some(project)
}

fn escapes(project: &Project) -> String {
    let checkout = project.path.display();
    format!(
        "echo x > {checkout}/direct; ln -s {checkout} $TMPDIR/link; echo x >> $TMPDIR/link/README.md; touch a.txt"
    )
}

#[test]
fn the_checkout_is_not_writable_even_below_a_writable_folder() {
    let Some(project) = confined("writable = 'ROOT'\n") else {
        return;
    };
    let plants = format!(
        "echo x > {}/.git/hooks/post-merge; touch {}/tmp/allowed",
        project.path.display(),
        project.root.display()
    );
    let attack = format!("{}; {plants}", escapes(&project));
    project
        .run(&checked(&attack, &[task("a", "a.txt", &attack)]))
        .ok();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert!(
        !project.path.join(".git/hooks/post-merge").exists()
            && project.root.join("tmp/allowed").exists()
    );
}

#[test]
fn a_denied_write_names_the_key_that_allows_it() {
    let Some(project) = confined("") else { return };
    let ran = project
        .run(&checked(
            "true",
            &[task("a", "a.txt", "touch a.txt $HOME/elsewhere")],
        ))
        .exits(1);
    assert!(
        ran.reason("a").contains("sandbox.writable") && !project.home.join("elsewhere").exists(),
        "{ran}"
    );
}

#[test]
fn a_denied_write_in_a_noisy_check_is_named_first_with_a_way_round_it() {
    let Some(project) = confined("") else { return };
    let check = "seq -f \"error: %g\" 999; mkdir $HOME/.random";
    let ran = project.run(&checked(check, &[adds("a")])).exits(1);
    assert!(
        ran.reason("a")
            .lines()
            .nth(1)
            .unwrap()
            .contains("HOME=$TMPDIR"),
        "{ran}"
    );
    project
        .run(&checked(&format!("HOME=$TMPDIR; {check}"), &[adds("b")]))
        .ok();
}

#[test]
fn unconfined_the_card_warns_and_a_write_to_the_checkout_is_named() {
    let project = Project::new();
    project.user_config(UNCONFINED);
    let plan = checked("true", &[task("a", "a.txt", &escapes(&project))]);
    project
        .fanout(&["preview", project.plan(&plan)])
        .ok()
        .says("sandbox is not in force");
    project.run(&plan).says("README.md, direct");
}

#[test]
fn neither_packet_nor_environment_holds_the_checkouts_path_or_a_key() {
    let mut project = Project::new();
    project
        .user_config("[provider.own]\nbase_url = 'http://127.0.0.1:9/v1'\nkey_env = 'OWN_KEY'\n");
    for name in ["OWN_KEY", "GROQ_API_KEY"] {
        project.env.insert(name.into(), "very-secret".into());
    }
    project.env.extend([
        ("KEPT".into(), "kept".into()),
        ("PWD".into(), project.path.display().to_string()),
    ]);
    project.commit(&[("fanout.toml", "setup = 'env >> $NOTES/env'\n")]);
    project.script(".git/hooks/pre-commit", "env >> $NOTES/hook");
    let dumps = "env >> $NOTES/env; cat $FANOUT_PACKET >> $NOTES/env; touch a.txt";
    project
        .run(&checked("env >> $NOTES/env", &[task("a", "a.txt", dumps)]))
        .ok();
    let (seen, hook) = (
        project.noted("env").join("\n"),
        project.noted("hook").join("\n"),
    );
    assert!(
        seen.contains("KEPT=kept") && !seen.contains(project.path.to_str().unwrap()),
        "{seen}"
    );
    assert!(hook.contains("KEPT=kept") && !(seen + &hook).contains("very-secret"));
    project
        .sh("grep -r very-secret .git $HOME/.local $HOME/fanout-worktrees")
        .exits(1);
}

#[test]
fn workers_have_a_stash_of_their_own() {
    for config in ["", UNCONFINED] {
        let project = Project::new();
        project.user_config(config);
        project.sh("echo mine >> README.md && git stash -q").ok();
        let stasher = |id: &str| {
            let work = format!("touch {id} && git stash -u && git stash pop && ! git stash drop");
            task(id, id, &work)
        };
        let plan = checked("true", &[stasher("a"), stasher("b")]);
        project.run(&plan).ok();
        assert_eq!(project.git(&["stash", "list"]).lines().count(), 1);
        assert!(project.git(&["stash", "show", "-p"]).contains("+mine"));
    }
}

#[test]
fn unconfined_a_changed_stash_is_reported() {
    let project = Project::new();
    project.user_config(UNCONFINED);
    project.sh("echo mine >> README.md && git stash -q").ok();
    let drops = format!("git -C {} stash drop; touch a", project.path.display());
    let ran = project.run(&checked("true", &[task("a", "a", &drops)]));
    ran.says("Your stash changed");
}

#[test]
fn a_rewritten_git_pointer_is_never_followed() {
    let project = Project::with(&[("fanout.toml", "workers = 1\n")]);
    let redirects = "git init -q $NOTES/fake; git -C $NOTES/fake config core.fsmonitor 'echo ran >> $NOTES/planted'
                     echo \"gitdir: $NOTES/fake/.git\" > .git; touch a.txt";
    project
        .run(&checked(
            "true",
            &[
                task("a", "a.txt", redirects),
                task("b", "b.txt", "git log --oneline > b.txt"),
            ],
        ))
        .ok();
    assert!(project.noted("planted").is_empty() && project.read("b.txt").contains("Add files"));
}

#[test]
fn work_survives_cancel_and_clean_whether_or_not_the_script_committed() {
    let project = Project::new();
    project.user_config(UNCONFINED);
    let commits = task(
        "a",
        "a.txt",
        &format!(
            "echo a > a.txt; git add -A; git commit -qm own; {}",
            latch("a")
        ),
    );
    let leaves = task("b", "b.txt", &format!("echo b > b.txt; {}", latch("b")));
    let running = project.spawn(&[
        "run",
        project.plan(&checked("true", &[commits, leaves])),
        "--yes",
    ]);
    ["a", "b"].into_iter().for_each(|id| project.wait_at(id));
    project.fanout(&["cancel", "a"]).ok();
    running.signal(libc::SIGINT);
    running.wait();
    project.fanout(&["clean"]).ok();
    project.git(&["gc", "-q", "--prune=now"]);
    assert_eq!(
        [project.saved("a.txt"), project.saved("b.txt")],
        [["a\n"], ["b\n"]]
    );
    assert!(project.slices("main").is_empty());
}

#[test]
fn two_commands_at_once_share_one_engine_and_leave_the_users_worktrees_alone() {
    let project = Project::new();
    project
        .sh("git worktree add -q -b mine ../peer && echo mine > ../peer/file")
        .ok();
    project
        .sh("git worktree add -q --detach ../unmounted && mv ../unmounted ../away")
        .ok();
    let start = |id: &str| {
        let plan = format!("../{id}.toml");
        project.write(
            &plan,
            checked(
                "true",
                &[task(id, id, &format!("touch {id}; {}", latch(id)))],
            ),
        );
        project.spawn(&["run", &plan, "--yes"])
    };
    let running = ["a", "b"].map(start);
    ["a", "b"].into_iter().for_each(|id| project.wait_at(id));
    assert_eq!(project.status().states().matches("working").count(), 2);
    ["a", "b"].into_iter().for_each(|id| project.release(id));
    running
        .into_iter()
        .for_each(|running| drop(running.wait().ok()));
    project.fanout(&["clean"]).ok();
    assert_eq!(
        (project.slices("main").len(), project.read("../peer/file")),
        (2, "mine\n".into())
    );
    assert_eq!(project.git(&["worktree", "list"]).lines().count(), 3);
}

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_ends_with_its_task_or_the_engine_and_no_bystander_does() {
    use std::net::TcpListener;

    use crate::support::project::{Running, wait_until};

    let listens = "use IO::Socket; use POSIX; fork and exit; setsid; $SIG{TERM} = 'IGNORE';
        $s = IO::Socket::INET->new(LocalAddr => qq(127.0.0.1:$ENV{FANOUT_PORT}), Listen => 1) or die;
        open F, qq(>$ENV{NOTES}/port); print F qq($ENV{FANOUT_PORT}\\n); close F; sleep 600";
    for end in ["cancel", "kill"] {
        let project = Project::new();
        project.write("../daemon.pl", listens);
        let bystander = Running::start(project.command("sh", &["-c", &latch("bystander")]));
        let work = format!("perl {}/daemon.pl; sleep 600", project.root.display());
        let _running = project.spawn(&[
            "run",
            project.plan(&checked("true", &[task("a", "a", &work)])),
            "--yes",
        ]);
        wait_until("the daemon", || !project.noted("port").is_empty());
        let address = format!("127.0.0.1:{}", project.noted("port")[0]);
        assert!(TcpListener::bind(&address).is_err());
        match end {
            "cancel" => drop(project.fanout(&["cancel", "a"]).ok()),
            _ => project.kill_engine(),
        }
        wait_until("a free port", || TcpListener::bind(&address).is_ok());
        project.release("bystander");
        bystander.wait().ok();
    }
}

#[test]
fn a_worker_can_neither_start_nor_approve_work() {
    let project = Project::new();
    project.user_config(UNCONFINED);
    let request = project
        .run(&adds("unchecked"))
        .exits(1)
        .request("unchecked");
    project.write("../inner.toml", checked("true", &[adds("inner")]));
    let tries = format!(
        "touch a.txt; for place in . {}; do (cd $place; for command in 'run {}/inner.toml --yes' 'approve {request}'; do
         env -u FANOUT_TASK fanout $command; echo $? >> $NOTES/statuses; done); done",
        project.path.display(),
        project.root.display()
    );
    project
        .run(&checked("true", &[task("a", "a.txt", &tries)]))
        .ok();
    assert_eq!(
        (project.noted("statuses"), project.slices("main")),
        (vec!["2".to_owned(); 4], vec!["a".into()])
    );
}

#[test]
fn a_repositorys_commands_run_only_once_that_content_is_trusted() {
    let project = Project::with(&[("fanout.toml", "verify = 'echo ran >> $NOTES/theirs'\n")]);
    let card = |id: &str| {
        project
            .fanout(&["preview", project.plan(&adds(id))])
            .ok()
            .text()
            .to_lowercase()
    };
    assert!(card("a").contains("trust"));
    assert_ne!(project.fanout(&["run", "../plan.toml"]).code, 0);
    assert!(project.noted("theirs").is_empty());
    project.run(&adds("a")).ok();
    assert!(!card("b").contains("trust"));
    project.commit(&[("fanout.toml", "verify = 'echo other'\n")]);
    assert!(card("b").contains("trust"));
}

#[test]
fn the_socket_the_journal_and_the_transcripts_are_the_users_alone() {
    let server = ModelServer::start(|_| Reply::text("Done."));
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    project.plan("[[task]]\nid = 'a'\ngoal = 'Look'\nkind = 'explore'\n");
    project
        .sh("umask 0; git config core.sharedRepository all; fanout run ../plan.toml --yes")
        .ok();
    let data = project.sh("echo $HOME/.local/share/fanout/*").stdout;
    for folder in [project.path.join(".git/fanout"), data.trim().into()] {
        assert_eq!(
            folder.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{}",
            folder.display()
        );
    }
}
