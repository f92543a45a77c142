//! The one way that git is started: with no prompt, no optional lock, and paths taken literally where asked.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Session, lossy};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::id::Oid;
use crate::process::{Command, Env, Finished, Patience, Pause, Program};
use crate::text;

/// A reftable has one lock for all refs, and a landing holds it while it writes the checkout's files.
const REFTABLE_LOCK_MS: &str = "10000";

#[derive(Debug)]
pub struct Git {
    cwd: PathBuf,
    env: Env,
    /// What goes before the subcommand.
    options: Vec<OsString>,
    args: Vec<OsString>,
    input: Option<Vec<u8>>,
    pause: Pause,
    patience: Patience,
    hook: Option<&'static str>,
}

impl Git {
    pub(super) fn new(cwd: &Path, env: &Env, patience: &Patience) -> Self {
        let env = env
            .clone()
            .with("GIT_TERMINAL_PROMPT", "0")
            .with("GIT_OPTIONAL_LOCKS", "0")
            .with("LANGUAGE", "en");
        Self {
            cwd: cwd.to_owned(),
            env: without_fsmonitor(env),
            options: Vec::new(),
            args: Vec::new(),
            input: None,
            pause: Pause::never(),
            patience: patience.clone(),
            hook: None,
        }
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
            .set("reftable.lockTimeout", REFTABLE_LOCK_MS)
    }

    /// Names the hook to blame if git waits too long.
    pub fn runs_hook(self, name: &'static str) -> Self {
        Self {
            hook: Some(name),
            ..self
        }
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

    /// Whatever the exit status. git goes on to its end even if fanout is killed.
    pub async fn output(self) -> Result<Output> {
        self.start()?.output().await
    }

    /// Standard output. A failure is an error with git's own words.
    pub async fn bytes(self) -> Result<Vec<u8>> {
        self.start()?.bytes().await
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
        self.start()?.finish().await
    }

    /// For output that may not fit in memory.
    pub(super) async fn save_to(self, file: &mut std::fs::File) -> Result<()> {
        let mut session = self.start()?;
        session.running.save_to(file).await?;
        session.finish().await
    }

    /// For input that may not fit in memory.
    pub(super) async fn read_from(self, file: std::fs::File) -> Result<()> {
        self.watch(self.program().input_from(file))?.finish().await
    }

    /// For a git that takes its commands one at a time.
    pub fn session(self) -> Result<Session> {
        self.watch(self.program().listening())
    }

    /// For a git that may wait on a signer or the network: it and its descendants end at the limit, or with fanout.
    pub async fn bounded(self, limit: Duration, cancel: &CancellationToken) -> Result<Finished> {
        let mut command = Command::new("git", &self.cwd, self.env)
            .args(self.options)
            .args(self.args)
            .pause(self.pause)
            .limit(limit);
        if let Some(input) = self.input {
            command = command.input(&input)?;
        }
        command.run(cancel, |_| {}).await
    }

    fn program(&self) -> Program {
        Program::new("git", &self.cwd, self.env.clone())
            .args(&self.options)
            .args(&self.args)
    }

    fn start(self) -> Result<Session> {
        let mut program = self.program();
        if let Some(input) = &self.input {
            program = program.input(input)?;
        }
        self.watch(program)
    }

    fn watch(&self, program: Program) -> Result<Session> {
        let subcommand = self.args.first().map(|name| name.display().to_string());
        Ok(Session {
            running: program.start()?,
            patience: self.patience.clone(),
            subcommand: subcommand.unwrap_or_default(),
            hook: self.hook,
        })
    }
}

/// Nearly every git would wait for a monitor that hangs, and one that is wrong would hide the user's edits.
fn without_fsmonitor(env: Env) -> Env {
    let count = env
        .get("GIT_CONFIG_COUNT")
        .and_then(|count| count.parse().ok());
    let count: usize = count.unwrap_or(0);
    env.with(format!("GIT_CONFIG_KEY_{count}"), "core.fsmonitor")
        .with(format!("GIT_CONFIG_VALUE_{count}"), "false")
        .with("GIT_CONFIG_COUNT", (count + 1).to_string())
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
    let said = brief(&lossy(&output.stderr));
    if said.is_empty() {
        output.status.to_string()
    } else {
        said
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
