//! Chooses between `gh` and `glab`, and runs one with no prompt, no colour and a time limit.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::git::Repo;
use crate::process::{Env, Program};
use crate::secrets::Secrets;
use crate::text;

const LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    GitHub,
    GitLab,
}

pub struct Tool<'a> {
    pub kind: Kind,
    program: PathBuf,
    checkout: &'a Path,
    pub(super) env: Env,
    pub(super) secrets: &'a Secrets,
}

pub(super) struct Ran {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Kind {
    pub fn program(self) -> &'static str {
        match self {
            Self::GitHub => "gh",
            Self::GitLab => "glab",
        }
    }

    /// Those that the remotes' hosts don't rule out, the likelier first.
    pub async fn of_remotes(repo: &Repo) -> Result<Vec<Self>> {
        let hosts = repo.remote_hosts().await?;
        let has = |name: &str| hosts.iter().any(|host| host.contains(name));
        let has_gitlab_files = || {
            let files = [".gitlab-ci.yml", ".gitlab"];
            files.iter().any(|file| repo.checkout.join(file).exists())
        };
        Ok(match (has("github"), has("gitlab")) {
            (true, false) => vec![Self::GitHub],
            (false, true) => vec![Self::GitLab],
            // A mirror on the other forge has the same files, so the remotes' order decides.
            (true, true) if hosts[0].contains("github") => vec![Self::GitHub, Self::GitLab],
            (true, true) if hosts[0].contains("gitlab") => vec![Self::GitLab, Self::GitHub],
            _ if has_gitlab_files() => vec![Self::GitLab, Self::GitHub],
            _ => vec![Self::GitHub, Self::GitLab],
        })
    }
}

impl<'a> Tool<'a> {
    /// `env` holds no provider's key.
    pub fn find(kind: Kind, checkout: &'a Path, env: &Env, secrets: &'a Secrets) -> Option<Self> {
        Some(Self {
            kind,
            program: env.which(kind.program())?,
            checkout,
            env: env
                .clone()
                .without(["GH_FORCE_TTY", "CLICOLOR_FORCE"])
                .with("GH_PROMPT_DISABLED", "1")
                .with("GLAB_CHECK_UPDATE", "false"),
            secrets,
        })
    }

    /// `what` follows "could not" in an error.
    pub async fn json<T: DeserializeOwned>(
        &self,
        what: &str,
        args: &[&str],
        input: Option<&str>,
    ) -> Result<T> {
        let text = self.text(what, args, input).await?;
        serde_json::from_str(&text).map_err(|why| self.odd_answer(what, why))
    }

    pub(super) async fn text(
        &self,
        what: &str,
        args: &[&str],
        input: Option<&str>,
    ) -> Result<String> {
        let ran = self.run(args, input).await?;
        if !ran.ok {
            return Err(self.failure(what, &ran.complaint()));
        }
        Ok(ran.stdout)
    }

    /// Whatever the exit status.
    pub(super) async fn run(&self, args: &[&str], input: Option<&str>) -> Result<Ran> {
        let mut program = Program::new(&self.program, self.checkout, self.env.clone()).args(args);
        if let Some(input) = input {
            program = program.input(input.as_bytes())?;
        }
        let Ok(output) = tokio::time::timeout(LIMIT, program.output()).await else {
            return Ok(Ran {
                ok: false,
                stdout: String::new(),
                stderr: format!("it gave no answer in {} s", LIMIT.as_secs()),
            });
        };
        let output = output?;
        Ok(Ran {
            ok: output.status.success(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    pub(super) fn odd_answer(&self, what: &str, why: impl std::fmt::Display) -> Error {
        self.failure(what, &format!("its answer was not understood ({why})"))
    }

    pub(super) fn failure(&self, what: &str, said: &str) -> Error {
        let name = self.kind.program();
        let said = text::clip(&text::one_line(&self.secrets.redact(said)), 600);
        Error::new(format!("{name} could not {what}: {said}")).hint(format!(
            "`{name} auth status` shows whether it is logged in."
        ))
    }
}

impl Ran {
    /// `api` prints the server's own words on standard output.
    pub fn complaint(&self) -> String {
        format!("{}\n{}", self.stderr, self.stdout)
    }

    /// What both forges say of a branch that has an open pull request.
    pub fn says_it_exists(&self) -> bool {
        !self.ok && self.complaint().contains("already exists")
    }
}
