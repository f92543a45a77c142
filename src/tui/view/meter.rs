//! The two lines that answer a glance: what runs, needs you and has landed; and what it has cost.

use ratatui::layout::Rect;

use super::bar;
use super::canvas::{Canvas, inset, take_left};
use crate::link::Board;
use crate::plan::budget::Level;
use crate::plan::money::{Money, Tokens, Usage, short_count};
use crate::plan::settings::Limit;
use crate::plan::view::{Status, TaskView};
use crate::text;
use crate::tui::app::plan_index::PlanIndex;
use crate::tui::app::{App, Hit};
use crate::tui::keys::Action;
use crate::tui::text::row::{Row, fit, row};
use crate::tui::theme::StyleRole;

const TASKS_LISTED: usize = 200;

pub fn header(canvas: &mut Canvas, area: Rect, app: &App) {
    let mut area = inset(area, 1);
    let mut show = |canvas: &mut Canvas, count: usize, role, sign: &str, what: &str| {
        (count > 0).then(|| canvas.right(&mut area, &row(role, format!("  {sign} {count} {what}"))))
    };

    let landed = app.index.count(&[Status::Landed, Status::PendingOperator]);
    show(canvas, landed, StyleRole::Good, "✓", "landed");
    let needs = app.inbox.needs.len();
    let verb = if needs == 1 { "needs you" } else { "need you" };
    if let Some(place) = show(canvas, needs, StyleRole::Warning, "!", verb) {
        canvas.restyle(place, StyleRole::Strong);
        canvas.hit(place, Hit::Action(Action::Inbox));
    }

    let waiting = app
        .index
        .count(&[Status::Queued, Status::Waiting, Status::Blocked]);
    show(canvas, waiting, StyleRole::Muted, "○", "to go");
    let running = app.index.count_running();
    show(canvas, running, StyleRole::Working, "●", "running");

    let mut name = row(StyleRole::Accent, "fanout ");
    if app.detached || app.board.summary.paused {
        let state = if app.detached {
            " STOPPED "
        } else {
            " PAUSED "
        };
        name = name.and(StyleRole::Match, state).and(StyleRole::Text, " ");
    }

    let branch = row(StyleRole::Strong, text::visible(&app.board.summary.branch));
    let others = other_branches(app, usize::MAX);
    let mut place = row(StyleRole::Text, &app.name).join_dotted(&branch);
    if name.width() + place.width() + others.width() > area.width.into() {
        place = branch;
    }
    let place = name.join(&place);
    canvas.line(take_left(&mut area, place.width()), &place);
    let listed = canvas.line(area, &other_branches(app, area.width.into()));
    canvas.hit(listed, Hit::Action(Action::Branches));
}

/// Those that need a person, then those that are at work. Those whose names have no room are counted.
fn other_branches(app: &App, room: usize) -> Row {
    let mut branches: Vec<_> = app
        .other_branches()
        .filter(|branch| branch.needs > 0 || branch.running > 0 || branch.thinking)
        .collect();
    branches.sort_by_key(|branch| branch.needs == 0);
    let marked = |needs: bool, words: String| {
        if needs {
            row(StyleRole::Warning, format!("  ! {words}"))
        } else {
            row(StyleRole::Muted, format!("  ● {words}"))
        }
    };
    let naming = |count: usize| {
        let (named, others) = branches.split_at(count);
        let mut listed = Row::default();
        for branch in named {
            listed = listed.join(&marked(branch.needs > 0, text::visible(&branch.name)));
        }
        for needs in [true, false] {
            if let more @ 1.. = others.iter().filter(|it| (it.needs > 0) == needs).count() {
                listed = listed.join(&marked(needs, format!("+{more}")));
            }
        }
        listed
    };
    let mut ways = (1..=branches.len()).rev().map(naming);
    ways.find(|listed| listed.width() <= room)
        .unwrap_or_else(|| naming(0))
}

fn cached(tokens: Tokens) -> Option<u64> {
    tokens
        .cache_read
        .saturating_mul(100)
        .checked_div(tokens.prompt())
}

