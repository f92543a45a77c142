//! What the screen shows and what each key does. Nothing here does I/O or reads a clock: it asks for `Effect`s.

mod act;
mod branches;
pub mod card;
pub mod composer;
mod inbox;
mod mouse;
mod navigate;
pub mod needs;
pub mod pending;
pub mod plan_index;
pub mod prompt;
pub mod review;
pub mod slash;
pub mod thread;
mod update;

use std::collections::BTreeMap;
use std::path::PathBuf;

use ratatui::layout::Rect;

use super::keys::{Action, Scope};
use super::settings::Settings;
use super::text::activity::Activity;
use super::text::output::Output;
use super::text::pager::Pager;
use super::text::row::{Row, row};
use super::text::syntax::Highlights;
use super::theme::StyleRole;
use crate::error::Error;
use crate::link::Board;
use crate::link::frame::{BranchView, Command, Live};
use crate::plan::batch::By;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::view::TaskView;
use crate::query::review::Revisions;
use card::Cards;
use composer::Composer;
use inbox::Inbox;
use pending::{Pending, Program};
use plan_index::{PlanIndex, PlanLayout};
use prompt::Prompt;
use review::{Comment, Review, ReviewOf};
use thread::Thread;
pub use update::Visit;

#[derive(Debug, Clone)]
pub enum Effect {
    Send(By, Command),
    /// Submits the plan or task list at this path.
    Run {
        path: String,
        only: Vec<String>,
        again: bool,
    },
    LoadCard(BatchId),
    LoadFiles,
    LoadReview(ReviewOf),
    /// Keeps what was reviewed, for the changes since.
    MarkReviewed(Revisions),
    /// The list, or with a number one thread of it.
    LoadHistory(Option<usize>),
    LoadLog(TaskKey),
    LoadPacket(TaskKey),
    EditDraft(String),
    EditBatch(String),
    LoadTaskToEdit(TaskKey),
    /// Opens the text in the editor, and amends the task of this name with it.
    EditTask {
        task: String,
        text: String,
    },
    /// Runs the program in a worktree that the engine has opened, and gives that back afterwards.
    EnterWorktree {
        task: String,
        program: Program,
        path: PathBuf,
    },
    Remember(String),
    Copy(String),
    Notify(String),
    Theme(String),
    Redraw,
    Suspend,
    /// Ends the engine first, with `stop`.
    Quit {
        stop: bool,
    },
    /// Leaves without waiting for what the engine was last told.
    Abandon,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    Composer,
    Card,
    Plan,
    Panes,
    Thread,
}

/// What lies over the main screen.
pub enum View {
    Inbox,
    Page(Page),
    Review(Box<Review>),
}

pub struct Page {
    pub kind: PageKind,
    pub title: String,
    pub rows: Vec<Row>,
    pub pager: Pager,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    Help,
    Meter,
    Packet,
    Log,
    History,
}

#[derive(Default)]
pub struct Pane {
    pub live: Live,
    pub output: Output,
    pub activity: Activity,
    pub pager: Pager,
}

/// A part of the screen that can be scrolled or clicked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Composer,
    Thread,
    Card,
    Plan,
    Pane(TaskKey),
    Inbox,
    Page,
    Diff,
    Evidence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hit {
    Part(Part),
    /// A task's line or cell in the plan.
    Task(TaskKey),
    Action(Action),
    /// An option of the open menu.
    Option(usize),
    /// What lies round a page.
    Backdrop,
}

/// What the last frame showed, for keys and clicks that depend on it.
#[derive(Default)]
pub struct Drawn {
    /// The topmost comes last.
    pub hits: Vec<(Rect, Hit)>,
    pub plan: PlanLayout,
    pub plan_top: usize,
    pub plan_height: usize,
    /// The tasks that have a pane, on any page, and how many stand side by side.
    pub grid: Vec<TaskKey>,
    pub grid_columns: usize,
    pub card: bool,
    /// Some elapsed time on screen is running.
    pub timers: bool,
}

pub struct App {
    /// The repository's name.
    pub name: String,
    pub settings: Settings,
    pub board: Board,
    pub index: PlanIndex,
    pub panes: BTreeMap<TaskKey, Pane>,
    pub thread: Thread,
    pub composer: Composer,
    pub cards: Cards,
    pub inbox: Inbox,
    pub focus: Focus,
    pub zoomed: bool,
    pub views: Vec<View>,
    /// Those of reviews that have not been sent.
    pub comments: Vec<Comment>,
    pub selected: Option<TaskKey>,
    pub plan_query: String,
    pub prompt: Option<Prompt>,
    /// With when it was first drawn. It goes at the next key, or at the first frame once it is old.
    pub notice: Option<(Row, Option<u64>)>,
    pub error: Option<Error>,
    pub pending: Option<Pending>,
    /// Worktrees that were given up before the engine had answered for them.
    given_up: Vec<String>,
    /// The engine has gone.
    pub detached: bool,
    /// Only a card is shown, for a command that runs without the TUI.
    pub card_only: bool,
    /// The engine ends with this process, as in the demo, so no work can be left running.
    pub hosts_engine: bool,
    pub highlights: Highlights,
    pub drawn: Drawn,
    /// Milliseconds since 1970.
    pub now: u64,
    pub effects: Vec<Effect>,
    /// A new need rings. Those that were there on attaching are on screen already.
    rings: bool,
    /// The one whose thread was on screen at the start, once another's has been.
    first_branch: Option<String>,
    /// The last key was the one that leaves when it is pressed twice.
    quit_was_pressed: bool,
    dragging: Option<mouse::Drag>,
}

