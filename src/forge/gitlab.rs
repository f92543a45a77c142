//! Merge requests, through `glab api`. It fills in `:fullpath` with the project that it would choose itself.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    Check, CheckState, Checks, Comment, Forge, NewPull, Opened, Pull, PullState, Standing, Thread,
    Tool,
};
use crate::error::Result;
use crate::plan::id::Oid;

const PROJECT: &str = "projects/:fullpath";
const JSON_INPUT: [&str; 2] = ["--header=Content-Type: application/json", "--input=-"];
/// The lowest role that can read a private project's code.
const REPORTER: u64 = 20;

#[derive(Deserialize)]
struct Project {
    id: u64,
    default_branch: Option<String>,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    state: String,
    description: Option<String>,
    /// It has none until GitLab has prepared it.
    sha: Option<Oid>,
    source_project_id: Option<u64>,
    author: User,
    head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
struct User {
    id: u64,
    username: String,
}

#[derive(Deserialize)]
struct Member {
    access_level: u64,
}

#[derive(Deserialize)]
struct Pipeline {
    id: u64,
    project_id: u64,
    sha: Oid,
    status: String,
    web_url: String,
    yaml_errors: Option<String>,
}

#[derive(Deserialize)]
struct Commit {
    parent_ids: Vec<Oid>,
}

#[derive(Deserialize)]
struct Job {
    id: u64,
    name: String,
    status: String,
    allow_failure: bool,
    web_url: String,
    failure_reason: Option<String>,
}

#[derive(Deserialize)]
struct Discussion {
    notes: Vec<Note>,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    body: String,
    author: User,
    system: bool,
    /// "DiffNote" or "DiscussionNote" in a thread, and nothing for a lone comment.
    #[serde(rename = "type")]
    kind: Option<String>,
    resolvable: bool,
    resolved: Option<bool>,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Position {
    new_path: Option<String>,
    new_line: Option<u64>,
    line_range: Option<LineRange>,
}

#[derive(Deserialize)]
struct LineRange {
    start: Option<LineEnd>,
}

#[derive(Deserialize)]
struct LineEnd {
    new_line: Option<u64>,
}

async fn get<T: DeserializeOwned>(tool: &Tool<'_>, what: &str, path: &str) -> Result<T> {
    tool.json(what, &["api", path], None).await
}

/// glab prints one list for each page.
async fn get_all<T: DeserializeOwned>(tool: &Tool<'_>, what: &str, path: &str) -> Result<Vec<T>> {
    let pages = tool.text(what, &["api", path, "--paginate"], None).await?;
    let mut all = Vec::new();
    for page in serde_json::Deserializer::from_str(&pages).into_iter::<Vec<T>>() {
        all.extend(page.map_err(|why| tool.odd_answer(what, why))?);
    }
    Ok(all)
}

/// As one part of an address. That leaves no colon for glab to take for a placeholder.
fn encoded(text: &str) -> String {
    let byte = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(byte).collect::<Vec<String>>().concat()
}

/// The project that has the branch.
fn source(forge: &Forge) -> String {
    match &forge.fork {
        Some(fork) => format!("projects/{}", encoded(&fork.hosted.path())),
        None => PROJECT.into(),
    }
}

fn path_of(pull: &Pull) -> String {
    format!("{PROJECT}/merge_requests/{}", pull.number)
}

pub(super) async fn open(forge: &Forge<'_>, new: &NewPull<'_>) -> Result<Opened> {
    const WHAT: &str = "open the merge request";
    let tool = &forge.tool;
    let project: Project = get(tool, WHAT, PROJECT).await?;
    let mark = if new.draft { "Draft: " } else { "" };
    let fields = json!({
        "title": format!("{mark}{}", new.title),
        "description": new.body,
        "source_branch": new.branch,
        "target_branch": new.base.or(project.default_branch.as_deref()),
        "target_project_id": project.id,
    });
    let path = format!("{}/merge_requests", source(forge));
    let args = [&["api", &path, "--method=POST"], &JSON_INPUT[..]].concat();
    let ran = tool.run(&args, Some(&fields.to_string())).await?;
    if ran.ok {
        let created: MergeRequest =
            serde_json::from_str(&ran.stdout).map_err(|why| tool.odd_answer(WHAT, why))?;
        return Ok(Opened::New(created.web_url));
    }
    if ran.says_it_exists()
        && let Some(pull) = forge.find(new.branch).await?
    {
        return Ok(Opened::Existing(pull.url));
    }
    Err(tool.failure(WHAT, &ran.complaint()))
}

pub(super) async fn list(forge: &Forge<'_>, branch: &str) -> Result<Vec<Pull>> {
    const WHAT: &str = "list the merge requests";
    let source: Project = get(&forge.tool, WHAT, &source(forge)).await?;
    let path = format!("{PROJECT}/merge_requests?source_branch={}", encoded(branch));
    let mut listed: Vec<MergeRequest> = get_all(&forge.tool, WHAT, &path).await?;
    listed.retain(|request| request.source_project_id == Some(source.id));
    let pull = |request: MergeRequest| Pull {
        number: request.iid,
        url: request.web_url,
        state: match request.state.as_str() {
            "merged" => PullState::Merged,
            "closed" => PullState::Closed,
            _ => PullState::Open,
        },
        body: request.description.unwrap_or_default(),
        head: request.sha.unwrap_or_default(),
    };
    Ok(listed.into_iter().map(pull).collect())
}

pub(super) async fn set_body(tool: &Tool<'_>, pull: &Pull, body: &str) -> Result<()> {
    let path = path_of(pull);
    let args = [&["api", &path, "--method=PUT"], &JSON_INPUT[..]].concat();
    let fields = json!({"description": body}).to_string();
    tool.text("update the merge request", &args, Some(&fields))
        .await?;
    Ok(())
}

pub(super) async fn checks(tool: &Tool<'_>, pull: &Pull) -> Result<Checks> {
    const WHAT: &str = "read the pipeline";
    let request: MergeRequest = get(tool, WHAT, &path_of(pull)).await?;
    let head = request.sha.unwrap_or_default();
    let mut all = Vec::new();
    let Some(pipeline) = request.head_pipeline else {
        return Ok(Checks { head, all });
    };
    let project = format!("projects/{}", pipeline.project_id);
    if pipeline.sha != head {
        // It ran on the result of the merge, or it is that of an earlier push.
        let path = format!("{project}/repository/commits/{}", pipeline.sha);
        let commit: Commit = get(tool, WHAT, &path).await?;
        if !commit.parent_ids.contains(&head) {
            return Ok(Checks { head, all });
        }
    }

    let path = format!("{project}/pipelines/{}/jobs", pipeline.id);
    for job in get_all::<Job>(tool, WHAT, &path).await? {
        if job.status == "failed" && !job.allow_failure {
            all.push(Check {
                name: job.name,
                state: CheckState::Failed,
                url: job.web_url,
                summary: job.failure_reason.unwrap_or_default(),
                log: Some(format!("{project}/jobs/{}/trace", job.id)),
            });
        }
    }
    // A pipeline also fails for its own file, and for one that it has triggered.
    if all.is_empty() {
        all.push(Check {
            name: "pipeline".into(),
            state: match pipeline.status.as_str() {
                "success" | "skipped" => CheckState::Passed,
                "failed" => CheckState::Failed,
                "canceled" | "canceling" | "manual" | "scheduled" => CheckState::Stopped,
                _ => CheckState::Pending,
            },
            url: pipeline.web_url,
            summary: pipeline.yaml_errors.unwrap_or_default(),
            log: None,
        });
    }
    Ok(Checks { head, all })
}

pub(super) async fn log(tool: &Tool<'_>, path: &str) -> Result<String> {
    tool.text("read a job's log", &["api", path], None).await
}

pub(super) async fn threads(tool: &Tool<'_>, pull: &Pull) -> Result<Vec<Thread>> {
    const WHAT: &str = "read the comments";
    let request: MergeRequest = get(tool, WHAT, &path_of(pull)).await?;
    let path = format!("{}/discussions", path_of(pull));
    let mut standings = BTreeMap::from([(request.author.id, Standing::Author)]);
    let mut threads = Vec::new();
    for Discussion { notes } in get_all(tool, WHAT, &path).await? {
        let is_open =
            |note: &Note| note.kind.is_some() && note.resolvable && note.resolved != Some(true);
        if !notes.iter().any(is_open) {
            continue;
        }
        let mut thread = Thread::default();
        if let Some(position) = &notes[0].position {
            let range = position.line_range.as_ref();
            let first = range.and_then(|range| range.start.as_ref()?.new_line);
            let last = position.new_line;
            thread.path.clone_from(&position.new_path);
            thread.lines = last.map(|last| (first.unwrap_or(last).min(last), last));
        }
        for note in notes.into_iter().filter(|note| !note.system) {
            let standing = match standings.get(&note.author.id) {
                Some(known) => *known,
                None => standing(tool, &note.author).await?,
            };
            standings.insert(note.author.id, standing);
            thread.comments.push(Comment {
                id: note.id.to_string(),
                author: note.author.username,
                standing,
                body: note.body,
            });
        }
        threads.push(thread);
    }
    Ok(threads)
}

async fn standing(tool: &Tool<'_>, user: &User) -> Result<Standing> {
    let path = format!("{PROJECT}/members/all/{}", user.id);
    let ran = tool.run(&["api", &path], None).await?;
    match serde_json::from_str::<Member>(&ran.stdout) {
        Ok(member) if member.access_level >= REPORTER => Ok(Standing::Member),
        Ok(_) => Ok(Standing::Stranger),
        Err(_) if ran.stderr.contains("404") => Ok(Standing::Stranger),
        Err(_) => Err(tool.failure("read the project's members", &ran.complaint())),
    }
}
