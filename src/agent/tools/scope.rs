//! `request_scope`: a worker asks for paths that its scope lacks. The answer comes as its next turn's message.

use super::Worktree;
use super::arguments::RequestScope;
use crate::agent::Assignment;
use crate::plan::outcome::Outcome;
use crate::text;

const MOST_PATHS: usize = 20;
const REASON_BYTES: usize = 4000;

pub const IN_SCOPE_ALREADY: &str = "Those are in your scope already. Go on.";

/// How the turn ends. `None` if the worker may write all of them already.
pub fn request_scope(
    assignment: &Assignment,
    request: RequestScope,
) -> Result<Option<Outcome>, String> {
    if request.paths.is_empty() || request.paths.len() > MOST_PATHS {
        return Err(format!(
            "`paths` is required, as a list of 1 to {MOST_PATHS} files or folders."
        ));
    }
    let worktree = Worktree::new(&assignment.launcher.cwd, &assignment.archive)
        .map_err(|error| error.full())?;

    let mut paths = Vec::new();
    for written in request.paths.iter() {
        if written.trim().is_empty() || written.contains(['*', '?']) {
            return Err("Name files or folders in `paths`, with no wildcard.".into());
        }
        let mut path = worktree.place(written, |_| false)?.path;
        if path.is_empty() {
            path = ".".into();
        }
        let gate = assignment.gate.as_ref();
        if gate.is_some_and(|gate| gate.stray(&path, true).is_some()) && !paths.contains(&path) {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        return Ok(None);
    }
    let reason = match request.reason.trim() {
        "" => "It gave no reason.".into(),
        reason => text::clip(reason, REASON_BYTES),
    };
    Ok(Some(Outcome::WantsScope { paths, reason }))
}
