//! The card: all that starting a batch allows, what it may cost, and its clock. Commands and scopes wrap; none is cut.

use ratatui::layout::Rect;

use super::canvas::{Canvas, height_of, take_bottom};
use super::{bar, sentence};
use crate::plan::budget::Level;
use crate::plan::card::{Card, CardTask};
use crate::plan::money::{Usage, short_count};
use crate::plan::packet::Kind;
use crate::text;
use crate::tui::app::card::ShownCard;
use crate::tui::app::{App, Hit, Part};
use crate::tui::keys::Action;
use crate::tui::text::row::{Row, row};
use crate::tui::theme::StyleRole;

/// The borders, a rule, the estimate and the clock.
const CHROME: usize = 5;

pub fn lay_out(shown: &mut ShownCard) {
    let card = &shown.card;
    let warning =
        |text: &str| row(StyleRole::Warning, text).with_lead(row(StyleRole::Warning, "! "));
    let mut rows: Vec<_> = card
        .goal
        .iter()
        .map(|goal| row(StyleRole::Strong, goal))
        .collect();
    rows.extend(
        card.review.iter().map(|verdict| {
            row(StyleRole::Text, verdict).with_lead(row(StyleRole::Muted, "Review: "))
        }),
    );
    rows.extend(card.warnings.iter().map(|text| warning(text)));
    if !card.untrusted.is_empty() {
        rows.push(warning(
            "Starting trusts these commands of the repository's fanout.toml:",
        ));
        rows.extend(
            card.untrusted.iter().map(|command| {
                row(StyleRole::Code, command).with_lead(row(StyleRole::Muted, "  $ "))
            }),
        );
    }
    if !card.done.is_empty() {
        rows.push(row(
            StyleRole::Muted,
            format!("Done already: {}", text::some_of(&card.done, 8)),
        ));
    }
    let common = card.common_checks();
    for command in &common {
        let lead = row(StyleRole::Muted, "Each must pass  ");
        rows.push(row(StyleRole::Code, command).with_lead(lead));
    }
    if !rows.is_empty() {
        rows.push(Row::default());
    }
    shown.starts.clear();
    for task in &card.tasks {
        shown.starts.push(rows.len());
        if shown.left_out.contains(&task.view.id) {
            rows.push(
                row(StyleRole::Muted, format!("{}  left out", task.view.id))
                    .with_lead(row(StyleRole::Muted, "[ ] ")),
            );
        } else {
            rows.extend(lines(
                task,
                &common,
                task.behind
                    .as_ref()
                    .filter(|id| !shown.left_out.contains(*id)),
            ));
        }
    }
    shown.rows = rows;
    shown.kept_count = shown.kept().count();
    let misses_files = shown.kept().any(|task| !task.missed.is_empty());
    shown.misses_files = misses_files;
    shown.kept_estimate = shown.kept().map(|task| task.estimate).sum();
}

/// `common` are the checks that the card has shown already.
fn lines(task: &CardTask, common: &[String], behind: Option<&String>) -> Vec<Row> {
    let view = &task.view;
    let field =
        |name: &str, value: Row| value.with_lead(row(StyleRole::Muted, format!("    {name:<7}")));
    let mut head =
        row(StyleRole::Accent, &view.id).and(StyleRole::Text, format!("  {}", view.title));
    if task.packet.run.is_none() {
        head = head
            .join_dotted(&row(StyleRole::Muted, &view.profile))
            .join_dotted(&row(StyleRole::Muted, task.estimate.cost_text()));
    }

    if let Some(host) = &task.packet.host {
        head = head.join_dotted(&row(StyleRole::Muted, format!("on {host}")));
    }

    let mut rows = vec![head.with_lead(row(StyleRole::Good, "[x] "))];
    rows.extend(
        task.goal()
            .map(|goal| field("goal", row(StyleRole::Text, goal))),
    );
    rows.push(match view.kind {
        Kind::Explore => field("write", row(StyleRole::Muted, "nothing: it only reads")),
        Kind::Edit if view.write.is_empty() => field("write", row(StyleRole::Warning, "no scope")),
        Kind::Edit => field("write", row(StyleRole::Text, view.write.join(", "))),
    });
    rows.extend(task.missed.iter().map(|file| {
        let path = row(
            StyleRole::Warning,
            format!("may also need {}", text::visible(&file.path)),
        );
        field(
            "scope",
            path.and(StyleRole::Muted, format!(": {}", file.evidence)),
        )
    }));
    if !task.packet.updates.is_empty() {
        rows.push(field(
            "shared",
            row(
                StyleRole::Text,
                text::some_of(task.packet.updates.iter(), usize::MAX),
            ),
        ));
    }

    let script = task
        .packet
        .run
        .iter()
        .flat_map(|script| text::visible_lines(script))
        .enumerate();
    rows.extend(
        script
            .map(|(at, line)| field(if at == 0 { "run" } else { "" }, row(StyleRole::Code, line))),
    );
    rows.extend(
        view.checks
            .iter()
            .filter(|command| !common.contains(command))
            .map(|command| field("check", row(StyleRole::Code, command))),
    );
    if task.unchecked {
        rows.push(field(
            "check",
            row(
                StyleRole::Warning,
                "none: unchecked, so it lands only on your word",
            ),
        ));
    }
    rows.extend(
        view.operator
            .iter()
            .map(|command| field("you", row(StyleRole::Code, command))),
    );
    if !view.after.is_empty() {
        rows.push(field(
            "after",
            row(StyleRole::Text, text::some_of(&view.after, 8))
                .and(StyleRole::Muted, ", which it depends on"),
        ));
    }
    if let Some(earlier) = behind.filter(|id| !view.after.contains(id)) {
        rows.push(field(
            "after",
            row(StyleRole::Text, earlier).and(StyleRole::Muted, ", as their scopes overlap"),
        ));
    }
    if let Some(replaced) = &task.replaces {
        rows.push(field(
            "note",
            row(StyleRole::Warning, format!("replaces {replaced}")),
        ));
    }
    if task.packet.irreversible {
        rows.push(field("note", row(StyleRole::Warning, "irreversible")));
    }
    rows
}