/// Words, and the part of a whole that they tell of.
struct Gauge {
    words: Row,
    part: u64,
    whole: u64,
}

impl Gauge {
    fn new(words: Row, part: u64, whole: u64) -> Self {
        Self { words, part, whole }
    }
}

/// A bar that warns as it fills.
fn filled(part: u64, whole: u64, cells: usize) -> Row {
    let role = match u128::from(part) * 100 / u128::from(whole.max(1)) {
        0..75 => StyleRole::Good,
        75..95 => StyleRole::Warning,
        _ => StyleRole::Bad,
    };
    bar(part, whole, cells, role)
}

/// The dollars, or else the tokens, for want of a price.
fn spent(usage: Usage) -> Row {
    if usage.unpriced && usage.cost + usage.list_cost == Money::ZERO {
        row(StyleRole::Strong, short_count(usage.tokens.total())).and(StyleRole::Muted, " tokens")
    } else {
        row(StyleRole::Strong, usage.cost_text())
    }
}

fn budget(level: Level, usage: Usage, limit: Limit) -> Gauge {
    let name = row(
        StyleRole::Muted,
        if level == Level::Day {
            "today "
        } else {
            "batch "
        },
    );
    let of = |used: String, most: String| {
        row(StyleRole::Strong, used).and(StyleRole::Muted, format!(" of {most}"))
    };

    let used = usage.tokens.total();
    let billed = usage.cost;
    // Where dollars are not known or not billed, tokens are what is held to a limit.
    let token_limit = if usage.unpriced || usage.subscription {
        level.token_limit(limit, usage)
    } else {
        None
    };

    let Some(most) = token_limit else {
        return Gauge::new(
            name.join(&of(usage.cost_text(), limit.usd.to_string())),
            usage.budgeted().0,
            limit.usd.0,
        );
    };

    let about = if usage.estimated { "~" } else { "" };
    let gap = if usage.incomplete {
        " (incomplete)"
    } else {
        ""
    };
    let tokens = of(
        format!("{about}{}", short_count(used)),
        format!("{} tokens{gap}", short_count(most)),
    );
    // Dollar budgets count calls with no price too, at the ceiling.
    let budgeted = usage.budgeted().0;
    let dollars_are_nearer =
        u128::from(budgeted) * u128::from(most) > u128::from(used) * u128::from(limit.usd.0);
    let (part, whole) = if dollars_are_nearer {
        (budgeted, limit.usd.0)
    } else {
        (used, most)
    };
    if billed == Money::ZERO {
        let price = usage
            .value()
            .map_or("no price".into(), |value| format!("{value} at list price"));
        return Gauge::new(
            name.join(&tokens)
                .and(StyleRole::Muted, format!(", {price}")),
            part,
            whole,
        );
    }

    let words = name
        .join(&of(billed.to_string(), limit.usd.to_string()))
        .and(StyleRole::Muted, " and ")
        .join(&tokens);
    Gauge::new(words, part, whole)
}

fn context(board: &Board) -> Option<Gauge> {
    let (used, window) = board.summary.context?;
    let share = format!("{}%", used.saturating_mul(100) / window.max(1));
    Some(Gauge::new(
        row(StyleRole::Muted, "context ").and(StyleRole::Text, share),
        used,
        window,
    ))
}

