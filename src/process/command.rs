//! Builds and runs one command.

use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Env, Pause, SandboxPolicy, sandbox, supervisor};
use crate::error::{Context, Error, Result};

/// How much of the start and of the end of a command's output is kept in memory.
const KEPT_BYTES: usize = 32 * 1024;
/// A log file stops growing here, so that a command that prints for ever can't fill the disk.
pub const LOG_BYTES: u64 = 256 * 1024 * 1024;
/// How long standard error is still read after a program has exited.
const LAST_WORDS: Duration = Duration::from_millis(100);

static SHARED_LOCK: OnceLock<std::fs::File> = OnceLock::new();

/// Gives this locked, empty file to the processes that this one starts, so the lock lasts until the last has ended.
///
/// A supervisor keeps it to itself. Any other program has it as standard input, which daemons give up.
pub fn share_lock(file: std::fs::File) {
    let _ = SHARED_LOCK.set(file);
}

#[derive(Debug)]
pub struct Command {
    program: OsString,
    args: Vec<OsString>,
    cwd: PathBuf,
    env: Env,
    sandbox: SandboxPolicy,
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

/// A supervised process. Dropping this ends it and its descendants.
pub struct Child {
    process: tokio::process::Child,
    lifeline: UnixStream,
    _freezer: AbortOnDropHandle<()>,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, cwd: &Path, env: Env) -> Self {
        let (program, cwd) = (program.as_ref().to_owned(), cwd.to_owned());
        Self {
            program,
            args: Vec::new(),
            cwd,
            env,
            sandbox: SandboxPolicy::Unconfined,
            pause: Pause::never(),
            stdin: None,
            limit: None,
            log: None,
            announce: None,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Self {
            env: self.env.with(name, value),
            ..self
        }
    }

    pub fn confine(self, sandbox: SandboxPolicy) -> Self {
        Self { sandbox, ..self }
    }

    /// Stops a supervised command, and the time that its limit counts, while this says so.
    pub fn pause(self, pause: Pause) -> Self {
        Self { pause, ..self }
    }

    pub fn stdin(self, file: std::fs::File) -> Self {
        Self {
            stdin: Some(file),
            ..self
        }
    }

    pub fn input(self, bytes: &[u8]) -> Result<Self> {
        let file = tempfile::tempfile()
            .and_then(|mut file| file.write_all(bytes).and(file.rewind()).map(|()| file));
        Ok(self.stdin(file.context("write a temporary file")?))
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

    /// Runs a short, trusted program with no supervisor. It is never killed halfway, even if fanout is.
    pub async fn output(mut self) -> Result<Output> {
        let stdin = self
            .stdin
            .take()
            .or_else(|| SHARED_LOCK.get()?.try_clone().ok());
        let stdin = stdin.map_or_else(Stdio::null, Stdio::from);
        let program = self
            .env
            .which(&self.program.to_string_lossy())
            .unwrap_or_else(|| self.program.clone().into());
        let child = self
            .prepare(program, [])
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let action = format!("run {}", self.program.display());
        collect(child.context(&action)?).await.context(&action)
    }

    /// Runs to the end under a supervisor, passing output to `print` as it comes.
    pub async fn run(
        mut self,
        cancel: &CancellationToken,
        mut print: impl FnMut(&str),
    ) -> Result<Finished> {
        let (writer, mut reader) = pipe::pipe().context("make a pipe")?;
        let writer: OwnedFd = writer.into_blocking_fd().context("make a pipe")?;
        let stdin = self.stdin.take().map_or_else(Stdio::null, Stdio::from);
        let mut capture = Capture::new(self.log.as_deref())?;
        let started = std::time::Instant::now();
        let mut child = self.supervise([
            stdin,
            writer.try_clone().context("make a pipe")?.into(),
            writer.into(),
        ])?;

        let limit = self.pause.awake(self.limit.unwrap_or(Duration::MAX));
        tokio::pin!(limit);
        let (mut buffer, mut open) = (vec![0; 16 * 1024], true);
        let end = loop {
            tokio::select! {
                read = reader.read(&mut buffer), if open => match read {
                    Ok(n) if n > 0 => print(&capture.push(&buffer[..n])),
                    _ => open = false,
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
        let mut output = capture.text();
        if self.sandbox.is_confined()
            && end != End::Exited(0)
            && let Some(hint) = sandbox::denial_hint(&output)
        {
            print(&capture.push(format!("\n{hint}\n").as_bytes()));
            output = capture.text();
        }
        Ok(Finished {
            end,
            output,
            elapsed: started.elapsed(),
        })
    }

    /// Starts this binary in a session of its own, to outlive its parent. Its standard output is a pipe.
    pub fn detached(argument: &str, cwd: &Path, input: &[u8]) -> Result<tokio::process::Child> {
        let (reader, mut writer) = std::io::pipe().context("make a pipe")?;
        let mut command = tokio::process::Command::new(own_program());
        command
            .arg0("fanout")
            .arg(argument)
            .current_dir(cwd)
            .env_clear();
        // The day to which a budget belongs is the user's own.
        command.envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)));
        command
            .stdin(reader)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        // It is no child of the caller, since OpenCode ends all that descends from an MCP server when it exits.
        // SAFETY: the child has one thread, so it may fork again; _exit and setsid are async-signal-safe.
        unsafe {
            command.pre_exec(|| match libc::fork() {
                -1 => Err(std::io::Error::last_os_error()),
                0 => Ok(rustix::process::setsid().map(drop)?),
                _ => libc::_exit(0),
            })
        };
        let child = command.spawn().context("start fanout")?;
        drop(command);
        writer.write_all(input).context("start fanout")?;
        Ok(child)
    }

    /// Starts a supervised program to talk to.
    pub fn spawn(self) -> Result<(Child, ChildStdin, ChildStdout, ChildStderr)> {
        let mut child = self.supervise([Stdio::piped(), Stdio::piped(), Stdio::piped()])?;
        match (
            child.process.stdin.take(),
            child.process.stdout.take(),
            child.process.stderr.take(),
        ) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, stdin, stdout, stderr)),
            _ => Err(Error::new("a started program has no pipes")),
        }
    }

    fn prepare(
        &self,
        program: PathBuf,
        first: impl IntoIterator<Item = OsString>,
    ) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(program);
        command
            .args(first)
            .args(&self.args)
            .current_dir(&self.cwd)
            .env_clear()
            .envs(self.env.iter())
            .process_group(0);
        command
    }

    fn supervise(&self, [stdin, stdout, stderr]: [Stdio; 3]) -> Result<Child> {
        let action = format!("start {}", self.program.display());
        let (lifeline, far_end) = UnixStream::pair().context(&action)?;
        let mut first = vec![OsString::from(supervisor::ARGUMENT)];
        let lock = SHARED_LOCK.get().map(AsRawFd::as_raw_fd);
        if let Some(lock) = lock {
            first.extend(["--hold".into(), lock.to_string().into()]);
        }
        for path in self.sandbox.writable().unwrap_or_default() {
            first.extend(["--write".into(), path.into()]);
        }
        first.extend(["--".into(), self.program.clone()]);
        let mut command = self.prepare(own_program(), first);
        let fd = far_end.as_raw_fd();
        // SAFETY: only async-signal-safe calls run between fork and exec.
        unsafe {
            command.pre_exec(move || {
                if libc::dup2(fd, supervisor::LIFELINE) < 0
                    || libc::fcntl(supervisor::LIFELINE, libc::F_SETFD, 0) < 0
                {
                    return Err(std::io::Error::last_os_error());
                }
                if let Some(lock) = lock {
                    libc::fcntl(lock, libc::F_SETFD, 0);
                }
                Ok(())
            })
        };
        let process = command
            .arg0("fanout")
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .context(&action)?;
        if let (Some(announced), Some(id)) = (&self.announce, process.id()) {
            announced.store(id as i32, Ordering::SeqCst);
        }
        let mut orders = lifeline.try_clone().context(&action)?;
        let pause = self.pause.clone();
        let freezer = tokio::spawn(async move {
            while pause.began().await {
                let _ = orders.write_all(&[supervisor::FREEZE]);
                pause.ended().await;
                let _ = orders.write_all(&[supervisor::THAW]);
            }
        });
        Ok(Child {
            process,
            lifeline,
            _freezer: AbortOnDropHandle::new(freezer),
        })
    }
}

