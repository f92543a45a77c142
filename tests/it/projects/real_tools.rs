//! The sandbox and a worktree's place fit real tools, and keep each tree's apart from the user's.

mod beside;
mod build_output;
mod daemons;
mod environments;
mod place;
mod stores;
mod temporary_files;
mod trust;

use crate::support::project::{Project, checked, latch, task};
use crate::support::skip::skipped_without;

const UNCONFINED: &str = "[sandbox]\nmode = 'off'\n";
const SHARED_TMP: &str = "[sandbox]\nprivate_tmp = false\n";

impl Project {
    fn set(&mut self, name: &str, value: impl AsRef<std::path::Path>) {
        let value = value.as_ref().display().to_string();
        self.env.insert(name.into(), value);
    }

    /// If not, the test is said to be skipped.
    fn has_private_tmp(&self) -> bool {
        let is_private = self.fanout(&["doctor"]).text().contains("a private /tmp");
        if !is_private {
            skipped_without("mount namespaces");
        }
        is_private
    }

    /// A digest of the names and contents of all below this folder, but for Python's bytecode.
    fn contents_of(&self, folder: &str) -> String {
        let files = format!("find {folder} -name __pycache__ -prune -o -type f -exec cksum {{}} +");
        self.sh(&format!("{files} | sort | cksum")).ok().stdout
    }

    /// Tasks `a` and `b` each run `command`, wait until the other has too, and run it again. Both must land.
    fn lands_side_by_side(&self, command: &str) {
        let twice = |id: &str| {
            let script = format!(
                "set -e; {command}; {}; {command}; touch {id}.txt",
                latch(id)
            );
            task(id, &format!("{id}.txt"), &script)
        };
        let plan = self.plan(&checked(command, &[twice("a"), twice("b")]));
        let running = self.spawn(&["run", plan, "--yes"]);
        for id in ["a", "b"] {
            self.wait_at(id);
        }
        for id in ["a", "b"] {
            self.release(id);
        }
        running.wait().ok();
        assert_eq!(self.slices("main").len(), 2);
    }
}

/// A cargo package whose program prints what `src/word.txt` holds.
fn cargo_project() -> Project {
    let project = Project::with(&[
        (".gitignore", "/target\nCargo.lock\n"),
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n"),
        (
            "src/main.rs",
            "fn main() { print!(\"{}\", include_str!(\"word.txt\")); }\n",
        ),
        ("src/word.txt", "good\n"),
    ]);
    project.with_tools(&["cargo", "rustc"])
}
