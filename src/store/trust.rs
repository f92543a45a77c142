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

/// Whether a person has let models run commands here before any card: by trusting the config's, or else by a yes.
pub fn allows_commands(layout: &Layout, config: &Config) -> bool {
    layout.trusted().join(subject_of_a_yes(config)).exists()
}

pub fn allow_commands(layout: &Layout, config: &Config) -> Result<()> {
    grant(layout, subject_of_a_yes(config))
}

fn subject_of_a_yes(config: &Config) -> &str {
    let own = config.repository_commands.as_ref();
    own.map_or("shell", |own| &own.digest)
}
