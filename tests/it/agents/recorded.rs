//! The drivers, against streams recorded from the real agents and played by replay.sh.

use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{NEEDS_B, PROPOSAL, Project, assert_reason};
use crate::support::project::FANOUT;
use crate::support::terminal::Terminal;

pub(super) struct Replay {
    pub project: Project,
    tape: PathBuf,
}

impl Deref for Replay {
    type Target = Project;
    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Replay {
    /// `agent` plays one of `streams` each time it is started. `config` goes on from its profile's table.
    pub fn new(agent: &str, config: &str, streams: &[String]) -> Self {
        let mut project = Project::new();
        let tape = project.home().join("tape");
        std::fs::create_dir(&tape).unwrap();
        project.search_first(tape.to_str().unwrap());
        let runner = if agent == "other" {
            "acp = ['other', '--acp']".into()
        } else {
            format!("agent = '{agent}'")
        };
        project.configure(&format!(
            "{runner}\n{config}\n[sandbox]\nwritable = [{tape:?}]"
        ));
        let replay = Self { project, tape };
        replay.add(agent, streams);
        replay
    }

    fn add(&self, agent: &str, streams: &[String]) {
        // A link, as a program that was just written may still be open in another test's child.
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/agents/replay.sh");
        assert_ne!(script.metadata().unwrap().permissions().mode() & 0o100, 0);
        std::os::unix::fs::symlink(script, self.tape.join(agent)).unwrap();
        for (n, stream) in streams.iter().enumerate() {
            std::fs::write(self.tape.join(format!("{agent}.{}", n + 1)), stream).unwrap();
        }
    }

    /// What the agent was started with and sent, start by start.
    pub fn heard(&self) -> Vec<String> {
        let heard = std::fs::read_to_string(self.tape.join("heard")).unwrap_or_default();
        heard.split("started: ").skip(1).map(String::from).collect()
    }
}

pub(super) fn stream(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/it/agents/streams/{name}.txt",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// The first turn, but with the right letter.
pub(super) fn lands(agent: &str) -> String {
    stream(&format!("{agent}-first")).replace("$ echo a >", "$ echo b >")
}

/// A stream with more lines before its last.
pub(super) fn ending_with(stream: &str, lines: &str) -> String {
    let (start, last) = stream.trim_end().rsplit_once('\n').unwrap();
    format!("{start}\n{lines}\n{last}\n")
}

/// Lines that call one of fanout's tools as Claude Code would, and keep the result in `heard`.
fn tool_call(tool: &str, arguments: Value) -> String {
    let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client});
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
    let bridge = r#"$(printf '%s\n' "$*" | sed -n 's/.*"command":"\([^"]*\)","args":\["\([^"]*\)","\([^"]*\)".*/\1 \2 \3/p')"#;
    let answered = r#"until grep -qs '"id":2' "$TMPDIR/result"; do sleep 0.05; done"#;
    format!(
        "$ rm -f \"$TMPDIR/result\"; {{ echo '{hello}'; echo '{call}'; {answered}; }} | {bridge} >\"$TMPDIR/result\"; cat \"$TMPDIR/result\" >>\"$tape/heard\""
    )
}

fn counts(report: &Value) -> [u64; 4] {
    ["input", "cache_read", "cache_write", "output"]
        .map(|name| report["usage"][name].as_u64().unwrap())
}

