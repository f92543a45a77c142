//! Marks a task done in its list, and moves the list's stated score with it. No other byte changes.

use super::document::{Document, Edit};
use super::draft::Draft;
use super::parsed::Parsed;
use super::status::Status;
use super::{json, score};

/// The list with a task ticked: the one with this packet's hash, by preference under `id`, since numbers shift.
/// `None` if the list no longer words any task that way, has it ticked already, or would read otherwise with the tick.
pub fn tick(file: &str, bytes: &[u8], id: &str, hash: &str) -> Option<Vec<u8>> {
    let document = Document::new(file, bytes).ok()?;
    if json::is_json(file, &document) {
        return json::tick(file, &document, id, hash);
    }
    let lines = document.lines();
    let parsed = Parsed::new(file, &document, &lines).ok()?;
    let named = parsed
        .drafts
        .iter()
        .zip(&parsed.ids)
        .filter(|(_, own)| *own == id)
        .map(|(draft, _)| draft);
    let others = parsed
        .drafts
        .iter()
        .filter(|draft| draft.id.is_none() && draft.status() != Status::Done);
    let draft = named
        .chain(others)
        .find(|draft| draft.packet(id).hash() == hash)?;
    if draft.status() == Status::Done {
        return None;
    }

    let marks: Vec<Edit> = draft
        .body
        .marks
        .iter()
        .map(|mark| mark.tick.clone())
        .collect();
    let scores = lines
        .iter()
        .flat_map(|line| score::moved(&document, line, &parsed.drafts, draft).unwrap_or_default());
    // A score that is part of a task's text stays as it is.
    let ways = [marks.iter().cloned().chain(scores).collect(), marks].into_iter();
    ways.map(|edits| document.edited(edits))
        .find(|ticked| reads_the_same(file, &parsed, draft, ticked) == Some(true))
}

/// In an odd list a tick can reword a task, as after a title that is only a dash, and that task would then run again.
fn reads_the_same(file: &str, before: &Parsed, ticked: &Draft, bytes: &[u8]) -> Option<bool> {
    let document = Document::new(file, bytes).ok()?;
    let after = Parsed::new(file, &document, &document.lines()).ok()?;
    let is_same = |((old, new), id): ((&Draft, &Draft), &String)| {
        let is_verbatim = (&old.title, &old.body.details, &old.body.items)
            == (&new.title, &new.body.details, &new.body.items);
        let is_done = old.status() == Status::Done || std::ptr::eq(old, ticked);
        (new.status() == Status::Done) == is_done
            && (is_verbatim || old.packet(id).hash() == new.packet(id).hash())
    };
    Some(
        before.ids == after.ids
            && before
                .drafts
                .iter()
                .zip(&after.drafts)
                .zip(&after.ids)
                .all(is_same),
    )
}
