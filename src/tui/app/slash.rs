//! Sending the draft: a message for the coordinator, or one of the `/` commands.

use super::{App, Effect};
use crate::error::{Error, Result};
use crate::link::frame::Command;
use crate::tui::keys::Action;
use crate::tui::text::pager::Direction;

/// Name, arguments and help.
pub const COMMANDS: [(&str, &str, &str); 14] = [
    (
        "/run",
        "FILE [--only IDS] [--again]",
        "Propose a TOML plan or a task list",
    ),
    ("/new", "", "Start a fresh thread; the plan stays"),
    (
        "/branch",
        "[NAME]",
        "Go to another branch's thread, or start one on a new branch",
    ),
    (
        "/history",
        "[N]",
        "List earlier batches and threads, or read thread N",
    ),
    ("/inbox", "", "Open all that needs you"),
    ("/spend", "", "Break down tokens and cost"),
    ("/pause", "", "Freeze all work"),
    ("/resume", "", "Carry on after a pause or a stop"),
    ("/stop", "", "Save all work and end the engine"),
    ("/clean", "", "Remove idle worktrees"),
    ("/theme", "NAME", "Use another theme until you leave"),
    ("/mouse", "", "Turn the mouse off or on"),
    ("/help", "", "List every key"),
    ("/quit", "", "Leave"),
];

impl App {
    pub(super) fn submit(&mut self) {
        let draft = self.composer.editor.text().trim_end().to_owned();
        if draft.is_empty() {
            return;
        }
        let (word, rest) = draft
            .split_once(char::is_whitespace)
            .unwrap_or((&draft, ""));
        // A path such as /etc/hosts starts a message, not a command.
        if word
            .strip_prefix('/')
            .is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic()))
        {
            if let Err(error) = self.command(word, rest.trim()) {
                self.error = Some(error);
                return;
            }
        } else {
            self.send(Command::Say {
                text: draft.trim_start().into(),
            });
            self.thread
                .pager
                .go_to_end(&self.thread.rows, Direction::Down);
        }
        self.composer.clear();
        self.remember(draft);
    }

    pub(super) fn remember(&mut self, text: String) {
        self.composer.remember(&text);
        self.effects.push(Effect::Remember(text));
    }

    fn command(&mut self, name: &str, rest: &str) -> Result<()> {
        let Some((_, arguments, _)) = COMMANDS.iter().find(|(known, ..)| *known == name) else {
            let nearest = COMMANDS
                .iter()
                .map(|(known, ..)| *known)
                .min_by_key(|known| strsim::levenshtein(name, known))
                .unwrap_or_default();
            return Err(
                Error::refused(format!("there is no command `{name}`")).hint(format!(
                    "Did you mean `{nearest}`? To send it as a message, put a space before it."
                )),
            );
        };

        let usage = || Error::refused(format!("usage: {name} {arguments}").trim_end());
        if !arguments.starts_with('[') && arguments.is_empty() != rest.is_empty() {
            return Err(usage());
        }
        match name {
            "/run" => self.effects.push(run(rest).ok_or_else(usage)?),
            "/new" => self.send(Command::NewThread),
            "/branch" if rest.is_empty() => self.act(Action::Branches),
            "/branch" => self.send(Command::SwitchThread {
                branch: rest.into(),
            }),
            "/history" if rest.is_empty() => self.act(Action::History),
            "/history" => {
                let number = rest.parse().map_err(|_| usage())?;
                self.effects.push(Effect::LoadHistory(Some(number)));
            }
            "/inbox" => self.act(Action::Inbox),
            "/spend" => self.act(Action::Meter),
            "/pause" => self.send(Command::Pause),
            "/resume" => self.send(Command::Resume),
            "/stop" => self.send(Command::Stop),
            "/clean" => self.send(Command::Clean { unlanded: false }),
            "/theme" => self.effects.push(Effect::Theme(rest.into())),
            "/mouse" => self.act(Action::Mouse),
            "/help" => self.act(Action::Help),
            "/quit" => self.leave(),
            _ => {}
        }
        Ok(())
    }
}

/// The path is all that comes before the first flag, so it may hold spaces.
fn run(arguments: &str) -> Option<Effect> {
    let mut parts = arguments.split(" --");
    let path = parts
        .next()?
        .trim()
        .trim_start_matches('@')
        .trim_matches(['"', '\''])
        .to_owned();
    let mut only = Vec::new();
    let mut again = false;
    for flag in parts {
        let mut words = flag
            .split([' ', ',', '='])
            .filter(|word| !word.is_empty())
            .peekable();
        match (words.next()?, words.peek()) {
            ("again", None) => again = true,
            ("only", Some(_)) => only.extend(words.map(String::from)),
            _ => return None,
        }
    }
    (!path.starts_with("--")).then_some(Effect::Run { path, only, again })
}
