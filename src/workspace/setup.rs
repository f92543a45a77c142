//! Runs `setup` when anything that it may have read has changed, on a tree that holds nothing of its last run.
//!
//! What it leaves is recorded, so that it never becomes part of a slice.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::installed::{self, Census, Made, Run, Stage};
use super::reads::Reads;
use super::ready::{Preparation, Unready};
use super::slot::Slot;
use super::sweep::Caches;
use super::tracked::Tracked;
use super::watch::Watch;
use super::{Access, Progress, Workspace, beside, git_folder, reset, warm};
use crate::error::Result;
use crate::git::{PoolTree, fields, lossy};
use crate::plan::id::digest;
use crate::plan::scope::Scope;
use crate::recipes::{Knowledge, Recipes, name_fits};
use crate::store::remove;

/// Past this many, leftovers are recorded by folder.
pub const MOST_LEFTOVERS: usize = 1000;
/// Variables that differ from one terminal to the next, and say nothing of the project or its tools.
const OF_THE_TERMINAL: [&str; 17] = [
    "_",
    "COLORTERM",
    "COLUMNS",
    "GPG_TTY",
    "ITERM_*",
    "KITTY_*",
    "LINES",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "SSH_*",
    "TERM*",
    "TMUX*",
    "VSCODE_*",
    "WEZTERM_*",
    "WINDOWID",
    "XDG_SESSION_*",
];

/// The files on which the outcome of some commands is taken to depend: manifests, lockfiles, and those they name.
pub struct Inputs {
    /// Every word of theirs that could be a path.
    pub named: Scope,
    recipes: Recipes,
}

impl Inputs {
    pub fn of<'a>(recipes: &Recipes, commands: impl IntoIterator<Item = &'a String>) -> Self {
        let words = commands.into_iter().flat_map(|command| {
            command.split(|c: char| c.is_whitespace() || "\"'=;&|<>()".contains(c))
        });
        // `pip install -e .` depends on the manifest, not on every file.
        let paths = words
            .map(|word| word.trim_start_matches("./"))
            .filter(|word| word.contains(char::is_alphanumeric));
        Self {
            named: paths
                .filter_map(|path| Scope::parse([path]).ok())
                .fold(Scope::default(), |all, one| all.with(&one)),
            recipes: recipes.clone(),
        }
    }

    pub fn has(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.recipes.is_input(name) || self.named.contains(path)
    }
}

/// Commands that are run again together.
pub struct Wanted<'a> {
    pub commands: &'a [String],
    pub digest: String,
}

impl Wanted<'_> {
    pub async fn is_met_by(&self, run: &Run, preparation: &Preparation<'_>) -> bool {
        let Preparation {
            workspace,
            tree,
            commit,
            ..
        } = preparation;
        run.digest == self.digest
            && run
                .holds_at(workspace, self.commands, &tree.path, commit)
                .await
    }
}

/// Whether it ran or copied anything.
pub async fn bring_up_to_date(preparation: &mut Preparation<'_>) -> Result<bool, Unready> {
    let workspace = preparation.workspace;
    let wanted = wanted(workspace, &preparation.lease.slot);
    let mut met = 0;
    for (wanted, stage) in wanted.iter().zip(&preparation.stages) {
        if !wanted.is_met_by(&stage.run, preparation).await {
            break;
        }
        met += 1;
    }
    if met < preparation.stages.len() {
        preparation.keep_stages(met, Caches::Keep).await?;
    }
    if preparation.stages.len() == wanted.len() {
        return Ok(false);
    }

    (workspace.report)(Progress::SettingUp(true));
    let ran = run_stages(preparation, &wanted[preparation.stages.len()..]).await;
    (workspace.report)(Progress::SettingUp(false));
    ran?;
    // An installer may rewrite its lockfile, which is no part of anybody's work.
    reset::restore(&preparation.tree, preparation.commit).await?;
    Ok(true)
}

/// The known installers with which `setup` begins are a stage of their own, so that a build after them can run alone.
fn wanted<'a>(workspace: &'a Workspace, slot: &Slot) -> Vec<Wanted<'a>> {
    let commands = &workspace.rules.setup;
    if commands.is_empty() {
        return Vec::new();
    }
    let recipes = &workspace.context.config.recipes;
    let installs = |command: &&[String]| {
        matches!(
            recipes.knowledge_of(command),
            Knowledge::Installs | Knowledge::Copied
        )
    };
    let mut known = commands.chunks(1).take_while(installs).count();
    if recipes.knowledge_of(commands) != Knowledge::Unknown {
        known = commands.len();
    }
    let given = given(workspace, slot);

    let stages = [&commands[..known], &commands[known..]].into_iter();
    let wanted = |commands: &'a [String]| Wanted {
        commands,
        digest: digest(format!("{commands:?}{given}")),
    };
    stages
        .filter(|stage| !stage.is_empty())
        .map(wanted)
        .collect()
}

/// What `setup` may read beside the commit: its environment, the included files and the dependencies beside it.
fn given(workspace: &Workspace, slot: &Slot) -> String {
    let context = &workspace.context;
    let mut given = format!("{:?}", workspace.rules.cache.entries());
    let env = context.env.clone().without(context.config.key_names());
    for (name, value) in env.iter() {
        let fits = |pattern: &&str| name_fits(pattern, &name.to_string_lossy());
        if !OF_THE_TERMINAL.iter().any(fits) {
            given += &format!("{name:?}{value:?}");
        }
    }
    // What it made with a secret, or made do without one, must not serve another level.
    if let Some(strict) = &workspace.rules.strict {
        given += &format!("{:?}", [&strict.hidden, &strict.readable, &strict.pass_env]);
    }
    given += &beside::digest_in(&slot.folder);
    given.extend(slot.tree(&context.repo).left_out());
    for path in &slot.record.included {
        let found = context.repo.checkout.join(path).metadata().ok();
        let stamp = found.map(|found| (found.len(), found.modified().ok()));
        given += &format!("{path:?}{stamp:?}");
    }
    given
}

