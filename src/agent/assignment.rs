//! One turn of work for a model or an agent, in any role.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Background, Handouts, RemoteTools, ToolSources};
use crate::config::{Config, Profile};
use crate::error::Error;
use crate::model::Patience;
use crate::plan::gate::Gate;
use crate::plan::outcome::Outcome;
use crate::plan::scope::Scope;
use crate::plan::settings::Role;
use crate::process::{Env, Launcher};

#[derive(Clone)]
pub struct Assignment {
    pub role: Role,
    /// With the task's preset applied.
    pub profile: Profile,
    /// It applies to a fallback too.
    pub preset: Option<String>,
    pub config: Arc<Config>,
    /// The submitter's whole environment, for provider keys, the proxy and certificates alone. Commands start
    /// from `launcher`.
    pub keys: Env,
    /// Its `cwd` is the worktree, or the checkout for a coordinator or mastermind, where it is not writable.
    pub launcher: Launcher,
    /// What may be written. `None` for every role but the worker.
    pub gate: Option<Gate>,
    /// Kept out of reads and searches.
    pub archive: Scope,
    /// The first message of a fresh conversation, such as the packet.
    pub opening: String,
    /// What this turn adds: failing lines, an answer, the user's words. A fresh conversation gets it after `opening`.
    pub message: Option<String>,
    /// Rises with each turn. A conversation that has seen this number was interrupted, and has had `message`.
    pub turn: u64,
    /// An existing folder that is the worker's own: transcript, session id, long outputs. If it holds a conversation,
    /// this turn continues it.
    pub conversation: PathBuf,
    /// The folder of a landed task in the same area, whose context a fresh conversation continues if there is room.
    pub predecessor: Option<PathBuf>,
    /// What an explorer must tick.
    pub items: Vec<String>,
    /// Tools beyond those that the role has anyway.
    pub tools: ToolSources,
    /// Its worktree is on another host, and so are all its tools.
    pub remote_tools: Option<Arc<RemoteTools>>,
    pub handouts: Handouts,
    /// The commands that its worker has left running. Whoever made the assignment ends them.
    pub background: Arc<Background>,
}

/// Why a driver gave the turn back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Halt {
    Ended(Outcome),
    /// A rate limit, an overload or a broken connection. The same turn is run again after a shared wait.
    Limited {
        why: String,
        retry_after: Option<std::time::Duration>,
        patience: Patience,
    },
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Ended(Outcome::Failed(error.full()))
    }
}
