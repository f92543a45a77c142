//! What the engine does beside the tasks' jobs. Each service keeps its own data.
//!
//! A service's schedule lives in the loop, where it hears each event and does no I/O. The work that it finds due runs
//! on a thread of its own, and reports back by message.

pub mod coordinator;
pub mod expiry;
pub mod hosts;
pub mod lists;
pub mod notifier;
pub mod publisher;
