//! Serves a toolbox over MCP, on any transport.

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

use crate::agent::Toolbox;
use crate::error::{Context, Result};
use crate::text;

/// The server's name, which agents put before each tool's.
pub const NAME: &str = "fanout";
/// OpenCode and Kilo drop a call that shows no progress for a minute, and one that waits for a model can take longer.
const PROGRESS_PACE: Duration = Duration::from_secs(5);

/// Returns when the client leaves. A tool's error goes to the model as a result, so that it can try again.
pub async fn serve<E, A>(
    toolbox: Toolbox,
    transport: impl IntoTransport<RoleServer, E, A>,
) -> Result<()>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let running = Server(toolbox)
        .serve(transport)
        .await
        .context("greet the MCP client")?;
    running
        .waiting()
        .await
        .map(drop)
        .context("serve the MCP client")
}

struct Server(Toolbox);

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
        let tools = self.0.specs.iter().map(|spec| {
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
        if !self.0.specs.iter().any(|spec| spec.name == request.name) {
            let names = text::some_of(self.0.specs.iter().map(|spec| &spec.name), usize::MAX);
            let why = format!(
                "there is no tool {:?}; there are: {names}",
                text::clip(&request.name, 60)
            );
            return Err(ErrorData::invalid_params(why, None));
        }
        let call = (
            request.name.into_owned(),
            Value::Object(request.arguments.unwrap_or_default()),
        );
        let (mut calling, mut steps) = ((self.0.call)(vec![call]), 0.0);
        let mut results = loop {
            if let Ok(results) = tokio::time::timeout(PROGRESS_PACE, &mut calling).await {
                break results;
            }
            steps += 1.0;
            if let Some(token) = context.meta.get_progress_token() {
                let _ = context
                    .peer
                    .notify_progress(ProgressNotificationParam::new(token, steps))
                    .await;
            }
        };
        Ok(
            match results.pop().unwrap_or_else(|| Err("Interrupted.".into())) {
                Ok(result) => CallToolResult::success(vec![ContentBlock::text(result)]),
                Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
            }
            .into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;
    use crate::agent::ending_tools;

    #[tokio::test]
    async fn a_message_over_16_mb_is_a_protocol_error_and_the_server_goes_on() {
        let call = Arc::new(|_| Box::pin(async { vec![Ok("Noted.".into())] }) as _);
        let (client, server) = tokio::io::duplex(1 << 20);
        tokio::spawn(serve(
            Toolbox {
                specs: ending_tools().into(),
                call,
            },
            server,
        ));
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
