//! Reads a goal, a report or a commit's body as paragraphs, list items and code, so that it can be set anew.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::{clip, one_line, plain};

/// A longer listing is in the diff or the log, where it reads better.
const CODE_LINES: usize = 8;

static BOLD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^| )\*\*([^*/ ][^*]*)\*\*"));
/// Agents link to files by their paths in a worktree, which mean nothing later.
static FILE_LINK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[([^\[\]]+)\]\(/[^ ()]+\)"));
/// What closes an issue on GitHub or GitLab once it is merged.
static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:clos|fix|resolv|implement)[a-z]*:? +((?:issues? +)?(?:[a-z0-9_./-]*#|gh-|https?://[!-~]+/issues/)[0-9]+)",
    )
});
/// What keeps CI from running on a commit.
static SKIP_MARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i-u)\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]")
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Block {
    Paragraph(String),
    Item(String),
    Code(Vec<String>),
}

impl Block {
    fn bytes(&self) -> usize {
        match self {
            Self::Paragraph(words) | Self::Item(words) => words.len(),
            Self::Code(lines) => lines.iter().map(String::len).sum(),
        }
    }
}

/// Headings, rules and long listings are left out, and nothing that remains tells a forge to do anything.
pub fn blocks(text: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut fence: Option<&str> = None;
    // The next line may go on with the last block.
    let mut is_open = false;
    let text = plain(text).replace('\t', "    ");
    for line in text.lines().map(str::trim_end) {
        let words = line.trim_start();
        if let Some(opener) = fence {
            match blocks.last_mut() {
                Some(Block::Code(lines)) if !words.starts_with(opener) => lines.push(line.into()),
                _ => fence = None,
            }
            continue;
        }
        if words.starts_with("```") || words.starts_with("~~~") {
            fence = Some(&words[..3]);
            blocks.push(Block::Code(Vec::new()));
            is_open = false;
        } else if is_heading(words) || words.chars().all(|c| "-=*_ ".contains(c)) {
            is_open = false;
        } else {
            add_line(&mut blocks, line, is_open);
            is_open = true;
        }
    }

    let mut kept = Vec::new();
    for block in blocks {
        match block {
            Block::Paragraph(words) => kept.push(Block::Paragraph(inline(&words))),
            Block::Item(words) => kept.push(Block::Item(inline(&words))),
            Block::Code(lines) if (1..=CODE_LINES).contains(&lines.len()) => {
                kept.push(Block::Code(lines.iter().map(|line| inert(line)).collect()));
            }
            Block::Code(_) => drop_lead_in(&mut kept),
        }
    }
    kept
}

fn add_line(blocks: &mut Vec<Block>, line: &str, is_open: bool) {
    let words = line.trim_start();
    let code = line
        .strip_prefix("    ")
        .or(words.starts_with('|').then_some(words));
    let open = blocks.last_mut().filter(|_| is_open);
    match (open, code, item(words)) {
        (Some(Block::Code(lines)), Some(code), _) => lines.push(code.into()),
        (_, _, Some(item)) => blocks.push(Block::Item(item.into())),
        (Some(Block::Item(text)), ..) if line.starts_with(' ') => *text += line,
        (Some(Block::Paragraph(text)), ..) if !words.starts_with('|') => {
            *text += &format!(" {words}");
        }
        (_, Some(code), _) => blocks.push(Block::Code(vec![code.into()])),
        _ => blocks.push(Block::Paragraph(words.into())),
    }
}

fn is_heading(line: &str) -> bool {
    let is_bold_alone = line.starts_with("**") && line.matches("**").count() == 2;
    line.starts_with('#') && line.trim_start_matches('#').starts_with(' ')
        || is_bold_alone && line.trim_end_matches(':').ends_with("**") && line.len() < 40
}

/// The line without its bullet or its number.
fn item(line: &str) -> Option<&str> {
    let (marker, rest) = line.split_once(' ')?;
    let number = marker.strip_suffix(['.', ')']);
    let is_numbered = number.is_some_and(|number| number.len() < 3 && number.parse::<u8>().is_ok());
    (is_numbered || matches!(marker, "-" | "*" | "+" | "•")).then_some(rest)
}

