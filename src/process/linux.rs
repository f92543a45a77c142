//! Starts a confined command on Linux. Landlock is the base, and namespaces or a filter go on top where they work.
//!
//! The supervisor stays outside, so a command that is kept from other processes can't end it.

use std::io::{Error, Result};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus,
    Scope, path_beneath_rules,
};

use super::network::{filter, namespace};
use super::sandbox::{Temporary, system_folders};
use super::{Guards, Network, masks, mounts, syscalls};

/// The capabilities that root keeps, by their bits: those over files, ids, signals and low ports.
const HARMLESS_CAPABILITIES: u32 = 0b100_1111_1011;

/// The caller must have one thread.
pub(super) fn spawn(
    writable: &[PathBuf],
    temporary: Option<&Temporary>,
    guards: &Guards,
    command: impl Fn() -> Command,
) -> Result<Child> {
    let guards = guards.resolved();
    let mut writable = writable.to_vec();
    writable.retain(|path| !guards.hides(path));
    let layers = temporary.and_then(|it| it.layers.clone());
    // Another network has another list.
    let mut foreign_sockets = Vec::new();
    if guards.is_apart && layers.is_some() {
        foreign_sockets = mounts::live_sockets();
        foreign_sockets.retain(|it| !is_below(it, guards.sockets()));
    }
    match &guards.network {
        Network::Offline => namespace::leave()?,
        Network::Namespace(path) => namespace::join(path)?,
        Network::Open | Network::Loopback => {}
    }

    // The child tries it, as no process can leave a namespace in which the kernel then refuses to mount.
    if let (Some(temporary), Some(layers)) = (temporary.cloned(), layers) {
        let (mut writable, guards) = (writable.clone(), guards.clone());
        let enter = move || {
            let folders = mounts::enter(&temporary, &layers, &writable, guards.sockets())?;
            writable.extend(folders);
            let blank = masks::cover(&guards, &foreign_sockets, &layers)?;
            // A mask keeps those in a writable folder, where Landlock would keep new files from being read too.
            let mut hidden = guards.hidden().to_vec();
            hidden.retain(|path| !is_below(path, &writable));
            let mut readable = all_but(&hidden, guards.readable());
            readable.extend(blank.iter().map(|it| it.name().into()));
            confine(&writable, &readable, &guards)
        };
        if let Ok(child) = spawn_after(command(), enter) {
            return Ok(child);
        }
    }

    if let Some(temporary) = temporary {
        let folders = system_folders().into_iter();
        writable.extend(folders.filter(|folder| temporary.may_share(folder)));
    }
    let readable = all_but(guards.hidden(), guards.readable());
    spawn_after(command(), move || {
        // Only an error's number gets back to the parent.
        confine(&writable, &readable, &guards).inspect_err(|error| eprintln!("fanout: {error}"))
    })
}

fn spawn_after(
    mut command: Command,
    step: impl FnMut() -> Result<()> + Send + Sync + 'static,
) -> Result<Child> {
    // SAFETY: the parent has one thread, so no lock is held in the child.
    unsafe { command.pre_exec(step) };
    command.spawn()
}

fn is_below(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Landlock has no deny rules, so each folder above a hidden path is replaced by its other entries.
fn all_but(hidden: &[PathBuf], readable: &[PathBuf]) -> Vec<PathBuf> {
    let mut allowed = Vec::new();
    let mut waiting = [readable, &["/".into()]].concat();
    while let Some(path) = waiting.pop() {
        let below = hidden.iter().filter_map(|it| it.strip_prefix(&path).ok());
        let names: Vec<_> = below.filter_map(|rest| rest.iter().next()).collect();
        if names.is_empty() {
            allowed.push(path);
            continue;
        }
        for entry in std::fs::read_dir(&path).into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if !is_link && !names.contains(&&*entry.file_name()) {
                allowed.push(entry.path());
            }
        }
        let mut above: Vec<_> = names.iter().map(|name| path.join(name)).collect();
        above.sort();
        above.dedup();
        waiting.extend(above.into_iter().filter(|it| !hidden.contains(it)));
    }
    allowed
}

/// Confines this thread and the processes it starts.
fn confine(writable: &[PathBuf], readable: &[PathBuf], guards: &Guards) -> Result<()> {
    let status = restrict(writable, readable, guards).map_err(Error::other)?;
    if status == RulesetStatus::NotEnforced {
        return Err(Error::other("Landlock is not enforced"));
    }
    if guards.is_apart {
        drop_capabilities()?;
    }
    if guards.network == Network::Loopback {
        filter::install()?;
    }
    Ok(())
}

/// What the kernel lacks is left out. `probe.rs` finds what that is.
fn restrict(
    writable: &[PathBuf],
    readable: &[PathBuf],
    guards: &Guards,
) -> std::result::Result<RulesetStatus, RulesetError> {
    let writes = AccessFs::from_write(ABI::V3);
    let hides = !guards.hidden().is_empty();
    let mut ruleset = Ruleset::default().handle_access(writes)?;
    // Folders can still be listed, as tools look into each that lies above a project.
    if hides {
        ruleset = ruleset.handle_access(AccessFs::ReadFile)?;
    }
    if guards.is_apart {
        ruleset = ruleset
            .handle_access(AccessFs::ResolveUnix)?
            .scope(Scope::from_all(ABI::V6))?;
    }

    let mut rules = ruleset
        .create()?
        .add_rules(path_beneath_rules(writable, writes))?;
    if hides {
        rules = rules.add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?;
    }
    if guards.is_apart {
        rules = rules.add_rules(path_beneath_rules(guards.sockets(), AccessFs::ResolveUnix))?;
    }
    Ok(rules.restrict_self()?.ruleset)
}

/// With the others, root could look behind a mask, leave its network, or read any process's memory. Landlock has set
/// `no_new_privs`, so no program brings them back.
fn drop_capabilities() -> Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    // The effective, permitted and inheritable sets: their low words, then their high ones.
    let mut sets = [0u32; 6];
    // SAFETY: both arrays have the layout that this version of the calls expects.
    let has_worked = unsafe {
        libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) == 0 && {
            let [effective, permitted, ..] = sets.map(|set| set & HARMLESS_CAPABILITIES);
            let kept = [effective, permitted, 0, 0, 0, 0];
            libc::syscall(libc::SYS_capset, header.as_mut_ptr(), kept.as_ptr()) == 0
        }
    };
    syscalls::checked(has_worked)
}
