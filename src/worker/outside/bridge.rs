//! The way from an agent back into its turn: private sockets in the engine, and a small process that the agent starts
//! to pipe its stdio to one of them.
//!
//! Only that agent's descendants are let in, so a worker can't reach the coordinator's tools.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};

use super::side_tasks::SideTasks;
use crate::error::{Context, Result};
use crate::process::{Launcher, family};
use crate::text;

/// The first argument that makes the binary a pipe: a socket's path follows.
pub const ARGUMENT: &str = "__bridge";
/// A socket's whole path must fit in about a hundred bytes.
const MAX_FOLDER_BYTES: usize = 64;

/// Its sockets close when the turn ends.
pub struct Bridge {
    folder: TempDir,
    /// The process whose descendants are let in.
    pub family: Arc<AtomicI32>,
    tasks: SideTasks,
}

/// The command that leads to one socket.
#[derive(Debug, Clone)]
pub struct BridgeCommand {
    pub program: String,
    pub args: [String; 2],
}

impl BridgeCommand {
    pub fn shell_command(&self) -> String {
        [&self.program, &self.args[0], &self.args[1]]
            .map(|word| text::shell_word(word))
            .join(" ")
    }
}

impl Bridge {
    pub fn new(tasks: SideTasks) -> Result<Self> {
        let mut parent = std::env::temp_dir();
        if parent
            .to_str()
            .is_none_or(|path| path.len() > MAX_FOLDER_BYTES)
        {
            parent = "/tmp".into();
        }
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("fanout-")
            .permissions(private)
            .tempdir_in(parent);
        Ok(Self {
            folder: folder.context("make a folder for sockets")?,
            family: Arc::default(),
            tasks,
        })
    }

    /// Opens the way for the commands of a strict launcher.
    pub fn let_in(&self, launcher: &mut Launcher) {
        if launcher.is_strict() {
            launcher.sandbox.change_guards(|guards| {
                guards.open_sockets([self.folder.path().to_owned()]);
                guards.show(std::env::current_exe());
            });
        }
    }

    pub fn open<F>(
        &self,
        name: &str,
        serve: impl Fn(UnixStream) -> F + Send + 'static,
    ) -> Result<BridgeCommand>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let path = self.folder.path().join(name);
        let listener =
            UnixListener::bind(&path).context(format_args!("listen on {}", path.display()))?;
        let root = self.family.clone();
        let tasks = self.tasks.clone();
        self.tasks.start(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
                let root = root.load(Ordering::SeqCst);
                if root > 0 && peer.is_some_and(|peer| family::descends_from(peer, root)) {
                    tasks.start(serve(stream));
                }
            }
        });

        // After an upgrade this names the new binary, which pipes as well as the old one.
        let program = std::env::current_exe().context("find fanout's own program")?;
        let program = program
            .to_string_lossy()
            .trim_end_matches(" (deleted)")
            .to_owned();
        Ok(BridgeCommand {
            program,
            args: [ARGUMENT.into(), path.to_string_lossy().into_owned()],
        })
    }
}

pub fn main(mut args: impl Iterator<Item = OsString>) -> ! {
    let connect = std::os::unix::net::UnixStream::connect(args.next().unwrap_or_default());
    match connect.and_then(|socket| Ok((socket.try_clone()?, socket))) {
        Ok((inward, outward)) => {
            std::thread::spawn(move || {
                pump(std::io::stdin(), &inward);
                let _ = inward.shutdown(Shutdown::Write);
            });
            pump(outward, std::io::stdout());
            std::process::exit(0)
        }
        Err(error) => {
            eprintln!("fanout: the turn that this belongs to is over: {error}");
            std::process::exit(1)
        }
    }
}

/// Unlike `io::copy`, this holds nothing back.
fn pump(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 16 * 1024];
    while let Ok(read @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..read]).is_err() || to.flush().is_err() {
            return;
        }
    }
}
