//! What a file is for, told by its path: a source, a test, a setting of the tests, or build output.
//!
//! A recipe's `[files]` says so for its ecosystem. The conventions here hold in any, known or not.

use serde::Deserialize;

use super::Recipe;

const TEST_FOLDERS: [&str; 8] = [
    "test",
    "tests",
    "spec",
    "specs",
    "__tests__",
    "__mocks__",
    "testdata",
    "e2e",
];
const SOURCE_FOLDERS: [&str; 6] = ["src", "lib", "app", "source", "sources", "pkg"];
const SCRIPT_FOLDERS: [&str; 5] = ["scripts", "script", "tools", "ci", "hack"];
/// What these hold is no part of the product, or not the project's own.
const SIDE_FOLDERS: [&str; 21] = [
    "example",
    "examples",
    "sample",
    "samples",
    "demo",
    "demos",
    "fixture",
    "fixtures",
    "__fixtures__",
    "template",
    "templates",
    "doc",
    "docs",
    "bench",
    "benches",
    "benchmarks",
    "fuzz",
    "vendor",
    "third_party",
    "third-party",
    "node_modules",
];
/// Below one of these, a folder is named by the product: Java has `src/main/java/com/example`.
const PACKAGE_ROOTS: [&str; 2] = ["src", "lib"];
const CI_FILES: [&str; 11] = [
    ".gitlab-ci.yml",
    ".travis.yml",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "Jenkinsfile",
    ".drone.yml",
    ".woodpecker*",
    ".woodpecker/",
    ".circleci/",
    ".buildkite/",
    ".ci/",
];
const CI_FOLDERS: [&str; 4] = [
    ".github/workflows/",
    ".github/actions/",
    ".gitea/workflows/",
    ".forgejo/workflows/",
];
const OUTPUT: [&str; 17] = [
    "*.log",
    "*.tmp",
    "*.out",
    "*.pid",
    "*.bak",
    "*.orig",
    "*.swp",
    "*~",
    "*.cache",
    ".cache/",
    ".DS_Store",
    "*.lcov",
    "lcov.info",
    "junit*.xml",
    "/tmp/",
    "/log/",
    "/logs/",
];
/// Build tools write here, and in some projects people do.
const OUTPUT_FOLDERS: [&str; 4] = ["build", "out", "output", "bin"];
/// Tools leave one of these in a folder that is all theirs.
pub const OUTPUT_FOLDER_MARKS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt"];
const PROSE: [&str; 9] = [
    "*.md", "*.rst", "*.adoc", "README*", "LICEN*", "COPYING*", "NOTICE*", "AUTHORS*", "CHANGE*",
];
/// Tests read their samples from these, and a sample may have any name.
const FIXTURE_FOLDERS: [&str; 7] = [
    "*fixture*/",
    "testdata/",
    "test_data/",
    "samples/",
    "golden/",
    "expected/",
    "snapshots/",
];
const SHELL_SCRIPTS: [&str; 3] = ["*.sh", "*.bash", "*.zsh"];
const SKIP_MARKS: [&str; 2] = ["exit 0", "# SKIP"];

/// A pattern fits a file's name, or with a closing slash the name of a folder above it. `*` stands for any text.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    sources: Vec<String>,
    tests: Vec<String>,
    /// Code that build tools run or read, and that is no part of the product.
    tooling: Vec<String>,
    /// Files that decide which tests run, and how.
    test_config: Vec<String>,
    /// The same, for parts of a manifest.
    test_settings: Vec<TestSettings>,
    task_files: Vec<TaskFile>,
    /// Where a hook manager keeps its hooks.
    hooks: Vec<String>,
    /// Programs that run the file which they are given.
    interpreters: Vec<String>,
    /// How a line of a test begins, in a language that keeps tests inside its sources.
    test_marks: Vec<String>,
    /// Text that turns a test off.
    skip_marks: Vec<String>,
    /// What builds and test runs leave. A pattern with an opening slash fits only at the top, or beside a manifest.
    output: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestSettings {
    pub file: String,
    /// Dotted keys of a JSON or TOML file, or sections of an INI file.
    pub keys: Vec<String>,
}

/// A file of named commands, such as a Makefile.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskFile {
    /// Those that run its commands.
    pub programs: Vec<String>,
    pub names: Vec<String>,
    /// In a JSON file, the key that holds the commands by their names.
    pub table: Option<String>,
}

impl Files {
    pub fn has_source(&self, path: &str) -> bool {
        any_fits(&self.sources, path)
    }
}

/// All recipes' word on files. Paths are from the repository's root.
#[derive(Clone, Copy)]
pub struct FileKinds<'a> {
    recipes: &'a [Recipe],
}

impl<'a> FileKinds<'a> {
    pub fn of(recipes: &'a [Recipe]) -> Self {
        Self { recipes }
    }

