//! Turns that the command line can't stage: the test plays the engine, and a scripted server the model.

#[expect(dead_code, reason = "the integration tests use the rest of it")]
#[path = "../../tests/it/support/model_server.rs"]
mod model_server;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::sync::mpsc;

use self::model_server::{APIS, Bill, ModelServer, Reply};
use super::outside::replay::replay;
use super::run;
use crate::agent::{
    Assignment, Host, HostRequest, PaneEvent, ToolCall, ToolResult, ToolSource, ToolSpec,
};
use crate::config::{Agent, Config, Flags, Runner};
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
        tools: Vec::new(),
        handouts: Default::default(),
        remote_tools: None,
        background: Arc::default(),
    };
    (home, assignment)
}

/// What each call reserved, and what it used.
type Charges = Arc<Mutex<Vec<(Usage, Usage)>>>;

/// Grants each reservation after `delay`, and lists it with its charge.
fn engine(delay: Duration) -> (Host, Charges) {
    let (engine, mut requests) = mpsc::unbounded_channel::<crate::agent::PaidRequest>();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    tokio::spawn(async move {
        let mut reserved = Usage::default();
        while let Some(asked) = requests.recv().await {
            let (_, request) = *asked;
            match request {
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
        branch: None,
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
    run(&mut assignment.clone(), engine(Duration::ZERO).0)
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
        let (_home, mut assignment) = assignment(&server, api, "max_output = 200");
        for name in 0..30 {
            std::fs::write(
                assignment.launcher.cwd.join(name.to_string()),
                "한국어\n".repeat(500),
            )
            .unwrap();
        }
        let (host, calls) = engine(Duration::ZERO);
        assert_eq!(
            run(&mut assignment, host).await.outcome,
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
    let (_home, mut assignment) =
        assignment(&server, APIS[0], "minutes = 0.04\nstall_minutes = 0.04");
    let ended = run(&mut assignment, engine(Duration::from_secs(3)).0).await;
    assert_eq!(ended.outcome, Outcome::Done("Done".into()));
}

#[tokio::test]
async fn one_workers_rate_limit_holds_back_another_on_the_same_account() {
    let server =
        ModelServer::start(|_| Reply::status(429, "slow down").header("retry-after", "3600"));
    let [(_a, first), (_b, second)] = [(); 2].map(|()| assignment(&server, APIS[0], ""));
    let mut workers = Vec::new();
    for mut assignment in [first, second] {
        let (engine, mut requests) = mpsc::unbounded_channel();
        let host = Host {
            engine,
            ..self::engine(Duration::ZERO).0
        };
        let cancel = host.cancel.clone();
        let worker = async move { run(&mut assignment, host).await };
        workers.push((cancel, tokio::spawn(worker)));
        loop {
            match requests.recv().await.unwrap().1 {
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
    super::Backoff::of(&assignment(&server, APIS[0], "").1).clear();
}

/// A source with one tool, which says how many calls the source has had and how many came together.
struct Counter {
    tool: &'static str,
    calls: Mutex<usize>,
}

impl ToolSource for Counter {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec::simple(self.tool, "Count", &[])]
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        let mut count = self.calls.lock().unwrap();
        let mut results = Vec::new();
        for call in &calls {
            *count += 1;
            results.push(Ok(format!("{} {count} among {}", call.name, calls.len())));
        }
        Box::pin(async { results })
    }
}

#[tokio::test]
async fn a_workers_sources_each_get_their_own_calls_and_outlive_a_rate_limit() {
    let limited = Mutex::new(false);
    let server = ModelServer::start(move |request| match request.step {
        0 => Reply::call("one", json!({}))
            .and("two", json!({}))
            .and("read", json!({"path": 7}))
            .and("one", json!("{"))
            .and("one", json!({})),
        1 if !std::mem::replace(&mut *limited.lock().unwrap(), true) => {
            Reply::status(429, "slow down").header("retry-after", "0")
        }
        1 => Reply::call("one", json!({})),
        _ => Reply::text("Done"),
    });
    let (_home, mut assignment) = assignment(&server, APIS[0], "");
    for tool in ["one", "two", "read"] {
        let calls = Mutex::default();
        assignment.tools.push(Arc::new(Counter { tool, calls }));
    }
    assert_eq!(outcome(&assignment).await, Outcome::Done("Done".into()));

    let last = server.requests().pop().unwrap();
    assert_eq!(
        last.tools.join(" "),
        "read search write edit shell ask give_up request_scope background one two"
    );
    insta::assert_snapshot!(last.results.join("\n"), @r"
    one 1 among 2
    two 1 among 1
    Error: `path` is required, as a string.
    Error: The arguments are not a valid JSON object (EOF while parsing an object at line 1 column 1). Call it again.
    one 2 among 2
    one 3 among 1
    ");
}

const PIECE: &str = "twenty-four bytes a time";

/// One piece of each kind that each agent streams.
fn agents_pieces() -> Vec<(Agent, &'static str, serde_json::Value)> {
    let claude = |field: &str| json!({"type": "stream_event", "event": {"type": "content_block_delta", "delta": {field: PIECE}}});
    let codex = |kind: &str| json!({"method": format!("item/{kind}"), "params": {"threadId": "", "itemId": "i", "delta": PIECE}});
    let acp = |update| json!({"method": "session/update", "params": {"sessionId": "s", "update": update}});
    let chunk = |kind: &str| {
        acp(json!({"sessionUpdate": kind, "content": {"type": "text", "text": PIECE}}))
    };
    let call = json!({"sessionUpdate": "tool_call_update", "toolCallId": "c", "rawInput": {"command": PIECE}});
    vec![
        (Agent::Claude, "text", claude("text")),
        (Agent::Claude, "reasoning", claude("thinking")),
        (Agent::Claude, "arguments", claude("partial_json")),
        (Agent::Codex, "text", codex("agentMessage/delta")),
        (Agent::Codex, "reasoning", codex("reasoning/textDelta")),
        (
            Agent::Codex,
            "output",
            codex("commandExecution/outputDelta"),
        ),
        (Agent::Opencode, "text", chunk("agent_message_chunk")),
        (Agent::Opencode, "reasoning", chunk("agent_thought_chunk")),
        (Agent::Opencode, "arguments", acp(call)),
    ]
}

/// The text that a driver shows for this output of its agent.
async fn shown_by(agent: Agent, output: &str) -> String {
    let server = ModelServer::start(|_| Reply::text("Unused"));
    let (_home, mut assignment) = assignment(&server, APIS[0], "");
    assignment.profile.runner = Runner::Agent { agent, model: None };
    let shown = Arc::new(Mutex::new(String::new()));
    let pane = shown.clone();
    let host = Host {
        screen: Arc::new(move |event| {
            if let PaneEvent::Text(piece) = event {
                pane.lock().unwrap().push_str(piece);
            }
        }),
        ..engine(Duration::ZERO).0
    };
    replay(&assignment, &host, output.as_bytes()).await;
    std::mem::take(&mut shown.lock().unwrap())
}

#[tokio::test]
async fn each_piece_of_an_agents_long_text_is_shown_once() {
    for (agent, kind, piece) in agents_pieces() {
        let shown = shown_by(agent, &format!("{piece}\n").repeat(3000)).await;
        let pieces = if kind == "text" { 3000 } else { 0 };
        assert!(shown == PIECE.repeat(pieces), "{agent:?} {kind}");
    }
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn bench_an_agents_reply_ten_times_as_long() {
    for (agent, kind, piece) in agents_pieces() {
        let mut seconds = Vec::new();
        for pieces in [25_000, 250_000] {
            let output = format!("{piece}\n").repeat(pieces);
            let start = std::time::Instant::now();
            shown_by(agent, &output).await;
            seconds.push(start.elapsed().as_secs_f64());
        }
        let ratio = seconds[1] / seconds[0];
        println!("{agent:?} {kind}: 600 kB and 6 MB in {seconds:.2?} s, {ratio:.1} times");
    }
}

#[test]
fn an_outage_is_waited_out_for_an_hour_and_a_broken_connection_is_not() {
    use super::{Patience, has_waited_enough};

    let minutes = |count: u64| count * 60_000;
    assert!(!has_waited_enough(Patience::Outage, 60, minutes(59)));
    assert!(!has_waited_enough(Patience::Outage, 2, minutes(300)));
    assert!(has_waited_enough(Patience::Outage, 60, minutes(61)));
    assert!(has_waited_enough(Patience::USUAL, 9, minutes(3)));
}
