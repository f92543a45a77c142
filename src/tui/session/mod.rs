//! The event loop. It takes every event that has come, then draws once. A key is drawn at once; the engine's news
//! waits for the next frame; and with nothing under way, nothing wakes it.
//!
//! It never waits on the engine: every call is a job beside it, whose result comes back as an event.

mod effects;
mod engine;
mod loading;
mod programs;
mod saved;
mod watch;

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep, sleep_until};

use self::engine::IfAbsent;
use self::watch::{Changed, Watch};
use super::app::App;
use super::settings::Settings;
use super::terminal::colour::{Depth, Shade};
use super::terminal::{Screen, TerminalEvent};
use super::view;
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::link::frame::{Command, Hello};
use crate::link::{Board, Client};
use crate::plan::batch::By;
use crate::process::clock::now_ms;
use crate::store::layout::Layout;

const FRAME: Duration = Duration::from_millis(40);

/// What a finished job does to the session.
type JobCallback = Box<dyn FnOnce(&mut Session)>;

pub struct Session {
    repo: Repo,
    hello: Hello,
    layout: Layout,
    config: Config,
    app: App,
    screen: Screen,
    events: UnboundedReceiver<TerminalEvent>,
    signals: Signals,
    shade: Option<Shade>,
    /// Chosen with `/theme`, in place of the config's.
    theme: Option<String>,
    problem: Option<Error>,
    client: Option<Client>,
    connecting: bool,
    /// Commands that wait for the connection.
    unsent: VecDeque<(By, Command)>,
    /// Polled in the order they were added, so commands reach the engine in the order of their keys.
    jobs: FuturesUnordered<LocalBoxFuture<'static, JobCallback>>,
    highlighting: bool,
    /// The packet that was last opened in the editor, and what the user made of it.
    last_amendment: Option<(String, String)>,
    /// The engine has been attached once.
    visited: bool,
    ending: Option<Result<()>>,
}

struct Signals {
    ends: [Signal; 2],
    /// An editor's Ctrl+C comes here too.
    interrupt: Signal,
    resized: Signal,
    continued: Signal,
}

impl Session {
    pub fn open(repo: Repo, hello: Hello) -> Result<Self> {
        let config = hello.config()?;
        let listen = |kind| signal(kind).context("listen for signals");
        let signals = Signals {
            ends: [
                listen(SignalKind::terminate())?,
                listen(SignalKind::hangup())?,
            ],
            interrupt: listen(SignalKind::interrupt())?,
            resized: listen(SignalKind::window_change())?,
            continued: listen(SignalKind::from_raw(libc::SIGCONT))?,
        };

        let (sender, events) = mpsc::unbounded_channel();
        let name = repo
            .checkout
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut session = Self {
            app: App::new(name, Settings::default(), now_ms()),
            screen: Screen::open(&hello.env, sender)?,
            shade: Shade::hinted(&hello.env),
            layout: Layout::new(&hello.common),
            repo,
            hello,
            config,
            events,
            signals,
            theme: None,
            problem: None,
            client: None,
            connecting: false,
            unsent: VecDeque::new(),
            jobs: FuturesUnordered::new(),
            highlighting: false,
            last_amendment: None,
            visited: false,
            ending: None,
        };
        session.app.hosts_engine = session.hello.hosts;
        session.apply_settings();
        session.app.settings.mouse = session.config.mouse;
        Ok(session)
    }

    pub async fn run_full_screen(mut self, first: Option<Command>) -> Result<()> {
        if let Some(command) = first {
            self.unsent.push_back((By::Key, command));
        }
        // The engine starts while the first frame is drawn.
        self.connect(IfAbsent::Start);
        self.app.composer.history = saved::read(&self.layout).history;
        let result = self.run().await;
        self.save_visit();
        result
    }

    pub async fn run_card_only(
        mut self,
        client: &Client,
        board: &mut Board,
        request: &str,
    ) -> Result<()> {
        let batch = board
            .summary
            .requests
            .iter()
            .find(|pending| pending.id == request)
            .and_then(|found| found.batch);
        self.app.card_only = true;
        self.app.cards.wanted = batch;
        self.app.board = std::mem::take(board);
        self.client = Some(client.clone());
        self.app.plan_replaced();
        let result = self.run().await;
        *board = self.app.board;
        result
    }

