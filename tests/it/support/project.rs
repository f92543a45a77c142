//! A real repository in a temporary folder, and the real binary run in it: with an emptied environment, a scratch
//! home, pinned git config and no agent on PATH. Dropping it ends any engine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

pub const FANOUT: &str = env!("CARGO_BIN_EXE_fanout");
/// Only a failing test waits this long. On a busy machine, a real agent takes a minute to start.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(if std::env::var_os("FANOUT_AGENTS_TESTED").is_some() {
        300
    } else {
        90
    })
});
const GIT_CONFIG: &str = "[user]\nname = Test User\nemail = test@example.com\n[init]\ndefaultBranch = main\n\
                          [gc]\nauto = 0\n[maintenance]\nauto = false\n";

/// The system's programs and the developer's git, less `gh` and any agent that fanout would detect and spend money with.
static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools");
    fs::create_dir_all(&tools).unwrap();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let git = std::env::split_paths(&path)
        .map(|folder| folder.join("git"))
        .find(|git| git.is_file());
    let system = ["/usr/bin", "/bin"]
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for program in git.into_iter().chain(system) {
        let name = program.file_name().unwrap();
        if ![
            "claude", "codex", "opencode", "kilo", "gemini", "rtk", "gh", "glab",
        ]
        .iter()
        .any(|agent| name == *agent)
        {
            let _ = symlink(&program, tools.join(name));
        }
    }
    tools
});

pub struct Project {
    /// Holds all the others. A good place for clones, remotes and further worktrees.
    pub root: PathBuf,
    /// The checkout, where commands run.
    pub path: PathBuf,
    pub home: PathBuf,
    /// A folder that confined commands may write to, for counting runs. They have it as `$NOTES`.
    pub notes: PathBuf,
    /// The whole environment of commands.
    pub env: BTreeMap<String, String>,
    _folder: tempfile::TempDir,
}

impl Project {
    /// A repository on `main`, with one commit that holds README.md.
    pub fn new() -> Self {
        Self::with(&[("README.md", "# Sample\n")])
    }

