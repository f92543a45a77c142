//! A worker that is any shell command. It gets the packet as a file and on stdin, and reports no usage.

use super::turn::Turn;
use crate::agent::arguments::RequestScope;
use crate::agent::{self, Assignment, Halt, PaneEvent};
use crate::error::{Context, Error};
use crate::plan::outcome::Outcome;
use crate::process::End;
use crate::text;

const HISTORY_BYTES: usize = 24 * 1024;
const REPORT_BYTES: usize = 8 * 1024;
const ASK: &str = "FANOUT_ASK:";
const GIVE_UP: &str = "FANOUT_GIVE_UP:";
const SCOPE: &str = "FANOUT_SCOPE:";

pub async fn run(script: &str, turn: &mut Turn<'_>) -> Result<Halt, Halt> {
    let assignment = turn.assignment;
    let host = turn.host;
    turn.take_steering().await;
    let news = assignment
        .message
        .clone()
        .into_iter()
        .chain(turn.unsent())
        .collect::<Vec<_>>()
        .join("\n\n");
    let instructions = turn.instructions()?;
    let history = turn.session.get(|memory| retold(&memory.history));
    let parts = [
        &instructions,
        &assignment.handouts.preface,
        &assignment.opening,
        &history,
        &news,
    ];
    let packet = parts
        .iter()
        .map(|part| part.trim())
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
        + "\n";
    let path = assignment.conversation.join("prompt.md");
    std::fs::write(&path, &packet).context(format_args!("write {}", path.display()))?;

    let mut command = turn
        .launcher
        .shell(script)
        .env("FANOUT_PACKET", path)
        .announce(turn.bridge.family.clone());
    if let Some(tools) = &turn.tools {
        command = command.env("FANOUT_MCP", tools.shell_command());
    }
    let mut marks = Marks {
        packet: &packet,
        instructions: &instructions,
        ..Marks::default()
    };
    let print = |output: &str| {
        marks.take(output);
        host.show(PaneEvent::Output(output));
    };
    let finished = command
        .input(packet.as_bytes())?
        .run(&host.cancel, print)
        .await?;
    turn.charge(turn.uncounted()).await;

    let output = text::plain(&finished.output);
    let report = text::tail(output.trim(), REPORT_BYTES);
    let End::Exited(status) = finished.end else {
        return Ok(Halt::Ended(Outcome::Stopped));
    };
    turn.heard("");
    turn.session.update(|memory| {
        let history = format!("{}\n\n{news}\n\nYou replied:\n{report}", memory.history);
        memory.history = text::tail(history.trim(), HISTORY_BYTES).to_owned();
    });

    if turn.writes()
        && let Some(outcome) = marks.ending(assignment)
    {
        return Ok(Halt::Ended(outcome));
    }
    if status != 0 {
        let said = text::tail(report, 1500);
        let why = format!("{} ended with exit status {status}: {said}", turn.name);
        return Err(Error::new(why).into());
    }
    Ok(Halt::Ended(Outcome::Done(report.to_owned())))
}

/// Earlier replies with no marked line, so that one which is printed again is not taken for an echo of the packet.
fn retold(history: &str) -> String {
    let retell = |line: &str| {
        let marks = [
            (ASK, "You asked:"),
            (GIVE_UP, "You gave up:"),
            (SCOPE, "You asked to write:"),
        ];
        let retold = marks
            .iter()
            .find_map(|(mark, words)| Some(format!("{words}{}", line.trim().strip_prefix(mark)?)));
        retold.unwrap_or_else(|| line.to_owned())
    };
    history.lines().map(retell).collect::<Vec<_>>().join("\n")
}

/// The last marked lines. They are read as the output comes, since only its head and tail are kept.
#[derive(Default)]
struct Marks<'a> {
    packet: &'a str,
    instructions: &'a str,
    line: String,
    asked: Option<String>,
    gave_up: Option<String>,
    wanted: Option<String>,
}

impl Marks<'_> {
    fn take(&mut self, output: &str) {
        for part in output.split_inclusive('\n') {
            if self.line.len() < REPORT_BYTES {
                self.line += part;
            }
            if part.ends_with('\n') {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if self.line.contains("FANOUT_") {
            let line = text::plain(&self.line);
            let line = line.trim();
            for (mark, found) in [
                (ASK, &mut self.asked),
                (GIVE_UP, &mut self.gave_up),
                (SCOPE, &mut self.wanted),
            ] {
                let Some(words) = line.strip_prefix(mark).map(str::trim) else {
                    continue;
                };
                // The instructions name the marks in mid-line, where a command that shows its prompt may wrap them.
                let wrapped = !words.is_empty() && self.instructions.contains(line);
                if !wrapped && !self.packet.lines().any(|given| given.trim() == line) {
                    *found = Some(text::clip(words, REPORT_BYTES));
                }
            }
        }
        self.line.clear();
    }

    fn ending(mut self, assignment: &Assignment) -> Option<Outcome> {
        self.end_line();
        let wanted = self.wanted.and_then(|line| scope_wanted(&line, assignment));
        self.gave_up
            .map(Outcome::GaveUp)
            .or(wanted)
            .or(self.asked.map(Outcome::Asked))
    }
}

/// Reads `PATH, PATH -- REASON`. A request that can't be granted as it stands goes to a person as a question.
fn scope_wanted(line: &str, assignment: &Assignment) -> Option<Outcome> {
    let (paths, reason) = line.split_once(" -- ").unwrap_or((line, ""));
    let request = RequestScope {
        paths: paths.split(',').map(str::trim).collect(),
        reason: reason.into(),
    };
    agent::request_scope(assignment, request)
        .unwrap_or_else(|why| Some(Outcome::Asked(format!("It asks to write {line}\n{why}"))))
}
