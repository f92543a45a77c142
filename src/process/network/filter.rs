//! The seccomp filter that stands in for a network namespace. It stops each call that makes a socket or names an
//! address, until `watcher.rs` has answered for it.

use std::io::{Error, Result};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};

use libc::sock_filter;

use crate::process::descriptors;
use crate::process::lifeline::LIFELINE;
use crate::process::syscalls::checked;

/// As the kernel's audit headers number them. Each is little-endian and has no `socketcall`.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(target_arch = "aarch64") {
    Some(0xc000_00b7)
} else if cfg!(target_arch = "riscv64") {
    Some(0xc000_00f3)
} else {
    None
};
/// Calls from this number on are those of x32.
const FOREIGN_CALLS: u32 = 0x4000_0000;

// Offsets in `seccomp_data`.
const CALL: u32 = 0;
const CALLERS_ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const FIFTH_ARGUMENT: u32 = FIRST_ARGUMENT + 4 * 8;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// Filters this thread and the processes it starts, and sends the filter's other end down the supervisor's lifeline.
pub(in crate::process) fn install() -> Result<()> {
    let architecture = ARCHITECTURE.ok_or_else(|| Error::other("no filter for this processor"))?;
    let mut steps = program(architecture);
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };

    // The sending is such a call too, so it is left to a thread that began before the filter.
    let (give, take) = std::sync::mpsc::channel::<OwnedFd>();
    let sender = std::thread::Builder::new().spawn(move || {
        // SAFETY: the lifeline stays open until the program is started.
        let lifeline = unsafe { BorrowedFd::borrow_raw(LIFELINE) };
        descriptors::send(lifeline, take.recv().map_err(Error::other)?)
    })?;
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program outlives the call, which gives a new descriptor.
    let listener = unsafe {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
        checked(listener >= 0)?;
        OwnedFd::from_raw_fd(listener as i32)
    };
    give.send(listener).map_err(Error::other)?;
    sender.join().map_err(|_| Error::other("a thread failed"))?
}

fn program(architecture: u32) -> Vec<sock_filter> {
    let step = |code: u32, jt: usize, jf: usize, k| sock_filter {
        code: code as u16,
        jt: jt as u8,
        jf: jf as u8,
        k,
    };
    let load = |offset| {
        vec![step(
            libc::BPF_LD | libc::BPF_W | libc::BPF_ABS,
            0,
            0,
            offset,
        )]
    };
    let give = |verdict| vec![step(libc::BPF_RET, 0, 0, verdict)];
    let when = |test: u32, value: u32, then: Vec<sock_filter>| {
        [vec![step(libc::BPF_JMP | test, 0, then.len(), value)], then].concat()
    };
    let if_equal = |value: u32, then| when(libc::BPF_JEQ, value, then);
    let if_not_zero = |then| when(libc::BPF_JGT, 0, then);

    let socket = [
        load(FIRST_ARGUMENT),
        if_equal(libc::AF_UNIX as u32, give(ALLOW)),
        if_equal(libc::AF_NETLINK as u32, give(ALLOW)),
        give(ASK),
    ];
    let send_to = [
        load(FIFTH_ARGUMENT),
        if_not_zero(give(ASK)),
        load(FIFTH_ARGUMENT + 4),
        if_not_zero(give(ASK)),
        give(ALLOW),
    ];
    let native = [
        load(CALL),
        when(libc::BPF_JGE, FOREIGN_CALLS, give(ABSENT)),
        // It connects with no call that a filter sees. Runtimes do without it.
        if_equal(libc::SYS_io_uring_setup as u32, give(ABSENT)),
        if_equal(libc::SYS_socket as u32, socket.concat()),
        if_equal(libc::SYS_sendto as u32, send_to.concat()),
        if_equal(libc::SYS_connect as u32, give(ASK)),
        if_equal(libc::SYS_bind as u32, give(ASK)),
        if_equal(libc::SYS_sendmsg as u32, give(ASK)),
        if_equal(libc::SYS_sendmmsg as u32, give(ASK)),
        give(ALLOW),
    ];
    [
        load(CALLERS_ARCHITECTURE),
        if_equal(architecture, native.concat()),
        give(ABSENT),
    ]
    .concat()
}
