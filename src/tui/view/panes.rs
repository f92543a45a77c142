//! The grid of worker panes. Every task under way has one; what room is left shows the latest that ended.

use ratatui::layout::{Constraint, Layout, Rect};

use super::canvas::{Canvas, take_bottom, take_top};
use super::{elapsed, field, inbox, sign_and_role, state_name};
use crate::plan::id::TaskKey;
use crate::plan::money::short_count;
use crate::plan::packet::Kind;
use crate::plan::view::{Status, TaskView};
use crate::text;
use crate::tui::app::plan_index::is_under_way;
use crate::tui::app::{App, Focus, Hit, Pane, Part};
use crate::tui::text::activity::Activity;
use crate::tui::text::pager::Lines;
use crate::tui::text::row::{Row, row, rows};
use crate::tui::theme::StyleRole;

/// Columns and rows: the least that a pane can do with, and what it takes before another is added by choice.
const SMALLEST: (usize, usize) = (28, 6);
const COMFORTABLE: (usize, usize) = (48, 12);

/// The tasks that have a pane, in plan order.
fn chosen(app: &App, comfortable: usize) -> Vec<TaskKey> {
    let index = &app.index;
    let mut places = index.under_way.clone();
    if matches!(app.focus, Focus::Plan | Focus::Panes) {
        places.extend(app.selected.and_then(|key| index.place(key)));
    }
    for place in index.ended() {
        if places.len() >= comfortable {
            break;
        }
        places.insert(place);
    }
    if places.is_empty() {
        places.extend(0..comfortable.min(index.keys.len()));
    }
    places.into_iter().map(|place| index.keys[place]).collect()
}

pub fn grid(canvas: &mut Canvas, area: Rect, app: &mut App, focused: bool) {
    let width = usize::from(area.width);
    let height = usize::from(area.height);
    let fitting =
        |(columns, rows): (usize, usize)| ((width / columns).max(1), (height / rows).max(1));
    let (most_across, most_down) = fitting(SMALLEST);
    let (across, down) = fitting(COMFORTABLE);
    app.drawn.grid = chosen(app, across * down);
    let all = app.drawn.grid.clone();
    if all.is_empty() || area.height < 3 {
        return;
    }

    let page_size = most_across * most_down;
    let selected = if app.focus == Focus::Composer {
        None
    } else {
        app.selected
    };
    let first = all
        .iter()
        .position(|key| Some(*key) == selected)
        .unwrap_or(0)
        / page_size
        * page_size;
    let page = &all[first..all.len().min(first + page_size)];
    // The shape whose panes come nearest to a comfortable one.
    let ease = |columns: &usize| {
        (width / columns * COMFORTABLE.1)
            .min(height / page.len().div_ceil(*columns) * COMFORTABLE.0)
    };

    let columns = (page.len().div_ceil(most_down)..=most_across.min(page.len()))
        .max_by_key(ease)
        .unwrap_or(1);
    app.drawn.grid_columns = columns;

    let equal = |count| vec![Constraint::Fill(1); count];
    for (keys, band) in page.chunks(columns).zip(
        Layout::vertical(equal(page.len().div_ceil(columns)))
            .split(area)
            .iter(),
    ) {
        for (key, place) in keys
            .iter()
            .zip(Layout::horizontal(equal(keys.len())).split(*band).iter())
        {
            let hidden = all.len() - page.len();
            let more = (hidden > 0 && Some(key) == page.last())
                .then(|| row(StyleRole::Warning, format!("+{hidden} more")));
            pane(
                canvas,
                *place,
                app,
                *key,
                focused && selected == Some(*key),
                more,
            );
        }
    }
}

pub fn zoomed(canvas: &mut Canvas, mut area: Rect, app: &mut App, key: TaskKey, focused: bool) {
    inbox::strip(canvas, &mut area, app);
    pane(canvas, area, app, key, focused, None);
}

pub fn title(task: &TaskView) -> Row {
    let (sign, role) = sign_and_role(task.state);
    row(role, sign).and(StyleRole::Strong, format!(" {}", task.id))
}

