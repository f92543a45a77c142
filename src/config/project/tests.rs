use std::os::unix::fs::PermissionsExt;

use super::*;

type Files<'a> = &'a [(&'a str, &'a str)];

const JEST: &str = r#"{"scripts": {"test": "jest"}}"#;
const PROGRAMS: &str = "cargo go npm pnpm yarn bun uv poetry python3 mvn gradle dotnet cmake make";

/// `more` has further programs on PATH, and variables as `NAME=value`.
fn detect_with(more: &str, files: Files) -> Project {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(root.path().join(path), text).unwrap();
    }
    let bin = tempfile::tempdir().unwrap();
    let mut env = Env::default().with("PATH", bin.path());
    for word in PROGRAMS.split(' ').chain(more.split_whitespace()) {
        if let Some((name, value)) = word.split_once('=') {
            env = env.with(name, value);
            continue;
        }
        let program = bin.path().join(word);
        std::fs::write(&program, "").unwrap();
        std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let paths: Vec<_> = files.iter().map(|(path, _)| path.to_string()).collect();
    Project::detect(root.path(), &paths, &env, &Recipes::default())
}

fn detect(files: Files) -> Project {
    detect_with("", files)
}

/// Its set-up commands, its checks, then each project that is left out, a line each.
fn summary(project: &Project) -> String {
    let mut lines = Vec::new();
    lines.extend(project.setup.iter().map(|it| format!("setup: {it}")));
    lines.extend(project.verify.iter().cloned());
    for member in &project.members {
        let why = member.left_out.iter();
        lines.extend(why.map(|why| format!("not {}/: {why}", member.folder)));
    }
    lines.join("\n")
}

