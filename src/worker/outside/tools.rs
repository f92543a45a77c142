//! The tools that fanout adds to an agent's own: `ask` and `give_up` for a worker, `tick` for an explorer, and the
//! coordinator's toolbox.

use std::sync::Arc;

use serde_json::Value;

use super::session::Session;
use crate::agent::{self, Assignment, Host, PaneEvent, ToolResult, ToolSpec, Toolbox};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::text;

/// The most that is kept of a report, a question or a reason.
pub const REPORT_BYTES: usize = 64 * 1024;

pub fn of(assignment: &Assignment, host: &Host, session: &Session) -> Option<Toolbox> {
    let specs = match assignment.role {
        Role::Worker => agent::ending_tools().into(),
        Role::Explorer if !assignment.items.is_empty() => {
            vec![ToolSpec::simple(
                "tick",
                "Mark an item as covered",
                &["item"],
            )]
        }
        _ => return assignment.toolbox.clone(),
    };
    let (host, session, items, turn) = (
        host.clone(),
        session.clone(),
        assignment.items.clone(),
        assignment.turn,
    );
    let run = move |(tool, arguments): (String, Value)| -> ToolResult {
        let argument = |name: &str| match arguments[name].as_str().map(str::trim) {
            Some(words) if !words.is_empty() => Ok(text::clip(words, REPORT_BYTES)),
            _ => Err(format!("`{name}` is required, as a string.")),
        };
        let ending = match tool.as_str() {
            "ask" => Outcome::Asked(argument("question")?),
            "give_up" => Outcome::GaveUp(argument("reason")?),
            _ => return tick(&arguments["item"], &items, &session, &host),
        };
        session.update(|memory| memory.ending = Some((turn, ending)));
        Ok("Noted, and your work is kept. End your turn now; any answer comes as the next message.".into())
    };
    Some(Toolbox {
        specs,
        call: Arc::new(move |calls| {
            Box::pin(std::future::ready(calls.into_iter().map(&run).collect()))
        }),
    })
}

fn tick(name: &Value, items: &[String], session: &Session, host: &Host) -> ToolResult {
    let Some(item) = agent::items::named(items, name) else {
        return Err(format!(
            "That is not an item. Give the text or number of one of: {}.",
            text::some_of(items, 20)
        ));
    };
    session.update(|memory| {
        memory
            .ticked
            .extend((!memory.ticked.contains(item)).then(|| item.clone()))
    });
    let left = open_items(items, session).len();
    host.show(PaneEvent::Items(items.len() - left, items.len()));
    Ok(format!("Ticked. {left} left."))
}

pub fn open_items<'a>(items: &'a [String], session: &Session) -> Vec<&'a String> {
    session.get(|memory| {
        items
            .iter()
            .filter(|item| !memory.ticked.contains(item))
            .collect()
    })
}
