//! Lets only as many jobs reset or save a worktree at once as there are cores.
//!
//! Side by side they would all be ready together, and then compete at every later step too. In turn, the last is ready no
//! later and the others sooner.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// A job that takes longer may be waiting for a filter or the disk, and holds up nobody after this.
const LONGEST_TURN: Duration = Duration::from_millis(100);

pub struct Cores(Arc<Semaphore>);

/// Lasts until it is dropped, or has had its time.
pub struct CoreTurn {
    _holder: AbortOnDropHandle<()>,
}

impl Default for Cores {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Arc::new(Semaphore::new(cores)))
    }
}

impl Cores {
    pub async fn take(&self) -> CoreTurn {
        let permit = self.0.clone().acquire_owned().await;
        let holder = tokio::spawn(async move {
            tokio::time::sleep(LONGEST_TURN).await;
            drop(permit);
        });
        CoreTurn {
            _holder: AbortOnDropHandle::new(holder),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_job_waits_for_a_core_but_not_for_a_job_that_hangs() {
        let cores = Cores(Arc::new(Semaphore::new(1)));
        let _hanging = cores.take().await;
        assert!(cores.take().now_or_never().is_none());
        cores.take().await;
    }
}
