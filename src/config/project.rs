//! A project's test command, set-up command and lockfiles, found from the files at its root. Nothing is run.

use std::path::Path;

use crate::process::Env;

#[derive(Debug, Clone, Default)]
pub struct Project {
    pub verify: Vec<String>,
    pub setup: Vec<String>,
    pub lockfiles: Vec<Lockfile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct Lockfile {
    pub path: &'static str,
    /// Brings it into line with the manifest, upgrading as little as it can.
    pub regenerate: &'static str,
}

/// A package manager, known by its lockfile.
struct PackageManager {
    lockfile: Lockfile,
    install: &'static str,
    /// What goes before a command to run it among the installed packages.
    run: &'static str,
}

const fn package_manager(
    path: &'static str,
    regenerate: &'static str,
    install: &'static str,
    run: &'static str,
) -> PackageManager {
    PackageManager {
        lockfile: Lockfile { path, regenerate },
        install,
        run,
    }
}

const NODE: [PackageManager; 5] = [
    package_manager(
        "pnpm-lock.yaml",
        "pnpm install --lockfile-only",
        "pnpm install --frozen-lockfile",
        "pnpm ",
    ),
    package_manager(
        "bun.lock",
        "bun install --lockfile-only",
        "bun install --frozen-lockfile",
        "bun run ",
    ),
    package_manager(
        "bun.lockb",
        "bun install",
        "bun install --frozen-lockfile",
        "bun run ",
    ),
    package_manager(
        "yarn.lock",
        "yarn install",
        "yarn install --frozen-lockfile",
        "yarn ",
    ),
    package_manager(
        "package-lock.json",
        "npm install --package-lock-only",
        "npm ci",
        "npm ",
    ),
];
const YARN_2: [PackageManager; 1] = [package_manager(
    "yarn.lock",
    "yarn install --mode update-lockfile",
    "yarn install --immutable",
    "yarn ",
)];
const PYTHON: [PackageManager; 4] = [
    package_manager("uv.lock", "uv lock", "uv sync --frozen", "uv run "),
    package_manager(
        "poetry.lock",
        "poetry lock",
        "poetry install",
        "poetry run ",
    ),
    package_manager(
        "pdm.lock",
        "pdm lock --update-reuse",
        "pdm sync",
        "pdm run ",
    ),
    package_manager(
        "Pipfile.lock",
        "pipenv lock",
        "pipenv sync --dev",
        "pipenv run ",
    ),
];
const OTHERS: [PackageManager; 7] = [
    package_manager("Cargo.lock", "cargo update --workspace", "", ""),
    package_manager("go.sum", "go mod tidy", "", ""),
    package_manager("deno.lock", "deno install", "", ""),
    package_manager("Gemfile.lock", "bundle lock", "bundle install", ""),
    package_manager(
        "composer.lock",
        "composer update --no-install --minimal-changes",
        "composer install",
        "",
    ),
    package_manager("mix.lock", "mix deps.get", "mix deps.get", ""),
    package_manager("pubspec.lock", "dart pub get", "", ""),
];

/// Whether `command` is one that `fanout init` writes for a lockfile.
pub fn is_usual_regenerate(command: &str) -> bool {
    [&NODE[..], &YARN_2, &PYTHON, &OTHERS]
        .into_iter()
        .flatten()
        .any(|package_manager| package_manager.lockfile.regenerate == command)
}

/// Test commands by the files that must all be there. Of one group, the first that fits is taken.
const TESTS: [&[(&[&str], &str)]; 9] = [
    &[(&["go.mod"], "go test ./...")],
    &[
        (&["deno.json"], "deno test"),
        (&["deno.jsonc"], "deno test"),
    ],
    &[
        (&["Gemfile", "spec"], "bundle exec rspec"),
        (&["Gemfile", "bin/rails"], "bin/rails test"),
        (&["Gemfile", "Rakefile"], "bundle exec rake test"),
    ],
    &[
        (&["phpunit.xml"], "vendor/bin/phpunit"),
        (&["phpunit.xml.dist"], "vendor/bin/phpunit"),
    ],
    &[(&["mix.exs"], "mix test")],
    &[
        (&["gradlew"], "./gradlew test"),
        (&["build.gradle"], "gradle test"),
        (&["build.gradle.kts"], "gradle test"),
        (&["mvnw"], "./mvnw -B test"),
        (&["pom.xml"], "mvn -B test"),
    ],
    &[(&["Package.swift"], "swift test")],
    &[(&["build.zig"], "zig build test")],
    &[
        (&["pubspec.yaml", ".metadata"], "flutter test"),
        (&["pubspec.yaml"], "dart test"),
    ],
];

/// Builds outside the tree, so that the build never becomes part of a slice.
const CMAKE: &str = "cmake -B \"$TMPDIR/build\" && cmake --build \"$TMPDIR/build\" && ctest --test-dir \"$TMPDIR/build\"";

impl Project {
    pub fn detect(root: &Path, env: &Env) -> Self {
        let (mut project, root) = (Self::default(), Root(root));
        if root.has("Cargo.toml") {
            let workspace = root.text("Cargo.toml").contains("[workspace");
            project.verify.push(
                if workspace {
                    "cargo test --workspace"
                } else {
                    "cargo test"
                }
                .into(),
            );
        }
        project.add_node(&root);
        project.add_python(&root, env);
        for package_manager in OTHERS
            .iter()
            .filter(|package_manager| root.has(package_manager.lockfile.path))
        {
            project.add(package_manager);
        }
        let fits = |group: &&[(&[&str], &str)]| {
            group
                .iter()
                .find(|(files, _)| files.iter().all(|file| root.has(file)))
                .map(|(_, test)| test.to_string())
        };
        project.verify.extend(TESTS.iter().filter_map(fits));
        if root.any(".", |name| {
            [".sln", ".slnx", ".csproj", ".fsproj"]
                .iter()
                .any(|end| name.ends_with(end))
        }) {
            project.verify.push("dotnet test".into());
        }
        if project.verify.is_empty() {
            project.verify.extend(root.recipe());
        }
        project
    }

