//! Checks the names that point at profiles: each exists and suits its job, and no chain of them is a cycle.

use super::file::File;
use super::profile::Link;
use super::{Config, Profile};
use crate::error::{Error, Result};
use crate::plan::settings::Role;

/// `files` are the user's and the repository's.
pub fn check(config: &Config, files: [&File; 2]) -> Result<()> {
    let exists = |path: &[&str], name: &str| match config.profiles.get(name) {
        None if !name.is_empty() && !config.awaits_detection(name) => {
            Err(placed(files, path, config.no_profile(name)))
        }
        profile => Ok(profile),
    };

    let converses = |path: &[&str], name: &str| match exists(path, name)? {
        Some(profile) if !profile.can_converse() => {
            let error = Error::refused(format!(
                "profile `{name}` is a command, which can only work on tasks"
            ));
            Err(placed(
                files,
                path,
                error.hint("Name a profile with a provider, an agent or acp."),
            ))
        }
        _ => Ok(()),
    };

    for (role, name) in &config.roles {
        match role {
            Role::Coordinator => converses(&["roles", role.name()], name)?,
            _ => {
                exists(&["roles", role.name()], name)?;
            }
        }
    }

    for (size, name) in &config.sizes {
        exists(&["size", size.name()], name)?;
    }
    for link in [Link::Escalation, Link::Fallback] {
        for (name, profile) in &config.profiles {
            let Some(next) = link.of(profile) else {
                continue;
            };
            let path = ["profile", name, link.key()];
            exists(&path, next)?;
            no_cycle(config, link, name, next).map_err(|error| placed(files, &path, error))?;
        }
        for (name, preset) in &config.presets {
            let Some(next) = link.in_tuning(&preset.tuning) else {
                continue;
            };
            let path = ["preset", name, link.key()];
            exists(&path, next)?;
            if let Some(first) = &preset.profile {
                no_cycle(config, link, first, next).map_err(|error| placed(files, &path, error))?;
            }
        }
    }

    for (name, preset) in &config.presets {
        for (key, profile) in [("profile", &preset.profile), ("reviewer", &preset.reviewer)] {
            exists(
                &["preset", name, key],
                profile.as_deref().unwrap_or_default(),
            )?;
        }
    }
    Ok(())
}

/// `first`, and the profiles that follow it by their own `link`. It is cut short on a cycle.
pub fn chain<'a>(
    config: &'a Config,
    link: Link,
    first: &str,
) -> impl Iterator<Item = &'a Profile> + use<'a> {
    let next = move |profile: &&'a Profile| config.profiles.get(link.of(profile)?);
    std::iter::successors(config.profiles.get(first), next).take(config.profiles.len())
}

fn no_cycle(config: &Config, link: Link, first: &str, next: &str) -> Result<()> {
    let mut names = vec![first];
    for profile in chain(config, link, next) {
        names.push(&profile.name);
        if profile.name == first {
            let message = format!(
                "{} makes a cycle of profiles: {}",
                link.key(),
                names.join(" -> ")
            );
            return Err(Error::refused(message)
                .hint(format!("Remove {} from the last one to try.", link.key())));
        }
    }
    Ok(())
}

/// Puts `error` in the file that has the last word on `path`, or failing that comes nearest to it.
fn placed(files: [&File; 2], path: &[&str], error: Error) -> Error {
    let depth = |file: &&File| {
        let root = toml::Value::Table(file.source.parse().unwrap_or_default());
        let mut value = &root;
        let mut depth = 0;
        while let Some(inner) = path.get(depth).and_then(|key| value.get(key)) {
            value = inner;
            depth += 1;
        }
        depth
    };
    let file = files.into_iter().max_by_key(depth).unwrap_or(files[1]);
    Error {
        hint: error.hint,
        ..file.error(path, error.message)
    }
}
