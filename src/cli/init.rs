//! `init`: a short fanout.toml from the repository's files. It runs nothing and overwrites nothing unasked.

use std::collections::BTreeMap;

use serde_json::json;

use super::args::Output;
use super::repo_context::config_anywhere;
use super::{Exit, RepoContext, models, print};
use crate::config::project::{Member, Project};
use crate::config::{Flags, detect};
use crate::error::{Context, Error, Result};
use crate::git::fields;
use crate::plan::gate::CONFIG_FILE;
use crate::plan::scope::Scope;
use crate::plan::settings::Role;
use crate::recipes::Recipes;
use crate::text;

/// Of the projects that are left out for one reason. `--json` has them all.
const MOST_NAMED: usize = 20;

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
    let recipes = config_anywhere(None)?.recipes;
    let (project, is_tracked) = detect_project(&context, &recipes).await?;
    if exists {
        // It may be a link, which must not be followed.
        std::fs::remove_file(&path).context(format_args!("replace {}", path.display()))?;
    }

    let tests = ["tests", "test", "spec"]
        .into_iter()
        .find(|folder| context.repo.checkout.join(folder).is_dir());
    let text = config_text(&project, tests);
    std::fs::write(&path, &text).context(format_args!("write {}", path.display()))?;

    let mut lines = format!("Wrote {}:\n\n{}\n", path.display(), print::indent(&text, 2));
    if !project.wrappers.is_empty() {
        let names = text::some_of(&project.wrappers, 10);
        lines += &format!("Tools and their versions are chosen by {names}.\n");
    }
    if !is_tracked {
        lines += "The project's files are not committed. Commit them first: a worktree has nothing else.\n";
    }
    if project.verify.is_empty() {
        lines += "No test command was found. Set `verify`, or each task will need you before it lands.\n";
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
    if config.strict().is_none() {
        lines += &format!(
            "Commands can read your credentials and reach the network. To stop that, put `sandbox.level = \"strict\"` at the top of {}.\n",
            config.user_file().display()
        );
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
        print::json(&json!({
            "path": path.to_string_lossy(),
            "verify": project.verify,
            "setup": project.setup,
            "lockfiles": project.lockfiles,
            "members": project.members,
            "wrappers": project.wrappers,
            "profiles": profiles,
        }));
    }
    Ok(Exit::Done)
}

/// From the tracked files, as a lockfile that only the checkout has is of no use in a worktree. Untracked ones count
/// only where those give no check, which the second value says by being false.
async fn detect_project(context: &RepoContext, recipes: &Recipes) -> Result<(Project, bool)> {
    let detect = async |which: &[&str]| -> Result<Project> {
        let repo = &context.repo;
        let listing = repo.git(["ls-files", "-z"]).args(which).bytes().await?;
        let paths = fields(&listing).filter_map(|path| String::from_utf8(path.to_vec()).ok());
        let files: Vec<_> = paths.collect();
        Ok(Project::detect(
            &repo.checkout,
            &files,
            &context.hello.env,
            recipes,
        ))
    };
    let tracked = detect(&["--cached"]).await?;
    if tracked.verify.is_empty() {
        let all = detect(&["--cached", "--others", "--exclude-standard"]).await?;
        if !all.verify.is_empty() {
            return Ok((all, false));
        }
    }
    Ok((tracked, true))
}

/// Comment lines that name each project whose tests no check runs.
fn gaps(members: &[Member]) -> String {
    let name = |member: &Member| match member.folder.as_str() {
        "" => format!("the root ({})", member.recipe),
        folder => format!("{folder}/ ({})", member.recipe),
    };
    let mut by_reason: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for member in members {
        let reason = match &member.left_out {
            Some(why) => format!("Left out ({})", text::visible(why)),
            None if member.builds_only => "Only built, as no tests were found".to_owned(),
            None => continue,
        };
        by_reason.entry(reason).or_default().push(name(member));
    }
    let line = |(reason, names)| format!("# {reason}: {}\n", text::some_of(names, MOST_NAMED));
    by_reason.into_iter().map(line).collect()
}

fn list(commands: &[String]) -> String {
    let one_line = toml::Value::from(commands.to_vec()).to_string();
    if commands.len() == 1 || one_line.len() <= 80 {
        return one_line;
    }
    let line = |command: &String| format!("  {},\n", toml::Value::from(command.as_str()));
    format!("[\n{}]", commands.iter().map(line).collect::<String>())
}

fn config_text(project: &Project, tests: Option<&str>) -> String {
    let mut text = "# Checks that every task must pass.\n".to_owned();
    text += &match project.verify.as_slice() {
        [] => "# verify = [\"make test\"]\n".into(),
        verify => format!("verify = {}\n", list(verify)),
    };
    text += &gaps(&project.members);
    if !project.setup.is_empty() {
        text += &format!(
            "\n# Prepares each worktree.\nsetup = {}\n",
            list(&project.setup)
        );
    }
    if !project.lockfiles.is_empty() {
        text +=
            "\n# Any task may change these. They are made anew when a task lands.\nshared = [\n";
        for lockfile in &project.lockfiles {
            for entry in Scope::of_paths([&lockfile.path]).entries() {
                let [path, regenerate] =
                    [entry, &lockfile.regenerate].map(|it| toml::Value::from(it.as_str()));
                text += &format!("  {{ path = {path}, regenerate = {regenerate} }},\n");
            }
        }
        text += "]\n";
    }
    if let Some(tests) = tests {
        text += "\n# Existing files here change only if a task's scope names them exactly.\n";
        text += &format!("# protect = [\"{tests}/\"]\n");
    }
    text
}
