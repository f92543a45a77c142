//! The body of a call to Chat Completions. The order of its fields is fixed, as servers cache by prefix.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Reasoning;
use crate::model::anthropic::request::CacheControl;
use crate::model::client::{Model, Prepared};
use crate::model::lenient;
use crate::model::message::{Message, Reply};

/// Gemini's documented stand-in for the signature of a call that it did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";

#[derive(Serialize)]
pub struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    tools: Vec<Tool<'a>>,
    messages: Vec<ChatMessage<'a>>,
    #[serde(flatten)]
    limit: OutputLimit,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum OutputLimit {
    MaxTokens(u64),
    MaxCompletionTokens(u64),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage<'a> {
    System {
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Tool {
        tool_call_id: &'a str,
        content: Content<'a>,
    },
    Assistant {
        content: Content<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        reasoning_details: Vec<Map<String, Value>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Cached([CachedText<'a>; 1]),
    Null,
    Parts(Vec<Part<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct CachedText<'a> {
    text: Cow<'a, str>,
    cache_control: CacheControl,
}

#[derive(Serialize)]
struct ToolCall<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    function: CalledFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<ExtraContent>,
}

#[derive(Serialize)]
struct CalledFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ExtraContent {
    Google {
        thought_signature: &'static str,
    },
    #[serde(untagged)]
    Replayed(Map<String, Value>),
}

impl ChatMessage<'_> {
    fn mark_for_cache(&mut self) {
        let (Self::System { content }
        | Self::User { content }
        | Self::Tool { content, .. }
        | Self::Assistant { content, .. }) = self;
        if let Content::Text(text) = content {
            *content = Content::Cached([CachedText {
                text: std::mem::take(text),
                cache_control: CacheControl::Ephemeral,
            }]);
        }
    }
}

pub fn body<'a>(call: &'a Prepared) -> Body<'a> {
    let model = call.model;
    let tools = call.request.tools.iter().map(|tool| Tool {
        function: Function {
            name: &tool.name,
            description: &tool.description,
            parameters: &tool.parameters,
        },
    });
    Body {
        model: model.name,
        stream: true,
        stream_options: StreamOptions {
            include_usage: true,
        },
        tools: tools.collect(),
        messages: messages(call),
        limit: output_limit(model),
        reasoning_effort: model.profile.effort.as_deref(),
    }
}

/// OpenAI's own models refuse the older name, and other servers ignore the newer one.
fn output_limit(model: &Model) -> OutputLimit {
    let named_like_openais = ["gpt-", "o1", "o3", "o4"]
        .iter()
        .any(|start| model.name.starts_with(start));
    let from_openai = named_like_openais && !model.name.starts_with("gpt-oss");
    if from_openai || model.provider.base_url.contains("openai.azure") {
        OutputLimit::MaxCompletionTokens(model.max_output)
    } else {
        OutputLimit::MaxTokens(model.max_output)
    }
}

fn messages<'a>(call: &'a Prepared) -> Vec<ChatMessage<'a>> {
    let mut messages = vec![ChatMessage::System {
        content: Content::Text(call.request.system.into()),
    }];
    for (message, raw) in call.messages() {
        match message {
            Message::User(text) => add_to_user(
                &mut messages,
                Part::Text {
                    text: (*text).into(),
                },
            ),
            Message::Image(image) => {
                let image_url = ImageUrl { url: image.url() };
                add_to_user(&mut messages, Part::ImageUrl { image_url });
            }
            Message::Result { call, text, .. } => messages.push(ChatMessage::Tool {
                tool_call_id: call,
                content: Content::Text(Cow::Borrowed(text)),
            }),
            Message::Reply(reply) if reply.text.trim().is_empty() && reply.calls.is_empty() => {}
            Message::Reply(reply) => messages.push(assistant(reply, raw, call.model)),
        }
    }

    // Behind a gateway, Anthropic's models still cache only what is marked.
    if call.model.name.starts_with("anthropic/") {
        for index in [0, messages.len() - 1] {
            messages[index].mark_for_cache();
        }
    }
    messages
}

/// Many chat templates refuse two user messages in a row, and a list of parts that holds only text.
fn add_to_user<'a>(messages: &mut Vec<ChatMessage<'a>>, part: Part<'a>) {
    let Some(ChatMessage::User { content }) = messages.last_mut() else {
        let content = match part {
            Part::Text { text } => Content::Text(text),
            image => Content::Parts(vec![image]),
        };
        return messages.push(ChatMessage::User { content });
    };
    match (&mut *content, part) {
        (Content::Text(before), Part::Text { text }) => before.to_mut().extend(["\n\n", &text]),
        (Content::Text(before), image) => {
            let text = std::mem::take(before);
            *content = Content::Parts(vec![Part::Text { text }, image]);
        }
        (Content::Parts(parts), part) => parts.push(part),
        (Content::Cached(_) | Content::Null, _) => {
            unreachable!("the marks are set last, and only a reply has no content")
        }
    }
}

fn assistant<'a>(reply: &'a Reply, raw: Option<&Value>, model: &Model) -> ChatMessage<'a> {
    let gemini =
        model.provider.base_url.contains("googleapis.com") || model.name.starts_with("gemini");
    let reasoning: Reasoning = raw.map(lenient::read).unwrap_or_default();
    let mut signatures = reasoning.extra_content.into_iter();

    let mut tool_calls = Vec::new();
    for call in &reply.calls {
        let extra_content = match signatures.next().flatten() {
            Some(signature) => Some(ExtraContent::Replayed(signature)),
            None if gemini && tool_calls.is_empty() => Some(ExtraContent::Google {
                thought_signature: UNSIGNED,
            }),
            None => None,
        };
        tool_calls.push(ToolCall {
            id: &call.id,
            kind: "function",
            function: CalledFunction {
                name: &call.name,
                arguments: call.sound_arguments(),
            },
            extra_content,
        });
    }
    // Bedrock, behind a gateway, refuses a blank block of text.
    let content = if reply.text.trim().is_empty() {
        Content::Null
    } else {
        Content::Text(Cow::Borrowed(&reply.text))
    };
    ChatMessage::Assistant {
        content,
        reasoning_content: reasoning.reasoning_content,
        reasoning_details: reasoning.reasoning_details,
        tool_calls,
    }
}
