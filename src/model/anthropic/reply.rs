//! The events of a reply from the Messages API. Its blocks are kept as they came, since thinking is signed.

use serde::Deserialize;
use serde_json::{Map, Value};
use serde_with::apply;

use crate::model::draft::{Counts, Draft, Reader, extend, reported_cost};
use crate::model::ending::Ending;
use crate::model::lenient::{self, or_default};
use crate::model::message::Call;
use crate::plan::money::Tokens;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    MessageStart {
        message: StartedMessage,
    },
    ContentBlockStart {
        content_block: Value,
    },
    ContentBlockDelta {
        index: Option<usize>,
        delta: BlockDelta,
    },
    MessageDelta {
        delta: MessageDelta,
        usage: ApiUsage,
    },
    MessageStop,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct StartedMessage {
    usage: ApiUsage,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct BlockStart {
    #[serde(rename = "type")]
    kind: BlockKind,
    text: String,
    id: String,
    name: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BlockKind {
    Text,
    ToolUse,
    #[serde(alias = "redacted_thinking")]
    Thinking,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct BlockDelta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct MessageDelta {
    stop_reason: String,
    stop_details: StopDetails,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct StopDetails {
    explanation: String,
}

/// A report of one call's tokens, which Claude Code passes on too. Each is cumulative, and may leave out what an
/// earlier one said.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Clone, Copy, Default, Deserialize)]
pub struct ApiUsage {
    /// Without the cache's.
    pub input_tokens: Option<u64>,
    pub cache_read_input_tokens: Option<u64>,
    pub cache_creation_input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

impl ApiUsage {
    /// A server with no cache says nothing of one.
    pub fn is_whole(&self) -> bool {
        self.input_tokens.is_some() && self.output_tokens.is_some()
    }

    /// The tokens that it reports, which are too few unless it is whole.
    pub fn reported(&self) -> Tokens {
        let mut counts = Counts::default();
        self.update(&mut counts);
        counts.reported()
    }

    fn update(&self, counts: &mut Counts) {
        counts.input = self.input_tokens.or(counts.input);
        counts.cache_read = self.cache_read_input_tokens.or(counts.cache_read);
        counts.cache_write = self.cache_creation_input_tokens.or(counts.cache_write);
        counts.output = self.output_tokens.or(counts.output);
    }
}

struct Block {
    kind: BlockKind,
    raw: Map<String, Value>,
}

impl Block {
    fn is_blank_text(&self) -> bool {
        let text = self.raw.get("text").and_then(Value::as_str);
        self.kind == BlockKind::Text && text.is_none_or(|text| text.trim().is_empty())
    }
}

#[derive(Default)]
pub struct Blocks(Vec<Block>);

impl Reader for Blocks {
    fn take(&mut self, event: &Value, draft: &mut Draft) {
        match lenient::read(event) {
            Event::MessageStart { message } => {
                // A gateway that tries again in the middle of a reply splices two of them.
                if !self.0.is_empty() {
                    draft.ending = Ending::Spliced;
                }
                message.usage.update(&mut draft.counts);
            }
            Event::ContentBlockStart { content_block } => self.start(content_block, draft),
            Event::ContentBlockDelta { index, delta } => {
                if let Some(block) = index.and_then(|index| self.0.get_mut(index)) {
                    add_delta(block, delta, draft);
                }
            }
            Event::MessageDelta { delta, usage } => {
                usage.update(&mut draft.counts);
                draft.counts.output_is_final = usage.output_tokens.is_some();
                draft.cost = reported_cost(&event["usage"]);
                draft.ending.add(Ending::of(&delta.stop_reason));
                if draft.ending == Ending::Refused && draft.reply.text.is_empty() {
                    draft.reply.text = delta.stop_details.explanation;
                }
            }
            Event::MessageStop => self.close(draft),
            Event::Other => {}
        }
    }
}

impl Blocks {
    fn start(&mut self, block: Value, draft: &mut Draft) {
        let start: BlockStart = lenient::read(&block);
        let Value::Object(raw) = block else {
            return;
        };

        draft.reply.text += &start.text;
        if start.kind == BlockKind::ToolUse {
            draft.reply.calls.push(Call {
                id: start.id,
                name: start.name,
                arguments: String::new(),
            });
        }
        self.0.push(Block {
            kind: start.kind,
            raw,
        });
    }

    fn close(&mut self, draft: &mut Draft) {
        let mut blocks = std::mem::take(&mut self.0);
        let tool_uses = blocks
            .iter_mut()
            .filter(|block| block.kind == BlockKind::ToolUse);
        for (block, call) in tool_uses.zip(&mut draft.reply.calls) {
            call.arguments = match block.raw.shift_remove("partial_json") {
                Some(streamed) => lenient::read(&streamed),
                None => block.raw.get("input").unwrap_or(&Value::Null).to_string(),
            };
            let input = call.parse().unwrap_or_default();
            block.raw.insert("input".into(), input.into());
        }

        // Without thinking, the reply's text and calls say all that the blocks do.
        if blocks.iter().any(|block| block.kind == BlockKind::Thinking) {
            blocks.retain(|block| !block.is_blank_text());
            draft.reply.raw = Some(blocks.into_iter().map(|block| block.raw).collect());
        }
        draft.closed = true;
    }
}

fn add_delta(block: &mut Block, delta: BlockDelta, draft: &mut Draft) {
    if let Some(text) = &delta.text {
        extend(&mut block.raw, "text", text);
        draft.reply.text += text;
        draft.written += text.len();
    }
    if let Some(thinking) = &delta.thinking {
        extend(&mut block.raw, "thinking", thinking);
        draft.written += thinking.len();
    }
    if let Some(signature) = &delta.signature {
        extend(&mut block.raw, "signature", signature);
    }
    if let Some(arguments) = &delta.partial_json {
        extend(&mut block.raw, "partial_json", arguments);
        draft.written += arguments.len();
    }
}
