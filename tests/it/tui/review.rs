//! Reviews, and panes that say what a worker is doing.

use serde_json::json;

use super::run;
use crate::support::model_server::Reply;
use crate::support::project::{Project, checked, latch, task};
use crate::support::scene::{CHAT, Scene, shell, steps};
use crate::support::terminal::{ENTER, ESC, TAB};

const TASK: &str =
    "[[task]]\nid = 'poem'\ngoal = 'Write it'\nwrite = ['a.txt', 'b.txt']\nverify = 'true'\n";

#[test]
fn three_comments_cost_one_round_and_then_only_what_changed_is_shown() {
    let scene = Scene::worker(CHAT, |request| match request.last() {
        _ if request.step == 0 => Reply::write("a.txt", "one\ntwo\nthree\nfour\n")
            .and("write", json!({"path": "b.txt", "content": "five\n"})),
        last if last.contains("A review") => Reply::write("a.txt", "one\ntwo\nthree\nFOUR\n"),
        _ => Reply::text("Done."),
    })
    .top("hold = true");
    let terminal = run(&scene, TASK);
    scene.wait_for("poem", "needs_you");
    let screen = terminal.keys(TAB).keys("d").wait_for("1 + five");
    assert!(
        screen.contains("+4 -0    a.txt") && screen.contains("+1 -0    b.txt"),
        "{screen}"
    );

    terminal.keys("]jvjjc").wait_for("Comment on a.txt:1-3");
    terminal
        .keys("Too plain\r")
        .keys("jc")
        .wait_for("Comment on a.txt:4");
    terminal
        .keys("Shout it\r")
        .keys("c")
        .keys("A slip\r")
        .wait_for("3 comments, not sent");
    terminal.keys("C").wait_for("2 comments, not sent");
    terminal
        .keys("fj")
        .keys(ENTER)
        .keys("c")
        .wait_for("Comment on b.txt:1");
    terminal
        .keys("Keep this\r")
        .wait_for("3 comments, not sent");
    let before = scene.server.requests().len();
    terminal.keys("S").wait_gone("not sent");

    let review = scene
        .server
        .wait_for(1, |request| request.last().contains("A review"));
    for part in [
        "1. On a.txt:1-3:\n```diff\n+one\n+two\n+three\n```\nToo plain",
        "2. On a.txt:4:",
        "3. On b.txt:1:\n```diff\n+five\n```\nKeep this",
    ] {
        assert!(review.last().contains(part), "{}", review.last());
    }
    terminal.wait_for("4 + FOUR");
    assert_eq!(scene.wait_for("poem", "needs_you")["attempts"], 2);
    assert_eq!(scene.server.requests().len(), before + 2);

    terminal.wait_for("i since");
    terminal.keys("i").wait_for("since your review");
    let screen = terminal.wait_for("4 - four");
    assert!(
        screen.contains("1 file · +1 -1") && !screen.contains("+ five"),
        "{screen}"
    );
}

#[test]
fn a_batch_is_one_diff_and_comments_on_what_has_landed_go_to_the_coordinator_together() {
    let scene = Scene::new(CHAT, &["coordinator"], |_| Reply::text("Noted."));
    let tasks = [
        task("first", "a.txt", "echo draft > a.txt"),
        task("second", "a.txt", "echo final > a.txt"),
        task("third", "b.txt", "echo other > b.txt"),
    ];
    let terminal = run(&scene, &checked("true", &tasks));
    terminal.wait_for("✓ 3 landed");
    let screen = terminal.keys(TAB).keys("D").wait_for("1 + final");
    assert!(
        screen.contains("The batch, 3 tasks") && screen.contains("2 files · +2 -0"),
        "{screen}"
    );

    terminal
        .keys("]c")
        .keys("One\r")
        .keys("]c")
        .keys("Two\r")
        .keys("S");
    let request = scene.server.wait_for(1, |_| true);
    assert!(request.mentions("1. On a.txt:1") && request.mentions("2. On b.txt:1"));
}

#[test]
fn a_pane_leads_with_the_workers_words_and_folds_what_its_commands_print() {
    let command = format!("echo waiting here; {}", latch("slow"));
    let slow = Reply::text("Now the slow part.").and("shell", json!({"command": command}));
    let scene = Scene::worker(CHAT, steps([shell("seq 7001 7040"), slow]));
    let terminal = run(&scene, TASK);
    scene.wait_at("slow");
    let screen = terminal.wait_for("│   waiting here");
    let place = |text| {
        screen
            .find(text)
            .unwrap_or_else(|| panic!("{text}\n{screen}"))
    };
    assert!(place("Now the slow part.") < place("› shell echo waiting"));
    assert!(place("› shell echo waiting") < place("a.txt, b.txt"));
    assert!(
        screen.contains("seq 7001 7040 · 40 lines") && !screen.contains("7039"),
        "{screen}"
    );

    terminal.keys(TAB).keys(ENTER).wait_for("7039");
    scene.release("slow");
}

#[test]
fn what_a_check_prints_is_not_taken_for_the_workers_words() {
    let scene = Scene::worker(CHAT, |request| match request.step {
        0 => Reply::write("a.txt", "one\n"),
        _ => Reply::text("The poem has one line."),
    })
    .top("hold = true");
    let terminal = run(&scene, &TASK.replace("'true'", "'seq 7001 7400'"));
    terminal.wait_for("keeps it for a person");
    let screen = terminal.wait_for("$ seq 7001 7400 · 400 lines");
    assert!(
        screen.contains("The poem has one line.") && !screen.contains("7399"),
        "{screen}"
    );
}

#[test]
fn cancelling_asks_first_and_enter_alone_keeps_the_task() {
    let project = Project::new();
    let terminal = run(
        &project,
        &checked("true", &[task("a", "a.txt", &latch("a"))]),
    );
    project.wait_at("a");
    terminal.keys(TAB).keys("c").wait_for("Cancel a?");
    terminal.keys(ENTER).wait_gone("Cancel a?");
    terminal.keys("c").keys(ESC).keys("c").wait_for("Cancel a?");
    assert_eq!(project.status().states(), "a working");
    terminal.keys("1");
    project.wait_for("a", "cancelled");
}

#[test]
fn a_card_shows_each_goal_and_a_common_check_once() {
    let project = Project::new();
    let plan = "verify = 'make check'\n\
        [[task]]\nid = 'a'\ntitle = 'Add a'\ngoal = 'Write a.txt, and keep it short'\nwrite = 'a.txt'\nrun = 'true'\n\
        [[task]]\nid = 'b'\ngoal = 'Add b'\nwrite = 'b.txt'\nrun = 'true'\nverify = 'test -s b.txt'\n";
    let printed = project.fanout(&["preview", project.plan(plan)]).ok().stdout;
    let terminal = super::open(&project);
    let drawn = terminal
        .keys("/run ../plan.toml\r")
        .wait_for("Start 2 tasks?");
    for card in [printed, drawn] {
        for once in [
            "make check",
            "Write a.txt, and keep it short",
            "Add b",
            "test -s b.txt",
        ] {
            assert_eq!(card.matches(once).count(), 1, "{once}\n{card}");
        }
    }
}
