//! The one error type: what failed and why, and the next thing to do.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub kind: ErrorKind,
}

/// What callers act on. It is set where the error arises, and nobody reads it from the words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Nothing was started: bad usage, plan, config or repository.
    Refused,
    /// The same command may be sent again with the operator token.
    NeedsToken,
    /// The operator token that came with the command is not the one.
    WrongToken,
    /// Another git holds a lock that this one needs, so a later try may pass.
    GitLocked,
    /// The remote's branch is not where the push took it to be, so a fetch may show the way.
    PushRejected,
    /// A hook, a filter or a merge driver was ended, as git had waited too long for it.
    Hung,
    /// A command of `setup` failed.
    SetupFailed,
    Other,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            kind: ErrorKind::Other,
        }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(message).kind(ErrorKind::Refused)
    }

    pub fn kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn is_refused(&self) -> bool {
        self.kind == ErrorKind::Refused
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    /// Puts the place, such as `plan.toml:4`, before the message.
    pub fn at(self, place: impl Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    /// Message and hint as one text, for a task's reason or a tool result.
    pub fn full(&self) -> String {
        match &self.hint {
            // It ends in a command's output, of which the hint must not seem a part.
            Some(hint) if self.message.contains('\n') => {
                format!("{}\n{hint}", self.message.trim_end())
            }
            Some(hint) => format!("{}. {hint}", self.message.trim_end_matches('.')),
            None => self.message.clone(),
        }
    }
}

pub trait Context<T> {
    /// Turns a foreign error into "could not ACTION: cause".
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(format!("could not {action}: {cause}")))
    }
}
