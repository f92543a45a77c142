//! The plan in order: a line a task, with what it waits for, and a matrix for each inventory. Only the tasks in sight
//! are read.

use ratatui::layout::{Rect, Size};

use super::canvas::{Canvas, take_left, take_top};
use super::{sign_and_role, state_name};
use crate::plan::id::TaskKey;
use crate::plan::view::TaskView;
use crate::text;
use crate::tui::app::plan_index::{Inventory, LineKind, PlanLine};
use crate::tui::app::{App, Focus, Hit, Part};
use crate::tui::text::row::{Row, fit, row};
use crate::tui::theme::StyleRole;

/// The rows that the plan needs with its borders, counted no further than `most`.
fn rows_needed(app: &App, width: u16, most: usize) -> usize {
    let lines = app.index.lines(Size::new(width, 0)).take(most).count();
    (lines + 2).min(most)
}

/// Whether it has too many lines to stand above the panes.
pub fn is_long(app: &App, room: Rect) -> bool {
    let most = usize::from(room.height) / 4;
    rows_needed(app, room.width, most + 1) > most
}

/// Above the panes it takes up to a third of the room, or more while it has the focus.
pub fn height(app: &App, room: Rect, focused: bool) -> usize {
    let all = usize::from(room.height);
    let most = if all >= 10 {
        let share = if focused { all / 2 } else { all / 3 };
        share.max(6).min(all - 5)
    } else if app.focus == Focus::Panes {
        0
    } else {
        all
    };
    rows_needed(app, room.width.saturating_sub(4), most)
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App, focused: bool) {
    let done = app.index.count_done();
    let progress = row(
        StyleRole::Muted,
        format!("{done} of {} done", app.board.order.len()),
    );
    let mut title = row(StyleRole::Strong, "Plan");
    if let Some(branch) = app.index.branches.first()
        && app.index.branches.len() == 1
    {
        title = title.join_dotted(&row(StyleRole::Muted, branch));
    }
    let mut inner = canvas.frame(area, &title, &progress, focused);
    canvas.hit(area, Hit::Part(Part::Plan));

    let height = usize::from(inner.height);
    app.drawn.plan.fit(&app.index, inner.as_size());
    if app.drawn.plan_height != height {
        app.drawn.plan_height = height;
        app.drawn.plan_top = 0;
    }
    let top = top_line(app);
    app.drawn.plan_top = top;
    let lines = &app.drawn.plan.lines;
    if lines.len() > height {
        canvas.scroll_mark(inner, top..top + height, lines.len());
    }

    let selected = if focused { selected(app) } else { None };
    let columns = Columns::new(app, inner.width);
    for line in lines.iter().skip(top).take(height) {
        let area = take_top(&mut inner, 1);
        draw_line(
            canvas,
            area,
            app,
            line,
            &columns,
            selected.map(|task| task.key),
        );
    }

    if let Some(task) = selected.filter(|task| task.row.is_some()) {
        let state = row(sign_and_role(task.state).1, state_name(task.state));
        canvas.footer(area, &row(StyleRole::Text, &task.id), &state);
    } else if let Some(line) = lines.get(top)
        && let LineKind::Cells { .. } = line.kind
        && let Some(inventory) = app.index.inventory_at(line.places.start)
    {
        // The matrix's own heading is out of sight.
        let progress = format!("  {} of {}", inventory.done, inventory.places.len());
        let heading = row(StyleRole::Strong, &inventory.name).and(StyleRole::Muted, progress);
        canvas.footer(area, &heading, &Row::default());
    }
}

fn selected(app: &App) -> Option<&TaskView> {
    if app.focus == Focus::Composer {
        None
    } else {
        app.task()
    }
}

/// It keeps the selection in sight, or else the first task that is under way.
fn top_line(app: &App) -> usize {
    let layout = &app.drawn.plan;
    let height = app.drawn.plan_height;
    let top = match selected(app).and_then(|task| app.index.place(task.key)) {
        Some(place) => {
            let line = layout.line_of(place);
            let lowest = line.saturating_sub(usize::from(height > 2));
            app.drawn
                .plan_top
                .min(lowest)
                .max((line + 1).saturating_sub(height))
        }
        None => match app.index.first_active() {
            Some(place) => layout.line_of(place).saturating_sub(1),
            None => 0,
        },
    };
    top.min(layout.lines.len().saturating_sub(height))
}

