//! What a person should know of a task's work, though it holds nothing up.

use serde::{Deserialize, Serialize};

use super::flag::{Concern, Flag};
use super::task::{Task, Work};
use crate::text;

const MOST_NAMED: usize = 10;

/// A change, in a slice, to something that judges the slice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JudgeChange {
    pub path: String,
    pub kind: JudgeKind,
}

/// In the order in which they are named.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JudgeKind {
    /// The script that this check is.
    OwnScript {
        check: String,
    },
    /// A new script of a check, or a Makefile or script that a check leads to.
    RunByCheck,
    SkipMark,
    DeletedTest,
    ChangedTest,
    TestConfig,
    FanoutConfig,
    Ci,
    Hook,
}

/// A new file in a task's scope that git ignores.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IgnoredFile {
    pub path: String,
    /// As `git check-ignore -v` gives it: the file, the line and the pattern.
    pub rule: String,
}

impl JudgeKind {
    fn words(&self) -> &'static str {
        match self {
            Self::OwnScript { .. } => "a check's own script",
            Self::RunByCheck => "a check runs it",
            Self::SkipMark => "a skip mark was added",
            Self::DeletedTest => "a test was deleted",
            Self::ChangedTest => "an existing test was changed",
            Self::TestConfig => "the tests' config",
            Self::FanoutConfig => "fanout's config",
            Self::Ci => "CI",
            Self::Hook => "a git hook",
        }
    }
}

impl Task {
    /// A check's own script may change unasked only where a person has let the scope name that very file.
    pub fn flag_for(&self, change: &JudgeChange) -> Option<Flag> {
        let is_named = self.scope.names(&change.path) && !self.unvetted.contains(&change.path);
        match &change.kind {
            JudgeKind::OwnScript { check } if !is_named => Some(Flag {
                path: change.path.clone(),
                concern: Concern::CheckScript {
                    check: check.clone(),
                },
            }),
            _ => None,
        }
    }

    /// Sentences, free of terminal codes.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::from_iter(self.remark_on_judges());
        let taken = self
            .ignored
            .iter()
            .filter(|file| file.is_in(self.work.as_ref()));
        if let Some(files) = named_with_rules(taken) {
            remarks.push(format!(
                "Its scope names files that git ignores, so they are part of its work: {files}."
            ));
        }
        remarks.extend(self.remark_on_left_out());
        remarks
    }

    fn remark_on_judges(&self) -> Option<String> {
        let changes = &self.candidate.as_ref()?.judge_changes;
        if changes.is_empty() {
            return None;
        }
        let named = changes
            .iter()
            .map(|change| format!("{} ({})", change.path, change.kind.words()));
        Some(format!(
            "It changes what judges it: {}.",
            text::some_of(named, MOST_NAMED)
        ))
    }

    pub fn remark_on_left_out(&self) -> Option<String> {
        let remark = on_left_out(&self.ignored, self.work.as_ref())?;
        Some(format!(
            "{remark} To land one, name it in `write` or change its rule, and run the task again."
        ))
    }

    /// What this turn adds for its worker, whose new worktree lacks the files that were left out.
    pub fn message_for_worker(&self) -> Option<String> {
        let message = self.message.clone()?;
        Some(match left_out(&self.ignored, self.work.as_ref()) {
            Some(files) => format!(
                "{message}\n\nThese new files were not saved, as git ignores them: {files}. \
                 If one is needed, write it at a path that is not ignored, or write it again and change its rule."
            ),
            None => message,
        })
    }

    /// Those of this turn, and those that a model wrote in an earlier one and has not made up for.
    pub fn ignored_after_turn(&self, mut found: Vec<IgnoredFile>) -> Vec<IgnoredFile> {
        if !self.has_model() {
            return found;
        }
        let name = |path: &str| path.rsplit('/').next().map(String::from);
        for earlier in &self.ignored {
            let is_made_up_for = self
                .changes()
                .any(|change| name(&change.path) == name(&earlier.path))
                && !self.scope.names(&earlier.path);
            if !is_made_up_for && found.iter().all(|file| file.path != earlier.path) {
                found.push(earlier.clone());
            }
        }
        found
    }
}

impl IgnoredFile {
    fn is_in(&self, work: Option<&Work>) -> bool {
        work.is_some_and(|work| work.changes.iter().any(|change| change.path == self.path))
    }
}

/// A sentence on those that the work lacks.
pub fn on_left_out(ignored: &[IgnoredFile], work: Option<&Work>) -> Option<String> {
    let files = left_out(ignored, work)?;
    Some(format!(
        "New files are left out, as git ignores them: {files}."
    ))
}

fn left_out(ignored: &[IgnoredFile], work: Option<&Work>) -> Option<String> {
    named_with_rules(ignored.iter().filter(|file| !file.is_in(work)))
}

/// `None` if there are none.
fn named_with_rules<'a>(files: impl Iterator<Item = &'a IgnoredFile>) -> Option<String> {
    let named = files.map(|file| format!("{} (by {})", file.path, file.rule));
    Some(text::some_of(named, MOST_NAMED)).filter(|names| !names.is_empty())
}
