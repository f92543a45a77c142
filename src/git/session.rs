//! A git that is running. It is ended if it waits too long for a hook, a filter or a merge driver, and for nothing else.

use std::process::Output;

use super::command::{complaint, failure_kind};
use super::lossy;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Hung, Patience, Running};
use crate::text;

pub struct Session {
    pub(super) running: Running,
    pub(super) patience: Patience,
    pub(super) subcommand: String,
    /// The only one that it may run, if that is known.
    pub(super) hook: Option<&'static str>,
}

impl Session {
    pub async fn say(&mut self, text: &str) {
        self.running.say(text).await;
    }

    /// If it ends first, the error has its words.
    pub async fn until_it_says(&mut self, wanted: &str) -> Result<()> {
        loop {
            let id = self.running.id();
            let line = tokio::select! {
                line = self.running.line() => line,
                hung = self.patience.until_hung(id) => return Err(self.end(hung).await),
            };
            match line {
                Some(line) if line.trim_end() == wanted => return Ok(()),
                Some(_) => {}
                None => {
                    let output = self.output().await?;
                    return Err(self.failure(&output));
                }
            }
        }
    }

    pub async fn finish(mut self) -> Result<()> {
        self.bytes().await?;
        Ok(())
    }

    pub(super) async fn bytes(&mut self) -> Result<Vec<u8>> {
        let output = self.output().await?;
        if !output.status.success() {
            return Err(self.failure(&output));
        }
        Ok(output.stdout)
    }

    pub(super) async fn output(&mut self) -> Result<Output> {
        let id = self.running.id();
        tokio::select! {
            output = self.running.finish() => output,
            hung = self.patience.until_hung(id) => Err(self.end(hung).await),
        }
    }

    fn failure(&self, output: &Output) -> Error {
        let message = format!("git {} failed: {}", self.subcommand, complaint(output));
        Error::new(message).kind(failure_kind(&lossy(&output.stderr)))
    }

    async fn end(&mut self, hung: Hung) -> Error {
        self.running.end().await;
        let culprit = match self.hook {
            Some(name) => format!("the {name} hook"),
            None => format!(
                "the filter, hook or driver `{}` of git {}",
                text::clip(&text::one_line(&hung.command), 200),
                self.subcommand
            ),
        };
        hung_error(&culprit, &hung.how)
    }
}

pub fn hung_error(culprit: &str, how: &str) -> Error {
    Error::new(format!("{culprit} {how}"))
        .kind(ErrorKind::Hung)
        .hint("Mend it, or raise `check_minutes` if it needs longer.")
}
