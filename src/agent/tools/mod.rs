//! The tools of one turn of the loop: the role's built-in ones, then those of each of the assignment's sources.
//!
//! Every call gets a result of bounded size, and every refusal says what to do instead.

pub mod arguments;
mod background;
mod built_in;
mod files;
mod mcp;
mod nearest;
mod remote;
mod scope;
mod search;
mod shell;
mod source;
mod tick;
mod worktree;

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use serde_json::Value;

pub use background::Background;
pub use built_in::BuiltIn;
pub use files::{Numbering, file_contents, lines_of, read_lines, split_range};
pub use mcp::McpServers;
pub use remote::{RemoteTools, ToolOrder, ToolReport, ToolsOffer, serve_tools};
pub use scope::{IN_SCOPE_ALREADY, request_scope};
pub use shell::ShellCall;
pub use source::{ToolCall, ToolResult, ToolSource, ToolSources};
pub use worktree::Worktree;

use self::arguments::{Ask, GiveUp, required};
use super::transcript::{Answer, Record, SAVED, Transcript};
use super::{Assignment, Host, PaneEvent};
use crate::error::{Context, Result};
use crate::model::{Call, Reply, Stop, ToolSpec};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::text;

/// How a pointer to lines that are still in the context begins.
pub const UNCHANGED: &str = "Unchanged since you read it above:";
/// The most text that one result holds, in a window with room for it.
const RESULT_BYTES: usize = 24 * 1024;
const READ_ENOUGH: &str = "You have used this turn's allowance for reading. Answer from what you have, or hand the \
                           rest to quick_task with an items list.";
const ASKED: &str = "Asked. The answer follows.";
const MAX_CALLS_A_REPLY: usize = 64;
/// The first of these arguments that a call has is shown with its tool's name.
const SUBJECTS: [&str; 8] = [
    "pattern", "path", "command", "item", "goal", "question", "reason", "task",
];

pub struct Tools<'a> {
    assignment: &'a Assignment,
    host: &'a Host,
    worktree: Worktree<'a>,
    /// The model's, in tokens.
    window: u64,
    /// The most bytes in one result.
    room: usize,
    /// The bytes that the coordinator may look up in one turn. At four a token, they are a quarter of the window.
    allowance: usize,
    pub specs: Cow<'a, [ToolSpec]>,
    /// By the tool's name.
    handlers: HashMap<String, Handler>,
}

#[derive(Clone, Copy, PartialEq)]
enum Handler {
    BuiltIn(BuiltIn),
    /// Its place among the assignment's sources.
    Source(usize),
}

/// What the calls of one reply have led to so far.
#[derive(Default)]
struct Step {
    outcome: Option<Outcome>,
    /// The results that are yet to be recorded, for each source that has been called.
    from_sources: HashMap<usize, VecDeque<ToolResult>>,
}

impl Step {
    /// Whether the call that is due ran together with an earlier one.
    fn has_run(&self, handler: Handler) -> bool {
        let Handler::Source(place) = handler else {
            return false;
        };
        let results = self.from_sources.get(&place);
        results.is_some_and(|results| !results.is_empty())
    }
}

impl<'a> Tools<'a> {
    pub fn new(assignment: &'a Assignment, host: &'a Host, window: u64) -> Result<Self> {
        let room = usize::try_from(window / 4 * 3).unwrap_or(usize::MAX);
        let mut tools = Self {
            assignment,
            host,
            worktree: Worktree::of(&assignment.launcher, &assignment.archive)?,
            window,
            room: room.clamp(1024, RESULT_BYTES),
            allowance: usize::try_from(window).unwrap_or(usize::MAX),
            specs: BuiltIn::specs(assignment.role),
            handlers: HashMap::new(),
        };

        if let Some(remote) = &assignment.remote_tools {
            tools.specs = Cow::Borrowed(&remote.specs);
            return Ok(tools);
        }
        for (tool, spec) in BuiltIn::of(assignment.role).iter().zip(tools.specs.iter()) {
            tools
                .handlers
                .insert(spec.name.clone(), Handler::BuiltIn(*tool));
        }
        for (place, source) in assignment.tools.iter().enumerate() {
            for spec in source.specs() {
                tools.add(spec, Handler::Source(place));
            }
        }
        Ok(tools)
    }

