//! The engine: one loop owns the state and the journal, and everything else reaches it by message.
//!
//! The loop gives inputs to the rules, stores the events, and keeps running what the rules want. Nothing is done on
//! an event's word before the event is in the journal. Jobs, commands and services do their I/O on threads of their
//! own, so none can hold up the loop or another, and a panic ends only the one that it is in.

mod commands;
mod handle;
mod host_requests;
mod jobs;
mod lifecycle;
mod redact;
mod server;
mod services;
mod state_loop;
#[cfg(test)]
mod tests;

use handle::EngineHandle;
pub use lifecycle::main;

use crate::process::own_thread;
use crate::sync::lock;
