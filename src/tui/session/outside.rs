//! Lends the terminal to the user's editor or shell. These are the user's own programs, so they run unconfined.

use std::ffi::OsStr;
use std::path::Path;

use futures_util::FutureExt;

use super::Session;
use crate::error::{Context, Error, Result};
use crate::link::frame::Command;
use crate::plan::batch::By;
use crate::text;

impl Session {
    fn editor(&self) -> String {
        let env = &self.hello.env;
        format!(
            "{} \"$1\"",
            env.get("VISUAL").or(env.get("EDITOR")).unwrap_or("vi")
        )
    }

    /// Runs a shell script with one argument. Whatever happens, the TUI has the terminal again afterwards.
    async fn lend(&mut self, script: &str, argument: &OsStr, folder: &Path) -> Result<Option<i32>> {
        self.app.stop_clock();
        self.screen.release();
        let mut command = tokio::process::Command::new("/bin/sh");
        command
            .args(["-c", script, "sh"])
            .arg(argument)
            .current_dir(folder)
            .env_clear()
            .envs(self.hello.env.iter());
        let status = command.status().await;
        while self.signals.interrupt.recv().now_or_never().is_some() {}
        self.continued();
        Ok(status.context("start the editor or shell")?.code())
    }

    /// The text as the user saved it.
    pub(super) async fn edit(&mut self, text: &str, suffix: &str) -> Result<String> {
        let file = tempfile::Builder::new()
            .prefix("fanout-")
            .suffix(suffix)
            .tempfile()
            .context("make a file to edit")?;
        std::fs::write(file.path(), text).context("write the file to edit")?;
        let (editor, folder) = (self.editor(), self.repo.checkout.clone());
        match self.lend(&editor, file.path().as_os_str(), &folder).await? {
            Some(0) => {}
            Some(126 | 127) => return Err(no_editor()),
            _ => {
                return Err(Error::new(
                    "the editor ended with an error, so nothing was changed",
                ));
            }
        }
        let bytes = std::fs::read(file.path()).context("read the edited file")?;
        text::decode(&bytes).map_err(|line| {
            Error::new(format!("line {line} is not UTF-8 text")).hint("Save it as UTF-8.")
        })
    }

    pub(super) async fn visit_worktree(&mut self, task: String, shell: bool) -> Result<()> {
        let client = self.client.clone();
        let client = client
            .ok_or_else(|| Error::new("the engine has stopped").hint("/resume starts it again."))?;
        self.app.say("Preparing the worktree…");
        self.draw();
        let receipt = client
            .call(By::Key, Command::Open { task: task.clone() })
            .await;
        self.app.notice = None;
        let folder = receipt?
            .path
            .ok_or_else(|| Error::new("the task has no worktree"))?;
        let status = if shell {
            let id = task.split('@').next().unwrap_or_default();
            let words = format!(
                "The worktree of {id}. Exit to go back; what you change is checked like any other work."
            );
            self.lend(
                "printf '%s\\n' \"$1\"; exec \"${SHELL:-/bin/sh}\"",
                words.as_ref(),
                &folder,
            )
            .await
        } else {
            self.lend(&self.editor(), ".".as_ref(), &folder).await
        };
        self.send(By::Key, Command::Close { task });
        if matches!(status?, Some(126 | 127) if !shell) {
            Err(no_editor())
        } else {
            Ok(())
        }
    }
}

fn no_editor() -> Error {
    Error::new("could not start the editor")
        .hint("Set EDITOR to its command, and start fanout again.")
}