/// A job that a git hook sent to the background keeps standard error open, and is not waited for.
async fn collect(mut child: tokio::process::Child) -> std::io::Result<Output> {
    let (mut out, mut err) = child
        .stdout
        .take()
        .zip(child.stderr.take())
        .ok_or(std::io::ErrorKind::BrokenPipe)?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let status = {
        let (ended, said) = (
            async { out.read_to_end(&mut stdout).await.and(child.wait().await) },
            err.read_to_end(&mut stderr),
        );
        tokio::pin!(ended, said);
        tokio::select! {
            _ = &mut said => ended.await?,
            status = &mut ended => {
                let _ = tokio::time::timeout(LAST_WORDS, said).await;
                status?
            }
        }
    };
    Ok(Output {
        status,
        stdout,
        stderr,
    })
}

/// This binary. On Linux the path holds even after an upgrade has replaced the file.
fn own_program() -> PathBuf {
    let running = PathBuf::from("/proc/self/exe");
    if cfg!(target_os = "linux") {
        running
    } else {
        std::env::current_exe().unwrap_or(running)
    }
}

impl Child {
    /// The exit status, once the program and all its descendants are gone.
    pub async fn wait(&mut self) -> i32 {
        let status = self.process.wait().await.ok();
        status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
            .unwrap_or(1)
    }

