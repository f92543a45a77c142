//! Skills: folders with a SKILL.md. A model is given each one's name and description, and reads it when it applies.

use std::collections::BTreeMap;
use std::path::Path;

use super::handouts::SKILL;
use super::{NamedFolders, Worktree};
use crate::config::read_text;
use crate::{store, text};

/// In the repository. Of two skills with one name, the earlier counts, and the user's own come last.
const FOLDERS: [&str; 3] = [".agents/skills", ".claude/skills", ".github/skills"];
const FILE: &str = "SKILL.md";
const DESCRIPTION_BYTES: usize = 1024;
const HEADING: &str =
    "Skills. When one fits your work, read its file first; paths in it are from its folder:";

/// In about `room` bytes. `None` if there is no skill. An outside agent is given the real path of the user's own.
pub fn list(
    worktree: &Worktree,
    folders: &NamedFolders,
    is_built_in: bool,
    room: usize,
) -> Option<String> {
    let mut lines = BTreeMap::new();
    for folder in FOLDERS
        .iter()
        .filter_map(|folder| worktree.find(folder).ok())
    {
        for name in names_in(&folder.full) {
            if let Ok(file) = worktree.find(&format!("{}/{name}/{FILE}", folder.path)) {
                add(&mut lines, &file.full, &name, &file.path);
            }
        }
    }
    for name in names_in(&folders.skills) {
        let file = folders.skills.join(&name).join(FILE);
        let shown = if is_built_in {
            format!("{SKILL}{name}/{FILE}")
        } else {
            file.display().to_string()
        };
        add(&mut lines, &file, &name, &shown);
    }
    if lines.is_empty() {
        return None;
    }

    let mut list = HEADING.to_owned();
    for (listed, line) in lines.values().enumerate() {
        if list.len() + line.len() > room {
            let more = lines.len() - listed;
            list += &format!("\n- and {more} more, in the same folders");
            break;
        }
        list += line;
    }
    Some(list)
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = store::entries(folder);
    let names = entries
        .iter()
        .filter_map(|entry| entry.file_name()?.to_str());
    let mut names: Vec<_> = names.map(String::from).collect();
    names.sort();
    names
}

fn add(lines: &mut BTreeMap<String, String>, file: &Path, folder_name: &str, shown: &str) {
    let Ok(source) = read_text(file, shown, "a skill") else {
        return;
    };
    let fields = front_matter(&source);
    let field = |key: &str| {
        let value = text::one_line(fields.get(key)?);
        let value = value.trim_matches(['"', '\'']);
        (!value.is_empty()).then(|| text::clip(value, DESCRIPTION_BYTES))
    };
    // Such a skill is for a person to start, as a deployment is.
    if field("disable-model-invocation").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return;
    }
    let name = field("name").unwrap_or_else(|| text::one_line(folder_name));
    let mut line = format!("\n- {name} ({})", text::visible(shown));
    if let Some(description) = field("description") {
        line += &format!(": {description}");
    }
    lines.entry(name).or_insert(line);
}

/// The top-level keys, with their lines joined. Many skills are not valid YAML, for a colon in a bare description.
pub fn front_matter(source: &str) -> BTreeMap<String, String> {
    let mut fields = BTreeMap::new();
    let mut lines = source.trim_start().lines().map(str::trim_end);
    if lines.next() != Some("---") {
        return fields;
    }
    let mut key = String::new();
    for line in lines.take_while(|line| *line != "---") {
        match line.split_once(':') {
            Some((name, value)) if !line.starts_with(char::is_whitespace) => {
                key = name.trim().to_lowercase();
                let is_block = matches!(value.trim(), ">" | ">-" | ">+" | "|" | "|-" | "|+");
                fields.insert(key.clone(), if is_block { "" } else { value }.to_owned());
            }
            _ => {
                if let Some(value) = fields.get_mut(&key) {
                    value.extend([" ", line]);
                }
            }
        }
    }
    fields
}
