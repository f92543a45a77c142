//! Serves a toolbox over MCP, on any transport.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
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
pub async fn serve<E, A>(toolbox: Toolbox, transport: impl IntoTransport<RoleServer, E, A>) -> Result<()>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let running = Server(toolbox).serve(transport).await.context("greet the MCP client")?;
    running.waiting().await.map(drop).context("serve the MCP client")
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
            Tool::new(spec.name.clone(), spec.description.clone(), Arc::new(schema))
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
            let why = format!("there is no tool {:?}; there are: {names}", text::clip(&request.name, 60));
            return Err(ErrorData::invalid_params(why, None));
        }
        let call = (request.name.into_owned(), Value::Object(request.arguments.unwrap_or_default()));
        let (mut calling, mut steps) = ((self.0.call)(vec![call]), 0.0);
        let mut results = loop {
            if let Ok(results) = tokio::time::timeout(PROGRESS_PACE, &mut calling).await {
                break results;
            }
            steps += 1.0;
            if let Some(token) = context.meta.get_progress_token() {
                let _ = context.peer.notify_progress(ProgressNotificationParam::new(token, steps)).await;
            }
        };
        Ok(match results.pop().unwrap_or_else(|| Err("Interrupted.".into())) {
            Ok(result) => CallToolResult::success(vec![ContentBlock::text(result)]),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
        }
        .into())
    }
}
