//! Turns that the command line can't stage: the test plays the engine, and a scripted server the model.

#[expect(dead_code, reason = "the integration tests use the rest of it")]
#[path = "../../tests/it/support/model_server.rs"]
mod model_server;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc;

use self::model_server::{APIS, Bill, ModelServer, Reply};
use super::run;
use crate::agent::{Assignment, Host, HostRequest};
use crate::config::{Config, Flags};
use crate::plan::gate::Gate;
use crate::plan::id::CallId;
use crate::plan::money::Usage;
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::scope::Scope;
use crate::plan::settings::Role;
use crate::process::{Env, Launcher};

/// A worker that may write `src/`. `settings` are added to its profile.
fn assignment(server: &ModelServer, api: &str, settings: &str) -> (tempfile::TempDir, Assignment) {
    let home = tempfile::tempdir().unwrap();
    let [folder, cwd, conversation] =
        [".config/fanout", "tree", "talk"].map(|name| home.path().join(name));
    for path in [&folder, &cwd, &conversation] {
        std::fs::create_dir_all(path).unwrap();
    }
    std::fs::write(
        folder.join("config.toml"),
        server.config(api, &["worker"]) + settings,
    )
    .unwrap();
    let env = Env::default().with("HOME", home.path());
    let config = Config::load(&cwd, &env, &Flags::default()).unwrap();
    let assignment = Assignment {
        role: Role::Worker,
        profile: config.profile("worker", None).unwrap(),
        preset: None,
        config: Arc::new(config),
        keys: env.clone(),
        launcher: Launcher::new(cwd, env),
        gate: Some(Gate {
            write: Scope::parse(["src/"]).unwrap(),
            ..Gate::default()
        }),
        archive: Scope::default(),
        opening: "The packet".into(),
        message: Some("The message".into()),
        turn: 1,
        conversation,
        predecessor: None,
        items: Vec::new(),
        toolbox: None,
    };
    (home, assignment)
}

/// What each call reserved, and what it used.
type Charges = Arc<Mutex<Vec<(Usage, Usage)>>>;

/// Grants each reservation after `delay`, and lists it with its charge.
fn engine(delay: Duration) -> (Host, Charges) {
    let (engine, mut signals) = mpsc::unbounded_channel();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    tokio::spawn(async move {
        let mut reserved = Usage::default();
        while let Some((_, signal)) = signals.recv().await {
            match signal {
                HostRequest::Reserve(worst, reply) => {
                    reserved = worst;
                    tokio::time::sleep(delay).await;
                    let _ = reply.send(Some(CallId(1)));
                }
                HostRequest::Charge(_, usage, _) => seen.lock().unwrap().push((reserved, usage)),
                _ => {}
            }
        }
    });
    let payer = Payer {
        role: Role::Worker,
        profile: "worker".into(),
        task: None,
    };
    (
        Host {
            payer,
            cancel: Default::default(),
            steered: Arc::default(),
            screen: Arc::new(|_| {}),
            engine,
        },
        calls,
    )
}

async fn outcome(assignment: &Assignment) -> Outcome {
    run(assignment.clone(), engine(Duration::ZERO).0)
        .await
        .outcome
}

