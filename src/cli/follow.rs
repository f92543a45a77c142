//! Stays with the work that a command started: shows its cards and progress until nothing more can move.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::args::Follow;
use super::operator::Operator;
use super::report::Report;
use super::{RepoContext, card, has_terminal, print};
use crate::error::{Context, Error, Result};
use crate::link::frame::{Approval, Command, Entry, Hello, Receipt, Update};
use crate::link::{self, Board, Client};
use crate::plan::batch::{By, Listing, Source};
use crate::plan::decide;
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::Usage;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::plan::view::{Status, TaskView};
use crate::process::clock;
use crate::secrets::Secrets;
use crate::store::journal::{self, Cursor};
use crate::store::thread::Voice;
use crate::text;

const PROGRESS_BYTES: usize = 200;

/// What came of one command.
pub struct Followed {
    pub state: State,
    pub tasks: Vec<TaskKey>,
    /// What was charged for these tasks since the command began, and for the coordinator if it took part.
    pub usage: Usage,
    /// The coordinator's replies, in order.
    pub replies: Vec<String>,
    /// What cut it short, or went wrong outside any task.
    pub trouble: Option<Error>,
    pub secrets: Secrets,
}

impl Followed {
    pub fn report(&mut self) -> Report {
        Report::of_tasks(&mut self.state, &self.tasks, self.usage, &self.secrets)
    }
}

enum End {
    Over,
    Interrupted,
}

pub struct Follower<'a> {
    here: &'a RepoContext,
    options: Follow,
    /// Taken out of all but a card, which must show exactly what will run.
    secrets: Secrets,
    client: Client,
    board: Board,
    started: Instant,
    signals: [Signal; 3],
    /// The journal as far as it has been read for new batches and charges.
    cursor: Cursor,
    /// The coordinator's turns belong to this command.
    converses: bool,
    /// The task lists whose later batches belong to this command.
    lists: Vec<Listing>,
    tasks: Vec<TaskKey>,
    own: BTreeSet<TaskKey>,
    moving: BTreeSet<TaskKey>,
    /// The batches whose cards are this command's to show.
    batches: BTreeSet<BatchId>,
    charges: Vec<(Option<TaskKey>, Usage)>,
    /// The last progress line of each task, and the cards and warnings that have been shown.
    lines: BTreeMap<TaskKey, String>,
    shown: BTreeSet<String>,
    replies: Vec<String>,
    trouble: Option<Error>,
}

impl<'a> Follower<'a> {
    pub async fn attach(here: &'a RepoContext, options: Follow) -> Result<Self> {
        let (_, cursor) = journal::load(&here.layout)?;
        let listen = |kind| signal(kind).context("listen for signals");
        let mut signals = [
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
            listen(SignalKind::hangup())?,
        ];
        let hello = Hello {
            hosts: !options.detach,
            ..here.hello.clone()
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
            () = signalled(&mut signals) => return Err(Error::new("interrupted before anything started")),
        };

        let mut board = Board::default();
        board.absorb(&mut client.take());
        Ok(Self {
            lines: board
                .seen()
                .map(|task| (task.key, progress(task)))
                .collect(),
            here,
            options,
            secrets: here.secrets(),
            client,
            board,
            started: Instant::now(),
            signals,
            cursor,
            converses: false,
            lists: Vec::new(),
            tasks: Vec::new(),
            own: BTreeSet::new(),
            moving: BTreeSet::new(),
            batches: BTreeSet::new(),
            charges: Vec::new(),
            shown: BTreeSet::new(),
            replies: Vec::new(),
            trouble: None,
        })
    }

    /// Counts the coordinator's turns, and the batches that it proposes, as this command's.
    pub fn conversing(self, converses: bool) -> Self {
        Self { converses, ..self }
    }

    pub async fn start_fresh_thread(&self) -> Result<()> {
        self.client
            .call(By::Cli, Command::NewThread)
            .await
            .map(drop)
    }

    /// Counts the batches that come of these lists, once scoped or after an edit, as this command's.
    pub fn listing(self, lists: Vec<Listing>) -> Self {
        Self { lists, ..self }
    }

