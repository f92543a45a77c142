//! The output limit of a turn whose profile sets none. It doubles when a reply is cut off, until the model refuses.
//! Each change is a record, so that no wait or restart pays again for a limit that was too low.

use super::transcript::Record;
use crate::model::Model;

/// A smaller number in a refusal is a status or a part of a name.
const LEAST: u64 = 1024;

struct Change {
    tokens: u64,
    /// The model allows no more.
    is_most: bool,
}

/// The limit that the turn has come to, if it has changed.
pub fn current(turn: &[Record]) -> Option<u64> {
    Some(changes(turn).next_back()?.tokens)
}

fn changes(turn: &[Record]) -> impl DoubleEndedIterator<Item = Change> {
    turn.iter().filter_map(|record| match *record {
        Record::OutputLimit { tokens, is_most } => Some(Change { tokens, is_most }),
        _ => None,
    })
}

/// For a reply that was cut off after a prompt of `context` tokens.
pub fn raised(turn: &[Record], model: &Model, context: u64) -> Option<Record> {
    if changes(turn).next_back().is_some_and(|last| last.is_most) {
        return None;
    }
    Some(Record::OutputLimit {
        tokens: model.more_output(context)?,
        is_most: false,
    })
}

/// For a call that was refused with `words`: the model's own limit if they name it, or else the last lower one.
pub fn lowered(turn: &[Record], sent: u64, usual: u64, words: &str) -> Option<Record> {
    // A number that is joined to a word, as in gpt-4o-2024-08-06, is part of a name.
    let numbers = words
        .split(|c: char| !c.is_alphanumeric() && !"-_".contains(c))
        .filter_map(|word| word.parse::<u64>().ok());
    let named = numbers.filter(|number| (LEAST..sent).contains(number));
    let earlier = changes(turn).map(|change| change.tokens).chain([usual]);
    let earlier = earlier.filter(|tokens| *tokens < sent);
    Some(Record::OutputLimit {
        tokens: named.max().or(earlier.max())?,
        is_most: true,
    })
}
