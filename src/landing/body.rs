//! A slice's body: why, from its goal, and what changed, from its worker's reports.
//!
//! A model wrote both, so no line of it reads as a trailer, a revert or a comment.

use crate::git::{MESSAGE_WIDTH, is_read_as_a_record};
use crate::plan::task::Task;
use crate::secrets::Secrets;
use crate::text::prose::{self, Block};

const WIDTH: usize = 72;
/// With an indent and a quotation mark, it still fits a line.
const LONGEST_WORD: usize = MESSAGE_WIDTH - 6;
const GOAL_BYTES: usize = 900;
const REPORT_BYTES: usize = 1_500;
const ROUND_BYTES: usize = 500;
const MOST_ROUNDS: usize = 5;
/// What stands round a form's label, and the bytes that the longest takes with it.
const MARKS: [char; 5] = ['-', '*', '#', '.', ' '];
const LONGEST_LABEL: usize = 20;

/// Whole sentences that say nothing of the change.
const FILLERS: [&str; 10] = [
    "done",
    "all done",
    "ok",
    "finished",
    "fixed",
    "perfect",
    "great",
    "excellent",
    "task complete",
    "the task is complete",
];
/// How a paragraph begins that speaks to whoever gave the task.
const ADDRESSES: [&str; 4] = ["let me know", "would you like", "if you want", "want me to"];

/// Empty if the subject says it all.
pub(super) fn of(task: &Task, subject: &str, secrets: &Secrets) -> String {
    if task.spec.reverts.is_some() {
        return String::new();
    }
    let read = |text: &str| prose::blocks(&secrets.redact(&without_credits(text)));
    let packet = &task.spec.packet;
    let mut blocks = prose::opening(read(beyond(subject, &packet.goal)), GOAL_BYTES);

    for (round, report) in task.reports.iter().enumerate() {
        if round == 0 || round + MOST_ROUNDS >= task.reports.len() {
            let room = if round == 0 {
                REPORT_BYTES
            } else {
                ROUND_BYTES
            };
            let news = read(&without_form(report))
                .into_iter()
                .filter_map(without_fillers);
            let news = news.filter(|block| !blocks.contains(block)).collect();
            blocks.extend(prose::opening(news, room));
        }
    }
    if let Some(command) = &packet.run {
        blocks.extend(read(&format!(
            "Made by running:\n{}",
            crate::text::fenced("", command.trim())
        )));
    }
    set(&blocks)
}

/// The goal, less a first line or sentence that is the subject.
fn beyond<'a>(subject: &str, goal: &'a str) -> &'a str {
    let rest = goal.trim().strip_prefix(subject.trim_end_matches('.'));
    match rest.filter(|_| subject.len() <= MESSAGE_WIDTH) {
        Some(rest) if rest.starts_with(". ") => &rest[2..],
        Some(rest) if matches!(rest.lines().next(), None | Some("" | ".")) => {
            rest.trim_start_matches('.')
        }
        _ => goal,
    }
}

/// Only the user signs off a commit, or names its authors.
fn without_credits(text: &str) -> String {
    let is_credit = |line: &&str| {
        let key = line.trim().split_once(':').map_or("", |(key, _)| key);
        !key.contains(' ') && key.to_lowercase().ends_with("-by")
    };
    let lines: Vec<_> = text.lines().filter(|line| !is_credit(line)).collect();
    lines.join("\n")
}

/// What a worker is asked to report, which it may answer as on a form.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Files,
    Behaviour,
    Checks,
    Blockers,
}

impl Field {
    fn named(label: &str) -> Option<Self> {
        match label.trim_matches(MARKS).to_lowercase().as_str() {
            "files" | "files changed" => Some(Self::Files),
            "behaviour" | "behavior" => Some(Self::Behaviour),
            "checks" | "checks run" => Some(Self::Checks),
            "blockers" => Some(Self::Blockers),
            _ => None,
        }
    }

    /// With its answer, which is empty if that stands below.
    fn starting(line: &str) -> Option<(Self, &str)> {
        let is_heading = line.starts_with(['#', '*']);
        let (label, answer) = line.split_once(':').or(is_heading.then_some((line, "")))?;
        Some((Self::named(label)?, answer.trim_start_matches(['*', ' '])))
    }

