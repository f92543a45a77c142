//! Hands the terminal to the user's editor or shell. Whatever happens, the TUI has it again afterwards.

use std::path::Path;

use futures_util::FutureExt;

use super::Session;
use crate::error::{Context, Error, Result};
use crate::process::interactive;
use crate::text;
use crate::tui::app::pending::Program;

impl Session {
    async fn without_terminal<T>(&mut self, program: impl Future<Output = T>) -> T {
        self.app.stop_clock();
        self.screen.release();
        let result = program.await;

        // A Ctrl+C that was typed meanwhile was meant for the program.
        while self.signals.interrupt.recv().now_or_never().is_some() {}
        self.continued();
        result
    }

    /// The text as the user saved it.
    pub(super) async fn edit(&mut self, text: &str, suffix: &str) -> Result<String> {
        let file = tempfile::Builder::new()
            .prefix("fanout-")
            .suffix(suffix)
            .tempfile()
            .context("make a file to edit")?;
        std::fs::write(file.path(), text).context("write the file to edit")?;

        let hello = self.hello.clone();
        let editor = interactive::editor(file.path(), &hello.checkout, &hello.env);
        if !self.without_terminal(editor).await?.success() {
            return Err(Error::new(
                "the editor ended with an error, so nothing was changed",
            ));
        }

        let bytes = std::fs::read(file.path()).context("read the edited file")?;
        text::decode(&bytes).map_err(|line| {
            Error::new(format!("line {line} is not UTF-8 text")).hint("Save it as UTF-8.")
        })
    }

    pub(super) async fn run_in_worktree(
        &mut self,
        program: Program,
        id: &str,
        worktree: &Path,
    ) -> Result<()> {
        let env = self.hello.env.clone();
        match program {
            Program::Shell => {
                let greeting = format!(
                    "The worktree of {id}. Exit to go back; what you change is checked like any other work."
                );
                self.without_terminal(interactive::shell(&greeting, worktree, &env))
                    .await?
            }
            Program::Editor => {
                self.without_terminal(interactive::editor(Path::new("."), worktree, &env))
                    .await?
            }
        };
        Ok(())
    }
}
