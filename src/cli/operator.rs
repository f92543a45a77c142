//! Asks for the operator token when the engine does.

use std::io::{BufRead, IsTerminal, Read, Write};

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal;

use crate::error::ErrorKind;
use crate::error::{Context, Error, Result};
use crate::link::Client;
use crate::link::frame::{Command, Receipt};
use crate::plan::batch::By;

/// A longer line is cut, and so is a wrong token.
const MAX_TOKEN_BYTES: u64 = 64 * 1024;

/// Keeps the token, so that one command line asks once.
#[derive(Default)]
pub struct Operator(Option<String>);

impl Operator {
    pub async fn call(&mut self, client: &Client, by: By, command: Command) -> Result<Receipt> {
        match client.call(by, command.clone()).await {
            Err(error) if error.kind == ErrorKind::NeedsToken => {
                let token = self.0.take().map_or_else(read_token, Ok)?;
                self.0 = Some(token.clone());
                client
                    .call(
                        by,
                        Command::WithToken {
                            token,
                            command: Box::new(command),
                        },
                    )
                    .await
            }
            result => result,
        }
    }
}

/// From the keyboard with no echo, or as a line of standard input.
fn read_token() -> Result<String> {
    let mut token = String::new();
    if std::io::stdin().is_terminal() {
        terminal::enable_raw_mode().context("read the token")?;
        let _ = write!(std::io::stderr(), "Operator token: ");
        let typed = typed();
        let _ = terminal::disable_raw_mode();
        let _ = writeln!(std::io::stderr());
        token = typed.context("read the token")?;
    } else {
        std::io::stdin()
            .lock()
            .take(MAX_TOKEN_BYTES)
            .read_line(&mut token)
            .context("read the token")?;
    }

    match token.trim_end_matches(['\r', '\n']) {
        "" => Err(
            Error::refused("this needs the operator token, and none was given")
                .hint("Type it at the prompt, or pass it as a line on standard input."),
        ),
        token => Ok(token.to_owned()),
    }
}

/// Raw mode makes Ctrl+C a key, so the terminal is always put back.
fn typed() -> std::io::Result<String> {
    let mut token = String::new();
    loop {
        let Event::Key(KeyEvent {
            code, modifiers, ..
        }) = event::read()?
        else {
            continue;
        };
        match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(token),
            (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => return Ok(String::new()),
            (KeyCode::Char('u'), true) => token.clear(),
            (KeyCode::Backspace, _) => {
                token.pop();
            }
            (KeyCode::Char(c), false) => token.push(c),
            _ => {}
        }
    }
}
