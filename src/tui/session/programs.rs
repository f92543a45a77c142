//! Hands the terminal to the user's editor or shell. Whatever happens, the TUI has it again afterwards.

use std::path::Path;

use futures_util::FutureExt;

use super::Session;
use crate::error::Result;
use crate::link::frame::Command;
use crate::plan::amendment::Amendment;
use crate::plan::batch::By;
use crate::process::interactive;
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
        let hello = self.hello.clone();
        let edit = interactive::edit(text, suffix, &hello.checkout, &hello.env);
        self.without_terminal(edit).await
    }

    /// Text that was typed last for this task comes back, as it may have been refused.
    pub(super) async fn amend(&mut self, task: String, packet: String) -> Result<()> {
        let typed = self.last_amendment.take();
        let shown = match typed {
            Some((over, typed)) if over == packet => typed,
            _ => packet.clone(),
        };
        let edited = self.edit(&shown, ".toml").await?;
        if edited == packet {
            return Ok(());
        }
        let amendment = Amendment::from_editor(&edited);
        self.last_amendment = Some((packet, edited));
        let amendment = amendment?;
        self.send(By::Key, Command::AmendTask { task, amendment });
        Ok(())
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
