//! A click gives the focus, the wheel scrolls what it is over, and a drag copies lines.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::{App, Focus, Hit, Part, View};
use crate::tui::keys::Action;
use crate::tui::text::pager::Direction;

const WHEEL_ROWS: isize = 3;

#[derive(Clone, Copy)]
pub struct Drag {
    /// The line on which the button went down.
    from: usize,
    moved: bool,
}

impl App {
    pub(super) fn mouse(
        &mut self,
        MouseEvent {
            kind, column, row, ..
        }: MouseEvent,
    ) {
        let at = Position::new(column, row);
        let hit = self
            .drawn
            .hits
            .iter()
            .rfind(|(area, _)| area.contains(at))
            .copied();
        match (kind, hit) {
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, Some((_, hit))) => {
                let rows = if kind == MouseEventKind::ScrollUp {
                    -WHEEL_ROWS
                } else {
                    WHEEL_ROWS
                };
                match hit {
                    Hit::Part(Part::Plan) | Hit::Task(_) if self.prompt.is_none() => {
                        self.set_focus(Focus::Plan);
                        self.scroll(Part::Plan, rows);
                    }
                    Hit::Part(part) if part != Part::Plan => self.scroll(part, rows),
                    _ => {}
                }
            }
            (MouseEventKind::Down(MouseButton::Left), Some((_, Hit::Option(option)))) => {
                if self.prompt.is_none()
                    && let Some(completion) = &mut self.composer.completion
                {
                    completion.at = option.min(completion.choices.len() - 1);
                    self.composer.accept();
                }
                self.pick(option);
            }
            _ if self.prompt.is_some() => {}
            (MouseEventKind::Down(MouseButton::Left), Some((area, hit))) => match hit {
                Hit::Action(action) => self.act(action),
                Hit::Task(key) if self.part() == Part::Plan && self.selected == Some(key) => {
                    self.act(Action::Open)
                }
                Hit::Task(key) => {
                    self.selected = Some(key);
                    self.set_focus(Focus::Plan);
                }
                Hit::Part(Part::Composer) => {
                    self.set_focus(Focus::Composer);
                    let editor = &mut self.composer.editor;
                    let top =
                        (editor.caret(&editor.lines()).0 + 1).saturating_sub(area.height.into());
                    editor.place_caret(
                        top + usize::from(row - area.y),
                        usize::from(column - area.x),
                    );
                }
                Hit::Part(part) => self.click(part, row),
                _ => {
                    self.views.pop();
                }
            },
            (MouseEventKind::Drag(MouseButton::Left), _) => self.drag(row),
            (MouseEventKind::Up(MouseButton::Left), _)
                if self.dragging.take().is_some_and(|drag| drag.moved) =>
            {
                self.copy();
                self.release_cursor();
            }
            _ => {}
        }
    }

    fn line_at(&mut self, part: Part, row: u16) -> Option<usize> {
        let (pager, _) = self.text_of(part)?;
        pager
            .shown
            .get(usize::from(row.saturating_sub(pager.area.y)))
            .or(pager.shown.last())
            .copied()
    }

    fn click(&mut self, part: Part, row: u16) {
        match (part, self.views.last_mut()) {
            (Part::Diff | Part::Evidence, Some(View::Review(review))) => {
                review.on_evidence = part == Part::Evidence
            }
            (Part::Pane(key), _) => {
                self.selected = Some(key);
                self.set_focus(Focus::Panes);
            }
            (Part::Thread, _) => self.set_focus(Focus::Thread),
            (Part::Card, _) => self.set_focus(Focus::Card),
            (Part::Plan, _) => self.set_focus(Focus::Plan),
            _ => {}
        }

        let Some(line) = self.line_at(part, row) else {
            return;
        };
        self.dragging = Some(Drag {
            from: line,
            moved: false,
        });
        self.select_item_at(part, line);
        if part == Part::Diff
            && let Some((pager, _)) = self.text_of(part)
        {
            pager.cursor = Some(line);
            pager.anchor = None;
        }
    }

    fn drag(&mut self, row: u16) {
        let part = self.part();
        if matches!(part, Part::Inbox | Part::Card) {
            return;
        }
        let Some(Drag { from, .. }) = self.dragging else {
            return;
        };
        let line = self.line_at(part, row);
        let Some((pager, lines)) = self.text_of(part) else {
            return;
        };
        pager.pin(lines);
        pager.anchor = Some(from);
        pager.cursor = line;
        if row < pager.area.top() || row >= pager.area.bottom() {
            pager.step(lines, Direction::down_if(row >= pager.area.bottom()));
        }
        self.dragging = Some(Drag { from, moved: true });
    }
}
