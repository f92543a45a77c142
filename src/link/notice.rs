//! What the engine hands to the process that runs the user's `notify` command.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::process::Env;

/// The hidden first argument that makes this binary deliver notices.
pub const ARGUMENT: &str = "__notify";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Occasion {
    Failed,
    NeedsYou,
    Settled,
}

impl Occasion {
    /// As `FANOUT_EVENT` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::NeedsYou => "needs_you",
            Self::Settled => "settled",
        }
    }
}

/// One run of the command, in the checkout and the environment of the batch that it is about.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice {
    pub command: String,
    pub occasion: Occasion,
    pub message: String,
    pub branch: String,
    pub checkout: PathBuf,
    pub env: Env,
}
