//! The tools of each role. Every call gets a result of bounded size, and every refusal says what to do instead.

mod files;
mod search;
mod shell;
mod worktree;

use serde_json::{Map, Value};

pub use files::{read_lines, split_range};
pub use worktree::Worktree;

use super::transcript::{Answer, Record, SAVED, Transcript};
use super::{Assignment, Host, PaneEvent, ToolResult, items};
use crate::error::{Context, Result};
use crate::model::{Call, Reply, Stop, ToolSpec};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::text;

/// How a pointer to lines that are still in the context begins.
pub const UNCHANGED: &str = "Unchanged since you read it above:";
/// The most text that one result holds, in a window with room for it.
const RESULT_BYTES: usize = 24 * 1024;
/// What the coordinator may read and search in one turn.
const INLINE_CALLS: usize = 8;
const INLINE_BYTES: usize = 48 * 1024;
const MAX_CALLS_A_REPLY: usize = 64;

pub struct Tools<'a> {
    assignment: &'a Assignment,
    host: &'a Host,
    worktree: Worktree<'a>,
    /// The most bytes in one result.
    room: usize,
    pub specs: Vec<ToolSpec>,
}

/// A call's arguments.
struct Arguments(Map<String, Value>);

impl Arguments {
    fn text(&self, name: &str) -> Result<&str, String> {
        self.0
            .get(name)
            .and_then(Value::as_str)
            .ok_or_else(|| format!("`{name}` is required, as a string."))
    }

    fn optional(&self, name: &str) -> Option<&str> {
        self.text(name).ok().filter(|text| !text.is_empty())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.0.get(name).and_then(|value| {
            value
                .as_u64()
                .or_else(|| value.as_str()?.trim().parse().ok())
        })
    }
}

/// The tools with which any worker ends its turn short of a report.
pub fn ending_tools() -> [ToolSpec; 2] {
    [
        ToolSpec::simple("ask", "Ask the user, and wait", &["question"]),
        ToolSpec::simple(
            "give_up",
            "Stop: blocked, partial or needs a split",
            &["reason"],
        ),
    ]
}

impl<'a> Tools<'a> {
    pub fn new(assignment: &'a Assignment, host: &'a Host, window: u64) -> Result<Self> {
        let tool = ToolSpec::simple;
        let mut specs = vec![
            tool("read", "Read a file, file:10-40 or a folder", &["path"]),
            tool("search", "Search files by regex", &["pattern", "path?"]),
        ];
        match assignment.role {
            Role::Worker => {
                specs.extend([
                    tool("write", "Create or replace a file", &["path", "content"]),
                    tool(
                        "edit",
                        "Replace the one exact match of old",
                        &["path", "old", "new"],
                    ),
                    tool("shell", "Run a command", &["command", "minutes? integer"]),
                ]);
                specs.extend(ending_tools());
            }
            Role::Explorer => specs.push(tool(
                "tick",
                "Mark an item as covered",
                &["item", "finding?"],
            )),
            _ => {}
        }
        specs.extend(
            assignment
                .toolbox
                .iter()
                .flat_map(|toolbox| toolbox.specs.clone()),
        );
        let worktree = Worktree::new(&assignment.launcher.cwd, &assignment.archive)?;
        let room = usize::try_from(window / 4 * 3)
            .map_or(RESULT_BYTES, |room| room.clamp(1024, RESULT_BYTES));
        Ok(Self {
            assignment,
            host,
            worktree,
            room,
            specs,
        })
    }

