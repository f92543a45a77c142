//! A trusted program, such as git, with no supervisor, sandbox or log. If fanout is killed, it runs to its end.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout};

use super::invocation::{Invocation, input_file};
use super::shared_lock::shared_lock;
use super::supervisor::GRACE;
use super::{Env, family};
use crate::error::{Context, Error, Result};

/// How long standard error is still read after a program has exited.
const LAST_WORDS: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Program {
    invocation: Invocation,
    stdin: Option<Stdio>,
}

/// Dropped before its end, it is sent SIGTERM: nobody would be left to notice that it hangs.
pub struct Running {
    process: tokio::process::Child,
    stdout: BufReader<ChildStdout>,
    stderr: ChildStderr,
    complaints: Vec<u8>,
}

impl Program {
    pub fn new(program: impl AsRef<OsStr>, cwd: &Path, env: Env) -> Self {
        Self {
            invocation: Invocation::new(program.as_ref(), cwd, env),
            stdin: None,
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

    /// Its input is what `Running::say` is given.
    pub fn listening(mut self) -> Self {
        self.stdin = Some(Stdio::piped());
        self
    }

    pub async fn output(self) -> Result<Output> {
        self.start()?.finish().await
    }

    pub fn start(self) -> Result<Running> {
        let Self { invocation, stdin } = self;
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
            stdout: BufReader::new(process.stdout.take().ok_or_else(no_pipe)?),
            stderr: process.stderr.take().ok_or_else(no_pipe)?,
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
        if let Some(stdin) = &mut self.process.stdin {
            let _ = stdin.write_all(text.as_bytes()).await;
        }
    }

    /// The next line of its output, or `None` at the end.
    pub async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        let complain = async {
            read_all(&mut self.stderr, &mut self.complaints).await;
            std::future::pending().await
        };
        let read = tokio::select! {
            read = self.stdout.read_line(&mut line) => read,
            never = complain => never,
        };
        match read {
            Ok(1..) => Some(line),
            _ => None,
        }
    }

    /// Closes its input and waits for its end.
    ///
    /// A job that a git hook sent to the background keeps standard error open, and is not waited for.
    pub async fn finish(&mut self) -> Result<Output> {
        self.process.stdin = None;
        let mut stdout = Vec::new();
        let status = {
            let ended = async {
                self.stdout.read_to_end(&mut stdout).await?;
                self.process.wait().await
            };
            let said = read_all(&mut self.stderr, &mut self.complaints);
            tokio::pin!(ended, said);
            tokio::select! {
                () = &mut said => ended.await,
                status = &mut ended => {
                    let _ = tokio::time::timeout(LAST_WORDS, said).await;
                    status
                }
            }
        };
        Ok(Output {
            status: status.context("wait for a program")?,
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

async fn read_all(stderr: &mut ChildStderr, into: &mut Vec<u8>) {
    while let Ok(1..) = stderr.read_buf(into).await {}
}
