//! Finds `@name` and `@"a name"` in Markdown, outside its code.

use pulldown_cmark::{Event, Parser, Tag};

const MAX_NAME_BYTES: usize = 1024;
/// What may stand right before the sign. A letter there would make it an address.
const OPENERS: &str = "([{\"',;:*";
const CLOSERS: [char; 12] = ['.', ',', ';', ':', '!', '?', ')', ']', '}', '"', '\'', '*'];

#[derive(Debug, PartialEq, Eq)]
pub struct Mention<'a> {
    /// Up to the next white space, or what stands between the quotes.
    pub word: &'a str,
    pub is_quoted: bool,
}

impl<'a> Mention<'a> {
    /// What it may mean, longest first, as a sentence can go on right after a name.
    pub fn readings(&self) -> Vec<&'a str> {
        let word = self.word;
        let mut readings = vec![word];
        if !self.is_quoted {
            let cut = |end: fn(char) -> bool| word.split(end).next().unwrap_or(word);
            for start in [
                word,
                cut(|c| ",;'，。、".contains(c)),
                cut(|c| !c.is_ascii()),
            ] {
                readings.push(start.trim_end_matches(CLOSERS));
            }
        }
        readings.retain(|reading| !reading.is_empty());
        readings.dedup();
        readings
    }
}

pub fn mentions(markdown: &str) -> Vec<Mention<'_>> {
    if !markdown.contains('@') {
        return Vec::new();
    }
    let mut code = Parser::new(markdown)
        .into_offset_iter()
        .filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))))
        .map(|(_, range)| range)
        .peekable();

    let mut found = Vec::new();
    for (at, _) in markdown.match_indices('@') {
        while code.next_if(|range| range.end <= at).is_some() {}
        let is_code = code.peek().is_some_and(|range| range.contains(&at));
        let before = markdown[..at].chars().next_back();
        let opens =
            before.is_none_or(|c| c.is_whitespace() || !c.is_ascii() || OPENERS.contains(c));
        if opens && !is_code {
            let rest = &markdown[at + 1..];
            found.extend(mention(&rest[..rest.floor_char_boundary(MAX_NAME_BYTES)]));
        }
    }
    found
}

fn mention(rest: &str) -> Option<Mention<'_>> {
    let (word, is_quoted) = match rest.strip_prefix('"') {
        Some(quoted) => (quoted.lines().next()?.split_once('"')?.0, true),
        None => (rest.split(char::is_whitespace).next()?, false),
    };
    (!word.is_empty()).then_some(Mention { word, is_quoted })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_stands_outside_code_and_addresses() {
        let text =
            "See @a.rs, (@b/) me@c.org `@d.rs` @ 看@e.py中 @\"f g.png\"\n```\n@h.rs\n```\n@i";
        let last: Vec<_> = mentions(text)
            .iter()
            .map(|mention| mention.readings().pop().unwrap())
            .collect();
        assert_eq!(last, ["a.rs", "b/", "e.py", "f g.png", "i"]);
    }
}
