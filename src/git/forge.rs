//! Which repository on the forge takes a branch's pull request, and from which. The choice is the one that `gh` or `glab` makes.

use super::Repo;
use crate::error::Result;

/// A repository on a forge, as a remote's address names it.
#[derive(Debug, Clone)]
pub struct Hosted {
    host: String,
    /// On GitLab, a group with its subgroups.
    pub owner: String,
    pub name: String,
}

/// Where the branch is pushed to is not the project.
#[derive(Debug, Clone)]
pub struct Fork {
    pub hosted: Hosted,
    pub project: Hosted,
    /// The remote that fetches from the project, if any does.
    pub project_remote: Option<String>,
}

impl Hosted {
    /// `None` for a local path.
    fn at(address: &str) -> Option<Self> {
        let (server, path) = match address.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None => address.split_once(':')?,
        };
        let host = server.rsplit('@').next()?.split(':').next()?;
        if host.is_empty() || host.contains('/') {
            return None;
        }
        let path = path.trim_matches('/');
        let (owner, name) = path.strip_suffix(".git").unwrap_or(path).rsplit_once('/')?;
        Some(Self {
            host: host.to_lowercase(),
            owner: owner.into(),
            name: name.into(),
        })
    }

    /// `name` is `OWNER/NAME`, `HOST/OWNER/NAME` or an address.
    fn named(name: &str, host: &str) -> Option<Self> {
        let (first, rest) = name.split_once('/')?;
        if first.contains('.') && rest.contains('/') && !name.contains(':') {
            return Self::at(&format!("https://{name}"));
        }
        Self::at(name).or_else(|| Self::at(&format!("{host}:{name}")))
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    pub fn has_owner_of(&self, other: &Self) -> bool {
        self.owner.eq_ignore_ascii_case(&other.owner)
    }

    fn is(&self, other: &Self) -> bool {
        self.has_owner_of(other) && self.name.eq_ignore_ascii_case(&other.name)
    }

    /// A host may be an alias from ssh's config, such as `work` or `github.com-work`.
    fn may_share_a_host(&self, other: &Self) -> bool {
        let stands_for = |alias: &str, host: &str| !alias.contains('.') || alias.contains(host);
        stands_for(&self.host, &other.host) || stands_for(&other.host, &self.host)
    }
}

impl Repo {
    /// That of the remote which the current branch is pushed to comes first.
    pub async fn remote_hosts(&self) -> Result<Vec<String>> {
        let pushed_to = self.remote(&self.head().await.unwrap_or_default()).await;
        let listed = self.git(["remote"]).text().await?;
        let mut remotes: Vec<_> = listed.lines().collect();
        remotes.sort_by_key(|remote| pushed_to.as_deref().ok() != Some(remote));
        let mut hosts = Vec::new();
        for remote in remotes {
            hosts.extend(self.hosted(remote, &[], &["url"]).await.map(|it| it.host));
        }
        Ok(hosts)
    }

    pub async fn fork(&self, branch: &str) -> Option<Fork> {
        let pushed_to = self.remote(branch).await.ok()?;
        let hosted = match Hosted::at(&pushed_to) {
            Some(hosted) => hosted,
            None => {
                self.hosted(&pushed_to, &["--push"], &["pushurl", "url"])
                    .await?
            }
        };

        let mut remotes = Vec::new();
        for remote in self.git(["remote"]).text().await.ok()?.lines() {
            if let Some(fetched) = self.hosted(remote, &[], &["url"]).await
                && fetched.may_share_a_host(&hosted)
            {
                remotes.push((remote.to_owned(), fetched));
            }
        }
        remotes.sort_by_key(|(remote, _)| {
            let mut preferred = ["upstream", "github", "gitlab", "origin"].iter();
            let rank = preferred.position(|name| name.eq_ignore_ascii_case(remote));
            rank.unwrap_or(usize::MAX)
        });

        let project = match self.env.get("GH_REPO") {
            Some(name) => Hosted::named(name, &hosted.host)?,
            None => self.default_project(&remotes).await?,
        };
        if project.is(&hosted) {
            return None;
        }
        let fetching = remotes.into_iter().find(|(_, it)| it.is(&project));
        Some(Fork {
            project_remote: fetching.map(|(remote, _)| remote),
            hosted,
            project,
        })
    }

    /// The one chosen with `gh repo set-default` or at glab's prompt, else the first remote's.
    async fn default_project(&self, remotes: &[(String, Hosted)]) -> Option<Hosted> {
        for (remote, hosted) in remotes {
            let mut chosen = self.setting(&format!("remote.{remote}.gh-resolved")).await;
            if chosen.is_none() {
                let key = format!("remote.{remote}.glab-resolved");
                chosen = self
                    .setting(&key)
                    .await
                    .filter(|it| !it.starts_with("head"));
            }
            match chosen.as_deref() {
                None | Some("") => {}
                Some("base") => return Some(hosted.clone()),
                Some(name) => return Hosted::named(name.trim_start_matches("base:"), &hosted.host),
            }
        }
        remotes.first().map(|(_, hosted)| hosted.clone())
    }

    /// By its address after `insteadOf`, or as it is written if that leads to a mirror on disk.
    async fn hosted(&self, remote: &str, flags: &[&str], keys: &[&str]) -> Option<Hosted> {
        let address = self.git(["remote", "get-url"]).args(flags);
        let address = address.args(["--", remote]).text().await.ok()?;
        if let Some(hosted) = Hosted::at(&address) {
            return Some(hosted);
        }
        for key in keys {
            if let Some(written) = self.setting(&format!("remote.{remote}.{key}")).await {
                return Hosted::at(&written);
            }
        }
        None
    }
}
