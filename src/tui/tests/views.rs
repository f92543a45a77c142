//! What each view looks like, and the manual of keys.

use std::num::NonZeroU16;
use std::path::Path;

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier};

use super::{Rig, scenes, svg};
use crate::plan::money::{Tokens, Usage};
use crate::tui::keys::Keymap;
use crate::tui::theme::{StyleRole, Theme};
use crate::tui::view::pages::key_sections;

fn each_scene(sizes: &[(u16, u16)], mut look: impl FnMut(String, &mut Rig)) {
    for (name, start, steps) in scenes::ALL {
        for (width, height) in sizes {
            look(
                format!("{name}_{width}x{height}"),
                steps(start().resize(*width, *height)).draw(),
            );
        }
    }
}

fn theme(name: &str) -> Theme {
    Theme::load(name, Path::new("/nonexistent")).unwrap()
}

fn highlight(rig: &mut Rig) {
    while let Some(block) = rig.draw().app.highlights.wanted.take() {
        rig.app.highlights.learn(block.highlight());
    }
}

#[test]
fn every_view_looks_as_it_did_at_two_sizes() {
    each_scene(&[(80, 24), (250, 60)], |name, rig| {
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, rig.text());
        });
    });
}

#[test]
fn every_view_outlasts_any_size() {
    let sizes = [
        (0, 0),
        (1, 1),
        (2, 40),
        (7, 3),
        (9, 4),
        (20, 5),
        (31, 9),
        (59, 11),
        (60, 16),
        (120, 10),
        (190, 17),
    ];
    each_scene(&[(80, 24)], |name, rig| {
        let before = rig.text();
        sizes.iter().fold(&mut *rig, |rig, (width, height)| {
            rig.resize(*width, *height)
        });
        let lines = |text: &str| text.lines().count();
        assert_eq!(lines(&rig.resize(80, 24).text()), lines(&before), "{name}");
        assert_eq!(rig.text().lines().last(), before.lines().last(), "{name}");
    });
}

#[test]
fn code_is_drawn_plain_at_once_and_highlighted_once_its_colours_are_known() {
    let mut rig = Rig::new();
    rig.app.settings.theme = theme("dark");
    rig.says(
        crate::store::thread::Voice::Coordinator,
        "```json\n\"word\"\n```",
    );
    let colour = |rig: &Rig| {
        rig.buffer
            .content
            .iter()
            .find(|cell| cell.symbol() == "\"")
            .map(|cell| cell.fg)
    };
    assert_eq!(colour(&rig), theme("dark").style(StyleRole::Text).fg);
    highlight(&mut rig);
    assert_eq!(colour(&rig), theme("dark").style(StyleRole::String).fg);
}

#[test]
fn the_meter_and_the_card_show_the_token_budget_that_holds_calls_which_dollars_cannot() {
    let tokens = Tokens {
        input: 12_000,
        ..Tokens::default()
    };
    let unpriced = Usage::new(tokens, None);
    let priced = Usage::new(tokens, Some(scenes::usd(0.5)));
    let mut rig = Rig::new();
    for (usage, line) in [
        (
            priced,
            " today $0.50 of $100.00 · 12.0k tokens · 0% cached\n",
        ),
        (
            unpriced,
            " today 12.0k of 100.0M tokens, no price · 0% cached\n",
        ),
        (
            priced.under_subscription(),
            " today 12.0k of 100.0M tokens, $0.50 at list price · 0% cached\n",
        ),
        (
            Usage {
                estimated: true,
                incomplete: true,
                ..unpriced
            },
            " ~12.0k of 100.0M tokens (incomplete), no price",
        ),
        (
            priced + unpriced,
            " today $0.50 of $100.00 and 24.0k of 100.0M tokens · 0% cached\n",
        ),
    ] {
        rig.summary(|summary| summary.meter.today = usage)
            .shows(line);
    }
    let mut card = scenes::card();
    rig.summary(|summary| {
        summary.meter.today = unpriced;
        summary.meter.batch = Some((unpriced, card.budget));
    });
    rig.shows(" batch 12.0k of 25.0M tokens, no price · today 12.0k tokens · 0% cached\n");
    for task in card.tasks.iter_mut() {
        task.estimate = unpriced;
    }
    rig.offer(card)
        .shows("Estimate 36.0k tokens (price unknown) of a budget of $25.00 and 25.0M tokens");
}

#[test]
fn the_terminals_own_colours_are_legible_on_any_background() {
    each_scene(&[(80, 24)], |name, rig| {
        let is_risky = |colour| {
            matches!(
                colour,
                Color::White | Color::Gray | Color::Black | Color::Yellow | Color::Rgb(..)
            )
        };
        assert!(
            rig.buffer
                .content
                .iter()
                .all(|cell| !is_risky(cell.fg) && cell.bg == Color::Reset),
            "{name}"
        );
    });
    let mut rig = scenes::working();
    assert!(
        rig.press("tab")
            .buffer
            .content
            .iter()
            .any(|cell| cell.modifier.contains(Modifier::REVERSED))
    );
}

#[test]
fn the_manual_lists_every_key() {
    let mut manual = "# Keys\n\n<!-- Generated from src/tui/keys/table.rs by `just snapshots`. -->\n\n\
        `?` outside the composer, or F1, shows this list with your own bindings. While you type, a printable key is always\n\
        text. Where a key is in two tables that apply, the earlier one after the first wins.\n\n\
        To rebind an action, name it under `[keys]` in your config file. Your keys replace its own, and take effect when you\n\
        save. `start` and `decline` refuse a key that could be typed by accident.\n\n\
        ```toml\n[keys]\ninbox = \"ctrl+b\"\nsteer = [\"s\", \"alt+s\"]\ndiscard = []\n```\n"
        .to_owned();
    for (title, lines) in key_sections(&Keymap::default()) {
        manual += &format!("\n## {title}\n\n| keys | does | name |\n|---|---|---|\n");
        for (keys, help, name) in lines {
            let name = if name.is_empty() {
                String::new()
            } else {
                format!("`{name}` ")
            };
            manual += &format!("| `{}` | {help} | {name}|\n", keys.replace(", ", "`, `"));
        }
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/keys.md");
    if std::env::var_os("INSTA_UPDATE").is_some_and(|update| update == "always") {
        std::fs::write(&path, &manual).unwrap();
    }
    assert_eq!(
        std::fs::read_to_string(path).unwrap(),
        manual,
        "run `just snapshots`"
    );
}

#[test]
#[ignore = "writes pictures; run `just gallery`"]
fn gallery() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/gallery");
    std::fs::create_dir_all(&folder).unwrap();
    each_scene(&[(80, 24), (250, 60)], |name, rig| {
        for (look, text, background) in [
            ("dark", "#ccc", "#16181d"),
            ("light", "#111", "#fff"),
            ("16-colour", "#111", "#fff"),
        ] {
            rig.app.settings.theme = theme(look);
            highlight(rig);
            let area = rig.buffer.area;
            let mut bytes = Vec::new();
            CrosstermBackend::new(&mut bytes)
                .draw(Buffer::empty(area).diff(&rig.buffer).into_iter())
                .unwrap();
            let [rows, columns] =
                [area.height, area.width].map(|side| NonZeroU16::new(side).unwrap());
            let mut terminal = vt100::Parser::new(rows, columns, 0);
            terminal.process(&bytes);
            std::fs::write(
                folder.join(format!("{name}_{look}.svg")),
                svg::of(terminal.screen(), text, background),
            )
            .unwrap();
        }
    });
}
