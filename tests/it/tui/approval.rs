//! The card and its clock, with the real engine.

use rustix::process::Signal;

use super::{open, staffed};
use crate::support::project::{FANOUT, Project, task, wait_until};
use crate::support::terminal::{CTRL_C, CTRL_N, CTRL_Y, ENTER, TAB, Terminal};

fn plan() -> String {
    let one = |id: &str| {
        task(id, &format!("{id}.txt"), &format!("echo {id} > {id}.txt")) + "verify = 'true'\n"
    };
    format!("{}{}after = 'a'\n{}", one("a"), one("b"), one("c"))
}

fn offered(project: &Project, config: &str) -> Terminal {
    project.user_config(config);
    let terminal = open(project);
    terminal
        .keys(&format!("/run {}{ENTER}", project.plan(&plan())))
        .wait_for("Start 3 tasks?");
    terminal
}

#[test]
fn words_typed_at_a_card_reach_the_coordinator_whole_and_start_nothing() {
    let (project, server) = staffed("countdown_secs = 1");
    let terminal = open(&project);
    terminal
        .keys("Add greetings\ryes pl")
        .wait_for("Start 2 tasks?");
    terminal.keys("ease").paste(" 1").keys(ENTER);
    server.wait_for(1, |request| request.last().contains("yes please 1"));
    terminal
        .keys("no")
        .keys(ENTER)
        .wait_for("the clock was stopped");
    server.wait_for(1, |request| request.last().lines().any(|line| line == "no"));
    assert_eq!(project.status().states(), "en proposed, fr proposed");
    terminal.keys(CTRL_N).wait_gone("Start 2 tasks?");
    assert!(server.requests_to("worker").is_empty());
}

#[test]
fn a_card_left_alone_starts_by_timer_and_the_record_says_so() {
    let project = Project::new();
    project.user_config("[approval]\ncountdown_secs = 1");
    open(&project)
        .keys(&format!("/run {}{ENTER}", project.plan(&plan())))
        .wait_for("✓ 3 landed");
    project.fanout(&["log"]).ok().says("timer");
}

#[test]
fn a_clock_stopped_by_a_key_or_a_suspension_stays_stopped_after_a_restart() {
    let ways: [fn(&Terminal); 2] = [
        |terminal| drop(terminal.keys("\x1b[D").wait_for("the clock was stopped")),
        |terminal| {
            [Signal::STOP, Signal::CONT]
                .into_iter()
                .for_each(|signal| terminal.signal(signal))
        },
    ];
    for stop in ways {
        let project = Project::new();
        let terminal = offered(&project, "[approval]\ncountdown_secs = 600");
        terminal.wait_for("Starts in");
        stop(&terminal);
        wait_until("the record of it", || {
            project
                .sh("grep -rq clock_stopped .git/fanout/journal")
                .code
                == 0
        });
        drop(terminal);
        project.wait_for_no_engine();
        let terminal = open(&project);
        terminal.wait_for("the clock was stopped");
        terminal.keys(CTRL_Y).wait_for("✓ 3 landed");
    }
}

#[test]
fn a_dear_batch_waits_and_the_card_says_why() {
    let (project, _server) = staffed("countdown_secs = 1\ntimer_max_usd = 0.001");
    open(&project)
        .keys("Add greetings\r")
        .wait_for("It waits for you: the estimate is over $0.0010.");
}

#[test]
fn a_task_left_out_takes_its_dependant_and_one_key_starts_the_rest() {
    let project = Project::new();
    let terminal = offered(&project, "");
    terminal.keys(TAB).keys(" ").wait_for("Start 1 task?");
    terminal.keys("y").wait_for("✓ 1 landed");
    assert_eq!(project.slices("main"), ["c"]);
}

#[test]
fn a_batch_edited_in_the_editor_is_validated_and_shown_again() {
    let mut project = Project::new();
    let edit = "grep -q outside $1 && s=s,../outside,c.txt, || s='s,\"c.txt\",\"../outside\",; s,echo c,echo edited,'\n\
                sed \"$s\" $1 > $1.new && mv $1.new $1";
    project.script(project.root.join("bin/edit"), edit);
    project.env.insert("EDITOR".into(), "edit".into());
    let terminal = offered(&project, "");
    terminal.keys(TAB).keys("e").wait_for("bad `write` entry");
    terminal.keys("e").wait_for("run    echo edited > c.txt");
    terminal.keys("b").keys("7\r").wait_for("budget $7.00");
    terminal.keys(CTRL_Y).wait_for("✓ 3 landed");
    assert_eq!(project.read("c.txt"), "edited\n");
}

#[test]
fn the_operator_token_is_asked_for_until_it_is_right() {
    let project = Project::new();
    let hash = "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b";
    let terminal = offered(
        &project,
        &format!("[approval]\nrequire_operator = true\noperator_token_sha256 = '{hash}'"),
    );
    terminal.keys(CTRL_Y).wait_for("The operator token");
    terminal.keys("guess\r").wait_for("not the operator token");
    assert!(
        !terminal
            .keys("secret")
            .wait_for("••••••")
            .contains("secret")
    );
    terminal.keys(ENTER).wait_for("✓ 3 landed");
    assert_eq!(project.sh("grep -r secret .git/fanout").stdout, "");
}

#[test]
fn run_without_yes_shows_the_card_alone_and_obeys_it() {
    for (key, status, slices) in [(CTRL_N, 1, 0), (CTRL_C, 1, 0), (CTRL_Y, 0, 3)] {
        let project = Project::new();
        let mut terminal = Terminal::start(
            &project.command(FANOUT, &["run", project.plan(&plan())]),
            80,
            24,
        );
        terminal.wait_for("Start 3 tasks?");
        terminal.keys("yes\r").wait_for("the clock was stopped");
        terminal.keys(key);
        assert_eq!(
            (terminal.exit(), project.slices("main").len()),
            (status, slices)
        );
        terminal.wait_restored();
    }
}
