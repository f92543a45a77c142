//! Answers an agent's requests for permission, the same way whatever its protocol. A refusal says why.
//!
//! This spares a paid round and keeps the agent on course. The gate judges the diff whatever is allowed here.

use std::path::{Component, Path};

use super::session::Session;
use crate::agent::{Assignment, Host, PaneEvent, Worktree};
use crate::text;

/// A person can't judge more than this on a card, and must see all of what they allow.
const MAX_REQUEST_BYTES: usize = 4000;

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
        let Assignment {
            launcher,
            archive,
            gate,
            role,
            ..
        } = &self.assignment;
        let worktree = Worktree::new(&launcher.cwd, archive).map_err(|error| error.full())?;
        match (permission, gate) {
            (PermissionRequest::Own, _) => Ok(()),
            (PermissionRequest::Read(paths), _) => {
                paths.iter().filter_map(|path| self.inside(path)).try_for_each(|path| worktree.may_read(&path))
            }
            (_, None) => Err(format!("As {} you may only read and search.", role.name())),
            _ if self.session.get(|memory| memory.ending.is_some()) => {
                Err("You have asked or given up, so end your turn.".into())
            }
            (PermissionRequest::Run, _) => Ok(()),
            (PermissionRequest::Edit(paths), Some(gate)) => {
                for path in paths.iter().filter(|path| !self.temporary(path)) {
                    let outside = || format!("{} is outside the worktree.", text::clip(&text::visible(path), 200));
                    let place = worktree.place(&self.inside(path).ok_or_else(outside)?, |_| false)?;
                    place.may_change(gate, launcher).await?;
                }
                Ok(())
            }
            (PermissionRequest::Other(what), _) if what.len() > MAX_REQUEST_BYTES => {
                Err("That needs a person's permission, and is too long to show to one. Do it in smaller steps.".into())
            }
            (PermissionRequest::Other(what), _) => {
                let request =
                    format!("{} asks to {}", super::program::name(&self.assignment.profile), text::visible(&what));
                self.host
                    .permit(request)
                    .await
                    .then_some(())
                    .ok_or_else(|| "The user declined that. Work without it, or give_up.".into())
            }
        }
    }

    /// The path from the worktree's root, by its spelling alone.
    pub fn inside(&self, path: &str) -> Option<String> {
        let (path, root) = (Path::new(path), &self.assignment.launcher.cwd);
        let below = || {
            path.strip_prefix(root)
                .ok()
                .or_else(|| path.strip_prefix(root.canonicalize().ok()?).ok())
        };
        Some(
            if path.is_relative() { path } else { below()? }
                .to_string_lossy()
                .into_owned(),
        )
    }

    fn temporary(&self, path: &str) -> bool {
        let plain = self.inside(path).is_none()
            && !Path::new(path)
                .components()
                .any(|part| part == Component::ParentDir);
        plain
            && self
                .assignment
                .launcher
                .env
                .get("TMPDIR")
                .is_some_and(|folder| Path::new(path).starts_with(folder))
    }
}