    /// The first tool of a name keeps it, as providers refuse two.
    fn add(&mut self, spec: ToolSpec, handler: Handler) {
        if !self.handlers.contains_key(&spec.name) {
            self.handlers.insert(spec.name.clone(), handler);
            self.specs.to_mut().push(spec);
        }
    }

    /// Records a result for each of the reply's calls, in order. Gives the outcome if one of them ends the turn.
    pub async fn answer(
        &self,
        reply: &Reply,
        transcript: &mut Transcript,
    ) -> Result<Option<Outcome>> {
        if let Some(remote) = &self.assignment.remote_tools {
            return remote.answer(self, reply, transcript).await;
        }
        let mut step = Step::default();
        for (index, call) in reply.calls.iter().enumerate() {
            let mut answer = Answer {
                call: call.id.clone(),
                label: label(call),
                ..Answer::default()
            };
            self.host.show(PaneEvent::Tool(&answer.label));

            let admitted = self
                .may_run(reply, index, &step)
                .and_then(|()| self.resolve(call));
            let result = match admitted {
                Ok((handler, call))
                    if is_look_up(&call.name)
                        && !step.has_run(handler)
                        && self.has_read_enough(transcript) =>
                {
                    Err(READ_ENOUGH.into())
                }
                Ok((Handler::BuiltIn(tool), call)) => {
                    self.run(tool, &call, transcript, &mut answer, &mut step)
                        .await
                }
                Ok((Handler::Source(place), _)) => self.next_result(place, reply, &mut step).await,
                Err(why) => Err(why),
            };
            self.record(answer, result, transcript)?;
        }
        Ok(step.outcome)
    }

    fn may_run(&self, reply: &Reply, index: usize, step: &Step) -> Result<(), String> {
        let ended = reply.stop == Stop::Refused
            || step.outcome.is_some()
            || self.host.cancel.is_cancelled();
        if reply.stop == Stop::Cut {
            Err("Not run: your reply was cut off at the output limit. Send less at a time.".into())
        } else if index >= MAX_CALLS_A_REPLY {
            Err(format!(
                "Not run: at most {MAX_CALLS_A_REPLY} calls fit in a reply."
            ))
        } else if ended {
            Err("Not run: the turn had ended.".into())
        } else {
            Ok(())
        }
    }

    fn resolve(&self, call: &Call) -> Result<(Handler, ToolCall), String> {
        let Some(handler) = self.handlers.get(&call.name) else {
            let names = text::some_of(self.specs.iter().map(|spec| &spec.name), usize::MAX);
            return Err(format!(
                "There is no tool {:?}. You have: {names}.",
                text::clip(&call.name, 60)
            ));
        };
        let arguments = call.parse().map_err(|why| {
            format!("The arguments are not a valid JSON object ({why}). Call it again.")
        })?;
        let call = ToolCall {
            name: call.name.clone(),
            arguments: arguments.into(),
        };
        Ok((*handler, call))
    }

    async fn run(
        &self,
        tool: BuiltIn,
        call: &ToolCall,
        transcript: &Transcript,
        answer: &mut Answer,
        step: &mut Step,
    ) -> ToolResult {
        match tool {
            BuiltIn::Read => self.read(call.arguments(), transcript, answer),
            BuiltIn::Search => self.search(call.arguments(), transcript).await,
            BuiltIn::Write => self.write(call.arguments()).await,
            BuiltIn::Edit => self.edit(call.arguments()).await,
            BuiltIn::Shell => self.shell(call.arguments(), transcript).await,
            BuiltIn::Background => self.look_at_background(call.arguments()).await,
            BuiltIn::Tick => self.tick(call.arguments(), transcript, answer),
            BuiltIn::Ask => {
                let Ask { question } = call.arguments();
                step.outcome = Some(Outcome::Asked(required(question, "question")?));
                Ok(ASKED.into())
            }
            BuiltIn::RequestScope => {
                step.outcome = request_scope(self.assignment, call.arguments())?;
                Ok(match step.outcome {
                    Some(_) => ASKED.into(),
                    None => IN_SCOPE_ALREADY.into(),
                })
            }
            BuiltIn::GiveUp => {
                let GiveUp { reason } = call.arguments();
                step.outcome = Some(Outcome::GaveUp(required(reason, "reason")?));
                Ok("Noted. Your work is kept.".into())
            }
        }
    }

