//! Finds the command whose failure would leave a check green.

use super::parse::{Form, Pipeline, Stage, Statement, parse};
use super::{has_option, pipes};
use crate::text;

/// They can't fail in any way that matters.
const ALWAYS_GREEN: [&str; 4] = ["true", ":", "echo", "printf"];
/// They prepare, tidy up or fetch, and judge nothing.
const CHORES: [&str; 36] = [
    "", "cd", "pushd", "popd", "export", "unset", "set", "trap", "ulimit", "umask", ".", "source",
    "rm", "mkdir", "touch", "cp", "mv", "ln", "chmod", "kill", "sleep", "wait", "cat", "ls", "pwd",
    "date", "find", "head", "tail", "sort", "wc", "sed", "seq", "yes", "exit", "read",
];
/// At the head of a pipe, these too only fetch what a later command judges.
const FETCHERS: [&str; 7] = ["grep", "git", "awk", "cut", "tr", "jq", "curl"];

#[derive(Debug, PartialEq, Eq)]
pub struct HiddenStatus {
    /// The command that may fail unseen.
    command: String,
    cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    Pipe,
    Fallback,
    LaterCommand,
    Background,
    Loop,
    Condition,
}

impl HiddenStatus {
    pub fn sentence(&self, check: &str) -> String {
        let shown = |script: &str, bytes| text::clip(&text::visible(script.trim()), bytes);
        let cause = match self.cause {
            Cause::Pipe => "the pipe hides its exit status",
            Cause::Fallback => "`||` hides its exit status",
            Cause::LaterCommand => "a later command hides its exit status",
            Cause::Background => "`&` hides its exit status",
            Cause::Loop => "the loop hides its exit status in all rounds but the last",
            Cause::Condition => "`if` hides its exit status",
        };
        format!(
            "The check `{}` can pass when `{}` fails: {cause}.",
            shown(check, 70),
            shown(&self.command, 40)
        )
    }

    pub fn mend(&self) -> &'static str {
        match self.cause {
            Cause::Pipe => "Take the pipe off; fanout shortens the output itself.",
            Cause::Fallback => "Take the `||` off, or end it with `exit 1`.",
            Cause::LaterCommand => "Join the commands with `&&`.",
            Cause::Background => "Run it in the foreground.",
            Cause::Loop => "Put `|| exit 1` after it.",
            Cause::Condition => "End the branch for a failure with `exit 1`.",
        }
    }
}

/// The first that stays hidden when the check is run as `with_failing_pipes` gives it.
pub fn hidden_status(check: &str) -> Option<HiddenStatus> {
    if !check.contains(['|', ';', '&', '\n']) {
        return None;
    }
    let reading = Reading {
        script: check,
        stops_on_error: false,
        pipes_fail: pipes::reads_statuses(check),
        is_rewritten: pipes::may_rewrite(check),
    };
    let statements = parse(check)?;
    // In a check of one statement, as `cat needed || true` is, even a chore is the judge.
    if let [only] = &statements[..]
        && let [first, .., last] = &only.pipelines[..]
        && judge_in(only).is_none()
        && last.is_fallback
        && always_passes(last)
    {
        return reading.hidden(first, Cause::Fallback);
    }
    reading.list(&statements)
}

#[derive(Clone, Copy)]
struct Reading<'a> {
    script: &'a str,
    /// `set -e` is in force.
    stops_on_error: bool,
    pipes_fail: bool,
    is_rewritten: bool,
}

