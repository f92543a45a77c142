//! Brings a host what a job needs, and only what it lacks: commits, submodules, LFS objects, included files, and the
//! batch's config.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use super::examine::{examine_link, weaker_sandbox};
use super::files::{self, Area, Listing};
use super::link::Link;
use super::protocol::{Call, Opening, StoreName, Supplies};
use crate::config::{Config, FOLDERS_FOR_RUNNER, Host};
use crate::context::BatchContext;
use crate::error::{Context, Result};
use crate::executor::{JobKind, JobSpec};
use crate::git::{Repo, Setting};
use crate::plan::id::{Oid, digest};
use crate::screening::included::INCLUDE_FILE;
use crate::workspace::{Pool, submodule_stores};

/// Older commits are nearly always in the history of these.
const MOST_TIPS: usize = 64;
/// Each is open on the host until its call.
const FILES_A_CALL: usize = 64;
/// They decide what a checkout holds, or a command expects them. Any other may hold a password or a path.
const GIT_SETTINGS: [&str; 4] = ["core.autocrlf", "core.eol", "user.name", "user.email"];
const LFS_SETTINGS: [(&str, &str); 2] = [
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
];

/// What a runner is known to have.
#[derive(Default)]
pub struct Sent {
    /// The newest is last.
    tips: BTreeMap<StoreName, Vec<Oid>>,
    listings: BTreeMap<Area, Listing>,
    /// Each context has a config of its own.
    contexts: Vec<Arc<Config>>,
}

impl Link {
    /// Makes the host ready for jobs. Its history goes now, so that no job waits for a first, long copy.
    pub async fn open(&self, host: &Host, context: &BatchContext, pool: &Arc<Pool>) -> Result<()> {
        let (repo, config) = (&context.repo, &context.config);
        if let Some(lack) = examine_link(self, host, config, Some(repo)).await?.unfit {
            return Err(lack);
        }
        let _ = self.pool.set(pool.clone());

        // A clone that is deepened has another history below the same commits.
        let shallow = fs::read_to_string(repo.common.join("shallow")).ok();
        let clone = digest(format!("{:?} {shallow:?}", pool.attachments().parent()));
        let name = repo.checkout.file_name().unwrap_or("repo".as_ref());
        let git_config = repo.config().await?;
        let opening = Opening {
            clone: clone[..12].to_owned(),
            host: host.offer.name.to_string(),
            checkout_name: name.to_string_lossy().into(),
            object_format: git_config
                .get("extensions.objectformat")
                .unwrap_or("sha1")
                .into(),
            shallow,
            keep_days: config.keep_days,
            min_free_memory_mb: host.min_free_memory_mb,
        };
        if self.call(Call::Open(opening)).await? {
            self.note_warm();
        }

        let mut sent = self.sent.lock().await;
        if let Ok((_, tip)) = repo.target(config.target.as_deref()).await {
            self.send_commits(&mut sent, repo, "", &repo.common, vec![tip])
                .await?;
        }
        self.send_context(&mut sent, host, context).await?;
        Ok(())
    }

    /// Gives the number under which the runner knows the context.
    pub(super) async fn send_inputs(
        &self,
        host: &Host,
        context: &BatchContext,
        pool: &Pool,
        spec: &JobSpec,
    ) -> Result<usize> {
        let repo = &context.repo;
        let edits = spec.kind.edits();
        let mut commits = vec![spec.commit.clone()];
        commits.extend(edits.map(|edits| edits.commit.clone()));

        let mut included = context.list_included().await?;
        included.insert(INCLUDE_FILE.into());
        // Their values must be known as secrets before the host can print one.
        context.read_included(&spec.commit).await?;
        let mut stores = Vec::new();
        let mut lfs_objects = Vec::new();
        for commit in &commits {
            stores.extend(submodule_stores(repo, commit).await?);
            if uses_lfs(repo, commit).await? {
                lfs_objects.extend(repo.lfs_objects(None, commit).await?);
            }
        }
        let submodule_edits = |path: Option<&str>| {
            let flags = edits.iter().flat_map(|edits| &edits.submodules);
            let wanted = flags.filter_map(|flag| {
                let edit = flag.submodule_edit()?;
                let store = (!edit.in_superproject).then_some(flag.path.as_str());
                (store == path).then(|| edit.commit.clone())
            });
            wanted.collect::<Vec<_>>()
        };
        commits.extend(submodule_edits(None));

        let sent = &mut *self.sent.lock().await;
        let is_own = |config: &Arc<Config>| Arc::ptr_eq(config, &context.config);
        let number = match sent.contexts.iter().position(is_own) {
            Some(number) => number,
            None => {
                // The link may have been opened for a batch that was not strict.
                if let Some(lack) = weaker_sandbox(self, &context.config).await? {
                    return Err(lack);
                }
                self.send_context(sent, host, context).await?
            }
        };
        self.send_commits(sent, repo, "", &repo.common, commits)
            .await?;
        for store in stores {
            let mut commits = submodule_edits(Some(&store.path));
            commits.push(store.commit);
            self.send_commits(sent, repo, &store.path, &store.git_dir, commits)
                .await?;
        }
        self.send_files(sent, Area::Included, &repo.checkout, included)
            .await?;
        if !lfs_objects.is_empty() {
            self.send_files(sent, Area::Lfs, &repo.lfs_folder().await?, lfs_objects)
                .await?;
        }
        if let JobKind::Work(work) = &spec.kind {
            let words = serde_json::to_string(work).context("read a packet")?;
            let mut named = files::names_below(&pool.attachments());
            named.retain(|name| words.contains(name));
            if !named.is_empty() {
                self.send_files(sent, Area::Attachments, &pool.attachments(), named)
                    .await?;
            }
        }
        Ok(number)
    }

