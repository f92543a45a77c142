//! Model APIs: one streamed call in any of three wire formats, what it can cost, and what it did cost.

pub mod anthropic;
mod call;
mod chat;
mod client;
mod draft;
mod ending;
mod events;
mod failure;
mod headers;
mod http;
mod image;
pub mod lenient;
mod message;
#[cfg(test)]
mod recorded;
mod responses;
#[cfg(test)]
mod tests;

pub use client::Model;
pub use failure::{Failure, Patience};
pub use http::HttpSettings;
pub use image::Image;
pub use message::{Call, Message, Reply, Request, Stop, ToolSpec};
