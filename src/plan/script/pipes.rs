//! Lets a command fail its check though its output is piped into `tail`, `tee` or the like.
//!
//! `pipefail` would not do. Not every `sh` has it, and it fails sound checks: those whose writer is cut off by `head`,
//! and those that expect a failure, such as `app --bad 2>&1 | grep -q usage`.

use super::has_option;
use super::parse::{Form, Pipeline, Stage, Statement, parse};

/// They show, cut or reword their input, and their own status says nothing of it.
const VIEWERS: [&str; 15] = [
    "tail", "tee", "cat", "sort", "uniq", "cut", "tr", "nl", "fold", "column", "less", "more",
    "ts", "head", "sed",
];
/// Those that may end before their input does.
const EARLY_ENDERS: [&str; 2] = ["head", "sed"];
const SEARCHERS: [&str; 4] = ["grep", "egrep", "fgrep", "rg"];

/// Each stage that fails writes its status to descriptor 8, while 9 holds the real standard output.
const BEFORE_PIPE: &str = "{ fanout_failed=$( { ";
const AFTER_PIPE: &str = "; } 8>&1 >&9 ) && ( fanout_failed=${fanout_failed%%[!0-9]*}; exit ${fanout_failed:-0} ); } 9>&1";
const BEFORE_STAGE: &str = "( trap 's=$?; [ $s = 0 ] || echo $s >&8' EXIT; ( ";
/// A status counts only if one more line can be written, as a writer that was cut off fails in any number of ways.
const BEFORE_STAGE_THAT_MAY_BE_CUT_OFF: &str =
    r#"( trap 's=$?; trap "" PIPE; [ $s = 0 ] || ! echo 2>/dev/null || echo $s >&8' EXIT; ( "#;
const AFTER_STAGE: &str = " ) 8>&- 9>&- )";

/// The script that is run for this check.
pub fn with_failing_pipes(check: &str) -> String {
    let mut insertions = Vec::new();
    if may_rewrite(check) {
        add_insertions(&parse(check).unwrap_or_default(), &mut insertions);
    }

    let mut script = String::new();
    let mut copied = 0;
    for (at, text) in insertions {
        script += &check[copied..at];
        script += text;
        copied = at;
    }
    script + &check[copied..]
}

/// A here-document's lines lie outside its command, and a closing backslash would take in what follows.
pub(super) fn may_rewrite(check: &str) -> bool {
    check.contains('|') && !reads_statuses(check) && !check.contains("<<") && !check.ends_with('\\')
}

/// Whether the check sees to the statuses inside its pipes itself.
pub(super) fn reads_statuses(check: &str) -> bool {
    check.contains("pipefail") || check.contains("PIPESTATUS")
}

fn add_insertions(statements: &[Statement], insertions: &mut Vec<(usize, &'static str)>) {
    for (number, statement) in statements.iter().enumerate() {
        for (at, pipeline) in statement.pipelines.iter().enumerate() {
            let is_last = number + 1 == statements.len() && at + 1 == statement.pipelines.len();
            if is_rewritten(pipeline, is_last) {
                add_pipe(pipeline, insertions);
                continue;
            }
            match &pipeline.stages[0].form {
                _ if pipeline.is_negated || pipeline.stages.len() > 1 => {}
                Form::Group(body) | Form::Loop(body) => add_insertions(body, insertions),
                Form::If { branches, .. } => {
                    for body in branches {
                        add_insertions(body, insertions);
                    }
                }
                Form::Command(_) | Form::Other => {}
            }
        }
    }
}

fn add_pipe(pipeline: &Pipeline, insertions: &mut Vec<(usize, &'static str)>) {
    let before_stage = if may_be_cut_off(pipeline) {
        BEFORE_STAGE_THAT_MAY_BE_CUT_OFF
    } else {
        BEFORE_STAGE
    };
    insertions.push((pipeline.span.start, BEFORE_PIPE));
    for (at, stage) in pipeline.stages.iter().enumerate() {
        // In the middle of a pipe, a search that finds nothing has only filtered everything out.
        if at == 0 || !is_viewer(stage) && !SEARCHERS.contains(&stage.program()) {
            insertions.push((stage.span.start, before_stage));
            insertions.push((stage.span.end, AFTER_STAGE));
        }
    }
    insertions.push((pipeline.span.end, AFTER_PIPE));
}

/// Output that is saved for a later command may be that of an expected failure.
pub(super) fn is_rewritten(pipeline: &Pipeline, is_last: bool) -> bool {
    pipeline.stages.len() > 1
        && !pipeline.is_negated
        && pipeline.stages.last().is_some_and(is_viewer)
        && (is_last || !pipeline.stages.iter().any(is_saved))
}

/// Whether a reader may stop early. Any program that is not known to read all of its input may.
pub(super) fn may_be_cut_off(pipeline: &Pipeline) -> bool {
    pipeline.stages[1..]
        .iter()
        .any(|stage| !is_viewer(stage) || EARLY_ENDERS.contains(&stage.program()))
}

/// Whether all that follows this stage only shows its output.
pub(super) fn only_shown(pipeline: &Pipeline, stage: usize) -> bool {
    pipeline.stages[stage + 1..].iter().all(is_viewer)
}

fn is_viewer(stage: &Stage) -> bool {
    let program = stage.program();
    let has = |letter| has_option(stage.words(), letter);
    let drops_lines = SEARCHERS.contains(&program) && has('v') && !has('q') && !has('m');
    VIEWERS.contains(&program) || drops_lines
}

pub(super) fn is_saved(stage: &Stage) -> bool {
    stage.saves_output || stage.program() == "tee"
}
