//! The tools of the servers under `[mcp]`, each named `SERVER__TOOL`.
//!
//! A turn has servers of its own, confined like its commands. One that dies or hangs costs a call, and never the turn.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents, Tool};
use rmcp::service::{RunningService, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{ToolCall, ToolResult, ToolSource};
use crate::agent::{Host, PaneEvent};
use crate::config::{McpServer, McpTransport};
use crate::model::{HttpSettings, ToolSpec};
use crate::plan::id::digest;
use crate::process::network::{Gateway, Target};
use crate::process::{Child, Launcher};
use crate::sync::lock;
use crate::text;

pub const SEPARATOR: &str = "__";
/// Providers refuse a longer name, and more than 128 tools.
const MAX_NAME_BYTES: usize = 64;
const MAX_TOOLS: usize = 100;
const MAX_DESCRIPTION_BYTES: usize = 2000;
const MAX_SCHEMA_BYTES: usize = 16 * 1024;
/// In one turn, with the first.
const MAX_STARTS: usize = 3;
const LAST_WORDS_BYTES: usize = 500;
const LAST_WORDS_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct McpServers {
    servers: Vec<Server>,
    /// By the name that the model sees: the server's place, and its own name for the tool.
    routes: BTreeMap<String, (usize, String)>,
    specs: Vec<ToolSpec>,
    cancel: CancellationToken,
    /// What the user should know, such as that a server did not start.
    pub warnings: Vec<String>,
}

struct Server {
    config: McpServer,
    launcher: Launcher,
    /// Calls to one server go in turn.
    line: tokio::sync::Mutex<Line>,
}

#[derive(Default)]
struct Line {
    service: Option<RunningService<RoleClient, ()>>,
    process: Option<ServerProcess>,
    starts: usize,
}

struct ServerProcess {
    child: Child,
    /// The end of its standard error.
    last_words: Arc<Mutex<String>>,
    listener: JoinHandle<()>,
}

impl McpServers {
    /// A server that does not start is left out, with a warning.
    pub async fn start(configs: Vec<McpServer>, launcher: &Launcher, host: &Host) -> Self {
        let servers: Vec<_> = configs
            .into_iter()
            .map(|config| Server {
                config,
                launcher: launcher.clone(),
                line: Default::default(),
            })
            .collect();
        let listing = join_all(servers.iter().map(Server::tools));
        let lists = host.cancel.run_until_cancelled(listing).await;

        let mut all = Self {
            servers,
            routes: BTreeMap::new(),
            specs: Vec::new(),
            cancel: host.cancel.clone(),
            warnings: Vec::new(),
        };
        for (place, list) in lists.unwrap_or_default().into_iter().enumerate() {
            match list {
                Ok(tools) => all.offer(place, tools),
                Err(why) => all.warnings.push(format!(
                    "{why} The work goes on without its tools; see [mcp.{}] in the config.",
                    all.servers[place].config.name
                )),
            }
        }
        for warning in &all.warnings {
            host.show(PaneEvent::Notice(warning));
        }
        all
    }

    /// Returns once their processes are gone.
    pub async fn end(&self) {
        let end = async |server: &Server| server.line.lock().await.close().await;
        join_all(self.servers.iter().map(end)).await;
    }

    fn offer(&mut self, place: usize, mut tools: Vec<Tool>) {
        let server = &self.servers[place].config.name;
        // A provider's cache holds only while their order does.
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        let mut left_out = Vec::new();
        for tool in tools {
            let name = model_name(server, &tool.name);
            let mut schema = (*tool.input_schema).clone();
            schema.insert("type".into(), "object".into());
            schema.entry("properties").or_insert_with(|| json!({}));
            let parameters = Value::Object(schema);
            if self.specs.len() >= MAX_TOOLS
                || parameters.to_string().len() > MAX_SCHEMA_BYTES
                || self.routes.contains_key(&name)
            {
                left_out.push(text::clip(&tool.name, MAX_NAME_BYTES));
                continue;
            }
            let description = tool.description.unwrap_or_default();
            self.routes
                .insert(name.clone(), (place, tool.name.into_owned()));
            self.specs.push(ToolSpec {
                name,
                description: text::clip(&description, MAX_DESCRIPTION_BYTES),
                parameters,
            });
        }
        if !left_out.is_empty() {
            self.warnings.push(format!(
                "A model gets at most {MAX_TOOLS} MCP tools, of 16 KB each, so these of {server} are left out: {}.",
                text::some_of(left_out, 5)
            ));
        }
    }

    async fn answer(&self, call: ToolCall) -> ToolResult {
        let (place, tool) = self
            .routes
            .get(&call.name)
            .ok_or("There is no such tool.")?;
        let mut request = CallToolRequestParams::new(tool.clone());
        if let Value::Object(arguments) = call.arguments {
            request = request.with_arguments(arguments);
        }
        let called = self.servers[*place].call(request);
        let result = self.cancel.run_until_cancelled(called).await;
        result.unwrap_or_else(|| Err("Interrupted.".into()))
    }
}

impl ToolSource for McpServers {
    fn specs(&self) -> Vec<ToolSpec> {
        self.specs.clone()
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        Box::pin(async move {
            let mut results = Vec::new();
            for call in calls {
                results.push(self.answer(call).await);
            }
            results
        })
    }
}

impl Server {
    async fn tools(&self) -> Result<Vec<Tool>, String> {
        let mut line = self.line.lock().await;
        let list = async {
            let service = self.connect(&mut line).await?;
            let tools = service.list_all_tools().await;
            tools.map_err(|error| format!("could not list its tools: {error}"))
        };
        match within(self.config.start_limit, list).await {
            Ok(tools) => Ok(tools),
            Err(why) => Err(self.give_up(&mut line, why).await),
        }
    }

    async fn call(&self, request: CallToolRequestParams) -> ToolResult {
        let mut line = self.line.lock().await;
        let call = async {
            match self.connect(&mut line).await?.call_tool(request).await {
                Ok(result) => Ok(words(result)),
                Err(ServiceError::McpError(error)) => Ok(Err(error.message.into_owned())),
                Err(ServiceError::TransportClosed) => Err("has stopped".to_owned()),
                Err(error) => Err(format!("failed: {error}")),
            }
        };
        match within(self.config.call_limit, call).await {
            Ok(result) => result,
            Err(why) => {
                let why = self.give_up(&mut line, why).await;
                let next = if line.starts < MAX_STARTS {
                    "The call may or may not have taken effect. The next one starts the server again."
                } else {
                    "Work without it."
                };
                Err(format!("{why} {next}"))
            }
        }
    }

    /// An error is the end of a sentence about the server.
    async fn connect<'a>(
        &self,
        line: &'a mut Line,
    ) -> Result<&'a RunningService<RoleClient, ()>, String> {
        if let Some(service) = line.service.take() {
            return Ok(line.service.insert(service));
        }
        if line.starts >= MAX_STARTS {
            return Err(format!("has failed {MAX_STARTS} times"));
        }
        line.starts += 1;

        let greeted = match &self.config.transport {
            McpTransport::Command(words) => {
                let command = self.launcher.program(&words[0]).args(&words[1..]);
                let (child, input, output, errors) = command
                    .spawn()
                    .map_err(|error| format!("did not start: {error}"))?;
                line.process = Some(ServerProcess::new(child, errors));
                ().serve((output, input)).await
            }
            McpTransport::Url { url, header_env } => {
                let mut env = &self.launcher.env;
                if let Some(gateway) = &self.launcher.gateway {
                    let target = Target::of_url(url).ok_or("has no usable address")?;
                    let admitted = gateway.admit(&target);
                    admitted.map_err(|_| {
                        format!("is at {target}, which `sandbox.allow_hosts` lacks")
                    })?;
                    env = gateway.users_env();
                }
                let client = HttpSettings::new(url, env).client();
                let client = client.map_err(|error| format!("can't be reached: {error}"))?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(self.headers(header_env)?);
                ().serve(StreamableHttpClientTransport::with_client(client, config))
                    .await
            }
        };
        let service = greeted.map_err(|error| format!("did not start: {error}"))?;
        Ok(line.service.insert(service))
    }

    /// The launcher's environment has no provider key, so none can be named here.
    fn headers(
        &self,
        variables: &BTreeMap<String, String>,
    ) -> Result<HashMap<HeaderName, HeaderValue>, String> {
        let mut headers = HashMap::new();
        for (name, variable) in variables {
            let value = self.launcher.env.get(variable).map(str::trim);
            let Some(Ok(mut value)) = value.map(HeaderValue::from_str) else {
                let is_withheld = |it: &Arc<Gateway>| it.users_env().get(variable).is_some();
                return Err(
                    if value.is_none() && self.launcher.gateway.iter().any(is_withheld) {
                        format!("needs {variable}, which `sandbox.pass_env` lacks")
                    } else {
                        format!("needs {variable}, which holds no value for a header")
                    },
                );
            };
            value.set_sensitive(true);
            let name = name
                .parse()
                .map_err(|_| format!("can't be sent a header {name:?}"))?;
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// Closes the line, and says why in whole sentences.
    async fn give_up(&self, line: &mut Line, why: String) -> String {
        let why = text::clip(&text::one_line(&why), LAST_WORDS_BYTES);
        let mut message = format!("The MCP server {} {why}.", self.config.name);
        let last_words = text::one_line(&line.close().await);
        if !last_words.is_empty() {
            message += &format!(" It said: \"{last_words}\".");
        }
        message
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let late = || format!("gave no answer in {} s (`timeout_secs`)", limit.as_secs());
    let result = tokio::time::timeout(limit, work).await;
    result.unwrap_or_else(|_| Err(late()))
}

impl Line {
    /// Gives the end of what the process wrote to standard error.
    async fn close(&mut self) -> String {
        self.service = None;
        let Some(process) = self.process.take() else {
            return String::new();
        };
        process.child.end().await;
        let _ = tokio::time::timeout(LAST_WORDS_WAIT, process.listener).await;
        lock(&process.last_words).clone()
    }
}

impl ServerProcess {
    fn new(child: Child, mut errors: ChildStderr) -> Self {
        let last_words = Arc::<Mutex<String>>::default();
        let kept = last_words.clone();
        let listener = tokio::spawn(async move {
            let mut buffer = vec![0; 4096];
            while let Ok(read @ 1..) = errors.read(&mut buffer).await {
                let mut words = lock(&kept);
                *words += &String::from_utf8_lossy(&buffer[..read]);
                *words = text::tail(&words, LAST_WORDS_BYTES).to_owned();
            }
        });
        Self {
            child,
            last_words,
            listener,
        }
    }
}

/// A name that every provider takes. One that had to be changed gets a digest, so that it stays distinct.
fn model_name(server: &str, tool: &str) -> String {
    let name = format!("{server}{SEPARATOR}{tool}");
    let mut plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if plain != name || plain.len() > MAX_NAME_BYTES {
        plain.truncate(MAX_NAME_BYTES - 5);
        plain += &format!("_{}", &digest(&name)[..4]);
    }
    plain
}

fn words(result: CallToolResult) -> ToolResult {
    let mut parts = Vec::new();
    for block in result.content {
        parts.push(match block {
            ContentBlock::Text(content) => content.text,
            ContentBlock::ResourceLink(resource) => format!("[A link to {}]", resource.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => text,
                _ => "[A binary resource, which is not shown.]".into(),
            },
            _ => "[An image or a sound, which is not shown.]".into(),
        });
    }
    if parts.is_empty() {
        let structured = result.structured_content.map(|value| value.to_string());
        parts.push(structured.unwrap_or("[No output.]".into()));
    }
    match result.is_error {
        Some(true) => Err(parts.join("\n")),
        _ => Ok(parts.join("\n")),
    }
}
