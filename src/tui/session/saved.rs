//! What the TUI keeps between visits. Nothing is decided from this file, so one that can't be read counts as empty.

use serde::{Deserialize, Serialize};

use crate::query::review::{Revision, Revisions};
use crate::store;
use crate::store::layout::Layout;
use crate::tui::app::Visit;

const FORMAT: u32 = 1;
const FILE: &str = "tui.json";
const MESSAGES_KEPT: usize = 200;
const REVIEWS_KEPT: usize = 1_000;
const HISTORY_BYTES: usize = 512 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Saved {
    format: u32,
    pub visit: Option<Visit>,
    /// What was typed, oldest first.
    pub history: Vec<String>,
    /// What was last reviewed of each task, by its slug. Oldest first.
    #[serde(default)]
    pub reviewed: Vec<(String, Revision)>,
}

impl Saved {
    pub fn mark_reviewed(&mut self, revisions: Revisions) {
        self.reviewed
            .retain(|(task, _)| !revisions.contains_key(task));
        self.reviewed.extend(revisions);
        let excess = self.reviewed.len().saturating_sub(REVIEWS_KEPT);
        self.reviewed.drain(..excess);
    }

    pub fn remember(&mut self, text: String) {
        if !text.trim().is_empty() {
            self.history.retain(|earlier| *earlier != text);
            self.history.push(text);
        }
        let bytes = |history: &[String]| history.iter().map(String::len).sum::<usize>();
        while self.history.len() > MESSAGES_KEPT
            || self.history.len() > 1 && bytes(&self.history) > HISTORY_BYTES
        {
            self.history.remove(0);
        }
    }
}

pub fn read(layout: &Layout) -> Saved {
    let bytes = std::fs::read(layout.folder.join(FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes)
        .ok()
        .filter(|saved: &Saved| saved.format == FORMAT)
        .unwrap_or_default()
}

/// Reads the file again first, as another terminal may have written it.
pub fn change(layout: &Layout, change: impl FnOnce(&mut Saved)) {
    let mut saved = Saved {
        format: FORMAT,
        ..read(layout)
    };
    change(&mut saved);
    if let Ok(bytes) = serde_json::to_vec(&saved) {
        let _ = store::replace(&layout.folder.join(FILE), &bytes);
    }
}
