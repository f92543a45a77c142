//! Answers for the calls that `filter.rs` stops.
//!
//! It makes each of a command's internet sockets itself, tied to loopback, so no TCP connection can leave the machine.
//! It thereby knows which servers are the command's own, and lets it name no other address. That much holds for a
//! program that does not change the address between the answer and the call, which the kernel has no way to prevent.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Error, Result};
use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use libc::seccomp_notif as Call;

use super::{Denial, Rules, Target, lock};
use crate::process::descriptors;
use crate::process::syscalls::checked;
use crate::text;

/// How long a port counts as a command's own before the kernel's tables, which are slow to read, are read again.
const TRUSTED_FOR: Duration = Duration::from_millis(250);
const MOST_MESSAGES: u64 = 1024;
const DNS_PORT: u16 = 53;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Protocol {
    Tcp,
    Udp,
}

/// Those of all the commands of one gateway.
#[derive(Default)]
pub(super) struct OwnSockets {
    by_inode: HashMap<u64, Protocol>,
    ports: HashMap<(Protocol, u16), Instant>,
    /// An abstract name begins with a zero byte.
    unix: HashSet<PathBuf>,
}

enum Address {
    Internet(SocketAddr),
    /// With no link in it.
    Path(PathBuf),
    Abstract(PathBuf),
    Other,
}

pub(super) struct Watcher {
    pub rules: Arc<Rules>,
    pub proxy_port: u16,
    pub open_sockets: Vec<PathBuf>,
    pub own: Arc<Mutex<OwnSockets>>,
}

impl Watcher {
    /// Its thread ends with the command. A supervisor that tries twice to start one sends two filters.
    pub fn start(self, lifeline: UnixStream) -> Result<()> {
        let watch = move || {
            while let Some(filter) = descriptors::receive(&lifeline) {
                while wait_for_call(&filter) {
                    self.answer_call(&filter);
                }
            }
        };
        std::thread::Builder::new()
            .name("watcher".into())
            .spawn(watch)?;
        Ok(())
    }

