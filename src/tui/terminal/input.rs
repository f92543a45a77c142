//! Reads the terminal on a thread of its own, which can be stopped so that an editor gets every key.
//! The answer to the background query is picked out of the keys, so asking blocks nothing and loses no typing.
//! terminal-colorsaurus is not used for that, as it blocks while it reads the terminal.

use std::io::PipeWriter;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use tokio::sync::mpsc::UnboundedSender;

use super::colour::Shade;
use super::paste::Pastes;

#[derive(Debug, PartialEq)]
pub enum TerminalEvent {
    Event(Event),
    Background(Shade),
    /// The terminal has gone.
    Closed,
}

/// Reading ends when this is dropped.
pub struct Reader {
    _stop: PipeWriter,
}

impl Reader {
    pub fn start(sender: UnboundedSender<TerminalEvent>) -> std::io::Result<Self> {
        let (stopped, stop) = std::io::pipe()?;
        std::thread::Builder::new()
            .name("input".into())
            .spawn(move || {
                let mut answer = Answer::default();
                let mut pastes = Pastes::default();
                loop {
                    let patience = pastes.patience().map_or(-1, |time| time.as_millis() as i32);
                    let mut ready = [0, stopped.as_raw_fd()].map(|fd| libc::pollfd {
                        fd,
                        events: libc::POLLIN,
                        revents: 0,
                    });
                    // SAFETY: it is given two valid `pollfd`s.
                    unsafe { libc::poll(ready.as_mut_ptr(), 2, patience) };
                    if ready[1].revents != 0 {
                        return;
                    }
                    if ready[0].revents & !libc::POLLIN != 0
                        || drain(&mut answer, &mut pastes, &sender).is_err()
                    {
                        let _ = sender.send(TerminalEvent::Closed);
                        return;
                    }
                }
            })?;
        Ok(Self { _stop: stop })
    }
}

fn drain(
    answer: &mut Answer,
    pastes: &mut Pastes,
    sender: &UnboundedSender<TerminalEvent>,
) -> std::io::Result<()> {
    let mut events = Vec::new();
    while event::poll(Duration::ZERO)? {
        answer.sift(event::read()?, |sifted| match sifted {
            TerminalEvent::Event(event) => events.push(event),
            other => _ = sender.send(other),
        });
    }
    for event in pastes.take(events, Instant::now()) {
        let _ = sender.send(TerminalEvent::Event(event));
    }
    // crossterm reads 1 kB for each wake-up and would leave the rest of a burst unread. This wakes it again.
    let terminal = std::io::stdin();
    if rustix::io::ioctl_fionread(&terminal)? > 0 {
        tcsetattr(&terminal, OptionalActions::Now, &tcgetattr(&terminal)?)?;
    }
    Ok(())
}

/// crossterm reads `ESC ] 11;rgb:… BEL` as Alt+], then letters, then Ctrl+G or Alt+\.
#[derive(Default)]
struct Answer {
    text: String,
    keys: Vec<Event>,
}

impl Answer {
    fn sift(&mut self, event: Event, mut pass: impl FnMut(TerminalEvent)) {
        let key = event
            .as_key_event()
            .map(|key| (key.code, key.modifiers - KeyModifiers::SHIFT));
        let open = !self.keys.is_empty();
        match key {
            Some((KeyCode::Char(']'), KeyModifiers::ALT)) if !open => self.keys.push(event),
            Some(
                (KeyCode::Char('g'), KeyModifiers::CONTROL)
                | (KeyCode::Char('\\'), KeyModifiers::ALT),
            ) if open => {
                if let Some(shade) = Shade::reported(&std::mem::take(self).text) {
                    pass(TerminalEvent::Background(shade));
                }
            }
            Some((KeyCode::Char(c), KeyModifiers::NONE)) if open && self.could_go_on_with(c) => {
                self.text.push(c);
                self.keys.push(event);
            }
            _ => {
                for held in std::mem::take(self).keys {
                    pass(TerminalEvent::Event(held));
                }
                pass(TerminalEvent::Event(event));
            }
        }
    }

    fn could_go_on_with(&self, c: char) -> bool {
        match "11;rgb".chars().nth(self.text.len()) {
            Some(next) => c == next,
            None => self.text.len() < 32 && (c.is_ascii_hexdigit() || ":/".contains(c)),
        }
    }
}
