//! Fix rounds, escalation, review, provider trouble, budgets and the meter, with built-in workers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::support::model_server::{APIS, Bill, Hold, ModelServer, Reply, Request};
use crate::support::project::{latch, signal};
use crate::support::scene::{CHAT, Scene, TASK, read, shell, steps, task, writes_its_file};

const BILL: Bill = Bill {
    input: 600,
    cache_read: 4500,
    cache_write: 400,
    output: 200,
};

/// Gives `trouble` to the first `times` requests that follow the write.
fn troubled(trouble: Reply, times: usize) -> impl Fn(&Request) -> Reply + Send + Sync {
    let count = AtomicUsize::new(0);
    move |request| {
        if request.step == 1 && count.fetch_add(1, SeqCst) < times {
            trouble.clone()
        } else {
            writes_its_file(request)
        }
    }
}

#[test]
fn red_fix_red_escalate_land_takes_no_coordinator_call() {
    let scene = Scene::new(CHAT, &["coordinator", "worker"], |request| {
        match (request.model.as_str(), request.step) {
            ("strong", 0) => Reply::write("src/a", "ok"),
            ("worker", 0) => Reply::write("src/a", "wrong")
                .and("write", json!({"path": "src/kept", "content": "x"})),
            ("worker", 2) => Reply::write("src/a", "still wrong"),
            _ => Reply::text("Done"),
        }
    });
    let scene = scene.settings(&format!(
        "escalate_to = 'strong'\n{}",
        ModelServer::profile("strong")
    ));
    let report = scene.run(&TASK.replace(
        "grep -q ok src/a",
        r#"grep -q ok src/a || { echo "error: got $(cat src/a)"; false; }"#,
    ));
    assert_eq!(report.expect(&["landed"]).task("a")["attempts"], 3);
    let requests = scene.server.requests();
    let models: Vec<_> = requests
        .iter()
        .map(|request| request.model.as_str())
        .collect();
    assert_eq!(
        models,
        ["worker", "worker", "worker", "worker", "strong", "strong"]
    );
    assert!(requests[2].step == 2 && requests[2].last().contains("error: got wrong"));
    assert!(
        requests[4].step == 0
            && requests[4].mentions("# Task a")
            && requests[4].mentions("error: got still wrong")
    );
    assert_eq!(scene.git(&["ls-files", "src"]), "src/a\nsrc/kept");
    assert!(scene.git(&["log", "-1"]).contains("Fanout-Worker: strong"));
    let trail = [
        "worker (first): check failed",
        "worker (fix): check failed",
        "strong (escalate): landed",
    ];
    let shown = scene.ok(&["show", "a", "--full"]);
    assert!(
        trail.iter().all(|attempt| shown.contains(attempt)),
        "{shown}"
    );
    scene
        .fanout(&["show", "a", "--log"])
        .says("attempt 2, worker (fix)")
        .says("attempt 3, strong (escalate)");
}

#[test]
fn a_fix_round_starts_on_the_new_tip_with_only_the_failing_lines() {
    let hold = Hold::default();
    let slow = hold.clone();
    let scene = Scene::worker(CHAT, move |request| match request.step {
        _ if request.mentions("# Task b") => writes_its_file(request),
        0 => Reply::write("src/a", "no").held(&slow),
        2 => shell("cp lib/b src/a"),
        _ => Reply::text("Done"),
    });
    let noise = "seq -f 'test %g passed' 10000";
    let check = format!(
        "{noise}; grep -q ok src/a || echo \"error: got $(cat src/a)\"; {noise}; grep -q ok src/a "
    );
    let run = scene.start(&(TASK.replace("grep -q ok src/a", &check) + &task("b", "lib")));
    scene.wait_for("b", "landed");
    hold.release();
    assert_eq!(run.wait().expect(&["landed"; 2]).task("a")["attempts"], 2);
    let fix = scene.server.wait_for(1, |request| request.step == 2);
    assert!(
        fix.last().contains("error: got no") && fix.last().lines().count() < 60,
        "{}",
        fix.last()
    );
}

#[test]
fn a_red_command_is_not_repeated_or_handed_to_a_model() {
    let scene = Scene::worker(CHAT, writes_its_file);
    let plan = format!("{TASK}run = 'echo ran >> $NOTES/runs; mkdir src; echo no > src/a'");
    scene.run(&plan).expect(&["failed"]);
    assert!(scene.noted("runs").len() == 1 && scene.server.requests().is_empty());
}