    fn add(&mut self, package_manager: &PackageManager) {
        self.lockfiles.push(package_manager.lockfile);
        self.setup
            .extend(Some(package_manager.install.to_owned()).filter(|install| !install.is_empty()));
    }

    /// Takes the first of `lockers` that the project uses, and gives its way to run a command.
    fn add_first(&mut self, root: &Root, lockers: &[PackageManager]) -> Option<&'static str> {
        let package_manager = lockers
            .iter()
            .find(|package_manager| root.has(package_manager.lockfile.path))?;
        self.add(package_manager);
        Some(package_manager.run)
    }

    fn add_node(&mut self, root: &Root) {
        let Ok(manifest) = serde_json::from_str::<serde_json::Value>(&root.text("package.json"))
        else {
            return;
        };
        let run = self.add_first(
            root,
            if root.has(".yarnrc.yml") {
                &YARN_2
            } else {
                &NODE
            },
        );
        if run.is_none()
            && ["dependencies", "devDependencies"]
                .iter()
                .any(|key| manifest.get(key).is_some())
        {
            self.setup.push("npm install --no-package-lock".into());
        }
        // `npm init` writes a test script that only fails.
        if manifest["scripts"]["test"]
            .as_str()
            .is_some_and(|script| !script.contains("no test specified"))
        {
            self.verify.push(format!("{}test", run.unwrap_or("npm ")));
        }
    }

    fn add_python(&mut self, root: &Root, env: &Env) {
        let settings = [
            "pyproject.toml",
            "setup.py",
            "setup.cfg",
            "tox.ini",
            "Pipfile",
            "requirements.txt",
        ];
        let is_test = |name: &str| {
            name.ends_with("_test.py") || name.starts_with("test") && name.ends_with(".py")
        };
        let folder = [".", "tests", "test"]
            .into_iter()
            .find(|folder| root.any(folder, is_test));
        let run = self.add_first(root, &PYTHON);
        let names_pytest = settings
            .iter()
            .chain(&["requirements-dev.txt"])
            .any(|file| root.text(file).contains("pytest"))
            || ["pytest.ini", "conftest.py", "tests/conftest.py"]
                .iter()
                .any(|file| root.has(file));
        let python = if run.is_some() || env.which("python3").is_none() {
            "python"
        } else {
            "python3"
        };
        let module = match folder {
            _ if names_pytest => "pytest".to_owned(),
            None => return,
            // unittest passes over tests that are plain functions.
            Some(folder)
                if !root.any(folder, |name| {
                    is_test(name) && root.text(&format!("{folder}/{name}")).contains("unittest")
                }) =>
            {
                "pytest".to_owned()
            }
            Some(folder) if folder == "." || root.has(&format!("{folder}/__init__.py")) => {
                "unittest".to_owned()
            }
            Some(folder) => format!("unittest discover -s {folder}"),
        };
        self.verify
            .push(format!("{}{python} -m {module}", run.unwrap_or_default()));
    }
}

struct Root<'a>(&'a Path);

impl Root<'_> {
    fn has(&self, path: &str) -> bool {
        self.0.join(path).exists()
    }

    fn any(&self, folder: &str, fits: impl Fn(&str) -> bool) -> bool {
        let entries = std::fs::read_dir(self.0.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .into_iter()
            .any(|entry| entry.file_name().to_str().is_some_and(&fits))
    }

    /// Empty where the file is missing, too large or no text.
    fn text(&self, path: &str) -> String {
        super::read_text(&self.0.join(path), path, "a manifest").unwrap_or_default()
    }

    /// The test recipe of a build tool that serves any language.
    fn recipe(&self) -> Option<String> {
        let defines = |file: &str, name: &str| {
            let is_rule = |rest: &str| {
                rest.starts_with([':', ' ']) && rest.contains(':') && !rest.contains(":=")
            };
            self.text(file)
                .lines()
                .any(|line| line.strip_prefix(name).is_some_and(is_rule))
        };
        let tools = [
            ("justfile", "just"),
            ("Justfile", "just"),
            ("Makefile", "make"),
            ("GNUmakefile", "make"),
        ];
        let recipe = ["test", "check"].into_iter().find_map(|name| {
            tools
                .iter()
                .find(|(file, _)| defines(file, name))
                .map(|(_, tool)| format!("{tool} {name}"))
        });
        let cmake = self.text("CMakeLists.txt");
        recipe.or_else(|| {
            (cmake.contains("enable_testing") || cmake.contains("CTest")).then(|| CMAKE.into())
        })
    }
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
        Project::detect(root.path(), &Env::default())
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
                path: "pnpm-lock.yaml",
                regenerate: "pnpm install --lockfile-only"
            }]
        );
    }
}
