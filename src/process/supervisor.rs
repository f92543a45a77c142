//! The small process between fanout and each command, which ends the command's whole family.
//!
//! It holds one end of a socket whose other end fanout keeps. When that closes, because the command was cancelled or
//! fanout died, or when the command exits, every descendant is ended. On Linux it is a subreaper, so daemons and new
//! process groups are still its descendants. It signals no other process.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{SandboxPolicy, family, lifeline, sandbox};

/// The first argument that makes the binary a supervisor: `[--hold FD] [OPTION PATH]... -- PROGRAM [ARG]...` follows,
/// with the options of a `SandboxPolicy`.
pub const ARGUMENT: &str = "__supervise";
pub(super) const FREEZE: u8 = b'S';
pub(super) const THAW: u8 = b'C';

/// How long a command has to end by itself after SIGTERM, as git needs to remove its locks.
pub(super) const GRACE: Duration = Duration::from_millis(500);

pub fn main(mut args: impl Iterator<Item = OsString>) -> ! {
    let mut policy = SandboxPolicy::Unconfined;
    while let Some(option) = args.next()
        && option != "--"
        && let Some(value) = args.next()
    {
        if option != lifeline::HOLD {
            policy.read_option(&option, PathBuf::from(value));
        } else if let Some(held) = value.to_str().and_then(|number| number.parse().ok()) {
            // SAFETY: the call changes only a flag of the descriptor.
            unsafe { libc::fcntl(held, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    let program = args.next().unwrap_or_default();

    let lifeline = lifeline::take().unwrap_or_else(|error| give_up(&program, &error));
    #[cfg(target_os = "linux")]
    let _ = process::set_child_subreaper(Some(process::getpid()));

    let args: Vec<_> = args.collect();
    let command = || {
        let mut command = std::process::Command::new(&program);
        command.args(&args).process_group(0);
        command
    };
    let child = match sandbox::spawn(&policy, command) {
        Ok(child) => Pid::from_child(&child),
        Err(error) => give_up(&program, &error),
    };

    std::thread::spawn(move || watch(lifeline, child));
    let status = loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => break status,
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => std::process::exit(127),
        }
    };
    sweep(child);

    let signalled = status.terminating_signal().map(|signal| 128 + signal);
    std::process::exit(status.exit_status().or(signalled).unwrap_or(1))
}

fn give_up(program: &OsStr, error: &std::io::Error) -> ! {
    eprintln!("fanout: could not start {}: {error}", program.display());
    std::process::exit(127)
}

fn watch(mut lifeline: UnixStream, child: Pid) {
    let mut order = [0];
    while lifeline.read_exact(&mut order).is_ok() {
        if order == [FREEZE] {
            signal_all(child, Signal::STOP);
        } else {
            signal_all(child, Signal::CONT);
        }
    }

    signal_all(child, Signal::TERM);
    signal_all(child, Signal::CONT);
    std::thread::sleep(GRACE);
    signal_all(child, Signal::KILL);
}

fn signal_all(child: Pid, signal: Signal) {
    let family = family::descendants(process::getpid().as_raw_pid());
    // The group reaches those that a fork hid from the listing, and orphans where there are no subreapers.
    let _ = process::kill_process_group(child, signal);
    for pid in family.into_iter().filter_map(Pid::from_raw) {
        let _ = process::kill_process(pid, signal);
    }
}

/// Ends what the command left behind, and returns once no child remains.
fn sweep(child: Pid) {
    let started = Instant::now();
    let mut warned = false;
    #[cfg(not(target_os = "linux"))]
    let _ = process::kill_process_group(child, Signal::KILL);
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => continue,
            Err(_) => return,
            // A process that can't be killed, such as one that became root, must not hold up the task for ever.
            Ok(None) if started.elapsed() > GRACE * 10 => return,
            Ok(None) if started.elapsed() > GRACE / 2 => signal_all(child, Signal::KILL),
            Ok(None) if !warned => {
                warned = true;
                signal_all(child, Signal::TERM);
            }
            Ok(None) => {}
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
