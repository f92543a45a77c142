//! What front ends read for themselves, from the journal, git and the logs. Nothing here changes anything, or starts
//! an engine.

pub mod audit;
pub mod branch;
mod changes;
mod diff;
pub mod history;
mod logs;
pub mod review;
pub mod stats;
pub mod wait;

pub use changes::Changes;
pub use diff::{diff, removed_test_lines, worktree};
pub use logs::log;
