//! One config file as it is written. These types give both the parser and the schema.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::sandbox::SandboxTable;
use super::values::*;
use super::{Agent, Api, Billing, Saver};
use crate::error::{Error, Result};
use crate::plan::packet::{List, Size};
use crate::plan::settings::{Role, Widen};
use crate::plan::toml_text;
use crate::text;

const MAX_BYTES: u64 = 1 << 20;
/// Of profiles, of presets, and of hosts. Each pair of profiles and presets is examined.
const MAX_NAMES: usize = 200;

/// fanout's settings.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "fanout config")]
pub struct Settings {
    /// Tasks at once.
    pub workers: Option<AtOnce>,
    /// Checks at once.
    pub check_slots: Option<AtOnce>,
    /// Checks for every slice, or for those that change their `paths`.
    pub verify: Option<Many<CheckEntry>>,
    /// Reruns of a red check before it is blamed on the slice.
    pub check_retries: Option<Retries>,
    /// The longest that one check, `setup` command or `run` task may run.
    pub check_minutes: Option<Minutes>,
    /// Every green slice waits for a person.
    pub hold: Option<bool>,
    /// Commands that prepare a worktree.
    pub setup: Option<Scripts>,
    /// Ignored paths that may outlive a check, beside those that the recipes know to be sound.
    pub cache: Option<Paths>,
    /// Files that any task may change. They are merged or regenerated at landing.
    pub shared: Option<Many<SharedEntry>>,
    /// Existing files here change only if a scope names them exactly.
    pub protect: Option<Paths>,
    /// Kept out of packets, reads and searches.
    pub archive: Option<Paths>,
    /// Push the target branch and fanout/state after landing.
    pub push: Option<bool>,
    /// A command that is run when something needs you, fails or settles.
    pub notify: Option<String>,
    /// The branch that slices land on, if not the current one.
    pub target: Option<Word>,
    /// The folder below which worktrees are made.
    pub worktrees: Option<String>,
    /// New work waits while less disk than this is free.
    pub min_free_mb: Option<Count>,
    /// Days to keep the transcripts and logs of settled tasks.
    pub keep_days: Option<Days>,
    /// The name of a theme, or "auto".
    pub theme: Option<Word>,
    /// Take clicks and the wheel from the terminal.
    pub mouse: Option<bool>,
    /// Keys by action name.
    pub keys: Option<BTreeMap<String, List>>,
    #[serde(default)]
    pub commit: CommitTable,
    pub approval: Option<ApprovalTable>,
    #[serde(default)]
    pub budget: BudgetTable,
    pub sandbox: Option<SandboxTable>,
    pub provider: Option<BTreeMap<String, ProviderTable>>,
    /// Machines that run checks and workers. `local` is this one.
    pub host: Option<BTreeMap<String, super::hosts::HostTable>>,
    #[serde(default)]
    pub profile: BTreeMap<String, ProfileTable>,
    #[serde(default)]
    pub preset: BTreeMap<String, PresetTable>,
    /// MCP servers for built-in workers and the coordinator.
    #[serde(default)]
    pub mcp: BTreeMap<String, super::mcp::McpTable>,
    /// The profile for each size of task: small, medium, large.
    #[serde(default)]
    pub size: BTreeMap<Size, String>,
    /// The profile for each role: coordinator, worker, explorer, mastermind, reviewer.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>", extend("propertyNames" = {"enum": Role::ALL}))]
    pub roles: BTreeMap<Role, String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "the table [approval]")]
pub struct ApprovalTable {
    /// 0: never by timer.
    pub countdown_secs: Option<Seconds>,
    /// A dearer or unpriced batch waits for a key.
    pub timer_max_usd: Option<Usd>,
    /// Only a person approves, whatever --yes says.
    pub require_operator: Option<bool>,
    /// "free": a path that is not protected and that no open task holds joins a scope unasked.
    pub widen: Option<Widen>,
    /// SHA-256 of the token that an operator must give.
    pub operator_token_sha256: Option<Sha256>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "the table [commit], with `subject`")]
pub struct CommitTable {
    /// A template of `title`, `id` and `branch`, such as "feat: {{ title }}". Default: the title.
    pub subject: Option<Subject>,
}

/// 0 allows no spend.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "the table [budget], with keys such as batch_usd"
)]
pub struct BudgetTable {
    pub task_usd: Option<Usd>,
    pub batch_usd: Option<Usd>,
    pub day_usd: Option<Usd>,
    pub task_tokens: Option<Count>,
    pub batch_tokens: Option<Count>,
    pub day_tokens: Option<Count>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [provider.local]")]
pub struct ProviderTable {
    /// Default: openai-chat.
    pub api: Option<Api>,
    pub base_url: Option<BaseUrl>,
    /// The environment variable that holds the key.
    pub key_env: Option<Variable>,
    /// Headers for every call.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<HeaderName, HeaderValue>,
    /// Headers whose values are those of these environment variables.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub header_env: BTreeMap<HeaderName, HeaderVariable>,
    /// Query parameters for every call.
    #[serde(default)]
    pub query: BTreeMap<String, String>,
}

/// Declares a table that also has the keys that profiles and presets share. (`flatten` would let unknown keys pass.)
macro_rules! with_tuning {
    ($name:ident, $expecting:literal, { $($own:tt)* }) => {
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, expecting = $expecting)]
        pub struct $name {
            $($own)*
            /// How often a red slice goes back to the same worker: 0 to 3.
            pub fix_rounds: Option<FixRounds>,
            /// The profile that takes over after the fix rounds; "" for none.
            pub escalate_to: Option<String>,
            /// The profile to use while this one is rate limited; "" for none.
            pub fallback: Option<String>,
            /// Reasoning effort, in the provider's own words.
            pub effort: Option<Word>,
            /// The longest that one attempt may work.
            pub minutes: Option<Minutes>,
            /// The longest that an attempt may stay silent.
            pub stall_minutes: Option<Minutes>,
            pub savers: Option<Many<Saver>>,
        }

