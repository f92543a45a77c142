//! What is remembered of an agent's conversation between turns, and across restarts of the engine.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::plan::money::{Money, Tokens};
use crate::plan::outcome::Outcome;
use crate::sync::lock;

const FILE: &str = "agent.json";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 * 1024 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    version: u32,
    /// The agent that `id` means something to.
    agent: String,
    /// Set once the agent has taken in the opening, as it may store nothing before.
    pub id: Option<String>,
    pub cwd: PathBuf,
    /// The last turn whose message the agent has taken in.
    pub heard: Option<u64>,
    /// Steering and refusals that it has yet to take in.
    pub unheard: Vec<String>,
    /// What it asked or gave up with, and in which turn. It outranks whatever it says afterwards.
    pub ending: Option<(u64, Outcome)>,
    /// A turn is under way. One that finds this set follows a crash, which took the last report with it.
    pub running: bool,
    pub ticked: Vec<String>,
    /// The agent's own running totals, as far as they are charged.
    pub tokens: Tokens,
    pub cost: Money,
    /// The model that it last named, for a report that names none.
    pub model: Option<String>,
    /// Earlier turns, for a command, which remembers nothing itself.
    pub history: String,
}

#[derive(Clone)]
pub struct Session {
    path: PathBuf,
    memory: Arc<Mutex<Memory>>,
}

impl Session {
    /// A file that is damaged, of another version or of another agent gives a conversation that starts afresh.
    pub fn load(folder: &Path, agent: &str) -> Self {
        let path = folder.join(FILE);
        let file =
            std::fs::File::open(&path).map(|file| std::io::BufReader::new(file.take(MAX_BYTES)));
        let stored = file
            .ok()
            .and_then(|file| serde_json::from_reader::<_, Memory>(file).ok());
        let fresh = Memory {
            version: VERSION,
            agent: agent.to_owned(),
            ..Memory::default()
        };
        let memory = match stored.filter(|stored| stored.version == VERSION) {
            Some(stored) if stored.agent == agent => stored,
            Some(other) => Memory {
                heard: other.heard,
                unheard: other.unheard,
                ..fresh
            },
            None => fresh,
        };
        Self {
            path,
            memory: Arc::new(Mutex::new(memory)),
        }
    }

    pub fn get<T>(&self, read: impl FnOnce(&Memory) -> T) -> T {
        read(&lock(&self.memory))
    }

    /// A change that can't be stored costs only a fresh start after a restart, so it doesn't stop the work.
    pub fn update<T>(&self, change: impl FnOnce(&mut Memory) -> T) -> T {
        let mut memory = lock(&self.memory);
        let before = memory.clone();
        let result = change(&mut memory);
        if *memory != before
            && let Err(error) = self.store(&memory)
        {
            tracing::warn!("could not write {}: {error}", self.path.display());
        }
        result
    }

    fn store(&self, memory: &Memory) -> std::io::Result<()> {
        let beside = self.path.with_extension("new");
        std::fs::write(&beside, serde_json::to_vec(memory)?)?;
        std::fs::rename(beside, &self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversation_is_resumed_only_by_its_own_agent_and_from_a_sound_file() {
        let folder = tempfile::tempdir().unwrap();
        let id = |agent| Session::load(folder.path(), agent).get(|memory| memory.id.clone());
        Session::load(folder.path(), "a").update(|memory| memory.id = Some("7".into()));
        assert_eq!((id("a"), id("b")), (Some("7".into()), None));
        for content in [
            r#"{"version": 2, "agent": "a", "id": "7"}"#,
            r#"{"version": 1, "agent": "a", "id"#,
        ] {
            std::fs::write(folder.path().join(FILE), content).unwrap();
            assert_eq!(id("a"), None);
        }
    }
}
