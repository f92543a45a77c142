//! The tools that change the plan. Each is one or two commands, which the engine grants or refuses.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::keep_alive::keep_environment;
use super::supervisor::Supervisor;
use super::tools::{How, MAX_TASKS};
use crate::error::{Error, Result};
use crate::link::frame::{Approval, Command, Retry, Submission, Tasks};
use crate::link::{self, Client};
use crate::plan::amendment::{Amendment, Fields};
use crate::plan::batch::{Ask, By};
use crate::plan::file::{self, PlanFile};
use crate::plan::packet::{List, Packet};
use crate::plan::task::{Handoff, Phase};
use crate::text;

const WARNING_BYTES: usize = 260;
const HANDOFF_BYTES: usize = 4000;

impl Supervisor {
    pub async fn delegate(
        &self,
        tasks: Vec<Packet>,
        goal: Option<String>,
        verify: List,
    ) -> Result<Value> {
        let count = self.count(&tasks).await?;
        if !(1..=MAX_TASKS).contains(&count) {
            let error = Error::refused(format!(
                "a call takes 1 to {MAX_TASKS} tasks, and this one has {count}"
            ));
            return Err(error.hint(if count == 0 {
                "Give each an id, a goal and a write scope."
            } else {
                "Send the rest in another call."
            }));
        }
        if let Some(error) = verify.iter().find_map(|command| file::bad_command(command)) {
            return Err(error.at("`verify`"));
        }

        let tasks = Tasks::Given(PlanFile {
            goal,
            verify,
            tasks,
        });
        let client = Client::start(&self.hello).await?;
        let submit = Command::Submit(Submission {
            uncommitted: None,
            tasks,
            only: Vec::new(),
            again: false,
        });

        let receipt = client.call(self.approver(), submit).await?;

        keep_environment(client, receipt.tasks.clone());

        let state = link::state(&self.layout)?;
        let tasks: Vec<_> = receipt
            .tasks
            .iter()
            .filter_map(|key| state.tasks.get(key))
            .collect();
        let lines = tasks
            .iter()
            .map(|task| json!({"id": task.id(), "state": state.status(task).0}));
        let mut reply = json!({"tasks": lines.collect::<Value>()});
        let open = tasks.iter().filter(|task| !task.phase.is_settled());
        if let Some((task, card)) = open
            .clone()
            .find_map(|task| Some((task, state.card_of(task.batch)?)))
        {
            reply["request"] = card.id.clone().into();
            reply["next"] = self.next(&state, task).into();
        }

        let batches: BTreeSet<_> = open.map(|task| task.batch).collect();
        let warnings = batches
            .iter()
            .filter_map(|batch| state.batches.get(batch))
            .flat_map(|batch| {
                [
                    batch.header.warnings.clone(),
                    state.check_warnings(batch),
                    state.missed_warnings(batch),
                ]
                .concat()
            })
            .filter(|warning| self.tell(warning));
        let warnings: Vec<_> = warnings
            .map(|warning| text::clip(&text::one_line(&warning), WARNING_BYTES))
            .collect();
        if !warnings.is_empty() {
            reply["warnings"] = warnings.into();
        }
        Ok(reply)
    }

    /// Each row of an `each` counts.
    async fn count(&self, tasks: &[Packet]) -> Result<usize> {
        let mut files = Vec::new();
        if tasks.iter().any(|task| file::each_glob(task).is_some()) {
            let config = self.hello.config()?;
            files = self
                .repo
                .files(&self.repo.target(config.target.as_deref()).await?.1)
                .await?;
        }
        Ok(file::expand(tasks, &files, |_| true)
            .map_err(|problem| problem.error)?
            .len())
    }

    pub async fn carry_on(
        &self,
        id: String,
        words: Option<String>,
        how: Option<How>,
    ) -> Result<Value> {
        let state = link::state(&self.layout)?;
        let task = state.find(&id)?;
        let words = words.filter(|words| !words.trim().is_empty());
        if task.phase.is_success() {
            let error = Error::refused(format!(
                "task `{}` is done: {}",
                task.id(),
                state.status(task).0.name()
            ));
            return Err(error.hint("Send further work as a new task with delegate_tasks."));
        }
        if words.is_none() && how.is_none() && state.holding_request(task).is_some() {
            let error = Error::refused(format!(
                "task `{}` waits for an answer, and the call has no `text`",
                task.id()
            ));
            return Err(error.hint(self.next(&state, task).unwrap_or_default()));
        }

        let how = match how {
            Some(How::Checks) => Some(Retry::Checks),
            Some(How::Escalate) => Some(Retry::Escalate),
            // Words alone send a failed task back to its worker.
            None => match task.phase {
                Phase::Failed { .. } | Phase::Cancelled { .. } if words.is_none() => {
                    Some(Retry::Again)
                }
                Phase::Cancelled { .. } if task.has_model() => Some(Retry::Again),
                _ => None,
            },
        };

        let client = Client::start(&self.hello).await?;
        if let Some(how) = how {
            let task = id.clone();
            client
                .call(By::Supervisor, Command::Retry { task, how })
                .await?;
        }
        if let Some(text) = words {
            let task = id.clone();
            client
                .call(By::Supervisor, Command::Steer { task, text })
                .await?;
        }
        self.set_going(&client, &id).await
    }

