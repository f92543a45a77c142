//! A raw JSON-RPC client of `fanout mcp`. It fails on any line of standard output that is not protocol.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};

use super::project::{FANOUT, Project};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Mcp {
    child: Child,
    lines: Receiver<String>,
    early: Vec<Value>,
    last_id: u64,
}

impl Mcp {
    pub fn start(project: &Project, flags: &[&str]) -> Self {
        let mut command = project.command(FANOUT, &[&["mcp"], flags].concat());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (
            BufReader::new(child.stdout.take().unwrap()),
            mpsc::channel(),
        );
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut mcp = Self {
            child,
            lines,
            early: Vec::new(),
            last_id: 0,
        };
        let client = json!({"name": "test", "version": "1"});
        mcp.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        mcp.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string());
        mcp
    }

    #[cfg(target_os = "linux")]
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn write(&mut self, line: impl AsRef<[u8]>) {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(&[line.as_ref(), b"\n"].concat())
            .unwrap();
    }

    /// The id comes last, as it does from the TypeScript SDK.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(
            json!({"method": method, "params": params, "jsonrpc": "2.0", "id": self.last_id})
                .to_string(),
        );
        self.last_id
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        loop {
            if let Some(at) = self.early.iter().position(|message| message["id"] == id) {
                return self.early.remove(at);
            }
            let line = self
                .lines
                .recv_timeout(PATIENCE)
                .expect("the server gave no response");
            let message: Value =
                serde_json::from_str(&line).unwrap_or_else(|_| panic!("not protocol: {line}"));
            assert_eq!(message["jsonrpc"], "2.0");
            self.early.push(message);
        }
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    /// Starts a call, for `finish`.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The call must have succeeded, with one compact JSON document.
    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Value {
        let text = self.text(id, false);
        let json: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(json.to_string(), text);
        json
    }

    #[track_caller]
    pub fn text(&mut self, id: u64, is_error: bool) -> String {
        let response = self.response(id);
        assert_eq!(response["result"]["isError"], is_error, "{response}");
        response["result"]["content"][0]["text"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    /// The call must end in a tool error, which this gives.
    #[track_caller]
    pub fn refusal(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.begin(tool, arguments);
        self.text(id, true)
    }

    #[track_caller]
    pub fn delegate(&mut self, tasks: &[Value]) -> Value {
        self.call("delegate_tasks", json!({"tasks": tasks}))
    }

    /// Waits for one task, and gives its brief.
    #[track_caller]
    pub fn wait(&mut self, id: &str) -> Value {
        self.call("wait_task", json!({"ids": [id]}))["tasks"][0].take()
    }

    /// Closes its input, as a client does that exits, and gives the server's exit status.
    pub fn close(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A task that runs `first`, then writes `ID.txt`, and has a check.
pub fn script(id: &str, first: &str) -> Value {
    let file = format!("{id}.txt");
    let run = format!("{first}; echo {id} > {file}");
    let verify = format!("test -s {file}");
    json!({"id": id, "goal": format!("Write {file}"), "write": [file], "run": run, "verify": [verify]})
}

/// A task for a model, whose check wants "good" in `ID.txt`.
pub fn for_model(id: &str) -> Value {
    let file = format!("{id}.txt");
    json!({"id": id, "goal": format!("Write {file}"), "write": [file], "verify": [format!("grep good {file}")]})
}