#[test]
fn a_stray_edit_is_refused_and_a_fix_round_continues_with_nothing_counted_twice() {
    // Each recorded call used 400 tokens of input, 600 from the cache and 50 of output.
    for (agent, resuming, calls, usd) in [
        ("claude", "--resume", 6, Some(0.01632)),
        ("codex", "thread/resume", 6, Some(0.0228)),
        ("opencode", "session/load", 3, Some(0.0117)),
        ("gemini", "session/load", 7, None),
    ] {
        let replay = Replay::new(
            agent,
            "billing = 'api'",
            &["first", "fix"].map(|turn| stream(&format!("{agent}-{turn}"))),
        );
        let report = replay.run();
        replay.assert_landed(&report);
        let [first, fix] = &replay.heard()[..] else {
            panic!("{agent} was not started twice")
        };
        assert!(
            first.contains("stray.txt is outside your write scope (a.txt)"),
            "{first}"
        );
        assert!(
            fix.contains(resuming) && fix.contains(NEEDS_B) && !fix.contains("Write the letter"),
            "{fix}"
        );
        assert_eq!(
            counts(&report),
            [400 * calls, 600 * calls, 0, 50 * calls],
            "{agent}"
        );
        assert_eq!(
            report["usage"]["incomplete"] == true,
            resuming == "session/load",
            "{report}"
        );
        let cost = report["usage"]["cost_usd"].as_f64().unwrap();
        assert!(
            usd.is_none_or(|usd| (cost - usd).abs() < 1e-8),
            "{agent} cost {cost}"
        );
        let log = replay.log();
        assert!(
            ["Starting.", "shell cat a.txt", "Fixed."]
                .iter()
                .all(|shown| log.contains(shown)),
            "{log}"
        );
    }
}

#[test]
fn a_task_escalates_from_one_agent_to_another() {
    let replay = Replay::new(
        "other",
        "fix_rounds = 0\nescalate_to = 'next'\n[profile.next]\nagent = 'claude'",
        &[stream("gemini-first")],
    );
    replay.add("claude", &[lands("claude")]);
    replay.assert_landed(&replay.run());
    assert!(replay.heard()[1].contains("Write the letter"));
}

#[test]
fn a_conversation_that_the_agent_has_lost_starts_afresh_with_the_packet_and_the_failure() {
    let lost = r#"< {"type":"result","subtype":"error_during_execution","is_error":true,"errors":["No conversation found"]}"#;
    let replay = Replay::new(
        "claude",
        "",
        &[stream("claude-first"), format!("{lost}\n"), lands("claude")],
    );
    replay.assert_landed(&replay.run());
    let fresh = &replay.heard()[2];
    assert!(
        !fresh.contains("--resume")
            && fresh.contains("Write the letter")
            && fresh.contains(NEEDS_B),
        "{fresh}"
    );
}

#[test]
fn steering_is_delivered_once() {
    for agent in ["claude", "codex", "opencode"] {
        let replay = Replay::new(agent, "", &[stream(&format!("{agent}-steer"))]);
        replay.detach();
        replay.until("it has the packet", || {
            replay.heard().concat().contains("Write the letter")
        });
        replay.ok(&["steer", "letter", "/clear the way"]);
        replay.assert_landed(&replay.wait());
        assert_eq!(
            replay.heard().concat().matches("/clear the way").count(),
            1,
            "{agent}"
        );
        assert!(
            !replay.heard().concat().contains("\"/clear"),
            "it would run as the agent's own command"
        );
    }
}

#[test]
fn cancel_ends_every_descendant_and_charges_the_last_report() {
    for (agent, input) in [("claude", 400), ("codex", 400), ("opencode", 0)] {
        let replay = Replay::new(agent, "", &[stream(&format!("{agent}-cancel"))]);
        replay.detach();
        let daemon = || {
            std::fs::read_to_string(replay.tape.join("daemon"))
                .ok()?
                .trim()
                .parse::<i32>()
                .ok()
        };
        replay.until("it has left a daemon", || daemon().is_some());
        replay.ok(&["cancel", "letter"]);
        let daemon = rustix::process::Pid::from_raw(daemon().unwrap()).unwrap();
        replay.until("the daemon is gone", || {
            rustix::process::test_kill_process(daemon).is_err()
        });
        replay.until("it is charged", || counts(&replay.status())[0] == input);
    }
}

#[test]
fn a_rate_limit_is_a_wait_and_uses_no_attempt() {
    let replay = Replay::new("claude", "", &[stream("claude-limit"), lands("claude")]);
    let report = replay.run();
    replay.assert_landed(&report);
    assert_eq!(report["tasks"][0]["attempts"], 1);
    assert!(
        replay
            .log()
            .contains("Claude Code: rate limited; trying again in")
    );
}

