//! What front ends read for themselves, from the journal, git and the logs. Nothing here changes anything, or starts
//! an engine.

mod diff;
mod logs;

pub use diff::removed_test_lines;
pub use logs::log;
