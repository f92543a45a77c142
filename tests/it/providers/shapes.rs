//! What particular servers send and want, in the smallest streams that show it.

use serde_json::{Value, json};

use super::{assert_landed_whole, interrupted_by, writes_two_files, written};
use crate::support::model_server::Reply;
use crate::support::project::Ran;
use crate::support::scene::{CHAT, Scene, TASK};

fn stream(chunks: &[Value]) -> Reply {
    let frames: String = chunks
        .iter()
        .map(|chunk| format!("data: {chunk}\n\n"))
        .collect();
    Reply::stream(frames + "data: [DONE]\n\n")
}

/// The run of a question whose one reply is this stream.
fn answered_by(chunks: &[Value]) -> Ran {
    let reply = stream(chunks);
    Scene::new(CHAT, &["coordinator"], move |_| reply.clone())
        .ask("What is it?")
        .ok()
}

fn report() -> Value {
    json!({"choices": [{"delta": {"content": "Four"}, "finish_reason": "stop"}]})
}

#[test]
fn mistrals_text_parts_are_read_and_its_thinking_is_not() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]});
    let run = answered_by(&[
        json!({"choices": [{"delta": {"content": [thinking, {"type": "text", "text": "Fo"}]}}]}),
        json!({"choices": [{"delta": {"content": [{"type": "text", "text": "ur"}]}}]}),
        json!({"choices": [{"delta": {"content": ""}, "finish_reason": "stop"}]}),
    ]);
    assert_eq!(run.json()["answer"], "Four");
}

#[test]
fn groqs_own_field_of_usage_is_read() {
    let usage = json!({"prompt_tokens": 21, "completion_tokens": 9});
    let bill = answered_by(&[report(), json!({"x_groq": {"usage": usage}})]).bill();
    assert_eq!((bill.input, bill.output), (21, 9));
}

#[test]
fn xais_cost_in_ticks_is_the_calls_cost() {
    let usage =
        json!({"prompt_tokens": 21, "completion_tokens": 9, "cost_in_usd_ticks": 250_000_000});
    let run = answered_by(&[report(), json!({"usage": usage})]);
    assert_eq!(run.json()["usage"]["cost_usd"], 0.025);
}

#[test]
fn a_full_window_at_mistral_and_a_token_limit_at_openrouter_are_cuts() {
    let openrouter = stream(&[
        json!({"choices": [{"delta": {"reasoning": "Hm"}, "finish_reason": "length"}]}),
        json!({"choices": [], "error": {"code": 400, "message": "Out of tokens"}}),
    ]);
    for cut in [Reply::text("Done").ending("model_length"), openrouter] {
        let scene = Scene::worker(CHAT, interrupted_by([cut]));
        assert_landed_whole(&scene, scene.run(TASK));
        assert_eq!(scene.server.requests()[2].output_limit(), 32_000);
    }
}

#[test]
fn a_malformed_call_that_a_gateway_passes_on_as_a_stop_is_no_report() {
    let mut chunk = report();
    chunk["choices"][0]["native_finish_reason"] = "MALFORMED_FUNCTION_CALL".into();
    let scene = Scene::worker(CHAT, interrupted_by([stream(&[chunk])]));
    assert_landed_whole(&scene, scene.run(TASK));
}

#[test]
fn two_replies_that_a_gateway_has_spliced_are_no_report() {
    let mut events = Vec::new();
    for (id, text) in [("first", "All"), ("second", "All done")] {
        let usage = json!({"input_tokens": 9, "output_tokens": 1});
        events.extend([
            json!({"type": "message_start", "message": {"id": id, "usage": usage}}),
            json!({"type": "content_block_start", "content_block": {"type": "text", "text": text}}),
        ]);
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ]);
    let scene = Scene::worker("anthropic", interrupted_by([stream(&events)]));
    assert_landed_whole(&scene, scene.run(TASK));
}

#[test]
fn a_reply_of_calls_alone_goes_back_with_null_content() {
    let scene = Scene::worker(CHAT, writes_two_files);
    scene.run(TASK).expect(&["landed"]);
    let request = scene.server.wait_for(1, |request| written(request) == 1);
    assert_eq!(
        request.body["messages"][2].get("content"),
        Some(&Value::Null)
    );
}
