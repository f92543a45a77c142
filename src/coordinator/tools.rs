//! The coordinator's tools beyond `read` and `search`. All the tasks of one reply are judged together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use serde_with::apply;

use super::division::{self, Ruling};
use super::engine_link::{CoordinatorRequest, Turn};
use crate::agent::arguments::{Ask, required_words};
use crate::agent::{self, Host, PaneEvent, ToolCall, ToolResult, ToolSource, ToolSpec};
use crate::model::lenient::or_default;
use crate::plan::amendment::Fields;
use crate::plan::id::digest;
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::packet::{Kind, List, Packet};
use crate::plan::settings::Role;
use crate::{text, worker};

const CONSULTS_A_TURN: usize = 2;
/// How much of the user's request the mastermind is shown.
const REQUEST_BYTES: usize = 4000;

fn specs() -> Vec<ToolSpec> {
    let tool = ToolSpec::simple;
    let mut propose = tool(
        "propose_tasks",
        "Propose one batch of tasks for the user to approve",
        &["tasks", "goal?"],
    );
    propose.parameters["properties"]["tasks"] =
        json!({"type": "array", "items": Packet::tool_schema()});
    vec![
        propose,
        tool(
            "quick_task",
            "Send a read-only explorer over a list of items. Its answer wakes you",
            &["goal", "items list"],
        ),
        tool(
            "consult",
            "Ask a stronger model one self-contained question, at most twice a turn",
            &["question"],
        ),
        tool(
            "plan",
            "Show every task's state, or one task in detail",
            &["task?"],
        ),
        tool(
            "steer",
            "Redirect a worker, or answer its question",
            &["task", "text"],
        ),
        tool(
            "amend",
            "Change an unlanded task and keep its work. Each list replaces its own",
            &[
                "task",
                "goal?",
                "write? list",
                "verify? list",
                "after? list",
            ],
        ),
        tool("retry", "Run a failed or cancelled task again", &["task"]),
        tool("cancel", "Stop a task and keep its work", &["task"]),
        tool(
            "remember",
            "Keep a standing instruction of the user's for all later work",
            &["text"],
        ),
    ]
}

/// The arguments of `propose_tasks` and `quick_task`. The lists are read later, so that a fault in one is named.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct NewTasks {
    goal: Option<String>,
    tasks: Value,
    items: Value,
}

/// The arguments of `plan`, `steer`, `amend`, `retry`, `cancel` and `remember`.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Instruction {
    task: Option<String>,
    text: Option<String>,
}

/// The tasks of one call.
struct Proposal {
    goal: Option<String>,
    packets: Vec<Packet>,
}

/// Answers the tool calls of one turn.
pub struct CoordinatorTools {
    turn: Turn,
    host: Host,
    consults: AtomicUsize,
}

impl ToolSource for CoordinatorTools {
    fn specs(&self) -> Vec<ToolSpec> {
        specs()
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        Box::pin(self.answer(calls))
    }
}

impl CoordinatorTools {
    pub fn new(turn: Turn, host: Host) -> Self {
        Self {
            turn,
            host,
            consults: AtomicUsize::new(0),
        }
    }

    async fn answer(&self, calls: Vec<ToolCall>) -> Vec<ToolResult> {
        let mut results = Vec::new();
        // Each with the place of its result.
        let mut proposals = Vec::new();
        for call in &calls {
            let result = match proposal(call) {
                None => self.run(call).await,
                Some(Err(why)) => Err(why),
                Some(Ok(proposal)) => {
                    proposals.push((results.len(), proposal));
                    Ok("See the result above, which covers this too.".into())
                }
            };
            results.push(result);
        }

        let packets: Vec<_> = proposals
            .iter()
            .flat_map(|(_, proposal)| proposal.packets.clone())
            .collect();
        if !self.turn.scopes_only && division::needed(&packets) {
            let (first, _) = proposals[0];
            let goal = proposals
                .into_iter()
                .find_map(|(_, proposal)| proposal.goal);
            results[first] = self.review_and_propose(goal, packets).await;
        } else {
            for (place, proposal) in proposals {
                let request = CoordinatorRequest::Propose {
                    goal: proposal.goal,
                    packets: proposal.packets,
                    review: None,
                };
                results[place] = self.turn.link.send(request).await;
            }
        }
        results
    }

    async fn run(&self, call: &ToolCall) -> ToolResult {
        let instruction: Instruction = call.arguments();
        let task = required_words(instruction.task, "task");
        let text = required_words(instruction.text, "text");
        let request = match call.name.as_str() {
            "consult" => {
                let Ask { question } = call.arguments();
                return self.consult(required_words(question, "question")?).await;
            }
            "plan" => task.map_or(CoordinatorRequest::Plan, CoordinatorRequest::Show),
            "steer" => CoordinatorRequest::Steer {
                task: task?,
                text: text?,
            },
            "amend" => CoordinatorRequest::Amend {
                task: task?,
                fields: Fields::deserialize(&call.arguments).map_err(|why| format!("{why}."))?,
            },
            "retry" => CoordinatorRequest::Retry(task?),
            "cancel" => CoordinatorRequest::Cancel(task?),
            "remember" => CoordinatorRequest::Remember(text?),
            other => return Err(format!("There is no tool {other:?}.")),
        };
        self.turn.link.send(request).await
    }

