//! Answers an agent's requests for permission, the same way whatever its protocol. A refusal says why.
//!
//! This spares a paid round and keeps the agent on course. The gate judges the diff whatever is allowed here.

use std::path::{Component, Path};

use super::session::Session;
use crate::agent::{Assignment, Host, PaneEvent, Worktree};
use crate::plan::gate::Gate;
use crate::text;

/// A person can't judge more than this on a card, and must see all of what they allow.
const MAX_REQUEST_BYTES: usize = 4000;
const TOO_LONG: &str =
    "That needs a person's permission, and is too long to show to one. Do it in smaller steps.";

#[derive(Clone)]
pub struct Policy {
    pub assignment: Assignment,
    pub host: Host,
    pub session: Session,
}

#[derive(Debug)]
pub enum PermissionRequest {
    /// One of fanout's own tools.
    Own,
    Read(Vec<String>),
    Edit(Vec<String>),
    /// A command within the agent's confinement.
    Run,
    /// What only a person can allow, as the end of "it asks to".
    Other(String),
}

impl Policy {
    pub async fn judge(&self, permission: PermissionRequest) -> Result<(), String> {
        let verdict = self.decide(permission).await;
        if let Err(why) = &verdict {
            self.host.show(PaneEvent::Notice(&format!(
                "Refused: {}",
                text::clip(&text::one_line(why), 300)
            )));
        }
        verdict
    }

    async fn decide(&self, permission: PermissionRequest) -> Result<(), String> {
        let assignment = &self.assignment;
        let worktree = Worktree::new(&assignment.launcher.cwd, &assignment.archive)
            .map_err(|error| error.full())?;
        match (permission, &assignment.gate) {
            (PermissionRequest::Own, _) => Ok(()),
            (PermissionRequest::Read(paths), _) => {
                for path in paths.iter().filter_map(|path| self.inside(path)) {
                    worktree.may_read(&path)?;
                }
                Ok(())
            }
            (_, None) => {
                let role = assignment.role.name();
                Err(format!("As {role} you may only read and search."))
            }
            _ if self.session.get(|memory| memory.ending.is_some()) => {
                Err("You have asked or given up, so end your turn.".into())
            }
            (PermissionRequest::Run, _) => Ok(()),
            (PermissionRequest::Edit(paths), Some(gate)) => {
                for path in &paths {
                    self.may_edit(path, gate, &worktree).await?;
                }
                Ok(())
            }
            (PermissionRequest::Other(what), _) => self.ask_a_person(&what).await,
        }
    }

    async fn may_edit(
        &self,
        path: &str,
        gate: &Gate,
        worktree: &Worktree<'_>,
    ) -> Result<(), String> {
        match self.inside(path) {
            Some(inside) => {
                let place = worktree.place(&inside, |_| false)?;
                let launcher = &self.assignment.launcher;
                place.may_change(gate, launcher, &self.host.cancel).await
            }
            None if self.is_temporary(Path::new(path)) => Ok(()),
            None => {
                let shown = text::clip(&text::visible(path), 200);
                Err(format!("{shown} is outside the worktree."))
            }
        }
    }

    async fn ask_a_person(&self, what: &str) -> Result<(), String> {
        if what.len() > MAX_REQUEST_BYTES {
            return Err(TOO_LONG.into());
        }
        let name = super::program::name(&self.assignment.profile);
        let request = format!("{name} asks to {}", text::visible(what));
        if self.host.permit(request).await {
            Ok(())
        } else {
            Err("The user declined that. Work without it, or give_up.".into())
        }
    }

    /// The path from the worktree's root, by its spelling alone.
    pub fn inside(&self, path: &str) -> Option<String> {
        let root = &self.assignment.launcher.cwd;
        let mut path = Path::new(path);
        if path.is_absolute() {
            path = match path.strip_prefix(root) {
                Ok(below) => below,
                Err(_) => path.strip_prefix(root.canonicalize().ok()?).ok()?,
            };
        }
        Some(path.to_string_lossy().into_owned())
    }

    fn is_temporary(&self, path: &Path) -> bool {
        let climbs = path.components().any(|part| part == Component::ParentDir);
        let folder = self.assignment.launcher.env.get("TMPDIR");
        !climbs && folder.is_some_and(|folder| path.starts_with(folder))
    }
}
