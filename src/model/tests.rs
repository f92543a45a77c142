//! Whole calls in each API with no server: the bytes of requests, and what is made of replies.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::{Call, Message, Model, Reply, Request, ToolSpec};
use crate::config::{Api, Profile, Provider, Runner};
use crate::plan::money::{Money, Price, Tokens, Usage};
use crate::process::Env;

const APIS: [Api; 3] = [Api::Anthropic, Api::OpenaiChat, Api::OpenaiResponses];

/// A token of any kind costs one billionth of a dollar.
pub(super) fn profile(api: Api, model: &str) -> Profile {
    let provider = Provider::new("p", api, "");
    let runner = Runner::Model {
        provider,
        model: model.into(),
    };
    let rate = Money(1_000_000);
    Profile {
        context: Some(100_000),
        price: Some(Price {
            input: rate,
            cache_read: rate,
            cache_write: rate,
            output: rate,
        }),
        ..Profile::new("p", runner, &Env::default())
    }
}

fn stream(events: &[Value]) -> String {
    let frames = events.iter().map(|event| format!("data: {event}\n\n"));
    frames.collect()
}

struct Received {
    reply: Reply,
    usage: Usage,
    printed: String,
}

/// The reply to a first message.
async fn receive(profile: &Profile, body: &str) -> Received {
    let env = Env::default();
    let model = Model::new(profile, &env).unwrap();
    let tools = [ToolSpec::simple("read", "Read", &["path"])];
    let request = Request {
        system: "System",
        tools: &tools,
        messages: vec![Message::User("Packet")],
    };
    let printed = RefCell::new(String::new());
    let print = |piece: &str| printed.borrow_mut().push_str(piece);
    let prepared = model.prepare(&request);
    let (reply, usage) = prepared.replay(body.as_bytes(), 16 << 10, print).await;
    Received {
        reply: reply.unwrap(),
        usage,
        printed: printed.into_inner(),
    }
}

/// The request that follows that reply, its results and two more messages.
fn next_request(profile: &Profile, reply: &Reply) -> String {
    let env = Env::default();
    let model = Model::new(profile, &env).unwrap();
    let mut messages = vec![Message::User("Packet"), Message::Reply(reply)];
    for call in &reply.calls {
        messages.push(Message::Result {
            call: &call.id,
            text: "Result".into(),
            error: false,
        });
    }
    messages.extend([Message::User("One"), Message::User("Two")]);
    let tools = [ToolSpec::simple("read", "Read", &["path"])];
    let request = Request {
        system: "System",
        tools: &tools,
        messages,
    };
    serde_json::to_string(&model.prepare(&request).body()).unwrap()
}

/// A fuzz seed: a reply with reasoning, text and a call.
fn seed(api: Api) -> &'static str {
    let seed = match api {
        Api::Anthropic => include_str!("../../tests/fuzz/models/anthropic"),
        Api::OpenaiChat => include_str!("../../tests/fuzz/models/chat"),
        Api::OpenaiResponses => include_str!("../../tests/fuzz/models/responses"),
    };
    seed.split_once('\n').unwrap().1
}

/// A changed byte costs every conversation under way its cache.
#[tokio::test]
async fn requests_keep_their_bytes() {
    let foreign = Reply {
        text: "Elsewhere".into(),
        calls: vec![Call {
            id: "a.b".into(),
            name: "read".into(),
            arguments: r#"{"path":"a"}"#.into(),
        }],
        ..Reply::default()
    };
    let mut requests = String::new();
    for (api, model, effort) in [
        (Api::Anthropic, "claude-opus-5", Some("minimal")),
        (Api::Anthropic, "claude-haiku-4-5", Some("medium")),
        (Api::OpenaiChat, "anthropic/claude-opus-5", None),
        (Api::OpenaiChat, "gemini-3", None),
        (Api::OpenaiChat, "gpt-5", Some("low")),
        (Api::OpenaiResponses, "gpt-5", Some("low")),
        (Api::OpenaiResponses, "gpt-4o", None),
    ] {
        let profile = Profile {
            effort: effort.map(String::from),
            ..profile(api, model)
        };
        let own = receive(&profile, seed(api)).await.reply;
        for reply in [&own, &foreign] {
            requests += &format!("{}\n", next_request(&profile, reply));
        }
    }
    insta::assert_snapshot!(requests);
}

#[test]
fn reasoning_that_an_earlier_release_stored_is_sent_back() {
    let stored = r#"{"text":"","calls":[{"id":"a","name":"read","arguments":"{}"},{"id":"b","name":"read","arguments":"{}"}],
        "raw":{"reasoning_details":[{"type":"t","data":"d"}],"reasoning_content":"","extra_content":[null,{"g":1}]},
        "origin":"OpenaiChat p m","prefix":"","context":9}"#;
    let reply = serde_json::from_str(stored).unwrap();
    let request = next_request(&profile(Api::OpenaiChat, "m"), &reply);
    let reasoning = r#""reasoning_content":"","reasoning_details":[{"type":"t","data":"d"}],"#;
    let second_call = r#"{"id":"b","type":"function","function":{"name":"read","arguments":"{}"},"extra_content":{"g":1}}"#;
    assert!(
        request.contains(reasoning) && request.contains(second_call),
        "{request}"
    );
}