async fn run_stages(
    preparation: &mut Preparation<'_>,
    stages: &[Wanted<'_>],
) -> Result<(), Unready> {
    if preparation.stages.is_empty() {
        git_folder::forget_setup(&preparation.lease.slot);
    }
    for wanted in stages {
        match warm::take_installed(preparation, wanted).await? {
            warm::Installed::Copied(run) => record(preparation, wanted, run).await?,
            warm::Installed::ToRun(_first) => {
                let run = run_stage(preparation, wanted).await?;
                record(preparation, wanted, run).await?;
                warm::offer_installed(preparation, wanted).await;
            }
        }
    }
    Ok(())
}

async fn run_stage(preparation: &mut Preparation<'_>, wanted: &Wanted<'_>) -> Result<Run, Unready> {
    let workspace = preparation.workspace;
    let recipes = &workspace.context.config.recipes;
    // A tool that goes by times opens no source that its cache is newer than. Touching them all makes it, but would
    // undo the cache of a command that builds.
    let may_skip_sources = preparation.swept.has_caches()
        && recipes.knowledge_of(wanted.commands) == Knowledge::Unknown;
    let tracked = Tracked::list(&preparation.lease.slot, &preparation.swept)?;
    if !preparation.is_touched {
        tracked.touch(|name| !may_skip_sources || recipes.is_input(name))?;
        preparation.note_touch().await?;
    }

    let mut launcher = if preparation.stages.is_empty() {
        workspace.setup_launcher(preparation.lease).await?
    } else {
        workspace.launcher(preparation.lease, Access::Write).await
    };
    let trace = workspace
        .scratch(preparation.lease)
        .tools()
        .join("git-trace");
    launcher.env = launcher.env.with("GIT_TRACE", &trace);
    let watch = Watch::start(&tracked);
    for command in wanted.commands {
        let finished = workspace.run(&launcher, command, "setup.log").await?;
        if let Some(mut failure) = workspace.failure(&finished, &tracked.root) {
            if let Some(cause) = recipes.unreachable_registry(command, &finished.output) {
                failure.lines += &format!("\n{cause}");
            }
            return Err(Unready::Setup {
                command: command.clone(),
                failure,
                reuse: preparation.reuse(),
            });
        }
    }

    let seen = watch.and_then(|watch| watch.end(&tracked));
    let git_trace = lossy(&std::fs::read(&trace).unwrap_or_default());
    remove(&trace);
    let mut reads = Reads::of(recipes, wanted.commands, &tracked, seen, &git_trace);
    if may_skip_sources && !reads.is_everything() {
        reads = Reads::AllFiles;
    }
    git_folder::keep_setup(workspace, &preparation.lease.slot).await?;
    Ok(Run {
        digest: wanted.digest.clone(),
        commit: preparation.commit.clone(),
        reads,
    })
}

/// Whatever is untracked now, and no earlier stage left so, is this one's.
async fn record(preparation: &mut Preparation<'_>, wanted: &Wanted<'_>, run: Run) -> Result<()> {
    let workspace = preparation.workspace;
    let slot = &mut preparation.lease.slot;
    let Census { mut files, swept } = Census::take(workspace, slot, preparation.commit).await?;

    let mut alters_earlier = false;
    for earlier in &mut preparation.stages {
        let count = earlier.made.files.len();
        let own = &mut earlier.made.files;
        own.retain(|path, stamp| files.get(path) == Some(stamp));
        files.retain(|path, _| !own.contains_key(path));
        alters_earlier |= own.len() < count;
    }

    let recipes = &workspace.context.config.recipes;
    let may_build = recipes.knowledge_of(wanted.commands) == Knowledge::Unknown;
    let may_have_filled = |path: &&PathBuf| may_build || !preparation.swept.known.contains(path);
    let caches = swept.caches().filter(may_have_filled);
    let caches = caches.map(|path| path.to_string_lossy().into_owned());
    preparation.stages.push(Stage {
        run,
        made: Made {
            files,
            caches: caches.collect(),
        },
        alters_earlier,
    });
    preparation.swept = swept;

    set_leftovers(&preparation.tree, &slot.record.included).await?;
    installed::save(slot, &preparation.stages)
}

/// Notes the files that are neither tracked nor ignored, for a snapshot to leave out.
pub async fn set_leftovers(tree: &PoolTree, included: &BTreeSet<String>) -> Result<()> {
    let untracked = async |how: &[&str]| -> Result<BTreeSet<String>> {
        let listing = tree
            .git(["ls-files", "-z", "--others", "--exclude-standard"])
            .args(how)
            .bytes()
            .await?;
        Ok(fields(&listing).map(lossy).collect())
    };
    let mut leftovers = untracked(&[]).await?;
    if leftovers.len() > MOST_LEFTOVERS {
        leftovers = untracked(&["--directory"]).await?;
    }
    leftovers.extend(included.iter().take(MOST_LEFTOVERS).cloned());
    tree.set_leftovers(&leftovers)
}