impl Reading<'_> {
    fn hidden(&self, pipeline: &Pipeline, cause: Cause) -> Option<HiddenStatus> {
        let command = self.script[pipeline.stages[0].span.clone()].to_owned();
        Some(HiddenStatus { command, cause })
    }

    fn list(mut self, statements: &[Statement]) -> Option<HiddenStatus> {
        let last_judge = statements
            .iter()
            .rposition(|statement| judge_in(statement).is_some());
        for (at, statement) in statements.iter().enumerate() {
            self.stops_on_error |= statement.pipelines.iter().any(is_set_e);
            let Some(judge) = judge_in(statement) else {
                continue;
            };
            let next = statements.get(at + 1);
            let is_last_judge = Some(at) == last_judge;
            let rest = &self.script[statement.pipelines.last()?.span.end..];

            if statement.in_background {
                // A server is started so, for a later command to try.
                if is_last_judge && !rest.contains("wait $") && !rest.contains("wait \"$") {
                    return self.hidden(judge, Cause::Background);
                }
                continue;
            }
            if let Some(found) = self.statement(statement, next.is_none()) {
                return Some(found);
            }

            let Some(next) = next else { continue };
            let next_text = &self.script[next.pipelines[0].span.clone()];
            let status_is_read = next_text.contains("$?") && !always_passes(&next.pipelines[0]);
            let output_is_read = !is_last_judge && judge.stages.iter().any(pipes::is_saved);
            if !(self.stops_on_error || status_is_read || output_is_read || may_exit(statement)) {
                return self.hidden(judge, Cause::LaterCommand);
            }
        }
        None
    }

    fn statement(self, statement: &Statement, is_last: bool) -> Option<HiddenStatus> {
        let mut judge = None;
        for (at, pipeline) in statement.pipelines.iter().enumerate() {
            if let Some(judge) = judge
                && pipeline.is_fallback
                && always_passes(pipeline)
            {
                return self.hidden(judge, Cause::Fallback);
            }
            if !judges(pipeline) {
                continue;
            }
            judge = Some(pipeline);
            let is_last = is_last && at + 1 == statement.pipelines.len();
            if let Some(found) = self.pipeline(pipeline, is_last) {
                return Some(found);
            }
        }
        None
    }

    fn pipeline(self, pipeline: &Pipeline, is_last: bool) -> Option<HiddenStatus> {
        if pipeline.is_negated {
            return None;
        }
        let (last, writers) = pipeline.stages.split_last()?;
        if writers.is_empty() {
            return self.stage(pipeline, last);
        }

        let is_fetcher = |stage: &Stage| is_chore(stage) || FETCHERS.contains(&stage.program());
        let is_mended = self.is_rewritten
            && pipes::is_rewritten(pipeline, is_last)
            && !pipes::may_be_cut_off(pipeline);
        let is_judged_at_the_end = writers.iter().all(is_fetcher) && !is_chore(last);
        if !(self.pipes_fail || is_mended || is_judged_at_the_end) {
            return self.hidden(pipeline, Cause::Pipe);
        }
        let inside = Self {
            is_rewritten: false,
            ..self
        };
        let mut stages = pipeline.stages.iter();
        stages.find_map(|stage| inside.stage(pipeline, stage))
    }

    fn stage(self, pipeline: &Pipeline, stage: &Stage) -> Option<HiddenStatus> {
        match &stage.form {
            Form::Command(_) => {
                let script = stage.inner_script()?;
                let inner = Reading {
                    script,
                    stops_on_error: has_option(stage.words(), 'e'),
                    pipes_fail: self.script[pipeline.span.clone()].contains("pipefail")
                        || script.contains("PIPESTATUS"),
                    is_rewritten: false,
                };
                inner.list(&parse(script)?)
            }
            Form::Group(body) => self.list(body),
            Form::Loop(body) => self.list(body).or_else(|| {
                let last = body.last()?;
                if self.stops_on_error || may_exit(last) {
                    return None;
                }
                self.hidden(judge_in(last)?, Cause::Loop)
            }),
            Form::If {
                conditions,
                branches,
            } => {
                if branches.iter().all(|body| body.iter().all(only_passes)) {
                    return self.hidden(conditions.iter().find_map(judge_in)?, Cause::Condition);
                }
                branches.iter().find_map(|body| self.list(body))
            }
            Form::Other => None,
        }
    }
}

/// The first pipeline whose status says something of the code.
fn judge_in(statement: &Statement) -> Option<&Pipeline> {
    statement.pipelines.iter().find(|pipeline| judges(pipeline))
}

fn judges(pipeline: &Pipeline) -> bool {
    !pipeline.stages.iter().all(is_chore)
}

fn is_chore(stage: &Stage) -> bool {
    let only_chores = |body: &[Statement]| body.iter().all(|inner| judge_in(inner).is_none());
    match &stage.form {
        Form::Command(_) => {
            CHORES.contains(&stage.program()) || ALWAYS_GREEN.contains(&stage.program())
        }
        Form::Group(body) | Form::Loop(body) => only_chores(body),
        Form::If { .. } => false,
        Form::Other => true,
    }
}

