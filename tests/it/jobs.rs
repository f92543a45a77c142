//! What holds for every job: its time limit, and that a step which could not be done never counts as passed.

use crate::support::project::{Project, adds, checked, task};

#[test]
fn a_command_that_runs_out_of_time_fails_with_its_work_saved_and_frees_its_slot() {
    let project = Project::with(&[("fanout.toml", "check_minutes = 0.05\n")]);
    project.user_config("workers = 1");
    let hung = task("hung", "hung.txt", "echo begun > hung.txt; sleep 600");
    let ran = project.run(&checked("true", &[hung, adds("b")])).exits(1);

    let reason = ran.reason("hung");
    assert!(
        reason.contains("ran out of time after 3 s") && reason.contains("`check_minutes`"),
        "{reason}"
    );
    assert_eq!(project.saved("hung.txt"), ["begun\n"]);
    assert_eq!(project.slices("main"), ["b"]);
}

#[test]
fn a_slice_does_not_land_if_the_search_for_conflict_markers_fails() {
    let project = Project::new();
    project.run(&checked("true", &[adds("a")])).ok();
    let tip = project.git(&["rev-parse", "main"]);

    let git = project.sh("command -v git").ok().stdout;
    let failing_grep = format!(
        "case \" $* \" in *' grep '*) echo 'fatal: out of memory' >&2; exit 128;; esac\nexec {} \"$@\"",
        git.trim()
    );
    project.script("../bin/git", &failing_grep);

    project
        .fanout(&["revert", "a", "--yes"])
        .exits(1)
        .says("git could not search: out of memory");
    assert_eq!(project.git(&["rev-parse", "main"]), tip);
}
