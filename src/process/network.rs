//! Takes the network from a command. It keeps a loopback of its own, so that a test can reach its own server.

use std::io::{Error, Result};
use std::os::fd::AsRawFd;

use super::mounts::become_own_user;

/// Moves this process, which must have one thread. The user namespace keeps even root from moving back.
pub(super) fn leave() -> Result<()> {
    become_own_user(libc::CLONE_NEWNET)?;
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
    if status != 0 {
        return Err(Error::last_os_error());
    }
    Ok(())
}
