//! The files that checks run, as opposed to those that they read or test.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::error::Result;
use crate::git::{Repo, lossy};
use crate::plan::id::Oid;
use crate::plan::script::{self, Call};
use crate::recipes::kinds::{self, FileKinds, TaskFile};

/// A script with one of these in its name judges other code.
const JUDGE_WORDS: [&str; 16] = [
    "test", "tests", "runtest", "runtests", "spec", "check", "checks", "verify", "validate",
    "lint", "ci", "smoke", "e2e", "qa", "gate", "suite",
];
/// A file of this name is the product, which a check may well run to see that it starts.
const PRODUCT_STEMS: [&str; 7] = ["main", "__main__", "app", "index", "cli", "server", "lib"];
/// With one of these, an interpreter takes the file as data or hands it to a runner.
const NOT_RUN_OPTIONS: [&str; 7] = ["-c", "-m", "-n", "-l", "-p", "--check", "--test"];
/// What follows one of these is a command again, as in `uv run` and `bundle exec`.
const RUN_WORDS: [&str; 2] = ["run", "exec"];
/// How many files are followed. Scripts may call each other in a circle.
const MOST_FOLLOWED: usize = 50;

#[derive(Default)]
pub struct CheckScripts {
    /// Each file that a check is, with that check.
    pub own: BTreeMap<String, String>,
    /// The scripts that these and the task files lead to.
    pub reached: BTreeSet<String>,
    /// Patterns for the names of the task files that are run, such as `Makefile`.
    pub task_files: BTreeSet<String>,
    /// The names of the commands that are run from a manifest's table, such as `test`.
    pub task_names: BTreeSet<String>,
}

/// A call, and whether the script that it runs is a judge whatever its name.
struct Step {
    call: Call,
    may_be_whole_check: bool,
}

struct Search<'a> {
    repo: &'a Repo,
    commit: &'a Oid,
    kinds: FileKinds<'a>,
    found: CheckScripts,
    followed: BTreeSet<String>,
    ahead: Vec<Step>,
}

impl CheckScripts {
    /// As `commit` has the scripts and task files.
    pub async fn find(
        repo: &Repo,
        kinds: FileKinds<'_>,
        commit: &Oid,
        checks: &[String],
    ) -> Result<Self> {
        let mut search = Search {
            repo,
            commit,
            kinds,
            found: Self::default(),
            followed: BTreeSet::new(),
            ahead: Vec::new(),
        };
        for check in checks {
            search.add_commands(check, "", true);
            for step in &search.ahead {
                if let Some(path) = script_of(step, kinds) {
                    search.found.own.entry(path).or_insert(check.clone());
                }
            }
        }
        while let Some(step) = search.ahead.pop() {
            search.follow(&step).await?;
        }
        Ok(search.found)
    }

    pub fn has(&self, path: &str) -> bool {
        self.own.contains_key(path) || self.reached.contains(path)
    }
}

impl Search<'_> {
    fn add_commands(&mut self, script: &str, folder: &str, may_be_whole_check: bool) {
        for mut call in script::calls(script) {
            call.folder.insert_str(0, folder);
            self.ahead.push(Step {
                call,
                may_be_whole_check,
            });
        }
    }

    async fn follow(&mut self, step: &Step) -> Result<()> {
        let call = &step.call;
        if let Some(path) = script_of(step, self.kinds) {
            if !kinds::file_name(&path).contains('.') || kinds::is_shell_script(&path) {
                let text = self.read_once(&path, "").await?;
                self.add_commands(&text, &call.folder, false);
            }
            self.found.reached.insert(path);
        }

        let runs = |file: &&TaskFile| {
            let mut programs = call.words.iter().map(|word| kinds::file_name(word));
            programs.any(|program| file.programs.iter().any(|known| known == program))
        };
        for task_file in self.kinds.task_files().filter(runs) {
            for name in &task_file.names {
                let path = resolve(&call.folder, name).unwrap_or_default();
                match &task_file.table {
                    Some(table) => self.follow_table(call, &path, table).await?,
                    None => self.follow_rules(call, &path, name).await?,
                }
            }
        }
        Ok(())
    }

    /// The commands of a manifest that the call names, with those that run before and after them.
    async fn follow_table(&mut self, call: &Call, path: &str, table: &str) -> Result<()> {
        let words = &call.words[1..];
        let text = self.read_once(path, &words.join(" ")).await?;
        let manifest: Value = serde_json::from_str(&text).unwrap_or_default();
        for word in words {
            for name in [format!("pre{word}"), word.clone(), format!("post{word}")] {
                if let Some(command) = manifest[table][&name].as_str() {
                    self.add_commands(command, &call.folder, true);
                }
                self.found.task_names.insert(name);
            }
        }
        Ok(())
    }

    /// Every indented line, whichever rule it is of.
    async fn follow_rules(&mut self, call: &Call, path: &str, name: &str) -> Result<()> {
        self.found.task_files.insert(name.to_owned());
        let text = self.read_once(path, "").await?;
        for line in text.lines().filter(|line| line.starts_with([' ', '\t'])) {
            let command = line.trim_start_matches([' ', '\t', '@', '-']);
            self.add_commands(command, &call.folder, false);
        }
        Ok(())
    }

    /// Empty if there is no such file, or it has been read for this purpose.
    async fn read_once(&mut self, path: &str, purpose: &str) -> Result<String> {
        let is_new = self.followed.len() < MOST_FOLLOWED
            && self.followed.insert(format!("{path}\0{purpose}"));
        if !is_new || path.is_empty() || path.contains('*') {
            return Ok(String::new());
        }
        let bytes = self.repo.file(self.commit, path).await?.unwrap_or_default();
        Ok(lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }
}

