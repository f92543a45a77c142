//! `doctor --checks` breaks each member's sources, and expects a red check.

use serde_json::Value;

use crate::support::project::{Project, Ran, adds, latch};

const PYTHON_TEST: &str = "import unittest\nimport calc\n\nclass T(unittest.TestCase):\n    \
                           def test_one(self):\n        self.assertEqual(calc.one(), 1)\n";
const CALC: &str = "def one():\n    return 1\n";
const NODE_TEST: &str = "require('assert').equal(require('../src/one.js'), 1);\n";

fn verify(project: &Project, checks: &[&str]) {
    let config = format!("verify = {}\n", Value::from(checks));
    project.commit(&[("fanout.toml", &config)]);
}

fn doctor(project: &Project) -> Ran {
    project.fanout(&["doctor", "--checks", "--yes", "--json"])
}

/// The text and next step of each finding on broken sources that has this status.
fn found(ran: &Ran, status: &str) -> Vec<String> {
    let json = ran.json();
    let findings = json["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["name"] == "can fail" && finding["status"] == status)
        .map(|finding| format!("{} {}", finding["text"], finding["mend"]))
        .collect()
}

#[track_caller]
fn assert_sound(project: &Project) -> Ran {
    let ran = doctor(project).ok();
    assert!(found(&ran, "warning").is_empty(), "{ran}");
    ran.says("fails with the sources")
}

#[track_caller]
fn assert_one_problem(project: &Project, words: &[&str]) {
    let ran = doctor(project).exits(1);
    let problems = found(&ran, "problem");
    assert!(problems.len() == 1 && ran.json()["ok"] == false, "{ran}");
    assert!(words.iter().all(|word| problems[0].contains(word)), "{ran}");
}

#[test]
fn tests_that_import_the_checkout_are_a_problem_whatever_else_they_load() {
    let project = Project::with(&[
        ("pyproject.toml", "[project]\nname = 'calc'\n"),
        ("setup.py", "print('built')\n"),
        ("src/calc.py", CALC),
        ("helper.py", "import sys\n"),
        ("conftest.py", "import sys\n"),
        ("tests/test_calc.py", PYTHON_TEST),
        (
            "run.py",
            "import conftest, helper, setup, unittest\nunittest.main(None, argv=['', 'discover', 'tests'])\n",
        ),
    ]);
    verify(&project, &["PYTHONPATH=src python3 -B run.py"]);
    assert_sound(&project);

    let link = project.root.join("installed");
    std::os::unix::fs::symlink(project.path.join("src"), &link).unwrap();
    verify(
        &project,
        &[&format!("PYTHONPATH={} python3 -B run.py", link.display())],
    );
    assert_one_problem(
        &project,
        &["src/calc.py", "another copy", "editable install"],
    );
    project
        .fanout(&["doctor", "--checks", "--yes"])
        .exits(1)
        .says("problem")
        .says("stay green");
}

#[test]
fn a_shell_library_is_broken_and_the_script_that_names_the_checkout_is_named() {
    let project = Project::with(&[("greet.sh", "greet() { echo hi; }\n")]);
    let test = |folder: &str| format!(". {folder}/greet.sh\ngreet\necho passed\n");
    project.commit(&[("check.sh", &test("."))]);
    verify(&project, &["bash check.sh"]);
    assert_sound(&project);

    project.commit(&[("check.sh", &test(project.path.to_str().unwrap()))]);
    assert_one_problem(&project, &["greet.sh", "absolute path is in check.sh"]);
}

#[test]
fn a_binary_from_a_shared_build_folder_is_a_problem() {
    let project = Project::with(&[("main.c", "int main(void) { return 0; }\n")]);
    let rules = "test: $(OUT)/app\n\t$(OUT)/app\n$(OUT)/app:\n\tcc -o $@ main.c\n";
    project.commit(&[("Makefile", rules)]);
    verify(&project, &["make test OUT=$TMPDIR"]);
    assert_sound(&project);
    verify(&project, &["make test OUT=$NOTES"]);
    assert_one_problem(&project, &["main.c"]);
}

#[test]
fn a_language_that_no_recipe_knows_is_broken_too() {
    let project = Project::with(&[
        ("sum.awk", "{ n += $1 } END { print n }\n"),
        ("numbers.txt", "1\n2\n"),
        ("README.md", "# Sum\n"),
    ]);
    let check = |folder: &str| format!("awk -f {folder}/sum.awk numbers.txt | grep -qx 3");
    verify(&project, &[&check(".")]);
    assert_sound(&project);
    verify(&project, &[&check(project.path.to_str().unwrap())]);
    assert_one_problem(&project, &["sum.awk", "absolute path"]);
}

#[test]
fn each_member_needs_some_check_and_examples_and_fixtures_are_no_members() {
    let manifest = r#"{"scripts": {"test": "node test/one.js"}}"#;
    let project = Project::with(&[
        ("package.json", r#"{"workspaces": ["web", "api"]}"#),
        ("eslint.config.js", "module.exports = [];\n"),
        ("scripts/release.js", "console.log(1);\n"),
    ]);
    for folder in [
        "web",
        "api",
        "examples/hello",
        "playground",
        "web/test/fixtures/app",
    ] {
        project.commit(&[
            (&format!("{folder}/package.json"), manifest),
            (&format!("{folder}/src/one.js"), "module.exports = 1;\n"),
            (&format!("{folder}/test/one.js"), NODE_TEST),
        ]);
    }
    let web = "cd web && node test/one.js";
    verify(&project, &["test -s package.json", web]);
    assert_one_problem(&project, &["api/src/one.js", "`verify`"]);

    verify(
        &project,
        &["test -s package.json", web, "cd api && node test/one.js"],
    );
    assert_sound(&project)
        .says("sources of api/")
        .says("sources of web/")
        .says("no members: examples/hello/, playground/");
}

#[test]
fn a_crate_that_cargo_test_leaves_out_is_a_problem() {
    let workspace = "[workspace]\nresolver = '2'\nmembers = ['a', 'b']\ndefault-members = ['a']\n";
    let files = [
        ("Cargo.toml", workspace),
        (".gitignore", "target/\nCargo.lock\n"),
    ];
    let project = Project::with(&files).with_tools(&["cargo", "rustc", "rustdoc"]);
    for name in ["a", "b"] {
        let manifest = format!("[package]\nname = '{name}'\nedition = '2021'\n");
        project.commit(&[
            (&format!("{name}/Cargo.toml"), &manifest),
            (&format!("{name}/src/lib.rs"), "#[test]\nfn passes() {}\n"),
        ]);
    }
    verify(&project, &["cargo test --lib"]);
    assert_one_problem(&project, &["b/src/lib.rs"]);
    verify(&project, &["cargo test --lib --workspace 2>&1 | tail"]);
    assert_sound(&project);
}

#[test]
fn a_compiler_that_goes_red_does_not_cover_for_tests_that_read_the_checkout() {
    let project = Project::with(&[("src/calc.py", CALC), ("tests/test_calc.py", PYTHON_TEST)]);
    let compile = "python3 -c 'compile(open(\"src/calc.py\").read(), \"\", \"exec\")'";
    let tests =
        |folder: &str| format!("PYTHONPATH={folder}/src python3 -B -m unittest discover tests");
    verify(&project, &[compile, &tests(".")]);
    assert_sound(&project);
    verify(&project, &[compile, &tests(project.path.to_str().unwrap())]);
    assert_one_problem(&project, &["unittest", "though it runs the tests"]);
}

#[test]
fn a_hidden_status_is_given_as_the_cause() {
    let project = Project::with(&[("calc.py", CALC)]);
    verify(&project, &["python3 -B -c 'import calc' || true"]);
    assert_one_problem(&project, &["`||` hides its exit status"]);
}

#[test]
fn nothing_broken_is_left_in_the_checkout_a_ref_or_a_cache() {
    let project = Project::with(&[("src/one.sh", "true\n"), (".gitignore", "copy/\n")]);
    verify(
        &project,
        &["mkdir -p copy && cp src/one.sh copy/ && sh copy/one.sh"],
    );
    project.write("src/one.sh", "true # mine\n");
    let refs = project.git(&["for-each-ref"]);
    assert_sound(&project);

    assert_eq!(project.read("src/one.sh"), "true # mine\n");
    assert_eq!(project.git(&["for-each-ref"]), refs);
    assert!(!project.git(&["log", "--all", "-p"]).contains("on purpose"));
    for worktree in project.pool() {
        let search = format!("grep -r 'on purpose' {}", worktree.display());
        project.sh(&search).exits(1);
    }
    project.run(&adds("a")).ok();
}

#[test]
fn output_of_a_broken_tree_that_a_check_keeps_is_a_problem() {
    let project = Project::with(&[("src/one.sh", "true\n")]);
    verify(
        &project,
        &["cat src/one.sh >> $NOTES/all.sh && sh $NOTES/all.sh"],
    );
    assert_one_problem(&project, &["keeps output of an earlier tree"]);
}

#[test]
fn an_interrupt_leaves_no_worktree_with_broken_sources() {
    let project = Project::with(&[("src/one.sh", "true\n")]);
    verify(
        &project,
        &[&format!("sh src/one.sh || {{ {}; }}", latch("red"))],
    );
    let doctor = project.spawn(&["doctor", "--checks", "--yes"]);
    project.wait_at("red");
    doctor.signal(libc::SIGINT);
    project.wait_for_no_engine();
    assert!(!project.git(&["log", "--all", "-p"]).contains("on purpose"));
}
