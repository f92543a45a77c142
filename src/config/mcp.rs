//! The servers under `[mcp]`, whose tools built-in workers and the coordinator get.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::File;
use super::values::{Argv, Seconds, Word, is_web_address};
use crate::error::Result;
use crate::text;

const START_SECONDS: u64 = 30;
const CALL_SECONDS: u64 = 60;
const MAX_SERVERS: usize = 20;
const MAX_NAME_BYTES: usize = 30;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [mcp.docs], with `command` or `url`"
)]
pub struct McpTable {
    /// A program that speaks MCP on standard input and output, and its arguments.
    pub command: Option<Argv>,
    /// The address of a server that speaks streamable HTTP.
    pub url: Option<Word>,
    /// With `url`: headers whose values are those of these variables.
    #[serde(default)]
    pub header_env: BTreeMap<String, Word>,
    /// The longest wait for its start, and for each call. Default: 30 and 60.
    pub timeout_secs: Option<Seconds>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct McpServer {
    pub name: String,
    pub transport: McpTransport,
    pub start_limit: Duration,
    pub call_limit: Duration,
    /// The repository's file defines it, so it runs only once that is trusted.
    pub needs_trust: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum McpTransport {
    /// Never empty.
    Command(Vec<String>),
    Url {
        url: String,
        header_env: BTreeMap<String, String>,
    },
}

/// A server of the repository's replaces the user's of that name.
pub fn servers(user: &File, repository: &File) -> Result<Vec<McpServer>> {
    let mut servers = BTreeMap::new();
    for (file, needs_trust) in [(user, false), (repository, true)] {
        for (name, table) in &file.settings.mcp {
            if servers.len() >= MAX_SERVERS && !servers.contains_key(name) {
                let error = file.error(
                    &["mcp", name],
                    format!("more than {MAX_SERVERS} MCP servers"),
                );
                return Err(error.hint("Remove some."));
            }
            let limit = |usual| Duration::from_secs(inner!(table.timeout_secs).unwrap_or(usual));
            let server = McpServer {
                name: name.clone(),
                transport: transport(file, name, table)?,
                start_limit: limit(START_SECONDS),
                call_limit: limit(CALL_SECONDS),
                needs_trust,
            };
            servers.insert(name, server);
        }
    }
    Ok(servers.into_values().collect())
}

fn transport(file: &File, name: &str, table: &McpTable) -> Result<McpTransport> {
    let shown = text::visible(&text::clip(name, 100));
    let refuse = |key: &str, problem: &str, hint: &str| {
        let error = file.error(
            &["mcp", name, key],
            format!("MCP server `{shown}` {problem}"),
        );
        Err(error.hint(hint))
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if !name.chars().all(is_plain) || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let hint = format!("Use up to {MAX_NAME_BYTES} letters, digits, '_' and '-'.");
        return refuse("", "has a name that no tool's can begin with", &hint);
    }
    if inner!(table.timeout_secs) == Some(0) {
        return refuse(
            "timeout_secs",
            "has no time to answer",
            "Give it at least 1.",
        );
    }

    match (inner!(table.command), inner!(table.url)) {
        (Some(_), None) if !table.header_env.is_empty() => refuse(
            "header_env",
            "is a command, so it takes no headers",
            "Remove `header_env`: a command gets your environment.",
        ),
        (Some(words), None) => Ok(McpTransport::Command(words)),
        (None, Some(url)) if is_web_address(&url) => {
            let pairs = table.header_env.iter();
            let header_env = pairs.map(|(header, variable)| (header.clone(), variable.0.clone()));
            Ok(McpTransport::Url {
                url,
                header_env: header_env.collect(),
            })
        }
        (None, Some(_)) => refuse(
            "url",
            "has no http or https address",
            "Write one such as \"https://example.com/mcp\".",
        ),
        _ => refuse(
            "",
            "needs one of `command` and `url`",
            "Write one such as command = [\"some-server\", \"--stdio\"].",
        ),
    }
}

impl McpTable {
    /// What a person is asked to trust.
    pub fn shown(&self) -> String {
        let mut shown = Vec::from_iter(self.command.as_ref().map(Argv::shown));
        shown.extend(inner!(self.url).map(|url| format!("MCP at {url}")));
        let sent = self.header_env.values();
        shown.extend(sent.map(|variable| format!("with ${}", variable.0)));
        shown.join(" ")
    }
}
