//! What the screen needs to know of the whole plan, kept current at the cost of the tasks that change.
//!
//! A task's *place* is its position in the plan. Only a new order, or a new size of the screen, walks the plan.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ratatui::layout::Size;

use crate::link::Board;
use crate::link::frame::Update;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::{Money, Usage};
use crate::plan::view::{Status, TaskView};
use crate::tui::text::row::width;

/// A matrix names its rows while it stays within this many lines, or half the plan's height.
const NAMED_LINES: usize = 4;
const LONGEST_ROW_NAME: usize = 28;

#[derive(Default)]
pub struct PlanIndex {
    /// By place.
    pub keys: Vec<TaskKey>,
    places: BTreeMap<TaskKey, usize>,
    inventories: Vec<Inventory>,
    by_state: BTreeMap<&'static str, BTreeSet<usize>>,
    pub moving: BTreeSet<usize>,
    /// Tasks of a batch that was stopped before it finished.
    pub stopped: BTreeSet<usize>,
    pub under_way: BTreeSet<usize>,
    /// Tasks that have started and are not under way.
    ended: BTreeSet<(Recency, usize)>,
    spenders: BTreeSet<(Reverse<Spend>, usize)>,
    pub singles: Singles,
    pub branches: BTreeSet<String>,
}

/// Failures come first, then the latest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Recency {
    went_well: bool,
    since: Reverse<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Spend {
    value: Option<Money>,
    tokens: u64,
}

/// The tasks that came of one `each`, side by side in the plan.
pub struct Inventory {
    pub name: String,
    pub places: Range<usize>,
    pub done: usize,
    batch: BatchId,
    widest_row: usize,
}

/// The tasks that have a line of their own, and so decide the columns.
#[derive(Default)]
pub struct Singles {
    pub longest_id: usize,
    states: BTreeMap<&'static str, usize>,
    pub with_commit: usize,
    pub with_tokens: usize,
}

impl Singles {
    pub fn longest_state(&self) -> usize {
        let present = self.states.iter().filter(|(_, count)| **count > 0);
        present.map(|(name, _)| name.len()).max().unwrap_or(0)
    }
}

#[derive(Clone, Copy)]
enum Change {
    Add,
    Remove,
}

impl Change {
    fn to_set<T: Ord>(self, set: &mut BTreeSet<T>, member: T) {
        match self {
            Self::Add => set.insert(member),
            Self::Remove => set.remove(&member),
        };
    }

    fn to_count(self, count: &mut usize) {
        match self {
            Self::Add => *count += 1,
            Self::Remove => *count -= 1,
        }
    }
}

pub fn is_under_way(task: &TaskView) -> bool {
    matches!(
        task.state,
        Status::Working | Status::Checking | Status::Reviewing | Status::Waiting | Status::NeedsYou
    )
}

impl PlanIndex {
    pub fn new(board: &Board) -> Self {
        let mut index = Self::default();
        for (place, task) in board.plan().enumerate() {
            index.keys.push(task.key);
            index.places.insert(task.key, place);
            index.add_to_outline(place, task);
            if !index.branches.contains(&task.branch) {
                index.branches.insert(task.branch.clone());
            }
            index.apply(Change::Add, place, task);
        }
        index
    }

    fn add_to_outline(&mut self, place: usize, task: &TaskView) {
        let Some(row) = &task.row else {
            self.singles.longest_id = self.singles.longest_id.max(task.id.len());
            return;
        };
        match self.inventories.last_mut() {
            Some(last)
                if last.places.end == place
                    && last.batch == task.batch
                    && last.name == row.group =>
            {
                last.places.end += 1;
                last.widest_row = last.widest_row.max(width(&row.item));
            }
            _ => self.inventories.push(Inventory {
                name: row.group.clone(),
                places: place..place + 1,
                done: 0,
                batch: task.batch,
                widest_row: width(&row.item),
            }),
        }
    }

    /// Whether the update changes which lines the plan has, so that the index must be made anew.
    pub fn is_outdated_by(board: &Board, update: &Update) -> bool {
        let keeps_its_line = |task: &TaskView| {
            let old = board.task(task.key);
            old.is_some_and(|old| {
                old.id == task.id && old.batch == task.batch && old.row == task.row
            })
        };
        update
            .order
            .as_ref()
            .is_some_and(|order| *order != board.order)
            || !update.tasks.values().all(keeps_its_line)
    }

    /// Takes in an update that does not outdate it, before the board does.
    pub fn absorb(&mut self, board: &Board, update: &Update) {
        for task in update.tasks.values() {
            if let Some(place) = self.place(task.key)
                && let Some(old) = board.task(task.key)
            {
                self.apply(Change::Remove, place, old);
                self.apply(Change::Add, place, task);
            }
        }
    }

