//! `init` covers every member of a workspace, or says which it leaves out.

use serde_json::json;

use crate::support::project::{Project, task};

const NODE_CODE: &str = "exports.answer = 42;\n";
const NODE_TEST: &str = "require('assert').equal(require('./index.js').answer, 42);\n";
const NODE_PACKAGE: &str =
    r#"{"name": "a", "version": "1.0.0", "scripts": {"test": "node test.js"}}"#;

#[test]
#[ignore = "needs uv"]
fn a_uv_member_beside_a_root_package_json_is_checked() {
    let mut project = Project::with(&[
        ("package.json", NODE_PACKAGE),
        ("index.js", NODE_CODE),
        ("test.js", NODE_TEST),
        (".gitignore", ".venv/\n__pycache__/\n"),
        ("pyproject.toml", "[tool.uv.workspace]\nmembers = ['backend']\n"),
        (
            "backend/pyproject.toml",
            "[project]\nname = 'backend'\nversion = '1'\nrequires-python = '>=3.8'\n",
        ),
        ("backend/app.py", "ANSWER = 42\n"),
        (
            "backend/tests/test_app.py",
            "import unittest, app\nclass App(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(app.ANSWER, 42)\n",
        ),
    ])
    .with_tools(&["uv"]);
    project.env.insert("UV_OFFLINE".into(), "1".into());
    project.sh("uv lock").ok();
    project.commit(&[("uv.lock", &project.read("uv.lock"))]);

    assert!(!project.init_and_commit().contains("Left out"));
    project.assert_checks_judge("backend/app.py");
    project.assert_checks_judge("index.js");
}

#[test]
#[ignore = "needs go"]
fn slow_each_module_of_a_go_work_is_checked() {
    let code = "package a\n\nconst Answer = 42\n";
    let test = "package a\n\nimport \"testing\"\n\nfunc TestA(t *testing.T) {\n\tif Answer != 42 {\n\t\tt.Fail()\n\t}\n}\n";
    let mut project = Project::with(&[
        ("go.work", "go 1.21\n\nuse ./server\n"),
        ("server/go.mod", "module server\n\ngo 1.21\n"),
        ("server/a.go", code),
        ("server/a_test.go", test),
        ("unlisted/go.mod", "module unlisted\n\ngo 1.21\n"),
        ("unlisted/a.go", code),
        ("unlisted/a_test.go", test),
    ])
    .with_tools(&["go"]);
    project.env.insert("GOPROXY".into(), "off".into());
    project.init_and_commit();
    project.assert_checks_judge("server/a.go");
    project.assert_checks_judge("unlisted/a.go");
}

fn node_workspace(root: &[(&str, &str)]) -> Project {
    let member = [
        (".gitignore", "node_modules/\n"),
        ("packages/a/package.json", NODE_PACKAGE),
        ("packages/a/index.js", NODE_CODE),
        ("packages/a/test.js", NODE_TEST),
        (
            "packages/bare/package.json",
            r#"{"name": "bare", "version": "1.0.0"}"#,
        ),
    ];
    let mut project = Project::with(&[root, &member[..]].concat());
    for name in ["npm_config_offline", "NO_UPDATE_NOTIFIER"] {
        project.env.insert(name.into(), "true".into());
    }
    project
}

#[track_caller]
fn assert_covers_or_names_members(project: &Project) {
    let said = project.init_and_commit();
    let named = "Left out (no tests of its own were found): packages/bare/ (node)";
    assert!(said.contains(named), "{said}");
    project.assert_checks_judge("packages/a/index.js");
}

const WORKSPACES: (&str, &str) = (
    "package.json",
    r#"{"private": true, "workspaces": ["packages/*"]}"#,
);

#[test]
fn the_members_of_an_npm_workspace_are_checked_or_named() {
    assert_covers_or_names_members(&node_workspace(&[WORKSPACES]));
}

#[test]
#[ignore = "needs pnpm"]
fn the_members_of_a_pnpm_workspace_are_checked_or_named() {
    let listing = ("pnpm-workspace.yaml", "packages:\n  - packages/*\n");
    let project = node_workspace(&[("package.json", "{}"), listing]);
    assert_covers_or_names_members(&project.with_tools(&["pnpm"]));
}

#[test]
#[ignore = "needs yarn"]
fn the_members_of_a_yarn_workspace_are_checked_or_named() {
    let lockfile = ("yarn.lock", "# yarn lockfile v1\n");
    let offline = (
        ".yarnrc",
        "--install.offline true\ndisable-self-update-check true\n",
    );
    let project = node_workspace(&[WORKSPACES, lockfile, offline]);
    assert_covers_or_names_members(&project.with_tools(&["yarn"]));
}

#[test]
#[ignore = "needs bun"]
fn the_members_of_a_bun_workspace_are_checked_or_named() {
    let project = node_workspace(&[WORKSPACES, ("bunfig.toml", "")]);
    assert_covers_or_names_members(&project.with_tools(&["bun"]));
}

#[test]
fn projects_side_by_side_are_each_checked_and_the_rest_are_named() {
    let mut project = Project::with(&[
        ("web/package.json", NODE_PACKAGE),
        ("web/index.js", NODE_CODE),
        ("web/test.js", NODE_TEST),
        ("native/Makefile", "test:\n\tgrep 42 answer\n"),
        ("native/answer", "42\n"),
        ("examples/old/package.json", NODE_PACKAGE),
    ]);
    // It would send `cd web` into the checkout.
    let checkout = project.path.display().to_string();
    project.env.insert("CDPATH".into(), checkout);
    project.init_and_commit();
    let named = "# Left out (an example or a template): examples/old/ (node)\n";
    assert!(project.read("fanout.toml").contains(named));
    project.assert_checks_judge("web/index.js");
    project.assert_checks_judge("native/answer");

    let member = |folder: &str, recipe: &str, why: Option<&str>| json!({"folder": folder, "recipe": recipe, "builds_only": false, "left_out": why});
    assert_eq!(
        project.fanout(&["init", "--force", "--json"]).json()["members"],
        json!([
            member("examples/old", "node", Some("an example or a template")),
            member("web", "node", None),
            member("native", "make", None),
        ])
    );
}

#[test]
fn a_folders_name_stays_text_in_the_config_and_its_commands() {
    let odd = "-it's {a,b} $(touch $NOTES_x)\n\"";
    let project = Project::with(&[
        (&format!("{odd}/package.json"), NODE_PACKAGE),
        (&format!("{odd}/index.js"), NODE_CODE),
        (&format!("{odd}/test.js"), NODE_TEST),
        ("examples/a\nhold = true\n/package.json", NODE_PACKAGE),
    ]);
    project.init_and_commit();
    let written: toml::Table = project.read("fanout.toml").parse().unwrap();
    assert_eq!(Vec::from_iter(written.keys()), ["verify"]);
    project.run(&task("a", "a", "echo > a")).ok();
}