pub fn height(app: &App, room: Rect) -> usize {
    let Some(shown) = &app.cards.shown else {
        return 0;
    };
    height_of(
        &shown.rows,
        room.width.saturating_sub(4),
        room.height.into(),
    ) + CHROME
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App, focused: bool) {
    let clock = clock(app, area.width);
    let waiting = app
        .board
        .summary
        .requests
        .iter()
        .filter(|request| request.kind == "batch")
        .count();
    if area.is_empty() {
        return;
    }

    let Some(shown) = &mut app.cards.shown else {
        return;
    };
    let card = &shown.card;
    let title = row(
        StyleRole::Strong,
        format!("Start {}?", text::count(shown.kept_count, "task")),
    );
    let mut base = row(StyleRole::Muted, "on ")
        .and(StyleRole::Text, &card.branch)
        .and(StyleRole::Muted, format!(" at {}", card.base.short()));
    if !card.sandbox.is_empty() {
        base = base.join_dotted(&row(StyleRole::Muted, format!("sandbox {}", card.sandbox)));
    }
    let mut inner = canvas.frame_in(area, &title, &base, focused, StyleRole::Warning);
    canvas.hit(area, Hit::Part(Part::Card));
    canvas.line(take_bottom(&mut inner, 1), &clock);
    canvas.line(
        take_bottom(&mut inner, 1),
        &estimate(card, shown.kept_estimate),
    );
    let mut rule = take_bottom(&mut inner, 1);
    app.drawn.card = inner.height >= 2 && inner.width >= 30;

    shown.pager.cursor = shown.starts.get(shown.at).copied();
    if !canvas.text(inner, &mut shown.pager, &shown.rows, focused) {
        let begun = shown
            .starts
            .partition_point(|start| Some(start) <= shown.pager.shown.last());
        let below = shown.starts.len() - begun;
        let more = if below == 0 {
            " ↓ more".into()
        } else {
            format!(" ↓ {} more", text::count(below, "task"))
        };
        canvas.right(&mut rule, &row(StyleRole::Warning, more));
    }
    canvas.line(rule, &row(StyleRole::Border, "─".repeat(rule.width.into())));

    let key = |action, what| {
        row(StyleRole::Accent, app.settings.keys.name(action)).and(StyleRole::Text, what)
    };
    let mut keys = key(Action::Start, " start").join_dotted(&key(Action::Decline, " decline"));
    if !focused {
        keys = keys.join_dotted(&key(Action::FocusNext, " edit"));
    }
    if shown.misses_files {
        let lead = row(StyleRole::Text, if focused { "" } else { "then " });
        keys = keys.join_dotted(&lead.join(&key(Action::AddMissed, " add files")));
    }

    let others = if waiting > 1 && !app.card_only {
        format!("1 of {waiting} cards")
    } else {
        String::new()
    };
    canvas.footer(area, &keys, &row(StyleRole::Muted, others));
}

fn estimate(card: &Card, usage: Usage) -> Row {
    let tokens = usage.tokens.total();
    if tokens == 0 && !usage.unpriced {
        return row(StyleRole::Muted, "Estimate ")
            .and(StyleRole::Text, "no model calls")
            .and(StyleRole::Muted, format!(" · budget {}", card.budget.usd));
    }

    let most = Level::Batch.token_limit(card.budget, usage);
    let over = usage.cost > card.budget.usd || most.is_some_and(|most| tokens > most);
    let limit = most
        .map(|most| format!(" and {} tokens", short_count(most)))
        .unwrap_or_default();
    let counted = format!("{} tokens", short_count(tokens));
    let (first, aside) = if usage.unpriced {
        (counted, usage.cost_text())
    } else {
        (usage.cost_text(), counted)
    };

    let (figure_role, words_role, words) = if over {
        (StyleRole::Bad, StyleRole::Bad, ", over the budget of ")
    } else {
        (StyleRole::Strong, StyleRole::Muted, " of a budget of ")
    };
    row(StyleRole::Muted, "Estimate ")
        .and(figure_role, first)
        .and(StyleRole::Muted, format!(" ({aside})"))
        .and(words_role, words)
        .and(StyleRole::Text, format!("{}{limit}", card.budget.usd))
}

fn clock(app: &App, width: u16) -> Row {
    let Some(ShownCard { card, left_ms, .. }) = &app.cards.shown else {
        return Row::default();
    };
    if app.cards.amending {
        return row(StyleRole::Working, "Validating the change…");
    }
    if *left_ms == 0 && card.countdown_secs > 0 {
        return row(StyleRole::Working, "Starting…");
    }
    if !app.has_clock() {
        let why = card.no_timer.as_deref().unwrap_or("the clock was stopped");
        return row(
            StyleRole::Text,
            sentence(&format!("it waits for you: {why}.")),
        );
    }

    let words = if app.composer.editor.text().is_empty() {
        row(
            StyleRole::Strong,
            format!(" Starts in {}s", left_ms.div_ceil(1000)),
        )
        .and(StyleRole::Muted, " · any key stops the clock")
    } else {
        row(StyleRole::Muted, " The clock waits for an empty draft")
    };

    let cells = usize::from(width).saturating_sub(46).clamp(6, 60);
    bar(
        *left_ms,
        card.countdown_secs.saturating_mul(1000),
        cells,
        StyleRole::Warning,
    )
    .join(&words)
}
