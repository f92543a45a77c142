//! The coordinator, through `fanout ask`: routing, quick tasks, division review, consult and landing notes.

use serde_json::{Value, json};

use crate::support::model_server::{APIS, Bill, Hold, Reply, Request};
use crate::support::project::FANOUT;
use crate::support::scene::{CHAT, Scene, steps, writes_its_file};
use crate::support::terminal::{ENTER, Terminal};

/// Bytes of system prompt and tool schemas.
const COORDINATOR_PREFIX: usize = 8000;
const ROLES: [&str; 4] = ["mastermind", "explorer", "worker", "coordinator"];

fn edit_task(id: &str) -> Value {
    json!({"id": id, "goal": format!("Write {id}"), "write": [format!("{id}/")], "verify": [format!("grep -q ok {id}/{id}")]})
}

fn propose(ids: &[&str]) -> Reply {
    Reply::call(
        "propose_tasks",
        json!({"tasks": ids.iter().map(|id| edit_task(id)).collect::<Value>()}),
    )
}

fn sweep(goal: &str, items: usize) -> Value {
    json!({"goal": goal, "items": (1..=items).map(|item| format!("item {item}")).collect::<Value>()})
}

/// The coordinator gives `replies` and then "Done", the mastermind gives `ruling`, and the others do their tasks.
fn office(replies: Vec<Reply>, ruling: Reply) -> Scene {
    let coordinator = steps(replies);
    Scene::new(CHAT, &ROLES, move |request| match request.model.as_str() {
        "coordinator" => coordinator(request),
        "mastermind" => ruling.clone(),
        "explorer" => Reply::text("It is at src/net.rs:12. Confidence: high"),
        _ => writes_its_file(request),
    })
}

