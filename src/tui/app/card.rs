//! The card on screen, its edits and its clock. Only a revision that was drawn can be approved. The clock runs
//! while the card is in sight and the draft is empty, and any key stops it for good.

use std::collections::BTreeSet;

use super::prompt::{Prompt, Purpose, Step};
use super::{App, Effect, Focus, PageKind};
use crate::error::{Context, Result};
use crate::link::frame::{Approval, Command};
use crate::plan::batch::By;
use crate::plan::card::{Card, CardTask};
use crate::plan::file::PlanFile;
use crate::plan::id::BatchId;
use crate::plan::money::Usage;
use crate::plan::packet::List;
use crate::plan::view::RequestView;
use crate::tui::keys::Action;
use crate::tui::text::pager::Pager;
use crate::tui::text::row::Row;
use crate::tui::view;

/// After so long without a tick, the machine slept or the process was stopped, and nobody saw the card.
const ABSENCE_MS: u64 = 5_000;

#[derive(Default)]
pub struct Cards {
    pub shown: Option<ShownCard>,
    /// The batch to show, where several wait.
    pub wanted: Option<BatchId>,
    /// The request whose card was last asked for.
    loading: Option<String>,
    /// An amendment is on its way, so the old card stays until the new one comes.
    pub amending: bool,
    /// What the user asked to start, if tasks had to be left out first.
    starting: Option<Card>,
    stopped: BTreeSet<BatchId>,
    /// The clock was running when the last frame was drawn.
    counting: bool,
}

#[derive(Default)]
pub struct ShownCard {
    pub card: Card,
    /// The plan's own checks, which an amended plan repeats.
    verify: Vec<String>,
    pub left_out: BTreeSet<String>,
    pub at: usize,
    pub rows: Vec<Row>,
    /// The first row of each task.
    pub starts: Vec<usize>,
    /// The tasks that are not left out, and what they may cost.
    pub kept_count: usize,
    pub kept_estimate: Usage,
    /// The scope of one of those probably misses a file.
    pub misses_files: bool,
    pub pager: Pager,
    pub left_ms: u64,
    seen: bool,
    /// Text from the editor that was refused, kept for another try.
    edited: Option<String>,
}

impl ShownCard {
    pub fn kept(&self) -> impl Iterator<Item = &CardTask> {
        self.card
            .tasks
            .iter()
            .filter(|task| !self.left_out.contains(&task.view.id))
    }

    fn plan(&self, tasks: impl Iterator<Item = CardTask>) -> PlanFile {
        let tasks = tasks.map(|task| task.packet).collect();
        PlanFile {
            goal: self.card.goal.clone(),
            verify: List(self.verify.clone()),
            tasks,
        }
    }

    fn amendment(&self, plan: PlanFile) -> Command {
        Command::Amend {
            request: self.card.request.clone(),
            plan: Some(plan),
            budget: None,
        }
    }

    /// Offers to give the current task another of these profiles, or says why not.
    fn profile_menu(&self, profiles: &[String]) -> Result<Prompt, &'static str> {
        let task = self.card.tasks.get(self.at).ok_or("There is no task.")?;
        if task.packet.run.is_some() {
            return Err("A command does this task, so it has no profile.");
        }
        if profiles.is_empty() {
            return Err("There is no profile to choose; `fanout doctor` says how to add one.");
        }
        let option = |name: &String| {
            let mut plan = self.plan(self.card.tasks.iter().cloned());
            plan.tasks[self.at].profile = Some(name.clone());
            (name.clone(), Step::Send(self.amendment(plan)))
        };
        let current = profiles.iter().position(|name| *name == task.view.profile);
        Ok(Prompt::Menu {
            title: format!("The profile of {}", task.view.id),
            options: profiles.iter().map(option).collect(),
            at: current.unwrap_or(0),
        })
    }

    pub fn select(&mut self, at: usize) {
        self.at = at.min(self.starts.len().saturating_sub(1));
        let Some(start) = self.starts.get(self.at).copied() else {
            return;
        };
        let end = self
            .starts
            .get(self.at + 1)
            .copied()
            .unwrap_or(self.rows.len())
            - 1;
        self.pager.reveal(&self.rows, start..=end);
    }

    /// Leaving a task out takes its dependants along; putting it back brings what it depends on.
    fn toggle(&mut self) {
        let Some(task) = self.card.tasks.get(self.at) else {
            return;
        };
        let leave = !self.left_out.contains(&task.view.id);
        let mut moved = BTreeSet::from([&task.view.id]);
        loop {
            let before = moved.len();
            for CardTask { view, .. } in &self.card.tasks {
                if leave && view.after.iter().any(|id| moved.contains(id)) {
                    moved.insert(&view.id);
                } else if !leave && moved.contains(&view.id) {
                    moved.extend(&view.after);
                }
            }
            if moved.len() == before {
                break;
            }
        }
        if leave {
            self.left_out.extend(moved.into_iter().cloned())
        } else {
            self.left_out.retain(|id| !moved.contains(id))
        }
        view::card::lay_out(self);
    }
}

