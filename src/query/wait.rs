//! Blocks until tasks settle or need an answer. It sleeps between events, and outlasts the engine's end or restart.

use std::time::Duration;

use super::Changes;
use crate::error::Result;
use crate::link::Client;
use crate::link::frame::{Command, Hello};
use crate::plan::batch::By;
use crate::plan::decide;
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::process::clock;
use crate::store::journal;
use crate::store::layout::Layout;

pub struct Wait<'a> {
    /// With none, every task of the plan; or with `any`, every open one.
    pub names: &'a [String],
    pub any: bool,
    pub limit: Option<Duration>,
    /// Once all have settled, also wait for their push.
    pub published: bool,
    /// Whether to wait on for a task that stands still, because the caller knows that a person is on the way.
    pub patient: &'a (dyn Fn(&State, &Task) -> bool + Sync),
}

pub struct Waited {
    pub state: State,
    pub keys: Vec<TaskKey>,
    pub timed_out: bool,
}

#[derive(PartialEq)]
enum GitStatus {
    Going,
    Ended,
    NeedsAnswer,
}

impl Wait<'_> {
    pub async fn run(&self, hello: &Hello) -> Result<Waited> {
        let layout = Layout::new(&hello.common);
        let (mut state, mut cursor) = journal::load(&layout)?;
        let mut followed = self.choose(&state)?;
        let mut deadline = std::pin::pin!(tokio::time::sleep(self.limit.unwrap_or(Duration::MAX)));
        let (mut client, mut changes, mut publishing, mut late) =
            (None::<Client>, None::<Changes>, false, false);
        loop {
            let running = layout.has_engine();
            if running && client.is_none() && !late {
                tokio::select! {
                    attached = attach(hello) => client = attached?,
                    () = &mut deadline => late = true,
                }
                if client.is_none() {
                    continue;
                }
            }
            // The engine records a step before it tells of it, so the journal is never behind this.
            publishing = client
                .as_ref()
                .is_some_and(|it| it.take().summary.map_or(publishing, |it| it.publishing));
            journal::read(&layout, &mut cursor, |line| {
                line.events
                    .iter()
                    .try_for_each(|it| state.apply(it, line.at))
            })?;
            let stopped = (!running).then(|| {
                let mut copy = state.clone();
                decide::as_stopped(&mut copy, &clock::now());
                copy
            });
            let now = stopped.as_ref().unwrap_or(&state);

            // An amended batch has new tasks under the old ids.
            followed.retain_mut(|(id, key)| {
                let current = now
                    .tasks
                    .get(key)
                    .filter(|task| !task.replaced)
                    .or_else(|| now.find(id).ok());
                current.map(|task| *key = task.key).is_some()
            });
            let git_statuses: Vec<_> = followed
                .iter()
                .map(|(_, key)| self.standing(now, &now.tasks[key]))
                .collect();
            let ended = !git_statuses.contains(&GitStatus::Going);
            let enough = git_statuses.contains(&GitStatus::NeedsAnswer)
                || self.any && git_statuses.contains(&GitStatus::Ended);
            if enough || ended && !(self.published && publishing) || late {
                let keys = followed.into_iter().map(|(_, key)| key).collect();
                return Ok(Waited {
                    state: stopped.unwrap_or(state),
                    keys,
                    timed_out: !enough && !ended,
                });
            }

            let event = async {
                match client.as_ref() {
                    Some(engine) => match engine.next().await {
                        Ok(update) => {
                            publishing = update
                                .summary
                                .map_or(publishing, |summary| summary.publishing)
                        }
                        Err(_) => client = None,
                    },
                    None => match &mut changes {
                        Some(changes) => changes.next().await?,
                        None => changes = Some(Changes::new(&layout)?),
                    },
                }
                Result::<()>::Ok(())
            };
            tokio::select! {
                biased;
                () = &mut deadline => late = true,
                result = event => result?,
            }
        }
    }

    fn choose(&self, state: &State) -> Result<Vec<(String, TaskKey)>> {
        let mut tasks = Vec::<&Task>::new();
        for name in self.names {
            let task = state.find(name)?;
            tasks.extend(
                tasks
                    .iter()
                    .all(|other| other.key != task.key)
                    .then_some(task),
            );
        }
        if self.names.is_empty() {
            tasks = if self.any && !state.open.is_empty() {
                state.open_tasks().collect()
            } else {
                state.plan()
            };
        }
        Ok(tasks
            .into_iter()
            .map(|task| (task.id().to_owned(), task.key))
            .collect())
    }

    fn standing(&self, state: &State, task: &Task) -> GitStatus {
        let task = state.blocker(task).unwrap_or(task);
        // While the engine winds down, a task is still at work in a batch that has stopped.
        let at_work = task.phase.is_running() && state.request_of(task.key).is_none();
        if task.phase.is_settled() {
            GitStatus::Ended
        } else if at_work || state.is_moving(task) || (self.patient)(state, task) {
            GitStatus::Going
        } else {
            GitStatus::NeedsAnswer
        }
    }
}

/// `None` if the engine has just gone.
async fn attach(hello: &Hello) -> Result<Option<Client>> {
    let Some(client) = Client::connect(hello).await? else {
        return Ok(None);
    };
    Ok(client
        .call(By::Rule, Command::Watch { panes: false })
        .await
        .ok()
        .map(|_| client))
}