fn draw_line(
    canvas: &mut Canvas,
    mut area: Rect,
    app: &App,
    line: &PlanLine,
    columns: &Columns,
    selected: Option<TaskKey>,
) {
    let mark = |canvas: &mut Canvas, area: Rect, task: &TaskView| {
        canvas.hit(area, Hit::Task(task.key));
        if selected == Some(task.key) {
            canvas.restyle(area, StyleRole::Selection);
        }
    };

    let keys = &app.index.keys[line.places.clone()];
    let tasks = keys.iter().filter_map(|key| app.board.task(*key));
    match line.kind {
        LineKind::Task => {
            for task in tasks {
                task_line(canvas, area, task, columns, &app.plan_query);
                mark(canvas, area, task);
            }
        }
        LineKind::Heading => {
            if let Some(inventory) = app.index.inventory_at(line.places.start) {
                heading(canvas, area, inventory);
            }
        }
        LineKind::Cells { width } => {
            take_left(&mut area, 2);
            for task in tasks {
                let room = take_left(&mut area, width);
                let taken = canvas.line_with(room, &cell(task, width), &app.plan_query);
                mark(canvas, taken, task);
            }
        }
    }
}

fn heading(canvas: &mut Canvas, mut area: Rect, inventory: &Inventory) {
    let all = inventory.places.len();
    let role = if inventory.done == all {
        StyleRole::Good
    } else {
        StyleRole::Muted
    };
    canvas.right(
        &mut area,
        &row(role, format!(" {} of {all}", inventory.done)),
    );
    let name = row(StyleRole::Muted, "▾ ")
        .and(StyleRole::Strong, &inventory.name)
        .and(StyleRole::Muted, "  each");
    canvas.line(area, &name);
}

fn cell(task: &TaskView, width: usize) -> Row {
    let (sign, role) = sign_and_role(task.state);
    let cell = row(role, sign);
    match &task.row {
        Some(row) if width > 2 => {
            cell.and(StyleRole::Text, format!(" {}", fit(&row.item, width - 4)))
        }
        _ => cell,
    }
}

/// The widths of a task's id and state, and what else there is room for.
struct Columns {
    id: usize,
    state: usize,
    commit: bool,
    cost: bool,
    branch: bool,
}

impl Columns {
    fn new(app: &App, width: u16) -> Self {
        let singles = &app.index.singles;
        Self {
            id: singles.longest_id.min(usize::from(width) / 3),
            state: singles.longest_state(),
            commit: width >= 90 && singles.with_commit > 0,
            cost: width >= 70 && singles.with_tokens > 0,
            branch: app.index.branches.len() > 1,
        }
    }
}

fn task_line(canvas: &mut Canvas, mut area: Rect, task: &TaskView, columns: &Columns, query: &str) {
    let (sign, role) = sign_and_role(task.state);
    let mut aside = row(
        role,
        format!("  {}", fit(&state_name(task.state), columns.state)),
    );
    if columns.branch {
        aside = row(
            StyleRole::Muted,
            format!("  {}", fit(&task.branch, 20).trim_end()),
        )
        .join(&aside);
    }
    if columns.commit {
        let commit = task.commit.as_ref().map_or("", |commit| commit.short());
        aside = aside.and(StyleRole::Muted, format!("  {commit:<8}"));
    }
    if columns.cost {
        let cost = match task.usage.value() {
            Some(cost) if task.usage.tokens.total() > 0 => cost.to_string(),
            _ => String::new(),
        };
        aside = aside.and(StyleRole::Muted, format!(" {cost:>8}"));
    }
    canvas.right(&mut area, &aside);

    let mut text = row(role, sign).and(
        StyleRole::Strong,
        format!(" {} ", fit(&task.id, columns.id)),
    );
    let room = usize::from(area.width).saturating_sub(text.width() + 1);
    let title = |room| {
        row(
            StyleRole::Text,
            format!(" {}", fit(&task.title, room).trim_end()),
        )
    };
    if !task.after.is_empty() {
        let after = row(
            StyleRole::Muted,
            format!(" ← {}", text::some_of(&task.after, 2)),
        );
        if room >= after.width() + 14 {
            text = text.join(&title(room - after.width()));
        }
        text = text.join(&after);
    } else if room >= 6 {
        text = text.join(&title(room));
    }
    canvas.line_with(area, &text, query);
}
