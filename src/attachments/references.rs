//! The names under which a thread's attachments reach packets.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::agent::split_range;
use crate::error::{Context, Result};
use crate::plan::packet::Packet;
use crate::store;

/// In the thread's folder.
const FILE: &str = "attachments-1.json";

/// From a name as the coordinator may write it in `read` to the entry that a worker can use.
#[derive(Default, Serialize, Deserialize)]
pub struct References(BTreeMap<String, String>);

impl References {
    pub fn of_thread(folder: &Path) -> Self {
        let bytes = std::fs::read(folder.join(FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn keep(&mut self, newer: &Self, folder: &Path) -> Result<()> {
        if newer.0.is_empty() {
            return Ok(());
        }
        self.0.extend(newer.0.clone());
        let json = serde_json::to_vec(self).context("keep the attachments' names")?;
        store::replace(&folder.join(FILE), &json)
    }

    pub(super) fn add(&mut self, name: String, entry: &str) {
        self.0.insert(name, entry.to_owned());
    }

    pub fn fill_in(&self, packets: &mut [Packet]) {
        for entry in packets.iter_mut().flat_map(|packet| &mut packet.read.0) {
            let (name, _) = split_range(entry);
            if let Some(known) = self.0.get(entry) {
                entry.clone_from(known);
            } else if let Some(whole) = self.0.get(name) {
                *entry = format!("{}{}", split_range(whole).0, &entry[name.len()..]);
            }
        }
    }
}
