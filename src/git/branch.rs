//! Branches: which one slices land on, whether git can commit there, and pushing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::command::brief;
use super::{Repo, fields, printed_path};
use crate::error::{Error, Result};
use crate::plan::id::Oid;
use crate::process::End;
use crate::{store, text};

pub const STATE_BRANCH: &str = "fanout/state";

/// The first with `merge-tree --write-tree`.
const OLDEST_GIT: [u32; 2] = [2, 38];
const PUSH_LIMIT: Duration = Duration::from_secs(120);

impl Repo {
    /// The named or current branch, and its tip or, if it is absent, the commit that it would be made from.
    pub async fn target(&self, named: Option<&str>) -> Result<(String, Oid)> {
        let branch = match named {
            Some(name) => self.valid_name(name).await?,
            None => self.current_branch().await?,
        };
        if branch == STATE_BRANCH || branch == "fanout" || branch.starts_with("fanout/state/") {
            let error = Error::refused(format!(
                "slices can't land on `{branch}`: fanout keeps its plans on {STATE_BRANCH}"
            ));
            return Err(error.hint("Choose another branch with --branch NAME."));
        }
        if self.is_being_rebased(&branch) {
            return Err(rebase_under_way());
        }
        if let Some(tip) = self.tip(&branch).await? {
            return Ok((branch, tip));
        }
        let head = self
            .git(["rev-parse", "--verify", "-q", "HEAD^{commit}"])
            .oid()
            .await
            .map_err(|_| {
                Error::refused("this branch has no commit yet")
                    .hint("Make one first: git add -A && git commit")
            })?;
        let branches = self
            .git(["for-each-ref", "--format=%(refname:strip=2)", "refs/heads"])
            .text()
            .await?;
        let below = |short: &str, long: &str| {
            long.strip_prefix(short)
                .is_some_and(|rest| rest.starts_with('/'))
        };
        if let Some(other) = branches
            .lines()
            .find(|other| below(other, &branch) || below(&branch, other))
        {
            let error = Error::refused(format!(
                "git can't make the branch `{branch}` while `{other}` exists"
            ));
            return Err(error.hint("Choose another name with --branch NAME."));
        }
        Ok((branch, head))
    }

    async fn valid_name(&self, name: &str) -> Result<String> {
        let name = name.strip_prefix("refs/heads/").unwrap_or(name);
        let reserved = name.starts_with('-') || name == "HEAD" || name == "@";
        if reserved
            || self
                .git(["check-ref-format", &format!("refs/heads/{name}")])
                .run()
                .await
                .is_err()
        {
            let error = Error::refused(format!(
                "`{}` is not a valid branch name",
                text::visible(name)
            ));
            return Err(error.hint("Use letters, digits, '-', '_' and '/'."));
        }
        Ok(name.to_owned())
    }

    /// The branch that this checkout is on.
    pub async fn head(&self) -> Option<String> {
        let head = self.git(["symbolic-ref", "-q", "HEAD"]).text().await.ok()?;
        head.strip_prefix("refs/heads/").map(String::from)
    }

    async fn current_branch(&self) -> Result<String> {
        if let Some(branch) = self.head().await {
            return Ok(branch);
        }
        if self.git_path("rebase-merge").await?.exists()
            || self.git_path("rebase-apply").await?.exists()
        {
            return Err(rebase_under_way());
        }
        Err(
            Error::refused("HEAD is detached, so there is no branch to land on")
                .hint("Run `git switch BRANCH`, or name one with --branch NAME."),
        )
    }

    /// Whether any worktree is rebasing it. Such a branch is checked out nowhere, yet must not move.
    pub fn is_being_rebased(&self, branch: &str) -> bool {
        let rebases = |folder: PathBuf| {
            ["rebase-merge/head-name", "rebase-apply/head-name"]
                .iter()
                .any(|file| {
                    std::fs::read_to_string(folder.join(file)).is_ok_and(|name| {
                        name.trim_end().strip_prefix("refs/heads/") == Some(branch)
                    })
                })
        };
        store::entries(&self.common.join("worktrees"))
            .into_iter()
            .chain([self.common.clone()])
            .any(rebases)
    }

    /// The user's email. Refused if this git can't make a slice in their name.
    pub async fn identity(&self) -> Result<String> {
        // Left alone, git makes an address up from the host's name.
        let strict = if self.env.get("EMAIL").is_some() {
            "false"
        } else {
            "true"
        };
        let ask = |who| {
            self.git(["var", who])
                .set("user.useConfigOnly", strict)
                .text()
        };
        let (version, author, committer) = tokio::join!(
            self.git(["version"]).text(),
            ask("GIT_AUTHOR_IDENT"),
            ask("GIT_COMMITTER_IDENT")
        );
        let version = version?;
        let numbers: Vec<u32> = version
            .split([' ', '.'])
            .filter_map(|word| word.parse().ok())
            .take(2)
            .collect();
        if numbers.len() == 2 && numbers[..] < OLDEST_GIT[..] {
            return Err(
                Error::refused(format!("{version} is too old")).hint("Install git 2.39 or later.")
            );
        }
        let email = |ident: String| Some(ident.split_once('<')?.1.split_once('>')?.0.to_owned());
        committer.and(author).ok().and_then(email).filter(|email| !email.is_empty()).ok_or_else(|| {
            Error::refused("git has no user.name and user.email to commit with").hint(
                "Run `git config --global user.name \"Your Name\"` and `git config --global user.email you@example.com`.",
            )
        })
    }

