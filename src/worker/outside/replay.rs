//! Gives a driver any bytes as its agent's output after the handshake, with no process. It is for tests and fuzzing.

use super::acp::Acp;
use super::claude::Claude;
use super::codex::Codex;
use super::driver::Driver;
use super::turn::Turn;
use super::{program, side_tasks, wire};
use crate::agent::{Assignment, Halt, Host};
use crate::config::Agent;
use crate::plan::outcome::Outcome;

/// Codex's thread has the empty id, an ACP session is `s`, and the first prompt is request 1.
pub async fn replay(assignment: &Assignment, host: &Host, output: &[u8]) -> Option<Halt> {
    let (tasks, _) = side_tasks::new();
    let mut turn = Turn::begin(assignment, host, tasks).await.ok()?;
    let report = match program::agent_of(turn.profile) {
        Some(Agent::Claude) => feed(Claude::default(), &mut turn, output).await,
        Some(Agent::Codex) => feed(Codex::default(), &mut turn, output).await,
        _ => {
            let acp = Acp::new(String::from("s").into(), String::new(), None);
            feed(acp, &mut turn, output).await
        }
    };
    let halt = turn
        .stopping
        .take()
        .or(report.map(|report| Halt::Ended(Outcome::Done(report))))?;
    Some(turn.end(halt).await)
}

async fn feed(mut driver: impl Driver, turn: &mut Turn<'_>, mut output: &[u8]) -> Option<String> {
    let mut line = Vec::new();
    let stderr_tail = Default::default();
    let mut report = None;
    driver.prompt("Begin".into(), turn);
    while let Some(frame) = wire::next_frame(&mut output, &mut line, &stderr_tail).await {
        // A frame that no agent sends stands for a person's steering.
        if frame["steer"] == true {
            turn.tell("Otherwise".into());
            driver.steer(turn);
        } else if let Some(said) = driver.take(frame, turn).await {
            report = Some(said);
            if let Some(words) = turn.unsent() {
                driver.prompt(words, turn);
            }
        }
    }
    driver.settle(turn).await;
    report
}
