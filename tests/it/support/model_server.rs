//! A scripted model server on loopback that speaks all three APIs, and Google's for Gemini CLI. A closure answers each
//! request by its content, and the server records what it was sent and what it billed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
pub const APIS: [&str; 3] = ["openai-chat", "openai-responses", "anthropic"];

pub struct ModelServer {
    address: SocketAddr,
    log: Arc<Log>,
}

#[derive(Default)]
struct Log {
    requests: Mutex<Vec<Request>>,
    changed: Condvar,
    bills: Mutex<Vec<Bill>>,
    closed: AtomicBool,
}

impl ModelServer {
    /// `script` runs on each connection's own thread.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_behind(|stream| stream, script)
    }

    /// `wrap` puts a layer such as TLS around each connection.
    pub fn start_behind<S: Read + Write + Send + 'static>(
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            log: Arc::default(),
        };
        let log = server.log.clone();
        let script = Arc::new(script);
        std::thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !log.closed.load(Ordering::SeqCst))
            {
                let log = log.clone();
                let script = script.clone();
                let stream = wrap(stream);
                std::thread::spawn(move || serve(stream, &log, &*script));
            }
        });
        server
    }

    /// The `base_url` for any of the APIs.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// A user config with this server as provider `local`, and a profile for each role, whose model has its name.
    /// Tokens cost $1 a million in, $5 out, $0.10 from the cache and $1.25 into it.
    pub fn config(&self, api: &str, roles: &[&str]) -> String {
        let mut config = format!(
            "[provider.local]\napi = \"{api}\"\nbase_url = \"{}\"\n[roles]\n",
            self.url()
        );
        config.extend(roles.iter().map(|role| format!("{role} = \"{role}\"\n")));
        config.extend(roles.iter().map(|role| Self::profile(role)));
        config
    }

    /// One more profile. Keys written after it belong to it.
    pub fn profile(name: &str) -> String {
        let price = "{ input = 1.0, output = 5.0, cache_read = 0.1, cache_write = 1.25 }";
        format!("[profile.{name}]\nprovider = \"local\"\nmodel = \"{name}\"\nprice = {price}\n")
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.requests.lock().unwrap().clone()
    }

    pub fn requests_to(&self, model: &str) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(|request| request.model == model)
            .collect()
    }

    /// Blocks until `count` requests that `wanted` accepts have come, and gives the last of them.
    #[track_caller]
    pub fn wait_for(&self, count: usize, wanted: impl Fn(&Request) -> bool) -> Request {
        let find = |requests: &[Request]| {
            requests
                .iter()
                .filter(|request| wanted(request))
                .nth(count - 1)
                .cloned()
        };
        let requests = self.log.requests.lock().unwrap();
        let (requests, _) = self
            .log
            .changed
            .wait_timeout_while(requests, PATIENCE, |all| find(all).is_none())
            .unwrap();
        let found = find(&requests);
        drop(requests);
        found.expect("the awaited model request never came")
    }

    /// The sum over the replies that were sent whole.
    pub fn billed(&self) -> Bill {
        self.log
            .bills
            .lock()
            .unwrap()
            .iter()
            .fold(Bill::default(), |sum, bill| Bill {
                input: sum.input + bill.input,
                cache_read: sum.cache_read + bill.cache_read,
                cache_write: sum.cache_write + bill.cache_write,
                output: sum.output + bill.output,
            })
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        self.log.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
pub struct Bill {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// A request, read the same way whatever its API.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Value,
    pub model: String,
    pub system: String,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// User messages, tool results and both together, each in order.
    pub said: Vec<String>,
    pub results: Vec<String>,
    pub inputs: Vec<String>,
    /// How many replies the conversation holds: 0 in its first request.
    pub step: usize,
}

impl Request {
    /// Whether any user message holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.said.iter().any(|said| said.contains(text))
    }

    /// The newest user message or tool result.
    pub fn last(&self) -> &str {
        self.inputs.last().map_or("", String::as_str)
    }

    /// What every call of a role begins with: the system prompt and the tool schemas.
    pub fn prefix(&self) -> String {
        format!("{}{}", self.system, self.body["tools"])
    }

    /// The most tokens that the reply may have.
    pub fn output_limit(&self) -> u64 {
        ["max_tokens", "max_completion_tokens", "max_output_tokens"]
            .iter()
            .find_map(|name| self.body[name].as_u64())
            .unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    fn read(stream: impl Read) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers = headers
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut request = Self {
            path: head.first()?.split(' ').nth(1)?.into(),
            headers,
            ..Self::default()
        };
        let mut bytes = vec![0; request.header("content-length")?.parse().ok()?];
        reader.read_exact(&mut bytes).ok()?;
        let body: Value = serde_json::from_slice(&bytes).ok()?;

        request.model = text_of(&body["model"]);
        request.system = text_of(&body["system"]) + &text_of(&body["instructions"]);
        request.tools = list(&body["tools"]).flat_map(tool_names).collect();
        for part in list(&body["contents"])
            .filter(|turn| turn["role"] == "user")
            .flat_map(|turn| list(&turn["parts"]))
        {
            match part.get("functionResponse") {
                Some(result) => request.add(true, &result["response"].to_string().into()),
                None => request.add(false, &part["text"]),
            }
        }
        let mut replying = false;
        for message in list(&body["messages"]).chain(list(&body["input"])) {
            let before = request.inputs.len();
            match (message["role"].as_str(), &message["content"]) {
                (Some("system"), content) => request.system += &text_of(content),
                (Some("tool"), content) => request.add(true, content),
                (Some("user"), Value::Array(blocks)) => {
                    for block in blocks {
                        match block.get("content") {
                            Some(result) => request.add(true, result),
                            None => request.add(false, &block["text"]),
                        }
                    }
                }
                (Some("user"), content) => request.add(false, content),
                _ if text_of(&message["type"]).ends_with("_call_output") => {
                    request.add(true, &message["output"])
                }
                _ => request.step += usize::from(!replying),
            }
            replying = request.inputs.len() == before && message["role"] != "system";
        }
        Some(Self { body, ..request })
    }

    fn add(&mut self, result: bool, content: &Value) {
        if result {
            &mut self.results
        } else {
            &mut self.said
        }
        .push(text_of(content));
        self.inputs.push(text_of(content));
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A tool in a namespace of the Responses API is named `namespace.tool`, here and in a reply.
fn tool_names(tool: &Value) -> Vec<String> {
    let name = text_of(&tool.get("function").unwrap_or(tool)["name"]);
    match (tool.get("functionDeclarations"), tool.get("tools")) {
        (Some(declared), _) => list(declared).flat_map(tool_names).collect(),
        (_, Some(inner)) => list(inner)
            .flat_map(tool_names)
            .map(|inner| format!("{name}.{inner}"))
            .collect(),
        _ => vec![name],
    }
}

fn text_of(content: &Value) -> String {
    content.as_str().map_or_else(
        || {
            list(content)
                .filter_map(|part| part["text"].as_str())
                .collect()
        },
        str::to_owned,
    )
}

/// Keeps a reply back until the test lets it go.
#[derive(Clone, Default)]
pub struct Hold(Arc<(Mutex<bool>, Condvar)>);

impl Hold {
    pub fn release(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    fn wait(&self) {
        let (released, changed) = &*self.0;
        let _released =
            changed.wait_timeout_while(released.lock().unwrap(), PATIENCE, |released| !*released);
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    text: String,
    calls: Vec<(String, String)>,
    thought: Option<String>,
    bill: Option<Bill>,
    cost: Option<f64>,
    at_limit: bool,
    ending: Option<String>,
    error: Option<Value>,
    cut: bool,
    piece_bytes: Option<usize>,
    hold: Option<Hold>,
    status: Option<(u16, String)>,
    is_stream: bool,
    headers: String,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::default().and(tool, arguments)
    }

    pub fn write(path: &str, content: &str) -> Self {
        Self::call("write", json!({"path": path, "content": content}))
    }

    pub fn status(status: u16, body: impl ToString) -> Self {
        Self {
            status: Some((status, body.to_string())),
            ..Self::default()
        }
    }

    /// An event stream, sent as it is.
    pub fn stream(body: String) -> Self {
        Self {
            is_stream: true,
            ..Self::status(200, body)
        }
    }

    /// One more call in the same reply. A string is sent as it is, so it can be malformed JSON.
    pub fn and(mut self, tool: &str, arguments: Value) -> Self {
        self.calls.push((
            tool.into(),
            arguments
                .as_str()
                .map_or_else(|| arguments.to_string(), str::to_owned),
        ));
        self
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self {
            headers: format!("{}{name}: {value}\r\n", self.headers),
            ..self
        }
    }

    /// Starts with a reasoning block that has this signature.
    pub fn thinking(self, signature: &str) -> Self {
        Self {
            thought: Some(signature.into()),
            ..self
        }
    }

    /// In place of a token for every four bytes.
    pub fn billing(self, bill: Bill) -> Self {
        Self {
            bill: Some(bill),
            ..self
        }
    }

    /// Reports a cost in dollars, as OpenRouter does.
    pub fn costing(self, usd: f64) -> Self {
        Self {
            cost: Some(usd),
            ..self
        }
    }

    /// Ends as when the output limit is reached.
    pub fn at_limit(self) -> Self {
        Self {
            at_limit: true,
            ..self
        }
    }

    /// Ends with this reason. In the Responses API it is that of an incomplete response.
    pub fn ending(self, reason: &str) -> Self {
        Self {
            ending: Some(reason.into()),
            ..self
        }
    }

    /// Sends this error in place of the closing events.
    pub fn failing(self, error: Value) -> Self {
        Self {
            error: Some(error),
            ..self
        }
    }

    /// Closes the connection before the closing events.
    pub fn cut(self) -> Self {
        Self { cut: true, ..self }
    }

    /// The chat API streams its text, which is ASCII, in pieces of this size.
    pub fn in_pieces_of(self, bytes: usize) -> Self {
        Self {
            piece_bytes: Some(bytes),
            ..self
        }
    }

    fn pieces(&self) -> Vec<&str> {
        match self.piece_bytes {
            Some(bytes) => self
                .text
                .as_bytes()
                .chunks(bytes)
                .map(|piece| str::from_utf8(piece).unwrap())
                .collect(),
            None => halves(&self.text).into(),
        }
    }

    /// Sends the content, but the closing events only once `hold` is released.
    pub fn held(self, hold: &Hold) -> Self {
        Self {
            hold: Some(hold.clone()),
            ..self
        }
    }
}

fn serve(
    mut stream: impl Read + Write,
    log: &Log,
    script: &dyn Fn(&Request) -> Reply,
) -> Option<()> {
    let request = Request::read(&mut stream)?;
    log.requests.lock().unwrap().push(request.clone());
    log.changed.notify_all();
    let reply = script(&request);
    let (status, kind) = reply
        .status
        .as_ref()
        .filter(|_| !reply.is_stream)
        .map_or((200, "text/event-stream"), |(code, _)| {
            (*code, "application/json")
        });
    let head = format!(
        "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\nconnection: close\r\n{}\r\n",
        reply.headers
    );
    stream.write_all(head.as_bytes()).ok()?;
    if let Some((_, body)) = &reply.status {
        return stream.write_all(body.as_bytes()).ok();
    }
    let written = reply.text.len()
        + reply
            .calls
            .iter()
            .map(|(_, arguments)| arguments.len())
            .sum::<usize>();
    let input = request.body.to_string().len() as u64 / 4;
    let output = written as u64 / 4 + 1;
    let bill = reply.bill.unwrap_or(Bill {
        input,
        output,
        ..Bill::default()
    });
    let calls = reply.calls.iter().enumerate();
    let calls: Vec<_> = calls
        .map(|(n, (name, json))| (format!("call_{}_{n}", request.step), &**name, &**json))
        .collect();
    let [content, closing] = match request.path.split('?').next()?.rsplit(['/', ':']).next() {
        Some("messages") => anthropic(&request, &reply, &calls, bill),
        Some("responses") => responses(&request, &reply, &calls, bill),
        Some("streamGenerateContent") => google(&reply, &calls, bill),
        _ => chat(&reply, &calls, bill),
    };
    let frames = |events: Vec<Value>| -> String {
        let frame = |event: Value| match (event["type"].as_str(), event.as_str()) {
            (Some(kind), _) => format!("event: {kind}\ndata: {event}\n\n"),
            (_, Some(word)) => format!("data: {word}\n\n"),
            _ if event.get("candidates").is_some() => format!("data: {event}\n\n"),
            _ => format!(": keep-alive\n\ndata: {event}\n\n"),
        };
        events.into_iter().map(frame).collect()
    };
    stream.write_all(frames(content).as_bytes()).ok()?;
    if let Some(hold) = &reply.hold {
        hold.wait();
    }
    if reply.cut {
        return None;
    }
    if let Some(error) = &reply.error {
        let event = if request.body.get("input").is_some() {
            json!({"type": "response.failed", "response": {"status": "failed", "error": error}})
        } else {
            json!({"type": "error", "error": error})
        };
        return stream.write_all(frames(vec![event]).as_bytes()).ok();
    }
    log.bills.lock().unwrap().push(bill);
    stream.write_all(frames(closing).as_bytes()).ok()
}

/// A call's id, tool and arguments.
type Call<'a> = (String, &'a str, &'a str);

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2))
        .into()
}

