//! Answers to requests, and who may give them.

use super::task_commands::MAX_WORDS_BYTES;
use super::{ContextOffer, Said, Step};
use crate::error::{Error, Result};
use crate::plan::attempt::{AttemptResult, Cause};
use crate::plan::batch::{Ask, By, Request};
use crate::plan::budget::{Level, Overrun, Unit};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::Money;
use crate::plan::state::State;
use crate::plan::task::{Next, Phase, Task};
use crate::text;

#[derive(Debug, Clone, Default)]
pub struct Answer {
    pub request: String,
    pub choice: Option<String>,
    pub words: Option<String>,
    /// A budget's new limit, in dollars or tokens.
    pub amount: Option<f64>,
}

impl State {
    /// Whether `decide` takes a yes to the request from `by`. Front ends ask this, and hold no rule of their own.
    pub fn may_answer(&self, by: By, request: &Request) -> bool {
        match request.ask {
            Ask::Batch(batch) => self.why_not_start(by, batch).is_none(),
            Ask::Question | Ask::NoChange => {
                let task = request.task.and_then(|key| self.tasks.get(&key));
                is_open_to(by, request) && task.is_some_and(|task| takes_answer_from(by, task))
            }
            _ => is_open_to(by, request),
        }
    }
}

/// Only a question can be answered without a person.
fn is_open_to(by: By, request: &Request) -> bool {
    by.is_person() || request.ask.is_question() && by != By::Timer
}

/// A model goes on with the answer, but a command runs again.
fn takes_answer_from(by: By, task: &Task) -> bool {
    task.has_model() || task.may_be_attempted_by(by)
}

