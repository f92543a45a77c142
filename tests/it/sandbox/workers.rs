//! The level holds for all that runs: setup, workers and their tools, MCP servers, hooks, checks and the coordinator.

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{Machine, REACH, STRICT, Server, can_be_strict, reach};
use crate::support::kernel::has_namespaces;
use crate::support::model_server::Reply;
use crate::support::scene::{CHAT, Scene, TASK, read, shell, steps};

/// Notes its name with what it can read of the store.
fn looks(name: &str) -> String {
    format!("echo {name}: $(cat ~/.netrc) $FORGE_TOKEN >> $NOTES/seen")
}

#[test]
fn every_kind_of_command_is_held() {
    for machine in Machine::all() {
        for (level, seen) in [("writes", " made-up made-up"), ("strict", "")] {
            let scene = Scene::worker(
                CHAT,
                steps([shell(&looks("worker")), Reply::write("src/a", "ok")]),
            )
            .top(&format!(
                "setup = '{}'\nverify = '{}'",
                looks("setup"),
                looks("check")
            ))
            .settings(&format!(
                "[mcp.docs]\ncommand = ['sh', '-c', '{}']",
                looks("server")
            ))
            .env("FORGE_TOKEN", "made-up");
            scene.script(".git/hooks/pre-commit", &looks("hook"));
            scene.write(scene.home.join(".netrc"), "made-up");
            machine
                .fanout(
                    &scene,
                    &["run", scene.plan(TASK), "--yes", "--sandbox", level],
                )
                .ok();

            let mut noted = scene.noted("seen");
            noted.sort();
            noted.dedup();
            let expected =
                ["check", "hook", "server", "setup", "worker"].map(|it| format!("{it}:{seen}"));
            assert_eq!(noted, expected, "{level} on {machine:?}");
        }
    }
}

#[test]
fn a_workers_command_reaches_the_server_that_an_earlier_one_has_started() {
    for machine in Machine::all() {
        let serve = "python3 -m http.server --bind 127.0.0.1 $FANOUT_PORT";
        let scene = Scene::worker(
            CHAT,
            steps([
                Reply::call("shell", json!({"command": serve, "background": true})),
                shell(
                    "mkdir src; until curl -fs http://localhost:$FANOUT_PORT/ok > src/a; do sleep 0.05; done",
                ),
            ]),
        );
        let scene = scene.file("ok", "ok").settings(STRICT);
        machine
            .fanout(&scene, &["run", scene.plan(TASK), "--yes"])
            .ok();
    }
}

#[test]
fn file_tools_read_nothing_hidden_in_the_checkout_or_through_a_link() {
    if !can_be_strict() {
        return;
    }
    let search = |path: &str| Reply::call("search", json!({"pattern": "made.up", "path": path}));
    let replies = [
        read("keys/a"),
        read("alias"),
        read("out"),
        search("keys"),
        search("."),
        read("open"),
    ];
    let scene =
        Scene::new(CHAT, &["coordinator"], steps(replies)).file("open", "made up, and open\n");
    scene.write("keys/a", "made-up\n");
    scene.write(scene.home.join(".netrc"), "made-up\n");
    scene.sh("ln -s keys/a alias && ln -s ~/.netrc out").ok();
    let hidden = scene.path.join("keys");
    let scene = scene.settings(&format!("{STRICT}hidden = {hidden:?}"));
    scene.ask("Look").ok();

    let results = scene.server.requests().pop().unwrap().results;
    assert!(
        results.iter().all(|it| !it.contains("made-up")),
        "{results:?}"
    );
    assert!(
        results[0].contains("is hidden by the sandbox"),
        "{results:?}"
    );
    assert!(
        results[4..].iter().all(|it| it.contains("and open")),
        "{results:?}"
    );
}

#[test]
fn an_mcp_server_at_an_address_needs_its_host_allowed() {
    if !can_be_strict() {
        return;
    }
    let server = Server::start();
    let table = format!("{STRICT}[mcp.web]\nurl = 'http://{}/mcp'", server.address);
    let scene = Scene::worker(CHAT, steps([Reply::write("src/a", "ok")])).settings(&table);
    scene
        .run(TASK)
        .ok()
        .says("which `sandbox.allow_hosts` lacks");
    assert!(server.requests().is_empty());
}

#[test]
fn the_throwaway_shell_reaches_no_unix_socket_at_either_level() {
    if !can_be_strict() || !has_namespaces() {
        return;
    }
    for settings in ["", STRICT] {
        let commands = [reach("unix", "~/agent"), reach("own-unix", "$TMPDIR/own")];
        let scene = Scene::new(
            CHAT,
            &["coordinator"],
            steps(commands.each_ref().map(|it| shell(it))),
        );
        let scene = scene.file("reach.py", REACH).settings(settings);
        let _agent = UnixListener::bind(scene.home.join("agent")).unwrap();
        scene.sh(&commands[0]).ok();
        scene.ask("Look").ok();
        let results = scene.server.requests().pop().unwrap().results;
        assert!(
            results[0].ends_with("[exit 1]") && results[1] == "[exit 0]",
            "{results:?}"
        );
    }
}

#[test]
fn a_repository_inside_an_agents_folder_is_not_hidden_with_it() {
    for machine in Machine::all() {
        let mut project = super::project();
        project
            .sh("mkdir ~/.codex && echo made-up > ~/.codex/auth.json && mv ../repo ~/.codex/")
            .ok();
        project.path = project.home.join(".codex/repo");
        let commands = [
            "git show HEAD",
            "cat ~/.codex/repo/reach.py",
            "grep made-up ~/.codex/auth.json",
        ];
        let (succeeded, log) = machine.tries(&project, "strict", &commands.map(String::from));
        assert_eq!(succeeded, [true, true, false], "{log}");
    }
}
