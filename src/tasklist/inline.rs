//! The small forms within a line: bullets, code spans, emphasis and ids.

use crate::plan::id::digest;

/// A list item's marker and what follows it.
pub fn bullet(text: &str) -> Option<(&str, &str)> {
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = match text.len() - after_digits.len() {
        0 => text.strip_prefix(['-', '*', '+', '•', '◦', '▪', '·', '–', '—'])?,
        1..=9 => after_digits.strip_prefix(['.', ')'])?,
        _ => return None,
    };
    let spaced = rest.starts_with(char::is_whitespace)
        || ["[ ]", "[x]", "[X]"].iter().any(|b| rest.starts_with(b));
    spaced.then(|| (&text[..text.len() - rest.len()], rest.trim_start()))
}

pub fn without_bullet(text: &str) -> &str {
    bullet(text).map_or(text, |(_, rest)| rest)
}

/// The text cut at its code spans. Each piece says whether it is code.
pub fn pieces(text: &str) -> Vec<(bool, &str)> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some(start) = rest.find('`') {
        let inside = rest[start..].trim_start_matches('`');
        let Some((code, after)) = inside.split_once(&rest[start..rest.len() - inside.len()]) else {
            break;
        };
        pieces.extend([(false, &rest[..start]), (true, code.trim())]);
        rest = after;
    }
    pieces.push((false, rest));
    pieces
}

/// The text without bold and strike-through marks, and with single spaces. Code spans stay as they are.
pub fn unmarked(text: &str) -> String {
    let piece = |(is_code, piece): (bool, &str)| {
        if is_code {
            format!("`{piece}`")
        } else {
            let stars = piece
                .replace('\0', "")
                .replace("/**", "/\0")
                .replace("**/", "\0/")
                .replace("**", "");
            stars.replace('\0', "**").replace("~~", "")
        }
    };
    pieces(text)
        .into_iter()
        .map(piece)
        .collect::<String>()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn is_emoji(c: char) -> bool {
    matches!(c, '\u{2300}'..='\u{2bff}' | '\u{1f000}'..='\u{1faff}' | '\u{fe0f}' | '\u{200d}')
}

/// Emphasis, emoji and space: what may surround a word without changing it.
pub fn is_ornament(c: char) -> bool {
    c.is_whitespace() || "*_~`".contains(c) || is_emoji(c)
}

/// The words in small letters, with one space between them.
pub fn words(text: &str) -> String {
    let lower = text.to_lowercase().replace(['\'', '’'], "");
    lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Whether `word` is one of the words of `list`.
pub fn among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// An id made of a title, which stays the same wherever the task moves in its list.
pub fn slug(title: &str) -> String {
    let words = words(title);
    let mut slug = String::new();
    for word in words.split(' ').filter(|word| word.is_ascii()).take(6) {
        if slug.len() + word.len() <= 40 {
            slug += &format!("{}{word}", if slug.is_empty() { "" } else { "-" });
        }
    }
    match (slug.as_str(), words.is_ascii()) {
        ("", _) => format!("task-{}", &digest(title)[..6]),
        (_, false) => format!("{slug}-{}", &digest(words)[..6]),
        _ => slug,
    }
}

pub fn is_id_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// The letters before an id's number, if `word` has the shape of one: T001, IO-2, API-AUTH-3, 1.2, 4b.
pub fn id_prefix(word: &str) -> Option<&str> {
    let number = word.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "-_".contains(c));
    let prefix = &word[..word.len() - number.len()];
    let digits = number
        .strip_suffix(|c: char| c.is_ascii_lowercase())
        .unwrap_or(number);
    let numeric = digits
        .split(['.', '-'])
        .all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_digit()));
    (numeric && word.len() <= 40 && !prefix.starts_with(['-', '_'])).then_some(prefix)
}

/// What two spellings of one id have in common: "Task-007", "task 7" and "#7" all give "7".
pub fn id_key(id: &str) -> String {
    let lower = id
        .trim_matches(|c| is_ornament(c) || "#[]".contains(c))
        .to_lowercase();
    let (prefix, number) = lower.split_at(
        lower
            .find(|c: char| c.is_ascii_digit())
            .unwrap_or(lower.len()),
    );
    let prefix = prefix.replace(['-', '_', ' ', '#'], "");
    let unpadded = number.trim_start_matches('0');
    let zero = if number.starts_with('0') && !unpadded.starts_with(|c: char| c.is_ascii_digit()) {
        "0"
    } else {
        ""
    };
    let is_plain_task = prefix == "task" && !number.is_empty();
    let prefix = if is_plain_task { "" } else { &prefix };
    format!("{prefix}{zero}{unpadded}")
}

/// An id that opens a title.
#[derive(Debug, Clone, Copy)]
pub struct Lead<'a> {
    pub id: &'a str,
    pub rest: &'a str,
    /// It can't be taken for a name such as UTF-8 or S3.
    pub certain: bool,
    /// It is a bare number, which also starts headings that are no task.
    pub numeral: bool,
}

pub fn leading_id(title: &str) -> Option<Lead<'_>> {
    let mut text = title.trim_start_matches(|c| is_ornament(c) || c == '[');
    let word_task = text
        .get(..4)
        .is_some_and(|word| word.eq_ignore_ascii_case("task"));
    let named = word_task && text[4..].starts_with(|c: char| c.is_whitespace() || c == '#');
    if named {
        text = text[4..].trim_start();
    }

    let hashed = text.starts_with('#');
    text = text.trim_start_matches('#');
    let id = text[..text.find(|c| !is_id_char(c)).unwrap_or(text.len())]
        .trim_end_matches(['.', '-', '_']);
    let lettered = named && id.len() == 1 && id.chars().all(|c| c.is_ascii_uppercase());
    let prefix = if lettered { "" } else { id_prefix(id)? };
    let after = text[id.len()..].trim_start_matches(['*', '_', '`', '~']);
    let is_separator = |c: char| ":：.)]—–-|".contains(c);
    let separated = after.trim_start().starts_with(is_separator);
    if !(separated || after.is_empty() || after.starts_with(char::is_whitespace))
        || after.starts_with('-')
    {
        return None;
    }

    let numeral = prefix.is_empty() && !named;
    if numeral && (!(separated || hashed || id.contains('.')) || id.contains('-')) {
        return None;
    }
    let usual = ["t", "t-", "task", "task-", "task_"]
        .iter()
        .any(|usual| prefix.eq_ignore_ascii_case(usual));
    let certain = prefix.is_empty() || usual || separated || id[prefix.len()..].starts_with('0');
    let rest = after
        .trim_start()
        .strip_prefix(is_separator)
        .unwrap_or(after);
    let rest = rest
        .trim_start_matches("**")
        .trim_start()
        .trim_start_matches([':', '—', '–']);
    Some(Lead {
        id,
        rest: rest.strip_prefix("- ").unwrap_or(rest).trim_start(),
        certain,
        numeral,
    })
}
