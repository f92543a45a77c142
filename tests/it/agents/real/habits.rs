//! What only some of the agents do.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{main_calls, shell, start, write};
use crate::agents::{Project, assert_reason};
use crate::support::model_server::{ModelServer, Reply, Request};

fn writes_b(request: &Request) -> Reply {
    match request.results.len() {
        0 => write(request, "a.txt", "b"),
        _ => Reply::text("Done."),
    }
}

fn change_codex_config(project: &Project, old: &str, new: &str) {
    let config = project.base.read(project.home().join(".codex/config.toml"));
    assert!(config.contains(old), "{config}");
    project.write_home(".codex/config.toml", &config.replace(old, new));
}

/// Only the agent knows of a key that it has stored as its login.
pub fn a_stored_key_is_held_to_dollars(agent: &str) {
    let (mut project, server) = start(agent, "", writes_b);
    project
        .base
        .env
        .retain(|name, _| !name.ends_with("_API_KEY"));
    project.write_home(".claude.json", r#"{"primaryApiKey": "stored"}"#);
    if agent == "codex" {
        project.write_home(".codex/auth.json", r#"{"OPENAI_API_KEY": "stored"}"#);
        change_codex_config(
            &project,
            r#"env_key = "OPENAI_API_KEY""#,
            "requires_openai_auth = true",
        );
    }
    let model = if agent == "codex" {
        "gpt-5.5"
    } else {
        "claude-sonnet-4-5"
    };
    project.configure(&format!(
        "agent = '{agent}'\nmodel = '{model}'\nbilling = 'subscription'\n[budget]\ntask_usd = 0.001"
    ));
    assert_reason(&project.run(), "needs_you", "was passed by $");
    assert!(project.log().contains("is paid by the call") && main_calls(&server).len() <= 2);
}

pub fn a_rule_to_ask_holds_within_a_compound_command(agent: &str) {
    const ASKED: [&str; 3] = [
        "mkdir -p sub && touch one",
        "echo x | touch two",
        "echo $(touch three)",
    ];
    let (project, server) = start(agent, "", |request| match request.results.len() {
        n @ 0..3 => shell(request, ASKED[n]),
        3 => shell(request, "mkdir -p sub && sh -c 'echo b' | tee a.txt; ls"),
        _ => Reply::text("Done."),
    });
    let rules = r#"{"permissions": {"ask": ["Bash(touch:*)"]}}"#;
    project.write_home(".claude/settings.json", rules);
    project.detach();
    for asked in ASKED {
        let request = || project.status()["requests"][0].clone();
        let is_asked = || {
            request()["text"]
                .as_str()
                .is_some_and(|it| it.contains(asked))
        };
        project.until(asked, is_asked);
        project.ok(&["reject", request()["id"].as_str().unwrap()]);
    }
    project.assert_landed(&project.wait());
    let results = main_calls(&server).pop().unwrap().results;
    assert!(
        results[..3].iter().all(|it| it.contains("declined")),
        "{results:?}"
    );
}

/// Answers each upgrade with 403, and passes all else on to the server.
fn refuse_websockets(mut client: TcpStream, server: &str) -> std::io::Result<u64> {
    let mut start = [0; 4096];
    let read = client.read(&mut start)?;
    if start.starts_with(b"GET") {
        client.write_all(
            b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
        )?;
        return Ok(0);
    }
    let mut server = TcpStream::connect(server)?;
    server.write_all(&start[..read])?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    let copied = std::io::copy(&mut server, &mut client);
    client.shutdown(std::net::Shutdown::Both).and(copied)
}

pub fn it_falls_back_when_a_proxy_refuses_websockets(agent: &str) {
    let (project, server) = start(agent, "", writes_b);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.url().replace("http://", "").replace("/v1", "");
    change_codex_config(&project, &address, &proxy.local_addr().unwrap().to_string());
    change_codex_config(
        &project,
        "wire_api",
        "supports_websockets = true, stream_max_retries = 4, wire_api",
    );
    std::thread::spawn(move || {
        for client in proxy.incoming().flatten() {
            let address = address.clone();
            std::thread::spawn(move || refuse_websockets(client, &address));
        }
    });
    project.assert_landed(&project.run());
    assert!(!project.log().contains("trying again"), "{}", project.log());
}

pub fn a_question_that_it_would_not_wait_for_reaches_a_person(agent: &str) {
    let (project, usual) = start(agent, "", writes_b);
    // Only its newer models have the tool, and they are told of tools within the input.
    let server = ModelServer::start(|request| {
        if !request.results.is_empty() {
            return Reply::text("I went with a guess.");
        }
        let questions = json!([{"title": "Which letter?", "options": ["first", "second"]}]);
        Reply::call("request_user_input_async", json!({"questions": questions}))
    });
    change_codex_config(&project, &usual.url(), &server.url());
    project.configure(&format!("agent = '{agent}'\nmodel = 'gpt-6.1-sol'"));
    let report = project.run();
    let asked = report["requests"][0]["text"].as_str().unwrap_or_default();
    assert!(
        asked.contains("Which letter?") && asked.contains("second"),
        "{report}"
    );

    project.ok(&["steer", "letter", "Take the second"]);
    project.resume();
    let last = server.requests().pop().unwrap();
    assert!(
        last.mentions("Take the second") && last.results.len() == 1,
        "{:?}",
        last.inputs
    );
}

pub fn four_start_together_in_a_new_home(agent: &str) {
    const NAMES: [&str; 4] = ["north", "south", "east", "west"];
    let (project, _server) = start(agent, "", |request| {
        let name = NAMES
            .iter()
            .find(|name| request.mentions(&format!("Sign {name}")));
        match request.results.len() {
            0 => write(request, &format!("{}.txt", name.unwrap()), "signed"),
            _ => Reply::text("Done."),
        }
    });
    let task =
        |name| format!("[[task]]\nid = '{name}'\ngoal = 'Sign {name}'\nwrite = '{name}.txt'\n");
    project.plan(&NAMES.map(task).concat());
    project.start(&["--workers", "4"]).ok();
    assert_eq!(project.base.slices("main").len(), 4);
}
