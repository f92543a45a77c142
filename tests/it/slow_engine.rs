//! Clients of an engine that is slow, or does not answer at all.

use crate::support::project::{FANOUT, Project, latch, signal, task, wait_until};
use crate::support::terminal::{CTRL_C, ENTER, ESC, TAB, Terminal};

/// Suspends an engine, and wakes it again even if the test fails.
struct Suspended(i32);

impl Suspended {
    fn engine_of(project: &Project) -> Self {
        let engine = project.engine().expect("no engine is running");
        signal(engine, libc::SIGSTOP);
        Self(engine)
    }

    /// For an engine that has ended, and whose id may be given to another process.
    fn forget(self) {
        std::mem::forget(self);
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        signal(self.0, libc::SIGCONT);
    }
}

/// A detached task that has written `a.txt`, and waits.
fn at_work() -> Project {
    let project = Project::new();
    let script = format!("echo unsaved > a.txt; {}", latch("work"));
    let plan = project.plan(&(task("a", "a.txt", &script) + "verify = 'true'"));
    project.fanout(&["run", plan, "--yes", "--detach"]).ok();
    project.wait_at("work");
    project
}

fn open_tui(project: &Project) -> Terminal {
    Terminal::start(&project.command(FANOUT, &[]), 160, 36)
}

#[test]
fn every_command_says_that_a_silent_engine_does_not_answer_and_stop_saves_its_work() {
    let project = at_work();
    let engine = Suspended::engine_of(&project);
    // An engine that starts or winds down holds the lock and has no socket. It is waited for all the while.
    let other = Project::new();
    other.write(".git/fanout/engine.lock", "");
    let lock = std::fs::File::open(other.path.join(".git/fanout/engine.lock")).unwrap();
    lock.lock().unwrap();
    let patient = other.spawn(&["pause"]);

    let commands: [&[&str]; 7] = [
        &["cancel", "a"],
        &["pause"],
        &["wait"],
        &["resume"],
        &["retry", "a"],
        &["clean"],
        &["show", "a", "--diff"],
    ];
    let running = commands.map(|command| project.spawn(command));
    let mut tui = open_tui(&project);
    tui.wait_for("Waiting for the engine");
    tui.keys("still typing").wait_for("still typing");
    for command in running {
        command
            .wait()
            .exits(1)
            .says("the engine does not answer")
            .says("`fanout stop`");
    }
    assert_eq!(tui.exit(), 1);
    tui.wait_for("the engine does not answer");

    project.fanout(&["stop"]).ok().says("a signal ended it");
    engine.forget();
    lock.unlock().unwrap();
    patient.wait().ok().says("No engine is running");

    assert_eq!(project.engine(), None);
    assert_eq!(project.saved("a.txt"), ["unsaved\n"]);
    project.release("work");
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn a_card_can_be_left_while_a_silent_engine_is_asked_to_decline_it() {
    let project = Project::new();
    let plan = project.plan(&task("a", "a.txt", "echo a > a.txt"));
    let mut card = Terminal::start(&project.command(FANOUT, &["run", plan]), 120, 36);
    card.wait_for("Start 1 task?");
    let engine = Suspended::engine_of(&project);

    card.keys(CTRL_C).wait_for("Declining");
    card.keys(CTRL_C).wait_restored();
    drop(engine);
    assert_eq!(card.exit(), 1);
    assert!(project.slices("main").is_empty());
}

#[test]
fn the_tui_can_be_left_while_it_waits_for_a_silent_engine_to_stop() {
    let project = at_work();
    let mut tui = open_tui(&project);
    tui.wait_for("1 running");
    let _engine = Suspended::engine_of(&project);

    tui.keys("/quit")
        .keys(ENTER)
        .wait_for("Stop it, keeping all work");
    tui.keys("2").wait_for("Saving all work");
    let screen = tui.keys("still typing").wait_for("still typing");
    assert!(screen.contains("Saving all work"), "{screen}");
    tui.keys(CTRL_C);
    assert_eq!(tui.exit(), 0);
    tui.wait_restored();
}

/// The TUI on a failed task that has no worktree. `setup` runs `second_time` when it makes one.
fn failed_task_with_setup(second_time: &str) -> (Project, Terminal) {
    let mut project = Project::new();
    project.env.insert("SHELL".into(), "/bin/sh".into());
    let setup = format!("if [ -e $NOTES/first.released ]; then {second_time}; fi");
    project.commit(&[("fanout.toml", &format!("setup = '{setup}'\n"))]);
    project
        .run(&task("a", "a.txt", "echo wrong > a.txt; false"))
        .exits(1);
    project.fanout(&["clean"]).ok();
    project.release("first");
    let tui = open_tui(&project);
    tui.wait_for("✗ a");
    (project, tui)
}

#[test]
fn keys_work_while_a_worktree_is_prepared_and_the_shell_opens_when_it_is_ready() {
    let (project, tui) = failed_task_with_setup(&latch("setup"));
    tui.keys(TAB)
        .keys("!")
        .wait_for("Preparing the worktree of a");
    project.wait_at("setup");
    let screen = tui.keys("?").wait_for("Leave, when pressed twice");
    assert!(screen.contains("Preparing the worktree of a"), "{screen}");
    tui.keys(ESC).wait_for("Esc gives up");

    project.release("setup");
    tui.wait_for("The worktree of a.");
    tui.keys("exit\r").wait_for("Nothing was changed.");
}

#[test]
fn giving_up_a_worktree_ends_its_setup_and_it_can_be_opened_later() {
    let setup = format!("echo $$ > $NOTES/shell; {}", latch("setup"));
    let (project, tui) = failed_task_with_setup(&setup);
    tui.keys(TAB)
        .keys("!")
        .wait_for("Preparing the worktree of a");
    project.wait_at("setup");
    tui.keys(ESC).wait_gone("Preparing the worktree");

    let shell = project.noted("shell").concat();
    wait_until("the end of the setup", || {
        project.sh(&format!("kill -0 {shell}")).code != 0
    });
    project.release("setup");
    tui.keys("!").wait_for("The worktree of a.");
    tui.keys("exit\r").wait_for("✗ a");
}

#[test]
fn a_worktree_that_cannot_be_prepared_says_why() {
    let (_project, tui) = failed_task_with_setup("echo no $((6 * 7)) here; exit 1");
    let screen = tui.keys(TAB).keys("!").wait_for("\n ✗ ");
    let (_, error) = screen.split_once("\n ✗ ").unwrap();
    assert!(
        error.contains("no 42 here") && !error.contains("Preparing"),
        "{screen}"
    );
}