    /// A source gets all of its calls when the first of them is due.
    async fn next_result(&self, source: usize, reply: &Reply, step: &mut Step) -> ToolResult {
        let results = step.from_sources.entry(source).or_default();
        if results.is_empty() {
            let mut calls = Vec::new();
            for call in reply.calls.iter().take(MAX_CALLS_A_REPLY) {
                if let Ok((handler, call)) = self.resolve(call)
                    && handler == Handler::Source(source)
                {
                    calls.push(call);
                }
            }
            let count = calls.len();
            results.extend(self.assignment.tools[source].call(calls).await);
            results.resize(count, Err("Interrupted.".into()));
        }
        results.pop_front().expect("this call is one of them")
    }

    fn record(
        &self,
        mut answer: Answer,
        result: ToolResult,
        transcript: &mut Transcript,
    ) -> Result<()> {
        match result {
            Ok(text) => answer.text = text,
            Err(why) => {
                let notice = text::clip(&text::one_line(&why), 300);
                self.host.show(PaneEvent::Notice(&notice));
                answer.text = format!("Error: {why}");
                answer.error = true;
            }
        }
        if answer.text.len() > self.room {
            let number = transcript.next_output();
            let path = transcript.output(number);
            std::fs::write(&path, &answer.text)
                .context(format_args!("write {}", path.display()))?;
            answer.text = head_and_tail(&answer.text, self.room, number);
        }

        let ticked = answer.tick.is_some();
        transcript.push(Record::Result(answer))?;
        if ticked {
            self.show_items(transcript);
        }
        Ok(())
    }

    /// "read(path), search(pattern), …", with the required arguments.
    pub fn signatures(&self) -> String {
        let mut signatures = Vec::new();
        for spec in self.specs.iter() {
            let required = spec.parameters["required"].as_array().into_iter().flatten();
            let required: Vec<_> = required.filter_map(Value::as_str).collect();
            signatures.push(format!("{}({})", spec.name, required.join(", ")));
        }
        signatures.join(", ")
    }

    fn has_read_enough(&self, transcript: &Transcript) -> bool {
        if self.assignment.role != Role::Coordinator {
            return false;
        }
        let mut bytes = 0;
        for record in transcript.turn() {
            if let Record::Result(answer) = record
                && answer.label.split(' ').next().is_some_and(is_look_up)
            {
                bytes += answer.size();
            }
        }
        bytes >= self.allowance
    }
}

fn is_look_up(tool: &str) -> bool {
    matches!(tool, "read" | "search" | "shell") || tool.contains(mcp::SEPARATOR)
}

/// "edit src/a.rs".
fn label(call: &Call) -> String {
    let arguments = call.parse().unwrap_or_default();
    let subject = SUBJECTS
        .iter()
        .filter_map(|name| arguments.get(*name)?.as_str())
        .find(|subject| !subject.is_empty());
    let label = format!("{} {}", call.name, subject.unwrap_or_default());
    text::clip(&text::one_line(&label), 120)
}

/// At most `bytes` bytes of a text that is saved in full as output `number`.
fn head_and_tail(whole: &str, bytes: usize, number: usize) -> String {
    let note = format!("\n[… cut; all of it is at {SAVED}{number} …]\n");
    let room = bytes.saturating_sub(note.len());
    let head = &whole[..whole.floor_char_boundary(room / 3)];
    let head = head.rsplit_once('\n').map_or(head, |(lines, _)| lines);
    format!("{head}{note}{}", text::tail(whole, room - room / 3))
}
