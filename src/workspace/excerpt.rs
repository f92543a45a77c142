//! The few lines of a failed command that a person or a worker needs.

use std::path::Path;

use crate::process::sandbox;
use crate::text;

const LINE_BYTES: usize = 240;
const TAIL_LINES: usize = 15;
/// For the lines that look like errors, and again for the tail.
const PART_BYTES: usize = 2000;
/// Compilers and test runners give the place and the values after the line that says what failed.
const LINES_AFTER: usize = 4;
/// How the line that reports a failure begins, or what it holds.
const FAILURE_STARTS: [&str; 12] = [
    "not ok",
    "fail",
    "--- fail",
    "error",
    "fatal",
    "panic",
    "traceback",
    "e   ",
    "✖",
    "✗",
    "×",
    "●",
];
const FAILURE_PARTS: [&str; 7] = [
    "error:",
    "  error  ",
    ": error",
    " failed",
    "panicked at",
    "exception:",
    "denied",
];
/// Words that a test's name may hold too, so they count only if no line is plainer.
const HINTS: [&str; 8] = [
    "error",
    "fail",
    "panic",
    "assert",
    "exception",
    "traceback",
    "fatal",
    "expected",
];

/// Paths in the `hidden` folders are given from their root.
pub fn failing_lines(output: &str, hidden: &[&Path]) -> String {
    let mut output = output.to_owned();
    for folder in hidden {
        let folder = folder.display().to_string();
        output = output
            .replace(&format!("{folder}/"), "")
            .replace(&folder, ".");
    }
    // The sandbox's notes come first, as whoever has little room shows only the start.
    let mut notes = String::new();
    let mut rest = output.as_str();
    while let Some((before, last)) = rest.trim_end().rsplit_once('\n')
        && last.starts_with(sandbox::NOTE)
    {
        notes = format!("{last}\n{notes}");
        rest = before;
    }
    notes + &excerpt(rest)
}

/// The first lines that look like errors, and the last lines.
fn excerpt(output: &str) -> String {
    // A progress bar redraws its line, and only the last drawing counts.
    let drawn = output
        .lines()
        .filter_map(|line| line.rsplit('\r').find(|part| !part.is_empty()));
    let plain = drawn.map(|line| text::clip(text::plain(line).trim_end(), LINE_BYTES));
    let lines: Vec<_> = plain.filter(|line| !line.is_empty()).collect();
    let within_budget = |indices: &mut dyn Iterator<Item = usize>| -> Vec<usize> {
        let mut bytes = 0;
        let fits = |at: &usize| {
            bytes += lines[*at].len() + 1;
            bytes <= PART_BYTES
        };
        indices.take_while(fits).collect()
    };
    let mut signs: Vec<_> = lines
        .iter()
        .map(|line| has_sign(line, &FAILURE_STARTS, &FAILURE_PARTS))
        .collect();
    if !signs.contains(&true) {
        signs = lines
            .iter()
            .map(|line| has_sign(line, &[], &HINTS))
            .collect();
    }
    let follows_a_sign = |at: &usize| signs[at.saturating_sub(LINES_AFTER)..=*at].contains(&true);
    let mut kept = within_budget(&mut (0..lines.len()).filter(follows_a_sign));
    kept.extend(within_budget(&mut (0..lines.len()).rev().take(TAIL_LINES)));
    kept.sort_unstable();
    kept.dedup();

    let mut shown = Vec::new();
    let mut next = 0;
    for at in kept {
        if at > next {
            shown.push("…");
        }
        shown.push(lines[at].as_str());
        next = at + 1;
    }
    shown.join("\n")
}

fn has_sign(line: &str, starts: &[&str], parts: &[&str]) -> bool {
    let line = line.trim().to_lowercase();
    let begins = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
    let holds = |parts: &[&str]| parts.iter().any(|part| line.contains(part));
    let passed = line.ends_with(" ok")
        || holds(&[" 0 failed", "(0 errors", "  warning  "])
        || begins(&[
            "ok ",
            "# ",
            "✓",
            "✔",
            "pass",
            "--- pass",
            "=== run",
            "compiling ",
        ]);
    !passed && (begins(starts) || holds(parts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_far_from_the_end_is_kept_with_its_place() {
        let noise = "test handles_error ... ok\n".repeat(500);
        let lines = excerpt(&format!(
            "{noise}\x1b[31merror\x1b[0m: no such name\n --> a.rs:3\n{noise}1%\r100%\r\nend\n"
        ));
        assert!(
            lines.starts_with("…\nerror: no such name\n --> a.rs:3\n"),
            "{lines}"
        );
        assert!(
            lines.ends_with("ok\n100%\nend") && lines.lines().count() < 25,
            "{lines}"
        );
    }

    #[test]
    fn warnings_and_the_names_of_passing_tests_leave_room_for_the_failure() {
        let lint = "  3:1  warning  Unexpected console statement  no-console\n✖ 12 problems (0 errors, 12 warnings)\n";
        let tap = "# throws Error: when asked\nok 7 parses without errors\n  handles an unexpected error\n";
        let (before, after) = (
            lint.repeat(99) + &tap.repeat(99),
            "File | 100%\n".repeat(99),
        );
        for failure in [
            "not ok 726 should be equal",
            "  12:3  error  Missing semicolon  semi",
            "E   assert 1 == 2",
        ] {
            let lines = excerpt(&format!("{before}{failure}\n  actual: 1\n{after}"));
            assert!(
                lines.starts_with(&format!("…\n{failure}\n  actual: 1\n")),
                "{lines}"
            );
        }
    }

    #[test]
    fn a_flood_of_errors_stays_short() {
        assert!(
            excerpt(&format!("error: {}\n", "x".repeat(900)).repeat(900)).len()
                < 2 * PART_BYTES + 10
        );
    }
}
