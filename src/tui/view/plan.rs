//! The plan in order: a line a task, with what it waits for, and a matrix for each inventory.

use ratatui::layout::Rect;

use super::canvas::{Canvas, take_left, take_top};
use super::{look, state_name};
use crate::link::Board;
use crate::plan::view::{Status, TaskView};
use crate::text;
use crate::tui::app::{App, Focus, Hit, Part};
use crate::tui::text::row::{fit, row, width};
use crate::tui::theme::StyleRole;

/// A matrix names its rows while it stays within this many lines, or the plan's height.
const NAMED_LINES: usize = 4;

enum Line<'a> {
    Task(&'a TaskView),
    /// An inventory's name, with how many rows are done, and how many it has.
    Group(&'a str, usize, usize),
    /// Rows of an inventory, and the width of each.
    Cells(Vec<&'a TaskView>, usize),
}

fn lines<'a>(board: &'a Board, room: Rect) -> Vec<Line<'a>> {
    let group = |task: &'a TaskView| {
        task.row
            .as_ref()
            .map(|row| (task.batch, row.group.as_str()))
    };
    let (tasks, mut lines): (Vec<_>, _) = (board.plan().collect(), Vec::new());
    for tasks in tasks.chunk_by(|one, next| group(one).is_some() && group(one) == group(next)) {
        let Some((_, name)) = group(tasks[0]) else {
            lines.push(Line::Task(tasks[0]));
            continue;
        };
        lines.push(Line::Group(
            name,
            tasks.iter().filter(|task| task.state.is_success()).count(),
            tasks.len(),
        ));
        let across = |cell: usize| (usize::from(room.width).saturating_sub(2) / cell).max(1);
        let named = tasks
            .iter()
            .flat_map(|task| &task.row)
            .map(|row| width(&row.item))
            .max()
            .unwrap_or(0)
            .min(28)
            + 4;
        let cell = if tasks.len() <= across(named) * NAMED_LINES.max(usize::from(room.height) / 2) {
            named
        } else {
            2
        };
        lines.extend(
            tasks
                .chunks(across(cell))
                .map(|tasks| Line::Cells(tasks.into(), cell)),
        );
    }
    lines
}

/// Whether it has too many lines to stand above the panes.
pub fn is_long(app: &App, room: Rect) -> bool {
    lines(&app.board, Rect { height: 0, ..room }).len() + 2 > usize::from(room.height) / 4
}