fn approval_of(card: &Card) -> Command {
    Command::Approve(Approval {
        request: card.request.clone(),
        ..Approval::default()
    })
}

/// Whether approving `new` allows nothing that `shown` did not show.
fn allows_the_same(shown: &Card, new: &Card) -> bool {
    let settings = |task: &CardTask| {
        (
            task.packet.clone(),
            task.view.checks.clone(),
            task.view.profile.clone(),
        )
    };
    (shown.batch, &shown.branch, &shown.untrusted, shown.budget)
        == (new.batch, &new.branch, &new.untrusted, new.budget)
        && new
            .warnings
            .iter()
            .all(|warning| shown.warnings.contains(warning))
        && shown
            .tasks
            .iter()
            .map(settings)
            .eq(new.tasks.iter().map(settings))
}

impl App {
    /// The request whose card belongs on screen.
    pub fn card_request(&self) -> Option<&RequestView> {
        let cards = || {
            self.board
                .summary
                .requests
                .iter()
                .filter(|request| request.kind == "batch")
        };
        let wanted = cards().find(|request| request.batch == self.cards.wanted);
        if self.card_only {
            wanted
        } else {
            wanted.or(cards().next())
        }
    }

    /// Brings the card in line with the plan.
    pub(super) fn follow_cards(&mut self) {
        if self.cards.amending {
            return;
        }
        let request = self
            .card_request()
            .and_then(|request| Some((request.id.clone(), request.batch?)));
        let due = request.as_ref().map(|(_, batch)| *batch);
        self.cards.wanted = due.or(self.cards.wanted);
        if self
            .cards
            .shown
            .take_if(|shown| Some(shown.card.batch) != due)
            .is_some()
        {
            self.cards.starting = None;
            if self.focus == Focus::Card {
                self.focus = Focus::Composer;
                self.zoomed = false;
            }
        }
        let (request, batch) = request.unzip();
        if std::mem::replace(&mut self.cards.loading, request) != self.cards.loading {
            self.effects.extend(batch.map(Effect::LoadCard));
        }
    }

    pub fn card_loaded(&mut self, card: Card, verify: Vec<String>) {
        if self.cards.loading.as_ref() != Some(&card.request) {
            return;
        }
        if self
            .cards
            .starting
            .take()
            .is_some_and(|shown| allows_the_same(&shown, &card))
        {
            self.send(approval_of(&card));
        }

        let ShownCard {
            mut left_out, at, ..
        } = self.cards.shown.take().unwrap_or_default();
        left_out.retain(|id| card.tasks.iter().any(|task| task.view.id == *id));
        let left_ms = card.countdown_secs.saturating_mul(1000);
        let at = at.min(card.tasks.len().saturating_sub(1));
        let mut shown = ShownCard {
            card,
            verify,
            left_out,
            at,
            left_ms,
            pager: Pager::at_start(),
            ..ShownCard::default()
        };
        view::card::lay_out(&mut shown);
        self.cards.shown = Some(shown);
        self.cards.counting = false;
    }

    pub(super) fn show_card(&mut self, batch: BatchId) {
        self.cards.wanted = Some(batch);
        self.follow_cards();
        self.views.clear();
        self.focus = Focus::Composer;
        self.zoomed = false;
    }

    /// The timer may still start the card on screen.
    pub fn has_clock(&self) -> bool {
        let Some(ShownCard { card, .. }) = &self.cards.shown else {
            return false;
        };
        let allowed = self
            .card_request()
            .is_some_and(|request| request.clock && request.id == card.request);
        allowed && !self.detached && !self.cards.stopped.contains(&card.batch)
    }

    pub fn is_counting(&self) -> bool {
        self.cards.counting
    }

    pub fn stop_clock(&mut self) {
        self.cards.counting = false;
        if let Some(RequestView {
            id,
            batch: Some(batch),
            clock: true,
            ..
        }) = self.card_request().cloned()
            && self.cards.stopped.insert(batch)
            && !self.detached
        {
            self.send(Command::StopClock { request: id });
        }
    }

