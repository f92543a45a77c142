//! The changes of a slice to what judges it: tests, their config, the checks' scripts, CI and hooks.

use std::collections::BTreeMap;

use serde_json::Value;

use super::check_scripts::{CheckScripts, is_named_as_judge};
use crate::error::Result;
use crate::git::{ChangedFile, Repo, lossy};
use crate::plan::gate::{CONFIG_FILE, ChangeKind};
use crate::plan::id::Oid;
use crate::plan::remark::{JudgeChange, JudgeKind};
use crate::recipes::kinds::{self, FileKinds};

/// A larger test or manifest counts as changed, unread.
const MAX_READ_BYTES: u64 = 1 << 20;
/// How many files' contents are held at a time.
const FILES_AT_ONCE: usize = 32;
/// A test that is added brings changes to such lines.
const IMPORT_STARTS: [&str; 6] = ["import ", "from ", "use ", "using ", "#include", "require"];

/// `files` differ from `parent`. The gravest come first.
pub async fn changes(
    repo: &Repo,
    kinds: FileKinds<'_>,
    parent: &Oid,
    checks: &[String],
    files: &[ChangedFile],
) -> Result<Vec<JudgeChange>> {
    let judges = Judges {
        kinds,
        scripts: CheckScripts::find(repo, kinds, parent, checks).await?,
    };
    let mut changes = Vec::new();
    for some in files.chunks(FILES_AT_ONCE) {
        let worth_reading = some.iter().filter(|file| judges.needs_text(file));
        let texts = texts(repo, worth_reading).await?;
        for file in some {
            let text = |blob: &Option<Oid>| match blob {
                Some(blob) => texts.get(blob.as_str()).map(String::as_str),
                None => Some(""),
            };
            let edit = text(&file.old).zip(text(&file.new));
            if let Some(kind) = judges.kind_of(file, edit.map(|(old, new)| Edit { old, new })) {
                let path = file.change.path.clone();
                changes.push(JudgeChange { path, kind });
            }
        }
    }
    changes.sort_by(|one, other| one.kind.cmp(&other.kind));
    Ok(changes)
}

/// Both sides of each file, by their objects.
async fn texts<'a>(
    repo: &Repo,
    files: impl Iterator<Item = &'a ChangedFile>,
) -> Result<BTreeMap<&'a str, String>> {
    let blobs: Vec<_> = files
        .flat_map(|file| file.old.iter().chain(&file.new))
        .collect();
    if blobs.is_empty() {
        return Ok(BTreeMap::new());
    }
    let sizes = repo.blob_sizes(&blobs).await?;
    let small: Vec<_> = (blobs.into_iter().zip(sizes))
        .filter(|(_, bytes)| *bytes <= MAX_READ_BYTES)
        .map(|(blob, _)| blob)
        .collect();
    let contents = repo.small_blob_contents(&small).await?;
    let texts = contents
        .iter()
        .map(|bytes| lossy(bytes).trim_start_matches('\u{feff}').to_owned());
    Ok(small.into_iter().map(Oid::as_str).zip(texts).collect())
}

struct Judges<'a> {
    kinds: FileKinds<'a>,
    scripts: CheckScripts,
}

#[derive(Clone, Copy)]
struct Edit<'a> {
    old: &'a str,
    new: &'a str,
}

