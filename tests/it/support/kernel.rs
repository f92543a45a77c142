//! What this kernel offers, asked directly so that a fault in fanout's own detection skips nothing; and how to run a
//! program as if it offered less.

use std::process::Command;

use super::project::{FANOUT, Project, Running};

/// 0 where there is no Landlock.
pub fn landlock_abi() -> i64 {
    #[cfg(target_os = "linux")]
    // SAFETY: with these arguments the call only reports the version.
    return unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) }
        .max(0);
    #[cfg(not(target_os = "linux"))]
    0
}

pub fn has_namespaces() -> bool {
    let tried = Command::new("unshare").args(["-rnm", "true"]).output();
    tried.is_ok_and(|tried| tried.status.success())
}

/// As in a container, whose filter refuses `unshare`.
pub fn without_namespaces(project: &Project, args: &[&str]) -> Running {
    Running::start(lacking_namespaces(project.command(FANOUT, args)))
}

pub fn lacking_namespaces(command: Command) -> Command {
    #[cfg(target_os = "linux")]
    return refusing(libc::SYS_unshare, command);
    #[cfg(not(target_os = "linux"))]
    command
}

/// The system call fails for the command and all its descendants.
#[cfg(target_os = "linux")]
pub fn refusing(call: libc::c_long, mut command: Command) -> Command {
    use std::os::unix::process::CommandExt;

    let step = |code: u32, jf, k: u32| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure neither allocates nor locks, and the filter outlives the call.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog {
                len: filter.len() as u16,
                filter: filter.as_mut_ptr(),
            };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            Ok(())
        })
    };
    command
}