    /// Records a result for each of the reply's calls, in order. Gives the outcome if one of them ends the turn.
    pub async fn answer(
        &self,
        reply: &Reply,
        transcript: &mut Transcript,
    ) -> Result<Option<Outcome>> {
        let (mut outcome, mut from_toolbox) = (None, None);
        for (index, call) in reply.calls.iter().enumerate() {
            let mut answer = Answer {
                call: call.id.clone(),
                label: label(call),
                ..Answer::default()
            };
            self.host.show(PaneEvent::Tool(&answer.label));
            let result = match self.arguments(call) {
                _ if reply.stop == Stop::Cut => Err(
                    "Not run: your reply was cut off at the output limit. Send less at a time."
                        .into(),
                ),
                _ if index >= MAX_CALLS_A_REPLY => Err(format!(
                    "Not run: at most {MAX_CALLS_A_REPLY} calls fit in a reply."
                )),
                _ if reply.stop == Stop::Refused
                    || outcome.is_some()
                    || self.host.cancel.is_cancelled() =>
                {
                    Err("Not run: the turn had ended.".into())
                }
                Err(why) => Err(why),
                Ok(_) if self.in_toolbox(call) => {
                    if from_toolbox.is_none() {
                        from_toolbox = Some(self.call_toolbox(reply).await.into_iter());
                    }
                    from_toolbox
                        .as_mut()
                        .and_then(Iterator::next)
                        .unwrap_or_else(|| Err("Interrupted.".into()))
                }
                Ok(arguments) => {
                    self.run(
                        &call.name,
                        &arguments,
                        transcript,
                        &mut answer,
                        &mut outcome,
                    )
                    .await
                }
            };
            answer.error = result.is_err();
            answer.text = result.unwrap_or_else(|why| {
                self.host
                    .show(PaneEvent::Notice(&text::clip(&text::one_line(&why), 300)));
                format!("Error: {why}")
            });
            if answer.text.len() > self.room {
                let (number, path) = (
                    transcript.next_output(),
                    transcript.output(transcript.next_output()),
                );
                std::fs::write(&path, &answer.text)
                    .context(format_args!("write {}", path.display()))?;
                answer.text = head_and_tail(&answer.text, self.room, number);
            }
            let ticked = answer.tick.is_some();
            transcript.push(Record::Result(answer))?;
            if ticked {
                self.show_items(transcript);
            }
        }
        Ok(outcome)
    }

    async fn run(
        &self,
        tool: &str,
        arguments: &Arguments,
        transcript: &Transcript,
        answer: &mut Answer,
        outcome: &mut Option<Outcome>,
    ) -> ToolResult {
        match tool {
            "read" | "search" if self.has_read_enough(transcript) => {
                Err("You have used this turn's allowance for reading. Answer from what you have, or hand the rest to \
                 quick_task with an items list."
                    .into())
            }
            "read" => self.read(arguments, transcript, answer),
            "search" => self.search(arguments, transcript).await,
            "write" => self.write(arguments).await,
            "edit" => self.edit(arguments).await,
            "shell" => self.shell(arguments, transcript).await,
            "tick" => self.tick(arguments, transcript, answer),
            "ask" => {
                *outcome = Some(Outcome::Asked(arguments.text("question")?.into()));
                Ok("Asked. The answer follows.".into())
            }
            _ => {
                *outcome = Some(Outcome::GaveUp(arguments.text("reason")?.into()));
                Ok("Noted. Your work is kept.".into())
            }
        }
    }

    fn arguments(&self, call: &Call) -> Result<Arguments, String> {
        if !self.specs.iter().any(|spec| spec.name == call.name) {
            let names = text::some_of(self.specs.iter().map(|spec| &spec.name), usize::MAX);
            return Err(format!(
                "There is no tool {:?}. You have: {names}.",
                text::clip(&call.name, 60)
            ));
        }
        call.parse().map(Arguments).map_err(|why| {
            format!("The arguments are not a valid JSON object ({why}). Call it again.")
        })
    }

