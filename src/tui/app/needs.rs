//! All that waits for a person, each with its answers.

use std::collections::BTreeSet;

use super::plan_index::PlanIndex;
use super::prompt::{Prompt, Purpose, Step};
use super::{App, Part, name_of};
use crate::link::Board;
use crate::link::frame::{Approval, Command, Retry};
use crate::plan::id::TaskKey;
use crate::plan::task::RUN_PROFILE;
use crate::plan::view::{RequestView, Status, TaskView};
use crate::tui::keys::Action;
use crate::tui::text::pager::Pager;
use crate::tui::text::row::Row;

const NUMBERED: [Action; 3] = [Action::First, Action::Second, Action::Third];

#[derive(Clone)]
pub struct Need {
    /// Stays the same for as long as it is the same question.
    pub id: String,
    pub key: Option<TaskKey>,
    pub kind: String,
    pub subject: String,
    pub text: String,
    pub answers: Vec<(Action, String, Step)>,
}

#[derive(Default)]
pub struct Inbox {
    /// The requests, then the failed tasks that have none, in plan order.
    pub needs: Vec<Need>,
    /// How many of them are requests.
    requests: usize,
    /// The tasks that have a request.
    asking: BTreeSet<TaskKey>,
    pub at: usize,
    pub rows: Vec<Row>,
    /// The current need of `rows`, or `None` if they are out of date.
    pub laid_out: Option<usize>,
    /// The first row of each need.
    pub starts: Vec<usize>,
    pub pager: Pager,
    /// The current need must be brought into sight.
    pub moved: bool,
}

impl Inbox {
    pub fn current(&self) -> Option<&Need> {
        self.needs.get(self.at)
    }

    pub fn of(&self, task: TaskKey) -> Option<&Need> {
        self.needs.iter().find(|need| need.key == Some(task))
    }

    pub fn select(&mut self, at: usize) {
        (self.at, self.moved) = (at.min(self.needs.len().saturating_sub(1)), true);
    }

    /// Looks at every request and task. Gives the needs that are new, as the next two do.
    pub fn rebuild(&mut self, board: &Board, index: &PlanIndex) -> Vec<Need> {
        let requests = &board.summary.requests;
        self.requests = requests.len();
        self.asking = requests.iter().filter_map(|request| request.key).collect();
        let tasks = index
            .keys
            .iter()
            .filter_map(|key| self.failure_of(board, *key));
        let needs = requests.iter().map(asking).chain(tasks).collect();
        self.replace(0..self.needs.len(), needs)
    }

    pub fn follow_requests(&mut self, board: &Board, index: &PlanIndex) -> Vec<Need> {
        let requests = &board.summary.requests;
        let mut new = self.replace(0..self.requests, requests.iter().map(asking).collect());
        self.requests = requests.len();

        let asking: BTreeSet<_> = requests.iter().filter_map(|request| request.key).collect();
        let changed = asking.symmetric_difference(&self.asking).copied().collect();
        self.asking = asking;
        new.extend(self.follow_tasks(board, index, changed));
        new
    }

    pub fn follow_tasks(
        &mut self,
        board: &Board,
        index: &PlanIndex,
        changed: Vec<TaskKey>,
    ) -> Vec<Need> {
        let mut new = Vec::new();
        for key in changed {
            let Some(place) = index.place(key) else {
                continue;
            };
            let comes_before =
                |need: &Need| need.key.and_then(|key| index.place(key)) < Some(place);
            let at = self.requests + self.needs[self.requests..].partition_point(comes_before);
            let listed = self.needs.get(at).is_some_and(|need| need.key == Some(key));
            let need = self.failure_of(board, key);
            if listed || need.is_some() {
                new.extend(self.replace(at..at + usize::from(listed), Vec::from_iter(need)));
            }
        }
        new
    }

    fn failure_of(&self, board: &Board, key: TaskKey) -> Option<Need> {
        let task = board.task(key)?;
        (task.state == Status::Failed && !self.asking.contains(&key)).then(|| failure(task))
    }