#[test]
fn a_task_that_stays_red_gets_its_profiles_fix_rounds_and_six_attempts_at_most() {
    let scene = Scene::worker(CHAT, |request| match request.step % 2 {
        0 => Reply::write(
            "src/a",
            &format!("{} {}", &request.model[..1], request.step),
        ),
        _ => Reply::text("Done"),
    });
    let [second, third] = ["second", "third"].map(ModelServer::profile);
    let ladder = format!(
        "fix_rounds = 0\nescalate_to = 'second'\n{second}fix_rounds = 3\nescalate_to = 'third'\n{third}"
    );
    let scene = scene.settings(&ladder).top("check_retries = 0");
    assert_eq!(
        scene.run(TASK).exits(1).expect(&["failed"]).task("a")["attempts"],
        6
    );
    assert_eq!(
        ["worker", "second", "third"].map(|model| scene.server.requests_to(model).len()),
        [2, 8, 2]
    );
}

#[test]
fn a_worker_that_goes_in_circles_is_replaced_by_the_next_profile() {
    let scene = Scene::worker(CHAT, |request| match request.model.as_str() {
        "worker" => read("README.md"),
        _ => writes_its_file(request),
    });
    let scene = scene.settings(&format!(
        "escalate_to = 'strong'\n{}",
        ModelServer::profile("strong")
    ));
    assert_eq!(scene.run(TASK).expect(&["landed"]).task("a")["attempts"], 2);
    assert!(scene.server.requests_to("strong")[0].mentions("kept repeating itself"));
}

#[test]
fn a_task_is_done_by_its_profile_then_its_presets_then_its_sizes_then_its_roles() {
    let profiles = ["own", "docs", "big"].map(ModelServer::profile).concat();
    let preset =
        "[preset.docs]\nprofile = 'docs'\nrules = 'No jargon'\nverify = 'test -e README.md'\n";
    let scene = Scene::worker(CHAT, writes_its_file)
        .settings(&format!("{profiles}{preset}[size]\nlarge = 'big'"));
    let keys = [
        "profile = 'own'\n",
        "preset = 'docs'\n",
        "size = 'large'\n",
        "",
    ];
    let ids = ["a", "b", "c", "d"];
    let plan: String = ids
        .iter()
        .enumerate()
        .map(|(n, id)| task(id, id) + &keys[n..].concat())
        .collect();
    scene.run(&plan).expect(&["landed"; 4]);
    let first = ids.map(|id| {
        scene
            .server
            .wait_for(1, |request| request.mentions(&format!("# Task {id}")))
    });
    assert_eq!(
        first.each_ref().map(|request| request.model.as_str()),
        ["own", "docs", "big", "worker"]
    );
    assert!(
        first[1].mentions("No jargon")
            && first[1].mentions("test -e README.md")
            && !first[2].mentions("jargon")
    );
}

fn reviewed(verdict: &'static str) -> Scene {
    Scene::new(
        CHAT,
        &["reviewer", "worker"],
        move |request| match request.model.as_str() {
            "reviewer" if !request.mentions("+ok, mended") => Reply::text(verdict),
            "reviewer" => Reply::text("VERDICT: approve"),
            _ if request.last().contains("leaks") => Reply::write("src/a", "ok, mended"),
            _ => writes_its_file(request),
        },
    )
}

#[test]
fn a_read_only_reviewer_sees_the_packet_and_diff_and_is_no_task() {
    let scene = reviewed("No findings.\nVERDICT: approve");
    scene.run(TASK).expect(&["landed"]);
    let [review] = &scene.server.requests_to("reviewer")[..] else {
        panic!("one review")
    };
    assert!(review.mentions("# Task a") && review.mentions("+ok"));
    assert_eq!(review.tools, ["read", "search"]);
}

#[test]
fn requested_changes_go_before_a_person_who_lands_the_slice_or_sends_them_back() {
    for (choice, content) in [("land", "ok"), ("redo", "ok, mended")] {
        let scene = reviewed("src/a:1 leaks\nVERDICT: request changes");
        let request = scene.run(TASK).expect(&["needs_you"]).json()["requests"][0].clone();
        assert!(request["kind"] == "review" && request["text"].as_str().unwrap().contains("leaks"));
        scene.ok(&[
            "approve",
            request["id"].as_str().unwrap(),
            "--choice",
            choice,
        ]);
        scene.resume().expect(&["landed"]);
        assert_eq!(scene.git(&["show", "HEAD:src/a"]), content);
    }
}

