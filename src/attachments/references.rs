//! The names under which a thread's attachments reach packets.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::agent::split_range;
use crate::error::{Context, Result};
use crate::plan::closes::Closes;
use crate::plan::packet::{Kind, Packet};
use crate::store;

/// In the thread's folder.
const FILE: &str = "attachments-1.json";
/// The entry for the issues that the last message asked to have resolved. No attachment has this name.
const TO_RESOLVE: &str = "\nto resolve";

/// From a name as the coordinator may write it in `read` to the entry that a worker can use.
#[derive(Default, Serialize, Deserialize)]
pub struct References(BTreeMap<String, String>);

impl References {
    pub fn of_thread(folder: &Path) -> Self {
        let bytes = std::fs::read(folder.join(FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn keep(&mut self, newer: &Self, folder: &Path) -> Result<()> {
        if self.0.remove(TO_RESOLVE).is_none() && newer.0.is_empty() {
            return Ok(());
        }
        self.0.extend(newer.0.clone());
        let json = serde_json::to_vec(self).context("keep the attachments' names")?;
        store::replace(&folder.join(FILE), &json)
    }

    pub(super) fn add(&mut self, name: String, entry: &str) {
        self.0.insert(name, entry.to_owned());
    }

    pub(super) fn add_to_resolve(&mut self, issue: u64) {
        *self.0.entry(TO_RESOLVE.into()).or_default() += &format!("{issue} ");
    }

    pub fn fill_in(&self, packets: &mut [Packet]) {
        self.close_issues(packets);
        for entry in packets.iter_mut().flat_map(|packet| &mut packet.read.0) {
            let (name, _) = split_range(entry);
            if let Some(known) = self.0.get(entry) {
                entry.clone_from(known);
            } else if let Some(whole) = self.0.get(name) {
                *entry = format!("{}{}", split_range(whole).0, &entry[name.len()..]);
            }
        }
    }

    /// An edit closes the issues that it is given to read. One that is to be resolved and that none is given, all close.
    fn close_issues(&self, packets: &mut [Packet]) {
        let mut edits: Vec<_> = packets.iter_mut().collect();
        edits.retain(|packet| packet.kind == Kind::Edit);
        for packet in &mut edits {
            for entry in packet.read.0.clone() {
                if let Closes::Issue(issue) = Closes::parse(&entry)
                    && self.0.contains_key(&entry)
                {
                    close(packet, issue);
                }
            }
        }

        let to_resolve = self.0.get(TO_RESOLVE).map_or("", String::as_str);
        for issue in to_resolve.split(' ').flat_map(str::parse) {
            if !edits.iter().any(|packet| closes(packet, issue)) {
                for packet in &mut edits {
                    close(packet, issue);
                }
            }
        }
    }
}

fn closes(packet: &Packet, issue: u64) -> bool {
    packet.issues().any(|own| own == issue)
}

fn close(packet: &mut Packet, issue: u64) {
    if !closes(packet, issue) {
        packet.closes.0.push(Closes::Issue(issue).to_string());
    }
}
