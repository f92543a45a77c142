//! Tells a paste that came without brackets from typing, by its speed. Read as keys, each of its lines would be sent.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyModifiers};

/// Nobody types two keys so close together.
const FASTER_THAN_TYPING: Duration = Duration::from_millis(5);
/// How long an Enter that came that fast waits for a further line.
const NEXT_LINE: Duration = Duration::from_millis(30);
/// A paste may come in pieces this far apart.
const NEXT_PIECE: Duration = Duration::from_millis(150);
/// So many keys at once, with a space among them, are text even if they make one line.
const LONG_LINE: usize = 40;

#[derive(Default)]
pub struct Pastes {
    /// Keys that ended in Enter, until it is known whether more follow.
    held: Vec<Event>,
    last_key: Option<Instant>,
    /// How many keys have come one by one, each faster than typing.
    rushed: usize,
    is_pasting: bool,
    /// A piece ended in the first half of a CRLF.
    ended_in_return: bool,
}

impl Pastes {
    /// How soon `take` must be called again, even with no event.
    pub fn patience(&self) -> Option<Duration> {
        (!self.held.is_empty()).then_some(NEXT_LINE)
    }

    /// Takes the events that have come together, and gives those to act on now.
    pub fn take(&mut self, events: Vec<Event>, now: Instant) -> Vec<Event> {
        let mut run = std::mem::take(&mut self.held);
        if events.is_empty() {
            return as_one_line(run);
        }
        let gap = self.last_key.replace(now).map(|last| now - last);
        self.is_pasting &= gap.is_some_and(|gap| gap < NEXT_PIECE);
        let follows_fast = gap.is_some_and(|gap| gap < FASTER_THAN_TYPING);
        let is_fast = follows_fast || events.len() > 1;
        self.rushed = if follows_fast { self.rushed + 1 } else { 0 };

        let mut taken = Vec::new();
        for event in events {
            if character(&event).is_some() {
                run.push(event);
                continue;
            }
            taken.extend(self.finish(std::mem::take(&mut run)));
            taken.push(event);
            self.is_pasting = false;
        }
        let text = text_of(&run);
        if is_fast && !self.is_pasting && text.ends_with('\r') && !self.has_lines(&text) {
            self.held = run;
        } else {
            taken.extend(self.finish(run));
        }
        taken
    }

    /// Words follow a line break. A key or two around an Enter may only have been typed ahead.
    fn has_lines(&self, text: &str) -> bool {
        let Some((first, rest)) = text.split_once('\r') else {
            return false;
        };
        let size = |part: &str| part.chars().filter(|c| !c.is_whitespace()).count();
        size(rest) > 0 && self.rushed + size(first) + size(rest) > 3
    }

    fn finish(&mut self, run: Vec<Event>) -> Vec<Event> {
        let text = text_of(&run);
        if text.is_empty() || !self.is_pasting && !self.has_lines(&text) {
            return as_one_line(run);
        }
        let is_split = self.is_pasting && self.ended_in_return;
        self.is_pasting = true;
        self.ended_in_return = text.ends_with('\r');
        let rest = text.strip_prefix('\n').filter(|_| is_split);
        vec![Event::Paste(rest.unwrap_or(&text).into())]
    }
}

/// A long line is text, and the Enter that ends it is a key.
fn as_one_line(mut run: Vec<Event>) -> Vec<Event> {
    let text = text_of(&run);
    let line = text.trim_end_matches(['\r', '\t']);
    let length = line.chars().count();
    if length >= LONG_LINE && line.contains(' ') && !line.starts_with('\t') {
        run.splice(..length, [Event::Paste(line.into())]);
    }
    run
}

fn text_of(run: &[Event]) -> String {
    run.iter().filter_map(character).collect()
}

/// What the terminal was sent, if a paste could have caused this event.
fn character(event: &Event) -> Option<char> {
    let key = event.as_key_press_event()?;
    match (key.code, key.modifiers) {
        (KeyCode::Char(c), KeyModifiers::NONE | KeyModifiers::SHIFT) => Some(c),
        (KeyCode::Enter, KeyModifiers::NONE) => Some('\r'),
        (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece comes so many milliseconds after the last. In the result, a paste is in brackets.
    fn read(pieces: &[(u64, &str)]) -> String {
        let key = |c| match c {
            '\r' => Event::Key(KeyCode::Enter.into()),
            '\t' => Event::Key(KeyCode::Tab.into()),
            c => Event::Key(KeyCode::Char(c).into()),
        };
        let mut pastes = Pastes::default();
        let mut now = Instant::now();
        let mut events = Vec::new();
        for (gap, piece) in pieces {
            let gap = Duration::from_millis(*gap);
            if pastes.patience().is_some_and(|patience| patience < gap) {
                events.extend(pastes.take(Vec::new(), now));
            }
            now += gap;
            events.extend(pastes.take(piece.chars().map(key).collect(), now));
        }
        events.extend(pastes.take(Vec::new(), now));
        let shown = |event: &Event| match event {
            Event::Paste(text) => format!("[{text}]"),
            key => character(key).unwrap().into(),
        };
        events.iter().map(shown).collect()
    }

    #[test]
    fn lines_that_come_faster_than_typing_are_a_paste_however_they_are_cut() {
        assert_eq!(read(&[(0, "one\rtwo\r")]), "[one\rtwo\r]");
        assert_eq!(
            read(&[(0, "one\r"), (20, "two\r"), (100, "\r"), (400, "\r")]),
            "[one\rtwo\r][\r]\r"
        );
    }

    #[test]
    fn a_paste_that_comes_a_key_at_a_time_sends_none_of_its_lines() {
        let keys: Vec<_> = "one\rtwo\r"
            .split_inclusive(|_| true)
            .map(|key| (1, key))
            .collect();
        assert_eq!(read(&keys), "one[\rt][w][o][\r]");
    }

    #[test]
    fn typing_and_a_single_line_stay_keys() {
        assert_eq!(read(&[(0, "h"), (60, "i"), (60, "\r"), (20, "x")]), "hi\rx");
        assert_eq!(read(&[(0, "hello\r"), (200, "again\r")]), "hello\ragain\r");
        assert_eq!(read(&[(0, "\t\rd")]), "\t\rd");
    }

    #[test]
    fn a_long_line_is_text_wherever_the_focus_is() {
        let line = "cancel nothing, retry nothing and discard nothing";
        assert_eq!(read(&[(0, &format!("{line}\r"))]), format!("[{line}]\r"));
    }
}
