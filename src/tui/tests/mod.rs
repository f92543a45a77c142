//! The app and its views, with no terminal and no engine. A test is a start state, some keys, and what follows.

mod approval;
pub mod cost;
mod handling;
mod scenes;
#[path = "../../../tests/it/support/svg.rs"]
mod svg;
mod views;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::{Position, Rect};

use super::app::{App, Effect};
use super::settings::Settings;
use super::theme::Theme;
use super::{keys, view};
use crate::link::frame::{Command, Entry, Summary, Update};
use crate::plan::batch::By;
use crate::plan::id::TaskKey;
use crate::store::thread::Voice;

const NOW: u64 = 1_000_000_000;

struct Rig {
    app: App,
    buffer: Buffer,
    caret: Option<Position>,
}

impl Rig {
    fn new() -> Self {
        let profiles = vec!["cheap".into(), "strong".into()];
        let coordinator = Some(Ok("strong".into()));
        let settings = Settings {
            theme: Theme::basic(),
            profiles,
            coordinator,
            ..Settings::default()
        };
        let buffer = Buffer::empty(Rect::new(0, 0, 80, 24));
        let mut rig = Self {
            app: App::new("timer".into(), settings, NOW),
            buffer,
            caret: None,
        };
        rig.summary(|summary| {
            summary.branch = "main".into();
            summary.meter.day_limit.usd = scenes::usd(100.0);
        });
        rig
    }

    fn draw(&mut self) -> &mut Self {
        self.buffer.reset();
        self.caret = view::draw(&mut self.app, &mut self.buffer);
        self
    }

    fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.draw()
    }

    fn update(&mut self, update: Update) -> &mut Self {
        self.app.update(update);
        self.draw()
    }

    fn summary(&mut self, change: impl FnOnce(&mut Summary)) -> &mut Self {
        let mut summary = self.app.board.summary.clone();
        change(&mut summary);
        self.update(Update {
            summary: Some(summary),
            ..Update::default()
        })
    }

    fn says(&mut self, voice: Voice, text: &str) -> &mut Self {
        self.update(Update {
            thread: vec![Entry {
                at: NOW,
                voice,
                text: text.into(),
            }],
            ..Update::default()
        })
    }

    fn prints(&mut self, task: u64, text: &str) -> &mut Self {
        self.update(Update {
            output: [(TaskKey(task), text.into())].into(),
            ..Update::default()
        })
    }

    fn event(&mut self, event: Event) -> &mut Self {
        self.app.event(event);
        self.draw()
    }

    /// Keys as the config writes them, with spaces between.
    fn press(&mut self, keys: &str) -> &mut Self {
        keys.split(' ').fold(self, |rig, key| {
            rig.event(Event::Key(keys::parse(key).unwrap()))
        })
    }

    fn types(&mut self, text: &str) -> &mut Self {
        for c in text.chars() {
            self.app.event(Event::Key(KeyCode::Char(c).into()));
        }
        self.draw()
    }

    /// At the first place where the screen shows `text`.
    fn mouse(&mut self, kind: MouseEventKind, text: &str) -> &mut Self {
        let screen = self.text();
        let found = screen
            .lines()
            .zip(0..)
            .find_map(|(line, row)| Some((line[..line.find(text)?].chars().count(), row)));
        let (column, row) = found.unwrap_or_else(|| panic!("no {text:?} in\n{screen}"));
        self.event(Event::Mouse(MouseEvent {
            kind,
            column: column as u16,
            row,
            modifiers: KeyModifiers::NONE,
        }))
    }

    /// Lets time pass as the session does: a tick whenever the app asks for one.
    fn wait(&mut self, millis: u64) -> &mut Self {
        let end = self.app.now + millis;
        while self.app.now < end {
            self.app.advance(
                self.app
                    .next_tick()
                    .map_or(end, |tick| end.min(self.app.now + tick.as_millis() as u64)),
            );
            self.draw();
        }
        self
    }

    /// The commands since the last time.
    fn sent(&mut self) -> Vec<(By, Command)> {
        let command = |effect| {
            if let Effect::Send(by, command) = effect {
                Some((by, command))
            } else {
                None
            }
        };
        self.app.effects.drain(..).filter_map(command).collect()
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for cells in self
            .buffer
            .content
            .chunks(self.buffer.area.width.max(1).into())
        {
            let mut line = String::new();
            let mut x = 0;
            while let Some(cell) = cells.get(x) {
                line += cell.symbol();
                x += usize::from(cell.cell_width().max(1));
            }
            text += line.trim_end();
            text.push('\n');
        }
        text
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(
            self.text().contains(text),
            "no {text:?} in\n{}",
            self.text()
        );
        self
    }

    #[track_caller]
    fn hides(&mut self, text: &str) -> &mut Self {
        assert!(!self.text().contains(text), "{text:?} in\n{}", self.text());
        self
    }
}
