//! The time of day, and the processor time used.

use std::time::Duration;

use crate::plan::decide::Now;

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

/// The processor time of this process and of its descendants that have ended.
pub fn processor_time() -> Duration {
    let of = |whom| {
        // SAFETY: all zeros are a valid `rusage`, and the call only fills it in.
        let usage = unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(whom, &mut usage);
            usage
        };
        let span = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1_000);
        span(usage.ru_utime) + span(usage.ru_stime)
    };
    of(libc::RUSAGE_SELF) + of(libc::RUSAGE_CHILDREN)
}
