//! Which files of the tree a source file imports. It goes by the words of import lines, and runs no build tool, so it
//! can miss an import or take a namesake.

use std::collections::{BTreeSet, HashMap};

use super::language::Language;
use super::names::module;
use super::symbols::words;
use super::tree::{FileId, Tree, folder_of, folders_above};
use crate::recipes::kinds;

const OPENINGS: [&str; 8] = [
    "import ",
    "from ",
    "use ",
    "pub use ",
    "#include",
    "require",
    "export * ",
    "} from ",
];
const KEYWORDS: [&str; 9] = [
    "import", "from", "use", "pub", "crate", "super", "self", "static", "as",
];
/// Where a bare name is looked for, after the folders above the importer.
const ROOTS: [&str; 3] = ["src", "lib", "include"];
const LONGEST_LINE: usize = 300;

type Key<'a> = (Language, &'a str, &'a str);

pub struct Modules<'a> {
    tree: &'a Tree,
    /// By the whole path of a module's folder, and its name.
    by_path: HashMap<Key<'a>, FileId>,
    /// By the last name in that path, and its name. Each list is in order.
    by_parent: HashMap<Key<'a>, Vec<FileId>>,
}

impl<'a> Modules<'a> {
    pub fn of(tree: &'a Tree) -> Self {
        let mut by_path = HashMap::new();
        let mut by_parent: HashMap<_, Vec<_>> = HashMap::new();
        for (id, file) in tree.files.iter().enumerate() {
            let Some(family) = file.language.map(Language::family) else {
                continue;
            };
            let (mut folder, name) = module(&file.path);
            match family {
                Language::C if !kinds::file_name(&file.path).contains(".h") => continue,
                // A package is imported whole. The file that bears its name stands for it.
                Language::Go if kinds::file_name(folder) == name => folder = folder_of(folder),
                Language::Go => continue,
                _ => {}
            }
            by_path.entry((family, folder, name)).or_insert(id);
            let parent = kinds::file_name(folder);
            by_parent
                .entry((family, parent, name))
                .or_default()
                .push(id);
        }
        Self {
            tree,
            by_path,
            by_parent,
        }
    }

    pub fn imported_by(&self, file: FileId, text: &str) -> BTreeSet<FileId> {
        let mut imported = BTreeSet::new();
        let Some(family) = self.tree.files[file].language.map(Language::family) else {
            return imported;
        };
        let importer = Importer {
            modules: self,
            file,
            family,
        };
        for line in text.lines().map(str::trim) {
            if line.len() > LONGEST_LINE || !is_import(family, line) {
                continue;
            }
            match family {
                Language::Python | Language::Rust | Language::Java => {
                    imported.extend(importer.named_in(line))
                }
                _ => imported.extend(importer.quoted_in(line)),
            }
        }
        imported.remove(&file);
        imported
    }
}

fn is_import(family: Language, line: &str) -> bool {
    OPENINGS.iter().any(|opening| line.starts_with(opening))
        || match family {
            Language::JavaScript => {
                line.contains("require(") || line.starts_with("export ") && line.contains(" from ")
            }
            Language::Go => line.starts_with('"') && line.ends_with('"'),
            _ => false,
        }
}

struct Importer<'a> {
    modules: &'a Modules<'a>,
    file: FileId,
    family: Language,
}

impl Importer<'_> {
    fn path(&self) -> &str {
        self.modules.tree.path(self.file)
    }

    /// As in `from a.b import c` or `use crate::a::{b, c}`.
    fn named_in(&self, line: &str) -> Vec<FileId> {
        let line = line.split(['#', ';']).next().unwrap_or(line);
        let names: Vec<_> = words(line)
            .filter(|word| !KEYWORDS.contains(word))
            .collect();
        let lists_modules = [". import ", "crate::{", "super::{"];
        let all_are_bare = lists_modules.iter().any(|start| line.contains(start));
        let is_relative = line.starts_with("from .");

        let mut found = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let mut parents = names[..at].iter().rev();
            match parents.find_map(|parent| self.below(parent, name)) {
                Some(file) => found.push(file),
                None if at == 0 || all_are_bare => found.extend(self.bare(name, is_relative)),
                None => {}
            }
        }
        found
    }

    /// As in `import x from "../a/b"` or `#include "a/b.h"`.
    fn quoted_in(&self, line: &str) -> Option<FileId> {
        let quoted = line.split(['"', '\'', '<', '>']).nth(1)?;
        let target = match Language::of(quoted) {
            Some(_) => quoted.rsplit_once('.')?.0,
            None => quoted,
        };
        let target = target.trim_end_matches("/index");
        if target.starts_with('.') || line.starts_with("require_relative") {
            return self.relative(target);
        }
        let name = kinds::file_name(target);
        match kinds::file_name(folder_of(target)) {
            // That names a package.
            "" if matches!(self.family, Language::JavaScript | Language::Go) => None,
            "" | "@" | "~" => self.bare(name, true),
            parent => self.below(parent, name),
        }
    }

    fn relative(&self, target: &str) -> Option<FileId> {
        let mut names = Vec::new();
        for name in folder_of(self.path()).split('/').chain(target.split('/')) {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()?),
                name => names.push(name),
            }
        }
        let name = names.pop().unwrap_or("index");
        self.at(&names.join("/"), name)
    }

    fn at(&self, folder: &str, name: &str) -> Option<FileId> {
        let by_path: &HashMap<Key, FileId> = &self.modules.by_path;
        by_path.get(&(self.family, folder, name)).copied()
    }

    fn bare(&self, name: &str, is_relative: bool) -> Option<FileId> {
        // Inside a Python package, `import json` is never the package's own.
        let is_searched = |folder: &&str| {
            let is_package = || {
                self.modules
                    .tree
                    .find(&format!("{folder}/__init__.py"))
                    .is_some()
            };
            self.family != Language::Python || is_relative || !is_package()
        };
        let mut folders = folders_above(self.path()).chain(ROOTS).filter(is_searched);
        folders.find_map(|folder| self.at(folder, name))
    }

    /// The nearest module of this name in a folder called `parent`.
    fn below(&self, parent: &str, name: &str) -> Option<FileId> {
        let by_parent: &HashMap<Key, Vec<FileId>> = &self.modules.by_parent;
        let files = by_parent.get(&(self.family, parent, name))?;
        let after = files.partition_point(|file| *file < self.file);
        let neighbours = &files[after.saturating_sub(1)..files.len().min(after + 1)];
        let shared_start = |file: &FileId| {
            let pairs = self
                .modules
                .tree
                .path(*file)
                .bytes()
                .zip(self.path().bytes());
            pairs.take_while(|(a, b)| a == b).count()
        };
        neighbours.iter().copied().max_by_key(shared_start)
    }
}
