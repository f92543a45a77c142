//! The machines under `[host]`, and how many workers and checks each takes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::file::File;
use super::values::{Argv, Count, Many, PassedVariable, Seconds, Slots, Word};
use super::{Config, Flags};
use crate::error::{Error, Result};
use crate::plan::hosts::{Duty, HostName, HostOffer, LOCAL};
use crate::plan::id::digest;
use crate::plan::packet::List;
use crate::plan::settings::BatchSettings;
use crate::text;

const USUAL_SLOTS: usize = 4;
const USUAL_FOLDER: &str = "~/.cache/fanout";
const USUAL_TIMEOUT_SECONDS: u64 = 30;
pub const USUAL_MIN_FREE_MEMORY_MB: u64 = 300;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [host.big], with `ssh`, `slurm` or `launch`"
)]
pub struct HostTable {
    /// A destination for your own ssh. Give one of ssh, slurm and launch.
    pub ssh: Option<Word>,
    /// Arguments for srun.
    pub slurm: Option<List>,
    /// A program and its arguments, which runs its further arguments elsewhere.
    pub launch: Option<Argv>,
    /// Workers at once, and as many checks. Default: 4.
    pub slots: Option<Slots>,
    /// Default: both.
    pub runs: Option<Many<Runs>>,
    /// The folder there for fanout's copy, the repository and its worktrees. Default: ~/.cache/fanout.
    pub dir: Option<Word>,
    /// The variables that travel there. No other does.
    pub pass_env: Option<Many<PassedVariable>>,
    /// A host that is silent for this long is lost. Default: 30.
    pub timeout_secs: Option<Seconds>,
    /// It gets one job at a time while less memory than this is free. Default: 300.
    pub min_free_memory_mb: Option<Count>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Runs {
    Checks,
    Workers,
}

/// Another machine.
#[derive(Debug, Clone)]
pub struct Host {
    pub offer: HostOffer,
    pub launch: Launch,
    /// Absolute, or from `~/` there.
    pub dir: String,
    pub pass_env: Vec<String>,
    pub timeout: Duration,
    pub min_free_memory_mb: u64,
}

#[derive(Debug, Clone)]
pub enum Launch {
    Ssh(String),
    Slurm(Vec<String>),
    /// Never empty.
    Command(Vec<String>),
}

impl HostTable {
    /// `usual`, with the table's own `slots` and `runs`.
    fn adjust(&self, usual: HostOffer) -> HostOffer {
        let slots = |kind, usual| match &self.runs {
            Some(runs) if !runs.0.contains(&kind) => 0,
            _ => inner!(self.slots).unwrap_or(usual),
        };
        HostOffer {
            workers: slots(Runs::Workers, usual.workers),
            checks: slots(Runs::Checks, usual.checks),
            ..usual
        }
    }
}

impl Config {
    /// `files` are the user's and the repository's. Where neither they nor a flag say how many workers or checks run
    /// at once, the hosts do.
    pub(super) fn set_hosts(&mut self, files: [&File; 2], flags: &Flags) -> Result<()> {
        let [user, _] = files;
        let Some(tables) = &user.settings.host else {
            return Ok(());
        };
        for (name, table) in tables.iter().filter(|(name, _)| *name != LOCAL) {
            self.hosts.push(remote(user, name, table)?);
        }
        let mut offers: Vec<_> = self.hosts.iter().map(|host| host.offer.clone()).collect();
        let total = |offers: &[HostOffer], duty| offers.iter().map(|it| it.slots(duty)).sum();

        let has_workers =
            flags.workers.is_some() || files.iter().any(|file| file.settings.workers.is_some());
        let has_checks = files.iter().any(|file| file.settings.check_slots.is_some());
        let settings = &mut self.settings;
        let usual = BatchSettings::default();
        // This machine takes what a total leaves over, and never less than it would alone.
        let rest = |wanted: usize, duty, usual: usize| {
            usual.max(wanted.saturating_sub(total(&offers, duty)))
        };
        let mut local = HostOffer {
            name: HostName::default(),
            key: LOCAL.into(),
            workers: rest(settings.workers, Duty::Work, usual.workers),
            checks: rest(settings.check_slots, Duty::Check, usual.check_slots),
        };
        if let Some(table) = tables.get(LOCAL) {
            refuse_remote_keys(user, table)?;
            local = table.adjust(local);
            if let Some(megabytes) = inner!(table.min_free_memory_mb) {
                self.min_free_memory_mb = megabytes;
            }
        }
        offers.insert(0, local);

        for (duty, what) in [(Duty::Work, "workers"), (Duty::Check, "checks")] {
            if total(&offers, duty) == 0 {
                let error = user.error(&["host", LOCAL], format!("no host runs {what}"));
                return Err(error.hint(format!(
                    "Give one some `slots`, with \"{what}\" in its `runs`."
                )));
            }
        }
        if !has_workers {
            settings.workers = total(&offers, Duty::Work);
        }
        if !has_checks {
            settings.check_slots = total(&offers, Duty::Check);
        }
        settings.hosts = offers;
        Ok(())
    }

