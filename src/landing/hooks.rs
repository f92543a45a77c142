//! Runs the user's commit hooks as `git commit` would, in a set-up worktree and confined like a check.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::git::{PoolTree, has_hook, lossy};
use crate::plan::gate::ChangeKind;
use crate::plan::id::Oid;
use crate::process::{End, Launcher, sandbox};
use crate::store::{entries, remove};
use crate::workspace::{Access, Failure, Lease, Workspace, copy_for_hooks, ready};

/// In the order in which git runs them. `post-commit` waits until the slice has landed.
const HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];
const MESSAGE_FILE: &str = ".git/COMMIT_EDITMSG";
/// `git hook run` would pass the hooks' folder on to every repository that the hook makes.
const AS_GIT_DOES: &str = r#"GIT_EXEC_PATH=$(git --exec-path); PATH=$GIT_EXEC_PATH:$PATH; export GIT_EXEC_PATH; exec "$0" "$@""#;
/// One formatter may undo another, so they get a few runs to agree.
const MOST_RUNS: usize = 4;
/// What a shell gives for a file that is not executable, which it too calls a denial.
const NOT_EXECUTABLE: End = End::Exited(126);

pub(super) fn has_any(folder: &Path) -> bool {
    HOOKS.iter().any(|name| has_hook(folder, name))
}

/// A worktree in which a commit is staged.
pub(super) struct Hooks<'a> {
    workspace: &'a Workspace,
    /// The user's hooks.
    folder: &'a Path,
    worktree: PoolTree,
    launcher: Launcher,
    /// What was staged at first.
    tree: Oid,
}

pub(super) struct Refusal {
    /// The hook's name, how it failed, and its lines.
    pub said: String,
    pub end: End,
    /// The sandbox seems to have stopped it.
    pub was_denied: bool,
}

/// What `pre-commit` made of the commit.
pub(super) struct Rewritten {
    pub tree: Oid,
    /// The files that it changed and left for somebody else to stage.
    pub unstaged: BTreeSet<String>,
    pub refusal: Option<Refusal>,
}

impl<'a> Hooks<'a> {
    pub async fn stage(
        workspace: &'a Workspace,
        lease: &mut Lease,
        folder: &'a Path,
        parent: &Oid,
        tree: &Oid,
    ) -> Result<Self> {
        let repo = &workspace.context.repo;
        let staged = repo.scratch_commit(tree, parent, "For the hooks").await?;
        let worktree = ready(workspace, lease, &staged).await?;
        worktree.detach_at(parent).await?;

        let mut launcher = workspace.launcher(lease, Access::Write).await;
        copy_for_hooks(repo, &worktree)?;
        let author = repo.git(["var", "GIT_AUTHOR_IDENT"]).text().await?;
        if let Some((name, rest)) = author.split_once(" <")
            && let Some((email, date)) = rest.split_once("> ")
        {
            launcher.env = launcher
                .env
                .with("GIT_AUTHOR_NAME", name)
                .with("GIT_AUTHOR_EMAIL", email)
                .with("GIT_AUTHOR_DATE", format!("@{date}"));
        }
        launcher.env = launcher.env.with("GIT_EDITOR", ":");

        let hooks = Self {
            workspace,
            folder,
            worktree,
            launcher,
            tree: tree.clone(),
        };
        // A hook would take the files that git shows as changed right after checkout for unstaged edits.
        let differing = hooks.worktree.differing().await?;
        let overlook = ["update-index", "--assume-unchanged"];
        hooks.git_on_paths(&overlook, &differing).await?;
        Ok(hooks)
    }

    /// Runs `pre-commit`, stages what it rewrites, and runs it again until it has nothing more to change.
    pub async fn pre_commit(&self) -> Result<Rewritten> {
        let mut last = Rewritten {
            tree: self.tree.clone(),
            unstaged: BTreeSet::new(),
            refusal: None,
        };
        if !has_hook(self.folder, "pre-commit") {
            return Ok(last);
        }

        for run in 1..=MOST_RUNS {
            let has_passed_before = run > 1 && last.refusal.is_none();
            last.refusal = self.run("pre-commit", &[]).await?;
            // One that stamps a file would never be done.
            let has_passed_twice = has_passed_before && last.refusal.is_none();
            let has_hung = last.refusal.as_ref().is_some_and(Refusal::has_hung);
            if has_passed_twice || has_hung {
                break;
            }

            let (tree, unstaged) = self.changes().await?;
            let is_settled = tree == last.tree;
            let has_staged_all = last.refusal.is_none() && run == 1 && unstaged.is_empty();
            last.tree = tree;
            last.unstaged.extend(unstaged);
            if is_settled || has_staged_all {
                break;
            }
            self.git(&["add", "--update"], Vec::new()).await?;
        }
        Ok(last)
    }

    /// The message as the hooks leave it, or why they refuse it.
    pub async fn judge(&self, message: &str) -> Result<Result<String, Refusal>> {
        let file = self.message_file()?;
        remove(&file);
        fs::write(&file, message).context("write the commit message")?;

        let steps: [(_, &[&str]); 2] = [
            ("prepare-commit-msg", &[MESSAGE_FILE, "message"]),
            ("commit-msg", &[MESSAGE_FILE]),
        ];
        for (name, arguments) in steps {
            if let Some(refusal) = self.run(name, arguments).await? {
                return Ok(Err(refusal));
            }
        }
        let edited = fs::read(self.message_file()?).context("read the commit message")?;
        Ok(Ok(lossy(&edited)))
    }

