//! Moving the focus, the selection and the scroll position; searching and copying.

use super::prompt::{Prompt, Purpose};
use super::{App, Effect, Focus, Part, View};
use crate::plan::id::TaskKey;
use crate::text;
use crate::tui::keys::Action;
use crate::tui::text::pager::{self, Direction, Lines, Pager};

impl App {
    pub(super) fn set_focus(&mut self, focus: Focus) {
        if self.focus != focus {
            self.views.clear();
            self.release_cursor();
            self.focus = focus;
            self.zoomed = false;
            self.composer.completion = None;
        }
        if matches!(focus, Focus::Plan | Focus::Panes) {
            // The grid starts on a task that has a pane, so that taking the focus moves nothing.
            let has_pane = |key: &TaskKey| focus == Focus::Plan || self.drawn.grid.contains(key);
            let first = self
                .drawn
                .grid
                .first()
                .or(self.board.order.first())
                .copied();
            self.selected = self.selected.filter(has_pane).or(first);
        }
    }

    /// A text that loses the focus drops its cursor, and follows its end again if that is in sight.
    pub(super) fn release_cursor(&mut self) {
        if let Some((pager, lines)) = self
            .text_of(self.part())
            .filter(|(pager, _)| pager.cursor.is_some())
        {
            pager.anchor = None;
            pager.scroll(lines, 0);
        }
    }

    pub(super) fn move_focus(&mut self, direction: Direction) {
        if let Some(View::Review(review)) = self.views.last_mut() {
            review.on_evidence ^= true;
            return;
        }
        let exists = |focus: &Focus| match focus {
            Focus::Composer => true,
            Focus::Card => self.cards.shown.is_some(),
            Focus::Plan | Focus::Panes => !self.card_only && !self.board.order.is_empty(),
            Focus::Thread => !self.card_only,
        };

        let ring: Vec<_> = [
            Focus::Composer,
            Focus::Card,
            Focus::Plan,
            Focus::Panes,
            Focus::Thread,
        ]
        .into_iter()
        .filter(exists)
        .collect();
        let at = ring
            .iter()
            .position(|focus| *focus == self.focus)
            .unwrap_or(0);
        let steps = match direction {
            Direction::Down => 1,
            Direction::Up => ring.len() - 1,
        };
        self.set_focus(ring[(at + steps) % ring.len()]);
    }

    pub(super) fn text_of(&mut self, part: Part) -> Option<(&mut Pager, &dyn Lines)> {
        // From the composer, keys scroll the card where it hides the thread.
        let hidden = self.card_only || self.drawn.card && self.thread.pager.shown.is_empty();
        Some(match (part, self.views.last_mut()) {
            (Part::Composer | Part::Thread, _) if part == Part::Thread || !hidden => {
                (&mut self.thread.pager, &self.thread.rows)
            }
            (Part::Composer | Part::Card, _) => self
                .cards
                .shown
                .as_mut()
                .map(|view| (&mut view.pager, &view.rows as _))?,
            (Part::Pane(key), _) => self
                .panes
                .get_mut(&key)
                .map(|pane| (&mut pane.pager, &pane.output as _))?,
            (Part::Inbox, _) => (&mut self.inbox.pager, &self.inbox.rows),
            (Part::Page, Some(View::Page(page))) => (&mut page.pager, &page.rows),
            (Part::Diff, Some(View::Review(review))) => {
                (&mut review.diff_pager, &review.read.diff.rows)
            }
            (Part::Evidence, Some(View::Review(review))) => {
                (&mut review.evidence_pager, &review.side)
            }
            _ => return None,
        })
    }

    pub(super) fn navigate(&mut self, action: Action) {
        let part = self.part();
        let sign = if matches!(
            action,
            Action::Up | Action::Left | Action::HalfUp | Action::PageUp | Action::Top
        ) {
            -1
        } else {
            1
        };

        match (action, part) {
            (Action::Back, _) => self.back(),
            (Action::Zoom, _) => self.zoomed ^= self.views.is_empty(),
            (Action::Search, _) => self.prompt = Some(Prompt::words("Search", Purpose::Search)),
            (Action::NextMatch | Action::PreviousMatch, _) => {
                self.find(action == Action::NextMatch)
            }
            (Action::Copy, _) => self.copy(),
            (Action::PageUp | Action::PageDown | Action::HalfUp | Action::HalfDown, _) => {
                let height = self
                    .text_of(part)
                    .map(|(pager, _)| pager.area.height.into());
                let page = height.unwrap_or(self.drawn.plan_height).saturating_sub(1);
                let rows = if matches!(action, Action::HalfUp | Action::HalfDown) {
                    page / 2
                } else {
                    page
                };
                self.scroll(part, sign * rows.max(1) as isize);
            }
            (Action::Up | Action::Down, Part::Plan) => self.scroll(part, sign),
            (Action::Left | Action::Right, Part::Plan) => {
                self.selected = moved(&self.board.order, self.selected, sign)
            }
            (Action::Top | Action::Bottom, Part::Plan) => {
                self.selected = moved(&self.board.order, self.selected, sign * isize::MAX);
            }
            (Action::Left | Action::Right, Part::Pane(_)) => self.go_to_pane(sign),
            (Action::Up | Action::Down, Part::Pane(_)) if !self.zoomed => {
                self.go_to_pane(sign * self.drawn.grid_columns.max(1) as isize);
            }
            (
                Action::Up | Action::Down | Action::Top | Action::Bottom,
                Part::Inbox | Part::Card,
            ) => {
                let by = if matches!(action, Action::Up | Action::Down) {
                    sign
                } else {
                    sign * isize::MAX
                };
                match &mut self.cards.shown {
                    _ if part == Part::Inbox => {
                        self.inbox.select(self.inbox.at.saturating_add_signed(by))
                    }
                    // What stands above the first task can be reached too.
                    Some(shown) if by < 0 && shown.at == 0 => shown.pager.scroll(&shown.rows, -1),
                    Some(shown) => shown.select(shown.at.saturating_add_signed(by)),
                    None => {}
                }
            }
            (_, Part::Inbox | Part::Card) => {}
            _ => {
                self.zoomed |= action == Action::Select && matches!(part, Part::Pane(_));
                let Some((pager, lines)) = self.text_of(part) else {
                    return;
                };
                match action {
                    Action::Up | Action::Down => pager.step(lines, Direction::down_if(sign > 0)),
                    Action::Top | Action::Bottom => {
                        pager.go_to_end(lines, Direction::down_if(sign > 0))
                    }
                    Action::Select if pager.anchor.take().is_none() => {
                        if pager.cursor.is_none() {
                            pager.step(lines, Direction::down_if(!pager.follows()));
                        }
                        pager.anchor = pager.cursor;
                    }
                    _ => {}
                }
            }
        }
    }

