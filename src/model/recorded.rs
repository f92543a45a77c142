//! Replays recorded streams, and compares what is made of each with the reading of `scripts/read_streams.py`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::tests::profile;
use super::{Failure, Message, Model, Request, Stop};
use crate::config::{Api, Profile};
use crate::process::Env;

#[derive(Deserialize)]
struct Recording {
    name: String,
    api: Api,
    body: String,
    /// What it shows, if that is something that fanout never asks for.
    unused_feature: Option<String>,
    reading: Value,
}

async fn read(recording: &Recording) -> Value {
    // With no price, any cost is the provider's.
    let profile = Profile {
        price: None,
        ..profile(recording.api, "unlisted")
    };
    let env = Env::default();
    let model = Model::new(&profile, &env).unwrap();
    let request = Request {
        system: "",
        tools: &[],
        messages: vec![Message::User("")],
    };
    let call = model.prepare(&request);
    let (reply, usage) = call.replay(recording.body.as_bytes(), 97, |_| {}).await;

    let mut reading = json!({
        "tokens": (!usage.estimated && usage.tokens.total() > 0).then_some(usage.tokens),
        "nanodollars": usage.value().filter(|cost| cost.0 > 0),
    });
    reading["ending"] = match reply {
        Ok(reply) => {
            let calls = reply.calls.iter();
            reading["calls"] = calls
                .map(|call| json!([call.id, call.name, call.parse().ok()]))
                .collect();
            reading["text"] = reply.text.into();
            match reply.stop {
                Stop::Finished => "normal",
                Stop::Cut => "cut",
                Stop::Refused => "refused",
                Stop::Garbled => "error",
            }
        }
        Err(Failure::Unfinished(_)) => "unfinished",
        Err(_) => "error",
    }
    .into();
    reading
}

#[tokio::test]
#[ignore = "`just replay-streams` fetches what it reads"]
async fn recorded_streams_give_their_text_calls_usage_and_ending() {
    let path = std::env::var("RECORDED_STREAMS").expect("RECORDED_STREAMS names the readings");
    let recordings: Vec<Recording> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!recordings.is_empty());

    let mut counts = BTreeMap::<_, usize>::new();
    let mut wrong = 0;
    for recording in &recordings {
        let (ours, theirs) = (read(recording).await, &recording.reading);
        let mut differences = Vec::new();
        for part in ["text", "calls", "tokens", "nanodollars", "ending"] {
            if ours[part] != theirs[part] {
                differences.push(format!(
                    "{part} is {:.200}, not {:.200}",
                    ours[part].to_string(),
                    theirs[part].to_string()
                ));
            }
        }
        let verdict = match &recording.unused_feature {
            _ if differences.is_empty() => "agree".into(),
            Some(feature) => format!("differ, with {feature}"),
            None => {
                println!("{}: {}", recording.name, differences.join("; "));
                wrong += 1;
                "DIFFER".into()
            }
        };
        *counts
            .entry(format!("{:?}: {verdict}", recording.api))
            .or_default() += 1;
    }
    for (verdict, count) in counts {
        println!("{count:4} {verdict}");
    }
    assert_eq!(wrong, 0, "of {} streams", recordings.len());
}
