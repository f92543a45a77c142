//! How a supervisor comes by its lifeline, the command's input and the shared lock.
//!
//! A program can be given more than its three streams only after a fork, which copies the engine's page tables. So on
//! Linux the lifeline is the supervisor's standard input at first, and the other two come through it.

use std::os::fd::RawFd;

pub(super) use platform::{give, options, take};

pub(super) const LIFELINE: RawFd = 3;
/// The option that names the lock's descriptor.
pub(super) const HOLD: &str = "--hold";

#[cfg(target_os = "linux")]
mod platform {
    use std::ffi::OsString;
    use std::io::{Error, Result};
    use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use super::LIFELINE;
    use crate::process::descriptors;
    use crate::process::shared_lock::shared_lock;
    use crate::process::syscalls::checked;

    pub fn options() -> Vec<OsString> {
        Vec::new()
    }

    /// Gives fanout's end.
    pub fn give(supervisor: &mut tokio::process::Command, input: OwnedFd) -> Result<UnixStream> {
        let (near_end, far_end) = UnixStream::pair()?;
        descriptors::send(&near_end, &input)?;
        descriptors::send(&near_end, shared_lock().map_or(input.as_fd(), AsFd::as_fd))?;
        supervisor.stdin(OwnedFd::from(far_end));
        Ok(near_end)
    }

    /// A supervisor's first step. The lock stays open until it exits.
    pub fn take() -> Result<UnixStream> {
        let stdin = std::io::stdin().as_raw_fd();
        // SAFETY: nothing in this process owns that descriptor yet.
        let lifeline = unsafe {
            checked(libc::dup3(stdin, LIFELINE, libc::O_CLOEXEC) >= 0)?;
            UnixStream::from_raw_fd(LIFELINE)
        };
        let receive = || descriptors::receive(&lifeline).ok_or_else(|| Error::other("no input"));
        let input = receive()?;
        // SAFETY: it only replaces standard input, which nothing has read from.
        checked(unsafe { libc::dup2(input.as_raw_fd(), stdin) } >= 0)?;
        std::mem::forget(receive()?);
        Ok(lifeline)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::ffi::OsString;
    use std::io::{Error, Result};
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use rustix::io::FdFlags;

    use super::{HOLD, LIFELINE};
    use crate::process::shared_lock::shared_lock;

    pub fn options() -> Vec<OsString> {
        match shared_lock() {
            Some(lock) => vec![HOLD.into(), lock.as_raw_fd().to_string().into()],
            None => Vec::new(),
        }
    }

    /// Gives fanout's end.
    pub fn give(supervisor: &mut tokio::process::Command, input: OwnedFd) -> Result<UnixStream> {
        let (near_end, far_end) = UnixStream::pair()?;
        let lock = shared_lock().map(AsRawFd::as_raw_fd);
        // SAFETY: only async-signal-safe calls run between fork and exec.
        unsafe {
            supervisor.stdin(input).pre_exec(move || {
                if libc::dup2(far_end.as_raw_fd(), LIFELINE) < 0
                    || libc::fcntl(LIFELINE, libc::F_SETFD, 0) < 0
                {
                    return Err(Error::last_os_error());
                }
                if let Some(lock) = lock {
                    libc::fcntl(lock, libc::F_SETFD, 0);
                }
                Ok(())
            })
        };
        Ok(near_end)
    }

    /// A supervisor's first step.
    pub fn take() -> Result<UnixStream> {
        // SAFETY: `give` puts the socket on this descriptor, and nothing else in this process owns it.
        let lifeline = unsafe { UnixStream::from_raw_fd(LIFELINE) };
        rustix::io::fcntl_setfd(&lifeline, FdFlags::CLOEXEC)?;
        Ok(lifeline)
    }
}