    pub fn host(&self, name: &HostName) -> Option<&Host> {
        self.hosts.iter().find(|host| host.offer.name == *name)
    }

    /// Refuses a name that a task can't run on.
    pub fn check_host(&self, name: &str) -> Result<()> {
        let offers = &self.settings.hosts;
        let shown = text::visible(&text::clip(name, 100));
        let file = self.user_file();
        match offers.iter().find(|offer| offer.name.0 == name) {
            None if name == LOCAL => Ok(()),
            Some(offer) if offer.workers + offer.checks > 0 => Ok(()),
            Some(_) => Err(
                Error::refused(format!("the host `{shown}` has no slots")).hint(format!(
                    "Raise its `slots` in {}, or leave `host` out.",
                    file.display()
                )),
            ),
            None => {
                let names = offers.iter().map(|offer| offer.name.0.as_str());
                let hint = match text::nearest(name, names) {
                    Some(nearest) => format!("Did you mean `{nearest}`?"),
                    None => format!(
                        "Define [host.{shown}] in {}, or leave `host` out.",
                        file.display()
                    ),
                };
                Err(Error::refused(format!("unknown host `{shown}`")).hint(hint))
            }
        }
    }
}

fn remote(file: &File, name: &str, table: &HostTable) -> Result<Host> {
    let refuse = |key: &str, problem: &str, hint: &str| {
        let error = file.error(&["host", name, key], format!("host `{name}` {problem}"));
        Err(error.hint(hint))
    };
    let launch = match (inner!(table.ssh), &table.slurm, inner!(table.launch)) {
        (Some(destination), None, None) => Launch::Ssh(destination),
        (None, Some(arguments), None) => Launch::Slurm(arguments.to_vec()),
        (None, None, Some(words)) => Launch::Command(words),
        _ => {
            let hint = "Write one such as ssh = \"build1\".";
            return refuse("", "needs one of `ssh`, `slurm` and `launch`", hint);
        }
    };
    let dir = inner!(table.dir).unwrap_or(USUAL_FOLDER.into());
    if !dir.starts_with('/') && !dir.starts_with("~/") {
        let hint = "Start it with / or ~/.";
        return refuse("dir", "has a `dir` that is not an absolute path", hint);
    }
    let seconds = inner!(table.timeout_secs).unwrap_or(USUAL_TIMEOUT_SECONDS);
    if seconds == 0 {
        return refuse(
            "timeout_secs",
            "has no time to answer",
            "Give it at least 1.",
        );
    }
    if table.runs.as_ref().is_some_and(|runs| runs.0.is_empty()) {
        let hint = "List \"checks\" or \"workers\". `slots = 0` turns a host off.";
        return refuse("runs", "runs nothing", hint);
    }

    let min_free_memory_mb = inner!(table.min_free_memory_mb).unwrap_or(USUAL_MIN_FREE_MEMORY_MB);
    let definition = digest(format!("{launch:?} {dir} {seconds} {min_free_memory_mb}"));
    let passed = table.pass_env.iter().flat_map(|names| &names.0);
    Ok(Host {
        offer: table.adjust(HostOffer {
            name: HostName(name.into()),
            key: format!("{name}-{}", &definition[..12]),
            workers: USUAL_SLOTS,
            checks: USUAL_SLOTS,
        }),
        launch,
        dir,
        pass_env: passed.map(|name| name.0.clone()).collect(),
        timeout: Duration::from_secs(seconds),
        min_free_memory_mb,
    })
}

fn refuse_remote_keys(file: &File, table: &HostTable) -> Result<()> {
    let given = [
        ("ssh", table.ssh.is_some()),
        ("slurm", table.slurm.is_some()),
        ("launch", table.launch.is_some()),
        ("dir", table.dir.is_some()),
        ("pass_env", table.pass_env.is_some()),
        ("timeout_secs", table.timeout_secs.is_some()),
    ];
    match given.iter().find(|(_, is_given)| *is_given) {
        Some((key, _)) => {
            let problem = format!("host `local` is this machine, so it takes no `{key}`");
            let error = file.error(&["host", LOCAL, key], problem);
            Err(error.hint("Remove it, or give the host another name."))
        }
        None => Ok(()),
    }
}
