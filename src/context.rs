//! What a batch works with: its submitter's checkout, config and environment. It is held in memory and never stored.

use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::config::Config;
use crate::git::Repo;
use crate::imports::Imports;
use crate::process::Env;
use crate::secrets::Secrets;

#[derive(Clone)]
pub struct BatchContext {
    pub repo: Repo,
    pub config: Arc<Config>,
    /// The submitter's whole environment, with its provider keys.
    pub env: Env,
    pub secrets: Arc<Secrets>,
    imports: Arc<OnceCell<Imports>>,
}

impl BatchContext {
    pub fn new(repo: &Repo, config: Arc<Config>, env: Env) -> Self {
        // Hooks, filters and signers get no provider key, and no terminal to prompt on.
        let git_env = env.clone().without(config.key_names()).without(["GPG_TTY"]);
        Self {
            repo: repo.with_env(git_env),
            secrets: Arc::new(Secrets::new(&config, &env)),
            config,
            env,
            imports: Arc::default(),
        }
    }

    /// Found when the first worktree is reset, and so before any command runs in one.
    pub async fn imports(&self) -> &Imports {
        self.imports.get_or_init(|| Imports::find(&self.repo)).await
    }
}