#[test]
fn a_negated_approval_is_recorded_as_unclear() {
    let scene = reviewed("I can't approve this");
    assert!(
        scene
            .run(TASK)
            .expect(&["needs_you"])
            .reason("a")
            .contains("no clear verdict")
    );
    scene.fanout(&["show", "a", "--full"]).says("unclear");
}

#[test]
fn a_review_is_redone_after_a_crash_and_the_work_is_not() {
    let reviews = AtomicUsize::new(0);
    let scene = Scene::new(CHAT, &["reviewer", "worker"], move |request| match request
        .model
        .as_str()
    {
        "reviewer" if reviews.fetch_add(1, SeqCst) == 0 => {
            Reply::text("VERDICT: approve").held(&Hold::default())
        }
        "reviewer" => Reply::text("VERDICT: approve"),
        _ => writes_its_file(request),
    });
    let run = scene.start(TASK);
    scene
        .server
        .wait_for(1, |request| request.model == "reviewer");
    scene.status().expect(&["reviewing"]);
    scene.kill_engine();
    run.wait();
    assert!(
        scene.slices("main").is_empty(),
        "a verdict that never ended is none"
    );
    scene.resume().expect(&["landed"]);
    assert_eq!(
        ["worker", "reviewer"].map(|model| scene.server.requests_to(model).len()),
        [2, 2]
    );
}

#[test]
fn a_review_counts_in_the_tasks_budget_and_goes_on_once_that_is_raised() {
    let scene = Scene::new(CHAT, &["worker", "reviewer"], |request| {
        match (request.model.as_str(), request.step) {
            ("reviewer", 0) => read("src/a").billing(Bill {
                output: 16_000,
                ..Bill::default()
            }),
            ("reviewer", _) => Reply::text("VERDICT: approve"),
            _ => writes_its_file(request),
        }
    });
    let scene = scene.settings("[budget]\ntask_usd = 0.1");
    let request = scene.run(TASK).expect(&["needs_you"]).request("budget");
    scene.ok(&["approve", &request]);
    assert_eq!(scene.resume().expect(&["landed"]).task("a")["attempts"], 1);
    let calls: Vec<_> = scene
        .server
        .requests()
        .iter()
        .map(|it| format!("{} {}", it.model, it.step))
        .collect();
    assert_eq!(calls, ["worker 0", "worker 1", "reviewer 0", "reviewer 1"]);
}

#[test]
fn a_rate_limit_shows_as_waiting_with_the_time_and_uses_no_attempt() {
    let scene = Scene::worker(
        CHAT,
        troubled(Reply::status(429, "limit").header("retry-after", "5"), 1),
    );
    let run = scene.start(TASK);
    let waiting = scene.wait_for("a", "waiting");
    assert!(
        waiting["reason"]
            .as_str()
            .unwrap()
            .contains("trying again in 5 s, at "),
        "{waiting}"
    );
    assert_eq!(run.wait().expect(&["landed"]).task("a")["attempts"], 1);
    let requests = scene.server.requests();
    assert_eq!((requests.len(), &requests[1].body), (3, &requests[2].body));
}

#[test]
fn a_stream_that_breaks_is_retried_in_the_same_attempt_and_charged_as_an_estimate() {
    for api in APIS {
        let scene = Scene::worker(
            api,
            troubled(Reply::write("src/half", "never run").cut(), 1),
        );
        let report = scene.run(TASK).expect(&["landed"]);
        assert_eq!(
            (
                &report.task("a")["attempts"],
                scene.git(&["ls-files", "src"]).as_str()
            ),
            (&json!(1), "src/a")
        );
        assert!(report.bill().input > scene.server.billed().input);
        assert!(scene.ok(&["status"]).contains("~$"));
    }
}

