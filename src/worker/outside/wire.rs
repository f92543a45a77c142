//! Lines of JSON to and from an agent's process. Sending never blocks, and nothing it prints can exhaust memory.
//!
//! JSON-RPC is the few functions here. rpc.rs says why no library's connection is used.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::rpc::{Answer, Incoming, Refusal, Request, RequestId, Response, RpcError};
use crate::agent::Halt;
use crate::error::{Error, Result};
use crate::model::lenient;
use crate::plan::outcome::Outcome;
use crate::process::{Child, Command, Pipe, sandbox};
use crate::sync::lock;
use crate::text;

/// A longer line ends the turn: it may be a reply or a request, for which both sides would wait.
const MAX_LINE_BYTES: usize = 32 * 1024 * 1024;
const STDERR_BYTES: usize = 1500;
/// How long an agent has to store its conversation and leave once its input is closed.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Wire {
    name: String,
    cancel: CancellationToken,
    process: Option<Process>,
    /// The end of its stderr, and of what on its stdout was not JSON.
    stderr_tail: Arc<Mutex<Vec<u8>>>,
    requests: u64,
}

struct Process {
    child: Child,
    input: mpsc::UnboundedSender<String>,
    output: Pipe<ChildStdout>,
    line: Vec<u8>,
    listener: AbortOnDropHandle<()>,
}

impl Wire {
    pub fn new(name: String, cancel: CancellationToken) -> Self {
        Self {
            name,
            cancel,
            process: None,
            stderr_tail: Arc::default(),
            requests: 0,
        }
    }

    /// Starts the agent, in place of any earlier process.
    pub async fn launch(&mut self, command: Command) -> Result<()> {
        self.close().await;
        let (child, stdin, stdout, stderr) = command.spawn()?;
        let (input, lines) = mpsc::unbounded_channel();
        tokio::spawn(feed(stdin, lines));
        self.stderr_tail = Arc::default();
        self.requests = 0;
        let listener =
            AbortOnDropHandle::new(tokio::spawn(listen(stderr, self.stderr_tail.clone())));
        self.process = Some(Process {
            child,
            input,
            output: Pipe::new(stdout),
            line: Vec::new(),
            listener,
        });
        Ok(())
    }

    pub fn send(&self, frame: impl Serialize) {
        let Some(process) = &self.process else {
            return;
        };
        match serde_json::to_string(&frame) {
            Ok(line) => {
                let _ = process.input.send(line + "\n");
            }
            Err(error) => tracing::warn!("could not write a message to {}: {error}", self.name),
        }
    }

    /// The next JSON object, or `None` once the agent is gone. It can be dropped halfway without loss.
    pub async fn receive(&mut self) -> Option<Value> {
        let Process {
            child,
            output,
            line,
            ..
        } = self.process.as_mut()?;
        tokio::select! {
            frame = next_frame(&mut output.reader, line, &self.stderr_tail) => return frame,
            _ = child.wait() => {}
        }
        output.end_here();
        next_frame(&mut output.reader, line, &self.stderr_tail).await
    }

    /// Whether the agent has crashed or been ended.
    pub fn is_closed(&self) -> bool {
        self.process.is_none()
    }

    /// The next frame, for a driver that can't go on without one.
    pub async fn expect(&mut self) -> Result<Value, Halt> {
        let cancel = self.cancel.clone();
        match cancel.run_until_cancelled(self.receive()).await {
            Some(Some(frame)) => Ok(frame),
            Some(None) => Err(self.crash().await.into()),
            None => Err(Halt::Ended(Outcome::Stopped)),
        }
    }

    /// Sends a JSON-RPC request, and gives the id of its response.
    pub fn request(&mut self, method: &str, params: impl Serialize) -> u64 {
        self.requests += 1;
        self.send(Request {
            id: Some(self.requests),
            method,
            params,
        });
        self.requests
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.send(Request {
            id: None,
            method,
            params,
        });
    }

    pub fn respond(&self, id: RequestId, result: impl Serialize) {
        self.send(Answer { id, result });
    }

    pub fn respond_unknown(&self, id: RequestId) {
        self.send(Refusal::of_unknown_method(id));
    }

