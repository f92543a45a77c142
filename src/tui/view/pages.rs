//! Pages that are only read: the keys, a packet, a log.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use crate::plan::packet::Packet;
use crate::text;
use crate::tui::app::{App, Hit, Part, View, slash};
use crate::tui::keys::{EDITING, Keymap, Scope, TABLE};
use crate::tui::text::markdown;
use crate::tui::text::row::{Row, fit, row};
use crate::tui::theme::Ink;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let Some(View::Page(page)) = app.views.last_mut() else {
        return;
    };
    let inner = canvas.frame(
        area,
        &row(Ink::Strong, &page.title),
        &Row::default(),
        app.prompt.is_none(),
    );
    canvas.hit(area, Hit::Part(Part::Page));
    if !canvas.text(inner, &mut page.pager, &page.rows, true) {
        canvas.footer(area, &Row::default(), &row(Ink::Muted, "↓ more below"));
    }
}

/// A title, and for each line the keys, what they do, and the action's name.
pub type Section = (&'static str, Vec<(String, &'static str, &'static str)>);

pub fn key_sections(keys: &Keymap) -> Vec<Section> {
    let mut sections = Vec::new();
    for scope in Scope::ALL {
        let bound = |action| {
            keys.keys(action, &[])
                .map(|key| key.to_string())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let entries = TABLE.iter().filter(|entry| entry.scope == scope);
        let mut lines: Vec<_> = entries
            .map(|entry| (bound(entry.action), entry.help, entry.name))
            .collect();
        if scope == Scope::Composer {
            lines.extend(EDITING.map(|(keys, help)| (keys.into(), help, "")));
        }
        sections.push((scope.title(), lines));
    }
    let commands = slash::COMMANDS
        .map(|(name, arguments, help)| (format!("{name} {arguments}").trim_end().into(), help, ""));
    sections.push(("Commands, typed in the composer", commands.into()));
    sections
}

pub fn help(keymap: &Keymap) -> Vec<Row> {
    const KEYS: usize = 18;
    let mut rows = Vec::new();
    for (title, lines) in key_sections(keymap) {
        rows.extend((!rows.is_empty()).then(Row::default));
        rows.push(row(Ink::Strong, title));
        for (mut keys, help, name) in lines {
            if keys.len() >= KEYS {
                rows.push(row(Ink::Accent, format!("  {}", std::mem::take(&mut keys))));
            }
            let help = row(Ink::Text, help.replace('`', ""))
                .and(Ink::Muted, format!("  {name}").trim_end());
            rows.push(help.led(row(Ink::Accent, format!("  {}", fit(&keys, KEYS)))));
        }
    }
    rows.extend([
        Row::default(),
        row(
            Ink::Muted,
            "An action's name rebinds it, under [keys] in your config.",
        ),
    ]);
    rows
}

/// `checks` are all of the task's, the config's included.
pub fn packet(packet: &Packet, checks: &[String]) -> Vec<Row> {
    let mut rows = vec![row(Ink::Accent, "Goal")];
    rows.extend(markdown::render(&packet.goal));
    let lists: [(&str, &[String], Ink); 14] = [
        ("Done when", &packet.done, Ink::Text),
        ("Must cover", &packet.items, Ink::Text),
        ("May write", &packet.write, Ink::Code),
        ("Keeps true", &packet.updates, Ink::Code),
        ("Reads first", &packet.read, Ink::Code),
        ("Runs", packet.run.as_slice(), Ink::Code),
        ("Checks", checks, Ink::Code),
        ("Checks that only you can run", &packet.operator, Ink::Code),
        ("Commands for looking around", &packet.explore, Ink::Code),
        ("Rules", &packet.rules, Ink::Text),
        ("Notes", &packet.notes, Ink::Text),
        ("Debt", &packet.debt, Ink::Text),
        ("Closes", &packet.closes, Ink::Text),
        ("After", &packet.after, Ink::Text),
    ];
    for (title, items, ink) in lists.into_iter().filter(|(_, items, _)| !items.is_empty()) {
        let shown = |item: &String| {
            if ink == Ink::Code {
                text::visible(item)
            } else {
                item.clone()
            }
        };
        rows.extend([Row::default(), row(Ink::Accent, title)]);
        rows.extend(
            items
                .iter()
                .map(|item| row(ink, shown(item)).led(row(Ink::Muted, "• "))),
        );
    }
    rows
}