fn admit() -> Reply {
    Reply::text(r#"{"verdict": "admit"}"#)
}

fn thread(scene: &Scene) -> Vec<Request> {
    scene.server.requests_to("coordinator")
}

#[test]
fn a_question_is_answered_inline_and_changes_nothing() {
    for api in APIS {
        let look = Reply::call("search", json!({"pattern": "timeout"}))
            .and("write", json!({"path": "x", "content": "x"}));
        let scene = Scene::new(api, &ROLES, steps([look, Reply::text("It is 30.")]))
            .file("net.rs", "timeout = 30\n");
        assert_eq!(
            scene.ask("What is the timeout?").expect(&[]).json()["answer"],
            "It is 30."
        );
        assert_eq!(scene.git(&["status", "--porcelain"]), "");
        let requests = scene.server.requests();
        assert!(
            requests[1].results[0] == "net.rs:1: timeout = 30\n"
                && requests[1].results[1].contains("no tool")
        );
        assert_eq!(requests[0].prefix(), requests[1].prefix());
        let bytes = requests[0].prefix().len();
        println!("the prefix on {api}: {bytes} bytes");
        assert!(bytes <= COORDINATOR_PREFIX);
    }
}

#[test]
fn looking_up_past_a_quarter_of_the_window_is_refused_until_the_next_turn() {
    let look = |n: usize| {
        Reply::call(
            "read",
            json!({"path": format!("long:{}-{}", 20 * n + 1, 20 * n + 20)}),
        )
    };
    let replies = (0..16).map(look).chain([Reply::text("Enough"), look(17)]);
    // Each read gives a little over 2,000 bytes, or 500 tokens.
    let scene = office(replies.collect(), admit())
        .settings("context = 30000")
        .file("long", &format!("{}\n", "x".repeat(99)).repeat(400));
    scene.ask("Look everywhere");
    scene.ask("Once more");
    let requests = thread(&scene);
    assert!(requests[15].last().starts_with("281 x") && requests[16].last().contains("quick_task"));
    assert!(requests[18].last().starts_with("341 x"));
}

#[test]
fn the_coordinator_has_the_repositorys_rules_and_code_fills_in_its_excerpts() {
    let mut task = edit_task("a");
    (task["read"], task["rules"]) = (json!(["lib.rs:2-3"]), json!(["Use tabs"]));
    let scene = office(
        vec![Reply::call("propose_tasks", json!({"tasks": [task]}))],
        admit(),
    );
    let scene = scene
        .file("AGENTS.md", "Use tabs\nSign releases\n")
        .file("lib.rs", "one\ntwo\nthree\nfour\n");
    scene.ask("Do it").expect(&["landed"]);
    assert!(thread(&scene)[0].mentions("Sign releases"));
    let packet = &scene.server.requests_to("worker")[0];
    assert!(
        packet.mentions("lib.rs:2-3\n```\ntwo\nthree\n```")
            && packet.mentions("Rules:\n- Use tabs")
            && packet.mentions("Sign releases")
    );
    assert!(
        scene.server.requests_to("mastermind").is_empty(),
        "one edit task needs no review"
    );
}

#[test]
fn an_explorer_that_keeps_ticking_is_never_stopped_and_its_answer_wakes_the_coordinator() {
    let scene = Scene::new(CHAT, &ROLES, |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) => Reply::call("quick_task", sweep("Find timeouts", 15)),
            ("explorer", step @ 0..45) if step % 3 == 2 => {
                Reply::call("tick", json!({"item": format!("item {}", step / 3 + 1)}))
            }
            ("explorer", step @ 0..45) => {
                Reply::call("read", json!({"path": format!("lines:{}", step + 1)}))
            }
            ("explorer", _) => Reply::text("It is at net.rs:12"),
            _ => Reply::text("Done"),
        }
    });
    let scene = scene.file("lines", &"line\n".repeat(50));
    scene.ask("Sweep").expect(&["answered"]);
    let explorer = scene.server.requests_to("explorer").pop().unwrap();
    assert_eq!(
        (explorer.step, explorer.last(), explorer.said.len()),
        (45, "Ticked. 0 left.", 1)
    );
    assert_eq!(explorer.tools, ["read", "search", "tick", "shell"]);
    assert!(
        ["15. item 15", "findings first", "found no Z", "confidence"]
            .iter()
            .all(|ask| explorer.mentions(ask))
    );
    assert!(
        thread(&scene)
            .pop()
            .unwrap()
            .last()
            .contains("It is at net.rs:12")
    );
    assert!(scene.server.requests_to("mastermind").is_empty());
}

#[test]
fn an_explorer_that_repeats_itself_is_warned_then_stopped_with_its_findings() {
    let scene = Scene::new(CHAT, &ROLES, |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) => Reply::call("quick_task", sweep("Find timeouts", 2)),
            ("explorer", 0) => {
                Reply::call("tick", json!({"item": "1", "finding": "net.rs:12 has one"}))
            }
            ("explorer", _) => Reply::call("search", json!({"pattern": "again"})),
            _ => Reply::text("Done"),
        }
    });
    scene.ask("Sweep");
    let explorer = scene.server.requests_to("explorer");
    assert!(explorer.len() == 6 && explorer[4].last().contains("repeating yourself"));
    assert_eq!(
        thread(&scene)
            .pop()
            .unwrap()
            .last()
            .matches("net.rs:12 has one")
            .count(),
        1
    );
}

#[test]
fn one_mastermind_call_reviews_all_the_parts_before_any_starts() {
    let two_sweeps =
        Reply::call("quick_task", sweep("First", 2)).and("quick_task", sweep("Second", 2));
    for (reply, parts, states) in [
        (two_sweeps, ["First", "Second"], &["answered"; 2][..]),
        (
            Reply::call("quick_task", sweep("Wide", 21)),
            ["Wide", "item 21"],
            &["answered"],
        ),
        (propose(&["a", "b"]), ["Write a", "Write b"], &["landed"; 2]),
    ] {
        let scene = office(vec![reply], admit());
        scene.ask("The request").expect(states);
        let review = &scene.server.requests()[1];
        assert!(
            review.model == "mastermind"
                && review.mentions("The request")
                && parts.iter().all(|part| review.mentions(part))
        );
        assert_eq!(scene.server.requests_to("mastermind").len(), 1);
    }
}

