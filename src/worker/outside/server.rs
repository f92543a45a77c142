//! Serves tool sources over MCP, on any transport. A call that has begun is let finish, even if its client leaves.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::IntoTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::sync::oneshot;

use super::side_tasks::SideTasks;
use crate::agent::{ToolCall, ToolSource, ToolSources, ToolSpec};
use crate::error::{Context, Result};
use crate::text;

/// The server's name, which agents put before each tool's.
pub const NAME: &str = "fanout";
/// OpenCode and Kilo drop a call that shows no progress for a minute, and one that waits for a model can take longer.
const PROGRESS_PACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Server {
    tools: Vec<(ToolSpec, Arc<dyn ToolSource>)>,
    /// rmcp handles each request on the shared runtime, so the calls themselves go here.
    tasks: SideTasks,
}

impl Server {
    pub fn new(sources: ToolSources, tasks: SideTasks) -> Self {
        let mut tools = Vec::new();
        for source in sources {
            for spec in source.specs() {
                tools.push((spec, source.clone()));
            }
        }
        Self { tools, tasks }
    }

    pub fn tool_names(&self) -> Vec<String> {
        self.tools
            .iter()
            .map(|(spec, _)| spec.name.clone())
            .collect()
    }

    /// Returns when the client leaves. A tool's error goes to the model as a result, so that it can try again.
    pub async fn run<E, A>(self, transport: impl IntoTransport<RoleServer, E, A>) -> Result<()>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let running = self
            .serve(transport)
            .await
            .context("greet the MCP client")?;
        running.waiting().await.context("serve the MCP client")?;
        Ok(())
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(NAME, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.tools.iter().map(|(spec, _)| {
            let schema = spec.parameters.as_object().cloned().unwrap_or_default();
            Tool::new(
                spec.name.clone(),
                spec.description.clone(),
                Arc::new(schema),
            )
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some((_, source)) = self
            .tools
            .iter()
            .find(|(spec, _)| spec.name == request.name)
        else {
            let names = text::some_of(self.tool_names(), usize::MAX);
            let why = format!(
                "there is no tool {:?}; there are: {names}",
                text::clip(&request.name, 60)
            );
            return Err(ErrorData::invalid_params(why, None));
        };

        let call = ToolCall {
            name: request.name.into_owned(),
            arguments: Value::Object(request.arguments.unwrap_or_default()),
        };
        let source = source.clone();
        let (reply, mut answer) = oneshot::channel();
        self.tasks.finish(async move {
            if let Some(result) = source.call(vec![call]).await.pop() {
                let _ = reply.send(result);
            }
        });

        let mut steps = 0.0;
        let result = loop {
            if let Ok(result) = tokio::time::timeout(PROGRESS_PACE, &mut answer).await {
                break result.unwrap_or_else(|_| Err("Interrupted.".into()));
            }
            steps += 1.0;
            if let Some(token) = context.meta.get_progress_token() {
                let _ = context
                    .peer
                    .notify_progress(ProgressNotificationParam::new(token, steps))
                    .await;
            }
        };
        let result = match result {
            Ok(result) => CallToolResult::success(vec![ContentBlock::text(result)]),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
        };
        Ok(result.into())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;
    use serde_json::json;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;
    use crate::agent::{BuiltIn, ToolResult};
    use crate::worker::outside::side_tasks;

    struct Listener;

    impl ToolSource for Listener {
        fn specs(&self) -> Vec<ToolSpec> {
            vec![BuiltIn::Ask.spec()]
        }

        fn call(&self, _: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
            Box::pin(async { vec![Ok("Noted.".into())] })
        }
    }

    #[tokio::test]
    async fn a_message_over_16_mb_is_a_protocol_error_and_the_server_goes_on() {
        let (tasks, runner) = side_tasks::new();
        let (client, stream) = tokio::io::duplex(1 << 20);
        let server = Server::new(vec![Arc::new(Listener)], tasks);
        tokio::spawn(runner.beside(server.run(stream)));
        let mut client = BufReader::new(client);
        let mut request = async |method: &str, params: String| {
            let mut line =
                format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#)
                    + "\n";
            client
                .write_all(std::mem::take(&mut line).as_bytes())
                .await
                .unwrap();
            client.read_line(&mut line).await.unwrap();
            serde_json::from_str::<Value>(&line).unwrap()
        };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        request("initialize", hello.to_string()).await;
        let ask = |bytes| {
            format!(
                r#"{{"name":"ask","arguments":{{"question":"{}"}}}}"#,
                "x".repeat(bytes)
            )
        };
        assert!(request("tools/call", ask(16 << 20)).await["error"].is_object());
        assert_eq!(
            request("tools/call", ask(1)).await["result"]["content"][0]["text"],
            "Noted."
        );
    }
}
