//! Cuts a CI job's log to the lines before its failure, without the runner's own marks.

use crate::secrets::Secrets;
use crate::text;

const LINE_BYTES: usize = 400;
const GITHUB_ERROR: &str = "##[error]";
/// The section of a GitLab job that runs its `script`. What follows is the runner tidying up.
const GITLAB_SCRIPT: &str = ":step_script";

pub fn excerpt(log: &str, secrets: &Secrets, bytes: usize) -> String {
    let lines: Vec<_> = log.lines().map(without_time).collect();
    let is_last = |line: &&str| {
        line.starts_with(GITHUB_ERROR)
            || line.contains("section_end:") && line.contains(GITLAB_SCRIPT)
    };
    let end = lines.iter().rposition(is_last);
    let lines = &lines[..end.map_or(lines.len(), |at| at + 1)];

    let cleaned: Vec<_> = lines.iter().map(|line| cleaned(line)).collect();
    let redacted = secrets.redact(&cleaned.join("\n"));
    let kept = redacted.lines().filter(|line| !line.trim().is_empty());
    let kept: Vec<_> = kept.map(|line| text::clip(line, LINE_BYTES)).collect();
    text::tail(&kept.join("\n"), bytes).to_owned()
}

/// Both forges may start a line with the time. GitLab adds the stream, as in `01O`.
fn without_time(line: &str) -> &str {
    let Some((first, rest)) = line.trim_start_matches('\u{feff}').split_once(' ') else {
        return line;
    };
    if !first.ends_with('Z') || first.parse::<jiff::Timestamp>().is_err() {
        return line;
    }
    match rest.as_bytes() {
        [b'0', b'0'..=b'9', b'O' | b'E', b' ' | b'+', ..] => &rest[4..],
        _ => rest,
    }
}

/// A carriage return writes over what came before it, such as a progress bar.
fn cleaned(line: &str) -> String {
    let pieces = line.split('\r').map(text::plain);
    let mut shown = pieces.map(|piece| match piece.split_once("section_") {
        Some((before, mark)) if mark.starts_with("start:") || mark.starts_with("end:") => {
            before.to_owned()
        }
        _ => piece,
    });
    let line = shown.rfind(|piece| !piece.is_empty()).unwrap_or_default();
    match line.strip_prefix("##[").and_then(|it| it.split_once(']')) {
        Some((_, rest)) => rest.to_owned(),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_ends_at_its_failure() {
        let github = "\u{feff}2026-01-02T03:04:05.1234567Z ##[group]Run make\n2026-01-02T03:04:05.2Z ##[endgroup]\n\
                      2026-01-02T03:04:06.0Z \x1b[31mFAIL\x1b[0m a\r\n2026-01-02T03:04:06.0Z ##[error]exit code 1.\n\
                      2026-01-02T03:04:07.0Z Post job cleanup.\n";
        let gitlab = "section_start:1:step_script\r\x1b[0K$ make\n2026-01-02T03:04:06.0Z 01O 10%\r100%\n\
                      FAIL a\nsection_end:2:step_script\r\x1b[0Ksection_start:2:cleanup\r\x1b[0K\nCleaning up\n";
        let cut = |log| excerpt(log, &Secrets::default(), 1_000);
        assert_eq!(cut(github), "Run make\nFAIL a\nexit code 1.");
        assert_eq!(cut(gitlab), "$ make\n100%\nFAIL a");
    }
}