fn pane(
    canvas: &mut Canvas,
    area: Rect,
    app: &mut App,
    key: TaskKey,
    focused: bool,
    more: Option<Row>,
) {
    let Some(task) = app.board.task(key) else {
        return;
    };

    let runs = task.moving && is_under_way(task) && !app.board.summary.paused;
    app.drawn.timers |= runs;
    let time = task
        .started
        .map(|started| if runs { app.now } else { task.since }.saturating_sub(started));
    let time = time
        .filter(|time| runs || *time >= 1000)
        .map(|time| format!(" {}", elapsed(time)));
    let state = row(sign_and_role(task.state).1, state_name(task.state))
        .and(StyleRole::Muted, time.unwrap_or_default());
    let border = match task.state {
        Status::NeedsYou => StyleRole::Warning,
        Status::Failed => StyleRole::Bad,
        _ => StyleRole::Border,
    };

    let mut inner = canvas.frame_in(area, &title(task), &state, focused, border);
    canvas.hit(area, Hit::Part(Part::Pane(key)));

    let mut spare = Pane::default();
    let pane = app.panes.get_mut(&key).unwrap_or(&mut spare);
    let full = app.zoomed || inner.height >= 20 && inner.width >= 70;
    let has_output = pane.output.ends().is_some();
    let kept = if has_output {
        (usize::from(inner.height) / if full { 2 } else { 3 }).max(1)
    } else {
        0
    };

    // Zooming or scrolling back unfolds the output.
    let is_folded = pane.activity.is_an_agents() && !app.zoomed && pane.pager.follows();
    let is_at_work = matches!(task.state, Status::Working | Status::Checking);
    let mut output = take_bottom(&mut inner, if is_folded { 0 } else { kept });
    let has_strip = app.zoomed && app.inbox.of(key).is_some();
    let mut lines = Vec::new();
    if is_folded {
        lines = doing(&pane.activity, is_at_work, inner.height.into());
    }
    let facts = facts(task, pane, Detail { full, has_strip });
    // Why it has stopped matters more than what it did last.
    let at = if task.reason.is_some() {
        0
    } else {
        lines.len()
    };
    lines.splice(at..at, facts);
    for (line, most) in lines {
        canvas.wrapped(
            &mut inner,
            &if most == 1 { line.fold() } else { line },
            most,
        );
    }
    if has_output && inner.height > 0 && area.height >= 10 {
        let rule = take_top(&mut inner, 1);
        canvas.line(rule, &row(StyleRole::Border, "╌".repeat(rule.width.into())));
    }
    output = Rect {
        y: inner.y,
        height: inner.height + output.height,
        ..output
    };
    if !has_output && task.state != Status::Answered {
        for line in rows(StyleRole::Text, task.summary.as_deref().unwrap_or_default()) {
            canvas.wrapped(&mut output, &line, 99);
        }
    }

    let at_end = if is_folded {
        pane.pager.area = output;
        let steps = pane.activity.earlier_steps(is_at_work);
        for step in steps.take(output.height.into()) {
            canvas.line(take_top(&mut output, 1), &step);
        }
        true
    } else {
        canvas.text(output, &mut pane.pager, &pane.output, focused) && !pane.output.is_held()
    };

    let mut spend = row(StyleRole::Muted, &task.profile);
    if let Some(host) = &task.host {
        spend = spend.join_dotted(&row(StyleRole::Muted, format!("on {host}")));
    }
    if let tokens @ 1.. = task.usage.tokens.total() {
        spend = spend
            .join_dotted(&row(StyleRole::Muted, short_count(tokens)))
            .join_dotted(&row(StyleRole::Text, task.usage.cost_text()));
    }
    let scrolled = (!at_end).then(|| row(StyleRole::Warning, "↓ more below"));
    let items = pane
        .live
        .items
        .map(|(ticked, all)| row(StyleRole::Working, format!("{ticked} of {all} items")));
    canvas.footer(
        area,
        &spend,
        &more.or(scrolled).or(items).unwrap_or_default(),
    );
}

/// The worker's latest words and its current step, each with how many lines it may take.
fn doing(activity: &Activity, is_at_work: bool, height: usize) -> Vec<(Row, usize)> {
    let mut lines = Vec::new();
    let words = activity.words();
    if !words.is_empty() {
        lines.push((row(StyleRole::Text, words), (height / 3).clamp(1, 6)));
    }
    if is_at_work {
        let output = activity.current_output((height / 5).min(3));
        let step = activity.current_step().into_iter();
        lines.extend(step.chain(output).map(|line| (line, 1)));
    }
    lines
}

