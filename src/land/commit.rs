//! Makes a slice as the user's own `git commit` would: after their hooks, in their name, and signed if they sign.
//!
//! With no commit hook it needs no worktree.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use super::build::gate;
use super::pool::{Lease, Purpose};
use super::{BatchContext, Order, reset};
use crate::error::{Context, Error, Result};
use crate::git::{CHECK_TRAILER, PACKET_TRAILER, REVERTS, TASK_TRAILER, WORKER_TRAILER, lossy};
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::process::End;
use crate::text;

/// In the order in which git runs them. `post-commit` waits until the slice has landed.
const HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];
/// Time enough to touch a key or to answer a dialog.
const SIGNER_LIMIT: Duration = Duration::from_secs(30);

impl BatchContext {
    /// `tracked` are the files that fanout itself changed in `tree`, which a hook may reformat.
    pub(super) async fn commit(
        &self,
        order: &Order,
        lease: Option<Lease>,
        parent: &Oid,
        mut tree: Oid,
        tracked: &[String],
    ) -> Result<Oid, Fault> {
        let repo = &self.repo;
        // A relative `core.hooksPath` is often an ignored folder, which only the user's checkout has.
        let (hooks, signs) = tokio::join!(
            repo.git_path("hooks"),
            repo.git(["config", "--type=bool", "commit.gpgsign"]).text()
        );
        let (hooks, mut message) = (hooks?, message(order));
        if HOOKS.iter().any(|name| has_hook(&hooks, name)) {
            let mut lease =
                lease.unwrap_or_else(|| self.pool.lease(Purpose::Check, &order.task.slug()));
            let hooked = self
                .run_hooks(order, &mut lease, &hooks, parent, &tree, &mut message)
                .await?;
            let is_dropped = |path: &str| order.task.dropped.iter().any(|it| it == path);
            let hooked = repo.take_paths(&hooked, &tree, is_dropped).await?;
            let mut changes = repo.changes(&tree, &hooked).await?;
            // A regenerated file may be protected, yet was no stray before the hooks.
            let ours = repo.changes(parent, &tree).await?;
            changes.retain(|it| {
                !tracked.contains(&it.path) && !ours.iter().any(|own| own.path == it.path)
            });
            gate(order, &changes)?;
            if hooked == repo.tree(parent).await? {
                return Err(Fault::Empty);
            }
            tree = hooked;
        }
        let git = repo
            .git(["commit-tree", "-p", parent.as_str(), tree.as_str()])
            .input(message);
        if !signs.is_ok_and(|signs| signs == "true") {
            return Ok(git.oid().await?);
        }
        let limit = SIGNER_LIMIT.min(self.time_limit());
        let signed = git.args(["-S"]).bounded(limit, &order.cancel).await?;
        match (signed.end, signed.output.lines().next_back()) {
            (End::Exited(0), Some(commit)) => Ok(Oid(commit.to_owned())),
            (End::TimedOut, _) => Err(Fault::Unsigned(format!(
                "the signer gave no answer in {} s; it may be waiting for a passphrase",
                limit.as_secs()
            ))),
            _ => Err(Fault::Unsigned(text::clip(
                &text::one_line(&signed.output),
                400,
            ))),
        }
    }

    /// Stages `tree` on `parent` in a worktree and runs the hooks there. Gives what is staged afterwards.
    async fn run_hooks(
        &self,
        order: &Order,
        lease: &mut Lease,
        hooks: &Path,
        parent: &Oid,
        tree: &Oid,
        message: &mut String,
    ) -> Result<Oid, Fault> {
        let repo = &self.repo;
        let worktree = self
            .ready(
                order,
                lease,
                &repo.scratch_commit(tree, parent, "For the hooks").await?,
            )
            .await?;
        worktree.detach_at(parent).await?;
        reset::mend_pointer(&worktree)?;
        let file = worktree.admin.join("COMMIT_EDITMSG");
        std::fs::write(&file, &message).context("write the commit message")?;
        let arguments: [&[&Path]; 3] = [&[], &[&file, Path::new("message")], &[&file]];
        for (name, arguments) in HOOKS
            .into_iter()
            .zip(arguments)
            .filter(|(name, _)| has_hook(hooks, name))
        {
            (order.print)(&format!("$ git hook run {name}\n"));
            let git = repo
                .at(&worktree.path)
                .git(["hook", "run", name, "--"])
                .args(arguments);
            let git = git
                .set("core.hooksPath", hooks)
                .env("GIT_INDEX_FILE", worktree.admin.join("index"));
            let git = git.env("GIT_EDITOR", ":").env("PWD", &worktree.path);
            let finished = git.bounded(self.time_limit(), &order.cancel).await?;
            (order.print)(&finished.output);
            if let Some(how) = self.how_it_failed(&finished) {
                let lines = self.failing_lines(&finished.output, &worktree.path);
                return Err(Fault::Hook(
                    format!("{name} {how}\n{lines}").trim_end().to_owned(),
                ));
            }
        }
        let edited = lossy(&std::fs::read(&file).context("read the commit message")?);
        *message = with_trailers(edited.trim(), order)?;
        Ok(worktree.git(["write-tree"]).oid().await?)
    }

    pub(super) async fn has_hook_for_each_landing(&self, checkout: &Path) -> Result<bool> {
        let hooks = self.repo.at(checkout).git_path("hooks").await?;
        Ok(["post-merge", "post-commit"]
            .iter()
            .any(|name| has_hook(&hooks, name)))
    }

    /// Its outcome changes nothing, as after `git commit`.
    pub(super) async fn run_post_commit(&self, order: &Order, checkout: &Path) -> Result<()> {
        let repo = self.repo.at(checkout);
        if has_hook(&repo.git_path("hooks").await?, "post-commit") {
            let hook = repo
                .git(["hook", "run", "post-commit"])
                .bounded(self.time_limit(), &order.cancel)
                .await?;
            (order.print)(&hook.output);
        }
        Ok(())
    }
}

fn has_hook(hooks: &Path, name: &str) -> bool {
    hooks
        .join(name)
        .metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn message(order: &Order) -> String {
    let reverts = order
        .task
        .spec
        .reverts
        .as_ref()
        .map(|slice| format!("{REVERTS}{slice}.\n\n"));
    format!(
        "{}\n\n{}{}",
        order.task.spec.packet.subject(),
        reverts.unwrap_or_default(),
        trailers(order)
    )
}

fn trailers(order: &Order) -> String {
    let task = &order.task;
    let named = [
        (TASK_TRAILER, task.id()),
        (PACKET_TRAILER, &task.spec.hash),
        (WORKER_TRAILER, task.profile()),
    ];
    let checks = order
        .checks
        .iter()
        .map(|check| (CHECK_TRAILER, check.as_str()));
    // A commit of late ticks has no packet, and is no task's slice.
    named
        .into_iter()
        .filter(|_| !task.spec.hash.is_empty())
        .chain(checks)
        .map(|(key, value)| format!("{key}{}\n", text::visible(value)))
        .collect()
}

/// Without its trailers a slice would land twice, so they come back if a hook took them out.
fn with_trailers(message: &str, order: &Order) -> Result<String> {
    if message.is_empty() {
        return Err(Error::new("a hook left the commit message empty"));
    }
    let trailers = trailers(order);
    let intact = trailers
        .lines()
        .all(|trailer| message.lines().skip(1).any(|line| line == trailer));
    Ok(if intact {
        format!("{message}\n")
    } else {
        format!("{message}\n\n{trailers}")
    })
}
