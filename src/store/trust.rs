//! Which contents of the repository's own config the user has allowed to run commands, in this clone.

use super::layout::{Layout, make_private};
use crate::config::Config;
use crate::error::Result;
use crate::plan::batch::Untrusted;

/// The config's commands, if it has any that are not trusted yet.
pub fn untrusted(layout: &Layout, config: &Config) -> Option<Untrusted> {
    let own = config
        .repository_commands
        .as_ref()
        .filter(|own| !layout.trusted().join(&own.digest).exists())?;
    Some(Untrusted {
        digest: own.digest.clone(),
        commands: own.commands.clone(),
    })
}

pub fn grant(layout: &Layout, digest: &str) -> Result<()> {
    make_private(&layout.trusted())?;
    super::replace_synced(&layout.trusted().join(digest), b"")
}