#[test]
fn a_lone_quick_task_needs_no_approval_and_reviewed_ones_do() {
    let scene = office(
        vec![Reply::call("quick_task", sweep("Narrow", 20))],
        admit(),
    );
    scene
        .fanout(&["ask", "Sweep", "--json"])
        .expect(&["answered"]);
    let scene = office(vec![Reply::call("quick_task", sweep("Wide", 21))], admit());
    scene.fanout(&["ask", "Sweep"]);
    assert_eq!(
        (
            scene.server.requests_to("mastermind").len(),
            scene.server.requests_to("explorer").len()
        ),
        (1, 0)
    );
}

#[test]
fn one_message_allows_one_task_with_no_card() {
    let scene = office(
        ["First", "Second"]
            .map(|goal| Reply::call("quick_task", sweep(goal, 2)))
            .into(),
        admit(),
    );
    scene.fanout(&["ask", "Sweep", "--json"]).request("batch");
    assert!(
        scene
            .server
            .requests_to("explorer")
            .iter()
            .all(|request| !request.mentions("Second"))
    );
}

#[test]
fn a_merge_replaces_the_batch() {
    let merged = json!({"verdict": "merge", "reason": "one job", "tasks": [{"id": "a", "goal": "Write both"}]});
    let scene = office(vec![propose(&["a", "b"])], Reply::text(merged.to_string()));
    assert_eq!(
        scene.ask("Do it").expect(&["landed"]).task("a")["title"],
        "Write both"
    );
    assert!(thread(&scene)[1].results[0].contains("merged: one job"));
}

#[test]
fn a_refusal_is_a_tool_result_and_nothing_is_spent_on_workers() {
    let scene = office(
        vec![propose(&["a", "b"])],
        Reply::text(r#"{"verdict": "refuse", "reason": "not asked for"}"#),
    );
    scene.ask("Do it").expect(&[]);
    assert!(
        thread(&scene)[1].last().contains("not asked for") && scene.server.requests().len() == 3
    );
}

#[test]
fn a_failed_unreadable_or_invalid_review_lets_the_batch_go_on_unreviewed() {
    let escaping = json!({"verdict": "amend", "tasks": [{"id": "a", "write": ["../x"]}]});
    for ruling in [
        Reply::status(400, "no"),
        Reply::text("Hard to say"),
        Reply::text(escaping.to_string()),
    ] {
        let scene = office(vec![propose(&["a", "b"])], ruling);
        scene.ask("Do it").expect(&["landed"; 2]);
        assert!(thread(&scene)[1].results[0].contains("unreviewed"));
    }
}

#[test]
fn an_invalid_batch_goes_back_before_any_review_is_paid_for() {
    let scene = office(vec![propose(&["a", "a"])], admit());
    scene.ask("Do it").expect(&[]);
    assert!(
        thread(&scene)[1].last().starts_with("Error")
            && scene.server.requests_to("mastermind").is_empty()
    );
}

#[test]
fn the_mastermind_is_consulted_at_most_twice_a_turn() {
    let consult = |n: usize| Reply::call("consult", json!({"question": format!("Question {n}")}));
    let scene = office((0..3).map(consult).collect(), Reply::text("Use a queue"));
    assert_eq!(scene.ask("Think").json()["answer"], "Done");
    let (results, consults) = (
        thread(&scene).pop().unwrap().results,
        scene.server.requests_to("mastermind"),
    );
    assert!(results[..2] == ["Use a queue"; 2] && results[2].contains("twice"));
    assert!(
        consults.len() == 2
            && consults[1].said == ["Question 1"]
            && consults[1].tools == ["read", "search"]
    );
}

#[test]
fn the_coordinator_is_not_called_while_a_worker_is_silent_and_is_woken_once() {
    let hold = Hold::default();
    let silent = hold.clone();
    let scene = Scene::new(CHAT, &ROLES, move |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) => propose(&["a", "b"]),
            ("mastermind", _) => admit(),
            ("worker", 0) if request.mentions("# Task b") => writes_its_file(request).held(&silent),
            ("worker", _) => writes_its_file(request),
            _ => Reply::text("Done"),
        }
    });
    let ask = scene.start_asking("Do it");
    scene.wait_for("a", "landed");
    scene
        .server
        .wait_for(2, |request| request.model == "coordinator");
    assert_eq!(thread(&scene).len(), 2);
    hold.release();
    let report = ask.wait().expect(&["landed"; 2]);
    let [_, _, woken] = &thread(&scene)[..] else {
        panic!("one more call")
    };
    for id in ["a", "b"] {
        assert!(
            woken
                .last()
                .contains(&report.task(id)["commit"].as_str().unwrap()[..7]),
            "{}",
            woken.last()
        );
    }
    assert!(woken.last().lines().count() <= 12 && woken.prefix() == thread(&scene)[0].prefix());
}

