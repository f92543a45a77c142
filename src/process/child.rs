//! fanout's end of a supervisor. Dropping it ends the command and all its descendants.

use std::ffi::OsString;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::invocation::Invocation;
use super::network::Gateway;
use super::{Pause, SandboxPolicy, lifeline, own_program, supervisor};

pub struct Child {
    pub(super) process: tokio::process::Child,
    lifeline: UnixStream,
    _freezer: AbortOnDropHandle<()>,
    /// It stays open for as long as the command may run.
    gateway: Option<Arc<Gateway>>,
}

pub(super) struct Streams {
    pub stdin: OwnedFd,
    pub stdout: Stdio,
    pub stderr: Stdio,
}

impl Child {
    pub(super) fn start(
        invocation: &Invocation,
        sandbox: &SandboxPolicy,
        pause: &Pause,
        streams: Streams,
    ) -> std::io::Result<Self> {
        let mut first = vec![OsString::from(supervisor::ARGUMENT)];
        first.extend(lifeline::options());
        first.extend(sandbox.options());
        first.extend(["--".into(), invocation.program.clone()]);

        let mut command = invocation.prepare(&own_program(), &first);
        let lifeline = lifeline::give(&mut command, streams.stdin)?;
        let process = command
            .arg0("fanout")
            .stdout(streams.stdout)
            .stderr(streams.stderr)
            .spawn()?;

        let freezer = tokio::spawn(pass_on_pauses(pause.clone(), lifeline.try_clone()?));
        Ok(Self {
            process,
            lifeline,
            _freezer: AbortOnDropHandle::new(freezer),
            gateway: None,
        })
    }

    pub(super) fn through(
        mut self,
        gateway: Option<Arc<Gateway>>,
        sandbox: &SandboxPolicy,
    ) -> std::io::Result<Self> {
        self.gateway = gateway;
        if let (Some(gateway), Some(guards)) = (&self.gateway, sandbox.guards()) {
            gateway.watch(&self.lifeline, guards)?;
        }
        Ok(self)
    }

    /// The exit status, once the program and all its descendants are gone.
    pub async fn wait(&mut self) -> i32 {
        self.process.wait().await.map_or(1, shell_status)
    }

    /// Ends the program and its descendants, and waits until they are gone.
    pub async fn end(mut self) -> i32 {
        let _ = self.lifeline.shutdown(Shutdown::Both);
        self.wait().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.lifeline.shutdown(Shutdown::Both);
    }
}

/// A signal gives 128 plus its number, as in a shell.
pub(super) fn shell_status(status: ExitStatus) -> i32 {
    let signalled = status.signal().map(|signal| 128 + signal);
    status.code().or(signalled).unwrap_or(1)
}

async fn pass_on_pauses(pause: Pause, mut lifeline: UnixStream) {
    while pause.began().await {
        let _ = lifeline.write_all(&[supervisor::FREEZE]);
        pause.ended().await;
        let _ = lifeline.write_all(&[supervisor::THAW]);
    }
}