#[test]
fn time_in_which_the_machine_slept_counts_toward_no_limit() {
    let hold = Hold::default();
    let scene = Scene::worker(CHAT, troubled(Reply::text("Half").held(&hold).cut(), 1));
    let scene = scene
        .settings("stall_minutes = 0.05")
        .top("check_minutes = 0.05\ncheck_retries = 0");
    let checked = format!(
        "{}verify = '{}'\n",
        crate::support::project::task("b", "b", "touch b"),
        latch("check")
    );
    let run = scene.start(&format!("{checked}{TASK}"));
    scene.server.wait_for(2, |_| true);
    scene.wait_at("check");
    // A stopped process finds what a sleeping machine does: the clock has jumped past every limit. Both limits
    // are running already, so their own length is enough. Shorter ones would run out on a busy machine.
    let engine = scene.engine().unwrap();
    signal(engine, libc::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(3));
    signal(engine, libc::SIGCONT);
    scene.status().expect(&["checking", "working"]);
    hold.release();
    scene.release("check");
    assert!(
        run.wait()
            .expect(&["landed"; 2])
            .tasks()
            .iter()
            .all(|task| task["attempts"] == 1)
    );
    assert_eq!(scene.server.requests().len(), 3);
}

#[test]
fn a_lasting_overload_moves_the_conversation_to_the_fallback() {
    let scene = Scene::worker(CHAT, |request| {
        match (request.model.as_str(), request.step) {
            ("worker", 1) => Reply::status(529, "overloaded").header("retry-after", "0"),
            _ => writes_its_file(request),
        }
    });
    let scene = scene.settings(&format!(
        "fallback = 'spare'\n{}",
        ModelServer::profile("spare")
    ));
    let scene = scene.settings("[preset.deep]\neffort = 'high'");
    assert_eq!(
        scene
            .run(&format!("{TASK}preset = 'deep'"))
            .expect(&["landed"])
            .task("a")["attempts"],
        1
    );
    assert_eq!(scene.server.requests_to("worker").len(), 5);
    assert_eq!(
        scene.server.requests_to("spare")[0].body["reasoning_effort"],
        "high"
    );
    assert_eq!(
        scene.server.requests_to("spare")[0].results,
        ["Wrote src/a."]
    );
    assert!(scene.git(&["log", "-1"]).contains("Fanout-Worker: spare"));
}

#[test]
fn a_bad_key_or_an_empty_account_stops_at_once_with_the_cause() {
    let empty = json!({"error": {"code": "insufficient_quota"}});
    for (reply, cause) in [
        (Reply::status(401, "no"), "refused the API key"),
        (Reply::status(429, empty), "out of credit"),
    ] {
        let scene = Scene::worker(CHAT, move |_| reply.clone());
        let scene = scene.settings(&format!(
            "escalate_to = 'strong'\n{}",
            ModelServer::profile("strong")
        ));
        let report = scene.run(TASK).expect(&["failed"]);
        assert!(report.reason("a").contains(cause), "{}", report.reason("a"));
        assert_eq!(
            (scene.server.requests().len(), report.bill()),
            (1, Bill::default())
        );
    }
}

#[test]
fn https_goes_through_the_users_proxy_and_takes_their_certificates() {
    use std::io::{BufRead, BufReader};

    let secure = |name: &str, value: &str| {
        let scene = Scene::worker(CHAT, writes_its_file).env(name, value);
        scene.user_config(
            &scene
                .server
                .config(CHAT, &["worker"])
                .replace("http://", "https://"),
        );
        scene
    };
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let scene = secure(
        "HTTPS_PROXY",
        &format!("http://{}", proxy.local_addr().unwrap()),
    );
    let asked = std::thread::spawn(move || {
        BufReader::new(proxy.accept().unwrap().0)
            .lines()
            .next()
            .unwrap()
            .unwrap()
    });
    scene
        .fanout(&["run", scene.plan(TASK), "--yes", "--detach"])
        .ok();
    crate::support::project::wait_until("a call to the proxy", || asked.is_finished());
    assert!(asked.join().unwrap().starts_with("CONNECT 127.0.0.1:"));

    if cfg!(target_os = "linux") {
        assert!(
            secure("SSL_CERT_FILE", "/dev/null")
                .run(TASK)
                .reason("a")
                .contains("could not set up HTTP")
        );
    }
}

#[test]
fn a_redirect_within_the_server_is_followed_with_the_whole_request() {
    let asked = std::sync::atomic::AtomicUsize::new(0);
    let script = move |request: &_| match asked.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
        0 | 1 => Reply::status(307, "").header("location", "/moved/chat/completions"),
        _ => writes_its_file(request),
    };
    Scene::worker(CHAT, script).run(TASK).expect(&["landed"]);
}

