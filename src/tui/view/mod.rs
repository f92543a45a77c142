//! Draws the app. Every state has a word or a sign of its own, so nothing is told by colour alone.

mod canvas;
pub mod card;
mod composer;
mod hints;
pub mod history;
mod inbox;
pub mod meter;
pub mod pages;
mod panes;
mod plan;
pub mod review;
mod thread;
pub mod title;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Position, Rect};

use super::app::{App, Drawn, Focus, Hit, PageKind, Part, View};
use super::text::row::{Row, row};
use super::theme::StyleRole;
use crate::plan::view::Status;
use canvas::{Canvas, height_of, take_bottom, take_left, take_right, take_top};

/// From these widths on, the composer stands under the thread alone, and a long plan gets a column.
const WIDE: u16 = 120;
const THREE_COLUMNS: u16 = 190;

/// Gives the caret's place, if text is being typed.
pub fn draw(app: &mut App, buffer: &mut Buffer) -> Option<Position> {
    let screen = buffer.area;
    let mut highlights = std::mem::take(&mut app.highlights);
    highlights.wanted = None;
    let mut canvas = Canvas {
        buffer,
        theme: app.settings.theme.clone(),
        highlights,
        hits: Vec::new(),
        caret: None,
    };
    app.drawn = Drawn {
        card: false,
        timers: false,
        ..std::mem::take(&mut app.drawn)
    };
    canvas.clear(screen);

    let mut body = screen;
    let roomy = usize::from(screen.height >= 10);
    let hints = take_bottom(&mut body, roomy);
    let status_rows = if app.card_only { 0 } else { roomy };
    let header = take_top(&mut body, status_rows);
    let meter = take_bottom(&mut body, status_rows);
    hints::error(&mut canvas, &mut body, app);
    let prompt = composer::prompt_height(app, body).map(|height| take_bottom(&mut body, height));
    match app.views.last() {
        Some(View::Review(_)) => review::draw(&mut canvas, body, app),
        Some(View::Page(page)) if matches!(page.kind, PageKind::Log | PageKind::History) => {
            pages::draw(&mut canvas, body, app)
        }
        Some(_) => {
            main_screen(&mut canvas, body, app);
            app.drawn.card = false;
            app.drawn.timers = false;
            overlay(&mut canvas, body, app);
        }
        None => main_screen(&mut canvas, body, app),
    }
    if let Some(area) = prompt {
        composer::prompt(&mut canvas, area, app);
    }
    meter::header(&mut canvas, header, app);
    meter::line(&mut canvas, meter, app);
    hints::draw(&mut canvas, hints, app);

    app.highlights = canvas.highlights;
    app.drawn.hits = canvas.hits;
    app.frame_drawn();
    canvas.caret
}

fn main_screen(canvas: &mut Canvas, mut body: Rect, app: &mut App) {
    let is_covered = !app.views.is_empty() || app.prompt.is_some();
    let focus = app.focus;
    let has = |part: Focus| !is_covered && focus == part;
    if app.card_only {
        let height = card::height(app, body).max(if app.zoomed { body.height.into() } else { 0 });
        return card::draw(canvas, take_top(&mut body, height), app, has(Focus::Card));
    }

    // Where only one part fits, it is the one with the focus.
    if app.zoomed || body.width < 60 || body.height < 12 {
        match (app.focus, app.selected) {
            (Focus::Thread, _) => return thread::draw(canvas, body, app, has(Focus::Thread)),
            (Focus::Card, _) => return card::draw(canvas, body, app, has(Focus::Card)),
            (Focus::Plan, _) => return plan::draw(canvas, body, app, has(Focus::Plan)),
            (Focus::Panes, Some(key)) => {
                return panes::zoomed(canvas, body, app, key, has(Focus::Panes));
            }
            _ => {}
        }
    }

    let width = usize::from(body.width);
    let wide = body.width >= WIDE;
    // A plan that is all on the card is not shown twice.
    let on_card =
        app.cards.shown.is_some() && app.index.count(&[Status::Proposed]) == app.index.keys.len();
    let wanted = matches!(app.focus, Focus::Plan | Focus::Panes);
    let has_work = !app.board.order.is_empty()
        && (wanted || !on_card)
        && body.width >= 60
        && body.height >= 12;
    let mut work = take_right(
        &mut body,
        if wide && has_work {
            width - (width * 2 / 5).min(76)
        } else {
            0
        },
    );
    let height = composer::height(app, body);
    let composer = take_bottom(&mut body, height);

    let (room, take): (_, fn(&mut Rect, usize) -> Rect) = if work.is_empty() {
        (&mut body, take_bottom)
    } else {
        (&mut work, take_top)
    };
    let height = card::height(app, *room);
    let all = usize::from(room.height);
    let height = match height {
        _ if wanted => height.min(all / 2),
        // A sliver that would be left goes to the card.
        1.. if height + 3 > all => all,
        _ => height,
    };
    card::draw(canvas, take(room, height), app, has(Focus::Card));
    // On a narrow screen, the work takes the thread's room while it has the focus.
    if !wide && has_work && (body.height >= 8 || wanted) {
        work = take_right(&mut body, if wanted { width } else { width * 11 / 20 });
    }

    if !body.is_empty() {
        thread::draw(canvas, body, app, has(Focus::Thread));
    }
    if !work.is_empty() {
        let side = if width >= THREE_COLUMNS.into() && plan::is_long(app, work) {
            (width / 4).min(64)
        } else {
            0
        };
        let plan = match side {
            0 => {
                let height = plan::height(app, work, has(Focus::Plan));
                take_top(&mut work, height)
            }
            _ => take_left(&mut work, side),
        };
        plan::draw(canvas, plan, app, has(Focus::Plan));
        panes::grid(canvas, work, app, has(Focus::Panes));
    }
    composer::draw(canvas, composer, app, has(Focus::Composer));
}