#[test]
fn a_usage_limit_waits_until_its_reset() {
    let reset = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 7200;
    let claude = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": reset}});
    let claude = stream("claude-nologin")
        .replace("authentication_failed", "rate_limit")
        .replace("> \"type\":\"user\"", &format!("< {claude}"));
    let full = json!({"method": "account/rateLimits/updated", "params": {"rateLimits": {"primary": {"usedPercent": 100, "resetsAt": reset}}}});
    let codex = stream("codex-limit").replace(
        "< {\"method\":\"error\"",
        &format!("< {full}\n< {{\"method\":\"error\""),
    );
    for (agent, stream) in [("claude", claude), ("codex", codex)] {
        let replay = Replay::new(agent, "", &[stream]);
        replay.detach();
        replay.until("it waits", || {
            replay.status()["tasks"][0]["state"] == "waiting"
        });
        let reason = replay.status()["tasks"][0]["reason"]
            .as_str()
            .unwrap()
            .to_owned();
        let seconds: u64 = reason
            .split("trying again in ")
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!((7000..=7201).contains(&seconds), "{reason}");
    }
}

#[test]
fn an_agent_that_is_not_logged_in_fails_with_the_command_that_mends_it() {
    for (agent, mend) in [
        ("claude", "`claude auth login`"),
        ("codex", "`codex login`"),
        ("gemini", "`gemini` and sign in"),
    ] {
        assert_reason(
            &Replay::new(agent, "", &[stream(&format!("{agent}-nologin"))]).run(),
            "failed",
            mend,
        );
    }
}

#[test]
fn a_crash_shows_the_end_of_its_stderr_as_plain_text() {
    for agent in ["claude", "codex", "other"] {
        let crash = "$ seq 100000 >&2; printf '\\033[31mout of memory\\n' >&2; exit 7\n".to_owned();
        let report = Replay::new(agent, "", &[crash]).run();
        assert_reason(&report, "failed", "exit status 7");
        assert_reason(&report, "failed", "out of memory");
        assert!(!report.to_string().contains("u001b"));
    }
}

#[test]
fn unknown_events_and_lines_that_are_not_json_are_ignored() {
    let noise = [
        r#"< {"type":"novelty","method":"novelty/happened","params":7}"#,
        r#"< {"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"novelty"}}}"#,
        r#"< {"type":"stream_event","event":[],"id":"x","method":"novelty/request"}"#,
        "< Update available!\n< [1]\n$ printf '\\377\\n\\n'",
    ];
    for agent in ["claude", "codex", "opencode"] {
        let replay = Replay::new(agent, "", &[ending_with(&lands(agent), &noise.join("\n"))]);
        replay.assert_landed(&replay.run());
    }
}

#[test]
fn an_agent_gets_its_own_keys_alone_and_only_its_login_under_a_subscription() {
    let names = [
        "ANTHROPIC_API_KEY",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "OPENAI_API_KEY",
        "GROQ_API_KEY",
        "EDITOR",
    ];
    for (agent, billing, given) in [
        (
            "claude",
            "api",
            "ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN EDITOR",
        ),
        ("claude", "subscription", "CLAUDE_CODE_OAUTH_TOKEN EDITOR"),
        ("codex", "api", "OPENAI_API_KEY GROQ_API_KEY EDITOR"),
        ("codex", "subscription", "EDITOR"),
        (
            "opencode",
            "api",
            "ANTHROPIC_API_KEY OPENAI_API_KEY GROQ_API_KEY EDITOR",
        ),
        ("opencode", "subscription", "EDITOR"),
    ] {
        let mut replay = Replay::new(
            agent,
            &format!("billing = '{billing}'"),
            &["$ exit\n".into()],
        );
        replay.write_home(
            ".codex/config.toml",
            "model_providers.groq.env_key = 'GROQ_API_KEY'",
        );
        names
            .iter()
            .for_each(|name| replay.project.set(name, "given"));
        replay.run();
        let heard = replay.heard().concat();
        let seen: Vec<_> = names
            .into_iter()
            .filter(|name| heard.contains(&format!("{name}=given")))
            .collect();
        assert_eq!(seen.join(" "), given, "{agent} by {billing}");
    }
}

