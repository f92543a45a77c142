//! What one check or task leaves behind decides nothing for the next.

use super::{IN_TURN, cargo_project, in_turn, project, run_one};
use crate::support::project::{Project, checked, task};

const RUNS_COPIES: &str = "echo run >> $NOTES/checks; mkdir -p dist && cp tests/* dist/ && for t in dist/*; do sh $t || exit 1; done";

fn with_copied_tests(config: &str) -> Project {
    let files = [
        (".gitignore", "dist/\n"),
        ("feature", ""),
        ("tests/feature.sh", "test -e feature"),
        ("tests/other.sh", "true"),
    ];
    project(config, &files)
}

#[test]
fn a_deleted_source_is_missed_though_its_object_was_built_before() {
    let files = [
        (".gitignore", "*.o\napp\n"),
        (
            "Makefile",
            "app: main.o util.o\n\tcc -o app main.o util.o\n",
        ),
        (
            "main.c",
            "int util(void); int main(void) { return util(); }",
        ),
        ("util.c", "int util(void) { return 0; }"),
    ];
    let works = [("sound", "touch a"), ("deletes", "rm util.c")];
    assert_eq!(
        in_turn(&project("", &files), "make && ./app", &works),
        "sound landed, deletes failed"
    );
}

#[test]
fn a_removed_test_does_not_run_from_its_old_copy() {
    let project = with_copied_tests("");
    let works = [
        ("sound", "touch a"),
        ("removes", "rm feature tests/feature.sh"),
    ];
    assert_eq!(
        in_turn(&project, RUNS_COPIES, &works),
        "sound landed, removes landed"
    );
    assert_eq!(project.noted("checks").len(), 2);
}

#[test]
fn a_failed_slices_test_does_not_fail_the_next_and_a_red_on_a_bare_tree_is_not_run_again() {
    let project = with_copied_tests("");
    let works = [
        ("first", "touch a"),
        ("red", "echo false > tests/red.sh"),
        ("sound", "touch b"),
    ];
    assert_eq!(
        in_turn(&project, RUNS_COPIES, &works),
        "first landed, red failed, sound landed"
    );
    assert_eq!(
        project.noted("checks").len(),
        4,
        "one each, and one on the red slice's parent"
    );
}

#[test]
fn a_red_that_a_named_cache_explains_lands_after_a_run_on_a_clean_tree() {
    let project = with_copied_tests("cache = ['dist/']");
    assert_eq!(
        in_turn(&project, RUNS_COPIES, &[("sound", "touch a")]),
        "sound landed"
    );
    let ran = run_one(
        &project,
        RUNS_COPIES,
        "removes",
        "rm feature tests/feature.sh",
    )
    .ok();
    assert_eq!(project.noted("checks").len(), 3);
    assert!(!ran.text().contains("flaky"), "{ran}");
}

#[test]
fn the_branch_is_not_called_red_for_what_a_slice_left_in_a_cache() {
    let project = with_copied_tests("cache = ['dist/']");
    let ran = run_one(&project, RUNS_COPIES, "red", "echo false > tests/red.sh").exits(1);
    assert!(!ran.reason("red").contains("already red"), "{ran}");
    assert_eq!(
        in_turn(&project, RUNS_COPIES, &[("sound", "touch a")]),
        "sound landed"
    );
}

#[test]
fn no_ignore_rule_outlives_its_task() {
    for folder in ["data", "tracked"] {
        let project = project("", &[("tracked/file", ""), ("count", "")]);
        let hides = format!("mkdir -p {folder}; echo '*' > {folder}/.gitignore; echo 1 > count");
        let seeds = format!("mkdir -p {folder}; echo 1 > {folder}/seed.csv; echo 2 > count");
        let tasks = [("hides", &hides), ("seeds", &seeds)];
        let tasks = tasks.map(|(id, work)| task(id, ".", work));
        project.run(&checked("true", &tasks));
        assert_eq!(
            project.git(&["show", &format!("HEAD:{folder}/seed.csv")]),
            "1"
        );
    }
}

