//! `setup` runs again when anything that it may have read changes, and seldom otherwise.

use super::{IN_TURN, in_turn, npm_project, project, run_one};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::Project;

fn with_script(script: &str, config: &str, files: &[(&str, &str)]) -> Project {
    let script = format!("echo run >> $NOTES/setups; mkdir -p out; {script}");
    let own = [(".gitignore", "out/\n.env\n"), ("scripts/gen.sh", &script)];
    let config = format!("setup = 'sh scripts/gen.sh'\n{config}");
    project(&config, &[files, &own].concat())
}

#[test]
fn a_client_that_postinstall_generates_follows_its_schema() {
    let generates = "const fs = require('fs'); fs.mkdirSync('generated', {recursive: true}); \
                     fs.copyFileSync('schema.json', 'generated/client.json');";
    let test = "require('assert')(require('./generated/client.json').name && require('answers'))";
    let project = npm_project(
        &format!("{IN_TURN}setup = 'npm ci'"),
        r#""postinstall": "node gen.js", "test": "node test.js""#,
        &[
            ("gen.js", generates),
            ("test.js", test),
            ("schema.json", r#"{"name": 1}"#),
        ],
    );
    let works = [
        ("sound", "echo >> test.js"),
        ("breaks", "echo {} > schema.json"),
    ];
    assert_eq!(
        in_turn(&project, "npm test", &works),
        "sound landed, breaks failed"
    );
}

#[test]
fn an_install_with_no_scripts_runs_once_for_all_edits_and_all_worktrees() {
    let project = npm_project(
        &format!("{IN_TURN}setup = 'npm ci'"),
        "",
        &[("src/app.js", "")],
    );
    let works = [
        ("edits", "echo 1 > src/app.js"),
        ("adds", "mkdir lib; touch new.js src/new.js lib/new.js"),
        ("deletes", "rm src/app.js"),
    ];
    let check = "node -e 'require(\"answers\")'";
    assert_eq!(
        in_turn(&project, check, &works),
        "edits landed, adds landed, deletes landed"
    );
    assert_eq!(project.noted("installs").len(), 1);

    let drops = "echo '{\"name\": \"app\"}' > package.json; npm install --package-lock-only";
    assert_eq!(
        in_turn(&project, check, &[("drops", drops)]),
        "drops failed"
    );
}

#[test]
fn a_build_after_the_install_runs_again_alone() {
    let config = format!("{IN_TURN}setup = ['npm ci', 'npm run build']");
    let builds = r#""build": "mkdir generated && cp app.js generated/""#;
    let project = npm_project(&config, builds, &[("app.js", "")]);
    let works = [("one", "echo 1 > app.js"), ("two", "echo 2 > app.js")];
    let check = "cmp app.js generated/app.js && test -e node_modules/answers";
    assert_eq!(in_turn(&project, check, &works), "one landed, two landed");
    assert_eq!(project.noted("installs").len(), 1);
}

#[test]
fn a_script_runs_again_for_the_file_that_it_read_and_not_for_another() {
    let project = with_script(
        "cp deep/input out/",
        "",
        &[("deep/input", "good"), ("other", "")],
    );
    let check = "grep -q good out/input";
    let works = [("one", "echo 1 > other"), ("two", "echo 2 > other")];
    assert_eq!(in_turn(&project, check, &works), "one landed, two landed");
    if cfg!(target_os = "linux") {
        assert_eq!(
            project.noted("setups").len(),
            2,
            "once for the work, once for the checks"
        );
    }
    assert_eq!(
        in_turn(&project, check, &[("breaks", "echo bad > deep/input")]),
        "breaks failed"
    );
}

#[test]
fn no_way_of_reading_goes_unnoticed() {
    let breaks = "echo bad > data/one";
    for (script, work) in [
        ("cat data/* > out/all", "echo bad > data/two"),
        ("test ! -e flag || echo bad > out/all", "touch flag"),
        ("test -e data/one || echo bad > out/all", "rm data/one"),
        (
            "ln data/one out/link; cat out/link > out/all; rm out/link",
            breaks,
        ),
        ("git show HEAD:data/one > out/all", breaks),
        ("cat link > out/all", "ln -sf spare link"),
        ("mv data out/moved; cat out/moved/one > out/all", breaks),
    ] {
        let project = with_script(
            script,
            "",
            &[("data/one", "good"), ("spare", "bad"), ("count", "")],
        );
        project
            .sh("ln -s data/one link && git add link && git commit -qm Link")
            .ok();
        let works = [("sound", "echo 1 > count"), ("breaks", work)];
        assert_eq!(
            in_turn(&project, "! grep -s bad out/all", &works),
            "sound landed, breaks failed",
            "{script}"
        );
    }
}

#[test]
fn a_source_that_make_only_compared_with_a_cache_still_counts() {
    let makefile = "out/all: out/a out/b\n\tcat out/a out/b > out/all\nout/%: %\n\tcp $< $@\n";
    let files = [("Makefile", makefile), ("a", ""), ("b", "")];
    let project = with_script("make", "cache = ['out/']", &files);
    let works = [
        ("one", "echo 1 > a"),
        ("two", "echo 2 > a"),
        ("breaks", "echo bad > b"),
    ];
    assert_eq!(
        in_turn(&project, "! grep bad out/all", &works),
        "one landed, two landed, breaks failed"
    );
}

#[test]
fn what_setup_no_longer_makes_is_gone() {
    let project = with_script(
        "cp schemas/* out/",
        "",
        &[("schemas/a", ""), ("schemas/b", "")],
    );
    let works = [("sound", "echo 1 > schemas/a"), ("deletes", "rm schemas/b")];
    assert_eq!(
        in_turn(&project, "test -e out/b", &works),
        "sound landed, deletes failed"
    );
}

#[test]
fn setup_follows_included_files_and_the_environment() {
    let files = [(".worktreeinclude", ".env\n"), ("count", "")];
    let mut project = with_script("echo $(cat .env) $MODE > out/all", "", &files);
    for (n, (file, variable)) in [("a", "x"), ("bb", "x"), ("bb", "y")]
        .into_iter()
        .enumerate()
    {
        project.write(".env", file);
        project.env.insert("MODE".into(), variable.into());
        run_one(
            &project,
            "cat out/all >> $NOTES/seen",
            &format!("t{n}"),
            "echo >> count",
        )
        .ok();
    }
    assert_eq!(project.noted("seen"), ["a x", "bb x", "bb y"]);
}

#[test]
fn installing_git_hooks_is_not_reading_the_commit() {
    let project = with_script(
        "git rev-parse --git-dir; git config user.name",
        "",
        &[("count", "")],
    );
    let works = [("one", "echo 1 > count"), ("two", "echo 2 > count")];
    assert_eq!(in_turn(&project, "true", &works), "one landed, two landed");
    assert!(!cfg!(target_os = "linux") || project.noted("setups").len() == 2);
}

#[test]
fn a_slice_that_breaks_setup_goes_back_to_its_worker() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::write("input", "bad"),
        _ if request.last().contains("error: not good") => Reply::write("input", "good again"),
        _ => Reply::text("Done."),
    });
    let script = "grep -q good input || { echo error: not good; exit 1; }";
    let project = with_script(script, "", &[("input", "good")]);
    project.user_config(&server.config("openai-chat", &["worker"]));
    project
        .run("verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'input'\n")
        .ok();
    assert_eq!(project.read("input"), "good again");
}

#[test]
fn a_setup_that_fails_without_the_slice_too_blames_no_worker() {
    let project = with_script("test ! -e $NOTES/down", "", &[]);
    let ran = run_one(&project, "true", "a", "touch a $NOTES/down").exits(1);
    assert!(
        ran.reason("a").contains("fails without this task too"),
        "{ran}"
    );
}
