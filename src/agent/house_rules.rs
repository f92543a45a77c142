//! What a repository tells every agent: its AGENTS.md or CLAUDE.md files, and the files that these import.
//!
//! Only files in the worktree are read. Where they don't all fit, the text says how to read on.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::{NamedFolders, Numbering, Worktree, read_lines, skills};
use crate::config::{Profile, price};
use crate::plan::scope::Scope;
use crate::text;

/// In each folder, the first of these that says anything counts.
pub const FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
/// The root has more places. Further down, `agents.md` is as likely to be a page about agents.
const ROOT_FILES: [&str; 7] = [
    "AGENTS.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "agents.md",
    "Agents.md",
    "claude.md",
    "Claude.md",
];
/// For the root's rules, and again for the nested ones. A small window gives each an eighth of itself.
const MAX_BYTES: u64 = 32 * 1024;
const MAX_IMPORT_DEPTH: usize = 5;
const MAX_FILES: usize = 40;
/// With less room than this, a file is only named.
const LEAST_BYTES: usize = 400;

struct Reader<'a> {
    worktree: &'a Worktree<'a>,
    room: usize,
    seen: BTreeSet<String>,
    parts: Vec<String>,
}

/// The root's rules and the list of skills.
pub fn preface(worktree: &Worktree, folders: &NamedFolders, profile: &Profile) -> String {
    let mut reader = Reader::new(worktree, profile);
    reader.first_of("", &ROOT_FILES);
    let list = skills::list(worktree, folders, profile.is_built_in(), room(profile) / 2);
    reader.parts.extend(list);
    reader.parts.join("\n\n")
}

/// The rules of each folder that holds a part of the scope, outermost first. `files` are all that have such a name.
pub fn nested(
    worktree: &Worktree,
    files: &[String],
    scope: &Scope,
    profile: &Profile,
) -> Vec<String> {
    let folders: BTreeSet<_> = files
        .iter()
        .filter_map(|file| Some(file.rsplit_once('/')?.0))
        .collect();
    let mut reader = Reader::new(worktree, profile);
    // What the root has imported is in the preface already.
    reader.first_of("", &ROOT_FILES);
    reader.parts.clear();
    reader.room = room(profile);

    for folder in folders {
        if scope.overlaps(&Scope::of_paths([format!("{folder}/")])) {
            reader.first_of(folder, &FILES);
        }
    }
    reader.parts
}

fn room(profile: &Profile) -> usize {
    if profile.is_built_in() {
        MAX_BYTES.min(price::window(profile) / 2) as usize
    } else {
        MAX_BYTES as usize
    }
}

impl<'a> Reader<'a> {
    fn new(worktree: &'a Worktree<'a>, profile: &Profile) -> Self {
        Self {
            worktree,
            room: room(profile),
            seen: BTreeSet::new(),
            parts: Vec::new(),
        }
    }

    fn first_of(&mut self, folder: &str, names: &[&str]) {
        for name in names {
            let path = Path::new(folder).join(name);
            let path = path.to_string_lossy();
            let heading = match folder {
                "" => format!("The repository's {name}"),
                _ => format!("The rules for {folder}/, from {path}"),
            };
            if self.add(&path, &heading, 0) {
                return;
            }
        }
    }

    /// Adds a file and its imports. False if there is no such file, or it says nothing.
    fn add(&mut self, path: &str, heading: &str, depth: usize) -> bool {
        let Ok(place) = self.worktree.find(path) else {
            return false;
        };
        if self.seen.contains(&place.path) || self.seen.len() >= MAX_FILES {
            return true;
        }
        let room = self.room.max(LEAST_BYTES);
        let read = read_lines(
            &place.full,
            &place.path,
            1..=usize::MAX,
            Numbering::Bare,
            room,
        );
        let rules = match read {
            Ok((rules, excerpt)) if excerpt.last > 0 && !rules.trim().is_empty() => rules,
            _ => return false,
        };
        self.seen.insert(place.path.clone());
        let heading = text::visible(heading);
        if self.room < LEAST_BYTES {
            self.parts.push(format!("{heading}: read it yourself."));
            return true;
        }
        self.room = self.room.saturating_sub(rules.len());
        self.parts
            .push(format!("{heading}:\n<rules>\n{}\n</rules>", rules.trim()));

        if depth < MAX_IMPORT_DEPTH {
            self.add_imports(&rules, &place.path, depth + 1);
        }
        true
    }

    fn add_imports(&mut self, rules: &str, importer: &str, depth: usize) {
        for mention in text::mentions(rules) {
            for reading in mention.readings() {
                if let Some(path) = beside(importer, reading)
                    && self.add(&path, &format!("{path}, which {importer} imports"), depth)
                {
                    break;
                }
            }
        }
    }
}

/// The path that `name` means in `file`. `None` if it leaves the repository.
fn beside(file: &str, name: &str) -> Option<String> {
    let mut path = Path::new(file).parent()?.to_owned();
    for part in Path::new(name).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    Some(path.to_string_lossy().into_owned())
}
