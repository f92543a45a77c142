//! How front ends reach the engine.

mod board;
mod client;
mod connect;
pub mod finding;
pub mod frame;
pub mod notice;
mod stop;
pub mod wire;

pub use board::Board;
#[cfg(test)]
pub use board::TASKS_READ;
pub use client::Client;
pub use stop::stop_engine;

use crate::error::{Error, Result};
use crate::plan::decide;
use crate::plan::state::State;
use crate::process::clock;
use crate::store::journal;
use crate::store::layout::Layout;

/// The plan as it stands, read from the journal. It needs no engine, and starts none.
pub fn state(layout: &Layout) -> Result<State> {
    let (mut state, _) = journal::load(layout)?;
    if !layout.has_engine()? {
        decide::as_stopped(&mut state, &clock::now());
    }
    Ok(state)
}

/// The answer to a command from a process that descends from the engine.
pub fn refusal_for_worker() -> Error {
    Error::refused("a worker can't give fanout orders").hint("Report what is needed.")
}
