//! Confines a command's writes with Landlock. Reads stay open, and so does the network unless a policy says otherwise.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::{Command, Env};

/// What a command may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum SandboxPolicy {
    Unconfined,
    /// It may write only these paths, and with `temporary` the system's temporary folders.
    Confined {
        writable: Vec<PathBuf>,
        temporary: Option<Temporary>,
        /// It has only a loopback of its own. Where that can't be done, it is not started.
        is_offline: bool,
    },
}

/// How a command may write to `/tmp` and `/var/tmp`, whatever its `TMPDIR` says.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Temporary {
    /// Takes those writes, where the kernel allows a mount namespace. Otherwise the folders are the machine's own.
    pub layers: Option<PathBuf>,
    /// What must not become writable by lying there.
    pub kept: Vec<PathBuf>,
}

impl Temporary {
    /// Whether the machine's own folder may be allowed. Landlock can't leave out a part of it.
    pub fn may_share(&self, folder: &Path) -> bool {
        let overlaps = |path: &PathBuf| path.starts_with(folder) || folder.starts_with(path);
        !self.kept.iter().any(overlaps)
    }
}

/// The temporary folders that programs use without asking.
pub fn system_folders() -> Vec<PathBuf> {
    let folders = ["/tmp", "/var/tmp"].into_iter();
    let mut folders: Vec<_> = folders.flat_map(std::fs::canonicalize).collect();
    folders.dedup();
    folders
}

impl SandboxPolicy {
    pub fn is_confined(&self) -> bool {
        matches!(self, Self::Confined { .. })
    }

    /// `None` if every path is.
    pub fn writable(&self) -> Option<&[PathBuf]> {
        match self {
            Self::Unconfined => None,
            Self::Confined { writable, .. } => Some(writable),
        }
    }

    fn is_offline(&self) -> bool {
        matches!(
            self,
            Self::Confined {
                is_offline: true,
                ..
            }
        )
    }

    /// Whether its commands get a mount namespace.
    pub async fn has_mounts(&self) -> bool {
        let is_asked = self.temporary().is_some_and(|it| it.layers.is_some());
        is_asked && can_mount().await
    }

    pub async fn may_write_tmp(&self) -> bool {
        let Some(temporary) = self.temporary() else {
            return !self.is_confined();
        };
        let may_share = |folder: &PathBuf| temporary.may_share(folder);
        system_folders().iter().all(may_share) || self.has_mounts().await
    }

    fn temporary(&self) -> Option<&Temporary> {
        match self {
            Self::Unconfined => None,
            Self::Confined { temporary, .. } => temporary.as_ref(),
        }
    }

    /// The supervisor's options that stand for it.
    pub fn options(&self) -> Vec<OsString> {
        let mut options = Vec::new();
        for path in self.writable().unwrap_or_default() {
            options.extend(["--write".into(), path.into()]);
        }
        if let Some(Temporary { layers, kept }) = self.temporary() {
            options.extend(["--layers".into(), layers.clone().unwrap_or_default().into()]);
            for path in kept {
                options.extend(["--keep".into(), path.into()]);
            }
        }
        if self.is_offline() {
            options.extend(["--network".into(), "none".into()]);
        }
        options
    }

    /// Takes in one of those.
    pub(super) fn read_option(&mut self, option: &OsStr, path: PathBuf) {
        if !self.is_confined() {
            *self = Self::Confined {
                writable: Vec::new(),
                temporary: None,
                is_offline: false,
            };
        }
        let Self::Confined {
            writable,
            temporary,
            is_offline,
        } = self
        else {
            return;
        };
        if option == "--write" {
            writable.push(path);
        } else if option == "--network" {
            *is_offline = true;
        } else if option == "--keep" {
            temporary.get_or_insert_default().kept.push(path);
        } else {
            let is_private = !path.as_os_str().is_empty();
            temporary.get_or_insert_default().layers = is_private.then_some(path);
        }
    }
}

