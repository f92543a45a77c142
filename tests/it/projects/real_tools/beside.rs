//! Dependencies beside the repository resolve from a worktree, and never lead back to the checkout.

use super::{UNCONFINED, cargo_project};
use crate::support::project::{Project, adds, checked, latch, task};

fn package(name: &str, dependencies: &str) -> String {
    format!("[package]\nname = '{name}'\nedition = '2021'\n[dependencies]\n{dependencies}\n")
}

#[test]
fn a_cargo_dependency_resolves_and_its_way_back_leads_to_the_slice() {
    let project = cargo_project();
    project.write(
        "../util/Cargo.toml",
        package("util", "base = { path = '../repo/base' }"),
    );
    project.write("../util/src/lib.rs", "pub use base::WORD;\n");
    let dependencies = "util = { path = '../util' }\nbase = { path = 'base' }";
    project.commit(&[
        ("Cargo.toml", &package("app", dependencies)),
        (
            "src/main.rs",
            "fn main() { assert_eq!(util::WORD, \"good\"); }\n",
        ),
        ("base/Cargo.toml", &package("base", "")),
        ("base/src/lib.rs", "pub const WORD: &str = \"good\";\n"),
    ]);
    project.run(&checked("cargo run", &[adds("a")])).ok();

    let breaks = task(
        "b",
        "base",
        "sed -i.old s/good/bad/ base/src/lib.rs; rm base/src/*.old",
    );
    project
        .run(&checked("cargo run", &[breaks]))
        .exits(1)
        .says("assertion");
    project.fanout(&["clean"]).ok();
    assert!(project.pool().is_empty());
}

#[test]
fn an_npm_dependency_two_folders_up_resolves_and_its_link_back_leads_to_the_slice() {
    let manifest = r#"{"name": "app", "dependencies": {"x": "file:../../shared/x"}}"#;
    let project = Project::with(&[
        (".gitignore", "node_modules\n"),
        ("package.json", manifest),
        ("index.js", "exports.good = true\n"),
        (
            "fanout.toml",
            "setup = 'npm install --offline --no-package-lock'\n",
        ),
    ]);
    let mut project = project.with_tools(&["node", "npm"]);
    project.sh("mkdir ../apps && mv ../repo ../apps").ok();
    project.path = project.root.join("apps/repo");
    project.write(
        "../../shared/x/package.json",
        r#"{"name": "x", "version": "1.0.0"}"#,
    );
    project.write(
        "../../shared/x/index.js",
        "module.exports = require('app')\n",
    );
    project
        .sh("cd ../../shared/x && mkdir node_modules && ln -s ../../../apps/repo node_modules/app")
        .ok();

    let check = "node -e 'process.exit(require(\"x\").good ? 0 : 1)'";
    let mut breaks = task("b", "index.js", "echo 'exports.good = false' > index.js");
    breaks += "after = 'a'\n";
    project.write("../plan.toml", checked(check, &[adds("a"), breaks]));
    let ran = project.fanout(&["run", "../plan.toml", "--yes", "--json"]);
    assert_eq!(ran.states(), "a landed, b failed", "{ran}");
}

#[test]
#[ignore = "needs go"]
fn a_go_replacement_resolves() {
    let project = Project::with(&[
        (
            "go.mod",
            "module app\ngo 1.20\nrequire a.test/util v0.0.0\nreplace a.test/util => ../util\n",
        ),
        (
            "main.go",
            "package main\nimport \"a.test/util\"\nfunc main() { util.Do() }\n",
        ),
    ]);
    let mut project = project.with_tools(&["go"]);
    project.set("CGO_ENABLED", "0");
    project.write("../util/go.mod", "module a.test/util\ngo 1.20\n");
    project.write("../util/util.go", "package util\nfunc Do() {}\n");
    project
        .run(&checked("go install . && app", &[adds("a")]))
        .ok();
    assert!(!project.home.join("go/bin").exists());
}

#[test]
fn a_build_in_a_dependency_works_and_never_changes_the_users_folder() {
    let project = Project::with(&[("Makefile", "test:\n\t$(MAKE) -C ../util\n")]);
    project.user_config(UNCONFINED);
    project.write("../util/Makefile", "built:\n\tgrep good word > built\n");
    project.write("../util/word", "good\n");
    let before = project.contents_of("../util");
    let edits = task("a", "a.txt", "echo bad > ../util/word; touch a.txt");
    project.run(&checked("make test", &[edits])).ok();
    assert_eq!(project.contents_of("../util"), before);

    let reads = task("b", "b.txt", "cp ../util/word b.txt");
    project.run(&checked("make test", &[reads])).ok();
    assert_eq!(project.read("b.txt"), "good\n");
}

#[test]
fn setup_runs_again_when_the_user_changes_a_dependency() {
    let setup = "setup = 'cat ../util/* > installed; echo >> $NOTES/setups'\n";
    let project = Project::with(&[(".gitignore", "installed\n"), ("fanout.toml", setup)]);
    project.write("../util/one", "one\n");
    project.write("../util/two", "two\n");
    project
        .run(&checked("grep two installed", &[adds("a")]))
        .ok();
    project.sh("rm ../util/two").ok();
    project
        .run(&checked("! grep two installed", &[adds("b")]))
        .ok();
}

#[test]
fn a_dependency_that_is_added_later_resolves_in_a_pool_that_had_none() {
    let project = Project::new();
    project.write("../data/word", "good\n");
    project.write("../more/word", "good\n");
    project.run(&checked("true", &[adds("a")])).ok();

    let names_it = "printf 'test:\\n\\tgrep good %s/data/word\\n' .. > Makefile";
    let adds_it = task("b", "Makefile", names_it);
    let check = "test ! -e Makefile || make test";
    project.run(&checked(check, &[adds_it])).ok();

    let links = "ln -s ../more/word link && git add link && git commit -qm Link";
    project.sh(links).ok();
    project.run(&checked("grep good link", &[adds("c")])).ok();
}

#[test]
fn work_beside_a_dependency_is_shown_and_outlasts_a_kill() {
    for damage in ["true", "mv .git/fanout ../lost"] {
        let project = Project::new();
        project.write("../util/word", "good\n");
        let work = task(
            "a",
            "a.txt",
            &format!("cp ../util/word a.txt; {}", latch("a")),
        );
        let running = project.spawn(&["run", project.plan(&checked("true", &[work])), "--yes"]);
        project.wait_at("a");
        project.fanout(&["show", "a", "--diff"]).says("+good");
        project.kill_engine();
        running.wait();

        project.sh(&format!("git worktree prune && {damage}")).ok();
        project.fanout(&["clean"]).ok();
        let kept = "git show $(git for-each-ref --format='%(objectname)' refs/fanout/work refs/fanout/rescued):a.txt";
        assert_eq!(project.sh(kept).ok().stdout, "good\n");
    }
}
