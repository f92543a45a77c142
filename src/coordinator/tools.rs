//! The coordinator's tools beyond `read` and `search`. All the tasks of one reply are judged together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Deserialize;
use serde_json::{Value, json};

use super::division::{self, Ruling};
use super::engine_link::{CoordinatorRequest, Turn};
use crate::agent::{self, Host, PaneEvent, ToolResult, ToolSpec};
use crate::plan::id::digest;
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::packet::{Kind, List, Packet};
use crate::plan::settings::Role;
use crate::{text, worker};

const CONSULTS_A_TURN: usize = 2;
/// How much of the user's request the mastermind is shown.
const REQUEST_BYTES: usize = 4000;

pub fn specs() -> Vec<ToolSpec> {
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
        tool("retry", "Run a failed or cancelled task again", &["task"]),
        tool("cancel", "Stop a task and keep its work", &["task"]),
        tool(
            "remember",
            "Keep a standing instruction of the user's for all later work",
            &["text"],
        ),
    ]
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

impl CoordinatorTools {
    pub fn new(turn: Turn, host: Host) -> Self {
        Self {
            turn,
            host,
            consults: AtomicUsize::new(0),
        }
    }

    pub async fn answer(self: Arc<Self>, calls: Vec<(String, Value)>) -> Vec<ToolResult> {
        let (mut results, mut places, mut proposals) = (Vec::new(), Vec::new(), Vec::new());
        for (tool, arguments) in calls {
            results.push(match proposal(&tool, &arguments) {
                None => self.run(&tool, &arguments).await,
                Some(proposal) => proposal.map(|proposal| {
                    places.push(results.len());
                    proposals.push(proposal);
                    "See the result above, which covers this too.".into()
                }),
            });
        }
        let packets: Vec<_> = proposals
            .iter()
            .flat_map(|proposal| proposal.packets.clone())
            .collect();
        if !self.turn.scopes_only && division::needed(&packets) {
            let goal = proposals.into_iter().find_map(|proposal| proposal.goal);
            results[places[0]] = self.review_and_propose(goal, packets).await;
        } else {
            for (place, Proposal { goal, packets }) in places.into_iter().zip(proposals) {
                results[place] = self
                    .turn
                    .link
                    .send(CoordinatorRequest::Propose {
                        goal,
                        packets,
                        review: None,
                    })
                    .await;
            }
        }
        results
    }

    async fn run(&self, tool: &str, arguments: &Value) -> ToolResult {
        let text = |name: &str| {
            let given = arguments[name]
                .as_str()
                .filter(|text| !text.trim().is_empty());
            given
                .map(str::to_owned)
                .ok_or_else(|| format!("`{name}` is required, as a string."))
        };
        let request = match tool {
            "consult" => return self.consult(text("question")?).await,
            "plan" => text("task").map_or(CoordinatorRequest::Plan, CoordinatorRequest::Show),
            "steer" => CoordinatorRequest::Steer {
                task: text("task")?,
                text: text("text")?,
            },
            "retry" => CoordinatorRequest::Retry(text("task")?),
            "cancel" => CoordinatorRequest::Cancel(text("task")?),
            "remember" => CoordinatorRequest::Remember(text("text")?),
            _ => return Err(format!("There is no tool {tool:?}.")),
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
                task: None,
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
        match worker::run(assignment, host).await.outcome {
            Outcome::Done(answer) | Outcome::Asked(answer) => Ok(answer),
            Outcome::GaveUp(why) | Outcome::Stuck(why) | Outcome::Failed(why) => Err(why),
            Outcome::OverBudget => Err("a budget refused the call".into()),
            Outcome::Stopped => Err("it was stopped".into()),
        }
    }
}

/// The tasks in a call, if it is one that makes tasks.
fn proposal(tool: &str, arguments: &Value) -> Option<Result<Proposal, String>> {
    let goal = arguments["goal"]
        .as_str()
        .filter(|goal| !goal.trim().is_empty())
        .map(str::to_owned);
    match tool {
        "propose_tasks" => {
            Some(packets(&arguments["tasks"]).map(|packets| Proposal { goal, packets }))
        }
        "quick_task" => Some(quick_task(goal, &arguments["items"])),
        _ => None,
    }
}

fn packets(tasks: &Value) -> Result<Vec<Packet>, String> {
    // Some models send a nested list as a string of JSON.
    let decoded: Option<Value> = tasks
        .as_str()
        .and_then(|json| serde_json::from_str(json).ok());
    let tasks = decoded
        .as_ref()
        .unwrap_or(tasks)
        .as_array()
        .filter(|tasks| !tasks.is_empty());
    let tasks = tasks
        .ok_or("`tasks` is required, as a list of at least one task.")?
        .iter()
        .enumerate();
    tasks
        .map(|(index, task)| {
            Packet::deserialize(task).map_err(|why| format!("Task {}: {why}.", index + 1))
        })
        .collect()
}

fn quick_task(goal: Option<String>, items: &Value) -> Result<Proposal, String> {
    let goal = goal.ok_or("`goal` is required, as a string.")?;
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
