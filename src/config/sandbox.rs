//! The table `[sandbox]`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::File;
use super::values::{Hosts, Variables};
use crate::error::Result;
use crate::plan::packet::List;
use crate::plan::settings::SandboxLevel;
use crate::process::Env;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "the table [sandbox], with `level`, `mode` or `writable`"
)]
pub struct SandboxTable {
    pub level: Option<SandboxLevel>,
    pub mode: Option<SandboxMode>,
    /// Folders that commands may write to, beside the worktree and the usual caches.
    pub writable: Option<List>,
    /// What a command writes to /tmp is seen by its own task alone, where the kernel allows that.
    pub private_tmp: Option<bool>,
    /// Under `strict`: paths that commands can't read, beside the usual credential stores.
    pub hidden: Option<List>,
    /// Under `strict`: hidden paths that commands may read, and Unix sockets that they may reach.
    pub readable: Option<List>,
    /// Under `strict`: what commands may connect to, beside the recipes' registries and an agent's own API.
    pub allow_hosts: Option<Hosts>,
    /// Under `strict`: variables that look like secrets and still reach commands.
    pub pass_env: Option<Variables>,
}

/// The level is among a batch's settings.
#[derive(Debug, Clone, Default)]
pub struct Sandbox {
    pub mode: SandboxMode,
    /// Absolute paths.
    pub writable: Vec<PathBuf>,
    /// Commands write to the machine's own `/tmp`, even where they could have a private one.
    pub shares_tmp: bool,
    pub strict: StrictSettings,
    /// A flag gave the level.
    pub is_level_given: bool,
}

/// As the user wrote them, so that they hold on any host.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StrictSettings {
    pub hidden: Vec<String>,
    pub readable: Vec<String>,
    pub allow_hosts: Vec<String>,
    pub pass_env: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SandboxMode {
    #[default]
    Auto,
    Required,
    Off,
}

impl Sandbox {
    pub(super) fn read(file: &File, table: &SandboxTable, env: &Env) -> Result<Self> {
        let paths = |key: &str, list: &Option<List>| {
            let written = list.as_ref().map_or(Vec::new(), |list| list.0.clone());
            match written.iter().find(|path| absolute(path, env).is_none()) {
                Some(path) => Err(file
                    .error(
                        &["sandbox", key],
                        format!("{path:?} is not an absolute path"),
                    )
                    .hint("Start it with / or ~/.")),
                None => Ok(written),
            }
        };
        let writable = paths("writable", &table.writable)?;
        Ok(Self {
            mode: table.mode.unwrap_or_default(),
            writable: writable.iter().filter_map(|it| absolute(it, env)).collect(),
            shares_tmp: table.private_tmp == Some(false),
            strict: StrictSettings {
                hidden: paths("hidden", &table.hidden)?,
                readable: paths("readable", &table.readable)?,
                allow_hosts: inner!(table.allow_hosts).unwrap_or_default(),
                pass_env: inner!(table.pass_env).unwrap_or_default(),
            },
            is_level_given: false,
        })
    }
}

/// `None` unless it starts with `/` or `~/`.
pub fn absolute(folder: &str, env: &Env) -> Option<PathBuf> {
    match Path::new(folder).strip_prefix("~") {
        Ok(rest) => Some(env.home().join(rest)),
        Err(_) => Some(PathBuf::from(folder)).filter(|path| path.is_absolute()),
    }
}
