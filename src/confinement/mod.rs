//! Whether the sandbox is in force, and what a batch's commands are given and may write.
//!
//! No command gets a provider key. A confined one can't write the user's checkout or another worktree.

mod isolation;
mod settings;
mod strict;
mod templates;

use std::path::{Path, PathBuf};

pub use isolation::{Preparation, Situation};
pub use strict::{Own, tighten};
use templates::Templates;

use crate::config::{Config, SandboxMode};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::plan::settings::SandboxLevel;
use crate::process::network::Denial;
use crate::process::{Env, Guards, Launcher, SandboxPolicy, probe, sandbox};
use crate::recipes::{Cache, Recipes};
use crate::store::home::Home;
use crate::store::layout::make_private;

pub fn is_in_force(mode: SandboxMode) -> bool {
    mode != SandboxMode::Off && sandbox::unavailable().is_none()
}

/// A warning if the sandbox is not in force, or lacks a guard of its level. Refused if it is required.
pub async fn check(config: &Config) -> Result<Option<String>> {
    let why = match (config.sandbox.mode, sandbox::unavailable()) {
        (SandboxMode::Off, _) => "`sandbox.mode` is \"off\"",
        (SandboxMode::Auto, Some(why)) => why,
        (SandboxMode::Required, Some(why)) => {
            let error = Error::refused(format!("the sandbox is required, but {why}"));
            return Err(error.hint(format!(
                "Set `sandbox.mode` to \"auto\" in {}.",
                config.user_file().display()
            )));
        }
        (_, None) => return check_guards(config).await,
    };
    let may = match config.settings.sandbox {
        SandboxLevel::Writes => "write",
        SandboxLevel::Strict => "read, write and connect",
    };
    Ok(Some(format!(
        "The sandbox is not in force, as {why}: commands can {may} wherever you can."
    )))
}

async fn check_guards(config: &Config) -> Result<Option<String>> {
    if config.strict().is_none() {
        return Ok(None);
    }
    let missing = &probe::support(!config.sandbox.shares_tmp).await.missing;
    if missing.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = missing.iter().map(|guard| guard.name()).collect();
    let lack = format!("this machine has no guard against {}", names.join(", "));
    if config.sandbox.mode == SandboxMode::Required {
        let error = Error::refused(format!("the strict sandbox is required, but {lack}"));
        return Err(error.hint(format!(
            "`fanout doctor` says what each guard needs. To run without, set `sandbox.mode` to \"auto\" in {}.",
            config.user_file().display()
        )));
    }
    Ok(Some(format!(
        "The sandbox is strict, but {lack}. `fanout doctor` says why."
    )))
}

/// For commands in the user's checkout, which they may only read.
pub async fn reader(
    context: &BatchContext,
    home: &Home,
    conversation: &Path,
    report: impl Fn(&Denial) + Send + Sync + 'static,
) -> Result<Launcher> {
    let temporary = home.path.join("tmp");
    make_private(&temporary)?;
    make_private(conversation)?;
    let own = Own {
        readable: vec![temporary.clone(), conversation.to_owned()],
        sockets: vec![temporary.clone()],
    };
    let folders = Folders {
        cwd: &context.repo.checkout,
        temporary,
        writable: Vec::new(),
    };
    let mut launcher = launcher(context, home, context.config.sandbox.mode, folders);
    if let Some(strict) = context.config.strict() {
        tighten(&mut launcher, context, home, strict, own, report).await;
    }
    Ok(launcher)
}

pub struct Folders<'a> {
    pub cwd: &'a Path,
    pub temporary: PathBuf,
    /// Besides the temporary folder, the package caches and the config's `sandbox.writable`.
    pub writable: Vec<PathBuf>,
}

