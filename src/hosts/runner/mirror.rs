//! A host's copy of one clone: a repository that stands for the user's checkout, and a pool of its worktrees.
//!
//! The checkout holds only the included files and the submodules' objects. It is all a cache, which may be deleted
//! while no runner uses it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::context::BatchContext;
use crate::error::{Context, Error, Result};
use crate::git::{Origin, Repo, config_text, write_ref};
use crate::hosts::files::{self, Area, Listing, Stamp};
use crate::hosts::protocol::{Opening, Supplies};
use crate::plan::id::Oid;
use crate::process::{self, Env, Program};
use crate::screening::included::INCLUDE_FILE;
use crate::store::layout::{Layout, make_private};
use crate::store::{self, entries, remove};
use crate::workspace::Pool;

/// A ref for each commit that has come whole.
const TIPS: &str = "refs/fanout/sent";
const MOST_TIPS: usize = 64;
/// In the git directory: the user's settings, which its config includes.
const SETTINGS_FILE: &str = "fanout/config";
/// The commands of a runner that has just ended take this long to follow it.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const MOST_COPIES: usize = 100;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Mirror {
    /// It has this copy and those of other clones.
    clones: PathBuf,
    place: PathBuf,
    repo: Repo,
    pub pool: Arc<Pool>,
}

impl Mirror {
    pub async fn open(folder: &Path, env: &Env, opening: &Opening) -> Result<Self> {
        let clones = folder.join("clones");
        let place = claim(&clones.join(&opening.clone), &opening.host).await?;
        let checkout = place.join("checkout").join(&opening.checkout_name);
        init(&checkout, env, &opening.object_format).await?;
        let repo = Repo::discover(&checkout, env).await?;
        if let Some(shallow) = &opening.shallow {
            store::replace(&repo.common.join("shallow"), shallow.as_bytes())?;
        }

        let layout = Layout::new(&repo.common);
        make_private(&layout.folder)?;
        let home = layout.make_home(&env.clone().with("XDG_DATA_HOME", &place), None)?;
        let pool = Pool::open(&repo, &home)?;
        // The engine has all of an earlier runner's work that counts, and has gone on from there.
        for task in pool.marks() {
            pool.discard_unsaved(&task);
        }
        for leftover in ["refs/fanout/work", "fanout/scratch", "index.lock"] {
            remove(&repo.common.join(leftover));
        }
        let kept = DAY * u32::try_from(opening.keep_days).unwrap_or(u32::MAX);
        for folder in [entries(&home.tasks()), entries(&home.attachments())].concat() {
            let written = folder.metadata().and_then(|found| found.modified());
            if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > kept)) {
                remove(&folder);
            }
        }

        let mirror = Self {
            clones,
            place,
            repo,
            pool,
        };
        mirror.tips("").await?;
        let tidy = mirror.repo.git(["gc", "--auto", "-q"]).without_hooks();
        let tidy = tidy
            .set("gc.packRefs", "false")
            .set("gc.autoDetach", "false");
        // It costs only room if it fails.
        let _ = tidy.set("gc.worktreePruneExpire", "never").run().await;
        Ok(mirror)
    }

    /// Makes a submodule's store if there is none, and forgets all but the newest tips.
    pub async fn tips(&self, store: &str) -> Result<Vec<Oid>> {
        if !store.is_empty() {
            let config = self.repo.config().await?;
            let format = config.get("extensions.objectformat").unwrap_or("sha1");
            init(&self.repo.checkout.join(store), self.repo.env(), format).await?;
        }
        let mut refs = entries(&git_dir(&self.repo, store).join(TIPS));
        refs.sort_by_cached_key(|file| file.metadata().and_then(|it| it.modified()).ok());
        for old in refs.drain(..refs.len().saturating_sub(MOST_TIPS)) {
            remove(&old);
        }
        let names = refs.iter().filter_map(|file| file.file_name()?.to_str());
        let tips: Vec<_> = names.map(|name| Oid(name.into())).collect();
        self.repo.present(&git_dir(&self.repo, store), &tips).await
    }

    pub fn refs(&self) -> Vec<Oid> {
        let packed = fs::read_to_string(self.repo.common.join("packed-refs")).unwrap_or_default();
        let refs = packed.lines().filter_map(|line| line.split_once(" refs/"));
        refs.map(|(object, _)| Oid(object.into())).collect()
    }

    pub async fn unpack(&self, store: &str, pack: File, tips: &[Oid]) -> Result<()> {
        let git_dir = git_dir(&self.repo, store);
        self.repo.take_pack(&git_dir, pack, Origin::User).await?;
        make_private(&git_dir.join(TIPS))?;
        for tip in tips {
            // git fails on a ref that a kill has left empty.
            let draft = Path::new("fanout-tip");
            write_ref(&git_dir, draft, tip.0.as_bytes())?;
            fs::rename(git_dir.join(draft), git_dir.join(TIPS).join(&tip.0))
                .context("keep a commit")?;
        }
        Ok(())
    }

    /// Also removes the included files and the config's that are no longer listed.
    pub fn lacking(&self, area: Area, listing: Listing) -> Vec<String> {
        let folder = self.folder_of(area);
        if matches!(area, Area::Included | Area::Config(_)) {
            for name in files::names_below(&folder) {
                if !listing.contains_key(&name) {
                    remove(&folder.join(name));
                }
            }
        }
        let differs =
            |(name, stamp): &(String, Stamp)| Stamp::of(&folder.join(name)) != Some(*stamp);
        let lacking = listing.into_iter().filter(differs);
        lacking.map(|(name, _)| name).collect()
    }

    pub async fn put(&self, area: Area, name: &str, stamp: Stamp, content: File) -> Result<()> {
        let path = self.folder_of(area).join(name);
        // It was a folder when it was sent last.
        if path.is_dir() {
            remove(&path);
        }
        files::put(content, &path, Some(stamp))?;
        if area == Area::Included && name == INCLUDE_FILE {
            // Untracked, it could list itself.
            let track = self.repo.git(["update-index", "--add", "--", name]);
            track.without_hooks().run().await?;
        }
        Ok(())
    }

    pub fn context(&self, number: usize, supplies: Supplies) -> Result<BatchContext> {
        let repo = &self.repo;
        make_private(&repo.common.join("info"))?;
        let settings = (SETTINGS_FILE.into(), config_text(&supplies.git_settings));
        for (name, content) in supplies.git_files.into_iter().chain([settings]) {
            store::replace(&repo.common.join(name), content.as_bytes())?;
        }

        let env: Env = repo.env().iter().chain(supplies.env.iter()).collect();
        let folder = self.folder_of(Area::Config(number));
        let mut config = supplies.config.load(&repo.checkout, &folder, &env)?;
        config.clones = Some(self.clones.clone());
        Ok(BatchContext::new(repo, Arc::new(config), env))
    }

    fn folder_of(&self, area: Area) -> PathBuf {
        match area {
            Area::Included => self.repo.checkout.clone(),
            Area::Lfs => self.repo.common.join("lfs/objects"),
            Area::Attachments => self.pool.attachments(),
            Area::Config(number) => self.place.join(format!("config/{number}")),
        }
    }
}