/// Above the panes it takes up to a third of the room, or more while it has the focus.
pub fn height(app: &App, room: Rect, focused: bool) -> usize {
    let (all, inner) = (
        usize::from(room.height),
        Rect {
            width: room.width.saturating_sub(4),
            height: 0,
            ..room
        },
    );
    let most = if all < 10 {
        all
    } else {
        (all / if focused { 2 } else { 3 }).max(6).min(all - 5)
    };
    if all < 10 && app.focus == Focus::Panes {
        0
    } else {
        (lines(&app.board, inner).len() + 2).min(most)
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App, focused: bool) {
    let done = app
        .board
        .plan()
        .filter(|task| task.state.is_success())
        .count();
    let progress = row(
        StyleRole::Muted,
        format!("{done} of {} done", app.board.order.len()),
    );
    let mut inner = canvas.frame(area, &row(StyleRole::Strong, "Plan"), &progress, focused);
    canvas.hit(area, Hit::Part(Part::Plan));
    let (lines, height) = (lines(&app.board, inner), usize::from(inner.height));
    fn tasks<'a, 'b>(line: &'b Line<'a>) -> &'b [&'a TaskView] {
        match line {
            Line::Task(task) => std::slice::from_ref(task),
            Line::Group(..) => &[],
            Line::Cells(tasks, _) => tasks,
        }
    }
    let keys = lines
        .iter()
        .map(|line| tasks(line).iter().map(|task| task.key).collect::<Vec<_>>());
    if app.drawn.plan_height != height {
        app.drawn.plan_top = 0;
    }
    (app.drawn.plan, app.drawn.plan_height) =
        (keys.filter(|keys| !keys.is_empty()).collect(), height);

    // It keeps the selection in sight, or else the first task that is under way.
    let line_of = |wanted: &dyn Fn(&TaskView) -> bool| {
        lines
            .iter()
            .position(|line| tasks(line).iter().any(|task| wanted(task)))
    };
    let selected = app.task().filter(|_| app.focus != Focus::Composer);
    let top = match line_of(&|task| Some(task.key) == selected.map(|task| task.key)) {
        Some(at) => app
            .drawn
            .plan_top
            .min(at.saturating_sub(usize::from(height > 2)))
            .max((at + 1).saturating_sub(height)),
        None => line_of(&|task| task.moving || task.state == Status::Proposed)
            .unwrap_or(0)
            .saturating_sub(1),
    };
    let (top, selected) = (
        top.min(lines.len().saturating_sub(height)),
        selected.filter(|_| focused),
    );
    if lines.len() > height {
        canvas.scroll_mark(inner, top..top + height, lines.len());
    }

    let singles = || {
        lines.iter().filter_map(|line| {
            if let Line::Task(task) = line {
                Some(*task)
            } else {
                None
            }
        })
    };
    let widest = |of: fn(&TaskView) -> usize| singles().map(of).max().unwrap_or(0);
    let columns = Columns {
        id: widest(|task| task.id.len()).min(usize::from(inner.width) / 3),
        state: widest(|task| task.state.name().len()),
        commit: inner.width >= 90 && singles().any(|task| task.commit.is_some()),
        cost: inner.width >= 70 && singles().any(|task| task.usage.tokens.total() > 0),
    };
    for line in lines.iter().skip(top).take(height) {
        let mut place = take_top(&mut inner, 1);
        let mark = |canvas: &mut Canvas, place: Rect, task: &TaskView| {
            canvas.hit(place, Hit::Task(task.key));
            if selected.is_some_and(|selected| selected.key == task.key) {
                canvas.wash(place, StyleRole::Selection);
            }
        };
        match line {
            Line::Task(task) => {
                task_line(canvas, place, task, &columns, &app.plan_query);
                mark(canvas, place, task);
            }
            Line::Group(name, done, all) => {
                canvas.right(
                    &mut place,
                    &row(
                        if done == all {
                            StyleRole::Good
                        } else {
                            StyleRole::Muted
                        },
                        format!(" {done} of {all}"),
                    ),
                );
                canvas.line(
                    place,
                    &row(StyleRole::Muted, "▾ ")
                        .and(StyleRole::Strong, name)
                        .and(StyleRole::Muted, "  each"),
                );
            }
            Line::Cells(tasks, cell) => {
                take_left(&mut place, 2);
                for task in tasks {
                    let ((sign, role), place) = (look(task.state), take_left(&mut place, *cell));
                    let item = task
                        .row
                        .as_ref()
                        .filter(|_| *cell > 2)
                        .map(|row| fit(&row.item, cell - 4));
                    let text = row(role, sign).and(
                        StyleRole::Text,
                        item.map(|item| format!(" {item}")).unwrap_or_default(),
                    );
                    let taken = canvas.line_with(place, &text, &app.plan_query);
                    mark(canvas, taken, task);
                }
            }
        }
    }
    if let Some(task) = selected.filter(|task| task.row.is_some()) {
        canvas.footer(
            area,
            &row(StyleRole::Text, &task.id),
            &row(look(task.state).1, state_name(task.state)),
        );
    } else if let Some(Line::Cells(..)) = lines.get(top)
        && let Some(Line::Group(name, done, all)) = lines[..top]
            .iter()
            .rfind(|line| matches!(line, Line::Group(..)))
    {
        // The matrix's own heading is out of sight.
        canvas.footer(
            area,
            &row(StyleRole::Strong, name).and(StyleRole::Muted, format!("  {done} of {all}")),
            &Default::default(),
        );
    }
    app.drawn.plan_top = top;
}

/// The widths of a task's id and state, and what else there is room for.
struct Columns {
    id: usize,
    state: usize,
    commit: bool,
    cost: bool,
}

fn task_line(
    canvas: &mut Canvas,
    mut place: Rect,
    task: &TaskView,
    columns: &Columns,
    query: &str,
) {
    let (sign, role) = look(task.state);
    let mut aside = row(
        role,
        format!("  {}", fit(&state_name(task.state), columns.state)),
    );
    if columns.commit {
        aside = aside.and(
            StyleRole::Muted,
            format!(
                "  {:<8}",
                task.commit.as_ref().map_or("", |commit| commit.short())
            ),
        );
    }
    if columns.cost {
        let cost = task
            .usage
            .value()
            .filter(|_| task.usage.tokens.total() > 0)
            .map(|cost| cost.to_string());
        aside = aside.and(
            StyleRole::Muted,
            format!(" {:>8}", cost.unwrap_or_default()),
        );
    }
    canvas.right(&mut place, &aside);
    let mut text = row(role, sign).and(
        StyleRole::Strong,
        format!(" {} ", fit(&task.id, columns.id)),
    );
    let after = row(
        StyleRole::Muted,
        format!(" ← {}", text::some_of(&task.after, 2)),
    );
    let room = usize::from(place.width).saturating_sub(text.width() + 1);
    let title = |room| {
        row(
            StyleRole::Text,
            format!(" {}", fit(&task.title, room).trim_end()),
        )
    };
    text = match task.after.is_empty() {
        true if room < 6 => text,
        true => text.join(&title(room)),
        false if room < after.width() + 14 => text.join(&after),
        false => text.join(&title(room - after.width())).join(&after),
    };
    canvas.line_with(place, &text, query);
}
