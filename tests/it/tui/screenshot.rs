//! The README's picture: the demo's real screen, at the moment its first slice has landed.

use std::path::Path;

use crate::support::project::{FANOUT, Project};
use crate::support::svg;
use crate::support::terminal::{CTRL_C, CTRL_Y, Terminal, text_of};

#[test]
#[ignore = "rewrites docs/screenshot.svg; run `just screenshot`"]
fn screenshot() {
    let mut project = Project::no_repository();
    project.env.extend(
        [("COLORTERM", "truecolor"), ("COLORFGBG", "15;0")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    let mut terminal = Terminal::start(&project.command(FANOUT, &["demo"]), 148, 36);
    let save = |name: &str, screen| {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("docs")
            .join(name);
        std::fs::write(path, svg::of(&screen, "#d5d9e2", "#16181d")).unwrap();
    };
    save(
        "card.svg",
        terminal.wait_until("the clock", |screen, _| {
            text_of(screen).contains("Starts in 26s")
        }),
    );
    terminal.keys(CTRL_Y);
    let is_busy = |text: String| text.contains("✓ 1 landed") && text.contains("attempt 2");
    save(
        "screenshot.svg",
        terminal.wait_until("a slice and a fix round", |screen, _| {
            is_busy(text_of(screen))
        }),
    );
    terminal.wait_for("✓ 4 landed");
    terminal
        .keys(CTRL_C)
        .keys(CTRL_C)
        .keys(CTRL_C)
        .wait_for("git log");
    terminal.exit();
}
