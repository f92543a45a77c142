//! Whether the sandbox is in force, and what a batch's commands are given and may write.
//!
//! No command gets a provider key. A confined one can't write the user's checkout or another worktree.

use std::path::{Path, PathBuf};

use crate::config::{Config, SandboxMode};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::process::{Launcher, SandboxPolicy, sandbox};
use crate::store::layout::{Home, make_private};

pub fn is_in_force(mode: SandboxMode) -> bool {
    mode != SandboxMode::Off && sandbox::unavailable().is_none()
}

/// A warning if the sandbox is not in force. Refused if it is required.
pub fn check(config: &Config) -> Result<Option<String>> {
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
        (_, None) => return Ok(None),
    };
    Ok(Some(format!(
        "The sandbox is not in force, as {why}: commands can write wherever you can."
    )))
}

/// For commands in the user's checkout, which they may only read.
pub fn reader(context: &BatchContext, home: &Home) -> Result<Launcher> {
    let temporary = home.path.join("tmp");
    make_private(&temporary)?;
    let folders = Folders {
        cwd: &context.repo.checkout,
        temporary,
        writable: Vec::new(),
    };
    Ok(launcher(
        context,
        home,
        context.config.sandbox.mode,
        folders,
    ))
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
        .without(["OLDPWD"])
        .with("TMPDIR", &folders.temporary);
    let mut launcher = Launcher::new(folders.cwd.to_owned(), env);
    launcher.guarded = vec![
        context.repo.checkout.clone(),
        context.repo.common.clone(),
        home.pool(),
    ];
    if !is_in_force(mode) {
        return launcher;
    }

    let mut writable = folders.writable;
    writable.push(folders.temporary);
    launcher.sandbox = SandboxPolicy::Confined { writable };

    // A rule needs a path that exists, and a tool can't make its folder once it is confined.
    let configured = &context.config.sandbox.writable;
    for path in configured {
        if !path.exists() {
            let _ = make_private(path);
        }
    }
    launcher
        .allow(sandbox::usual_writable(&context.env))
        .allow(configured.iter().cloned())
}
