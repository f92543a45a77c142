//! What the strict level adds to a command.

use std::time::Instant;

use super::{ROUNDS, fanout, median};
use crate::support::kernel::lacking_namespaces;
use crate::support::project::{Project, task};

const COMMANDS: usize = 100;
const STORES: [&str; 8] = [
    ".ssh/id",
    ".aws/credentials",
    ".netrc",
    ".npmrc",
    ".config/gh/hosts.yml",
    ".cargo/credentials.toml",
    ".docker/config.json",
    ".claude/settings.json",
];

/// Milliseconds for the first of a task's checks, which has to make the network; and for the whole run, divided by the
/// number of checks.
fn checks(project: &Project, level: &str, has_namespaces: bool) -> [f64; 2] {
    let id = format!("t{}", project.slices("main").len());
    let checks: Vec<_> = (0..COMMANDS).map(|n| format!("true {n}")).collect();
    let plan = format!(
        "{}verify = {checks:?}\n",
        task(&id, &id, &format!("touch {id}"))
    );
    let mut command = fanout(
        project,
        &["run", project.plan(&plan), "--yes", "--sandbox", level],
    );
    if !has_namespaces {
        command = lacking_namespaces(command);
    }
    let started = Instant::now();
    assert!(command.output().unwrap().status.success());
    let whole = started.elapsed().as_secs_f64() * 1e3;
    project.wait_for_no_engine();

    let shown = project
        .fanout(&["show", &id, "--json", "--full"])
        .ok()
        .json();
    let first = shown["evidence"][0]["millis"].as_f64().unwrap();
    [first, whole / COMMANDS as f64]
}

#[test]
#[ignore = "a benchmark"]
fn a_command_under_strict() {
    let project = Project::new();
    for store in STORES {
        project.write(project.home.join(store), "made-up");
    }
    // Landlock is given each entry beside a hidden one.
    for folder in ["", ".config", ".local/share"] {
        for n in 0..100 {
            project.write(
                project.home.join(folder).join(format!("entry-{n}/file")),
                "",
            );
        }
    }
    for has_namespaces in [true, false] {
        let round = |_| ["writes", "strict"].map(|level| checks(&project, level, has_namespaces));
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        for (at, what) in ["a job's first command", "a command"]
            .into_iter()
            .enumerate()
        {
            let [writes, strict] =
                [0, 1].map(|level| median(rounds.iter().map(|it| it[level][at])));
            println!(
                "namespaces {has_namespaces}: {what} takes {writes:.1} ms, and {strict:.1} ms under strict: {:.1} ms more",
                strict - writes
            );
        }
    }
}
