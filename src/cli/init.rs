//! `init`: a short fanout.toml from the files at the repository's root. It runs nothing and overwrites nothing unasked.

use serde_json::json;

use super::args::Output;
use super::{Exit, RepoContext, models, print};
use crate::config::project::Project;
use crate::config::{Flags, detect};
use crate::error::{Context, Error, Result};
use crate::plan::gate::CONFIG_FILE;
use crate::plan::settings::Role;

pub async fn run(force: bool, output: Output) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    if context.repo.is_bare() {
        return Err(Error::refused("this repository is bare")
            .hint("Run `fanout init` in one of its worktrees."));
    }
    let path = context.repo.checkout.join(CONFIG_FILE);
    let exists = path.symlink_metadata().is_ok();
    if exists && !force {
        return Err(Error::refused(format!(
            "{CONFIG_FILE} exists already, and was left as it is"
        ))
        .hint("`fanout doctor` checks it, and `fanout init --force` writes it anew."));
    }
    // The file that is there may be broken, and has no say in the recipes.
    let recipes = models::config_anywhere(None)?.recipes;
    if exists {
        // It may be a link, which must not be followed.
        std::fs::remove_file(&path).context(format_args!("replace {}", path.display()))?;
    }

    let project = Project::detect(&context.repo.checkout, &context.hello.env, &recipes);
    let tests = ["tests", "test", "spec"]
        .into_iter()
        .find(|folder| context.repo.checkout.join(folder).is_dir());
    let text = config_text(&project, tests);
    std::fs::write(&path, &text).context(format_args!("write {}", path.display()))?;

    let mut lines = format!("Wrote {}:\n\n{}\n", path.display(), print::indent(&text, 2));
    if project.verify.is_empty() {
        lines += "No test command was found. Set `verify`, or each slice will need you before it lands.\n";
    } else {
        lines += "`fanout doctor --checks --yes` tries these commands in a worktree. Commit the file to share it.\n";
    }
    let config = context.config()?;
    let roles = [Role::Coordinator, Role::Worker].map(|role| (role, config.role(role)));
    for (role, profile) in roles {
        if let Some(profile) = profile {
            let runner = models::runner(profile);
            lines += &format!("The {} is {}: {runner}.\n", role.name(), profile.name);
        }
    }

    let agents: Vec<_> = detect::agents(&context.hello.env)
        .iter()
        .map(|agent| agent.program())
        .collect();
    if !agents.is_empty() {
        lines += &format!("Agents on PATH: {}.\n", agents.join(", "));
    }
    lines += &match roles[0].1 {
        Some(_) => {
            "Next: `fanout` opens the TUI, and `fanout run PLAN` runs a plan or task list.".into()
        }
        None => format!(
            "Plans of `run` tasks work, but {}",
            config.no_role(Role::Coordinator).full()
        ),
    };
    print::tell(output.json, lines);
    if output.json {
        let profiles: Vec<_> = config.profiles.keys().collect();
        let Project {
            verify,
            setup,
            lockfiles,
        } = project;
        let path = path.to_string_lossy();
        print::json(
            &json!({"path": path, "verify": verify, "setup": setup, "lockfiles": lockfiles, "profiles": profiles}),
        );
    }
    Ok(Exit::Done)
}

fn config_text(project: &Project, tests: Option<&str>) -> String {
    let list = |commands: &[String]| toml::Value::from(commands.to_vec());
    let mut text = "# Checks that every slice must pass.\n".to_owned();
    text += &match project.verify.as_slice() {
        [] => "# verify = [\"make test\"]\n".into(),
        verify => format!("verify = {}\n", list(verify)),
    };
    if !project.setup.is_empty() {
        text += &format!(
            "\n# Prepares each worktree.\nsetup = {}\n",
            list(&project.setup)
        );
    }
    if !project.lockfiles.is_empty() {
        text +=
            "\n# Any task may change these. They are made anew when a slice lands.\nshared = [\n";
        for lockfile in &project.lockfiles {
            let [path, regenerate] =
                [&*lockfile.path, &*lockfile.regenerate].map(toml::Value::from);
            text += &format!("  {{ path = {path}, regenerate = {regenerate} }},\n");
        }
        text += "]\n";
    }
    if let Some(tests) = tests {
        text += "\n# Existing files here change only if a task's scope names them exactly.\n";
        text += &format!("# protect = [\"{tests}/\"]\n");
    }
    text
}
