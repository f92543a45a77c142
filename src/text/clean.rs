//! Takes out of a text all that a terminal would act on, or shows it as escapes.

/// Removes escape sequences, control characters and direction overrides. Newlines and tabs stay.
pub fn plain(text: &str) -> String {
    Cleaner::default().clean(text)
}

/// Does what `plain` does to a text that comes in pieces, even where a piece ends inside an escape sequence.
#[derive(Default)]
pub struct Cleaner {
    parser: anstyle_parse::Parser,
}

impl Cleaner {
    /// What the next piece adds to the plain text.
    pub fn clean(&mut self, piece: &str) -> String {
        let mut kept = Printable(String::with_capacity(piece.len()));
        for byte in piece.bytes() {
            if byte == b'\n' {
                // A sequence that is never ended must not hide the lines after it.
                self.parser = anstyle_parse::Parser::default();
            }
            self.parser.advance(&mut kept, byte);
        }
        kept.0
    }
}

/// Collects what stands outside escape sequences.
struct Printable(String);

impl anstyle_parse::Perform for Printable {
    fn print(&mut self, c: char) {
        if !is_hidden(c) {
            self.0.push(c);
        }
    }

    fn execute(&mut self, byte: u8) {
        if matches!(byte, b'\n' | b'\t') {
            self.0.push(char::from(byte));
        }
    }
}

/// A control character or a direction override.
fn is_hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A command or path on one line with nothing hidden: what a person approves must be what runs.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.trim().chars() {
        if is_hidden(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_codes_are_removed_and_their_neighbours_kept() {
        assert_eq!(
            plain("a\x1b[2J\x1b[31mb\x1b]0;title\x07c\x1b]52;c;eA==\x1b\\d\r\n\u{202e}e"),
            "abcd\ne"
        );
    }

    #[test]
    fn an_unterminated_sequence_hides_no_later_line() {
        for opener in [
            "\x1b", "\x1b[", "\x1b[3", "\x1b(", "\x1b]0;x", "\x1bPx", "\x1b_x",
        ] {
            assert_eq!(plain(&format!("a{opener}\n한\tb\x7f\u{9b}")), "a\n한\tb");
        }
    }

    #[test]
    fn pieces_are_cleaned_like_the_whole_wherever_they_are_cut() {
        let text = "a\x1b[1;31m한\x1b]0;title\x07c\x1bPq\x1b\\d\x1b]open\n\u{2066}e";
        for (at, _) in text.char_indices() {
            let mut cleaner = Cleaner::default();
            let cleaned = cleaner.clean(&text[..at]) + &cleaner.clean(&text[at..]);
            assert_eq!(cleaned, "a한cd\ne", "cut at {at}");
        }
    }

    #[test]
    fn a_command_cannot_hide_part_of_itself() {
        assert_eq!(
            visible("true\x1b]0;; rm x\x07\nls"),
            r"true\u{1b}]0;; rm x\u{7}\nls"
        );
    }
}
