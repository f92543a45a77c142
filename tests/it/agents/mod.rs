//! Outside agents as workers and in the other roles. Most tests share one task: to put the letter b in a.txt.

mod billing;
mod command;
mod endings;
mod odd_reports;
mod real;
mod recorded;

use std::cell::RefCell;
use std::path::Path;

pub use real::ready_to_open;
use serde_json::Value;

use crate::support::project::{self, Ran, wait_until};

/// What the check prints when it fails. Its command doesn't hold these words, so only a fix round does.
const NEEDS_B: &str = "needs-letter-b";
const CHECK: &str =
    "test ! -e a.txt || grep -qx b a.txt || { echo needs letter b | tr -s [:blank:] -; false; }";
const PLAN: &str = "[[task]]\nid = 'letter'\ngoal = 'Write the letter'\nwrite = 'a.txt'\n";
/// The same task, as the arguments of `propose_tasks`.
const PROPOSAL: &str = r#"{"tasks": [{"id": "letter", "goal": "Write the letter", "write": ["a.txt"], "done": ["a.txt holds b"]}]}"#;

/// A repository with that plan, and a profile `agent` as its worker.
struct Project {
    base: project::Project,
    config: RefCell<Config>,
}

/// The user's config, which is written once a test has set any of it.
struct Config {
    profile: String,
    roles: toml::Table,
    checks: Vec<String>,
}

impl Project {
    fn new() -> Self {
        let roles = toml::Table::from_iter([("worker".to_owned(), "agent".into())]);
        let config = Config {
            profile: String::new(),
            roles,
            checks: vec![CHECK.into()],
        };
        let project = Self {
            base: project::Project::new(),
            config: config.into(),
        };
        project.plan(PLAN);
        project
    }

    fn checkout(&self) -> &Path {
        &self.base.path
    }

    fn home(&self) -> &Path {
        &self.base.home
    }

    fn set(&mut self, name: &str, value: &str) {
        self.base.env.insert(name.into(), value.into());
    }

    fn search_first(&mut self, folder: impl AsRef<Path>) {
        self.set(
            "PATH",
            &format!("{}:{}", folder.as_ref().display(), self.base.env["PATH"]),
        );
    }

    fn write_home(&self, path: &str, content: &str) {
        self.base.write(self.home().join(path), content);
    }

    /// `profile` is the body of `[profile.agent]`, and any tables after it.
    fn configure(&self, profile: &str) {
        self.change(|config| config.profile = profile.into());
    }

    fn give(&self, role: &str, profile: &str) {
        self.change(|config| drop(config.roles.insert(role.into(), profile.into())));
    }

    fn check_first(&self, command: &str) {
        self.change(|config| config.checks.insert(0, command.into()));
    }

    fn change(&self, change: impl FnOnce(&mut Config)) {
        change(&mut self.config.borrow_mut());
        let Config {
            profile,
            roles,
            checks,
        } = &*self.config.borrow();
        let checks = toml::Value::from(checks.clone());
        self.base.user_config(&format!(
            "verify = {checks}\ncheck_retries = 0\n[roles]\n{roles}[profile.agent]\n{profile}\n"
        ));
    }

    fn plan(&self, text: &str) {
        self.base.plan(text);
    }

    #[track_caller]
    fn ok(&self, args: &[&str]) -> String {
        self.base.fanout(args).ok().text()
    }

    fn start(&self, flags: &[&str]) -> Ran {
        self.base
            .fanout(&[&["run", "../plan.toml", "--yes"], flags].concat())
    }

    #[track_caller]
    fn run(&self) -> Value {
        self.start(&["--json"]).json()
    }

    #[track_caller]
    fn detach(&self) {
        self.start(&["--detach"]).ok();
    }

    #[track_caller]
    fn ask(&self, words: &str) -> Value {
        if !self.config.borrow().profile.is_empty() {
            self.give("coordinator", "agent");
        }
        self.base.fanout(&["ask", words, "--yes", "--json"]).json()
    }

    #[track_caller]
    fn resume(&self) -> Value {
        self.base.fanout(&["resume", "--yes"]);
        self.wait()
    }

    /// The status, once nothing more can move.
    #[track_caller]
    fn wait(&self) -> Value {
        self.base.fanout(&["wait"]);
        self.status()
    }

    #[track_caller]
    fn status(&self) -> Value {
        self.base.status().json()
    }

    /// What the task's pane has shown.
    fn log(&self) -> String {
        self.base.fanout(&["show", "letter", "--log"]).text()
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl FnMut() -> bool) {
        wait_until(what, holds);
    }

    /// The command lines of the live processes that were started for a task of this project.
    fn workers(&self) -> Vec<String> {
        let read = |process: &Path, name| std::fs::read(process.join(name)).unwrap_or_default();
        let words = |bytes: Vec<u8>| {
            String::from_utf8_lossy(&bytes)
                .replace('\0', " ")
                .trim_end()
                .to_owned()
        };
        let processes = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let is_ours = |process: &std::path::PathBuf| {
            let env = words(read(process, "environ"));
            env.contains("FANOUT_TASK=") && env.contains(self.base.root.to_str().unwrap())
        };
        processes
            .filter(is_ours)
            .map(|process| words(read(&process, "cmdline")))
            .collect()
    }

    /// The letter landed, as one slice that holds nothing else.
    #[track_caller]
    fn assert_landed(&self, report: &Value) {
        let landed = |task: &Value| task["id"] == "letter" && task["state"] == "landed";
        assert!(
            report["tasks"].as_array().unwrap().iter().any(landed),
            "{report}\n{}",
            self.log()
        );
        assert_eq!(self.base.slices("main"), ["letter"]);
        assert_eq!(
            self.base.git(&["show", "--format=", "--name-only", "main"]),
            "a.txt"
        );
        assert_eq!(
            (
                self.base.read("a.txt"),
                self.base.git(&["status", "--short"])
            ),
            ("b\n".into(), String::new())
        );
    }
}

#[track_caller]
fn assert_reason(report: &Value, state: &str, words: &str) {
    let task = &report["tasks"][0];
    assert!(
        task["state"] == state && task["reason"].as_str().unwrap_or_default().contains(words),
        "{report}"
    );
}
