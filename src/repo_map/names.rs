//! What the names of files say: the module that a file is, and the tests that are named after it.

use std::collections::{BTreeSet, HashMap};

use super::tree::{FileId, Tree, folder_of};
use crate::recipes::kinds::{self, FileKinds};

/// A file with one of these stems goes by its folder's name.
const INDEX_STEMS: [&str; 3] = ["mod", "index", "__init__"];
const TEST_WORDS: [&str; 4] = ["test", "tests", "spec", "specs"];
/// Folders that a test's path and its source's need not share.
const PLAIN_FOLDERS: [&str; 6] = ["src", "lib", "main", "app", "unit", "__tests__"];
/// Where more tests than this fit a file equally well, the name says nothing.
const MOST_TESTS: usize = 2;

/// The folder that holds a file's module, and the module's name.
pub fn module(path: &str) -> (&str, &str) {
    let (folder, stem) = (folder_of(path), kinds::stem(path));
    if INDEX_STEMS.contains(&stem) && !folder.is_empty() {
        (folder_of(folder), kinds::file_name(folder))
    } else {
        (folder, stem)
    }
}

/// The same for `user_list.py`, `test_user_list.py`, `UserList.java` and `UserListTest.java`.
fn subject(path: &str) -> String {
    let name = module(path).1;
    let name = ["Tests", "Test", "Spec"]
        .iter()
        .find_map(|end| name.strip_suffix(end))
        .unwrap_or(name);
    let words = kinds::words(name).filter(|word| !TEST_WORDS.contains(word));
    words.collect::<String>().to_lowercase()
}

/// How alike the folders of two files are. It is highest, at 0, for the same ones.
fn likeness(one: &str, other: &str) -> isize {
    fn folders(path: &str) -> BTreeSet<&str> {
        let names = module(path).0.split('/');
        let is_telling = |name: &&str| {
            !name.is_empty() && !TEST_WORDS.contains(name) && !PLAIN_FOLDERS.contains(name)
        };
        names.filter(is_telling).collect()
    }
    let (one, other) = (folders(one), folders(other));
    -(one.symmetric_difference(&other).count() as isize)
}

/// The files of a tree, by the subject that their names share.
pub struct Namesakes<'a> {
    tree: &'a Tree,
    kinds: FileKinds<'a>,
    by_subject: HashMap<String, Vec<FileId>>,
}

impl<'a> Namesakes<'a> {
    /// It knows only the namesakes of `files`.
    pub fn of(tree: &'a Tree, kinds: FileKinds<'a>, files: &[FileId]) -> Self {
        let subjects = files.iter().map(|file| subject(tree.path(*file)));
        let mut by_subject: HashMap<_, _> = subjects.map(|it| (it, Vec::new())).collect();
        by_subject.remove("");
        if !by_subject.is_empty() {
            for (id, file) in tree.files.iter().enumerate() {
                if let Some(namesakes) = by_subject.get_mut(&subject(&file.path)) {
                    namesakes.push(id);
                }
            }
        }
        Self {
            tree,
            kinds,
            by_subject,
        }
    }

    /// With the file itself.
    pub fn all(&self, file: FileId) -> &[FileId] {
        let namesakes = self.by_subject.get(&subject(self.tree.path(file)));
        namesakes.map_or(&[], Vec::as_slice)
    }

    /// The nearest tests of its name, if no other source of that name is nearer to them.
    pub fn tests_of(&self, source: FileId) -> Vec<FileId> {
        let path = |file: FileId| self.tree.path(file);
        let language = |file: FileId| self.tree.files[file].language.map(|it| it.family());
        let is_alike = |file: &FileId| {
            language(*file) == language(source)
                && (self.kinds.is_code(path(*file)) || self.kinds.is_test_case(path(*file)))
                && !kinds::is_fixture(path(*file))
        };
        let alike = self.all(source).iter().copied().filter(is_alike);
        let (mut tests, sources): (Vec<_>, Vec<_>) =
            alike.partition(|file| self.kinds.is_test(path(*file)));
        if !sources.contains(&source) {
            return Vec::new();
        }

        let nearness = |test: &FileId| likeness(path(source), path(*test));
        let nearest = tests.iter().map(nearness).max();
        tests.retain(|test| Some(nearness(test)) == nearest);
        if tests.len() > MOST_TESTS {
            return Vec::new();
        }
        tests.retain(|test| {
            let mut others = sources.iter();
            others.all(|other| likeness(path(*other), path(*test)) <= nearness(test))
        });
        tests
    }
}
