//! A worker that is any shell command. It gets the packet as a file and on stdin, and reports no usage.

use super::turn::Turn;
use crate::agent::{Halt, Shown};
use crate::error::{Context, Error};
use crate::plan::money::{Money, Price, Usage};
use crate::plan::outcome::Outcome;
use crate::process::End;
use crate::text;

const HISTORY_BYTES: usize = 24 * 1024;
const REPORT_BYTES: usize = 8 * 1024;

pub async fn run(script: &str, turn: &mut Turn<'_>) -> Result<Halt, Halt> {
    let (assignment, host) = (turn.assignment, turn.host);
    turn.take_steering().await;
    let news = assignment.message.clone().into_iter().chain(turn.unsent()).collect::<Vec<_>>().join("\n\n");
    let parts = [
        turn.instructions()?,
        assignment.opening.clone(),
        turn.session.get(|memory| memory.history.clone()),
        news.clone(),
    ];
    let packet =
        parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n";
    let path = assignment.conversation.join("prompt.md");
    std::fs::write(&path, &packet).context(format_args!("write {}", path.display()))?;

    let mut command = turn.launcher.shell(script).env("FANOUT_PACKET", path).announce(turn.bridge.family.clone());
    if let Some(tools) = &turn.tools {
        command = command.env("FANOUT_MCP", tools.shell_command());
    }
    let finished =
        command.input(packet.as_bytes())?.run(&host.cancel, |output| host.show(Shown::Output(output))).await?;
    // Only a price of nothing says what unreported calls cost.
    let cost = (turn.profile.price == Some(Price::default())).then_some(Money::ZERO);
    turn.charge(Usage { incomplete: true, ..Usage::new(Default::default(), cost) }).await;

    let output = text::plain(&finished.output);
    let report = text::tail(output.trim(), REPORT_BYTES);
    let End::Exited(status) = finished.end else { return Ok(Halt::Ended(Outcome::Stopped)) };
    turn.heard("");
    turn.session.update(|memory| {
        let history = format!("{}\n\n{news}\n\nYou replied:\n{report}", memory.history);
        memory.history = text::tail(history.trim(), HISTORY_BYTES).to_owned();
    });
    let marked = |mark: &str| {
        let mut lines = output.lines().rev().filter(|line| turn.writes() && !packet.contains(line));
        lines.find_map(|line| Some(text::clip(line.trim().strip_prefix(mark)?.trim(), REPORT_BYTES)))
    };
    match marked("FANOUT_GIVE_UP:").map(Outcome::GaveUp).or_else(|| marked("FANOUT_ASK:").map(Outcome::Asked)) {
        Some(outcome) => Ok(Halt::Ended(outcome)),
        None if status == 0 => Ok(Halt::Ended(Outcome::Done(report.to_owned()))),
        None => {
            Err(Error::new(format!("{} ended with exit status {status}: {}", turn.name, text::tail(report, 1500)))
                .into())
        }
    }
}
