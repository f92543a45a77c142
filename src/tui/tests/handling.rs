//! Typing, scrolling, the mouse, and the keys that act on tasks.

use crossterm::event::{Event, MouseButton, MouseEventKind};
use proptest::prelude::*;
use ratatui::buffer::CellWidth;

use super::Rig;
use super::scenes::{self, request, task, working};
use crate::error::{Error, ErrorKind};
use crate::link::frame::{BranchView, Command, Update};
use crate::plan::view::Status;
use crate::store::thread::Voice;
use crate::tui::app::{Effect, Visit};
use crate::tui::keys::TABLE;

const CLICK: MouseEventKind = MouseEventKind::Down(MouseButton::Left);

#[track_caller]
fn sends(rig: &mut Rig, parts: &[&str]) {
    let sent = format!("{:?}", rig.sent());
    assert!(parts.iter().all(|part| sent.contains(part)), "{sent}");
}

fn copied(rig: &Rig) -> Option<&str> {
    rig.app.effects.iter().find_map(|effect| {
        if let Effect::Copy(text) = effect {
            Some(text.as_str())
        } else {
            None
        }
    })
}

fn long_thread() -> Rig {
    let mut rig = Rig::new();
    (0..100).fold(&mut rig, |rig, n| {
        rig.says(
            Voice::Note,
            &format!("note {n:02} {}", "word ".repeat(n % 30)),
        )
    });
    rig
}

#[test]
fn scroll_position_and_draft_outlast_streaming_and_every_resize() {
    let mut rig = long_thread();
    let before = rig.types("half a thought").press("pageup pageup").text();
    for (n, (width, height)) in [(200, 50), (20, 5), (1, 1), (80, 24)]
        .into_iter()
        .enumerate()
    {
        rig.update(Update {
            streaming: crate::link::frame::ReplyDelta::start_over("more\n\n".repeat(n + 1)),
            ..Update::default()
        })
        .resize(width, height);
    }
    let words = |screen: &str| screen.replace('▐', "│");
    assert_eq!(words(&rig.text()), words(&before));
    rig.press("esc").shows("more").hides("more below");
}

#[test]
fn a_pane_that_is_scrolled_back_holds_still_under_a_flood_and_then_catches_up() {
    let mut rig = working();
    let flood = |from: usize| {
        (from..from + 5_000)
            .map(|n| format!("line {n} of the flood\n"))
            .collect::<String>()
    };
    let before = rig.prints(2, &flood(0)).press("tab enter pageup").text();
    (1..20).fold(&mut rig, |rig, n| rig.prints(2, &flood(n * 5_000)));
    assert_eq!(rig.text(), before);
    rig.press("G").shows("line 99999 of");
}

#[test]
fn wide_and_joined_characters_keep_borders_straight_and_the_caret_true_at_every_width() {
    const TEXT: &str = "한국어 👩‍👩‍👧\u{202f}é 글👩‍👩‍👧z";
    for width in 10..40 {
        let mut rig = Rig::new();
        rig.resize(width, 30).says(Voice::User, TEXT).types(TEXT);
        for expected in [
            "z",
            "👩‍👩‍👧",
            "글",
            " ",
            "é",
            "\u{202f}",
            "👩‍👩‍👧",
            " ",
            "어",
            "국",
            "한",
        ] {
            let caret = rig.press("left").caret.unwrap();
            assert_eq!(rig.buffer[caret].symbol(), expected, "at width {width}");
        }
        for line in rig
            .text()
            .lines()
            .filter(|line| line.starts_with(['│', '┃']))
        {
            assert!(
                line.cell_width() == width && line.ends_with(['│', '┃', '▐']),
                "at width {width}: {line}"
            );
        }
        assert_eq!(
            rig.press("end left backspace home delete")
                .app
                .composer
                .editor
                .text(),
            "국어 👩‍👩‍👧\u{202f}é 글z"
        );
    }
}

