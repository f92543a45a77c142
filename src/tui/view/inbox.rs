//! The inbox, and the strip that shows a task's need under its pane or its review.

use ratatui::layout::Rect;

use super::canvas::{Canvas, height_of, take_bottom};
use crate::text;
use crate::tui::app::App;
use crate::tui::app::needs::Need;
use crate::tui::keys::{Action, Keymap};
use crate::tui::text::row::{Row, row, rows};
use crate::tui::theme::StyleRole;

fn heading(need: &Need) -> Row {
    let (sign, role) = if need.kind == "failed" {
        ("✗ ", StyleRole::Bad)
    } else {
        ("! ", StyleRole::Warning)
    };
    row(role, sign).join(&row(StyleRole::Strong, &need.subject).join_dotted(&row(role, &need.kind)))
}

fn answers(need: &Need, keys: &Keymap) -> Row {
    let mut line = Row::default();
    for answer in &need.answers {
        let key = row(StyleRole::Accent, keys.name(answer.action));
        line = line.join_dotted(&key.and(StyleRole::Text, format!(" {}", answer.label)));
    }
    line
}

/// The current need is whole, with what to look at closely and its answers; the others have one line of text.
pub fn lay_out(app: &mut App) -> &[Row] {
    if app.inbox.needs.is_empty() {
        app.inbox.rows = vec![row(StyleRole::Muted, nothing_here(app))];
        app.inbox.starts.clear();
        return &app.inbox.rows;
    }
    let inbox = &mut app.inbox;
    if inbox.laid_out == Some(inbox.at) {
        return &inbox.rows;
    }
    inbox.laid_out = Some(inbox.at);
    inbox.rows.clear();
    inbox.starts.clear();

    let indent = |line: Row| line.with_lead(row(StyleRole::Text, "  "));
    for (at, need) in inbox.needs.iter().enumerate() {
        if at > 0 {
            inbox.rows.push(Row::default());
        }
        inbox.starts.push(inbox.rows.len());
        let title = row(StyleRole::Muted, &need.title);
        inbox.rows.push(heading(need).join_dotted(&title).fold());
        if at == inbox.at {
            let task = need.key.and_then(|key| app.board.task(key));
            let remarks = task.iter().flat_map(|task| &task.remarks);
            let remarks = remarks.filter(|remark| !need.text.contains(*remark));
            inbox.rows.extend(
                rows(StyleRole::Text, &need.text)
                    .chain(remarks.map(|remark| row(StyleRole::Warning, remark)))
                    .chain([answers(need, &app.settings.keys)])
                    .map(indent),
            );
        } else {
            inbox.rows.extend(
                rows(StyleRole::Muted, &need.text)
                    .take(1)
                    .map(|line| indent(line.fold())),
            );
        }
    }
    &inbox.rows
}

fn nothing_here(app: &App) -> String {
    let needing = app.other_branches().filter(|branch| branch.needs > 0);
    let names = text::some_of(needing.map(|branch| &branch.name), 3);
    if names.is_empty() {
        return "Nothing needs you. Questions, requests and failures will wait here.".into();
    }
    let key = app.settings.keys.name(Action::Branches);
    format!("Nothing needs you on this branch, but on {names}. {key} goes there.")
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let inbox = &mut app.inbox;
    let place = inbox.current().map(|_| {
        row(
            StyleRole::Muted,
            format!("{} of {}", inbox.at + 1, inbox.needs.len()),
        )
    });

    let inner = canvas.frame(
        area,
        &row(StyleRole::Strong, "Needs you"),
        &place.unwrap_or_default(),
        app.prompt.is_none(),
    );
    inbox.pager.area = inner;
    inbox.pager.cursor = inbox.starts.get(inbox.at).copied();
    if let Some(start) = inbox.pager.cursor {
        let end = inbox
            .starts
            .get(inbox.at + 1)
            .map_or(inbox.rows.len() - 1, |next| next - 2);
        if std::mem::take(&mut inbox.moved) {
            inbox.pager.reveal(&inbox.rows, start..=end);
        }
        // A long text pushes its answers out of sight.
        let room = usize::from(inner.height);
        if height_of(&inbox.rows[start..=end], inner.width, room + 1) > room
            && let Some(need) = inbox.current()
        {
            canvas.footer(area, &answers(need, &app.settings.keys), &Row::default());
        }
    }
    canvas.text(inner, &mut inbox.pager, &inbox.rows, true);
}

pub fn strip(canvas: &mut Canvas, area: &mut Rect, app: &App) {
    if area.height < 12 {
        return;
    }
    let Some(need) = app.need() else {
        return;
    };

    let text: Vec<_> = rows(StyleRole::Text, &need.text).collect();
    let place = take_bottom(
        area,
        height_of(
            &text,
            area.width.saturating_sub(4),
            usize::from(area.height) / 4,
        )
        .max(1)
            + 2,
    );
    let mut inner = canvas.frame_in(
        place,
        &heading(need),
        &Row::default(),
        false,
        StyleRole::Warning,
    );
    for line in text.iter() {
        canvas.wrapped(&mut inner, line, usize::MAX);
    }
    canvas.footer(place, &answers(need, &app.settings.keys), &Row::default());
}
