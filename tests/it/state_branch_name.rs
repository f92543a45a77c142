//! A branch of the user's that keeps git from making `fanout/state`.

use serde_json::json;

use crate::support::project::{Project, adds, checked};

const IN_THE_WAY: [&str; 2] = ["fanout", "fanout/state/x"];

#[test]
fn a_branch_in_the_way_is_named_with_a_command_that_clears_it() {
    for other in IN_THE_WAY {
        let project = Project::new();
        project.git(&["branch", other]);
        let cause = format!("while `{other}` exists");
        let rename = format!("git branch -m {other} my-{other}");
        project.fanout(&["doctor"]).says(&cause).says(&rename);
        project
            .run(&checked("true", &[adds("a")]))
            .ok()
            .says(&cause)
            .says(&rename);

        project.sh(&rename).ok();
        let resumed = project.fanout(&["resume", "--json"]).ok();
        assert_eq!(resumed.json()["warnings"], json!([]));
        assert!(
            project
                .git(&["show", "fanout/state:STATE.md"])
                .contains("| landed |")
        );
        assert!(!project.fanout(&["doctor"]).text().contains("state branch"));
    }
}

#[test]
fn a_branch_in_the_way_on_the_remote_is_named_too() {
    for other in IN_THE_WAY {
        let project = Project::new();
        project.add_origin();
        project.user_config("push = true\n");
        project.git(&["push", "-q", "origin", &format!("main:refs/heads/{other}")]);
        let cause = format!("on origin while `{other}` exists there");
        let rename = format!("Rename `{other}` on origin");
        project.fanout(&["doctor"]).says(&cause).says(&rename);
        project
            .run(&checked("true", &[adds("a")]))
            .ok()
            .says(&cause)
            .says(&rename);

        project.git(&["-C", "../origin", "branch", "-m", other, "mine"]);
        project.git(&["fetch", "-q", "--prune"]);
        let resumed = project.fanout(&["resume", "--json"]).ok();
        assert_eq!(resumed.json()["warnings"], json!([]));
        project.git(&["-C", "../origin", "rev-parse", "--verify", "fanout/state"]);
    }
}

#[test]
fn a_neighbouring_branch_is_not_in_the_way_and_one_of_the_same_name_is_named() {
    let project = Project::new();
    project.git(&["branch", "fanout/stateful"]);
    assert!(!project.fanout(&["doctor"]).text().contains("state branch"));
    project.git(&["branch", "fanout/state"]);
    project
        .fanout(&["doctor"])
        .says("If the branch is yours, rename it.");
}
