//! Sources of tools. The built-in loop calls a source directly, and an outside agent reaches it over MCP.
//!
//! An assignment holds its sources, so each lives as long as the attempt, through waits and fallbacks alike.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{ToolSpec, lenient};

pub trait ToolSource: Send + Sync {
    /// The same every time, as they are part of the prompt's cached prefix.
    fn specs(&self) -> Vec<ToolSpec>;

    /// Takes all of one reply's calls to this source together, and gives a result for each. The caller lets it finish,
    /// so that it can charge what it has begun. It must therefore end by itself once the worker is cancelled.
    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>>;
}

pub type ToolSources = Vec<Arc<dyn ToolSource>>;

/// An error goes to the model, and says what to do instead.
pub type ToolResult = Result<String, String>;

#[derive(Debug, Clone)]
pub struct ToolCall {
    pub name: String,
    /// An object.
    pub arguments: Value,
}

impl ToolCall {
    /// An argument of the wrong type counts as missing.
    pub fn arguments<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        lenient::read(&self.arguments)
    }
}