    fn apply(&mut self, change: Change, place: usize, task: &TaskView) {
        change.to_set(self.by_state.entry(task.state.name()).or_default(), place);
        if task.moving {
            change.to_set(&mut self.moving, place);
        } else if matches!(task.state, Status::Queued | Status::Checking) {
            change.to_set(&mut self.stopped, place);
        }

        if is_under_way(task) {
            change.to_set(&mut self.under_way, place);
        } else if task.started.is_some() {
            let recency = Recency {
                went_well: task.state != Status::Failed,
                since: Reverse(task.since),
            };
            change.to_set(&mut self.ended, (recency, place));
        }

        let tokens = task.usage.tokens.total();
        if task.usage != Usage::default() {
            let value = task.usage.value();
            change.to_set(
                &mut self.spenders,
                (Reverse(Spend { value, tokens }), place),
            );
        }

        if task.row.is_none() {
            change.to_count(self.singles.states.entry(task.state.name()).or_default());
            if task.commit.is_some() {
                change.to_count(&mut self.singles.with_commit);
            }
            if tokens > 0 {
                change.to_count(&mut self.singles.with_tokens);
            }
        } else if task.state.is_success() {
            let at = self
                .inventories
                .partition_point(|group| group.places.end <= place);
            change.to_count(&mut self.inventories[at].done);
        }
    }

    pub fn place(&self, key: TaskKey) -> Option<usize> {
        self.places.get(&key).copied()
    }

    pub fn count(&self, states: &[Status]) -> usize {
        let sets = states
            .iter()
            .filter_map(|state| self.by_state.get(state.name()));
        sets.map(BTreeSet::len).sum()
    }

    pub fn count_running(&self) -> usize {
        self.count(&[Status::Working, Status::Checking, Status::Reviewing])
    }

    pub fn count_done(&self) -> usize {
        self.count(&[Status::Landed, Status::Answered, Status::PendingOperator])
    }

    /// The first task that moves or is proposed.
    pub fn first_active(&self) -> Option<usize> {
        let proposed = self
            .by_state
            .get(Status::Proposed.name())
            .and_then(BTreeSet::first);
        proposed
            .into_iter()
            .chain(self.moving.first())
            .min()
            .copied()
    }

    /// Tasks that have ended: failures first, then the latest.
    pub fn ended(&self) -> impl Iterator<Item = usize> {
        self.ended.iter().map(|(_, place)| *place)
    }

    pub fn dearest_first(&self) -> impl Iterator<Item = TaskKey> {
        self.spenders.iter().map(|(_, place)| self.keys[*place])
    }

    /// The inventory that has this place, if one has.
    pub fn inventory_at(&self, place: usize) -> Option<&Inventory> {
        let at = self
            .inventories
            .partition_point(|group| group.places.end <= place);
        self.inventories
            .get(at)
            .filter(|group| group.places.contains(&place))
    }

    /// The plan's lines in a room of this size, each made only when it is asked for.
    pub fn lines(&self, room: Size) -> impl Iterator<Item = PlanLine> {
        let first = self.line_from(0, room, true);
        std::iter::successors(first, move |line| {
            self.line_from(line.places.end, room, line.kind != LineKind::Heading)
        })
    }

    fn line_from(&self, place: usize, room: Size, may_be_heading: bool) -> Option<PlanLine> {
        if place >= self.keys.len() {
            return None;
        }
        let line = |kind, end| {
            Some(PlanLine {
                kind,
                places: place..end,
            })
        };

        let Some(inventory) = self.inventory_at(place) else {
            return line(LineKind::Task, place + 1);
        };
        if may_be_heading && place == inventory.places.start {
            return line(LineKind::Heading, place);
        }

        let across = |cell: usize| (usize::from(room.width).saturating_sub(2) / cell).max(1);
        let named = inventory.widest_row.min(LONGEST_ROW_NAME) + 4;
        let most_named = across(named) * NAMED_LINES.max(usize::from(room.height) / 2);
        let width = if inventory.places.len() <= most_named {
            named
        } else {
            2
        };
        line(
            LineKind::Cells { width },
            inventory.places.end.min(place + across(width)),
        )
    }
}

pub struct PlanLine {
    pub kind: LineKind,
    /// A heading has none, and stands where its inventory starts.
    pub places: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    Task,
    /// An inventory's name and progress.
    Heading,
    /// Rows of an inventory, each so many columns wide.
    Cells {
        width: usize,
    },
}

/// The plan's lines as they were last drawn.
#[derive(Default)]
pub struct PlanLayout {
    /// `None` once the plan has other lines.
    pub room: Option<Size>,
    pub lines: Vec<PlanLine>,
}

impl PlanLayout {
    pub fn fit(&mut self, index: &PlanIndex, room: Size) {
        if self.room != Some(room) {
            self.room = Some(room);
            self.lines = index.lines(room).collect();
        }
    }

    pub fn line_of(&self, place: usize) -> usize {
        self.lines.partition_point(|line| line.places.end <= place)
    }

    /// The place so many lines of tasks further down, in the same column if that line has it.
    pub fn moved(&self, from: usize, by: isize) -> Option<usize> {
        let lines: Vec<_> = self
            .lines
            .iter()
            .filter(|line| !line.places.is_empty())
            .collect();
        let at = lines.iter().position(|line| line.places.contains(&from))?;
        let column = from - lines[at].places.start;
        let places = &lines[at.saturating_add_signed(by).min(lines.len() - 1)].places;
        Some((places.start + column).min(places.end - 1))
    }
}
