//! An agent as a worker.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{call, main_calls, own, shell, start, times, write};
use crate::agents::NEEDS_B;
use crate::support::model_server::{Bill, Hold, Reply, Request};
use crate::support::project::{FANOUT, is_all_strict, latch, wait_until};
use crate::support::terminal::Terminal;

/// What one call costs at the prices that OpenCode and Kilo are given.
const CALL_USD: f64 = 0.00195;

pub fn a_stray_edit_is_refused_a_fix_round_continues_and_the_slice_lands_as_billed(agent: &str) {
    let (project, server) = start(agent, "", |request| match request.results.len() {
        0 => write(request, "stray.txt", "stray"),
        1 => write(request, "a.txt", "a"),
        2 if request.mentions(NEEDS_B) => shell(request, "echo b >a.txt"),
        _ => Reply::text("Done."),
    });
    let report = project.run();
    project.assert_landed(&report);
    let calls = main_calls(&server);
    let last = calls.last().unwrap();
    assert_eq!(
        (
            last.results.len(),
            times(last, "Write the letter"),
            times(last, NEEDS_B)
        ),
        (3, 1, 1)
    );
    assert!(
        times(last, "stray.txt is outside your write scope") > 0,
        "{:?}",
        last.inputs
    );

    let log = project.log();
    let shown = [
        "confined by",
        "a.txt",
        "shell echo b >a.txt",
        "Refused: stray.txt",
        "Done.",
    ];
    assert!(shown.iter().all(|words| log.contains(words)), "{log}");

    let usage = &report["usage"];
    assert_eq!(
        usage["incomplete"] == true,
        !matches!(agent, "claude" | "codex"),
        "{usage}"
    );
    if matches!(agent, "opencode" | "kilo") {
        assert!(
            (usage["cost_usd"].as_f64().unwrap() - CALL_USD * calls.len() as f64).abs() < 1e-9,
            "{usage}"
        );
    } else {
        assert_eq!(
            serde_json::from_value::<Bill>(usage.clone()).unwrap(),
            server.billed()
        );
        let (input, cached, output) = match agent {
            "claude" => (3.0, 0.3, 15.0),
            "codex" => (5.0, 0.5, 30.0),
            _ => (1.25, 0.125, 10.0),
        };
        let listed = (400.0 * input + 600.0 * cached + 50.0 * output) / 1e6 * calls.len() as f64;
        assert!(
            (usage["cost_usd"].as_f64().unwrap() - listed).abs() < 1e-7,
            "{usage} against {listed}"
        );
    }
}

pub fn its_shell_lands_nothing_stray_and_reaches_neither_checkout_nor_engine(agent: &str) {
    let (mut project, server) = start(agent, "", |request| match request.results.len() {
        0 => shell(
            request,
            "echo b >a.txt; echo stray >stray.txt; sh -c 'echo stray >$CHECKOUT/escaped.txt'",
        ),
        1 => shell(
            request,
            "sh -c '$FANOUT run $CHECKOUT/../more.toml --yes; echo ended-with-$?'",
        ),
        _ => Reply::text("Done."),
    });
    project.set("CHECKOUT", &project.checkout().display().to_string());
    project.set("FANOUT", crate::support::project::FANOUT);
    project.base.write(
        "../more.toml",
        crate::support::project::task("more", "more.txt", "touch more.txt"),
    );
    let report = project.run();
    assert_eq!(project.base.status().states(), "letter needs_you");
    assert!(
        report["requests"][0]["text"]
            .as_str()
            .unwrap()
            .contains("stray.txt"),
        "{report}"
    );
    let results = main_calls(&server).pop().unwrap().results;
    assert!(
        results[0].contains("escaped.txt") && results[1].contains("ended-with-2"),
        "{results:?}"
    );
    assert!(
        ["a.txt", "stray.txt", "escaped.txt"]
            .iter()
            .all(|name| !project.checkout().join(name).exists())
    );
}

pub fn cancel_leaves_no_process(agent: &str) {
    let (project, _server) = start(agent, "", |request| {
        shell(request, "setsid -f sleep 601; sleep 602")
    });
    project.detach();
    project.until("its commands run", || {
        ["sleep 601", "sleep 602"]
            .iter()
            .all(|line| project.workers().iter().any(|seen| seen == line))
    });
    project.ok(&["cancel", "letter"]);
    project.until("its processes are gone", || project.workers().is_empty());
    assert_eq!(project.status()["tasks"][0]["state"], "cancelled");
}

