//! The name of an agent on a line, then what it prints once it has been prompted.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::agent::{Assignment, Halt, Host, HostRequest, PaidRequest, PaneEvent};
use crate::config::{Billing, Profile, Runner};
use crate::plan::gate::Gate;
use crate::plan::id::CallId;
use crate::plan::money::{Money, Price, Usage};
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::scope::Scope;
use crate::plan::settings::Role;
use crate::process::{Env, Launcher};
use crate::worker::outside::replay::replay;

pub fn run(input: &[u8]) -> bool {
    let Some((agent, output)) = super::headed(input) else {
        return false;
    };
    let Ok(agent) = serde_json::from_value(agent.into()) else {
        return false;
    };
    let folder = tempfile::tempdir().unwrap();
    let env = Env::default();
    let profile = Profile {
        billing: if output.len() % 4 == 0 {
            Billing::Subscription
        } else {
            Billing::Api
        },
        price: (output.len() % 3 > 0).then(|| Price {
            input: Money(3_000_000_000),
            ..Price::default()
        }),
        ..Profile::new("p", Runner::Agent { agent, model: None }, &env)
    };
    let assignment = Assignment {
        role: Role::Worker,
        profile,
        preset: None,
        config: Arc::default(),
        keys: env.clone(),
        launcher: Launcher::new(folder.path().into(), env),
        gate: Some(Gate {
            write: Scope::parse(["a.txt"]).unwrap(),
            ..Gate::default()
        }),
        archive: Scope::parse(["old/"]).unwrap(),
        opening: String::new(),
        message: None,
        turn: 1,
        conversation: folder.path().into(),
        predecessor: None,
        items: Vec::new(),
        tools: Vec::new(),
        handouts: Default::default(),
        remote_tools: None,
        background: Arc::default(),
    };
    let (engine, requests) = mpsc::unbounded_channel();
    let payer = Payer {
        role: Role::Worker,
        profile: "p".into(),
        task: None,
        branch: None,
    };
    let host = Host {
        payer,
        cancel: Default::default(),
        steered: Arc::default(),
        screen: Arc::new(show),
        engine,
    };
    let turn = async move { replay(&assignment, &host, output).await };
    let (halt, passed) = super::block_on(async { tokio::join!(turn, play_engine(requests)) });
    match &halt {
        Some(Halt::Ended(Outcome::Done(report))) => assert!(!passed && report.len() <= 64 * 1024),
        Some(Halt::Limited { why, .. }) => assert!(!why.contains(char::is_control)),
        _ => {}
    }
    halt.is_some()
}

fn show(shown: PaneEvent) {
    if let PaneEvent::Tool(line) | PaneEvent::Notice(line) = shown {
        assert!(
            line.len() < 1000 && !line.contains(char::is_control),
            "{line:?} is not one plain line"
        );
    }
}

/// Says whether it told the driver that the budget was passed.
async fn play_engine(mut requests: mpsc::UnboundedReceiver<PaidRequest>) -> bool {
    let mut used = Usage::default();
    let within = |used: Usage| used.tokens.total() < 1 << 40;
    while let Some(asked) = requests.recv().await {
        let (_, request) = *asked;
        match request {
            HostRequest::Reserve(worst, reply) => {
                _ = reply.send(within(used + worst).then_some(CallId(1)))
            }
            HostRequest::Charge(_, usage, reply) => {
                used += usage;
                _ = reply.send(within(used));
            }
            HostRequest::Permit(what, reply) => {
                assert!(
                    !what.contains(char::is_control),
                    "a request hides a part of itself"
                );
                _ = reply.send(what.len() % 2 == 0);
            }
            _ => {}
        }
    }
    !within(used)
}
