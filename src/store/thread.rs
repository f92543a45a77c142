//! The thread as people read it. The coordinator's own context is kept apart, in its conversation folder.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// How much of the thread's end is shown again on attaching.
const RESTORED_BYTES: usize = 512 * 1024;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Milliseconds since 1970.
    pub at: u64,
    pub voice: Voice,
    /// Free of terminal codes. Markdown, if it is the coordinator's.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voice {
    User,
    Coordinator,
    /// A tool call, on one line.
    Tool,
    /// A landing note.
    Note,
    /// A word from fanout, such as the start of a fresh thread.
    Notice,
    Error,
}

#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    #[serde(flatten)]
    entry: Entry,
}

/// The latest entries. A torn line is left out: nothing is decided from this file.
pub fn read(path: &Path) -> Vec<Entry> {
    let (bytes, _) = super::tail(path, RESTORED_BYTES).unwrap_or_default();
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Line>(line).ok());
    lines.map(|line| line.entry).collect()
}

pub fn append(path: &Path, entry: &Entry) -> std::io::Result<()> {
    // The newline comes first, so that a torn line never spoils the next one.
    let line = format!(
        "\n{}",
        serde_json::to_string(&Line {
            format: FORMAT,
            entry: entry.clone()
        })?
    );
    std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)?
        .write_all(line.as_bytes())
}
