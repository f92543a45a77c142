//! Ends the engine with its work saved, even one that no longer answers.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use super::connect::{Found, LOOK_AGAIN, LOOKS, find_engine, no_answer};
use super::frame::{Hello, Receipt};
use crate::error::{Context, Error, Result};
use crate::plan::batch::By;
use crate::process::family;
use crate::store::layout::Layout;

/// Returns once the engine has gone. `None` if none was running.
pub async fn stop_engine(hello: &Hello) -> Result<Option<Receipt>> {
    match find_engine(hello).await? {
        Found::Nothing => Ok(None),
        Found::Engine(client) => Ok(Some(client.stop_engine(By::Cli).await?)),
        Found::Silent(Some(engine)) => {
            terminate(engine, &Layout::new(&hello.common)).await?;
            Ok(Some(Receipt {
                text:
                    "The engine did not answer, so a signal ended it. `fanout resume` carries on."
                        .into(),
                ..Receipt::default()
            }))
        }
        Found::Silent(None) => Err(no_answer().hint(
            "Find its process, `fanout __engine`, with `ps`. `kill` saves its work and ends it.",
        )),
    }
}

async fn terminate(engine: Pid, layout: &Layout) -> Result<()> {
    let id = engine.as_raw_nonzero().get();
    if family::descends_from(std::process::id() as i32, id) {
        return Err(super::refusal_for_worker());
    }

    // A process that was suspended takes the first signal only once the second has woken it.
    for signal in [Signal::TERM, Signal::CONT] {
        match kill_process(engine, signal) {
            Err(Errno::SRCH) => return Ok(()),
            sent => sent.context("signal the engine")?,
        }
    }

    for _ in 0..LOOKS {
        // Another engine may take the lock as soon as it is free.
        if !layout.has_engine()? || test_kill_process(engine).is_err() {
            return Ok(());
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Err(
        Error::new("the engine neither answers nor ends on a signal").hint(format!(
            "`kill -9 {id}` ends it, and `fanout resume` recovers its work."
        )),
    )
}