#[tokio::test]
async fn a_turn_goes_on_from_a_transcript_that_was_cut_anywhere() {
    for api in APIS {
        let server = ModelServer::start(|request| match request.step {
            0 => Reply::write("src/a", "한")
                .and("read", json!({"path": "src/a"}))
                .thinking("signed"),
            _ => Reply::text("Done"),
        });
        let (_home, assignment) = assignment(&server, api, "");
        assert_eq!(outcome(&assignment).await, Outcome::Done("Done".into()));
        let path = assignment.conversation.join("transcript.jsonl");
        let whole = std::fs::read(&path).unwrap();
        let line_ends = whole
            .iter()
            .enumerate()
            .filter(|(_, byte)| **byte == b'\n')
            .map(|(at, _)| at);
        for length in line_ends.flat_map(|at| [at - 5, at, at + 1]) {
            std::fs::write(&path, &whole[..length]).unwrap();
            let before = server.requests().len();
            assert_eq!(
                outcome(&assignment).await,
                Outcome::Done("Done".into()),
                "{api}, cut at {length}"
            );
            assert_eq!(
                server.requests().len() == before,
                length == whole.len(),
                "only a saved report costs no call"
            );
        }
        for request in server.requests() {
            assert_eq!(request.said, ["The packet\n\nThe message"]);
            assert_eq!(
                request.results.len(),
                2 * request.step,
                "every call has one result"
            );
        }
        assert!(
            server
                .requests()
                .iter()
                .any(|request| request.last().starts_with("Interrupted"))
        );
    }
}

#[tokio::test]
async fn no_call_costs_more_than_its_reservation_even_at_a_token_a_byte() {
    for api in APIS {
        let server = ModelServer::start(|request| {
            let reply = match request.step {
                0..30 => Reply::call("read", json!({"path": request.step.to_string()}))
                    .thinking("signed"),
                _ => Reply::text("Done"),
            };
            let cache_write =
                request.inputs.concat().len() as u64 + request.step as u64 * 200 + 1500;
            reply.billing(Bill {
                cache_write,
                output: 200,
                ..Bill::default()
            })
        });
        let (_home, assignment) = assignment(&server, api, "max_output = 200");
        for name in 0..30 {
            std::fs::write(
                assignment.launcher.cwd.join(name.to_string()),
                "한국어\n".repeat(500),
            )
            .unwrap();
        }
        let (host, calls) = engine(Duration::ZERO);
        assert_eq!(
            run(assignment, host).await.outcome,
            Outcome::Done("Done".into())
        );
        assert!(
            server.requests()[30].results[0].contains("@output/"),
            "the run includes a stubbing"
        );
        for (step, (reserved, used)) in calls.lock().unwrap().iter().enumerate() {
            let within =
                used.cost <= reserved.cost && used.tokens.total() <= reserved.tokens.total();
            assert!(within, "{api}, step {step}: {used:?} > {reserved:?}");
        }
    }
}

#[tokio::test]
async fn a_wait_for_the_budget_counts_toward_no_limit() {
    let server = ModelServer::start(|_| Reply::text("Done"));
    let (_home, assignment) = assignment(&server, APIS[0], "minutes = 0.04\nstall_minutes = 0.04");
    let ended = run(assignment, engine(Duration::from_secs(3)).0).await;
    assert_eq!(ended.outcome, Outcome::Done("Done".into()));
}

#[tokio::test]
async fn one_workers_rate_limit_holds_back_another_on_the_same_account() {
    let server =
        ModelServer::start(|_| Reply::status(429, "slow down").header("retry-after", "3600"));
    let [(_a, first), (_b, second)] = [(); 2].map(|()| assignment(&server, APIS[0], ""));
    let mut workers = Vec::new();
    for assignment in [first, second] {
        let (engine, mut signals) = mpsc::unbounded_channel();
        let host = Host {
            engine,
            ..self::engine(Duration::ZERO).0
        };
        workers.push((host.cancel.clone(), tokio::spawn(run(assignment, host))));
        loop {
            match signals.recv().await.unwrap().1 {
                HostRequest::Reserve(_, reply) => reply.send(Some(CallId(1))).unwrap(),
                HostRequest::Wait(Some(wait)) => {
                    break assert!(wait.why.contains("rate limited (429: slow down)"));
                }
                _ => {}
            }
        }
    }
    assert_eq!(server.requests().len(), 1);
    for (cancel, worker) in workers {
        cancel.cancel();
        assert_eq!(worker.await.unwrap().outcome, Outcome::Stopped);
    }
    super::Backoff::of(&assignment(&server, APIS[0], "").1.profile).clear();
}
