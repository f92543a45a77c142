//! The terminal while fanout holds it. It is given back on every way out, a panic included.

pub mod colour;
mod input;
mod paste;

use std::io::{IsTerminal, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::clipboard::CopyToClipboard;
use crossterm::{cursor, queue, terminal};
pub use input::TerminalEvent;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use tokio::sync::mpsc::UnboundedSender;

use crate::error::{Context, Error, Result};
use crate::process::Env;
use crate::text;
use colour::Depth;

/// The title is saved. Then the other screen, bracketed paste, no wrapping at the edge, and unambiguous keys where the
/// terminal has them.
const ENTER: &str = "\x1b[22;2t\x1b[?1049h\x1b[?2004h\x1b[?7l\x1b[>1u";
const LEAVE: &str = "\x1b[?2026l\x1b[<u\x1b[?7h\x1b[?2004l\x1b[0m\x1b[?1049l\x1b[?25h\x1b[23;2t";
/// Buttons and drags only: crossterm's own command also reports every move, which would wake an idle client.
const MOUSE_ON: &str = "\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l";

static HELD: AtomicBool = AtomicBool::new(false);
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// What the terminal shows of fanout outside its screen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Announcement {
    /// Free of terminal codes.
    pub title: String,
    pub progress: Progress,
}

/// With how many tasks in a hundred are done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    None,
    Unknown,
    Going(usize),
    Held(usize),
}

impl Progress {
    fn code(self) -> String {
        let (state, percent) = match self {
            Self::None => (0, 0),
            Self::Going(percent) => (1, percent),
            Self::Unknown => (3, 0),
            Self::Held(percent) => (4, percent),
        };
        format!("\x1b]9;4;{state};{percent}\x1b\\")
    }
}

/// Other terminals take the code for a notification.
fn has_progress_bar(env: &Env) -> bool {
    let vte = env.get("VTE_VERSION").and_then(|it| it.parse().ok());
    env.get("WT_SESSION").is_some()
        || env.get("TERM_PROGRAM") == Some("ghostty")
        || env
            .get("TERM_FEATURES")
            .is_some_and(|all| all.contains('P'))
        || vte >= Some(8000_u32)
}

pub struct Screen {
    sender: UnboundedSender<TerminalEvent>,
    reader: Option<input::Reader>,
    shown: Option<(Buffer, Option<Position>)>,
    /// The frame before that one, whose memory the next is painted in.
    spare: Buffer,
    depth: Depth,
    mouse: bool,
    notifies: bool,
    has_progress_bar: bool,
    announced: Option<Announcement>,
}

fn write(bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes.as_ref())?;
    out.flush()
}