#[test]
fn only_what_is_named_and_ignored_outlives_a_check() {
    let ignored = "out/\ntarget/\nbuild/\n__pycache__/\n*.tsbuildinfo\n";
    let project = project(
        "cache = ['out/kept/', 'unignored/']",
        &[(".gitignore", ignored), ("pkg/module.py", "")],
    );
    let folders = "out/kept out/other target build pkg/__pycache__ unignored";
    let check = format!(
        "find . $TMPDIR -name 'left*' > $NOTES/found; mkdir -p {folders} left-empty; \
         for f in {folders} $TMPDIR; do touch $f/left; done; touch left.tsbuildinfo"
    );
    let works = [("a", "touch a"), ("b", "touch b")];
    assert_eq!(in_turn(&project, &check, &works), "a landed, b landed");
    assert_eq!(project.noted("found"), ["./out/kept/left"]);
}

#[test]
fn what_a_submodule_ignores_does_not_outlive_a_check() {
    let project = project("", &[]);
    let add = "git init -q ../lib && echo '*.o' > ../lib/.gitignore && git -C ../lib add . && git -C ../lib commit -qm lib \
               && git -c protocol.file.allow=always submodule -q add ../lib && git commit -qm submodule";
    project.sh(add).ok();
    let check = "test ! -e lib/old.o && touch lib/old.o";
    let works = [("a", "touch a"), ("b", "touch b")];
    assert_eq!(in_turn(&project, check, &works), "a landed, b landed");
}

#[test]
fn a_check_finds_the_folder_that_setup_made_as_setup_left_it() {
    let project = project(
        "setup = 'echo run >> $NOTES/setups; mkdir -p dist/empty; echo made > dist/file'",
        &[(".gitignore", "dist/\n")],
    );
    let check = "test \"$(echo dist/* $(cat dist/file))\" = 'dist/empty dist/file made' && sh ./$FANOUT_TASK";
    let adds = [
        ("adds", "echo touch dist/new > adds"),
        ("next", "touch next"),
    ];
    assert_eq!(in_turn(&project, check, &adds), "adds landed, next landed");
    assert_eq!(
        project.noted("setups").len(),
        2,
        "a new file is only removed"
    );

    let edits = [
        ("edits", "echo 'echo edit > dist/file' > edits"),
        ("last", "touch last"),
    ];
    assert_eq!(
        in_turn(&project, check, &edits),
        "edits landed, last landed"
    );
    assert_eq!(project.noted("setups").len(), 3);
}

#[test]
fn cargos_folder_is_kept_but_not_a_program_whose_source_is_gone() {
    let project = cargo_project(IN_TURN);
    project.commit(&[("src/bin/tool.rs", "fn main() {}")]);
    let works = [
        ("sound", "touch a"),
        ("more", "touch b"),
        ("deletes", "rm src/bin/tool.rs"),
    ];
    assert_eq!(
        in_turn(&project, "cargo build && target/debug/tool", &works),
        "sound landed, more landed, deletes failed"
    );
    assert_eq!(
        project.noted("builds").len(),
        1,
        "not even the clean run is a cold build"
    );
}

#[test]
fn what_a_build_script_no_longer_writes_is_gone() {
    let project = cargo_project(IN_TURN);
    let script = r#"fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", "").unwrap(); }"#;
    let main = r#"include!(concat!(env!("OUT_DIR"), "/made.rs")); fn main() {}"#;
    project.commit(&[("build.rs", script), ("src/main.rs", main)]);
    let works = [
        ("sound", "touch a"),
        ("stops", "echo 'fn main() {}' > build.rs"),
    ];
    assert_eq!(
        in_turn(&project, "cargo build", &works),
        "sound landed, stops failed"
    );
}

#[test]
fn no_slice_is_blamed_for_a_damaged_dependency() {
    let project = cargo_project(IN_TURN);
    let damages = "for f in target/debug/deps/libanswers*; do touch -r $f $TMPDIR/t; echo > $f; touch -r $TMPDIR/t $f; done";
    let check = format!("cargo run && if [ $FANOUT_TASK = first ]; then {damages}; fi");
    let works = [("first", "touch a"), ("sound", "echo >> src/main.rs")];
    assert_eq!(
        in_turn(&project, &check, &works),
        "first landed, sound landed"
    );
    assert_eq!(project.noted("builds").len(), 2);
}
