//! What commands see of git: a git folder of the slot's own, which they may write.
//!
//! It borrows the user's objects and has a copy of their refs and config, with `HEAD` on the target branch. So nothing
//! that a command does with git reaches the user's repository. It is written anew for each use, and fanout's own git
//! takes nothing from it but the list of what was staged.

mod settings;
mod tool_files;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use tool_files::copy_for_hooks;

use super::pool::Lease;
use super::slot::Slot;
use super::{Access, Workspace};
use crate::error::{Context, Result};
use crate::git::{CHECKOUT_FILE, PoolTree, config_text, copy_index, write_ref};
use crate::store::layout::make_private;
use crate::store::{self, entries, remove};

/// In the slot: what `.git` says while no command is using the worktree.
const POINTER_FILE: &str = "git-pointer";
/// In the slot: the config and the hooks that `setup` added.
pub(super) const SETUP_FOLDER: &str = "git-setup";
const SETUP_SETTINGS_FILE: &str = "settings.json";
/// The submodules that `setup` cloned. Their files stay in the worktree, and lead here.
const MODULES: &str = "modules";
const COPIED: [&str; 4] = ["shallow", "info/exclude", "info/attributes", "info/grafts"];

/// Writes the folder for the commands that are about to run, and gives its path.
pub(super) async fn hand_over(workspace: &Workspace, lease: &Lease, access: Access) -> PathBuf {
    let tree = lease.slot.tree(&workspace.context.repo);
    let is_for_worker = access == Access::Read || lease.slot.record.unsaved_on.is_some();
    match write(workspace, &lease.slot, &tree, is_for_worker).await {
        Ok(folder) => folder,
        Err(error) => {
            // Commands can still read the repository, as in any worktree.
            workspace.print(&format!("The worktree has no git folder: {error}\n"));
            let _ = mend_pointer(&tree);
            tree.commands_git()
        }
    }
}

async fn write(
    workspace: &Workspace,
    slot: &Slot,
    tree: &PoolTree,
    is_for_worker: bool,
) -> Result<PathBuf> {
    let repo = &workspace.context.repo;
    let config = repo.config().await?;
    let head = tree.head().await?;
    let branch = format!("refs/heads/{}", workspace.branch().await);

    discard(tree)?;
    let folder = tree.commands_git();
    for name in ["objects/info", "info", "hooks"] {
        make_private(&folder.join(name))?;
    }
    let objects = repo.common.join("objects");
    let put = |name: &str, line: &[u8]| write_ref(&folder, name.as_ref(), line);
    put("objects/info/alternates", objects.as_os_str().as_bytes())?;
    put(CHECKOUT_FILE, repo.checkout.as_os_str().as_bytes())?;
    put("HEAD", format!("ref: {branch}").as_bytes())?;
    repo.copy_refs(&folder).await?;
    put(&branch, head.0.as_bytes())?;
    copy_index(&tree.admin.join("index"), &folder.join("index")).context("copy the index")?;
    for name in COPIED {
        if repo.common.join(name).is_file() {
            fs::copy(repo.common.join(name), folder.join(name))
                .context(format_args!("copy {name}"))?;
        }
    }

    let from_setup = slot.folder.join(SETUP_FOLDER);
    let mut settings = settings::for_commands(workspace, &config, tree);
    if let Ok(kept) = fs::read(from_setup.join(SETUP_SETTINGS_FILE)) {
        settings::replace(
            &mut settings,
            serde_json::from_slice(&kept).unwrap_or_default(),
        );
        tool_files::copy_all(&from_setup.join("hooks"), &folder.join("hooks"))?;
    }
    fs::write(folder.join("config"), config_text(&settings)).context("write git's config")?;
    if config.filters().next().is_some() {
        tool_files::copy_for_filters(repo, &folder)?;
    }

    note_pointer(slot, tree)?;
    // Project scripts, hooks and filters may all spell out a path below `.git`.
    let must_be_inside = config.filters().any(|it| repo.spells_out_git_folder(it))
        || settings::moves_hooks(&config)
        || folder.join(MODULES).exists();
    let place = tree.path.join(".git");
    if is_for_worker && !must_be_inside {
        point_at(&place, &folder)?;
        return Ok(folder);
    }
    remove(&place);
    fs::rename(&folder, &place).context(format_args!("write {}", place.display()))?;
    Ok(place)
}

/// Empties the folder, and leaves the worktree an ordinary one of the user's repository.
pub(super) fn discard(tree: &PoolTree) -> Result<()> {
    mend_pointer(tree)?;
    let folder = tree.commands_git();
    if !is_folder(&folder) {
        remove(&folder);
    }
    for entry in entries(&folder) {
        if !entry.ends_with(MODULES) {
            remove(&entry);
        }
    }
    Ok(())
}

/// Makes `.git` lead to the user's repository, whatever a command has made of it.
pub(super) fn mend_pointer(tree: &PoolTree) -> Result<()> {
    let place = tree.path.join(".git");
    if is_folder(&place) {
        remove(&tree.commands_git());
        let _ = fs::rename(&place, tree.commands_git());
    }
    point_at(&place, &tree.admin)
}

/// Keeps the config and the hooks that `setup` has just added, for the commands that follow it.
pub(super) async fn keep_setup(workspace: &Workspace, slot: &Slot) -> Result<()> {
    let repo = &workspace.context.repo;
    let tree = slot.tree(repo);
    let folder = tree.path.join(".git");
    let file = folder.join("config");
    let given = settings::for_commands(workspace, &*repo.config().await?, &tree);
    let mut added = Vec::new();
    if file.is_file() && fs::read(&file).is_ok_and(|now| now != config_text(&given).as_bytes()) {
        added = settings::changed(&given, &repo.settings_in(&file).await?);
    }
    let hooks = folder.join("hooks");
    if added.is_empty() && entries(&hooks).is_empty() {
        return Ok(());
    }

    let kept = slot.folder.join(SETUP_FOLDER);
    make_private(&kept)?;
    tool_files::copy_all(&hooks, &kept.join("hooks"))?;
    let added = serde_json::to_vec(&added).context("record git's config")?;
    store::replace(&kept.join(SETUP_SETTINGS_FILE), &added)
}

pub(super) fn forget_setup(slot: &Slot) {
    remove(&slot.folder.join(SETUP_FOLDER));
}

/// The entry of a git directory that the slot's worktree belongs to.
pub(super) fn owner(slot: &Slot) -> Option<PathBuf> {
    let named = |file: PathBuf| {
        let content = fs::read(file).ok()?;
        let path = content.strip_prefix(b"gitdir: ")?.trim_ascii_end();
        Some(slot.path().join(OsStr::from_bytes(path)))
    };
    named(slot.path().join(".git"))
        .filter(|path| path.parent() != Some(&slot.folder))
        .or_else(|| named(slot.folder.join(POINTER_FILE)))
}

/// After a kill, `.git` would not say whose worktree this is.
fn note_pointer(slot: &Slot, tree: &PoolTree) -> Result<()> {
    point_at(&slot.folder.join(POINTER_FILE), &tree.admin)
}

fn point_at(pointer: &Path, folder: &Path) -> Result<()> {
    let wanted = [b"gitdir: ", folder.as_os_str().as_bytes(), b"\n"].concat();
    let is_file = pointer
        .symlink_metadata()
        .is_ok_and(|found| found.is_file());
    if is_file && fs::read(pointer).is_ok_and(|found| found == wanted) {
        return Ok(());
    }
    remove(pointer);
    fs::write(pointer, wanted).context(format_args!("write {}", pointer.display()))
}

/// A link is none.
fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}
