//! Has a launcher start `sh` on a host, and that shell start a runner, from a copy of this program if it can.
//!
//! The shell's script goes on standard input, so no launcher or login shell has anything to quote. Nothing more is sent
//! until the script asks for it, as a shell may read ahead.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use super::files::Stamp;
use super::lock;
use crate::config::{Host, Launch};
use crate::error::{Context, Error, Result};
use crate::plan::id::digest;
use crate::process::{Child, Command, Env, own_program};
use crate::text;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Starts each line of the script's and the runner's. Any other is a login script's.
pub const MARK: &str = "fanout-host:";
const SCRIPT: &str = include_str!("start.sh");

/// A `launch` command may have an image to fetch, or a queue to wait in. Slurm's may take hours, and has no limit.
const SSH_PATIENCE: Duration = Duration::from_secs(60);
const COMMAND_PATIENCE: Duration = Duration::from_secs(30 * 60);
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(1);
const KEPT_BYTES: usize = 600;

/// A runner that has greeted.
pub struct Launched {
    pub launcher: Launcher,
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
}

/// Dropping it ends the launcher.
pub struct Launcher {
    child: Child,
    said: Arc<Mutex<String>>,
    listener: JoinHandle<()>,
}

/// `on_words` gets the launcher's latest line on standard error, such as that its job is queued.
pub async fn launch(
    host: &Host,
    cwd: &Path,
    env: Env,
    on_words: impl Fn(String) + Send + 'static,
) -> Result<Launched> {
    let words = command_line(host);
    let program = &words[0];
    if !program.contains('/') && env.which(program).is_none() {
        let error = Error::new(format!("{} is not on PATH", text::visible(program)));
        return Err(error.hint(format!("Install it, or mend [host.{}].", host.offer.name)));
    }
    let command = Command::new(program, cwd, env).args(&words[1..]);
    let (child, mut input, output, errors) = command.spawn()?;
    let said = Arc::default();
    let launcher = Launcher {
        child,
        listener: tokio::spawn(listen(errors, Arc::clone(&said), on_words)),
        said,
    };

    let mut output = BufReader::new(output);
    match greet(host, &mut input, &mut output).await {
        Ok(()) => Ok(Launched {
            launcher,
            input,
            output,
        }),
        Err(error) if error.hint.is_some() => Err(error),
        Err(error) => {
            let shown: Vec<_> = words.iter().map(|word| text::shell_word(word)).collect();
            let hint = format!(
                "See that `{}` starts a shell, with no prompt.",
                shown.join(" ")
            );
            Err(launcher.end(error).await.hint(hint))
        }
    }
}

fn command_line(host: &Host) -> Vec<String> {
    let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect();
    match &host.launch {
        Launch::Ssh(destination) => words(&["ssh", "-T", "-o", "BatchMode=yes", destination, "sh"]),
        // Left alone, srun holds output back and passes on every variable. A login shell gives the node's own.
        Launch::Slurm(arguments) => [
            words(&["srun", "--job-name=fanout", "--ntasks=1"]),
            arguments.clone(),
            words(&["--unbuffered", "--export=NONE", "/bin/sh", "-l"]),
        ]
        .concat(),
        Launch::Command(command) => [command.clone(), words(&["sh"])].concat(),
    }
}

async fn greet(
    host: &Host,
    input: &mut ChildStdin,
    output: &mut BufReader<ChildStdout>,
) -> Result<()> {
    // A launcher that has failed reads nothing, and its output then ends.
    let _ = input.write_all(script(host)?.as_bytes()).await;
    let mut patience = match host.launch {
        Launch::Ssh(_) => SSH_PATIENCE,
        Launch::Slurm(_) => Duration::MAX,
        Launch::Command(_) => COMMAND_PATIENCE,
    };
    loop {
        let line = tokio::time::timeout(patience, marked_line(output)).await;
        let line = line.map_err(|_| silent(patience))??;
        match line.split_once(' ').unwrap_or((&line, "")) {
            ("send", _) => send_program(input, host.timeout.max(SSH_PATIENCE)).await?,
            ("runner", VERSION) => return Ok(()),
            ("unfit", found) => return Err(unfit(found)),
            _ => {
                return Err(Error::new(format!(
                    "it answered `{}`",
                    text::visible(&line)
                )));
            }
        }
        patience = host.timeout.max(SSH_PATIENCE);
    }
}

