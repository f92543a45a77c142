//! A model server on loopback that plays the recording. It keeps no state: each request says how far it has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Context, Result};
use crate::plan::toml_text;

const MAX_REQUEST_BYTES: u64 = 16 << 20;
/// The pace for a person who watches.
const BEFORE_REPLY: Duration = Duration::from_millis(700);
const BEFORE_WORD: Duration = Duration::from_millis(45);
const BEFORE_CALL: Duration = Duration::from_millis(500);
const OFF_SCRIPT: &str =
    "The recording has no reply to that. In a repository of your own, a real model would answer.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recording {
    pub request: String,
    pub files: BTreeMap<String, String>,
    conversation: Vec<Conversation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversation {
    /// Words of the message that opens it.
    cue: String,
    reply: Vec<Reply>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    text: String,
    /// It is true only if the message that it answers holds all of these.
    #[serde(default)]
    needs: Vec<String>,
    /// Each has a `tool`, beside that tool's arguments.
    #[serde(default)]
    call: Vec<serde_json::Map<String, Value>>,
}

impl Recording {
    pub fn embedded() -> Result<Self> {
        toml_text::parse("recording.toml", include_str!("recording.toml"))
    }

    /// The first reply of the newest conversation that has not been played yet.
    fn reply_to(&self, messages: &[Value]) -> Option<&Reply> {
        fn content(message: &Value) -> &str {
            message["content"].as_str().unwrap_or_default()
        }
        let from = |role: &'static str| {
            messages
                .iter()
                .rev()
                .filter(move |message| message["role"] == role)
                .map(content)
        };

        let conversation = from("user").find_map(|said| {
            self.conversation
                .iter()
                .find(|part| said.contains(&part.cue))
        })?;
        let reply = conversation
            .reply
            .iter()
            .find(|reply| from("assistant").all(|said| said.trim() != reply.text))?;
        let last = content(messages.last()?);
        reply
            .needs
            .iter()
            .all(|words| last.contains(words))
            .then_some(reply)
    }
}

/// Serves until it is dropped.
pub struct Playback {
    pub url: String,
    _server: AbortOnDropHandle<()>,
}

impl Playback {
    pub async fn start(recording: Recording, paced: bool) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .context("listen on loopback")?;
        let url = format!(
            "http://{}/v1",
            listener.local_addr().context("listen on loopback")?
        );
        let recording = Arc::new(recording);
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, recording.clone(), paced));
            }
        });
        Ok(Self {
            url,
            _server: AbortOnDropHandle::new(server),
        })
    }
}

async fn serve(mut stream: TcpStream, recording: Arc<Recording>, paced: bool) -> Option<()> {
    let body = read_body(&mut stream).await?;
    let request: Value = serde_json::from_slice(&body).ok()?;
    let messages = request["messages"].as_array()?;
    let (text, calls) = recording
        .reply_to(messages)
        .map_or((OFF_SCRIPT, &[][..]), |step| (&step.text, &step.call));

    let delta = |delta| json!({"choices": [{"delta": delta}]});
    let mut events = vec![(BEFORE_REPLY, delta(json!({"role": "assistant"})))];
    events.extend(
        text.split_inclusive(' ')
            .map(|piece| (BEFORE_WORD, delta(json!({"content": piece})))),
    );
    for (index, mut arguments) in calls.iter().cloned().enumerate() {
        let function = json!({"name": arguments.shift_remove("tool"), "arguments": json!(arguments).to_string()});
        let id = format!("call_{}_{index}", messages.len());
        events.push((
            BEFORE_CALL,
            delta(json!({"tool_calls": [{"index": index, "id": id, "function": function}]})),
        ));
    }

    let usage = json!({"prompt_tokens": body.len() / 4, "completion_tokens": json!([text, calls]).to_string().len() / 4});
    let reason = if calls.is_empty() {
        "stop"
    } else {
        "tool_calls"
    };
    events.push((
        BEFORE_WORD,
        json!({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage}),
    ));

    stream
        .write_all(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n",
        )
        .await
        .ok()?;
    for (pause, event) in events {
        if paced {
            tokio::time::sleep(pause).await;
        }
        stream
            .write_all(format!("data: {event}\n\n").as_bytes())
            .await
            .ok()?;
    }
    stream.write_all(b"data: [DONE]\n\n").await.ok()
}

async fn read_body(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines();
    let mut length = 0;
    while let Some(line) = lines
        .next_line()
        .await
        .ok()?
        .filter(|line| !line.is_empty())
    {
        if let Some(number) = line.to_lowercase().strip_prefix("content-length:") {
            length = number.trim().parse().ok()?;
        }
    }
    let mut body = Vec::new();
    lines
        .into_inner()
        .take(length)
        .read_to_end(&mut body)
        .await
        .ok()?;
    Some(body)
}