    /// The current need stays current, if it stays at all.
    fn replace(&mut self, range: std::ops::Range<usize>, needs: Vec<Need>) -> Vec<Need> {
        let old: BTreeSet<_> = self.needs[range.clone()]
            .iter()
            .map(|need| &need.id)
            .collect();
        let new = needs
            .iter()
            .filter(|need| !old.contains(&need.id))
            .cloned()
            .collect();
        let current = match self.current() {
            None => None,
            Some(_) if self.at < range.start => Some(self.at),
            Some(_) if self.at >= range.end => Some(self.at - range.len() + needs.len()),
            Some(current) => {
                let kept = needs.iter().position(|need| need.id == current.id);
                kept.map(|at| range.start + at)
            }
        };

        self.needs.splice(range, needs);
        self.laid_out = None;
        match current {
            Some(at) => self.at = at,
            None => self.select(self.at),
        }
        new
    }
}

fn ask(title: String, purpose: Purpose) -> Step {
    Step::Ask(Box::new(Prompt::words(title, purpose)))
}

fn asking(request: &RequestView) -> Need {
    let subject = request.task.clone().unwrap_or_default();
    let approval = |choice: &str| Approval {
        request: request.id.clone(),
        choice: Some(choice.into()),
        ..Approval::default()
    };
    let answers = request.choices.iter().flat_map(|choice| {
        let yes = Step::Send(Command::Approve(approval(choice)));
        match (request.kind.as_str(), choice.as_str(), request.batch) {
            ("batch", _, Some(batch)) => vec![("show the card", Step::ShowCard(batch))],
            ("question", ..) => {
                vec![
                    (
                        "answer…",
                        ask(
                            format!("Answer {subject}"),
                            Purpose::Answer(approval(choice)),
                        ),
                    ),
                    ("just continue", yes),
                ]
            }
            ("budget", ..) => {
                vec![
                    ("raise", yes),
                    (
                        "raise to…",
                        ask("The new limit".into(), Purpose::Amount(approval(choice))),
                    ),
                ]
            }
            ("hold", "redo", _) => {
                vec![(
                    "redo…",
                    ask(
                        format!("What should {subject} change?"),
                        Purpose::Answer(approval(choice)),
                    ),
                )]
            }
            _ => vec![(choice.as_str(), yes)],
        }
    });
    let numbered = NUMBERED
        .into_iter()
        .zip(answers)
        .map(|(action, (label, step))| (action, label.to_owned(), step));
    let no = Step::Send(Command::Reject {
        request: request.id.clone(),
        words: None,
    });
    Need {
        // A card that is amended is the same need.
        id: request
            .batch
            .filter(|_| request.kind == "batch")
            .map_or(request.id.clone(), |batch| format!("batch {batch}")),
        key: request.key,
        kind: request.kind.clone(),
        text: request.text.clone(),
        answers: numbered
            .chain((request.kind != "operator").then(|| (Action::Reject, "reject".into(), no)))
            .collect(),
        subject,
    }
}

fn failure(task: &TaskView) -> Need {
    let retry = |how| {
        Step::Send(Command::Retry {
            task: name_of(task),
            how,
        })
    };
    let ways = [
        Some(("retry", retry(Retry::Again))),
        (task.file_count > 0).then(|| ("retry the checks", retry(Retry::Checks))),
        (task.profile != RUN_PROFILE).then(|| ("escalate", retry(Retry::Escalate))),
    ];
    let numbered = NUMBERED.into_iter().zip(ways.into_iter().flatten());
    let numbered = numbered.map(|(action, (label, step))| (action, label.into(), step));
    Need {
        id: format!("failure {} {}", task.key, task.trail.len()),
        key: Some(task.key),
        kind: "failed".into(),
        subject: task.id.clone(),
        text: task.reason.clone().unwrap_or_default(),
        answers: numbered
            .chain([(
                Action::Reject,
                "discard…".into(),
                Step::Ask(Box::new(discard(task))),
            )])
            .collect(),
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