    /// Ends the program and its descendants, and waits until they are gone.
    pub async fn end(mut self) -> i32 {
        let _ = self.lifeline.shutdown(std::net::Shutdown::Both);
        self.wait().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.lifeline.shutdown(std::net::Shutdown::Both);
    }
}

/// Output on its way to the log and into bounded memory.
#[derive(Default)]
struct Capture {
    log: Option<std::fs::File>,
    total: u64,
    head: String,
    tail: String,
    skipped: bool,
    /// The first bytes of a character whose rest has not come yet.
    partial: Vec<u8>,
}

impl Capture {
    fn new(log: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| {
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(path)
                .context(format_args!("open {}", path.display()))
        };
        Ok(Self {
            log: log.map(open).transpose()?,
            ..Self::default()
        })
    }

    fn push(&mut self, bytes: &[u8]) -> String {
        self.total += bytes.len() as u64;
        if let Some(log) = &mut self.log
            && (self.total > LOG_BYTES || log.write_all(bytes).is_err())
        {
            let _ = log.write_all(b"\n[fanout: the log was cut here]\n");
            self.log = None;
        }
        self.partial.extend_from_slice(bytes);
        let unfinished = self
            .partial
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        let rest = self.partial.split_off(self.partial.len() - unfinished);
        let text =
            String::from_utf8_lossy(&std::mem::replace(&mut self.partial, rest)).into_owned();
        if self.head.len() < KEPT_BYTES {
            &mut self.head
        } else {
            &mut self.tail
        }
        .push_str(&text);
        if self.tail.len() > 2 * KEPT_BYTES {
            self.tail
                .drain(..self.tail.ceil_char_boundary(self.tail.len() - KEPT_BYTES));
            self.skipped = true;
        }
        text
    }

    fn text(&self) -> String {
        format!(
            "{}{}{}",
            self.head,
            if self.skipped { "\n[…]\n" } else { "" },
            self.tail
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_fills_neither_the_log_nor_memory() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut capture = Capture {
            total: LOG_BYTES - 6,
            ..Capture::new(Some(log.path())).unwrap()
        };
        capture.push(b"first\n");
        (0..1000).for_each(|_| drop(capture.push(&[b'x'; 1000])));
        assert_eq!(capture.push(b"last\n"), "last\n");
        assert_eq!(
            std::fs::read_to_string(log.path()).unwrap(),
            "first\n\n[fanout: the log was cut here]\n"
        );
        let kept = capture.text();
        assert!(kept.starts_with("first\n") && kept.ends_with("last\n") && kept.contains("[…]"));
        assert!(
            (2 * KEPT_BYTES..4 * KEPT_BYTES).contains(&kept.len()),
            "{}",
            kept.len()
        );
    }
}
