//! The part of a batch's config that a runner needs. It holds no provider, and so no key, address or header.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file::File;
use super::{Config, McpServer, Preset, Profile, Provider, Runner, billing, recipe_files};
use crate::error::Result;
use crate::plan::hosts::HostName;
use crate::plan::scope::Scope;
use crate::plan::settings::BatchSettings;
use crate::plan::toml_text;
use crate::process::Env;

/// The folders of the user's config that jobs read.
pub const FOLDERS_FOR_RUNNER: [&str; 4] = ["packets", "prompts", "recipes", "skills"];

#[derive(Debug, Serialize, Deserialize)]
pub struct RunnerConfig {
    host: HostName,
    settings: BatchSettings,
    cache: Scope,
    min_free_mb: u64,
    /// The user's `[sandbox]` as TOML, since its `~` is the host's home.
    sandbox: String,
    profiles: BTreeMap<String, Profile>,
    presets: BTreeMap<String, Preset>,
    mcp: Vec<McpServer>,
}

pub(super) fn sandbox_table(user: &File) -> String {
    let mut table: toml::Table = user.source.parse().unwrap_or_default();
    table.retain(|key, _| key == "sandbox");
    table.to_string()
}

impl Config {
    pub fn for_runner(&self, host: &HostName) -> RunnerConfig {
        let mut profiles = self.profiles.clone();
        for profile in profiles.values_mut() {
            if let Runner::Model { provider, .. } = &mut profile.runner {
                *provider = Provider::new(&provider.name, provider.api, "");
            }
        }
        RunnerConfig {
            host: host.clone(),
            settings: self.settings.clone(),
            cache: self.cache.clone(),
            min_free_mb: self.min_free_mb,
            sandbox: self.sandbox_table.clone(),
            profiles,
            presets: self.presets.clone(),
            mcp: self.mcp.clone(),
        }
    }

    /// The same, with only the profiles whose loop is fanout's own, or only the others. A worker on a host can't fall
    /// back from one kind to the other, as the first has its loop here and the second there.
    pub fn with_profiles_like(&self, first: &Profile) -> Self {
        let mut config = self.clone();
        let is_like = |profile: &Profile| profile.is_built_in() == first.is_built_in();
        config.profiles.retain(|_, profile| is_like(profile));
        config
    }
}

impl RunnerConfig {
    /// `folder` has the copies of `FOLDERS_FOR_RUNNER`, and `env` is the host's.
    pub fn load(self, checkout: &Path, folder: &Path, env: &Env) -> Result<Config> {
        let mut config = Config {
            runs_on: self.host,
            cache: self.cache,
            min_free_mb: self.min_free_mb,
            presets: self.presets,
            mcp: self.mcp,
            paid_routes: billing::paid_routes(checkout, env),
            recipes: recipe_files::read(&folder.join("recipes"))?,
            folder: folder.to_owned(),
            ..Config::default()
        };
        let name = "the config's [sandbox]".to_owned();
        let sandbox = File {
            settings: toml_text::parse(&name, &self.sandbox)?,
            source: self.sandbox,
            name,
        };
        config.set_personal(&sandbox, env)?;
        config.settings = self.settings;
        for (name, profile) in self.profiles {
            let profile = config.billed_as_usual(profile);
            config.profiles.insert(name, profile);
        }
        Ok(config)
    }
}
