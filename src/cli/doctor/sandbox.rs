//! What confines commands, and where their worktrees are.

use crate::cli::RepoContext;
use crate::config::{Config, SandboxMode};
use crate::error::Error;
use crate::link::finding::{Finding, ok, problem, warning};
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