    /// Of a line below its label. A file's line stays if it says what changed there.
    fn says_nothing_in(self, line: &str) -> bool {
        let words = line.trim_matches(MARKS);
        let is_path = |word: &str| word.contains(['.', '/']);
        match self {
            Self::Files => is_none(line) || words.split(' ').all(is_path),
            Self::Behaviour => false,
            Self::Checks => true,
            Self::Blockers => is_none(line),
        }
    }
}

fn is_none(answer: &str) -> bool {
    answer.trim_matches(MARKS).eq_ignore_ascii_case("none")
}

/// The commit itself has the files and the checks.
fn without_form(report: &str) -> String {
    let mut lines = Vec::new();
    let mut in_code = false;
    // The field whose answer is the next list or paragraph, and whether that has begun.
    let mut below: Option<Field> = None;
    let mut has_begun = false;
    for line in report.lines() {
        let is_fence = line.trim_start().starts_with("```");
        in_code ^= is_fence;
        if in_code || is_fence {
            below = None;
            lines.push(line);
            continue;
        }
        if line.trim().is_empty() {
            below = below.filter(|_| !has_begun);
            lines.push(line);
            continue;
        }
        for part in split_at_fields(line) {
            let Some((field, answer)) = Field::starting(part) else {
                below = below.filter(|_| !part.starts_with('#'));
                let is_first = !std::mem::replace(&mut has_begun, true);
                match below {
                    Some(field) if field.says_nothing_in(part) => {}
                    Some(Field::Blockers) if is_first => lines.extend(["Blockers:", part]),
                    _ => lines.push(part),
                }
                continue;
            };
            below = answer.is_empty().then_some(field);
            has_begun = false;
            lines.push("");
            match field {
                Field::Behaviour => lines.push(answer),
                Field::Blockers if !answer.is_empty() && !is_none(answer) => lines.push(part),
                _ => {}
            }
        }
    }
    lines.join("\n")
}

/// A field may also follow a sentence, on the same line.
fn split_at_fields(line: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (stop, _) in line.match_indices(". ") {
        let rest = &line[stop + 2..];
        let near = &rest[..rest.floor_char_boundary(LONGEST_LABEL)];
        if near.contains(':') && Field::starting(near).is_some() {
            parts.push(&line[start..=stop]);
            start = stop + 2;
        }
    }
    parts.push(&line[start..]);
    parts
}

fn without_fillers(block: Block) -> Option<Block> {
    let Block::Paragraph(words) = &block else {
        return Some(block);
    };
    let (first, rest) = words.split_once(['.', '!']).unwrap_or((words, ""));
    let first = first.to_lowercase();
    if ADDRESSES.iter().any(|start| first.starts_with(start)) {
        return None;
    }
    match rest.strip_prefix(' ') {
        _ if !FILLERS.contains(&first.as_str()) => Some(block),
        Some(rest) => Some(Block::Paragraph(rest.into())),
        None => (!rest.is_empty()).then_some(block),
    }
}

fn set(blocks: &[Block]) -> String {
    let mut lines = Vec::new();
    let mut follows_item = false;
    for block in blocks {
        let is_item = matches!(block, Block::Item(_));
        if !(is_item && follows_item) {
            lines.push(String::new());
        }
        follows_item = is_item;
        match block {
            Block::Paragraph(words) => lines.extend(wrap(words, "", "")),
            Block::Item(words) => lines.extend(wrap(words, "- ", "  ")),
            Block::Code(code) => {
                let pieces = code.iter().flat_map(|line| in_pieces(line));
                lines.extend(pieces.map(|piece| format!("    {}", piece.trim_end())));
            }
        }
    }
    let quoted = |line: String| {
        if is_misread(&line) {
            format!("> {line}")
        } else {
            line
        }
    };
    let lines: Vec<_> = lines.into_iter().map(quoted).collect();
    lines.join("\n").trim_matches('\n').to_owned()
}

/// git drops a line that starts with `#` when the message is edited, and ends a mailed message at `---` or a diff.
fn is_misread(line: &str) -> bool {
    let starts = ["#", "---", "diff -", "skip-checks:"];
    starts.iter().any(|start| line.starts_with(start)) || is_read_as_a_record(line.trim_start())
}

fn wrap(words: &str, first: &str, further: &str) -> Vec<String> {
    let words: Vec<_> = words.split(' ').flat_map(in_pieces).collect();
    let mut lines: Vec<String> = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let Some(line) = lines.last_mut() else {
            lines.push(format!("{first}{word}"));
            continue;
        };
        let fits = line.chars().count() + word.chars().count() < WIDTH;
        // A line runs a little long, so that the next needs no quotation mark.
        let is_bad_start = || is_misread(&words[at..words.len().min(at + 4)].join(" "));
        if line.len() + word.len() < LONGEST_WORD && (fits || is_bad_start()) {
            *line += &format!(" {word}");
        } else {
            lines.push(format!("{further}{word}"));
        }
    }
    lines
}

