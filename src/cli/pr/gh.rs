//! Opens the pull request of a branch that has been pushed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::git::Fork;
use crate::process::{Command, Env, Finished};
use crate::secrets::Secrets;
use crate::state_branch::pull_request::PullRequest;
use crate::text;

const LIMIT: Duration = Duration::from_secs(120);
/// What gh and the API say of a branch that has a pull request. The push has brought that up to date.
const EXISTS: &str = "already exists";

pub struct Gh<'a> {
    pub program: PathBuf,
    pub checkout: &'a Path,
    pub env: Env,
    pub secrets: &'a Secrets,
    pub branch: &'a str,
    /// `None` for the project's default branch.
    pub base: Option<&'a str>,
    pub draft: bool,
    pub request: &'a PullRequest,
}

impl Gh<'_> {
    /// Gives the pull request's address.
    pub async fn open(&self, fork: Option<&Fork>) -> Result<String> {
        let ran = match fork {
            None => self.create(self.branch).await?,
            // `OWNER:BRANCH` would mean the project's own branch.
            Some(fork) if fork.hosted.has_owner_of(&fork.project) => {
                self.create_through_api(fork).await?
            }
            Some(fork) => {
                let ran = self.create(&self.head(fork)).await?;
                // gh takes no organization there, and then finds fault with the head.
                if !is_open(&ran) && ran.output.to_lowercase().contains("head") {
                    self.create_through_api(fork).await?
                } else {
                    ran
                }
            }
        };
        if !is_open(&ran) {
            return Err(self.failure(&ran));
        }
        Ok(address(&ran.output).unwrap_or(ran.output.trim()).to_owned())
    }

    fn head(&self, fork: &Fork) -> String {
        format!("{}:{}", fork.hosted.owner, self.branch)
    }

    async fn create(&self, head: &str) -> Result<Finished> {
        let mut flags = vec![
            format!("--head={head}"),
            format!("--title={}", self.request.title),
            "--body-file=-".into(),
        ];
        flags.extend(self.base.map(|base| format!("--base={base}")));
        flags.extend(self.draft.then(|| "--draft".into()));
        let command = self.command(&["pr", "create"]).args(flags);
        run(command.input(self.request.body.as_bytes())?).await
    }

    /// Only the API can name the repository that has the branch.
    async fn create_through_api(&self, fork: &Fork) -> Result<Finished> {
        // gh knows the host that an ssh alias stands for. This command alone does not read GH_REPO.
        let view = self.command(&["repo", "view", "--json=url,defaultBranchRef"]);
        let view = view.args([r#"--jq=.url + " " + .defaultBranchRef.name"#]);
        let viewed = run(view.args(self.env.get("GH_REPO"))).await?;
        let mut lines = viewed.output.lines().filter(|_| viewed.ok());
        let found = lines.find_map(|line| {
            let (address, default) = line.split_once(' ')?;
            let (host, _) = address.strip_prefix("https://")?.split_once('/')?;
            Some((host, default))
        });
        let (host, default) = found.ok_or_else(|| self.failure(&viewed))?;

        let pulls = format!("repos/{}/{}/pulls", fork.project.owner, fork.project.name);
        let api = || self.command(&["api", &format!("--hostname={host}"), &pulls]);
        let fields = json!({
            "title": self.request.title,
            "body": self.request.body,
            "head": self.head(fork),
            "head_repo": format!("{}/{}", fork.hosted.owner, fork.hosted.name),
            "base": self.base.unwrap_or(default),
            "draft": self.draft,
        });
        let create = api().args(["--input=-", "--jq=.html_url"]);
        let created = run(create.input(fields.to_string().as_bytes())?).await?;
        if created.ok() || !is_open(&created) {
            return Ok(created);
        }
        let head = format!("--raw-field=head={}", self.head(fork));
        run(api().args(["--method=GET", &head, "--jq=.[0].html_url"])).await
    }

    fn command(&self, args: &[&str]) -> Command {
        let env = self.env.clone().with("GH_PROMPT_DISABLED", "1");
        Command::new(&self.program, self.checkout, env).args(args)
    }

    fn failure(&self, ran: &Finished) -> Error {
        let said = text::clip(&text::one_line(&self.secrets.redact(&ran.output)), 600);
        let error = Error::new(format!(
            "{} is pushed, but gh could not open the pull request: {said}",
            self.branch
        ));
        error.hint(
            "`gh auth status` shows whether it is logged in. `fanout pr --print` shows the body.",
        )
    }
}

async fn run(command: Command) -> Result<Finished> {
    let cancel = CancellationToken::new();
    command.limit(LIMIT).run(&cancel, |_| {}).await
}

fn is_open(ran: &Finished) -> bool {
    ran.ok() || ran.output.contains(EXISTS)
}

fn address(output: &str) -> Option<&str> {
    output
        .split_whitespace()
        .rfind(|word| word.starts_with("http"))
}
