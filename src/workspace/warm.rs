//! Spares a worktree a cold build or an install, with a copy of what another has made.
//!
//! Caches come from a check worktree between two checks, and packages from one that no worker has written to. A copy
//! that fails costs only time.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio_util::sync::DropGuard;

use super::copier::Copier;
use super::installed::{self, Run};
use super::pool::Lease;
use super::ready::{Preparation, Prepared, Start};
use super::seeds::{First, Label, Seed};
use super::setup::Wanted;
use super::slot::{OUTSIDE, Purpose, Slot};
use super::sweep::{Caches, Swept, sweep};
use super::tracked::Tracked;
use super::{Workspace, build_cache, git_folder};
use crate::error::{Context, Error, Result};
use crate::plan::id::Oid;
use crate::recipes::Knowledge;
use crate::store::{remove, size};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A first check that has written nothing for this long, and for as long as it was writing, is waited for no more.
const BUILD_PATIENCE: Duration = Duration::from_secs(20);
/// The same for an install, which writes nothing in its worktree while it downloads.
const INSTALL_PATIENCE: Duration = Duration::from_secs(120);

/// Gives a worktree that has no caches the pool's copy. With none to give, it may be the one that others wait for.
pub async fn take_caches(preparation: &mut Preparation<'_>) -> Result<Option<DropGuard>> {
    let workspace = preparation.workspace;
    let shelf = &workspace.pool.caches;
    if preparation.swept.has_caches() || preparation.start == Start::Cold {
        return Ok(None);
    }
    if preparation.start == Start::WarmForChecks
        && shelf.seed().is_none()
        && expects_caches(workspace, &preparation.tree.path)
    {
        while shelf.seed().is_none() {
            match shelf.go_first(&preparation.lease.slot.folder) {
                Ok(first) => return Ok(Some(first)),
                Err(first) if wait_for(workspace, &first, "build", BUILD_PATIENCE).await? => {}
                Err(_) => break,
            }
        }
    }

    let Some(seed) = shelf.seed() else {
        return Ok(None);
    };
    let paths = usable_caches(preparation, &seed);
    if paths.is_empty() || !has_room(workspace, seed.label.bytes) {
        return Ok(None);
    }
    // The copy keeps its times, which are earlier. Done in this order, no kill leaves it newer than the sources.
    Tracked::list(&preparation.lease.slot, &preparation.swept)?.touch(|_| true)?;
    preparation.note_touch().await?;

    let copied = copy_into(workspace, &seed, &paths, &preparation.lease.slot);
    let caches = if copied { Caches::Keep } else { Caches::Remove };
    preparation.sweep(caches).await?;
    Ok(None)
}

fn usable_caches(preparation: &Preparation, seed: &Seed) -> Vec<PathBuf> {
    let workspace = preparation.workspace;
    let mut usable = Vec::new();
    for path in &seed.label.paths {
        let is_clean = preparation.start == Start::Clean;
        if workspace.rules.cache.contains(&path.to_string_lossy()) {
            if !is_clean {
                usable.push(path.clone());
            }
            continue;
        }
        let recipes = &workspace.context.config.recipes;
        match build_cache::for_place(recipes, &preparation.lease.slot, path) {
            Some(cache) if is_clean => {
                let parts = build_cache::parts(&seed.place(path), &cache.dependencies);
                usable.extend(parts.iter().map(|part| path.join(part)));
            }
            Some(_) => usable.push(path.clone()),
            None => {}
        }
    }
    // This commit may track what that one ignored.
    usable.retain(|path| {
        preparation
            .lease
            .slot
            .locate(path)
            .symlink_metadata()
            .is_err()
    });
    usable
}

/// Renews the pool's copy from a worktree whose checks have ended, if that has much more to give.
pub async fn offer_caches(
    workspace: &Workspace,
    lease: &Lease,
    commit: &Oid,
    prepared: &Prepared,
    passed: bool,
) {
    if !prepared.swept.has_caches() && !expects_caches(workspace, &prepared.tree.path) {
        return;
    }
    let shelf = &workspace.pool.caches;
    let _filling = shelf.filling.lock().await;
    let is_due = shelf.seed().is_none_or(|seed| {
        let label = &seed.label;
        // A pass that needed a clean tree puts the copy in doubt too.
        let was_clean = matches!(prepared.start, Start::Clean | Start::Cold);
        let has_grown = || bytes_of(&lease.slot, &prepared.swept) > label.bytes / 2 * 3;
        label.bytes == 0 || passed && (!label.passed || was_clean || has_grown())
    });
    if is_due && let Err(error) = copy_caches(workspace, &lease.slot, commit, passed).await {
        tracing::warn!("keeping no copy of a worktree's caches: {error}");
    }
}

