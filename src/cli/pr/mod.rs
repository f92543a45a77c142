//! `pr`: pushes the branch and opens a pull request through `gh`. Without `gh` it prints the body, and sends nothing.

mod gh;

use serde_json::json;

use self::gh::Gh;
use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::config::Flags;
use crate::error::{Error, Result};
use crate::secrets::Secrets;
use crate::state_branch::PlanReport;
use crate::state_branch::pull_request::PullRequest;
use crate::{link, query};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The branch with the slices, if not the current one
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The branch to merge into, if not the remote's default
    #[arg(long, value_name = "NAME")]
    base: Option<String>,
    /// Open it as a draft
    #[arg(long)]
    draft: bool,
    /// Only print the body, even if gh is installed
    #[arg(long, conflicts_with = "draft")]
    print: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::to_change(Flags {
        branch: args.branch,
        ..Flags::default()
    })
    .await?;
    let repo = &context.repo;
    let config = context.config()?;
    let state = link::state(&context.layout)?;
    let secrets = Secrets::new(&config, &context.hello.env);
    let report = match config.target.as_deref() {
        None => query::branch::latest(repo, &state, &secrets, |plan| plan.tasks.is_empty()).await?,
        named => PlanReport::take(repo, &state, &secrets, named, None).await?,
    };

    let plan = &report.plan;
    let branch = &report.plan.branch;
    let fork = repo.fork(branch).await;
    let project_remote = fork.as_ref().and_then(|it| it.project_remote.as_deref());
    let base = query::branch::base(repo, branch, project_remote, args.base.as_deref()).await?;
    // A fork's branch may have the name of the project's.
    let since = base
        .as_ref()
        .filter(|(name, tip)| name != branch || (fork.is_some() && *tip != report.tip))
        .map(|(_, tip)| tip);
    let slices = query::branch::slices(repo, &report, since).await?;
    if slices.is_empty() {
        let error = Error::refused(format!("{branch} has no slice to put in a pull request"));
        return Err(error
            .hint("Run a plan first, or name the branch that has the slices with --branch NAME."));
    }

    let request = PullRequest::write(repo, plan, &slices, &secrets).await?;

    let gh = if args.print {
        None
    } else {
        context.hello.env.which("gh")
    };
    let base = base.map(|(name, _)| name);
    let url = match gh {
        None => None,
        Some(_) if fork.is_none() && base.as_ref() == Some(branch) => {
            return Err(Error::refused(format!("the slices are on {branch}, which is the branch to merge into")).hint(
                "Give them a branch with `git switch -c NAME`, or name another base with --base. --print shows the body.",
            ));
        }
        Some(program) => {
            repo.push(branch).await?;
            let gh = Gh {
                program,
                checkout: &repo.checkout,
                env: context.hello.env.clone().without(config.key_names()),
                secrets: &secrets,
                branch,
                base: args.base.as_deref(),
                draft: args.draft,
                request: &request,
            };
            Some(gh.open(fork.as_ref()).await?)
        }
    };
    if url.is_none() && !args.print {
        print::aside(format!(
            "gh is not installed, so nothing was pushed. The title is: {}",
            request.title
        ));
    }
    if args.output.json {
        print::json(
            &json!({"branch": branch, "base": base, "title": request.title, "body": request.body, "url": url}),
        );
    } else {
        print::out(url.unwrap_or(request.body));
    }
    Ok(Exit::Done)
}
