//! The ways on when a plan, a branch or the machine is not as it was taken to be.

mod amending;
mod blame;
mod branches;
mod no_change;
mod overnight;
mod path_checks;
mod red_branch;
mod replacing;
mod scope_requests;

use crate::support::project::Project;

/// A project whose worker is this script. Each of its runs adds the task's id to `$NOTES/work`.
fn with_worker(script: &str, config: &str) -> Project {
    let project = Project::new();
    project.script(
        project.root.join("bin/worker"),
        &format!("echo $FANOUT_TASK >> $NOTES/work\n{script}"),
    );
    project.user_config(&format!(
        "{config}\n[profile.script]\ncommand = 'worker'\nfix_rounds = 1\n[roles]\nworker = 'script'\n"
    ));
    project
}

/// A task for that worker. Keys written after it belong to it.
fn for_worker(id: &str, write: &[&str], check: &str) -> String {
    format!("[[task]]\nid = '{id}'\ngoal = 'Do {id}'\nwrite = {write:?}\nverify = {check:?}\n")
}

fn trailers(project: &Project, key: &str) -> String {
    let format = format!("--format=%(trailers:key={key},valueonly)");
    project.git(&["log", "-1", &format, "main"])
}