    fn answer_call(&self, filter: &OwnedFd) {
        // SAFETY: all zeros are a valid notification, and the kernel wants them.
        let mut call: Call = unsafe { std::mem::zeroed() };
        if control(filter, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).is_err() {
            return;
        }
        let verdict = if libc::c_long::from(call.data.nr) == libc::SYS_socket {
            match self.give_socket(filter, &call) {
                Ok(()) => return,
                failed => failed,
            }
        } else {
            self.judge(&call)
        };
        let error = verdict
            .err()
            .map(|it| it.raw_os_error().unwrap_or(libc::EACCES));
        let mut answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: -error.unwrap_or(0),
            flags: match error {
                None => libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
                Some(_) => 0,
            },
        };
        let _ = control(filter, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer);
    }

    fn give_socket(&self, filter: &OwnedFd, call: &Call) -> Result<()> {
        let [family, kind, number, ..] = call.data.args.map(|it| it as i32);
        if family != libc::AF_INET && family != libc::AF_INET6 {
            return refuse(libc::EAFNOSUPPORT);
        }
        let protocol = match (kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK), number) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Protocol::Tcp,
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Protocol::Udp,
            _ => return refuse(libc::EPROTONOSUPPORT),
        };
        // SAFETY: the first call gives a new descriptor, and the second is told the name's length.
        let socket = unsafe {
            let made = libc::socket(family, kind | libc::SOCK_CLOEXEC, number);
            checked(made >= 0)?;
            let socket = File::from_raw_fd(made);
            // To undo this takes a capability that the command lacks.
            let device = c"lo".as_ptr().cast();
            checked(
                libc::setsockopt(made, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, device, 2) == 0,
            )?;
            socket
        };
        lock(&self.own)
            .by_inode
            .insert(socket.metadata()?.ino(), protocol);

        let mut gift = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: socket.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (kind & libc::SOCK_CLOEXEC) as u32,
        };
        control(filter, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift)
    }

    fn judge(&self, call: &Call) -> Result<()> {
        let is_bind = libc::c_long::from(call.data.nr) == libc::SYS_bind;
        for address in named_by(call)? {
            match address {
                Address::Path(path) | Address::Abstract(path) if is_bind => {
                    if !path.exists() {
                        lock(&self.own).unix.insert(path);
                    }
                }
                Address::Internet(address) if !is_bind => self.judge_internet(call, address)?,
                // The kernel will say that it is not there.
                Address::Path(path) if !path.exists() => {}
                Address::Path(path) | Address::Abstract(path) => self.judge_unix(&path)?,
                Address::Internet(_) | Address::Other => {}
            }
        }
        Ok(())
    }

    fn judge_unix(&self, path: &Path) -> Result<()> {
        let is_open = self.open_sockets.iter().any(|it| path.starts_with(it));
        if is_open || lock(&self.own).unix.contains(path) {
            return Ok(());
        }
        // The C library tries these by itself, and does without them.
        if path.is_absolute() && !path.starts_with("/run/nscd") && !path.starts_with("/run/systemd")
        {
            let path = text::visible(&path.to_string_lossy());
            self.rules
                .note(&Denial::Direct(format!("the socket {path}")));
        }
        refuse(libc::EACCES)
    }

    fn judge_internet(&self, call: &Call, address: SocketAddr) -> Result<()> {
        let target = Target::from(address);
        let socket = fs::metadata(format!(
            "/proc/{}/fd/{}",
            call.pid, call.data.args[0] as i32
        ))?;
        let known = lock(&self.own).by_inode.get(&socket.ino()).copied();
        let protocol = known.unwrap_or(Protocol::Tcp);
        // A resolver tries by itself, and with UDP a program finds its own address.
        let is_news = protocol == Protocol::Tcp && target.port != DNS_PORT;
        if target.local_addresses().is_empty() {
            if is_news {
                let what = format!("{address}, which did not go through $HTTPS_PROXY");
                self.rules.note(&Denial::Direct(what));
            }
            return refuse(libc::ENETUNREACH);
        }

        let is_allowed = target.port == self.proxy_port || self.rules.allows(&target);
        let port = (protocol, target.port);
        let seen = lock(&self.own).ports.get(&port).copied();
        if is_allowed && protocol == Protocol::Tcp
            || seen.is_some_and(|it| it.elapsed() < TRUSTED_FOR)
        {
            return Ok(());
        }
        let servers = servers_on(protocol, target.port);
        let mut own = lock(&self.own);
        if servers.iter().all(|inode| own.by_inode.contains_key(inode)) {
            // With no server, a firewall's rule may still lead the port to a container.
            if servers.is_empty() {
                return refuse(libc::ECONNREFUSED);
            }
            own.ports.insert(port, Instant::now());
            return Ok(());
        }
        drop(own);
        if is_news {
            self.rules.note(&Denial::Host(target));
        }
        refuse(libc::ECONNREFUSED)
    }
}

fn refuse(number: i32) -> Result<()> {
    Err(Error::from_raw_os_error(number))
}