fn inline(words: &str) -> String {
    let words = replace(&BOLD, &one_line(words), |whole, _| whole.replace("**", ""));
    inert(&replace(&FILE_LINK, &words, |_, label| label.into()))
}

/// The same words, which close no issue and skip no CI.
pub fn inert(words: &str) -> String {
    let words = replace(&CLOSING, words, |whole, issue| {
        format!("{}({issue})", &whole[..whole.len() - issue.len()])
    });
    replace(&SKIP_MARK, &words, |_, mark| format!("({mark})"))
}

/// The first blocks, or the first sentences of the first, that fit in about these bytes.
pub fn opening(blocks: Vec<Block>, mut bytes: usize) -> Vec<Block> {
    let mut kept = Vec::new();
    for block in blocks {
        if block.bytes() <= bytes {
            bytes -= block.bytes();
            kept.push(block);
            continue;
        }
        match block {
            Block::Paragraph(words) | Block::Item(words) if kept.is_empty() => {
                let fitting = &words[..words.floor_char_boundary(bytes)];
                kept.push(Block::Paragraph(match fitting.rfind(". ") {
                    Some(end) => words[..=end].to_owned(),
                    None => clip(&words, bytes),
                }));
            }
            _ => drop_lead_in(&mut kept),
        }
        break;
    }
    kept
}

/// Without its full stop.
pub fn first_sentence(line: &str) -> &str {
    let starts_sentence = |at: &usize| line[at + 2..].starts_with(char::is_uppercase);
    let mut ends = line.match_indices(". ").map(|(at, _)| at);
    line[..ends.find(starts_sentence).unwrap_or(line.len())].trim_end_matches('.')
}

/// Ends a paragraph that announces something which is left out.
fn drop_lead_in(blocks: &mut Vec<Block>) {
    if let Some(Block::Paragraph(words)) = blocks.last_mut()
        && words.ends_with(':')
    {
        match words.rfind(". ") {
            Some(end) => words.truncate(end + 1),
            None => _ = blocks.pop(),
        }
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// `with` is given each match and its one group.
fn replace(pattern: &Regex, text: &str, with: impl Fn(&str, &str) -> String) -> String {
    let mut replaced = String::new();
    let mut at = 0;
    for found in pattern.captures_iter(text) {
        if let (Some(whole), Some(group)) = (found.get_group(0), found.get_group(1)) {
            replaced += &text[at..whole.start];
            replaced += &with(&text[whole.range()], &text[group.range()]);
            at = whole.end;
        }
    }
    replaced + &text[at..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_read_as_its_words() {
        let long = "x\n".repeat(CODE_LINES + 1);
        let report = format!(
            "## Summary\nI **split** [a.rs](/tmp/w/a.rs:3)\nand `**/*.rs`.\n\n**Changes:**\n1. One\n   more\n* __init__.py\n\
             ---\n```sh\nmake\n```\nIt works. The output:\n```\n{long}```\n"
        );
        assert_eq!(
            blocks(&report),
            [
                Block::Paragraph("I split a.rs and `**/*.rs`.".into()),
                Block::Item("One more".into()),
                Block::Item("__init__.py".into()),
                Block::Code(vec!["make".into()]),
                Block::Paragraph("It works.".into()),
            ]
        );
    }

    #[test]
    fn words_close_no_issue_and_skip_no_ci() {
        for (words, expected) in [
            ("Fixes #12, see #3", "Fixes (#12), see #3"),
            ("closed: a/b#4 [skip ci]", "closed: (a/b#4) (skip ci)"),
            ("resolving issue #4", "resolving (issue #4)"),
            ("fix https://x/-/issues/9.", "fix (https://x/-/issues/9)."),
        ] {
            assert_eq!(inert(words), expected);
            assert_eq!(inert(expected), expected);
        }
    }
}
