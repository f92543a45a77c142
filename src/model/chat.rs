//! OpenAI's Chat Completions API, and the many servers that follow it loosely.

use serde_json::{Value, json};

use super::client::Prepared;
use super::message::{Call, Draft, Message, Reply, Stop, extend, split_prompt};
use crate::json::{list, string};
use crate::plan::money::Money;

pub(super) fn body(call: &Prepared) -> Value {
    let (model, request) = (call.model, call.request);
    let gemini =
        model.provider.base_url.contains("googleapis.com") || model.name.starts_with("gemini");
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    for (message, raw) in call.messages() {
        match (message, messages.last_mut()) {
            // Many chat templates refuse two user messages in a row.
            (Message::User(text), Some(last)) if last["role"] == "user" => {
                extend(&mut last["content"], &format!("\n\n{text}"));
            }
            (Message::User(text), _) => messages.push(json!({"role": "user", "content": text})),
            (Message::Result { call, text, .. }, _) => {
                messages.push(json!({"role": "tool", "tool_call_id": call, "content": text}));
            }
            (Message::Reply(reply), _) if reply.text.is_empty() && reply.calls.is_empty() => {}
            (Message::Reply(reply), _) => {
                messages.push(assistant(reply, raw.unwrap_or(&Value::Null), gemini))
            }
        }
    }
    // Behind a gateway, Anthropic's models still cache only what is marked.
    if model.name.starts_with("anthropic/") {
        for index in [0, messages.len() - 1] {
            let content = &mut messages[index]["content"];
            *content = json!([{"type": "text", "text": content.take(), "cache_control": {"type": "ephemeral"}}]);
        }
    }
    let tools = request.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        json!({"type": "function", "function": function})
    });
    let mut body = json!({
        "model": model.name,
        "stream": true,
        "stream_options": {"include_usage": true},
        "tools": tools.collect::<Value>(),
        "messages": messages,
    });
    // OpenAI's own models refuse the older name, and other servers ignore the newer one.
    let from_openai = ["gpt-", "o1", "o3", "o4"]
        .iter()
        .any(|start| model.name.starts_with(start));
    let newer = from_openai && !model.name.starts_with("gpt-oss")
        || model.provider.base_url.contains("openai.azure");
    body[if newer {
        "max_completion_tokens"
    } else {
        "max_tokens"
    }] = model.max_output.into();
    if let Some(effort) = &model.profile.effort {
        body["reasoning_effort"] = effort.as_str().into();
    }
    body
}