impl Step<'_> {
    pub(super) fn approve(
        &mut self,
        by: By,
        mut answer: Answer,
        offer: &ContextOffer,
    ) -> Result<Said> {
        let request = self.state.request(&answer.request)?.clone();
        if request.is_the_coordinators() {
            self.may_answer(by, &request)?;
            choose(&request, answer.choice.as_deref())?;
            return Ok(self.answer_coordinator(by, request.id, true));
        }
        let Some(batch) = self.state.batch_of_request(&request) else {
            return Ok(Said::default());
        };
        self.effects.acted_on.push(batch);
        if request.task.is_none() {
            // Another config makes it another card, and then this answer finds no request.
            self.ensure_context(By::Supervisor, batch, offer)?;
        }
        answer.request = request.id;
        let mut said = self.say_yes(by, answer)?;
        if request.ask != Ask::Operator {
            said.cards = self.ensure_context(by, batch, offer)?;
        }
        if let (Ask::Batch(_), Ok(context)) = (&request.ask, offer.context()) {
            self.wake_followers(by, batch, context);
        }
        Ok(said)
    }

    fn say_yes(&mut self, by: By, answer: Answer) -> Result<Said> {
        let request = self.state.request(&answer.request)?.clone();
        let choice = choose(&request, answer.choice.as_deref())?;
        if let Ask::Batch(batch) = request.ask {
            return self.approve_card(by, batch, &request.id);
        }
        let Some(task) = request.task else {
            return Ok(Said::default());
        };
        self.may_answer(by, &request)?;
        if choice == "accept" && !by.is_person() {
            return Err(self.refuse_answer(by, &request));
        } else if choice == "continue" {
            self.may_answer_question(by, task)?;
        }
        if answer
            .words
            .as_ref()
            .is_some_and(|words| words.len() > MAX_WORDS_BYTES)
        {
            return Err(Error::refused("the message is longer than 100 kB")
                .hint("Name a file for it to read."));
        }
        let limit = if let Ask::Budget(overrun) = &request.ask {
            new_limit(overrun, answer.amount)?
        } else {
            0
        };

        let id = self.task(task).id().to_owned();
        self.record(
            by,
            "approve",
            format!(
                "{id}: {} request {}, {choice}",
                request.ask.kind(),
                request.id
            ),
        );
        let words = answer.words.filter(|words| !words.trim().is_empty());
        let said = match (request.ask, choice) {
            (Ask::Scope(paths), "widen") => self.widen(task, paths),
            (Ask::Scope(paths), "drop") => self.drop_paths(task, paths),
            (Ask::Scope(paths), _) => self.redo(task, paths, words),
            (Ask::MoreScope(paths), _) => self.grant_scope(task, paths, false, words),
            (Ask::NoChange, "accept") => {
                self.conclude(task, AttemptResult::Accepted);
                self.go(task, Phase::Answered);
                "is done, with nothing to change"
            }
            (Ask::Question | Ask::NoChange, _) => self.answer_question(
                task,
                words.unwrap_or("Go on, using your own judgement.".into()),
            ),
            (Ask::Host(asked), "always") => self.allow_hosts_always(task, asked),
            (Ask::Host(asked), _) => self.allow_hosts_once(task, asked),
            (Ask::Budget(overrun), _) => self.raise_budget(task, overrun, limit),
            (Ask::Unchecked | Ask::Hold | Ask::Review, "land") => self.release(task),
            (Ask::Review, _) => {
                let findings = self
                    .task(task)
                    .review
                    .as_ref()
                    .map(|review| review.findings.as_str())
                    .unwrap_or_default();
                self.send_back(
                    task,
                    Some(format!("A reviewer found this. Mend it:\n{findings}")),
                    words,
                )
            }
            (Ask::Unchecked | Ask::Hold, _) => {
                self.send_back(task, Some("A person sent your change back.".into()), words)
            }
            (Ask::Signing, _) => {
                self.recheck(task);
                "is committed again"
            }
            (Ask::Subject, _) => {
                if let Some(subject) = words {
                    self.emit(Event::SubjectGiven { task, subject });
                }
                self.recheck(task);
                "is committed again"
            }
            (Ask::Operator, "passed") => {
                let commit = self.task(task).phase.commit().cloned().unwrap_or_default();
                self.go(task, Phase::Landed { commit });
                "has passed its operator checks"
            }
            (Ask::Operator, _) => self.fail_operator(task),
            (Ask::Squashed(commit), "landed") => {
                self.has_landed(task, commit);
                self.emit(Event::Vouched { task });
                self.revise_card(self.task(task).batch);
                "counts as landed"
            }
            (Ask::Squashed(_), _) => {
                self.queue(task, Next::FIRST);
                "is redone"
            }
            (Ask::LatePermission, _) => self.answer_late(task, request.text, true),
            (Ask::Permission | Ask::Batch(_), _) => {
                self.effects.permitted = Some(request.id.clone());
                self.emit(Event::Closed {
                    request: request.id,
                });
                "has the permission"
            }
        };
        Ok(Said::of_task(format!("`{id}` {said}."), task))
    }

    fn approve_card(&mut self, by: By, batch: BatchId, request: &str) -> Result<Said> {
        if let Err(refusal) = self.may_start(by, batch) {
            self.record(by, "ask for approval", format!("batch request {request}"));
            return Err(refusal);
        }

        let open = self.state.still_open(&self.state.batches[&batch]);
        let tasks: Vec<_> = open.map(|task| task.key).collect();
        self.start(by, batch);
        Ok(Said {
            text: format!("Started {}.", text::count(tasks.len(), "task")),
            tasks,
            cards: Vec::new(),
        })
    }

    fn raise_budget(&mut self, key: TaskKey, overrun: Overrun, limit: u64) -> &'static str {
        let own = self.state.batch_of(self.task(key));
        let mut task = None;
        let mut batch = None;
        let mut configured = None;
        match overrun.level {
            Level::Task => task = Some(key),
            Level::Batch => batch = Some(own.id),
            Level::Day => configured = Some(own.settings.budget.day),
        }

        self.emit(Event::Raised {
            level: overrun.level,
            task,
            batch,
            unit: overrun.unit,
            limit,
            configured,
        });
        self.go_on_after_budget(key);
        "goes on under the raised budget"
    }

    pub(super) fn reject(&mut self, by: By, request: &str, words: Option<String>) -> Result<Said> {
        let request = self.state.request(request)?.clone();
        self.effects
            .acted_on
            .extend(self.state.batch_of_request(&request));
        if let Ask::Batch(batch) = request.ask {
            self.decline(by, batch);
            return Ok(Said {
                text: "Declined; nothing was started.".into(),
                ..Said::default()
            });
        }
        let Some(task) = request.task else {
            return Ok(self.answer_coordinator(by, request.id, false));
        };
        if request.ask == Ask::Operator {
            self.may_answer(by, &request)?;
        }
        let id = self.task(task).id().to_owned();
        self.record(
            by,
            "reject",
            format!("{id}: {} request {}", request.ask.kind(), request.id),
        );
        let said = match request.ask {
            Ask::Permission => {
                self.emit(Event::Closed {
                    request: request.id,
                });
                "goes on without the permission"
            }
            Ask::LatePermission => self.answer_late(task, request.text, false),
            Ask::Host(asked) => self.decline_hosts(task, asked, &request.text),
            Ask::Operator => self.fail_operator(task),
            Ask::MoreScope(_) => {
                self.refuse_scope(task, words.map(|words| text::clip(&words, MAX_WORDS_BYTES)))
            }
            ask => {
                self.cancel(task, format!("Its {} request was rejected.", ask.kind()));
                "is cancelled, and its work is kept"
            }
        };
        Ok(Said::of_task(format!("`{id}` {said}."), task))
    }

    /// Everything but a worker's question is a person's to decide, whatever `--yes` says.
    fn may_answer(&mut self, by: By, request: &Request) -> Result<()> {
        if is_open_to(by, request) {
            return Ok(());
        }
        Err(self.refuse_answer(by, request))
    }

    fn refuse_answer(&mut self, by: By, request: &Request) -> Error {
        self.record(
            by,
            "ask for approval",
            format!("{} request {}", request.ask.kind(), request.id),
        );
        let error = Error::new(format!(
            "only a person may answer {} request {}",
            request.ask.kind(),
            request.id
        ));
        error.hint(format!(
            "A person answers in the TUI, or with `fanout approve {}`.",
            request.id
        ))
    }

    /// Lets its work land past a hold, a review or a lack of checks.
    pub(super) fn release(&mut self, task: TaskKey) -> &'static str {
        self.emit(Event::Released { task });
        self.queue(task, Next::Check);
        "goes on to land"
    }

    pub(super) fn may_answer_question(&self, by: By, task: TaskKey) -> Result<()> {
        if takes_answer_from(by, self.task(task)) {
            Ok(())
        } else {
            self.may_attempt(by, task)
        }
    }

    pub(super) fn answer_question(&mut self, task: TaskKey, words: String) -> &'static str {
        let own = self.task(task);
        if !own.has_model() || own.attempts.is_empty() {
            return self.send_back(task, None, Some(words));
        }
        self.queue(
            task,
            Next::Continue {
                message: Some(words),
            },
        );
        "goes on with the answer"
    }

    pub(super) fn send_back(
        &mut self,
        task: TaskKey,
        why: Option<String>,
        words: Option<String>,
    ) -> &'static str {
        let own = self.task(task);
        let (cause, said) = if own.has_model() {
            (Cause::Comment, "goes back to its worker")
        } else {
            (Cause::Retry, "runs again")
        };
        let message = why
            .into_iter()
            .chain(words)
            .reduce(|why, words| format!("{why}\n\n{words}"));
        self.queue(
            task,
            Next::Attempt {
                cause,
                rung: own.rung(),
                message,
            },
        );
        said
    }

    fn fail_operator(&mut self, task: TaskKey) -> &'static str {
        let own = self.task(task);
        let commit = own
            .phase
            .commit()
            .map(|commit| commit.short())
            .unwrap_or_default();
        let reason = format!(
            "Its operator checks failed. Its slice {commit} stays until `fanout revert {}`.",
            own.id()
        );
        self.fail(task, reason);
        "has failed its operator checks"
    }
}