pub fn is_named_as_judge(name: &str) -> bool {
    kinds::words(&name.to_lowercase()).any(|word| JUDGE_WORDS.contains(&word))
}

/// The judge that this step runs, if it runs one.
fn script_of(step: &Step, kinds: FileKinds) -> Option<String> {
    let (word, arguments) = file_that_is_run(&step.call.words, kinds)?;
    let path = resolve(&step.call.folder, word)?;
    let own_path = word.trim_start_matches("./");
    let stem = kinds::stem(&path);
    if kinds::is_in_source_folder(own_path) && !kinds.is_test(&path) {
        return None;
    }

    // A program that is given input, or whose output is looked at, is the one under test.
    let is_under_test = step.call.is_read || arguments.iter().any(|word| !word.starts_with('-'));
    let is_whole_check =
        step.may_be_whole_check && !is_under_test && !PRODUCT_STEMS.contains(&stem);
    let is_judge = is_whole_check
        || is_named_as_judge(stem)
        || kinds.is_test(&path)
        || kinds.is_tooling(&path)
        || kinds::is_of_ci(&path)
        || kinds::is_in_script_folder(own_path) && !step.call.is_read;
    is_judge.then_some(path)
}

/// With its arguments.
fn file_that_is_run<'a>(words: &'a [String], kinds: FileKinds) -> Option<(&'a str, &'a [String])> {
    let (program, rest) = words.split_first()?;
    let is_interpreter = script::is_shell(program)
        || [".", "source"].contains(&program.as_str())
        || kinds.is_interpreter(program);
    let first_operand = |words: &[String]| words.iter().position(|word| !word.starts_with('-'));

    if !is_interpreter && program.contains('/') {
        return Some((program, rest));
    }
    if let Some((verb, command)) = rest.split_first()
        && RUN_WORDS.contains(&verb.as_str())
    {
        let command = &command[first_operand(command)?..];
        return match command.split_first() {
            Some((file, arguments)) if kinds.is_code(file) => Some((file, arguments)),
            _ => file_that_is_run(command, kinds),
        };
    }

    let is_file = |word: &String| !word.starts_with('-') && word.contains(['.', '/']);
    let at = rest.iter().position(is_file).or(first_operand(rest))?;
    let is_only_read = rest[..at]
        .iter()
        .any(|option| NOT_RUN_OPTIONS.contains(&option.as_str()));
    // An interpreter that no recipe knows is told from a linter by the script's name.
    let is_run = is_interpreter || at == 0 && is_unknown_runner(program, &rest[0], kinds);
    (is_run && !is_only_read).then(|| (rest[at].as_str(), &rest[at + 1..]))
}

/// As in `lua run_tests.lua`, where the program is named after the script's language.
fn is_unknown_runner(program: &str, file: &str, kinds: FileKinds) -> bool {
    let extension = file.rsplit_once('.').map(|(_, end)| end.to_lowercase());
    !kinds.is_code(file)
        && is_named_as_judge(kinds::stem(file))
        && extension.is_some_and(|end| !end.is_empty() && program.to_lowercase().starts_with(&end))
}

/// From the repository's root. `None` if it is outside.
fn resolve(folder: &str, path: &str) -> Option<String> {
    let path = path.strip_prefix("$PWD/").unwrap_or(path);
    if path.starts_with('/') || folder.starts_with('/') {
        return None;
    }
    let mut names = Vec::new();
    for name in folder.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => {
                names.pop()?;
            }
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipes::Recipes;

    fn own_script(check: &str) -> Option<String> {
        script::calls(check).into_iter().find_map(|call| {
            let step = Step {
                call,
                may_be_whole_check: true,
            };
            script_of(&step, FileKinds::of(&Recipes::default()))
        })
    }

    #[test]
    fn a_checks_own_script_is_told_from_the_files_that_it_tests() {
        for (check, script) in [
            ("sh check.sh", "check.sh"),
            ("bash -eu ./anything.sh 2>&1 | tail", "anything.sh"),
            ("./scripts/test --fast unit", "scripts/test"),
            ("cd web && node ../tools/all.js", "tools/all.js"),
            ("CI=1 uv run python3 -W error run_tests.py", "run_tests.py"),
            ("uv run check.py", "check.py"),
            ("lua run_tests.lua", "run_tests.lua"),
            ("./gradlew test", "gradlew"),
        ] {
            assert_eq!(own_script(check).as_deref(), Some(script), "{check}");
        }
        for check in [
            "grep -q done check.sh",
            "sh -n greet.sh",
            "shellcheck test.sh",
            "sh greet.sh | grep -q hello",
            "test \"$(sh greet.sh)\" = hello",
            "python3 calc.py 1 2",
            "python3 app.py",
            "node src/check.js",
            "python3 -m pytest tests/test_a.py",
            "node --test a.test.js",
            "/usr/bin/true",
        ] {
            assert_eq!(own_script(check), None, "{check}");
        }
    }
}
