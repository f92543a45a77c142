//! What commands find around a worktree: their environment, their temporary folder, the tools that `setup` installed,
//! and the dependencies beside it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::beside::Dependencies;
use super::git_folder::{self, mend_pointer};
use super::pool::Lease;
use super::scratch::Scratch;
use super::slot::Slot;
use super::{Access, Failure, Workspace};
use crate::confinement::{self, Folders, Own, Preparation, Situation};
use crate::error::{Context, Error, Result};
use crate::git::PoolTree;
use crate::plan::id::{Oid, digest};
use crate::process::Launcher;
use crate::recipes::SCRIPTS;
use crate::store::layout::make_private;
use crate::store::{self, remove};

/// In a slot whose worktree is not at its root: the path from there.
const PLACE_FILE: &str = "place";
/// In a slot: a digest of the user's environments that were active when it was set up.
const ACTIVE_FILE: &str = "active";
pub(super) const ENVIRONMENT_FOLDER: &str = "environment";

/// Of one use of a slot.
#[derive(Default)]
pub(super) struct Surroundings {
    scratch: OnceLock<Scratch>,
    /// The tracked files that the recipes ask about.
    files: Vec<String>,
    /// Of the dependencies beside the worktree.
    copies: Vec<PathBuf>,
}

impl Workspace {
    /// Comes before the worktree is made or recycled, and gives it a place with room for its dependencies.
    pub(super) async fn make_room(&self, lease: &mut Lease, commit: &Oid) -> Result<Dependencies> {
        let context = &self.context;
        let checkout = &context.repo.checkout;
        let surveyor = context.surveyor();
        let commands = [self.rules.setup.as_slice(), &self.commands].concat();
        let survey = surveyor.survey(&context.repo, commit, &commands).await?;
        let uncopied = [context.env.home(), self.pool.folder()];
        let needed = Dependencies::list(checkout, &survey.beside, surveyor, &uncopied);

        let names: Vec<_> = checkout.iter().skip(1).collect();
        let wanted: PathBuf = names[names.len() - needed.height..].iter().collect();
        let place = &lease.slot.place;
        if !(place.ends_with(&wanted) && checkout.ends_with(place)) {
            // What was installed and built there names its own path, so the worktree can't be moved.
            if lease.slot.is_made() {
                lease.start_over().await;
            }
            lease.slot.place = wanted;
        }
        lease.surroundings = Surroundings {
            files: survey.files,
            ..Surroundings::default()
        };
        Ok(needed)
    }

    /// Comes once the worktree has its files.
    pub(super) fn surround(&self, lease: &mut Lease, needed: &Dependencies) -> Result<()> {
        let slot = &mut lease.slot;
        let worktree = slot.path();
        if !needed.are_in(&slot.folder, &worktree) {
            slot.forget_setup()?;
            needed.copy(&slot.folder, &slot.root(), &worktree)?;
        }
        lease.surroundings.copies = needed.copies(&worktree);

        if self.rules.setup.is_empty() {
            if slot.record.setup.is_none() {
                remove(&slot.environment());
            }
        } else {
            let active = digest(format!("{:?}", confinement::environments(&self.context)));
            let file = slot.folder.join(ACTIVE_FILE);
            if fs::read_to_string(&file).ok().as_ref() != Some(&active) {
                slot.forget_setup()?;
                store::replace(&file, active.as_bytes())?;
            }
        }
        Ok(())
    }

    /// For `setup`, which starts with nothing that an earlier one installed outside the worktree.
    pub(super) async fn setup_launcher(&self, lease: &Lease) -> Result<Launcher> {
        remove(&lease.slot.environment());
        remove(&self.scratch(lease).prepared());
        self.prepare(lease).await?;
        Ok(self.launcher(lease, Access::Write).await)
    }

    pub async fn launcher(&self, lease: &Lease, access: Access) -> Launcher {
        let (launcher, preparations) = self.isolated(lease, access).await;
        if preparations.is_empty() || self.scratch(lease).prepared().exists() {
            return launcher;
        }
        // The command that needs it will fail, and say more.
        if let Err(error) = self.prepare(lease).await {
            self.print(&format!("{error}\n"));
        }
        launcher
    }

