//! A picture in a form that every provider takes.

use std::sync::Arc;

use base64::Engine;
use imagesize::ImageType;
use serde::{Deserialize, Serialize};

use super::Failure;

/// In base64 this is 5 MB, which is the least that a provider allows.
const MAX_BYTES: usize = 3840 * 1024;
const MAX_SIDE: usize = 8000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    /// In base64.
    pub data: Arc<str>,
}

impl Image {
    /// What one usually adds to a prompt, and the most that any model is known to count for one.
    pub const USUAL_TOKENS: u64 = 1_600;
    pub const MOST_TOKENS: u64 = 50_000;

    /// `None` if the bytes are no PNG, JPEG, GIF or WebP. An error names the file as `name`.
    pub fn of(bytes: &[u8], name: &str) -> Option<Result<Self, String>> {
        let media_type = match imagesize::image_type(bytes).ok()? {
            ImageType::Png => "image/png",
            ImageType::Jpeg => "image/jpeg",
            ImageType::Gif => "image/gif",
            ImageType::Webp => "image/webp",
            _ => return None,
        };
        Some(match imagesize::blob_size(bytes) {
            Err(_) => Err(format!("{name} is a damaged image.")),
            Ok(size) if bytes.len() > MAX_BYTES || size.width.max(size.height) > MAX_SIDE => {
                Err(format!(
                    "{name} is larger than the 3.75 MB and {MAX_SIDE} pixels a side that an image may be."
                ))
            }
            Ok(_) => Ok(Self {
                media_type: media_type.into(),
                data: base64::engine::general_purpose::STANDARD
                    .encode(bytes)
                    .into(),
            }),
        })
    }

    pub(super) fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}

impl Failure {
    /// No provider has a code for a model that takes no images, and some say it with a status that is retried.
    pub fn is_about_images(&self) -> bool {
        const SIGNS: [&str; 4] = ["image", "multimodal", "multi-modal", "must be a string"];
        let words = match self {
            Self::Limited { why, .. } => why.to_lowercase(),
            Self::Fatal(error) => error.message.to_lowercase(),
            _ => return false,
        };
        // As a whole word, since a rate limit may speak of provisioned throughput.
        let mut whole_words = words.split(|c: char| !c.is_alphabetic());
        whole_words.any(|word| word == "vision") || SIGNS.iter().any(|sign| words.contains(sign))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Patience;

    #[test]
    fn a_limit_on_provisioned_throughput_is_not_about_images() {
        let limited = |why: &str| Failure::Limited {
            why: why.into(),
            retry_after: None,
            patience: Patience::Outage,
        };
        assert!(
            !limited("p is rate limited (429: over the provisioned throughput)").is_about_images()
        );
        assert!(limited("p is unavailable (500: Vision is not enabled)").is_about_images());
    }
}