async fn copy_caches(workspace: &Workspace, slot: &Slot, commit: &Oid, passed: bool) -> Result<()> {
    let stages = installed::load(slot);
    let swept = sweep(workspace, slot, commit, &stages, Caches::Keep).await?;
    let shelf = &workspace.pool.caches;
    let mut seed = shelf.begin()?;
    seed.label = Label {
        bytes: bytes_of(slot, &swept),
        passed,
        ..Label::default()
    };
    if !has_room(workspace, seed.label.bytes) {
        return shelf.put(seed);
    }

    for path in swept.caches() {
        let place = slot.locate(path);
        let mut copier = Copier::out_of(&slot.folder, &workspace.cancel)?;
        if swept.known.contains(path)
            && let Some(cache) = build_cache::at(&workspace.context.config.recipes, slot, path)
        {
            let mut parts = build_cache::generated(cache, &place, &Tracked::list(slot, &swept)?);
            parts.extend(build_cache::parts(&place, &cache.products));
            parts.extend(build_cache::parts(&place, &cache.not_copied));
            copier = Copier::new(&workspace.cancel);
            copier.left_out = parts.iter().map(|part| place.join(part)).collect();
        }
        if copy_out(&copier, slot, path, &seed) {
            seed.label.paths.push(path.clone());
        }
    }
    workspace.stop_if_cancelled()?;
    shelf.put(seed)
}

pub enum Installed {
    Copied(Run),
    /// With the guard, others wait for it.
    ToRun(Option<DropGuard>),
}

/// Copies what these commands have installed in another worktree, if they would do the same in this one.
pub async fn take_installed(
    preparation: &mut Preparation<'_>,
    wanted: &Wanted<'_>,
) -> Result<Installed> {
    let workspace = preparation.workspace;
    let shelf = &workspace.pool.installed;
    let is_warm = matches!(preparation.start, Start::Warm | Start::WarmForChecks);
    if !is_warm || !is_copied(preparation, wanted) {
        return Ok(Installed::ToRun(None));
    }

    for may_wait in [true, false] {
        let seed = shelf.seed();
        if let Some(seed) = &seed
            && let Some(run) = &seed.label.run
            && wanted.is_met_by(run, preparation).await
        {
            let slot = &preparation.lease.slot;
            if copy_into(workspace, seed, &seed.label.paths, slot) {
                workspace.print("Copied what `setup` made in another worktree.\n");
                return Ok(Installed::Copied(run.clone()));
            }
            preparation.sweep(Caches::Keep).await?;
            break;
        }
        // Waiting is in vain if the last install could not be copied, or served one commit alone.
        let was_of_use = |run: &Run| !run.reads.is_everything();
        if seed.is_some_and(|seed| !seed.label.run.as_ref().is_some_and(was_of_use)) {
            break;
        }
        match shelf.go_first(&preparation.lease.slot.folder) {
            Ok(first) if may_give(preparation) => return Ok(Installed::ToRun(Some(first))),
            Err(first)
                if may_wait && wait_for(workspace, &first, "install", INSTALL_PATIENCE).await? => {}
            _ => break,
        }
    }
    Ok(Installed::ToRun(None))
}

/// Renews the pool's copy from the stage that has just run.
pub async fn offer_installed(preparation: &Preparation<'_>, wanted: &Wanted<'_>) {
    let workspace = preparation.workspace;
    if !is_copied(preparation, wanted) || !may_give(preparation) {
        return;
    }
    let _filling = workspace.pool.installed.filling.lock().await;
    if let Err(error) = copy_installed(preparation) {
        tracing::warn!("keeping no copy of what setup made: {error}");
    }
}

