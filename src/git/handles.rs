//! libgit2's handles on a repository, kept from one read to the next. Opening one costs more than most reads do.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// A handle keeps objects in memory and packs open, even those that `git gc` has deleted. It reads a ref anew each time.
const LIFETIME: Duration = Duration::from_secs(1);
const MOST_IDLE: usize = 4;

#[derive(Default)]
pub(super) struct Handles {
    idle: Mutex<Vec<Handle>>,
}

struct Handle {
    repo: git2::Repository,
    opened: Instant,
}

impl Handle {
    fn is_fresh(&self) -> bool {
        self.opened.elapsed() < LIFETIME
    }
}

impl Handles {
    /// It blocks, and needs a runtime. `common` must be the same in every call.
    pub fn with_one<T>(
        self: &Arc<Self>,
        common: &Path,
        read: impl FnOnce(&git2::Repository) -> Result<T, git2::Error>,
    ) -> Result<T, git2::Error> {
        let idle = lock(&self.idle).pop().filter(Handle::is_fresh);
        let handle = match idle {
            Some(handle) => handle,
            None => self.open(common)?,
        };
        let found = read(&handle.repo)?;

        let mut idle = lock(&self.idle);
        if handle.is_fresh() && idle.len() < MOST_IDLE {
            idle.push(handle);
        }
        Ok(found)
    }

    fn open(self: &Arc<Self>, common: &Path) -> Result<Handle, git2::Error> {
        let handle = Handle {
            repo: git2::Repository::open_bare(common)?,
            opened: Instant::now(),
        };
        let handles = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            if let Some(handles) = handles.upgrade() {
                lock(&handles.idle).retain(Handle::is_fresh);
            }
        });
        Ok(handle)
    }
}

impl std::fmt::Debug for Handles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Handles")
    }
}

#[cfg(test)]
mod tests {
    use crate::git::Repo;

    #[tokio::test]
    async fn a_kept_handle_sees_what_git_has_moved_packed_and_deleted_since() {
        let folder = tempfile::tempdir().unwrap();
        let repo = Repo::init(folder.path()).await;
        let git = |args: &[&str]| {
            let git = repo.git(args).set("user.name", "A");
            git.set("user.email", "a@example.com").text()
        };

        for round in 0..4 {
            std::fs::write(folder.path().join("file"), round.to_string()).unwrap();
            git(&["add", "file"]).await.unwrap();
            git(&["commit", "-qm", "More"]).await.unwrap();
            git(&["branch", "-f", "seen"]).await.unwrap();
            if round > 0 {
                git(&["gc", "-q", "--prune=now"]).await.unwrap();
            }
            let tip = repo.tip("seen").await.unwrap().unwrap();
            assert_eq!(tip.0, git(&["rev-parse", "HEAD"]).await.unwrap());
            let content = repo.file(&tip, "file").await.unwrap();
            assert_eq!(content, Some(round.to_string().into_bytes()));
        }
        git(&["branch", "-D", "seen"]).await.unwrap();
        assert_eq!(repo.tip("seen").await.unwrap(), None);
    }
}
