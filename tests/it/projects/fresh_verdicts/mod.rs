//! A check's verdict is the one that a fresh clone would give, however its worktree was used before.

mod setup_inputs;
mod stale_output;
mod warm_starts;

use crate::support::project::{Project, Ran, checked, task};

/// Every task and every check gets the worktree of the one before. No rerun hides a red.
const IN_TURN: &str = "workers = 1\ncheck_slots = 1\ncheck_retries = 0\n";

fn project(config: &str, files: &[(&str, &str)]) -> Project {
    let config = format!("{IN_TURN}{config}\n");
    Project::with(&[files, &[("fanout.toml", &config)]].concat())
}

/// Runs each task to its end before the next begins, and gives their states.
fn in_turn(project: &Project, check: &str, works: &[(&str, &str)]) -> String {
    let state = |(id, work): &(&str, &str)| {
        let ran = run_one(project, check, id, work);
        format!("{id} {}", ran.task(id)["state"].as_str().unwrap())
    };
    works.iter().map(state).collect::<Vec<_>>().join(", ")
}

fn run_one(project: &Project, check: &str, id: &str, work: &str) -> Ran {
    let ran = project.run(&checked(check, &[task(id, ".", work)]));
    println!("{id}: {}", ran.reason(id));
    ran
}

/// A program with one dependency, outside the repository, which notes each time that it is built.
fn cargo_project(config: &str) -> Project {
    let project = Project::new().with_tools(&["cargo", "rustc"]);
    // Deep enough to be none of the repository's neighbours.
    let dependency = project.home.join(".cargo/vendored");
    let note = r#"use std::io::Write;
        fn main() {
            println!("cargo::rerun-if-changed=build.rs");
            let notes = std::env::var("NOTES").unwrap() + "/builds";
            let mut file = std::fs::File::options().create(true).append(true).open(notes).unwrap();
            writeln!(file, "built").unwrap();
        }"#;
    let package =
        |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    for (path, content) in [
        ("Cargo.toml", package("answers").as_str()),
        ("build.rs", note),
        ("src/lib.rs", "pub fn answer() -> u32 { 42 }"),
        (".cargo-checksum.json", r#"{"files": {}}"#),
    ] {
        project.write(dependency.join("answers").join(path), content);
    }
    let source = format!(
        "[source.crates-io]\nreplace-with = 'vendored'\n[source.vendored]\ndirectory = '{}'\n",
        dependency.display()
    );
    project.write(project.home.join(".cargo/config.toml"), source);

    let manifest = package("app") + "[dependencies]\nanswers = '1'\n";
    let main = "fn main() { assert_eq!(answers::answer(), 42); }\n";
    project.commit(&[
        ("Cargo.toml", &manifest),
        ("src/main.rs", main),
        (".gitignore", "target\n"),
        ("fanout.toml", config),
    ]);
    project
        .sh("cargo generate-lockfile && git add -A && git commit -qm Lock")
        .ok();
    project
}

/// A package with one dependency, from a tarball, and these scripts. Each run of `npm ci` is noted.
fn npm_project(config: &str, scripts: &str, files: &[(&str, &str)]) -> Project {
    let config = ("fanout.toml", config);
    let ignore = (".gitignore", "node_modules\ngenerated\n");
    let project = Project::with(&[files, &[config, ignore]].concat());
    let project = project.with_tools(&["node"]);
    let npm = project.sh("command -v npm").ok().stdout;
    let noted = format!(
        "[ $1 = ci ] && echo ci >> $NOTES/installs\nexec {} \"$@\"",
        npm.trim()
    );
    project.script(project.root.join("bin/npm"), &noted);
    project.write(
        project.home.join(".npmrc"),
        "audit=false\nfund=false\nupdate-notifier=false\noffline=true\n",
    );

    project.write(
        "package/package.json",
        r#"{"name": "answers", "version": "1.0.0"}"#,
    );
    project.write("package/index.js", "module.exports = 42;");
    let dependencies = r#""dependencies": {"answers": "file:answers.tgz"}"#;
    project.write(
        "package.json",
        format!(r#"{{"name": "app", {dependencies}, "scripts": {{{scripts}}}}}"#),
    );
    let lock = "tar czf answers.tgz package && rm -r package && npm install --package-lock-only --ignore-scripts";
    project
        .sh(&format!("{lock} && git add -A && git commit -qm Package"))
        .ok();
    project
}
