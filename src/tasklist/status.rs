//! How lists say that a task is done, and the smallest edit that says so.

use super::document::{Document, Edit};
use super::inline::{is_emoji, is_ornament, leading_id, without_bullet, words};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Open,
    Done,
    /// Blocked, dropped, or in a state that we don't know, in the list's own words. It runs only when named.
    Held(String),
}

const DONE: &[&str] = &[
    "done",
    "complete",
    "completed",
    "finished",
    "closed",
    "resolved",
    "fixed",
    "shipped",
    "merged",
    "landed",
    "implemented",
    "verified",
    "yes",
    "x",
    "true",
];
const OPEN: &[&str] = &[
    "not yet started",
    "not started",
    "not-started",
    "not_started",
    "not done",
    "to do",
    "to-do",
    "to_do",
    "todo",
    "in progress",
    "in-progress",
    "in_progress",
    "ready",
    "open",
    "pending",
    "new",
    "backlog",
    "planned",
    "next",
    "doing",
    "wip",
    "started",
    "active",
    "queued",
    "incomplete",
    "partially done",
    "partial",
    "reopened",
    "no",
    "false",
];
const HELD: &[&str] = &[
    "blocked",
    "deferred",
    "cancelled",
    "canceled",
    "skipped",
    "dropped",
    "on hold",
    "wontfix",
];
/// With `HELD`, the words that could hardly end a title: "Mark it done" and "Dialog (new)" say nothing of the task.
const IN_TITLES: &[&str] = &[
    "done",
    "complete",
    "completed",
    "todo",
    "to do",
    "in progress",
    "wip",
];
const DONE_SIGNS: &str = "✅✔☑✓☒";
const OPEN_SIGNS: &str = "⬜🔲☐⏳🚧🔄🟡⚪◻";
const HELD_SIGNS: &str = "🚫⛔❌⏸";

/// A status, and the edit that would make it done.
#[derive(Debug, Clone)]
pub struct Mark {
    pub status: Status,
    pub tick: Edit,
}

/// The checkbox that opens a line or a list item, and what follows it.
pub fn checkbox<'a>(document: &Document, text: &'a str) -> Option<(Mark, &'a str)> {
    let item = without_bullet(text);
    if let Some(sign) = item
        .chars()
        .next()
        .filter(|c| "☐☑☒".contains(*c) || "⬜🔲✅".contains(*c) && item != text)
    {
        let (part, rest) = item.split_at(sign.len_utf8());
        let tick = document.replace(part, if sign == '☐' { "☑" } else { "✅" });
        return Some((
            Mark {
                status: of_sign(sign)?,
                tick,
            },
            rest.trim_start_matches('\u{fe0f}').trim_start(),
        ));
    }

    let (inside, rest) = item.strip_prefix('[')?.split_once(']')?;
    let status = match inside.trim() {
        "" | "~" | "/" | "." | "_" => Status::Open,
        "x" | "X" | "✓" | "✔" | "✅" => Status::Done,
        "-" | "!" | "?" | ">" => Status::Held(format!("marked [{}]", inside.trim())),
        _ => return None,
    };

    let is_link = rest.starts_with(['(', ':']);
    if is_link {
        return None;
    }
    let tick = document.replace(inside, "x");
    let rest = rest.strip_prefix("* ").unwrap_or(rest).trim_start();
    Some((Mark { status, tick }, rest))
}

fn of_sign(sign: char) -> Option<Status> {
    match sign {
        _ if DONE_SIGNS.contains(sign) => Some(Status::Done),
        _ if OPEN_SIGNS.contains(sign) => Some(Status::Open),
        _ if HELD_SIGNS.contains(sign) => Some(Status::Held(format!("marked {sign}"))),
        _ => None,
    }
}

/// The status that `text` opens with, and the words that say it.
fn of_words(text: &str) -> Option<(Status, &str)> {
    let find = |phrases: &[&str]| {
        phrases.iter().find_map(|phrase| {
            let said = text
                .get(..phrase.len())
                .filter(|said| said.eq_ignore_ascii_case(phrase))?;
            (!text[said.len()..].starts_with(char::is_alphanumeric)).then_some(said)
        })
    };
    let held = || find(HELD).map(|said| (Status::Held(said.to_lowercase()), said));
    find(OPEN)
        .map(|said| (Status::Open, said))
        .or_else(|| find(DONE).map(|said| (Status::Done, said)))
        .or_else(held)
}

fn unknown(state: &str) -> Status {
    Status::Held(format!("in the state \"{}\"", crate::text::clip(state, 60)))
}

/// The status that a value with no markup names.
pub fn named(state: &str) -> Status {
    match of_words(state) {
        Some((status, _)) => status,
        None if state.is_empty() => Status::Open,
        None => unknown(state),
    }
}

