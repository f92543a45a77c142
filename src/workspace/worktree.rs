//! A worker's worktree, and the saving of whatever it leaves there, committed or not.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::pool::Lease;
use super::ready::ready;
use super::reset::reset;
use super::scan::Scan;
use super::setup::Inputs;
use super::slot::Purpose;
use super::{Access, Workspace, git_folder, ignored, installed, submodules};
use crate::error::{Context, Result};
use crate::git::{ChangedFile, Cone, IndexStamp, Repo, Snapshot, Untracked};
use crate::plan::flag::Flag;
use crate::plan::id::Oid;
use crate::plan::remark::IgnoredFile;
use crate::plan::task::Work;
use crate::process::Launcher;
use crate::recipes::kinds::FileKinds;
use crate::screening::{self, Included};
use crate::store::remove;

/// One that may be written carries its owner's mark. Dropped without `release`, it keeps the mark, for `save_abandoned`.
pub struct Worktree {
    pub base: Oid,
    lease: Lease,
    access: Access,
    /// The worker changed a manifest, and may have installed from it.
    setup_is_stale: bool,
    /// The submodules that it wrote to and that no reset fills.
    unfilled: Vec<String>,
    /// As it was handed over. `None` where writes may go on after the last save.
    index: Option<IndexStamp>,
}

/// What a worktree starts with as uncommitted edits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edits {
    /// A child of the worktree's base.
    pub commit: Oid,
    /// The files that hold conflict markers.
    pub conflicts: Vec<String>,
    /// The flags of edits inside submodules, which no commit can hold.
    pub submodules: Vec<Flag>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Saved {
    /// `None` if nothing differs from the base.
    pub work: Option<Work>,
    pub warnings: Vec<String>,
    /// The new files in its owner's scope that git ignores. Those that the scope names are in `work` all the same.
    pub ignored: Vec<IgnoredFile>,
}

impl Worktree {
    fn new(lease: Lease, base: Oid, access: Access) -> Self {
        Self {
            base,
            lease,
            access,
            setup_is_stale: false,
            unfilled: Vec::new(),
            index: None,
        }
    }

    /// A worktree at `commit` with no set-up and no mark, so it is never taken for its owner's work.
    pub async fn for_reading(workspace: &Workspace, commit: &Oid) -> Result<Self> {
        workspace.context.read_included(commit).await?;
        let mut lease = workspace.lease(Purpose::Work);
        reset(workspace, &mut lease, commit).await?;
        Ok(Self::new(lease, commit.clone(), Access::Read))
    }

    /// A set-up worktree at `base`. With no cone, it has every file.
    pub async fn for_writing(
        workspace: &Workspace,
        base: &Oid,
        edits: Option<&Edits>,
        cone: Option<Cone>,
    ) -> Result<Self> {
        if let Some((earlier, _)) = Self::save_abandoned(workspace).await? {
            earlier.release();
        }

        let mut lease = workspace.lease(match cone {
            Some(_) => Purpose::Sparse,
            None => Purpose::Work,
        });
        lease.cone = cone;
        if let Some(edits) = edits {
            // A value is no less secret for being among the edits.
            workspace.context.read_included(base).await?;
            ready_with_edits(workspace, &mut lease, base, &edits.commit).await?;
        } else {
            ready(workspace, &mut lease, base).await?;
        }
        workspace.stop_if_cancelled()?;

        let repo = &workspace.context.repo;
        // What the last worker staged is no part of this work, and a person gets the real repository.
        git_folder::discard(&lease.slot.tree(repo))?;
        let opening = submodules::Opening {
            commit: edits.map_or(base, |edits| &edits.commit),
            may_be_set_up: !workspace.rules.setup.is_empty(),
            edits: edits.map_or(&[], |edits| &edits.submodules),
        };
        submodules::open(repo, &lease.slot.tree(repo), opening).await?;

        let mut worktree = Self::new(lease, base.clone(), Access::Write);
        let slot = &mut worktree.lease.slot;
        worktree.index = slot.tree(repo).index_stamp();
        slot.record.unsaved_on = Some(base.clone());
        if let Err(error) = slot.store() {
            worktree.release();
            return Err(error);
        }
        Ok(worktree)
    }

    /// Saves the worktree that still carries this owner's mark, if there is one.
    pub async fn save_abandoned(workspace: &Workspace) -> Result<Option<(Self, Saved)>> {
        let Some(mut lease) = workspace.pool.lease_marked(&workspace.owner.slug) else {
            return Ok(None);
        };
        match lease.slot.record.unsaved_on.clone() {
            Some(base) if lease.slot.path().is_dir() => {
                let mut worktree = Self::new(lease, base, Access::Write);
                let saved = worktree.save(workspace).await?;
                Ok(Some((worktree, saved)))
            }
            _ => {
                lease.start_over().await;
                Ok(None)
            }
        }
    }

    pub fn path(&self) -> PathBuf {
        self.lease.slot.path()
    }

