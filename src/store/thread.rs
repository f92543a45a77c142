//! Each branch's thread as people read it. The coordinator's own context is kept apart, in its conversation folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Layout, make_private};
use crate::error::{Context, Result};
use crate::plan::id::digest;

const FORMAT: u32 = 1;
const FILE: &str = "thread.jsonl";
/// Holds the branch's name, in the folder of a thread and in that of a conversation.
const BRANCH_FILE: &str = "branch";
/// The notice that parts one conversation from the next.
pub const BEGUN_AFRESH: &str = "A fresh thread starts from the plan.";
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

/// Named by a digest, as branch names differ in ways that a file system may ignore.
fn folder(layout: &Layout, branch: &str) -> PathBuf {
    layout.threads().join(&digest(branch)[..16])
}

pub fn file(layout: &Layout, branch: &str) -> PathBuf {
    folder(layout, branch).join(FILE)
}

/// Whose thread or conversation this folder holds.
pub fn branch_of(folder: &Path) -> Option<String> {
    std::fs::read_to_string(folder.join(BRANCH_FILE)).ok()
}

/// Makes the folder of a thread or a conversation, as this branch's.
pub fn make_folder(folder: &Path, branch: &str) -> Result<()> {
    let name = folder.join(BRANCH_FILE);
    if name.exists() {
        return Ok(());
    }
    make_private(folder)?;
    super::replace(&name, branch.as_bytes())
}

/// The branches that have a thread.
pub fn branches(layout: &Layout) -> Vec<String> {
    let folders = super::entries(&layout.threads());
    folders.iter().filter_map(|it| branch_of(it)).collect()
}

/// Gives the one thread of 0.2.0, and the conversations behind it, to this branch.
pub fn adopt_lone_thread(layout: &Layout, conversations: &Path, branch: &str) -> Result<()> {
    let lone = layout.lone_thread();
    if !lone.exists() {
        return Ok(());
    }
    for conversation in super::entries(conversations) {
        make_folder(&conversation, branch)?;
    }
    make_folder(&folder(layout, branch), branch)?;
    let own = file(layout, branch);
    if own.exists() {
        // 0.2.0 has run again since.
        for entry in read_all(&lone) {
            append(layout, branch, &entry)?;
        }
        return std::fs::remove_file(lone).context("move the thread");
    }
    std::fs::rename(lone, own).context("move the thread")
}

/// The latest entries. A torn line is left out: nothing is decided from this file.
pub fn read(path: &Path) -> Vec<Entry> {
    let (bytes, _) = super::tail(path, RESTORED_BYTES).unwrap_or_default();
    parse(&bytes)
}

pub fn read_all(path: &Path) -> Vec<Entry> {
    parse(&std::fs::read(path).unwrap_or_default())
}

fn parse(bytes: &[u8]) -> Vec<Entry> {
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Line>(line).ok());
    lines.map(|line| line.entry).collect()
}

pub fn append(layout: &Layout, branch: &str, entry: &Entry) -> Result<()> {
    make_folder(&folder(layout, branch), branch)?;
    let line = Line {
        format: FORMAT,
        entry: entry.clone(),
    };
    // The newline comes first, so that a torn line never spoils the next one.
    let line = format!(
        "\n{}",
        serde_json::to_string(&line).context("write an entry")?
    );
    let mut options = std::fs::File::options();
    let opened = options.create(true).append(true).open(file(layout, branch));
    opened
        .and_then(|mut file| file.write_all(line.as_bytes()))
        .context("add to the thread")
}