#[test]
fn a_redirect_to_another_server_is_not_followed() {
    let other = ModelServer::start(writes_its_file);
    let elsewhere =
        Reply::status(307, "").header("location", &format!("{}/chat/completions", other.url()));
    let report = Scene::worker(CHAT, move |_| elsewhere.clone())
        .run(TASK)
        .expect(&["failed"]);
    assert!(report.reason("a").contains("another server") && other.requests().is_empty());
}

#[test]
fn a_silent_or_endless_attempt_is_ended_and_its_work_kept() {
    let chatter = shell("while echo more; do sleep 0.1; done");
    let silence = Reply::text("").held(&Hold::default());
    for (setting, reply, cause) in [
        ("stall_minutes = 0.04", silence, "stalled"),
        ("minutes = 0.04", chatter, "time limit"),
    ] {
        let scene =
            Scene::worker(CHAT, steps([Reply::write("src/a", "ok"), reply])).settings(setting);
        let report = scene.run(TASK).expect(&["failed"]);
        assert!(
            report.reason("a").contains(cause) && report.task("a")["attempts"] == 1,
            "{}",
            report.reason("a")
        );
        assert!(scene.ok(&["show", "a", "--diff"]).contains("+ok"));
    }
}

#[test]
fn at_a_budget_work_pauses_intact_and_goes_on_once_a_person_raises_it() {
    let dear = Bill {
        input: 1000,
        output: 1000,
        ..Bill::default()
    };
    let scene = Scene::worker(CHAT, move |request| writes_its_file(request).billing(dear));
    let scene = scene.settings("max_output = 1000\n[budget]\ntask_usd = 0.012");
    let report = scene.run(TASK).expect(&["needs_you"]);
    assert_eq!(
        (
            scene.server.requests().len(),
            &report.json()["requests"][0]["kind"]
        ),
        (1, &json!("budget"))
    );
    scene.ok(&[
        "approve",
        report.json()["requests"][0]["id"].as_str().unwrap(),
    ]);
    assert_eq!(scene.resume().expect(&["landed"]).task("a")["attempts"], 1);
    assert_eq!(scene.server.requests()[1].results, ["Wrote src/a."]);
}

#[test]
fn parallel_workers_together_never_pass_the_batch_budget() {
    let dear = Bill {
        input: 1000,
        output: 1000,
        ..Bill::default()
    };
    let scene = Scene::worker(CHAT, move |request| {
        read(&request.step.to_string()).billing(dear)
    });
    let scene = scene.settings("max_output = 1000\n[budget]\nbatch_usd = 0.05");
    let report = scene
        .run(&["a", "b", "c", "d"].map(|id| task(id, id)).concat())
        .expect(&["needs_you"; 4]);
    let spent = report.json()["usage"]["cost_usd"].as_f64().unwrap();
    assert!(
        (0.036..=0.05).contains(&spent) && report.bill() == scene.server.billed(),
        "{spent}"
    );

    let calls = scene.server.requests().len();
    scene.resume().expect(&["needs_you"; 4]);
    assert_eq!(
        scene.server.requests().len(),
        calls,
        "--yes raises no budget"
    );
    scene.ok(&["approve", &report.request("budget"), "--amount", "0.1"]);
    let spent = scene.resume().expect(&["needs_you"; 4]).json()["usage"]["cost_usd"]
        .as_f64()
        .unwrap();
    assert!((0.08..=0.1).contains(&spent), "{spent}");
}

#[test]
fn the_days_budget_counts_what_earlier_runs_spent() {
    let dear = Bill {
        input: 1000,
        output: 1000,
        ..Bill::default()
    };
    let scene = Scene::worker(CHAT, move |request| writes_its_file(request).billing(dear));
    let scene = scene.settings("max_output = 1000\n[budget]\nday_usd = 0.017");
    scene.run(TASK).expect(&["landed"]);
    scene.wait_for_no_engine();
    assert!(
        scene
            .run(&task("b", "b"))
            .expect(&["needs_you"])
            .reason("b")
            .contains("day budget")
    );
    assert_eq!(scene.server.requests().len(), 2);
}

#[test]
fn a_budget_of_zero_allows_no_call() {
    for budget in ["task_usd = 0", "batch_tokens = 0", "day_usd = 0"] {
        let scene = Scene::worker(CHAT, writes_its_file).settings(&format!("[budget]\n{budget}"));
        assert!(
            scene.run(TASK).code != 0 && scene.server.requests().is_empty(),
            "{budget}"
        );
    }
}