fn is_set_e(pipeline: &Pipeline) -> bool {
    let words = pipeline.stages[0].words();
    pipeline.stages[0].program() == "set"
        && (has_option(words, 'e') || words.iter().any(|word| word == "errexit"))
}

fn only_passes(statement: &Statement) -> bool {
    statement.pipelines.iter().all(always_passes)
}

fn always_passes(pipeline: &Pipeline) -> bool {
    let [stage] = &pipeline.stages[..] else {
        return false;
    };
    let passes = match (&stage.form, stage.words()) {
        (Form::Group(body), _) => body.iter().all(only_passes),
        (_, [exit, status]) if exit == "exit" => status == "0",
        _ => ALWAYS_GREEN.contains(&stage.program()) || ["cat", "tail"].contains(&stage.program()),
    };
    passes && !pipeline.is_negated
}

/// Whether it can end the script with a failure, or note one in a variable for later.
fn may_exit(statement: &Statement) -> bool {
    let any = |body: &[Statement]| body.iter().any(may_exit);
    statement.pipelines.iter().any(|pipeline| {
        let stage = &pipeline.stages[0];
        match &stage.form {
            Form::Command(_) => ["exit", ""].contains(&stage.program()) && !always_passes(pipeline),
            Form::Group(body) | Form::Loop(body) => any(body),
            Form::If { branches, .. } => branches.iter().any(|body| any(body)),
            Form::Other => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_status_is_found_with_its_cause() {
        for (check, cause) in [
            ("t | head -5", Cause::Pipe),
            ("t 2>&1 | grep -E 'passed|failed'", Cause::Pipe),
            ("t | tee log && echo ok", Cause::Pipe),
            ("bash -c 't | tail'", Cause::Pipe),
            ("t <<END | tail\nit's\nEND", Cause::Pipe),
            ("t || true", Cause::Fallback),
            ("t||:", Cause::Fallback),
            ("cd a && t && echo ok || echo failed", Cause::Fallback),
            ("(t || exit 0) && echo ok", Cause::Fallback),
            ("t > log || { cat log; echo failed; }", Cause::Fallback),
            ("t; echo done", Cause::LaterCommand),
            ("t; echo status $?", Cause::LaterCommand),
            ("t; exit 0", Cause::LaterCommand),
            ("t > log; tail log", Cause::LaterCommand),
            ("t\nlint", Cause::LaterCommand),
            ("t &", Cause::Background),
            ("t &> /dev/null", Cause::Background),
            ("t & wait", Cause::Background),
            ("for f in a b; do t $f; done", Cause::Loop),
            ("if t; then echo ok; else echo no; fi", Cause::Condition),
        ] {
            let found = hidden_status(check).unwrap_or_else(|| panic!("{check}"));
            assert_eq!(found.cause, cause, "{check}");
            assert!(found.command.starts_with('t'), "{check}");
        }
    }

    #[test]
    fn a_status_that_counts_gets_no_warning() {
        for check in [
            "t && lint",
            "t 2>&1 | tail -20",
            "t | grep -v DEBUG | tee log",
            "grep -E 'a|b' f && echo \"a || true; b &\" # | head",
            r"grep a\|b f",
            "test \"$(t | head -1)\" = ')'",
            "! grep x f | grep y",
            "cat f | grep -q x",
            "set -o pipefail; t | head",
            "bash -eo pipefail -c 't | head; lint'",
            "set -eu\nt\nlint",
            "cd a; export A=1; rm -f x || true; t;",
            "t || { echo failed; exit 1; }; lint",
            "t || ok=1; lint || ok=1; exit $ok",
            "t; s=$?; rm x; exit $s",
            "t > out; grep -q x out",
            "serve & sleep 1; t",
            "t & wait $!",
            "for f in a b; do t $f || exit 1; done",
            "if grep x f; then exit 1; fi",
            "t 'never closed || true",
        ] {
            assert_eq!(hidden_status(check), None, "{check}");
        }
    }
}