/// Of the repository, or of one of its submodules, where `workspace` looks for it.
pub fn git_dir(repo: &Repo, store: &str) -> PathBuf {
    repo.checkout.join(store).join(".git")
}

/// A folder that no other runner has, for as long as this one or a command of its lives. A runner that is frozen keeps
/// its own, and hosts may share a home.
async fn claim(clone: &Path, host: &str) -> Result<PathBuf> {
    let began = Instant::now();
    for number in 1..=MOST_COPIES {
        let place = clone.join(format!("{host}-{number}"));
        make_private(&place)?;
        let path = place.join("lock");
        let opened = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path);
        let file = opened.context(format_args!("open {}", path.display()))?;
        loop {
            match file.try_lock() {
                Ok(()) => {
                    process::share_lock(file);
                    return place.canonicalize().context("find the host's folder");
                }
                Err(fs::TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => break,
                Err(fs::TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                Err(fs::TryLockError::Error(cause)) => {
                    let error = Error::new(format!("could not lock {}: {cause}", path.display()));
                    return Err(
                        error.hint("Set the host's `dir` to a folder on a disk of its own.")
                    );
                }
            }
        }
    }
    let error = Error::new(format!(
        "{MOST_COPIES} runners are using {}",
        clone.display()
    ));
    Err(error.hint("End those that are frozen."))
}

/// A kill leaves a whole repository or none.
async fn init(checkout: &Path, env: &Env, object_format: &str) -> Result<()> {
    if checkout.join(".git").exists() {
        return Ok(());
    }
    make_private(checkout)?;
    let draft = tempfile::tempdir_in(checkout).context("make a temporary folder")?;
    let env = env.clone().with("GIT_DEFAULT_REF_FORMAT", "files");
    let format = format!("--object-format={object_format}");
    let commands: [&[&str]; 2] = [
        &["init", "-q", "--template=", &format],
        &["config", "include.path", SETTINGS_FILE],
    ];
    for arguments in commands {
        let git = Program::new("git", draft.path(), env.clone()).args(arguments);
        let output = git.output().await?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::new(format!(
                "git {} failed: {}",
                arguments[0],
                said.trim()
            )));
        }
    }
    fs::rename(draft.path().join(".git"), checkout.join(".git")).context("make a repository")
}