impl Judges<'_> {
    fn needs_text(&self, file: &ChangedFile) -> bool {
        let path = &file.change.path;
        let holds_tests = self.kinds.is_test(path) || !self.kinds.test_marks(path).is_empty();
        file.old.is_some() && (holds_tests || self.is_manifest_with_settings(path))
    }

    fn is_manifest_with_settings(&self, path: &str) -> bool {
        !self.kinds.test_settings(path).is_empty() || self.table_of(path).is_some()
    }

    fn table_of(&self, path: &str) -> Option<&str> {
        let mut task_files = self.kinds.task_files();
        let task_file = task_files.find(|file| kinds::any_fits(&file.names, path))?;
        task_file.table.as_deref()
    }

    /// `edit` is `None` where the file was not read.
    fn kind_of(&self, file: &ChangedFile, edit: Option<Edit>) -> Option<JudgeKind> {
        let path = &file.change.path;
        let how = file.change.kind;
        if self.scripts.has(path) {
            return self.kind_of_script(path, how, edit);
        }

        let is_task_file = |name: &String| kinds::any_fits(&[name], path);
        if path.eq_ignore_ascii_case(CONFIG_FILE) {
            Some(JudgeKind::FanoutConfig)
        } else if kinds::is_of_ci(path) {
            Some(JudgeKind::Ci)
        } else if self.kinds.is_hook(path) {
            Some(JudgeKind::Hook)
        } else if self.kinds.is_test_config(path) {
            Some(JudgeKind::TestConfig)
        } else if self.scripts.task_files.iter().any(is_task_file) {
            Some(JudgeKind::RunByCheck)
        } else if how == ChangeKind::Added {
            None
        } else if self.is_manifest_with_settings(path) {
            let differ =
                |edit: Edit| self.settings(path, edit.old) != self.settings(path, edit.new);
            edit.is_none_or(differ).then_some(JudgeKind::TestConfig)
        } else if self.kinds.is_test(path) && !kinds::is_prose(path) {
            self.kind_of_test(path, how, edit)
        } else {
            self.kind_of_source(path, how, edit?)
        }
    }

    fn kind_of_script(&self, path: &str, how: ChangeKind, edit: Option<Edit>) -> Option<JudgeKind> {
        // A file of tests that a check runs by name may gain more of them.
        if self.kinds.is_test_case(path) {
            let may_end_early = |line: &&str| line.to_lowercase().contains("exit");
            let exits = edit.is_some_and(|edit| edit.added().iter().any(may_end_early));
            if how == ChangeKind::Added || !exits && self.kind_of_test(path, how, edit).is_none() {
                return None;
            }
        }
        Some(match self.scripts.own.get(path) {
            Some(check) if how != ChangeKind::Added => JudgeKind::OwnScript {
                check: check.clone(),
            },
            _ => JudgeKind::RunByCheck,
        })
    }

    fn kind_of_test(&self, path: &str, how: ChangeKind, edit: Option<Edit>) -> Option<JudgeKind> {
        if how == ChangeKind::Deleted {
            return Some(JudgeKind::DeletedTest);
        }
        let Some(edit) = edit else {
            return Some(JudgeKind::ChangedTest);
        };
        if self.adds_skip_mark(path, edit) {
            return Some(JudgeKind::SkipMark);
        }
        let is_import = |line: &&str| {
            IMPORT_STARTS.iter().any(|start| line.starts_with(start)) || line.contains("= require(")
        };
        // A line more in a file of expected output changes a test, where one in code may begin a new one.
        let is_changed = !self.kinds.is_code(path)
            || !edit.removed().iter().all(is_import)
            || edit.added().iter().copied().any(turns_code_off);
        is_changed.then_some(JudgeKind::ChangedTest)
    }

    /// Some languages keep tests inside their sources.
    fn kind_of_source(&self, path: &str, how: ChangeKind, edit: Edit) -> Option<JudgeKind> {
        if self.adds_skip_mark(path, edit) {
            return Some(JudgeKind::SkipMark);
        }
        let marks = self.kinds.test_marks(path);
        let is_of_test = |line: &&str| marks.iter().any(|mark| line.starts_with(mark));
        if !edit.removed().iter().any(is_of_test) {
            None
        } else if how == ChangeKind::Deleted {
            Some(JudgeKind::DeletedTest)
        } else {
            Some(JudgeKind::ChangedTest)
        }
    }

    fn adds_skip_mark(&self, path: &str, edit: Edit) -> bool {
        let marks = self.kinds.skip_marks(path);
        let has_mark = |line: &&str| marks.iter().any(|mark| holds_mark(line, mark));
        edit.added().iter().any(has_mark)
    }

    /// The parts of a manifest that say how its tests are run.
    fn settings(&self, path: &str, text: &str) -> BTreeMap<String, Value> {
        let manifest = read_manifest(path, text);
        let mut settings = BTreeMap::new();
        for key in self.kinds.test_settings(path) {
            let value = key.split('.').fold(&manifest, |value, name| &value[name]);
            settings.insert(key.to_owned(), value.clone());
        }
        if let Some(table) = self.table_of(path) {
            for (name, command) in manifest[table].as_object().into_iter().flatten() {
                let is_test = kinds::words(name).next() == Some("test");
                let is_run = self.scripts.task_names.contains(name)
                    || !self.scripts.task_names.is_empty() && is_named_as_judge(name);
                if is_test || is_run {
                    settings.insert(format!("{table}.{name}"), command.clone());
                }
            }
        }
        settings
    }
}

