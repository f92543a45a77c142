//! What `doctor` finds of the roles, and of the providers and agents that fill them.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use crate::cli::models;
use crate::config::{Agent, Billing, Config, Profile, Provider, Runner, detect};
use crate::confinement::is_in_force;
use crate::error::Error;
use crate::link::finding::{Finding, Level, judged, ok, problem, warning};
use crate::plan::settings::Role;
use crate::process::Env;
use crate::worker::outside;

pub fn roles(config: &Config) -> Vec<Finding> {
    let finding = |role: Role| match config.role(role) {
        Some(profile) => ok(
            role.name(),
            format!("{}: {}", profile.name, models::runner(profile)),
        ),
        None => {
            let limit = if role == Role::Worker {
                "only `run` tasks work"
            } else {
                "only plans and lists work"
            };
            warning(
                role.name(),
                format!("no model or agent, so {limit}"),
                config.no_role(role).hint.unwrap_or_default(),
            )
        }
    };

    let roles: &[Role] = if config.profiles.is_empty() {
        &[Role::Worker]
    } else {
        &[Role::Coordinator, Role::Worker]
    };
    roles.iter().copied().map(finding).collect()
}

/// Those that a profile uses.
pub fn providers(config: &Config, env: &Env) -> Vec<Finding> {
    let used = config
        .profiles
        .values()
        .filter_map(|profile| match &profile.runner {
            Runner::Model { provider, .. } => Some((&provider.name, provider)),
            _ => None,
        });
    let finding = |provider: &Provider| {
        let name = format!("provider {}", provider.name);
        // An address may hold a password, or a key in its query.
        let host =
            reqwest::Url::parse(&provider.base_url).map(|url| url.origin().ascii_serialization());
        let host = host.unwrap_or_default();
        let unset = provider.variables().find(|name| env.get(name).is_none());
        match unset.or(provider.variables().next()) {
            None => ok(&name, format!("{host}, with no key")),
            Some(key) if env.get(key).is_some() => {
                ok(&name, format!("{host}, with the key in {key}"))
            }
            Some(key) => problem(
                &name,
                Error::new(format!("{key} is not set")).hint(format!("Export {key}.")),
            ),
        }
    };
    used.collect::<BTreeMap<_, _>>()
        .into_values()
        .map(finding)
        .collect()
}

/// Those that a profile uses, and those on PATH.
pub async fn agents(config: &Config, env: &Env) -> Vec<Finding> {
    let is_confined = is_in_force(config.sandbox.mode);
    let held =
        |profile: &Profile| outside::confinement(profile, is_confined, config.strict().is_some());
    let examine = async |agent: Agent| {
        let runs_it = |profile: &&Profile| matches!(profile.runner, Runner::Agent { agent: its, .. } if its == agent);
        let name = format!("agent {}", agent.program());
        let used = config.profiles.values().find(runs_it);
        if used.is_none() && !detect::agents(env).contains(&agent) {
            return None;
        }
        let profile = used.cloned().unwrap_or_else(|| {
            config.billed_as_usual(Profile::new("", Runner::Agent { agent, model: None }, env))
        });
        let billing = match (profile.billing, config.paid_route(&profile.runner)) {
            (billing, Some(route)) if billing == Billing::Api || route.is_certain => {
                format!("paid by the call ({})", route.why)
            }
            (Billing::Api, _) => "paid by the call".into(),
            (Billing::Subscription, _) => "on its own login".into(),
        };
        let finding = match outside::version(agent, env).await {
            Ok(version) if version.supported => ok(
                &name,
                format!("{}, {billing}, {}", version.found, held(&profile)),
            ),
            Ok(version) => problem(
                &name,
                Error::new(format!(
                    "{} is older than {}, the oldest supported",
                    version.found, version.oldest_supported
                ))
                .hint(format!("Upgrade {}.", agent.program())),
            ),
            Err(error) => problem(&name, error),
        };
        // One that was merely found stops nothing.
        let is_needed = Role::ALL
            .iter()
            .filter_map(|role| config.role(*role))
            .any(|profile| runs_it(&profile));
        let is_harmless =
            finding.status == Level::Problem && !is_needed && (config.detected || used.is_none());
        Some(Finding {
            status: if is_harmless {
                Level::Warning
            } else {
                finding.status
            },
            ..finding
        })
    };

    let mut findings: Vec<_> = join_all(Agent::ALL.map(examine))
        .await
        .into_iter()
        .flatten()
        .collect();
    for profile in config.profiles.values() {
        let Runner::Acp(argv) = &profile.runner else {
            continue;
        };
        let found = outside::locate(argv.first().map_or("", String::as_str), env);
        let text = found.map(|path| format!("{}, {}", path.display(), held(profile)));
        findings.push(judged(&format!("profile {}", profile.name), text));
    }
    findings
}
