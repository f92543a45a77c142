//! Unsigned commits in the user's name.
//!
//! git makes the first of each second. Until that second is over it would give any other the same author, committer and
//! encoding, so those lines are copied, and a stack of slices starts no process for each.

use super::Repo;
use crate::error::Result;
use crate::plan::id::Oid;
use crate::process::clock;
use crate::sync::lock;

impl Repo {
    pub async fn unsigned_commit(&self, tree: &Oid, parent: &Oid, message: &str) -> Result<Oid> {
        let config = self.config().await?;
        let last = lock(&config.last_commit).clone();
        let second = (clock::now_ms() / 1000) as i64;
        if let Some(last) = last
            && let Some(commit) = self.commit_like(last, second, tree, parent, message).await
        {
            return Ok(commit);
        }

        let git = self.git(["commit-tree", "-p", parent.as_str(), tree.as_str()]);
        let commit = git.input(message).oid().await?;
        *lock(&config.last_commit) = Some(commit.clone());
        Ok(commit)
    }

    /// `None` unless git made `model` in this second.
    async fn commit_like(
        &self,
        model: Oid,
        second: i64,
        tree: &Oid,
        parent: &Oid,
        message: &str,
    ) -> Option<Oid> {
        // git refuses a NUL, and mends some other characters.
        if !message.is_ascii() || message.contains('\0') {
            return None;
        }
        let (tree, parent, message) = (tree.clone(), parent.clone(), message.to_owned());
        let write = move |repo: &git2::Repository| {
            let model = repo.find_commit(model.0.parse()?)?;
            if model.committer().when().seconds() != second {
                return Ok(None);
            }
            let tree = repo.find_tree(tree.0.parse()?)?.id();
            let parent = repo.find_commit(parent.0.parse()?)?.id();

            let mut content = format!("tree {tree}\nparent {parent}\n").into_bytes();
            let lines = model.raw_header_bytes().split_inclusive(|it| *it == b'\n');
            content.extend(lines.skip(2).flatten());
            content.push(b'\n');
            content.extend(message.as_bytes());
            let commit = repo.odb()?.write(git2::ObjectType::Commit, &content)?;
            Ok(Some(Oid(commit.to_string())))
        };
        self.write_in_process(write).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Env;

    const SECOND: i64 = 1_700_000_000;

    /// A repository whose git always takes it to be `SECOND`, a commit that git has made there, and its tree.
    async fn repository(folder: &std::path::Path, encoding: &str) -> (Repo, Oid, Oid) {
        git2::Repository::init(folder).unwrap();
        let env = Env::default()
            .with("PATH", std::env::var_os("PATH").unwrap())
            .with("GIT_AUTHOR_NAME", "Änne")
            .with("GIT_AUTHOR_DATE", "1600000000 -0330")
            .with("GIT_COMMITTER_DATE", format!("{SECOND} +0545"));
        let repo = Repo::discover(folder, &env).await.unwrap();
        for setting in [
            ["user.name", "A"],
            ["user.email", "a@example.com"],
            ["i18n.commitEncoding", encoding],
        ] {
            repo.git(["config"]).args(setting).run().await.unwrap();
        }
        let commit = repo.git(["commit", "-q", "--allow-empty", "-m", "First"]);
        commit.run().await.unwrap();
        let head = repo.git(["rev-parse", "HEAD"]).oid().await.unwrap();
        let tree = repo.tree(&head).await.unwrap();
        let model = repo.unsigned_commit(&tree, &head, "Model\n").await;
        (repo, model.unwrap(), tree)
    }

    #[tokio::test]
    async fn a_copy_is_the_commit_that_git_makes_in_the_same_second() {
        for encoding in ["UTF-8", "ISO-8859-1"] {
            let folder = tempfile::tempdir().unwrap();
            let (repo, model, tree) = repository(folder.path(), encoding).await;

            for message in ["One\n\nTwo: three\n", "No end", "\n\n# Kept  \r\n", ""] {
                let copy = repo.commit_like(model.clone(), SECOND, &tree, &model, message);
                let copy = copy.await;
                let by_git = repo.git(["commit-tree", "-p", model.as_str(), tree.as_str()]);
                assert_eq!(copy, Some(by_git.input(message).oid().await.unwrap()));
            }
        }
    }

    #[tokio::test]
    async fn another_second_or_a_message_that_git_may_change_is_left_to_git() {
        let folder = tempfile::tempdir().unwrap();
        let (repo, model, tree) = repository(folder.path(), "UTF-8").await;
        for (second, message) in [(SECOND + 1, "Later"), (SECOND, "\0"), (SECOND, "\u{fffe}")] {
            let copy = repo.commit_like(model.clone(), second, &tree, &model, message);
            assert_eq!(copy.await, None, "{message:?}");
        }
    }

    #[tokio::test]
    async fn a_changed_config_has_no_model() {
        let folder = tempfile::tempdir().unwrap();
        let (repo, model, _) = repository(folder.path(), "UTF-8").await;
        let last = async || lock(&repo.config().await.unwrap().last_commit).clone();
        assert_eq!(last().await, Some(model));

        let change = repo.git(["config", "user.name", "Another"]);
        change.run().await.unwrap();
        assert_eq!(last().await, None);
    }
}
