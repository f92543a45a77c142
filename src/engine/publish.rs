//! Pushes what has landed. It never holds up a landing, and a rejected push loses nothing.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::{Core, Engine};
use crate::land::Site;
use crate::plan::decide::Input;
use crate::plan::event::Event;
use crate::plan::state::State;

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Publisher {
    due: bool,
    running: bool,
    /// For what belongs to no supplied batch.
    site: Option<Site>,
    failures: u32,
    next_try: Option<AbortOnDropHandle<()>>,
}

impl Publisher {
    pub fn take_in(&mut self, event: &Event, _: &State) {
        self.due |= matches!(event, Event::PushDue { .. });
    }

    pub fn offer(&mut self, site: Option<&Site>) {
        self.site = site.cloned().or(self.site.take());
    }

    pub fn retry(&mut self, site: &Site) {
        (self.site, self.due) = (Some(site.clone()), true);
    }

    pub fn is_busy(&self) -> bool {
        self.running
    }
}

impl Engine {
    pub(super) fn start_publishing(self: &Arc<Self>, core: &mut Core) {
        if core.publisher.running || !std::mem::take(&mut core.publisher.due) {
            return;
        }
        let site = |batch| {
            core.sites.get(batch).or(core.publisher.site.as_ref().filter(|site| site.config.terms.push)).cloned()
        };
        let due = core
            .state
            .pushes
            .iter()
            .filter_map(|(branch, push)| Some((site(&push.batch)?, branch.clone(), push.commit.clone())));
        let (engine, due): (_, Vec<_>) = (self.clone(), due.collect());
        core.publisher.running = true;
        tokio::spawn(async move {
            let mut failed = false;
            for (site, branch, commit) in due {
                let error = site
                    .repo
                    .push(&[format!("refs/heads/{branch}:refs/heads/{branch}")])
                    .await
                    .err()
                    .map(|error| error.full());
                failed |= error.is_some();
                let _ = engine.decide(Input::Pushed { branch, commit, error });
            }
            engine.change(|core| {
                let publisher = &mut core.publisher;
                let wait = FIRST_WAIT.saturating_mul(1 << publisher.failures.min(16)).min(LONGEST_WAIT);
                (publisher.running, publisher.failures) = (false, if failed { publisher.failures + 1 } else { 0 });
                let engine = engine.clone();
                let try_again = async move {
                    tokio::time::sleep(wait).await;
                    engine.change(|core| core.publisher.due = true);
                };
                publisher.next_try = failed.then(|| AbortOnDropHandle::new(tokio::spawn(try_again)));
            });
        });
    }
}
