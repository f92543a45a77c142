//! All that waits for a person, each with its answers.

use super::prompt::{Prompt, Purpose, Step};
use super::{App, Part, name_of};

use crate::link::Board;
use crate::link::frame::{Approval, Command, Retry};
use crate::plan::id::TaskKey;
use crate::plan::task::RUN_PROFILE;
use crate::plan::view::{RequestView, TaskView};
use crate::tui::keys::Action;

const NUMBERED: [Action; 3] = [Action::First, Action::Second, Action::Third];

#[derive(Clone)]
pub struct Need {
    /// Stays the same for as long as it is the same question.
    pub id: String,
    pub key: Option<TaskKey>,
    pub kind: String,
    pub subject: String,
    /// Its task's, if it has one.
    pub title: String,
    pub text: String,
    pub answers: Vec<Answer>,
}

#[derive(Clone)]
pub struct Answer {
    /// Its key.
    pub action: Action,
    pub label: String,
    pub step: Step,
}

fn ask(title: String, purpose: Purpose) -> Step {
    Step::Ask(Box::new(Prompt::words(title, purpose)))
}

/// Gives the first three the number keys.
fn numbered(ways: Vec<(&str, Step)>) -> Vec<Answer> {
    let keyed = NUMBERED.into_iter().zip(ways);
    keyed
        .map(|(action, (label, step))| Answer {
            action,
            label: label.into(),
            step,
        })
        .collect()
}

fn rejection(label: &str, step: Step) -> Answer {
    Answer {
        action: Action::Reject,
        label: label.into(),
        step,
    }
}

pub fn asking(request: &RequestView, board: &Board) -> Need {
    let subject = match &request.task {
        Some(task) => task.clone(),
        None if request.is_look => "coordinator".into(),
        None => String::new(),
    };
    let mut ways = Vec::new();
    for choice in &request.choices {
        let approval = Approval {
            request: request.id.clone(),
            choice: Some(choice.clone()),
            ..Approval::default()
        };
        let yes = Step::Send(Command::Approve(approval.clone()));
        match (request.kind.as_str(), choice.as_str(), request.batch) {
            ("batch", _, Some(batch)) => ways.push(("show the card", Step::ShowCard(batch))),
            ("question", "accept", _) => ways.push(("accept as done", yes)),
            ("question", ..) => {
                let title = format!("Answer {subject}");
                ways.push(("answer…", ask(title, Purpose::Answer(approval))));
                ways.push(("just continue", yes));
            }
            ("subject", ..) => {
                let title = format!("The subject of the commit of {subject}");
                ways.push(("give a subject…", ask(title, Purpose::Answer(approval))));
                ways.push(("retry", yes));
            }
            ("budget", ..) => {
                let title = "The new limit".into();
                ways.push(("raise", yes));
                ways.push(("raise to…", ask(title, Purpose::Amount(approval))));
            }
            ("host", "once", _) => ways.push(("allow once", yes)),
            ("host", "always", _) => ways.push(("allow always", yes)),
            ("hold", "redo", _) => {
                let title = format!("What should {subject} change?");
                ways.push(("redo…", ask(title, Purpose::Answer(approval))));
            }
            _ => ways.push((choice.as_str(), yes)),
        }
    }

    let mut answers = numbered(ways);
    if request.kind != "operator" {
        let no = Command::Reject {
            request: request.id.clone(),
            words: None,
        };
        answers.push(rejection("reject", Step::Send(no)));
    }

    let id = match request.batch {
        // A card that is amended is the same need.
        Some(batch) if request.kind == "batch" => format!("batch {batch}"),
        _ => request.id.clone(),
    };
    let task = request.key.and_then(|key| board.task(key));
    Need {
        id,
        key: request.key,
        kind: request.kind.clone(),
        subject,
        title: task.map(|task| task.title.clone()).unwrap_or_default(),
        text: request.text.clone(),
        answers,
    }
}

pub fn failure(task: &TaskView) -> Need {
    let retry = |how| {
        Step::Send(Command::Retry {
            task: name_of(task),
            how,
        })
    };

    let mut ways = vec![("retry", retry(Retry::Again))];
    if task.red_already {
        let task = name_of(task);
        ways = vec![
            (
                "mend the branch",
                Step::Send(Command::Mend { task: task.clone() }),
            ),
            ("land it all the same", Step::Send(Command::Land { task })),
        ];
    } else if task.machine_fault {
        ways = vec![("carry on", Step::Send(Command::Resume))];
    }
    if task.file_count > 0 {
        ways.push(("retry the checks", retry(Retry::Checks)));
    }
    if task.profile != RUN_PROFILE {
        ways.push(("escalate", retry(Retry::Escalate)));
    }

    let mut answers = numbered(ways);
    answers.push(rejection("discard…", Step::Ask(Box::new(discard(task)))));

    Need {
        id: format!("failure {} {}", task.key, task.trail.len()),
        key: Some(task.key),
        kind: "failed".into(),
        subject: task.id.clone(),
        title: task.title.clone(),
        text: task.reason.clone().unwrap_or_default(),
        answers,
    }
}

pub fn discard(task: &TaskView) -> Prompt {
    Prompt::confirm(
        format!("Discard the work of {}?", task.id),
        "Discard it",
        Command::Discard {
            task: name_of(task),
        },
    )
}

impl App {
    /// The need that the answer keys act on.
    pub fn need(&self) -> Option<&Need> {
        if self.part() == Part::Inbox {
            self.inbox.current()
        } else {
            self.inbox.of(self.task()?.key)
        }
    }
}
