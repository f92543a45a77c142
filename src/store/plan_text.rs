//! The text of a plan or task list, read within its size limit.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::plan::file::MAX_BYTES;
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanText {
    /// As it was typed, for messages.
    pub name: String,
    /// Absolute.
    pub path: PathBuf,
    /// It is a task list, in Markdown or JSON, and no TOML plan.
    pub markdown: bool,
    /// One file, or the Markdown files of a folder.
    pub files: Vec<PlanPart>,
    /// The tag that Task Master is on, if this is its file.
    #[serde(default)]
    pub current_tag: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanPart {
    pub name: String,
    pub path: PathBuf,
    pub text: String,
}

fn is_markdown(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    ["md", "markdown", "mdx", "txt"]
        .iter()
        .any(|known| extension == *known)
}

/// Task Master keeps its list in `.taskmaster/tasks/`, and its state in the folder above.
fn current_tag(list: &Path) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct State {
        current_tag: String,
    }
    let folder = list.parent()?.parent()?;
    let state = Some(folder.join("state.json")).filter(|_| folder.ends_with(".taskmaster"))?;
    let text = text::decode(&std::fs::read(state).ok()?).ok()?;
    Some(serde_json::from_str::<State>(&text).ok()?.current_tag)
}

impl PlanText {
    /// `name` is how messages will call `path`.
    pub fn read(name: &str, path: &Path) -> Result<Self> {
        let name = text::visible(name);
        let unreadable = |name: &str, cause: std::io::Error| {
            Error::refused(format!("could not read {name}: {cause}")).hint(
                "Give a TOML plan, a task list in Markdown or JSON, or a folder of Markdown files.",
            )
        };
        let path = path
            .canonicalize()
            .or_else(|_| std::path::absolute(path))
            .map_err(|cause| unreadable(&name, cause))?;

        let mut places = vec![(name.clone(), path.clone())];
        if path.is_dir() {
            let entries = path
                .read_dir()
                .map_err(|cause| unreadable(&name, cause))?
                .flatten();
            let named = |entry: std::fs::DirEntry| {
                let file = text::visible(&entry.file_name().to_string_lossy());
                (
                    format!("{}/{file}", name.trim_end_matches('/')),
                    entry.path(),
                )
            };
            places = entries
                .map(named)
                .filter(|(_, path)| is_markdown(path) && path.is_file())
                .collect();
            places.sort();
        }

        let mut files = Vec::new();
        let mut room = MAX_BYTES;
        for (name, path) in places {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(&path)
                .and_then(|file| file.take(room + 1).read_to_end(&mut bytes));
            let size = read.map_err(|cause| unreadable(&name, cause))? as u64;
            room = room.checked_sub(size).ok_or_else(|| {
                Error::refused(format!("{name}: the plan is larger than 16 MB"))
                    .hint("Split it into smaller plans.")
            })?;
            let text = text::decode(&bytes).map_err(|line| {
                Error::refused(format!("{name}:{line}: this is not UTF-8 text"))
                    .hint("Save the file as UTF-8.")
            })?;
            files.push(PlanPart { name, path, text });
        }

        let toml = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let has_table = || {
            files
                .iter()
                .flat_map(|file| file.text.lines())
                .any(|line| line.trim() == "[[task]]")
        };
        let markdown = path.is_dir() || is_markdown(&path) || !toml && !has_table();
        Ok(Self {
            name,
            current_tag: current_tag(&path),
            path,
            markdown,
            files,
        })
    }
}
