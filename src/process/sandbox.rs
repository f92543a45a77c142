//! Confines a command's writes with Landlock. Reads and the network stay open.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What a command may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum SandboxPolicy {
    Unconfined,
    /// It may write only these paths.
    Confined {
        writable: Vec<PathBuf>,
    },
}

impl SandboxPolicy {
    pub fn is_confined(&self) -> bool {
        matches!(self, Self::Confined { .. })
    }

    /// `None` if every path is.
    pub fn writable(&self) -> Option<&[PathBuf]> {
        match self {
            Self::Unconfined => None,
            Self::Confined { writable } => Some(writable),
        }
    }
}

/// What any command may write.
pub const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
    "/dev/urandom",
];

pub const DENIAL_HINT: &str = "The sandbox allows writes only in the worktree, $TMPDIR and package caches. Add another \
                               folder to `sandbox.writable` in the user config, or put HOME=$TMPDIR before the command.";

/// Why writes can't be confined on this machine, if they can't.
pub fn unavailable() -> Option<&'static str> {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: with these arguments the call only reports the ABI version.
        let abi = unsafe {
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                std::ptr::null::<u8>(),
                0usize,
                1u32,
            )
        };
        // The first ABI forbids every rename between folders, which breaks most build tools.
        (abi < 2).then_some("this kernel has no usable Landlock (Linux 5.19 or later has)")
    }
    #[cfg(not(target_os = "linux"))]
    Some("only Linux has Landlock")
}

/// What to allow so that `path` is writable except for the `guarded` folders.
///
/// Landlock has no deny rules, so a folder above a guarded one is replaced by its other entries.
pub fn around(path: &Path, guarded: &[PathBuf]) -> Vec<PathBuf> {
    let Ok(path) = path.canonicalize() else {
        return Vec::new();
    };
    if guarded.iter().any(|folder| path.starts_with(folder)) {
        return Vec::new();
    }
    if !guarded.iter().any(|folder| folder.starts_with(&path)) {
        return vec![path];
    }
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .filter(|entry| !entry.path().is_symlink())
        .flat_map(|entry| around(&entry.path(), guarded))
        .collect()
}

/// A line to add to the output of a confined command that failed, if a write seems to have been denied.
pub fn denial_hint(output: &str) -> Option<&'static str> {
    let output = output.to_lowercase();
    ["permission denied", "eacces", "operation not permitted"]
        .iter()
        .any(|sign| output.contains(sign))
        .then_some(DENIAL_HINT)
}

/// Confines this thread and the processes it starts.
#[cfg(target_os = "linux")]
pub(super) fn confine(writable: &[PathBuf]) -> Result<(), String> {
    use landlock::{
        ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
    };
    let writes = AccessFs::from_write(ABI::V3);
    let status = Ruleset::default()
        .handle_access(writes)
        .and_then(Ruleset::create)
        .and_then(|rules| rules.add_rules(path_beneath_rules(writable, writes)))
        .and_then(|rules| rules.restrict_self())
        .map_err(|error| error.to_string())?;
    if status.ruleset == RulesetStatus::NotEnforced {
        Err("Landlock is not enforced".into())
    } else {
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn confine(_: &[PathBuf]) -> Result<(), String> {
    Err("only Linux has Landlock".into())
}
