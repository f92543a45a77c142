//! The state of all branches in a few words, for the terminal's title and its progress bar.

use crate::text;
use crate::tui::app::App;
use crate::tui::terminal::{Announcement, Progress};

pub fn of(app: &App) -> Announcement {
    let others = || app.other_branches();
    let needs = app.inbox.needs.len() + others().map(|it| it.needs).sum::<usize>();
    let running = app.index.count_running() + others().map(|it| it.running).sum::<usize>();
    let done = app.index.count_done();
    let percent = (done * 100).checked_div(app.index.keys.len()).unwrap_or(0);

    let (state, progress) = if app.detached {
        ("stopped".into(), Progress::None)
    } else if needs > 0 {
        let verb = if needs == 1 { "needs" } else { "need" };
        (format!("! {needs} {verb} you"), Progress::Held(percent))
    } else if app.board.summary.paused {
        ("paused".into(), Progress::Held(percent))
    } else if running > 0 {
        (format!("● {running} running"), Progress::Going(percent))
    } else if app.is_busy() {
        ("● thinking".into(), Progress::Unknown)
    } else if done > 0 {
        (format!("✓ {done} done"), Progress::None)
    } else {
        ("idle".into(), Progress::None)
    };
    Announcement {
        title: text::visible(&format!("{state} · {} · fanout", app.name)),
        progress,
    }
}
