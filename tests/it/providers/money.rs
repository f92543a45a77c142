//! A dollar budget binds calls whose price is unknown.

use super::{unpriced, writes_two_files};
use crate::support::model_server::{APIS, Bill, Reply};
use crate::support::scene::{CHAT, Scene, TASK, read};

/// $0.115 at the ceiling.
const CALL: Bill = Bill {
    input: 2000,
    cache_read: 0,
    cache_write: 0,
    output: 1000,
};

fn endless_reader(roles: &[&str], settings: &str) -> Scene {
    let scene = Scene::new(CHAT, roles, |request| {
        read(&request.step.to_string()).billing(CALL)
    });
    let config = unpriced(&scene.server, CHAT, roles);
    scene.user_config(&format!("{config}max_output = 1000\n{settings}"));
    scene
}

#[track_caller]
fn assert_held_to_a_dollar(calls: usize) {
    assert!((6..=8).contains(&calls), "{calls} calls at $0.115");
}

#[test]
fn an_unknown_price_counts_at_the_ceiling_and_is_shown_as_unknown() {
    let scene = endless_reader(&["worker"], "");
    let ceiling = "$20.00 a million tokens in and $75.00 out";
    scene.fanout(&["preview", scene.plan(TASK)]).says(ceiling);

    let report = scene
        .fanout(&["run", scene.plan(TASK), "--yes", "--json", "--budget", "1"])
        .expect(&["needs_you"])
        .says("batch budget of $1.00")
        .says(ceiling);
    assert!(report.json()["usage"]["cost_usd"].is_null());
    assert_held_to_a_dollar(scene.server.requests().len());

    scene.wait_for_no_engine();
    scene.resume().expect(&["needs_you"]);
    assert_held_to_a_dollar(scene.server.requests().len());
}

#[test]
fn the_ceiling_holds_the_coordinator_and_a_reviewer() {
    let scene = endless_reader(&["coordinator"], "[budget]\nday_usd = 1");
    scene.ask("Look around").says("day's budget");
    assert_held_to_a_dollar(scene.server.requests().len());

    let scene = endless_reader(&["reviewer"], "[budget]\ntask_usd = 1");
    scene
        .run(&format!("{TASK}run = 'mkdir src; echo ok > src/a'"))
        .expect(&["needs_you"])
        .says("task budget of $1.00");
    assert_held_to_a_dollar(scene.server.requests().len());
}

#[test]
fn a_price_of_nothing_is_free_in_the_users_config_and_not_in_the_repositorys() {
    let free = "price = { input = 0, output = 0 }\n";
    let budget = "[budget]\nbatch_usd = 0.01";
    let scene = Scene::worker(CHAT, writes_two_files);
    let config = unpriced(&scene.server, CHAT, &["worker"]);
    scene.user_config(&format!("{config}{free}{budget}"));
    let report = scene.run(TASK).expect(&["landed"]);
    assert_eq!(report.json()["usage"]["cost_usd"], 0.0);

    let scene = endless_reader(&["worker"], "[budget]\nbatch_usd = 1")
        .file("fanout.toml", &format!("[profile.worker]\n{free}"));
    scene.run(TASK).expect(&["needs_you"]).says("own config");
    assert_held_to_a_dollar(scene.server.requests().len());
}

#[test]
fn a_reported_cost_takes_the_ceilings_place_in_every_api() {
    for api in APIS {
        let scene = Scene::worker(api, |request| {
            let reply = match request.step {
                0 => Reply::write("src/a", "ok"),
                1..12 => read(&request.step.to_string()),
                _ => Reply::text("Done"),
            };
            reply.billing(CALL).costing(0.001)
        });
        let config = unpriced(&scene.server, api, &["worker"]);
        scene.user_config(&format!(
            "{config}max_output = 1000\n[budget]\nbatch_usd = 1"
        ));
        let report = scene.run(TASK).expect(&["landed"]);
        assert_eq!(report.json()["usage"]["cost_usd"], 0.013, "{api}");
    }
}
