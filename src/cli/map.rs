//! `map` and `related`: what fanout knows of the repository. They need no model and no engine.

use std::sync::Arc;

use serde_json::json;

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::plan::scope::Scope;
use crate::repo_map::related::{self, MOST_HINTS};
use crate::repo_map::{self, Map};
use crate::text;

#[derive(Debug, clap::Args)]
pub struct RelatedArgs {
    /// Files, folders or globs from the repository's root, as in a scope; each is taken alone
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// Go by this commit, and the history up to it
    #[arg(long, value_name = "COMMIT")]
    at: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn map(output: Output) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let config = Arc::new(context.config()?);
    let map = Map::read(&BatchContext::new(&context.repo, config, context.hello.env)).await?;
    if output.json {
        print::json(&map);
    } else {
        print::out(map.text());
    }
    Ok(Exit::Done)
}

pub async fn related(args: RelatedArgs) -> Result<Exit> {
    let context = RepoContext::find().await?;
    let (repo, config) = (&context.repo, context.config()?);
    Scope::parse(&args.paths).map_err(Error::refused)?;
    let commit = match &args.at {
        Some(name) => repo_map::commit_named(repo, name).await.ok_or_else(|| {
            Error::refused(format!("there is no commit `{}`", text::visible(name)))
                .hint("`git log --oneline` lists them.")
        })?,
        None => repo_map::start_commit(repo, &config).await.ok_or_else(|| {
            Error::refused("this branch has no commit yet")
                .hint("Make one first: git add -A && git commit")
        })?,
    };

    let paths: Vec<_> = args.paths.iter().map(String::as_str).collect();
    let found = related::find(repo, &config, &commit, &paths).await?;
    let mut related = Vec::new();
    for (path, hints) in paths.into_iter().zip(found) {
        let mut hints = hints.ok_or_else(|| {
            let (path, commit) = (text::visible(path), commit.short());
            Error::refused(format!("{commit} has no file at `{path}`"))
                .hint("Give the path of a committed file, from the repository's root.")
        })?;
        // Those that a card would warn of are never cut for the others.
        hints.sort_by_key(|hint| !hint.probable);
        hints.truncate(MOST_HINTS);
        related.push((path, hints));
    }

    if args.output.json {
        let related = related
            .iter()
            .map(|(path, hints)| json!({"path": path, "hints": hints}));
        print::json(&json!({"commit": commit, "related": Vec::from_iter(related)}));
        return Ok(Exit::Done);
    }
    for (path, hints) in related {
        let mut rows = Vec::new();
        for hint in hints {
            let how = if hint.probable { "probably" } else { "perhaps" };
            rows.push(vec![how.into(), text::visible(&hint.path), hint.evidence]);
        }
        let rows = if rows.is_empty() {
            "No other file is known to change with it.".into()
        } else {
            print::table(&rows)
        };
        print::out(format!(
            "{}\n{}",
            text::visible(path),
            print::indent(&rows, 2)
        ));
    }
    Ok(Exit::Done)
}
