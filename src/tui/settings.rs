//! What the TUI takes from the config. A mistake in a theme or a binding is shown, and the defaults stand in.

use super::keys::Keymap;
use super::terminal::colour::{Depth, Shade};
use super::theme::{self, AUTO, BASIC, Theme};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::plan::settings::Role;

#[derive(Default)]
pub struct Settings {
    pub theme: Theme,
    pub themes: Vec<String>,
    pub keys: Keymap,
    pub mouse: bool,
    pub profiles: Vec<String>,
    /// The coordinator's profile, or what to set to have one.
    pub coordinator: Option<Result<String>>,
}

impl Settings {
    pub fn new(
        config: &Config,
        theme: &str,
        depth: Depth,
        shade: Option<Shade>,
    ) -> (Self, Option<Error>) {
        let keys = Keymap::new(&config.keys);
        let chosen = choose(theme, config, depth, shade);
        let keys = keys.map_err(|error| error.at(config.user_file().display()));
        let problem = keys.as_ref().err().or(chosen.as_ref().err()).cloned();
        let coordinator = config
            .role(Role::Coordinator)
            .map(|profile| profile.name.clone());
        let settings = Self {
            theme: chosen.unwrap_or_else(|_| Theme::basic()),
            themes: theme::names(&config.folder),
            keys: keys.unwrap_or_default(),
            mouse: config.mouse,
            profiles: config.profiles.keys().cloned().collect(),
            coordinator: Some(coordinator.ok_or_else(|| config.no_role(Role::Coordinator))),
        };
        (settings, problem)
    }
}

/// Until the background is known, `auto` has colours that are legible on any.
fn choose(name: &str, config: &Config, depth: Depth, shade: Option<Shade>) -> Result<Theme> {
    let load = |name| Theme::load(name, &config.folder);
    match (name, depth, shade) {
        (_, Depth::None, _) => Ok(Theme::basic()),
        (AUTO, Depth::Sixteen, _) => load(BASIC),
        (AUTO, _, None) => load("mid-tone"),
        (AUTO, _, Some(Shade::Dark)) => load("dark").map(Theme::transparent),
        (AUTO, _, Some(Shade::Light)) => load("light").map(Theme::transparent),
        (_, Depth::Sixteen, _) => load(name).map(Theme::without_tints),
        _ => load(name),
    }
}
