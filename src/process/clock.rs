//! Time as limits count it: neither a pause nor a sleeping machine uses any.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::watch;

use crate::plan::decide::Now;

static FROZEN: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

/// Stops or continues every supervised command of this process, and the time that limits count.
pub fn freeze(frozen: bool) {
    FROZEN.send_if_modified(|current| std::mem::replace(current, frozen) != frozen);
}

pub fn frozen() -> watch::Receiver<bool> {
    FROZEN.subscribe()
}

/// Returns after `duration` of awake, unpaused time.
pub async fn awake(duration: Duration) {
    // A tick counts for its own length however long it took, so a suspension costs at most one.
    const TICK: Duration = Duration::from_millis(500);
    let (mut left, mut frozen) = (duration, frozen());
    while !left.is_zero() {
        let _ = frozen.wait_for(|frozen| !frozen).await;
        let tick = left.min(TICK);
        tokio::time::sleep(tick).await;
        left -= tick;
    }
}

pub fn now() -> Now {
    Now {
        ms: now_ms(),
        date: jiff::Timestamp::now()
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .date()
            .to_string(),
    }
}

/// Milliseconds since 1970.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as u64)
}
