//! A trusted program, such as git, with no supervisor, sandbox or log. If fanout is killed, it runs to its end.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Output, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{ChildStderr, ChildStdout};

use super::invocation::{Invocation, input_file};
use super::shared_lock::shared_lock;
use super::supervisor::GRACE;
use super::{Env, Pipe, family};
use crate::error::{Context, Error, Result};

#[derive(Debug)]
pub struct Program {
    invocation: Invocation,
    stdin: Option<Stdio>,
    listens: bool,
}

/// Dropped before its end, it is sent SIGTERM: nobody would be left to notice that it hangs.
pub struct Running {
    process: tokio::process::Child,
    /// A socket, which unlike a pipe can be ended while another process has a copy of it.
    input: Option<UnixStream>,
    stdout: Pipe<ChildStdout>,
    stderr: Pipe<ChildStderr>,
    complaints: Vec<u8>,
}

impl Program {
    pub fn new(program: impl AsRef<OsStr>, cwd: &Path, env: Env) -> Self {
        Self {
            invocation: Invocation::new(program.as_ref(), cwd, env),
            stdin: None,
            listens: false,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.invocation.add_args(args);
        self
    }

    pub fn input(mut self, bytes: &[u8]) -> Result<Self> {
        self.stdin = Some(input_file(bytes)?.into());
        Ok(self)
    }

    pub fn input_from(mut self, file: std::fs::File) -> Self {
        self.stdin = Some(file.into());
        self
    }

    /// Its input is what `Running::say` is given.
    pub fn listening(mut self) -> Self {
        self.listens = true;
        self
    }

    pub async fn output(self) -> Result<Output> {
        self.start()?.finish().await
    }

    pub fn start(self) -> Result<Running> {
        let Self {
            invocation,
            mut stdin,
            listens,
        } = self;
        let mut input = None;
        if listens {
            let (near_end, far_end) = socket_pair().context("make a socket")?;
            input = Some(near_end);
            stdin = Some(far_end.into());
        }
        let stdin = stdin.or_else(|| Some(shared_lock()?.try_clone().ok()?.into()));
        let name = &invocation.program;
        let on_path = invocation.env.which(&name.to_string_lossy());
        let mut process = invocation
            .prepare(&on_path.unwrap_or_else(|| name.into()), &[])
            .stdin(stdin.unwrap_or_else(Stdio::null))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context(format_args!("run {}", name.display()))?;

        let no_pipe = || Error::new("a started program has no pipes");
        Ok(Running {
            input,
            stdout: Pipe::new(process.stdout.take().ok_or_else(no_pipe)?),
            stderr: Pipe::new(process.stderr.take().ok_or_else(no_pipe)?),
            complaints: Vec::new(),
            process,
        })
    }
}

impl Running {
    /// `None` once it has ended.
    pub fn id(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id()? as i32)
    }

    /// A program that no longer listens has ended, which the next read finds.
    pub async fn say(&mut self, text: &str) {
        if let Some(input) = &mut self.input {
            let _ = input.write_all(text.as_bytes()).await;
        }
    }

    /// The next line of its output, or `None` at the end.
    pub async fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        let complain = async {
            let _ = self.stderr.reader.read_to_end(&mut self.complaints).await;
            std::future::pending::<()>().await
        };
        let has_exited = tokio::select! {
            _ = self.stdout.reader.read_until(b'\n', &mut line) => false,
            _ = self.process.wait() => true,
            () = complain => false,
        };
        if has_exited {
            self.stdout.end_here();
            let _ = self.stdout.reader.read_until(b'\n', &mut line).await;
        }
        String::from_utf8(line).ok().filter(|line| !line.is_empty())
    }

    /// Writes its output to `file` as it comes, up to the end.
    pub async fn save_to(&mut self, file: &mut std::fs::File) -> Result<()> {
        let save = async {
            let mut buffer = vec![0; 64 * 1024];
            loop {
                match self.stdout.reader.read(&mut buffer).await? {
                    0 => return Ok(()),
                    read => std::io::Write::write_all(file, &buffer[..read])?,
                }
            }
        };
        let complain = self.stderr.reader.read_to_end(&mut self.complaints);
        let saved: std::io::Result<_> = tokio::try_join!(save, complain);
        saved.map(drop).context("save a program's output")
    }

    /// Closes its input and waits for its end, but not for that of a job which a git hook sent to the background.
    pub async fn finish(&mut self) -> Result<Output> {
        if let Some(mut input) = self.input.take() {
            let _ = input.shutdown().await;
        }
        let mut stdout = Vec::new();
        let read = async {
            tokio::try_join!(
                self.stdout.reader.read_to_end(&mut stdout),
                self.stderr.reader.read_to_end(&mut self.complaints),
            )
        };
        tokio::select! {
            _ = read => {}
            _ = self.process.wait() => {}
        }
        let status = self.process.wait().await.context("wait for a program")?;

        self.stdout.end_here();
        self.stderr.end_here();
        let rest = tokio::try_join!(
            self.stdout.reader.read_to_end(&mut stdout),
            self.stderr.reader.read_to_end(&mut self.complaints),
        );
        rest.context("read a program's output")?;
        Ok(Output {
            status,
            stdout,
            stderr: std::mem::take(&mut self.complaints),
        })
    }

    /// Ends it and its descendants. git removes its locks on the first signal.
    pub async fn end(&mut self) {
        let Some(id) = self.id() else { return };
        let family = family::descendants(id.as_raw_pid());
        let signal_all = |signal| {
            let _ = kill_process_group(id, signal);
            for member in family.iter().copied().filter_map(Pid::from_raw) {
                let _ = kill_process(member, signal);
            }
        };

        signal_all(Signal::TERM);
        tokio::time::sleep(GRACE).await;
        signal_all(Signal::KILL);
        let _ = self.process.wait().await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            let _ = kill_process_group(id, Signal::TERM);
        }
    }
}

/// The far end is for a program, which expects its reads to block.
fn socket_pair() -> std::io::Result<(UnixStream, OwnedFd)> {
    let (near_end, far_end) = std::os::unix::net::UnixStream::pair()?;
    near_end.set_nonblocking(true)?;
    Ok((UnixStream::from_std(near_end)?, far_end.into()))
}