/// `argument` must be what `request` takes.
fn control<T>(filter: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> Result<()> {
    // SAFETY: each caller passes the structure that its request reads or fills.
    checked(unsafe { libc::ioctl(filter.as_raw_fd(), request, std::ptr::from_mut(argument)) } >= 0)
}

/// False once no process has the filter.
fn wait_for_call(filter: &OwnedFd) -> bool {
    let mut entry = libc::pollfd {
        fd: filter.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the call is given one entry, which outlives it.
    while unsafe { libc::poll(&raw mut entry, 1, -1) } < 0 {
        if Error::last_os_error().kind() != std::io::ErrorKind::Interrupted {
            return false;
        }
    }
    entry.revents & libc::POLLHUP == 0
}

/// The addresses in the caller's memory.
fn named_by(call: &Call) -> Result<Vec<Address>> {
    let memory = File::open(format!("/proc/{}/mem", call.pid))?;
    let read = |at: u64, bytes: &mut [u8]| {
        let read = memory.read_exact_at(bytes, at);
        read.or_else(|_| refuse(libc::EFAULT))
    };
    let in_message = |at: u64| {
        let (mut start, mut length) = ([0; 8], [0; 4]);
        read(at, &mut start)?;
        read(
            at.wrapping_add(offset_of!(libc::msghdr, msg_namelen) as u64),
            &mut length,
        )?;
        Ok((
            u64::from_ne_bytes(start),
            u64::from(u32::from_ne_bytes(length)),
        ))
    };

    let [_, second, third, _, fifth, sixth] = call.data.args;
    let places = match libc::c_long::from(call.data.nr) {
        libc::SYS_sendto => vec![(fifth, sixth)],
        libc::SYS_sendmsg => vec![in_message(second)?],
        libc::SYS_sendmmsg => (0..u64::from(third as u32).min(MOST_MESSAGES))
            .map(|nth| in_message(second.wrapping_add(nth * size_of::<libc::mmsghdr>() as u64)))
            .collect::<Result<_>>()?,
        _ => vec![(second, third)],
    };
    let mut addresses = Vec::new();
    for (start, length) in places.into_iter().filter(|(start, _)| *start != 0) {
        let mut bytes = vec![0; (length as u32 as usize).min(size_of::<libc::sockaddr_storage>())];
        read(start, &mut bytes)?;
        addresses.push(parse(&bytes, call).unwrap_or(Address::Other));
    }
    Ok(addresses)
}

/// `None` if it is too short, which the kernel refuses too.
fn parse(bytes: &[u8], call: &Call) -> Option<Address> {
    let (family, rest) = bytes.split_first_chunk()?;
    let internet = |address: IpAddr| {
        let port = u16::from_be_bytes(*rest.first_chunk()?);
        Some(Address::Internet(SocketAddr::new(address, port)))
    };
    let is_connect = libc::c_long::from(call.data.nr) == libc::SYS_connect;
    match i32::from(u16::from_ne_bytes(*family)) {
        // It undoes a connection. Anywhere else the kernel takes it for IPv4.
        libc::AF_UNSPEC if is_connect => None,
        libc::AF_INET | libc::AF_UNSPEC => internet((*rest.get(2..)?.first_chunk::<4>()?).into()),
        libc::AF_INET6 => internet((*rest.get(6..)?.first_chunk::<16>()?).into()),
        libc::AF_UNIX if *rest.first()? == 0 => {
            Some(Address::Abstract(OsStr::from_bytes(rest).into()))
        }
        libc::AF_UNIX => {
            let name = OsStr::from_bytes(rest.split(|byte| *byte == 0).next()?);
            let own = PathBuf::from(format!("/proc/{}", call.pid));
            let path = match Path::new(name).strip_prefix("/proc/self") {
                Ok(rest) => own.join(rest),
                Err(_) => own.join("cwd").join(name),
            };
            let new = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            path.canonicalize().ok().or_else(new).map(Address::Path)
        }
        _ => None,
    }
}

/// The inodes of the sockets that would answer on this port.
fn servers_on(protocol: Protocol, port: u16) -> Vec<u64> {
    const LISTENING: &str = "0A";
    let tables = match protocol {
        Protocol::Tcp => ["/proc/net/tcp", "/proc/net/tcp6"],
        Protocol::Udp => ["/proc/net/udp", "/proc/net/udp6"],
    };
    let ending = format!(":{port:04X}");
    let mut inodes = Vec::new();
    for table in tables.into_iter().flat_map(File::open) {
        for line in BufReader::new(table).lines().map_while(Result::ok).skip(1) {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [_, local, _, state, _, _, _, _, _, inode, ..] = fields[..] else {
                continue;
            };
            // Those that listen come first.
            if protocol == Protocol::Tcp && state != LISTENING {
                break;
            }
            if local.ends_with(&ending) {
                inodes.extend(inode.parse::<u64>());
            }
        }
    }
    inodes
}