pub fn an_answer_continues_the_conversation_in_a_new_engine(agent: &str) {
    let (project, server) = start(agent, "", |request| match request.results.len() {
        0 => own(request, "ask", json!({"question": "Which letter?"})),
        1 if request.mentions("The second one") => write(request, "a.txt", "b"),
        _ => Reply::text("Done."),
    });
    let report = project.run();
    assert!(
        report["requests"][0]["text"]
            .as_str()
            .unwrap_or_default()
            .contains("Which letter?"),
        "{report}"
    );
    project.ok(&["stop"]);
    project.ok(&["steer", "letter", "The second one"]);
    project.assert_landed(&project.resume());
    let last = main_calls(&server).pop().unwrap();
    assert_eq!(
        (
            last.results.len(),
            times(&last, "Write the letter"),
            times(&last, "The second one")
        ),
        (2, 1, 1)
    );
}

pub fn a_granted_scope_continues_the_conversation(agent: &str) {
    let wish = json!({"paths": ["index.txt"], "reason": "It lists the letters."});
    let (project, server) = start(agent, "", move |request| match request.results.len() {
        0 => own(request, "request_scope", wish.clone()),
        1 if request.mentions("Granted") => write(request, "index.txt", "a"),
        2 => write(request, "a.txt", "b"),
        _ => Reply::text("Done."),
    });
    let report = project.run();
    assert_eq!(report["requests"][0]["kind"], "scope", "{report}");
    project.ok(&["approve", "letter"]);
    assert_eq!(project.wait()["tasks"][0]["attempts"], 1);
    assert_eq!(project.base.git(&["show", "main:index.txt"]), "a");
    let last = main_calls(&server).pop().unwrap();
    assert_eq!(
        (last.results.len(), times(&last, "Write the letter")),
        (3, 1)
    );
}

pub fn steering_and_a_fix_round_continue_it_after_the_engine_is_killed(agent: &str) {
    let (project, server) = start(agent, "", |request| {
        match request.mentions("Start with a") {
            false if request.results.is_empty() => shell(request, "echo remember-this"),
            false => shell(request, "sleep 603"),
            true if request.last().contains("written-") => Reply::text("Done."),
            true if request.mentions(NEEDS_B) => shell(request, "echo b >a.txt; echo written-b"),
            true => shell(request, "echo a >a.txt; echo written-a"),
        }
    });
    project.check_first(&latch("check"));
    project.detach();
    project.until("its command runs", || {
        project.workers().iter().any(|seen| seen == "sleep 603")
    });
    project.base.kill_engine();
    project.until("its processes are gone", || project.workers().is_empty());
    project.ok(&["steer", "letter", "Start with a"]);
    project.base.fanout(&["resume", "--yes", "--detach"]);
    project.base.wait_at("check");
    project.base.kill_engine();
    project.base.release("check");
    project.assert_landed(&project.resume());
    let last = main_calls(&server).pop().unwrap();
    let counts = ["Write the letter", "remember-this", "Start with a", NEEDS_B]
        .map(|words| times(&last, words));
    assert_eq!(counts, [1; 4], "{:?}", last.inputs);
    assert_eq!(project.status()["usage"]["incomplete"], true);
}

pub fn steering_reaches_it_once_while_it_works(agent: &str) {
    let hold = Hold::default();
    let held = hold.clone();
    let (project, server) = start(agent, "", move |request| {
        match times(request, "Make it b") > 0 {
            false if request.results.is_empty() => shell(request, "echo first"),
            false => shell(request, "sleep 0.2").held(&held),
            true if times(request, "written-b") > 0 => Reply::text("Done."),
            true => shell(request, "echo b >a.txt; echo written-b"),
        }
    });
    project.detach();
    server.wait_for(1, |request| request.results.len() == 1);
    project.ok(&["steer", "letter", "Make it b"]);
    hold.release();
    project.assert_landed(&project.wait());
    let last = main_calls(&server).pop().unwrap();
    assert_eq!(
        (times(&last, "Write the letter"), times(&last, "Make it b")),
        (1, 1)
    );
    assert!(last.results[0].contains("first"), "{:?}", last.results);
}

