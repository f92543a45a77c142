//! Recorded streams in which a field is renamed or has another type, as after an agent's upgrade.

use serde_json::Value;

use super::recorded::{Replay, lands};

/// The usage and the log of a first turn, with each of these texts replaced in its stream.
fn run_with(agent: &str, changes: &[(&str, &str)]) -> (Value, String) {
    let mut stream = lands(agent);
    for (old, new) in changes {
        assert!(stream.contains(old), "{agent} never says {old}");
        stream = stream.replace(old, new);
    }
    let replay = Replay::new(agent, "billing = 'api'", &[stream]);
    let report = replay.run();
    replay.assert_landed(&report);
    (report["usage"].clone(), replay.log())
}

#[test]
fn a_missing_count_with_no_cost_is_an_unknown_price_and_never_a_free_call() {
    let claude_costs = [("total_cost_usd", "dollars"), ("costUSD", "dollars")];
    let claude_output = [("output_tokens", "out"), ("outputTokens", "out")];
    let claude_all = [("_tokens\"", "_units\""), ("Tokens\"", "Units\"")];
    for (agent, changes) in [
        ("claude", [claude_output, claude_costs].concat()),
        ("claude", [claude_all, claude_costs].concat()),
        ("codex", vec![("outputTokens", "out")]),
        ("codex", vec![("Tokens\"", "Units\"")]),
        ("codex", vec![("tokenUsage/updated", "usage/updated")]),
        ("opencode", vec![("inputTokens", "in"), ("amount", "sum")]),
        ("opencode", vec![("Tokens\"", "Units\""), ("amount", "sum")]),
        (
            "gemini",
            vec![("Tokens\"", "Units\""), ("\"used\"", "\"fill\"")],
        ),
    ] {
        let (usage, _) = run_with(agent, &changes);
        assert!(
            usage["cost_usd"].is_null() && usage["incomplete"] == true,
            "{agent} with {changes:?}: {usage}"
        );
    }
}

#[test]
fn an_agents_tokens_at_an_unknown_price_count_at_the_ceiling() {
    for (agent, model) in [("codex", "gpt-"), ("gemini", "gemini-")] {
        let run = |budget: &str| {
            let settings =
                format!("model = 'unlisted'\nbilling = 'api'\n[budget]\ntask_usd = {budget}");
            let stream = lands(agent).replace(model, "unlisted-");
            let replay = Replay::new(agent, &settings, &[stream]);
            replay.run()
        };
        let report = run("0.001");
        super::assert_reason(&report, "needs_you", "price is unknown");
        assert!(report["usage"]["cost_usd"].is_null(), "{report}");
        assert_eq!(run("5")["tasks"][0]["state"], "landed");
    }
}

#[test]
fn a_missing_count_leaves_the_cost_that_the_agent_gave_or_an_estimate() {
    let counts = ("Tokens\"", "Units\"");
    for (agent, changes) in [
        ("claude", vec![counts, ("_tokens\"", "_units\"")]),
        ("opencode", vec![counts, ("\"used\"", "\"fill\"")]),
    ] {
        let (usage, _) = run_with(agent, &changes);
        assert_eq!(usage["cost_usd"], run_with(agent, &[]).0["cost_usd"]);
        assert!(usage["cost_usd"].as_f64() > Some(0.0), "{agent}: {usage}");
        assert_eq!(usage["incomplete"], true, "{agent}");
    }

    let (usage, _) = run_with("gemini", &[counts]);
    assert!(
        usage["estimated"] == true && usage["input"] == 5250,
        "{usage}"
    );
}

#[test]
fn an_odd_field_loses_neither_text_nor_usage() {
    let claude = vec![
        (r#""index":0"#, r#""index":{}"#),
        (r#""contextWindow":1000000"#, r#""contextWindow":"1M""#),
        (r#""is_error":false"#, r#""is_error":null,"errors":7"#),
        (
            r#""cache_creation_input_tokens":0"#,
            r#""cache_creation_input_tokens":[]"#,
        ),
    ];
    let codex = vec![
        (r#""itemId":"#, r#""itemId":7,"was":"#),
        (
            r#""modelContextWindow":258400"#,
            r#""modelContextWindow":"large""#,
        ),
        (
            r#""status":"completed""#,
            r#""status":"completed","error":false"#,
        ),
    ];
    let opencode = vec![
        (r#""messageId":"#, r#""messageId":7,"was":"#),
        (r#""size":200000"#, r#""size":null"#),
        (r#""_meta":{}"#, r#""_meta":"none""#),
    ];
    for (agent, changes) in [("claude", claude), ("codex", codex), ("opencode", opencode)] {
        let (usage, log) = run_with(agent, &changes);
        assert_eq!(usage, run_with(agent, &[]).0, "{agent}");
        assert!(log.contains("Starting."), "{log}");
    }
}
