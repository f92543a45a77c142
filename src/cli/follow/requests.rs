//! The cards and other requests that come of a command's own work, and how each is put to the user.

use super::Follower;
use crate::cli::{card, has_terminal, print};
use crate::error::Result;
use crate::link::frame::{Approval, Command};
use crate::plan::batch::By;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::view::RequestView;
use crate::{link, text};

impl Follower<'_> {
    /// What an agent of one of its tasks asks to be allowed.
    pub(super) fn pending_permission(&self) -> Option<String> {
        let is_own = |key: Option<TaskKey>| key.is_some_and(|key| self.own.has(key));
        let mut requests = self.board.summary.requests.iter();
        let request = requests.find(|request| request.holds_agent && is_own(request.key))?;
        Some(text::one_line(&request.text))
    }

    /// A request of its own coordinator or explorers to run a command. A detached one is left for `fanout approve`.
    pub(super) fn next_look(&mut self) -> Option<RequestView> {
        let is_own_thread = |request: &RequestView| {
            self.own.converses && request.branch == self.board.summary.branch
        };
        let is_own = |request: &RequestView| {
            request
                .key
                .map_or(is_own_thread(request), |key| self.own.has(key))
        };
        let mut requests = self.board.summary.requests.iter();
        let request = requests.find(|request| {
            request.is_look && is_own(request) && !self.shown.contains(&request.id)
        });
        let request = request.filter(|_| !self.options.detach)?.clone();
        self.shown.insert(request.id.clone());
        Some(request)
    }

    /// Until the board has the answer, an explorer seems to stand still.
    pub(super) async fn await_answer(&mut self, request: &RequestView) -> Result<()> {
        while self
            .board
            .summary
            .requests
            .iter()
            .any(|pending| pending.id == request.id)
        {
            let update = self.client.next().await?;
            self.absorb(update)?;
        }
        Ok(())
    }

    pub(super) fn next_card(&mut self) -> Option<(String, BatchId)> {
        let cards = self
            .board
            .summary
            .requests
            .iter()
            .filter(|request| request.kind == "batch");
        let mut cards = cards.filter_map(|request| Some((request.id.clone(), request.batch?)));
        cards.find(|(request, batch)| {
            self.own.batches.contains(batch) && self.shown.insert(request.clone())
        })
    }

    pub(super) async fn show_card(
        &mut self,
        by: By,
        request: String,
        batch: BatchId,
    ) -> Result<()> {
        if !self.options.yes && has_terminal() {
            return crate::tui::card(
                &self.context.repo,
                &self.context.hello,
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

        let state = link::state(&self.context.layout)?;
        let why = if self.options.yes {
            "Only a person may approve it"
        } else {
            "There is no terminal to approve it on, and no --yes"
        };
        if let Some(batch) = state.batches.get(&batch) {
            let card = state.card(batch);
            let adds = match card.missed().next() {
                Some(_) => " With --add-missed, its scopes first gain the files above.",
                None => "",
            };
            let card = card::text(&card);
            print::tell(
                self.options.output.json,
                format!("{card}{why}: `fanout approve {request}` starts it.{adds}"),
            );
        }
        Ok(())
    }
}
