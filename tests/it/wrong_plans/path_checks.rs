//! Which checks run for a slice, and in which order.

use serde_json::json;

use super::trailers;
use crate::support::project::{Project, adds, task};

const MONOREPO: &str = "verify = [
    { run = 'echo web >> $NOTES/checks', paths = ['web/'] },
    { run = 'echo api >> $NOTES/checks', paths = 'api/' },
]\n";

fn writes(id: &str, scope: &str, path: &str) -> String {
    task(
        id,
        scope,
        &format!("mkdir -p $(dirname {path}); echo {id} > {path}"),
    )
}

#[test]
fn a_check_runs_only_for_slices_that_touch_its_paths_and_one_that_none_covers_is_unchecked() {
    let project = Project::with(&[("fanout.toml", MONOREPO)]);
    let plan = writes("web", ".", "web/a") + &writes("docs", "docs/", "docs/a");
    let card = project
        .fanout(&["preview", project.plan(&plan), "--json"])
        .ok();
    assert_eq!(card.task("web")["checks"].as_array().unwrap().len(), 2);
    assert_eq!(card.task("docs")["unchecked"], true);

    let ran = project.run(&plan).exits(1);
    assert_eq!(ran.states(), "web landed, docs needs_you");
    assert!(
        ran.reason("docs").contains("No check's `paths` cover"),
        "{ran}"
    );
    assert_eq!(project.noted("checks"), ["web"]);
    assert_eq!(
        trailers(&project, "Fanout-Check"),
        "echo web >> $NOTES/checks"
    );
    project.fanout(&["land", "docs"]).ok();
}

#[test]
fn a_deletion_and_a_regenerated_file_touch_their_paths_too() {
    let config = format!(
        "{MONOREPO}shared = [{{ path = 'web/client', regenerate = 'ls api > web/client' }}]"
    );
    let project = Project::with(&[
        ("fanout.toml", &config),
        ("api/old", ""),
        ("api/kept", ""),
        ("web/client", ""),
    ]);
    let ran = project.run(&task("a", "api/", "rm api/old")).ok();
    assert_eq!(project.noted("checks"), ["web", "api"]);
    assert_eq!(trailers(&project, "Fanout-Check").lines().count(), 2);
    assert_eq!(ran.task("a")["checks"].as_array().unwrap().len(), 2);
}

#[test]
fn a_bad_table_is_refused_at_its_line() {
    for (entry, cause) in [
        ("{ paths = 'web/' }", "missing key `run`"),
        ("{ run = 'x', path = 'web/' }", "`paths`"),
        ("{ run = 'x', paths = [] }", "would never run"),
        ("{ run = 'x', paths = '../web' }", "leaves the repository"),
        ("{ run = 'x', lock = '' }", "is empty"),
        ("7", "a command, or a table"),
    ] {
        let config = format!("verify = [\n{entry},\n]\n");
        let project = Project::with(&[("fanout.toml", &config)]);
        project
            .run(&adds("a"))
            .exits(2)
            .says(cause)
            .says("fanout.toml:");
    }
}

#[test]
fn a_red_check_of_the_tasks_own_spares_the_suite() {
    let project = Project::with(&[("fanout.toml", "verify = 'echo suite >> $NOTES/checks'")]);
    let own =
        |id: &str, end: &str| adds(id) + &format!("verify = 'echo {id} >> $NOTES/checks; {end}'\n");
    project.run(&own("red", "false")).exits(1);
    let ran = project.run(&own("green", "true")).ok();
    assert_eq!(project.noted("checks"), ["red", "red", "green", "suite"]);
    assert_eq!(
        ran.task("green")["checks"][0],
        json!("echo suite >> $NOTES/checks")
    );
}

#[test]
fn a_rerun_starts_at_the_check_that_failed() {
    let checks = "verify = ['echo suite >> $NOTES/checks', 'echo flaky >> $NOTES/checks; ! mkdir $NOTES/once', \
                  'echo last >> $NOTES/checks']";
    let project = Project::with(&[("fanout.toml", checks)]);
    project.run(&adds("a")).ok();
    assert_eq!(project.noted("checks"), ["suite", "flaky", "flaky", "last"]);
}

#[test]
fn a_check_that_uses_what_an_earlier_one_builds_still_gets_that() {
    let config = "verify = 'mkdir -p out; cp a.txt out/a'";
    let project = Project::with(&[("fanout.toml", config), (".gitignore", "out/\n")]);
    let ran = project.run(&(adds("a") + "verify = 'grep a out/a'")).ok();
    assert_eq!(ran.task("a")["attempts"], 1);
}

#[test]
fn a_check_that_lacks_a_built_module_gets_the_check_that_builds_it() {
    let config = "verify = 'mkdir -p out; touch out/m'";
    let project = Project::with(&[("fanout.toml", config), (".gitignore", "out/\n")]);
    project.script(
        project.root.join("bin/import"),
        "test -e out/m || ! echo No module named m",
    );
    project.run(&(adds("a") + "verify = 'import'")).ok();
}
