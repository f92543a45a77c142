//! New files in a task's scope that an ignore rule hides.

use crate::support::model_server::Reply;
use crate::support::project::{FANOUT, Project, checked, task};
use crate::support::scene::{CHAT, Scene, steps};
use crate::support::terminal::{TAB, Terminal};

const WRITES_BOTH: &str = "mkdir -p src/build; echo step > src/build/step.py; echo 2 > src/main.py";

fn ignoring(rules: &str) -> Project {
    Project::with(&[(".gitignore", rules), ("src/main.py", "1\n")])
}

#[test]
fn an_ignored_file_that_the_scope_names_lands() {
    let project = ignoring("build/\n");
    let tasks = [task("a", "src/{main.py,build/step.py}", WRITES_BOTH)];
    let ran = project.run(&checked("grep -q step src/build/step.py", &tasks));
    ran.ok().says("src/build/step.py (by .gitignore:1:build/)");
    assert_eq!(project.git(&["show", "main:src/build/step.py"]), "step");
}

#[test]
fn any_other_is_named_with_its_rule() {
    let project = ignoring("# output\r\nbuild/\r\n*.log\r\n");
    project.write(".git/info/exclude", "*.csv\n");
    let more =
        "mkdir -p build tests/fixtures; touch ':a b.csv' build/release.py tests/fixtures/in.log";
    let plan = checked("true", &[task("a", ".", &format!("{WRITES_BOTH}; {more}"))]);
    let ran = project.fanout(&["run", project.plan(&plan), "--yes"]).ok();
    for shown in [ran, project.fanout(&["show", "a"]), project.status()] {
        shown
            .says("src/build/step.py (by .gitignore:2:build/)")
            .says("build/release.py (by")
            .says("tests/fixtures/in.log (by .gitignore:3:*.log)")
            .says(":a b.csv (by .git/info/exclude:1:*.csv)")
            .says("name it in `write`");
    }
    assert_eq!(project.git(&["ls-files"]), ".gitignore\nsrc/main.py");
}

#[test]
fn a_task_that_wrote_nothing_else_says_why_it_changed_nothing() {
    let project = ignoring("*.csv\n");
    let ran = project.run(&checked("true", &[task("a", "src/", "touch src/seed.csv")]));
    assert!(
        ran.reason("a")
            .contains("src/seed.csv (by .gitignore:1:*.csv)"),
        "{ran}"
    );
}

#[test]
fn a_person_is_told_what_their_hand_edit_leaves_out() {
    let mut project = ignoring("*.csv\n");
    project.env.insert("SHELL".into(), "/bin/sh".into());
    project.run(&task("a", "src/", "false")).exits(1);
    let tui = Terminal::start(&project.command(FANOUT, &[]), 160, 36);
    tui.wait_for("✗ a");
    tui.keys(TAB).keys("!").wait_for("The worktree of a.");
    tui.keys("touch src/seed.csv; exit\r")
        .wait_for("src/seed.csv (by .gitignore:1:*.csv)");
}

#[test]
fn an_included_file_is_named_and_never_lands() {
    let project = ignoring(".env\n");
    project.commit(&[(".worktreeinclude", ".env\n")]);
    project.write(".env", "DEBUG=1\n");
    let work = task(
        "a",
        "{.env,src}",
        "echo MORE=1 >> .env; echo 2 > src/main.py",
    );
    project
        .run(&checked("true", &[work]))
        .ok()
        .says(".env (by .gitignore:1:.env)");
    assert_eq!(project.git(&["ls-files", ".env"]), "");
}

#[test]
fn what_builds_tests_and_setup_leave_is_not_named() {
    let project = ignoring(
        "target/\n__pycache__/\nnode_modules/\nbuild/\ndist/\n*.o\n*.log\n/app\ngen/\n.any/\nCargo.lock\n",
    );
    project.commit(&[
        (
            "fanout.toml",
            "setup = 'mkdir -p src/gen && touch src/gen/client.py'\n",
        ),
        ("web/package.json", "{}\n"),
    ]);
    let litter = [
        "target/debug/out.rs",
        "src/__pycache__/main.pyc",
        "web/node_modules/a/index.js",
        "web/dist/all.js",
        "build/lib/main.py",
        "build/report.txt",
        "src/main.o",
        "test.log",
        "src/gen/more.py",
        ".any/CACHEDIR.TAG",
        ".any/entry",
        "Cargo.lock",
    ];
    let work = format!(
        "for f in {}; do mkdir -p $(dirname $f); touch $f; done; cp /bin/true app; echo 2 > src/main.py",
        litter.join(" ")
    );
    let ran = project.run(&checked("true", &[task("a", ".", &work)])).ok();
    assert_eq!(ran.task("a")["remarks"].to_string(), "[]");
}

#[test]
fn a_fix_round_is_told_and_a_file_that_it_moves_is_forgotten() {
    let first = Reply::write("src/build/step.py", "ok").and(
        "write",
        serde_json::json!({"path": "src/main.py", "content": "import step"}),
    );
    let replies = [
        first,
        Reply::text("Done"),
        Reply::write("src/step.py", "ok"),
    ];
    let scene = Scene::worker(CHAT, steps(replies)).file(".gitignore", "build/\n");
    let plan =
        "[[task]]\nid = 'a'\ngoal = 'Add a step'\nwrite = 'src/'\nverify = 'grep -rqx ok src'\n";
    let ran = scene.run(plan).expect(&["landed"]);

    let told = scene.server.requests()[2].last().to_owned();
    assert!(
        told.contains("src/build/step.py (by .gitignore:1:build/)"),
        "{told}"
    );
    assert_eq!(ran.task("a")["remarks"].to_string(), "[]");
}
