//! The servers under `[mcp]`, as real processes and on loopback.

use serde_json::json;

use super::coordinated;
use crate::support::model_server::Reply;
use crate::support::project::{Running, wait_until};
use crate::support::scene::{CHAT, Scene, TASK, steps};

const SERVER: &str = include_str!("mcp_server.py");

fn with_server(scene: Scene) -> Scene {
    scene.program(
        "docs-server",
        &format!("exec python3 - \"$@\" 3<&0 <<'END'\n{SERVER}\nEND"),
    )
}

fn call(tool: &str) -> Reply {
    Reply::call(tool, json!({"word": "fan"}))
}

#[test]
fn a_worker_calls_a_server_that_is_confined_and_gone_after_its_turn() {
    let replies = [
        call("docs__look_up"),
        call("docs__fail"),
        call("docs__escape"),
        Reply::write("src/a", "ok"),
    ];
    let scene = with_server(Scene::worker(CHAT, steps(replies)))
        .settings("[mcp.docs]\ncommand = ['docs-server']");
    let checkout = scene.path.display().to_string();
    let scene = scene
        .env("CHECKOUT", &checkout)
        .env("OPENAI_API_KEY", "a-provider-key");
    scene.run(TASK).expect(&["landed"]);

    let request = scene.server.requests().pop().unwrap();
    let theirs: Vec<_> = request
        .tools
        .iter()
        .filter(|tool| tool.contains("__"))
        .collect();
    assert_eq!(theirs.len(), 6, "{theirs:?}");
    let is_plain = |name: &&String| {
        name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    assert!(theirs.iter().all(is_plain), "{theirs:?}");
    assert_eq!(
        request.results[..2],
        ["fan: a definition, with key None", "Error: It went wrong"]
    );
    if scene.path.join("escaped").exists() {
        scene.fanout(&["doctor"]).says("sandbox is not in force");
    }
    scene.sh("kill -0 $(cat $NOTES/starts)").exits(1);
}

#[test]
fn a_server_that_dies_or_hangs_in_a_call_costs_that_call_alone() {
    let replies = [
        call("docs__die"),
        call("docs__look_up"),
        call("docs__hang"),
        Reply::write("src/a", "ok"),
    ];
    let config = "[mcp.docs]\ncommand = ['docs-server']\ntimeout_secs = 8";
    let scene = with_server(Scene::worker(CHAT, steps(replies))).settings(config);
    scene.run(TASK).expect(&["landed"]);
    let results = scene.server.requests().pop().unwrap().results;
    assert!(
        results[0].contains("docs has stopped. It said: \"out of luck\""),
        "{results:?}"
    );
    assert!(results[1].starts_with("fan: a definition"), "{results:?}");
    assert!(
        results[2].contains("docs gave no answer in 8 s"),
        "{results:?}"
    );
    assert_eq!(scene.noted("starts").len(), 2);
}

#[test]
fn a_server_that_does_not_start_is_named_and_the_task_lands_without_it() {
    let config = "[mcp.absent]\ncommand = ['no-such-server']\n[mcp.mute]\ncommand = ['sleep', '600']\ntimeout_secs = 1";
    let scene = Scene::worker(CHAT, steps([Reply::write("src/a", "ok")])).settings(config);
    let ran = scene.run(TASK).expect(&["landed"]);
    ran.says("The MCP server absent did not start")
        .says("could not start no-such-server")
        .says("The MCP server mute gave no answer in 1 s");
}

#[test]
fn the_repositorys_server_runs_for_the_coordinator_only_once_it_is_trusted() {
    let scene = with_server(coordinated(
        CHAT,
        vec![Reply::text("Not yet"), call("docs__look_up")],
    ))
    .file(
        "fanout.toml",
        "[mcp.docs]\ncommand = ['docs-server', 'a b']\n",
    );
    scene
        .fanout(&["ask", "Look"])
        .ok()
        .says("start once a card has trusted its commands: docs");
    scene
        .fanout(&["preview", scene.plan(TASK)])
        .ok()
        .says("docs-server 'a b'");
    assert!(scene.noted("starts").is_empty());
    scene.ask("Look").ok();
    assert!(
        scene
            .server
            .requests()
            .pop()
            .unwrap()
            .last()
            .starts_with("fan: a definition")
    );
}

#[test]
fn a_server_at_an_address_gets_its_headers() {
    let scene =
        with_server(coordinated(CHAT, vec![call("web__look_up")])).env("DOCS_AUTH", "Bearer abc");
    let server = Running::start(scene.command(
        scene.root.join("bin/docs-server").to_str().unwrap(),
        &["--http"],
    ));
    wait_until("its port", || !scene.noted("port").is_empty());
    let url = format!("http://127.0.0.1:{}/mcp", scene.noted("port")[0]);
    let scene = scene.settings(&format!(
        "[mcp.web]\nurl = '{url}'\nheader_env = {{ Authorization = 'DOCS_AUTH' }}"
    ));
    let ran = scene.ask("Look");
    server.signal(libc::SIGTERM);
    server.wait();
    ran.ok();
    assert_eq!(
        scene.server.requests()[1].last(),
        "fan: a definition, with key Bearer abc"
    );
}

#[test]
fn a_table_that_names_no_server_is_refused_at_its_line() {
    let scene = coordinated(CHAT, vec![]);
    for (table, cause) in [
        ("[mcp.docs]\n", "fanout.toml:1"),
        (
            "[mcp.docs]\ncommand = ['a']\nurl = 'http://127.0.0.1/'\n",
            "needs one of `command` and `url`",
        ),
        (
            "[mcp.docs]\nurl = 'ftp://127.0.0.1/'\n",
            "has no http or https address",
        ),
        ("[mcp.'my docs']\ncommand = ['a']\n", "letters, digits"),
        ("[mcp.docs]\ncommand = []\n", "fanout.toml:2"),
    ] {
        scene.write("fanout.toml", table);
        scene.fanout(&["ask", "Look"]).exits(2).says(cause);
    }
}
