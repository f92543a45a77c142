//! Small models write a tool call as JSON in their text. This turns such text into the calls that were meant.

use serde_json::{Deserializer, Value};

use crate::model::{Call, Reply, ToolSpec};

const WRAPPERS: [&str; 6] = [
    "<tool_call>",
    "</tool_call>",
    "<tools>",
    "</tools>",
    "```json",
    "```",
];
/// How the chat templates of open models begin a call.
const OPENERS: [&str; 4] = ["<tool_call>", "<function=", "[TOOL_CALLS]", "<invoke name="];
/// Each start is parsed on its own, so their number bounds the work.
const MOST_STARTS: usize = 200;

/// Where in a reply a written call counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Accept {
    AmongProse,
    /// Only in a reply that is nothing but calls, so that an answer can quote one.
    Alone,
}

pub fn recover(reply: &mut Reply, tools: &[ToolSpec], accept: Accept) {
    let text = &reply.text;
    let mut calls = Vec::new();
    let mut prose = String::new();
    let mut done = 0;
    for (start, _) in text.match_indices(['{', '[']).take(MOST_STARTS) {
        let Some(before) = text
            .get(done..start)
            .map(|before| before.trim_end_matches([' ', '\t']))
        else {
            continue;
        };
        if !before.is_empty()
            && !before.ends_with(['\n', ':'])
            && !WRAPPERS.iter().any(|tag| before.ends_with(tag))
        {
            continue;
        }

        let mut values = Deserializer::from_str(&text[start..]).into_iter::<Value>();
        let Some(Ok(value)) = values.next() else {
            continue;
        };
        let listed = value.get("tool_calls").unwrap_or(&value);
        let written = listed
            .as_array()
            .map_or(std::slice::from_ref(listed), Vec::as_slice);
        let found: Option<Vec<_>> = written.iter().map(|value| call(value, tools)).collect();
        if let Some(found) = found.filter(|found| !found.is_empty()) {
            calls.extend(found);
            prose += before;
            done = start + values.byte_offset();
        }
    }

    prose += &text[done..];
    for wrapper in WRAPPERS {
        prose = prose.replace(wrapper, "");
    }
    if calls.is_empty() || accept == Accept::Alone && !prose.trim().is_empty() {
        return;
    }

    for (index, call) in calls.iter_mut().enumerate() {
        call.id = format!("call_{}_{index}", reply.prefix.get(..8).unwrap_or_default());
    }
    reply.text = prose.trim().to_owned();
    reply.calls = calls;
    reply.raw = None;
}

/// Whether the text holds a written call that `recover` has left. That is no report.
pub fn is_failed_call(text: &str) -> bool {
    let text = text.trim();
    let mut is_quoted = false;
    let is_tagged = text.lines().map(str::trim_start).any(|line| {
        is_quoted ^= line.starts_with("```");
        !is_quoted && OPENERS.iter().any(|tag| line.starts_with(tag))
    });
    let json = text.trim_start_matches("```json").trim_start();
    let first_key = json.strip_prefix('{').unwrap_or_default().trim_start();
    is_tagged || first_key.starts_with("\"name\"") && json.contains("\"arguments\"")
}

fn call(value: &Value, tools: &[ToolSpec]) -> Option<Call> {
    let value = value
        .get("function")
        .filter(|function| function.is_object())
        .unwrap_or(value);
    let name = ["name", "tool", "function"]
        .iter()
        .find_map(|key| value[key].as_str())?;
    let arguments = match ["arguments", "parameters", "args", "input"]
        .iter()
        .find_map(|key| value.get(key))?
    {
        Value::String(json) => json.clone(),
        other => other.to_string(),
    };
    tools.iter().any(|tool| tool.name == name).then(|| Call {
        id: String::new(),
        name: name.into(),
        arguments,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: &str = r#"{"name": "read", "arguments": {"path": "a"}}"#;

    fn calls(text: &str, accept: Accept) -> usize {
        let tools = [ToolSpec {
            name: "read".into(),
            description: String::new(),
            parameters: Value::Null,
        }];
        let mut reply = Reply {
            text: text.into(),
            ..Reply::default()
        };
        recover(&mut reply, &tools, accept);
        assert!(
            reply
                .calls
                .iter()
                .all(|call| call.arguments == r#"{"path":"a"}"#)
        );
        reply.calls.len()
    }

    #[test]
    fn bare_fenced_and_tagged_calls_are_found() {
        assert_eq!(calls(READ, Accept::Alone), 1);
        assert_eq!(
            calls(
                &format!("<tool_call>[{READ}, {READ}]</tool_call>"),
                Accept::Alone
            ),
            2
        );
        assert_eq!(
            calls(
                &format!("I will read é:\n```json\n{READ}\n```"),
                Accept::AmongProse
            ),
            1
        );
    }

    #[test]
    fn a_quoted_call_or_other_json_stays_text() {
        assert_eq!(
            calls(&format!("The fixture holds\n{READ}"), Accept::Alone),
            0
        );
        assert_eq!(
            calls(&format!("I added `{READ}` to it."), Accept::AmongProse),
            0
        );
        assert_eq!(
            calls(r#"{"name": "pkg", "arguments": []}"#, Accept::AmongProse),
            0
        );
    }
}