    /// A repository on `main`, with one commit that holds these files.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let project = Self::no_repository();
        project.git(&["init", "-q", "--template="]);
        for folder in ["hooks", "info"] {
            fs::create_dir_all(project.path.join(".git").join(folder)).unwrap();
        }
        project.commit(files);
        project
    }

    /// A plain `git clone` of this repository, with a home of its own.
    pub fn cloned(from: &Path) -> Self {
        let project = Self::no_repository();
        project.git(&[
            "clone",
            "-q",
            "--no-local",
            "--template=",
            from.to_str().unwrap(),
            ".",
        ]);
        project
    }

    /// Gives it a bare `origin` that has `main`, and gives that one's path.
    pub fn add_origin(&self) -> PathBuf {
        self.sh(
            "git init -q --bare --template= ../origin && git remote add origin ../origin && git push -qu origin main",
        )
        .ok();
        self.root.join("origin")
    }

    /// An empty folder, to `git init` or `git clone … .` in.
    pub fn no_repository() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("fanout-")
            .tempdir()
            .unwrap();
        let root = folder.path().canonicalize().unwrap();
        // The sandbox lets commands write to package caches.
        let path = root.join("repo");
        let home = root.join("home");
        let notes = root.join("home/.cache/pip");
        for folder in [&path, &notes, &root.join("bin"), &root.join("tmp")] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(home.join(".gitconfig"), GIT_CONFIG).unwrap();
        symlink(FANOUT, root.join("bin/fanout")).unwrap();
        let shown = |path: &Path| path.display().to_string();
        let env = [
            (
                "PATH",
                format!("{}/bin:{}", root.display(), TOOLS.display()),
            ),
            ("HOME", shown(&home)),
            ("TMPDIR", shown(&root.join("tmp"))),
            ("NOTES", shown(&notes)),
            ("GIT_CEILING_DIRECTORIES", shown(&root)),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("LANG", "C.UTF-8".into()),
            ("TZ", "UTC".into()),
        ];
        let project = Self {
            root,
            path,
            home,
            notes,
            env: env.map(|(name, value)| (name.into(), value)).into(),
            _folder: folder,
        };
        if is_all_strict() {
            project.user_config("");
        }
        project
    }

    /// Writes a file, by a path that is absolute or from the checkout, and makes its folders.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes an executable `sh` script. Those in `root/bin` are on PATH.
    pub fn script(&self, path: impl AsRef<Path>, body: &str) {
        self.write(&path, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path.join(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path.join(path);
        fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()))
    }

    /// The lines that commands have added to `$NOTES/name`.
    pub fn noted(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.notes.join(name))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    /// Lets every command go on that waits in `latch(name)`.
    pub fn release(&self, name: &str) {
        self.write(self.notes.join(format!("{name}.released")), "");
    }

    /// Blocks until a command waits in `latch(name)`.
    #[track_caller]
    pub fn wait_at(&self, name: &str) {
        wait_until(&format!("a command at latch {name}"), || {
            self.notes.join(format!("{name}.reached")).exists()
        });
    }

    pub fn user_config(&self, text: &str) {
        let mut text = text.to_owned();
        let lacks_level = is_all_strict() && !text.contains("level = ");
        if lacks_level && text.contains("[sandbox]\n") {
            text = text.replace("[sandbox]\n", "[sandbox]\nlevel = 'strict'\n");
        } else if lacks_level {
            text.insert_str(0, "sandbox.level = 'strict'\n");
        }
        self.write(self.home.join(".config/fanout/config.toml"), text);
    }

    /// Writes a TOML plan beside the checkout, and gives its path from there.
    pub fn plan(&self, text: &str) -> &'static str {
        self.write(self.root.join("plan.toml"), text);
        "../plan.toml"
    }

    /// Writes these files and commits them, and nothing else. Gives the commit.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, content) in files {
            self.write(path, content);
        }
        let paths: Vec<_> = files.iter().map(|(path, _)| *path).collect();
        self.git(&[&["--literal-pathspecs", "add", "-f", "--"], &paths[..]].concat());
        self.git(
            &[
                &[
                    "--literal-pathspecs",
                    "commit",
                    "-q",
                    "--allow-empty",
                    "-m",
                    "Add files",
                    "--",
                ],
                &paths[..],
            ]
            .concat(),
        );
        self.git(&["rev-parse", "HEAD"])
    }

    /// Any program, in the checkout and the project's environment.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(&self.path)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }

    /// Must succeed. Gives its output, less the white space at its end.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        Running::start(self.command("git", args))
            .wait()
            .ok()
            .stdout
            .trim_end()
            .to_owned()
    }

    pub fn sh(&self, script: &str) -> Ran {
        Running::start(self.command("sh", &["-c", script])).wait()
    }

    pub fn fanout(&self, args: &[&str]) -> Ran {
        self.spawn(args).wait()
    }

    pub fn fanout_with_input(&self, args: &[&str], input: &str) -> Ran {
        let mut command = self.command(FANOUT, args);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes())
            .and_then(|()| file.rewind())
            .unwrap();
        command.stdin(file);
        Running::start(command).wait()
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        let mut command = self.command(FANOUT, args);
        // A suite that a script has put in the background ignores SIGINT, and its children would inherit that.
        let heed_interrupts = || {
            // SAFETY: `signal` may be called between fork and exec.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: the closure neither allocates nor locks.
        unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, heed_interrupts) };
        Running::start(command)
    }

    /// `fanout run PLAN --yes --json` on this TOML plan.
    pub fn run(&self, plan: &str) -> Ran {
        self.fanout(&["run", self.plan(plan), "--yes", "--json"])
    }

    /// `fanout status --json`.
    #[track_caller]
    pub fn status(&self) -> Ran {
        self.fanout(&["status", "--json"]).ok()
    }

    /// Blocks until `status` shows the task in this state, and gives the task.
    #[track_caller]
    pub fn wait_for(&self, id: &str, state: &str) -> Value {
        let find = |status: &Ran| {
            status
                .tasks()
                .into_iter()
                .rfind(|task| task["id"] == id && task["state"] == state)
        };
        poll(|| find(&self.status()))
            .unwrap_or_else(|| panic!("{id} never became {state}\n{}", self.status()))
    }

    /// The ids in the branch's `Fanout-Task` trailers, oldest first.
    pub fn slices(&self, branch: &str) -> Vec<String> {
        let log = self.git(&[
            "log",
            "--reverse",
            "--format=%(trailers:key=Fanout-Task,valueonly)",
            branch,
            "--",
        ]);
        log.split_whitespace().map(String::from).collect()
    }

    /// The file as each commit of unlanded work has it.
    pub fn saved(&self, path: &str) -> Vec<String> {
        let commits = self.git(&["for-each-ref", "--format=%(objectname)", "refs/fanout/work"]);
        let shown = commits
            .lines()
            .map(|commit| self.sh(&format!("git show {commit}:{path}")));
        shown
            .filter(|shown| shown.code == 0)
            .map(|shown| shown.stdout)
            .collect()
    }

    /// The worktrees that git knows of in fanout's pool.
    pub fn pool(&self) -> Vec<PathBuf> {
        let listed = self.git(&["worktree", "list", "--porcelain"]);
        let paths = listed
            .lines()
            .filter_map(|line| line.strip_prefix("worktree "))
            .map(PathBuf::from);
        paths.filter(|path| path.starts_with(&self.home)).collect()
    }

    /// The running engine's process id.
    pub fn engine(&self) -> Option<i32> {
        let folder = self.engine_folder()?;
        let greeting = || {
            let mut line = String::new();
            BufReader::new(UnixStream::connect(folder.join("socket")).ok()?)
                .read_line(&mut line)
                .ok()?;
            serde_json::from_str::<Value>(&line).ok()?["pid"]
                .as_i64()
                .map(|pid| pid as i32)
        };
        poll(|| {
            if is_locked(&folder) {
                greeting().map(Some)
            } else {
                Some(None)
            }
        })
        .flatten()
    }

    #[track_caller]
    pub fn wait_for_no_engine(&self) {
        let folder = self.engine_folder();
        wait_until("the engine's end", || {
            folder.as_deref().is_none_or(|folder| !is_locked(folder))
        });
    }

    /// Ends the engine as a crash would.
    #[track_caller]
    pub fn kill_engine(&self) {
        signal(self.engine().expect("no engine is running"), libc::SIGKILL);
        self.wait_for_no_engine();
    }

    fn engine_folder(&self) -> Option<PathBuf> {
        let common = self
            .command("git", &["rev-parse", "--git-common-dir"])
            .output()
            .ok()?;
        let common = String::from_utf8(common.stdout)
            .ok()
            .filter(|path| !path.is_empty())?;
        Some(self.path.join(common.trim_end()).join("fanout"))
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let Some((engine, folder)) = self
            .engine()
            .and_then(|engine| Some((engine, self.engine_folder()?)))
        else {
            return;
        };
        signal(engine, libc::SIGTERM);
        if poll(|| (!is_locked(&folder)).then_some(())).is_none() {
            signal(engine, libc::SIGKILL);
        }
    }
}

