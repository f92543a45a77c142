//! The end of a command's output, in bounded memory. It is kept as it came and read only where it is shown.
//! Of all terminal codes, colours alone have an effect.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;

use ansi_to_tui::IntoText;
use ratatui::style::{Color, Modifier, Style};

use super::pager::Lines;
use super::row::Row;
use crate::text;
use crate::tui::theme::StyleRole;

const KEPT_BYTES: usize = 96 * 1024;
/// A longer line shows only its end.
const LINE_BYTES: usize = 4096;
/// More than a pane shows.
const MOST_READ_ROWS: usize = 200;

/// A line's number is the offset of its start in all that was ever printed.
#[derive(Default)]
pub struct Output {
    text: String,
    dropped: usize,
    /// What has come while the reader was scrolled back.
    held: String,
    /// The lines that have been read since the text last changed. Each key draws them again.
    read: RefCell<BTreeMap<usize, Row>>,
}

/// Gives how much it dropped.
fn append(kept: &mut String, more: &str) -> usize {
    const ROOM: usize = KEPT_BYTES * 9 / 8;
    let before = kept.len() + more.len();
    if before > ROOM {
        let more = text::tail(more, KEPT_BYTES);
        let stays = if more.len() + LINE_BYTES > KEPT_BYTES {
            0
        } else {
            text::tail(kept, KEPT_BYTES - more.len()).len()
        };
        kept.drain(..kept.len() - stays);
        kept.push_str(more);
        kept.shrink_to(ROOM);
    } else {
        kept.push_str(more);
    }
    before - kept.len()
}

impl Output {
    /// Adds the text, after any that was held back.
    pub fn push(&mut self, more: &str) {
        self.read.get_mut().clear();
        let held = std::mem::take(&mut self.held);
        self.dropped += append(&mut self.text, &held) + append(&mut self.text, more);
    }

    /// For a reader who has scrolled back: text that would push out what is being read waits.
    pub fn push_or_hold(&mut self, more: &str) {
        if self.is_held() || self.text.len() + more.len() > KEPT_BYTES {
            append(&mut self.held, more);
        } else {
            self.push(more);
        }
    }

    pub fn is_held(&self) -> bool {
        !self.held.is_empty()
    }

    fn start_before(&self, end: usize) -> usize {
        self.dropped + self.text[..end].rfind('\n').map_or(0, |at| at + 1)
    }

    fn rest(&self, line: usize) -> &str {
        self.text
            .get(line.saturating_sub(self.dropped)..)
            .unwrap_or_default()
    }
}

impl Lines for Output {
    fn ends(&self) -> Option<(usize, usize)> {
        let end = self.text.strip_suffix('\n').unwrap_or(&self.text).len();
        (!self.text.is_empty()).then(|| (self.dropped, self.start_before(end)))
    }

    fn after(&self, line: usize) -> Option<usize> {
        let rest = self.rest(line);
        rest.find('\n')
            .filter(|at| at + 1 < rest.len())
            .map(|at| line + at + 1)
    }

    fn before(&self, line: usize) -> Option<usize> {
        let end = line.checked_sub(self.dropped + 1)?;
        Some(self.start_before(self.text.floor_char_boundary(end)))
    }

    fn row(&self, line: usize) -> Cow<'_, Row> {
        let mut read = self.read.borrow_mut();
        if read.len() == MOST_READ_ROWS {
            read.clear();
        }
        let text = || self.rest(line).split('\n').next().unwrap_or_default();
        Cow::Owned(read.entry(line).or_insert_with(|| printed(text())).clone())
    }
}

/// One line as a terminal would leave it.
pub fn printed(line: &str) -> Row {
    let line = line
        .rsplit('\r')
        .find(|part| !text::plain(text::tail(part, 64)).is_empty())
        .unwrap_or_default();
    let line = text::tail(line, LINE_BYTES).trim_end();
    let mut row = Row::default();
    if !line.contains('\x1b') {
        row.push(StyleRole::Text, Style::new(), line);
        return row;
    }

    let mut coloured = String::new();
    for (at, piece) in line.split("\x1b[").enumerate() {
        let is_colour = |codes: &str| {
            codes
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b';')
        };
        coloured += &match piece.split_once('m').filter(|(codes, _)| is_colour(codes)) {
            _ if at == 0 => text::plain(piece),
            Some((codes, rest)) => format!("\x1b[{codes}m{}", text::plain(rest)),
            None => text::plain(&format!("\x1b[{piece}")),
        };
    }

    for span in coloured
        .into_text()
        .unwrap_or_default()
        .lines
        .iter()
        .flatten()
    {
        // The usual colours become the theme's, and the others are dropped: any of them could match the background.
        let role = match span.style.fg {
            Some(Color::Red | Color::LightRed) => StyleRole::Bad,
            Some(Color::Green | Color::LightGreen) => StyleRole::Good,
            Some(Color::Yellow | Color::LightYellow) => StyleRole::Warning,
            Some(Color::Blue | Color::LightBlue) => StyleRole::Function,
            Some(Color::Magenta | Color::LightMagenta) => StyleRole::Keyword,
            Some(Color::Cyan | Color::LightCyan) => StyleRole::Working,
            Some(Color::DarkGray) => StyleRole::Muted,
            _ if span.style.add_modifier.contains(Modifier::DIM) => StyleRole::Muted,
            _ => StyleRole::Text,
        };
        let kept =
            span.style.add_modifier & (Modifier::BOLD | Modifier::ITALIC | Modifier::UNDERLINED);
        row.push(role, Style::new().add_modifier(kept), &span.content);
    }
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_its_colours_and_loses_every_other_code() {
        let row = printed(
            "10%\r\x1b[2J\x1b]0;title\x07\x1b[1;31mred\x1b[0m\x1b[5;5H\tmore\x1b]52;c;eA==\x1b\\\r",
        );
        assert_eq!(row.text(), "red    more");
        assert_eq!(
            row.runs()[0],
            crate::tui::text::row::Run {
                end: 3,
                role: StyleRole::Bad,
                extra: Style::new().add_modifier(Modifier::BOLD)
            }
        );
    }

    #[test]
    fn a_line_that_has_been_shown_is_read_again_when_it_grows() {
        let mut output = Output::default();
        for (more, shown) in [("1", "1"), ("0%", "10%"), ("\r20%", "20%")] {
            output.push(more);
            assert_eq!(output.row(0).text(), shown);
        }
    }

    #[test]
    fn memory_is_bounded_whether_or_not_the_reader_has_scrolled_back() {
        let mut output = Output::default();
        output.push("first\n");
        for hold in [true, false] {
            for n in 0..300 {
                let text = format!("한 line {n}\n").repeat(n * 20);
                if hold {
                    output.push_or_hold(&text);
                } else {
                    output.push(&text);
                }
            }
            assert!(output.text.capacity() + output.held.capacity() <= 5 * KEPT_BYTES);
            assert_eq!(output.row(output.ends().unwrap().0).text() == "first", hold);
        }
        assert_eq!(output.row(output.ends().unwrap().1).text(), "한 line 299");
    }
}
