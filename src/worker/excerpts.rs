//! Fills in a packet's `read` entries: line ranges and attachments are quoted, and images are shown.

use std::ops::RangeInclusive;
use std::path::Path;

use super::packet::Brief;
use crate::agent::{self, ATTACHMENT, Numbering, Worktree};
use crate::config::Profile;
use crate::error::Result;
use crate::model::Image;
use crate::plan::packet::Kind;
use crate::text::fenced;

/// For all excerpts together. Past this, the worker reads for itself.
const EXCERPT_BYTES: usize = 48 * 1024;
const MAX_IMAGES: usize = 5;
const IMAGE_ENDINGS: [&str; 5] = [".png", ".jpg", ".jpeg", ".gif", ".webp"];

pub struct Excerpts {
    /// What the worker must open itself, and why an entry could not be quoted.
    pub unread: Vec<String>,
    pub quoted: Vec<String>,
    pub images: Vec<Image>,
    room: usize,
    numbering: Numbering,
}

impl Excerpts {
    pub fn of(brief: &Brief) -> Result<Self> {
        let worktree = Worktree::new(brief.worktree, brief.archive)?;
        let is_built_in = brief.profile.is_some_and(Profile::is_built_in);
        let mut excerpts = Self {
            unread: Vec::new(),
            quoted: Vec::new(),
            images: Vec::new(),
            room: brief.room(EXCERPT_BYTES),
            numbering: match brief.packet.kind {
                Kind::Explore => Numbering::Numbered,
                _ => Numbering::Bare,
            },
        };

        for entry in brief.packet.read.iter() {
            let (path, mut lines) = agent::split_range(entry);
            let (file, name) = if let Some(file) = brief.named.find(path) {
                if !file.exists() && path.starts_with(ATTACHMENT) {
                    excerpts.unread.push(format!(
                        "{path} was attached on another machine, or has expired. Ask if you need it."
                    ));
                    continue;
                }
                lines.get_or_insert(1..=usize::MAX);
                // An outside agent's own tools know no such names.
                let name = if is_built_in {
                    path.to_owned()
                } else {
                    file.display().to_string()
                };
                (file, name)
            } else if let Ok(place) = worktree.find(path) {
                (place.full, place.path)
            } else {
                continue;
            };

            let is_image = IMAGE_ENDINGS
                .iter()
                .any(|end| name.to_lowercase().ends_with(end));
            match lines {
                _ if is_image && is_built_in && excerpts.images.len() < MAX_IMAGES => {
                    excerpts.show(&file, &name)
                }
                Some(lines) if excerpts.room > 0 && !is_image => {
                    excerpts.quote(&file, &name, lines)
                }
                _ if path.starts_with(['/', '@']) => excerpts
                    .unread
                    .push(format!("{name}{}", &entry[path.len()..])),
                _ => excerpts.unread.push(entry.clone()),
            }
        }
        Ok(excerpts)
    }

    fn quote(&mut self, file: &Path, name: &str, lines: RangeInclusive<usize>) {
        match agent::read_lines(file, name, lines, self.numbering, self.room) {
            Err(why) => self.unread.push(why),
            Ok((text, excerpt)) => {
                self.room = self.room.saturating_sub(text.len());
                let (first, last) = (excerpt.first, excerpt.last);
                self.quoted
                    .push(format!("{name}:{first}-{last}\n{}", fenced("", &text)));
            }
        }
    }

    fn show(&mut self, file: &Path, name: &str) {
        let image = agent::file_contents(file, name).and_then(|bytes| {
            Image::of(&bytes, name).unwrap_or_else(|| Err(format!("{name} is not an image.")))
        });
        match image {
            Err(why) => self.unread.push(why),
            Ok(image) => {
                self.images.push(image);
                self.quoted
                    .push(format!("Image {} above is {name}.", self.images.len()));
            }
        }
    }
}
