//! The connection. An engine that was stopped is started again only by a command of the user's.

use super::{Session, Then, recall};
use crate::error::{Error, Result};
use crate::link::frame::{Command, Summary, Update};
use crate::link::{self, Client};
use crate::plan::batch::By;

impl Session {
    /// Attaches to the engine. With `start`, it starts one if none is running.
    pub(super) fn connect(&mut self, start: bool) {
        if std::mem::replace(&mut self.connecting, true) {
            return;
        }
        let hello = self.hello.clone();
        let attach = async move {
            let client = if start {
                Some(Client::start(&hello).await?)
            } else {
                Client::connect(&hello).await?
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
        match client {
            Ok(Some(client)) => {
                self.app.attached(client.take());
                self.client = Some(client);
                if !std::mem::replace(&mut self.visited, true) {
                    recall::read(&self.layout)
                        .visit
                        .into_iter()
                        .for_each(|visit| self.app.welcome_back(visit));
                    self.offer_what_is_left();
                }
                std::mem::take(&mut self.unsent)
                    .into_iter()
                    .for_each(|(by, command)| self.send(by, command));
            }
            Ok(None) if self.unsent.is_empty() => {}
            Ok(None) => self.connect(true),
            Err(error) if !self.visited => self.ending = Some(Err(error)),
            Err(error) => {
                let unsent = std::mem::take(&mut self.unsent);
                unsent
                    .into_iter()
                    .for_each(|(_, command)| self.app.replied(command, Err(error.clone())));
            }
        }
    }

    /// Puts stopped batches, or a plan that only git knows, on a card. It never undoes a pause of running work.
    fn offer_what_is_left(&mut self) {
        let (board, stopped) = (&self.app.board, self.app.has_stopped_work());
        let would_unpause = board.summary.paused && (!stopped || self.app.is_busy());
        if let Some(client) = self
            .client
            .clone()
            .filter(|_| (stopped || board.order.is_empty()) && !would_unpause)
        {
            self.jobs.push(Box::pin(async move {
                let result = client.call(By::Cli, Command::Resume).await;
                Box::new(move |session: &mut Self| {
                    session.app.error = session.app.error.take().or(result.err())
                }) as Then
            }));
        }
    }

    pub(super) fn send(&mut self, by: By, command: Command) {
        let Some(client) = self.client.clone() else {
            self.unsent.push_back((by, command));
            return self.connect(true);
        };
        self.jobs.push(Box::pin(async move {
            let result = client.call(by, command.clone()).await;
            Box::new(move |session: &mut Self| {
                session.app.update(client.take());
                session.app.replied(command, result);
            }) as Then
        }));
    }

    /// Shows the plan as the journal has it, so that nothing looks as if it were still running.
    pub(super) fn lost(&mut self, why: Error) {
        self.client = None;
        if self.app.card_only {
            self.ending = Some(Err(why));
            return;
        }
        let meter = self.app.board.summary.meter.clone();
        let mut update = Update {
            summary: Some(Summary {
                meter,
                idle: true,
                ..Summary::default()
            }),
            ..Update::default()
        };
        if let (Ok(state), Some(summary)) = (link::state(&self.layout), &mut update.summary) {
            update.tasks = state
                .plan()
                .into_iter()
                .map(|task| (task.key, state.view(task)))
                .collect();
            summary.requests = state
                .requests
                .iter()
                .map(|request| state.request_view(request))
                .collect();
        }
        self.app.lost_engine(&why, update);
        self.connect(false);
    }
}
