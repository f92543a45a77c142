//! A pull request's title and text: what changes and why, the issues that it closes, and its evidence folded away.
//!
//! Text from tasks can't mention anyone, close an issue, add HTML or give the forge a command.

mod evidence;
mod parts;
mod summary;
pub mod template;

use std::collections::{BTreeMap, BTreeSet};

pub use parts::Parts;

use super::plan::Plan;
use super::record::Record;
use crate::error::Result;
use crate::git::{REVERTS, Repo, Slice, TASK_TRAILER, TaskName};
use crate::plan::id::Oid;
use crate::plan::view::Status;
use crate::secrets::Secrets;
use crate::text::{self, prose};

const TITLE_CHARS: usize = 72;
const MOST_OWN_COMMITS: &str = "--max-count=200";

pub struct PullRequest {
    pub title: String,
    pub parts: Parts,
}

/// What a pull request would merge.
pub struct Contents<'a> {
    pub plan: &'a Plan,
    /// Oldest first.
    pub slices: &'a [Slice],
    pub extent: Extent<'a>,
}

pub enum Extent<'a> {
    /// The whole branch. With the range of its commits, those that the user made are named too.
    Branch(Option<String>),
    /// One slice and its fixes.
    Layer {
        /// The pull requests that must be merged first, in Markdown.
        needs: &'a [String],
        /// All the slices that are merged before it.
        below: &'a [TaskName],
        /// Its tree is not one that was checked.
        is_copy: bool,
    },
}

/// One commit, with its task's record if it is a slice.
struct Row<'a> {
    commit: Oid,
    slice: Option<&'a Slice>,
    message: String,
    record: Option<&'a Record>,
    /// It reverts a commit of the same pull request, so the two change nothing.
    cancels_out: bool,
}

impl PullRequest {
    pub async fn write(repo: &Repo, contents: &Contents<'_>, secrets: &Secrets) -> Result<Self> {
        let rows = rows(repo, contents, secrets).await?;
        let title = text::one_line(&secrets.redact(&title(contents, &rows)));
        let title = text::clip(&prose::inert(&title), 200);
        let parts = Parts {
            summary: secrets.redact(&summary::of(contents, &rows, &title)),
            issues: issues(contents),
            evidence: secrets.redact(&evidence::of(contents, &rows)),
        };
        Ok(Self { title, parts })
    }
}

impl Row<'_> {
    fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// It mends what CI or a reviewer found.
    fn is_follow_up(&self) -> bool {
        self.record
            .is_some_and(|record| record.packet.feedback_on().is_some())
    }

    fn goal(&self) -> Option<&str> {
        let goal = self.record?.origin.goal.as_deref()?.trim();
        (!self.is_follow_up() && !goal.is_empty()).then_some(goal)
    }
}

/// The user's own commits come after the slices.
async fn rows<'a>(repo: &Repo, contents: &Contents<'a>, secrets: &Secrets) -> Result<Vec<Row<'a>>> {
    let slices = contents.slices.iter();
    let mut commits: Vec<_> = slices.map(|it| (it.commit.clone(), Some(it))).collect();
    if let Extent::Branch(Some(range)) = &contents.extent {
        let own = repo
            .git(["rev-list", "--reverse", "--no-merges", MOST_OWN_COMMITS])
            .args(["--fixed-strings", "--invert-grep", "--grep", REVERTS])
            .args(["--grep", TASK_TRAILER.trim_end(), range, "--"])
            .text()
            .await?;
        commits.extend(own.lines().map(|commit| (Oid(commit.into()), None)));
    }

    let wanted = commits.iter().map(|(commit, _)| format!("{commit}\n"));
    let log = repo
        .git(["rev-list", "--no-walk=unsorted", "--no-commit-header"])
        .args(["--format=%H%n%B%x00", "--stdin"])
        .input(wanted.collect::<String>())
        .text()
        .await?;
    let messages: BTreeMap<_, _> = log
        .split('\0')
        .filter_map(|entry| entry.trim_start().split_once('\n'))
        .collect();

    let mut in_range = String::new();
    if let Extent::Branch(Some(range)) = &contents.extent
        && log.contains(REVERTS)
    {
        in_range = repo.git(["rev-list", range.as_str(), "--"]).text().await?;
    }

    let plan = contents.plan;
    let index = plan.index();
    let row = |(commit, slice): (Oid, Option<&'a Slice>)| {
        let message = messages.get(commit.as_str()).unwrap_or(&"");
        Row {
            message: secrets.redact(message),
            record: slice.and_then(|slice| Some(&plan.tasks[*index.get(&slice.name)?])),
            cancels_out: cancels_out(message, &in_range),
            commit,
            slice,
        }
    };
    Ok(commits.into_iter().map(row).collect())
}

/// `commits` has one full id a line. The revert of a revert brings a change back.
fn cancels_out(message: &str, commits: &str) -> bool {
    let reverted = message.lines().find_map(|line| line.strip_prefix(REVERTS));
    let is_own = |id: &str| commits.lines().any(|own| own == id.trim_end_matches('.'));
    reverted.is_some_and(is_own) && !message.contains("Revert \"Revert")
}

