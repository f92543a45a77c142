//! Which paths a task may change. Tools ask before a write, and the gate judges the final commit the same way.

use serde::{Deserialize, Serialize};

use super::scope::Scope;

pub const CONFIG_FILE: &str = "fanout.toml";

/// One path that differs between two trees. A rename is a deletion and an addition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Gate {
    pub write: Scope,
    /// The config's `shared` files and the task's `updates`.
    pub shared: Scope,
    pub protect: Scope,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stray {
    Outside,
    Protected,
}

impl Gate {
    /// Why `path` may not change, if it may not. `existed` says whether the task's base commit has it.
    pub fn stray(&self, path: &str, existed: bool) -> Option<Stray> {
        if self.write.names(path) {
            None
        } else if !self.write.contains(path) && !self.shared.contains(path) {
            Some(Stray::Outside)
        } else if self.protects(path, existed) {
            Some(Stray::Protected)
        } else {
            None
        }
    }

    /// Whether only a scope that names this very file may change it.
    pub fn protects(&self, path: &str, existed: bool) -> bool {
        path.eq_ignore_ascii_case(CONFIG_FILE) || existed && self.protect.contains(path)
    }

    pub fn judge(&self, change: &Change) -> Option<Stray> {
        self.stray(&change.path, change.kind != ChangeKind::Added)
    }
}
