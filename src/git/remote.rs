//! The remote: which one it is, and the commands that connect to it. Each has a time limit, and no push is forced.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::command::brief;
use super::{Git, Repo, has_hook, hung_error};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::id::Oid;
use crate::process::{End, Finished};

const TRANSFER_LIMIT: Duration = Duration::from_secs(120);
/// A person waits for this, and the work goes on without the answer.
const LISTING_LIMIT: Duration = Duration::from_secs(10);

/// git's words for a remote branch that has commits which the push lacks.
const BEHIND: [&str; 2] = ["fetch first", "non-fast-forward"];
/// And those, in one version or another, for a branch that the remote could not move from where it was said to be.
const CONTESTED: [&str; 5] = [
    "cannot lock ref",
    "failed to update ref",
    "incorrect old value",
    "reference already exists",
    "refname conflict",
];

impl Repo {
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

        let listed = self.git(["remote"]).text().await?;
        let remotes: Vec<_> = listed.lines().collect();
        match remotes[..] {
            [only] => Ok(only.to_owned()),
            _ if remotes.contains(&"origin") => Ok("origin".to_owned()),
            _ => Err(Error::new("there is no remote to push to")
                .hint("Add one: git remote add origin URL")),
        }
    }

    /// Where the remote has the branches that match these patterns, by name.
    pub async fn remote_tips(
        &self,
        remote: &str,
        branches: &[&str],
    ) -> Result<BTreeMap<String, Oid>> {
        let listed = self
            .git(["ls-remote", "--heads", "--", remote])
            .args(branches.iter().map(|branch| format!("refs/heads/{branch}")))
            .bounded(LISTING_LIMIT, &CancellationToken::new())
            .await?;
        let why = match listed.end {
            End::Exited(0) => return Ok(listed.output.lines().filter_map(listed_tip).collect()),
            End::Exited(_) => brief(&listed.output),
            _ => format!("no answer came in {} s", LISTING_LIMIT.as_secs()),
        };
        Err(Error::new(format!("could not reach {remote}: {why}")))
    }

    /// Changes no ref but the one that the refspec names as its destination, if it names any.
    pub async fn fetch(&self, remote: &str, refspec: &str) -> Result<()> {
        let fetched = self
            .git(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
            .args(["--no-recurse-submodules", "--no-auto-gc", "--refmap="])
            .args(["--", remote, refspec])
            .without_hooks()
            .bounded(TRANSFER_LIMIT, &CancellationToken::new())
            .await?;
        match fetched.end {
            End::Exited(0) => Ok(()),
            _ => Err(Error::new(format!(
                "could not fetch from {remote}: {}",
                brief(&fetched.output)
            ))),
        }
    }

    /// Pushes a branch to its remote.
    pub async fn push(&self, branch: &str) -> Result<()> {
        let refspec = format!("refs/heads/{branch}:refs/heads/{branch}");
        self.push_to(&self.remote(branch).await?, &refspec).await
    }

    pub async fn push_to(&self, remote: &str, refspec: &str) -> Result<()> {
        let unforced = refspec.trim_start_matches('+');
        let push = self.git(["push", "--quiet", "--", remote, unforced]);
        let pushed = if has_hook(&self.hooks().await?, "pre-push") {
            self.push_with_hook(push).await?
        } else {
            push.bounded(TRANSFER_LIMIT, &CancellationToken::new())
                .await?
        };
        match pushed.end {
            End::Exited(0) => Ok(()),
            End::Exited(_) => Err(push_failure(remote, &pushed.output)),
            _ => Err(Error::new(format!(
                "the push to {remote} took over {} s",
                TRANSFER_LIMIT.as_secs()
            ))),
        }
    }

    /// The hook may run the project's tests, so the push has their limit.
    async fn push_with_hook(&self, push: Git) -> Result<Finished> {
        let patience = self.patience();
        let cancel = CancellationToken::new();
        let mut pushing = std::pin::pin!(push.bounded(patience.limit, &cancel));
        let pushed = tokio::select! {
            pushed = &mut pushing => pushed?,
            () = patience.until_out_of_time_to_stop() => {
                cancel.cancel();
                pushing.await?
            }
        };
        match patience.how_it_hung(pushed.end) {
            Some(how) => Err(hung_error("the pre-push hook, or the push after it,", &how)),
            None => Ok(pushed),
        }
    }
}

/// The output also has whatever ssh and git said on the side.
fn listed_tip(line: &str) -> Option<(String, Oid)> {
    let (tip, branch) = line.split_once("\trefs/heads/")?;
    let is_commit = !tip.is_empty() && tip.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_commit.then(|| (branch.to_owned(), Oid(tip.to_owned())))
}

fn push_failure(remote: &str, said: &str) -> Error {
    let error = Error::new(format!("could not push to {remote}: {}", brief(said)));
    let says_any = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    if says_any(&BEHIND) {
        error
            .kind(ErrorKind::PushRejected)
            .hint("The remote has other commits. Take them in with `git pull`.")
    } else if says_any(&CONTESTED) {
        error.kind(ErrorKind::PushRejected)
    } else {
        error
    }
}