/// `word` in the letter case of `old`.
fn in_case_of(old: &str, word: &str) -> String {
    match (
        old.contains(char::is_lowercase),
        old.contains(char::is_uppercase),
    ) {
        (true, false) => word.to_lowercase(),
        (false, true) => word.to_uppercase(),
        _ => word.to_owned(),
    }
}

/// A status cell or the value of a status label. `done` is the word that a tick writes.
pub fn stated(document: &Document, value: &str, done: &str) -> Mark {
    let is_markup = |c: char| c.is_whitespace() || "*_~`\"'".contains(c);
    let core = value
        .trim_start_matches(is_markup)
        .trim_end_matches(is_markup);
    if let Some((mark, _)) = checkbox(document, core) {
        return mark;
    }

    let after_sign = core.trim_start_matches(is_ornament);
    let signs = &core[..core.len() - after_sign.len()];
    let by_sign = core.chars().find_map(of_sign);
    let (status, said) = match (of_words(after_sign), by_sign) {
        (Some(known), _) => known,
        (None, Some(status)) => (status, after_sign),
        (None, None) if words(core).is_empty() => (Status::Open, after_sign),
        (None, None) => (unknown(core), after_sign),
    };

    let word = if said.eq_ignore_ascii_case("no") {
        "Yes"
    } else {
        done
    };
    let new = match (signs.contains(is_emoji), said.is_empty()) {
        (true, true) => "✅".to_owned(),
        (true, false) => format!(
            "✅{}{}",
            signs.trim_start_matches(is_emoji),
            in_case_of(said, word)
        ),
        (false, _) => in_case_of(said, word),
    };
    Mark {
        status,
        tick: document.replace(&core[..signs.len() + said.len()], new),
    }
}

/// The status that a title carries, if any, and the title without it.
pub fn in_title(document: &Document, title: &str) -> (Option<Mark>, String) {
    if let Some((mark, mut rest)) = checkbox(document, title) {
        while let Some((_, after)) = checkbox(document, rest) {
            rest = after;
        }
        return (Some(mark), in_title(document, rest).1);
    }

    let worded = word_in_title(title);
    let is_struck = title[without_closing_ornaments(title).len()..].contains("~~");
    let mark = match (worded, sign_in_title(title)) {
        (Some((_, word)), _) => Some(stated(document, word, "Done")),
        (None, Some((sign, status))) => Some(Mark {
            status,
            tick: document.replace(sign, "✅"),
        }),
        (None, None) => is_struck.then(|| Mark {
            status: Status::Done,
            tick: document.append(title, ""),
        }),
    };

    let rest: String = worded
        .map_or(title, |(rest, _)| rest)
        .chars()
        .filter(|c| !is_emoji(*c))
        .collect();
    (mark, rest.trim().to_owned())
}

fn without_closing_ornaments(title: &str) -> &str {
    title.trim_end_matches(is_ornament)
}

/// The rest of the title, and the status that it has in brackets or after a dash.
fn word_in_title(title: &str) -> Option<(&str, &str)> {
    let bare = without_closing_ornaments(title);
    let enclosed = [('(', ')'), ('[', ']')]
        .iter()
        .find_map(|(open, close)| bare.strip_suffix(*close)?.rsplit_once(*open));
    let dashed = [" — ", " – ", " - ", "✅"]
        .iter()
        .find_map(|dash| bare.rsplit_once(dash));
    let opening = bare
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
        .map(|(word, rest)| (rest, word));

    let mut places = [enclosed, dashed, opening].into_iter().flatten();
    places.find(|(_, word)| {
        let word = words(word);
        IN_TITLES.iter().chain(HELD).any(|known| *known == word)
    })
}

/// A sign that stands apart from the title's words, with its status. One for done wins.
fn sign_in_title(title: &str) -> Option<(&str, Status)> {
    let signs = title
        .char_indices()
        .filter_map(|(at, c)| Some((at, &title[at..at + c.len_utf8()], of_sign(c)?)));
    let stands_apart = |(at, sign, _): &(usize, &str, Status)| {
        let before = &title[..*at];
        let after_id = leading_id(before).is_some_and(|lead| lead.rest.chars().all(is_ornament));
        // "✅ DONE, and superseded" and "— ✅ behoben" say so too, whatever follows.
        let next = of_words(title[at + sign.len()..].trim_start_matches(is_ornament));
        let announced = before.trim_end().ends_with(['—', '–'])
            || next.is_some_and(|(said, _)| said == Status::Done);
        *at >= without_closing_ornaments(title).len()
            || before.chars().all(is_ornament)
            || after_id
            || *sign == "✅" && announced
    };
    signs
        .take(8)
        .filter(stands_apart)
        .map(|(_, sign, status)| (sign, status))
        .max_by_key(|(_, status)| *status == Status::Done)
}
