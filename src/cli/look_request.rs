//! Answers the coordinator's or an explorer's request to run a command, for a command that follows their work.

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal;

use super::operator::Operator;
use super::{has_terminal, print};
use crate::link::Client;
use crate::link::frame::{Approval, Command};
use crate::plan::batch::By;
use crate::plan::view::RequestView;

/// With no terminal the answer is no, so that the model goes on without it.
pub async fn answer(client: &Client, request: &RequestView, text: &str) {
    print::aside(text);
    if !has_terminal() {
        print::aside(
            "There is no terminal to ask on, so it is declined. --yes allows those that are confined.",
        );
    } else if is_allowed().unwrap_or(false) {
        let approve = Command::Approve(Approval {
            request: request.id.clone(),
            ..Approval::default()
        });
        match Operator::default().call(client, By::Cli, approve).await {
            Ok(_) => return,
            Err(error) => print::error(&error),
        }
    }
    let reject = Command::Reject {
        request: request.id.clone(),
        words: None,
    };
    // It may have been answered elsewhere meanwhile.
    let _ = client.call(By::Cli, reject).await;
}

/// Takes a key that typing ahead can't give, as the card does.
fn is_allowed() -> std::io::Result<bool> {
    terminal::enable_raw_mode()?;
    print::aside("Ctrl+Y allows it, and Esc declines it.\r");
    let answer = read_answer();
    terminal::disable_raw_mode()?;
    answer
}

fn read_answer() -> std::io::Result<bool> {
    loop {
        if let Event::Key(key) = event::read()? {
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('y'), true) => return Ok(true),
                (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => return Ok(false),
                _ => {}
            }
        }
    }
}
