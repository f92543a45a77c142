//! Stays with the work that a command started: shows its cards and progress until nothing more can move.

mod requests;

use std::collections::BTreeSet;

use super::args::Follow;
use super::operator::Operator;
use super::own_work::OwnWork;
use super::progress::Progress;
use super::report::Report;
use super::signals::Signals;
use super::{RepoContext, look_request, print};
use crate::error::{Error, ErrorKind, Result};
use crate::link::frame::{Command, Entry, Hello, Receipt, Update};
use crate::link::{self, Board, Client};
use crate::plan::batch::{By, Listing};
use crate::plan::decide;
use crate::plan::id::TaskKey;
use crate::plan::money::Usage;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::process::{clock, own_thread};
use crate::secrets::Secrets;
use crate::store::thread::Voice;
use crate::text;

/// What came of one command.
pub struct Followed {
    pub state: State,
    pub tasks: Vec<TaskKey>,
    /// What was charged for these tasks since the command began, and for the coordinator if it took part.
    pub usage: Usage,
    /// The coordinator's replies, in order.
    pub replies: Vec<String>,
    /// What cut it short, or went wrong outside any task.
    pub failure: Option<Error>,
    pub secrets: Secrets,
}

impl Followed {
    pub fn report(&mut self) -> Report {
        Report::of_tasks(&mut self.state, &self.tasks, self.usage, &self.secrets)
    }

    /// Something had started by then, so it is no refusal.
    pub fn redacted_failure(&self) -> Option<Error> {
        let failure = self.failure.clone()?;
        Some(Error {
            message: self.secrets.redact(&failure.message),
            kind: ErrorKind::Other,
            ..failure
        })
    }
}

struct Refused {
    command: Command,
    error: Error,
    /// How many commands the engine had taken by then.
    taken_before: usize,
}

enum End {
    Over,
    Interrupted,
}

pub struct Follower<'a> {
    context: &'a RepoContext,
    options: Follow,
    /// Taken out of all but a card, which must show exactly what will run.
    secrets: Secrets,
    client: Client,
    board: Board,
    progress: Progress,
    signals: Signals,
    own: OwnWork,
    /// Those of its tasks that move.
    moving: BTreeSet<TaskKey>,
    /// The cards and warnings that have been shown.
    shown: BTreeSet<String>,
    replies: Vec<String>,
    failure: Option<Error>,
}

impl<'a> Follower<'a> {
    pub async fn attach(context: &'a RepoContext, options: Follow) -> Result<Self> {
        let own = OwnWork::from_now_on(&context.layout)?;
        let mut signals = Signals::listen()?;
        let hello = Hello {
            hosts: !options.detach,
            ..context.hello.clone()
        };

        let watch = async {
            let client = Client::start(&hello).await?;
            client
                .call(By::Cli, Command::Watch { panes: false })
                .await?;
            Result::<Client>::Ok(client)
        };

        let client = tokio::select! {
            client = watch => client?,
            () = signals.received() => return Err(Error::new("interrupted before anything started")),
        };

        let mut board = Board::default();
        board.absorb(&mut client.take());
        Ok(Self {
            progress: Progress::new(&board, context.secrets()),
            context,
            options,
            secrets: context.secrets(),
            client,
            board,
            signals,
            own,
            moving: BTreeSet::new(),
            shown: BTreeSet::new(),
            replies: Vec::new(),
            failure: None,
        })
    }

    /// Counts the coordinator's turns, and the batches that it proposes, as this command's.
    pub fn conversing(mut self) -> Self {
        self.own.converses = true;
        self
    }

    pub async fn start_fresh_thread(&self) -> Result<()> {
        self.client.call(By::Cli, Command::NewThread).await?;
        Ok(())
    }

    /// Counts the batches that come of these lists, once scoped or after an edit, as this command's.
    pub fn listing(mut self, lists: Vec<Listing>) -> Self {
        self.own.lists = lists;
        self
    }

