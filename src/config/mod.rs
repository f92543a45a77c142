//! The settings in force: defaults, then the user's file, the repository's file and flags.

/// What an optional checked value holds.
macro_rules! inner {
    ($value:expr) => {
        $value.as_ref().map(|value| value.0.clone())
    };
}

mod billing;
pub mod detect;
mod file;
mod for_runner;
mod hosts;
mod links;
mod load;
mod mcp;
pub mod price;
mod profile;
pub mod project;
mod provider;
mod recipe_files;
mod repository;
mod resolve;
mod sandbox;
mod subject;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use billing::PaidRoute;
pub use file::read_text;
pub use for_runner::{FOLDERS_FOR_RUNNER, RunnerConfig};
pub use hosts::{Host, Launch};
pub use mcp::{McpServer, McpTransport};
pub use profile::{Agent, Api, Billing, Preset, Profile, Runner, Saver};
pub use provider::Provider;
pub use sandbox::{Sandbox, SandboxMode, StrictSettings, absolute};
pub use subject::{SubjectFields, render_subject};

use crate::plan::hosts::HostName;
use crate::plan::money::Money;
use crate::plan::packet::Size;
use crate::plan::scope::Scope;
use crate::plan::settings::{BatchSettings, Role, Rung, SandboxLevel};
use crate::recipes::Recipes;

#[derive(Debug, Clone, Default)]
pub struct Config {
    pub settings: BatchSettings,
    /// The branch that slices land on, if not the current one.
    pub target: Option<String>,
    /// The template of a commit's subject, if that is not its title.
    pub commit_subject: Option<String>,
    /// The command that is run when something needs a person, fails or settles.
    pub notify: Option<String>,
    /// Tasks are started even if another clone has claimed them. Only a flag sets it.
    pub take_over: bool,
    pub sandbox: Sandbox,
    /// The user's `[sandbox]` as TOML, for hosts.
    pub sandbox_table: String,
    /// The other machines, in the order of their names.
    pub hosts: Vec<Host>,
    /// Where this process is, which is another host for a runner alone.
    pub runs_on: HostName,
    /// For a runner alone: the folder that has its host's copies of every repository.
    pub clones: Option<PathBuf>,
    /// This machine gets one job at a time while less memory than this is free.
    pub min_free_memory_mb: u64,
    /// The folder below which worktrees are made, if not the usual one.
    pub worktrees: Option<PathBuf>,
    /// Ignored paths that may outlive a check.
    pub cache: Scope,
    /// New work waits while the pool's disk has less than this free.
    pub min_free_mb: u64,
    /// Transcripts and logs of settled tasks are deleted after this many days.
    pub keep_days: u64,
    /// SHA-256 of the token that an operator must give.
    pub operator_token_sha256: Option<String>,
    pub theme: String,
    pub mouse: bool,
    /// Keys by action name.
    pub keys: BTreeMap<String, Vec<String>>,
    pub providers: BTreeMap<String, Provider>,
    pub profiles: BTreeMap<String, Profile>,
    /// The agents that may pay by the call even with no API key in the environment.
    pub paid_routes: Vec<PaidRoute>,
    pub presets: BTreeMap<String, Preset>,
    pub sizes: BTreeMap<Size, String>,
    pub roles: BTreeMap<Role, String>,
    /// In the order of their names.
    pub mcp: Vec<McpServer>,
    /// What the repository's own file would run, if anything.
    pub repository_commands: Option<RepositoryCommands>,
    /// The embedded ones with the user's own. A repository has no say in them, as they widen the sandbox.
    pub recipes: Recipes,
    /// The user's config folder, where `themes/`, `prompts/`, `packets/` and `recipes/` override the embedded ones.
    pub folder: PathBuf,
    /// No file defines a profile, so the profiles come from the environment and PATH.
    pub detected: bool,
}

impl Config {
    pub fn user_file(&self) -> PathBuf {
        self.folder.join("config.toml")
    }

    /// `None` unless the sandbox is to be strict.
    pub fn strict(&self) -> Option<&StrictSettings> {
        let is_strict = self.settings.sandbox == SandboxLevel::Strict;
        (is_strict && self.sandbox.mode != SandboxMode::Off).then_some(&self.sandbox.strict)
    }

    /// Every variable that may hold a provider's key. Commands don't get them.
    pub fn key_names(&self) -> Vec<String> {
        let configured = self.providers.values().flat_map(Provider::variables);
        let known = Agent::ALL
            .into_iter()
            .flat_map(|agent| agent.api_keys().into_iter().chain(agent.login_token()));
        let names: BTreeSet<_> = configured
            .map(String::from)
            .chain(known.map(String::from))
            .collect();
        names.into_iter().collect()
    }

    pub fn paid_route(&self, runner: &Runner) -> Option<&PaidRoute> {
        let Runner::Agent { agent, .. } = runner else {
            return None;
        };
        self.paid_routes.iter().find(|route| route.agent == *agent)
    }

    /// Gives a new profile the billing that its agent's own settings call for.
    pub fn billed_as_usual(&self, mut profile: Profile) -> Profile {
        if self.paid_route(&profile.runner).is_some() {
            profile.billing = Billing::Api;
        }
        profile
    }

    /// Whether a key or an agent would bring this profile. A file that names it must still load without one.
    fn awaits_detection(&self, name: &str) -> bool {
        self.detected
            && (matches!(name, "cheap" | "strong")
                || Agent::ALL.iter().any(|agent| agent.program() == name))
    }
}

/// The JSON Schema of a config file.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(file::Settings).to_value()
}

/// Settings given on the command line.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Flags {
    pub workers: Option<usize>,
    pub budget: Option<Money>,
    pub branch: Option<String>,
    pub take_over: bool,
    #[serde(default)]
    pub widen: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxLevel>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RepositoryCommands {
    /// Names the file's content, whatever its line ends. Trust is given to this.
    pub digest: String,
    pub commands: Vec<String>,
}

/// What the config adds to one packet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resolved {
    /// The task's profile, then those it escalates to. Empty for a `run` command.
    pub ladder: Vec<Rung>,
    /// The preset's checks, which come on top of the batch's.
    pub verify: Vec<String>,
    pub rules: Vec<String>,
    pub reviewer: Option<String>,
    /// The preset's own budget for the task.
    pub budget: Option<crate::plan::settings::Limit>,
}
