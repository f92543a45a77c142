//! The name of an API on a line, then the body of a model's response.

use crate::config::{Api, Profile, Provider, Runner};
use crate::model::{Failure, Message, Model, Reply, Request, Stop};
use crate::plan::money::{Money, Price};
use crate::process::Env;

pub fn run(input: &[u8]) -> bool {
    reply(input).is_some()
}

fn reply(input: &[u8]) -> Option<()> {
    let (api, body) = super::headed(input)?;
    let api: Api = serde_json::from_value(api.into()).ok()?;
    let env = Env::default();
    let provider = Provider::new("p", api, "");
    let profile = Profile {
        context: Some(100_000),
        price: Some(Price {
            input: Money(3_000_000_000),
            output: Money(15_000_000_000),
            ..Price::default()
        }),
        ..Profile::new(
            "p",
            Runner::Model {
                provider,
                model: "m".into(),
            },
            &env,
        )
    };
    let model = Model::new(&profile, &env).unwrap();
    let first = Request {
        system: "s",
        tools: &[],
        messages: vec![Message::User("u")],
    };
    let prepared = model.prepare(&first);
    let read = |size| super::block_on(prepared.replay(body, size, |_| {}));
    let (reply, usage) = read(usize::MAX);
    assert_eq!(
        read(1 + body.len() % 61),
        (reply.clone(), usage),
        "the result depends on how the stream was split"
    );
    if let Err(
        Failure::Limited { why, .. }
        | Failure::Unfinished(why)
        | Failure::Fatal(crate::error::Error { message: why, .. })
        | Failure::Closed(crate::error::Error { message: why, .. }),
    ) = &reply
    {
        assert!(why.len() < 1000 && !why.contains(char::is_control));
    }
    let reply = reply.ok()?;
    assert!(reply.calls.iter().all(|call| !call.id.is_empty()));
    assert!(reply.stop == Stop::Finished || reply.raw.is_none());
    assert!(usage.estimated || reply.context.unwrap_or(0) == usage.tokens.total());

    // It is stored in the transcript, read back and sent with the next call.
    let stored: Reply = serde_json::from_str(&serde_json::to_string(&reply).unwrap())
        .expect("it can't be read back");
    assert_eq!((&stored.text, &stored.calls), (&reply.text, &reply.calls));
    let results = stored.calls.iter().map(|call| Message::Result {
        call: &call.id,
        text: "r".into(),
        error: false,
    });
    let messages = [Message::User("u"), Message::Reply(&stored)]
        .into_iter()
        .chain(results)
        .chain([Message::User("v")]);
    let next = Request {
        messages: messages.collect(),
        ..first
    };
    let next = model.prepare(&next);
    assert!(serde_json::to_value(next.body()).unwrap().is_object());
    assert!(next.worst().tokens.total() >= next.context());
    Some(())
}
