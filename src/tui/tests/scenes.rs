//! A state for each view.

use super::{NOW, Rig};
use crate::error::Error;
use crate::link::frame::{Live, Update};
use crate::plan::card::{Card, CardTask};
use crate::plan::id::{BatchId, Oid, TaskKey};
use crate::plan::money::{Money, Tokens, Usage};
use crate::plan::packet::Packet;
use crate::plan::settings::Limit;
use crate::plan::slice::CheckRun;
use crate::plan::task::{Row, Steer, Task};
use crate::plan::view::{RequestView, Status, TaskView};
use crate::query;
use crate::query::review::Piece;
use crate::store::thread::Voice;
use crate::tui::app::review::ReviewRead;
use crate::tui::app::{PageKind, Visit};
use crate::tui::text::diff::Diff;
use crate::tui::view;

const REPLY: &str = "I'll split this in **three**, starting from `parse`:\n\n\
    ```rust\n// Seconds in each unit.\npub fn parse(text: &str) -> Option<u64> {\n    units(text, \"hms\", 60)\n}\n```\n\n\
    1. The parser, with its tests\n2. The flag, which *depends* on it\n\n\
    | unit | seconds |\n|---|---|\n| h | 3600 |\n| m | 60 |\n";
const DIFF: &str = "diff --git a/src/duration.rs b/src/duration.rs\nindex 1..2 100644\n--- a/src/duration.rs\n\
    +++ b/src/duration.rs\n@@ -10,4 +10,7 @@ impl Duration {\n /// Reads a duration.\n pub fn parse(text: &str) -> Option<u64> {\n\
    -    text.parse().ok()\n+    let mut total = 0;\n+    for (n, unit) in parts(text)? {\n\
    +        total += n * seconds(unit, \"hms\")?;\n+    }\n }\n\
    diff --git a/tests/duration.rs b/tests/duration.rs\n--- a/tests/duration.rs\n+++ b/tests/duration.rs\n\
    @@ -3,3 +3,3 @@\n fn parses() {\n-    assert_eq!(parse(\"1h\"), None);\n+    assert_eq!(parse(\"1h30m\"), Some(5400));\n }\n";
const LOG: &str = "== attempt 1: cheap (first)\n› edit src/duration.rs\n== check on 5f2c91ab: cargo test (passed)\n\
    test parses ... ok\ntest result: ok. 14 passed; 0 failed\n";

pub fn usd(amount: f64) -> Money {
    Money::from_usd(amount).unwrap()
}

fn usage(thousands: u64) -> Usage {
    let tokens = Tokens {
        input: 200 * thousands,
        cache_read: 750 * thousands,
        cache_write: 0,
        output: 50 * thousands,
    };
    Usage::new(tokens, Some(usd(thousands as f64 / 400.0)))
}

fn commit() -> Oid {
    Oid("5f2c91ab".repeat(5))
}

pub fn task(key: u64, id: &str, title: &str, write: &str, state: Status) -> TaskView {
    let started = !matches!(state, Status::Proposed | Status::Queued | Status::Blocked);
    TaskView {
        key: TaskKey(key),
        batch: BatchId(1),
        id: id.into(),
        hash: "abc".into(),
        title: title.into(),
        state,
        moving: matches!(state, Status::Queued | Status::Working | Status::Checking),
        write: write.split(' ').map(String::from).collect(),
        checks: vec!["cargo test".into()],
        branch: "main".into(),
        commit: (state == Status::Landed).then(commit),
        profile: "cheap".into(),
        trail: started
            .then(|| "cheap (first)".into())
            .into_iter()
            .collect(),
        usage: if started {
            usage(8 * (1 + key % 5))
        } else {
            Usage::default()
        },
        started: started.then_some(NOW - 95_000 + key % 9 * 7_000),
        since: NOW - 20_000,
        ..TaskView::default()
    }
}

pub fn request(id: &str, task: &TaskView, kind: &str, text: &str, choices: &[&str]) -> RequestView {
    let id = id.into();
    let kind = kind.into();
    let text = text.into();
    let choices = choices.iter().map(|choice| choice.to_string()).collect();
    RequestView {
        id,
        task: Some(task.id.clone()),
        key: Some(task.key),
        kind,
        text,
        choices,
        ..RequestView::default()
    }
}

impl Rig {
    pub fn plan(&mut self, tasks: Vec<TaskView>) -> &mut Self {
        let order = Some(tasks.iter().map(|task| task.key).collect());
        self.update(Update {
            order,
            tasks: tasks.into_iter().map(|task| (task.key, task)).collect(),
            ..Update::default()
        })
    }

    /// Proposes a card as the engine and the session would.
    pub fn offer(&mut self, card: Card) -> &mut Self {
        let id = card.request.clone();
        let clock = card.no_timer.is_none();
        let asked = RequestView {
            id,
            batch: Some(card.batch),
            kind: "batch".into(),
            clock,
            ..RequestView::default()
        };
        self.plan(card.tasks.iter().map(|task| task.view.clone()).collect());
        self.summary(|summary| summary.requests = vec![asked]);
        self.app.card_loaded(card, Vec::new());
        self.draw()
    }

