//! The composer with its completions, and the prompt that takes its place.

use ratatui::layout::{Position, Rect};

use super::canvas::{Canvas, take_bottom, take_left, take_top};
use crate::tui::app::composer::Completion;
use crate::tui::app::prompt::{Prompt, Purpose};
use crate::tui::app::{App, Hit, Part};
use crate::tui::text::editor::Editor;
use crate::tui::text::row::{Row, cells, fit, row, width};
use crate::tui::theme::StyleRole;

const MOST_CHOICES: usize = 8;

/// One column stays free for the caret at the end of a full line.
fn field_height(editor: &mut Editor, room: Rect) -> usize {
    editor.columns = room.width.saturating_sub(5).max(1).into();
    editor
        .lines()
        .len()
        .min((usize::from(room.height) / 3).max(1))
        + 2
}

pub fn height(app: &mut App, room: Rect) -> usize {
    if app.prompt.is_some() {
        0
    } else {
        field_height(&mut app.composer.editor, room)
    }
}

pub fn prompt_height(app: &mut App, room: Rect) -> Option<usize> {
    Some(match app.prompt.as_mut()? {
        Prompt::Words { editor, .. } => field_height(editor, room),
        Prompt::Menu { options, .. } => options.len().min(MOST_CHOICES) + 2,
    })
}

/// How a field shows what is typed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Echo {
    Text,
    Dots,
}

/// Gives the caret's place.
fn field(canvas: &mut Canvas, mut area: Rect, editor: &mut Editor, echo: Echo) -> Option<Position> {
    editor.columns = area.width.saturating_sub(1).max(1).into();
    let lines = editor.lines();
    let (line, column) = editor.caret(&lines);
    let top = (line + 1).saturating_sub(area.height.into());
    let column = column.min(area.width.saturating_sub(1).into());
    let caret = (!area.is_empty())
        .then(|| Position::new(area.x + column as u16, area.y + (line - top) as u16));
    for range in lines.into_iter().skip(top).take(area.height.into()) {
        let text = editor.text()[range].replace('\t', " ");
        let text = if echo == Echo::Dots {
            cells(&text).map(|(.., width)| "•".repeat(width)).collect()
        } else {
            text
        };
        canvas.line(
            take_top(&mut area, 1),
            &row(StyleRole::Text, text.trim_end_matches(' ')),
        );
    }
    caret
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App, focused: bool) {
    let lines = app.composer.editor.text().lines().count();
    let aside = row(
        StyleRole::Muted,
        if lines + 2 > area.height.into() {
            format!("{lines} lines")
        } else {
            String::new()
        },
    );
    let inner = canvas.frame(area, &Row::default(), &aside, focused);
    canvas.hit(inner, Hit::Part(Part::Composer));
    let caret = field(canvas, inner, &mut app.composer.editor, Echo::Text);
    canvas.caret = if focused { caret } else { None };
    if lines == 0 {
        let queues = app.board.summary.thinking;
        canvas.line(
            inner,
            &row(
                StyleRole::Muted,
                if queues {
                    "Queue a message"
                } else {
                    "Ask the coordinator, or / for commands"
                },
            ),
        );
    }

    if focused && let Some(completion) = &app.composer.completion {
        completions(canvas, area, completion);
    }
}

/// A list above the composer, whose area this is.
fn completions(canvas: &mut Canvas, area: Rect, completion: &Completion) {
    let names = completion
        .choices
        .iter()
        .map(|(name, _)| width(name))
        .max()
        .unwrap_or(0);
    let label = |(name, about): &(String, String)| {
        row(StyleRole::Text, fit(name, names + 2)).and(StyleRole::Muted, about)
    };

    let choices: Vec<_> = completion.choices.iter().map(label).collect();
    let mut above = Rect {
        y: area.y.min(1),
        height: area.y.saturating_sub(1),
        ..area
    };
    let widest = choices.iter().map(Row::width).max().unwrap_or(0);
    let popup = take_left(
        &mut take_bottom(&mut above, choices.len().min(MOST_CHOICES) + 2),
        widest + 6,
    );
    canvas.clear(popup);
    let inner = canvas.frame(popup, &Row::default(), &Row::default(), false);
    list(canvas, inner, &choices, completion.at);
}

fn list(canvas: &mut Canvas, mut area: Rect, options: &[Row], chosen: usize) {
    let top = (chosen + 1).saturating_sub(area.height.into());
    if options.len() > area.height.into() {
        canvas.scroll_mark(area, top..top + usize::from(area.height), options.len());
    }
    for (at, option) in options
        .iter()
        .enumerate()
        .skip(top)
        .take(area.height.into())
    {
        let line = take_top(&mut area, 1);
        canvas.line(
            line,
            &row(StyleRole::Accent, if at == chosen { "› " } else { "  " }).join(option),
        );
        canvas.hit(line, Hit::Option(at));
        if at == chosen {
            canvas.restyle(line, StyleRole::Selection);
        }
    }
}

pub fn prompt(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let Some(prompt) = &mut app.prompt else {
        return;
    };
    let (Prompt::Words { title, .. } | Prompt::Menu { title, .. }) = &*prompt;
    let inner = canvas.frame(area, &row(StyleRole::Strong, title), &Row::default(), true);
    match prompt {
        Prompt::Words {
            editor, purpose, ..
        } => {
            let echo = match purpose {
                Purpose::Token(_) => Echo::Dots,
                _ => Echo::Text,
            };
            canvas.caret = field(canvas, inner, editor, echo);
        }
        Prompt::Menu { options, at, .. } => {
            let numbered = |((label, _), n): (&(String, _), usize)| {
                row(StyleRole::Accent, format!("{n} ")).and(StyleRole::Text, label)
            };
            list(
                canvas,
                inner,
                &options.iter().zip(1..).map(numbered).collect::<Vec<_>>(),
                *at,
            );
        }
    }
}
