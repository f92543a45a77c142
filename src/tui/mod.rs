//! The terminal UI: a thin client of the engine that holds no policy.
//! `app` is its state and keys, `view` draws that, and `session` does the I/O that `app` asks for.

mod app;
mod keys;
mod session;
mod settings;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod theme;
mod view;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::link::frame::{Command, Hello};
use crate::link::{Board, Client};
use session::Session;
use settings::Settings;
use terminal::colour::{Depth, Shade};

/// Runs until the user leaves. `first` is sent once the engine is attached.
pub async fn run(repo: Repo, hello: Hello, first: Option<Command>) -> Result<()> {
    Session::open(repo, hello)?.run_full_screen(first).await
}

/// Shows one request's card, and those that amend it, until its batch is approved or declined.
pub async fn card(
    repo: &Repo,
    hello: &Hello,
    client: &Client,
    board: &mut Board,
    request: &str,
) -> Result<()> {
    Session::open(repo.clone(), hello.clone())?
        .run_card_only(client, board, request)
        .await
}

/// What is wrong with the user's key bindings or theme, on a dark or a light terminal.
pub fn mistake(config: &Config) -> Option<Error> {
    let on = |shade| Settings::new(config, &config.theme, Depth::True, Some(shade)).1;
    on(Shade::Dark).or_else(|| on(Shade::Light))
}