    fn go_to_pane(&mut self, by: isize) {
        self.release_cursor();
        self.selected = moved(&self.drawn.grid, self.selected, by).or(self.selected);
    }

    pub(super) fn scroll(&mut self, part: Part, rows: isize) {
        if let Some((pager, lines)) = self.text_of(part) {
            pager.scroll(lines, rows);
        } else if part == Part::Plan {
            let from = self.selected.and_then(|key| self.index.place(key));
            if let Some(place) = self.drawn.plan.moved(from.unwrap_or(0), rows) {
                self.selected = Some(self.index.keys[place]);
            }
        }
    }

    fn back(&mut self) {
        let part = self.part();
        let searched = part == Part::Plan && !std::mem::take(&mut self.plan_query).is_empty();
        if searched
            || self.text_of(part).is_some_and(|(pager, _)| pager.clear())
            || self.views.pop().is_some()
        {
            return;
        }
        self.release_cursor();
        if !std::mem::take(&mut self.zoomed) {
            self.set_focus(Focus::Composer);
        }
    }

    pub(super) fn search(&mut self, query: String) {
        let part = self.part();
        self.zoomed |= matches!(part, Part::Pane(_));
        match self.text_of(part) {
            Some((pager, _)) => pager.query = query,
            None => self.plan_query = query,
        }
        self.find(true);
    }

    /// In output and in the thread, the next match is the one before, as the newest is likelier to be meant.
    fn find(&mut self, next: bool) {
        let part = self.part();
        let found = match self.text_of(part) {
            Some((pager, lines)) => {
                let newest_first = matches!(part, Part::Thread | Part::Pane(_));
                pager.find(lines, Direction::down_if(next != newest_first))
            }
            None if part == Part::Plan => {
                let mut tasks: Vec<_> = self.board.plan().collect();
                if !next {
                    tasks.reverse();
                }
                let after = tasks
                    .iter()
                    .position(|task| Some(task.key) == self.selected)
                    .map_or(0, |at| at + 1);
                tasks.rotate_left(after);
                let holds = |text: &str| !pager::matches(text, &self.plan_query).is_empty();
                let found = tasks
                    .iter()
                    .find(|task| holds(&task.id) || holds(&task.title) || holds(task.state.name()));
                if let Some(task) = found {
                    self.selected = Some(task.key);
                }
                found.is_some()
            }
            None => false,
        };
        if !found {
            return self.say("No match.");
        }
        if let Some(line) = self.text_of(part).and_then(|(pager, _)| pager.cursor) {
            self.select_item_at(part, line);
        }
    }

    /// Selects the need, or the card's task, that has this row.
    pub(super) fn select_item_at(&mut self, part: Part, line: usize) {
        let item = |starts: &[usize]| starts.iter().rposition(|start| *start <= line).unwrap_or(0);
        match (part, &mut self.cards.shown) {
            (Part::Inbox, _) => self.inbox.select(item(&self.inbox.starts)),
            (Part::Card, Some(shown)) => shown.at = item(&shown.starts),
            _ => {}
        }
    }

    pub(super) fn copy(&mut self) {
        let lines = match (self.part(), self.need()) {
            (Part::Inbox, Some(need)) => need.text.lines().map(String::from).collect(),
            (Part::Plan, _) => self
                .task()
                .map(|task| task.id.clone())
                .into_iter()
                .collect(),
            (part, _) => self
                .text_of(part)
                .map(|(pager, lines)| pager.copy(lines))
                .unwrap_or_default(),
        };
        if !lines.is_empty() {
            self.say(format!("Copied {}.", text::count(lines.len(), "line")));
            self.effects.push(Effect::Copy(lines.join("\n")));
        }
    }
}

fn moved(keys: &[TaskKey], from: Option<TaskKey>, by: isize) -> Option<TaskKey> {
    let at = keys.iter().position(|key| Some(*key) == from).unwrap_or(0);
    keys.get(at.saturating_add_signed(by))
        .or(keys.last())
        .copied()
}
