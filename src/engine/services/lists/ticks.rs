//! Ticks that their slices could not carry, because the user had uncommitted edits in the list, and those of tasks
//! that had nothing to change or that others did.
//!
//! They land in a commit of their own, under the config's checks, once the list is committed. What is owed is worked
//! out from the branch each time, so no kill loses or repeats a tick.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::check::Tree;
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::jobs::check_unplanned_with;
use crate::error::{Error, Result};
use crate::git::{Repo, TaskName};
use crate::landing::{self, Branch, Draft, Landing, Message, SliceName};
use crate::plan::decide::{Input, Topic};
use crate::plan::gate::Gate;
use crate::plan::id::{BatchId, Oid};
use crate::plan::packet::Packet;
use crate::plan::slice::Fault;
use crate::plan::state::State;
use crate::state_branch::History;
use crate::store::trust;
use crate::tasklist::{self, Status, TaskList};
use crate::text;
use crate::workspace::{Owner, Workspace};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// A list that is owed ticks, and has uncommitted edits.
pub struct EditedList {
    branch: Branch,
    path: String,
    /// The tasks that it is owed, in words.
    ids: String,
}

struct LandedTask {
    name: TaskName,
    batch: BatchId,
    /// Where its batch began, if it is done with no slice.
    unchanged_since: Option<Oid>,
}

/// A list with the ticks that it lacked.
struct Owed {
    ticked: Vec<u8>,
    tasks: Vec<LandedTask>,
}

/// `contexts` has the branches to look at.
pub async fn tick_late(
    engine: EngineHandle,
    contexts: BTreeMap<String, BatchContext>,
) -> Vec<EditedList> {
    let mut warnings = Vec::new();
    let mut edited = Vec::new();
    for (name, context) in contexts {
        match tick_on(&engine, &engine.branch(&context, &name)).await {
            Ok(lists) => {
                for EditedList { path, ids, .. } in &lists {
                    warnings.push(format!(
                        "{path} has uncommitted edits, so {ids} landed unticked. Commit it; `fanout resume` then ticks."
                    ));
                }
                edited.extend(lists);
            }
            Err(error) => {
                let why = context.secrets.redact_values(&error.full());
                warnings.push(format!("Landed tasks are not ticked on {name}: {why}"));
            }
        }
    }
    let warning = Some(warnings.join(" ")).filter(|words| !words.is_empty());
    engine.report(Input::Warning(Topic::Ticks, warning));
    edited
}

pub async fn await_commit(engine: EngineHandle, lists: Vec<EditedList>, cancel: CancellationToken) {
    while cancel
        .run_until_cancelled(tokio::time::sleep(LOOK_AGAIN))
        .await
        .is_some()
    {
        for list in &lists {
            if list.branch.is_being_edited(&list.path).await == Ok(false) {
                return engine.send(super::Message::ListCommitted);
            }
        }
    }
}

/// By the path of their list.
fn landed_on(state: &State, branch: &str) -> BTreeMap<String, Vec<LandedTask>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for task in state
        .tasks
        .values()
        .filter(|task| !task.replaced && state.is_done(task) && !task.is_explore())
    {
        if let Some(list) = &task.spec.list
            && task.spec.wording.is_some()
            && state.branch_of(task) == branch
        {
            lists.entry(list.clone()).or_default().push(LandedTask {
                name: TaskName::of(&task.spec),
                batch: task.batch,
                unchanged_since: match task.phase.commit() {
                    Some(_) => None,
                    None => Some(state.batch_of(task).header.base.clone()),
                },
            });
        }
    }
    lists
}

/// Gives the lists that must wait.
async fn tick_on(engine: &EngineHandle, branch: &Branch) -> Result<Vec<EditedList>> {
    let repo = &branch.context.repo;
    let name = branch.name.clone();
    let landed = engine.read(move |state| landed_on(state, &name)).await;
    if landed.is_empty() {
        return Ok(Vec::new());
    }
    let Some(tip) = branch.tip().await? else {
        return Ok(Vec::new());
    };
    let history = History::read(repo, &branch.name, &tip).await?;

    let mut tree = tip.clone();
    let mut lists = Vec::new();
    let mut ticked = Vec::new();
    let mut edited = Vec::new();
    for (path, tasks) in landed {
        let Some(owed) = owed(repo, &history, &tip, &path, tasks).await? else {
            continue;
        };
        if branch.is_being_edited(&path).await? {
            edited.push(EditedList {
                branch: branch.clone(),
                path,
                ids: ids(&owed.tasks),
            });
        } else {
            tree = repo.with_file(&tree, &path, owed.ticked).await?;
            lists.push(path);
            ticked.extend(owed.tasks);
        }
    }
    let Some(last) = ticked.last() else {
        return Ok(edited);
    };

    let config = &branch.context.config;
    if trust::untrusted(&engine.layout, config).is_some() {
        return Err(Error::new("this repository's commands are not trusted yet")
            .hint("Approving a batch trusts them."));
    }
    let title = format!("Tick {} in {}", ids(&ticked), text::some_of(&lists, 2));
    let commit = land(engine, branch, title, &tip, tree, &lists)
        .await
        .map_err(why_not_landed)?;
    engine
        .decide(Input::Ticked {
            batch: last.batch,
            commit,
            pushes: config.settings.push,
        })
        .await?;
    Ok(edited)
}