#[test]
fn a_paste_of_many_lines_is_one_draft() {
    let mut rig = Rig::new();
    rig.event(Event::Paste("a line\r\n".repeat(200)))
        .shows("200 lines");
    assert!(rig.sent().is_empty());
    assert_eq!(rig.app.composer.editor.text(), "a line\n".repeat(200));
    assert_eq!(rig.press("ctrl+7").app.composer.editor.text(), "");
}

#[test]
fn history_comes_back_and_gives_way_to_the_draft() {
    let mut rig = Rig::new();
    rig.types("one")
        .press("ctrl+j")
        .types("two")
        .press("enter")
        .types("draft");
    assert_eq!(rig.press("up").app.composer.editor.text(), "one\ntwo");
    assert_eq!(
        rig.press("up up down down").app.composer.editor.text(),
        "draft"
    );
}

#[test]
fn a_message_that_is_refused_returns_to_the_composer() {
    let mut rig = Rig::new();
    let (_, say) = rig
        .types("my words")
        .press("enter")
        .hides("my words")
        .sent()
        .remove(0);
    rig.app
        .replied(say, Err(Error::new("no model is set").hint("Set one.")));
    rig.draw()
        .shows("my words")
        .shows("No model is set. Set one.");
}

#[test]
fn paths_and_commands_are_completed() {
    let mut rig = Rig::new();
    rig.app.composer.files = ["docs/parser.md", "src/parse.rs", "src/main.rs"]
        .map(String::from)
        .into();
    assert_eq!(
        rig.types("see @srpar")
            .press("tab")
            .app
            .composer
            .editor
            .text(),
        "see @src/parse.rs "
    );
    rig.press("ctrl+u")
        .types("/ru")
        .press("enter")
        .types("pars")
        .press("enter")
        .types("--only a,b")
        .press("enter");
    let run = rig
        .app
        .effects
        .iter()
        .find(|effect| matches!(effect, Effect::Run { .. }));
    assert_eq!(
        format!("{run:?}"),
        r#"Some(Run { path: "docs/parser.md", only: ["a", "b"], again: false })"#
    );
    sends(
        rig.types("/etc/hosts is wrong").press("enter"),
        &["Say", "/etc/hosts is wrong"],
    );
}

#[test]
fn escape_interrupts_only_a_coordinator_that_is_at_work() {
    let mut rig = Rig::new();
    assert!(rig.press("esc").sent().is_empty());
    sends(
        rig.summary(|summary| summary.thinking = true).press("esc"),
        &["Interrupt"],
    );
}

#[test]
fn one_key_each_acts_on_the_selected_task() {
    for (keys, parts) in [
        ("c 1", ["Cancel", "flag@abc"]),
        ("r", ["Again", "flag@abc"]),
        ("e", ["Escalate", "flag@abc"]),
        ("s o k enter", ["Steer", "\"ok\""]),
        ("k u 1", ["Revert", "parser@abc"]),
        ("X 1", ["Discard", "flag@abc"]),
        ("ctrl+p", ["Key", "Pause"]),
    ] {
        sends(working().press("tab").press(keys), &parts);
    }
    assert!(working().press("tab X enter k u enter").sent().is_empty());
}

#[test]
fn every_kind_of_need_is_answered_in_the_inbox() {
    let asking = task(1, "a", "A", "a", Status::NeedsYou);
    for (kind, choices, keys, part) in [
        (
            "scope",
            &["widen", "drop", "redo"][..],
            "2",
            "Some(\"drop\")",
        ),
        (
            "question",
            &["continue"],
            "1 4 2 enter",
            "words: Some(\"42\")",
        ),
        ("budget", &["raise"], "2 9 enter", "amount: Some(9.0)"),
        ("review", &["land", "redo"], "1", "Some(\"land\")"),
        (
            "hold",
            &["land", "redo"],
            "2 n o enter",
            "words: Some(\"no\")",
        ),
        ("operator", &["passed", "failed"], "2", "Some(\"failed\")"),
        ("permission", &["allow"], "x", "Reject"),
    ] {
        let mut rig = Rig::new();
        rig.plan(vec![asking.clone()]).summary(|summary| {
            summary.requests = vec![request("r1", &asking, kind, "Why?", choices)]
        });
        sends(rig.press("ctrl+o").press(keys), &["r1", part]);
    }
    sends(working().press("ctrl+o j 1"), &["Retry", "bench@abc"]);
}