fn restore() {
    if HELD.swap(false, Ordering::SeqCst) {
        if SHOWS_PROGRESS.swap(false, Ordering::SeqCst) {
            let _ = write(Progress::None.code());
        }
        let _ = write([MOUSE_OFF, LEAVE].concat());
        let _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    pub fn open(env: &Env, sender: UnboundedSender<TerminalEvent>) -> Result<Self> {
        if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
            return Err(Error::refused("this needs a terminal")
                .hint("Without one, use `fanout run PLAN --yes`, `fanout ask TEXT --yes` or `fanout status`."));
        }
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                // A panic on another thread would leave a screen that no longer works.
                let held = HELD.load(Ordering::SeqCst);
                restore();
                report(panic);
                if held {
                    std::process::exit(101);
                }
            }));
        });

        let notifies = matches!(
            env.get("TERM_PROGRAM"),
            Some("iTerm.app" | "WezTerm" | "ghostty")
        ) || env.get("TERM") == Some("xterm-kitty");
        let mut screen = Self {
            sender,
            reader: None,
            shown: None,
            spare: Buffer::default(),
            depth: Depth::of(env),
            mouse: false,
            notifies,
            has_progress_bar: has_progress_bar(env),
            announced: None,
        };
        screen.take()?;
        // The Linux console prints a query that it does not know.
        if screen.depth >= Depth::Indexed {
            write("\x1b]11;?\x07").context("write to the terminal")?;
        }
        Ok(screen)
    }

    /// Takes the terminal, or takes it again after another program had it.
    pub fn take(&mut self) -> Result<()> {
        self.release();
        terminal::enable_raw_mode().context("set up the terminal")?;
        HELD.store(true, Ordering::SeqCst);
        write(ENTER).context("set up the terminal")?;
        self.reader = Some(input::Reader::start(self.sender.clone()).context("read the terminal")?);
        Ok(())
    }

    pub fn release(&mut self) {
        self.reader = None;
        self.shown = None;
        self.mouse = false;
        self.announced = None;
        restore();
    }

    /// Makes the next frame paint every cell.
    pub fn forget(&mut self) {
        self.shown = None;
    }

    /// Writes what differs from the last frame, in one piece, and nothing if nothing does. `paint` must paint every cell.
    pub fn draw(
        &mut self,
        mouse: bool,
        paint: impl FnOnce(&mut Buffer) -> Option<Position>,
    ) -> std::io::Result<()> {
        let (width, height) = terminal::size()?;
        let mut frame = std::mem::take(&mut self.spare);
        frame.resize(Rect::new(0, 0, width, height));
        let caret = paint(&mut frame);
        self.depth.reduce(&mut frame);

        let mut out = b"\x1b[?2026h\x1b[?25l".to_vec();
        let (before, old_caret) = self
            .shown
            .take()
            .filter(|(before, _)| before.area == frame.area)
            .unzip();
        let changes = before.as_ref().map(|before| before.diff(&frame));
        if changes.as_ref().is_none_or(|changes| !changes.is_empty())
            || old_caret != Some(caret)
            || mouse != self.mouse
        {
            if std::mem::replace(&mut self.mouse, mouse) != mouse {
                out.extend(if mouse { MOUSE_ON } else { MOUSE_OFF }.bytes());
            }
            let changes = changes.unwrap_or_else(|| {
                out.extend(b"\x1b[0m\x1b[2J");
                Buffer::empty(frame.area).diff(&frame)
            });
            CrosstermBackend::new(&mut out).draw(changes.into_iter())?;
            if let Some(Position { x, y }) = caret {
                queue!(out, cursor::MoveTo(x, y), cursor::Show)?;
            }
            out.extend(b"\x1b[?2026l");
            write(out)?;
        }
        self.shown = Some((frame, caret));
        self.spare = before.unwrap_or_default();
        Ok(())
    }

    /// Writes nothing unless it has changed.
    pub fn announce(&mut self, new: Announcement) {
        if self.announced.as_ref() == Some(&new) {
            return;
        }
        let mut codes = format!("\x1b]2;{}\x1b\\", new.title);
        if self.has_progress_bar {
            SHOWS_PROGRESS.store(true, Ordering::SeqCst);
            codes += &new.progress.code();
        }
        let _ = write(codes);
        self.announced = Some(new);
    }

    /// A desktop notification where the terminal is known to make them, else the bell.
    pub fn notify(&self, message: &str) {
        let message = text::clip(&text::one_line(message), 200);
        let _ = write(if self.notifies {
            format!("\x1b]9;fanout: {message}\x07")
        } else {
            "\x07".into()
        });
    }

    /// Through the terminal, so that it works over SSH too.
    pub fn copy(&self, text: &str) {
        let _ = crossterm::execute!(std::io::stdout(), CopyToClipboard::to_clipboard_from(text));
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize};

    use super::*;

    /// It runs itself again in a pseudo-terminal, and panics there.
    #[test]
    fn a_panic_gives_the_terminal_back_before_it_is_reported() {
        if std::env::var_os("PANIC_ON_SCREEN").is_some() {
            let _screen =
                Screen::open(&Env::default(), tokio::sync::mpsc::unbounded_channel().0).unwrap();
            std::thread::spawn(|| panic!("the cause"))
                .join()
                .unwrap_err();
            return;
        }

        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "a_panic_gives_the_terminal_back"]);
        command.env("PANIC_ON_SCREEN", "1");
        let pair = portable_pty::native_pty_system()
            .openpty(PtySize::default())
            .unwrap();
        let mut child = pair.slave.spawn_command(command).unwrap();
        let mut output = String::new();
        drop(pair.slave);
        pair.master
            .try_clone_reader()
            .unwrap()
            .read_to_string(&mut output)
            .unwrap();
        assert_eq!(child.wait().unwrap().exit_code(), 101);
        // Only a terminal that is no longer raw turns a newline into both characters.
        assert!(
            output
                .split_once(LEAVE)
                .is_some_and(|(_, after)| after.contains("the cause\r\n")),
            "{output:?}"
        );
    }
}
