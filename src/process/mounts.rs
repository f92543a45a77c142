//! Gives a command temporary folders of its own, in a mount namespace.
//!
//! Each is an overlay: what the machine has there can be read, and writes go to a layer that no other task sees.
//! Landlock can only allow the whole of it, so what must stay as it is gets a read-only mount on top. The worktree
//! becomes a mount too, so that no tool can hard-link a file of a shared store into it.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io::Result;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::sandbox::{Temporary, system_folders};
use super::syscalls::{checked, unshare};

/// An empty file among the layers.
pub(super) const BLANK: &str = "blank";

/// A file or folder that can still be reached once a mount covers its path.
pub(super) struct Held {
    pub path: PathBuf,
    handle: OwnedFd,
}

struct Overlay {
    folder: PathBuf,
    upper: Held,
    work: Held,
    read_only: Vec<Held>,
}

/// Moves this process, which must have one thread, into the namespace. Gives the temporary folders to allow.
pub(super) fn enter(
    temporary: &Temporary,
    layers: &Path,
    writable: &[PathBuf],
    sockets: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    let cwd = std::env::current_dir()?;
    fs::create_dir_all(layers)?;
    let _ = fs::File::create_new(layers.join(BLANK));
    unshare(libc::CLONE_NEWNS)?;
    mount("", "/", "", libc::MS_REC | libc::MS_SLAVE, "")?;

    let mut overlays = Vec::new();
    for (number, folder) in system_folders().into_iter().enumerate() {
        let mut decided = writable.iter().chain(&temporary.kept);
        if !decided.any(|path| folder.starts_with(path)) {
            overlays.push(Overlay::new(folder, number, temporary, layers, sockets)?);
        }
    }
    let is_covered = |path: &Path| overlays.iter().any(|over| path.starts_with(&over.folder));
    let own = writable
        .iter()
        .filter(|path| **path == cwd || is_covered(path));
    let own = hold_outermost(own.cloned().collect());

    let mut allowed = Vec::new();
    for overlay in &overlays {
        if overlay.mount().is_ok() {
            for held in &overlay.read_only {
                held.bind_read_only()?;
            }
            allowed.push(overlay.folder.clone());
        } else if temporary.may_share(&overlay.folder) {
            allowed.push(overlay.folder.clone());
        }
    }
    for held in &own {
        held.bind()?;
    }
    std::env::set_current_dir(cwd)?;
    Ok(allowed)
}

impl Overlay {
    fn new(
        folder: PathBuf,
        number: usize,
        temporary: &Temporary,
        layers: &Path,
        sockets: &[PathBuf],
    ) -> Result<Self> {
        let upper = layers.join(number.to_string());
        fs::create_dir_all(&upper)?;
        fs::set_permissions(&upper, Permissions::from_mode(0o1777))?;
        // The kernel lets no two mounts share one.
        let work = tempfile::tempdir_in(layers)?.keep();

        let top = |path: &Path| Some(folder.join(path.strip_prefix(&folder).ok()?.iter().next()?));
        let kept = temporary.kept.iter().map(PathBuf::as_path).chain([layers]);
        let mut read_only: Vec<_> = kept.filter_map(top).collect();
        // An overlay hides the mounts below it, and shows a socket that nothing listens on.
        read_only.extend(mount_points_below(&folder));
        read_only.extend(sockets_below(&folder, &upper));
        read_only.extend(sockets.iter().filter(|it| it.starts_with(&folder)).cloned());

        Ok(Self {
            upper: Held::new(upper)?,
            work: Held::new(work)?,
            read_only: hold_outermost(read_only),
            folder,
        })
    }

    fn mount(&self) -> Result<()> {
        // Unless it is volatile, its end waits for the whole disk to be written.
        let options = format!(
            "lowerdir={},upperdir={},workdir={},userxattr,index=off,volatile",
            self.folder.display(),
            self.upper.name(),
            self.work.name()
        );
        mount("fanout", &self.folder, "overlay", 0, &options)
    }
}

impl Held {
    pub fn new(path: PathBuf) -> Result<Self> {
        let handle = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { path, handle })
    }

    pub fn name(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    /// Puts it back at its own path. `false` if that has gone meanwhile.
    pub fn bind(&self) -> Result<bool> {
        let flags = libc::MS_BIND | libc::MS_REC;
        match mount(&self.name(), &self.path, "", flags, "") {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            mounted => mounted.map(|()| true),
        }
    }

    fn bind_read_only(&self) -> Result<()> {
        if self.bind()? {
            make_read_only(&self.path)?;
        }
        Ok(())
    }
}

/// The mount at `path`, and those below it.
pub(super) fn make_read_only(path: &Path) -> Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path and the attributes outlive the call, which is told the attributes' size.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    checked(status == 0)
}

/// Those that exist and lie below no other.
fn hold_outermost(mut paths: Vec<PathBuf>) -> Vec<Held> {
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths.into_iter().flat_map(Held::new).collect()
}

fn mount_points_below(folder: &Path) -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let points = table.lines().filter_map(|line| line.split(' ').nth(1));
    points
        .map(|point| PathBuf::from(point.replace("\\040", " ")))
        .filter(|point| point.starts_with(folder) && point != folder)
        .collect()
}

/// Those that are in use, and that the layer `upper` has not replaced. A command may remove one that was left behind.
fn sockets_below(folder: &Path, upper: &Path) -> Vec<PathBuf> {
    let mut sockets = live_sockets();
    sockets.retain(|path| {
        let below = path.strip_prefix(folder);
        below.is_ok_and(|below| upper.join(below).symlink_metadata().is_err())
    });
    sockets
}

/// The Unix sockets that are in use in this network, by their real paths.
pub(super) fn live_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table
        .lines()
        .filter_map(|it| Some(&it[it.find(" /")? + 1..]));
    let names: BTreeSet<_> = names.collect();
    let paths = names.into_iter().flat_map(fs::canonicalize);
    paths
        .filter(|path| path.metadata().is_ok_and(|it| it.file_type().is_socket()))
        .collect()
}

pub(super) fn mount(
    source: &str,
    target: impl AsRef<Path>,
    kind: &str,
    flags: libc::c_ulong,
    options: &str,
) -> Result<()> {
    let source = CString::new(source)?;
    let target = CString::new(target.as_ref().as_os_str().as_bytes())?;
    let kind = CString::new(kind)?;
    let options = CString::new(options)?;
    // SAFETY: each pointer is to a string that ends in NUL and outlives the call.
    let status = unsafe {
        libc::mount(
            source.as_ptr(),
            target.as_ptr(),
            kind.as_ptr(),
            flags,
            options.as_ptr().cast(),
        )
    };
    checked(status == 0)
}
