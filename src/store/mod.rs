//! What fanout keeps on disk outside git's objects.

pub mod allowed_hosts;
mod files;
pub mod home;
pub mod journal;
pub mod layout;
pub mod lock;
pub mod plan_text;
pub mod thread;
pub mod trust;

pub use files::{entries, remove, replace, replace_synced, size, tail};