#[test]
fn the_same_usage_in_each_vendors_shape_gives_equal_totals() {
    for api in APIS {
        let report = Scene::worker(api, |request| writes_its_file(request).billing(BILL))
            .run(TASK)
            .expect(&["landed"]);
        assert_eq!(
            report.bill(),
            Bill {
                input: 1200,
                cache_read: 9000,
                cache_write: 800,
                output: 400
            },
            "{api}"
        );
        assert_eq!(report.json()["usage"]["cost_usd"], 0.0051, "{api}");
    }
}

#[test]
fn a_server_that_reports_zeros_is_charged_by_estimate() {
    for api in APIS {
        let scene = Scene::worker(api, |request| {
            writes_its_file(request).billing(Bill::default())
        });
        let usage = scene.run(TASK).expect(&["landed"]).json()["usage"].take();
        assert!(
            usage["estimated"] == true && usage["cost_usd"].as_f64() > Some(0.0),
            "{api}: {usage}"
        );
    }
}

#[test]
fn a_reported_cost_wins_and_an_unknown_price_stays_unknown() {
    let reported = Scene::worker(CHAT, |request| writes_its_file(request).costing(0.01)).run(TASK);
    assert_eq!(reported.json()["usage"]["cost_usd"], 0.02);

    let scene = Scene::worker(CHAT, writes_its_file)
        .settings("[profile.odd]\nprovider = 'local'\nmodel = 'unheard-of'");
    let unknown = scene
        .run(&format!("{TASK}profile = 'odd'"))
        .expect(&["landed"]);
    assert!(
        unknown.json()["usage"]["cost_usd"].is_null() && unknown.bill() == scene.server.billed()
    );
}

#[test]
fn an_unknown_price_is_said_on_the_card_and_held_by_a_token_budget_too() {
    let vast = Bill {
        input: 3_000_000,
        ..Bill::default()
    };
    let scene = Scene::worker(CHAT, move |request| writes_its_file(request).billing(vast));
    let scene = scene.settings("[profile.odd]\nprovider = 'local'\nmodel = 'unheard-of'");
    let scene = scene.settings("[budget]\ntask_usd = 1000\nbatch_usd = 1000\nday_usd = 1000");
    let plan = format!("{TASK}profile = 'odd'");
    scene
        .fanout(&["preview", scene.plan(&plan)])
        .says("price is unknown");
    let reason = scene.run(&plan).expect(&["needs_you"]).reason("a");
    assert!(
        reason.contains("task budget of 5") && reason.contains("tokens"),
        "{reason}"
    );
    assert_eq!(scene.server.requests().len(), 1);
}

#[test]
fn the_cards_estimate_comes_from_history_once_there_is_some() {
    let scene = Scene::worker(CHAT, |request| writes_its_file(request).billing(BILL));
    let estimate = || {
        scene
            .fanout(&["preview", scene.plan(&task("b", "b")), "--json"])
            .json()["estimate"]["cost_usd"]
            .take()
    };
    assert!(estimate().as_f64().unwrap() > 0.05);
    scene.run(TASK).expect(&["landed"]);
    assert_eq!(estimate(), 0.0051);
    let large = format!("{}size = 'large'", task("b", "b"));
    assert!(
        scene
            .fanout(&["preview", scene.plan(&large), "--json"])
            .json()["estimate"]["cost_usd"]
            .as_f64()
            > Some(0.1)
    );

    let config = scene.server.config(CHAT, &["worker"]);
    scene.user_config(&config.replace("output = 5.0", "output = 1005.0"));
    assert_eq!(estimate(), 0.4051);
    scene.user_config(&config[..config.find("price").unwrap()]);
    assert!(estimate().is_null());
}

#[test]
fn a_card_that_the_config_has_made_dearer_is_shown_again() {
    let scene = Scene::worker(CHAT, writes_its_file);
    let card = scene
        .fanout(&["run", scene.plan(TASK), "--json"])
        .request("batch");
    scene.wait_for_no_engine();
    scene.user_config(
        &scene
            .server
            .config(CHAT, &["worker"])
            .replace("output = 5.0", "output = 205.0"),
    );
    assert!(scene.fanout(&["approve", &card]).code != 0 && scene.server.requests().is_empty());
    scene
        .fanout(&["approve", &scene.status().request("batch")])
        .ok()
        .says("$1.08");
}