    async fn run(&mut self) -> Result<()> {
        let mut watch = Watch::new(&self.config.folder, &self.layout);
        let mut next_frame = Instant::now();
        loop {
            while let Ok(event) = self.events.try_recv() {
                self.on_terminal_event(event);
            }
            if self.signals.continued.recv().now_or_never().is_some() {
                self.continued();
            }
            self.app.advance(now_ms());
            while !self.app.effects.is_empty() {
                for effect in std::mem::take(&mut self.app.effects) {
                    self.perform(effect).await;
                }
            }
            if self.app.card_only && self.app.card_request().is_none() && !self.app.cards.amending {
                return Ok(());
            }
            if self.ending.is_none() {
                self.draw();
            }
            if let Some(result) = self.ending.take() {
                return result;
            }
            self.highlight();

            let client = self.client.clone();
            let tick = self.app.next_tick();
            let news = async move {
                let Some(client) = client else {
                    return pending().await;
                };
                sleep_until(next_frame).await;
                client.next().await
            };
            let [terminated, hung_up] = &mut self.signals.ends;
            tokio::select! {
                biased;
                _ = terminated.recv() => self.leave_at_once(),
                _ = hung_up.recv() => self.leave_at_once(),
                _ = self.signals.interrupt.recv() => self.leave_at_once(),
                _ = self.signals.continued.recv() => self.continued(),
                Some(event) = self.events.recv() => self.on_terminal_event(event),
                _ = self.signals.resized.recv() => self.screen.forget(),
                Some(then) = self.jobs.next() => then(self),
                changed = watch.changed() => match changed {
                    Changed::Config => self.reload_config(),
                    // Another command may have started one.
                    Changed::Engine if self.app.detached => self.connect(IfAbsent::StayDetached),
                    Changed::Engine => {}
                },
                news = news => {
                    next_frame = Instant::now() + FRAME;
                    match news {
                        Ok(update) => self.app.update(update),
                        Err(why) => self.lost(why),
                    }
                }
                () = sleep(tick.unwrap_or_default()), if tick.is_some() => {}
            }
        }
    }

    fn on_terminal_event(&mut self, event: TerminalEvent) {
        match event {
            TerminalEvent::Event(event) => self.app.event(event),
            TerminalEvent::Background(shade) => {
                self.shade = Some(shade);
                self.apply_settings();
            }
            TerminalEvent::Closed => self.leave_at_once(),
        }
    }

    /// The engine goes on without the TUI, but a command that waits on a card must not.
    fn leave_at_once(&mut self) {
        self.ending = Some(if self.app.card_only {
            Err(Error::new("interrupted before the card was answered"))
        } else {
            Ok(())
        });
    }

    /// Nobody saw the screen meanwhile, and the shell may have changed the terminal.
    fn continued(&mut self) {
        self.app.stop_clock();
        // A hang-up sends this signal too, and then there is no terminal to take.
        if self.screen.take().is_err() {
            self.leave_at_once();
        }
    }

    fn draw(&mut self) {
        let mouse = self.app.settings.mouse;
        let drawn = self
            .screen
            .draw(mouse, |buffer| view::draw(&mut self.app, buffer));
        if drawn.is_err() {
            self.leave_at_once();
        } else if !self.app.card_only {
            self.screen.announce(view::title::of(&self.app));
        }
    }

    /// Takes theme and keys from the config as it is now.
    fn apply_settings(&mut self) {
        let theme = self.theme.as_ref().unwrap_or(&self.config.theme);
        let (settings, problem) =
            Settings::new(&self.config, theme, Depth::of(&self.hello.env), self.shade);
        self.app.settings = Settings {
            mouse: self.app.settings.mouse,
            ..settings
        };
        self.app.inbox.laid_out = None;
        self.report(problem);
    }

    /// Shows a mistake in the user's files, or takes back the last one.
    fn report(&mut self, problem: Option<Error>) {
        self.app
            .error
            .take_if(|shown| Some(&*shown) == self.problem.as_ref());
        self.app.error = problem.clone().or(self.app.error.take());
        self.problem = problem;
    }

    fn reload_config(&mut self) {
        match self.hello.config() {
            Ok(config) => {
                if config.mouse != self.config.mouse {
                    self.app.settings.mouse = config.mouse;
                }
                if config.theme != self.config.theme {
                    self.theme = None;
                }
                self.config = config;
                self.apply_settings();
            }
            Err(error) => self.report(Some(error)),
        }
    }
}
