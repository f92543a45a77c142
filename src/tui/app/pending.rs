//! What the user is waiting for the engine to do. It is shown while it lasts, keys go on working, and it can be
//! given up.

use super::{App, Effect, id_in};
use crate::error::{Error, Result};
use crate::link::frame::{Command, Receipt};
use crate::tui::keys::Action;

/// Connecting usually takes less than this, and a word about it would only flicker.
const QUIET_MS: u64 = 300;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pending {
    Connection {
        since: u64,
    },
    Worktree {
        task: String,
        program: Program,
        /// How many views lay over the main screen when it was asked for.
        views: usize,
    },
    /// The engine saves its work, and then the TUI leaves.
    Stop,
    /// The only card is being declined, and then the TUI leaves.
    Decline,
}

/// What runs in a task's worktree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Shell,
    Editor,
}

impl App {
    /// What to say of it now, with the key that gives it up.
    pub fn pending_text(&self) -> Option<String> {
        let keys = &self.settings.keys;
        let leave = || keys.name(Action::Quit);
        Some(match self.pending.as_ref()? {
            Pending::Connection { .. } if self.quiet_ms_left().is_some() => return None,
            Pending::Connection { .. } => "Waiting for the engine…".into(),
            Pending::Worktree { task, .. } if !self.escape_gives_up() => {
                format!("Preparing the worktree of {}…", id_in(task))
            }
            Pending::Worktree { task, .. } => format!(
                "Preparing the worktree of {}… {} gives up.",
                id_in(task),
                keys.name(Action::Interrupt)
            ),
            Pending::Stop => format!("Saving all work… {} leaves meanwhile.", leave()),
            Pending::Decline => format!("Declining… {} leaves meanwhile.", leave()),
        })
    }

    /// How long it is until a slow connection is shown.
    pub(super) fn quiet_ms_left(&self) -> Option<u64> {
        let Some(Pending::Connection { since }) = self.pending else {
            return None;
        };
        let left = (since + QUIET_MS).saturating_sub(self.now);
        (left > 0).then_some(left)
    }

    /// Whatever was opened since the worktree was asked for is closed first.
    fn escape_gives_up(&self) -> bool {
        let Some(Pending::Worktree { views, .. }) = self.pending else {
            return false;
        };
        self.views.len() <= views && self.prompt.is_none() && self.composer.completion.is_none()
    }

    /// True if the action gave it up, and so does nothing else.
    pub(super) fn give_up_on(&mut self, action: Action) -> bool {
        match (&self.pending, action) {
            (_, Action::Interrupt | Action::Back) if self.escape_gives_up() => {
                self.give_up_worktree();
                self.say("The worktree won't be opened.");
            }
            (Some(Pending::Stop | Pending::Decline), Action::Quit) => {
                self.effects.push(Effect::Abandon)
            }
            _ => return false,
        }
        true
    }

    /// That ends its `setup`, or gives it back if it is ready.
    fn give_up_worktree(&mut self) {
        if let Some(Pending::Worktree { task, .. }) = self.pending.clone() {
            self.pending = None;
            self.given_up.push(task.clone());
            self.send(Command::Close { task });
        }
    }

    /// Takes the place of any other worktree that is being waited for.
    pub(super) fn open_worktree(&mut self, task: String, program: Program) {
        if self.detached
            || matches!(
                self.pending,
                Some(Pending::Stop | Pending::Connection { .. })
            )
        {
            self.error =
                Some(Error::new("the engine has stopped").hint("/resume starts it again."));
            return;
        }
        if !matches!(&self.pending, Some(Pending::Worktree { task: wanted, .. }) if *wanted == task)
        {
            self.give_up_worktree();
            self.send(Command::Open { task: task.clone() });
        }
        self.pending = Some(Pending::Worktree {
            task,
            program,
            views: self.views.len(),
        });
    }

    /// A worktree that nobody waits for any longer goes straight back.
    pub(super) fn worktree_opened(&mut self, task: String, result: Result<Receipt>) {
        if let Some(at) = self.given_up.iter().position(|name| *name == task) {
            self.given_up.remove(at);
            return;
        }
        let program = match &self.pending {
            Some(Pending::Worktree {
                task: wanted,
                program,
                ..
            }) if *wanted == task => *program,
            _ => {
                if result.is_ok() && self.pending != Some(Pending::Stop) {
                    self.send(Command::Close { task });
                }
                return;
            }
        };

        self.pending = None;
        match result.map(|receipt| receipt.path) {
            Ok(Some(path)) => self.effects.push(Effect::EnterWorktree {
                task,
                program,
                path,
            }),
            Ok(None) => self.error = Some(Error::new("the task has no worktree")),
            Err(error) => self.error = Some(error),
        }
    }
}
