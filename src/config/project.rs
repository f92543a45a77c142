//! A project's test command, set-up command and lockfiles, found by holding the recipes against the files at its root.
//! Nothing is run.

use std::path::Path;

use serde_json::Value;

use crate::process::Env;
use crate::recipes::{self, Condition, Lockfile, PackageManager, Recipe, Recipes, TestsRun};

#[derive(Debug, Clone, Default)]
pub struct Project {
    pub verify: Vec<String>,
    pub setup: Vec<String>,
    pub lockfiles: Vec<Lockfile>,
}

impl Project {
    pub fn detect(root: &Path, env: &Env, recipes: &Recipes) -> Self {
        let root = Root { path: root, env };
        let mut project = Self::default();
        for recipe in recipes.iter() {
            if root.meets_all(&recipe.when) {
                project.add(&root, recipe);
            }
        }
        project
    }

    fn add(&mut self, root: &Root, recipe: &Recipe) {
        let mut run = "";
        if let Some(manager) = recipe.managers.iter().find(|manager| root.uses(manager)) {
            self.lockfiles.extend(manager.lockfile.clone());
            self.setup.extend(manager.install.clone());
            run = &manager.run;
        }

        let Some(test) = recipe.tests.iter().find(|test| root.meets_all(&test.when)) else {
            return;
        };
        let command = test.command.replace("{run}", run);
        match recipe.tests_run {
            TestsRun::First => self.verify.insert(0, command),
            TestsRun::IfNoOther if !self.verify.is_empty() => {}
            TestsRun::InOrder | TestsRun::IfNoOther => self.verify.push(command),
        }
    }
}

struct Root<'a> {
    path: &'a Path,
    env: &'a Env,
}

impl Root<'_> {
    fn uses(&self, manager: &PackageManager) -> bool {
        let lockfile = manager.lockfile.as_ref();
        lockfile.is_none_or(|lockfile| self.has(&lockfile.path)) && self.meets_all(&manager.when)
    }

    fn meets_all(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|condition| self.meets(condition))
    }

    fn meets(&self, condition: &Condition) -> bool {
        match condition {
            Condition::Exists(path) => self.has(path),
            Condition::Not { not } => !self.meets(not),
            Condition::Any { any } => any.iter().any(|condition| self.meets(condition)),
            Condition::OnPath { program } => self.env.which(program).is_some(),
            Condition::Contains { file, contains } => self.text(file).contains(contains),
            Condition::DefinesRule { file, rule } => defines_rule(&self.text(file), rule),
            Condition::FolderHas {
                folder,
                names,
                contains,
            } => self.folder_has(folder, names, contains.as_deref()),
            Condition::JsonHas { json, has } => self.json(json, has).is_some(),
            Condition::JsonTextLacks { json, text, lacks } => {
                matches!(self.json(json, text), Some(Value::String(found)) if !found.contains(lacks))
            }
        }
    }

    fn has(&self, path: &str) -> bool {
        self.path.join(path).exists()
    }

    fn folder_has(&self, folder: &str, patterns: &[String], text: Option<&str>) -> bool {
        let fits = |name: &str| {
            patterns
                .iter()
                .any(|pattern| recipes::name_fits(pattern, name))
                && text.is_none_or(|text| self.text(&format!("{folder}/{name}")).contains(text))
        };
        let Ok(entries) = std::fs::read_dir(self.path.join(folder)) else {
            return false;
        };
        entries
            .flatten()
            .any(|entry| entry.file_name().to_str().is_some_and(fits))
    }

    /// Empty where the file is missing, too large or no text.
    fn text(&self, path: &str) -> String {
        super::read_text(&self.path.join(path), path, "a manifest").unwrap_or_default()
    }

    fn json(&self, path: &str, pointer: &str) -> Option<Value> {
        let document: Value = serde_json::from_str(&self.text(path)).ok()?;
        document.pointer(pointer).cloned()
    }
}

fn defines_rule(makefile: &str, name: &str) -> bool {
    let is_rule =
        |rest: &str| rest.starts_with([':', ' ']) && rest.contains(':') && !rest.contains(":=");
    makefile
        .lines()
        .any(|line| line.strip_prefix(name).is_some_and(is_rule))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(files: &[(&str, &str)]) -> Project {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        Project::detect(root.path(), &Env::default(), &Recipes::default())
    }

    #[test]
    fn each_ecosystem_gives_its_test_command() {
        type Files<'a> = &'a [(&'a str, &'a str)];
        let cases: [(Files, &[&str]); 9] = [
            (
                &[("Cargo.toml", "[workspace]"), ("Makefile", "test:")],
                &["cargo test --workspace"],
            ),
            (
                &[
                    ("go.mod", ""),
                    ("package.json", r#"{"scripts": {"test": "jest"}}"#),
                ],
                &["npm test", "go test ./..."],
            ),
            (
                &[(
                    "package.json",
                    r#"{"scripts": {"test": "echo no test specified && exit 1"}}"#,
                )],
                &[],
            ),
            (
                &[("pyproject.toml", "[tool.pytest]"), ("uv.lock", "")],
                &["uv run python -m pytest"],
            ),
            (
                &[("tests/test_a.py", "import unittest")],
                &["python -m unittest discover -s tests"],
            ),
            (
                &[("test_a.py", "def test_a(): pass")],
                &["python -m pytest"],
            ),
            (&[("pom.xml", ""), ("mvnw", "")], &["./mvnw -B test"]),
            (&[("Makefile", "test := 1\ncheck: all\n")], &["make check"]),
            (&[("README.md", "")], &[]),
        ];
        for (files, expected) in cases {
            assert_eq!(detect(files).verify, expected);
        }
    }

    #[test]
    fn a_lockfile_names_the_package_manager() {
        let project = detect(&[
            ("package.json", "\u{feff}{\"scripts\": {\"test\": \"v\"}}"),
            ("pnpm-lock.yaml", ""),
        ]);
        assert_eq!(
            [&project.verify[0], &project.setup[0]],
            ["pnpm test", "pnpm install --frozen-lockfile"]
        );
        assert_eq!(
            project.lockfiles,
            [Lockfile {
                path: "pnpm-lock.yaml".into(),
                regenerate: "pnpm install --lockfile-only".into()
            }]
        );
    }
}
