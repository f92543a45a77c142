//! Takes a batch's secrets out of text on its way into the journal. A later engine no longer knows them.
//!
//! Only the values that the environment holds are taken out here. What merely has the shape of a key is known to
//! every reader, and is taken out where text is shown or published.

use serde::Serialize;

use crate::plan::decide::{Input, JobOutcome, Landing, Proposal, TaskCommand};
use crate::plan::id::TaskKey;
use crate::plan::outcome::Outcome;
use crate::plan::slice::Fault;
use crate::secrets::Secrets;

/// The task whose batch's secrets the input may hold.
pub fn task_of(input: &Input) -> Option<TaskKey> {
    match input {
        Input::Done(task, _)
        | Input::TaskWarning(task, _)
        | Input::Wait(task, _)
        | Input::HostRefused(task, _)
        | Input::Permit(task, _)
        | Input::Command(_, task, ..) => Some(*task),
        _ => None,
    }
}

pub fn input(input: &mut Input, secrets: &Secrets) {
    match input {
        Input::Propose(_, proposal)
        | Input::ProposeInTurn(_, proposal)
        | Input::Amend(_, _, proposal, _) => note_spelled_out(proposal, secrets),
        Input::Import(_, import) => {
            for proposal in &mut import.proposals {
                note_spelled_out(proposal, secrets);
            }
        }
        Input::Done(_, outcome) => job_outcome(outcome, secrets),
        Input::TaskWarning(_, words)
        | Input::HostRefused(_, words)
        | Input::Permit(_, words)
        | Input::Remember(words) => text(words, secrets),
        Input::Wait(_, Some(wait)) => text(&mut wait.why, secrets),
        Input::Command(_, _, TaskCommand::SetHandoff(handoff), _) => {
            for words in [
                &mut handoff.owner,
                &mut handoff.notes,
                &mut handoff.next_action,
            ]
            .into_iter()
            .flatten()
            {
                text(words, secrets);
            }
        }
        _ => {}
    }
}

fn note_spelled_out(proposal: &mut Proposal, secrets: &Secrets) {
    let specs: Vec<_> = proposal.entries.iter().map(|entry| &entry.spec).collect();
    let found = spelled_out(&(&proposal.header, &proposal.settings, specs), secrets);
    proposal.header.note_secrets(&found);
}

/// Packets and settings must stay exact to be run. So the journal notes which of their words are secrets.
pub fn spelled_out(stored: &impl Serialize, secrets: &Secrets) -> Vec<String> {
    let mut found = Vec::new();
    let values = secrets.values();
    if values.is_empty() {
        return found;
    }
    let written = serde_json::to_string(stored).unwrap_or_default();
    for value in values {
        let quoted = serde_json::Value::from(value.as_str()).to_string();
        if written.contains(&quoted[1..quoted.len() - 1]) {
            found.push(value);
        }
    }
    found
}

fn job_outcome(outcome: &mut JobOutcome, secrets: &Secrets) {
    match outcome {
        JobOutcome::Worked(worked, _) => worker_outcome(&mut worked.outcome, secrets),
        JobOutcome::Built {
            built: Err(found), ..
        } => fault(found, secrets),
        JobOutcome::Checked { checked, .. } | JobOutcome::ParentChecked { checked, .. } => {
            if let Some(found) = &mut checked.fault {
                fault(found, secrets);
            }
        }
        JobOutcome::Reviewed { review, .. } => text(&mut review.findings, secrets),
        JobOutcome::Landing(Landing::Obstructed(words) | Landing::Failed(words))
        | JobOutcome::Crashed(words) => text(words, secrets),
        _ => {}
    }
}

pub fn worker_outcome(outcome: &mut Outcome, secrets: &Secrets) {
    match outcome {
        Outcome::Done(words)
        | Outcome::Asked(words)
        | Outcome::GaveUp(words)
        | Outcome::Stuck(words)
        | Outcome::Failed(words)
        | Outcome::NotSetUp(words)
        | Outcome::ProviderStopped(words)
        | Outcome::WantsScope { reason: words, .. } => text(words, secrets),
        Outcome::OverBudget | Outcome::Stopped => {}
    }
}

fn fault(fault: &mut Fault, secrets: &Secrets) {
    match fault {
        Fault::Red { lines: words, .. }
        | Fault::Hook(words)
        | Fault::Message(words)
        | Fault::Branch(words)
        | Fault::Unsigned(words)
        | Fault::Machine(words)
        | Fault::Broken(words) => text(words, secrets),
        Fault::Conflict(_) | Fault::Strays(_) | Fault::Empty => {}
    }
}

fn text(words: &mut String, secrets: &Secrets) {
    *words = secrets.redact_values(words);
}