    async fn consult(&self, question: String) -> ToolResult {
        if self.consults.fetch_add(1, Relaxed) >= CONSULTS_A_TURN {
            return Err("You have consulted twice in this turn. Decide with what you have, or ask the user.".into());
        }
        self.ask_mastermind(question)
            .await
            .map_err(|why| format!("The mastermind gave no answer: {why}"))
    }

    async fn review_and_propose(
        &self,
        goal: Option<String>,
        mut packets: Vec<Packet>,
    ) -> ToolResult {
        let link = &self.turn.link;
        link.send(CoordinatorRequest::Validate(packets.clone()))
            .await?;

        let tasks: Vec<_> = packets
            .iter()
            .map(|packet| json!(packet).to_string())
            .collect();
        let variables =
            json!({"request": text::clip(&self.turn.message, REQUEST_BYTES), "tasks": tasks});
        let question = agent::render(&self.turn.config.folder, "prompts/division.md", &variables);
        let answer = match question {
            Ok(question) => self.ask_mastermind(question).await,
            Err(error) => Err(error.full()),
        };
        if self.host.cancel.is_cancelled() {
            return Err("Interrupted. Nothing was proposed.".into());
        }

        let review = match answer.and_then(|answer| division::ruling(&answer, &packets)) {
            Ok(Ruling::Admit) => "admitted".to_owned(),
            Ok(Ruling::Refuse(reason)) => {
                return Ok(format!(
                    "Division review refused this, and nothing was started: {reason}"
                ));
            }
            Ok(Ruling::Change { verdict, tasks }) => {
                match link.send(CoordinatorRequest::Validate(tasks.clone())).await {
                    Ok(_) => {
                        packets = tasks;
                        verdict
                    }
                    Err(why) => format!("unreviewed: its changes were not valid ({why})"),
                }
            }
            Err(why) => format!("unreviewed: {why}"),
        };

        let review = text::clip(&text::one_line(&review), 400);
        let proposed = link
            .send(CoordinatorRequest::Propose {
                goal,
                packets,
                review: Some(review.clone()),
            })
            .await?;
        Ok(format!("Division review: {review}\n{proposed}"))
    }

    /// Each question has a conversation of its own, named by its text, so that a restart doesn't pay for it again.
    async fn ask_mastermind(&self, question: String) -> ToolResult {
        let config = &self.turn.config;
        let profile = config
            .role(Role::Mastermind)
            .ok_or_else(|| config.no_role(Role::Mastermind).full())?;
        let folder = self.turn.conversation.join(format!(
            "mastermind-{}-{}",
            self.turn.number,
            &digest(&question)[..12]
        ));
        std::fs::create_dir_all(&folder)
            .map_err(|why| format!("could not make its folder: {why}"))?;

        let mut assignment = super::assign(&self.turn, Role::Mastermind, profile, question);
        assignment.conversation = folder;
        let thread = self.host.screen.clone();
        let host = Host {
            payer: Payer {
                role: Role::Mastermind,
                profile: profile.name.clone(),
                ..self.host.payer.clone()
            },
            steered: Arc::default(),
            // Its words and the size of its context are not the thread's.
            screen: Arc::new(move |shown| {
                if matches!(shown, PaneEvent::Notice(_)) {
                    thread(shown);
                }
            }),
            ..self.host.clone()
        };

        match worker::run(&mut assignment, host).await.outcome {
            Outcome::Done(answer) | Outcome::Asked(answer) => Ok(answer),
            Outcome::GaveUp(why)
            | Outcome::Stuck(why)
            | Outcome::Failed(why)
            | Outcome::NotSetUp(why)
            | Outcome::ProviderStopped(why)
            | Outcome::WantsScope { reason: why, .. } => Err(why),
            Outcome::OverBudget => Err("a budget refused the call".into()),
            Outcome::Stopped => Err("it was stopped".into()),
        }
    }
}

/// The tasks in a call, if it is one that makes tasks.
fn proposal(call: &ToolCall) -> Option<Result<Proposal, String>> {
    let arguments: NewTasks = call.arguments();
    let goal = required_words(arguments.goal, "goal");
    match call.name.as_str() {
        "propose_tasks" => Some(packets(&arguments.tasks).map(|packets| Proposal {
            goal: goal.ok(),
            packets,
        })),
        "quick_task" => Some(goal.and_then(|goal| quick_task(goal, &arguments.items))),
        _ => None,
    }
}

fn packets(tasks: &Value) -> Result<Vec<Packet>, String> {
    // Some models send a nested list as a string of JSON.
    let decoded: Option<Value> = tasks
        .as_str()
        .and_then(|json| serde_json::from_str(json).ok());
    let tasks = match decoded.as_ref().unwrap_or(tasks) {
        Value::Array(tasks) if !tasks.is_empty() => tasks,
        _ => return Err("`tasks` is required, as a list of at least one task.".into()),
    };

    let mut packets = Vec::new();
    for (number, task) in (1..).zip(tasks) {
        packets.push(Packet::deserialize(task).map_err(|why| format!("Task {number}: {why}."))?);
    }
    Ok(packets)
}

fn quick_task(goal: String, items: &Value) -> Result<Proposal, String> {
    let items = List::deserialize(items).map_err(|why| format!("`items`: {why}."))?;
    let id = format!("quick-{}", &digest(json!([goal, items]).to_string())[..5]);
    Ok(Proposal {
        goal: None,
        packets: vec![Packet {
            id,
            goal,
            items,
            kind: Kind::Explore,
            ..Packet::default()
        }],
    })
}
