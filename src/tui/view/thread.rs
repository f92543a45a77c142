//! The thread, and what a newcomer sees in its place.

use ratatui::layout::{Constraint, Rect};

use super::canvas::{Canvas, height_of};
use super::sentence;
use crate::tui::app::{App, Hit, Part};
use crate::tui::text::pager::Lines;
use crate::tui::text::row::{Row, row};
use crate::tui::theme::StyleRole;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App, focused: bool) {
    let coordinator = app
        .settings
        .coordinator
        .iter()
        .flatten()
        .next()
        .map(|name| row(StyleRole::Muted, name));
    let inner = canvas.frame(
        area,
        &row(StyleRole::Strong, "Thread"),
        &coordinator.unwrap_or_default(),
        focused,
    );
    canvas.hit(area, Hit::Part(Part::Thread));
    if app.thread.rows.ends().is_none() {
        let rows = welcome(app);
        let width = inner.width.min(68);
        let height = height_of(&rows, width, inner.height.into()) as u16;
        let mut middle = inner.centered(Constraint::Length(width), Constraint::Length(height));
        for line in rows.iter() {
            canvas.wrapped(&mut middle, line, usize::MAX);
        }
    } else if !canvas.text(inner, &mut app.thread.pager, &app.thread.rows, focused) {
        canvas.footer(
            area,
            &Row::default(),
            &row(StyleRole::Warning, "↓ more below"),
        );
    }
}

fn welcome(app: &App) -> Vec<Row> {
    let tip = |keys: &str, what: &str| {
        row(StyleRole::Muted, what).with_lead(row(StyleRole::Accent, format!("{keys:<11}")))
    };
    let run = tip("/run FILE", "runs a TOML plan or a Markdown task list");
    match &app.settings.coordinator {
        Some(Err(error)) => vec![
            row(StyleRole::Warning, format!("{}.", sentence(&error.message))),
            row(StyleRole::Text, error.hint.as_deref().unwrap_or_default()),
            Row::default(),
            row(
                StyleRole::Text,
                "Plans whose tasks are `run` commands work without one.",
            ),
            run,
        ],
        _ => vec![
            row(StyleRole::Strong, "Say what you want changed."),
            row(
                StyleRole::Text,
                "The coordinator proposes a batch of tasks, and a card shows it to you before anything starts.",
            ),
            Row::default(),
            tip("@", "names a file"),
            run,
            tip("/help", "lists every key"),
        ],
    }
}
