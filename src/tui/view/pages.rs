//! Pages that are only read: the keys, a packet, a log.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use crate::plan::packet::Packet;
use crate::text;
use crate::tui::app::{App, Hit, Part, View, slash};
use crate::tui::keys::{EDITING, Keymap, Scope, TABLE};
use crate::tui::text::markdown;
use crate::tui::text::row::{Row, fit, row};
use crate::tui::theme::StyleRole;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let Some(View::Page(page)) = app.views.last_mut() else {
        return;
    };
    let inner = canvas.frame(
        area,
        &row(StyleRole::Strong, &page.title),
        &Row::default(),
        app.prompt.is_none(),
    );
    canvas.hit(area, Hit::Part(Part::Page));
    if !canvas.text(inner, &mut page.pager, &page.rows, true) {
        canvas.footer(
            area,
            &Row::default(),
            &row(StyleRole::Muted, "↓ more below"),
        );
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
        if !rows.is_empty() {
            rows.push(Row::default());
        }
        rows.push(row(StyleRole::Strong, title));
        for (mut keys, help, name) in lines {
            if keys.len() >= KEYS {
                rows.push(row(
                    StyleRole::Accent,
                    format!("  {}", std::mem::take(&mut keys)),
                ));
            }
            let help = row(StyleRole::Text, help.replace('`', ""))
                .and(StyleRole::Muted, format!("  {name}").trim_end());
            rows.push(help.with_lead(row(StyleRole::Accent, format!("  {}", fit(&keys, KEYS)))));
        }
    }
    rows.extend([
        Row::default(),
        row(
            StyleRole::Muted,
            "An action's name rebinds it, under [keys] in your config.",
        ),
    ]);
    rows
}

/// `checks` are all of the task's, the config's included.
pub fn packet(packet: &Packet, checks: &[String]) -> Vec<Row> {
    let mut rows = vec![row(StyleRole::Accent, "Goal")];
    rows.extend(markdown::render(&packet.goal));
    let lists: [(&str, &[String], StyleRole); 14] = [
        ("Done when", &packet.done, StyleRole::Text),
        ("Must cover", &packet.items, StyleRole::Text),
        ("May write", &packet.write, StyleRole::Code),
        ("Keeps true", &packet.updates, StyleRole::Code),
        ("Reads first", &packet.read, StyleRole::Code),
        ("Runs", packet.run.as_slice(), StyleRole::Code),
        ("Checks", checks, StyleRole::Code),
        (
            "Checks that only you can run",
            &packet.operator,
            StyleRole::Code,
        ),
        (
            "Commands for looking around",
            &packet.explore,
            StyleRole::Code,
        ),
        ("Rules", &packet.rules, StyleRole::Text),
        ("Notes", &packet.notes, StyleRole::Text),
        ("Debt", &packet.debt, StyleRole::Text),
        ("Closes", &packet.closes, StyleRole::Text),
        ("After", &packet.after, StyleRole::Text),
    ];
    for (title, items, role) in lists.into_iter().filter(|(_, items, _)| !items.is_empty()) {
        let shown = |item: &String| {
            if role == StyleRole::Code {
                text::visible(item)
            } else {
                item.clone()
            }
        };
        rows.extend([Row::default(), row(StyleRole::Accent, title)]);
        rows.extend(
            items
                .iter()
                .map(|item| row(role, shown(item)).with_lead(row(StyleRole::Muted, "• "))),
        );
    }
    rows
}
