//! Ordinary projects, with their real tools. A test that needs a tool which few machines have is ignored, and
//! `just test-projects` installs the tool and runs it.

mod fresh_verdicts;
mod git_and_hooks;
mod real_tools;
mod recipes;
mod weak_checks;

use std::os::unix::fs::symlink;

use crate::support::project::Project;

impl Project {
    /// Puts these programs on its PATH, from the folders in `FANOUT_TOOLS` or else from the developer's PATH.
    #[track_caller]
    pub fn with_tools(mut self, names: &[&str]) -> Self {
        let lists = ["FANOUT_TOOLS", "PATH"].map(|name| std::env::var_os(name).unwrap_or_default());
        for name in names {
            let mut folders = lists.iter().flat_map(std::env::split_paths);
            let Some(folder) = folders.find(|folder| folder.join(name).is_file()) else {
                panic!("{name} is not installed. Run `just test-projects`.");
            };
            symlink(folder.join(name), self.root.join("bin").join(name)).unwrap();
        }
        // rustup's proxies would look for the toolchain in the scratch home.
        if let Ok(toolchains) = std::env::var("RUSTUP_HOME") {
            self.env.insert("RUSTUP_HOME".into(), toolchains);
        }
        self
    }
}
