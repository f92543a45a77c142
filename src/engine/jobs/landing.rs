//! The jobs at the head of the queue: moving the branch, and waiting until the user's checkout lets it move.

use std::time::{Duration, Instant};

use super::RunningJob;
use crate::engine::Core;
use crate::land::{self, Order};
use crate::plan::decide::{Input, JobOutcome, Landing};
use crate::plan::id::Oid;
use crate::plan::queue::QueueEntry;
use crate::plan::slice::Stage;

/// How often a slice that waits on the user's edits looks again.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// The most that a move is drawn out, so that more slices share the next one.
const LONGEST_REST: Duration = Duration::from_millis(500);

impl RunningJob {
    /// Lands this task's slice, and those that are landing with it.
    pub(super) async fn land(&self) {
        let mut orders = vec![self.order.clone()];
        self.engine.read(|core| {
            let behind = core.state.landing_on(&self.order.branch).skip(1);
            orders.extend(
                behind.map(|task| self.engine.post(&core.state, &self.site, task, false).order),
            );
        });
        let started = Instant::now();
        let landings = self.move_branch(&orders).await;
        self.rest(LONGEST_REST.min(started.elapsed() * 4)).await;
        let landed = landings
            .iter()
            .take_while(|landing| matches!(landing, Landing::Landed(_)))
            .count();
        // The next slices may land while the refs of these are dropped, so the report comes first.
        let recorded = self.engine.change(|core| {
            let landings = landings
                .into_iter()
                .chain(std::iter::repeat(Landing::Behind));
            let report = |(order, landing): (&Order, _)| {
                Input::Done(order.task.key, JobOutcome::Landing(landing))
            };
            orders
                .iter()
                .zip(landings)
                .map(report)
                .all(|input| core.decide(input).is_ok())
        });
        if recorded && let Err(error) = self.site.forget(&orders[..landed]).await {
            tracing::warn!("{error}");
        }
        self.finish(None);
    }

    /// Each move scans the user's whole checkout. Where checks are so quick that this counts, the slices that are still
    /// in theirs get the time to join the next move.
    async fn rest(&self, most: Duration) {
        let Order { task, branch, .. } = &self.order;
        let own = task.evidence.iter().filter(|run| {
            task.slice()
                .is_some_and(|(_, commit)| run.commit == *commit)
        });
        if Duration::from_millis(own.map(|run| run.millis).sum()) > most {
            return;
        }
        let gathered = self.engine.until(|Core { state, .. }| {
            let is_awaited = |entry: &QueueEntry| {
                matches!(entry.stage, None | Some(Stage::Built(_)))
                    && state.batch_of(entry.task).header.branch == *branch
            };
            (!state.stack().iter().any(is_awaited)).then_some(())
        });
        let _ = tokio::time::timeout(most, gathered).await;
    }

    /// How it went for the first slice, and for each further one that has landed.
    async fn move_branch(&self, orders: &[Order]) -> Vec<Landing> {
        let (site, order) = (&self.site, &orders[0]);
        let slices: Vec<(&Oid, &Oid)> = orders
            .iter()
            .map_while(|order| order.task.slice())
            .collect();
        let Some(&(parent, commit)) = slices.first() else {
            return Vec::new();
        };
        if let [_, .., (_, top)] = slices[..]
            && site
                .land_together(&orders[..slices.len()], parent, top)
                .await
                .unwrap_or(false)
        {
            return slices
                .into_iter()
                .map(|(_, commit)| Landing::Landed(commit.clone()))
                .collect();
        }
        let mut landings = vec![match site.land(order, parent, commit).await {
            Ok(land::Landing::Landed(commit)) => Landing::Landed(commit),
            Ok(land::Landing::Moved(tip)) => Landing::Moved(tip),
            Ok(land::Landing::Obstructed(why)) => Landing::Obstructed(why),
            Err(error) => self
                .found(order)
                .await
                .unwrap_or(Landing::Failed(error.full())),
        }];
        for order in &orders[1..] {
            let Some(landed) = self.found(order).await else {
                break;
            };
            landings.push(landed);
        }
        landings
    }

    /// git may fail after it has moved the branch, and the user may move it further at once.
    async fn found(&self, order: &Order) -> Option<Landing> {
        self.site
            .landed(order)
            .await
            .ok()
            .flatten()
            .map(Landing::Landed)
    }

    pub(super) async fn await_checkout(&self) {
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            match self.site.obstruction(&self.order).await {
                _ if !self.engine.layout.folder.exists() => return self.engine.stopping.cancel(),
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => return,
            }
        }
    }
}
