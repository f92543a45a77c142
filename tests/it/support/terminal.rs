//! Runs a program in a pseudo-terminal, and shows its screen as a terminal would.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use rustix::process::{Pid, Signal};
use rustix::termios::LocalModes;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub const ENTER: &str = "\r";
pub const TAB: &str = "\t";
/// In the unambiguous encoding, so that a key sent right after it does not read as Alt.
pub const ESC: &str = "\x1b[27u";
pub const CTRL_C: &str = "\x03";
pub const CTRL_N: &str = "\x0e";
pub const CTRL_Y: &str = "\x19";

/// The program is killed when this is dropped.
pub struct Terminal {
    master: Option<(Box<dyn MasterPty + Send>, File)>,
    child: Box<dyn Child + Send + Sync>,
    shared: Arc<(Mutex<Display>, Condvar)>,
    reader: Option<JoinHandle<()>>,
}

struct Display {
    parser: vt100::Parser<Requests>,
    bytes: usize,
    /// A frame has begun and not ended.
    mid_frame: bool,
    closed: bool,
    /// What has come since it was last emptied, once the screen is no longer kept.
    unparsed: Option<Vec<u8>>,
}

/// What the program asked of the terminal, beside drawing.
#[derive(Debug, Clone, Default)]
pub struct Requests {
    pub bells: usize,
    pub titles: Vec<String>,
    /// Each in base 64.
    pub copies: Vec<String>,
    pub background_queries: usize,
    /// Each state of the progress bar, such as `1;50`.
    pub progress: Vec<String>,
    /// What a terminal would say to the queries since this was last emptied.
    answers: String,
}

impl vt100::Callbacks for Requests {
    fn audible_bell(&mut self, _: &mut vt100::Screen) {
        self.bells += 1;
    }

    fn set_window_title(&mut self, _: &mut vt100::Screen, title: &[u8]) {
        self.titles.push(String::from_utf8_lossy(title).into());
    }

    fn copy_to_clipboard(&mut self, _: &mut vt100::Screen, _: &[u8], data: &[u8]) {
        self.copies.push(String::from_utf8_lossy(data).into());
    }

    fn unhandled_osc(&mut self, _: &mut vt100::Screen, params: &[&[u8]]) {
        self.background_queries += usize::from(params == [b"11".as_slice(), b"?"]);
        if let [b"9", b"4", state @ ..] = params {
            self.progress
                .push(String::from_utf8_lossy(&state.join(&b';')).into());
        }
        self.answers += match params {
            [b"10", b"?"] => "\x1b]10;rgb:ffff/ffff/ffff\x07",
            [b"11", b"?"] => "\x1b]11;rgb:0000/0000/0000\x07",
            _ => "",
        };
    }

    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        params: &[&[u16]],
        c: char,
    ) {
        let (row, col) = screen.cursor_position();
        match (mark, params, c) {
            (None, _, 'c') => self.answers += "\x1b[?62c",
            (None, [[6]], 'n') => self.answers += &format!("\x1b[{};{}R", row + 1, col + 1),
            _ => {}
        }
    }
}

fn side(cells: u16) -> NonZeroU16 {
    NonZeroU16::new(cells).unwrap()
}

impl Terminal {
    /// Takes the command's program, arguments and folder. The environment holds only what was set on it, and `TERM`.
    pub fn start(command: &Command, cols: u16, rows: u16) -> Self {
        Self::open(command, cols, rows, false)
    }

    /// The same, in a terminal that answers queries for its kind, colours and cursor, for which some programs wait.
    pub fn start_answering(command: &Command, cols: u16, rows: u16) -> Self {
        Self::open(command, cols, rows, true)
    }

    fn open(command: &Command, cols: u16, rows: u16, answers: bool) -> Self {
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.env_clear();
        builder.env("TERM", "xterm-256color");
        for (name, value) in command.get_envs() {
            if let Some(value) = value {
                builder.env(name, value);
            }
        }
        if let Some(folder) = command.get_current_dir() {
            builder.cwd(folder);
        }
        let pair = portable_pty::native_pty_system()
            .openpty(PtySize {
                rows,
                cols,
                ..PtySize::default()
            })
            .unwrap();
        let child = pair.slave.spawn_command(builder).unwrap();
        // SAFETY: `pair.master` keeps the descriptor open.
        let master = unsafe { BorrowedFd::borrow_raw(pair.master.as_raw_fd().unwrap()) };
        let [source, sink] = [(); 2].map(|()| File::from(master.try_clone_to_owned().unwrap()));
        let parser =
            vt100::Parser::new_with_callbacks(side(rows), side(cols), 0, Requests::default());
        let display = Display {
            parser,
            bytes: 0,
            mid_frame: false,
            closed: false,
            unparsed: None,
        };
        let shared = Arc::new((Mutex::new(display), Condvar::new()));
        let theirs = shared.clone();
        let reader = Some(std::thread::spawn(move || read(source, answers, &theirs)));
        Self {
            master: Some((pair.master, sink)),
            child,
            shared,
            reader,
        }
    }

    fn display(&self) -> MutexGuard<'_, Display> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Types these keys. They come as fast as a paste, so a report of the focus stands for a typist's pauses.
    pub fn keys(&self, keys: &str) -> &Self {
        const PAUSE: &str = "\x1b[I";
        let is_held = self.display().parser.screen().bracketed_paste();
        if !is_held || keys.ends_with('\x1b') {
            return self.send(keys);
        }
        self.send(&(keys.replace(ENTER, &format!("{ENTER}{PAUSE}")) + PAUSE))
    }

