//! What an update and its frame cost, counted in bytes laid out and tasks read.

use std::cell::Cell;

use super::Rig;
use super::scenes::{request, task};
use crate::link::TASKS_READ;
use crate::link::frame::{Entry, ReplyDelta, Update};
use crate::plan::task::Row;
use crate::plan::view::{Status, TaskView};
use crate::store::thread::Voice;
use crate::tui::text::markdown;
use crate::tui::text::pager::Lines;

thread_local! {
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

/// So many bytes were parsed or wrapped.
pub fn count_bytes(bytes: usize) {
    BYTES.set(BYTES.get() + bytes);
}

/// The start of a reply, and what repeats after it.
const SHAPES: [(&str, &str); 6] = [
    ("", "Some **bold** words in a paragraph of their own.\n\n"),
    ("", "Another line of one and the same paragraph.\n"),
    ("", "all on one single line "),
    ("", "nowhere_to_break_"),
    ("```rust\n", "let code = *of * one_block;\n\n"),
    ("```\n", "one_line_of_code; "),
];

fn streams(delta: ReplyDelta) -> Update {
    Update {
        streaming: delta,
        ..Update::default()
    }
}

/// Streams a reply in pieces of 24 bytes, with a frame after each 2,000 of them. Gives the bytes laid out in all, and
/// the most that the last piece, or a frame after the finished entry, took.
fn cost_of_reply((start, repeated): (&str, &str), bytes: usize) -> (usize, usize) {
    let reply = start.to_owned() + &repeated.repeat(bytes / repeated.len());
    let mut rig = Rig::new();
    BYTES.set(0);
    for (n, piece) in reply.as_bytes().chunks(24).enumerate() {
        let delta = ReplyDelta::append(str::from_utf8(piece).unwrap());
        if n % 2_000 == 0 {
            rig.update(streams(delta));
        } else {
            rig.app.thread.absorb(&[], &delta);
        }
    }
    let streaming = BYTES.take();
    rig.update(streams(ReplyDelta::append("END"))).shows("ND");
    let last_piece = BYTES.take();

    rig.update(Update {
        thread: vec![Entry {
            at: 0,
            voice: Voice::Coordinator,
            text: reply + " FIN",
        }],
        ..streams(ReplyDelta::start_over(""))
    });
    let finishing = BYTES.take();
    rig.draw().shows("FIN").hides("END");
    (streaming + finishing, last_piece.max(BYTES.take()))
}

#[test]
fn a_reply_of_any_shape_costs_in_proportion_to_its_length() {
    for shape in SHAPES {
        let (short, _) = cost_of_reply(shape, 600_000);
        let (long, frame) = cost_of_reply(shape, 6_000_000);
        assert!(long <= 12 * short, "{shape:?}: {short}, then {long}");
        assert!(frame <= 100_000, "{shape:?}: {frame} for one frame");
    }
}

#[test]
fn a_long_reply_reads_the_same_while_it_streams_as_when_it_is_finished() {
    let part = "## A heading\n\nWords with `code` and *stress*.\n\n1. one\n2. two\n\n```sh\n# no heading\n\nls\n```\n\n";
    let code = format!(
        "```sh\n{}```\n\nAfter it.\n",
        "# no heading\n\n- no list\n".repeat(900)
    );
    let reply = part.repeat(300) + &code;
    let mut rig = Rig::new();
    for piece in reply.as_bytes().chunks(1_000) {
        rig.app
            .update(streams(ReplyDelta::append(str::from_utf8(piece).unwrap())));
    }
    let rows = &rig.app.thread.rows;
    let (first, last) = rows.ends().unwrap();
    let streamed: Vec<_> = (first..=last)
        .map(|line| rows.row(line).text().to_owned())
        .collect();
    let whole: Vec<_> = markdown::render(&reply)
        .iter()
        .map(|row| row.text().to_owned())
        .collect();
    assert_eq!(streamed, whole);
}

/// Half of it is an inventory. The first quarter has landed or failed.
fn large_plan(tasks: u64) -> Vec<TaskView> {
    let view = |key| {
        let state = match key % 2 {
            _ if key > tasks / 4 => Status::Queued,
            0 => Status::Landed,
            _ => Status::Failed,
        };
        let mut view = task(key, &format!("t{key:05}"), "A task", "a.txt", state);
        if key > tasks / 2 {
            view.row = Some(Row {
                group: "rows".into(),
                item: view.id.clone(),
            });
        }
        view
    };
    (1..=tasks).map(view).collect()
}

fn about(task: &TaskView) -> Update {
    Update {
        tasks: [(task.key, task.clone())].into(),
        ..Update::default()
    }
}

fn tasks_read_for_one_task(tasks: u64, keys: &str) -> usize {
    let mut rig = Rig::new();
    rig.resize(200, 50).plan(large_plan(tasks)).press(keys);
    TASKS_READ.set(0);
    let key = tasks / 4 + 1;
    for state in [
        Status::Working,
        Status::NeedsYou,
        Status::Failed,
        Status::Landed,
    ] {
        let view = task(key, &format!("t{key:05}"), "A task", "a.txt", state);
        rig.update(about(&view)).summary(|summary| {
            summary.requests.clear();
            if state == Status::NeedsYou {
                summary
                    .requests
                    .push(request("r", &view, "question", "Why?", &["answer"]));
            }
        });
    }
    TASKS_READ.get()
}

#[test]
fn an_update_about_one_task_reads_no_more_tasks_in_a_larger_plan() {
    for keys in ["a", "tab", "tab tab", "ctrl+o", "ctrl+t"] {
        let small = tasks_read_for_one_task(1_000, keys);
        let large = tasks_read_for_one_task(10_000, keys);
        assert!(
            large <= small + small / 10,
            "after {keys}: {small}, then {large}"
        );
    }
}

#[test]
fn a_plan_that_changes_task_by_task_is_shown_like_one_that_came_whole() {
    use Status::{Answered, Blocked, Failed, Landed, NeedsYou, Queued, Working};
    let mut random = fastrand::Rng::with_seed(1);
    let mut plan = large_plan(16);
    let mut rig = Rig::new();
    rig.resize(200, 60).plan(plan.clone());
    for step in 0..200 {
        let view = &mut plan[random.usize(..16)];
        let state = random.choice([Queued, Working, NeedsYou, Blocked, Landed, Answered, Failed]);
        *view = TaskView {
            row: view.row.clone(),
            since: view.since + step,
            ..task(view.key.0, &view.id, "A task", "a.txt", state.unwrap())
        };
        rig.update(about(view));
        let asked = request(
            "r",
            &plan[random.usize(..16)],
            "question",
            "Why?",
            &["answer"],
        );
        rig.summary(|summary| summary.requests = vec![asked.clone()]);

        let mut fresh = Rig::new();
        fresh
            .resize(200, 60)
            .summary(|summary| summary.requests = vec![asked]);
        assert_eq!(rig.text(), fresh.plan(plan.clone()).text());
        let ids =
            |rig: &Rig| Vec::from_iter(rig.app.inbox.needs.iter().map(|need| need.id.clone()));
        assert_eq!(ids(&rig), ids(&fresh));
    }
}
