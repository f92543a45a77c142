//! What confines commands, and where their worktrees are.

use crate::cli::RepoContext;
use crate::config::{Config, SandboxMode};
use crate::confinement::is_in_force;
use crate::error::Error;
use crate::link::finding::{Finding, ok, problem, warning};
use crate::process::probe::{self, Guard};
use crate::process::sandbox;
use crate::store::entries;
use crate::store::home::worktrees_folder;
use crate::text;

pub async fn confinement(config: &Config) -> Finding {
    let file = config.user_file();
    match (config.sandbox.mode, sandbox::unavailable()) {
        (SandboxMode::Off, _) => warning(
            "sandbox",
            "not in force, as `sandbox.mode` is \"off\": commands can write wherever you can",
            format!("Set it to \"auto\" in {}.", file.display()),
        ),
        (SandboxMode::Required, Some(why)) => problem(
            "sandbox",
            Error::new(format!("required, but {why}")).hint(format!(
                "Use a Linux with Landlock, or set `sandbox.mode` to \"auto\" in {}.",
                file.display()
            )),
        ),
        (SandboxMode::Auto, Some(why)) => warning(
            "sandbox",
            format!("not in force: {why}"),
            "Scopes are still held at landing. For confinement, use a Linux with Landlock, or a container.",
        ),
        (_, None) if cfg!(target_os = "macos") => ok(
            "sandbox",
            "Seatbelt confines writes to the worktree, temporary folders and package caches",
        ),
        (_, None) if !config.sandbox.shares_tmp && sandbox::can_mount().await => ok(
            "sandbox",
            "Landlock confines writes to the worktree, package caches and a private /tmp",
        ),
        (_, None) => ok(
            "sandbox",
            "Landlock confines writes to the worktree, $TMPDIR and package caches\n\
             /tmp is shared, and read-only while it holds your home, the repository or the worktrees",
        ),
    }
}

/// Each guard is tried, also where the level is not strict yet.
pub async fn strict(config: &Config) -> Option<Finding> {
    if !is_in_force(config.sandbox.mode) {
        return None;
    }
    let support = probe::support(!config.sandbox.shares_tmp).await;
    let is_set = config.strict().is_some();
    let mut text = if is_set {
        format!("in force, and {} fences the network", support.fence.name())
    } else {
        format!(
            "not set; `sandbox.level = \"strict\"` in {} would give these guards",
            config.user_file().display()
        )
    };
    for guard in Guard::ALL {
        text += &if support.missing.contains(&guard) {
            format!(
                "\n{}: no guard, which needs {}",
                guard.name(),
                guard.needs()
            )
        } else {
            format!("\n{}: guarded", guard.name())
        };
    }

    const NAME: &str = "strict";
    Some(if !is_set || support.missing.is_empty() {
        ok(NAME, text)
    } else if config.sandbox.mode == SandboxMode::Required {
        let hint = "Nothing starts without every guard while `sandbox.mode` is \"required\".";
        problem(NAME, Error::new(text).hint(hint))
    } else {
        warning(
            NAME,
            text,
            "A container or a virtual machine closes the rest.",
        )
    })
}

pub fn worktrees(context: &RepoContext, config: &Config) -> Finding {
    let folder = worktrees_folder(&context.hello.env, config.worktrees.as_deref());
    let mut text = format!("below {}", folder.display());
    let mut names = folder.iter().map(|name| name.to_string_lossy());
    if let Some(name) = names.find(|name| name.starts_with('.')) {
        text += &format!(
            "\nsome tools skip all that lies below {name}; `worktrees` in {} moves them",
            config.user_file().display()
        );
    }

    let real = folder.canonicalize().unwrap_or(folder);
    let mut earlier = context
        .layout
        .home()
        .map_or(Vec::new(), |home| home.pools());
    earlier.retain(|pool| !pool.starts_with(&real) && !entries(pool).is_empty());
    if earlier.is_empty() {
        return ok("worktrees", text);
    }
    let earlier = earlier.iter().map(|pool| pool.display().to_string());
    warning(
        "worktrees",
        format!("{text}\nothers are still in {}", text::some_of(earlier, 3)),
        "The new place counts from the engine's next start. `fanout clean` removes the idle ones, and keeps all work.",
    )
}