/// A word, or a line of code, which is broken between words where it has any.
fn in_pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let mut end = text.floor_char_boundary(LONGEST_WORD);
        if end < text.len()
            && let Some(space) = text[..end].rfind(' ')
            && !text[..space].trim().is_empty()
        {
            end = space + 1;
        }
        let (piece, rest) = text.split_at(end);
        pieces.push(piece);
        text = rest;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn body(subject: &str, goal: &str, reports: &[&str]) -> String {
        let mut task = Task::default();
        task.spec.packet.goal = goal.into();
        task.reports = reports.iter().map(|report| report.to_string()).collect();
        of(&task, subject, &Secrets::default())
    }

    #[test]
    fn what_says_nothing_new_is_left_out() {
        assert_eq!(body("Add a", "Add a.", &["Done.", "done"]), "");
        assert_eq!(body("Add a", "Add a. B needs it.", &[]), "B needs it.");
        assert_eq!(body("Add a", "Add a.rs", &["ok.rs"]), "Add a.rs\n\nok.rs");
        let report = "Perfect! It parses.\n\nLet me know if not.\n\nCo-Authored-By: X <x@y>";
        assert_eq!(body("Add a", "Add a", &[report, report]), "It parses.");
    }

    #[test]
    fn of_a_report_in_form_only_the_behaviour_and_real_blockers_stay() {
        let plain = "Files: a.py\nBehaviour: It parses.\nChecks run: pytest\nBlockers: none";
        assert_eq!(body("Add a", "Add a", &[plain]), "It parses.");
        let bold = "It parses.\n- **Files changed:** a.py\n- **Blockers**: None.";
        assert_eq!(body("Add a", "Add a", &[bold]), "It parses.");
        let blocked = "It parses.\nBlockers: b is slow.";
        let expected = "It parses.\n\nBlockers: b is slow.";
        assert_eq!(body("Add a", "Add a", &[blocked]), expected);
    }

    #[test]
    fn a_form_is_also_known_by_headings_and_within_a_line() {
        for report in [
            "Files changed:\n- a.py\n- b/c\n\nBehaviour:\nIt parses.\n\nChecks run:\n- pytest\n\nBlockers:\n- None",
            "## Summary\nIt parses.\n\n## Files\n\n- `a.py`\n\n## Checks run\nNone.\n## Blockers\nNone.",
            "**Checks**\n\n- pytest\n\nIt parses.",
            "It parses. Checks run: pytest, 9 passed. No blockers.",
            "Files: a.py. Behaviour: It parses. Checks: pytest. Blockers: none.",
        ] {
            assert_eq!(body("Add a", "Add a", &[report]), "It parses.", "{report}");
        }
    }

    #[test]
    fn what_a_form_says_of_the_change_stays() {
        for (report, expected) in [
            ("Files:\n- a.py now parses", "- a.py now parses"),
            ("## Blockers\n- b is slow", "Blockers:\n\n- b is slow"),
            ("Files: a.py. Blockers: b is slow.", "Blockers: b is slow."),
            ("```\nfiles: all\n```", "    files: all"),
        ] {
            assert_eq!(body("Add a", "Add a", &[report]), expected);
        }
    }

    #[test]
    fn a_long_line_of_code_is_broken_between_words() {
        let (first, second) = ("a".repeat(60), "b".repeat(60));
        let report = format!("```\nsed {first} {second}\n```");
        let expected = format!("    sed {first}\n    {second}");
        assert_eq!(body("Add a", "Add a", &[&report]), expected);
    }

    proptest! {
        #![proptest_config(crate::plan::seeded(128))]

        #[test]
        fn no_line_is_too_long_or_reads_as_a_record(
            report in r"( |\n|\n\n|    |- |```\n|#1|a{1,130}|한{1,50}|Fanout-Task: x|This reverts commit abcdef12|commit abcdef12){0,30}",
        ) {
            for line in body("A", "A", &[&report]).lines() {
                prop_assert!(line.len() <= MESSAGE_WIDTH && !is_misread(line), "{line:?}");
            }
        }
    }
}
