//! What of a commit `setup` may have read, and so whether another commit needs it run again. In doubt, it does.
//!
//! A file that is opened can be seen. A file that is only looked for can't, so any file that comes or goes counts, unless
//! the commands are known to look for none but those that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::installed::Run;
use super::tracked::Tracked;
use super::watch::Seen;
use super::{Inputs, Workspace};
use crate::git::lossy;
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::recipes::{Knowledge, Recipes};

/// These decide which of its files are ignored, and how every file is written.
const GITS_OWN: [&str; 3] = [".gitignore", ".gitattributes", ".gitmodules"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reads {
    /// It asked git, which knows the history too.
    Commit,
    AllFiles,
    /// These files, and the names of all.
    AllNames {
        files: BTreeSet<String>,
    },
    /// These files, and whatever they or the commands name.
    Named {
        files: BTreeSet<String>,
        /// Every folder that there was, with whether it was listed.
        folders: BTreeMap<String, bool>,
    },
}

impl Reads {
    /// `git_trace` is what `GIT_TRACE` was given while the commands ran.
    pub fn of(
        recipes: &Recipes,
        commands: &[String],
        tracked: &Tracked,
        seen: Option<Seen>,
        git_trace: &str,
    ) -> Self {
        let mut calls = git_calls(git_trace).peekable();
        let by_a_library = calls.peek().is_none();
        let asks_git = calls.any(reads_a_commit);
        let Some(seen) = seen else {
            return if asks_git {
                Self::Commit
            } else {
                Self::AllFiles
            };
        };
        let finds_repository = seen.opened.iter().any(|path| path.starts_with(".git"));
        if finds_repository && (asks_git || by_a_library) {
            return Self::Commit;
        }

        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let is_read = |path: &&PathBuf| seen.opened.contains(*path);
        let mut files: BTreeSet<_> = tracked.files.iter().filter(is_read).map(text).collect();

        let inputs = Inputs::of(recipes, commands);
        let runs_no_script = |path: &String| {
            inputs.has(path) && !recipes.has_install_hook(&content(&tracked.root, path))
        };
        let is_known = recipes.knowledge_of(commands) != Knowledge::Unknown
            && files.iter().all(runs_no_script);
        // Following a link opens only its target.
        files.extend(tracked.links.iter().map(text));
        if !is_known {
            return Self::AllNames { files };
        }
        let with_listed = |folder: &PathBuf| (text(folder), seen.listed.contains(folder));
        let folders = tracked.folders.iter().map(with_listed).collect();
        Self::Named { files, folders }
    }

    pub fn is_everything(&self) -> bool {
        matches!(self, Self::Commit | Self::AllFiles)
    }
}

impl Run {
    /// Whether its commands would do the same at `commit`, which `worktree` has checked out.
    pub async fn holds_at(
        &self,
        workspace: &Workspace,
        commands: &[String],
        worktree: &Path,
        commit: &Oid,
    ) -> bool {
        if self.commit == *commit {
            return true;
        }
        let context = &workspace.context;
        let Ok(changes) = context.repo.changes(&self.commit, commit).await else {
            return false;
        };
        let (files, folders) = match &self.reads {
            Reads::Commit => return false,
            Reads::AllFiles => return changes.is_empty(),
            Reads::AllNames { files } => (files, None),
            Reads::Named { files, folders } => (files, Some(folders)),
        };

        let is_read = |Change { path, kind }: &Change| {
            let name = path.rsplit('/').next().unwrap_or(path);
            let is_submodule = *kind != ChangeKind::Deleted && worktree.join(path).is_dir();
            files.contains(path)
                || context.config.recipes.is_input(name)
                || GITS_OWN.contains(&name)
                || is_submodule
        };
        if changes.iter().any(is_read) {
            return false;
        }

        let mut come_or_gone = changes;
        come_or_gone
            .retain(|change| matches!(change.kind, ChangeKind::Added | ChangeKind::Deleted));
        if come_or_gone.is_empty() {
            return true;
        }
        let Some(folders) = folders else {
            return false;
        };
        let mut texts = commands.to_vec();
        let is_no_link = |path: &&String| !worktree.join(path).is_symlink();
        let read = files.iter().filter(is_no_link);
        texts.extend(read.map(|path| content(worktree, path)));
        !come_or_gone.iter().any(|change| {
            let (folder, name) = topmost_entry(change, folders, worktree);
            folders.get(folder) == Some(&true) || texts.iter().any(|text| mentions(text, name))
        })
    }
}

/// The folder that has gained or lost an entry by this change, and the entry's name.
fn topmost_entry<'a>(
    change: &'a Change,
    folders: &BTreeMap<String, bool>,
    worktree: &Path,
) -> (&'a str, &'a str) {
    let mut path = change.path.as_str();
    loop {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if folder.is_empty() || folders.contains_key(folder) && worktree.join(folder).is_dir() {
            return (folder, name);
        }
        path = folder;
    }
}

fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + name.len()..].starts_with(char::is_alphanumeric)
    })
}

fn content(worktree: &Path, path: &str) -> String {
    lossy(&std::fs::read(worktree.join(path)).unwrap_or_default())
}

/// The arguments of each run of git.
fn git_calls(trace: &str) -> impl Iterator<Item = &str> {
    let calls = trace
        .lines()
        .filter_map(|line| line.split_once("built-in: git "));
    calls.map(|(_, arguments)| arguments)
}

/// Installers of hooks only ask where the repository is, and change its config.
fn reads_a_commit(arguments: &str) -> bool {
    match arguments.split(' ').next() {
        Some("config" | "version") => false,
        Some("rev-parse") => arguments.contains("HEAD") || arguments.contains('@'),
        _ => true,
    }
}
