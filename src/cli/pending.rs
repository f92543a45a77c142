//! Stand-ins for parts that are not on the main branch yet.

pub mod tui {
    use crate::error::{Error, Result};
    use crate::git::Repo;
    use crate::link::frame::{Command, Hello};
    use crate::link::{Board, Client};

    pub async fn run(_: Repo, _: Hello, _: Option<Command>) -> Result<()> {
        Err(Error::new("tui/ is not wired in yet"))
    }

    pub async fn card(_: &Repo, _: &Client, _: &mut Board, _: &str) -> Result<()> {
        Err(Error::new("tui/ is not wired in yet"))
    }
}