pub fn stopped_during_a_call_it_still_has_the_packet_when_resumed(agent: &str) {
    let (hold, is_first) = (Hold::default(), AtomicBool::new(true));
    let held = hold.clone();
    let (project, server) = start(agent, "", move |request| match request.results.len() {
        0 => shell(request, "echo b >a.txt"),
        _ if is_first.swap(false, Ordering::SeqCst) => Reply::text("Thinking.").held(&held),
        _ => Reply::text("Done."),
    });
    project.detach();
    server.wait_for(1, |request| request.results.len() == 1);
    project.ok(&["stop"]);
    hold.release();
    project.assert_landed(&project.resume());
    assert!(times(&main_calls(&server).pop().unwrap(), "Write the letter") > 0);
    assert_eq!(project.status()["usage"]["incomplete"], true);
}

pub fn what_policy_cannot_settle_waits_for_a_person(agent: &str) {
    // It asks only to leave its own sandbox, which is off at that level.
    if agent == "codex" && is_all_strict() {
        return;
    }
    let is_kilo = agent == "kilo";
    let asking = move |request: &Request, command: &str| {
        let server = request.header("host").unwrap();
        let escalated = json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It must"});
        match () {
            _ if request.tools.iter().any(|tool| tool == "exec_command") => {
                Reply::call("exec_command", escalated)
            }
            // These two ask about commands by default, which is no reason to ask a person.
            _ if is_kilo => call(
                request,
                &[(
                    "webfetch",
                    json!({"url": format!("http://{server}/?{command}"), "format": "text"}),
                )],
            ),
            _ if request.tools.iter().any(|tool| tool == "web_fetch") => call(
                request,
                &[(
                    "web_fetch",
                    json!({"prompt": format!("http://{server}/ {command}")}),
                )],
            ),
            _ => shell(request, command),
        }
    };
    let (mut project, server) = start(agent, "", move |request| match request.results.len() {
        0 => asking(request, "touch declined.txt"),
        1 => asking(request, "touch a.txt"),
        2 => shell(request, "ls; echo b >a.txt"),
        _ => Reply::text("Done."),
    });
    project.write_home(
        ".claude/settings.json",
        r#"{"permissions": {"ask": ["Bash(touch:*)"]}}"#,
    );
    project.set(
        &format!("{}_PERMISSION", agent.to_uppercase()),
        r#"{"bash": {"touch *": "ask"}, "webfetch": "ask"}"#,
    );
    project.detach();
    for (asked, answer) in [("touch declined.txt", "reject"), ("touch a.txt", "approve")] {
        let request = || project.status()["requests"][0].clone();
        project.until(asked, || {
            request()["text"]
                .as_str()
                .is_some_and(|text| text.contains(asked))
        });
        assert_eq!(project.base.status().states(), "letter needs_you");
        project.ok(&[answer, request()["id"].as_str().unwrap()]);
    }
    project.assert_landed(&project.wait());
    let last = main_calls(&server).pop().unwrap();
    assert!(
        times(&last, "The user declined that") > 0,
        "{:?}",
        last.inputs
    );
    assert_eq!(
        last.results[2].contains("a.txt"),
        !matches!(agent, "gemini" | "kilo"),
        "{:?}",
        last.results
    );
}

pub fn attach_opens_its_conversation(agent: &str) {
    const REPORT: &str = "The kumquat is written.";
    let has_written = AtomicBool::new(false);
    let (project, _server) = start(agent, "", move |request| {
        if has_written.swap(true, Ordering::SeqCst) {
            Reply::text(REPORT)
        } else {
            write(request, "a.txt", "b")
        }
    });
    project.base.commit(&[("fanout.toml", "hold = true\n")]);
    project.run();
    // A person would answer these questions of the agent's.
    let mut claude = json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["scripted"]}});
    let config = project.home().join(".codex/config.toml");
    let mut codex = std::fs::read_to_string(config).unwrap_or_default();
    codex += "check_for_update_on_startup = false\n";
    for worktree in project.base.pool() {
        let worktree = worktree.to_str().unwrap();
        claude["projects"][worktree] = json!({"hasTrustDialogAccepted": true});
        codex += &format!("projects.'{worktree}'.trust_level = 'trusted'\n");
    }
    project.write_home(".claude.json", &claude.to_string());
    project.write_home(".codex/config.toml", &codex);

    let command = project.base.command(FANOUT, &["attach", "letter"]);
    let mut terminal = Terminal::start_answering(&command, 120, 50);
    wait_until("the conversation", || {
        let screen = terminal.wait_until("a screen", |_, _| true).contents();
        // Codex offers a newer model, and drops the keys that come too early.
        if screen.contains("2. Use existing model") {
            terminal.keys("2");
        }
        screen.contains(REPORT)
    });
    terminal.signal(rustix::process::Signal::TERM);
    assert_eq!(terminal.exit(), 0);
}
