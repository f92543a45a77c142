//! What a model is handed beside its task: what holds for the whole repository, images, and files outside its worktree.

use std::path::{Component, Path, PathBuf};

use crate::config::Config;
use crate::model::Image;

/// How the name of a file that the user attached begins.
pub const ATTACHMENT: &str = "@attachment/";
/// How that of a file among the user's own skills begins.
pub const SKILL: &str = "@skill/";

#[derive(Clone, Default)]
pub struct Handouts {
    /// It is the same for every task, so it comes before the opening, where a provider's cache holds it.
    pub preface: String,
    pub opening_images: Vec<Image>,
    pub message_images: Vec<Image>,
    pub folders: NamedFolders,
}

/// Folders that a model reads by name, as their real paths may lie in the user's checkout.
#[derive(Clone, Default)]
pub struct NamedFolders {
    pub attachments: PathBuf,
    pub skills: PathBuf,
}

impl NamedFolders {
    pub fn new(config: &Config, attachments: PathBuf) -> Self {
        Self {
            attachments,
            skills: config.folder.join("skills"),
        }
    }

    /// The file behind a name such as `@attachment/1f2e-shot.png`.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let (folder, rest) = match name.trim().strip_prefix(ATTACHMENT) {
            Some(rest) => (&self.attachments, rest),
            None => (&self.skills, name.trim().strip_prefix(SKILL)?),
        };
        let mut parts = Path::new(rest).components();
        let stays_inside = parts.all(|part| matches!(part, Component::Normal(_)));
        (stays_inside && !rest.is_empty()).then(|| folder.join(rest))
    }
}