    pub fn frame_drawn(&mut self) {
        let typing = !self.composer.editor.text().is_empty() || self.prompt.is_some();
        self.cards.counting = self.drawn.card && self.has_clock() && !typing;
        if let Some(shown) = &mut self.cards.shown {
            shown.seen |= self.drawn.card;
        }
    }

    pub(super) fn count_down(&mut self, elapsed_ms: u64) {
        let running = self.cards.counting && self.has_clock();
        if !running {
            return;
        }
        let Some(shown) = &mut self.cards.shown else {
            return;
        };
        if elapsed_ms > ABSENCE_MS {
            return self.stop_clock();
        }
        shown.left_ms = shown.left_ms.saturating_sub(elapsed_ms);
        if shown.left_ms == 0 {
            self.cards.stopped.insert(shown.card.batch);
            self.effects
                .push(Effect::Send(By::Timer, approval_of(&shown.card)));
        }
    }

    pub(super) fn amend(&mut self, command: Command) {
        self.cards.amending = true;
        self.send(command);
    }

    pub(super) fn amended(&mut self, accepted: bool) {
        self.cards.amending = false;
        if !accepted {
            self.cards.starting = None;
        }
        self.follow_cards();
    }

    pub fn batch_edited(&mut self, text: String) -> Result<()> {
        let Some(shown) = &mut self.cards.shown else {
            return Ok(());
        };
        let plan = PlanFile::parse("the batch", shown.edited.insert(text))?;
        let amendment = shown.amendment(plan);
        self.amend(amendment);
        Ok(())
    }

    pub(super) fn act_on_card(&mut self, action: Action) -> Result<()> {
        let Some(shown) = &mut self.cards.shown else {
            self.say("No batch is waiting.");
            return Ok(());
        };
        let request = shown.card.request.clone();
        match action {
            _ if self.cards.amending => {}
            _ if !shown.seen => {
                let batch = shown.card.batch;
                self.show_card(batch);
            }
            Action::Start | Action::CardStart if shown.left_out.is_empty() => {
                let approval = approval_of(&shown.card);
                self.send(approval);
            }
            Action::Start | Action::CardStart if shown.kept().next().is_none() => {
                self.say("Every task is left out.")
            }
            Action::Start | Action::CardStart => {
                self.cards.starting = Some(Card {
                    tasks: shown.kept().cloned().collect(),
                    ..shown.card.clone()
                });
                let amendment = shown.amendment(shown.plan(shown.kept().cloned()));
                self.amend(amendment);
            }
            Action::Decline | Action::CardDecline => self.send(Command::Reject {
                request,
                words: None,
            }),
            Action::LeaveOut => shown.toggle(),
            Action::AddMissed if !shown.misses_files => {
                self.say("No scope is known to miss a file.")
            }
            Action::AddMissed => {
                let mut plan = shown.plan(shown.card.tasks.iter().cloned());
                for (packet, task) in plan.tasks.iter_mut().zip(&shown.card.tasks) {
                    if !shown.left_out.contains(&task.view.id) {
                        *packet = task.packet_with_missed();
                    }
                }
                let amendment = shown.amendment(plan);
                self.amend(amendment);
            }
            Action::SendBack => {
                self.prompt = Some(Prompt::words(
                    "Send the batch back",
                    Purpose::SendBack { request },
                ))
            }
            Action::Budget => {
                let title = format!(
                    "The batch's budget in dollars, now {}",
                    shown.card.budget.usd
                );
                self.prompt = Some(Prompt::words(title, Purpose::Budget { request }));
            }
            Action::EditBatch => {
                let plan = toml::to_string(&shown.plan(shown.kept().cloned()))
                    .context("write the batch")?;
                self.effects
                    .push(Effect::EditBatch(shown.edited.clone().unwrap_or(plan)));
            }
            Action::ReadPacket => {
                if let Some(CardTask { view, packet, .. }) = shown.card.tasks.get(shown.at) {
                    let title = format!("Brief of {}", view.id);
                    let rows = view::pages::packet(packet, &view.checks);
                    self.open_page(PageKind::Packet, title, rows);
                }
            }
            Action::Profile => match shown.profile_menu(&self.settings.profiles) {
                Ok(menu) => self.prompt = Some(menu),
                Err(why) => self.say(why),
            },
            _ => {}
        }
        Ok(())
    }
}
