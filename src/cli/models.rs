//! `models`: each profile with its price, and which profile each role, size and preset resolves to.

use serde_json::{Value, json};

use super::args::Output;
use super::repo_context::config_anywhere;
use super::{Exit, RepoContext, print};
use crate::config::{Billing, Config, Profile, Runner, price};
use crate::error::Result;
use crate::plan::money::{Price, short_count};
use crate::plan::packet::{Packet, Size};
use crate::plan::settings::Role;
use crate::text;

pub async fn run(output: Output) -> Result<Exit> {
    let config = config_anywhere(RepoContext::find().await.ok().as_ref())?;
    let uses = uses(&config);
    if output.json {
        let profiles = config.profiles.values().map(profile_json);
        let mut json = json!({"profiles": profiles.collect::<Value>(), "roles": {}, "sizes": {}, "presets": {}});
        for Use {
            kind,
            name,
            profile,
        } in uses
        {
            json[format!("{kind}s")][name] = profile.into();
        }
        json["detected"] = config.detected.into();
        print::json(&json);
    } else if config.profiles.is_empty() {
        print::out(format!(
            "There is no profile. {}",
            config.no_role(Role::Worker).hint.unwrap_or_default()
        ));
    } else {
        let heading = [
            "profile",
            "runs",
            "$ per million: in, out, cache read, write",
            "context",
            "then",
        ];
        let profiles: Vec<_> = [heading.map(String::from).into()]
            .into_iter()
            .chain(config.profiles.values().map(row))
            .collect();
        let uses = uses.into_iter().map(|row| {
            vec![
                row.kind.into(),
                row.name,
                row.profile.unwrap_or("none".into()),
            ]
        });
        print::out(format!(
            "{}\n{}",
            print::table(&profiles),
            print::table(&uses.collect::<Vec<_>>())
        ));
        if config.detected {
            let file = config.user_file();
            print::out(format!(
                "\nFound from the environment and PATH. Define your own in {}.",
                file.display()
            ));
        }
    }
    Ok(Exit::Done)
}

/// What does the work, in a few words.
pub fn runner(profile: &Profile) -> String {
    let words = match &profile.runner {
        Runner::Model { provider, model } => format!("{model} at {}", provider.name),
        Runner::Agent {
            agent,
            model: Some(model),
        } => format!("the agent {} with {model}", agent.program()),
        Runner::Agent { agent, model: None } => format!("the agent {}", agent.program()),
        Runner::Acp(argv) => format!("the ACP agent `{}`", argv.join(" ")),
        Runner::Command(command) => format!("the command `{command}`"),
    };
    text::clip(&text::visible(&words), 80)
}

/// A role, size or preset, and the profile that it leads to.
struct Use {
    kind: &'static str,
    name: String,
    profile: Option<String>,
}

fn uses(config: &Config) -> Vec<Use> {
    let mut uses = Vec::new();
    let mut add = |kind, name: &str, profile| {
        uses.push(Use {
            kind,
            name: name.into(),
            profile,
        })
    };

    let first_profile = |packet: Packet| {
        let ladder = config.resolve(&packet).ok()?.ladder;
        Some(ladder.first()?.profile.clone())
    };

    for role in Role::ALL {
        add(
            "role",
            role.name(),
            config.role(role).map(|profile| profile.name.clone()),
        );
    }

    for size in Size::ALL {
        let packet = Packet {
            size: Some(size),
            ..Packet::default()
        };
        add("size", size.name(), first_profile(packet));
    }

    for name in config.presets.keys() {
        let packet = Packet {
            preset: Some(name.clone()),
            ..Packet::default()
        };
        add("preset", name, first_profile(packet));
    }
    uses
}

fn rates(price: Price) -> [f64; 4] {
    [
        price.input,
        price.output,
        price.cache_read,
        price.cache_write,
    ]
    .map(|rate| rate.usd())
}

/// An agent keeps its own context.
fn window(profile: &Profile) -> Option<u64> {
    matches!(profile.runner, Runner::Model { .. }).then(|| price::window(profile))
}

fn row(profile: &Profile) -> Vec<String> {
    let listed =
        price::price(profile).map(|price| rates(price).map(|rate| rate.to_string()).join(", "));
    let price = match (profile.billing, listed) {
        (Billing::Subscription, Some(listed)) => format!("subscription (list: {listed})"),
        (Billing::Subscription, None) => "subscription".into(),
        (Billing::Api, listed) => listed.unwrap_or("unknown".into()),
    };

    let mut then = vec![text::count(profile.fix_rounds as usize, "fix round")];
    then.extend(
        profile
            .escalate_to
            .iter()
            .map(|next| format!("escalates to {next}")),
    );
    then.extend(
        profile
            .fallback
            .iter()
            .map(|next| format!("falls back to {next}")),
    );
    let context = window(profile).map(short_count).unwrap_or_default();
    vec![
        profile.name.clone(),
        runner(profile),
        price,
        context,
        then.join(", "),
    ]
}

fn profile_json(profile: &Profile) -> Value {
    let (key, value) = match &profile.runner {
        Runner::Model { provider, .. } => ("provider", json!(provider.name)),
        Runner::Agent { agent, .. } => ("agent", json!(agent)),
        Runner::Acp(argv) => ("acp", json!(argv)),
        Runner::Command(command) => ("command", json!(command)),
    };
    let price = price::price(profile).map(rates).map(|[input, output, cache_read, cache_write]| {
        json!({"input": input, "output": output, "cache_read": cache_read, "cache_write": cache_write})
    });
    json!({
        "name": profile.name, key: value, "model": profile.model(), "billing": profile.billing, "price": price,
        "context": window(profile), "fix_rounds": profile.fix_rounds, "escalate_to": profile.escalate_to,
        "fallback": profile.fallback,
    })
}