/// Shows every case that is wrong.
#[track_caller]
fn assert_each(cases: &[(Files, &[&str])]) {
    let mut wrong = String::new();
    for (files, expected) in cases {
        let (found, expected) = (summary(&detect(files)), expected.join("\n"));
        if found != expected {
            wrong += &format!("\n{files:?}\n--- found\n{found}\n--- expected\n{expected}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn each_ecosystem_gives_its_test_command() {
    assert_each(&[
        (
            &[
                ("Cargo.toml", "[workspace]"),
                ("Cargo.lock", ""),
                ("Makefile", "test:"),
            ],
            &[
                "cargo test --workspace",
                "not /: the rust recipe checks that folder",
            ],
        ),
        (
            &[("Cargo.toml", "")],
            &["setup: cargo generate-lockfile", "cargo test"],
        ),
        (
            &[("go.mod", ""), ("package.json", JEST)],
            &["npm test", "go test ./..."],
        ),
        (&[("pom.xml", ""), ("mvnw", "")], &["./mvnw -B test"]),
        (
            &[("build.gradle.kts", ""), ("gradlew", "")],
            &["./gradlew test"],
        ),
        (&[("Makefile", "test := 1\ncheck: all\n")], &["make check"]),
        (&[("makefile", "all tests: a\r\n")], &["make tests"]),
        (&[("Makefile", "all:"), ("main.c", "")], &["make"]),
        (&[("Makefile", "deploy:"), ("README.md", "")], &[]),
        (&[("justfile", "test *args:\n")], &["just test"]),
        (
            &[
                ("composer.json", r#"{"scripts": {"test": ["phpunit"]}}"#),
                ("composer.lock", ""),
            ],
            &["setup: composer install", "composer test"],
        ),
        (
            &[("composer.json", "{}"), ("phpunit.dist.xml", "")],
            &["setup: composer update", "vendor/bin/phpunit"],
        ),
        (
            &[("Gemfile", "gem 'rspec'"), ("spec/a_spec.rb", "")],
            &["setup: bundle check || bundle install", "bundle exec rspec"],
        ),
        (
            &[
                (
                    "CMakeLists.txt",
                    "project(a)\noption(A_BUILD_TESTS \"Tests\" OFF)\nenable_testing()",
                ),
                ("tests/CMakeLists.txt", "add_test(a a)"),
            ],
            &[
                r#"cmake -B "$TMPDIR/build" -DA_BUILD_TESTS=ON && cmake --build "$TMPDIR/build" -j 4 && ctest --test-dir "$TMPDIR/build" --output-on-failure --no-tests=error"#,
            ],
        ),
        (
            &[("CMakeLists.txt", "project(a)"), ("Makefile", "test:")],
            &["make test", "not /: the make recipe checks that folder"],
        ),
    ]);
}

#[test]
fn a_lockfile_names_the_package_manager_unless_the_manifest_does() {
    let project = detect(&[
        ("package.json", "\u{feff}{\"scripts\": {\"test\": \"v\"}}"),
        ("pnpm-lock.yaml", ""),
    ]);
    assert_eq!(
        summary(&project),
        "setup: pnpm install --frozen-lockfile\npnpm test"
    );
    assert_eq!(
        project.lockfiles,
        [Lockfile {
            path: "pnpm-lock.yaml".into(),
            regenerate: "pnpm install --lockfile-only".into()
        }]
    );

    let named =
        |manager: &str| JEST.replacen('{', &format!(r#"{{"packageManager": "{manager}","#), 1);
    assert_each(&[
        (
            &[
                ("package.json", &named("npm@10.0.0")),
                ("yarn.lock", ""),
                ("package-lock.json", ""),
            ],
            &["setup: npm ci", "npm test"],
        ),
        (
            &[("package.json", &named("yarn@4.1.0")), ("yarn.lock", "")],
            &["setup: yarn install --immutable", "yarn test"],
        ),
        (
            &[("package.json", JEST), ("yarn.lock", "# yarn lockfile v1")],
            &["setup: yarn install --frozen-lockfile", "yarn test"],
        ),
        (
            &[("package.json", &named("pnpm@9.0.0"))],
            &["setup: pnpm install --no-lockfile", "pnpm test"],
        ),
        (
            &[("package.json", "{}"), ("bun.lock", ""), ("a.test.ts", "")],
            &["setup: bun install --frozen-lockfile", "bun test"],
        ),
    ]);
}

#[test]
fn a_test_script_becomes_a_check_that_ends() {
    let cases: [(&str, &[&str]); 10] = [
        (
            r#""test": "jest --watchAll""#,
            &["npm test -- --watch=false --watchAll=false"],
        ),
        (r#""test": "jest --watchAll=false""#, &["npm test"]),
        (
            r#""test": "jest --watch", "test:ci": "jest""#,
            &["npm run test:ci"],
        ),
        (r#""test": "vitest watch""#, &["npm test -- --run"]),
        (r#""test": "vitest run""#, &["npm test"]),
        (r#""test": "react-scripts test""#, &["CI=true npm test"]),
        (
            r#""test": "nodemon --exec mocha""#,
            &["not /: its test script watches for changes and never ends; add a `test:ci` script"],
        ),
        (
            r#""build": "vite build", "typecheck": "tsc""#,
            &["npm run typecheck"],
        ),
        (
            r#""build": "tsc", "test": "node dist/test.js""#,
            &["npm run build", "npm test"],
        ),
        (
            r#""test": "echo no test specified && exit 1""#,
            &["not /: no tests of its own were found"],
        ),
    ];
    let manifests = cases.map(|(scripts, _)| format!(r#"{{"scripts": {{{scripts}}}}}"#));
    let files: Vec<_> = manifests
        .iter()
        .map(|it| [("package.json", it.as_str())])
        .collect();
    let expected = files
        .iter()
        .zip(cases)
        .map(|(files, (_, lines))| (&files[..], lines));
    assert_each(&expected.collect::<Vec<_>>());
}

#[test]
fn a_python_project_gets_its_test_dependencies_and_a_runner_that_finds_its_tests() {
    const VENV: &str = "setup: python3 -m venv --clear .venv";
    const PYTEST: &str = ". .venv/bin/activate && python -m pytest";
    let ignored = (".gitignore", ".venv/\n");
    let test = ("tests/test_a.py", "def test_a(): pass");
    assert_each(&[
        (
            &[
                ("pyproject.toml", "[dependency-groups]\ntest = [\"pytest\"]"),
                ("uv.lock", ""),
            ],
            &[
                "setup: uv sync --frozen --group test",
                "uv run --group test python -m pytest",
            ],
        ),
        (
            &[("pyproject.toml", "[project]"), ("uv.lock", ""), test],
            &[
                "setup: uv sync --frozen",
                "uv run --with pytest python -m pytest",
            ],
        ),
        (
            &[
                (
                    "pyproject.toml",
                    "[tool.poetry.group.test]\noptional = true",
                ),
                ("poetry.lock", ""),
                test,
            ],
            &[
                "setup: poetry install --with test",
                "poetry run python -m pytest",
            ],
        ),
        (
            &[
                ("requirements.txt", "six"),
                ("requirements-dev.txt", "pytest"),
                ("requirements-docs.txt", "sphinx"),
                test,
            ],
            &[
                "setup: python3 -m venv --clear .venv && echo '*' > .venv/.gitignore",
                "setup: .venv/bin/python -m pip install -q -r requirements-dev.txt -r requirements.txt pytest",
                PYTEST,
            ],
        ),
        (
            &[
                (
                    "pyproject.toml",
                    "[project.optional-dependencies]\ndev = []\ntests = []",
                ),
                ignored,
                test,
            ],
            &[
                VENV,
                "setup: .venv/bin/python -m pip install -q -e '.[tests]' pytest",
                PYTEST,
            ],
        ),
        (
            &[
                (
                    "pyproject.toml",
                    "[build-system]\nrequires = []\n[dependency-groups]\ndev = []",
                ),
                ignored,
                test,
            ],
            &[
                VENV,
                "setup: .venv/bin/python -m pip install -q 'pip>=25.1'",
                "setup: .venv/bin/python -m pip install -q -e . --group dev pytest",
                PYTEST,
            ],
        ),
        (
            &[
                ("setup.py", "import setuptools\nsetup()"),
                (
                    "tox.ini",
                    "[testenv]\ndeps =\n  pytest\n  mock>=2\n  old: six\ncommands = x",
                ),
                ("tests/requirements.txt", "six"),
                ignored,
                test,
            ],
            &[
                VENV,
                "setup: .venv/bin/python -m pip install -q -e . -r tests/requirements.txt pytest 'mock>=2' pytest",
                PYTEST,
            ],
        ),
        (
            &[("tests/test_a.py", "import unittest")],
            &["python3 -m unittest discover -s tests"],
        ),
        (
            &[
                ("tests/test_a.py", "import unittest"),
                ("tests/__init__.py", ""),
            ],
            &["python3 -m unittest"],
        ),
        (
            &[("a_test.py", "import unittest")],
            &["python3 -m unittest discover -p '*test*.py'"],
        ),
        (
            &[("test_a.py", "from unittest import mock\ndef test_a(): pass")],
            &["python3 -m pytest"],
        ),
        (
            &[
                ("manage.py", ""),
                ("polls/tests.py", "from django.test import TestCase"),
            ],
            &["python3 manage.py test"],
        ),
    ]);
}

#[test]
fn every_member_of_a_workspace_is_covered_or_named() {
    assert_each(&[
        (
            &[
                (
                    "Cargo.toml",
                    "[workspace]\nmembers = ['crates/*', 'examples/a']\nexclude = ['tool']",
                ),
                ("Cargo.lock", ""),
                ("crates/a/Cargo.toml", ""),
                ("examples/a/Cargo.toml", ""),
                ("tests/fixtures/b/Cargo.toml", ""),
                ("tool/Cargo.toml", ""),
                ("tool/Cargo.lock", ""),
            ],
            &[
                "cargo test --workspace",
                "cd tool && cargo test",
                "not tests/fixtures/b/: part of the tests of the project above it",
            ],
        ),
        (
            &[
                ("package.json", "{}"),
                ("pnpm-lock.yaml", ""),
                (
                    "pnpm-workspace.yaml",
                    "packages:\r\n  # all\r\n  - '{apps,libs}/*'\r\n  - \"!libs/old\"\r\nother:\r\n  - side\r\n",
                ),
                ("apps/a/package.json", JEST),
                ("libs/b/package.json", r#"{"name": "b"}"#),
                ("libs/old/package.json", JEST),
                ("side/package.json", JEST),
            ],
            &[
                "setup: pnpm install --frozen-lockfile",
                "CI=true pnpm -r test",
                "cd libs/old && npm test",
                "cd side && npm test",
                "not libs/b/: no tests of its own were found",
            ],
        ),
        (
            &[
                (
                    "package.json",
                    r#"{"workspaces": {"packages": ["p/*"]}, "scripts": {"test": "eslint"}}"#,
                ),
                ("yarn.lock", ""),
                ("p/a b/package.json", JEST),
            ],
            &[
                "setup: yarn install --frozen-lockfile",
                "yarn test",
                "cd 'p/a b' && yarn test",
            ],
        ),
        (
            &[
                (
                    "package.json",
                    r#"{"workspaces": ["p/**"], "scripts": {"test": "turbo run test"}}"#,
                ),
                ("package-lock.json", ""),
                ("p/deep/a/package.json", JEST),
            ],
            &["setup: npm ci", "npm test"],
        ),
        (
            &[
                ("package.json", r#"{"workspaces": ["lib", "app"]}"#),
                ("package-lock.json", ""),
                (
                    "lib/package.json",
                    r#"{"main": "dist/a.js", "scripts": {"build": "tsc", "test": "jest"}}"#,
                ),
                ("app/package.json", JEST),
            ],
            &[
                "setup: npm ci",
                "npm run build --workspaces --if-present",
                "CI=true npm test --workspaces --if-present",
            ],
        ),
        (
            &[
                ("package.json", JEST),
                (
                    "pyproject.toml",
                    "[tool.uv.workspace]\nmembers = ['backend']\n[tool.pytest]",
                ),
                ("uv.lock", "name = \"pytest\""),
                ("backend/pyproject.toml", ""),
                ("backend/tests/test_a.py", "def test_a(): pass"),
            ],
            &[
                "setup: uv sync --frozen --all-packages",
                "npm test",
                "cd backend && uv run python -m pytest",
            ],
        ),
        (
            &[
                (
                    "go.work",
                    "go 1.22\nuse (\n\t./server // ./old\n)\nuse ./cli\n",
                ),
                ("server/go.mod", ""),
                ("cli/go.mod", ""),
                ("old/go.mod", ""),
            ],
            &[
                "cd cli && go test ./...",
                "cd server && go test ./...",
                "cd old && GOWORK=off go test ./...",
            ],
        ),
        (
            &[
                ("pom.xml", "<module>a</module><!-- <module>off</module> -->"),
                ("a/pom.xml", "<module>../b/pom.xml</module>"),
                ("b/pom.xml", ""),
                ("off/pom.xml", ""),
                ("mvnw", ""),
            ],
            &["./mvnw -B test", "cd off && ../mvnw -B test"],
        ),
        (
            &[
                ("settings.gradle", "include 'a'"),
                ("a/build.gradle", ""),
                ("own/settings.gradle", ""),
            ],
            &["gradle test", "cd own && gradle test"],
        ),
        (
            &[
                ("A.sln", r#"Project("{X}") = "A", "src\A\A.csproj", "{Y}""#),
                ("src/A/A.csproj", ""),
                ("tests/B/B.csproj", "xunit"),
            ],
            &[
                "dotnet build ./A.sln && dotnet test ./A.sln --no-build",
                "cd tests/B && dotnet test",
            ],
        ),
        (
            &[
                ("Makefile", "test:\n\t$(MAKE) -C a test"),
                ("a/Makefile", "test:"),
                ("b/Makefile", "check:"),
                ("docs/Makefile", "html:"),
            ],
            &["make test", "cd b && make check"],
        ),
    ]);
}

#[test]
fn independent_projects_get_their_own_commands_and_lockfiles() {
    let project = detect(&[
        ("web/package.json", JEST),
        ("web/package-lock.json", ""),
        ("web/examples/a/package.json", JEST),
        ("web/esm/package.json", r#"{"type": "module"}"#),
        ("vendor/b/go.mod", ""),
        ("mac/Package.swift", ""),
    ]);
    let expected = [
        "setup: cd web && npm ci",
        "cd web && npm test",
        "not web/examples/a/: an example or a template",
        "not vendor/b/: vendored code",
        "not mac/: `swift` is not on PATH",
    ];
    assert_eq!(summary(&project), expected.join("\n"));
    assert_eq!(
        project.lockfiles,
        [Lockfile {
            path: "web/package-lock.json".into(),
            regenerate: "cd web && npm install --package-lock-only".into()
        }]
    );
}

#[test]
fn commands_go_through_the_version_managers_that_are_installed() {
    let check = |more: &str, file: (&str, &str)| {
        let project = detect_with(more, &[("package.json", JEST), file]);
        format!("{} by {}", project.verify[0], project.wrappers.join(" "))
    };
    let cases = [
        ("", ("mise.toml", ""), "npm test by "),
        ("mise", ("mise.toml", ""), "mise exec -- npm test by mise"),
        ("mise asdf", (".tool-versions", ""), "npm test by asdf"),
        ("fnm", (".nvmrc", ""), "fnm exec -- npm test by fnm"),
        ("pixi", ("pixi.toml", ""), "pixi run npm test by pixi"),
        (
            "devbox",
            ("devbox.json", ""),
            "devbox run -- npm test by devbox",
        ),
        (
            "nix",
            ("flake.nix", "devShells"),
            "nix develop --command npm test by nix",
        ),
        (
            "nix-shell",
            ("shell.nix", ""),
            "nix-shell --run 'npm test' by nix",
        ),
        (
            "NVM_DIR=/nvm",
            (".nvmrc", ""),
            r#"bash -c '. "$NVM_DIR/nvm.sh" && nvm use; exec "$@"' nvm npm test by nvm"#,
        ),
    ];
    for (more, file, expected) in cases {
        assert_eq!(check(more, file), expected);
    }

    let berry = r#"{"packageManager": "yarn@4.1.0", "scripts": {"test": "vitest"}}"#;
    let project = detect_with(
        "direnv nix corepack",
        &[
            (".envrc", "use flake"),
            ("flake.nix", "devShells"),
            ("web/package.json", berry),
        ],
    );
    assert_eq!(
        project.verify,
        ["direnv exec . sh -c 'cd web && CI=true corepack yarn test'"]
    );
}

#[test]
fn every_expression_in_the_embedded_recipes_compiles() {
    fn compile(value: &toml::Value, is_expression: bool, tree: &Tree) {
        match value {
            toml::Value::String(text) if is_expression => {
                assert!(tree.regex(text).is_some(), "{text}");
            }
            toml::Value::Array(items) => {
                for item in items {
                    compile(item, is_expression, tree);
                }
            }
            toml::Value::Table(table) => {
                for (key, item) in table {
                    compile(
                        item,
                        ["matches", "files", "folder"].contains(&key.as_str()),
                        tree,
                    );
                }
            }
            _ => {}
        }
    }
    let env = Env::default();
    let tree = Tree::new(Path::new(""), &[], &env);
    for recipe in Recipes::default().iter() {
        let source = crate::recipes::embedded_source(&recipe.name).unwrap();
        let mut table: toml::Table = toml::from_str(source).unwrap();
        // These have a key `files` too, which holds names and paths.
        table.remove("isolate");
        table.remove("files");
        compile(&table.into(), false, &tree);
    }
}
