//! The new files in a task's scope that an ignore rule keeps out of its work. Build output is passed over.
//!
//! Only the scope's folders are read, and git is asked only if one of them has a new file that was not saved.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::Result;
use crate::git::{PoolTree, Repo, lossy};
use crate::plan::id::Oid;
use crate::plan::remark::IgnoredFile;
use crate::plan::scope::Scope;
use crate::recipes::kinds::{self, FileKinds};

const MOST_FILES: usize = 200;
/// A folder such as `build/` with more new files than this is a tool's.
const MOST_WRITTEN_BY_HAND: usize = 10;

pub(super) struct Search<'a> {
    pub repo: &'a Repo,
    pub tree: &'a PoolTree,
    pub kinds: FileKinds<'a>,
    pub scope: &'a Scope,
    /// A file that was written as the worktree was handed over. What is older is not the worker's.
    pub handover: Metadata,
    /// The files that git has seen change.
    pub saved: BTreeSet<&'a str>,
    /// What `setup` or fanout put there. A folder has a closing slash.
    pub provided: BTreeSet<String>,
}

/// What a walk has found.
#[derive(Default)]
struct NewFiles {
    plain: BTreeSet<String>,
    /// Those in a folder that may be a build tool's.
    doubtful: BTreeSet<String>,
}

impl Search<'_> {
    /// `saved` is the tree that git made of the worktree.
    pub async fn run(&self, saved: &Oid) -> Result<Vec<IgnoredFile>> {
        let mut new = NewFiles::default();
        for root in self.scope.roots() {
            match self.tree.metadata(Path::new(&root)) {
                _ if root.is_empty() => self.walk("", &mut new, false),
                Some(found) if found.is_dir() => self.walk(&format!("{root}/"), &mut new, false),
                Some(found) if self.is_new(&root, &found) => {
                    new.plain.insert(root);
                }
                _ => {}
            }
        }
        if !new.doubtful.is_empty() {
            let tracked = self.repo.files(saved).await?;
            new.plain
                .extend(self.written_by_hand(new.doubtful, &tracked));
        }

        let mut unsaved = Vec::new();
        for path in new.plain.into_iter().take(MOST_FILES) {
            if self.repo.file(saved, &path).await?.is_none() {
                unsaved.push(path);
            }
        }
        self.with_rules(&unsaved).await
    }

    /// `folder` is empty, or has a closing slash.
    fn walk(&self, folder: &str, new: &mut NewFiles, is_doubtful: bool) {
        let place = self.tree.path.join(folder);
        let entries: Vec<_> = fs::read_dir(&place)
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        let names: Vec<_> = entries
            .iter()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        let is_mark = |name: &String| kinds::OUTPUT_FOLDER_MARKS.contains(&name.as_str());
        if !folder.is_empty() && names.iter().any(is_mark) {
            return;
        }
        // A new file changes its folder.
        let has_changed = place.metadata().is_ok_and(|found| self.is_recent(&found));

        for (entry, name) in entries.iter().zip(&names) {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if name == ".git" || !is_folder && !has_changed {
                continue;
            }
            let is_at_top =
                || folder.is_empty() || names.iter().any(|name| self.kinds.is_input(name));
            let is_output = |name: &str| {
                self.kinds.is_output(name, true)
                    && (self.kinds.is_output(name, false) || is_at_top())
            };
            if is_folder {
                let inner = format!("{folder}{name}/");
                let is_wanted = !self.provided.contains(&inner)
                    && self.scope.overlaps(&Scope::of_paths([&inner]))
                    && !is_output(&format!("{name}/"));
                if is_wanted {
                    let is_doubtful =
                        is_doubtful || kinds::may_be_output_folder(name) && is_at_top();
                    self.walk(&inner, new, is_doubtful);
                }
                continue;
            }

            let path = format!("{folder}{name}");
            let is_found = entry
                .metadata()
                .is_ok_and(|found| self.is_new(&path, &found))
                && self.scope.contains(&path)
                && !self.provided.contains(&path)
                && (!is_output(name) || kinds::is_fixture(&path) || self.picks_by_name(folder))
                && !is_lockfile(name, self.kinds)
                && !is_compiled(&entry.path());
            if is_found && is_doubtful {
                new.doubtful.insert(path);
            } else if is_found {
                new.plain.insert(path);
            }
        }
    }

    /// Whether the scope takes only some files of the folder, as `data/*.log` does.
    fn picks_by_name(&self, folder: &str) -> bool {
        !self.scope.contains(&format!("{folder}any name"))
    }

    fn is_new(&self, path: &str, found: &Metadata) -> bool {
        self.is_recent(found) && !self.saved.contains(path)
    }

    /// By the time of the last change, which no copy or archive brings along.
    fn is_recent(&self, found: &Metadata) -> bool {
        let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        changed(found) >= changed(&self.handover)
    }

    /// A few sources that are no copies or translations of tracked ones.
    fn written_by_hand(&self, mut paths: BTreeSet<String>, tracked: &[String]) -> BTreeSet<String> {
        if paths.len() > MOST_WRITTEN_BY_HAND {
            return BTreeSet::new();
        }
        let stems: BTreeSet<_> = tracked.iter().map(|path| first_name(path)).collect();
        paths.retain(|path| self.kinds.is_code(path) && !stems.contains(first_name(path)));
        paths
    }

    async fn with_rules(&self, paths: &[String]) -> Result<Vec<IgnoredFile>> {
        if paths.is_empty() || !self.tree.has_admin() {
            return Ok(Vec::new());
        }
        // Without the dot, a name that starts with a colon would be read as an option.
        let listing: String = paths.iter().map(|path| format!("./{path}\0")).collect();
        let ask = ["check-ignore", "-v", "-z", "--no-index", "--stdin"];
        let answer = lossy(&self.tree.git(ask).input(listing).matches().await?);

        let common = format!("{}/", self.repo.common.display());
        let fields: Vec<_> = answer.split('\0').collect();
        let mut ignored = Vec::new();
        for [source, line, pattern, path] in fields.as_chunks().0 {
            if !pattern.starts_with('!') {
                ignored.push(IgnoredFile {
                    path: path.strip_prefix("./").unwrap_or(path).to_owned(),
                    rule: format!("{}:{line}:{pattern}", source.replace(&common, ".git/")),
                });
            }
        }
        Ok(ignored)
    }
}

/// A file's name up to its first dot, which `a.ts`, `a.js` and `a.d.ts` share.
fn first_name(path: &str) -> &str {
    let name = kinds::file_name(path);
    name.split('.').next().unwrap_or(name)
}

/// A library may well ignore its own, and a test run makes it.
pub(super) fn is_lockfile(path: &str, kinds: FileKinds) -> bool {
    let name = kinds::file_name(path);
    kinds.is_input(name) && name.contains("lock")
}

/// A program, which on Unix has no extension to be told by.
fn is_compiled(path: &Path) -> bool {
    if path.extension().is_some() || !path.is_file() {
        return false;
    }
    let mut start = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    read.is_ok() && start.contains(&0)
}
