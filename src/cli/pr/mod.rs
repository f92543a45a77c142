//! `pr`: pushes a branch and opens its pull request, or one for each slice, and follows them. Without `gh` or `glab`
//! it prints their text, and sends nothing.

mod each;
mod feedback;
mod follow;
mod publish;

use serde_json::{Value, json};

use self::publish::{Published, Publisher};
use super::args::{Output, dollars};
use super::{Exit, RepoContext, print};
use crate::config::Flags;
use crate::error::{Error, Result};
use crate::forge::{Kind, Tool};
use crate::plan::money::Money;
use crate::secrets::Secrets;
use crate::text;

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
    /// Follow this one of the repository's templates, and not its default
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Only print the text, even if gh or glab is installed
    #[arg(long, conflicts_with_all = ["draft", "follow"])]
    print: bool,
    /// Open one for each slice, stacked where they depend on each other
    #[arg(long)]
    each: bool,
    /// Wait for CI, propose a batch for red checks and review comments, then push it and update the text
    #[arg(long)]
    follow: bool,
    /// With --follow: don't wait for checks that are still running
    #[arg(long, requires = "follow")]
    no_wait: bool,
    /// With --follow: also take the comments of people who are not members of the project
    #[arg(long, requires = "follow")]
    all_comments: bool,
    /// With --follow: approve up to three batches and trust the repository's commands, without a card
    #[arg(long, short, requires = "follow")]
    yes: bool,
    /// With --follow: the most that a batch may spend, in US dollars
    #[arg(long, value_name = "USD", value_parser = dollars, allow_negative_numbers = true, requires = "follow")]
    budget: Option<Money>,
    /// With --follow: let a scope take in, unasked, any path that is not protected and that no open task holds
    #[arg(long, requires = "follow")]
    widen: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    /// What to type to follow the same pull requests again.
    fn follow_command(&self) -> String {
        let mut command = String::from("fanout pr --follow");
        for (flag, name) in [("--branch", &self.branch), ("--base", &self.base)] {
            if let Some(name) = name {
                command += &format!(" {flag} {}", text::shell_word(name));
            }
        }
        for (flag, is_set) in [
            (" --each", self.each),
            (" --all-comments", self.all_comments),
        ] {
            if is_set {
                command += flag;
            }
        }
        command
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut context = RepoContext::to_change(Flags {
        branch: args.branch.clone(),
        budget: args.budget,
        widen: args.widen,
        ..Flags::default()
    })
    .await?;
    let config = context.config()?;
    let secrets = Secrets::new(&config, &context.hello.env);
    let branch = publish::branch(&context, config.target.as_deref(), &secrets).await?;
    context.hello.flags.branch = Some(branch.clone());

    let kinds = Kind::of_remotes(&context.repo).await?;
    let env = context.hello.env.clone().without(config.key_names());
    let find = |kind: &Kind| Tool::find(*kind, &context.repo.checkout, &env, &secrets);
    let tool = kinds.iter().find_map(find).filter(|_| !args.print);
    let missing = format!("{} is not installed", kinds[0].program());
    let publisher = Publisher::new(&context, &args, &secrets, branch, tool).await;

    match &publisher.forge {
        Some(forge) if args.follow => return follow::run(&publisher, forge).await,
        None if args.follow => {
            let error = Error::refused(format!("{missing}, and --follow needs it"));
            return Err(error.hint("Install it and log in."));
        }
        _ => {}
    }

    let published = publisher.publish().await?;
    if publisher.forge.is_none() && !args.print {
        let title = match &published.pulls[..] {
            [only] => format!(" The title is: {}", only.title),
            _ => String::new(),
        };
        print::aside(format!("{missing}, so nothing was pushed.{title}"));
    }
    if args.output.json {
        print::json(&document(&published, args.each));
    } else {
        for pull in &published.pulls {
            match &pull.url {
                Some(url) => print::out(url),
                None if args.each => print::out(format!(
                    "# {}\n\nFrom {} into {}.\n\n{}\n",
                    pull.title,
                    pull.branch,
                    pull.base.as_deref().unwrap_or_default(),
                    pull.body
                )),
                None => print::out(&pull.body),
            };
        }
    }
    Ok(Exit::done_if(published.is_whole))
}

fn document(published: &Published, each: bool) -> Value {
    let pulls = published.pulls.iter().map(|pull| {
        let tasks: Vec<_> = pull.slices.iter().map(|slice| &slice.name.id).collect();
        json!({
            "branch": pull.branch, "base": pull.base, "title": pull.title, "body": pull.body, "url": pull.url,
            "slices": tasks,
        })
    });
    let mut pulls: Vec<_> = pulls.collect();
    if !each && let Some(only) = pulls.pop() {
        return only;
    }
    json!({"branch": published.plan.branch, "pull_requests": pulls})
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Typed {
        #[command(flatten)]
        args: Args,
    }

    #[test]
    fn the_command_that_carries_on_means_the_same_pull_requests() {
        let again = |typed: &str| Typed::parse_from(typed.split(' ')).args.follow_command();
        assert_eq!(again("pr --follow --yes"), "fanout pr --follow");
        assert_eq!(
            again("pr --each --follow --base v2 --branch a;b"),
            "fanout pr --follow --branch 'a;b' --base v2 --each"
        );
    }
}
