//! Ticks that their slices could not carry, because the user had uncommitted edits in the list.
//!
//! They land in a commit of their own, under the config's checks, once the list is committed. What is owed is worked
//! out from the branch each time, so no kill loses or repeats a tick.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::context::BatchContext;
use crate::engine::Engine;
use crate::engine::jobs::check_unplanned;
use crate::error::{Error, Result};
use crate::git::TaskName;
use crate::landing::{self, Branch, Draft, Landing, Message, SliceName};
use crate::plan::decide::Input;
use crate::plan::gate::Gate;
use crate::plan::id::Oid;
use crate::plan::packet::Packet;
use crate::plan::slice::Fault;
use crate::plan::task::Task;
use crate::state_branch::History;
use crate::store::trust;
use crate::tasklist::{self, Status, TaskList};
use crate::text;
use crate::workspace::{Owner, Workspace};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) async fn tick_late(self: Arc<Self>) {
        // Landed tasks by branch and list.
        let mut landed = BTreeMap::<String, BTreeMap<String, Vec<Task>>>::new();
        let site = self.read(|core| {
            for task in core
                .state
                .tasks
                .values()
                .filter(|task| !task.replaced && task.phase.commit().is_some())
            {
                if let Some(list) = task
                    .spec
                    .list
                    .clone()
                    .filter(|_| task.spec.wording.is_some())
                {
                    let branch = core.state.batch_of(task).header.branch.clone();
                    landed
                        .entry(branch)
                        .or_default()
                        .entry(list)
                        .or_default()
                        .push(task.clone());
                }
            }
            core.publisher.site.clone()
        });
        let (mut troubles, mut edited) = (Vec::new(), Vec::new());
        for (branch, lists) in landed {
            match self.tick_on(&site, &branch, lists).await {
                Ok(waiting) => {
                    for (list, ids) in waiting {
                        troubles.push(format!("{list} has uncommitted edits, so {ids} landed unticked. Commit it; `fanout resume` then ticks."));
                        edited.push((branch.clone(), list));
                    }
                }
                Err(error) => troubles.push(format!(
                    "Landed tasks are not ticked on {branch}: {}",
                    error.full()
                )),
            }
        }
        let (engine, waits) = (self.clone(), !edited.is_empty());
        let await_commit = async move {
            loop {
                tokio::time::sleep(LOOK_AGAIN).await;
                for (branch, list) in &edited {
                    if !engine
                        .branch(&site, branch)
                        .is_being_edited(list)
                        .await
                        .unwrap_or(true)
                    {
                        return engine.change(|core| core.lists.ticks_due = true);
                    }
                }
            }
        };
        self.change(|core| {
            let _ = core.decide(Input::Warning(
                "ticks",
                (!troubles.is_empty()).then(|| troubles.join(" ")),
            ));
            core.lists.awaiting_commit =
                waits.then(|| AbortOnDropHandle::new(tokio::spawn(await_commit)));
            core.lists.ticking = false;
        });
    }

    /// Gives the lists that are still being edited, each with the ids that it is owed.
    async fn tick_on(
        self: &Arc<Self>,
        site: &BatchContext,
        branch: &str,
        lists: BTreeMap<String, Vec<Task>>,
    ) -> Result<Vec<(String, String)>> {
        let Some(tip) = site.repo.tip(branch).await? else {
            return Ok(Vec::new());
        };
        let history = History::read(&site.repo, branch, &tip).await?;
        let (mut tree, mut changed, mut ticked, mut waiting) =
            (tip.clone(), Vec::new(), Vec::new(), Vec::new());
        for (list, tasks) in lists {
            let Some((bytes, owed)) = owed(site, &history, &tip, &list, tasks).await? else {
                continue;
            };
            if self.branch(site, branch).is_being_edited(&list).await? {
                waiting.push((list, text::some_of(owed.iter().map(Task::id), 5)));
                continue;
            }
            tree = site.repo.with_file(&tree, &list, bytes).await?;
            changed.push(list);
            ticked.extend(owed);
        }
        let Some(batch) = ticked.last().map(|task| task.batch) else {
            return Ok(waiting);
        };
        if trust::untrusted(&self.layout, &site.config).is_some() {
            return Err(Error::new("this repository's commands are not trusted yet")
                .hint("Approving a batch trusts them."));
        }
        let title = Some(format!(
            "Tick {} in {}",
            text::some_of(ticked.iter().map(Task::id), 5),
            text::some_of(&changed, 2)
        ));
        let packet = Packet {
            id: "ticks".into(),
            title,
            ..Packet::default()
        };
        let draft = Draft {
            message: Message::plain(packet.subject().to_string(), &site.config.settings.verify),
            gate: Gate::default(),
            dropped: Vec::new(),
        };
        let workspace = Workspace {
            cancel: self.stopping.child_token(),
            ..Workspace::new(site, &self.pool, Owner::named("ticks"))
        };
        let target = self.branch(site, branch);
        let why = match land_ticks(&workspace, &target, &draft, &tip, tree, &changed).await {
            Ok(Some(commit)) => {
                return self
                    .decide(Input::Ticked(batch, commit, site.config.settings.push))
                    .map(|_| waiting);
            }
            Ok(None) => "the branch moved, or its checkout was in the way".into(),
            Err(Fault::Red { command, how, .. }) => {
                format!("the check `{}` {how}", text::visible(&command))
            }
            Err(Fault::Hook(why) | Fault::Unsigned(why) | Fault::Broken(why)) => {
                text::clip(&why, 300)
            }
            Err(Fault::Strays(_) | Fault::Conflict(_) | Fault::Empty) => {
                "a git hook changed the commit".into()
            }
        };
        Err(Error::new(why).hint("`fanout resume` tries again."))
    }
}

