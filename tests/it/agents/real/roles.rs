//! An agent in the roles that only read, and as all that a user has.

use serde_json::json;

use super::{connect, install, main_calls, own, own_tool, shell, start, write};
use crate::agents::{PROPOSAL, Project, assert_reason};
use crate::support::model_server::{ModelServer, Reply, Request};

pub fn it_coordinates_from_request_to_slice_and_changes_nothing_itself(agent: &str) {
    let (project, _server) = start(agent, "", |request| {
        match (own_tool(request, "propose_tasks"), request.results.len()) {
            (Some(_), 0) => write(request, "by-coordinator.txt", "no"),
            (Some(_), 1) => shell(request, "echo no >by-coordinator.txt"),
            (Some(tool), 2) => Reply::call(&tool, PROPOSAL.parse().unwrap()),
            (Some(_), _) if request.mentions("Landing notes:") => Reply::text("The letter is in."),
            (None, 0) if own_tool(request, "give_up").is_some() => write(request, "a.txt", "b"),
            _ => Reply::text("Done."),
        }
    });
    let report = project.ask("Put the letter b in a.txt");
    project.assert_landed(&report);
    assert!(
        report["answer"]
            .as_str()
            .unwrap()
            .contains("The letter is in."),
        "{report}"
    );
    assert!(!project.checkout().join("by-coordinator.txt").exists());
}

pub fn it_explores_and_ticks(agent: &str) {
    let (project, _server) = start(agent, "", |request| match request.results.len() {
        0 => own(request, "tick", json!({"item": "docs"})),
        _ => Reply::text("Nothing in docs."),
    });
    project.plan(
        "[[task]]\nid = 'letter'\nkind = 'explore'\ngoal = 'Find letters'\nitems = ['docs', 'src']",
    );
    let report = project.run();
    assert_eq!(report["tasks"][0]["state"], "answered", "{report}");
    let shown = project.ok(&["show", "letter", "--full"]);
    assert!(
        shown.contains("Nothing in docs.") && shown.contains("Not ticked: src."),
        "{shown}"
    );
}

pub fn doctor_has_it_call_a_tool(agent: &str) {
    let (project, _server) = start(agent, "", |request| match own_tool(request, "ping") {
        Some(tool) if request.results.is_empty() => Reply::call(&tool, json!({"word": "hello"})),
        _ => Reply::text("Done."),
    });
    let doctor = project.base.fanout(&["doctor", "--models"]);
    doctor.ok().says("it called the tool");
}

pub fn it_rules_on_a_division_and_reviews(agent: &str) {
    let task = |id| json!({"id": id, "goal": "Write the letter", "write": ["a.txt"], "done": ["a.txt holds b"]});
    let worker =
        "[profile.hand]\ncommand = 'echo b >a.txt; grep -q second.line || echo unreviewed >>a.txt'";
    let (project, server) = start(agent, worker, move |request| {
        match own_tool(request, "propose_tasks") {
            Some(tool) if request.results.is_empty() => {
                Reply::call(&tool, json!({"tasks": [task("one"), task("two")]}))
            }
            Some(_) => Reply::text("Proposed."),
            None if request.mentions("+unreviewed") => {
                Reply::text("Leave out the second line.\nVERDICT: request changes")
            }
            None if request.mentions("+b") => Reply::text("VERDICT: approve"),
            None => Reply::text(
                json!({"verdict": "merge", "reason": "One file", "tasks": [task("letter")]})
                    .to_string(),
            ),
        }
    });

    [
        ("worker", "hand"),
        ("mastermind", "agent"),
        ("reviewer", "agent"),
    ]
    .iter()
    .for_each(|(role, to)| project.give(role, to));
    assert_reason(
        &project.ask("Put the letter b in a.txt"),
        "needs_you",
        "Leave out the second line.",
    );
    project.ok(&[
        "approve",
        &project.base.status().request("review"),
        "--choice",
        "redo",
    ]);
    project.assert_landed(&project.wait());
    assert_eq!(
        main_calls(&server)
            .iter()
            .filter(|request| request.mentions("+b"))
            .count(),
        2
    );
}

pub fn init_and_doctor_find_it(agent: &str) {
    let mut project = Project::new();
    install(&mut project, agent);
    project
        .base
        .fanout(&["init"])
        .ok()
        .says(&format!("The coordinator is strong: the agent {agent}"));
    let installed = project.base.sh(&format!("{agent} --version")).ok().stdout;
    let mut words = installed.split_whitespace();
    let version = words.find(|word| word.starts_with(char::is_numeric));
    let billing = match agent {
        "claude" | "codex" => "on its own login, confined by",
        _ => "paid by the call (",
    };
    let found = format!("{}, {billing}", version.unwrap());
    project.base.fanout(&["doctor"]).ok().says(&found);
}

/// Gives it a login that is no API key.
pub fn subscribe(project: &mut Project, agent: &str, server: &ModelServer) {
    if agent == "claude" {
        project.set("CLAUDE_CODE_OAUTH_TOKEN", "subscription");
    } else {
        let provider = format!(
            r#"{{ name = "s", base_url = "{}", requires_openai_auth = true }}"#,
            server.url()
        );
        // A token whose claims are `{}`.
        let tokens = json!({"id_token": "e30.e30.e30", "access_token": "subscription", "refresh_token": "none"});
        let login = json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2999-01-01T00:00:00Z"});
        project.write_home(".codex/auth.json", &login.to_string());
        let config = project.base.read(project.home().join(".codex/config.toml"));
        let rest: Vec<_> = config
            .lines()
            .filter(|line| !line.starts_with("model_providers"))
            .collect();
        project.write_home(
            ".codex/config.toml",
            &format!(
                "model = 'gpt-5.5'\nmodel_providers.s = {provider}\n{}",
                rest.join("\n")
            ),
        );
    }
}

pub fn its_subscription_is_enough_with_no_config(agent: &str) {
    let script =
        |request: &Request| match (own_tool(request, "propose_tasks"), request.results.len()) {
            (Some(tool), 0) => Reply::call(
                &tool,
                PROPOSAL
                    .replace("done", "verify")
                    .replace("a.txt holds b", "grep -qx b a.txt")
                    .parse()
                    .unwrap(),
            ),
            (None, 0) => write(request, "a.txt", "b"),
            _ => Reply::text("Done."),
        };
    // Without a key it is the default, and with one it is asked for.
    for has_key in [false, true] {
        let mut project = Project::new();
        let (_, server) = connect(&mut project, agent, script);
        subscribe(&mut project, agent, &server);
        if has_key {
            project.configure(&format!(
                "agent = '{agent}'\nbilling = 'subscription'\n[budget]\nday_usd = 0"
            ));
        } else {
            project
                .base
                .env
                .retain(|name, _| !name.ends_with("_API_KEY"));
        }
        let report = project.ask("Put the letter b in a.txt");
        project.assert_landed(&report);
        assert!(
            report["usage"]["list_price_usd"].as_f64() > Some(0.0),
            "{report}"
        );
        for request in server.requests() {
            assert_eq!(
                (request.header("authorization"), request.header("x-api-key")),
                (Some("Bearer subscription"), None)
            );
        }
    }
}