fn choose(request: &Request, choice: Option<&str>) -> Result<&'static str> {
    let choices = request.ask.choices();
    let has_default = !matches!(request.ask, Ask::Scope(_) | Ask::Squashed(_));
    let chosen = choices
        .iter()
        .find(|known| choice.map_or(has_default, |choice| choice == **known));
    chosen.copied().ok_or_else(|| {
        let what = choice.map_or("needs a choice".into(), |choice| {
            format!("has no choice `{}`", text::visible(choice))
        });
        let hint = format!(
            "Run `fanout approve {} --choice` with one of: {}.",
            request.id,
            choices.join(", ")
        );
        Error::refused(format!("request {} {what}", request.id)).hint(hint)
    })
}

fn new_limit(overrun: &Overrun, amount: Option<f64>) -> Result<u64> {
    let limit = match (amount, overrun.unit) {
        (None, _) => Some(overrun.suggestion()),
        (Some(usd), Unit::Usd) => Money::from_usd(usd).map(|money| money.0),
        (Some(tokens), Unit::Tokens) => tokens.is_finite().then_some(tokens as u64),
    };
    limit.filter(|limit| *limit > overrun.limit).ok_or_else(|| {
        let error = Error::refused(format!(
            "the budget is {} already",
            overrun.unit.text(overrun.limit)
        ));
        error.hint("Give a larger amount.")
    })
}
