//! `approve` and `reject`. What is approved is the request that was printed: a changed one has another id.

use std::io::{BufRead, IsTerminal, Read, Write};

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal;

use super::args::{Approve, Output};
use super::{Exit, Here, card, control, print};
use crate::config::Flags;
use crate::error::{Context, Error, Result};
use crate::link;
use crate::link::frame::{Approval, Command};
use crate::plan::batch::Ask;

/// A longer line is cut, and so is a wrong token.
const MAX_TOKEN_BYTES: u64 = 64 * 1024;

pub async fn approve(args: Approve) -> Result<Exit> {
    let here = Here::to_change(Flags::default()).await?;
    let state = link::state(&here.layout)?;
    let request = state.request(&args.id)?;
    let view = state.request_view(request);
    let shown = match request.ask {
        Ask::Batch(batch) => card::text(&state.card(&state.batches[&batch])),
        // What only looks like a secret stays, or it could hide a part of what is approved.
        _ => print::indent(&here.secrets().redact_values(&view.text), 2),
    };
    let of_task = view.task.map(|task| format!(" of task {task}")).unwrap_or_default();
    print::tell(args.output.json, format!("Request {} ({}){of_task}:\n{shown}", view.id, view.kind));
    let token = here.config()?.operator_token_sha256.map(|_| read_token()).transpose()?;
    let approval =
        Approval { request: view.id, choice: args.choice, words: some(args.text), amount: args.amount, token };
    control::send_from(&here, Command::Approve(approval), args.output).await
}

pub async fn reject(id: &str, text: Vec<String>, output: Output) -> Result<Exit> {
    let here = Here::to_change(Flags::default()).await?;
    let request = link::state(&here.layout)?.request(id)?.id.clone();
    control::send_from(&here, Command::Reject { request, words: some(text) }, output).await
}

fn some(words: Vec<String>) -> Option<String> {
    Some(words.join(" ")).filter(|text| !text.trim().is_empty())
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
        std::io::stdin().lock().take(MAX_TOKEN_BYTES).read_line(&mut token).context("read the token")?;
    }
    match token.trim_end_matches(['\r', '\n']) {
        "" => Err(Error::refused("approving needs the operator token, and none was given")
            .hint("Type it at the prompt, or pass it as a line on standard input.")),
        token => Ok(token.to_owned()),
    }
}

/// Raw mode makes Ctrl+C a key, so the terminal is always put back.
fn typed() -> std::io::Result<String> {
    let mut token = String::new();
    loop {
        let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? else { continue };
        match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(token),
            (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => return Ok(String::new()),
            (KeyCode::Char('u'), true) => token.clear(),
            (KeyCode::Backspace, _) => drop(token.pop()),
            (KeyCode::Char(c), false) => token.push(c),
            _ => {}
        }
    }
}
