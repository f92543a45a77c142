//! What a command in a worktree is given, and what it may write.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::pool::Lease;
use super::{BatchContext, Order};
use crate::config::{Config, SandboxMode};
use crate::error::{Error, Result};
use crate::process::{Finished, Launcher, sandbox};
use crate::store::layout::make_private;
use crate::text;

/// A build cache that worktrees share passes broken code, so each gets its own in place of the user's.
const BUILD_FOLDERS: [&str; 2] = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"];

impl BatchContext {
    /// A warning if the sandbox is not in force. Refused if it is required.
    pub fn confinement(config: &Config) -> Result<Option<String>> {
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

    /// The user's checkout, read-only.
    pub async fn reader(&self) -> Result<Launcher> {
        let temporary = self.pool.home.path.join("tmp");
        make_private(&temporary)?;
        Ok(self.confined(&self.repo.checkout, temporary, Vec::new()))
    }

    pub(super) fn launcher(&self, order: &Order, lease: &Lease, may_write: bool) -> Launcher {
        let slot = &lease.slot;
        let own = if may_write {
            vec![slot.path(), slot.cache()]
        } else {
            Vec::new()
        };
        let mut launcher = self.confined(&slot.path(), slot.temporary(), own);
        if let Some(imports) = self.imports.get() {
            launcher.env = imports.redirect(launcher.env, slot);
        }
        launcher.env = (launcher.env.with("FANOUT_TASK", order.task.id()))
            .with(
                "FANOUT_ATTEMPT",
                order.task.attempts.len().max(1).to_string(),
            )
            .with("FANOUT_PORT", lease.port.to_string());
        for name in BUILD_FOLDERS
            .into_iter()
            .filter(|name| self.env.get(name).is_some())
        {
            launcher.env = launcher.env.with(name, slot.cache().join("target"));
        }
        launcher
    }

    fn confined(&self, cwd: &Path, temporary: PathBuf, mut own: Vec<PathBuf>) -> Launcher {
        let env = self
            .env
            .clone()
            .without(self.config.key_names())
            .without(["OLDPWD"])
            .with("TMPDIR", &temporary);
        let guarded = vec![
            self.repo.checkout.clone(),
            self.repo.common.clone(),
            self.pool.home.pool(),
        ];
        let mut launcher = Launcher {
            cwd: cwd.to_owned(),
            env,
            writable: None,
            guarded,
        };
        if self.config.sandbox.mode == SandboxMode::Off || sandbox::unavailable().is_some() {
            return launcher;
        }
        own.push(temporary);
        launcher.writable = Some(own);
        // A rule needs a path that exists, and a tool can't make its folder once it is confined.
        self.config
            .sandbox
            .writable
            .iter()
            .filter(|path| !path.exists())
            .for_each(|path| drop(make_private(path)));
        launcher
            .allow(sandbox::usual_writable(&self.env))
            .allow(self.config.sandbox.writable.iter().cloned())
    }

    pub(super) fn time_limit(&self) -> Duration {
        Duration::from_secs(self.config.settings.check_seconds)
    }

    /// Runs one of the project's commands, in view of the pane and with a full log.
    pub(super) async fn run(
        &self,
        order: &Order,
        launcher: &Launcher,
        command: &str,
        log: &str,
    ) -> Result<Finished> {
        order.go_on()?;
        (order.print)(&format!("$ {}\n", text::visible(command)));
        let shell = launcher
            .shell(command)
            .limit(self.time_limit())
            .log(order.folder.join(log));
        let finished = shell
            .run(&order.cancel, |output| (order.print)(output))
            .await?;
        order.go_on().map(|()| finished)
    }
}