#[test]
fn each_need_rings_once() {
    let mut rig = working();
    rig.summary(|summary| summary.thinking = true)
        .press("ctrl+o esc")
        .summary(|summary| summary.thinking = false);
    assert_eq!(
        rig.app
            .effects
            .iter()
            .filter(|effect| matches!(effect, Effect::Notify(_)))
            .count(),
        2
    );
}

#[test]
fn a_comment_takes_its_hunk_to_the_worker_or_once_landed_to_the_coordinator() {
    let quoted = [
        "On tests/duration.rs:4",
        "-    assert_eq!(parse(",
        "keep it",
    ];
    for (select, to) in [("tab", "Steer { task: \"flag@abc:main\""), ("tab k", "Say")] {
        let mut rig = working();
        rig.press(select)
            .review()
            .press("} } j j j c")
            .types("keep it")
            .press("enter");
        assert!(rig.sent().is_empty());
        rig.press("S");
        sends(&mut rig, &[&quoted[..], &[to]].concat());
    }
}

#[test]
fn a_review_is_sent_again_only_once_the_engine_has_refused_it() {
    let send_twice = |rig: &mut Rig, keys| {
        let mut sent = rig.press(keys).press("S").shows("on its way").sent();
        assert_eq!(sent.len(), 1, "{sent:?}");
        sent.remove(0).1
    };
    let needs_token = || Err(Error::new("no token").kind(ErrorKind::NeedsToken));
    let mut rig = working();
    rig.press("tab").review().press("} } j j j c n o enter");

    let steer = send_twice(&mut rig, "S");
    rig.app.replied(steer, Err(Error::new("not now")));
    let steer = send_twice(&mut rig, "S");
    rig.app.replied(steer, needs_token());
    let steer = send_twice(&mut rig, "esc S");
    rig.app.replied(steer, needs_token());
    let with_token = send_twice(&mut rig, "t enter");
    rig.app.replied(with_token, Ok(Default::default()));
    assert!(
        rig.draw()
            .shows("Sent a review")
            .press("S")
            .sent()
            .is_empty()
    );
}

#[test]
fn a_task_with_unsent_comments_lands_only_after_a_question() {
    let held = task(1, "a", "A", "a", Status::NeedsYou);
    let hold = request("r1", &held, "hold", "Held.", &["land", "redo"]);
    let mut rig = Rig::new();
    rig.plan(vec![held])
        .summary(|summary| summary.requests = vec![hold]);
    rig.press("tab").review().press("} } j j j c n o enter");
    rig.shows("1 comment, not sent; S sends it")
        .press("1")
        .shows("Your review of a has 1 comment unsent");
    assert!(rig.press("enter").sent().is_empty());
    sends(rig.press("1 1"), &["r1", "land"]);
}

#[test]
fn sending_a_task_back_from_its_diff_marks_that_as_reviewed() {
    let held = task(1, "a", "A", "a", Status::NeedsYou);
    let hold = request("r1", &held, "hold", "Held.", &["land", "redo"]);
    let is_marked = |rig: &Rig| {
        let mut effects = rig.app.effects.iter();
        effects.any(|effect| matches!(effect, Effect::MarkReviewed(_)))
    };
    let mut rig = Rig::new();
    rig.plan(vec![held])
        .summary(|summary| summary.requests = vec![hold]);
    assert!(!is_marked(rig.press("ctrl+o 2 n o enter")));
    assert!(is_marked(rig.review().press("2 n o enter")));
}

