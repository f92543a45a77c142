//! Model APIs: one streamed call in any of three wire formats, what it can cost, and what it did cost.

mod anthropic;
mod chat;
mod client;
mod events;
mod failure;
mod message;
mod responses;

pub use client::{HTTPS_VARIABLES, Model};
pub use failure::Failure;
pub use message::{Call, Message, Reply, Request, Stop, ToolSpec};