#[test]
fn a_subscription_is_held_to_tokens_and_not_to_dollars_and_may_start_by_timer() {
    let replay = Replay::new(
        "claude",
        "[budget]\ntask_usd = 0.001\n[approval]\ncountdown_secs = 1",
        &[lands("claude")],
    );
    assert!(
        replay
            .ok(&["preview", "../plan.toml"])
            .contains("A subscription pays for some tasks")
    );
    let mut terminal = Terminal::start(
        &replay.base.command(FANOUT, &["run", "../plan.toml"]),
        100,
        30,
    );
    terminal.exit();
    replay.assert_landed(&replay.status());
    assert!(replay.ok(&["status"]).contains("list price"));

    let stream = stream("claude-cancel").replace("> \"interrupt\"\n", "");
    let replay = Replay::new(
        "claude",
        "[budget]\ntask_tokens = 1000",
        &[ending_with(&stream, "> \"interrupt\"")],
    );
    assert_reason(&replay.run(), "needs_you", "was passed by 50 tokens");
}

#[test]
fn the_first_report_past_a_dollar_budget_stops_it_and_shows_the_overshoot() {
    let stream = stream("codex-cancel").replace("> \"turn/interrupt\"\n", "");
    let replay = Replay::new(
        "codex",
        "billing = 'api'\n[budget]\ntask_usd = 0.001",
        &[ending_with(&stream, "> \"turn/interrupt\"")],
    );
    assert_reason(&replay.run(), "needs_you", "was passed by $0.0028");
}

#[test]
fn a_spent_budget_starts_no_agent() {
    let replay = Replay::new("claude", "[budget]\ntask_tokens = 0", &[lands("claude")]);
    replay.start(&[]);
    assert!(replay.heard().is_empty());
}

