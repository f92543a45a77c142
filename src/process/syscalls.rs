//! The Linux calls that the mount and the network namespaces share.

use std::fs;
use std::io::{Error, Result};

/// Enters new namespaces of these kinds. Whoever may not make them does so in a user namespace. That comes second, as
/// root would lose its rights over other users' files there.
pub(super) fn unshare(flags: libc::c_int) -> Result<()> {
    unshare_exactly(flags).or_else(|_| become_own_user(flags))
}

/// Enters a user namespace in which the ids stay what they are, and with it the namespaces of `flags`.
pub(super) fn become_own_user(flags: libc::c_int) -> Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    unshare_exactly(libc::CLONE_NEWUSER | flags)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn unshare_exactly(flags: libc::c_int) -> Result<()> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::unshare(flags) } == 0)
}

/// The error is that of the call which was made last.
pub(super) fn checked(has_worked: bool) -> Result<()> {
    if has_worked {
        Ok(())
    } else {
        Err(Error::last_os_error())
    }
}
