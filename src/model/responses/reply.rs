//! The events of a reply from the Responses API. Its output items are kept as they came, to be sent back.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_with::apply;

use crate::model::draft::{Draft, PromptDetails, Reader, reported_cost};
use crate::model::ending::Ending;
use crate::model::lenient::{self, List, or_default};
use crate::model::message::Call;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: EventKind,
    /// A piece of text, reasoning or arguments, whatever the kind.
    delta: String,
    item: Value,
    response: Response,
}

#[derive(Default, Deserialize)]
enum EventKind {
    #[serde(
        rename = "response.output_text.delta",
        alias = "response.refusal.delta"
    )]
    Text,
    #[serde(rename = "response.function_call_arguments.delta")]
    Arguments,
    #[serde(rename = "response.output_item.done")]
    ItemDone,
    #[serde(rename = "response.completed")]
    Completed,
    #[serde(rename = "response.incomplete")]
    Incomplete,
    #[serde(rename = "response.failed")]
    Failed,
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Response {
    status: String,
    incomplete_details: IncompleteDetails,
    output: Vec<Value>,
    usage: Value,
}

impl Response {
    fn ending(&self) -> Ending {
        let reason = Ending::of(&self.incomplete_details.reason);
        match (self.status.as_str(), reason) {
            ("incomplete", Ending::Unsaid | Ending::Normal | Ending::Calls) => Ending::Cut,
            // The name of the closing event has said so.
            ("", Ending::Unsaid) => Ending::Normal,
            (status, Ending::Unsaid) => Ending::of(status),
            (_, reason) => reason,
        }
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct IncompleteDetails {
    reason: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct ApiUsage {
    input_tokens: Option<u64>,
    input_tokens_details: PromptDetails,
    output_tokens: Option<u64>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message {
        content: List<Part>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        arguments: String,
    },
    Reasoning {
        encrypted_content: Option<String>,
        content: Vec<IgnoredAny>,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Part {
    #[serde(rename = "type")]
    kind: PartKind,
    text: String,
    refusal: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartKind {
    Refusal,
    #[default]
    #[serde(other)]
    Other,
}

/// The output items that are done.
#[derive(Default)]
pub struct Items(Vec<Value>);

impl Reader for Items {
    fn take(&mut self, event: &Value, draft: &mut Draft) {
        let event: Event = lenient::read(event);
        draft.written += event.delta.len();
        match event.kind {
            EventKind::Text => draft.reply.text += &event.delta,
            EventKind::Arguments => draft.ending.add(Ending::Calls),
            EventKind::ItemDone => self.0.push(event.item),
            EventKind::Completed => self.close(event.response, draft),
            EventKind::Incomplete => {
                let response = Response {
                    status: "incomplete".into(),
                    ..event.response
                };
                self.close(response, draft);
            }
            EventKind::Failed => count(&event.response.usage, draft),
            EventKind::Other => {}
        }
    }
}

impl Items {
    fn close(&mut self, response: Response, draft: &mut Draft) {
        count(&response.usage, draft);
        draft.ending.add(response.ending());
        let mut output = std::mem::take(&mut self.0);
        if output.len() < response.output.len() {
            output = response.output;
        }

        let reply = &mut draft.reply;
        let text_was_streamed = !reply.text.is_empty();
        let mut replayable = true;
        for item in &output {
            match lenient::read(item) {
                Item::Message { content } => {
                    for part in content.0 {
                        if part.kind == PartKind::Refusal {
                            draft.ending.add(Ending::Refused);
                        }
                        if !text_was_streamed {
                            reply.text.extend([part.text, part.refusal]);
                        }
                    }
                }
                Item::FunctionCall {
                    call_id,
                    name,
                    arguments,
                } => reply.calls.push(Call {
                    id: call_id,
                    name,
                    arguments,
                }),
                // With nothing stored, reasoning that has only an id can't be looked up again.
                Item::Reasoning {
                    encrypted_content,
                    content,
                } => replayable &= encrypted_content.is_some() || !content.is_empty(),
                Item::Other => {}
            }
        }

        if replayable && reply.calls.iter().all(|call| call.parse().is_ok()) {
            reply.raw = Some(output.into());
        }
        draft.closed = true;
    }
}

fn count(report: &Value, draft: &mut Draft) {
    let usage: ApiUsage = lenient::read(report);
    draft.counts.take_openai(
        usage.input_tokens,
        &usage.input_tokens_details,
        usage.output_tokens,
    );
    draft.cost = reported_cost(report);
}
