//! The built-in tool loop and its context. Roles differ by prompt and tools.

mod assignment;
mod host;

pub use assignment::{Assignment, Halt, ToolResult, Toolbox};
pub use host::{Host, Shown, Signal};

pub use crate::model::ToolSpec;