/// Whether this machine lets a command have a `/tmp` of its own. It is tried once, since no version or setting tells.
pub async fn can_mount() -> bool {
    static ANSWER: OnceCell<bool> = OnceCell::const_new();
    let try_it = async || {
        let folder = tempfile::tempdir_in("/tmp").ok()?.keep();
        let policy = SandboxPolicy::Confined {
            writable: Vec::new(),
            temporary: Some(Temporary {
                layers: Some(folder.clone()),
                kept: Vec::new(),
            }),
            is_offline: false,
        };
        // Only a read-only mount changes the answer to this. Landlock does not.
        let command = Command::new("/bin/sh", Path::new("/"), Env::default())
            .args(["-c", "test ! -w \"$0\""])
            .args([&folder])
            .confine(policy);
        let finished = command.run(&CancellationToken::new(), |_| {}).await;
        remove_layers(&folder);
        Some(finished.ok()?.ok())
    };
    *ANSWER
        .get_or_init(async || try_it().await.unwrap_or(false))
        .await
}

/// Whether this machine lets a command have a network of its own. It is tried once.
pub async fn can_go_offline() -> bool {
    static ANSWER: OnceCell<bool> = OnceCell::const_new();
    let try_it = async || {
        let policy = SandboxPolicy::Confined {
            writable: Vec::new(),
            temporary: None,
            is_offline: true,
        };
        let command = Command::new("/bin/sh", Path::new("/"), Env::default());
        let command = command.args(["-c", ":"]).confine(policy);
        let finished = command.run(&CancellationToken::new(), |_| {}).await;
        finished.is_ok_and(|finished| finished.ok())
    };
    *ANSWER.get_or_init(try_it).await
}

/// The kernel leaves folders there that nobody may enter.
fn remove_layers(folder: &Path) {
    let _ = std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700));
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if std::fs::remove_file(entry.path()).is_err() {
            remove_layers(&entry.path());
        }
    }
    let _ = std::fs::remove_dir(folder);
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

/// In a user namespace root's files seem to be nobody's, and ssh refuses to include one.
const OWNER_HINT: &str = "ssh does not trust the system's files while /tmp is private. Set `sandbox.private_tmp = false` \
                          in the user config.";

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
    if output.contains("bad owner or permissions on /etc/") {
        return Some(OWNER_HINT);
    }
    let signs = [
        "permission denied",
        "eacces",
        "operation not permitted",
        "read-only file system",
    ];
    let is_denied = signs.iter().any(|sign| output.contains(sign));
    is_denied.then_some(DENIAL_HINT)
}

/// Starts what `command` makes, under this policy. The caller must have one thread, and may be confined afterwards.
pub(super) fn spawn(
    policy: &SandboxPolicy,
    command: impl Fn() -> std::process::Command,
) -> std::io::Result<std::process::Child> {
    let Some(writable) = policy.writable() else {
        return command().spawn();
    };
    let mut writable = writable.to_vec();
    // No other system confines a command at all.
    #[cfg(target_os = "linux")]
    if policy.is_offline() {
        super::network::leave()?;
    }
    if let Some(temporary) = policy.temporary() {
        #[cfg(target_os = "linux")]
        if let Some(child) = spawn_with_mounts(command(), temporary.clone(), writable.clone()) {
            return Ok(child);
        }
        let folders = system_folders().into_iter();
        writable.extend(folders.filter(|folder| temporary.may_share(folder)));
    }
    confine(&writable).map_err(std::io::Error::other)?;
    command().spawn()
}

/// The child tries it, as no process can leave a namespace in which the kernel then refuses to mount.
#[cfg(target_os = "linux")]
fn spawn_with_mounts(
    mut command: std::process::Command,
    temporary: Temporary,
    mut writable: Vec<PathBuf>,
) -> Option<std::process::Child> {
    let layers = temporary.layers.clone()?;
    let enter = move || {
        let folders = super::mounts::enter(&temporary, &layers, &writable)?;
        writable.extend(folders);
        confine(&writable).map_err(std::io::Error::other)
    };
    // SAFETY: the parent has one thread, so no lock is held in the child.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, enter) };
    command.spawn().ok()
}

/// Confines this thread and the processes it starts.
#[cfg(target_os = "linux")]
fn confine(writable: &[PathBuf]) -> Result<(), String> {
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
fn confine(_: &[PathBuf]) -> Result<(), String> {
    Err("only Linux has Landlock".into())
}
