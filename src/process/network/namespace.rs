//! Takes the network from commands. They keep a loopback of their own, so that a test can reach its own server.
//!
//! A socket stays in the network where it was made. So fanout listens inside a namespace without entering it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Error, Result};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::process::descriptors;
use crate::process::own_program;
use crate::process::syscalls::{become_own_user, checked, unshare};

/// The first argument that has the binary make a namespace, which a process with threads can't. Addresses follow.
pub const ARGUMENT: &str = "__network";

pub(super) struct Namespace {
    handle: OwnedFd,
    pub addresses: Vec<SocketAddr>,
}

impl Namespace {
    /// Gives a listener for each of these addresses that the namespace has.
    pub fn make(addresses: Vec<SocketAddr>) -> Result<(Self, Vec<TcpListener>)> {
        let (near_end, far_end) = UnixStream::pair()?;
        let mut maker = Command::new(own_program())
            .arg(ARGUMENT)
            .args(addresses.iter().map(SocketAddr::to_string))
            .env_clear()
            .stdin(OwnedFd::from(far_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut files: Vec<_> = std::iter::from_fn(|| descriptors::receive(&near_end)).collect();
        maker.wait()?;

        let handle = files.pop().filter(|_| !files.is_empty());
        let handle = handle.ok_or_else(|| Error::other("the kernel gives no network namespace"))?;
        let listeners = files.into_iter().map(TcpListener::from).collect();
        Ok((Self { handle, addresses }, listeners))
    }

    /// By which a supervisor finds it.
    pub fn path(&self) -> PathBuf {
        format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            self.handle.as_raw_fd()
        )
        .into()
    }
}

/// Sends the listeners, and then the namespace, to its standard input.
pub fn main(addresses: impl Iterator<Item = OsString>) -> ! {
    let make = || {
        unshare(libc::CLONE_NEWNET)?;
        raise_loopback()?;
        let handle = File::open("/proc/self/ns/net")?;
        for address in addresses {
            if let Ok(listener) = TcpListener::bind(&*address.to_string_lossy()) {
                descriptors::send(std::io::stdin(), listener)?;
            }
        }
        descriptors::send(std::io::stdin(), handle)
    };
    let has_failed = make().is_err();
    // A process that fanout started meanwhile may hold this end too.
    let _ = rustix::net::shutdown(std::io::stdin(), rustix::net::Shutdown::Both);
    std::process::exit(has_failed.into())
}

/// Moves this process, which must have one thread, into a namespace that `make` gave.
pub(in crate::process) fn join(path: &Path) -> Result<()> {
    // SAFETY: the call takes no pointer.
    let enter = |it: &File, kind| checked(unsafe { libc::setns(it.as_raw_fd(), kind) } == 0);
    let network = File::open(path)?;
    if enter(&network, libc::CLONE_NEWNET).is_ok() {
        return Ok(());
    }
    // SAFETY: the call takes no pointer, and gives a new descriptor.
    let owner = unsafe {
        let owner = libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS);
        checked(owner >= 0)?;
        File::from_raw_fd(owner)
    };
    enter(&owner, libc::CLONE_NEWUSER)?;
    enter(&network, libc::CLONE_NEWNET)
}

/// Moves this process, which must have one thread, into a new one. The user namespace keeps even root from moving back.
pub(in crate::process) fn leave() -> Result<()> {
    become_own_user(libc::CLONE_NEWNET)?;
    raise_loopback()
}

fn raise_loopback() -> Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeros are a valid `ifreq`, and the call reads only the one that it is given.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[0] = b'l' as _;
        request.ifr_name[1] = b'o' as _;
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    };
    checked(status == 0)
}