    /// Makes the branch if it is absent.
    pub async fn make_branch(&self, branch: &str, at: &Oid) -> Result<()> {
        if self.tip(branch).await?.is_some() {
            return Ok(());
        }
        let name = format!("refs/heads/{branch}");
        let made = self
            .git(["update-ref", "-m", "fanout: made", &name, at.as_str(), ""])
            .run()
            .await;
        if made.is_err() && self.tip(branch).await?.is_some() {
            Ok(())
        } else {
            made
        }
    }

    /// The worktrees that have the branch checked out.
    pub async fn checkouts_of(&self, branch: &str) -> Result<Vec<PathBuf>> {
        let listing = self
            .git(["worktree", "list", "--porcelain", "-z"])
            .bytes()
            .await?;
        let (wanted, mut path, mut found) = (
            format!("branch refs/heads/{branch}"),
            Path::new(""),
            Vec::new(),
        );
        for field in fields(&listing) {
            if let Some(printed) = field.strip_prefix(b"worktree ") {
                path = printed_path(printed);
            } else if field == wanted.as_bytes() {
                // In a submodule, or with a separate git directory, git lists that directory for the main worktree.
                let is_ours =
                    path == self.common && self.git_path("HEAD").await?.parent() == Some(path);
                found.push(if is_ours {
                    self.checkout.clone()
                } else {
                    path.to_owned()
                });
            }
        }
        found.retain(|path| path.join(".git").exists());
        Ok(found)
    }

    /// Where `git push` would send this branch.
    pub async fn remote(&self, branch: &str) -> Result<String> {
        for key in [
            &format!("branch.{branch}.pushRemote"),
            "remote.pushDefault",
            &format!("branch.{branch}.remote"),
        ] {
            if let Some(remote) = self.setting(key).await.filter(|remote| remote != ".") {
                return Ok(remote);
            }
        }
        match &self
            .git(["remote"])
            .text()
            .await?
            .lines()
            .collect::<Vec<_>>()[..]
        {
            [only] => Ok((*only).to_owned()),
            all if all.contains(&"origin") => Ok("origin".to_owned()),
            _ => Err(Error::new("there is no remote to push to")
                .hint("Add one: git remote add origin URL")),
        }
    }

    /// Pushes a branch to its remote.
    pub async fn push(&self, branch: &str) -> Result<()> {
        self.push_to(
            &self.remote(branch).await?,
            &format!("refs/heads/{branch}:refs/heads/{branch}"),
        )
        .await
    }

    /// Changes nothing but the refspec's own ref.
    pub async fn fetch(&self, remote: &str, refspec: String) -> Result<()> {
        let quietly = [
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--no-auto-gc",
        ];
        let fetch = self
            .git(["fetch"])
            .args(quietly)
            .args(["--", remote, &refspec]);
        let fetched = fetch.bounded(PUSH_LIMIT, &CancellationToken::new()).await?;
        match fetched.end {
            End::Exited(0) => Ok(()),
            _ => Err(Error::new(format!(
                "could not fetch from {remote}: {}",
                brief(&fetched.output)
            ))),
        }
    }

    /// Never forced. The error has a hint only if the remote has commits that this clone's ref lacks.
    pub async fn push_to(&self, remote: &str, refspec: &str) -> Result<()> {
        let push = self.git([
            "push",
            "--quiet",
            "--",
            remote,
            refspec.trim_start_matches('+'),
        ]);
        let pushed = push.bounded(PUSH_LIMIT, &CancellationToken::new()).await?;
        match pushed.end {
            End::Exited(0) => Ok(()),
            End::Exited(_) => {
                let error = Error::new(format!(
                    "could not push to {remote}: {}",
                    brief(&pushed.output)
                ));
                let behind = ["fetch first", "non-fast-forward"]
                    .iter()
                    .any(|sign| pushed.output.contains(sign));
                Err(if behind {
                    error.hint("The remote has other commits. Take them in with `git pull`.")
                } else {
                    error
                })
            }
            _ => Err(Error::new(format!(
                "the push to {remote} took over {} s",
                PUSH_LIMIT.as_secs()
            ))),
        }
    }
}

fn rebase_under_way() -> Error {
    Error::refused("a rebase is under way")
        .hint("Finish it with `git rebase --continue`, or run `git rebase --abort`.")
}
