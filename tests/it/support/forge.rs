//! A stand-in for `gh` or `glab` on a project's PATH, with a forge behind it whose repository is the project's `origin`.
//!
//! With `FANOUT_FORGE_PROGRAMS` set to a folder that has the real programs, they run in its place against that forge.

use std::fs::{self, File};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::project::Project;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/forge.py");

pub struct Forge {
    folder: PathBuf,
}

impl Forge {
    /// Gives the project an `origin` with `main`, so commit its files first.
    pub fn github(project: &Project) -> Self {
        Self::new(project, "gh", "github.test")
    }

    pub fn gitlab(project: &Project) -> Self {
        Self::new(project, "glab", "gitlab.test")
    }

    fn new(project: &Project, program: &str, host: &str) -> Self {
        let origin = project.add_origin();
        // The programs learn the host from this one, which nothing fetches from.
        let address = format!("https://{host}/acme/tool.git");
        project.git(&["remote", "add", "forge", &address]);

        let folder = project.root.join("forge");
        let programs = std::env::var("FANOUT_FORGE_PROGRAMS").ok();
        let state = json!({"origin": origin, "programs": programs, "ci": null, "held": false, "jobs": [], "pulls": []});
        project.write(folder.join("state.json"), state.to_string());
        let start = format!(
            "exec python3 -I '{SCRIPT}' '{}' {program} \"$@\"",
            folder.display()
        );
        project.script(project.root.join("bin").join(program), &start);
        Self { folder }
    }

    /// CI runs this on the files of each head. Its one job is `test`, of the workflow `CI`.
    pub fn ci(&self, script: &str) {
        self.change(|state| state["ci"] = script.into());
    }

    /// While it is held, CI is running.
    pub fn hold_ci(&self, held: bool) {
        self.change(|state| state["held"] = held.into());
    }

    /// Each has `number`, `branch`, `base`, `title`, `body`, `draft`, `state`, `threads` and `reviews`.
    pub fn pulls(&self) -> Vec<Value> {
        self.change(|state| state["pulls"].as_array().cloned().unwrap())
    }

    #[track_caller]
    pub fn body(&self, number: usize) -> String {
        self.pulls()[number - 1]["body"].as_str().unwrap().into()
    }

    pub fn edit(&self, number: usize, edit: impl FnOnce(&mut Value)) {
        self.change(|state| edit(&mut state["pulls"][number - 1]));
    }

    /// Adds to the thread on this line, or starts it. `me` opened the pull request, and `stranger` is no member.
    pub fn comment(&self, number: usize, author: &str, (path, line): (&str, u64), body: &str) {
        self.edit(number, |pull| {
            let threads = pull["threads"].as_array_mut().unwrap();
            let is_here = |thread: &Value| thread["path"] == path && thread["line"] == line;
            let at = threads.iter().position(is_here).unwrap_or_else(|| {
                threads
                    .push(json!({"path": path, "line": line, "resolved": false, "comments": []}));
                threads.len() - 1
            });
            let comments = threads[at]["comments"].as_array_mut().unwrap();
            let id = number * 10_000 + at * 100 + comments.len();
            comments.push(json!({"id": id, "author": author, "body": body}));
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Value) -> T) -> T {
        let lock = File::create(self.folder.join("lock")).unwrap();
        lock.lock().unwrap();
        let path = self.folder.join("state.json");
        let mut state = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let result = change(&mut state);
        fs::write(path, state.to_string()).unwrap();
        result
    }
}