fn copy_installed(preparation: &Preparation) -> Result<()> {
    let workspace = preparation.workspace;
    let shelf = &workspace.pool.installed;
    let slot = &preparation.lease.slot;
    let [stage] = &preparation.stages[..] else {
        return Ok(());
    };
    if stage.run.reads.is_everything() && shelf.seed().is_some() {
        return Ok(());
    }

    let mut seed = shelf.begin()?;
    let mut paths = stage.made.topmost();
    let git_settings = Path::new(OUTSIDE).join(git_folder::SETUP_FOLDER);
    if slot.locate(&git_settings).exists() {
        paths.push(git_settings);
    }
    let bytes = paths.iter().map(|path| size(&slot.locate(path))).sum();
    let copier = Copier::out_of(&slot.folder, &workspace.cancel)?;
    if stage.made.caches.is_empty()
        && has_room(workspace, bytes)
        && paths
            .iter()
            .all(|path| copy_out(&copier, slot, path, &seed))
    {
        seed.label = Label {
            paths,
            bytes,
            passed: true,
            run: Some(stage.run.clone()),
        };
    } else {
        seed = shelf.begin()?;
    }
    workspace.stop_if_cancelled()?;
    shelf.put(seed)
}

/// An installer may do less in a sparse worktree.
fn is_copied(preparation: &Preparation, wanted: &Wanted) -> bool {
    let recipes = &preparation.workspace.context.config.recipes;
    recipes.knowledge_of(wanted.commands) == Knowledge::Copied && preparation.lease.cone.is_none()
}

/// Whether no worker has written to it.
fn may_give(preparation: &Preparation) -> bool {
    preparation.is_new || preparation.lease.slot.record.purpose == Purpose::Check
}

fn expects_caches(workspace: &Workspace, worktree: &Path) -> bool {
    !workspace.rules.cache.is_empty()
        || build_cache::is_expected(&workspace.context.config.recipes, worktree)
}

fn has_room(workspace: &Workspace, bytes: u64) -> bool {
    let wanted = workspace
        .context
        .config
        .min_free_mb
        .saturating_add(bytes >> 20);
    workspace.pool.low_disk(wanted).is_none()
}

fn bytes_of(slot: &Slot, swept: &Swept) -> u64 {
    swept.caches().map(|path| size(&slot.locate(path))).sum()
}

/// Whether it ended before this job's patience did.
async fn wait_for(
    workspace: &Workspace,
    first: &First,
    what: &str,
    patience: Duration,
) -> Result<bool> {
    workspace.print(&format!(
        "Waiting for the first {what}, in another worktree, to start from a copy of it.\n"
    ));
    let began = Instant::now();
    let (mut bytes, mut written) = (0, began);
    while written.elapsed() < patience.max(written - began) {
        tokio::select! {
            () = first.done.cancelled() => return Ok(true),
            () = workspace.cancel.cancelled() => workspace.stop_if_cancelled()?,
            () = workspace.pause.awake(LOOK_EVERY) => {}
        }
        let now = size(&first.slot);
        if now != bytes {
            (bytes, written) = (now, Instant::now());
        }
    }
    Ok(false)
}

/// Whether all of it was copied. If not, none of it is there.
fn copy_out(copier: &Copier, slot: &Slot, path: &Path, seed: &Seed) -> bool {
    let to = seed.place(path);
    let copied = fs::create_dir_all(to.parent().unwrap_or(&to))
        .and_then(|()| copier.copy(&slot.locate(path), &to));
    if let Err(error) = &copied {
        tracing::info!("other worktrees get no copy of {}: {error}", path.display());
        remove(&to);
    }
    copied.is_ok()
}

/// Whether all of it was copied. Each path appears whole or not at all, so that a kill leaves no half of a cache.
fn copy_into(workspace: &Workspace, seed: &Seed, paths: &[PathBuf], slot: &Slot) -> bool {
    let copier = Copier::new(&workspace.cancel);
    let aside = slot.folder.join("copying");
    let copy = |path: &PathBuf| -> Result<()> {
        make_folders_above(slot, path)?;
        remove(&aside);
        copier
            .copy(&seed.place(path), &aside)
            .and_then(|()| fs::rename(&aside, slot.locate(path)))
            .context(format_args!("copy {}", path.display()))
    };
    let copied = paths.iter().try_for_each(copy);
    if let Err(error) = &copied {
        tracing::warn!("starting without a copy: {error}");
        remove(&aside);
    }
    copied.is_ok()
}

/// A link on the way could lead anywhere.
fn make_folders_above(slot: &Slot, path: &Path) -> Result<()> {
    let folders: Vec<_> = path.ancestors().skip(1).collect();
    for folder in folders.into_iter().rev() {
        let place = slot.locate(folder);
        match place.symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(Error::new(format!("{} is no folder", folder.display()))),
            Err(_) => fs::create_dir(&place).context(format_args!("make {}", folder.display()))?,
        }
    }
    Ok(())
}
