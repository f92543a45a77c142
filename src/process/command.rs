//! A command under a supervisor, which confines it, pauses it, and ends its whole family.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio_util::sync::CancellationToken;

use super::capture::Capture;
use super::child::Streams;
use super::denial_hints::{denial_hint, strict_hint};
use super::invocation::{Invocation, input_file};
use super::network::Gateway;
use super::{Child, Env, Pause, SandboxPolicy};
use crate::error::{Context, Error, Result};

#[derive(Debug)]
pub struct Command {
    invocation: Invocation,
    sandbox: SandboxPolicy,
    gateway: Option<Arc<Gateway>>,
    pause: Pause,
    stdin: Option<std::fs::File>,
    limit: Option<Duration>,
    log: Option<PathBuf>,
    announce: Option<Arc<AtomicI32>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// A signal gives 128 plus its number, as in a shell.
    Exited(i32),
    TimedOut,
    Cancelled,
}

#[derive(Debug)]
pub struct Finished {
    pub end: End,
    /// Standard output and error together; only the head and tail if there was much.
    pub output: String,
    pub elapsed: Duration,
}

impl Finished {
    pub fn ok(&self) -> bool {
        self.end == End::Exited(0)
    }
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, cwd: &Path, env: Env) -> Self {
        Self {
            invocation: Invocation::new(program.as_ref(), cwd, env),
            sandbox: SandboxPolicy::Unconfined,
            gateway: None,
            pause: Pause::never(),
            stdin: None,
            limit: None,
            log: None,
            announce: None,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.invocation.add_args(args);
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.invocation.env = self.invocation.env.with(name, value);
        self
    }

    pub fn confine(self, sandbox: SandboxPolicy) -> Self {
        Self { sandbox, ..self }
    }

    /// Gives a confined command no other way to the network.
    pub fn through(self, gateway: Option<Arc<Gateway>>) -> Self {
        Self { gateway, ..self }
    }

    /// Stops the command, and the time that its limit counts, while this says so.
    pub fn pause(self, pause: Pause) -> Self {
        Self { pause, ..self }
    }

    pub fn input(self, bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            stdin: Some(input_file(bytes)?),
            ..self
        })
    }

    /// A limit on awake time, for `run`.
    pub fn limit(self, limit: Duration) -> Self {
        Self {
            limit: Some(limit),
            ..self
        }
    }

    /// A file to which `run` appends the whole output.
    pub fn log(self, path: impl Into<PathBuf>) -> Self {
        Self {
            log: Some(path.into()),
            ..self
        }
    }

    /// Where to put the id of the supervisor, from which all of the command's processes descend.
    pub fn announce(self, id: Arc<AtomicI32>) -> Self {
        Self {
            announce: Some(id),
            ..self
        }
    }

    /// Runs to the end, passing output to `print` as it comes.
    pub async fn run(
        mut self,
        cancel: &CancellationToken,
        mut print: impl FnMut(&str),
    ) -> Result<Finished> {
        let (writer, mut reader) = pipe::pipe().context("make a pipe")?;
        let writer: OwnedFd = writer.into_blocking_fd().context("make a pipe")?;
        let stdin = match self.stdin.take() {
            Some(file) => file,
            None => std::fs::File::open("/dev/null").context("open /dev/null")?,
        };
        let streams = Streams {
            stdin: stdin.into(),
            stdout: writer.try_clone().context("make a pipe")?.into(),
            stderr: writer.into(),
        };
        let mut capture = Capture::new(self.log.as_deref())?;
        let started = Instant::now();
        let earlier_denials = self.gateway.as_ref().map_or(0, |it| it.denial_count());
        let mut child = self.supervise(streams)?;

        let limit = self.pause.awake(self.limit.unwrap_or(Duration::MAX));
        tokio::pin!(limit);
        let mut buffer = vec![0; 16 * 1024];
        let mut is_open = true;
        let end = loop {
            tokio::select! {
                read = reader.read(&mut buffer), if is_open => match read {
                    Ok(n) if n > 0 => print(&capture.push(&buffer[..n])),
                    _ => is_open = false,
                },
                code = child.wait() => break End::Exited(code),
                () = cancel.cancelled() => break End::Cancelled,
                () = &mut limit => break End::TimedOut,
            }
        };
        child.end().await;

        // Every writer is gone unless one escaped the supervisor, so what is left can be read without waiting.
        while let Ok(n @ 1..) = rustix::io::read(&reader, &mut buffer[..]) {
            print(&capture.push(&buffer[..n]));
        }
        let mut hints = Vec::new();
        if self.sandbox.is_confined() && end != End::Exited(0) {
            let output = capture.text();
            hints.extend(denial_hint(&output));
            if self.gateway.is_some() {
                hints.extend(strict_hint(&output));
            }
        }
        // The gateway has shown these as they came.
        for denial in self
            .gateway
            .iter()
            .flat_map(|it| it.denials_since(earlier_denials))
        {
            capture.push(format!("\n{denial}\n").as_bytes());
        }
        for hint in hints {
            print(&capture.push(format!("\n{hint}\n").as_bytes()));
        }
        Ok(Finished {
            end,
            output: capture.text(),
            elapsed: started.elapsed(),
        })
    }

    /// Starts a program to talk to.
    pub fn spawn(self) -> Result<(Child, ChildStdin, ChildStdout, ChildStderr)> {
        let (reader, writer) = std::io::pipe().context("make a pipe")?;
        let stdin = ChildStdin::from_std(OwnedFd::from(writer).into()).context("make a pipe")?;
        let mut child = self.supervise(Streams {
            stdin: reader.into(),
            stdout: Stdio::piped(),
            stderr: Stdio::piped(),
        })?;
        let no_pipe = || Error::new("a started program has no pipes");
        let stdout = child.process.stdout.take().ok_or_else(no_pipe)?;
        let stderr = child.process.stderr.take().ok_or_else(no_pipe)?;
        Ok((child, stdin, stdout, stderr))
    }

    fn supervise(&self, streams: Streams) -> Result<Child> {
        let mut sandbox = self.sandbox.clone();
        if let Some(gateway) = &self.gateway {
            let network = gateway.open().context("set up the sandbox's network")?;
            sandbox.change_guards(|guards| guards.network = network);
        }
        let child = Child::start(&self.invocation, &sandbox, &self.pause, streams)
            .and_then(|child| child.through(self.gateway.clone(), &sandbox))
            .context(format_args!("start {}", self.invocation.program.display()))?;
        if let Some(announced) = &self.announce
            && let Some(id) = child.process.id()
        {
            announced.store(id as i32, Ordering::SeqCst);
        }
        Ok(child)
    }
}
