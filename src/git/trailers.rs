//! Reads the commits that are slices or reverts. A cache makes the cost that of the commits since the last look.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Repo, TaskName};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::store::{self, layout::Layout};
use crate::text;

pub const TASK_TRAILER: &str = "Fanout-Task: ";
pub const PACKET_TRAILER: &str = "Fanout-Packet: ";
pub const WORKER_TRAILER: &str = "Fanout-Worker: ";
pub const CHECK_TRAILER: &str = "Fanout-Check: ";
pub const HOST_TRAILER: &str = "Fanout-Host: ";
pub const RED_TRAILER: &str = "Fanout-Red: ";
/// As `git revert` words it, so that both kinds of revert are read alike.
pub const REVERTS: &str = "This reverts commit ";

/// The longest line of a message that commit linters let pass.
pub const MESSAGE_WIDTH: usize = 100;
const OWN_TRAILERS: &str = "Fanout-";

/// What the id of a task that reverts another starts with.
pub const REVERT_PREFIX: &str = "revert-";
/// As `git revert` names the parent that a reverted merge goes back to.
const MAINLINE: &str = "changes made to ";

const CACHE_FILE: &str = "slices.json";
const CACHE_VERSION: u32 = 4;

/// A commit that is a slice or a revert.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub commit: Oid,
    subject: String,
    /// A squashed commit has several.
    pub tasks: Vec<TaskName>,
    pub reverts: Vec<Oid>,
}

#[derive(Serialize, Deserialize)]
struct Cache {
    version: u32,
    tip: Oid,
    entries: Vec<Entry>,
}

impl Repo {
    pub fn is_shallow(&self) -> bool {
        self.common.join("shallow").exists()
    }

    /// Those of the whole history below `tip`, newest first.
    pub(super) async fn all_entries(&self, tip: &Oid) -> Result<Vec<Entry>> {
        // A shallow history can grow below a tip that stays the same.
        if self.is_shallow() {
            return self.entries(tip.as_str()).await;
        }

        let path = Layout::new(&self.common).folder.join(CACHE_FILE);
        let cache = std::fs::read(&path)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Cache>(&bytes).ok())
            .filter(|cache| cache.version == CACHE_VERSION);
        let updated = match cache {
            Some(cache) if cache.tip == *tip => return Ok(cache.entries),
            Some(cache) => self.update(cache, tip).await.ok(),
            None => None,
        };
        let entries = match updated {
            Some(entries) => entries,
            None => self.entries(tip.as_str()).await?,
        };

