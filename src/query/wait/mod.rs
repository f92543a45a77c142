//! Blocks until tasks settle or need an answer. It sleeps between events, and outlasts the engine's end or restart.
//!
//! An event costs a look at the tasks that it concerns. All tasks are looked at only when the wait may be over, or the
//! plan as a whole has changed.

mod followed;

use std::time::Duration;

use self::followed::{Concerned, Followed, Verdict};
use super::Changes;
use crate::error::Result;
use crate::link::Client;
use crate::link::frame::{Command, Hello, Update};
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

/// What wakes the wait: the engine's updates, or while none runs, the journal's growth.
#[derive(Default)]
struct Source {
    client: Option<Client>,
    changes: Option<Changes>,
    publishing: bool,
    idle: bool,
}

impl Source {
    fn absorb(&mut self, update: Update) {
        if let Some(summary) = update.summary {
            self.publishing = summary.publishing;
            self.idle = summary.idle;
        }
    }

    /// Takes in what the engine has said so far.
    fn catch_up(&mut self) {
        match &self.client {
            Some(client) => self.absorb(client.take()),
            None => self.publishing = false,
        }
    }

    async fn changed(&mut self, layout: &Layout) -> Result<()> {
        match (&self.client, &mut self.changes) {
            (Some(client), _) => match client.next().await {
                Ok(update) => self.absorb(update),
                Err(_) => self.client = None,
            },
            (None, Some(changes)) => changes.next().await?,
            (None, None) => self.changes = Some(Changes::new(layout)?),
        }
        Ok(())
    }
}

impl Wait<'_> {
    pub async fn run(&self, hello: &Hello) -> Result<Waited> {
        let layout = Layout::new(&hello.common);
        let (mut state, mut cursor) = journal::load(&layout)?;
        let mut followed = Followed::new(self, &state)?;
        let mut source = Source::default();
        let mut deadline = std::pin::pin!(tokio::time::sleep(self.limit.unwrap_or(Duration::MAX)));
        let mut late = false;
        loop {
            let mut concerned = Concerned::default();
            let running = layout.has_engine()?;
            if running && source.client.is_none() && !late {
                tokio::select! {
                    attached = attach(hello) => source.client = attached?,
                    () = &mut deadline => late = true,
                }
                if source.client.is_none() {
                    continue;
                }
                concerned.whole_plan = true;
            }

            // The engine records a step before it tells of it, so the journal is never behind its updates.
            source.catch_up();
            journal::read(&layout, &mut cursor, |line| {
                for event in &line.events {
                    concerned.add(event);
                    state.apply(event, line.at)?;
                }
                Some(())
            })?;
            let stopped = (!running).then(|| as_stopped(&state));
            let current = stopped.as_ref().unwrap_or(&state);

            // With the engine idle or gone, queued tasks stand still, and no event says so.
            concerned.whole_plan |= !running || source.idle;
            let awaits_push = self.published && source.publishing;
            let is_over = |verdict| match verdict {
                Verdict::Going => late,
                Verdict::AllEnded => late || !awaits_push,
                Verdict::Enough => true,
            };
            if is_over(followed.check_concerned(current, concerned)) {
                let verdict = followed.check_all(current);
                if is_over(verdict) {
                    return Ok(Waited {
                        state: stopped.unwrap_or(state),
                        keys: followed.keys_in_order(),
                        timed_out: verdict == Verdict::Going,
                    });
                }
            }

            tokio::select! {
                biased;
                () = &mut deadline => late = true,
                result = source.changed(&layout) => result?,
            }
        }
    }

    fn chosen<'s>(&self, state: &'s State) -> Result<Vec<&'s Task>> {
        if !self.names.is_empty() {
            self.names.iter().map(|name| state.find(name)).collect()
        } else if self.any && !state.open.is_empty() {
            Ok(state.open_tasks().collect())
        } else {
            Ok(state.plan())
        }
    }
}

fn as_stopped(state: &State) -> State {
    let mut stopped = state.clone();
    decide::as_stopped(&mut stopped, &clock::now());
    stopped
}

/// `None` if the engine has just gone.
async fn attach(hello: &Hello) -> Result<Option<Client>> {
    let Some(client) = Client::connect(hello).await? else {
        return Ok(None);
    };
    let watching = client.call(By::Rule, Command::Watch { panes: false }).await;
    Ok(watching.is_ok().then_some(client))
}
