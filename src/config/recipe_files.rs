//! Reads the user's own recipes.

use std::io::ErrorKind;
use std::path::Path;

use super::read_text;
use crate::error::{Error, Result};
use crate::recipes::{Recipes, UserFile};

/// The embedded recipes, with every `NAME.toml` in `folder` laid over them.
pub fn read(folder: &Path) -> Result<Recipes> {
    let entries = match std::fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Recipes::default());
        }
        Err(cause) => {
            return Err(Error::refused(format!("can't be read: {cause}"))
                .hint("Mend or remove it, then try again.")
                .at(folder.display()));
        }
    };

    let mut files = Vec::new();
    for entry in entries.flatten() {
        let file_name = entry.file_name().to_string_lossy().to_lowercase();
        // Editors keep their locks and drafts under names that start with a dot.
        if let Some(name) = file_name.strip_suffix(".toml")
            && !file_name.starts_with('.')
        {
            let path = entry.path().display().to_string();
            files.push(UserFile {
                name: name.to_owned(),
                source: read_text(&entry.path(), &path, "a recipe")?,
                path,
            });
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Recipes::with(&files)
}
