//! Writes the state branch and pushes. Neither ever holds up a landing, and a rejected push loses nothing.
//!
//! While work moves, writes are spaced so that they take a small share of the time however large the plan is. Once
//! nothing moves, or the engine is ending, they follow at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Core, Engine};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::git::STATE_BRANCH;
use crate::plan::decide::Input;
use crate::plan::event::Event;
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::plan::task::Phase;
use crate::state_branch::{JournalExport, StateWriter};
use crate::store::journal;
use crate::text;
use crate::workspace::Pool;

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// After a write comes a rest this many times as long, and no shorter than this.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_secs(1);

pub struct Publisher {
    /// That of the client who last gave work, for what belongs to no supplied batch.
    pub site: BatchContext,
    /// The journal has news for the state branch.
    stale: bool,
    push_due: bool,
    running: bool,
    resting: Option<AbortOnDropHandle<()>>,
    failures: u32,
    next_try: Option<AbortOnDropHandle<()>>,
}

/// One go at whatever was due when it began.
struct Round {
    site: BatchContext,
    /// What to write, if anything.
    state: Option<State>,
    pushes: Vec<(BatchContext, String, Oid)>,
}

impl Publisher {
    /// The last engine may have been killed before it wrote, so the first round catches up.
    pub fn new(site: &BatchContext) -> Self {
        Self {
            site: site.clone(),
            stale: true,
            push_due: false,
            running: false,
            resting: None,
            failures: 0,
            next_try: None,
        }
    }

    pub fn on_event(&mut self, event: &Event) {
        self.push_due |= matches!(event, Event::PushDue { .. });
        self.stale |= match event {
            Event::Moved { phase, .. } => !phase.is_running() && *phase != Phase::Proposed,
            Event::Charged { payer, .. } => payer.task.is_none(),
            Event::Approved { .. }
            | Event::Remembered { .. }
            | Event::Restarted
            | Event::Cleared { .. } => true,
            Event::Handed { .. } | Event::Saved { .. } | Event::Replaced { .. } => true,
            _ => false,
        };
    }

    pub fn offer(&mut self, site: Option<&BatchContext>) {
        site.into_iter().for_each(|site| self.site = site.clone());
    }

    pub fn retry(&mut self) {
        (self.stale, self.push_due) = (true, true);
    }

    pub fn is_busy(&self) -> bool {
        self.running
    }
}

impl Engine {
    pub(super) fn start_publishing(self: &Arc<Self>, core: &mut Core) {
        let (publisher, state) = (&mut core.publisher, &core.state);
        if publisher.running || core.failure.is_some() {
            return;
        }
        let is_still = || {
            if self.stopping.is_cancelled() {
                core.running.is_empty()
            } else {
                state.paused || state.is_idle()
            }
        };
        let writes = publisher.stale && (publisher.resting.is_none() || is_still());
        publisher.stale &= !writes;
        let writes = writes && !state.tasks.is_empty();
        if !std::mem::take(&mut publisher.push_due) && !writes {
            return;
        }
        let site = |batch| {
            core.sites
                .get(batch)
                .or(Some(&publisher.site).filter(|site| site.config.settings.push))
        };
        let pushes = state.pushes.iter();
        let pushes = pushes.filter_map(|(branch, push)| {
            Some((
                site(&push.batch)?.clone(),
                branch.clone(),
                push.commit.clone(),
            ))
        });
        let round = Round {
            site: publisher.site.clone(),
            state: writes.then(|| state.clone()),
            pushes: pushes.collect(),
        };
        publisher.running = true;
        tokio::spawn(self.clone().publish(round));
    }

    /// The state is written before the target is pushed and sent after it, so it names no slice that the remote lacks.
    async fn publish(
        self: Arc<Self>,
        Round {
            site,
            state,
            pushes,
        }: Round,
    ) {
        let secrets = site.secrets.clone();
        let writer = state.as_ref().map(|state| StateWriter {
            repo: &site.repo,
            branch: state
                .batches
                .values()
                .next_back()
                .map_or("", |batch| &batch.header.branch),
            export: JournalExport {
                state,
                journal: journal::began(&self.layout),
                secrets: &secrets,
            },
            pushes: site.config.settings.push,
        });
        let began = Instant::now();
        let written = if let Some(writer) = &writer {
            Some(write(&self.pool, &site, writer).await)
        } else {
            None
        };
        let rest = SHORTEST_REST.max(began.elapsed() * REST_FACTOR);

        let mut rejected = Vec::new();
        for (site, branch, commit) in pushes {
            let is_gone = site.repo.tip(&branch).await.is_ok_and(|tip| tip.is_none());
            let error = if is_gone {
                None
            } else {
                site.repo.push(&branch).await.err()
            };
            rejected.extend(error.is_some().then(|| branch.clone()));
            let error = error.map(|error| secrets.redact(&error.full()));
            let _ = self.decide(Input::Pushed {
                branch,
                commit,
                error,
            });
        }
        let mut failed = !rejected.is_empty();
        if let Some((writer, written)) = writer.zip(written) {
            let sends = writer.pushes && !rejected.iter().any(|branch| branch == writer.branch);
            let trouble = match written {
                Err(error) => Err(format!(
                    "{STATE_BRANCH} is not up to date: {}",
                    error.full()
                )),
                Ok((true, withheld)) if sends => writer
                    .push()
                    .await
                    .map(|()| withheld)
                    .map_err(|error| format!("{STATE_BRANCH} is not pushed: {}", error.message)),
                Ok((_, withheld)) => Ok(withheld),
            };
            failed |= trouble.is_err();
            let withheld = |ids: Vec<String>| {
                (!ids.is_empty()).then(|| {
                    format!(
                        "The saved work of {} holds a key, so it is not pushed.",
                        text::some_of(ids, 5)
                    )
                })
            };
            let trouble = trouble
                .map_or_else(Some, withheld)
                .map(|trouble| secrets.redact(&trouble));
            let _ = self.decide(Input::Warning("state", trouble));
        }
        self.change(|core| {
            let publisher = &mut core.publisher;
            let wait = FIRST_WAIT
                .saturating_mul(1 << publisher.failures.min(16))
                .min(LONGEST_WAIT);
            publisher.running = false;
            if state.is_some() {
                publisher.resting = Some(self.after(rest, |core| core.publisher.resting = None));
            }
            if failed || state.is_some() {
                publisher.failures = if failed { publisher.failures + 1 } else { 0 };
                publisher.next_try =
                    failed.then(|| self.after(wait, |core| core.publisher.retry()));
            }
        });
    }

    fn after(self: &Arc<Self>, wait: Duration, change: fn(&mut Core)) -> AbortOnDropHandle<()> {
        let engine = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            engine.change(change);
        }))
    }
}

async fn write(
    pool: &Pool,
    site: &BatchContext,
    writer: &StateWriter<'_>,
) -> Result<(bool, Vec<String>)> {
    // Moving a branch that is checked out would show its user a reversed diff.
    if let Some(checkout) = pool.checkouts_of(&site.repo, STATE_BRANCH).await?.first() {
        let error = Error::new(format!("it is checked out in {}", checkout.display()));
        return Err(error.hint("Switch to another branch there, then run `fanout resume`."));
    }
    writer.write().await
}