fn chat(reply: &Reply, calls: &[Call], bill: Bill) -> [Vec<Value>; 2] {
    let thought = reply
        .thought
        .iter()
        .map(|data| json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": data}]}));
    let mut deltas: Vec<_> = thought
        .chain(
            reply
                .pieces()
                .into_iter()
                .map(|piece| json!({"content": piece})),
        )
        .collect();
    for (index, (id, name, arguments)) in calls.iter().enumerate() {
        let [first, rest] = halves(arguments);
        deltas
            .push(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": first}}]}));
        deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": rest}}]}));
    }
    let reason = if reply.at_limit {
        "length"
    } else {
        ["tool_calls", "stop"][usize::from(calls.is_empty())]
    };
    let usage = json!({
        "prompt_tokens": bill.input + bill.cache_read + bill.cache_write,
        "prompt_tokens_details": {"cached_tokens": bill.cache_read, "cache_write_tokens": bill.cache_write},
        "completion_tokens": bill.output,
        "cost": reply.cost,
    });
    let reason = reply.ending.as_deref().unwrap_or(reason);
    let finish = json!({"choices": [{"delta": {}, "finish_reason": reason}]});
    [
        deltas
            .into_iter()
            .map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}))
            .collect(),
        vec![
            finish,
            json!({"choices": [], "usage": usage}),
            json!("[DONE]"),
        ],
    ]
}

