//! Makes a slice as the user's own `git commit` would: after their hooks, in their name, and signed if they sign.
//!
//! With no commit hook it needs no worktree.

use std::path::Path;
use std::time::Duration;

use super::Message;
use super::hooks::{self, Hooks, Rewritten};
use super::refusals::{Inquiry, accepted_message};
use crate::error::Result;
use crate::git::{Git, Repo, has_hook, hung_error};
use crate::plan::gate::{Change, Gate};
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::process::{End, Finished};
use crate::text;
use crate::workspace::{Lease, Purpose, Workspace};

/// Time enough to touch a key or to answer a dialog.
const SIGNER_LIMIT: Duration = Duration::from_secs(30);

/// A commit before the hooks have seen it.
pub struct Draft {
    pub message: Message,
    /// What a hook may add to the commit.
    pub gate: Gate,
    /// Paths that stay out of it, even if a hook stages them.
    pub dropped: Vec<String>,
}

/// `edited` are the files that fanout itself changed in `tree`, which a hook may reformat.
pub async fn commit(
    workspace: &Workspace,
    lease: Option<Lease>,
    draft: &Draft,
    parent: &Oid,
    tree: Oid,
    edited: &[String],
) -> Result<Oid, Fault> {
    let repo = &workspace.context.repo;
    // A relative `core.hooksPath` is often an ignored folder, which only the user's checkout has.
    let folder = repo.hooks().await?;
    let (tree, message) = if hooks::has_any(&folder) {
        let lease = lease.unwrap_or_else(|| workspace.lease(Purpose::Check));
        let commit = Unhooked {
            draft,
            parent,
            tree: &tree,
            edited,
        };
        commit.run_hooks(workspace, lease, &folder).await?
    } else {
        (tree, draft.message.first_form(workspace).await?.whole)
    };

    if repo.config().await?.is_on("commit.gpgsign") {
        let git = repo.git(["commit-tree", "-p", parent.as_str(), tree.as_str()]);
        sign(workspace, git.input(message)).await
    } else {
        Ok(repo.unsigned_commit(&tree, parent, &message).await?)
    }
}

/// A draft with its place and its files.
struct Unhooked<'a> {
    draft: &'a Draft,
    parent: &'a Oid,
    tree: &'a Oid,
    edited: &'a [String],
}

impl Unhooked<'_> {
    /// Gives the tree and the message to commit.
    async fn run_hooks(
        &self,
        workspace: &Workspace,
        mut lease: Lease,
        folder: &Path,
    ) -> Result<(Oid, String), Fault> {
        let parent = self.parent;
        let hooks = Hooks::stage(workspace, &mut lease, folder, parent, self.tree).await?;
        let mut rewritten = hooks.pre_commit().await?;
        if let Some(refusal) = rewritten.refusal.take() {
            let inquiry = Inquiry {
                workspace,
                folder,
                parent,
                tree: &rewritten.tree,
            };
            return Err(inquiry.fault(&mut lease, refusal).await?);
        }

        let tree = self.within_scope(workspace, &rewritten).await?;
        let message = accepted_message(workspace, &hooks, &self.draft.message, parent, &tree);
        let message = message.await?;
        Ok((tree, message))
    }

    /// What a hook rewrote out of scope is left out. If the hook itself staged that, a person decides.
    async fn within_scope(
        &self,
        workspace: &Workspace,
        rewritten: &Rewritten,
    ) -> Result<Oid, Fault> {
        if rewritten.tree == *self.tree {
            return Ok(rewritten.tree.clone());
        }
        let repo = &workspace.context.repo;
        let Draft { gate, dropped, .. } = self.draft;
        // A regenerated file may be protected, yet was no stray before the hooks.
        let ours = repo.changes(self.parent, self.tree).await?;
        let mut strays = repo.changes(self.tree, &rewritten.tree).await?;
        strays.retain(|change| {
            gate.judge(change).is_some()
                && !self.edited.contains(&change.path)
                && !dropped.contains(&change.path)
                && !ours.iter().any(|own| own.path == change.path)
        });
        let (left_out, staged): (Vec<_>, Vec<_>) = strays
            .into_iter()
            .partition(|change| rewritten.unstaged.contains(&change.path));
        refuse_strays(gate, &staged)?;

        let mut left_out: Vec<_> = left_out.into_iter().map(|change| change.path).collect();
        if !left_out.is_empty() {
            let paths = text::some_of(left_out.iter().map(|path| text::visible(path)), 8);
            workspace.print(&format!("Left out, as it is out of scope: {paths}\n"));
        }
        left_out.extend_from_slice(dropped);
        let is_left_out = |path: &str| left_out.iter().any(|other| other == path);
        let tree = repo.take_paths(&rewritten.tree, self.tree, is_left_out);
        let tree = tree.await?;
        if tree == repo.tree(self.parent).await? {
            return Err(Fault::Empty);
        }
        Ok(tree)
    }
}

pub(super) fn refuse_strays(gate: &Gate, changes: &[Change]) -> Result<(), Fault> {
    let mut strays = changes.to_vec();
    strays.retain(|change| gate.judge(change).is_some());
    if strays.is_empty() {
        Ok(())
    } else {
        Err(Fault::Strays(strays))
    }
}

async fn sign(workspace: &Workspace, commit_tree: Git) -> Result<Oid, Fault> {
    let limit = SIGNER_LIMIT.min(workspace.rules.limit);
    let signed = run_bounded(workspace, commit_tree.args(["-S"]), limit).await?;
    match (signed.end, signed.output.lines().next_back()) {
        (End::Exited(0), Some(commit)) => Ok(Oid(commit.to_owned())),
        (End::TimedOut, _) => Err(Fault::Unsigned(format!(
            "the signer gave no answer in {} s; it may be waiting for a passphrase",
            limit.as_secs()
        ))),
        _ => {
            let said = text::one_line(&signed.output);
            Err(Fault::Unsigned(text::clip(&said, 400)))
        }
    }
}

pub(super) async fn has_hook_for_each_landing(checkout: &Repo) -> Result<bool> {
    let hooks = checkout.hooks().await?;
    Ok(has_hook(&hooks, "post-merge") || has_hook(&hooks, "post-commit"))
}

/// A slice may bring one to a folder that `core.hooksPath` names, and newer gits take hooks from their config too.
pub(super) async fn has_hook_after_a_move(checkout: &Repo) -> Result<bool> {
    let is_about_hooks = |key: &str| key == "core.hookspath" || key.starts_with("hook.");
    let config = checkout.config().await?;
    let hooks = checkout.common.join("hooks");
    Ok(config.all().iter().any(|it| is_about_hooks(&it.key))
        || has_hook(&hooks, "post-index-change")
        || has_hook(&hooks, "post-merge"))
}

/// Its status changes nothing, as after `git commit`. It is an error only if it hangs.
pub(super) async fn run_post_commit(workspace: &Workspace, checkout: &Repo) -> Result<()> {
    if !has_hook(&checkout.hooks().await?, "post-commit") {
        return Ok(());
    }
    let git = checkout.git(["hook", "run", "post-commit"]);
    let finished = run_bounded(workspace, git, workspace.rules.limit).await?;
    workspace.print(&finished.output);
    match checkout.patience().how_it_hung(finished.end) {
        Some(how) => Err(hung_error("the post-commit hook", &how)),
        None => Ok(()),
    }
}

async fn run_bounded(workspace: &Workspace, git: Git, limit: Duration) -> Result<Finished> {
    let git = git.pause(workspace.pause.clone());
    git.bounded(limit, &workspace.cancel).await
}
