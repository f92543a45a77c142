//! `pr`: pushes the branch and opens a pull request through `gh`. Without `gh` it prints the body, and sends nothing.

use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::config::Flags;
use crate::error::{Error, Result};
use crate::process::Command;
use crate::secrets::Secrets;
use crate::state_branch::PlanReport;
use crate::state_branch::pull_request::PullRequest;
use crate::{link, query, text};

const GH_LIMIT: Duration = Duration::from_secs(120);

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
    let base = query::branch::base(repo, branch, args.base.as_deref()).await?;
    let since = base
        .as_ref()
        .filter(|(name, _)| name != branch)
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
        Some(_) if base.as_ref() == Some(branch) => {
            return Err(Error::refused(format!("the slices are on {branch}, which is the branch to merge into")).hint(
                "Give them a branch with `git switch -c NAME`, or name another base with --base. --print shows the body.",
            ));
        }
        Some(gh) => {
            repo.push(branch).await?;
            let mut flags = vec![
                format!("--head={branch}"),
                format!("--title={}", request.title),
                "--body-file=-".into(),
            ];
            if let Some(base) = args.base {
                flags.push(format!("--base={base}"));
            }
            if args.draft {
                flags.push("--draft".into());
            }

            let env = context
                .hello
                .env
                .clone()
                .without(config.key_names())
                .with("GH_PROMPT_DISABLED", "1");
            let command = Command::new(gh, &repo.checkout, env)
                .args(["pr", "create"])
                .args(flags)
                .input(request.body.as_bytes())?;
            Some(create(command, branch, &secrets).await?)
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

/// Runs `gh pr create`, and gives the pull request's address.
async fn create(gh: Command, branch: &str, secrets: &Secrets) -> Result<String> {
    let ran = gh
        .limit(GH_LIMIT)
        .run(&CancellationToken::new(), |_| {})
        .await?;
    // For a branch that has one already, gh fails and names it. The push has brought it up to date.
    if !ran.ok() && !ran.output.contains("already exists") {
        let said = text::clip(&text::one_line(&secrets.redact(&ran.output)), 600);
        let error = Error::new(format!(
            "{branch} is pushed, but gh could not open the pull request: {said}"
        ));
        return Err(error.hint(
            "`gh auth status` shows whether it is logged in. `fanout pr --print` shows the body.",
        ));
    }
    let address = ran
        .output
        .split_whitespace()
        .rfind(|word| word.starts_with("http"));
    Ok(address.unwrap_or(ran.output.trim()).to_owned())
}