    pub async fn launcher(&self, workspace: &Workspace) -> Launcher {
        workspace.launcher(&self.lease, self.access).await
    }

    /// An editor, unlike a command, may still write to it after it has been saved.
    pub fn for_a_person(mut self) -> Self {
        self.lease.slot.scan = None;
        self.index = None;
        self
    }

    /// Lets it be recycled. Its work must be on record by now.
    pub fn release(mut self) {
        self.unmark();
    }

    /// Like `release`, but it stays out of the pool until it is dropped.
    pub fn unmark(&mut self) {
        for path in std::mem::take(&mut self.unfilled) {
            submodules::empty(&self.path(), &path);
            self.setup_is_stale = true;
        }
        if self.setup_is_stale {
            self.lease.slot.record.setup = None;
        }
        self.lease.slot.unmark();
    }

    /// Snapshots it under a ref of fanout's own. No command may be running in it.
    pub async fn save(&mut self, workspace: &Workspace) -> Result<Saved> {
        let repo = &workspace.context.repo;
        let base = self.base.clone();
        let _turn = workspace.pool.cores.take().await;
        let mut snapshot = self.snapshot(repo).await?;
        let mut files = self.changed_files(repo, &snapshot).await?;
        let in_submodules = self.save_submodules(repo).await?;
        let ignored = self
            .ignored(workspace, &snapshot, &files, &in_submodules)
            .await?;
        if self.take_named(workspace, &ignored).await? {
            snapshot = self.snapshot(repo).await?;
            files = self.changed_files(repo, &snapshot).await?;
        }
        if let Some(index) = self.index {
            let scan = Scan::new(&base, snapshot.touched, index);
            self.lease.slot.scan = Some(scan);
        }

        let mut saved = Saved {
            work: None,
            warnings: Vec::new(),
            ignored,
        };
        if in_submodules.is_empty() && files.is_empty() {
            return Ok(saved);
        }

        let included = self.included(workspace).await?;
        let work = keep_work(
            workspace,
            &included,
            &base,
            &snapshot.tree,
            files,
            in_submodules,
        )
        .await?;
        let inputs = Inputs::of(&workspace.context.config.recipes, &workspace.rules.setup);
        self.setup_is_stale = work.changes.iter().any(|change| inputs.has(&change.path));
        saved.work = Some(work);
        Ok(saved)
    }

    async fn changed_files(&self, repo: &Repo, snapshot: &Snapshot) -> Result<Vec<ChangedFile>> {
        if snapshot.tree == repo.tree(&self.base).await? {
            return Ok(Vec::new());
        }
        repo.changed_files(&self.base, &snapshot.tree).await
    }

    async fn ignored(
        &self,
        workspace: &Workspace,
        snapshot: &Snapshot,
        files: &[ChangedFile],
        in_submodules: &[Flag],
    ) -> Result<Vec<IgnoredFile>> {
        let repo = &workspace.context.repo;
        let slot = &self.lease.slot;
        let Ok(handover) = slot.record_file().metadata() else {
            return Ok(Vec::new());
        };
        let changed = files.iter().map(|file| &file.change.path);
        let mut provided = self.provided(repo);
        provided.extend(in_submodules.iter().map(|flag| format!("{}/", flag.path)));
        let search = ignored::Search {
            repo,
            tree: &slot.tree(repo),
            kinds: FileKinds::of(&workspace.context.config.recipes),
            scope: &workspace.owner.scope,
            handover,
            saved: changed
                .chain(&snapshot.touched)
                .map(String::as_str)
                .collect(),
            provided,
        };
        search.run(&snapshot.tree).await
    }

    /// What `setup` and `.worktreeinclude` put here.
    fn provided(&self, repo: &Repo) -> BTreeSet<String> {
        let slot = &self.lease.slot;
        let mut paths = slot.tree(repo).leftovers();
        paths.extend(slot.record.included.iter().cloned());
        for stage in installed::load(slot) {
            for path in stage.made.topmost() {
                let end = if slot.locate(&path).is_dir() { "/" } else { "" };
                paths.insert(format!("{}{end}", path.display()));
            }
        }
        paths
    }

    /// Has git track those that the scope names one by one, and says whether there are any.
    async fn take_named(&self, workspace: &Workspace, ignored: &[IgnoredFile]) -> Result<bool> {
        let repo = &workspace.context.repo;
        let mut named: Vec<_> = ignored.iter().map(|file| file.path.as_str()).collect();
        let kinds = FileKinds::of(&workspace.context.config.recipes);
        named
            .retain(|path| workspace.owner.scope.names(path) && !ignored::is_lockfile(path, kinds));
        if !named.is_empty() {
            let provided = self.provided(repo);
            named.retain(|path| !provided.contains(*path));
        }
        if named.is_empty() {
            return Ok(false);
        }
        let add = self
            .lease
            .slot
            .tree(repo)
            .git(["add", "--force", "--intent-to-add"]);
        add.paths(named).run().await?;
        Ok(true)
    }

