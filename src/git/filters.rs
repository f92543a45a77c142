//! Makes the user's clean and smudge filters work on the files of another worktree.
//!
//! A filter may count on anything in the checkout: a key or a store in its git directory, or an untracked helper.

use std::path::Path;

use super::{GitConfig, Repo, Setting};
use crate::text;

const LARGEST_SCRIPT: u64 = 64 << 10;

impl GitConfig {
    /// The filters' commands in force. Git LFS is left out, as it knows worktrees and reads files by their path.
    pub fn filters(&self) -> impl Iterator<Item = &Setting> {
        self.all().iter().filter(|setting| {
            let is_command = match setting.parts() {
                ("filter", Some(driver), "clean" | "smudge" | "process") => driver != "lfs",
                _ => false,
            };
            is_command
                && !setting.value.trim().is_empty()
                && self.get(&setting.key) == Some(setting.value.as_str())
        })
    }
}

impl Repo {
    /// The command for this filter under fanout's own git. It sees the user's git directory. It runs in the worktree,
    /// whose path it may write into a file, unless it needs what only the checkout has.
    pub(super) fn filter_for(&self, worktree: &Path, filter: &Setting) -> String {
        let may_open_the_file = match filter.parts() {
            (.., "process") => true,
            (.., "clean") => filter.value.contains("%f"),
            _ => false,
        };
        if !may_open_the_file && self.needs_the_checkout(worktree, &filter.value) {
            return format!(
                "unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; cd {} || exit; {}",
                path_word(filter, &self.checkout),
                in_place_of_shell(&filter.value)
            );
        }
        format!(
            r#"export GIT_INDEX_FILE="${{GIT_INDEX_FILE:-$GIT_DIR/index}}" GIT_DIR={}; {}"#,
            path_word(filter, &self.git_dir()),
            in_place_of_shell(&self.with_paths_in_checkout(filter, |_| true))
        )
    }

    /// Whether the command, or a script that it names, spells out a path below `.git` or one that the worktree lacks.
    fn needs_the_checkout(&self, worktree: &Path, command: &str) -> bool {
        let mut text = String::new();
        for word in command.split(' ') {
            // Such a word is made absolute.
            if !self.checkout.join(word).is_file() {
                text += &format!("{word} ");
            }
        }
        text += &self.scripts_of(command);

        // What is before a slash may be a variable that holds the top of the worktree.
        let mut paths = path_words(&text).flat_map(|word| {
            let below = word.split_once('/').map(|(_, below)| below);
            [word, below.unwrap_or(word)]
        });
        paths.any(|path| {
            path.starts_with(".git/")
                || self.checkout.join(path).is_file() && !worktree.join(path).exists()
        })
    }

    /// Whether the filter works only where `.git` is a folder.
    pub fn spells_out_git_folder(&self, filter: &Setting) -> bool {
        filter.value.contains(".git/") || self.scripts_of(&filter.value).contains(".git/")
    }

    /// The text of the small files that the command names, on PATH or in the checkout.
    fn scripts_of(&self, command: &str) -> String {
        let mut text = String::new();
        for word in path_words(command) {
            let script = self.env.which(word).unwrap_or(self.checkout.join(word));
            let found = script.metadata();
            if found.is_ok_and(|found| found.is_file() && found.len() <= LARGEST_SCRIPT) {
                text += &std::fs::read_to_string(script).unwrap_or_default();
            }
        }
        text
    }

    /// The filter's command, with each `chosen` word that is a relative path in the checkout made absolute.
    pub fn with_paths_in_checkout(
        &self,
        filter: &Setting,
        chosen: impl Fn(&str) -> bool,
    ) -> String {
        let checkout = path_word(filter, &self.checkout);
        let words = filter.value.split(' ').enumerate().map(|(at, word)| {
            let is_on_path = at == 0 && !word.contains('/');
            let is_path = word.contains(['/', '.']) && !word.starts_with('/') && !is_on_path;
            if is_path && self.checkout.join(word).is_file() && chosen(word) {
                format!("{checkout}/{word}")
            } else {
                word.to_owned()
            }
        });
        words.collect::<Vec<_>>().join(" ")
    }
}

fn path_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"/._-".contains(c))
        .filter(|word| !word.is_empty())
}

/// git expands `%` in the commands that it runs for each file.
fn path_word(filter: &Setting, path: &Path) -> String {
    let word = text::shell_word(&path.to_string_lossy());
    match filter.parts() {
        (.., "process") => word,
        _ => word.replace('%', "%%"),
    }
}

/// So that a filter that hangs is named, and not the shell around it.
fn in_place_of_shell(command: &str) -> String {
    let program = command.split_whitespace().next().unwrap_or_default();
    let is_shells_own = matches!(program, "exec" | "." | ":" | "!" | "command" | "eval");
    if is_shells_own || program.contains('=') || command.contains(['|', '&', ';', '(', '\n']) {
        command.to_owned()
    } else {
        format!("exec {command}")
    }
}