        let cache = Cache {
            version: CACHE_VERSION,
            tip: tip.clone(),
            entries,
        };
        if let Ok(bytes) = serde_json::to_vec(&cache) {
            // This fails until an engine has made the folder, so a preview stores nothing in a new repository.
            let _ = store::replace(&path, &bytes);
        }
        Ok(cache.entries)
    }

    async fn update(&self, cache: Cache, tip: &Oid) -> Result<Vec<Entry>> {
        let ahead = format!("{}..{tip}", cache.tip);
        let behind = format!("{tip}..{}", cache.tip);
        let (mut entries, gone) = tokio::try_join!(self.entries(&ahead), self.entries(&behind))?;

        let gone: HashSet<_> = gone.into_iter().map(|entry| entry.commit).collect();
        let kept = cache.entries.into_iter();
        entries.extend(kept.filter(|entry| !gone.contains(&entry.commit)));
        Ok(entries)
    }

    /// Those of a range of commits, newest first.
    pub(super) async fn entries(&self, range: &str) -> Result<Vec<Entry>> {
        let listed = self
            .git(["rev-list", "--no-commit-header", "--format=%H%n%B%x00"])
            .args(["--fixed-strings", "--grep", TASK_TRAILER.trim_end()])
            .args(["--grep", REVERTS])
            .args([range, "--"])
            .text()
            .await?;

        let mut entries = Vec::new();
        for (mut entry, mainline) in listed.split('\0').filter_map(parse_entry) {
            // The revert of a merge takes back the slices that the merge brought in.
            if let (Some(mainline), [merge]) = (mainline, &entry.reverts[..]) {
                let brought = self
                    .git([
                        "rev-list",
                        "--fixed-strings",
                        "--grep",
                        TASK_TRAILER.trim_end(),
                    ])
                    .args([&format!("{mainline}..{merge}"), "--"])
                    .text()
                    .await
                    .unwrap_or_default();
                let brought = brought.lines().map(|commit| Oid(commit.to_owned()));
                entry.reverts.extend(brought);
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

impl Entry {
    /// Whether this is what `fanout revert` made for the task with this id.
    pub fn withdraws(&self, id: &str) -> bool {
        self.tasks
            .iter()
            .any(|own| own.id.strip_prefix(REVERT_PREFIX) == Some(id))
    }

    /// Judged by their words, as a rebase leaves a revert naming a commit that is gone.
    pub fn undoes(&self, other: &Self) -> bool {
        match (&self.tasks[..], &other.tasks[..]) {
            ([], _) => {
                let subject = self.subject.replacen("Reapply \"", "Revert \"Revert \"", 1);
                let quoted = subject
                    .strip_prefix("Revert \"")
                    .map(|rest| rest.trim_end_matches('"'));
                quoted == Some(other.subject.trim_end_matches('"'))
            }
            ([_], [only]) => self.withdraws(&only.id),
            _ => false,
        }
    }
}

/// A trailer's lines. A long value goes on after a space, as git folds it; a word that is cut ends in a backslash.
pub fn trailer(key: &str, value: &str) -> String {
    let whole = format!("{key}{}", text::visible(value));
    let mut rest = whole.as_str();
    let mut lines = String::new();
    let mut width = MESSAGE_WIDTH;
    while rest.len() > width {
        let bytes = rest.as_bytes();
        // git strips the spaces at the end of a line.
        let is_break = |at: &usize| {
            bytes[*at] == b' '
                && !b" \\".contains(&bytes[at - 1])
                && bytes.get(at + 1) != Some(&b' ')
        };
        if let Some(at) = (1..=width).rfind(is_break) {
            lines += &format!("{}\n ", &rest[..at]);
            rest = &rest[at + 1..];
        } else {
            let at = rest.floor_char_boundary(width - 1);
            lines += &format!("{}\\\n ", &rest[..at]);
            rest = &rest[at..];
        }
        width = MESSAGE_WIDTH - 1;
    }
    lines + rest + "\n"
}

/// The message, with each of fanout's trailers on one line. A squash may have indented them.
pub fn unfold_trailers(message: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    // What the next line starts with, if it continues a trailer.
    let mut indent: Option<String> = None;
    for line in message.lines() {
        let more = indent
            .as_deref()
            .and_then(|indent| line.strip_prefix(indent));
        if let (Some(more), Some(last)) = (more, lines.last_mut())
            && !more.trim().is_empty()
        {
            if last.ends_with('\\') {
                last.pop();
            } else {
                last.push(' ');
            }
            last.push_str(more);
            continue;
        }
        let words = line.trim_start();
        let is_trailer = words.starts_with(OWN_TRAILERS) && !lines.is_empty();
        indent = is_trailer.then(|| format!("{} ", &line[..line.len() - words.len()]));
        lines.push(line.to_owned());
    }
    lines.join("\n")
}

/// Whether a line of a message, less its indent, would say something about slices.
pub fn is_read_as_a_record(line: &str) -> bool {
    let names_commit = |start| line.strip_prefix(start).and_then(leading_commit).is_some();
    line.starts_with(OWN_TRAILERS) || [REVERTS, MAINLINE, "commit "].into_iter().any(names_commit)
}

/// The commit id, whole or abbreviated, that the text starts with.
fn leading_commit(text: &str) -> Option<Oid> {
    let digits: String = text.chars().take_while(char::is_ascii_hexdigit).collect();
    (digits.len() > 6).then_some(Oid(digits))
}

/// Also gives the mainline, if it reverts a merge.
fn parse_entry(printed: &str) -> Option<(Entry, Option<Oid>)> {
    let (commit, message) = printed.trim_start().split_once('\n')?;
    let message = unfold_trailers(message);
    let mut lines = message.lines().map(str::trim);
    let mut entry = Entry {
        commit: Oid(commit.to_owned()),
        // The subject comes from a model or a plan, so it is never read as a trailer.
        subject: lines.next().unwrap_or_default().to_owned(),
        tasks: Vec::new(),
        reverts: Vec::new(),
    };

    let mut id = None;
    let mut mainline = None;
    // `git merge --squash` lists each commit by its id before its message, newest first.
    let mut lists_commits = false;
    let mut is_undone = false;
    for line in lines {
        if let Some(own) = line.strip_prefix("commit ").and_then(leading_commit) {
            // What was squashed together with its revert is not in the commit.
            let before = entry.reverts.len();
            entry
                .reverts
                .retain(|named| !own.0.starts_with(named.as_str()));
            is_undone = entry.reverts.len() < before;
            lists_commits = true;
        } else if is_undone {
            continue;
        } else if let Some(named) = line.strip_prefix(TASK_TRAILER) {
            id = Some(named);
        } else if let Some(hash) = line.strip_prefix(PACKET_TRAILER)
            && let Some(id) = id.take()
        {
            // Other squashes give no ids, and list the oldest first.
            if !lists_commits
                && let Some(undone) = id.strip_prefix(REVERT_PREFIX)
                && let Some(at) = entry.tasks.iter().rposition(|task| task.id == undone)
            {
                entry.tasks.remove(at);
                entry.reverts.pop();
            }
            entry.tasks.push(TaskName::new(id, hash));
        } else if let Some(rest) = line.strip_prefix(REVERTS) {
            entry.reverts.extend(leading_commit(rest));
        } else if let Some(rest) = line.strip_prefix(MAINLINE) {
            mainline = leading_commit(rest);
        }
    }
    Some((entry, mainline))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_trailer_fits_the_width_and_is_read_back_whole(
            value in r"a(b{1,120}|é{1,70}| {1,3}|\\|Fanout-Task: x){0,12}z",
        ) {
            let folded = trailer(CHECK_TRAILER, &value);
            prop_assert!(folded.lines().all(|line| line.len() <= MESSAGE_WIDTH && line == line.trim_end()));
            for indent in ["", "    "] {
                let lines: String = folded.lines().map(|line| format!("{indent}{line}\n")).collect();
                prop_assert_eq!(
                    unfold_trailers(&format!("Subject\n\n{lines}")),
                    format!("Subject\n\n{indent}{CHECK_TRAILER}{value}")
                );
            }
        }
    }
}
