//! The body of a call to the Messages API. The order of its fields is fixed, as the provider caches by prefix.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::model::client::{Model, Prepared};
use crate::model::message::{Message, Reply};

/// These take a budget of thinking tokens. Later models take an effort, and refuse a budget.
const BUDGETED: [&str; 5] = ["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"];
const SMALLEST_BUDGET: u64 = 1024;

#[derive(Serialize)]
pub struct Body<'a> {
    model: &'a str,
    max_tokens: u64,
    stream: bool,
    system: [Block<'a>; 1],
    tools: Vec<Tool<'a>>,
    messages: Vec<Turn<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<Thinking>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig<'a>>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

#[derive(Serialize)]
struct Turn<'a> {
    role: Role,
    content: Vec<Block<'a>>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    User,
    Assistant,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheControl>,
    },
    Image {
        source: ImageSource<'a>,
    },
    ToolUse {
        id: String,
        name: &'a str,
        input: Map<String, Value>,
    },
    ToolResult {
        tool_use_id: String,
        content: &'a str,
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheControl>,
    },
    #[serde(untagged)]
    Replayed(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct ImageSource<'a> {
    media_type: &'a str,
    data: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CacheControl {
    Ephemeral,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Thinking {
    Enabled { budget_tokens: u64 },
    Adaptive,
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    effort: &'a str,
}

impl Block<'_> {
    fn cache_mark(&mut self) -> Option<&mut Option<CacheControl>> {
        match self {
            Self::Text { cache_control, .. } | Self::ToolResult { cache_control, .. } => {
                Some(cache_control)
            }
            _ => None,
        }
    }
}

pub fn is_budgeted(model: &str) -> bool {
    let model = model.replace('.', "-");
    BUDGETED.iter().any(|mark| model.contains(mark))
}

pub fn body<'a>(call: &'a Prepared) -> Body<'a> {
    let model = call.model;
    let tools = call.request.tools.iter().map(|tool| Tool {
        name: &tool.name,
        description: &tool.description,
        input_schema: &tool.parameters,
    });
    let mut body = Body {
        model: model.name,
        max_tokens: model.max_output,
        stream: true,
        system: [Block::Text {
            text: call.request.system,
            cache_control: Some(CacheControl::Ephemeral),
        }],
        tools: tools.collect(),
        messages: turns(call),
        thinking: None,
        output_config: None,
    };

    match model.profile.effort.as_deref() {
        None | Some("none") => {}
        Some(effort) if is_budgeted(model.name) => body.thinking = budget(model, effort),
        Some(effort) => {
            let effort = if effort == "minimal" { "low" } else { effort };
            body.thinking = Some(Thinking::Adaptive);
            body.output_config = Some(OutputConfig { effort });
        }
    }
    body
}

/// `None` where the reply would have no room left.
fn budget(model: &Model, effort: &str) -> Option<Thinking> {
    let eighths = match effort {
        "minimal" | "low" => 1,
        "medium" => 3,
        _ => 6,
    };
    let budget_tokens = (model.max_output / 8 * eighths).max(SMALLEST_BUDGET);
    (budget_tokens < model.max_output).then_some(Thinking::Enabled { budget_tokens })
}

fn turns<'a>(call: &'a Prepared) -> Vec<Turn<'a>> {
    let mut turns: Vec<Turn> = Vec::new();
    for (message, raw) in call.messages() {
        let turn = match message {
            Message::User(text) => Turn {
                role: Role::User,
                content: text_blocks(text),
            },
            Message::Image(image) => Turn {
                role: Role::User,
                content: vec![Block::Image {
                    source: ImageSource {
                        media_type: &image.media_type,
                        data: &image.data,
                    },
                }],
            },
            Message::Result { call, text, error } => Turn {
                role: Role::User,
                content: vec![Block::ToolResult {
                    tool_use_id: id(call),
                    content: text,
                    is_error: *error,
                    cache_control: None,
                }],
            },
            Message::Reply(reply) => Turn {
                role: Role::Assistant,
                content: reply_blocks(reply, raw),
            },
        };
        match turns.last_mut() {
            Some(last) if last.role == turn.role => last.content.extend(turn.content),
            _ if turn.content.is_empty() => {}
            _ => turns.push(turn),
        }
    }

    // What a conversation opens with before its task, such as the house rules, is shared with other conversations.
    if let Some([shared, _, ..]) = turns.first_mut().map(|turn| &mut turn.content[..])
        && let Some(mark) = shared.cache_mark()
    {
        *mark = Some(CacheControl::Ephemeral);
    }
    // The newest mark writes the cache, and the one before finds it however many blocks lie between them.
    let users = turns.iter_mut().filter(|turn| turn.role == Role::User);
    for turn in users.rev().take(2) {
        if let Some(mark) = turn.content.iter_mut().rev().find_map(Block::cache_mark) {
            *mark = Some(CacheControl::Ephemeral);
        }
    }
    turns
}

fn reply_blocks<'a>(reply: &'a Reply, raw: Option<&'a Value>) -> Vec<Block<'a>> {
    if let Some(Value::Array(blocks)) = raw {
        return blocks.iter().map(Block::Replayed).collect();
    }
    let mut blocks = text_blocks(&reply.text);
    for call in &reply.calls {
        blocks.push(Block::ToolUse {
            id: id(&call.id),
            name: &call.name,
            input: call.parse().unwrap_or_default(),
        });
    }
    blocks
}

/// The API refuses a blank block.
fn text_blocks(text: &str) -> Vec<Block<'_>> {
    if text.trim().is_empty() {
        return Vec::new();
    }
    vec![Block::Text {
        text,
        cache_control: None,
    }]
}

/// Another provider's ids can hold characters that this API refuses.
fn id(call: &str) -> String {
    call.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
