//! Branches: which one slices land on, and whether git can make it and commit there.

use std::path::{Path, PathBuf};

use super::{Repo, fields, is_of_the_pool, printed_path};
use crate::error::{Error, Result};
use crate::plan::id::Oid;
use crate::{store, text};

pub const STATE_BRANCH: &str = "fanout/state";

/// The first with `merge-tree --write-tree`.
const OLDEST_GIT: [u32; 2] = [2, 38];

/// Stands for the branch while HEAD is detached. git allows no branch this name.
pub const NO_BRANCH: &str = "HEAD";

/// `version` is what `git version` printed.
pub fn check_version(version: &str) -> Result<()> {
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
    Ok(())
}

impl Repo {
    /// The named or current branch, and its tip or, if it is absent, the commit that it would be made from.
    pub async fn target(&self, named: Option<&str>) -> Result<(String, Oid)> {
        let branch = match named {
            Some(name) => self.valid_name(name).await?,
            None => self.current_branch().await?,
        };
        if branch == STATE_BRANCH || is_in_the_way_of_state_branch(&branch) {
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
        if let Some(other) = self.branch_in_the_way(&branch).await? {
            let error = Error::refused(format!(
                "git can't make the branch `{branch}` while `{other}` exists"
            ));
            return Err(error.hint("Choose another name with --branch NAME."));
        }
        Ok((branch, head))
    }

    /// The name of the branch that `target` would give, even where it refuses that. `HEAD` if there is none.
    pub async fn target_name(&self, named: Option<&str>) -> String {
        match named {
            Some(name) => self.valid_name(name).await.unwrap_or_else(|_| name.into()),
            None => self.head().await.unwrap_or_else(|| NO_BRANCH.into()),
        }
    }

    /// Refused if a branch of the user's keeps git from making the state branch.
    pub async fn check_room_for_state_branch(&self) -> Result<()> {
        let Some(other) = self.branch_in_the_way(STATE_BRANCH).await? else {
            return Ok(());
        };
        let error = Error::refused(format!(
            "git can't make the branch `{STATE_BRANCH}`, where fanout keeps its plans, while `{other}` exists"
        ));
        Err(error.hint(format!(
            "Rename that one with `git branch -m {} {}`, then run `fanout resume`.",
            text::shell_word(&other),
            text::shell_word(&format!("my-{other}"))
        )))
    }

    async fn branch_in_the_way(&self, wanted: &str) -> Result<Option<String>> {
        let branches = self
            .git(["for-each-ref", "--format=%(refname:strip=2)", "refs/heads"])
            .text()
            .await?;
        let other = branches.lines().find(|other| clash(other, wanted));
        Ok(other.map(String::from))
    }

    async fn valid_name(&self, name: &str) -> Result<String> {
        let name = name.strip_prefix("refs/heads/").unwrap_or(name);
        let is_reserved = name.starts_with('-') || name == "HEAD" || name == "@";
        let check = self.git(["check-ref-format", &format!("refs/heads/{name}")]);
        if is_reserved || check.run().await.is_err() {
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
        if let Some(branch) = self.plain_head() {
            return Some(branch);
        }
        let head = self.git(["symbolic-ref", "-q", "HEAD"]).text().await.ok()?;
        head.strip_prefix("refs/heads/").map(String::from)
    }

    /// The same with no process, if `HEAD` is a file that names a branch, and that is a file with a commit.
    fn plain_head(&self) -> Option<String> {
        let head = std::fs::read_to_string(self.git_dir().join("HEAD")).ok()?;
        let name = head.strip_prefix("ref: ")?.strip_suffix('\n')?;
        let tip = std::fs::read_to_string(self.common.join(name)).ok()?;
        let branch = name.strip_prefix("refs/heads/")?;
        (!tip.starts_with("ref:")).then(|| branch.to_owned())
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

        check_version(&version?)?;

        let email = |ident: String| Some(ident.split_once('<')?.1.split_once('>')?.0.to_owned());
        match committer.and(author).ok().and_then(email) {
            Some(email) if !email.is_empty() => Ok(email),
            _ => {
                let error = Error::refused("git has no user.name and user.email to commit with");
                Err(error.hint(
                    "Run `git config --global user.name \"Your Name\"` and \
                     `git config --global user.email you@example.com`.",
                ))
            }
        }
    }

    /// Makes the branch if it is absent.
    pub async fn make_branch(&self, branch: &str, at: &Oid) -> Result<()> {
        if self.tip(branch).await?.is_some() {
            return Ok(());
        }
        // Its checkout would seem to have deleted every file.
        if let Some(checkout) = self.checkouts_of(branch).await.unwrap_or_default().first()
            && self.tip(branch).await?.is_none()
        {
            let checkout = checkout.display();
            let error = Error::new(format!(
                "{checkout} is on {branch}, which has no commit yet"
            ));
            return Err(error.hint("Commit there or switch to another branch, then try again."));
        }

        let name = format!("refs/heads/{branch}");
        let made = self
            .git(["update-ref", "-m", "fanout: made", &name, at.as_str(), ""])
            .runs_hook("reference-transaction")
            .run()
            .await;
        if made.is_err() && self.tip(branch).await?.is_some() {
            Ok(())
        } else {
            made
        }
    }

    /// The worktrees that have the branch checked out. Those of the pool may be left out.
    pub async fn checkouts_of(&self, branch: &str) -> Result<Vec<PathBuf>> {
        if self.is_only_checkout()
            && let Some(own) = self.plain_head()
        {
            let checkout = (own == branch).then(|| self.checkout.clone());
            return Ok(Vec::from_iter(checkout));
        }
        let listing = self
            .git(["worktree", "list", "--porcelain", "-z"])
            .bytes()
            .await?;
        let wanted = format!("branch refs/heads/{branch}");
        let mut path = Path::new("");
        let mut found = Vec::new();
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

    /// Whether the user has no other worktree.
    fn is_only_checkout(&self) -> bool {
        let linked = store::entries(&self.common.join("worktrees"));
        self.checkout.join(".git") == self.common && linked.iter().all(|it| is_of_the_pool(it))
    }
}

/// git can't have both `a` and `a/b` as branches.
fn clash(one: &str, other: &str) -> bool {
    let is_below = |long: &str, short: &str| {
        long.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('/'))
    };
    is_below(one, other) || is_below(other, one)
}

pub fn is_in_the_way_of_state_branch(branch: &str) -> bool {
    clash(branch, STATE_BRANCH)
}

fn rebase_under_way() -> Error {
    Error::refused("a rebase is under way")
        .hint("Finish it with `git rebase --continue`, or run `git rebase --abort`.")
}
