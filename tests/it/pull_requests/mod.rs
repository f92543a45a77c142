//! `fanout pr`, and the commits that it sends.

mod commits;
mod each;
mod follow;
mod forks;
mod text;

use crate::support::forge::Forge;
use crate::support::project::Project;

type Host = fn(&Project) -> Forge;

/// Puts the project on a forge, and on the new branch `topic`.
fn on_topic(project: &Project, host: Host) -> Forge {
    let forge = host(project);
    project.git(&["switch", "-qc", "topic"]);
    forge
}

/// A pull request's text without fanout's marks, and with every commit's id as `COMMIT`.
fn as_read(body: &str) -> String {
    let cell = |cell: &str| match cell.len() >= 7 && cell.bytes().all(|it| it.is_ascii_hexdigit()) {
        true => "COMMIT".to_owned(),
        false => cell.to_owned(),
    };
    let lines = body.lines().filter(|line| !line.contains("fanout:"));
    let lines = lines.map(|line| Vec::from_iter(line.split(" | ").map(cell)).join(" | "));
    Vec::from_iter(lines).join("\n")
}