        impl $name {
            pub fn tuning(&self) -> super::profile::Tuning {
                super::profile::Tuning {
                    fix_rounds: self.fix_rounds.as_ref().map(|rounds| rounds.0),
                    escalate_to: self.escalate_to.clone(),
                    fallback: self.fallback.clone(),
                    effort: self.effort.clone().map(|effort| effort.0),
                    time_limit: self.minutes.as_ref().map(|minutes| minutes.0),
                    stall_limit: self.stall_minutes.as_ref().map(|minutes| minutes.0),
                    savers: self.savers.clone().map(|savers| savers.0),
                }
            }
        }
    };
}

with_tuning!(ProfileTable, "a table such as [profile.cheap]", {
    /// Runs the built-in worker on this provider. Give one of provider, agent, acp and command.
    pub provider: Option<String>,
    pub agent: Option<Agent>,
    /// A program that speaks the Agent Client Protocol, and its arguments.
    pub acp: Option<Argv>,
    /// A shell command that is given the packet.
    pub command: Option<Script>,
    pub model: Option<Word>,
    /// The model's window in tokens.
    pub context: Option<Positive>,
    pub max_output: Option<Positive>,
    pub price: Option<Rates>,
    pub billing: Option<Billing>,
});

with_tuning!(PresetTable, "a table such as [preset.docs]", {
    pub profile: Option<String>,
    /// Checks for every task of this preset.
    pub verify: Option<Scripts>,
    /// Standing instructions.
    pub rules: Option<List>,
    /// The profile that reviews its slices; "" for none.
    pub reviewer: Option<String>,
    pub task_usd: Option<Usd>,
    pub task_tokens: Option<Count>,
});

/// A file of settings, of up to 1 MB. Errors call it `name`, and its kind `what`.
pub fn read_text(path: &Path, name: &str, what: &str) -> Result<String> {
    let unreadable = |why: String| {
        Error::refused(why)
            .hint("Mend or remove it, then try again.")
            .at(name)
    };
    // Opening a pipe would block.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(unreadable("is not a regular file".into()));
    }

    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| unreadable(format!("can't be read: {cause}")))? as u64 > MAX_BYTES {
        return Err(unreadable(format!(
            "is larger than the 1 MB that {what} may be"
        )));
    }
    text::decode(&bytes).map_err(|line| {
        Error::refused("is not UTF-8 text")
            .hint("Save it as UTF-8.")
            .at(format!("{name}:{line}"))
    })
}

/// A file that has been read, with what is needed to name a line of it.
#[derive(Debug, Default)]
pub struct File {
    pub name: String,
    pub source: String,
    pub settings: Settings,
}

impl File {
    /// A file that doesn't exist sets nothing.
    pub fn read(path: &Path, name: String) -> Result<Self> {
        if path.metadata().is_err_and(|error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        }) {
            return Ok(Self {
                name,
                ..Self::default()
            });
        }
        let source = read_text(path, &name, "a config")?;
        let file = Self {
            settings: toml_text::parse(&name, &source)?,
            name,
            source,
        };
        file.check_names("profile", file.settings.profile.keys())?;
        file.check_names("preset", file.settings.preset.keys())?;
        let hosts = file.settings.host.iter().flat_map(BTreeMap::keys);
        file.check_names("host", hosts)?;
        Ok(file)
    }

    /// Names go into trailers and onto the screen.
    fn check_names<'a>(&self, table: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
        for (index, name) in names.enumerate() {
            let plain = name
                .chars()
                .all(|c| c.is_alphanumeric() || "._-".contains(c));
            if index == MAX_NAMES {
                return Err(self
                    .error(&[table, name], format!("more than {MAX_NAMES} {table}s"))
                    .hint("Remove some."));
            } else if !plain || !(1..=100).contains(&name.len()) {
                let problem = format!(
                    "`{}` can't be the name of a {table}",
                    text::visible(&text::clip(name, 100))
                );
                return Err(self
                    .error(&[table, name], problem)
                    .hint("Use up to 100 letters, digits, '.', '_' and '-'."));
            }
        }
        Ok(())
    }

    /// A refusal at the line of the key at `path`.
    pub fn error(&self, path: &[&str], message: impl Into<String>) -> Error {
        Error::refused(message).at(format!(
            "{}:{}",
            self.name,
            toml_text::line_of(&self.source, path)
        ))
    }
}
