//! Turns saved work into the commit that would land on one parent, and judges its paths.

use super::commit::{Draft, commit, refuse_strays};
use super::tracking::{self, Tracked};
use super::{Branch, merge};
use crate::error::Result;
use crate::git::{ChangedFile, Repo, fields, lossy};
use crate::plan::flag::Flag;
use crate::plan::gate::Change;
use crate::plan::id::Oid;
use crate::plan::settings::Shared;
use crate::plan::slice::{Built, Fault};
use crate::plan::task::Work;
use crate::recipes::Recipes;
use crate::recipes::kinds::FileKinds;
use crate::screening::{self, judges};
use crate::workspace::{Access, Failure, Inputs, Lease, Purpose, Workspace, ready, reset};

/// A marker as `Repo::merge` writes it, which no file holds on purpose.
const MARKER: &str = "^(<{7}|>{7}) [0-9a-f]{40,64}(:.*)?\r?$";

/// What a slice is built from.
pub struct SliceSource {
    pub work: Work,
    /// Its worker may have been handed conflict markers, and have left some in.
    pub may_hold_markers: bool,
    pub checks: Vec<String>,
    pub tracked: Tracked,
    pub draft: Draft,
}

pub async fn build(
    workspace: &Workspace,
    branch: &Branch,
    source: &SliceSource,
    parent: &Oid,
) -> Result<Built, Fault> {
    let repo = &workspace.context.repo;
    let merged = merge::work_onto(repo, &source.work, &source.draft.dropped, parent).await?;
    let mut files = repo.changed_files(parent, &merged.tree).await?;
    let changes: Vec<_> = files.iter().map(|file| file.change.clone()).collect();
    let mut conflicts = merged.conflicts;
    if source.may_hold_markers {
        conflicts.extend(marked(repo, &merged.tree, &changes).await?);
        conflicts.sort();
        conflicts.dedup();
    }

    let shared = &workspace.context.config.settings.shared;
    let recipes = &workspace.context.config.recipes;
    let stale: Vec<_> = shared
        .iter()
        .filter(|file| is_stale(file, source, recipes))
        .collect();
    let (remade, conflicts): (Vec<_>, Vec<_>) = conflicts
        .into_iter()
        .partition(|path| is_among(&stale, path));
    if !conflicts.is_empty() {
        return Err(Fault::Conflict(conflicts));
    }
    if changes.is_empty() {
        return Err(Fault::Empty);
    }
    refuse_strays(&source.draft.gate, &changes)?;

    let mut tree = merged.tree.clone();
    let mut lease = None;
    if !stale.is_empty() {
        let is_remade = |path: &str| remade.iter().any(|other| other == path);
        tree = repo.take_paths(&tree, parent, is_remade).await?;
        let lease = lease.insert(workspace.lease(Purpose::Check));
        tree = regenerate(workspace, lease, parent, &tree, &stale).await?;
        tree = without_dropped_flags(workspace, &source.draft.dropped, parent, tree).await?;
        if tree == repo.tree(parent).await? {
            return Err(Fault::Empty);
        }
    }

    let (tree, edited) = tracking::track(branch, &source.tracked, tree).await?;
    let commit = commit(workspace, lease, &source.draft, parent, tree, &edited).await?;

    if repo.tree(&commit).await? != merged.tree {
        files = repo.changed_files(parent, &commit).await?;
    }
    let flags = screen(workspace, parent, &files).await?;
    let kinds = FileKinds::of(&workspace.context.config.recipes);
    let judge_changes = judges::changes(repo, kinds, parent, &source.checks, &files).await?;
    Ok(Built {
        commit,
        flags,
        judge_changes,
        ..Built::default()
    })
}

async fn screen(workspace: &Workspace, parent: &Oid, files: &[ChangedFile]) -> Result<Vec<Flag>> {
    let context = &workspace.context;
    let included = context.read_included(parent).await?;
    screening::screen(&context.repo, &included, parent, files).await
}

/// A shared file is made anew though its worker's edit was dropped, unless it would then be flagged.
async fn without_dropped_flags(
    workspace: &Workspace,
    dropped: &[String],
    parent: &Oid,
    tree: Oid,
) -> Result<Oid> {
    if dropped.is_empty() {
        return Ok(tree);
    }
    let repo = &workspace.context.repo;
    let mut files = repo.changed_files(parent, &tree).await?;
    files.retain(|file| dropped.contains(&file.change.path));
    let flags = screen(workspace, parent, &files).await?;
    let is_flagged = |path: &str| flags.iter().any(|flag| flag.path == path);
    repo.take_paths(&tree, parent, is_flagged).await
}

/// Those of the changed files that hold conflict markers.
async fn marked(repo: &Repo, tree: &Oid, changes: &[Change]) -> Result<Vec<String>> {
    let mut marked = Vec::new();
    for some in changes.chunks(200) {
        let grep = repo
            .git([
                "grep",
                "--no-color",
                "-l",
                "-z",
                "-E",
                MARKER,
                tree.as_str(),
            ])
            .paths(some.iter().map(|change| &change.path));
        for found in fields(&grep.matches().await?) {
            if let Some((_, path)) = lossy(found).split_once(':') {
                marked.push(path.to_owned());
            }
        }
    }
    Ok(marked)
}

/// `tree`, with each of these shared files as its command makes it. Whatever else a command changes is left out.
async fn regenerate(
    workspace: &Workspace,
    lease: &mut Lease,
    parent: &Oid,
    tree: &Oid,
    stale: &[&Shared],
) -> Result<Oid, Fault> {
    let repo = &workspace.context.repo;
    let commit = repo.scratch_commit(tree, parent, "To regenerate").await?;
    // On the merged tree the lockfile is out of date, which an installer would refuse.
    ready(workspace, lease, parent).await?;
    let worktree = reset(workspace, lease, &commit).await?;

    let launcher = workspace.launcher(lease, Access::Write).await;
    for shared in stale {
        let Some(command) = &shared.regenerate else {
            continue;
        };
        let finished = workspace.run(&launcher, command, "regenerate.log").await?;
        if let Some(Failure { how, lines }) = workspace.failure(&finished, &worktree.path) {
            return Err(Fault::Red {
                command: command.clone(),
                how,
                lines,
                already: false,
            });
        }
    }

    let made = worktree.snapshot(&commit).await?.tree;
    Ok(repo
        .take_paths(tree, &made, |path| is_among(stale, path))
        .await?)
}

fn is_among(shared: &[&Shared], path: &str) -> bool {
    shared.iter().any(|shared| shared.paths.contains(path))
}

/// A package manager's lockfile follows from the manifests. What any other command reads can't be known.
fn is_stale(shared: &Shared, source: &SliceSource, recipes: &Recipes) -> bool {
    let Some(command) = &shared.regenerate else {
        return false;
    };
    if !recipes.is_usual_regenerate(command) {
        return true;
    }
    let inputs = Inputs::of(recipes, [command]);
    let paths = source.work.changes.iter().map(|change| &change.path);
    paths
        .filter(|path| !source.draft.dropped.contains(path))
        .any(|path| inputs.has(path) || shared.paths.contains(path))
}
