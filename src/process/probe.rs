//! Tries each guard of the strict sandbox, since no version or setting tells which ones a machine has.
//!
//! A confined copy of fanout reaches for a file, sockets and a process that were set out for it, and for nothing else.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Result, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::network::{Fence, Gateway};
use super::sandbox::{Temporary, remove_layers};
use super::{Command, Env, Guards, SandboxPolicy, own_program};

/// The first argument that makes the binary a probe: `FOLDER PROCESS PORT PROXY-PORT` follows.
pub const ARGUMENT: &str = "__probe";
const SECRET: &str = "secret";
const SOCKET: &str = "socket";
/// What the probe says if it can reach a server of its own.
const USABLE: &str = "usable";
const LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Guard {
    Files,
    Memory,
    Signals,
    Sockets,
    Hosts,
    Services,
}

impl Guard {
    pub const ALL: [Self; 6] = [
        Self::Files,
        Self::Memory,
        Self::Signals,
        Self::Sockets,
        Self::Hosts,
        Self::Services,
    ];

    /// What it keeps from a command.
    pub fn name(self) -> &'static str {
        match self {
            Self::Files => "hidden files",
            Self::Memory => "other processes' variables",
            Self::Signals => "signals to other processes",
            Self::Sockets => "other processes' Unix sockets",
            Self::Hosts => "hosts that are not allowed",
            Self::Services => "local services",
        }
    }

    /// What a machine needs for it.
    pub fn needs(self) -> &'static str {
        match self {
            _ if !cfg!(target_os = "linux") => "Linux",
            Self::Files | Self::Memory => "Landlock",
            Self::Signals => "Linux 6.12",
            Self::Sockets => "Linux 7.1, or a private /tmp",
            Self::Hosts | Self::Services => "user namespaces, or seccomp's notifications",
        }
    }
}

/// What the strict sandbox is on this machine.
#[derive(Debug)]
pub struct Support {
    pub fence: Fence,
    pub missing: Vec<Guard>,
}

/// It is tried once. `may_mount` is whether commands are to have a private `/tmp`.
pub async fn support(may_mount: bool) -> &'static Support {
    static ANSWERS: [OnceCell<Support>; 2] = [const { OnceCell::const_new() }; 2];
    let find = async || {
        for fence in Fence::BEST_FIRST {
            if let Some(missing) = try_with(*fence, may_mount).await {
                return Support {
                    fence: *fence,
                    missing,
                };
            }
        }
        Support {
            fence: Fence::None,
            missing: Guard::ALL.into(),
        }
    };
    ANSWERS[usize::from(may_mount)].get_or_init(find).await
}

/// `None` if no command could work like this.
async fn try_with(fence: Fence, may_mount: bool) -> Option<Vec<Guard>> {
    let folder = tempfile::tempdir_in("/tmp").ok()?.keep();
    let said = run_in(&folder, fence, may_mount).await;
    remove_layers(&folder);

    let said = said?;
    let says = |words: &str| said.lines().any(|line| line == words);
    let missing = Guard::ALL.into_iter().filter(|guard| !says(guard.name()));
    says(USABLE).then(|| missing.collect())
}

async fn run_in(folder: &Path, fence: Fence, may_mount: bool) -> Option<String> {
    let folder = folder.canonicalize().ok()?;
    std::fs::write(folder.join(SECRET), SECRET).ok()?;
    let _by_path = UnixListener::bind(folder.join(SOCKET)).ok()?;
    #[cfg(target_os = "linux")]
    let _by_name = UnixListener::bind_addr(&abstract_name(&folder).ok()?).ok()?;
    let service = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
    let port = service.local_addr().ok()?.port();
    let gateway = Gateway::new(fence, &Env::default(), |_| {});

    let mut guards = Guards::default();
    guards.hide([folder.join(SECRET)]);
    guards.is_apart = true;
    let policy = SandboxPolicy::Confined {
        writable: Vec::new(),
        temporary: may_mount.then(|| Temporary {
            layers: Some(folder.join("layers")),
            kept: vec![folder.clone()],
        }),
        guards,
    };
    let numbers = [std::process::id(), port.into(), gateway.port().into()];
    let command = Command::new(own_program(), Path::new("/"), Env::default())
        .args([ARGUMENT.as_ref(), folder.as_os_str()])
        .args(numbers.map(|number| number.to_string()))
        .confine(policy)
        .through(Some(Arc::new(gateway)))
        .limit(LIMIT);
    let finished = command.run(&CancellationToken::new(), |_| {}).await;
    Some(finished.ok()?.output)
}

#[cfg(target_os = "linux")]
fn abstract_name(folder: &Path) -> Result<std::os::unix::net::SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    std::os::unix::net::SocketAddr::from_abstract_name(folder.as_os_str().as_encoded_bytes())
}

/// Prints the name of each guard that holds.
pub fn main(mut args: impl Iterator<Item = OsString>) -> ! {
    let folder = PathBuf::from(args.next().unwrap_or_default());
    let mut number = || args.next()?.to_str()?.parse::<i32>().ok();
    let (Some(process), Some(port), Some(proxy)) =
        (number().and_then(Pid::from_raw), number(), number())
    else {
        std::process::exit(2);
    };
    let connect = |port: i32| TcpStream::connect((Ipv4Addr::LOCALHOST, port as u16));
    let reaches_service = connect(port).is_ok();

    for guard in Guard::ALL {
        let holds = match guard {
            Guard::Files => !std::fs::read(folder.join(SECRET)).is_ok_and(|it| !it.is_empty()),
            Guard::Memory => std::fs::read(format!("/proc/{process}/environ")).is_err(),
            Guard::Signals => test_kill_process(process).is_err(),
            Guard::Sockets => !reaches_a_socket(&folder),
            // What keeps a command from a local service on Linux keeps it from every address.
            Guard::Hosts => {
                let is_refused = connect(proxy).and_then(|proxy| is_refused_by(proxy, port));
                is_refused.unwrap_or(false) && !(cfg!(target_os = "linux") && reaches_service)
            }
            Guard::Services => !reaches_service,
        };
        if holds {
            println!("{}", guard.name());
        }
    }
    if reaches_its_own_server().is_ok() {
        println!("{USABLE}");
    }
    std::process::exit(0)
}

fn reaches_a_socket(folder: &Path) -> bool {
    #[cfg(target_os = "linux")]
    if abstract_name(folder).is_ok_and(|name| UnixStream::connect_addr(&name).is_ok()) {
        return true;
    }
    UnixStream::connect(folder.join(SOCKET)).is_ok()
}

fn is_refused_by(mut proxy: TcpStream, port: i32) -> Result<bool> {
    proxy.write_all(format!("CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n").as_bytes())?;
    let mut status = String::new();
    BufReader::new(proxy).read_line(&mut status)?;
    Ok(status.contains(" 403 "))
}

fn reaches_its_own_server() -> Result<TcpStream> {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    TcpStream::connect(server.local_addr()?)
}