    pub fn review(&mut self) -> &mut Self {
        let run = |status, millis| CheckRun {
            command: "cargo test".into(),
            commit: commit(),
            status: Some(status),
            passed: status == 0,
            millis,
            flaky: false,
            log: String::new(),
            host: Default::default(),
        };
        let report = Some("Added `parts` and a test for 1h30m.".into());
        let task = Task {
            evidence: vec![run(101, 8_200), run(0, 4_100)],
            report,
            ..Task::default()
        };
        let of = self.press("d").app.review().unwrap().of;
        let piece = Piece {
            task: of.task,
            heading: String::new(),
            text: DIFF.into(),
        };
        let read = ReviewRead {
            tasks: vec![of.task],
            diff: Diff::new(&[piece], false),
            evidence: view::review::evidence(&task, &query::removed_test_lines(DIFF), LOG),
            ..ReviewRead::default()
        };
        self.app.review_loaded(of, read);
        self.draw()
    }
}

pub fn card() -> Card {
    let proposed = |key, id, title, write, after: &[&str], behind: Option<&str>| {
        let mut view = task(key, id, title, write, Status::Proposed);
        view.after = after.iter().map(|id| id.to_string()).collect();
        let packet = Packet {
            id: view.id.clone(),
            goal: format!("{title}, such as `1h30m`."),
            write: view.write.iter().collect(),
            after: view.after.iter().collect(),
            done: ["1h30m gives 5400"].into_iter().collect(),
            ..Packet::default()
        };
        CardTask {
            view,
            packet,
            behind: behind.map(String::from),
            estimate: usage(40),
            ..CardTask::default()
        }
    };
    Card {
        request: "7f3a".into(),
        batch: BatchId(1),
        goal: Some("Accept durations such as 1h30m".into()),
        branch: "main".into(),
        base: commit(),
        tasks: vec![
            proposed(
                1,
                "parser",
                "Parse durations",
                "src/duration.rs tests/duration.rs",
                &[],
                None,
            ),
            proposed(
                2,
                "flag",
                "Take a duration in --timeout",
                "src/cli/",
                &["parser"],
                None,
            ),
            proposed(
                3,
                "help",
                "Explain durations in --help",
                "src/cli/help.rs",
                &[],
                Some("flag"),
            ),
        ],
        review: Some("The division holds.".into()),
        budget: Limit {
            usd: usd(25.0),
            tokens: None,
        },
        countdown_secs: 3,
        ..Card::default()
    }
}

fn talking() -> Rig {
    let mut rig = Rig::new();
    rig.says(Voice::User, "Let --timeout accept durations such as 1h30m");
    rig.says(Voice::Tool, "search timeout")
        .says(Voice::Tool, "read src/cli/args.rs")
        .says(Voice::Coordinator, REPLY);
    rig.summary(|summary| {
        summary.context = Some((24_000, 200_000));
        summary.meter.today = usage(480);
        summary.meter.total = usage(2_400);
        summary.meter.thread = usage(300);
    });
    rig
}

pub fn working() -> Rig {
    let mut tasks = vec![
        task(
            1,
            "parser",
            "Parse durations",
            "src/duration.rs tests/duration.rs",
            Status::Landed,
        ),
        task(
            2,
            "flag",
            "Take a duration in --timeout",
            "src/cli/",
            Status::Working,
        ),
        task(
            3,
            "config",
            "Read durations in the config",
            "src/config.rs",
            Status::Checking,
        ),
        task(4, "docs", "Document durations", "docs/", Status::NeedsYou),
        task(5, "bench", "Time the parser", "benches/", Status::Failed),
        task(
            6,
            "help",
            "Explain durations in --help",
            "src/cli/help.rs",
            Status::Queued,
        ),
    ];
    let stray = "It changed README.md, which is outside its scope.";
    tasks[0].files = tasks[0].write.clone();
    tasks[1].steering = vec![Steer {
        text: "Keep plain seconds working".into(),
        delivered: false,
    }];
    tasks[2].trail = vec!["cheap (first): check failed".into(), "cheap (fix)".into()];
    tasks[1].after = vec!["parser".into()];
    tasks[5].after = vec!["flag".into()];
    tasks[3].reason = Some(stray.into());
    tasks[4].reason = Some("`cargo bench` failed with status 101.".into());
    let asked = request(
        "9c1d",
        &tasks[3],
        "scope",
        stray,
        &["widen", "drop", "redo"],
    );
    let files = vec![
        ("src/cli/args.rs".into(), false),
        ("src/main.rs".into(), true),
    ];
    let mut rig = talking();
    rig.says(
        Voice::Note,
        "parser landed as 5f2c91ab: 2 files, checks passed",
    )
    .plan(tasks)
    .summary(|summary| {
        summary.requests = vec![asked];
        summary.meter.batch = Some((
            usage(168),
            Limit {
                usd: usd(25.0),
                tokens: None,
            },
        ));
    });
    rig.update(Update {
        live: [(
            TaskKey(2),
            Live {
                files,
                ..Live::default()
            },
        )]
        .into(),
        ..Update::default()
    });
    rig.prints(
        1,
        "\x1b[2m› edit src/duration.rs\x1b[0m\nAdded `parts` and a test for 1h30m.\n",
    );
    rig.prints(2, "\x1b[2m› read src/cli/args.rs\n\x1b[2m› edit src/cli/args.rs\n\x1b[2m› shell cargo check\n");
    rig.prints(2, "\x1b[1;32m    Checking\x1b[0m timer v0.3.0\n\x1b[33mwarning\x1b[0m: unused import: `Duration`\n");
    rig.prints(3, "\x1b[2m$ cargo test\x1b[0m\nrunning 14 tests\ntest config::reads_hours ... \x1b[32mok\x1b[0m\n");
    rig.prints(
        5,
        "\x1b[1;31merror[E0432]\x1b[0m: unresolved import `criterion`\n",
    );
    rig
}

