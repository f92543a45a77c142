//! A refused host is a question for a person, and costs no fix round.

use serde_json::Value;

use super::{STRICT, Server, can_be_strict, fetch, project};
use crate::support::model_server::{Reply, Request};
use crate::support::project::{Project, Ran, adds, checked, task};
use crate::support::scene::{CHAT, Scene, TASK, shell, steps};

const HOST: &str = "wanted.test";

fn behind_proxy(config: &str) -> (Project, Server) {
    let (mut project, proxy) = (project(), Server::start());
    project.env.extend(proxy.as_proxy());
    project.user_config(config);
    (project, proxy)
}

fn scene(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Scene {
    let variables = Server::start().as_proxy().into_iter();
    let scene = Scene::worker(CHAT, script).settings(STRICT);
    variables.fold(scene, |scene, (name, value)| scene.env(&name, &value))
}

fn fetches(id: &str) -> String {
    task(id, id, &format!("{} > {id}", fetch(HOST)))
}

/// The one request, which is of task `a` for the host.
#[track_caller]
fn asked(ran: &Ran) -> Value {
    let request = ran.json()["requests"][0].take();
    let text = request["text"].as_str().unwrap_or_default();
    let is_for_host =
        request["kind"] == "host" && text.starts_with("The sandbox refused it wanted.test. ");
    assert!(is_for_host && request["task"] == "a", "{ran}");
    request
}

fn answer(project: &Project, args: &[&str]) -> Ran {
    project.fanout(args).ok();
    project.fanout(&["wait"]);
    project.status()
}

#[test]
fn once_allows_the_host_for_that_task_alone_and_the_batch_stays_strict_without_its_flag() {
    if !can_be_strict() {
        return;
    }
    let (project, proxy) = behind_proxy("");
    let second = format!("{}after = 'a'\n", fetches("b"));
    let plan = project.plan(&checked("true", &[fetches("a"), second]));
    let ran = project.fanout(&["run", plan, "--yes", "--json", "--sandbox", "strict"]);
    assert_eq!(
        asked(&ran)["choices"],
        serde_json::json!(["once", "always"])
    );
    assert!(proxy.requests().is_empty());
    let log = project.fanout(&["show", "a", "--log"]);
    log.says("The sandbox refused a connection to wanted.test.");
    project.wait_for_no_engine();

    let status = answer(&project, &["approve", "a"]);
    assert_eq!(status.states(), "a landed, b needs_you");
    assert_eq!(project.read("a"), "served\n");

    let status = answer(&project, &["reject", "b"]);
    assert!(
        status.reason("b").contains("wanted.test, and you said no"),
        "{status}"
    );
    assert_eq!(proxy.requests().len(), 1);
}

#[test]
fn always_adds_it_to_the_users_config_and_frees_every_task_that_waits_for_it() {
    if !can_be_strict() {
        return;
    }
    let (project, _proxy) = behind_proxy(&format!("# Mine.\n{STRICT}"));
    let ran = project.run(&checked("true", &[fetches("a"), fetches("b")]));
    assert_eq!(ran.states(), "a needs_you, b needs_you");
    let status = answer(&project, &["approve", "a", "--choice", "always"]);
    assert_eq!(status.states(), "a landed, b landed");
    assert_eq!(
        project.read(project.home.join(".config/fanout/config.toml")),
        format!("# Mine.\n{STRICT}allow_hosts = [\"wanted.test\"]\n")
    );
    project.run(&checked("true", &[fetches("c")])).ok();
}

#[test]
fn a_refusal_in_setup_a_check_or_a_hook_costs_no_fix_round() {
    if !can_be_strict() {
        return;
    }
    for place in ["setup", "verify", "hook"] {
        let mut scene = scene(steps([Reply::write("src/a", "ok")]));
        if place == "hook" {
            scene.script(".git/hooks/pre-commit", &fetch(HOST));
        } else {
            scene = scene.top(&format!("{place} = '{}'", fetch(HOST)));
        }
        asked(&scene.run(TASK));
        let status = answer(&scene, &["approve", "a", "--choice", "once"]);
        status.expect(&["landed"]);
        assert_eq!(scene.server.requests().len(), 2, "{place}");
    }
}

#[test]
fn a_host_that_was_allowed_for_a_tasks_setup_serves_a_try_of_it_too() {
    if !can_be_strict() {
        return;
    }
    let (project, _proxy) = behind_proxy(&format!("setup = '{}'\n{STRICT}", fetch(HOST)));
    asked(&project.run(&checked("false", &[adds("a")])));
    let status = answer(&project, &["approve", "a", "--choice", "once"]);
    assert_eq!(status.states(), "a failed");
    project.fanout(&["clean"]).ok();
    project.fanout(&["try", "a", "--", "cat", "a.txt"]).ok();
}

#[test]
fn a_no_to_a_checks_host_fails_the_task_with_no_model_call_and_a_retry_asks_again() {
    if !can_be_strict() {
        return;
    }
    let scene = scene(steps([Reply::write("src/a", "ok")]));
    asked(&scene.run(&TASK.replace("grep -q ok src/a", &fetch(HOST))));
    answer(&scene, &["reject", "a"]).expect(&["failed"]);
    asked(&scene.fanout(&["retry", "a", "--checks", "--json"]));
    assert_eq!(scene.server.requests().len(), 2);
    assert_eq!(scene.saved("src/a"), ["ok"]);
}

#[test]
fn a_worker_is_told_of_the_refusal_and_goes_on_with_either_answer() {
    if !can_be_strict() {
        return;
    }
    for (verb, told, content) in [
        ("approve", "has allowed wanted.test", "ok served\n"),
        ("reject", "does not allow wanted.test", "ok \n"),
    ] {
        let scene = scene(steps([
            shell(&fetch(HOST)),
            Reply::call("give_up", serde_json::json!({"reason": "No network"})),
            shell(&format!(
                "mkdir src; echo ok \"$({})\" > src/a",
                fetch(HOST)
            )),
        ]));
        let request = asked(&scene.run(TASK));
        assert!(request["text"].as_str().unwrap().ends_with("No network"));
        assert!(
            scene.server.requests()[1]
                .last()
                .contains("Only a person can allow it")
        );

        answer(&scene, &[verb, "a"]).expect(&["landed"]);
        assert!(scene.server.requests()[2].mentions(told));
        assert_eq!(scene.read("src/a"), content);
    }
}

#[test]
fn a_task_that_succeeds_without_the_host_lands_with_a_warning() {
    if !can_be_strict() {
        return;
    }
    let (project, _proxy) = behind_proxy(STRICT);
    let check = format!("{} || true", fetch(HOST));
    let ran = project.run(&checked(&check, &[adds("a")])).ok();
    ran.says("a: It did without wanted.test, which the sandbox refused.");
}