/// An early end, or the start of a comment or a branch that takes in the lines after it.
fn turns_code_off(line: &str) -> bool {
    let line = line.trim_end_matches(';').to_lowercase();
    [
        "return",
        "return none",
        "return ok(())",
        "exit",
        "/*",
        "#if 0",
        "=begin",
    ]
    .contains(&line.as_str())
        || ["exit(", "if false", "if (false"]
            .iter()
            .any(|mark| holds_mark(&line, mark))
}

/// `xit(` is no mark in `exit(`.
fn holds_mark(line: &str, mark: &str) -> bool {
    let may_follow_a_word = !mark.starts_with(char::is_alphabetic);
    line.match_indices(mark)
        .any(|(at, _)| may_follow_a_word || !line[..at].ends_with(char::is_alphanumeric))
}

/// Null if it is damaged. An INI file gives each section's lines.
fn read_manifest(path: &str, text: &str) -> Value {
    if path.ends_with(".json") {
        return serde_json::from_str(text).unwrap_or_default();
    }
    if path.ends_with(".toml") {
        return toml::from_str(text).unwrap_or_default();
    }
    let mut sections = BTreeMap::<&str, Vec<&str>>::new();
    let mut section = "";
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.strip_prefix('[') {
            Some(name) => section = name.trim_end_matches(']'),
            None => sections.entry(section).or_default().push(line),
        }
    }
    serde_json::json!(sections)
}

impl<'a> Edit<'a> {
    fn removed(self) -> Vec<&'a str> {
        lines_only_in(self.old, self.new)
    }

    fn added(self) -> Vec<&'a str> {
        lines_only_in(self.new, self.old)
    }
}

/// Trimmed. A line that has only moved is in both.
fn lines_only_in<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    let mut unmatched = BTreeMap::<&str, usize>::new();
    for line in other.lines() {
        *unmatched.entry(line.trim()).or_default() += 1;
    }
    let mut lines = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match unmatched.get_mut(line) {
            Some(count) if *count > 0 => *count -= 1,
            _ => lines.push(line),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::gate::Change;
    use crate::recipes::Recipes;

    #[test]
    fn a_manifest_that_is_too_large_to_read_counts_as_a_change_to_the_tests_config() {
        let recipes = Recipes::default();
        let judges = Judges {
            kinds: FileKinds::of(&recipes),
            scripts: CheckScripts::default(),
        };
        let file = ChangedFile {
            change: Change {
                path: "package.json".into(),
                kind: ChangeKind::Modified,
            },
            old: Some(Oid("a".into())),
            new: Some(Oid("b".into())),
            is_link: false,
        };
        let renamed = Edit {
            old: r#"{"name": "a"}"#,
            new: r#"{"name": "b"}"#,
        };
        assert_eq!(judges.kind_of(&file, Some(renamed)), None);
        assert_eq!(judges.kind_of(&file, None), Some(JudgeKind::TestConfig));
    }
}