/// 200 tasks, 32 of them at work, and most of them rows of two inventories.
pub fn crowded() -> Rig {
    let one = |key: u64| {
        let state = match key {
            7 | 31 => Status::Failed,
            ..60 => Status::Landed,
            60..92 => Status::Working,
            _ => Status::Queued,
        };
        let (group, item) = if key <= 12 {
            ("locale", format!("l{key:02}.po"))
        } else {
            ("port", format!("m{key}.rs"))
        };
        let row = (key <= 160).then(|| Row {
            group: group.into(),
            item: item.clone(),
        });
        TaskView {
            row,
            ..task(
                key,
                &format!("{group}-{key}"),
                &format!("Port module {key}"),
                &item,
                state,
            )
        }
    };
    let mut rig = talking();
    rig.plan((1..=200).map(one).collect());
    (60..92).fold(&mut rig, |rig, key| {
        rig.prints(key, &format!("› edit m{key}.rs\nCompiling m{key}\n"))
    });
    rig
}

type Scene = (&'static str, fn() -> Rig, fn(&mut Rig) -> &mut Rig);

/// A name, a start, and what is done from there at the size that is drawn.
pub const ALL: [Scene; 20] = [
    ("welcome", Rig::new, |rig| rig),
    ("no_model", Rig::new, |rig| {
        let error = Error::refused("no model or agent is set for the coordinator role");
        rig.app.settings.coordinator = Some(Err(
            error.hint("Set one of ANTHROPIC_API_KEY, OPENAI_API_KEY.")
        ));
        rig
    }),
    ("streaming", talking, |rig| {
        rig.says(Voice::User, "And days?").summary(|summary| {
            summary.thinking = true;
            summary.queued = vec!["and weeks".into()];
        });
        rig.update(Update {
            streaming: crate::link::frame::ReplyDelta::append("Days are **ambiguous** across"),
            ..Update::default()
        })
    }),
    ("completion", talking, |rig| rig.types("/")),
    ("card", talking, |rig| rig.offer(card()).wait(1_000)),
    ("card_changed", talking, |rig| {
        let mut card = card();
        card.warnings =
            vec!["Uncommitted edits in src/main.rs won't travel to the workers.".into()];
        card.untrusted = vec!["npm ci".into()];
        card.no_timer = Some("this repository's commands are not trusted yet".into());
        card.tasks[0].packet.run = Some("./generate.sh".into());
        card.tasks[0].unchecked = true;
        card.tasks[0].view.checks.clear();
        rig.offer(card).press("tab j space")
    }),
    ("card_alone", Rig::new, |rig| {
        rig.app.card_only = true;
        rig.app.cards.wanted = Some(BatchId(1));
        rig.offer(card())
    }),
    ("packet", talking, |rig| {
        rig.offer(card()).press("tab enter")
    }),
    ("working", working, |rig| rig),
    ("plan", working, |rig| rig.press("tab z")),
    ("pane", working, |rig| {
        rig.press("tab enter /").types("check").press("enter")
    }),
    ("crowded", crowded, |rig| rig),
    ("matrix", crowded, |rig| rig.press("tab z")),
    ("inbox", working, |rig| rig.press("ctrl+o")),
    ("review", working, |rig| {
        rig.press("tab j j").review().press("] j j j")
    }),
    ("log", working, |rig| {
        rig.app.open_page(
            PageKind::Log,
            "Log of parser".into(),
            view::review::log_rows(LOG),
        );
        rig
    }),
    ("spend", working, |rig| rig.press("ctrl+t")),
    ("help", working, |rig| rig.press("tab ?")),
    ("leaving", working, |rig| rig.press("ctrl+c ctrl+c")),
    ("returned", working, |rig| {
        rig.app.welcome_back(Visit {
            at: NOW - 7_500_000,
            cost: usd(5.58),
        });
        rig.summary(|summary| summary.paused = true)
            .types("/rum")
            .press("enter")
    }),
];
