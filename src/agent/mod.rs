//! The built-in tool loop and its context. Roles differ by prompt and tools.

mod assignment;
mod handouts;
mod host;
pub mod house_rules;
pub mod items;
mod output_limit;
mod progress;
mod prompt;
pub mod skills;
mod tools;
mod transcript;
mod turn;
mod written_calls;

pub use assignment::{Assignment, Halt};
pub use handouts::{ATTACHMENT, Handouts, NamedFolders};
pub use host::{Host, HostRequest, PaidRequest, PaneEvent};
pub use prompt::{render, savers, system_prompt};
pub use tools::{
    Background, BuiltIn, IN_SCOPE_ALREADY, McpServers, Numbering, RemoteTools, ShellCall, ToolCall,
    ToolOrder, ToolReport, ToolResult, ToolSource, ToolSources, ToolsOffer, Worktree, arguments,
    file_contents, lines_of, read_lines, request_scope, serve_tools, split_range,
};
pub use turn::run;

pub use crate::model::ToolSpec;