impl App {
    pub fn new(name: String, settings: Settings, now: u64) -> Self {
        Self {
            name,
            settings,
            board: Board::default(),
            index: PlanIndex::default(),
            panes: BTreeMap::new(),
            thread: Thread::default(),
            composer: Composer::default(),
            cards: Cards::default(),
            inbox: Inbox::default(),
            focus: Focus::default(),
            zoomed: false,
            views: Vec::new(),
            comments: Vec::new(),
            selected: None,
            plan_query: String::new(),
            prompt: None,
            notice: None,
            error: None,
            pending: None,
            given_up: Vec::new(),
            detached: false,
            card_only: false,
            hosts_engine: false,
            highlights: Highlights::default(),
            drawn: Drawn::default(),
            now,
            effects: Vec::new(),
            rings: false,
            first_branch: None,
            quit_was_pressed: false,
            dragging: None,
        }
    }

    /// The part that keys go to.
    pub fn part(&self) -> Part {
        match (self.views.last(), self.focus) {
            (Some(View::Inbox), _) => Part::Inbox,
            (Some(View::Page(_)), _) => Part::Page,
            (Some(View::Review(review)), _) if review.on_evidence => Part::Evidence,
            (Some(View::Review(_)), _) => Part::Diff,
            (None, Focus::Composer) => Part::Composer,
            (None, Focus::Card) => Part::Card,
            (None, Focus::Plan) => Part::Plan,
            (None, Focus::Panes) => self.selected.map_or(Part::Plan, Part::Pane),
            (None, Focus::Thread) => Part::Thread,
        }
    }

    /// Whose keys work now, the nearest first.
    pub fn scopes(&self) -> &'static [Scope] {
        use Scope::{Answer, Browse, Card, Composer, Review, Task};
        match self.part() {
            _ if self.prompt.is_some() => &[Composer],
            Part::Composer => &[Composer],
            Part::Card => &[Card, Browse],
            Part::Pane(_) if self.zoomed => &[Answer, Task, Browse],
            Part::Plan | Part::Pane(_) => &[Task, Browse],
            Part::Inbox => &[Answer, Task, Browse],
            Part::Diff | Part::Evidence => &[Review, Answer, Task, Browse],
            Part::Thread | Part::Page => &[Browse],
        }
    }

    /// The task that keys act on.
    pub fn task(&self) -> Option<&TaskView> {
        let key = match self.views.last() {
            Some(View::Review(review)) => review.task_in_sight(),
            Some(View::Inbox) => self.inbox.current()?.key?,
            _ => self.selected?,
        };
        self.board.task(key)
    }

    pub fn is_busy(&self) -> bool {
        let is_at_work = |branch: &BranchView| branch.thinking || branch.running > 0;
        !self.detached
            && (self.board.summary.thinking
                || !self.index.moving.is_empty()
                || self.other_branches().any(is_at_work))
    }

    /// Some batch was stopped before it finished.
    pub fn has_stopped_work(&self) -> bool {
        !self.index.stopped.is_empty()
    }

    /// The pause key carries work on, as none is running.
    pub fn would_resume(&self) -> bool {
        self.board.summary.paused || self.has_stopped_work() && !self.is_busy()
    }

    pub fn say(&mut self, notice: impl AsRef<str>) {
        self.notice = Some((row(StyleRole::Working, notice), None));
    }

    fn send(&mut self, command: Command) {
        self.effects.push(Effect::Send(By::Key, command));
    }

    pub fn open_page(&mut self, kind: PageKind, title: String, rows: Vec<Row>) {
        let pager = if kind == PageKind::Log {
            Pager::default()
        } else {
            Pager::at_start()
        };
        self.views.push(View::Page(Page {
            kind,
            title,
            rows,
            pager,
        }));
    }
}

/// How the engine is told which task is meant, even if a later one, or one on another branch, has its id.
fn name_of(task: &TaskView) -> String {
    format!("{}@{}:{}", task.id, task.hash, task.branch)
}

/// The id in what `name_of` gives.
pub fn id_in(name: &str) -> &str {
    name.split_once('@').map_or(name, |(id, _)| id)
}
