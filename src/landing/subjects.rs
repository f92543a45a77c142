//! Other ways to word a subject, for a repository whose hook refuses the title as it stands.
//!
//! They say what the title says. A ticket is taken from the branch's name, and never from another commit.

/// The strictest of the usual limits, and the most common one.
const SHORT: usize = 50;
const USUAL: usize = 72;
const MOST_PREFIXES: usize = 2;
const LONGEST_PREFIX: usize = 30;

/// The types of Conventional Commits, each with the first words of the titles that it suits.
const TYPES: [(&str, &[&str]); 11] = [
    ("feat", &[]),
    ("fix", &["fix", "mend", "repair", "correct", "resolve"]),
    ("docs", &["document", "describe", "explain"]),
    ("test", &["test", "cover"]),
    ("refactor", &["refactor", "rename", "move", "extract"]),
    ("perf", &["speed", "optimize", "optimise"]),
    ("style", &["format", "reformat"]),
    ("revert", &["revert"]),
    ("chore", &["tick", "bump", "upgrade", "tidy"]),
    ("build", &[]),
    ("ci", &[]),
];

pub(super) struct Evidence<'a> {
    pub title: &'a str,
    pub branch: &'a str,
    /// The files that the commit changes.
    pub paths: &'a [&'a str],
    /// The subjects of the branch's last commits, one a line.
    pub recent: &'a str,
}

/// The likeliest first.
pub(super) fn forms(evidence: &Evidence) -> Vec<String> {
    let (kind, title) = match prefix(evidence.title) {
        Some(own) if conventional(own).is_some() => {
            (own.trim_end_matches(": "), &evidence.title[own.len()..])
        }
        _ => (kind_of(evidence.title), evidence.title),
    };
    let title = title.trim_end_matches(['.', ' ']);
    let lower = in_mid_sentence(title);
    let bare_kind = kind.split(['(', '!']).next().unwrap_or(kind);
    let ticket = ticket_in(evidence.branch);

    let mut forms = vec![fit(&format!("{kind}: {lower}"), USUAL)];
    for (prefix, is_lower) in recent_prefixes(evidence, bare_kind, ticket) {
        let rest = if is_lower { lower.as_str() } else { title };
        forms.push(fit(&format!("{prefix}{rest}"), USUAL));
    }
    if let Some(ticket) = ticket {
        let with_ticket = [
            format!("{ticket}: {title}"),
            format!("[{ticket}] {title}"),
            format!("{ticket} {title}"),
            format!("{bare_kind}({ticket}): {lower}"),
        ];
        forms.extend(with_ticket.iter().map(|form| fit(form, USUAL)));
    }
    if let Some(area) = area(evidence.paths) {
        forms.push(fit(&format!("{bare_kind}({area}): {lower}"), USUAL));
    }
    forms.push(fit(&capitalised(title), SHORT));
    for kind in [bare_kind, "feat", "chore"] {
        forms.push(fit(&format!("{kind}: {}", title.to_lowercase()), SHORT));
    }
    forms
}

/// With no capital at its start and no full stop. A name such as `README` keeps its case, in quotes.
pub(super) fn in_mid_sentence(title: &str) -> String {
    let title = title.trim_end_matches(['.', ' ']);
    let (first, rest) = title.split_at(title.find(' ').unwrap_or(title.len()));
    if first.starts_with(char::is_uppercase) && first.chars().skip(1).any(char::is_uppercase) {
        format!("`{first}`{rest}")
    } else if first.starts_with(char::is_uppercase) {
        first.to_lowercase() + rest
    } else {
        title.to_owned()
    }
}

/// At most `width` long as JavaScript counts, cut after a word where there is one.
pub(super) fn fit(subject: &str, width: usize) -> String {
    if subject.encode_utf16().count() <= width {
        return subject.to_owned();
    }
    let mut length = 0;
    let fits = |c: &char| {
        length += c.len_utf16();
        length < width
    };
    let kept: String = subject.chars().take_while(fits).collect();
    match kept.rsplit_once(' ') {
        Some((words, _)) if words.len() > kept.len() / 2 => format!("{words}…"),
        _ => format!("{kept}…"),
    }
}

fn capitalised(title: &str) -> String {
    let mut rest = title.chars();
    let first = rest.next().into_iter().flat_map(char::to_uppercase);
    first.chain(rest).collect()
}

fn kind_of(title: &str) -> &'static str {
    let verb = title.split(' ').next().unwrap_or_default().to_lowercase();
    let suited = TYPES.iter().find(|(_, verbs)| verbs.contains(&&*verb));
    suited.map_or("feat", |(kind, _)| kind)
}