fn responses(request: &Request, reply: &Reply, calls: &[Call], bill: Bill) -> [Vec<Value>; 2] {
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    let thought = |data| {
        done(json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": data}))
    };
    let mut events: Vec<_> = reply.thought.iter().map(thought).collect();
    if !reply.text.is_empty() {
        let item = json!({"type": "message", "role": "assistant", "content": []});
        events.push(json!({"type": "response.output_item.added", "item": item}));
        events.extend(
            halves(&reply.text)
                .map(|half| json!({"type": "response.output_text.delta", "delta": half})),
        );
        let content = json!([{"type": "output_text", "text": reply.text}]);
        events.push(done(json!({"type": "message", "role": "assistant", "phase": "commentary", "content": content})));
    }
    for (id, name, arguments) in calls {
        events.push(json!({"type": "response.function_call_arguments.delta", "delta": arguments}));
        let free_text = list(&request.body["tools"])
            .any(|tool| tool["type"] == "custom" && tool["name"] == *name);
        events.push(done(match name.split_once('.') {
            _ if free_text => json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": arguments}),
            Some((space, name)) => json!({"type": "function_call", "call_id": id, "namespace": space, "name": name, "arguments": arguments}),
            None => json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
        }));
    }
    let usage = json!({
        "input_tokens": bill.input + bill.cache_read + bill.cache_write,
        "input_tokens_details": {"cached_tokens": bill.cache_read, "cache_write_tokens": bill.cache_write},
        "output_tokens": bill.output,
        "total_tokens": bill.input + bill.cache_read + bill.cache_write + bill.output,
    });
    let mut response = json!({"id": format!("resp_{}", request.step), "usage": usage});
    if let Some(cost) = reply.cost {
        response["usage"]["cost"] = cost.into();
    }
    let at_limit = reply.at_limit.then_some("max_output_tokens");
    let mut kind = "response.completed";
    if let Some(reason) = reply.ending.as_deref().or(at_limit) {
        kind = "response.incomplete";
        response["incomplete_details"] = json!({"reason": reason});
    }
    [events, vec![json!({"type": kind, "response": response})]]
}

fn anthropic(request: &Request, reply: &Reply, calls: &[Call], bill: Bill) -> [Vec<Value>; 2] {
    let mut blocks = Vec::new();
    if let Some(signature) = &reply.thought {
        let deltas = [
            json!({"type": "thinking_delta", "thinking": "hm"}),
            json!({"type": "signature_delta", "signature": signature}),
        ];
        blocks.push((json!({"type": "thinking", "thinking": ""}), deltas));
    }
    if !reply.text.is_empty() {
        let deltas = halves(&reply.text).map(|half| json!({"type": "text_delta", "text": half}));
        blocks.push((json!({"type": "text", "text": ""}), deltas));
    }
    for (id, name, arguments) in calls {
        let deltas =
            halves(arguments).map(|half| json!({"type": "input_json_delta", "partial_json": half}));
        blocks.push((
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            deltas,
        ));
    }
    let usage = json!({
        "input_tokens": bill.input,
        "cache_read_input_tokens": bill.cache_read,
        "cache_creation_input_tokens": bill.cache_write,
        "output_tokens": 1,
    });
    let id = format!("msg_{}", request.step + 1);
    let message = json!({"id": id, "type": "message", "role": "assistant", "model": request.model, "content": [], "usage": usage});
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas.map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = if reply.at_limit {
        "max_tokens"
    } else {
        ["tool_use", "end_turn"][usize::from(calls.is_empty())]
    };
    let reason = reply.ending.as_deref().unwrap_or(reason);
    let mut last = json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": bill.output}});
    if let Some(cost) = reply.cost {
        last["usage"]["cost"] = cost.into();
    }
    [events, vec![last, json!({"type": "message_stop"})]]
}

fn google(reply: &Reply, calls: &[Call], bill: Bill) -> [Vec<Value>; 2] {
    let call = |(_, name, arguments): &Call| json!({"functionCall": {"name": name, "args": arguments.parse::<Value>().unwrap()}});
    let mut parts = Vec::new();
    if !reply.text.is_empty() {
        parts.push(json!({"text": reply.text}));
    }
    parts.extend(calls.iter().map(call));
    let usage = json!({
        "promptTokenCount": bill.input + bill.cache_read,
        "cachedContentTokenCount": bill.cache_read,
        "candidatesTokenCount": bill.output,
        "totalTokenCount": bill.input + bill.cache_read + bill.output,
    });
    let candidate = json!({"content": {"role": "model", "parts": parts}, "finishReason": "STOP"});
    [
        Vec::new(),
        vec![json!({"candidates": [candidate], "usageMetadata": usage})],
    ]
}