fn assistant(reply: &Reply, raw: &Value, gemini: bool) -> Value {
    let mut message = json!({"role": "assistant", "content": reply.text});
    for field in ["reasoning_content", "reasoning_details"] {
        if let Some(reasoning) = raw.get(field) {
            message[field] = reasoning.clone();
        }
    }
    let calls = reply.calls.iter().enumerate().map(|(index, call)| {
        let function = json!({"name": call.name, "arguments": call.sound_arguments()});
        let mut sent = json!({"id": call.id, "type": "function", "function": function});
        if let extra @ Value::Object(_) = &raw["extra_content"][index] {
            sent["extra_content"] = extra.clone();
        } else if gemini && index == 0 {
            // Gemini's documented stand-in for a call that it did not sign.
            sent["extra_content"] =
                json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
        }
        sent
    });
    if !reply.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

pub(super) fn feed(draft: &mut Draft, chunk: &Value) {
    count(draft, &chunk["usage"]);
    let choice = &chunk["choices"][0];
    // A server that ignores `stream` sends the whole message.
    let delta = choice.get("delta").unwrap_or(&choice["message"]);
    for field in ["content", "refusal"] {
        draft.reply.text += string(&delta[field]);
    }
    draft.written += ["content", "reasoning", "reasoning_content"]
        .map(|field| string(&delta[field]).len())
        .iter()
        .sum::<usize>();
    if let Some(piece) = delta["reasoning_content"].as_str() {
        extend(
            &mut draft.reply.raw.get_or_insert_default()["reasoning_content"],
            piece,
        );
    }
    for detail in list(&delta["reasoning_details"])
        .iter()
        .filter(|detail| detail.is_object())
    {
        add_detail(
            &mut draft.reply.raw.get_or_insert_default()["reasoning_details"],
            detail,
        );
    }
    for piece in list(&delta["tool_calls"]) {
        add_call(draft, piece);
    }
    let reason = string(&choice["finish_reason"]);
    if reason == "content_filter" || !string(&delta["refusal"]).is_empty() {
        draft.reply.stop = Stop::Refused;
    } else if reason == "length" {
        draft.reply.stop = Stop::Cut;
    }
    draft.closed |= !reason.is_empty() || choice["message"].is_object();
    if draft.closed
        && draft
            .parts
            .iter()
            .any(|part| part["extra_content"].is_object())
    {
        let extras = draft.parts.iter().map(|part| part["extra_content"].clone());
        draft.reply.raw.get_or_insert_default()["extra_content"] = extras.collect();
    }
}

fn count(draft: &mut Draft, usage: &Value) {
    let Some(prompt) = usage["prompt_tokens"].as_u64() else {
        return;
    };
    // Gemini counts its thinking in the total alone.
    let rest = usage["total_tokens"]
        .as_u64()
        .unwrap_or(0)
        .saturating_sub(prompt);
    let output = usage["completion_tokens"].as_u64().unwrap_or(0).max(rest);
    draft.tokens = Some(split_prompt(
        prompt,
        &usage["prompt_tokens_details"],
        output,
    ));
    // With the user's own key at OpenRouter, `cost` is only the fee on top of the maker's bill.
    let upstream = usage["cost_details"]["upstream_inference_cost"]
        .as_f64()
        .filter(|_| usage["is_byok"] == true);
    draft.cost = usage["cost"]
        .as_f64()
        .and_then(|cost| Money::from_usd(cost + upstream.unwrap_or(0.0)));
    draft.counted = true;
}

/// Joins the pieces of a reasoning block, as its signature covers the whole text.
fn add_detail(details: &mut Value, piece: &Value) {
    let Value::Array(details) = details else {
        return *details = json!([piece]);
    };
    let continues = |last: &&mut Value| {
        last["type"] == piece["type"]
            && last["index"] == piece["index"]
            && piece["type"] != "reasoning.encrypted"
    };
    let Some(last) = details.last_mut().filter(continues) else {
        return details.push(piece.clone());
    };
    for (field, value) in piece.as_object().into_iter().flatten() {
        match (field.as_str(), value) {
            ("text" | "summary", Value::String(more)) => extend(&mut last[field], more),
            (_, Value::Null) => {}
            (_, Value::String(text)) if text.is_empty() => {}
            _ => last[field] = value.clone(),
        }
    }
}

fn add_call(draft: &mut Draft, piece: &Value) {
    let (id, name) = (string(&piece["id"]), string(&piece["function"]["name"]));
    let calls = &mut draft.reply.calls;
    // Some servers give no index, or the same one to every call. There a name marks a new call.
    let known = draft
        .parts
        .iter()
        .rposition(|part| part["index"] == piece["index"])
        .filter(|&at| {
            let same = if id.is_empty() {
                piece["index"].is_number()
            } else {
                id == calls[at].id
            };
            name.is_empty() || calls[at].name.is_empty() || same
        });
    let at = known.unwrap_or_else(|| {
        draft.parts.push(json!({"index": piece["index"]}));
        calls.push(Call {
            id: id.into(),
            ..Call::default()
        });
        calls.len() - 1
    });
    if !name.is_empty() {
        calls[at].name = name.into();
    }
    let arguments = match &piece["function"]["arguments"] {
        whole @ Value::Object(_) => whole.to_string(),
        other => string(other).to_owned(),
    };
    draft.written += arguments.len();
    calls[at].arguments += &arguments;
    if piece["extra_content"].is_object() {
        draft.parts[at]["extra_content"] = piece["extra_content"].clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streamed(deltas: Value) -> Reply {
        let mut draft = Draft::default();
        for delta in list(&deltas) {
            feed(&mut draft, &json!({"choices": [{"delta": delta}]}));
        }
        feed(
            &mut draft,
            &json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
        );
        draft.reply
    }

    #[test]
    fn interleaved_calls_are_assembled_by_index() {
        let reply = streamed(json!([
            {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "read", "arguments": "{\"path\":"}}]},
            {"tool_calls": [{"index": 1, "id": "b", "function": {"name": "search", "arguments": "{}"}}]},
            {"tool_calls": [{"index": 0, "function": {"arguments": "\"x\"}"}}]},
        ]));
        let calls: Vec<_> = reply
            .calls
            .iter()
            .map(|call| (&*call.name, &*call.arguments))
            .collect();
        assert_eq!(calls, [("read", r#"{"path":"x"}"#), ("search", "{}")]);
    }

    #[test]
    fn calls_with_no_index_stay_apart_and_keep_their_signature() {
        let signed = json!({"google": {"thought_signature": "sig"}});
        let reply = streamed(json!([
            {"tool_calls": [{"function": {"name": "read", "arguments": "{}"}, "extra_content": signed}]},
            {"tool_calls": [{"function": {"name": "read", "arguments": "{}"}}]},
        ]));
        let sent = assistant(&reply, reply.raw.as_ref().unwrap(), true);
        let extras: Vec<_> = list(&sent["tool_calls"])
            .iter()
            .map(|call| &call["extra_content"])
            .collect();
        assert_eq!(extras, [&signed, &Value::Null]);
    }

    #[test]
    fn a_reasoning_block_is_joined_before_it_is_sent_back() {
        let reply = streamed(json!([
            {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "one "}]},
            {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "two", "signature": "s"}]},
        ]));
        let joined =
            json!([{"type": "reasoning.text", "index": 0, "text": "one two", "signature": "s"}]);
        assert_eq!(reply.raw.unwrap()["reasoning_details"], joined);
    }
}