    /// A request before any prompt, with its result or error. What comes meanwhile, such as a replay, is dropped.
    pub async fn call<R: DeserializeOwned + Default>(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Result<R, RpcError>, Halt> {
        let asked = self.request(method, params);
        loop {
            let frame = self.expect().await?;
            match Incoming::of(&frame) {
                Incoming::Response(id) if id == asked => {
                    return Ok(lenient::read::<Response<R>>(&frame).into_result());
                }
                Incoming::Request(id) => self.respond_unknown(id),
                _ => {}
            }
        }
    }

    /// Ends the agent and all its descendants, and gives its exit status.
    pub async fn close(&mut self) -> Option<i32> {
        let Process {
            mut child,
            input,
            mut output,
            listener,
            ..
        } = self.process.take()?;
        drop(input);
        let mut sink = tokio::io::sink();
        let leaving = async {
            tokio::select! {
                _ = tokio::io::copy(&mut output.reader, &mut sink) => {}
                _ = child.wait() => {}
            }
            child.wait().await
        };
        let _ = timeout(FAREWELL, leaving).await;
        let status = child.end().await;
        let _ = timeout(FAREWELL, listener).await;
        Some(status)
    }

    /// Why the agent left before its reply.
    pub async fn crash(&mut self) -> Error {
        let overlong = self
            .process
            .as_ref()
            .is_some_and(|process| process.line.len() > MAX_LINE_BYTES);
        let status = self.close().await.unwrap_or_default();
        if overlong {
            let error = Error::new(format!(
                "{} was stopped, as it printed a line longer than 32 MB",
                self.name
            ));
            return error.hint("Keep it from reading or printing files that large, then retry.");
        }

        let tail = self.stderr_tail.lock();
        let tail = text::plain(&String::from_utf8_lossy(
            &tail.unwrap_or_else(PoisonError::into_inner),
        ));
        let said = match text::tail(tail.trim(), STDERR_BYTES) {
            "" => "it said nothing",
            said => said,
        };
        Error::new(format!(
            "{} ended early, with exit status {status}: {said}",
            self.name
        ))
        .hint(sandbox::denial_hint(said).unwrap_or("Check it with `fanout doctor`, then retry."))
    }
}

/// `line` holds what has come of the next line so far.
pub async fn next_frame(
    output: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
    stderr_tail: &Mutex<Vec<u8>>,
) -> Option<Value> {
    loop {
        let bytes = output.fill_buf().await.unwrap_or_default();
        let newline = bytes.iter().position(|byte| *byte == b'\n');
        let taken = newline.map_or(bytes.len(), |at| at + 1);
        line.extend_from_slice(&bytes[..taken]);
        output.consume(taken);
        if line.is_empty() || line.len() > MAX_LINE_BYTES {
            return None;
        } else if newline.is_some() || taken == 0 {
            let line = std::mem::take(line);
            match serde_json::from_slice(&line) {
                Ok(frame @ Value::Object(_)) => return Some(frame),
                _ => keep_end(stderr_tail, &line),
            }
        }
    }
}

async fn feed(mut stdin: ChildStdin, mut lines: mpsc::UnboundedReceiver<String>) {
    while let Some(line) = lines.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn listen(mut stderr: ChildStderr, stderr_tail: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        keep_end(&stderr_tail, &buffer[..read]);
    }
}

fn keep_end(kept: &Mutex<Vec<u8>>, bytes: &[u8]) {
    const KEPT: usize = 4 * STDERR_BYTES;
    let mut kept = lock(kept);
    kept.extend_from_slice(&bytes[bytes.len().saturating_sub(KEPT)..]);
    let excess = kept.len().saturating_sub(KEPT);
    kept.drain(..excess);
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::BufReader;

    use super::*;

    #[tokio::test]
    async fn an_endless_line_is_given_up_at_the_limit() {
        let mut output = BufReader::new(b"noise\n{}\n"[..].chain(tokio::io::repeat(b'x')));
        let mut line = Vec::new();
        assert_eq!(
            next_frame(&mut output, &mut line, &Mutex::default()).await,
            Some(json!({}))
        );
        assert_eq!(
            next_frame(&mut output, &mut line, &Mutex::default()).await,
            None
        );
        assert!((MAX_LINE_BYTES..MAX_LINE_BYTES + 64 * 1024).contains(&line.len()));
    }

    #[tokio::test]
    async fn nothing_is_read_beyond_the_frame_that_is_asked_for() {
        let flood = "{}\n".repeat(1000);
        let mut output = flood.as_bytes();
        next_frame(&mut output, &mut Vec::new(), &Mutex::default()).await;
        assert_eq!(output.len(), flood.len() - "{}\n".len());
    }
}