#[test]
fn past_half_its_context_a_fresh_thread_starts_from_the_plan_and_standing_instructions() {
    for (context, fresh) in [(30_000, false), (70_000, true)] {
        let scene = Scene::new(CHAT, &ROLES, move |request| {
            let bill = Bill {
                input: context,
                ..Bill::default()
            };
            match (request.model.as_str(), request.step) {
                ("coordinator", 0) if request.mentions("First request") => propose(&["a"])
                    .and("remember", json!({"text": "Always use tabs"}))
                    .billing(bill),
                ("coordinator", _) => Reply::text("Old chatter").billing(bill),
                _ => writes_its_file(request),
            }
        });
        scene.ask("First request").expect(&["landed"]);
        scene.ask("Second request");
        let last = thread(&scene).pop().unwrap();
        assert_eq!(last.mentions("First request"), !fresh);
        assert!(
            !fresh || last.mentions("Always use tabs") && last.mentions("landed"),
            "{:?}",
            last.said
        );
    }
}

#[test]
fn after_a_reset_the_roster_comes_from_the_plan_and_no_task_is_doubled() {
    let hold = Hold::default();
    let busy = hold.clone();
    let scene = Scene::new(CHAT, &ROLES, move |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) if request.mentions("First request") => propose(&["a", "b", "c"]),
            ("coordinator", 0) => propose(&["a", "c"]),
            ("coordinator", _) => Reply::text("All is well"),
            ("mastermind", _) => admit(),
            (_, 0) if request.mentions("# Task b") => Reply::status(400, "gone"),
            _ => writes_its_file(request).held(&busy),
        }
    });
    let first = scene.start_asking("First request");
    scene.wait_for("b", "failed");
    scene
        .server
        .wait_for(3, |request| request.model == "worker");
    first.wait_to_say("All is well");
    let second = scene.spawn(&["ask", "--new", "Second request", "--yes", "--json"]);
    let fresh = scene.server.wait_for(2, |request| {
        request.model == "coordinator" && request.mentions("Second request")
    });
    assert!(!fresh.mentions("First request") && !fresh.body.to_string().contains("All is well"));
    assert!(
        ["a working", "b failed", "c working"]
            .iter()
            .all(|row| fresh.mentions(row)),
        "{:?}",
        fresh.said
    );
    assert!(
        fresh.last().contains("Under way already: a, c."),
        "{}",
        fresh.last()
    );

    hold.release();
    first.wait();
    second.wait();
    scene.status().expect(&["landed", "failed", "landed"]);
    assert_eq!(scene.server.requests_to("worker").len(), 5);
    let notes = thread(&scene).pop().unwrap().said.concat();
    assert_eq!(
        ["a landed as", "c landed as"].map(|note| notes.matches(note).count()),
        [1, 1],
        "{notes}"
    );
}