    /// For one that the runner lacks, and whose sandbox the host has been found fit for. Gives its number.
    async fn send_context(
        &self,
        sent: &mut Sent,
        host: &Host,
        context: &BatchContext,
    ) -> Result<usize> {
        let (repo, config) = (&context.repo, &context.config);
        let number = sent.contexts.len();
        let names = FOLDERS_FOR_RUNNER.into_iter().flat_map(|folder| {
            let below = files::names_below(&config.folder.join(folder));
            below
                .into_iter()
                .map(move |name| format!("{folder}/{name}"))
        });
        let names: Vec<_> = names.collect();
        self.send_files(sent, Area::Config(number), &config.folder, names)
            .await?;

        // Commands may ask for these, as `git describe` and a diff against origin/main do.
        let refs = repo.ref_tips(&["refs/tags/", "refs/remotes/"]).await?;
        self.send_refs(sent, repo, refs.values().cloned().collect())
            .await?;
        let lines = refs
            .iter()
            .map(|(name, object)| format!("{object} {name}\n"));
        let mut git_files = BTreeMap::from([("packed-refs".to_owned(), lines.collect())]);
        for name in ["info/exclude", "info/attributes"] {
            let content = fs::read_to_string(repo.common.join(name));
            git_files.insert(name.into(), content.unwrap_or_default());
        }

        let git_config = repo.config().await?;
        let mut git_settings = git_config.all().to_vec();
        git_settings.retain(|setting| GIT_SETTINGS.contains(&setting.key.as_str()));
        if has_lfs_filter(repo).await? {
            git_settings.extend(LFS_SETTINGS.map(|(key, value)| Setting::new(key, value)));
        }
        let is_passed = |name: &std::ffi::OsString| host.pass_env.iter().any(|it| **it == *name);
        let supplies = Supplies {
            config: config.for_runner(&host.offer.name),
            env: context
                .env
                .iter()
                .filter(|(name, _)| is_passed(name))
                .collect(),
            git_settings,
            git_files,
        };
        self.call::<()>(Call::Context(number, Box::new(supplies)))
            .await?;
        sent.contexts.push(config.clone());
        Ok(number)
    }

    /// They may be thousands, so they count among no tips.
    async fn send_refs(&self, sent: &Sent, repo: &Repo, mut wanted: BTreeSet<Oid>) -> Result<()> {
        let mut had: Vec<Oid> = self.call(Call::Refs).await?;
        for object in &had {
            wanted.remove(object);
        }
        if wanted.is_empty() {
            return Ok(());
        }
        had.extend(sent.tips.get("").into_iter().flatten().cloned());
        let had = repo.present(&repo.common, &had).await?;
        let pack = repo
            .pack(&repo.common, &Vec::from_iter(wanted), &had)
            .await?;
        let unpack = Call::Unpack {
            store: StoreName::new(),
            pack: self.wire.send_file(pack).await?,
            tips: Vec::new(),
        };
        self.call(unpack).await
    }

    async fn send_commits(
        &self,
        sent: &mut Sent,
        repo: &Repo,
        store: &str,
        git_dir: &Path,
        mut wanted: Vec<Oid>,
    ) -> Result<()> {
        if !sent.tips.contains_key(store) {
            let tips: Vec<Oid> = self.call(Call::Tips(store.into())).await?;
            let known_here = repo.present(git_dir, &tips).await?;
            sent.tips.insert(store.into(), known_here);
        }
        let tips = sent.tips.entry(store.into()).or_default();
        wanted.retain(|commit| !tips.contains(commit));
        if wanted.is_empty() {
            return Ok(());
        }

        let pack = match repo.pack(git_dir, &wanted, tips).await {
            Ok(pack) => pack,
            // One of the tips may have been pruned here since.
            Err(_) => {
                *tips = repo.present(git_dir, tips).await?;
                repo.pack(git_dir, &wanted, tips).await?
            }
        };
        let unpack = Call::Unpack {
            store: store.into(),
            pack: self.wire.send_file(pack).await?,
            tips: wanted.clone(),
        };
        self.call::<()>(unpack).await?;
        tips.extend(wanted);
        tips.drain(..tips.len().saturating_sub(MOST_TIPS));
        Ok(())
    }

    async fn send_files(
        &self,
        sent: &mut Sent,
        area: Area,
        folder: &Path,
        names: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let listing = files::list(folder, names);
        if sent.listings.get(&area) == Some(&listing) {
            return Ok(());
        }
        sent.listings.remove(&area);
        let lacking: Vec<String> = self.call(Call::Lacking(area, listing.clone())).await?;
        for some in lacking.chunks(FILES_A_CALL) {
            let mut files = Vec::new();
            // The host gets only what was offered, whatever it asks for.
            for (name, stamp) in some.iter().filter_map(|name| listing.get_key_value(name)) {
                let path = folder.join(name);
                let file = File::open(&path).context(format_args!("read {}", path.display()))?;
                files.push((name.clone(), *stamp, self.wire.send_file(file).await?));
            }
            self.call::<()>(Call::Put(area, files)).await?;
        }
        sent.listings.insert(area, listing);
        Ok(())
    }
}

async fn has_lfs_filter(repo: &Repo) -> Result<bool> {
    let config = repo.config().await?;
    let keys = ["filter.lfs.process", "filter.lfs.smudge"];
    Ok(keys.iter().any(|key| config.get(key).is_some()))
}

pub async fn uses_lfs(repo: &Repo, commit: &Oid) -> Result<bool> {
    Ok(has_lfs_filter(repo).await? && repo.uses_filter(commit, "lfs").await?)
}
