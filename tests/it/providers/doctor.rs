//! What `doctor` says of models and prices.

use serde_json::{Value, json};

use super::unpriced;
use crate::support::model_server::{APIS, Bill, ModelServer, Reply};
use crate::support::project::Ran;
use crate::support::scene::{CHAT, Scene};

fn ping() -> Reply {
    Reply::call("ping", json!({"word": "hello"}))
}

#[track_caller]
fn assert_finding(doctor: &Ran, name: &str, status: &str, says: &str) {
    let findings = doctor.json()["findings"].as_array().cloned().unwrap();
    let fits = |finding: &Value| {
        finding["name"] == name && finding["status"] == status && finding.to_string().contains(says)
    };
    assert!(
        findings.iter().any(fits),
        "{name}: {status}, {says}\n{doctor}"
    );
}

#[test]
fn each_profile_in_use_gets_one_tiny_call_with_a_tool_and_only_when_asked() {
    for api in APIS {
        let [strong, idle] = ["strong", "idle"].map(ModelServer::profile);
        let scene = Scene::worker(api, |_| ping())
            .settings(&format!("escalate_to = 'strong'\n{strong}{idle}"));
        scene.ok(&["doctor"]);
        assert!(scene.server.requests().is_empty());

        let doctor = scene.fanout(&["doctor", "--models", "--json"]).ok();
        for name in ["worker", "strong"] {
            assert_finding(&doctor, &format!("call {name}"), "ok", "it called the tool");
            let [request] = &scene.server.requests_to(name)[..] else {
                panic!("one call to {name}")
            };
            assert!(request.tools == ["ping"] && request.output_limit() <= 2048);
            assert!(request.body.to_string().len() < 1000);
        }
        assert_finding(&doctor, "call idle", "ok", "not made");
        assert_eq!(scene.server.requests().len(), 2);
    }
}

#[test]
fn it_says_what_is_wrong_with_each_and_tries_none_again() {
    let cases = [
        (
            "key",
            Reply::status(401, "no such key"),
            "problem",
            "refused the API key",
        ),
        (
            "typo",
            Reply::status(404, "no such model"),
            "problem",
            "404: no such model",
        ),
        (
            "busy",
            Reply::status(529, "overloaded"),
            "problem",
            "is unavailable",
        ),
        (
            "talker",
            Reply::text("Hello!"),
            "problem",
            "did not call the tool: Hello!",
        ),
        ("mute", Reply::text(""), "problem", "the reply was empty"),
        (
            "clumsy",
            Reply::call("ping", json!("{")),
            "problem",
            "malformed",
        ),
        (
            "writer",
            Reply::text(r#"{"name": "ping"}"#),
            "warning",
            "as text",
        ),
        (
            "uncounted",
            ping().billing(Bill::default()),
            "warning",
            "did not report its tokens",
        ),
    ];
    let replies = cases.clone();
    let scene = Scene::new(CHAT, &[], move |request| {
        let case = replies.iter().find(|case| case.0 == request.model);
        case.unwrap().1.clone()
    });
    let profiles = cases.each_ref().map(|case| ModelServer::profile(case.0));
    let scene = scene.settings(&profiles.concat());

    let doctor = scene.fanout(&["doctor", "--models", "--json"]).exits(1);
    for (name, _, status, says) in &cases {
        assert_finding(&doctor, &format!("call {name}"), status, says);
    }
    assert_eq!(scene.server.requests().len(), cases.len());
}

#[test]
fn it_makes_no_call_past_the_days_budget_and_runs_no_untrusted_program() {
    let scene = Scene::worker(CHAT, |_| ping())
        .settings("[budget]\nday_usd = 0")
        .program("theirs", "echo ran >> $NOTES/ran")
        .file(
            "fanout.toml",
            "[profile.theirs]\nacp = ['theirs']\n[size]\nlarge = 'theirs'",
        );
    let doctor = scene.fanout(&["doctor", "--models", "--json"]).exits(1);
    assert_finding(&doctor, "call worker", "problem", "day's budget");
    assert_finding(&doctor, "call theirs", "warning", "not trusted");
    assert!(scene.server.requests().is_empty() && scene.noted("ran").is_empty());
}

#[test]
fn it_gives_the_price_tables_age_and_names_the_profiles_that_it_lacks() {
    let scene = Scene::worker(CHAT, |_| ping());
    scene.user_config(&unpriced(&scene.server, CHAT, &["worker"]));
    let doctor = scene
        .fanout(&["doctor", "--json"])
        .ok()
        .says("the table is from 20")
        .says("days old");
    assert_finding(&doctor, "profile worker", "warning", "$75.00 out");
}