    pub(super) fn scratch<'a>(&self, lease: &'a Lease) -> &'a Scratch {
        let new = || Scratch::new(&lease.slot, &self.context.env);
        lease.surroundings.scratch.get_or_init(new)
    }

    async fn isolated(&self, lease: &Lease, access: Access) -> (Launcher, Vec<Preparation>) {
        let context = &self.context;
        let slot = &lease.slot;
        let worktree = slot.path();
        let scratch = self.scratch(lease);
        let mut writable = vec![scratch.tools(), slot.cache(), slot.environment()];
        for folder in &writable {
            let _ = make_private(folder);
        }
        match access {
            Access::Read => writable.truncate(1),
            Access::Write => {
                writable.push(worktree.clone());
                writable.extend(lease.surroundings.copies.iter().cloned());
            }
        }
        writable.push(git_folder::hand_over(self, lease, access).await);

        let own = Own {
            readable: vec![slot.folder.clone(), self.folder()],
            sockets: [writable.as_slice(), &[scratch.tmpdir()]].concat(),
        };
        let folders = Folders {
            cwd: &worktree,
            temporary: scratch.tmpdir(),
            writable,
        };
        let home = &self.pool.home;
        let mut launcher = confinement::launcher(context, home, self.rules.sandbox, folders);
        if let Some(strict) = &self.rules.strict {
            let _ = self.open_folder();
            let report = self.denial_reporter();
            confinement::tighten(&mut launcher, context, home, strict, own, report).await;
        }
        confinement::allow_system_tmp(&mut launcher, context, home, scratch.layers());
        launcher.pause = self.pause.clone();
        let imports = context.imports().await;
        launcher.env = imports
            .redirect(launcher.env, &slot.folder, &worktree)
            .with("FANOUT_TASK", &self.owner.id)
            .with("FANOUT_ATTEMPT", self.owner.attempt.to_string())
            .with("FANOUT_HOST", &context.config.runs_on.0)
            .with("FANOUT_PORT", lease.port.to_string());

        let files = lease.surroundings.files.iter().chain(&slot.record.included);
        let situation = Situation {
            context,
            worktree: &worktree,
            name: &slot.name(),
            cache: slot.cache(),
            environment: slot.environment(),
            tmp: scratch.tools(),
            files: files.map(String::as_str).collect(),
            setup: &self.rules.setup,
            commands: &self.commands,
        };
        situation.isolate(launcher).await
    }

    /// Runs the recipes' `prepare` commands.
    async fn prepare(&self, lease: &Lease) -> Result<()> {
        let (launcher, preparations) = self.isolated(lease, Access::Write).await;
        if preparations.is_empty() {
            return Ok(());
        }
        let scratch = self.scratch(lease);
        let scripts = scratch.tools().join("scripts");
        make_private(&scripts)?;
        for (name, script) in SCRIPTS {
            store::replace(&scripts.join(name), script.as_bytes())?;
        }

        for preparation in preparations {
            let mut command = launcher
                .shell(&preparation.command)
                .args(["prepare"])
                .args(&preparation.files)
                .env("FANOUT_SCRIPTS", &scripts)
                .env("FANOUT_CHECKOUT", &self.context.repo.checkout)
                .limit(self.rules.limit);
            for (name, value) in preparation.variables {
                command = command.env(name, value);
            }
            let finished = command.run(&self.cancel, |_| {}).await?;
            if let Some(Failure { how, lines }) = self.failure(&finished, &launcher.cwd) {
                let recipe = &preparation.recipe;
                let problem = format!("`prepare` of the recipe {recipe} {how}:\n{lines}");
                return Err(
                    Error::new(problem).hint(format!("`fanout recipes {recipe}` shows it."))
                );
            }
        }
        store::replace(&scratch.prepared(), b"")
    }
}

impl Slot {
    /// Where its worktree is, from its root.
    pub fn read_place(folder: &Path) -> PathBuf {
        let place = fs::read(folder.join(PLACE_FILE)).unwrap_or_default();
        std::ffi::OsStr::from_bytes(&place).into()
    }

    /// Moves a new worktree, which has no files yet, from the root to its place. git names one after its folder.
    pub fn move_to_place(&self, tree: &PoolTree) -> Result<()> {
        if tree.path == self.root() {
            return Ok(());
        }
        remove(&self.root().join(".git"));
        make_private(&tree.path)?;
        mend_pointer(tree)?;
        let pointer = tree.path.join(".git");
        let back = [pointer.as_os_str().as_bytes(), b"\n"].concat();
        fs::write(tree.admin.join("gitdir"), back).context("move a worktree")?;
        store::replace_synced(
            &self.folder.join(PLACE_FILE),
            self.place.as_os_str().as_bytes(),
        )
    }

    /// For what `setup` installs outside the worktree. It lasts until `setup` runs again, or without that for one use.
    fn environment(&self) -> PathBuf {
        self.folder.join(ENVIRONMENT_FOLDER)
    }

    fn forget_setup(&mut self) -> Result<()> {
        if self.record.setup.take().is_some() {
            self.store()?;
        }
        Ok(())
    }
}