#[test]
fn a_permission_that_policy_cannot_settle_waits_for_a_person() {
    let claude = json!({"type": "control_request", "request_id": "r", "request": {
        "subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "git push"}, "decision_reason_type": "rule"}});
    let codex = json!({"id": 9, "method": "item/commandExecution/requestApproval", "params": {"command": "git push"}});
    let options = json!([{"optionId": "always", "name": "", "kind": "allow_always"}, {"optionId": "yes", "name": "", "kind": "allow_once"}]);
    let acp = json!({"id": 9, "method": "session/request_permission", "params": {
        "sessionId": "s", "toolCall": {"toolCallId": "c", "kind": "execute", "title": "git push"}, "options": options}});
    for (agent, request, answer, reply) in [
        ("claude", &claude, "reject", "The user declined that"),
        ("codex", &codex, "approve", r#""decision":"accept""#),
        ("opencode", &acp, "approve", r#""optionId":"yes""#),
    ] {
        let replay = Replay::new(
            agent,
            "",
            &[ending_with(
                &lands(agent),
                &format!("< {request}\n> {reply}"),
            )],
        );
        replay.detach();
        replay.until("it asks", || {
            replay.status()["tasks"][0]["state"] == "needs_you"
        });
        let request = replay.status()["requests"][0].clone();
        assert!(
            request["text"].as_str().unwrap().contains("git push"),
            "{request}"
        );
        replay.ok(&[answer, request["id"].as_str().unwrap()]);
        replay.assert_landed(&replay.wait());
    }
}

#[test]
fn a_permission_too_long_to_show_is_refused_unasked() {
    let params = json!({"command": "x".repeat(4_000)});
    let request =
        json!({"id": 9, "method": "item/commandExecution/requestApproval", "params": params});
    let replay = Replay::new(
        "codex",
        "",
        &[ending_with(
            &lands("codex"),
            &format!("< {request}\n> decline"),
        )],
    );
    replay.detach();
    replay.until("it is refused", || {
        replay.heard().concat().contains("decline")
    });
    assert!(replay.log().contains("too long to show") && replay.status()["requests"] == json!([]));
}

#[test]
fn a_run_that_ends_at_a_permission_says_how_to_answer_it() {
    let request = json!({"id": 9, "method": "item/commandExecution/requestApproval", "params": {"command": "git push"}});
    let replay = Replay::new(
        "codex",
        "",
        &[ending_with(
            &lands("codex"),
            &format!("< {request}\n> decision"),
        )],
    );
    replay
        .start(&[])
        .exits(1)
        .says("git push")
        .says("`fanout resume --detach`");
}

#[test]
fn edits_through_links_or_outside_the_worktree_are_refused() {
    let ask = |path: &str| {
        let request =
            json!({"subtype": "can_use_tool", "tool_name": "Edit", "input": {"file_path": path}});
        format!(
            "< {}\n> \"behavior\":\"deny\"",
            json!({"type": "control_request", "request_id": "r", "request": request})
        )
    };
    let requests = [
        "/nowhere/a.txt",
        "@CWD@/../a.txt",
        "@CWD@/.git",
        "@CWD@/link/a.txt",
    ]
    .map(ask)
    .join("\n");
    let lines = format!("$ ln -s \"$tape\" link\n{requests}\n$ rm link");
    let replay = Replay::new("claude", "", &[ending_with(&lands("claude"), &lines)]);
    replay.assert_landed(&replay.run());
    assert_eq!(replay.heard()[0].matches("outside the worktree").count(), 3);
}

#[test]
fn giving_up_lands_nothing_whatever_the_agent_says_next() {
    let lines = tool_call("give_up", json!({"reason": "Split it in two"}));
    let replay = Replay::new("claude", "", &[ending_with(&lands("claude"), &lines)]);
    let report = replay.run();
    assert!(
        report["tasks"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("Split it in two"),
        "{report}"
    );
    assert!(!replay.checkout().join("a.txt").exists());
}

#[test]
fn an_agent_holds_the_thread_and_its_proposal_lands() {
    let reply = stream("claude-fix")
        .lines()
        .filter(|line| {
            !line.contains("can_use_tool") && !line.contains("behavior") && !line.starts_with('$')
        })
        .collect::<Vec<_>>()
        .join("\n")
        + "\n";
    let proposing = ending_with(
        &reply,
        &tool_call("propose_tasks", PROPOSAL.parse().unwrap()),
    );
    let replay = Replay::new(
        "claude",
        "[profile.hand]\ncommand = 'echo b >a.txt'",
        &[proposing, reply],
    );
    replay.give("worker", "hand");
    let report = replay.ask("Put the letter b in a.txt");
    replay.assert_landed(&report);
    let [first, woken] = &replay.heard()[..] else {
        panic!("{:?}", replay.heard())
    };
    assert!(
        first.contains("--tools Read,Grep,Glob ") && first.contains("You coordinate"),
        "{first}"
    );
    assert!(
        woken.contains("--resume") && woken.contains("landed"),
        "{woken}"
    );
}

#[test]
fn with_the_sandbox_off_codex_still_gets_no_folder_that_holds_the_checkout() {
    let replay = Replay::new("codex", "", &[lands("codex")]);
    replay.configure(&format!(
        "agent = 'codex'\n[sandbox]\nmode = 'off'\nwritable = [{:?}]",
        replay.base.root
    ));
    replay.assert_landed(&replay.run());
    let heard = replay.heard().concat();
    let start: Value = serde_json::from_str(
        heard
            .lines()
            .find(|line| line.contains("thread/start"))
            .unwrap(),
    )
    .unwrap();
    let roots = start["params"]["config"]["sandbox_workspace_write.writable_roots"]
        .as_array()
        .unwrap();
    assert!(roots.contains(&json!(replay.base.notes)), "{roots:?}");
    assert!(
        !roots
            .iter()
            .any(|root| replay.checkout().starts_with(root.as_str().unwrap())),
        "{roots:?}"
    );
}

#[test]
fn a_missing_agent_is_named() {
    let project = Project::new();
    project.configure("acp = ['no-such-agent']");
    assert_reason(&project.run(), "failed", "no-such-agent is not on PATH");
}

#[test]
fn doctor_says_when_an_agent_is_too_old() {
    let replay = Replay::new("codex", "", &["< codex-cli 0.98.0\n".into()]);
    replay
        .base
        .fanout(&["doctor"])
        .exits(1)
        .says("0.98.0 is older than 0.177.0")
        .says("Upgrade codex.");
}