#[test]
fn a_raise_of_the_days_budget_gives_way_to_a_changed_config() {
    let scene = Scene::worker(CHAT, writes_its_file).settings("[budget]\nday_usd = 0.001");
    scene.run(TASK).expect(&["needs_you"]);
    scene.sh("fanout approve a --amount 50 && fanout wait").ok();
    scene.run(&task("b", "b")).expect(&["landed"]);
    scene.user_config(&format!(
        "{}[budget]\nday_usd = 0.002",
        scene.server.config(CHAT, &["worker"])
    ));
    scene.run(&task("c", "c")).expect(&["needs_you"]);
}

#[test]
fn a_time_zone_further_west_is_no_new_day() {
    let dear = Bill {
        input: 1000,
        output: 1000,
        ..Bill::default()
    };
    let scene = Scene::worker(CHAT, move |request| writes_its_file(request).billing(dear));
    let scene = scene
        .settings("max_output = 1000\n[budget]\nday_usd = 0.017")
        .env("TZ", "AAA-14");
    scene.run(TASK).expect(&["landed"]);
    scene.wait_for_no_engine();
    scene
        .env("TZ", "AAA12")
        .run(&task("b", "b"))
        .expect(&["needs_you"]);
}

#[test]
fn a_budget_that_does_not_hold_tasks_under_way_says_so() {
    let hold = Hold::default();
    let scene = Scene::worker(CHAT, troubled(Reply::text("Half").held(&hold), 1));
    let _running = scene.start(TASK);
    scene.server.wait_for(2, |_| true);
    scene
        .fanout(&[
            "run",
            scene.plan(TASK),
            "--yes",
            "--detach",
            "--budget",
            "1",
        ])
        .says("under another budget: a");
    hold.release();
}

#[test]
fn a_whole_reply_that_ends_blank_is_retried_and_charged() {
    let scene = Scene::worker(CHAT, troubled(Reply::status(200, "\n \n"), 1));
    assert!(scene.run(TASK).expect(&["landed"]).bill().input > scene.server.billed().input);
}

#[test]
fn the_meter_is_the_sum_of_every_roles_calls_before_and_after_a_restart() {
    let scene = Scene::new(
        CHAT,
        &["coordinator", "mastermind", "reviewer", "worker"],
        move |request| {
            let tasks = ["a", "b", "c"]
            .map(|id| json!({"id": id, "goal": id, "write": id, "verify": format!("grep ok {id}/{id}")}));
            match (request.model.as_str(), request.step) {
                ("coordinator", 0) => Reply::call("propose_tasks", json!({"tasks": tasks})),
                ("mastermind", _) => Reply::text("admit"),
                ("reviewer", _) => Reply::text("VERDICT: approve"),
                ("worker", step @ (0 | 2)) if request.mentions("# Task b") => {
                    Reply::write("b/b", &format!("red {step}"))
                }
                ("worker", 0) if request.mentions("# Task c") => shell(&latch("busy")),
                ("worker", 0) => Reply::write("a/a", "ok"),
                _ => Reply::text("Done"),
            }
        },
    );
    let ask = scene.start_asking("Do three things");
    scene.wait_at("busy");
    scene.ok(&["cancel", "c"]);
    let report = ask.wait().expect(&["landed", "failed", "cancelled"]);
    assert_eq!(report.bill(), scene.server.billed());
    assert!(
        ["mastermind", "reviewer"]
            .iter()
            .all(|model| scene.server.requests_to(model).len() == 1)
    );
    assert_eq!(scene.status().bill(), scene.server.billed());
    scene.wait_for_no_engine();
    assert_eq!(scene.resume().bill(), scene.server.billed());
}

#[test]
fn raises_of_the_day_for_batches_with_different_configs_both_stand() {
    let scene = Scene::worker(CHAT, writes_its_file).settings("[budget]\nday_usd = 0.001");
    scene
        .run(&format!("{TASK}{}after = ['a']", task("c", "c")))
        .exits(1);
    scene.user_config(&format!(
        "{}[budget]\nday_usd = 0.002",
        scene.server.config(CHAT, &["worker"])
    ));
    scene.run(&task("b", "b")).expect(&["needs_you"]);
    scene
        .sh("fanout pause && fanout approve a --amount 50 && fanout approve b --amount 50")
        .ok();
    scene
        .fanout(&["resume", "--yes", "--json"])
        .expect(&["landed", "landed", "landed"]);
}
