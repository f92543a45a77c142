//! The loop's own tools, and which role has which. Unlike a source, they see and add to the transcript. An outside
//! agent brings tools of its own in their place.

use std::borrow::Cow;
use std::sync::LazyLock;

use crate::model::ToolSpec;
use crate::plan::settings::Role;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuiltIn {
    Read,
    Search,
    Write,
    Edit,
    Shell,
    Background,
    Ask,
    RequestScope,
    GiveUp,
    Tick,
}

impl BuiltIn {
    pub fn of(role: Role) -> &'static [Self] {
        match role {
            Role::Worker => &[
                Self::Read,
                Self::Search,
                Self::Write,
                Self::Edit,
                Self::Shell,
                Self::Ask,
                Self::GiveUp,
                Self::RequestScope,
                Self::Background,
            ],
            Role::Explorer => &[Self::Read, Self::Search, Self::Tick],
            Role::Coordinator | Role::Mastermind | Role::Reviewer => &[Self::Read, Self::Search],
        }
    }

    /// In the order of `of`. Workers are many, so they share theirs.
    pub fn specs(role: Role) -> Cow<'static, [ToolSpec]> {
        fn build(role: Role) -> Vec<ToolSpec> {
            BuiltIn::of(role).iter().map(|tool| tool.spec()).collect()
        }
        static WORKERS: LazyLock<Vec<ToolSpec>> = LazyLock::new(|| build(Role::Worker));
        match role {
            Role::Worker => Cow::Borrowed(WORKERS.as_slice()),
            _ => Cow::Owned(build(role)),
        }
    }

    pub fn spec(self) -> ToolSpec {
        let tool = ToolSpec::simple;
        match self {
            Self::Read => tool(
                "read",
                "Read a file, file:10-40, an image or a folder",
                &["path"],
            ),
            Self::Search => tool("search", "Search files by regex", &["pattern", "path?"]),
            Self::Write => tool("write", "Create or replace a file", &["path", "content"]),
            Self::Edit => tool(
                "edit",
                "Replace the one exact match of old",
                &["path", "old", "new"],
            ),
            Self::Shell => tool(
                "shell",
                "Run a command. With background it stays up, as a server must; $FANOUT_PORT is free",
                &["command", "minutes? integer", "background? boolean"],
            ),
            Self::Background => tool(
                "background",
                "Read a background command's new output, or stop it",
                &["id integer", "stop? boolean"],
            ),
            Self::Ask => tool("ask", "Ask the user, and wait", &["question"]),
            Self::RequestScope => tool(
                "request_scope",
                "Ask to write more paths",
                &["paths list", "reason"],
            ),
            Self::GiveUp => tool(
                "give_up",
                "Stop: blocked, partial or needs a split",
                &["reason"],
            ),
            Self::Tick => tool("tick", "Mark an item as covered", &["item", "finding?"]),
        }
    }
}