/// A reply of 400 bytes, with these counts.
fn counted(api: Api, input: Value, output: Value) -> Vec<Value> {
    let text = "word".repeat(100);
    match api {
        Api::Anthropic => vec![
            json!({"type": "message_start", "message": {"usage": {"input_tokens": input, "output_tokens": 1}}}),
            json!({"type": "content_block_start", "content_block": {"type": "text"}}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"text": text}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output}}),
            json!({"type": "message_stop"}),
        ],
        Api::OpenaiChat => vec![
            json!({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}),
            json!({"usage": {"prompt_tokens": input, "completion_tokens": output}}),
        ],
        Api::OpenaiResponses => vec![json!({"type": "response.completed", "response": {
            "output": [{"type": "message", "content": [{"text": text}]}],
            "usage": {"input_tokens": input, "output_tokens": output},
        }})],
    }
}

#[tokio::test]
async fn a_missing_count_is_estimated_and_the_other_is_kept() {
    for api in APIS {
        let profile = profile(api, "m");
        let usage = async |input, output| {
            let body = stream(&counted(api, input, output));
            receive(&profile, &body).await.usage
        };
        let whole = usage(json!(700), json!(90)).await;
        assert_eq!((whole.cost, whole.estimated), (Money(790), false));

        for missing in [Value::Null, json!("90"), json!(-1), json!({})] {
            let no_output = usage(json!(700), missing.clone()).await;
            assert_eq!((no_output.cost, no_output.estimated), (Money(800), true));

            let no_input = usage(missing.clone(), json!(90)).await;
            assert!(no_input.estimated && no_input.tokens.input > 0, "{api:?}");
            assert_eq!(no_input.tokens.output, 90, "{api:?}");

            let neither = usage(missing.clone(), missing).await;
            assert!(neither.estimated && neither.cost > Money(100), "{api:?}");
        }
    }
}

#[tokio::test]
async fn an_odd_field_or_event_loses_neither_text_nor_usage() {
    let anthropic = vec![
        json!({"type": "message_start", "message": {"id": 1, "usage": {"input_tokens": 7, "cache_read_input_tokens": "no"}}}),
        json!({"type": "content_block_start", "index": null, "content_block": {"type": "text", "id": 4, "text": null}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": 1, "thinking": [], "text": "Hi"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_details": 3}, "usage": {"input_tokens": null, "output_tokens": 2}}),
        json!({"type": "message_stop", "error": null}),
    ];
    let chat = vec![
        json!({"usage": 0, "choices": [{"finish_reason": 0, "delta": {"content": "Hi", "reasoning": {}, "tool_calls": ""}}, 5]}),
        json!({"choices": [{"delta": null, "finish_reason": "stop"}]}),
        json!({"choices": null, "usage": {"prompt_tokens": 7, "completion_tokens": 2, "prompt_tokens_details": 1, "cost": "?"}}),
    ];
    let responses = vec![
        json!({"type": "response.output_text.delta", "delta": "Hi", "response": 1}),
        json!({"type": "response.completed", "delta": {}, "response": {"status": 200, "output": [1, {"type": "message", "content": "x"}],
            "incomplete_details": "", "usage": {"input_tokens": 7, "output_tokens": 2, "input_tokens_details": null}}}),
    ];
    let tokens = Tokens {
        input: 7,
        output: 2,
        ..Tokens::default()
    };

    for (api, events) in APIS.into_iter().zip([anthropic, chat, responses]) {
        let unknown = [
            json!({"type": "novelty", "index": "x"}),
            json!([1, 2]),
            json!({"response": [1], "choices": [[1]]}),
        ];
        let body = stream(&unknown) + &stream(&events);
        let received = receive(&profile(api, "m"), &body).await;
        assert_eq!(received.reply.text, "Hi", "{api:?}");
        assert_eq!(received.usage, Usage::new(tokens, Some(Money(9))));
    }
}

async fn chat_reply(deltas: &[Value]) -> Reply {
    let mut chunks: Vec<_> = deltas
        .iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}))
        .collect();
    chunks.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    let profile = profile(Api::OpenaiChat, "gemini-3");
    receive(&profile, &stream(&chunks)).await.reply
}

