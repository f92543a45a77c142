//! The one way to start a process: with a given environment, under a supervisor, confined, and within limits.
//!
//! A `Command` and every descendant end when it exits, is cancelled or dropped, or fanout dies. A `Program` is for what
//! is trusted and must not be killed with fanout.

mod capture;
mod child;
pub mod clock;
mod command;
mod denial_hints;
#[cfg(target_os = "linux")]
mod descriptors;
mod detached;
mod env;
pub mod family;
mod guards;
pub mod interactive;
mod invocation;
mod launcher;
mod lifeline;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod masks;
pub mod memory;
#[cfg(target_os = "linux")]
mod mounts;
pub mod network;
pub mod own_thread;
mod patience;
mod pause;
mod pipe;
pub mod probe;
mod program;
pub mod sandbox;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
mod shared_lock;
pub mod stack;
pub mod supervisor;
#[cfg(target_os = "linux")]
mod syscalls;

pub use capture::LOG_BYTES;
pub use child::Child;
pub use command::{Command, End, Finished};
pub use detached::start_detached;
pub use env::Env;
pub use guards::{Guards, Network};
pub use invocation::own_program;
pub use launcher::Launcher;
pub use patience::{Hung, Patience};
pub use pause::Pause;
pub use pipe::Pipe;
pub use program::{Program, Running};
pub use sandbox::SandboxPolicy;
pub use shared_lock::share_lock;
