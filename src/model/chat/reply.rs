//! The chunks of a reply from Chat Completions. Calls are put together however the server numbers their pieces.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Number, Value};
use serde_with::apply;

use super::Reasoning;
use crate::model::draft::{Draft, PromptDetails, Reader, extend, reported_cost};
use crate::model::ending::Ending;
use crate::model::lenient::{self, List, or_default};
use crate::model::message::Call;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Chunk {
    choices: List<Choice>,
    usage: Option<Value>,
    x_groq: GroqFields,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct GroqFields {
    usage: Option<Value>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Choice {
    delta: Option<Delta>,
    /// A server that ignores `stream` sends the whole message.
    message: Option<Delta>,
    finish_reason: String,
    /// The maker's own, from OpenRouter.
    native_finish_reason: String,
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    /// From Mistral's reasoning models.
    Parts(List<Part>),
    #[default]
    None,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Part {
    #[serde(rename = "type")]
    kind: String,
    text: String,
    thinking: List<Part>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Delta {
    content: Content,
    refusal: String,
    reasoning: String,
    reasoning_content: Option<String>,
    reasoning_details: List<Option<Map<String, Value>>>,
    tool_calls: List<CallPiece>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct CallPiece {
    index: Option<CallIndex>,
    id: String,
    function: FunctionPiece,
    extra_content: Option<Map<String, Value>>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(untagged)]
enum CallIndex {
    Number(Number),
    Text(String),
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct FunctionPiece {
    name: String,
    arguments: Option<Arguments>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Arguments {
    Piece(String),
    Whole(Map<String, Value>),
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct ApiUsage {
    prompt_tokens: Option<u64>,
    prompt_tokens_details: PromptDetails,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

#[derive(Default)]
pub struct Chunks {
    reasoning: Reasoning,
    /// The place among the reply's calls of the latest one with each index.
    latest_calls: HashMap<Option<CallIndex>, usize>,
}

impl Reader for Chunks {
    fn take(&mut self, chunk: &Value, draft: &mut Draft) {
        let chunk: Chunk = lenient::read(chunk);
        if let Some(usage) = chunk.usage.or(chunk.x_groq.usage) {
            count(&usage, draft);
        }
        let Some(choice) = chunk.choices.0.into_iter().next() else {
            return;
        };
        draft.closed |= !choice.finish_reason.is_empty() || choice.message.is_some();
        draft.ending.add(Ending::of(&choice.finish_reason));
        if choice.native_finish_reason == "MALFORMED_FUNCTION_CALL" {
            draft.ending.add(Ending::of(&choice.native_finish_reason));
        }

        let delta = choice.delta.or(choice.message).unwrap_or_default();
        if !delta.refusal.is_empty() {
            draft.ending.add(Ending::Refused);
        }
        add_content(delta.content, draft);
        draft.written += delta.reasoning.len();
        draft.reply.text += &delta.refusal;
        if let Some(piece) = &delta.reasoning_content {
            draft.written += piece.len();
            let so_far = self.reasoning.reasoning_content.get_or_insert_default();
            so_far.push_str(piece);
        }
        for piece in delta.reasoning_details.0.into_iter().flatten() {
            self.add_detail(piece);
        }
        for piece in delta.tool_calls.0 {
            self.add_call(piece, draft);
        }
    }

    fn finish(&mut self, draft: &mut Draft) {
        let mut reasoning = std::mem::take(&mut self.reasoning);
        if reasoning.extra_content.iter().all(Option::is_none) {
            reasoning.extra_content.clear();
        }
        if reasoning != Reasoning::default() {
            draft.reply.raw = serde_json::to_value(reasoning).ok();
        }
    }
}

impl Chunks {
    /// Joins the pieces of a reasoning block, as its signature covers the whole text.
    fn add_detail(&mut self, piece: Map<String, Value>) {
        let details = &mut self.reasoning.reasoning_details;
        let Some(last) = details.last_mut().filter(|last| continues(last, &piece)) else {
            details.push(piece);
            return;
        };
        for (field, value) in piece {
            match (field.as_str(), &value) {
                ("text" | "summary", Value::String(more)) => extend(last, &field, more),
                (_, Value::Null) => {}
                (_, Value::String(text)) if text.is_empty() => {}
                _ => {
                    last.insert(field, value);
                }
            }
        }
    }

    fn add_call(&mut self, piece: CallPiece, draft: &mut Draft) {
        let calls = &mut draft.reply.calls;
        let at = match self.latest_calls.get(&piece.index) {
            Some(&at) if piece.continues(&calls[at]) => at,
            _ => {
                self.latest_calls.insert(piece.index, calls.len());
                self.reasoning.extra_content.push(None);
                calls.push(Call {
                    id: piece.id,
                    ..Call::default()
                });
                calls.len() - 1
            }
        };

        if !piece.function.name.is_empty() {
            calls[at].name = piece.function.name;
        }
        let arguments = match piece.function.arguments {
            Some(Arguments::Piece(piece)) => piece,
            Some(Arguments::Whole(whole)) => Value::Object(whole).to_string(),
            None => String::new(),
        };
        draft.written += arguments.len();
        calls[at].arguments += &arguments;
        if piece.extra_content.is_some() {
            self.reasoning.extra_content[at] = piece.extra_content;
        }
    }
}

impl CallPiece {
    /// Some servers give no index, or the same one to every call. There a name marks a new call.
    fn continues(&self, call: &Call) -> bool {
        let same = if self.id.is_empty() {
            matches!(self.index, Some(CallIndex::Number(_)))
        } else {
            self.id == call.id
        };
        same || self.function.name.is_empty() || call.name.is_empty()
    }
}

fn add_content(content: Content, draft: &mut Draft) {
    match content {
        Content::Text(text) => {
            draft.written += text.len();
            draft.reply.text += &text;
        }
        Content::Parts(parts) => {
            for part in parts.0 {
                let thoughts = part.thinking.iter().map(|thought| thought.text.len());
                draft.written += part.text.len() + thoughts.sum::<usize>();
                if part.kind == "text" {
                    draft.reply.text += &part.text;
                }
            }
        }
        Content::None => {}
    }
}

fn continues(detail: &Map<String, Value>, piece: &Map<String, Value>) -> bool {
    let same = |field| {
        detail.get(field).unwrap_or(&Value::Null) == piece.get(field).unwrap_or(&Value::Null)
    };
    let encrypted = piece
        .get("type")
        .is_some_and(|kind| kind == "reasoning.encrypted");
    same("type") && same("index") && !encrypted
}

fn count(report: &Value, draft: &mut Draft) {
    let usage: ApiUsage = lenient::read(report);
    // Gemini counts its thinking in the total alone.
    let beyond_prompt = match (usage.total_tokens, usage.prompt_tokens) {
        (Some(total), Some(prompt)) if total > prompt => Some(total - prompt),
        _ => None,
    };
    draft.counts.take_openai(
        usage.prompt_tokens,
        &usage.prompt_tokens_details,
        usage.completion_tokens.max(beyond_prompt),
    );

    // An earlier cost was for fewer tokens.
    let cost = reported_cost(report);
    if cost.is_some() || usage.prompt_tokens.is_some() {
        draft.cost = cost;
    }
}