#[test]
fn the_answers_to_a_long_failure_stay_in_sight() {
    let mut failed = task(1, "a", "A", "a", Status::Failed);
    failed.reason = Some("a line of the log\n".repeat(40));
    Rig::new()
        .plan(vec![failed])
        .press("ctrl+o")
        .shows("┗ 1 retry · ");
}

#[test]
fn the_inbox_says_what_a_task_is_and_what_to_look_at_before_it_lands() {
    let mut held = task(1, "a", "Parse durations", "a", Status::NeedsYou);
    held.remarks = vec!["A skip mark was added.".into()];
    let hold = request("r1", &held, "hold", "Held.", &["land", "redo"]);
    Rig::new()
        .plan(vec![held])
        .summary(|summary| summary.requests = vec![hold])
        .press("ctrl+o")
        .shows("! a · hold · Parse durations")
        .shows("A skip mark was added.");
}

fn branch(name: &str, needs: usize) -> BranchView {
    BranchView {
        name: name.into(),
        needs,
        running: 1,
        ..BranchView::default()
    }
}

#[test]
fn branches_that_the_top_line_cannot_name_are_counted() {
    let mut rig = Rig::new();
    rig.summary(|summary| {
        summary.branches = vec![
            branch("locale-headers", 0),
            branch("number-fixes", 1),
            branch("time-fixes", 2),
        ];
    });
    rig.shows("main  ! number-fixes  ! time-fixes  ● locale-headers\n");
    rig.resize(44, 24)
        .shows("main  ! number-fixes  ! +1  ● +1\n");
    rig.resize(30, 24).shows("main  ! +2  ● +1\n");
}

#[test]
fn an_empty_inbox_names_the_branches_that_need_a_person() {
    Rig::new()
        .press("ctrl+o")
        .shows("Nothing needs you. ")
        .summary(|summary| summary.branches = vec![branch("a", 0), branch("b", 1)])
        .shows("on this branch, but on b. Ctrl+S goes there.");
}

#[test]
fn the_news_on_coming_back_names_the_branches_that_need_a_person() {
    let mut rig = Rig::new();
    rig.summary(|summary| {
        summary.branches = vec![branch("a", 0), branch("b", 1)];
        summary.meter.total.cost = scenes::usd(2.0);
    });
    rig.app.welcome_back(Visit {
        at: 0,
        cost: scenes::usd(1.0),
    });
    rig.draw()
        .shows("other branches that need you (Ctrl+S): b ");
}

#[test]
fn a_pause_and_a_stop_say_what_carries_on_here() {
    for (command, way) in [(Command::Pause, "Ctrl+P"), (Command::Stop, "/resume")] {
        let mut rig = working();
        rig.app.replied(command, Ok(Default::default()));
        rig.draw().shows(&format!("{way} carries on."));
    }
}

#[test]
fn the_first_branch_can_be_gone_back_to_though_it_has_no_thread() {
    let mut rig = Rig::new();
    let mut summary = rig.app.board.summary.clone();
    summary.branch = "topic".into();
    rig.update(Update {
        is_other_thread: true,
        summary: Some(summary),
        ..Update::default()
    });
    sends(rig.press("ctrl+s enter"), &["SwitchThread", "main"]);
}

#[test]
fn a_small_pane_counts_the_files_that_it_cannot_name() {
    let mut landed = task(1, "a", "A", "po/", Status::Landed);
    landed.files = (0..20).map(|n| format!("po/{n}.po")).collect();
    landed.file_count = 35;
    Rig::new().plan(vec![landed]).shows("35 files po/0.po, ");
}

#[test]
fn search_finds_text_and_tasks_and_a_selection_is_copied_without_its_wrapping() {
    let mut rig = long_thread();
    rig.press("tab /")
        .types("note 2")
        .press("enter n v k y")
        .shows("Copied 2 lines");
    assert_eq!(
        copied(&rig),
        Some(&*format!(
            "note 27{}\nnote 28{}",
            " word".repeat(27),
            " word".repeat(28)
        ))
    );
    rig.press("/")
        .types("absent")
        .press("enter")
        .shows("No match");
    assert_eq!(
        scenes::crowded()
            .press("tab /")
            .types("module 177")
            .press("enter")
            .app
            .task()
            .unwrap()
            .id,
        "port-177"
    );
}