    async fn save_submodules(&mut self, repo: &Repo) -> Result<Vec<Flag>> {
        let flags = submodules::save(repo, &self.lease.slot.tree(repo), &self.base).await?;
        self.unfilled = flags
            .iter()
            .filter(|flag| {
                flag.submodule_edit()
                    .is_some_and(|edit| edit.in_superproject)
            })
            .map(|flag| flag.path.clone())
            .collect();
        Ok(flags)
    }

    /// The files that it was given. After a kill it may be saved from a checkout that lacks them, so its own copies serve too.
    async fn included(&self, workspace: &Workspace) -> Result<Included> {
        let context = &workspace.context;
        let names = &self.lease.slot.record.included;
        let included = Included::read(names, &[&context.repo.checkout, &self.path()]);
        context.learn(included, &self.base).await
    }

    /// Keeps what a person wrote after it was saved as `saved`, under refs that outlast the task. Gives the command that
    /// applies it.
    pub async fn keep_late_edit(
        &self,
        workspace: &Workspace,
        saved: &Oid,
    ) -> Result<Option<String>> {
        let repo = &workspace.context.repo;
        let tree = self.lease.slot.tree(repo);
        let mut commands = Vec::new();

        let snapshot = tree.snapshot(&self.base).await?;
        if snapshot.tree != repo.tree(saved).await? {
            let message = format!("Hand edit after {}", workspace.owner.id);
            let commit = repo.scratch_commit(&snapshot.tree, saved, &message).await?;
            let name = format!("fanout/edits/{}", commit.short());
            repo.pin(&format!("refs/{name}"), &commit).await?;
            commands.push(format!("git cherry-pick {name}"));
        }

        let earlier = screening::noted(repo, saved).await?;
        for flag in submodules::save(repo, &tree, &self.base).await? {
            if let Some(edit) = flag.submodule_edit()
                && !earlier.contains(&flag)
            {
                commands.push(edit.command(&flag.path));
            }
        }
        if commands.is_empty() {
            return Ok(None);
        }
        Ok(Some(commands.join(" && ")))
    }

    async fn snapshot(&self, repo: &Repo) -> Result<Snapshot> {
        let slot = &self.lease.slot;
        let tree = slot.tree(repo);
        let mut moved = 0;
        loop {
            let new_files = if self.index.is_some() && self.index == tree.index_stamp() {
                slot.folders.untracked(repo, &tree.path, &self.base).await
            } else {
                Untracked::Anywhere
            };
            let snapshot = tree.snapshot_with(&self.base, &new_files).await?;
            if snapshot.nested.is_empty() {
                return Ok(snapshot);
            }
            // A project generator may run `git init`. Its files are the work, and git would see only a link.
            for folder in snapshot.nested {
                moved += 1;
                let aside = slot.folder.join(format!("nested-{moved}.git"));
                remove(&aside);
                std::fs::rename(folder.join(".git"), aside)
                    .context(format_args!("save {}", folder.display()))?;
            }
        }
    }
}

async fn ready_with_edits(
    workspace: &Workspace,
    lease: &mut Lease,
    base: &Oid,
    edited: &Oid,
) -> Result<()> {
    let tree = match ready(workspace, lease, edited).await {
        Ok(tree) => tree,
        // The edits may be what breaks the set-up, and then the worker needs them in front of it.
        Err(_) => {
            ready(workspace, lease, base).await?;
            reset(workspace, lease, edited).await?
        }
    };
    tree.git(["reset", "-q", "--intent-to-add", base.as_str()])
        .paths(["."])
        .run()
        .await?;
    tree.detach_at(base).await
}

/// Screens `files`, by which `tree` differs from `base`, and keeps the tree as its owner's work.
pub async fn keep_work(
    workspace: &Workspace,
    included: &Included,
    base: &Oid,
    tree: &Oid,
    files: Vec<ChangedFile>,
    in_submodules: Vec<Flag>,
) -> Result<Work> {
    let repo = &workspace.context.repo;
    let mut flags = screening::screen(repo, included, base, &files).await?;
    flags.extend(in_submodules);

    let subject = format!("Unlanded work of {}", workspace.owner.id);
    let message = screening::message(&subject, &flags)?;
    let commit = repo.scratch_commit(tree, base, &message).await?;
    keep(repo, &workspace.owner.slug, &commit).await?;
    Ok(Work {
        base: base.clone(),
        commit,
        changes: files.into_iter().map(|file| file.change).collect(),
        flags,
    })
}

/// Keeps saved work under a ref of its owner's.
pub async fn keep(repo: &Repo, slug: &str, commit: &Oid) -> Result<()> {
    repo.pin(&format!("{}{commit}", work_refs(slug)), commit)
        .await
}

/// The folder of the refs that keep this owner's work.
pub fn work_refs(slug: &str) -> String {
    format!("refs/fanout/work/{slug}/")
}
