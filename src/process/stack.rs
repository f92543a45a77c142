//! Gives the system back a waiting thread's stack. A job's deepest call uses some 100 kB of it, and its waits use none.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};

pub(super) const BYTES: usize = 2 << 20;
/// The pages must be faulted in again, so work that is woken more often keeps them.
const IDLE_AFTER: Duration = Duration::from_millis(50);
/// Room for the calls that `trim` makes.
const MARGIN: usize = 4096;

thread_local! {
    static EXPECTS_LONG_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// Has this thread's stack trimmed as soon as its work next waits.
pub fn expect_long_wait() {
    EXPECTS_LONG_WAIT.set(true);
}

/// It must be the outermost future of a thread with a stack of `BYTES`.
pub(super) async fn trimmed_when_idle<F: Future>(mut work: Pin<Box<F>>) -> F::Output {
    let has_run = AtomicBool::new(false);
    let noted = poll_fn(|context| {
        has_run.store(true, Ordering::Relaxed);
        work.as_mut().poll(context)
    });
    // This polls the work only when that was woken, and so not for the timer.
    let mut running = FuturesUnordered::from_iter([noted]);
    let mut idle = pin!(sleep(IDLE_AFTER));
    let mut is_trimmed = false;
    poll_fn(|context| {
        if let Poll::Ready(Some(result)) = running.poll_next_unpin(context) {
            return Poll::Ready(result);
        }
        if has_run.swap(false, Ordering::Relaxed) {
            is_trimmed = false;
            idle.as_mut().reset(Instant::now() + IDLE_AFTER);
        }
        if !is_trimmed && (EXPECTS_LONG_WAIT.take() || idle.as_mut().poll(context).is_ready()) {
            is_trimmed = true;
            trim();
        }
        Poll::Pending
    })
    .await
}

#[inline(never)]
fn trim() {
    let marker = 0u8;
    let here = std::ptr::from_ref(std::hint::black_box(&marker)).addr();
    let page = rustix::param::page_size();
    let end = (here - MARGIN) / page * page;
    // SAFETY: this frame is near the top of its stack, so the half below it is of that stack and holds no frame in use.
    unsafe { libc::madvise((end - BYTES / 2) as *mut _, BYTES / 2, libc::MADV_DONTNEED) };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::own_thread;

    #[tokio::test]
    async fn work_loses_nothing_over_waits_that_are_long_enough_for_a_trim() {
        let work = async {
            let mut kept = [1u8; 32 * 1024];
            for _ in 0..3 {
                sleep(IDLE_AFTER * 2).await;
                kept = std::hint::black_box(kept).map(|byte| byte + 1);
            }
            kept.iter().all(|byte| *byte == 4)
        };
        assert_eq!(own_thread::run(work).await, Ok(true));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn what_a_deep_call_used_is_given_back_at_a_long_wait() {
        #[inline(never)]
        fn use_a_deep_page() -> usize {
            let deep = [1u8; 256 * 1024];
            let page = rustix::param::page_size();
            std::hint::black_box(&deep).as_ptr().addr() / page * page + page
        }
        fn is_resident(page: usize) -> bool {
            let mut state = 0u8;
            // SAFETY: it asks about one page of this thread's stack, and writes one byte.
            assert_eq!(unsafe { libc::mincore(page as *mut _, 1, &mut state) }, 0);
            state & 1 == 1
        }

        let work = async {
            let page = use_a_deep_page();
            let before = is_resident(page);
            expect_long_wait();
            sleep(IDLE_AFTER).await;
            (before, is_resident(page))
        };
        assert_eq!(own_thread::run(work).await, Ok((true, false)));
    }
}