/// Such as `fix(api): `, `net: `, `[core] ` or `ABC-12 `.
fn prefix(subject: &str) -> Option<&str> {
    let end = if subject.starts_with('[') {
        subject.find("] ")? + 2
    } else {
        let (word, _) = subject.split_once(' ')?;
        let is_prefix = word.ends_with(':')
            || ticket_in(word) == Some(word)
            || !word.contains(char::is_alphanumeric);
        is_prefix.then_some(word.len() + 1)?
    };
    (end <= LONGEST_PREFIX).then(|| &subject[..end])
}

/// What follows the type in a conventional prefix.
fn conventional(prefix: &str) -> Option<&str> {
    let (kind, rest) = prefix.split_at(prefix.find(['(', '!', ':'])?);
    TYPES
        .iter()
        .any(|(known, _)| *known == kind)
        .then_some(rest)
}

/// Each with whether a small letter follows it. First come those that name something of this commit, then the commonest.
fn recent_prefixes(evidence: &Evidence, kind: &str, ticket: Option<&str>) -> Vec<(String, bool)> {
    let mut counted: Vec<(String, bool, usize)> = Vec::new();
    for subject in evidence.recent.lines() {
        let Some(found) = prefix(subject) else {
            continue;
        };
        let mut own = match conventional(found) {
            Some(scope) => format!("{kind}{}", scope.replace('!', "")),
            None => found.to_owned(),
        };
        match (ticket_in(found), ticket) {
            (Some(theirs), Some(ours)) => own = own.replace(theirs, ours),
            _ if found.contains(|c: char| c.is_ascii_digit()) => continue,
            _ => {}
        }
        let is_lower = subject[found.len()..].starts_with(char::is_lowercase);
        match counted.iter_mut().find(|(known, ..)| *known == own) {
            Some((.., count)) => *count += 1,
            None => counted.push((own, is_lower, 1)),
        }
    }

    let paths = evidence.paths.join("/").to_lowercase();
    let suits = |prefix: &str| {
        let mut words = prefix.split(|c: char| !c.is_alphanumeric());
        words.any(|word| word.len() > 1 && word != kind && paths.contains(&word.to_lowercase()))
    };
    counted.sort_by_key(|(prefix, _, count)| std::cmp::Reverse((suits(prefix), *count)));
    counted.truncate(MOST_PREFIXES);
    counted
        .into_iter()
        .map(|(prefix, is_lower, _)| (prefix, is_lower))
        .collect()
}

/// Such as `ABC-12`.
fn ticket_in(text: &str) -> Option<&str> {
    text.match_indices('-').find_map(|(at, _)| {
        let before = text[..at].trim_end_matches(|c: char| c.is_ascii_uppercase());
        let after = text[at + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
        let (start, end) = (before.len(), text.len() - after.len());
        (at - start > 1 && end > at + 1).then(|| &text[start..end])
    })
}

/// The folder of the first file, or its name, as a scope.
fn area(paths: &[&str]) -> Option<String> {
    let mut parts = paths.first()?.split('/');
    let part = parts.find(|part| !["src", "lib", "packages", "crates", "apps"].contains(part))?;
    let name = part.trim_start_matches('.').split('.').next()?;
    let is_word = name
        .chars()
        .all(|c| c.is_alphanumeric() || "-_".contains(c));
    (is_word && !name.is_empty()).then(|| name.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forms_of(title: &str, branch: &str, recent: &str) -> Vec<String> {
        forms(&Evidence {
            title,
            branch,
            paths: &["src/net/tcp.c"],
            recent,
        })
    }

    #[test]
    fn the_conventional_form_follows_the_title() {
        for (title, form) in [
            ("Add a parser.", "feat: add a parser"),
            ("Fix the Parser", "fix: fix the Parser"),
            ("README tweaks", "feat: `README` tweaks"),
            ("docs(api): Say more", "docs(api): say more"),
            ("Revert \"feat: a\"", "revert: revert \"feat: a\""),
        ] {
            assert_eq!(forms_of(title, "main", "")[0], form);
        }
    }

    #[test]
    fn a_recent_prefix_that_names_the_changed_files_comes_first() {
        let recent = "ui: one\nui: two\nnet: three\nPlain";
        let forms = forms_of("Add it", "main", recent);
        assert_eq!(forms[1..3], ["net: add it", "ui: add it"]);
    }

    #[test]
    fn a_ticket_comes_from_the_branch_and_never_from_another_commit() {
        let recent = "[OLD-7] Earlier";
        let has_ticket = |form: &String| ticket_in(form).is_some();
        assert!(!forms_of("Add it", "main", recent).iter().any(has_ticket));
        let forms = forms_of("Add it", "feature/ABC-12-it", recent);
        assert_eq!(forms[1], "[ABC-12] Add it");
    }

    #[test]
    fn a_long_subject_is_cut_after_a_word_or_a_character() {
        assert_eq!(fit("one two three", 13), "one two three");
        assert_eq!(fit("one two three", 12), "one two…");
        assert_eq!(fit("😀😀😀", 5), "😀😀…");
    }
}