    /// A hook may have left a link in its place, and fanout is not confined.
    fn message_file(&self) -> Result<PathBuf> {
        let file = self.worktree.path.join(MESSAGE_FILE);
        if file.ancestors().take(2).any(Path::is_symlink) {
            return Err(Error::new("a hook made a link of the commit message"));
        }
        Ok(file)
    }

    /// The tree with all that the hooks have changed so far, and the changed files that are not staged.
    async fn changes(&self) -> Result<(Oid, Vec<String>)> {
        let index = self.worktree.path.join(".git/index");
        let staged = self.worktree.staged_in(&index, &self.tree).await?;
        let mut unstaged = self.worktree.edited(&self.tree).await?;

        let mut written = unstaged.clone();
        let mut only_staged = Vec::new();
        let mut removed = Vec::new();
        for change in staged {
            unstaged.retain(|path| *path != change.path);
            let has_file = self.worktree.metadata(change.path.as_ref()).is_some();
            match change.kind {
                ChangeKind::Deleted => removed.push(change.path),
                ChangeKind::Added if has_file => written.push(change.path),
                _ if written.contains(&change.path) => {}
                _ => only_staged.push(change.path),
            }
        }
        // The hooks' objects are not the user's, so all goes in from the files, through the user's filters.
        let write_out = ["checkout-index", "--force"];
        self.git_on_paths(&write_out, &only_staged).await?;
        written.extend(only_staged);
        written.retain(|path| !removed.contains(path));

        if written.is_empty() && removed.is_empty() {
            return Ok((self.tree.clone(), unstaged));
        }
        let tree = self.worktree.tree_with(&written, &removed).await?;
        Ok((tree, unstaged))
    }

    /// `None` if it passes, or there is no such hook.
    pub async fn run(&self, name: &str, arguments: &[&str]) -> Result<Option<Refusal>> {
        if !has_hook(self.folder, name) {
            return Ok(None);
        }
        let workspace = self.workspace;
        workspace.announce(&format!("git hook run {name}"));
        let hook = self.launcher.program("/bin/sh").args(["-c", AS_GIT_DOES]);
        let finished = hook
            .args([self.program(name)])
            .args(arguments)
            .limit(workspace.rules.limit)
            .run(&workspace.cancel, |output| workspace.print(output))
            .await?;
        workspace.stop_if_cancelled()?;

        let failure = workspace.failure(&finished, &self.worktree.path);
        Ok(failure.map(|Failure { how, lines }| Refusal {
            said: format!("{name} {how}\n{lines}").trim_end().to_owned(),
            end: finished.end,
            was_denied: self.launcher.sandbox.is_confined()
                && finished.end != NOT_EXECUTABLE
                && sandbox::denial_hint(&finished.output).is_some(),
        }))
    }

    /// The user's hook. Where the worktree has the same file it is run from there, as it may find the project from its
    /// own path.
    fn program(&self, name: &str) -> PathBuf {
        let repo = &self.workspace.context.repo;
        let users = self.folder.join(name);
        let resolved = self.folder.canonicalize().unwrap_or_default();
        let folder = if repo.common.join("hooks").canonicalize().ok() == Some(resolved.clone()) {
            self.worktree.path.join(".git/hooks")
        } else if let Ok(inside) = resolved.strip_prefix(&repo.checkout) {
            self.worktree.path.join(inside)
        } else {
            return users;
        };

        let own = folder.join(name);
        let has_its_neighbours = entries(self.folder).iter().all(|entry| {
            entry.extension() == Some("sample".as_ref())
                || folder.join(entry.file_name().unwrap_or_default()).exists()
        });
        if has_hook(&folder, name)
            && has_its_neighbours
            && fs::read(&own).ok() == fs::read(&users).ok()
        {
            own
        } else {
            users
        }
    }

    async fn git_on_paths(&self, args: &[&str], paths: &[String]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let listing = paths.join("\0") + "\0";
        let args = [args, &["-z", "--stdin"]].concat();
        self.git(&args, listing.into_bytes()).await
    }

    /// On the hooks' own git folder, whose config they may have written. So it is as confined as they are.
    async fn git(&self, args: &[&str], input: Vec<u8>) -> Result<()> {
        let workspace = self.workspace;
        let git = self
            .launcher
            .program("git")
            .args(["-c", "core.hooksPath=/dev/null"]);
        let git = git.args(args).input(&input)?.limit(workspace.rules.limit);
        let finished = git.run(&workspace.cancel, |_| {}).await?;
        match workspace.failure(&finished, &self.worktree.path) {
            Some(Failure { how, lines }) => Err(Error::new(format!(
                "`git {}` for the hooks {how}:\n{lines}",
                args.join(" ")
            ))),
            None => Ok(()),
        }
    }
}

impl Refusal {
    pub fn has_hung(&self) -> bool {
        !matches!(self.end, End::Exited(_))
    }
}
