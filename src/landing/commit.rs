//! Makes a slice as the user's own `git commit` would: after their hooks, in their name, and signed if they sign.
//!
//! With no commit hook it needs no worktree.

use std::path::Path;
use std::time::Duration;

use crate::error::{Context, Error, Result};
use crate::git::{
    CHECK_TRAILER, Git, PACKET_TRAILER, REVERTS, Repo, TASK_TRAILER, WORKER_TRAILER, has_hook,
    hung_error, lossy,
};
use crate::plan::gate::{Change, Gate};
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::plan::task::Task;
use crate::process::{End, Finished};
use crate::text;
use crate::workspace::{Failure, Lease, Purpose, Workspace, mend_pointer, ready};

/// In the order in which git runs them. `post-commit` waits until the slice has landed.
const HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];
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

pub struct Message {
    /// All that comes before the trailers.
    words: String,
    trailers: String,
}

impl Message {
    pub fn of_slice(task: &Task, checks: &[String]) -> Self {
        let mut words = task.spec.packet.subject().to_string();
        if let Some(slice) = &task.spec.reverts {
            words.push_str(&format!("\n\n{REVERTS}{slice}."));
        }
        let trailers = [
            trailer(TASK_TRAILER, task.id()),
            trailer(PACKET_TRAILER, &task.spec.hash),
            trailer(WORKER_TRAILER, task.profile()),
            check_trailers(checks),
        ];
        Self {
            words,
            trailers: trailers.concat(),
        }
    }

    /// For a commit that is no task's slice.
    pub fn plain(subject: String, checks: &[String]) -> Self {
        Self {
            words: subject,
            trailers: check_trailers(checks),
        }
    }

    fn text(&self) -> String {
        format!("{}\n\n{}", self.words, self.trailers)
    }

    /// Without its trailers a slice would land twice, so they come back if a hook took them out.
    fn as_edited(&self, edited: &str) -> Result<String> {
        if edited.is_empty() {
            return Err(Error::new("a hook left the commit message empty"));
        }
        let is_kept = |trailer| edited.lines().skip(1).any(|line| line == trailer);
        if self.trailers.lines().all(is_kept) {
            Ok(format!("{edited}\n"))
        } else {
            Ok(format!("{edited}\n\n{}", self.trailers))
        }
    }
}

fn trailer(key: &str, value: &str) -> String {
    format!("{key}{}\n", text::visible(value))
}

fn check_trailers(checks: &[String]) -> String {
    checks
        .iter()
        .map(|check| trailer(CHECK_TRAILER, check))
        .collect()
}

/// `edited` are the files that fanout itself changed in `tree`, which a hook may reformat.
pub async fn commit(
    workspace: &Workspace,
    lease: Option<Lease>,
    draft: &Draft,
    parent: &Oid,
    mut tree: Oid,
    edited: &[String],
) -> Result<Oid, Fault> {
    let repo = &workspace.context.repo;
    // A relative `core.hooksPath` is often an ignored folder, which only the user's checkout has.
    let (hooks, signs) = tokio::join!(
        repo.git_path("hooks"),
        repo.git(["config", "--type=bool", "commit.gpgsign"]).text()
    );
    let hooks = hooks?;
    let mut message = draft.message.text();

    if HOOKS.iter().any(|name| has_hook(&hooks, name)) {
        let mut lease = lease.unwrap_or_else(|| workspace.lease(Purpose::Check));
        let hooked = run_hooks(workspace, &mut lease, &hooks, parent, &tree, &message).await?;
        message = draft.message.as_edited(hooked.message.trim())?;

        let is_dropped = |path: &str| draft.dropped.iter().any(|other| other == path);
        let staged = repo.take_paths(&hooked.tree, &tree, is_dropped).await?;
        let mut added = repo.changes(&tree, &staged).await?;
        // A regenerated file may be protected, yet was no stray before the hooks.
        let ours = repo.changes(parent, &tree).await?;
        added.retain(|change| {
            !edited.contains(&change.path) && !ours.iter().any(|own| own.path == change.path)
        });
        refuse_strays(&draft.gate, &added)?;
        if staged == repo.tree(parent).await? {
            return Err(Fault::Empty);
        }
        tree = staged;
    }

    let git = repo
        .git(["commit-tree", "-p", parent.as_str(), tree.as_str()])
        .input(message);
    if signs.is_ok_and(|signs| signs == "true") {
        sign(workspace, git).await
    } else {
        Ok(git.oid().await?)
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

/// What the hooks left staged, and the message as they left it.
struct Hooked {
    tree: Oid,
    message: String,
}

/// Stages `tree` on `parent` in a worktree and runs the hooks there.
async fn run_hooks(
    workspace: &Workspace,
    lease: &mut Lease,
    hooks: &Path,
    parent: &Oid,
    tree: &Oid,
    message: &str,
) -> Result<Hooked, Fault> {
    let repo = &workspace.context.repo;
    let staged = repo.scratch_commit(tree, parent, "For the hooks").await?;
    let worktree = ready(workspace, lease, &staged).await?;
    worktree.detach_at(parent).await?;
    mend_pointer(&worktree)?;
    let file = worktree.admin.join("COMMIT_EDITMSG");
    std::fs::write(&file, message).context("write the commit message")?;

    let arguments: [&[&Path]; 3] = [&[], &[&file, Path::new("message")], &[&file]];
    for (name, arguments) in HOOKS.into_iter().zip(arguments) {
        if !has_hook(hooks, name) {
            continue;
        }
        workspace.print(&format!("$ git hook run {name}\n"));
        let git = repo
            .at(&worktree.path)
            .git(["hook", "run", name, "--"])
            .args(arguments)
            .set("core.hooksPath", hooks)
            .env("GIT_INDEX_FILE", worktree.admin.join("index"))
            .env("GIT_EDITOR", ":")
            .env("PWD", &worktree.path);
        let finished = run_bounded(workspace, git, workspace.rules.limit).await?;
        workspace.print(&finished.output);
        if let Some(Failure { how, lines }) = workspace.failure(&finished, &worktree.path) {
            let said = format!("{name} {how}\n{lines}");
            return Err(Fault::Hook(said.trim_end().to_owned()));
        }
    }

    Ok(Hooked {
        message: lossy(&std::fs::read(&file).context("read the commit message")?),
        tree: worktree.git(["write-tree"]).oid().await?,
    })
}

pub(super) async fn has_hook_for_each_landing(checkout: &Repo) -> Result<bool> {
    let hooks = checkout.git_path("hooks").await?;
    Ok(has_hook(&hooks, "post-merge") || has_hook(&hooks, "post-commit"))
}

/// Its status changes nothing, as after `git commit`. It is an error only if it hangs.
pub(super) async fn run_post_commit(workspace: &Workspace, checkout: &Repo) -> Result<()> {
    if !has_hook(&checkout.git_path("hooks").await?, "post-commit") {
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