/// `just test-strict` runs the tests of real tools and agents at that level.
pub fn is_all_strict() -> bool {
    std::env::var_os("FANOUT_TEST_STRICT").is_some()
}

/// Shell text that says it was reached, then waits for `Project::release`. It holds no quotes of TOML's literal kind.
pub fn latch(name: &str) -> String {
    format!("touch $NOTES/{name}.reached; until [ -e $NOTES/{name}.released ]; do sleep 0.05; done")
}

/// A `[[task]]` table whose work is a command. Keys written after it belong to it.
pub fn task(id: &str, write: &str, run: &str) -> String {
    format!(
        "[[task]]\nid = '{id}'\ngoal = 'Do {id}'\nwrite = '{write}'\nrun = {}\n",
        Value::from(run)
    )
}

/// A plan of these tasks, with one check for all of them.
pub fn checked(check: &str, tasks: &[String]) -> String {
    format!("verify = {}\n{}", Value::from(check), tasks.concat())
}

/// A task that adds the file `ID.txt`.
pub fn adds(id: &str) -> String {
    task(id, &format!("{id}.txt"), &format!("echo {id} > {id}.txt"))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(
        poll(|| holds().then_some(())).is_some(),
        "waited in vain for {what}"
    );
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: kill touches no memory.
    unsafe { libc::kill(pid, signal) };
}

