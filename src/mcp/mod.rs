//! The MCP server for supervisors: a thin client of the engine. Each call connects afresh, so a restart is harmless, and
//! work goes on when the server ends. Only protocol goes to standard output.

mod act;
mod arguments;
mod input_guard;
mod keep_alive;
mod read;
mod supervisor;
mod tools;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, Value};

use self::supervisor::Supervisor;
use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::link::frame::Hello;
use crate::plan::task::Handoff;
use crate::secrets::Secrets;
use crate::text;

const INSTRUCTIONS: &str = "fanout runs tasks on cheap workers in git worktrees, checks each result and commits it. \
                            Send one batch with delegate_tasks, then call wait_task once with all its ids.";
const ERROR_BYTES: usize = 1500;
/// The engine's hints name commands, and a supervisor has tools.
const TOOLS_FOR_COMMANDS: [(&str, &str); 3] = [
    ("`fanout status`", "list_tasks"),
    ("`fanout run PLAN`", "delegate_tasks"),
    ("`fanout resume`", "continue_task"),
];

/// Returns when the client leaves. Without a `place`, every tool says why there is none.
pub async fn serve(place: Result<(Repo, Hello)>, yes: bool) -> Result<()> {
    let server = Server(place.map(|(repo, hello)| Supervisor::new(repo, hello, yes)));
    match server
        .serve((input_guard::open(), tokio::io::stdout()))
        .await
    {
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        running => running
            .context("greet the MCP client")?
            .waiting()
            .await
            .map(drop)
            .context("serve the MCP client"),
    }
}

struct Server(Result<Supervisor>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("fanout", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let result = match &self.0 {
            _ if request.name == input_guard::UNREADABLE => {
                Err(input_guard::explanation(&arguments))
            }
            Err(nowhere) => Err(nowhere.full()),
            Ok(supervisor) => answer(supervisor, &request.name, arguments, &context).await,
        };
        Ok(match result {
            Ok(json) => CallToolResult::success(vec![ContentBlock::text(json.to_string())]),
            Err(why) => {
                CallToolResult::error(vec![ContentBlock::text(text::clip(&why, ERROR_BYTES))])
            }
        }
        .into())
    }
}

async fn answer(
    supervisor: &Supervisor,
    name: &str,
    arguments: Map<String, Value>,
    context: &RequestContext<RoleServer>,
) -> Result<Value, String> {
    let secrets = Secrets::of(&supervisor.hello.checkout, &supervisor.hello.env);
    let result = async {
        use tools::Call;
        match tools::parse(name, arguments)? {
            Call::DelegateTasks {
                tasks,
                goal,
                verify,
            } => supervisor.delegate(tasks, goal, verify).await,
            Call::WaitTask { ids, any, seconds } => {
                let waited = context
                    .ct
                    .run_until_cancelled(supervisor.wait(&ids, any, seconds, &secrets))
                    .await;
                waited.unwrap_or_else(|| Err(Error::new("the wait was cancelled")))
            }
            Call::TaskResult { id, view, page } => {
                supervisor.result(&id, view, page, &secrets).await
            }
            Call::ListTasks { state, page } => supervisor.list(state, page),
            Call::ContinueTask { id, text, how } => supervisor.carry_on(id, text, how).await,
            Call::AmendTask { id, fields } => supervisor.amend(id, fields).await,
            Call::CancelTask { id } => supervisor.cancel(id).await,
            Call::ApproveTask { id, choice, text } => supervisor.approve(&id, choice, text).await,
            Call::UpdateHandoff {
                id,
                owner,
                notes,
                next_action,
            } => {
                let handoff = Handoff {
                    owner,
                    notes,
                    next_action,
                };
                supervisor.set_handoff(id, handoff).await
            }
            Call::ListModels {} => supervisor.models(),
            Call::UsageReport { by } => supervisor.usage(by),
        }
    };

    let mut json = result.await.map_err(|error| {
        let reworded = TOOLS_FOR_COMMANDS
            .iter()
            .fold(error.full(), |why, (command, tool)| {
                why.replace(command, tool)
            });
        secrets.redact(&text::plain(&reworded))
    })?;
    secrets.redact_json(&mut json);
    Ok(json)
}