    /// Sends the commands and follows them to their end. An error means that nothing started.
    pub async fn follow(
        mut self,
        by: By,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Followed> {
        let (mut receipts, mut refused, mut operator) =
            (Vec::new(), Vec::new(), Operator::default());
        for command in commands {
            match operator.call(&self.client, by, command.clone()).await {
                Ok(receipt) => receipts.push(receipt),
                Err(refusal) => refused.push((command, refusal, receipts.len())),
            }
        }
        let mut refusals = Vec::new();
        for (command, refusal, taken_before) in refused {
            // A later command may have cleared its way, as the retry of a task does for those that it blocks.
            let again = if receipts.len() > taken_before {
                operator.call(&self.client, by, command).await
            } else {
                Err(refusal)
            };
            match again {
                Ok(receipt) => receipts.push(receipt),
                Err(refusal) => refusals.push(refusal),
            }
        }
        self.trouble = refusals.pop();
        refusals.iter().for_each(print::error);
        if let Some(refusal) = self.trouble.take_if(|_| receipts.is_empty()) {
            return Err(refusal);
        }
        let end = self.watch(by, receipts).await;
        let is_own = |key: &Option<TaskKey>| key.is_some_and(|key| self.own.contains(&key));
        let permission = self
            .board
            .summary
            .requests
            .iter()
            .find(|it| it.kind == "permission" && is_own(&it.key));
        let permission = permission.map(|request| request.text.clone());
        let engine_stays = self.leave().await;
        match end {
            // The request ends with the agent, which ends with the engine.
            Ok(End::Over) => {
                if let Some(permission) =
                    permission.filter(|_| !engine_stays && !self.options.detach)
                {
                    self.trouble = Some(Error::new(text::one_line(&permission)).hint(
                        "Only a running agent can be answered: `fanout resume --detach`, then approve or reject what `fanout status` shows.",
                    ));
                }
            }
            Ok(End::Interrupted) => {
                self.trouble = Some(Error::new("interrupted").hint(match engine_stays {
                    true => {
                        "Others use the engine, so the work goes on. `fanout cancel TASK` or `fanout stop` ends it."
                    }
                    false => "The work is saved, and `fanout resume` carries on.",
                }));
            }
            Err(error) => self.trouble = Some(error),
        }
        self.read_journal()?;
        let own =
            |payer: &Option<TaskKey>| payer.map_or(self.converses, |task| self.own.contains(&task));
        let usage = self
            .charges
            .iter()
            .filter(|(payer, _)| own(payer))
            .map(|(_, usage)| *usage)
            .sum();
        let mut state = link::state(&self.here.layout)?;
        // A killed engine's lock can outlast its socket by a moment.
        if !engine_stays {
            decide::as_stopped(&mut state, &clock::now());
        }
        let was_left_out =
            |task: &Task| task.replaced && !state.batch_of(task).tasks.contains(&task.key);
        self.tasks
            .retain(|key| !state.tasks.get(key).is_some_and(was_left_out));
        Ok(Followed {
            state,
            tasks: self.tasks,
            usage,
            replies: self.replies,
            trouble: self.trouble,
            secrets: self.secrets,
        })
    }

    async fn watch(&mut self, by: By, receipts: Vec<Receipt>) -> Result<End> {
        for receipt in receipts {
            print::aside(self.secrets.redact(&receipt.text));
            self.batches.extend(&receipt.cards);
            self.batches.extend(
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
                self.own.clone().into_iter().for_each(|key| self.note(key));
                continue;
            }
            if self.is_over() {
                return Ok(End::Over);
            }
            update = tokio::select! {
                update = self.client.next() => update?,
                () = signalled(&mut self.signals) => {
                    print::aside("Saving the work...");
                    return Ok(End::Interrupted);
                }
            };
        }
    }

    fn is_over(&self) -> bool {
        let summary = &self.board.summary;
        let talking = self.converses && (summary.thinking || !summary.idle);
        self.options.detach
            || (self.moving.is_empty() || summary.idle) && !talking && !summary.publishing
    }

    fn adopt(&mut self, tasks: Vec<TaskKey>) {
        for key in tasks {
            if self.own.insert(key) {
                self.tasks.push(key);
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
            .filter(|task| task.moving && self.batches.contains(&task.batch));
        let woken = woken.filter(|task| {
            self.board
                .task(task.key)
                .is_some_and(|before| !before.moving)
        });
        let woken = woken.map(|task| task.key).collect();
        self.board.absorb(&mut update);
        self.adopt(woken);
        if self.converses {
            update.thread.into_iter().for_each(|entry| self.hear(entry));
        }
        if has_news && (self.converses || !self.lists.is_empty()) {
            self.read_journal()?;
        }
        changed.into_iter().for_each(|key| self.note(key));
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
        let mut proposed = Vec::new();
        journal::read(&self.here.layout, &mut self.cursor, |line| {
            for event in line.events {
                match event {
                    Event::Charged { payer, usage, .. } => self.charges.push((payer.task, usage)),
                    Event::Proposed {
                        batch,
                        header,
                        tasks,
                    } if self.converses
                        && (header.source == Source::Coordinator || header.sequel)
                        || header
                            .listing
                            .as_ref()
                            .is_some_and(|listing| self.lists.contains(listing)) =>
                    {
                        self.batches.insert(batch);
                        proposed.extend(tasks);
                    }
                    Event::Amended { batch, tasks, .. } if self.batches.contains(&batch) => {
                        proposed.extend(tasks)
                    }
                    _ => {}
                }
            }
            Some(())
        })?;
        self.adopt(proposed);
        Ok(())
    }

    fn hear(&mut self, mut entry: Entry) {
        entry.text = self.secrets.redact(&text::plain(&entry.text));
        match entry.voice {
            Voice::Coordinator => {
                print::tell(self.options.output.json, entry.text.trim());
                self.replies.push(entry.text);
                self.trouble = None;
            }
            Voice::Error => self.trouble = Some(Error::new(entry.text)),
            Voice::Tool | Voice::Notice => {
                self.tick(&format!("coordinator: {}", text::one_line(&entry.text)))
            }
            Voice::User | Voice::Note => {}
        }
    }

    /// Takes in a task's newest view, and prints a line if it has moved on.
    fn note(&mut self, key: TaskKey) {
        let Some(task) = self.board.task(key).filter(|_| self.own.contains(&key)) else {
            return;
        };
        if task.moving {
            self.moving.insert(key);
        } else {
            self.moving.remove(&key);
        }
        let line = progress(task);
        let is_news = self
            .lines
            .insert(key, line.clone())
            .is_none_or(|last| last != line);
        let is_quiet =
            task.state == Status::Proposed || task.trail.is_empty() && task.reason.is_none();
        if is_news && !is_quiet && !self.options.detach {
            self.tick(&line);
        }
    }

    fn tick(&self, line: &str) {
        let (seconds, line) = (self.started.elapsed().as_secs(), self.secrets.redact(line));
        print::aside(format!(
            "{:>2}:{:02} {}",
            seconds / 60,
            seconds % 60,
            text::clip(&line, PROGRESS_BYTES)
        ));
    }

    fn next_card(&mut self) -> Option<(String, BatchId)> {
        let cards = self
            .board
            .summary
            .requests
            .iter()
            .filter(|request| request.kind == "batch");
        let mut cards = cards.filter_map(|request| Some((request.id.clone(), request.batch?)));
        cards.find(|(request, batch)| {
            self.batches.contains(batch) && self.shown.insert(request.clone())
        })
    }

    async fn show_card(&mut self, by: By, request: String, batch: BatchId) -> Result<()> {
        if !self.options.yes && has_terminal() {
            return crate::tui::card(
                &self.here.repo,
                &self.here.hello,
                &self.client,
                &mut self.board,
                &request,
            )
            .await;
        }
        if self.options.yes && by != By::Yes {
            let approval = Approval {
                request: request.clone(),
                ..Approval::default()
            };
            if self
                .client
                .call(By::Yes, Command::Approve(approval))
                .await
                .is_ok()
            {
                return Ok(());
            }
        }
        let state = link::state(&self.here.layout)?;
        let why = match self.options.yes {
            true => "Only a person may approve it",
            false => "There is no terminal to approve it on, and no --yes",
        };
        if let Some(batch) = state.batches.get(&batch) {
            let card = card::text(&state.card(batch));
            print::tell(
                self.options.output.json,
                format!("{card}{why}: `fanout approve {request}` starts it."),
            );
        }
        Ok(())
    }

    /// Whether the engine stays. If not, this returns once it has saved the work, or at a further signal.
    async fn leave(&mut self) -> bool {
        self.options.detach
            || tokio::select! {
                reply = self.client.call(By::Cli, Command::Leave) => reply.is_ok(),
                () = signalled(&mut self.signals) => false,
            }
    }
}

async fn signalled([interrupt, terminate, hangup]: &mut [Signal; 3]) {
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
}

fn progress(task: &TaskView) -> String {
    let detail = match (&task.commit, &task.reason, task.trail.as_slice()) {
        (Some(commit), ..) => format!(" {}", commit.short()),
        (_, Some(reason), _) => format!(
            ": {}",
            reason
                .lines()
                .next()
                .unwrap_or_default()
                .trim_end_matches(':')
        ),
        (.., [.., before, now]) if task.state == Status::Working => {
            format!(": {now}, after {before}")
        }
        _ if task.state == Status::Working => format!(": {}", task.profile),
        _ => String::new(),
    };
    format!("{} {}{detail}", task.id, task.state.name())
}