    /// Writes these bytes as they are.
    pub fn send(&self, keys: &str) -> &Self {
        (&self.master.as_ref().unwrap().1)
            .write_all(keys.as_bytes())
            .unwrap();
        self
    }

    pub fn paste(&self, text: &str) -> &Self {
        self.send(&format!("\x1b[200~{text}\x1b[201~"))
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.display().parser.set_size(side(rows), side(cols));
        self.master
            .as_ref()
            .unwrap()
            .0
            .resize(PtySize {
                rows,
                cols,
                ..PtySize::default()
            })
            .unwrap();
    }

    /// Blocks until a whole frame satisfies `wanted`, and gives that frame.
    #[track_caller]
    pub fn wait_until(
        &self,
        what: &str,
        wanted: impl Fn(&vt100::Screen, &Requests) -> bool,
    ) -> vt100::Screen {
        let met = |display: &Display| {
            !display.mid_frame && wanted(display.parser.screen(), display.parser.callbacks())
        };
        let waiting = |display: &mut Display| !display.closed && !met(display);
        let (display, _) = self
            .shared
            .1
            .wait_timeout_while(self.display(), PATIENCE, waiting)
            .unwrap();
        let met = met(&display);
        let screen = display.parser.screen().clone();
        drop(display);
        assert!(met, "the screen never showed {what}:\n{}", text_of(&screen));
        screen
    }

    /// Blocks until the screen shows `text`, and gives all that it shows.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        text_of(&self.wait_until(&format!("{text:?}"), |screen, _| {
            text_of(screen).contains(text)
        }))
    }

    #[track_caller]
    pub fn wait_gone(&self, text: &str) -> String {
        text_of(
            &self.wait_until(&format!("the end of {text:?}"), |screen, _| {
                !text_of(screen).contains(text)
            }),
        )
    }

    /// Stops keeping the screen, so that a benchmark times the program and not this emulator.
    pub fn stop_showing(&self) {
        self.display().unparsed = Some(Vec::new());
    }

    /// After `stop_showing`: from typing a character to the end of the frame that holds it.
    pub fn echo_time(&self, key: u8) -> Duration {
        self.stop_showing();
        let start = Instant::now();
        self.keys(char::from(key).encode_utf8(&mut [0; 4]));
        let echoed = |bytes: &Vec<u8>| bytes.ends_with(b"2026l") && bytes.contains(&key);
        let waiting = |display: &mut Display| !display.unparsed.as_ref().is_some_and(echoed);
        assert!(
            !self
                .shared
                .1
                .wait_timeout_while(self.display(), PATIENCE, waiting)
                .unwrap()
                .1
                .timed_out()
        );
        start.elapsed()
    }

    pub fn requests(&self) -> Requests {
        self.display().parser.callbacks().clone()
    }

    /// How much the program has written.
    pub fn bytes(&self) -> usize {
        self.display().bytes
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Closes the terminal, as when its window is closed.
    pub fn hang_up(&mut self) {
        self.display().closed = true;
        self.reader.take().map(JoinHandle::join);
        self.master = None;
    }

    /// Blocks until the program ends, and gives its exit status.
    #[track_caller]
    pub fn exit(&mut self) -> u32 {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return status.exit_code();
            }
            assert!(
                start.elapsed() < PATIENCE,
                "it did not end:\n{}",
                text_of(self.display().parser.screen())
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Blocks until the terminal is as a shell needs it.
    #[track_caller]
    pub fn wait_restored(&self) {
        self.wait_until("a restored terminal", |screen, _| {
            let mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
            !(screen.alternate_screen()
                || screen.hide_cursor()
                || screen.bracketed_paste()
                || mouse)
        });
        // Raw mode ends after the last bytes are written.
        super::project::wait_until("the end of raw mode", || {
            let settings = rustix::termios::tcgetattr(&self.master.as_ref().unwrap().1).unwrap();
            let cooked = LocalModes::ECHO | LocalModes::ICANON;
            settings.local_modes.contains(cooked)
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
        self.display().closed = true;
    }
}

/// One line a row, whether or not the terminal wrapped it.
pub fn text_of(screen: &vt100::Screen) -> String {
    screen
        .rows(0, screen.size().1.get())
        .map(|row| format!("{}\n", row.trim_end()))
        .collect()
}

fn read(mut source: File, answers: bool, (display, changed): &(Mutex<Display>, Condvar)) {
    const FRAME: &[u8] = b"\x1b[?2026";
    let mut buffer = vec![0; 1 << 16];
    let mut recent = Vec::new();
    loop {
        // A blocked read would keep the terminal open through a hang-up.
        let mut ready = libc::pollfd {
            fd: source.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: it is given one valid `pollfd`.
        let count = (unsafe { libc::poll(&mut ready, 1, 50) } > 0)
            .then(|| source.read(&mut buffer).unwrap_or(0));
        let mut display = display.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(count) = count {
            match &mut display.unparsed {
                Some(unparsed) => unparsed.extend_from_slice(&buffer[..count]),
                None => display.parser.process(&buffer[..count]),
            }
            let said = std::mem::take(&mut display.parser.callbacks_mut().answers);
            if answers {
                let _ = source.write_all(said.as_bytes());
            }
            display.bytes += count;
            display.closed |= count == 0;
            recent.extend_from_slice(&buffer[..count]);
            if display.unparsed.is_none()
                && let Some(mark) = recent
                    .windows(FRAME.len() + 1)
                    .rfind(|bytes| bytes.starts_with(FRAME))
            {
                display.mid_frame = mark.ends_with(b"h");
            }
            recent.drain(..recent.len().saturating_sub(FRAME.len()));
            changed.notify_all();
        }
        if display.closed {
            return;
        }
    }
}