/// Commits, checks and lands `tree`, which is `parent` with late ticks in `lists`. `None` if it must wait.
async fn land_ticks(
    workspace: &Workspace,
    branch: &Branch,
    draft: &Draft,
    parent: &Oid,
    tree: Oid,
    lists: &[String],
) -> Result<Option<Oid>, Fault> {
    let commit = landing::commit(workspace, None, draft, parent, tree, lists).await?;
    if !workspace.context.config.settings.verify.is_empty() {
        let checked = check_unplanned(workspace, &commit).await;
        branch.state.note_checks(&checked.runs);
        if let Some(fault) = checked.fault {
            return Err(fault);
        }
    }
    workspace.stop_if_cancelled()?;

    let name = SliceName::plain("ticks");
    match branch.land(workspace, &name, parent, &commit).await? {
        Landing::Landed(commit) => Ok(Some(commit)),
        Landing::Moved(_) | Landing::Obstructed(_) => Ok(None),
    }
}

/// The list with the ticks that it lacks, and their tasks. A tick that a person has taken back is not owed.
async fn owed(
    site: &BatchContext,
    history: &History,
    tip: &Oid,
    list: &str,
    tasks: Vec<Task>,
) -> Result<Option<(Vec<u8>, Vec<Task>)>> {
    let Some(mut bytes) = site.repo.file(tip, list).await? else {
        return Ok(None);
    };
    let hashes = |bytes: Vec<u8>, done: bool| -> BTreeSet<String> {
        let entries = TaskList::read(list, &[(list.to_owned(), bytes)])
            .unwrap_or_default()
            .entries;
        entries
            .iter()
            .filter(|it| (it.status == Status::Done) == done)
            .map(|it| it.packet.hash())
            .collect()
    };
    let (open, mut owed, mut done_at) = (hashes(bytes.clone(), false), Vec::new(), BTreeMap::new());
    for task in tasks
        .into_iter()
        .filter(|task| open.contains(&task.spec.hash))
    {
        let Some(slice) = &history.slices.find(&TaskName::of(&task.spec)).standing() else {
            continue;
        };
        let Ok(parent) = site.repo.parent(slice).await else {
            continue;
        };
        if site.repo.file(slice, list).await? != site.repo.file(&parent, list).await? {
            continue;
        }
        let mut was_ticked = false;
        for commit in site
            .repo
            .git(["rev-list", &format!("{slice}..{tip}")])
            .paths([list])
            .text()
            .await?
            .lines()
        {
            if !done_at.contains_key(commit) {
                let then = site.repo.file(&Oid(commit.to_owned()), list).await?;
                done_at.insert(commit.to_owned(), hashes(then.unwrap_or_default(), true));
            }
            was_ticked |= done_at[commit].contains(&task.spec.hash);
        }
        if !was_ticked
            && let Some(ticked) = tasklist::tick(list, &bytes, task.id(), &task.spec.hash)
        {
            bytes = ticked;
            owed.push(task);
        }
    }
    Ok((!owed.is_empty()).then_some((bytes, owed)))
}
