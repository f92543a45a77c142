//! OpenAI's Responses API, with nothing stored at the provider.

pub(super) mod reply;
pub(super) mod request;
