//! Reads a pull request's checks and review threads from GitHub. Only GraphQL says which threads are resolved.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::github::Place;
use super::{Check, CheckState, Checks, Comment, Pull, Standing, Thread, Tool};
use crate::error::Result;
use crate::plan::id::Oid;

/// Newer versions of gh print a log with colours only if they are given this, and older ones don't know it.
const ESCAPES_FLAG: &str = "--allow-escape-sequences";

struct Query {
    text: &'static str,
    /// To the part of the answer that is wanted, from the pull request.
    pointer: &'static str,
}

const CHECKS: Query = Query {
    text: include_str!("checks.graphql"),
    pointer: "/commits/nodes/0/commit",
};
const THREADS: Query = Query {
    text: include_str!("threads.graphql"),
    pointer: "",
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default)]
    page_info: PageInfo,
    nodes: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageInfo {
    has_next_page: bool,
    end_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Commit {
    oid: Oid,
    status_check_rollup: Option<Rollup>,
}

#[derive(Deserialize)]
struct Rollup {
    contexts: Page<Reported>,
}

#[derive(Deserialize)]
#[serde(tag = "__typename", rename_all_fields = "camelCase")]
enum Reported {
    CheckRun {
        database_id: Option<u64>,
        name: String,
        status: String,
        conclusion: Option<String>,
        details_url: Option<String>,
        title: Option<String>,
        summary: Option<String>,
        check_suite: Suite,
    },
    StatusContext {
        context: String,
        state: String,
        target_url: Option<String>,
        description: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Suite {
    workflow_run: Option<WorkflowRun>,
}

#[derive(Deserialize)]
struct WorkflowRun {
    event: String,
    workflow: Workflow,
}

#[derive(Deserialize)]
struct Workflow {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reviewed {
    author: Option<Author>,
    reviews: Page<Note>,
    review_threads: Page<ReviewThread>,
}

#[derive(Deserialize, PartialEq)]
struct Author {
    #[serde(rename = "__typename")]
    kind: String,
    login: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReviewThread {
    is_resolved: bool,
    path: String,
    line: Option<u64>,
    start_line: Option<u64>,
    diff_side: String,
    comments: Page<Note>,
}

/// A review or a comment in a thread.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Note {
    id: String,
    state: String,
    body: String,
    is_minimized: bool,
    #[serde(default)]
    diff_hunk: String,
    author_association: String,
    author: Option<Author>,
}

impl PageInfo {
    fn next(self) -> Option<String> {
        self.end_cursor.filter(|_| self.has_next_page)
    }
}

async fn ask<T: DeserializeOwned>(
    tool: &Tool<'_>,
    pull: &Pull,
    query: &Query,
    after: Option<&str>,
) -> Result<T> {
    let place = Place::at(&pull.url)?;
    let variables =
        json!({"owner": place.owner, "name": place.name, "number": pull.number, "after": after});
    let input = json!({"query": query.text, "variables": variables}).to_string();
    let what = format!("read pull request {}", pull.number);
    let args = ["api", &place.hostname, "graphql", "--input=-"];
    let answer: Value = tool.json(&what, &args, Some(&input)).await?;
    let found = answer.pointer(&format!("/data/repository/pullRequest{}", query.pointer));
    T::deserialize(found.unwrap_or(&Value::Null)).map_err(|why| tool.odd_answer(&what, why))
}

pub(super) async fn checks(tool: &Tool<'_>, pull: &Pull) -> Result<Checks> {
    let mut reported = Vec::new();
    let mut after = None;
    let head = loop {
        let commit: Commit = ask(tool, pull, &CHECKS, after.as_deref()).await?;
        after = commit.status_check_rollup.and_then(|rollup| {
            reported.extend(rollup.contexts.nodes);
            rollup.contexts.page_info.next()
        });
        if after.is_none() {
            break commit.oid;
        }
    };

    // A job that was run again is listed twice, and the later run counts.
    reported.sort_by_key(|one| match one {
        Reported::CheckRun { database_id, .. } => *database_id,
        Reported::StatusContext { .. } => None,
    });
    let latest: BTreeMap<_, _> = reported.into_iter().map(keyed_check).collect();
    Ok(Checks {
        head,
        all: latest.into_values().collect(),
    })
}

/// The key is its name and the event that started it.
fn keyed_check(reported: Reported) -> ((String, String), Check) {
    let mut event = String::new();
    let check = match reported {
        Reported::StatusContext {
            context,
            state,
            target_url,
            description,
        } => Check {
            name: context,
            state: check_state(&state),
            url: target_url.unwrap_or_default(),
            summary: description.unwrap_or_default(),
            log: None,
        },
        Reported::CheckRun {
            database_id,
            mut name,
            status,
            conclusion,
            details_url,
            title,
            summary,
            check_suite,
        } => {
            let mut log = None;
            if let Some(run) = check_suite.workflow_run {
                name = format!("{} / {name}", run.workflow.name);
                event = run.event;
                log = database_id.map(|job| format!("actions/jobs/{job}/logs"));
            }
            let outcome = conclusion.filter(|_| status == "COMPLETED");
            Check {
                name,
                state: check_state(&outcome.unwrap_or(status)),
                url: details_url.unwrap_or_default(),
                summary: Vec::from_iter(title.into_iter().chain(summary)).join("\n"),
                log,
            }
        }
    };
    ((check.name.clone(), event), check)
}

fn check_state(word: &str) -> CheckState {
    match word {
        "SUCCESS" | "NEUTRAL" | "SKIPPED" => CheckState::Passed,
        "FAILURE" | "ERROR" | "TIMED_OUT" | "STARTUP_FAILURE" => CheckState::Failed,
        "PENDING" | "EXPECTED" | "QUEUED" | "REQUESTED" | "IN_PROGRESS" => CheckState::Pending,
        _ => CheckState::Stopped,
    }
}

pub(super) async fn log(tool: &Tool<'_>, pull: &Pull, path: &str) -> Result<String> {
    const WHAT: &str = "read a job's log";
    let place = Place::at(&pull.url)?;
    let path = place.path(path);
    let args = ["api", &place.hostname, &path, ESCAPES_FLAG];
    let ran = tool.run(&args[..3], None).await?;
    if ran.ok {
        Ok(ran.stdout)
    } else if ran.stderr.contains(ESCAPES_FLAG) {
        tool.text(WHAT, &args, None).await
    } else {
        Err(tool.failure(WHAT, &ran.complaint()))
    }
}

pub(super) async fn threads(tool: &Tool<'_>, pull: &Pull) -> Result<Vec<Thread>> {
    let mut threads = Vec::new();
    let mut after = None;
    loop {
        let page: Reviewed = ask(tool, pull, &THREADS, after.as_deref()).await?;
        let author = page.author.as_ref();
        if after.is_none() {
            threads.extend(review_texts(&page.reviews.nodes, author));
        }
        for thread in page.review_threads.nodes {
            if thread.is_resolved {
                continue;
            }
            let notes = &thread.comments.nodes;
            let last_line = thread.line.filter(|_| thread.diff_side == "RIGHT");
            threads.push(Thread {
                lines: last_line.map(|last| (thread.start_line.unwrap_or(last).min(last), last)),
                hunk: notes.first().map_or("", |note| &note.diff_hunk).to_owned(),
                comments: notes.iter().filter_map(|it| it.comment(author)).collect(),
                path: Some(thread.path),
            });
        }
        after = page.review_threads.page_info.next();
        if after.is_none() {
            return Ok(threads);
        }
    }
}

/// Less those whose writer has approved since, and the summaries that apps put above their comments.
fn review_texts(reviews: &[Note], author: Option<&Author>) -> Vec<Thread> {
    let mut threads = Vec::new();
    for (at, review) in reviews.iter().enumerate() {
        let approves = |later: &Note| later.state == "APPROVED" && later.author == review.author;
        if matches!(review.state.as_str(), "CHANGES_REQUESTED" | "COMMENTED")
            && !review.is_by_app()
            && !reviews[at..].iter().any(approves)
        {
            threads.push(Thread {
                comments: Vec::from_iter(review.comment(author)),
                ..Thread::default()
            });
        }
    }
    threads
}

impl Note {
    fn is_by_app(&self) -> bool {
        self.author.as_ref().is_some_and(|it| it.kind == "Bot")
    }

    /// `None` for a draft, and for what is hidden or empty.
    fn comment(&self, pull_author: Option<&Author>) -> Option<Comment> {
        if self.state == "PENDING" || self.is_minimized || self.body.trim().is_empty() {
            return None;
        }
        let standing = match self.author_association.as_str() {
            _ if self.author.is_some() && self.author.as_ref() == pull_author => Standing::Author,
            "OWNER" | "MEMBER" | "COLLABORATOR" => Standing::Member,
            _ if self.is_by_app() => Standing::Member,
            _ => Standing::Stranger,
        };
        Some(Comment {
            id: self.id.clone(),
            author: self.author.as_ref().map_or("ghost", |it| &it.login).into(),
            standing,
            body: self.body.clone(),
        })
    }
}
