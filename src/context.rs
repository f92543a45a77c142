//! What a batch works with: its submitter's checkout, config and environment. It is held in memory and never stored.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};

use crate::config::Config;
use crate::error::Result;
use crate::git::Repo;
use crate::imports::Imports;
use crate::imports::survey::Surveyor;
use crate::plan::id::Oid;
use crate::plan::settings::SandboxLevel;
use crate::process::Env;
use crate::screening::{Included, included};
use crate::secrets::Secrets;

#[derive(Clone)]
pub struct BatchContext {
    pub repo: Repo,
    pub config: Arc<Config>,
    /// The submitter's whole environment, with its provider keys.
    pub env: Env,
    pub secrets: Arc<Secrets>,
    imports: Arc<OnceCell<Imports>>,
    surveyor: Arc<OnceLock<Surveyor>>,
    /// As they were last listed, which takes a walk of the whole checkout.
    included_names: Arc<Mutex<Option<BTreeSet<String>>>>,
    /// Every value that an included file has been seen to hold.
    included_values: Arc<Mutex<included::Values>>,
}

impl BatchContext {
    pub fn new(repo: &Repo, config: Arc<Config>, env: Env) -> Self {
        // Hooks, filters and signers get no provider key, and no terminal to prompt on.
        let git_env = env.clone().without(config.key_names()).without(["GPG_TTY"]);
        let hook_limit = Duration::from_secs(config.settings.check_seconds);
        Self {
            repo: repo.with_env(git_env).with_hook_limit(hook_limit),
            secrets: Arc::new(Secrets::new(&config, &env)),
            config,
            env,
            imports: Arc::default(),
            surveyor: Arc::default(),
            included_names: Arc::default(),
            included_values: Arc::default(),
        }
    }

    /// The branch whose thread its messages go to.
    pub async fn branch(&self) -> String {
        self.repo.target_name(self.config.target.as_deref()).await
    }

    /// The same, but its work stays on this branch whatever the checkout goes on to.
    pub fn held_to(&self, branch: &str) -> Self {
        let mut context = self.clone();
        if branch != crate::git::NO_BRANCH {
            Arc::make_mut(&mut context.config).target = Some(branch.into());
        }
        context
    }

    /// The same, for a batch that keeps its sandbox's level whatever this config says.
    pub fn at_level(&self, level: SandboxLevel) -> Self {
        let mut context = self.clone();
        if self.config.settings.sandbox != level {
            Arc::make_mut(&mut context.config).settings.sandbox = level;
        }
        context
    }

    /// Found when the first worktree is reset, and so before any command runs in one.
    pub async fn imports(&self) -> &Imports {
        self.imports
            .get_or_init(|| Imports::find(&self.repo, &self.config.recipes))
            .await
    }

    pub fn surveyor(&self) -> &Surveyor {
        self.surveyor
            .get_or_init(|| Surveyor::new(&self.config.recipes))
    }

    /// The included files that the checkout has now.
    pub async fn list_included(&self) -> Result<BTreeSet<String>> {
        let names = included::list(&self.repo).await?;
        *self.included_names.lock().await = Some(names.clone());
        Ok(names)
    }

    /// Reads the checkout's included files, and `learn`s them.
    pub async fn read_included(&self, commit: &Oid) -> Result<Included> {
        let listed = self.included_names.lock().await.clone();
        let names = match listed {
            Some(names) => names,
            None => self.list_included().await?,
        };
        self.learn(Included::read(&names, &[&self.repo.checkout]), commit)
            .await
    }

    /// Makes secrets of their values, but for those that `commit` holds. Gives them back with the values seen earlier.
    ///
    /// It comes before any command that could print them, and not with `new`, which must stay cheap.
    pub async fn learn(&self, mut included: Included, commit: &Oid) -> Result<Included> {
        let mut known = self.included_values.lock().await;
        let mut all = known.clone();
        let mut new = included.share(&mut all);
        let committed =
            included::committed(&self.repo, commit, new.iter().map(String::as_str)).await?;

        new.retain(|value| !committed.contains(value));
        self.secrets.add(new);
        *known = all;
        Ok(included)
    }
}
