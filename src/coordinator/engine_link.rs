//! The coordinator's line to the engine. Every answer is built from the plan's state.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::agent::{Handouts, ToolResult, ToolSource};
use crate::config::Config;
use crate::plan::amendment::Fields;
use crate::plan::packet::Packet;
use crate::process::{Env, Launcher};

/// One turn of the thread: a message from the user, landing notes, or both.
pub struct Turn {
    /// It has a coordinator profile.
    pub config: Arc<Config>,
    pub keys: Env,
    /// Its `cwd` has the files of the thread's branch, and is not writable.
    pub launcher: Launcher,
    /// The plan and the user's standing instructions, for a fresh thread to start from.
    pub opening: String,
    pub message: String,
    pub number: u64,
    /// It is asked for the scopes of the user's own tasks, whose division is not for review.
    pub scopes_only: bool,
    /// The thread's folder. The engine gives a new one for `/new`, and when a batch has landed and the last
    /// `PaneEvent::Context` was past half the window.
    pub conversation: PathBuf,
    pub link: EngineLink,
    /// The message's images, and where its attachments are.
    pub handouts: Handouts,
    pub shell: Arc<dyn ToolSource>,
    /// The commands of the repository's own config may run.
    pub is_trusted: bool,
}

#[derive(Clone)]
pub struct EngineLink(pub mpsc::UnboundedSender<(CoordinatorRequest, oneshot::Sender<ToolResult>)>);

#[derive(Debug)]
pub enum CoordinatorRequest {
    /// Validates tasks as `Propose` would and stores nothing, so that no review is paid for a batch that can't start.
    Validate(Vec<Packet>),
    /// Returns at once. The coordinator is woken with landing notes, an explore task's answer included.
    Propose {
        goal: Option<String>,
        packets: Vec<Packet>,
        /// The division review's verdict for the card, such as "admitted" or "unreviewed: the call failed".
        /// With none, a single explore task of up to `QUICK_ITEMS` starts with no card.
        review: Option<String>,
    },
    /// One line a task.
    Plan,
    /// A task's brief view.
    Show(String),
    Steer {
        task: String,
        text: String,
    },
    Amend {
        task: String,
        fields: Fields,
    },
    Cancel(String),
    Retry(String),
    /// Keeps a standing instruction of the user's for later threads and packets.
    Remember(String),
}

impl EngineLink {
    pub async fn send(&self, request: CoordinatorRequest) -> ToolResult {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((request, reply));
        answer
            .await
            .unwrap_or_else(|_| Err("the engine is stopping".into()))
    }
}
