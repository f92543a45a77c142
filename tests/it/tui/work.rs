//! Watching and handling tasks; leaving and coming back.

use serde_json::json;

use super::{open, run};
use crate::support::model_server::{Hold, ModelServer, Reply};
use crate::support::project::{Project, latch, task, wait_until};
use crate::support::terminal::{CTRL_C, CTRL_Y, ENTER, ESC, TAB};

const INBOX: &str = "\x0f";
const PAUSE: &str = "\x10";

fn slow() -> String {
    task(
        "slow",
        "a.txt",
        &format!("echo first words; echo a > a.txt; {}", latch("slow")),
    ) + "verify = 'true'\n"
}

#[test]
fn a_stray_write_is_flagged_as_it_happens_and_settled_in_the_inbox_after_one_bell() {
    let project = Project::new();
    let script = format!("echo a > a.txt; echo b > elsewhere.txt; {}", latch("stray"));
    let terminal = run(&project, &(task("a", "a.txt", &script) + "verify = 'true'"));
    terminal.wait_for("elsewhere.txt");
    assert!(terminal.wait_for("stray").contains("working"));
    terminal.keys(TAB).keys("d").wait_for("1 + b");
    let bells = terminal.requests().bells;
    project.release("stray");
    terminal.keys(INBOX).wait_for("1 widen · 2 drop · 3 redo");
    terminal.keys("2").wait_for("✓ 1 landed");
    assert_eq!(
        (
            project.git(&["ls-files"]).as_str(),
            terminal.requests().bells
        ),
        ("README.md\na.txt", bells + 1)
    );
}

#[test]
fn a_hand_edit_in_a_shell_or_an_editor_is_checked_like_any_other() {
    let mut project = Project::new();
    project.script(project.root.join("bin/edit"), "echo mended > $1/a.txt");
    project.env.extend(
        [("EDITOR", "edit"), ("SHELL", "/bin/sh")].map(|(name, value)| (name.into(), value.into())),
    );
    let terminal = run(
        &project,
        &(task("a", "a.txt", "echo wrong > a.txt") + "verify = 'cat a.txt; grep -q mended a.txt'"),
    );
    terminal.wait_for("✗ a");
    terminal.keys(TAB).keys("!").wait_for("The worktree of a.");
    terminal
        .keys("echo still $((6 * 7)) > a.txt; exit\r")
        .wait_for("│ still 42");
    terminal.wait_for("✗ a");
    assert!(project.slices("main").is_empty());
    terminal.keys("o").wait_for("✓ 1 landed");
    assert_eq!(project.read("a.txt"), "mended\n");
}

#[test]
fn a_pause_does_not_hold_back_the_setup_of_a_hand_edit() {
    let mut project = Project::with(&[("fanout.toml", "setup = 'echo run >> $NOTES/setups'\n")]);
    project.env.insert("SHELL".into(), "/bin/sh".into());
    let terminal = run(
        &project,
        &(task("a", "a.txt", "touch a.txt; false") + "verify = 'true'"),
    );
    terminal.wait_for("✗ a");
    project.fanout(&["clean"]).ok();
    project.fanout(&["pause"]).ok();

    terminal.keys(TAB).keys("!").wait_for("The worktree of a.");
    assert_eq!(project.noted("setups").len(), 2);
    terminal.keys("exit\r").wait_for("✗ a");
}

#[test]
fn an_edit_that_is_saved_after_the_worker_has_ended_is_kept_and_joins_no_other_task() {
    let mut project = Project::new();
    project.script(
        project.root.join("bin/edit"),
        &format!("{}; echo late >> $1/README.md", latch("editor")),
    );
    project.env.insert("EDITOR".into(), "edit".into());
    project.user_config("workers = 1");
    let next =
        task("next", ".", &format!("echo b > b.txt; {}", latch("next"))) + "verify = 'true'\n";
    let terminal = run(&project, &(slow() + &next));
    terminal.wait_for("first words");
    terminal.keys(TAB).keys("o");
    project.wait_at("editor");
    project.release("slow");
    project.wait_at("next");
    project.release("editor");
    let screen = terminal.wait_for("` applies");
    project.release("next");
    project.wait_for("next", "landed");
    assert_eq!(project.read("README.md"), "# Sample\n");
    project.sh("git gc -q --prune=now").ok();
    project
        .sh(screen
            .split('`')
            .find(|part| part.starts_with("git cherry-pick"))
            .unwrap())
        .ok();
    assert_eq!(project.read("README.md"), "# Sample\nlate\n");
}

