//! Checks and workers on other machines.

mod checks;
mod inputs;
mod losses;
mod reaching;
mod slurm;
mod soak;
mod ssh;
mod workers;

use crate::support::hosts::NOTHING_HERE;
use crate::support::project::{Project, Running};

/// A project that runs everything on the launched host `big`.
fn on_big(project: Project) -> Project {
    project.hosts_config(&(project.launched_host("big") + NOTHING_HERE));
    project
}

fn start(project: &Project, plan: &str) -> Running {
    project.spawn(&["run", project.plan(plan), "--yes", "--json"])
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
