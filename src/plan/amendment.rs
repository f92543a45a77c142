//! A change to a task that has not landed, as people and models give it.

use serde::{Deserialize, Serialize};

use super::packet::{List, Packet};
use super::task::Task;
use super::toml_text;
use crate::error::{Context, Error, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Amendment {
    Fields(Fields),
    /// As a person left it in the editor.
    Packet(Box<Packet>),
}

/// Each list that is given stands in place of the task's own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fields {
    pub goal: Option<String>,
    pub write: Option<List>,
    pub verify: Option<List>,
    pub after: Option<List>,
}

impl Task {
    /// Its packet, with all that its scope has gained.
    pub fn current_packet(&self) -> Packet {
        Packet {
            write: self.scope.entries().iter().collect(),
            ..self.spec.packet.clone()
        }
    }

    /// What a person gets in the editor.
    pub fn packet_to_edit(&self) -> Result<String> {
        let toml = toml::to_string(&self.current_packet()).context("write the task")?;
        Ok(format!(
            "# Save and close to amend the task, which keeps its work. `fanout schema plan` lists the keys.\n{toml}"
        ))
    }
}

impl Packet {
    /// Whether the two agree in all that chooses who does a task.
    pub fn is_for_the_same_worker(&self, other: &Self) -> bool {
        self.profile == other.profile
            && self.preset == other.preset
            && self.size == other.size
            && self.run.is_some() == other.run.is_some()
    }
}

impl Amendment {
    pub fn from_editor(text: &str) -> Result<Self> {
        Ok(Self::Packet(Box::new(toml_text::parse("the task", text)?)))
    }

    /// The task's packet once this is made. It has not been validated.
    pub fn applied_to(self, task: &Task) -> Result<Packet> {
        let old = task.current_packet();
        let new = match self {
            Self::Packet(packet) => *packet,
            Self::Fields(fields) => fields.applied_to(old.clone()),
        };
        let fixed = [
            ("id", new.id != old.id),
            ("kind", new.kind != old.kind),
            ("each", new.each != old.each),
            ("replaces", new.replaces != old.replaces),
        ];
        match fixed.iter().find(|(_, is_changed)| *is_changed) {
            Some((key, _)) => Err(Error::refused(format!("a task's `{key}` can't be amended"))
                .hint(format!(
                    "Put it back, or run a new task with `replaces = \"{}\"`.",
                    old.id
                ))),
            None => Ok(new),
        }
    }
}

impl Fields {
    pub fn applied_to(self, old: Packet) -> Packet {
        // An empty word is how a command line gives an empty list.
        let or = |new: Option<List>, old: List| match new {
            Some(new) => new.iter().filter(|word| !word.trim().is_empty()).collect(),
            None => old,
        };
        Packet {
            goal: self.goal.unwrap_or(old.goal),
            write: or(self.write, old.write),
            verify: or(self.verify, old.verify),
            after: or(self.after, old.after),
            ..old
        }
    }
}
