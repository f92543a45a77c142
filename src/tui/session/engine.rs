//! The connection. An engine that was stopped is started again only by a command of the user's.

use super::{Session, saved};
use crate::error::{Error, Result};
use crate::link::frame::{Command, Summary, Update};
use crate::link::{self, Client};
use crate::plan::batch::By;
use crate::tui::app::pending::Pending;

/// What to do if no engine is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    Start,
    StayDetached,
}

impl Session {
    pub(super) fn connect(&mut self, if_absent: IfAbsent) {
        if self.connecting {
            return;
        }
        self.connecting = true;
        if if_absent == IfAbsent::Start && self.app.pending.is_none() {
            self.app.pending = Some(Pending::Connection {
                since: self.app.now,
            });
        }

        let hello = self.hello.clone();
        let attach = async move {
            let client = match if_absent {
                IfAbsent::Start => Some(Client::start(&hello).await?),
                IfAbsent::StayDetached => Client::connect(&hello).await?,
            };
            if let Some(client) = &client {
                client.call(By::Key, Command::Watch { panes: true }).await?;
            }
            Ok(client)
        };
        self.spawn(attach, Self::attached);
    }

    fn attached(&mut self, client: Result<Option<Client>>) {
        self.connecting = false;
        self.app
            .pending
            .take_if(|pending| matches!(pending, Pending::Connection { .. }));
        match client {
            Ok(Some(client)) => {
                self.app.attached(client.take());
                self.client = Some(client);
                if !self.visited {
                    self.visited = true;
                    if let Some(visit) = saved::read(&self.layout).visit {
                        self.app.welcome_back(visit);
                    }
                    self.offer_what_is_left();
                }
                for (by, command) in std::mem::take(&mut self.unsent) {
                    self.send(by, command);
                }
            }
            Ok(None) if self.unsent.is_empty() => {}
            Ok(None) => self.connect(IfAbsent::Start),
            Err(error) if !self.visited => self.ending = Some(Err(error)),
            Err(error) => {
                for (_, command) in std::mem::take(&mut self.unsent) {
                    self.app.replied(command, Err(error.clone()));
                }
                self.app.error = Some(error);
            }
        }
    }

    /// Puts stopped batches, or a plan that only git knows, on a card. It never undoes a pause of running work.
    fn offer_what_is_left(&mut self) {
        let board = &self.app.board;
        let stopped = self.app.has_stopped_work();
        let would_unpause = board.summary.paused && (!stopped || self.app.is_busy());
        if would_unpause || !(stopped || board.order.is_empty()) {
            return;
        }
        let Some(client) = self.client.clone() else {
            return;
        };
        let resume = async move { client.call(By::Cli, Command::Resume).await };
        self.queue(resume, |session, result| {
            session.app.error = session.app.error.take().or(result.err());
        });
    }

    pub(super) fn send(&mut self, by: By, command: Command) {
        let Some(client) = self.client.clone() else {
            self.unsent.push_back((by, command));
            return self.connect(IfAbsent::Start);
        };
        let call = async move {
            let result = client.call(by, command.clone()).await;
            (command, result)
        };
        self.queue(call, |session, (command, result)| {
            if let Some(client) = &session.client {
                session.app.update(client.take());
            }
            if matches!(command, Command::SwitchThread { .. }) && result.is_ok() {
                // A later engine must be told too.
                session.hello.flags.branch = Some(session.app.board.summary.branch.clone());
            }
            session.app.replied(command, result);
        });
    }

    /// Leaves once the engine has saved its work and gone, or at once if there is none.
    pub(super) fn stop_and_leave(&mut self) {
        let Some(client) = self.client.clone() else {
            self.ending = Some(Ok(()));
            return;
        };
        self.app.pending = Some(Pending::Stop);
        let stop = async move { client.stop_engine(By::Key).await };
        self.queue(stop, |session, result| match result {
            Ok(_) => session.ending = Some(Ok(())),
            Err(error) => {
                session.app.pending = None;
                session.app.error = Some(error);
            }
        });
    }

    /// Leaving a card that stands alone declines its batch.
    pub(super) fn decline_card(&mut self) {
        if let Some(card) = self.app.card_request() {
            let request = card.id.clone();
            self.app.pending = Some(Pending::Decline);
            self.send(
                By::Key,
                Command::Reject {
                    request,
                    words: None,
                },
            );
        }
    }

    /// Shows the plan as the journal has it, so that nothing looks as if it were still running.
    pub(super) fn lost(&mut self, why: Error) {
        self.client = None;
        if self.app.card_only {
            self.ending = Some(Err(why));
            return;
        }
        if self.app.pending == Some(Pending::Stop) {
            self.ending = Some(Ok(()));
            return;
        }

        let mut summary = Summary {
            branch: self.app.board.summary.branch.clone(),
            meter: self.app.board.summary.meter.clone(),
            idle: true,
            ..Summary::default()
        };
        let mut update = Update::default();
        if let Ok(state) = link::state(&self.layout) {
            for task in state.plan() {
                update.tasks.insert(task.key, state.view(task));
            }
            let requests = state.requests.iter().map(|it| state.request_view(it));
            summary.requests = requests.filter(|it| it.branch == summary.branch).collect();
        }
        update.summary = Some(summary);
        self.app.lost_engine(&why, update);
        self.connect(IfAbsent::StayDetached);
    }
}