#[tokio::test]
async fn interleaved_calls_are_assembled_by_index() {
    let reply = chat_reply(&[
        json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "read", "arguments": "{\"path\":"}}]}),
        json!({"tool_calls": [{"index": 1, "id": "b", "function": {"name": "search", "arguments": "{}"}}]}),
        json!({"tool_calls": [{"index": 0, "function": {"arguments": "\"x\"}"}}]}),
    ])
    .await;
    let calls: Vec<_> = reply
        .calls
        .iter()
        .map(|call| (&*call.name, &*call.arguments))
        .collect();
    assert_eq!(calls, [("read", r#"{"path":"x"}"#), ("search", "{}")]);
}

#[tokio::test]
async fn calls_with_no_index_stay_apart_and_keep_their_signature() {
    let signed = json!({"google": {"thought_signature": "sig"}});
    let reply = chat_reply(&[
        json!({"tool_calls": [{"function": {"name": "read", "arguments": "{}"}, "extra_content": signed}]}),
        json!({"tool_calls": [{"function": {"name": "read", "arguments": "{}"}}]}),
    ])
    .await;
    let request = next_request(&profile(Api::OpenaiChat, "gemini-3"), &reply);
    let request: Value = request.parse().unwrap();
    let calls = request["messages"][2]["tool_calls"].as_array().unwrap();
    let extras: Vec<_> = calls.iter().map(|call| &call["extra_content"]).collect();
    assert_eq!(extras, [&signed, &Value::Null]);
}

#[tokio::test]
async fn a_reasoning_block_is_joined_before_it_is_sent_back() {
    let reply = chat_reply(&[
        json!({"content": "a", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "one "}]}),
        json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "two", "signature": "s"}]}),
    ])
    .await;
    let joined =
        json!([{"type": "reasoning.text", "index": 0, "text": "one two", "signature": "s"}]);
    assert_eq!(reply.raw.unwrap()["reasoning_details"], joined);
}

const PIECE: &str = "twenty-four bytes a time";

#[derive(Debug, Clone, Copy)]
enum Part {
    Text,
    Reasoning,
    Arguments,
}

/// A reply that is one part, in so many pieces.
fn long_reply(api: Api, part: Part, pieces: usize) -> String {
    let whole = PIECE.repeat(pieces);
    let [start, piece, end] = match api {
        Api::Anthropic => {
            let (kind, field) = match part {
                Part::Text => ("text", "text"),
                Part::Reasoning => ("thinking", "thinking"),
                Part::Arguments => ("tool_use", "partial_json"),
            };
            [
                json!({"type": "content_block_start", "content_block": {"type": kind}}),
                json!({"type": "content_block_delta", "index": 0, "delta": {field: PIECE}}),
                json!({"type": "message_stop"}),
            ]
        }
        Api::OpenaiChat => {
            let delta = match part {
                Part::Text => json!({"content": PIECE}),
                Part::Reasoning => {
                    json!({"reasoning_content": PIECE, "reasoning_details": [{"text": PIECE}]})
                }
                Part::Arguments => {
                    json!({"tool_calls": [{"index": 0, "function": {"arguments": PIECE}}]})
                }
            };
            [
                json!({}),
                json!({"choices": [{"delta": delta}]}),
                json!({"choices": [{"finish_reason": "stop"}]}),
            ]
        }
        Api::OpenaiResponses => {
            let (kind, response) = match part {
                Part::Text => ("output_text", json!({})),
                Part::Reasoning => ("reasoning_text", json!({"status": "incomplete"})),
                Part::Arguments => (
                    "function_call_arguments",
                    json!({"output": [{"type": "function_call", "arguments": whole}]}),
                ),
            };
            [
                json!({}),
                json!({"type": format!("response.{kind}.delta"), "delta": PIECE}),
                json!({"type": "response.completed", "response": response}),
            ]
        }
    };
    // Reasoning alone is no reply, unless it was cut off.
    let reason = match part {
        Part::Reasoning => "max_tokens",
        Part::Text | Part::Arguments => "end_turn",
    };
    let ending = json!({
        "type": "message_delta",
        "delta": {"stop_reason": reason},
        "choices": [{"finish_reason": reason}],
    });
    stream(&[start]) + &stream(&[piece]).repeat(pieces) + &stream(&[ending, end])
}

#[tokio::test]
async fn a_long_reply_in_small_pieces_comes_whole_and_is_printed_once() {
    let pieces = 2500;
    let whole = PIECE.repeat(pieces);
    for api in APIS {
        let profile = profile(api, "m");
        let text = receive(&profile, &long_reply(api, Part::Text, pieces)).await;
        assert!(text.reply.text == whole && text.printed == whole, "{api:?}");

        let call = receive(&profile, &long_reply(api, Part::Arguments, pieces)).await;
        assert!(call.reply.calls[0].arguments == whole, "{api:?}");

        let thought = receive(&profile, &long_reply(api, Part::Reasoning, pieces)).await;
        assert_eq!(thought.usage.tokens.output, whole.len() as u64 / 4);
        assert_eq!(thought.printed, "");
    }
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn bench_a_reply_ten_times_as_long() {
    for api in APIS {
        for part in [Part::Text, Part::Reasoning, Part::Arguments] {
            let mut seconds = Vec::new();
            for pieces in [25_000, 250_000] {
                let body = long_reply(api, part, pieces);
                let start = std::time::Instant::now();
                receive(&profile(api, "m"), &body).await;
                seconds.push(start.elapsed().as_secs_f64());
            }
            let ratio = seconds[1] / seconds[0];
            println!("{api:?} {part:?}: 600 kB and 6 MB in {seconds:.2?} s, {ratio:.1} times");
        }
    }
}