fn script(host: &Host) -> Result<String> {
    let program = own_program();
    let bytes = program.metadata().context("read fanout's own file")?.len();
    // Two builds of one version may differ.
    let build = digest(format!("{:?}", Stamp::of(&program)));
    let values = [
        ("mark", MARK.into()),
        ("dir", host.dir.clone()),
        ("copy", format!("fanout-{VERSION}-{}", &build[..12])),
        ("bytes", bytes.to_string()),
        ("platform", platform()),
        ("version", VERSION.into()),
        ("timeout", host.timeout.as_secs().to_string()),
    ];
    let quoted = |value: String| value.replace('\'', r"'\''");
    let values = values.map(|(name, value)| format!("{name}='{}'\n", quoted(value)));
    Ok(format!("{{\n{}{SCRIPT}}}\n", values.concat()))
}

/// As `uname -sm` prints it.
pub fn platform() -> String {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("macos", "aarch64") => "Darwin arm64".into(),
        ("macos", machine) => format!("Darwin {machine}"),
        (_, machine) => format!("Linux {machine}"),
    }
}

async fn marked_line(output: &mut BufReader<ChildStdout>) -> Result<String> {
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut *output).take(4096);
        if !matches!(limited.read_until(b'\n', &mut line).await, Ok(1..)) {
            return Err(Error::new("it could not be reached"));
        }
        if let Some(rest) = String::from_utf8_lossy(&line).strip_prefix(MARK) {
            return Ok(rest.trim().to_owned());
        }
    }
}

async fn send_program(input: &mut ChildStdin, patience: Duration) -> Result<()> {
    let mut program = File::open(own_program()).context("read fanout's own file")?;
    let mut piece = vec![0; 256 << 10];
    loop {
        let read = program.read(&mut piece).context("read fanout's own file")?;
        if read == 0 {
            return Ok(());
        }
        let written = tokio::time::timeout(patience, input.write_all(&piece[..read])).await;
        let written = written.map_err(|_| silent(patience))?;
        written.context("copy fanout there")?;
    }
}

fn silent(patience: Duration) -> Error {
    Error::new(format!("it gave no answer in {} s", patience.as_secs()))
}

/// `found` is the host's platform, and what its own `fanout --version` printed.
fn unfit(found: &str) -> Error {
    let found = text::one_line(&text::clip(found, 200));
    let (theirs, version) = found.split_once(':').unwrap_or((&found, ""));
    let why = if theirs == platform() {
        "a copy of this fanout does not run there".to_owned()
    } else {
        format!("it is {theirs} and this is {}", platform())
    };
    let has = match version {
        "" => "no fanout on its PATH".to_owned(),
        other => format!("{other}, where this is {VERSION}"),
    };
    Error::new(format!("{why}, and it has {has}")).hint(format!("Install fanout {VERSION} there."))
}

async fn listen(mut errors: ChildStderr, said: Arc<Mutex<String>>, on_words: impl Fn(String)) {
    let mut piece = [0; 1024];
    while let Ok(read @ 1..) = errors.read(&mut piece).await {
        let mut said = lock(&said);
        *said += &String::from_utf8_lossy(&piece[..read]);
        *said = text::tail(&said, KEPT_BYTES).to_owned();
        if let Some(line) = said.trim_end().lines().next_back() {
            on_words(text::one_line(line));
        }
    }
}

impl Launcher {
    /// Ends it, and adds its last words to `why`.
    pub async fn end(mut self, why: Error) -> Error {
        let _ = tokio::time::timeout(LAST_WORDS_PATIENCE, self.child.wait()).await;
        self.child.end().await;
        let _ = tokio::time::timeout(LAST_WORDS_PATIENCE, self.listener).await;
        match text::one_line(&lock(&self.said)) {
            said if said.is_empty() => why,
            said => Error {
                message: format!("{} ({said})", why.message),
                ..why
            },
        }
    }
}
