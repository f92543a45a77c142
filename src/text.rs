//! Keeps text from models, commands and files as text: no terminal codes, and of bounded size.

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

/// The same for a script, line by line and with its indentation.
pub fn visible_lines(script: &str) -> Vec<String> {
    let indent = |line: &str| " ".repeat(line.len() - line.trim_start_matches([' ', '\t']).len());
    script
        .trim()
        .split('\n')
        .map(|line| indent(line) + &visible(line))
        .collect()
}

/// Plain text on one line, with runs of white space folded.
pub fn one_line(text: &str) -> String {
    plain(&text.replace('\r', " "))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// At most `bytes` bytes, ending in an ellipsis if anything was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]
    )
}

/// The last `bytes` bytes, from the start of a line where there is one.
pub fn tail(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let end = &text[text.ceil_char_boundary(text.len() - bytes)..];
    end.split_once('\n')
        .map(|(_, rest)| rest)
        .filter(|rest| !rest.is_empty())
        .unwrap_or(end)
}

/// "a, b, c and 4 more".
pub fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown = names
        .by_ref()
        .take(most)
        .map(|name| visible(name.as_ref()))
        .collect::<Vec<_>>()
        .join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "1 task", "2 tasks".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The candidate that `word` most likely meant.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 200).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// One word for `sh`, whatever it holds.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-+=:@,".contains(c))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A run of at least `least` backticks, longer than any in `text`.
pub fn backticks(text: &str, least: usize) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(|run| run.len() + 1)
            .fold(least, usize::max),
    )
}

/// A Markdown code block that nothing in `text` can close.
pub fn fenced(language: &str, text: &str) -> String {
    let fence = backticks(text, 3);
    format!(
        "{fence}{language}\n{}\n{fence}",
        text.trim_end_matches('\n')
    )
}

/// How a file was saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf8WithBom,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// With std, as encoding_rs reads UTF-16 and does not write it.
    pub fn encode(self, text: String) -> Vec<u8> {
        let wide = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
        match self {
            Self::Utf8 => text.into_bytes(),
            Self::Utf8WithBom => format!("\u{feff}{text}").into_bytes(),
            Self::Utf16Le => wide().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => wide().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

/// A file in UTF-8 or UTF-16 with its own line ends, so that it encodes to the same bytes. An error is the line that
/// is no text.
pub fn decode_exactly(bytes: &[u8]) -> Result<(String, Encoding), usize> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = String::with_capacity(room.unwrap_or_default());
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    if result != encoding_rs::DecoderResult::InputEmpty {
        return Err(text.matches('\n').count() + 1);
    }

    let encoding = match decoder.encoding() {
        used if used == encoding_rs::UTF_16LE => Encoding::Utf16Le,
        used if used == encoding_rs::UTF_16BE => Encoding::Utf16Be,
        _ if text.len() < bytes.len() => Encoding::Utf8WithBom,
        _ => Encoding::Utf8,
    };
    Ok((text, encoding))
}

/// Decodes a file as editors save it: with or without a BOM, with any line ends.
pub fn decode(bytes: &[u8]) -> Result<String, usize> {
    Ok(decode_exactly(bytes)?
        .0
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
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

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(clip("한국어 text", 8), "한…");
        assert_eq!(tail("one\ntwo\n한국어", 11), "한국어");
    }

    #[test]
    fn saved_forms_decode_alike() {
        assert_eq!(decode(b"\xef\xbb\xbfa\r\nb\r").unwrap(), "a\nb\n");
        assert_eq!(decode(b"\xff\xfea\0\r\0\n\0").unwrap(), "a\n");
        assert_eq!(decode(b"a\n\xe9"), Err(2));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(1));
        assert_eq!(decode(b"\xfe\xff\0a\0\n\xd8\0\0b"), Err(2));
    }

    #[test]
    fn a_file_encodes_to_the_bytes_that_it_was_decoded_from() {
        use Encoding::{Utf8, Utf8WithBom, Utf16Be, Utf16Le};
        for encoding in [Utf8, Utf8WithBom, Utf16Le, Utf16Be] {
            for text in ["", "- [ ] 한 👩‍👩‍👧\r\nb\r\u{feff}\u{fffd}"] {
                let bytes = encoding.encode(text.into());
                assert_eq!(decode_exactly(&bytes), Ok((text.into(), encoding)));
            }
        }
        assert_eq!(Utf16Le.encode("a".into()), b"\xff\xfea\0");
    }
}
