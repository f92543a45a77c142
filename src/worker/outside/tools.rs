//! The tools that fanout adds to an agent's own: `ask` and `give_up` for a worker, `tick` for an explorer, and the
//! coordinator's toolbox.

use std::sync::Arc;

use serde_json::Value;

use super::session::Session;
use crate::agent::{Assignment, Host, Shown, ToolResult, ToolSpec, Toolbox};
use crate::plan::outcome::Outcome;
use crate::plan::terms::Role;
use crate::text;

/// The most that is kept of a report, a question or a reason.
pub const REPORT_BYTES: usize = 64 * 1024;

pub fn of(assignment: &Assignment, host: &Host, session: &Session) -> Option<Toolbox> {
    let specs = match assignment.role {
        Role::Worker => vec![
            ToolSpec::simple("ask", "Ask the user, and wait", &["question"]),
            ToolSpec::simple("give_up", "Stop: blocked, partial or needs a split", &["reason"]),
        ],
        Role::Explorer if !assignment.items.is_empty() => {
            vec![ToolSpec::simple("tick", "Mark an item as covered", &["item"])]
        }
        _ => return assignment.toolbox.clone(),
    };
    let (host, session, items, turn) = (host.clone(), session.clone(), assignment.items.clone(), assignment.turn);
    let run = move |(tool, arguments): (String, Value)| -> ToolResult {
        let argument = |name: &str| match arguments[name].as_str().map(str::trim) {
            Some(words) if !words.is_empty() => Ok(text::clip(words, REPORT_BYTES)),
            _ => Err(format!("`{name}` is required, as a string.")),
        };
        let ending = match tool.as_str() {
            "ask" => Outcome::Asked(argument("question")?),
            "give_up" => Outcome::GaveUp(argument("reason")?),
            _ => {
                return tick(
                    &arguments["item"].as_u64().map_or_else(|| argument("item"), |n| Ok(n.to_string()))?,
                    &items,
                    &session,
                    &host,
                );
            }
        };
        session.update(|memory| memory.ending = Some((turn, ending)));
        Ok("Noted, and your work is kept. End your turn now; any answer comes as the next message.".into())
    };
    Some(Toolbox {
        specs,
        call: Arc::new(move |calls| Box::pin(std::future::ready(calls.into_iter().map(&run).collect()))),
    })
}

fn tick(name: &str, items: &[String], session: &Session, host: &Host) -> ToolResult {
    let by_number = || items.get(name.split('.').next()?.parse::<usize>().ok()?.checked_sub(1)?);
    let Some(item) = items.iter().find(|item| item.trim().eq_ignore_ascii_case(name)).or_else(by_number) else {
        return Err(format!("That is not an item. Give the text or number of one of: {}.", text::some_of(items, 20)));
    };
    session.update(|memory| memory.ticked.extend((!memory.ticked.contains(item)).then(|| item.clone())));
    let left = open_items(items, session).len();
    host.show(Shown::Items(items.len() - left, items.len()));
    Ok(format!("Ticked. {left} left."))
}

pub fn open_items<'a>(items: &'a [String], session: &Session) -> Vec<&'a String> {
    session.get(|memory| items.iter().filter(|item| !memory.ticked.contains(item)).collect())
}
