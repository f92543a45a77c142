//! What a host has, and what it lacks for one repository and config.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::link::Link;
use super::lock;
use super::outbound::uses_lfs;
use super::protocol::{Call, Facts};
use super::wire::closed;
use crate::config::{Config, Host, Launch, Runner, SandboxMode};
use crate::error::{Error, Result};
use crate::git::{self, Repo, Setting};
use crate::plan::id::Oid;
use crate::plan::script::first_programs;
use crate::plan::settings::Role;
use crate::process::Env;
use crate::process::probe::{self, Guard};
use crate::text;

const LFS: &str = "git-lfs";
/// A person is waiting, and a queue may take hours.
const SLURM_PATIENCE: Duration = Duration::from_secs(20);

pub struct Examined {
    /// Its platform, cores, memory and git, in a few words.
    pub summary: String,
    /// Why no job goes to it.
    pub unfit: Option<Error>,
    /// What some jobs would miss, each in a few words.
    pub lacks: Vec<String>,
}

/// Reaches the host, which gets a copy of fanout and nothing of the repository.
pub async fn examine(
    host: &Host,
    config: &Config,
    repo: Option<&Repo>,
    env: &Env,
) -> Result<Examined> {
    let cwd = repo.map_or(Path::new("/"), |repo| &repo.checkout);
    let said = Arc::new(Mutex::new(String::new()));
    let heard = said.clone();
    let connecting = Link::connect(host, config, cwd, env, move |words| *lock(&heard) = words);
    let patience = match host.launch {
        Launch::Slurm(_) => SLURM_PATIENCE,
        Launch::Ssh(_) | Launch::Command(_) => Duration::MAX,
    };
    let Ok(link) = tokio::time::timeout(patience, connecting).await else {
        let (seconds, said) = (patience.as_secs(), lock(&said));
        let error = Error::new(format!("its job did not start in {seconds} s ({said})"));
        return Err(error.hint("A batch waits for it, and uses the other hosts meanwhile."));
    };

    let link = link?;
    let examined = examine_link(&link, host, config, repo).await;
    link.close(closed());
    link.until_closed().await;
    examined
}

pub(super) async fn examine_link(
    link: &Link,
    host: &Host,
    config: &Config,
    repo: Option<&Repo>,
) -> Result<Examined> {
    let mut programs = programs(host, config);
    let mut stays_here = None;
    if let Some(repo) = repo
        && let Ok((_, tip)) = repo.target(config.target.as_deref()).await
    {
        if uses_lfs(repo, &tip).await? {
            programs.insert(LFS.into());
        }
        stays_here = why_it_stays_here(repo, &tip).await?;
    }
    let programs = programs.into_iter().collect();
    let facts: Facts = link.call(Call::Examine { programs }).await?;

    let mut lacks = Vec::new();
    if !facts.missing_programs.is_empty() {
        let programs = text::some_of(&facts.missing_programs, 8);
        lacks.push(text::one_line(&format!("not on its PATH: {programs}")));
    }
    if let (Some(why), SandboxMode::Auto) = (&facts.no_sandbox, config.sandbox.mode) {
        lacks.push(text::one_line(&format!("no sandbox, as {why}")));
    }
    let mut summary = vec![facts.platform.clone(), text::count(facts.cores, "core")];
    summary.extend(facts.free_memory_mb.map(|free| format!("{free} MB free")));
    summary.extend(facts.git.as_ref().map(|it| it.replace("version ", "")));
    Ok(Examined {
        summary: text::one_line(&summary.join(", ")),
        unfit: unfit(&facts, config)
            .or(stays_here)
            .or(weaker_sandbox(link, config).await?),
        lacks,
    })
}

/// The card names the guards that this machine lacks, so a strict batch uses no host that lacks more.
pub(super) async fn weaker_sandbox(link: &Link, config: &Config) -> Result<Option<Error>> {
    if config.strict().is_none() {
        return Ok(None);
    }
    let may_mount = !config.sandbox.shares_tmp;
    let missing_here = &probe::support(may_mount).await.missing;
    let mut missing: Vec<Guard> = link.call(Call::MissingGuards { may_mount }).await?;
    missing.retain(|guard| !missing_here.contains(guard));
    if missing.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = missing.iter().map(|guard| guard.name()).collect();
    let error = Error::new(format!(
        "the sandbox is strict, but it has no guard against {}",
        names.join(", ")
    ));
    Ok(Some(error.hint(
        "`fanout doctor` there says what each guard needs. To do without the host, set its `slots` to 0.",
    )))
}

/// Those that its checks and its usual workers start with.
fn programs(host: &Host, config: &Config) -> BTreeSet<String> {
    let settings = &config.settings;
    let commands = settings.setup.iter().chain(&settings.verify);
    let mut programs: BTreeSet<_> = first_programs(commands).map(String::from).collect();
    if host.offer.workers > 0 {
        let profiles = [Role::Worker, Role::Explorer].map(|role| config.role(role));
        for profile in profiles.into_iter().flatten() {
            match &profile.runner {
                Runner::Agent { agent, .. } => programs.extend([agent.program().into()]),
                Runner::Acp(words) => programs.extend(words.first().cloned()),
                Runner::Command(script) => {
                    programs.extend(first_programs([script]).map(String::from))
                }
                Runner::Model { .. } => {}
            }
        }
    }
    programs
}

fn unfit(facts: &Facts, config: &Config) -> Option<Error> {
    let Some(version) = &facts.git else {
        return Some(Error::new("it has no git").hint("Install git 2.39 or later there."));
    };
    if let Err(error) = git::check_version(&text::one_line(version)) {
        return Some(error);
    }
    if facts.missing_programs.iter().any(|name| name == LFS) {
        let error = Error::new("the repository uses Git LFS, and it has no git-lfs");
        return Some(error.hint("Install git-lfs there."));
    }
    if let (Some(why), SandboxMode::Required) = (&facts.no_sandbox, config.sandbox.mode) {
        let error = Error::new(text::one_line(&format!(
            "the sandbox is required, but {why}"
        )));
        return Some(
            error.hint("Use a Linux with Landlock there, or set `sandbox.mode` to \"auto\"."),
        );
    }
    None
}

/// Why no host could have the files that a checkout has here.
async fn why_it_stays_here(repo: &Repo, tip: &Oid) -> Result<Option<Error>> {
    let config = repo.config().await?;
    let is_promisor = |setting: &Setting| matches!(setting.parts(), ("remote", _, "promisor"));
    if config.all().iter().any(is_promisor) {
        let error = Error::new("this is a partial clone, which lacks objects that a host needs");
        return Ok(Some(
            error.hint("Use a clone that was made with no --filter."),
        ));
    }
    let drivers = config.filters().filter_map(|setting| setting.parts().1);
    for driver in drivers.collect::<BTreeSet<_>>() {
        if repo.uses_filter(tip, driver).await? {
            let error = Error::new(format!(
                "the repository's files pass through the git filter `{}`, whose keys and scripts stay here",
                text::visible(driver)
            ));
            return Ok(Some(
                error.hint("Work on this repository with this machine alone."),
            ));
        }
    }
    Ok(None)
}
