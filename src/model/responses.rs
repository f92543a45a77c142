//! OpenAI's Responses API, with nothing stored at the provider.

use serde_json::{Value, json};

use super::client::Prepared;
use super::message::{Call, Draft, Message, Stop, split_prompt};
use crate::json::{list, string};
use crate::plan::money::Money;

pub(super) fn body(call: &Prepared) -> Value {
    let (model, request) = (call.model, call.request);
    let mut input = Vec::new();
    for (message, raw) in call.messages() {
        match (message, raw) {
            (Message::User(text), _) => input.push(json!({"role": "user", "content": text})),
            (Message::Result { call, text, .. }, _) => {
                input
                    .push(json!({"type": "function_call_output", "call_id": call, "output": text}));
            }
            (Message::Reply(_), Some(raw)) => input.extend_from_slice(list(raw)),
            (Message::Reply(reply), None) => {
                input.extend(
                    (!reply.text.is_empty())
                        .then(|| json!({"role": "assistant", "content": reply.text})),
                );
                input.extend(reply.calls.iter().map(|call| {
                    let arguments = call.sound_arguments();
                    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
                }));
            }
        }
    }
    // Strict mode, which is this API's default, would make every optional argument required.
    let tools = request.tools.iter().map(|tool| {
        let (name, description, parameters) = (&tool.name, &tool.description, &tool.parameters);
        json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
    });
    let mut body = json!({
        "model": model.name,
        "max_output_tokens": model.max_output,
        "stream": true,
        "store": false,
        "prompt_cache_key": call.cache_key(),
        "instructions": request.system,
        "tools": tools.collect::<Value>(),
        "input": input,
    });
    // Models that don't reason refuse to be asked for their reasoning.
    if !model.name.starts_with("gpt-4") {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if let Some(effort) = &model.profile.effort {
        body["reasoning"] = json!({"effort": effort});
    }
    body
}

pub(super) fn feed(draft: &mut Draft, event: &Value) {
    match string(&event["type"]) {
        "response.output_item.done" => draft.parts.push(event["item"].clone()),
        "response.failed" => count(draft, &event["response"]["usage"]),
        "response.completed" | "response.incomplete" => close(draft, event),
        kind if kind.ends_with(".delta") => {
            draft.written += string(&event["delta"]).len();
            if matches!(
                kind,
                "response.output_text.delta" | "response.refusal.delta"
            ) {
                draft.reply.text += string(&event["delta"]);
            }
        }
        _ => {}
    }
}

fn count(draft: &mut Draft, usage: &Value) {
    if let Some(prompt) = usage["input_tokens"].as_u64() {
        let output = usage["output_tokens"].as_u64().unwrap_or(0);
        draft.tokens = Some(split_prompt(prompt, &usage["input_tokens_details"], output));
        draft.cost = usage["cost"].as_f64().and_then(Money::from_usd);
        draft.counted = true;
    }
}

fn close(draft: &mut Draft, event: &Value) {
    let response = &event["response"];
    count(draft, &response["usage"]);
    let mut output = std::mem::take(&mut draft.parts);
    if output.is_empty() {
        output = list(&response["output"]).to_vec();
    }
    let reply = &mut draft.reply;
    let content = || {
        output
            .iter()
            .filter(|item| item["type"] == "message")
            .flat_map(|item| list(&item["content"]))
    };
    if reply.text.is_empty() {
        reply.text = content()
            .flat_map(|part| [string(&part["text"]), string(&part["refusal"])])
            .collect();
    }
    let calls = output
        .iter()
        .filter(|item| item["type"] == "function_call")
        .map(|item| Call {
            id: string(&item["call_id"]).into(),
            name: string(&item["name"]).into(),
            arguments: string(&item["arguments"]).into(),
        });
    reply.calls = calls.collect();
    if response["incomplete_details"]["reason"] == "content_filter"
        || content().any(|part| part["type"] == "refusal")
    {
        reply.stop = Stop::Refused;
    } else if event["type"] == "response.incomplete" || response["status"] == "incomplete" {
        reply.stop = Stop::Cut;
    }
    // With nothing stored, reasoning that has only an id can't be looked up again.
    let whole =
        |item: &Value| item["encrypted_content"].is_string() || !list(&item["content"]).is_empty();
    let replayable = output
        .iter()
        .filter(|item| item["type"] == "reasoning")
        .all(whole);
    reply.raw =
        (replayable && reply.calls.iter().all(|call| call.parse().is_ok())).then(|| output.into());
    draft.closed = true;
}
