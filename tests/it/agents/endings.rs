//! Recorded streams that end otherwise than with a report, or that go wrong on the way.

use serde_json::{Value, json};

use super::assert_reason;
use super::recorded::{Replay, ending_with, lands, stream};

const GO_ON: &str = "> ended before your report";

/// A first turn with this text replaced in its last line, and that line.
fn ending_otherwise(agent: &str, old: &str, new: &str) -> (String, String) {
    let stream = lands(agent);
    let (start, last) = stream.trim_end().rsplit_once('\n').unwrap();
    assert!(last.contains(old), "{last}");
    let last = last.replace(old, new);
    (format!("{start}\n{last}\n"), last)
}

fn acp_update(update: Value) -> String {
    let session = "ses_d52c6724dffekn46WqbZFS65qv";
    let params = json!({"sessionId": session, "update": update});
    format!(
        "< {}",
        json!({"method": "session/update", "params": params})
    )
}

fn acp_text(kind: &str, text: &str) -> String {
    acp_update(json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}}))
}

#[track_caller]
fn assert_nothing_lands(agent: &str, stream: String, reason: &str) {
    let replay = Replay::new(agent, "fix_rounds = 0", &[stream]);
    assert_reason(&replay.run(), "failed", reason);
    assert!(replay.base.slices("main").is_empty());
    assert_eq!(replay.base.saved("a.txt"), ["b\n"]);
}

#[test]
fn a_reply_that_keeps_ending_oddly_lands_nothing_and_keeps_the_work() {
    for (old, new, reason) in [
        ("\"end_turn\"", "\"pause_turn\"", "with pause_turn"),
        ("\"end_turn\"", "null", "with no stop reason"),
        ("\"completed\"", "\"hook_stopped\"", "with hook_stopped"),
        ("\"Done.\"", "\" \"", "with no report"),
    ] {
        let (first, last) = ending_otherwise("claude", old, new);
        let again = format!("{GO_ON}\n{last}\n").repeat(2);
        assert_nothing_lands("claude", first + &again, reason);
    }

    let (first, last) = ending_otherwise("opencode", "end_turn", "novel");
    let again = [5, 6].map(|id| {
        let last = last.replace("\"id\":4", &format!("\"id\":{id}"));
        format!(
            "{GO_ON}\n{}\n{last}\n",
            acp_text("agent_message_chunk", "Half")
        )
    });
    assert_nothing_lands("opencode", first + &again.concat(), "no normal stop reason");
}

#[test]
fn a_refusal_a_cut_or_an_unknown_status_lands_nothing() {
    for (agent, old, new, reason) in [
        ("opencode", "end_turn", "refusal", "refused to go on"),
        ("opencode", "end_turn", "max_tokens", "ran out of tokens"),
        ("codex", "\"completed\"", "\"novel\"", "Codex failed"),
    ] {
        assert_nothing_lands(agent, ending_otherwise(agent, old, new).0, reason);
    }
}

#[test]
fn words_before_a_tool_call_or_a_broken_reply_are_no_report() {
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "c", "title": "ls"});
    let retry = "[Retry 1/4] MALFORMED_FUNCTION_CALL. Retrying in 1s...";
    for after in [acp_update(call), acp_text("agent_thought_chunk", retry)] {
        let first = ending_with(&lands("opencode"), &after).replace("echo b >", "echo half >");
        let report = acp_text("agent_message_chunk", "All done.");
        let end = json!({"id": 5, "result": {"stopReason": "end_turn"}});
        let rest = format!("{GO_ON}\n$ echo b >a.txt\n{report}\n< {end}\n");
        let replay = Replay::new("opencode", "fix_rounds = 0", &[first + &rest]);
        replay.assert_landed(&replay.run());
    }
}

#[test]
fn a_spending_cap_is_not_taken_for_a_rate_limit() {
    let error =
        json!({"code": 429, "message": "Your project has exceeded its monthly spending cap."});
    let (acp, _) = ending_otherwise(
        "opencode",
        "\"result\"",
        &format!("\"error\":{error},\"was\""),
    );
    assert_nothing_lands("opencode", acp, "monthly spending cap");

    let error =
        json!({"message": "No more this month.", "codexErrorInfo": "projectSpendLimitExceeded"});
    let (codex, _) = ending_otherwise(
        "codex",
        "\"completed\"",
        &format!("\"failed\",\"error\":{error}"),
    );
    assert_nothing_lands("codex", codex, "raise the limit");
}

#[test]
fn an_agent_with_a_shared_database_is_started_again_if_it_crashes_at_once() {
    let crash = "$ echo database is locked >&2; exit 1\n".to_owned();
    let replay = Replay::new("opencode", "", &[crash, lands("opencode")]);
    let report = replay.run();
    replay.assert_landed(&report);
    assert_eq!(report["tasks"][0]["attempts"], 1);
}

#[test]
fn an_agents_exit_is_seen_while_another_process_holds_its_output() {
    let wait = "$ echo $$ >\"$tape/id\"; until [ -e \"$tape/held\" ]; do sleep 0.05; done; echo gone >&2; exit 7\n";
    if !cfg!(target_os = "linux") {
        return crate::support::skip::skipped_without("/proc");
    }
    let replay = Replay::new("claude", "", &[wait.to_owned() + &stream("claude-first")]);
    replay.detach();
    let id = || std::fs::read_to_string(replay.home().join("tape/id")).unwrap_or_default();
    replay.until("it runs", || id().ends_with('\n'));
    let _held = [1, 2].map(|fd| {
        let pipe = format!("/proc/{}/fd/{fd}", id().trim());
        std::fs::File::options().write(true).open(pipe).unwrap()
    });
    replay.write_home("tape/held", "");
    assert_reason(&replay.wait(), "failed", "exit status 7: gone");
}