#[test]
fn a_worker_that_gives_up_wakes_the_coordinator_with_its_split_while_others_work() {
    let hold = Hold::default();
    let busy = hold.clone();
    let scene = Scene::new(CHAT, &ROLES, move |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) => propose(&["a", "b"]),
            ("coordinator", _) if request.last().contains("Split it by module") => propose(&["c"]),
            ("coordinator", _) => Reply::text("Done"),
            ("mastermind", _) => admit(),
            _ if request.mentions("# Task a") => {
                Reply::call("give_up", json!({"reason": "Split it by module"}))
            }
            _ if request.mentions("# Task b") => writes_its_file(request).held(&busy),
            _ => writes_its_file(request),
        }
    });
    let ask = scene.start_asking("Do it");
    scene.wait_for("c", "landed");
    hold.release();
    ask.wait().expect(&["failed", "landed", "landed"]);
}

#[test]
fn the_coordinator_sees_steers_cancels_and_retries_a_task() {
    let order = |tool, more: &str| Reply::call(tool, json!({"task": "a", "text": more}));
    let replies = [
        propose(&["a"]),
        Reply::call("plan", json!({})),
        order("steer", "Use tabs"),
        order("cancel", ""),
    ];
    let coordinator = steps(
        replies
            .into_iter()
            .chain([order("plan", ""), order("retry", "")]),
    );
    let hold = Hold::default();
    let scene = Scene::new(CHAT, &ROLES, move |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", step) => {
                if step == 6 {
                    hold.release();
                }
                coordinator(request)
            }
            (_, 0) => Reply::write("a/a", "ok").held(&hold),
            _ => Reply::text("Done"),
        }
    });
    assert_eq!(
        scene.ask("Do it").expect(&["landed"]).task("a")["attempts"],
        2
    );
    let results = thread(&scene).pop().unwrap().results;
    for (result, says) in results[1..].iter().zip([
        "a working",
        "queued",
        "cancelled",
        "cancelled",
        "runs again",
    ]) {
        assert!(result.contains(says), "{result}");
    }
    assert!(
        scene
            .server
            .requests_to("worker")
            .pop()
            .unwrap()
            .mentions("Use tabs")
    );
}

#[test]
fn the_coordinators_trouble_is_told_once_with_its_cause() {
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let scene = Scene::new(CHAT, &ROLES, move |_| {
        match calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            0 => Reply::status(429, "slow down").header("retry-after", "1"),
            _ => Reply::status(401, "no"),
        }
    });
    assert_eq!(
        scene
            .ask("Hello")
            .exits(1)
            .says("refused the API key")
            .text()
            .matches("slow down")
            .count(),
        1
    );
    let scene = scene.settings("[budget]\nday_usd = 0");
    scene.ask("Hello").exits(1).says("day_usd");
    assert_eq!(scene.server.requests().len(), 2);
}

#[test]
fn an_explorers_pane_counts_its_ticks_and_slash_new_starts_a_fresh_thread() {
    let scene = Scene::new(CHAT, &ROLES, |request| {
        match (request.model.as_str(), request.step) {
            ("coordinator", 0) if request.mentions("First request") => {
                Reply::call("quick_task", sweep("Find timeouts", 3))
            }
            ("coordinator", _) => Reply::text("Sent off"),
            (_, 0) => Reply::call("tick", json!({"item": "1"})).and("tick", json!({"item": "2"})),
            _ => Reply::text("").held(&Hold::default()),
        }
    });
    let terminal = Terminal::start(&scene.command(FANOUT, &[]), 140, 40);
    terminal.wait_until("the first frame", |screen, _| {
        screen.alternate_screen() && !screen.contents().trim().is_empty()
    });
    terminal.keys("First request").wait_for("First request");
    terminal.keys(ENTER).wait_for("2 of 3 items");
    terminal.wait_for("Sent off");
    terminal.keys("/new").keys(ENTER).wait_for("A fresh thread");
    terminal.keys("Second request").wait_for("Second request");
    terminal.keys(ENTER);
    let fresh = scene
        .server
        .wait_for(1, |request| request.mentions("Second request"));
    assert!(
        fresh.step == 0
            && fresh.mentions("working: Find timeouts")
            && !fresh.mentions("First request")
    );
}
