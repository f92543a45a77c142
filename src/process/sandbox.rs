//! What a command may do, as data. `linux.rs` and `seatbelt.rs` enforce it.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub use super::denial_hints::{NOTE, denial_hint};
#[cfg(not(target_os = "linux"))]
use super::seatbelt;
use super::{Command, Env, Guards, Network};

/// What a command may do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SandboxPolicy {
    Unconfined,
    /// It may write only these paths, and with `temporary` the system's temporary folders.
    Confined {
        writable: Vec<PathBuf>,
        temporary: Option<Temporary>,
        guards: Guards,
    },
}

/// How a command may write to `/tmp` and `/var/tmp`, whatever its `TMPDIR` says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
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

    /// `None` if it is unconfined.
    pub fn guards(&self) -> Option<&Guards> {
        match self {
            Self::Unconfined => None,
            Self::Confined { guards, .. } => Some(guards),
        }
    }

    /// An unconfined one stays as it is.
    pub fn change_guards(&mut self, change: impl FnOnce(&mut Guards)) {
        if let Self::Confined { guards, .. } = self {
            change(guards);
        }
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
        options.extend(self.guards().into_iter().flat_map(Guards::options));
        options
    }

    /// Takes in one of those.
    pub(super) fn read_option(&mut self, option: &OsStr, path: PathBuf) {
        if !self.is_confined() {
            *self = Self::Confined {
                writable: Vec::new(),
                temporary: None,
                guards: Guards::default(),
            };
        }
        let Self::Confined {
            writable,
            temporary,
            guards,
        } = self
        else {
            return;
        };
        if option == "--write" {
            writable.push(path);
        } else if option == "--keep" {
            temporary.get_or_insert_default().kept.push(path);
        } else if option == "--layers" {
            let is_private = !path.as_os_str().is_empty();
            temporary.get_or_insert_default().layers = is_private.then_some(path);
        } else {
            guards.read_option(&option.to_string_lossy(), path);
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
            guards: Guards::default(),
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
    let answer = ANSWER.get_or_init(async || try_it().await.unwrap_or(false));
    cfg!(target_os = "linux") && *answer.await
}

/// Whether this machine lets a command have a network of its own. It is tried once.
pub async fn can_go_offline() -> bool {
    static ANSWER: OnceCell<bool> = OnceCell::const_new();
    let try_it = async || {
        let mut guards = Guards::default();
        guards.network = Network::Offline;
        let policy = SandboxPolicy::Confined {
            writable: Vec::new(),
            temporary: None,
            guards,
        };
        let command = Command::new("/bin/sh", Path::new("/"), Env::default());
        let command = command.args(["-c", ":"]).confine(policy);
        let finished = command.run(&CancellationToken::new(), |_| {}).await;
        finished.is_ok_and(|finished| finished.ok())
    };
    cfg!(target_os = "linux") && *ANSWER.get_or_init(try_it).await
}

/// The kernel leaves folders there that nobody may enter.
pub(super) fn remove_layers(folder: &Path) {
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
    seatbelt::unavailable()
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

/// Starts what `command` makes, under this policy. The caller must have one thread.
pub(super) fn spawn(
    policy: &SandboxPolicy,
    command: impl Fn() -> std::process::Command,
) -> std::io::Result<std::process::Child> {
    let SandboxPolicy::Confined {
        writable,
        temporary,
        guards,
    } = policy
    else {
        return command().spawn();
    };
    #[cfg(target_os = "linux")]
    return super::linux::spawn(writable, temporary.as_ref(), guards, command);
    #[cfg(not(target_os = "linux"))]
    seatbelt::wrap(writable, temporary.as_ref(), guards, &command()).spawn()
}
