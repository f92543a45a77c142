//! `tick`: an explorer's items. What is ticked is read from the transcript, so a restart loses nothing.

use super::arguments::Tick;
use super::{ToolResult, Tools};
use crate::agent::transcript::{Answer, Transcript};
use crate::agent::{PaneEvent, items};
use crate::text;

impl Tools<'_> {
    pub(super) fn tick(
        &self,
        tick: Tick,
        transcript: &Transcript,
        answer: &mut Answer,
    ) -> ToolResult {
        let open = self.open_items(transcript);
        if open.is_empty() {
            return Err("Nothing is left to tick. Give your report.".into());
        }
        let named = items::named(&self.assignment.items, &tick.item);
        let Some(item) = named.filter(|item| open.contains(item)) else {
            return Err(format!(
                "That is not an open item. Give the text or number of one of: {}.",
                text::some_of(open, 20)
            ));
        };

        let finding = if tick.finding.is_empty() {
            "covered"
        } else {
            &tick.finding
        };
        answer.tick = Some((item.clone(), text::clip(finding, 1000)));
        let left = open.iter().filter(|other| **other != item).count();
        Ok(format!("Ticked. {left} left."))
    }

    fn open_items(&self, transcript: &Transcript) -> Vec<&String> {
        let ticked: Vec<_> = transcript
            .answers()
            .filter_map(|answer| Some(&answer.tick.as_ref()?.0))
            .collect();
        let items = self.assignment.items.iter();
        items.filter(|item| !ticked.contains(item)).collect()
    }

    pub fn show_items(&self, transcript: &Transcript) {
        let total = self.assignment.items.len();
        if total > 0 {
            let ticked = total - self.open_items(transcript).len();
            self.host.show(PaneEvent::Items(ticked, total));
        }
    }

    pub fn report(&self, words: &str, transcript: &Transcript) -> String {
        items::report(words, &self.open_items(transcript))
    }
}