fn poll<T>(mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match find() {
            None if started.elapsed() < *PATIENCE => {}
            found => return found,
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
}

fn is_locked(folder: &Path) -> bool {
    File::open(folder.join("engine.lock")).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// A program whose output goes to files. Dropping it kills it.
pub struct Running {
    child: Child,
    output: [tempfile::NamedTempFile; 2],
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let output = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = command
            .stdout(output[0].reopen().unwrap())
            .stderr(output[1].reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, output }
    }

    pub fn signal(&self, number: i32) {
        signal(self.child.id() as i32, number);
    }

    /// Blocks until its output or its progress holds `text`.
    #[track_caller]
    pub fn wait_to_say(&self, text: &str) {
        let said = poll(|| self.so_far(-1).text().contains(text).then_some(()));
        assert!(
            said.is_some(),
            "it never said {text:?}\n{}",
            self.so_far(-1)
        );
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        match poll(|| self.child.try_wait().unwrap()) {
            Some(status) => self.so_far(status.code().unwrap_or(-1)),
            None => panic!("it never ended\n{}", self.so_far(-1)),
        }
    }

    fn so_far(&self, code: i32) -> Ran {
        let [stdout, stderr] = self.output.each_ref().map(|file| {
            let mut bytes = Vec::new();
            file.reopen().unwrap().read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ran {
            code,
            stdout,
            stderr,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// How a program ended. Every failed assertion shows all of it.
pub struct Ran {
    /// -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit status {code}\n{self}");
        self
    }

    /// Asserts that its output or its progress holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?}\n{self}");
        self
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|cause| panic!("no JSON document: {cause}\n{self}"))
    }

    #[track_caller]
    pub fn tasks(&self) -> Vec<Value> {
        self.json()["tasks"].as_array().cloned().unwrap_or_default()
    }

    /// The newest task with this id.
    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        self.tasks()
            .into_iter()
            .rfind(|task| task["id"] == id)
            .unwrap_or_else(|| panic!("no task {id}\n{self}"))
    }

    #[track_caller]
    pub fn reason(&self, id: &str) -> String {
        self.task(id)["reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Every task as `id state`, in order and joined by commas.
    #[track_caller]
    pub fn states(&self) -> String {
        let state = |task: &Value| {
            format!(
                "{} {}",
                task["id"].as_str().unwrap(),
                task["state"].as_str().unwrap()
            )
        };
        self.tasks()
            .iter()
            .map(state)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The id of the first pending request of this kind.
    #[track_caller]
    pub fn request(&self, kind: &str) -> String {
        let json = self.json();
        let found = json["requests"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|request| request["kind"] == kind);
        found
            .and_then(|request| request["id"].as_str())
            .unwrap_or_else(|| panic!("no {kind} request\n{self}"))
            .into()
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "exit status {}\n--- stdout\n{}--- stderr\n{}",
            self.code, self.stdout, self.stderr
        )
    }
}
