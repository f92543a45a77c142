//! Opens, finds and edits pull requests with `gh`.

use serde::Deserialize;
use serde_json::json;

use super::tool::Ran;
use super::{Forge, NewPull, Opened, Pull, PullState, Tool};
use crate::error::{Error, Result};
use crate::git::Fork;
use crate::plan::id::Oid;

const OPEN: &str = "open the pull request";
const LISTED_FIELDS: &str =
    "--json=number,url,state,body,headRefOid,isCrossRepository,headRepositoryOwner";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    number: u64,
    url: String,
    state: String,
    body: String,
    head_ref_oid: Oid,
    is_cross_repository: bool,
    head_repository_owner: Option<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    login: String,
}

/// The repository of a pull request, as its address names it. gh has resolved any ssh alias by then.
pub(super) struct Place<'a> {
    /// The flag by which `gh api` goes there.
    pub hostname: String,
    pub owner: &'a str,
    pub name: &'a str,
}

impl<'a> Place<'a> {
    pub fn at(url: &'a str) -> Result<Self> {
        let mut parts = url.split('/').skip(2);
        match (parts.next(), parts.next(), parts.next()) {
            (Some(host), Some(owner), Some(name)) => Ok(Self {
                hostname: format!("--hostname={host}"),
                owner,
                name,
            }),
            _ => Err(Error::new("gh gave an address that names no repository")),
        }
    }

    pub fn path(&self, rest: &str) -> String {
        format!("repos/{}/{}/{rest}", self.owner, self.name)
    }
}

pub(super) async fn open(forge: &Forge<'_>, new: &NewPull<'_>) -> Result<Opened> {
    let tool = &forge.tool;
    let ran = match &forge.fork {
        None => create(tool, new, new.branch).await?,
        // `OWNER:BRANCH` would mean the project's own branch.
        Some(fork) if fork.hosted.has_owner_of(&fork.project) => {
            return create_through_api(tool, new, fork).await;
        }
        Some(fork) => {
            let ran = create(tool, new, &head(fork, new)).await?;
            // gh takes no organization there, and then finds fault with the head.
            if !ran.ok && !ran.says_it_exists() && ran.stderr.to_lowercase().contains("head") {
                return create_through_api(tool, new, fork).await;
            }
            ran
        }
    };
    if ran.ok {
        Ok(Opened::New(address(&ran.stdout)))
    } else if ran.says_it_exists() {
        Ok(Opened::Existing(address(&ran.stderr)))
    } else {
        Err(tool.failure(OPEN, &ran.complaint()))
    }
}

fn head(fork: &Fork, new: &NewPull) -> String {
    format!("{}:{}", fork.hosted.owner, new.branch)
}

async fn create(tool: &Tool<'_>, new: &NewPull<'_>, head: &str) -> Result<Ran> {
    let head = format!("--head={head}");
    let title = format!("--title={}", new.title);
    let base = new.base.map(|base| format!("--base={base}"));
    let mut args = vec!["pr", "create", &head, &title, "--body-file=-"];
    args.extend(base.as_deref());
    args.extend(new.draft.then_some("--draft"));
    tool.run(&args, Some(new.body)).await
}

/// Only the API can name the repository that has the branch.
async fn create_through_api(tool: &Tool<'_>, new: &NewPull<'_>, fork: &Fork) -> Result<Opened> {
    let jq = r#"--jq=.url + " " + .defaultBranchRef.name"#;
    let mut view = vec!["repo", "view", "--json=url,defaultBranchRef", jq];
    // This command alone does not read GH_REPO.
    view.extend(tool.env.get("GH_REPO"));
    let viewed = tool.text(OPEN, &view, None).await?;
    let (url, default) = viewed.trim().split_once(' ').unwrap_or_default();
    let place = Place::at(url)?;

    let pulls = place.path("pulls");
    let api = ["api", &place.hostname, &pulls];
    let fields = json!({
        "title": new.title,
        "body": new.body,
        "head": head(fork, new),
        "head_repo": fork.hosted.path(),
        "base": new.base.unwrap_or(default),
        "draft": new.draft,
    });
    let create = [&api[..], &["--input=-", "--jq=.html_url"]].concat();
    let created = tool.run(&create, Some(&fields.to_string())).await?;
    if created.ok {
        return Ok(Opened::New(address(&created.stdout)));
    }
    if !created.says_it_exists() {
        return Err(tool.failure(OPEN, &created.complaint()));
    }
    let head = format!("--raw-field=head={}", head(fork, new));
    let find = [&api[..], &["--method=GET", &head, "--jq=.[0].html_url"]].concat();
    let found = tool.text(OPEN, &find, None).await?;
    Ok(Opened::Existing(address(&found)))
}

fn address(output: &str) -> String {
    let mut words = output.split_whitespace();
    let address = words.rfind(|word| word.starts_with("http"));
    address.unwrap_or(output.trim()).to_owned()
}

pub(super) async fn list(forge: &Forge<'_>, branch: &str) -> Result<Vec<Pull>> {
    let head = format!("--head={branch}");
    let args = [
        "pr",
        "list",
        &head,
        "--state=all",
        "--limit=100",
        LISTED_FIELDS,
    ];
    let what = "list the pull requests";
    let listed: Vec<Listed> = forge.tool.json(what, &args, None).await?;

    // `--head` matches the branch of that name in anybody's fork.
    let is_own = |pull: &Listed| match (&forge.fork, &pull.head_repository_owner) {
        (None, _) => !pull.is_cross_repository,
        (Some(fork), Some(owner)) => {
            pull.is_cross_repository && owner.login.eq_ignore_ascii_case(&fork.hosted.owner)
        }
        (Some(_), None) => false,
    };
    let pull = |listed: Listed| Pull {
        number: listed.number,
        url: listed.url,
        state: match listed.state.as_str() {
            "OPEN" => PullState::Open,
            "MERGED" => PullState::Merged,
            _ => PullState::Closed,
        },
        body: listed.body,
        head: listed.head_ref_oid,
    };
    Ok(listed.into_iter().filter(is_own).map(pull).collect())
}

/// `gh pr edit` would read the pull request's projects too, which takes more rights.
pub(super) async fn set_body(tool: &Tool<'_>, pull: &Pull, body: &str) -> Result<()> {
    let place = Place::at(&pull.url)?;
    let path = place.path(&format!("pulls/{}", pull.number));
    let args = ["api", &place.hostname, &path, "--method=PATCH", "--input=-"];
    let fields = json!({"body": body}).to_string();
    tool.text("update the pull request", &args, Some(&fields))
        .await?;
    Ok(())
}