pub fn launcher(
    context: &BatchContext,
    home: &Home,
    mode: SandboxMode,
    folders: Folders,
) -> Launcher {
    let env = context
        .env
        .clone()
        .without(context.config.key_names())
        // Either could lead a `cd` into the checkout.
        .without(["OLDPWD", "CDPATH"])
        .with("TMPDIR", &folders.temporary);
    let mut launcher = Launcher::new(folders.cwd.to_owned(), env);
    launcher.guarded = vec![context.repo.checkout.clone(), context.repo.common.clone()];
    launcher.guarded.extend(home.pools());
    launcher.guarded.extend(environments(context));
    if !is_in_force(mode) {
        return launcher;
    }

    let mut writable = folders.writable;
    writable.push(folders.temporary);
    launcher.sandbox = SandboxPolicy::Confined {
        writable,
        temporary: None,
        guards: Guards::default(),
    };

    // A rule needs a path that exists, and a tool can't make its folder once it is confined.
    let configured = &context.config.sandbox.writable;
    for path in configured {
        if !path.exists() {
            let _ = make_private(path);
        }
    }
    launcher
        .allow(usual_writable(&context.config.recipes, &context.env))
        .allow(configured.iter().cloned())
}

/// Lets its commands write to `/tmp` and `/var/tmp`. What they write goes to `layers`, where the kernel allows that.
pub fn allow_system_tmp(
    launcher: &mut Launcher,
    context: &BatchContext,
    home: &Home,
    layers: PathBuf,
) {
    let SandboxPolicy::Confined {
        temporary, guards, ..
    } = &mut launcher.sandbox
    else {
        return;
    };
    let mut kept = launcher.guarded.clone();
    kept.push(home.path.clone());
    kept.extend_from_slice(guards.hidden());
    // An account with no home is often given `/` or `/tmp` for one.
    let users = context.env.home().canonicalize().ok();
    let folders = sandbox::system_folders();
    kept.extend(users.filter(|users| !folders.iter().any(|it| it.starts_with(users))));
    *temporary = Some(sandbox::Temporary {
        layers: (!context.config.sandbox.shares_tmp).then_some(layers),
        kept,
    });
}

/// Those that the user has activated, such as a virtual environment.
pub fn environments(context: &BatchContext) -> Vec<PathBuf> {
    let rules = context.config.recipes.isolations();
    let names = rules.flat_map(|rule| &rule.environments);
    let folders = names.filter_map(|name| context.env.get(name));
    folders.flat_map(std::fs::canonicalize).collect()
}

/// The devices, and those of the recipes' package caches that exist or are made here.
pub fn usual_writable(recipes: &Recipes, env: &Env) -> Vec<PathBuf> {
    let mut paths = Vec::from(sandbox::DEVICES.map(PathBuf::from));
    let templates = Templates::new(recipes, env);
    for recipe in recipes.iter() {
        for cache in &recipe.caches {
            if let Some(path) = templates.path(&cache.path) {
                make_cache(cache, &path, env);
                paths.push(path);
            }
        }
    }
    paths.retain(|path| path.exists());
    paths
}

/// A rule needs a path that exists.
fn make_cache(cache: &Cache, path: &Path, env: &Env) {
    // Recipes name macOS's folders too.
    let library = env.home().join("Library");
    if path.starts_with(&library) && !library.join("Caches").is_dir() {
        return;
    }
    if cache.is_lock {
        let _ = std::fs::File::create_new(path);
    } else if let Some(program) = &cache.made_for
        && !path.exists()
        && env.which(program).is_some()
    {
        let _ = std::fs::create_dir_all(path);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn caches_are_made_for_the_tools_on_path_and_follow_their_variables() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        std::fs::write(at("cargo"), "").unwrap();
        std::fs::set_permissions(at("cargo"), std::fs::Permissions::from_mode(0o755)).unwrap();
        for made in ["home/.cache/deno", "go"] {
            std::fs::create_dir_all(at(made)).unwrap();
        }
        let env = Env::default()
            .with("HOME", at("home"))
            .with("PATH", folder.path())
            .with("GOCACHE", at("go"));

        let mut writable = usual_writable(&Recipes::default(), &env);
        writable.retain(|path| path.starts_with(folder.path()));
        let expected = [
            "home/.cargo/registry",
            "home/.cargo/git",
            "home/.cargo/.package-cache",
            "home/.cargo/.package-cache-mutate",
            "go",
            "home/.cache/deno",
        ];
        assert_eq!(writable, expected.map(at));

        let moved = usual_writable(
            &Recipes::default(),
            &env.with("CARGO_HOME", at("elsewhere")),
        );
        assert!(moved.contains(&at("elsewhere/registry")) && !moved.contains(&at(expected[0])));
    }
}