#[test]
fn a_held_slice_goes_back_with_a_comment_lands_on_a_key_and_is_reverted() {
    let server = ModelServer::start(|request| match request.last() {
        _ if request.step == 0 => Reply::write("a.txt", "draft\n"),
        last if last.contains("+draft") && last.contains("say final") => {
            Reply::write("a.txt", "final\n")
        }
        _ => Reply::text("Done."),
    });
    let project = Project::new();
    project.user_config(&format!(
        "hold = true\nverify = 'true'\n{}",
        server.config("openai-chat", &["worker"])
    ));
    let terminal = run(
        &project,
        "[[task]]\nid = 'a'\ngoal = 'Write a'\nwrite = 'a.txt'",
    );
    terminal.wait_for("! a");
    terminal.keys(TAB).keys("d").wait_for("1 + draft");
    terminal.keys("csay final\rS").wait_for("1 + final");
    terminal.wait_for("1 land");
    terminal.keys("1").wait_for("✓ 1 landed");
    assert_eq!(project.read("a.txt"), "final\n");
    terminal.keys("u1").wait_for("Reverting `a`");
    project.wait_for("revert-a", "landed");
    assert_eq!(project.git(&["ls-files"]), "README.md");
}

#[test]
fn escape_interrupts_a_streaming_reply_and_a_message_typed_meanwhile_is_queued() {
    let hold = Hold::default();
    let held = hold.clone();
    let server = ModelServer::start(move |request| match request.last() {
        last if last.contains("second") => Reply::text("Answer two."),
        _ => Reply::text("Half an answer").held(&held),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["coordinator"]));
    let terminal = open(&project);
    terminal.keys("first\r").wait_for("Half an answer");
    terminal.keys("second\r").wait_for("queued: second");
    terminal.keys(ESC).wait_for("Answer two.");
    hold.release();
}

#[test]
fn a_workers_question_is_answered_in_place() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::call("ask", json!({"question": "Which colour?"})),
        1 => Reply::write(
            "a.txt",
            if request.last().contains("teal") {
                "teal"
            } else {
                "unknown"
            },
        ),
        _ => Reply::text("Done."),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let terminal = run(
        &project,
        "[[task]]\nid = 'a'\ngoal = 'Pick'\nwrite = 'a.txt'\nverify = 'grep teal a.txt'",
    );
    terminal.keys(INBOX).wait_for("1 answer…");
    terminal.keys("1teal\r").wait_for("✓ 1 landed");
}

#[test]
fn closing_the_terminal_stops_nothing_and_the_next_visit_tells_what_happened() {
    let project = Project::new();
    let mut first = run(&project, &slow());
    first.wait_for("│ first words");
    let mut second = open(&project);
    second.wait_for("│ first words");
    second.keys(PAUSE);
    first.wait_for("PAUSED");
    first.keys(PAUSE).wait_gone("PAUSED");

    second
        .keys(CTRL_C)
        .keys(CTRL_C)
        .wait_for("Leave it running");
    second.keys(ENTER);
    first.hang_up();
    assert_eq!((first.exit(), second.exit()), (0, 0));
    project.release("slow");
    project.wait_for("slow", "landed");
    assert!(
        open(&project)
            .wait_for("While you were away")
            .contains("landed: slow")
    );
}

#[test]
fn work_stopped_on_leaving_comes_back_on_a_card() {
    let project = Project::new();
    let mut terminal = run(&project, &slow());
    project.wait_at("slow");
    terminal.keys(CTRL_C).keys(CTRL_C).wait_for("Stop it");
    terminal.keys("2");
    assert_eq!((terminal.exit(), project.engine()), (0, None));
    project.release("slow");
    let terminal = open(&project);
    terminal.wait_for("Start 1 task?");
    terminal.keys(CTRL_Y).wait_for("✓ 1 landed");
}

#[test]
fn when_the_engine_is_killed_nothing_looks_alive_and_a_new_one_is_found() {
    let project = Project::new();
    let terminal = run(&project, &slow());
    project.wait_at("slow");
    project.kill_engine();
    assert!(!terminal.wait_for("STOPPED").contains("working"));
    project.release("slow");
    project.fanout(&["resume", "--yes"]).ok();
    terminal.wait_for("✓ 1 landed");
}

#[test]
fn a_task_list_is_run_from_the_composer_and_an_inventory_is_a_matrix() {
    let project = Project::with(&[(
        "TASKS.md",
        "# Tasks\n\n- [ ] T1 Write the notes\n  - Files: `notes.txt`\n  - Verify: `true`\n",
    )]);
    let server = ModelServer::start(|request| {
        if request.step == 0 {
            Reply::write("notes.txt", "n\n")
        } else {
            Reply::text("Done.")
        }
    });
    project.user_config(&server.config("openai-chat", &["worker"]));
    let terminal = run(
        &project,
        &(task("po", "{item}.po", "test {item} != de && touch {item}.po")
            + "each = ['en', 'de', 'fr']\nverify = 'true'"),
    );
    terminal.wait_for("✓ en  ✗ de  ✓ fr");
    terminal.keys("/run tas").wait_for("› TASKS.md");
    terminal.keys(TAB).keys(ENTER).wait_for("write  notes.txt");
    terminal.keys(CTRL_Y).wait_gone("Ctrl+Y");
    wait_until("the slice", || project.slices("main").len() == 3);
    terminal.wait_gone("running");
    assert!(
        project
            .read("TASKS.md")
            .contains("- [x] T1 Write the notes")
    );
}