fn ids(tasks: &[LandedTask]) -> String {
    text::some_of(tasks.iter().map(|task| &task.name.id), 5)
}

/// Commits, checks and lands `tree`, which is `parent` with late ticks in `lists`.
async fn land(
    engine: &EngineHandle,
    branch: &Branch,
    title: String,
    parent: &Oid,
    tree: Oid,
    lists: &[String],
) -> Result<Oid, Fault> {
    let settings = &branch.context.config.settings;
    let mut checks = settings.verify.clone();
    checks.retain(|check| match settings.paths_of(check) {
        Some(paths) => lists.iter().any(|list| paths.contains(list)),
        None => true,
    });
    let subject = Packet {
        title: Some(title),
        ..Packet::default()
    }
    .subject();
    let draft = Draft {
        message: Message::plain(subject, &checks),
        gate: Gate::default(),
        dropped: Vec::new(),
    };
    let owner = Owner {
        branch: Some(branch.name.clone()),
        ..Owner::named("ticks")
    };
    let workspace = Workspace {
        cancel: engine.stopping.child_token(),
        ..Workspace::new(&branch.context, &engine.pool, owner)
    };
    engine.open_folder(&workspace)?;

    let commit = landing::commit(&workspace, None, &draft, parent, tree, lists).await?;
    if !checks.is_empty()
        && let Some(fault) = check_unplanned_with(&workspace, &commit, &checks, Tree::CleanIfRed)
            .await
            .fault
    {
        return Err(fault);
    }
    workspace.stop_if_cancelled()?;
    match branch
        .land(&workspace, &SliceName::plain("ticks"), parent, &commit)
        .await?
    {
        Landing::Landed(commit, warnings) => {
            let warning = warnings
                .first()
                .map(|warning| format!("A commit of ticks: {warning}"));
            engine.report(Input::Warning(Topic::TickHooks, warning));
            Ok(commit)
        }
        Landing::Moved(_) | Landing::Obstructed(_) => Err(Fault::Broken(
            "the branch moved, or its checkout was in the way".into(),
        )),
    }
}

fn why_not_landed(fault: Fault) -> Error {
    let why = match fault {
        Fault::Red { command, how, .. } => format!("the check `{}` {how}", text::visible(&command)),
        Fault::Hook(why)
        | Fault::Branch(why)
        | Fault::Unsigned(why)
        | Fault::Broken(why)
        | Fault::Machine(why) => text::clip(&why, 300),
        Fault::Message(why) => format!(
            "a git hook refuses the message, which `commit.subject` in the config sets. {}",
            text::clip(&why, 300)
        ),
        Fault::Strays(_) | Fault::Conflict(_) | Fault::Empty => {
            "a git hook changed the commit".into()
        }
    };
    Error::new(why).hint("`fanout resume` tries again.")
}

/// A tick that a person has taken back is not owed.
async fn owed(
    repo: &Repo,
    history: &History,
    tip: &Oid,
    list: &str,
    tasks: Vec<LandedTask>,
) -> Result<Option<Owed>> {
    let Some(bytes) = repo.file(tip, list).await? else {
        return Ok(None);
    };
    let open = hashes(list, bytes.clone(), |status| *status != Status::Done);
    let mut owed = Owed {
        ticked: bytes,
        tasks: Vec::new(),
    };
    let mut done_at = BTreeMap::new();

    for task in tasks
        .into_iter()
        .filter(|task| open.contains(&task.name.hash))
    {
        let since = match &task.unchanged_since {
            Some(base) => Some(base.clone()),
            None => slice_without_tick(repo, history, &task.name, list).await?,
        };
        let Some(since) = since else {
            continue;
        };

        let mut was_ticked = false;
        let later = repo
            .git(["rev-list", &format!("{since}..{tip}")])
            .paths([list])
            .text()
            .await?;
        for commit in later.lines() {
            if !done_at.contains_key(commit) {
                let then = repo
                    .file(&Oid(commit.to_owned()), list)
                    .await?
                    .unwrap_or_default();
                done_at.insert(
                    commit.to_owned(),
                    hashes(list, then, |status| *status == Status::Done),
                );
            }
            was_ticked |= done_at[commit].contains(&task.name.hash);
        }
        if !was_ticked
            && let Some(ticked) = tasklist::tick(list, &owed.ticked, &task.name.id, &task.name.hash)
        {
            owed.ticked = ticked;
            owed.tasks.push(task);
        }
    }
    Ok(Some(owed).filter(|owed| !owed.tasks.is_empty()))
}

/// The task's slice, if it stands and has left the list as it was.
async fn slice_without_tick(
    repo: &Repo,
    history: &History,
    task: &TaskName,
    list: &str,
) -> Result<Option<Oid>> {
    let Some(slice) = history.slices.find(task).standing() else {
        return Ok(None);
    };
    let Ok(parent) = repo.parent(&slice).await else {
        return Ok(None);
    };
    let is_untouched = repo.file(&slice, list).await? == repo.file(&parent, list).await?;
    Ok(is_untouched.then_some(slice))
}

fn hashes(list: &str, bytes: Vec<u8>, counts: fn(&Status) -> bool) -> BTreeSet<String> {
    let entries = TaskList::read(list, &[(list.to_owned(), bytes)])
        .unwrap_or_default()
        .entries;
    entries
        .iter()
        .filter(|entry| counts(&entry.status))
        .map(|entry| entry.packet.hash())
        .collect()
}
