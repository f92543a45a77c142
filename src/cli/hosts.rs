//! `hosts`: reaches each host, and says what it has and what it lacks.

use futures_util::future::join_all;
use serde::Serialize;

use super::args::Output;
use super::repo_context::{config_anywhere, refuse_in_task};
use super::{Exit, RepoContext, print};
use crate::config::{Config, Host};
use crate::error::{Error, Result};
use crate::hosts::{self, Examined};
use crate::link::finding::{Finding, ok, problem, warning};
use crate::plan::hosts::{HostOffer, LOCAL};
use crate::process::Env;
use crate::secrets::Secrets;
use crate::text;

#[derive(Serialize)]
struct Reached {
    name: String,
    ok: bool,
    slots: usize,
    /// Why it is not ok.
    reason: Option<String>,
    workers: usize,
    checks: usize,
    machine: Option<String>,
    lacks: Vec<String>,
    #[serde(skip)]
    error: Option<Error>,
}

pub async fn run(output: Output) -> Result<Exit> {
    refuse_in_task()?;
    let context = RepoContext::find().await.ok();
    let config = config_anywhere(context.as_ref())?;
    let settings = &config.settings;
    let alone = HostOffer {
        name: Default::default(),
        key: LOCAL.into(),
        workers: settings.workers,
        checks: settings.check_slots,
    };
    let mut hosts = vec![Reached {
        machine: Some("this machine".into()),
        ..Reached::new(settings.hosts.first().unwrap_or(&alone))
    }];
    hosts.extend(reach_all(context.as_ref(), &config).await);

    if output.json {
        print::json(&serde_json::json!({"hosts": hosts}));
    } else {
        print::out(print::table(
            &hosts.iter().flat_map(rows).collect::<Vec<_>>(),
        ));
        if config.hosts.is_empty() {
            let file = config.user_file();
            print::aside(format!(
                "To use another machine, add [host.NAME] to {}.",
                file.display()
            ));
        }
    }
    Ok(Exit::done_if(hosts.iter().all(|host| host.ok)))
}

/// For `doctor`.
pub async fn findings(context: Option<&RepoContext>, config: &Config) -> Vec<Finding> {
    let finding = |host: Reached| {
        let name = format!("host {}", host.name);
        let text = format!("{}; {}", host.offer(), host.machine.unwrap_or_default());
        match host.error {
            Some(error) => problem(&name, error),
            None if host.lacks.is_empty() => ok(&name, text),
            None => warning(
                &name,
                format!("{text}\n{}", host.lacks.join("\n")),
                "Mend that there. Its PATH is that of a shell which no person has started.",
            ),
        }
    };
    reach_all(context, config)
        .await
        .into_iter()
        .map(finding)
        .collect()
}

async fn reach_all(context: Option<&RepoContext>, config: &Config) -> Vec<Reached> {
    let env = Env::current();
    let secrets = Secrets::new(config, &env);
    let reach = async |host: &Host| {
        let mut reached = Reached::new(&host.offer);
        if reached.slots == 0 {
            return reached;
        }
        let repo = context.map(|context| &context.repo);
        match hosts::examine(host, config, repo, &env).await {
            Ok(Examined {
                summary,
                unfit,
                lacks,
            }) => {
                reached.machine = Some(summary);
                reached.lacks = lacks;
                reached.error = unfit;
            }
            Err(error) => reached.error = Some(error),
        }
        if let Some(error) = &mut reached.error {
            for words in std::iter::once(&mut error.message).chain(&mut error.hint) {
                *words = secrets.redact(words);
            }
            reached.ok = false;
            reached.reason = Some(error.full());
        }
        reached
    };
    join_all(config.hosts.iter().map(reach)).await
}

impl Reached {
    fn new(offer: &HostOffer) -> Self {
        Self {
            name: offer.name.to_string(),
            ok: true,
            slots: offer.workers.max(offer.checks),
            reason: None,
            workers: offer.workers,
            checks: offer.checks,
            machine: None,
            lacks: Vec::new(),
            error: None,
        }
    }

    fn offer(&self) -> String {
        let workers = text::count(self.workers, "worker");
        format!("{workers}, {}", text::count(self.checks, "check"))
    }
}

fn rows(host: &Reached) -> Vec<Vec<String>> {
    let status = match host {
        Reached { ok: false, .. } => "problem",
        Reached { slots: 0, .. } => "off",
        _ => "ok",
    };
    let lines = host.machine.iter().chain(&host.reason).chain(&host.lacks);
    let mut lines = lines.map(|line| text::one_line(line));
    let first = vec![
        host.name.clone(),
        status.into(),
        host.offer(),
        lines.next().unwrap_or_default(),
    ];
    let further = lines.map(|line| vec![String::new(), String::new(), String::new(), line]);
    std::iter::once(first).chain(further).collect()
}
