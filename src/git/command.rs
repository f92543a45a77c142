//! The one way that git is started: with no prompt, no optional lock, and paths taken literally where asked.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::lossy;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::id::Oid;
use crate::process::{Command, Env, Finished, Pause};
use crate::text;

#[derive(Debug)]
pub struct Git {
    cwd: PathBuf,
    env: Env,
    /// What goes before the subcommand.
    options: Vec<OsString>,
    args: Vec<OsString>,
    input: Option<Vec<u8>>,
    pause: Pause,
}

impl Git {
    pub(super) fn new(
        cwd: &Path,
        env: &Env,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Self {
        let env = env
            .clone()
            .with("GIT_TERMINAL_PROMPT", "0")
            .with("GIT_OPTIONAL_LOCKS", "0")
            .with("LANGUAGE", "en");
        Self {
            cwd: cwd.to_owned(),
            env,
            options: Vec::new(),
            args: Vec::new(),
            input: None,
            pause: Pause::never(),
        }
        .args(args)
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Limits the command to exactly these paths, whatever characters they hold.
    pub fn paths(self, paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.option("--literal-pathspecs").args(["--"]).args(paths)
    }

    pub(super) fn option(mut self, option: impl Into<OsString>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Overrides one key of git's config. The last override of a key wins.
    pub fn set(self, key: &str, value: impl AsRef<OsStr>) -> Self {
        let mut setting = OsString::from(format!("{key}="));
        setting.push(value);
        self.option("-c").option(setting)
    }

    /// For fanout's own bookkeeping, which is none of the user's doing.
    pub fn without_hooks(self) -> Self {
        self.set("core.hooksPath", "/dev/null")
    }

    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Self {
            env: self.env.with(name, value),
            ..self
        }
    }

    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            input: Some(bytes.into()),
            ..self
        }
    }

    /// For `bounded`.
    pub fn pause(self, pause: Pause) -> Self {
        Self { pause, ..self }
    }

    /// Whatever the exit status. git is never killed halfway, even if fanout is.
    pub async fn output(self) -> Result<Output> {
        self.command()?.output().await
    }

    /// Standard output. A failure is an error with git's own words.
    pub async fn bytes(self) -> Result<Vec<u8>> {
        let name = self
            .args
            .first()
            .map(|name| name.display().to_string())
            .unwrap_or_default();
        let output = self.output().await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let error = Error::new(format!("git {name} failed: {}", complaint(&output)));
        Err(error.kind(failure_kind(&lossy(&output.stderr))))
    }

    /// Standard output of a search, for which status 1 means that nothing was found.
    pub async fn matches(self) -> Result<Vec<u8>> {
        let output = self.output().await?;
        // `git grep` goes on past a file that it can't read, and only complains.
        let is_complete = matches!(output.status.code(), Some(0 | 1))
            && !lossy(&output.stderr)
                .lines()
                .any(|line| line.starts_with("error:"));
        if !is_complete {
            return Err(Error::new(format!(
                "git could not search: {}",
                complaint(&output)
            )));
        }
        Ok(output.stdout)
    }

    /// Standard output without its closing newlines.
    pub async fn text(self) -> Result<String> {
        Ok(lossy(&self.bytes().await?)
            .trim_end_matches('\n')
            .to_owned())
    }

    pub async fn oid(self) -> Result<Oid> {
        self.text().await.map(Oid)
    }

    pub async fn run(self) -> Result<()> {
        self.bytes().await.map(drop)
    }

    /// For a git that may wait on a hook, a signer or the network: it and its descendants end at the limit.
    pub async fn bounded(self, limit: Duration, cancel: &CancellationToken) -> Result<Finished> {
        self.command()?.limit(limit).run(cancel, |_| {}).await
    }

    fn command(self) -> Result<Command> {
        let command = Command::new("git", &self.cwd, self.env)
            .args(self.options)
            .args(self.args)
            .pause(self.pause);
        match self.input {
            Some(input) => command.input(&input),
            None => Ok(command),
        }
    }
}

/// Read from what git said, since its exit status is the same for every cause.
pub(super) fn failure_kind(said: &str) -> ErrorKind {
    // The second is how a reftable says it.
    if said.contains(".lock': ") || said.contains("cannot lock references") {
        ErrorKind::GitLocked
    } else {
        ErrorKind::Other
    }
}

/// What a failed git said, on one line.
pub(super) fn complaint(output: &Output) -> String {
    match brief(&lossy(&output.stderr)) {
        said if said.is_empty() => output.status.to_string(),
        said => said,
    }
}

pub(super) fn brief(said: &str) -> String {
    let lines = said.lines().filter(|line| !line.starts_with("hint:"));
    let lines = lines.map(|line| {
        line.trim_start_matches("fatal: ")
            .trim_start_matches("error: ")
    });
    text::clip(&text::one_line(&lines.collect::<Vec<_>>().join(" ")), 600)
}