/// One commit's subject, or else the first batch's goal, or else what the first subjects say.
fn title(contents: &Contents, rows: &[Row]) -> String {
    let is_main = |row: &&Row| row.slice.is_some() && !row.is_follow_up() && !row.cancels_out;
    let subjects: Vec<_> = rows.iter().filter(is_main).map(Row::subject).collect();
    let [first, others @ ..] = &subjects[..] else {
        return rows.first().map_or("", Row::subject).to_owned();
    };
    if others.is_empty() || matches!(contents.extent, Extent::Layer { .. }) {
        return (*first).to_owned();
    }

    let (prefix, first_words) = split_type(first);
    let goal = rows.iter().find_map(Row::goal);
    let goal = goal.map(|goal| prose::first_sentence(goal.lines().next().unwrap_or_default()));
    let pair = match others {
        [second] => Some(format!(
            "{first_words} and {}",
            uncapitalised(split_type(second).1)
        )),
        _ => None,
    };
    let mut wordings = goal.map(String::from).into_iter().chain(pair);
    let Some(words) = wordings.find(|words| words.chars().count() <= TITLE_CHARS) else {
        return format!("{first}, and {}", text::count(others.len(), "more change"));
    };
    // A project that gives its subjects a type often wants one in the title, which a squash makes a subject.
    let mut types = subjects.iter().map(|subject| split_type(subject).0);
    if types.clone().any(str::is_empty) || !split_type(&words).0.is_empty() {
        return words;
    }
    let prefix = types.find(|it| it.starts_with("feat")).unwrap_or(prefix);
    if first_words.starts_with(char::is_lowercase) {
        format!("{prefix}{}", uncapitalised(&words))
    } else {
        format!("{prefix}{words}")
    }
}

/// A start such as `feat(parser): `, which may be empty, and the rest.
fn split_type(subject: &str) -> (&str, &str) {
    match subject.split_once(": ") {
        Some((kind, _)) if !kind.contains(' ') => subject.split_at(kind.len() + 2),
        _ => ("", subject),
    }
}

/// A name such as `JSON` or `GitHub` keeps its capital.
fn uncapitalised(words: &str) -> String {
    let (first, rest) = words.split_at(words.find(' ').unwrap_or(words.len()));
    if first.chars().skip(1).all(char::is_lowercase) {
        first.to_lowercase() + rest
    } else {
        words.to_owned()
    }
}

/// An issue is closed only if every task for it is merged by then.
fn issues(contents: &Contents) -> String {
    let own: BTreeSet<_> = contents.slices.iter().map(|slice| &slice.name).collect();
    let is_done = |record: &Record| match contents.extent {
        Extent::Branch(_) => record.state.is_success(),
        Extent::Layer { below, .. } => {
            let name = record.name();
            own.contains(&name) || below.contains(&name) || record.state == Status::Answered
        }
    };
    let mut lines = BTreeMap::new();
    let tasks = &contents.plan.tasks;
    for record in tasks.iter().filter(|record| own.contains(&record.name())) {
        for issue in record.packet.issues() {
            let is_whole = contents
                .plan
                .counted()
                .filter(|other| other.packet.issues().any(|it| it == issue))
                .all(|other| is_done(other) || other.state == Status::Cancelled);
            let verb = if is_whole { "Closes" } else { "Part of" };
            lines.insert(issue, format!("{verb} #{issue}\n"));
        }
    }
    lines.into_values().collect()
}

/// As many as fit in these bytes, then how many more there are.
fn within(items: Vec<String>, bytes: usize) -> String {
    let mut text = String::new();
    for (shown, item) in items.iter().enumerate() {
        if text.len() + item.len() > bytes {
            return format!("{text}\nAnd {} more.\n", items.len() - shown);
        }
        text += item;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_revert_of_a_commit_in_the_same_pull_request_cancels_out() {
        let revert = |subject: &str| format!("Revert \"{subject}\"\n\n{REVERTS}abc1.\n");
        assert!(cancels_out(&revert("Add a"), "def2\nabc1"));
        assert!(!cancels_out(&revert("Add a"), "def2"));
        assert!(!cancels_out(&revert("Revert \"Add a\""), "abc1"));
        assert!(!cancels_out("Add a", "abc1"));
    }

    #[test]
    fn with_no_goal_the_title_of_several_slices_is_not_that_of_the_first_alone() {
        let slice = Slice {
            name: TaskName {
                id: "a".into(),
                hash: "abc".into(),
            },
            commit: Oid("5f2c91ab".repeat(5)),
        };
        let rows = ["Add a", "Add b", "Add c"].map(|subject| Row {
            commit: slice.commit.clone(),
            slice: Some(&slice),
            message: subject.into(),
            record: None,
            cancels_out: false,
        });
        let contents = Contents {
            plan: &Plan::default(),
            slices: &[],
            extent: Extent::Branch(None),
        };
        assert_eq!(title(&contents, &rows), "Add a, and 2 more changes");
    }
}