    /// Resumes the task's batch if a stop or a crash left it standing. A person's pause is not a supervisor's to end.
    async fn set_going(&self, client: &Client, id: &str) -> Result<Value> {
        let state = link::state(&self.layout)?;
        let task = state.find(id)?;
        let batch = state.batch_of(task);
        let could_move = !task.phase.is_settled() && !matches!(task.phase, Phase::Blocked { .. });
        if could_move && !batch.is_live() && !batch.is_on_card() && !state.paused {
            client
                .call(By::Supervisor, Command::CarryOn { task: id.into() })
                .await?;
        }
        keep_environment(client.clone(), batch.tasks.clone());
        self.line_of(id)
    }

    fn line_of(&self, id: &str) -> Result<Value> {
        let state = link::state(&self.layout)?;
        Ok(self.line(&state, state.find(id)?))
    }

    pub async fn amend(&self, id: String, fields: Fields) -> Result<Value> {
        link::state(&self.layout)?.find(&id)?;
        let client = Client::start(&self.hello).await?;
        let amend = Command::AmendTask {
            task: id.clone(),
            amendment: Amendment::Fields(fields),
        };
        let receipt = client.call(By::Supervisor, amend).await?;
        let state = link::state(&self.layout)?;
        let mut tasks = receipt.tasks.iter().filter_map(|key| state.tasks.get(key));
        let offered = tasks.find(|task| state.is_only_offered(task));
        keep_environment(client.clone(), receipt.tasks.clone());
        match offered {
            Some(task) => Ok(self.line(&state, task)),
            None => self.set_going(&client, &id).await,
        }
    }

    pub async fn cancel(&self, id: String) -> Result<Value> {
        link::state(&self.layout)?.find(&id)?;
        let client = Client::start(&self.hello).await?;
        client
            .call(By::Supervisor, Command::Cancel { task: id.clone() })
            .await?;
        self.line_of(&id)
    }

    pub async fn approve(
        &self,
        id: &str,
        choice: Option<String>,
        words: Option<String>,
    ) -> Result<Value> {
        let state = link::state(&self.layout)?;
        let request = state.request(id).or_else(|error| {
            let task = state.find(id).map_err(|_| error)?;
            state.holding_request(task).ok_or_else(|| {
                let error = Error::refused(format!(
                    "task `{id}` has nothing to approve: {}",
                    state.status(task).0.name()
                ));
                error.hint(
                    self.next(&state, task)
                        .unwrap_or("wait_task gives its result.".into()),
                )
            })
        })?;

        let task = match request.ask {
            Ask::Batch(batch) => state.still_open(&state.batches[&batch]).next(),
            _ => request.task.and_then(|key| state.tasks.get(&key)),
        };
        let approval = Approval {
            request: request.id.clone(),
            choice,
            words,
            ..Approval::default()
        };

        let client = Client::start(&self.hello).await?;
        let still_pending =
            || link::state(&self.layout).is_ok_and(|now| now.requests.contains(request));
        let approved = client
            .call(self.approver(), Command::Approve(approval))
            .await;
        match (approved, task) {
            (Ok(_), None) => Ok(json!({"approved": true})),
            (Ok(_), Some(task)) => {
                let mut reply = self
                    .set_going(&client, &format!("{}@{}", task.id(), task.spec.hash))
                    .await?;
                reply["approved"] = true.into();
                Ok(reply)
            }
            (Err(_), Some(_)) if !state.may_answer(self.approver(), request) && still_pending() => {
                self.tell(&request.id);
                let next = format!(
                    "A person must confirm, in the TUI or with `{}`. Then wait_task.",
                    request.command()
                );
                Ok(
                    json!({"approved": false, "request": request.id, "kind": request.ask.kind(), "next": next}),
                )
            }
            (Err(error), _) => Err(error),
        }
    }

    pub async fn set_handoff(&self, id: String, handoff: Handoff) -> Result<Value> {
        link::state(&self.layout)?.find(&id)?;
        let fields = [&handoff.owner, &handoff.notes, &handoff.next_action];
        if handoff == Handoff::default() {
            return Err(Error::refused("there is nothing to set")
                .hint("Give `owner`, `notes` or `next_action`."));
        }
        if fields
            .into_iter()
            .flatten()
            .any(|field| field.len() > HANDOFF_BYTES)
        {
            let error = Error::refused(format!(
                "a field of a handoff takes at most {HANDOFF_BYTES} bytes"
            ));
            return Err(error.hint("Shorten it, or name a file that holds the rest."));
        }

        let client = Client::start(&self.hello).await?;
        client
            .call(
                By::Supervisor,
                Command::Hand {
                    task: id.clone(),
                    handoff,
                },
            )
            .await?;
        let state = link::state(&self.layout)?;
        let task = state.find(&id)?;
        let record = state.full(task).handoff;
        Ok(
            json!({"id": task.id(), "state": record.state, "owner": record.owner, "next_action": record.next_action}),
        )
    }
}
