//! The body of a call to the Responses API. The order of its fields is fixed, as the provider caches by prefix.

use serde::Serialize;
use serde_json::Value;

use crate::model::client::Prepared;
use crate::model::message::Message;

#[derive(Serialize)]
pub struct Body<'a> {
    model: &'a str,
    max_output_tokens: u64,
    stream: bool,
    store: bool,
    prompt_cache_key: &'a str,
    instructions: &'a str,
    tools: Vec<Tool<'a>>,
    input: Vec<Item<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    include: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Reasoning<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: &'a str,
    },
    #[serde(untagged)]
    Message(Words<'a>),
    #[serde(untagged)]
    Replayed(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "snake_case")]
enum Words<'a> {
    User(&'a str),
    Assistant(&'a str),
    #[serde(rename = "user")]
    Image([InputImage; 1]),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "input_image")]
struct InputImage {
    image_url: String,
    detail: &'static str,
}

#[derive(Serialize)]
struct Reasoning<'a> {
    effort: &'a str,
}

pub fn body<'a>(call: &'a Prepared) -> Body<'a> {
    let model = call.model;
    let tools = call.request.tools.iter().map(|tool| Tool {
        name: &tool.name,
        description: &tool.description,
        parameters: &tool.parameters,
        // Strict mode, which is this API's default, would make every optional argument required.
        strict: false,
    });
    // Models that don't reason refuse to be asked for their reasoning.
    let mut include = Vec::new();
    if !model.name.starts_with("gpt-4") {
        include.push("reasoning.encrypted_content");
    }
    let effort = model.profile.effort.as_deref();

    Body {
        model: model.name,
        max_output_tokens: model.max_output,
        stream: true,
        store: false,
        prompt_cache_key: call.cache_key(),
        instructions: call.request.system,
        tools: tools.collect(),
        input: input(call),
        include,
        reasoning: effort.map(|effort| Reasoning { effort }),
    }
}

fn input<'a>(call: &'a Prepared) -> Vec<Item<'a>> {
    let mut input = Vec::new();
    for (message, raw) in call.messages() {
        match (message, raw) {
            (Message::User(text), _) => input.push(Item::Message(Words::User(text))),
            (Message::Image(image), _) => input.push(Item::Message(Words::Image([InputImage {
                image_url: image.url(),
                detail: "auto",
            }]))),
            (Message::Result { call, text, .. }, _) => input.push(Item::FunctionCallOutput {
                call_id: call,
                output: text,
            }),
            (Message::Reply(_), Some(Value::Array(items))) => {
                input.extend(items.iter().map(Item::Replayed));
            }
            (Message::Reply(reply), _) => {
                if !reply.text.is_empty() {
                    input.push(Item::Message(Words::Assistant(&reply.text)));
                }
                for call in &reply.calls {
                    input.push(Item::FunctionCall {
                        call_id: &call.id,
                        name: &call.name,
                        arguments: call.sound_arguments(),
                    });
                }
            }
        }
    }
    input
}
