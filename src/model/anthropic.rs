//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::client::Prepared;
use super::message::{Call, Draft, Message, Stop, extend};
use crate::json::{list, string};

/// These take a budget of thinking tokens. Later models take an effort, and refuse a budget.
const BUDGETED: [&str; 5] = ["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"];
const SMALLEST_BUDGET: u64 = 1024;

pub(super) fn is_budgeted(model: &str) -> bool {
    let model = model.replace('.', "-");
    BUDGETED.iter().any(|mark| model.contains(mark))
}

pub(super) fn body(call: &Prepared) -> Value {
    let (model, request) = (call.model, call.request);
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for (message, raw) in call.messages() {
        let (role, blocks) = match (message, raw) {
            (Message::User(text), _) => ("user", text_block(text).into_iter().collect()),
            (Message::Result { call, text, error }, _) => (
                "user",
                vec![
                    json!({"type": "tool_result", "tool_use_id": id(call), "content": text, "is_error": error}),
                ],
            ),
            (Message::Reply(_), Some(raw)) => ("assistant", list(raw).to_vec()),
            (Message::Reply(reply), None) => {
                let calls = reply.calls.iter().map(|call| {
                    let input = call.parse().unwrap_or_default();
                    json!({"type": "tool_use", "id": id(&call.id), "name": call.name, "input": input})
                });
                (
                    "assistant",
                    text_block(&reply.text).into_iter().chain(calls).collect(),
                )
            }
        };
        match turns.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push((role, blocks)),
        }
    }
    // The newest mark writes the cache, and the one before finds it however many blocks lie between them.
    let cached = json!({"type": "ephemeral"});
    for (_, content) in turns
        .iter_mut()
        .rev()
        .filter(|(role, _)| *role == "user")
        .take(2)
    {
        if let Some(block) = content.last_mut() {
            block["cache_control"] = cached.clone();
        }
    }
    let tools = request.tools.iter();
    let mut body = json!({
        "model": model.name,
        "max_tokens": model.max_output,
        "stream": true,
        "system": [{"type": "text", "text": request.system, "cache_control": cached}],
        "tools": tools
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}))
            .collect::<Value>(),
        "messages": turns.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect::<Value>(),
    });
    match model.profile.effort.as_deref() {
        None | Some("none") => {}
        Some(effort) if is_budgeted(model.name) => {
            let eighths = match effort {
                "minimal" | "low" => 1,
                "medium" => 3,
                _ => 6,
            };
            let budget = (model.max_output / 8 * eighths).max(SMALLEST_BUDGET);
            if budget < model.max_output {
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
        }
        Some(effort) => {
            body["thinking"] = json!({"type": "adaptive"});
            body["output_config"] =
                json!({"effort": if effort == "minimal" { "low" } else { effort }});
        }
    }
    body
}

/// The API refuses a blank block.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

/// Another provider's ids can hold characters that this API refuses.
fn id(call: &str) -> String {
    call.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

pub(super) fn feed(draft: &mut Draft, event: &Value) {
    match string(&event["type"]) {
        "message_start" => count(draft, &event["message"]["usage"]),
        "content_block_start" if event["content_block"].is_object() => {
            let block = &event["content_block"];
            draft.reply.text += string(&block["text"]);
            if block["type"] == "tool_use" {
                let (id, name) = (string(&block["id"]).into(), string(&block["name"]).into());
                draft.reply.calls.push(Call {
                    id,
                    name,
                    arguments: String::new(),
                });
            }
            draft.parts.push(block.clone());
        }
        "content_block_delta" => {
            let index = event["index"]
                .as_u64()
                .map_or(usize::MAX, |index| index as usize);
            let Some(block) = draft.parts.get_mut(index) else {
                return;
            };
            for field in ["text", "thinking", "signature", "partial_json"] {
                if let Some(piece) = event["delta"][field].as_str() {
                    extend(&mut block[field], piece);
                    draft.written += if field == "signature" { 0 } else { piece.len() };
                }
            }
            draft.reply.text += string(&event["delta"]["text"]);
        }
        "message_delta" => {
            count(draft, &event["usage"]);
            draft.counted = event["usage"].is_object();
            draft.reply.stop = match string(&event["delta"]["stop_reason"]) {
                "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Stop::Cut,
                "refusal" => Stop::Refused,
                _ => Stop::Finished,
            };
        }
        "message_stop" => close(draft),
        _ => {}
    }
}

/// Each report is cumulative, and may leave out what an earlier one said.
fn count(draft: &mut Draft, usage: &Value) {
    if usage.is_object() {
        let tokens = draft.tokens.get_or_insert_default();
        for (field, count) in [
            ("input_tokens", &mut tokens.input),
            ("cache_read_input_tokens", &mut tokens.cache_read),
            ("cache_creation_input_tokens", &mut tokens.cache_write),
            ("output_tokens", &mut tokens.output),
        ] {
            *count = usage[field].as_u64().unwrap_or(*count);
        }
    }
}

fn close(draft: &mut Draft) {
    let blocks = draft
        .parts
        .iter_mut()
        .filter(|block| block["type"] == "tool_use");
    for (block, call) in blocks.zip(&mut draft.reply.calls) {
        let streamed = block
            .as_object_mut()
            .and_then(|block| block.shift_remove("partial_json"));
        call.arguments = streamed.map_or_else(
            || block["input"].to_string(),
            |json| string(&json).to_owned(),
        );
        block["input"] = call.parse().unwrap_or_default().into();
    }
    draft
        .parts
        .retain(|block| block["type"] != "text" || !string(&block["text"]).trim().is_empty());
    let thought = draft
        .parts
        .iter()
        .any(|block| string(&block["type"]).ends_with("thinking"));
    draft.reply.raw = thought.then(|| std::mem::take(&mut draft.parts).into());
    draft.closed = true;
}
