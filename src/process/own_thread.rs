//! Runs a job, a command or a service's round on a thread of its own.
//!
//! Such work mixes waiting with file and git2 calls that block. On its own thread they block nothing else, and the
//! runtime's threads are left to drive sockets, pipes and timers.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::stack;
use crate::error::{Error, Result};

/// Starts the work at once. It goes on even if the future is dropped. The error is a panic, or a lack of threads.
pub fn run<T, F>(work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = T> + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    let runtime = Handle::current();
    let work = Box::pin(work);
    let thread = std::thread::Builder::new().stack_size(stack::BYTES);
    let started = thread.spawn(move || {
        let work = stack::trimmed_when_idle(work);
        let result = catch_unwind(AssertUnwindSafe(|| runtime.block_on(work)));
        let _ = sender.send(result.map_err(|panic| bug(panic.as_ref())));
    });

    async move {
        if let Err(cause) = started {
            return Err(
                Error::new(format!("could not start a thread: {cause}")).hint("Run fewer workers.")
            );
        }
        receiver
            .await
            .unwrap_or_else(|_| Err(Error::new("a thread ended with no result")))
    }
}

/// A step of a job, kept on the heap. Its caller's future then holds no room for it, and unlike with `Box::pin` nor does
/// its caller's frame, which every poll puts on the thread's stack.
#[inline(never)]
pub fn step<F: Future>(make: impl FnOnce() -> F) -> Step<F> {
    Step(Box::pin(make()))
}

pub struct Step<F>(Pin<Box<F>>);

impl<F: Future> Future for Step<F> {
    type Output = F::Output;

    #[inline(never)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        self.0.as_mut().poll(context)
    }
}

pub fn bug(panic: &(dyn Any + Send)) -> Error {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let words = formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("a panic");
    Error::new(format!("fanout met a bug of its own: {words}")).hint(
        "Try again. The engine's log, in fanout/logs/ in the git directory, says where it is.",
    )
}