    /// "read(path), search(pattern), …", with the required arguments.
    pub fn signatures(&self) -> String {
        let signature = |spec: &ToolSpec| {
            let required = spec.parameters["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            format!("{}({})", spec.name, required.collect::<Vec<_>>().join(", "))
        };
        self.specs
            .iter()
            .map(signature)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn in_toolbox(&self, call: &Call) -> bool {
        self.assignment
            .toolbox
            .iter()
            .flat_map(|toolbox| &toolbox.specs)
            .any(|spec| spec.name == call.name)
    }

    async fn call_toolbox(&self, reply: &Reply) -> Vec<ToolResult> {
        let Some(toolbox) = &self.assignment.toolbox else {
            return Vec::new();
        };
        let calls = reply
            .calls
            .iter()
            .take(MAX_CALLS_A_REPLY)
            .filter(|call| self.in_toolbox(call));
        let calls = calls
            .filter_map(|call| Some((call.name.clone(), call.parse().ok()?.into())))
            .collect();
        // The toolbox watches the same token, and must be let finish: a call that it has begun has to be charged.
        (toolbox.call)(calls).await
    }

    fn has_read_enough(&self, transcript: &Transcript) -> bool {
        let sizes = transcript.turn().iter().filter_map(|record| match record {
            Record::Result(Answer {
                label,
                text,
                error: false,
                ..
            }) => matches!(label.split(' ').next(), Some("read" | "search")).then_some(text.len()),
            _ => None,
        });
        self.assignment.role == Role::Coordinator
            && (sizes.clone().count() >= INLINE_CALLS || sizes.sum::<usize>() >= INLINE_BYTES)
    }

    fn tick(
        &self,
        arguments: &Arguments,
        transcript: &Transcript,
        answer: &mut Answer,
    ) -> ToolResult {
        let open = self.open_items(transcript);
        match arguments
            .0
            .get("item")
            .and_then(|name| items::named(&self.assignment.items, name))
        {
            Some(item) if open.contains(&item) => {
                answer.tick = Some((
                    item.clone(),
                    text::clip(arguments.optional("finding").unwrap_or("covered"), 1000),
                ));
                Ok(format!(
                    "Ticked. {} left.",
                    open.iter().filter(|other| **other != item).count()
                ))
            }
            _ if open.is_empty() => Err("Nothing is left to tick. Give your report.".into()),
            _ => Err(format!(
                "That is not an open item. Give the text or number of one of: {}.",
                text::some_of(open, 20)
            )),
        }
    }

    fn open_items(&self, transcript: &Transcript) -> Vec<&String> {
        let ticked: Vec<_> = transcript
            .answers()
            .filter_map(|answer| Some(&answer.tick.as_ref()?.0))
            .collect();
        self.assignment
            .items
            .iter()
            .filter(|item| !ticked.contains(item))
            .collect()
    }

    pub fn show_items(&self, transcript: &Transcript) {
        let total = self.assignment.items.len();
        if total > 0 {
            self.host.show(PaneEvent::Items(
                total - self.open_items(transcript).len(),
                total,
            ));
        }
    }

    pub fn report(&self, words: &str, transcript: &Transcript) -> String {
        items::report(words, &self.open_items(transcript))
    }
}

/// "edit src/a.rs".
fn label(call: &Call) -> String {
    let arguments = Arguments(call.parse().unwrap_or_default());
    let subject = [
        "pattern", "path", "command", "item", "goal", "question", "reason", "task",
    ]
    .map(|name| arguments.optional(name));
    text::clip(
        &text::one_line(&format!(
            "{} {}",
            call.name,
            subject.into_iter().flatten().next().unwrap_or_default()
        )),
        120,
    )
}

/// At most `bytes` bytes of a text that is saved in full as output `number`.
fn head_and_tail(whole: &str, bytes: usize, number: usize) -> String {
    let note = format!("\n[… cut; all of it is at {SAVED}{number} …]\n");
    let room = bytes.saturating_sub(note.len());
    let head = &whole[..whole.floor_char_boundary(room / 3)];
    let head = head.rsplit_once('\n').map_or(head, |(lines, _)| lines);
    format!("{head}{note}{}", text::tail(whole, room - room / 3))
}
