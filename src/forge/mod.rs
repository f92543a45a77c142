//! Pull requests on GitHub and GitLab, through the user's own `gh` or `glab`. fanout holds no login and connects to
//! neither. Whatever is read here, others may have written.

mod github;
mod github_feedback;
mod gitlab;
pub mod job_log;
mod tool;

pub use tool::{Kind, Tool};

use crate::error::{Error, Result};
use crate::git::Fork;
use crate::plan::id::Oid;
use crate::text;

/// The project that takes a branch's pull requests.
pub struct Forge<'a> {
    pub tool: Tool<'a>,
    pub fork: Option<Fork>,
}

pub struct NewPull<'a> {
    pub branch: &'a str,
    /// `None` for the project's default branch.
    pub base: Option<&'a str>,
    pub title: &'a str,
    pub body: &'a str,
    pub draft: bool,
}

pub enum Opened {
    /// At this address.
    New(String),
    /// The branch has one already.
    Existing(String),
}

#[derive(Debug, Clone)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub state: PullState,
    pub body: String,
    pub head: Oid,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PullState {
    Open,
    Merged,
    Closed,
}

/// What CI says of one commit.
pub struct Checks {
    pub head: Oid,
    pub all: Vec<Check>,
}

pub struct Check {
    pub name: String,
    pub state: CheckState,
    pub url: String,
    /// What it says of itself, beside any log.
    pub summary: String,
    /// Where the API has its log.
    log: Option<String>,
}

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckState {
    Passed,
    /// Cancelled, or waiting for a person. No change to the code would mend it.
    Stopped,
    Pending,
    Failed,
}

/// An unresolved thread, or the text of a review.
#[derive(Default)]
pub struct Thread {
    pub path: Option<String>,
    /// The first and the last, if the file still has them.
    pub lines: Option<(u64, u64)>,
    /// The end of the diff that it was written beside.
    pub hunk: String,
    pub comments: Vec<Comment>,
}

pub struct Comment {
    pub id: String,
    pub author: String,
    pub standing: Standing,
    pub body: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Of the pull request.
    Author,
    /// Of the project, or an app that it has installed.
    Member,
    Stranger,
}

impl Pull {
    /// A list may not have it for a moment yet.
    pub fn just_opened(url: &str, body: &str, head: &Oid) -> Result<Self> {
        let number = url.rsplit('/').next().and_then(|last| last.parse().ok());
        let odd = || Error::new(format!("`{}` is no pull request", text::one_line(url)));
        Ok(Self {
            number: number.ok_or_else(odd)?,
            url: url.into(),
            state: PullState::Open,
            body: body.into(),
            head: head.clone(),
        })
    }
}

impl Forge<'_> {
    /// The branch has been pushed.
    pub async fn open(&self, new: &NewPull<'_>) -> Result<Opened> {
        match self.tool.kind {
            Kind::GitHub => github::open(self, new).await,
            Kind::GitLab => gitlab::open(self, new).await,
        }
    }

    /// The branch's open pull request, else its newest.
    pub async fn find(&self, branch: &str) -> Result<Option<Pull>> {
        let pulls = match self.tool.kind {
            Kind::GitHub => github::list(self, branch).await?,
            Kind::GitLab => gitlab::list(self, branch).await?,
        };
        let rank = |pull: &Pull| (pull.state == PullState::Open, pull.number);
        Ok(pulls.into_iter().max_by_key(rank))
    }

    pub async fn set_body(&self, pull: &Pull, body: &str) -> Result<()> {
        match self.tool.kind {
            Kind::GitHub => github::set_body(&self.tool, pull, body).await,
            Kind::GitLab => gitlab::set_body(&self.tool, pull, body).await,
        }
    }

    pub async fn checks(&self, pull: &Pull) -> Result<Checks> {
        match self.tool.kind {
            Kind::GitHub => github_feedback::checks(&self.tool, pull).await,
            Kind::GitLab => gitlab::checks(&self.tool, pull).await,
        }
    }

    /// The end of what its job printed before it failed. Empty if the forge keeps no log of it.
    pub async fn log(&self, pull: &Pull, check: &Check, bytes: usize) -> Result<String> {
        let Some(path) = &check.log else {
            return Ok(String::new());
        };
        let whole = match self.tool.kind {
            Kind::GitHub => github_feedback::log(&self.tool, pull, path).await?,
            Kind::GitLab => gitlab::log(&self.tool, path).await?,
        };
        Ok(job_log::excerpt(&whole, self.tool.secrets, bytes))
    }

    pub async fn threads(&self, pull: &Pull) -> Result<Vec<Thread>> {
        match self.tool.kind {
            Kind::GitHub => github_feedback::threads(&self.tool, pull).await,
            Kind::GitLab => gitlab::threads(&self.tool, pull).await,
        }
    }

    /// As the forge's own texts refer to it.
    pub fn reference(&self, pull: &Pull) -> String {
        match self.tool.kind {
            Kind::GitHub => format!("#{}", pull.number),
            Kind::GitLab => format!("!{}", pull.number),
        }
    }
}
