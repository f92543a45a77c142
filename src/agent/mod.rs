//! The built-in tool loop and its context. Roles differ by prompt and tools.

mod assignment;
mod host;
pub mod items;
mod progress;
mod prompt;
mod tools;
mod transcript;
mod turn;
mod written_calls;

pub use assignment::{Assignment, Halt};
pub use host::{Host, HostRequest, PaneEvent};
pub use prompt::{render, savers, system_prompt};
pub use tools::{
    BuiltIn, IN_SCOPE_ALREADY, Numbering, ToolCall, ToolResult, ToolSource, ToolSources, Worktree,
    arguments, read_lines, request_scope, split_range,
};
pub use turn::run;

pub use crate::model::ToolSpec;
