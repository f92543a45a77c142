//! Task lists and debt logs in a slice. They are edited on the tree that lands, so slices never conflict over them.

use super::{BatchContext, Landing, Order};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::plan::packet::Packet;
use crate::plan::slice::Fault;
use crate::tasklist::{self, Status, TaskList, debt};

impl BatchContext {
    /// The rows that the packet's `debt` and `closes` name, quoted.
    pub async fn debt_rows(&self, order: &Order, commit: &Oid) -> Result<Vec<String>> {
        let (packet, mut rows) = (&order.task.spec.packet, Vec::new());
        for id in packet
            .debt
            .iter()
            .chain(packet.closes.iter().filter(|id| !packet.debt.contains(id)))
        {
            rows.push(
                match self.find_row(commit, |log| debt::quote(log, id)).await? {
                    Some((path, quote)) => format!("{quote} ({path})"),
                    None => format!("{id}: no committed Markdown file has this row"),
                },
            );
        }
        Ok(rows)
    }

    /// `tree` with the task ticked and its debt rows closed, and the files in which that was done.
    pub(super) async fn track(&self, order: &Order, mut tree: Oid) -> Result<(Oid, Vec<String>)> {
        let (repo, task, mut changed) = (&self.repo, &order.task, Vec::new());
        for id in task.spec.packet.closes.iter() {
            if let Some((path, closed)) = self.find_row(&tree, |log| debt::close(log, id)).await? {
                tree = repo.with_file(&tree, &path, closed).await?;
                changed.push(path);
            }
        }
        if let Some(list) = &task.spec.list
            && let Some(ticked) = repo
                .file(&tree, list)
                .await?
                .and_then(|old| tasklist::tick(list, &old, task.id(), &task.spec.hash))
            && !self.is_being_edited(&order.branch, list).await?
        {
            tree = repo.with_file(&tree, list, ticked).await?;
            changed.push(list.clone());
        }
        Ok((tree, changed))
    }

    /// `onto`'s tree without the tick that `slice` made in `list`, if that was its only change there.
    ///
    /// Later ticks have moved the score and the lines around it, so the tick is taken back as if it had come last.
    pub(super) async fn untick(
        &self,
        list: &str,
        before: &Oid,
        slice: &Oid,
        onto: &Oid,
    ) -> Result<Option<Oid>> {
        let repo = &self.repo;
        let versions = tokio::try_join!(
            repo.file(before, list),
            repo.file(slice, list),
            repo.file(onto, list)
        )?;
        let (Some(old), Some(ticked), Some(now)) = versions else {
            return Ok(None);
        };
        let Ok(TaskList { entries, .. }) = TaskList::read(list, &[(list.to_owned(), now)]) else {
            return Ok(None);
        };
        let done = entries
            .iter()
            .filter(|entry| entry.status == Status::Done)
            .map(|entry| &entry.packet);
        let tick = |text: &[u8], task: &Packet| tasklist::tick(list, text, &task.id, &task.hash());
        let (own, others): (Vec<_>, Vec<_>) =
            done.partition(|task| tick(&old, task).as_ref() == Some(&ticked));
        let without = others
            .into_iter()
            .fold(old, |text, task| tick(&text, task).unwrap_or(text));
        let Some(with) = own.first().and_then(|task| tick(&without, task)) else {
            return Ok(None);
        };
        let base = repo
            .scratch_commit(&repo.with_file(onto, list, with).await?, onto, "Ticked")
            .await?;
        let change = repo
            .scratch_commit(
                &repo.with_file(onto, list, without).await?,
                &base,
                "Unticked",
            )
            .await?;
        let merged = repo.merge(&base, &change, onto).await?;
        Ok(merged.conflicts.is_empty().then_some(merged.tree))
    }

    /// Reads files of the checkout at a moment when no landing is rewriting them.
    pub async fn between_landings<T>(&self, read: impl FnOnce() -> T) -> T {
        let _moving = self.pool.moving.lock().await;
        read()
    }

    /// Commits, checks and lands `tree`, which is `parent` with late ticks in `lists`. `None` if it must wait.
    pub async fn land_ticks(
        &self,
        order: &Order,
        parent: &Oid,
        tree: Oid,
        lists: &[String],
    ) -> Result<Option<Oid>, Fault> {
        let commit = self.commit(order, None, parent, tree, lists).await?;
        if !order.checks.is_empty()
            && let Some(fault) = self.check(order, &commit).await.fault
        {
            return Err(fault);
        }
        order.go_on()?;
        Ok(
            if let Landing::Landed(commit) = self.land(order, parent, &commit).await? {
                Some(commit)
            } else {
                None
            },
        )
    }

    pub async fn is_being_edited(&self, branch: &str, path: &str) -> Result<bool> {
        let _moving = self.pool.moving.lock().await;
        for checkout in self.checkouts_of(branch).await? {
            if !self.repo.at(&checkout).edited(&[path]).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The first Markdown file in which `find` finds something. Those with "debt" in their path come first.
    async fn find_row<T>(
        &self,
        tree: &Oid,
        find: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<(String, T)>> {
        let repo = &self.repo;
        let mut logs = repo.files(tree).await?;
        let is_markdown = |path: &str| {
            [".md", ".markdown"]
                .iter()
                .any(|end| path.to_lowercase().ends_with(end))
        };
        logs.retain(|path| is_markdown(path) && !self.config.settings.archive.contains(path));
        logs.sort_by_key(|path| !path.to_lowercase().contains("debt"));
        for path in logs {
            if let Some(found) = repo.file(tree, &path).await?.and_then(|log| find(&log)) {
                return Ok(Some((path, found)));
            }
        }
        Ok(None)
    }
}
