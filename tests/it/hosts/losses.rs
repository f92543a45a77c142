//! Hosts that die or freeze, and engines that do.

use super::workers::{PLAN, shell};
use super::{on_big, start};
use crate::support::hosts::{NOTHING_HERE, is_alive};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, adds, checked, latch, signal, task, wait_until};

/// `spare` is down until `lose_first`.
fn with_two_hosts(config: &str) -> Project {
    let project = Project::new();
    let tables = ["first", "spare"].map(|name| project.launched_host(name));
    project.hosts_config(&format!("{config}\n{}{NOTHING_HERE}", tables.concat()));
    project.set_down("spare", true);
    project
}

fn lose_first(project: &Project) {
    project.set_down("first", true);
    project.signal_runner("first", libc::SIGKILL);
    project.set_down("spare", false);
}

#[test]
fn the_checks_of_a_lost_host_move_elsewhere_with_no_fix_round() {
    let project = with_two_hosts("check_retries = 0");
    let check = format!(
        "test $FANOUT_HOST = spare || {{ echo $$ > $NOTES/pid; {}; }}",
        latch("never")
    );
    let running = start(&project, &checked(&check, &[adds("a")]));
    project.wait_at("never");
    lose_first(&project);

    let ran = running.wait().ok().says("The host first is not in use");
    assert_eq!(ran.task("a")["attempts"], 1);
    assert_eq!(project.checked_on(), ["a spare"]);
    wait_until("the end of its check", || {
        !is_alive(&project, &project.noted("pid")[0])
    });
}

#[test]
fn a_built_in_worker_goes_on_elsewhere_with_every_edit_that_it_was_told_of() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::write("out/a", "first step\n"),
        1 => shell(&latch("never")),
        2 => shell("cat out/a; echo $FANOUT_HOST > out/b"),
        _ => Reply::text("Done"),
    });
    let project = with_two_hosts(&server.config("openai-chat", &["worker"]));
    let running = start(&project, &format!("{PLAN}verify = 'true'\n"));
    project.wait_at("never");
    lose_first(&project);

    assert_eq!(running.wait().ok().task("a")["attempts"], 1);
    assert_eq!(
        project.read("out/a") + &project.read("out/b"),
        "first step\nspare\n"
    );
    let requests = server.requests();
    assert_eq!(requests.len(), 4, "no call is paid for twice");
    assert!(requests[3].results[1].contains("Interrupted"));
}

#[test]
fn an_outside_workers_files_are_fetched_while_it_works() {
    let agent = format!(
        "mkdir -p out; echo $FANOUT_HOST >> out/a; test $FANOUT_HOST = spare || {{ {}; }}",
        latch("never")
    );
    let project = with_two_hosts(&format!("[profile.agent]\ncommand = '''{agent}'''"));
    let running = start(&project, &format!("{PLAN}verify = 'true'\n"));
    wait_until("its progress", || {
        project
            .fanout(&["show", "a", "--diff"])
            .stdout
            .contains("+first")
    });
    lose_first(&project);
    assert_eq!(running.wait().ok().task("a")["attempts"], 1);
    assert_eq!(project.read("out/a"), "first\nspare\n");
}

#[test]
fn an_irreversible_command_is_not_run_again_when_its_host_is_lost() {
    let project = with_two_hosts("");
    let work = format!("echo ran >> $NOTES/runs; {}", latch("never"));
    let running = start(
        &project,
        &checked(
            "true",
            &[task("a", "a.txt", &work) + "irreversible = true\n"],
        ),
    );
    project.wait_at("never");
    lose_first(&project);
    let ran = running.wait().exits(1);
    assert!(ran.reason("a").contains("may have run"), "{ran}");
    assert_eq!(project.noted("runs"), ["ran"]);
}

#[test]
fn a_frozen_runner_is_given_up_and_the_host_is_used_when_it_is_back() {
    let project = Project::new();
    project.hosts_config(&(project.launched_host("big") + "timeout_secs = 3\n" + NOTHING_HERE));
    let check = format!("echo run >> $NOTES/runs; {}", latch("check"));
    let running = start(&project, &checked(&check, &[adds("a")]));
    project.wait_at("check");
    project.set_down("big", true);
    project.signal_runner("big", libc::SIGSTOP);
    project.release("check");
    project.wait_for("a", "waiting");
    project
        .sh("grep -r 'it was silent for 3 s' .git/fanout/journal")
        .ok();
    assert_eq!(project.slices("main"), [""; 0]);

    project.set_down("big", false);
    running.wait().ok();
    assert!(project.noted("runs").len() > 1);
    assert_eq!(project.checked_on(), ["a big"]);
}

#[test]
fn a_runner_ends_its_processes_when_its_engine_is_killed_or_frozen() {
    for number in [libc::SIGKILL, libc::SIGSTOP] {
        let project = on_big(Project::new());
        if number == libc::SIGSTOP {
            project.hosts_config(
                &(project.launched_host("big") + "timeout_secs = 3\n" + NOTHING_HERE),
            );
        }
        let work = format!(
            "sleep 600 & echo $! >> $NOTES/pid; {}; echo a > a.txt",
            latch("a")
        );
        let plan = project.plan(&checked("true", &[task("a", "a.txt", &work)]));
        project.fanout(&["run", plan, "--yes", "--detach"]).ok();
        project.wait_at("a");
        let engine = project.engine().unwrap();
        signal(engine, number);
        wait_until("the end of all there", || {
            project.runners("big").is_empty() && !is_alive(&project, &project.noted("pid")[0])
        });

        project.release("a");
        if number == libc::SIGSTOP {
            signal(engine, libc::SIGCONT);
        } else {
            project.wait_for_no_engine();
            project.fanout(&["resume", "--yes"]).ok();
        }
        project.wait_for("a", "landed");
        assert_eq!(project.checked_on(), ["a big"]);
    }
}
