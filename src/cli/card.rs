//! A card as text: all that a person approves. No scope or command is left out or cut short.

use std::fmt::Write;

use crate::plan::budget::Level;
use crate::plan::card::{Card, CardTask};
use crate::plan::money::{Usage, short_count};
use crate::plan::packet::Kind;
use crate::text;

pub fn text(card: &Card) -> String {
    let count = text::count(card.tasks.len(), "task");
    let branch = text::visible(&card.branch);
    let mut lines = format!("{count} for {branch}, from {}", card.base.short());
    if let Some(goal) = &card.goal
        && !goal.is_empty()
    {
        let _ = write!(lines, ": {goal}");
    }
    lines.push('\n');
    let common = card.common_checks();
    for command in &common {
        let _ = writeln!(lines, "Each must pass: {command}");
    }
    for task in &card.tasks {
        let _ = write!(lines, "\n{}  {}\n", task.view.id, task.view.title);
        for (label, values) in fields(task, &common) {
            for (index, value) in values.iter().enumerate() {
                let _ = writeln!(lines, "  {:9}{value}", if index == 0 { label } else { "" });
            }
        }
    }
    lines.push('\n');
    if !card.done.is_empty() {
        let _ = writeln!(lines, "{}", done_before(card));
    }
    if let Some(review) = &card.review {
        let _ = writeln!(lines, "Division review: {review}");
    }
    if !card.untrusted.is_empty() {
        lines += "Approving trusts these commands from the repository's fanout.toml:\n";
        for command in card.untrusted.iter() {
            lines += &format!("  {command}\n");
        }
    }

    lines += &format!("Sandbox: {}.\n", card.sandbox);
    for warning in card.all_warnings() {
        lines += &format!("warning: {warning}\n");
    }
    let estimate = if card.estimate == Usage::default() {
        "no model calls".into()
    } else {
        card.estimate.to_string()
    };

    let tokens = Level::Batch.token_limit(card.budget, card.estimate);
    let tokens = tokens
        .map(|tokens| format!(" and {} tokens", short_count(tokens)))
        .unwrap_or_default();
    lines
        + &format!(
            "Estimate: {estimate}. Budget: {}{tokens}.\n",
            card.budget.usd
        )
}

fn done_before(card: &Card) -> String {
    format!(
        "Already landed or answered, so not run again (--again repeats them): {}.",
        text::some_of(&card.done, 10)
    )
}

/// `common` are the checks that the card has shown already.
fn fields(task: &CardTask, common: &[String]) -> Vec<(&'static str, Vec<String>)> {
    let view = &task.view;
    let joined = |values: &[String]| {
        if values.is_empty() {
            Vec::new()
        } else {
            vec![values.join(", ")]
        }
    };

    let write = match view.kind {
        Kind::Explore => vec!["nothing: it explores".into()],
        Kind::Edit if view.write.is_empty() => {
            vec!["UNKNOWN, no scope yet: the coordinator will propose one".into()]
        }
        Kind::Edit => joined(&view.write),
    };

    let unchecked = || vec!["UNCHECKED: it will need a person before it lands".into()];
    let behind = task.behind.iter().filter(|id| !view.after.contains(id));
    vec![
        ("goal", Vec::from_iter(task.goal())),
        ("write", write),
        (
            "updates",
            joined(
                &task
                    .packet
                    .updates
                    .iter()
                    .map(|path| text::visible(path))
                    .collect::<Vec<_>>(),
            ),
        ),
        ("after", joined(&view.after)),
        (
            "host",
            Vec::from_iter(task.packet.host.as_deref().map(text::visible)),
        ),
        ("replaces", Vec::from_iter(task.replaces.clone())),
        (
            "order",
            behind
                .map(|id| format!("behind {id}, whose scope overlaps"))
                .collect(),
        ),
        match &task.packet.run {
            Some(run) => ("run", text::visible_lines(run)),
            None if task.estimate == Usage::default() => ("profile", vec![view.profile.clone()]),
            None => (
                "profile",
                vec![format!("{}, about {}", view.profile, task.estimate)],
            ),
        },
        (
            "check",
            if task.unchecked {
                unchecked()
            } else {
                let own = view.checks.iter().filter(|check| !common.contains(check));
                own.cloned().collect()
            },
        ),
        ("operator", view.operator.clone()),
        (
            "note",
            if task.packet.irreversible {
                vec!["irreversible".into()]
            } else {
                Vec::new()
            },
        ),
    ]
}