pub fn line(canvas: &mut Canvas, area: Rect, app: &App) {
    let area = inset(area, 1);
    let meter = &app.board.summary.meter;
    // Nothing is known until the engine has spoken.
    if *meter == Default::default() {
        return;
    }

    let cells = usize::from(area.width / 16).min(10) * usize::from(area.width >= 110);
    let tokens = row(StyleRole::Text, short_count(meter.today.tokens.total()))
        .and(StyleRole::Muted, " tokens");
    let share = cached(meter.today.tokens)
        .map(|share| row(StyleRole::Text, format!("{share}%")).and(StyleRole::Muted, " cached"));
    let gauged = |Gauge { words, part, whole }: Gauge| match cells {
        0 => words,
        _ => words
            .and(StyleRole::Text, " ")
            .join(&filled(part, whole, cells)),
    };

    let batch = meter
        .batch
        .map(|(usage, limit)| gauged(budget(Level::Batch, usage, limit)));
    let today = |whole: bool| {
        if whole || batch.is_none() {
            gauged(budget(Level::Day, meter.today, meter.day_limit))
        } else {
            row(StyleRole::Muted, "today ").join(&spent(meter.today))
        }
    };

    let [batch_part, share, context] =
        [batch.clone(), share, context(&app.board).map(gauged)].map(Option::unwrap_or_default);
    let with = |today: Row| {
        let today = if today.text().contains(" tokens") {
            today
        } else {
            today.join_dotted(&tokens)
        };
        batch_part
            .clone()
            .join_dotted(&today)
            .join_dotted(&share)
            .join_dotted(&context)
    };

    let fits = |text: &Row| text.width() <= area.width.into();
    let text = [today(true), today(false)].map(with).into_iter().find(fits);
    let text = text.unwrap_or_else(|| {
        with(if batch.is_some() {
            Row::default()
        } else {
            today(true)
        })
    });
    canvas.line(area, &text);
    canvas.hit(area, Hit::Action(Action::Meter));
}

pub fn breakdown(board: &Board, index: &PlanIndex) -> Vec<Row> {
    let meter = &board.summary.meter;
    let columns = |cells: [String; 5]| -> String {
        cells
            .iter()
            .zip([7, 11, 9, 8, 8])
            .map(|(cell, width)| format!("{cell:>width$}"))
            .collect()
    };

    let heading = |name| {
        let names = ["input", "from cache", "to cache", "output", "cached"].map(String::from);
        row(StyleRole::Accent, fit(name, 21))
            .and(StyleRole::Muted, columns(names) + "  cost")
            .fold()
    };
    let line = |name: &str, usage: Usage| {
        let Tokens {
            input,
            cache_read,
            cache_write,
            output,
        } = usage.tokens;
        let [input, read, written, output] =
            [input, cache_read, cache_write, output].map(short_count);
        let share = cached(usage.tokens).map_or("–".into(), |share| format!("{share}%"));
        let counts = fit(name, 21) + &columns([input, read, written, output, share]);
        row(StyleRole::Text, counts).and(StyleRole::Strong, format!("  {}", usage.cost_text()))
    };

    let gauged = |Gauge { words, part, whole }: Gauge| {
        filled(part, whole, 19)
            .and(StyleRole::Text, "  ")
            .join(&words)
    };
    let mut rows = vec![row(StyleRole::Accent, "Budgets")];
    rows.extend(
        meter
            .batch
            .map(|(usage, limit)| gauged(budget(Level::Batch, usage, limit))),
    );
    rows.push(gauged(budget(Level::Day, meter.today, meter.day_limit)));
    if let Some(context) = context(board) {
        let tokens = format!(
            ", {} of {} tokens",
            short_count(context.part),
            short_count(context.whole)
        );
        rows.push(gauged(context).and(StyleRole::Muted, tokens));
    }
    rows.extend([Row::default(), heading("Totals")]);
    rows.extend(meter.batch.map(|(usage, _)| line("this batch", usage)));
    rows.extend([
        line("this branch", meter.branch),
        line("today", meter.today),
        line("all time", meter.total),
        line("  the threads' part", meter.thread),
    ]);

    let dearest = index.dearest_first().take(TASKS_LISTED);
    let tasks: Vec<&TaskView> = dearest.filter_map(|key| board.task(key)).collect();
    if !tasks.is_empty() {
        rows.extend([Row::default(), heading("Tasks, dearest first")]);
        rows.extend(
            tasks
                .iter()
                .map(|task| line(&format!("{} ({})", task.id, task.profile), task.usage)),
        );
    }
    rows.extend([
        Row::default(),
        row(
            StyleRole::Muted,
            "`fanout stats` has all spend by day, role and profile.",
        ),
    ]);
    rows
}
