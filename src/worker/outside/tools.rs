//! The tools that fanout adds to an agent's own: `ask`, `give_up` and `request_scope` for a worker, `tick` for an
//! explorer, and the assignment's sources.
//! What they are told goes into the session, so a restart loses none of it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::session::Session;
use crate::agent::arguments::{Ask, GiveUp, Tick, required_words};
use crate::agent::{
    self, Assignment, BuiltIn, Host, PaneEvent, ToolCall, ToolResult, ToolSource, ToolSources,
    ToolSpec,
};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::text;

/// The most that is kept of a report, a question or a reason.
pub const REPORT_BYTES: usize = 64 * 1024;

pub fn of(assignment: &Assignment, host: &Host, session: &Session) -> ToolSources {
    let mut sources = ToolSources::new();
    if assignment.role == Role::Worker {
        sources.push(Arc::new(Endings {
            session: session.clone(),
            assignment: assignment.clone(),
        }));
    }
    if assignment.role == Role::Explorer && !assignment.items.is_empty() {
        sources.push(Arc::new(Ticks {
            items: assignment.items.clone(),
            session: session.clone(),
            host: host.clone(),
        }));
    }
    sources.extend(assignment.tools.iter().cloned());
    sources
}

/// The tools with which a worker ends its turn short of a report.
struct Endings {
    session: Session,
    assignment: Assignment,
}

impl ToolSource for Endings {
    fn specs(&self) -> Vec<ToolSpec> {
        [BuiltIn::Ask, BuiltIn::GiveUp, BuiltIn::RequestScope]
            .map(BuiltIn::spec)
            .into()
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        Box::pin(async move { calls.iter().map(|call| self.end(call)).collect() })
    }
}

impl Endings {
    fn end(&self, call: &ToolCall) -> ToolResult {
        let kept = |words: String| text::clip(words.trim(), REPORT_BYTES);
        let ending = if call.name == "ask" {
            let Ask { question } = call.arguments();
            Outcome::Asked(kept(required_words(question, "question")?))
        } else if call.name == "request_scope" {
            match agent::request_scope(&self.assignment, call.arguments())? {
                Some(ending) => ending,
                None => return Ok(agent::IN_SCOPE_ALREADY.into()),
            }
        } else {
            let GiveUp { reason } = call.arguments();
            Outcome::GaveUp(kept(required_words(reason, "reason")?))
        };
        self.session
            .update(|memory| memory.ending = Some((self.assignment.turn, ending)));
        Ok("Noted, and your work is kept. End your turn now; any answer comes as the next message.".into())
    }
}

struct Ticks {
    items: Vec<String>,
    session: Session,
    host: Host,
}

impl ToolSource for Ticks {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec::simple(
            "tick",
            "Mark an item as covered",
            &["item"],
        )]
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        Box::pin(async move { calls.iter().map(|call| self.tick(call)).collect() })
    }
}

impl Ticks {
    fn tick(&self, call: &ToolCall) -> ToolResult {
        let tick: Tick = call.arguments();
        let Some(item) = agent::items::named(&self.items, &tick.item) else {
            return Err(format!(
                "That is not an item. Give the text or number of one of: {}.",
                text::some_of(&self.items, 20)
            ));
        };
        self.session.update(|memory| {
            if !memory.ticked.contains(item) {
                memory.ticked.push(item.clone());
            }
        });

        let total = self.items.len();
        let left = open_items(&self.items, &self.session).len();
        self.host.show(PaneEvent::Items(total - left, total));
        Ok(format!("Ticked. {left} left."))
    }
}

pub fn open_items<'a>(items: &'a [String], session: &Session) -> Vec<&'a String> {
    session.get(|memory| {
        items
            .iter()
            .filter(|item| !memory.ticked.contains(item))
            .collect()
    })
}