    fn each(self) -> impl Iterator<Item = &'a Files> {
        self.recipes.iter().map(|recipe| &recipe.files)
    }

    /// Whether a file of this name is a manifest or a lockfile.
    pub fn is_input(self, name: &str) -> bool {
        let mut patterns = self.recipes.iter().flat_map(|recipe| &recipe.inputs);
        patterns.any(|pattern| super::name_fits(pattern, name))
    }

    /// Whether it is code in a known language, of any purpose.
    pub fn is_code(self, path: &str) -> bool {
        is_shell_script(path) || self.each().any(|files| files.has_source(path))
    }

    /// Whether a test runner would pick it up by its name.
    pub fn is_test_case(self, path: &str) -> bool {
        self.each().any(|files| any_fits(&files.tests, path))
    }

    pub fn is_test(self, path: &str) -> bool {
        is_named_as_test(path) || self.is_test_case(path)
    }

    pub fn is_test_config(self, path: &str) -> bool {
        self.each().any(|files| any_fits(&files.test_config, path))
    }

    pub fn is_tooling(self, path: &str) -> bool {
        self.each().any(|files| any_fits(&files.tooling, path))
            || self.task_files().any(|file| any_fits(&file.names, path))
    }

    pub fn is_hook(self, path: &str) -> bool {
        self.each().any(|files| any_fits(&files.hooks, path))
    }

    pub fn is_interpreter(self, program: &str) -> bool {
        self.each()
            .any(|files| any_fits(&files.interpreters, program))
    }

    pub fn task_files(self) -> impl Iterator<Item = &'a TaskFile> {
        self.each().flat_map(|files| &files.task_files)
    }

    pub fn test_settings(self, path: &str) -> Vec<&'a str> {
        self.each()
            .flat_map(|files| &files.test_settings)
            .filter(|settings| fits(&settings.file, path))
            .flat_map(|settings| &settings.keys)
            .map(String::as_str)
            .collect()
    }

    pub fn test_marks(self, path: &str) -> Vec<&'a str> {
        self.marks(path, |files| &files.test_marks)
    }

    pub fn skip_marks(self, path: &str) -> Vec<&'a str> {
        let mut marks = self.marks(path, |files| &files.skip_marks);
        if marks.is_empty() {
            marks.extend(SKIP_MARKS);
        }
        marks
    }

    fn marks(self, path: &str, list: fn(&Files) -> &Vec<String>) -> Vec<&'a str> {
        self.each()
            .filter(|files| files.has_source(path))
            .flat_map(list)
            .map(String::as_str)
            .collect()
    }

    /// `name` is one entry of a folder, with a closing slash if it is a folder itself.
    pub fn is_output(self, name: &str, is_beside_manifest: bool) -> bool {
        let patterns = self.each().flat_map(|files| &files.output);
        let mut patterns = patterns.map(String::as_str).chain(OUTPUT);
        patterns.any(|pattern| match pattern.strip_prefix('/') {
            Some(pattern) => is_beside_manifest && wildcard_fits(pattern, name),
            None => wildcard_fits(pattern, name),
        })
    }
}

pub fn may_be_output_folder(name: &str) -> bool {
    OUTPUT_FOLDERS.contains(&name)
}

pub fn is_shell_script(path: &str) -> bool {
    any_fits(&SHELL_SCRIPTS, path)
}

pub fn is_prose(path: &str) -> bool {
    any_fits(&PROSE, path)
}

pub fn is_fixture(path: &str) -> bool {
    any_fits(&FIXTURE_FOLDERS, path)
}

pub fn is_of_ci(path: &str) -> bool {
    any_fits(&CI_FILES, path) || CI_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

pub fn is_named_as_test(path: &str) -> bool {
    let stem = stem(path);
    folders(path).any(|folder| is_among(&TEST_FOLDERS, folder))
        || words(stem).any(|word| matches!(word, "test" | "tests" | "spec" | "conftest"))
        || ["Test", "Tests", "Spec"]
            .iter()
            .any(|end| stem.ends_with(end))
}

/// An example, a fixture, a manual, or somebody else's code.
pub fn is_on_the_side(path: &str) -> bool {
    folders(path)
        .take_while(|folder| !PACKAGE_ROOTS.contains(folder))
        .any(|folder| folder.starts_with('.') || is_among(&SIDE_FOLDERS, folder))
}

/// `path` is from a member's folder.
pub fn is_in_source_folder(path: &str) -> bool {
    let top = folders(path).next();
    top.is_some_and(|top| is_among(&SOURCE_FOLDERS, top))
}

/// `path` is from a member's folder.
pub fn is_in_script_folder(path: &str) -> bool {
    let top = folders(path).next();
    top.is_some_and(|top| is_among(&SCRIPT_FOLDERS, top))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The file's name without its last extension.
pub fn stem(path: &str) -> &str {
    let name = file_name(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

pub fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '_', '-', ':'])
}

pub fn any_fits(patterns: &[impl AsRef<str>], path: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern.as_ref(), path))
}

fn fits(pattern: &str, path: &str) -> bool {
    match pattern.strip_suffix('/') {
        Some(pattern) => folders(path).any(|folder| wildcard_fits(pattern, folder)),
        None => wildcard_fits(pattern, file_name(path)),
    }
}

/// A `*` never stands for a slash, so a pattern for files fits no folder.
fn wildcard_fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let Some(name) = name.strip_prefix(start) else {
        return false;
    };
    let room = name.find('/').unwrap_or(name.len());
    (0..=room).any(|at| name.get(at..).is_some_and(|end| wildcard_fits(rest, end)))
}

fn folders(path: &str) -> impl Iterator<Item = &str> {
    let above = path.rsplit_once('/').map(|(above, _)| above);
    above.into_iter().flat_map(|above| above.split('/'))
}

fn is_among(names: &[&str], name: &str) -> bool {
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}
