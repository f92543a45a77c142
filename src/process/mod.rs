//! The one way to start a process: with a given environment, under a supervisor, confined, and within limits.
//!
//! A supervised command and every descendant end when it exits, is cancelled or dropped, or fanout dies.

pub mod clock;
mod command;
mod env;
pub mod family;
pub mod interactive;
mod launcher;
mod pause;
pub mod sandbox;
pub mod supervisor;

pub use command::{Child, Command, End, Finished, LOG_BYTES, share_lock};
pub use env::Env;
pub use launcher::Launcher;
pub use pause::Pause;
pub use sandbox::SandboxPolicy;