/// The inbox, or a page, in the middle of the faded main screen.
fn overlay(canvas: &mut Canvas, body: Rect, app: &mut App) {
    let width = body.width.min(104);
    let most = usize::from(body.height);
    let rows = match app.views.last() {
        Some(View::Page(page)) => &page.rows,
        _ => inbox::lay_out(app),
    };
    let height = (height_of(rows, width.saturating_sub(4), most) + 2).min(most) as u16;
    let area = body.centered(Constraint::Length(width), Constraint::Length(height));
    canvas.fade(body);
    canvas.clear(area);
    canvas.hit(area, Hit::Part(app.part()));
    if app.part() == Part::Inbox {
        inbox::draw(canvas, area, app)
    } else {
        pages::draw(canvas, area, app)
    }
}

fn sign_and_role(state: Status) -> (&'static str, StyleRole) {
    match state {
        Status::Proposed => ("◌", StyleRole::Muted),
        Status::Queued => ("○", StyleRole::Muted),
        Status::Working => ("●", StyleRole::Working),
        Status::Checking => ("◐", StyleRole::Working),
        Status::Reviewing => ("◉", StyleRole::Working),
        Status::Waiting => ("~", StyleRole::Warning),
        Status::NeedsYou => ("!", StyleRole::Warning),
        Status::Blocked => ("#", StyleRole::Muted),
        Status::Landed => ("✓", StyleRole::Good),
        Status::Answered => ("»", StyleRole::Good),
        Status::PendingOperator => ("◆", StyleRole::Warning),
        Status::Failed => ("✗", StyleRole::Bad),
        Status::Cancelled => ("–", StyleRole::Muted),
    }
}

pub fn state_name(state: Status) -> String {
    state.name().replace('_', " ")
}

/// "42s", "3m07s", "2h05m", "3d".
pub fn elapsed(millis: u64) -> String {
    match millis / 1000 {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3_600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3_600..172_800 => format!("{}h{:02}m", seconds / 3_600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// With a capital, unless it starts with a path or a name.
pub fn sentence(text: &str) -> String {
    let is_word = text
        .split_once(' ')
        .is_some_and(|(word, _)| word.bytes().all(|byte| byte.is_ascii_lowercase()));
    match text.split_at_checked(1) {
        Some((first, rest)) if is_word && !text.starts_with("fanout") => {
            first.to_ascii_uppercase() + rest
        }
        _ => text.into(),
    }
}

/// A bar that is `part` of `whole` full.
fn bar(part: u64, whole: u64, cells: usize, role: StyleRole) -> Row {
    let full = (u128::from(part.min(whole)) * cells as u128).div_ceil(whole.max(1).into()) as usize;
    row(role, "━".repeat(full)).and(StyleRole::Border, "╌".repeat(cells - full))
}

/// A value after its name, which has a column of its own.
fn field(name: &str, value: Row) -> Row {
    value.with_lead(row(StyleRole::Muted, format!("{name:<7}")))
}