    /// Sends the commands and follows them to their end. An error means that nothing started.
    pub async fn follow(
        mut self,
        by: By,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Followed> {
        let receipts = self.send_all(by, commands).await?;
        self.follow_receipts(by, receipts).await
    }

    /// For a command whose receipt decides what is sent next.
    pub async fn call(&mut self, command: Command) -> Result<Receipt> {
        let mut operator = Operator::default();
        tokio::select! {
            receipt = operator.call(&self.client, By::Cli, command) => receipt,
            () = self.signals.received() => Err(Error::new("interrupted")),
        }
    }

    /// Those that came while another program had the terminal were meant for that.
    pub fn forget_signals(&mut self) -> Result<()> {
        self.signals = Signals::listen()?;
        Ok(())
    }

    pub async fn follow_receipts(mut self, by: By, receipts: Vec<Receipt>) -> Result<Followed> {
        let end = self.watch(by, receipts).await;
        let permission = self.pending_permission();
        let engine_stays = self.leave().await;
        match end {
            Ok(End::Over) => {
                // The request ends with the agent, which ends with the engine.
                if !engine_stays && let Some(permission) = permission {
                    let hint = "Only a running agent can be answered: `fanout resume --detach`, then approve or reject what `fanout status` shows.";
                    self.failure = Some(Error::new(permission).hint(hint));
                }
            }
            Ok(End::Interrupted) => {
                let hint = if engine_stays {
                    "Others use the engine, so the work goes on. `fanout cancel TASK` or `fanout stop` ends it."
                } else {
                    "The work is saved, and `fanout resume` carries on."
                };
                self.failure = Some(Error::new("interrupted").hint(hint));
            }
            Err(error) => self.failure = Some(error),
        }

        // Each takes a while for a large plan.
        let layout = self.context.layout.clone();
        let state = own_thread::run(async move { link::state(&layout) });
        self.read_journal()?;
        drop(self.board);
        let usage = self.own.usage();
        let mut state = state.await??;
        // A killed engine's lock can outlast its socket by a moment.
        if !engine_stays {
            decide::as_stopped(&mut state, &clock::now());
        }

        let was_left_out =
            |task: &Task| task.replaced && !state.batch_of(task).tasks.contains(&task.key);
        let mut tasks = self.own.in_order;
        tasks.retain(|key| !state.tasks.get(key).is_some_and(was_left_out));
        Ok(Followed {
            state,
            tasks,
            usage,
            replies: self.replies,
            failure: self.failure,
            secrets: self.secrets,
        })
    }

    /// An error means that every command was refused. Otherwise the last refusal is the trouble.
    async fn send_all(
        &mut self,
        by: By,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Vec<Receipt>> {
        let mut operator = Operator::default();
        let mut receipts = Vec::new();
        let mut refused = Vec::new();
        for command in commands {
            match operator.call(&self.client, by, command.clone()).await {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => refused.push(Refused {
                    command,
                    error,
                    taken_before: receipts.len(),
                }),
            }
        }

        let mut errors = Vec::new();
        for Refused {
            command,
            error,
            taken_before,
        } in refused
        {
            if receipts.len() == taken_before {
                errors.push(error);
                continue;
            }
            // A later command may have cleared its way, as the retry of a task does for those that it blocks.
            match operator.call(&self.client, by, command).await {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => errors.push(error),
            }
        }

        let last = errors.pop();
        for error in &errors {
            print::error(error);
        }
        match last {
            Some(error) if receipts.is_empty() => return Err(error),
            last => self.failure = last,
        }
        Ok(receipts)
    }

    async fn watch(&mut self, by: By, receipts: Vec<Receipt>) -> Result<End> {
        for receipt in receipts {
            print::aside(self.secrets.redact(&receipt.text));
            self.own.batches.extend(&receipt.cards);
            self.own.batches.extend(
                receipt
                    .tasks
                    .iter()
                    .filter_map(|key| Some(self.board.task(*key)?.batch)),
            );
            self.adopt(receipt.tasks);
        }

        let mut update = self.client.take();
        loop {
            self.absorb(update)?;
            if let Some((request, batch)) = self.next_card() {
                self.show_card(by, request, batch).await?;
                update = self.client.take();
                // The card may have taken updates of its own, and its batch may have been amended.
                self.adopt(
                    self.board
                        .plan()
                        .filter(|task| task.batch == batch)
                        .map(|task| task.key)
                        .collect(),
                );
                for key in self.own.in_order.clone() {
                    self.note(key);
                }
                continue;
            }
            if let Some(request) = self.next_look() {
                look_request::answer(
                    &self.client,
                    &request,
                    &self.secrets.redact_values(&request.text),
                )
                .await;
                self.await_answer(&request).await?;
                update = self.client.take();
                continue;
            }
            if self.is_over() {
                return Ok(End::Over);
            }
            update = tokio::select! {
                update = self.client.next() => update?,
                () = self.signals.received() => {
                    print::aside("Saving the work...");
                    return Ok(End::Interrupted);
                }
            };
        }
    }

    fn is_over(&self) -> bool {
        let summary = &self.board.summary;
        let is_branch_moving = || {
            let mut plan = self.board.plan();
            !summary.idle && plan.any(|task| task.moving && task.branch == summary.branch)
        };
        let talking = self.own.converses && (summary.thinking || is_branch_moving());
        self.options.detach
            || (self.moving.is_empty() || summary.idle) && !talking && !summary.publishing
    }

    fn adopt(&mut self, tasks: Vec<TaskKey>) {
        for key in tasks {
            if self.own.add(key) {
                self.note(key);
            }
        }
    }

    fn absorb(&mut self, mut update: Update) -> Result<()> {
        let changed: Vec<_> = update.tasks.keys().copied().collect();
        let has_news =
            update.order.is_some() || changed.iter().any(|key| self.board.task(*key).is_none());
        // Such as the dependants of a task that is retried.
        let woken = update
            .tasks
            .values()
            .filter(|task| task.moving && self.own.batches.contains(&task.batch));
        let woken = woken.filter(|task| {
            self.board
                .task(task.key)
                .is_some_and(|before| !before.moving)
        });

        let woken = woken.map(|task| task.key).collect();
        self.board.absorb(&mut update);
        self.adopt(woken);
        if self.own.converses {
            for entry in update.thread {
                self.show_entry(entry);
            }
        }
        if has_news && (self.own.converses || !self.own.lists.is_empty()) {
            self.read_journal()?;
        }

        for key in changed {
            self.note(key);
        }
        for warning in &self.board.summary.warnings {
            if self.shown.insert(warning.clone()) {
                print::aside(format!(
                    "warning: {}",
                    self.secrets.redact(&text::one_line(warning))
                ));
            }
        }
        Ok(())
    }

    fn read_journal(&mut self) -> Result<()> {
        let proposed = self
            .own
            .read_journal(&self.context.layout, &self.board.summary.branch)?;
        self.adopt(proposed);
        Ok(())
    }

    fn show_entry(&mut self, mut entry: Entry) {
        entry.text = self.secrets.redact(&text::plain(&entry.text));
        match entry.voice {
            Voice::Coordinator => {
                print::tell(self.options.output.json, entry.text.trim());
                self.replies.push(entry.text);
                self.failure = None;
            }
            Voice::Error => self.failure = Some(Error::new(entry.text)),
            Voice::Tool | Voice::Notice => self
                .progress
                .print(&format!("coordinator: {}", text::one_line(&entry.text))),
            Voice::User | Voice::Note => {}
        }
    }

    /// Takes in a task's newest view, and prints a line if it has moved on.
    fn note(&mut self, key: TaskKey) {
        if !self.own.has(key) {
            return;
        }
        let Some(task) = self.board.task(key) else {
            return;
        };
        if task.moving {
            self.moving.insert(key);
        } else {
            self.moving.remove(&key);
        }
        if !self.options.detach {
            self.progress.note(task);
        }
    }

    /// Whether the engine stays. If not, this returns once it has saved the work, or at a further signal.
    async fn leave(&mut self) -> bool {
        self.options.detach
            || tokio::select! {
                reply = self.client.call(By::Cli, Command::Leave) => reply.is_ok(),
                () = self.signals.received() => false,
            }
    }
}