struct Detail {
    /// There is room for every fact.
    full: bool,
    /// The strip under the pane tells why the task has stopped.
    has_strip: bool,
}

/// What heads the output, the most urgent first, each with how many lines it may take.
fn facts(task: &TaskView, pane: &Pane, Detail { full, has_strip }: Detail) -> Vec<(Row, usize)> {
    let mut facts = Vec::new();
    let lines = if full { 3 } else { 1 };
    let field = |name: &str, value: Row| {
        if full {
            field(name, value)
        } else {
            value.with_lead(row(StyleRole::Muted, format!("{name} ")))
        }
    };
    if full {
        facts.push((row(StyleRole::Strong, &task.title), 2));
    }

    let scope = if task.kind == Kind::Explore {
        "nothing: it only reads".into()
    } else {
        task.write.join(", ")
    };
    facts.push((field("write", row(StyleRole::Text, scope)), lines));

    let is_live = task.state == Status::Working;
    let named = |stray| {
        pane.live
            .files
            .iter()
            .filter(move |file| is_live && file.1 == stray)
            .map(|(path, _)| path)
    };
    if named(true).next().is_some() {
        facts.push((
            field("stray", row(StyleRole::Bad, text::some_of(named(true), 20))),
            lines,
        ));
    }
    if !has_strip && let Some(reason) = &task.reason {
        let role = if task.state == Status::Failed {
            StyleRole::Bad
        } else {
            sign_and_role(task.state).1
        };
        facts.push((row(role, text::one_line(reason)), lines + 2));
    }
    if let Some(steer) = task
        .steering
        .last()
        .filter(|steer| !steer.delivered || task.moving || full)
    {
        let (role, fate) = match (
            steer.delivered,
            task.moving || task.state == Status::NeedsYou,
        ) {
            (true, _) => (StyleRole::Good, "delivered: "),
            (false, true) => (StyleRole::Warning, "queued: "),
            (false, false) => (StyleRole::Bad, "undeliverable: "),
        };
        facts.push((
            field("steer", row(role, fate).and(StyleRole::Text, &steer.text)),
            lines,
        ));
    }

    let (count, files) = match named(false).count() {
        0 => (task.file_count, text::some_of(&task.files, 20)),
        count => (count, text::some_of(named(false), 20)),
    };
    if !files.is_empty() {
        // One line seldom holds more than two paths.
        let name = if count > 2 && !full {
            format!("{count} files")
        } else {
            "files".into()
        };
        facts.push((field(&name, row(StyleRole::Text, files)), lines));
    }
    if task.trail.len() > 1 || full && !task.trail.is_empty() {
        // The latest attempt matters most where only one line fits.
        let trail = if full {
            task.trail.join(" → ")
        } else {
            format!("{}: {}", task.trail.len(), task.trail[task.trail.len() - 1])
        };
        facts.push((
            field(
                if full { "trail" } else { "attempt" },
                row(StyleRole::Text, trail),
            ),
            lines,
        ));
    }
    if let Some(commit) = &task.commit {
        let slice = row(StyleRole::Good, commit.short())
            .and(StyleRole::Muted, format!(" on {}", task.branch));
        facts.push((
            field(
                "commit",
                slice.join_dotted(&row(
                    StyleRole::Warning,
                    if task.flaky { "flaky" } else { "" },
                )),
            ),
            1,
        ));
    }
    if full || task.started.is_none() {
        if !task.after.is_empty() {
            facts.push((
                field("after", row(StyleRole::Text, text::some_of(&task.after, 8))),
                lines,
            ));
        }
        facts.extend(
            task.checks
                .iter()
                .map(|command| (field("check", row(StyleRole::Code, command)), lines)),
        );
        facts.extend(
            task.operator
                .iter()
                .map(|command| (field("you", row(StyleRole::Code, command)), lines)),
        );
    }
    if task.state == Status::Answered {
        facts.extend(task.summary.iter().map(|answer| {
            (
                field("answer", row(StyleRole::Text, text::one_line(answer))),
                3 * lines,
            )
        }));
    }
    facts
}
