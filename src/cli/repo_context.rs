//! The repository that a command is typed in, and the way to its engine.

use crate::config::{Config, Flags};
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::link::Client;
use crate::link::frame::Hello;
use crate::process::Env;
use crate::secrets::Secrets;
use crate::store::layout::Layout;

pub struct RepoContext {
    pub repo: Repo,
    pub layout: Layout,
    pub hello: Hello,
}

impl RepoContext {
    /// For a command that only reads.
    pub async fn find() -> Result<Self> {
        let cwd = std::env::current_dir().map_err(|cause| {
            Error::refused(format!("could not find the current folder: {cause}"))
                .hint("Change to a git repository.")
        })?;
        let env = Env::current();
        Ok(Self::new(Repo::discover(&cwd, &env).await?, env))
    }

    /// For a command that changes the plan, which no task may do.
    pub async fn to_change(flags: Flags) -> Result<Self> {
        refuse_in_task()?;
        let mut context = Self::find().await?;
        context.hello.flags = flags;
        Ok(context)
    }

    pub fn new(repo: Repo, env: Env) -> Self {
        let common = repo.common.clone();
        let checkout = repo.checkout.clone();
        let layout = Layout::new(&common);
        Self {
            repo,
            layout,
            hello: Hello {
                common,
                checkout,
                env,
                flags: Flags::default(),
                hosts: false,
            },
        }
    }

    pub fn config(&self) -> Result<Config> {
        self.hello.config()
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::of(&self.hello.checkout, &self.hello.env)
    }

    /// Starts an engine if none is running.
    pub async fn client(&self) -> Result<Client> {
        Client::start(&self.hello).await
    }
}

/// Outside a repository, the user's file alone.
pub fn config_anywhere(context: Option<&RepoContext>) -> Result<Config> {
    context.map_or_else(
        || Config::load("/dev/null".as_ref(), &Env::current(), &Flags::default()),
        RepoContext::config,
    )
}

pub fn refuse_in_task() -> Result<()> {
    match Env::current().get("FANOUT_TASK") {
        None => Ok(()),
        Some(task) => Err(Error::refused(format!(
            "task `{}` can't start, approve or change work (FANOUT_TASK is set)",
            crate::text::visible(task)
        ))
        .hint("Finish the task, or give up with a proposed split. A person or the coordinator takes it from there.")),
    }
}
