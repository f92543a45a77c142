//! Standard input on its way to the SDK. The SDK would leave an oversized or unreadable call unanswered, or answer
//! with a protocol error that no model sees, so such a call is swapped for one that ends in a tool error.

use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};

/// The tool that a swapped call names. It is in no list.
pub const UNREADABLE: &str = "fanout.unreadable";
const MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// What is kept of a message of any size. The rest is skipped as it streams by.
#[derive(Deserialize)]
struct Envelope {
    id: Value,
    method: String,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
struct Params {
    #[serde(rename = "_meta")]
    meta: Option<Value>,
}

pub fn open() -> DuplexStream {
    let (mut sink, source) = tokio::io::duplex(64 * 1024);
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let mut input = std::io::stdin().lock();
        while let Some(message) = next(&mut input) {
            if runtime.block_on(sink.write_all(&message)).is_err() {
                break;
            }
        }
    });
    source
}

pub fn explanation(arguments: &Map<String, Value>) -> String {
    arguments
        .get("why")
        .and_then(Value::as_str)
        .unwrap_or("The call could not be read.")
        .to_owned()
}

/// The next line, as the SDK should see it. `None` at the end.
fn next(input: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    input
        .take(MAX_MESSAGE_BYTES as u64 + 1)
        .read_until(b'\n', &mut line)
        .ok()
        .filter(|read| *read > 0)?;
    if line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
        let mut rest = RestOfLine {
            input,
            ended: false,
        };
        let envelope = serde_json::from_reader(BufReader::new(line.chain(&mut rest))).ok();
        std::io::copy(&mut rest, &mut std::io::sink()).ok()?;
        let why = "The call is larger than 1 MB. Name files in `read` in place of pasting them, or send fewer tasks.";
        return Some(
            envelope
                .map(|envelope| swapped(envelope, why))
                .unwrap_or_default(),
        );
    }
    if let Some(why) = flaw(&line)
        && let Ok(envelope) = serde_json::from_slice::<Envelope>(&line)
        && envelope.method == "tools/call"
    {
        return Some(swapped(envelope, why));
    }
    Some([line.trim_ascii_end(), b"\n"].concat())
}

/// What would keep the line from being read as a tool call.
fn flaw(line: &[u8]) -> Option<&'static str> {
    match serde_json::from_slice::<Value>(line) {
        Ok(call) if !call["params"]["name"].is_string() => {
            Some("The call has no `name`. Name one of the listed tools.")
        }
        Ok(call) if !matches!(call["params"]["arguments"], Value::Null | Value::Object(_)) => {
            Some("`arguments` must be a JSON object, such as {\"ids\":[\"a\"]}.")
        }
        Ok(_) => None,
        Err(_) => Some(
            "The call is nested too deeply, or holds text that is not Unicode. Send plain UTF-8 arguments.",
        ),
    }
}

/// Any other request goes on without its parameters, so that it is answered.
fn swapped(Envelope { id, method, params }: Envelope, why: &str) -> Vec<u8> {
    let mut kept = if method == "tools/call" {
        json!({"name": UNREADABLE, "arguments": {"why": why}})
    } else {
        json!({})
    };
    if let Some(meta) = params.meta {
        kept["_meta"] = meta;
    }
    format!(
        "{}\n",
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": kept})
    )
    .into_bytes()
}

struct RestOfLine<'a, R> {
    input: &'a mut R,
    ended: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.ended {
            return Ok(0);
        }
        let ready = self.input.fill_buf()?;
        let ready = &ready[..ready.len().min(buffer.len())];
        let end = ready.iter().position(|byte| *byte == b'\n');
        let taken = end.map_or(ready.len(), |end| end + 1);
        buffer[..taken].copy_from_slice(&ready[..taken]);
        self.input.consume(taken);
        self.ended = end.is_some();
        Ok(taken)
    }
}
