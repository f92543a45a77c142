//! The commands that `init` writes work in a fresh worktree.

use serde_json::json;

use crate::support::project::{Project, adds};

#[test]
fn only_files_that_a_worktree_would_have_are_relied_on() {
    let project = Project::new();
    let manifest = r#"{"scripts": {"test": "jest"}, "devDependencies": {"jest": "*"}}"#;
    project.write("package.json", manifest);
    project
        .fanout(&["init"])
        .ok()
        .says("npm test")
        .says("not committed");

    project.commit(&[("package.json", manifest)]);
    project.write("package-lock.json", "{}");
    let init = project.fanout(&["init", "--force", "--json"]).ok();
    assert_eq!(
        init.json()["setup"],
        json!(["npm install --no-package-lock"])
    );
    assert!(!init.text().contains("not committed"), "{init}");
}

#[test]
fn tests_that_import_build_output_get_a_build_first() {
    let build = "mkdir -p dist && cp index.js dist/";
    let manifest = json!({"scripts": {"build": build, "test": "node test/a.js"}});
    let project = Project::with(&[
        ("package.json", &manifest.to_string()),
        (".gitignore", "dist/\n"),
        ("index.js", "exports.answer = 42;\n"),
        (
            "test/a.js",
            "require('assert').equal(require('../dist').answer, 42);\n",
        ),
    ]);
    project.init_and_commit();
    project.assert_checks_judge("index.js");
}

#[test]
#[ignore = "needs python3-venv"]
fn slow_a_pip_project_gets_an_environment_of_its_own_with_its_requirements() {
    let mut project = Project::with(&[
        ("requirements-dev.txt", "./helper-1-py3-none-any.whl\n"),
        (".gitignore", "__pycache__/\n"),
        ("app.py", "ANSWER = 42\n"),
        (
            "test_app.py",
            "import unittest, app, helper\nclass App(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(app.ANSWER, helper.RIGHT)\n",
        ),
    ]);
    let wheel = [
        ("helper.py", "RIGHT = 42\n"),
        (
            "helper-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: helper\nVersion: 1\n",
        ),
        (
            "helper-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("helper-1.dist-info/RECORD", ""),
    ];
    for (path, text) in wheel {
        project.write(project.root.join("wheel").join(path), text);
    }
    project
        .sh("python3 -m zipfile -c helper-1-py3-none-any.whl ../wheel/* && git add . && git commit -qm Wheel")
        .ok();
    for name in ["PIP_NO_INDEX", "PIP_DISABLE_PIP_VERSION_CHECK"] {
        project.env.insert(name.into(), "1".into());
    }

    project.init_and_commit();
    project.assert_checks_judge("app.py");
    assert_eq!(project.git(&["status", "--short", "--ignored"]), "");
}

#[test]
#[ignore = "needs cmake"]
fn cmake_tests_behind_an_option_are_run() {
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(a C)\noption(A_BUILD_TESTS \"Build tests\" OFF)\n\
                 if(A_BUILD_TESTS)\n  enable_testing()\n  add_executable(t t.c)\n  add_test(t t)\nendif()\n";
    let project = Project::with(&[
        ("CMakeLists.txt", lists),
        ("a.h", "#define ANSWER 42\n"),
        (
            "t.c",
            "#include \"a.h\"\nint main(void) { return ANSWER != 42; }\n",
        ),
    ])
    .with_tools(&["cmake", "ctest"]);
    project.init_and_commit();
    project.assert_checks_judge("a.h");
}

/// Its check reads the file that `$ANSWER` names.
fn with_loader(file: &str, text: &str) -> Project {
    Project::with(&[
        (file, text),
        ("Makefile", "test:\n\tgrep 42 \"$${ANSWER:?}\"\n"),
        ("answer", "42\n"),
    ])
}

#[test]
#[ignore = "needs mise"]
fn commands_get_what_the_worktrees_mise_toml_sets() {
    let mut project = with_loader("mise.toml", "[env]\nANSWER = '{{config_root}}/answer'\n")
        .with_tools(&["mise"]);
    project.env.insert("MISE_OFFLINE".into(), "1".into());
    project.sh("mise trust").ok();
    assert!(project.init_and_commit().contains("chosen by mise"));
    project.assert_checks_judge("answer");
}

#[test]
#[ignore = "needs direnv"]
fn commands_get_what_the_worktrees_envrc_sets() {
    let mut project = with_loader(".envrc", "export ANSWER=$PWD/answer\n").with_tools(&["direnv"]);
    project.sh("direnv allow").ok();
    let in_checkout = project.path.join("answer").display().to_string();
    project.env.insert("ANSWER".into(), in_checkout);
    assert!(project.init_and_commit().contains("chosen by direnv"));
    project.assert_checks_judge("answer");
}

#[test]
fn a_setup_that_cannot_reach_its_registry_says_so() {
    let cases = [
        (
            "npm",
            "getaddrinfo ENOTFOUND registry.npmjs.org",
            "The registry registry.npmjs.org could not",
        ),
        (
            "pipenv",
            "Failed to establish a new connection",
            "A package registry (pypi.org, ",
        ),
        (
            "npm",
            "404 Not Found - GET https://registry.npmjs.org/left",
            "",
        ),
        ("psql", "connection refused", ""),
    ];
    for (program, output, expected) in cases {
        let config = format!("verify = 'true'\nsetup = '{program} install'\n");
        let project = Project::with(&[("fanout.toml", &config)]);
        let stand_in = project.root.join("bin").join(program);
        project.script(stand_in, &format!("echo '{output}'; exit 1"));
        let reason = project.run(&adds("a")).reason("a");
        assert!(
            reason.contains(output) && reason.contains(expected),
            "{reason}"
        );
        assert_eq!(
            reason.contains("be reached"),
            !expected.is_empty(),
            "{reason}"
        );
    }
}

/// As `bun test` does.
#[test]
#[ignore = "waits 20 s for a time limit"]
fn slow_doctor_does_not_wait_for_a_runner_that_hangs_on_a_syntax_error() {
    let manifest = r#"{"scripts": {"test": "node index.js || sleep 1000"}}"#;
    let project = Project::with(&[("package.json", manifest), ("index.js", "42;\n")]);
    project.init_and_commit();
    let doctor = project.fanout(&["doctor", "--checks", "--yes"]).ok();
    doctor.says("`npm test` fails with the sources");
}
