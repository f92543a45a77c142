//! Makes a checkout ready for use: copies what `.worktreeinclude` lists, and runs `setup` if its inputs have changed.
//!
//! What these leave is recorded, so that it never becomes part of a slice.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::pool::Lease;
use super::{Failure, Progress, Workspace, git_folder, reset};
use crate::context::BatchContext;
use crate::error::{Context, Error, Result};
use crate::git::{PoolTree, fields, lossy};
use crate::plan::id::{Oid, digest};
use crate::plan::scope::Scope;
use crate::recipes::Recipes;
use crate::store::remove;
use crate::text;

/// Past this many, leftovers are recorded by folder.
const MOST_LEFTOVERS: usize = 1000;

/// The files on which the outcome of some commands is taken to depend: manifests, lockfiles, and those they name.
pub struct Inputs(Scope, Recipes);

impl Inputs {
    pub fn of<'a>(recipes: &Recipes, commands: impl IntoIterator<Item = &'a String>) -> Self {
        let words = commands.into_iter().flat_map(|command| {
            command.split(|c: char| c.is_whitespace() || "\"'=;&|<>()".contains(c))
        });
        // `pip install -e .` depends on the manifest, not on every file.
        let paths = words
            .map(|word| word.trim_start_matches("./"))
            .filter(|word| word.contains(char::is_alphanumeric));
        Self(
            paths
                .filter_map(|path| Scope::parse([path]).ok())
                .fold(Scope::default(), |all, one| all.with(&one)),
            recipes.clone(),
        )
    }

    pub fn has(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.1.is_input(name) || self.0.contains(path)
    }
}

/// A worktree at `commit` in which commands can run.
pub async fn ready(workspace: &Workspace, lease: &mut Lease, commit: &Oid) -> Result<PoolTree> {
    let tree = reset::reset(workspace, lease, commit).await?;
    workspace.stop_if_cancelled()?;
    let copied = include(&workspace.context, lease, &tree).await?;
    workspace.context.read_included(commit).await?;

    let commands = &workspace.rules.setup;
    let record = &lease.slot.record;
    let wanted = if commands.is_empty() {
        None
    } else {
        Some(setup_digest(&workspace.context, commands, commit).await?)
    };
    let intact = record
        .installed
        .iter()
        .all(|path| tree.path.join(path).symlink_metadata().is_ok());
    if record.setup != wanted || !intact {
        (workspace.report)(Progress::SettingUp(wanted.is_some()));
        let ran = run_setup(workspace, lease, &tree, wanted).await;
        (workspace.report)(Progress::SettingUp(false));
        ran?;
    } else if !copied {
        return Ok(tree);
    }
    // An installer may rewrite its lockfile, which is no part of anybody's work.
    reset::restore(&tree, commit).await?;
    Ok(tree)
}

async fn setup_digest(context: &BatchContext, commands: &[String], commit: &Oid) -> Result<String> {
    let inputs = Inputs::of(&context.config.recipes, commands);
    let mut essence = commands.join("\0");
    let listing = context
        .repo
        .git(["ls-tree", "-r", "-z", commit.as_str()])
        .bytes()
        .await?;
    let is_input = |entry: &String| {
        entry
            .split_once('\t')
            .is_some_and(|(_, path)| inputs.has(path))
    };
    essence.extend(fields(&listing).map(lossy).filter(is_input));
    Ok(digest(essence))
}

async fn run_setup(
    workspace: &Workspace,
    lease: &mut Lease,
    tree: &PoolTree,
    digest: Option<String>,
) -> Result<()> {
    lease.slot.record.setup = None;
    lease.slot.record.installed.clear();
    lease.slot.store()?;
    git_folder::forget_setup(&lease.slot);
    if digest.is_none() {
        tree.set_leftovers(&lease.slot.record.included)?;
        reset::clean(tree).await?;
        return Ok(());
    }

    let launcher = workspace.setup_launcher(lease).await?;
    for command in &workspace.rules.setup {
        let finished = workspace.run(&launcher, command, "setup.log").await?;
        if let Some(Failure { how, lines }) = workspace.failure(&finished, &tree.path) {
            let recipes = &workspace.context.config.recipes;
            let cause = recipes.unreachable_registry(command, &finished.output);
            let cause = cause.map_or_else(String::new, |cause| format!("\n{cause}"));
            let command = text::visible(command);
            let error = Error::new(format!("setup `{command}` {how}:\n{lines}{cause}"));
            return Err(match &workspace.owner.retry {
                Some(retry) => error.hint(format!("Mend it, then run `{retry}`.")),
                None => error,
            });
        }
    }

    git_folder::keep_setup(workspace, &lease.slot).await?;

    let untracked = async |how: &[&str]| -> Result<BTreeSet<String>> {
        let listing = tree
            .git(["ls-files", "-z", "--others", "--exclude-standard"])
            .args(how)
            .bytes()
            .await?;
        Ok(fields(&listing).map(lossy).collect())
    };
    let mut leftovers = untracked(&[]).await?;
    if leftovers.len() > MOST_LEFTOVERS {
        leftovers = untracked(&["--directory"]).await?;
    }
    let ignored = untracked(&["--directory", "--ignored"]).await?;
    let record = &mut lease.slot.record;
    record.installed = ignored
        .iter()
        .chain(&leftovers)
        .take(MOST_LEFTOVERS)
        .cloned()
        .collect();
    record.setup = digest;
    leftovers.extend(record.included.iter().take(MOST_LEFTOVERS).cloned());
    tree.set_leftovers(&leftovers)?;
    lease.slot.store()
}

/// Whether it changed any file.
async fn include(context: &BatchContext, lease: &mut Lease, tree: &PoolTree) -> Result<bool> {
    let wanted = context.list_included().await?;
    let mut changed = wanted != lease.slot.record.included;
    if changed {
        let mut leftovers = tree.leftovers();
        for path in lease.slot.record.included.difference(&wanted) {
            make_way(&tree.path, path).context(format_args!("remove {path}"))?;
            leftovers.remove(path);
        }
        leftovers.extend(wanted.iter().take(MOST_LEFTOVERS).cloned());
        tree.set_leftovers(&leftovers)?;
        lease.slot.record.included.clone_from(&wanted);
        lease.slot.store()?;
    }
    for path in &wanted {
        changed |= copy(&context.repo.checkout, &tree.path, path)
            .context(format_args!("copy {path} into a worktree"))?;
    }
    Ok(changed)
}

/// Whether the copy had to be made.
fn copy(checkout: &Path, worktree: &Path, path: &str) -> std::io::Result<bool> {
    let from = checkout.join(path);
    let to = worktree.join(path);
    let source = from.metadata()?;
    let time = source.modified()?;
    if to.symlink_metadata().is_ok_and(|existing| {
        existing.is_file()
            && existing.len() == source.len()
            && existing.modified().ok() == Some(time)
    }) {
        return Ok(false);
    }
    make_way(worktree, path)?;
    fs::copy(from, &to)?;
    fs::File::open(to)?.set_modified(time)?;
    Ok(true)
}

/// Leaves nothing at `path`, and real folders above it: a link that a worker left could lead anywhere.
fn make_way(worktree: &Path, path: &str) -> std::io::Result<()> {
    for folder in path
        .match_indices('/')
        .map(|(at, _)| worktree.join(&path[..at]))
    {
        if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove(&folder);
            fs::create_dir(folder)?;
        }
    }
    remove(&worktree.join(path));
    Ok(())
}
