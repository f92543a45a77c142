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

/// A worker is asked for files, behaviour, checks and blockers, and may answer as on a form. The commit itself has the
/// files and the checks.
fn without_form(report: &str) -> String {
    const MARKS: [char; 4] = ['-', '*', '.', ' '];
    let mut lines = Vec::new();
    for line in report.lines() {
        let (label, answer) = line.split_once(':').unwrap_or_default();
        let label = label.trim_matches(MARKS).to_lowercase();
        let answer = answer.trim_start_matches(['*', ' ']);
        match label.as_str() {
            _ if answer.is_empty() => lines.push(line),
            "files" | "files changed" | "checks" | "checks run" => lines.push(""),
            "blockers" if answer.trim_matches(MARKS).eq_ignore_ascii_case("none") => lines.push(""),
            "blockers" => lines.extend(["", line]),
            "behaviour" | "behavior" => lines.extend(["", answer]),
            _ => lines.push(line),
        }
    }
    lines.join("\n")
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

fn in_pieces(mut word: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !word.is_empty() {
        let (piece, rest) = word.split_at(word.floor_char_boundary(LONGEST_WORD));
        pieces.push(piece);
        word = rest;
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
