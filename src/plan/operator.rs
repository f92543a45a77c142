//! What takes the operator token: the commands that give a person's word, which an agent with a shell could type too.

use super::batch::By;
use super::id::BatchId;
use super::money::Money;
use super::state::State;
use super::task::{Phase, Task};

/// A command that may open a gate. Requests and tasks are named as the client named them.
#[derive(Debug, Clone)]
pub enum OperatorAction {
    Approve {
        request: String,
    },
    Retry {
        task: String,
    },
    Steer {
        task: String,
    },
    /// `amend` or `land`.
    Overrule {
        task: String,
    },
    Resume {
        budget: Option<Money>,
        widens: bool,
    },
}

#[derive(Debug, Clone)]
pub struct OperatorGate {
    /// `None` for the coordinator's request.
    pub batch: Option<BatchId>,
    /// What the audit log calls it.
    pub subject: String,
}

impl State {
    /// The gate that the command would open, if it opens one.
    pub fn operator_gate(&self, by: By, action: &OperatorAction) -> Option<OperatorGate> {
        match action {
            OperatorAction::Resume { budget, widens } => {
                let batches = self.open_tasks().map(|task| self.batch_of(task));
                let mut approved = batches.filter(|batch| batch.approved_by().is_some());
                approved.find_map(|batch| {
                    let what = if *budget > Some(batch.limit().usd) {
                        "budget"
                    } else if *widens && !batch.settings.widens_freely() {
                        "scopes"
                    } else {
                        return None;
                    };
                    Some(OperatorGate {
                        batch: Some(batch.id),
                        subject: format!("the {what} of batch {}", batch.id),
                    })
                })
            }
            // The rules themselves refuse anyone else.
            _ if !by.is_person() => None,
            OperatorAction::Approve { request } => {
                let request = self.request(request).ok()?;
                Some(OperatorGate {
                    batch: self.batch_of_request(request),
                    subject: format!("request {}", request.id),
                })
            }
            OperatorAction::Overrule { task } => {
                let task = self.find(task).ok()?;
                Some(OperatorGate {
                    batch: Some(task.batch),
                    subject: task.id().to_owned(),
                })
            }
            OperatorAction::Retry { task } => self.gate_of_attempt(self.find(task).ok()?),
            OperatorAction::Steer { task } => {
                // A worker that is at work hears it in the same attempt.
                let task = self
                    .find(task)
                    .ok()
                    .filter(|task| task.phase != Phase::Working)?;
                self.gate_of_attempt(task)
            }
        }
    }

    fn gate_of_attempt(&self, task: &Task) -> Option<OperatorGate> {
        let needs_person = if task.phase.is_settled() {
            !self.may_rerun_unasked(task)
        } else {
            task.next_attempt_needs_person()
        };
        if !task.approved || !needs_person {
            return None;
        }
        Some(OperatorGate {
            batch: Some(task.batch),
            subject: task.id().to_owned(),
        })
    }
}
