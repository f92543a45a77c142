//! Anthropic's Messages API.

pub(super) mod reply;
pub(super) mod request;

pub use reply::ApiUsage;