#[test]
fn the_mouse_selects_scrolls_and_copies() {
    let mut rig = working();
    rig.resize(140, 40)
        .mouse(CLICK, "Time the parser")
        .mouse(CLICK, "r retry");
    sends(&mut rig, &["Retry", "bench@abc"]);
    rig.mouse(CLICK, "need you").shows("1 widen");

    let mut rig = long_thread();
    rig.mouse(MouseEventKind::ScrollUp, "note 99")
        .hides("note 99")
        .mouse(CLICK, "note 91");
    rig.mouse(MouseEventKind::Drag(MouseButton::Left), "note 92")
        .mouse(MouseEventKind::Up(MouseButton::Left), "note 92");
    assert_eq!(copied(&rig), Some("note 91 word\nnote 92 word word"));
}

#[test]
fn leaving_takes_two_presses_and_asks_while_work_runs() {
    let quit = |rig: &mut Rig| {
        rig.app.effects.iter().find_map(|effect| {
            if let Effect::Quit { stop } = effect {
                Some(*stop)
            } else {
                None
            }
        })
    };
    assert_eq!(quit(Rig::new().press("ctrl+c x ctrl+c")), None);
    assert_eq!(quit(Rig::new().press("ctrl+c ctrl+c")), Some(false));
    assert_eq!(quit(working().press("ctrl+c ctrl+c esc")), None);
    assert_eq!(quit(working().press("ctrl+c ctrl+c enter")), Some(false));
    assert_eq!(quit(working().press("ctrl+c ctrl+c 2")), Some(true));
}

#[test]
fn the_demo_does_not_offer_to_leave_work_running_that_ends_with_it() {
    for key in ["enter", "ctrl+c"] {
        let mut rig = working();
        rig.app.hosts_engine = true;
        rig.press("ctrl+c ctrl+c")
            .hides("Leave it running")
            .shows("1 Stop it")
            .shows("2 Stay")
            .press(key);
        assert!(matches!(
            rig.app.effects.last(),
            Some(Effect::Quit { stop: true })
        ));
    }
}

#[test]
fn nothing_asks_for_a_tick_unless_a_clock_is_on_screen() {
    assert_eq!(long_thread().app.next_tick(), None);
    assert!(working().app.next_tick().is_some());
    assert_eq!(
        working()
            .summary(|summary| summary.paused = true)
            .app
            .next_tick(),
        None
    );
}

proptest! {
    #![proptest_config(crate::plan::seeded(40))]

    #[test]
    fn no_order_of_keys_sizes_and_news_breaks_the_screen(
        steps in prop::collection::vec((0..TABLE.len() + 12, 0..150u16, 0..40u16), 60),
    ) {
        let mut rig = working();
        for (step, x, y) in steps {
            let mouse = |kind| Event::Mouse(crossterm::event::MouseEvent { kind, column: x, row: y, modifiers: crossterm::event::KeyModifiers::NONE });
            match step.checked_sub(TABLE.len()) {
                None => rig.press(TABLE[step].keys.split(' ').next().unwrap()),
                Some(0) => rig.resize(x, y),
                Some(1) => rig.offer(scenes::card()),
                Some(2) => rig.plan(Vec::new()),
                Some(3) => rig.prints(2, &"한\x1b[31m글\r\n".repeat(x.into())),
                Some(4 | 5) => rig.event(mouse(CLICK)),
                Some(6) => rig.event(mouse(MouseEventKind::Drag(MouseButton::Left))),
                Some(7) => rig.event(mouse(MouseEventKind::ScrollUp)),
                _ => rig.press("tab"),
            };
            prop_assert!(rig.caret.is_none_or(|caret| rig.buffer.area.contains(caret)));
            prop_assert!(rig.buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}
