//! The signal that stops a job's commands, and time as limits count it: neither a pause nor a sleeping machine uses any.

use std::time::Duration;

use tokio::sync::watch;

/// A tick counts for its own length however long it took, so a suspension costs at most one.
pub(super) const TICK: Duration = Duration::from_millis(500);

/// Once its sender is gone, it holds nothing back.
#[derive(Debug, Clone)]
pub struct Pause(watch::Receiver<bool>);

impl Pause {
    pub fn new(paused: watch::Receiver<bool>) -> Self {
        Self(paused)
    }

    pub fn never() -> Self {
        Self(watch::channel(false).1)
    }

    /// Returns after `duration` of awake, unpaused time.
    pub async fn awake(&self, duration: Duration) {
        let mut left = duration;
        while !left.is_zero() {
            self.ended().await;
            let tick = left.min(TICK);
            tokio::time::sleep(tick).await;
            left -= tick;
        }
    }

    /// Waits for a pause. False if none can come.
    pub async fn began(&self) -> bool {
        let mut paused = self.0.clone();
        paused.has_changed().is_ok() && paused.wait_for(|paused| *paused).await.is_ok()
    }

    pub async fn ended(&self) {
        let _ = self.0.clone().wait_for(|paused| !paused).await;
    }
}
