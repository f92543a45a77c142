//! The list of what waits for a person, kept current at the cost of the tasks that change.

use std::collections::BTreeSet;

use super::needs::{Need, asking, failure};
use super::plan_index::PlanIndex;
use crate::link::Board;
use crate::plan::id::TaskKey;
use crate::plan::view::Status;
use crate::tui::text::pager::Pager;
use crate::tui::text::row::Row;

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
        self.at = at.min(self.needs.len().saturating_sub(1));
        self.moved = true;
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
        let asked = requests.iter().map(|request| asking(request, board));
        let needs = asked.chain(tasks).collect();
        self.replace(0..self.needs.len(), needs)
    }

    pub fn follow_requests(&mut self, board: &Board, index: &PlanIndex) -> Vec<Need> {
        let requests = &board.summary.requests;
        let asked = requests.iter().map(|request| asking(request, board));
        let mut new = self.replace(0..self.requests, asked.collect());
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
