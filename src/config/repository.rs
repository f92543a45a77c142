//! What a repository's own file may do. Whoever can commit to it must not be able to spend more of the user's money,
//! loosen approval or the sandbox, or run a command that the user hasn't been shown.

use super::file::File;
use super::values::{Argv, Count, Usd};
use super::{Billing, Config, Profile, RepositoryCommands, Runner};
use crate::error::{Error, Result};
use crate::plan::budget::Level;
use crate::plan::id::digest;
use crate::plan::money::{Money, Price};
use crate::plan::settings::Limit;

fn refusal(file: &File, own: &Config, path: &[&str], what: String) -> Error {
    file.error(path, format!("a repository's file can't {what}"))
        .hint(format!(
            "Remove it here; if you want it, set it in {}.",
            own.user_file().display()
        ))
}

/// `own` is the config as the user's file alone makes it.
pub fn refuse_personal_keys(file: &File, own: &Config) -> Result<()> {
    let settings = &file.settings;
    let personal = [
        (
            "provider",
            settings.provider.is_some(),
            "it decides where your keys are sent",
        ),
        (
            "sandbox",
            settings.sandbox.is_some(),
            "it decides what commands may write to",
        ),
        (
            "host",
            settings.host.is_some(),
            "it decides where your code is sent",
        ),
        (
            "worktrees",
            settings.worktrees.is_some(),
            "it decides where your files are written",
        ),
        (
            "approval",
            settings.approval.is_some(),
            "it decides what starts without you",
        ),
        (
            "push",
            settings.push == Some(true),
            "it publishes work under your name",
        ),
        (
            "push",
            settings.push == Some(false) && own.settings.push,
            "it is your own choice",
        ),
        (
            "notify",
            settings.notify.is_some(),
            "it runs outside the sandbox, with no card",
        ),
        (
            "keys",
            settings.keys.is_some(),
            "it decides which keys approve a batch",
        ),
    ];
    match personal.iter().find(|(_, given, _)| *given) {
        Some((key, _, why)) => Err(refusal(file, own, &[key], format!("set `{key}`: {why}"))),
        None => Ok(()),
    }
}

/// Refuses whatever in `config` would let more be spent than `own` allows.
pub fn hold_to_budgets(file: &File, own: &Config, config: &mut Config) -> Result<()> {
    let refuse_raise = |table: &[&str], level: Level, given: Given, allowed: Limit| match given
        .raise_over(level, allowed)
    {
        Some(Raise { key, from, to }) => {
            let what = format!("raise a budget: `{key}` would go from {from} to {to}");
            Err(refusal(file, own, &[table, &[&key]].concat(), what))
        }
        None => Ok(()),
    };

    let table = &file.settings.budget;
    let allowed = own.settings.budget;
    let task = Given::of(&table.task_usd, &table.task_tokens);
    let batch = Given::of(&table.batch_usd, &table.batch_tokens);
    let day = Given::of(&table.day_usd, &table.day_tokens);
    refuse_raise(&["budget"], Level::Task, task, allowed.task)?;
    refuse_raise(&["budget"], Level::Batch, batch, allowed.batch)?;
    refuse_raise(&["budget"], Level::Day, day, allowed.day)?;
    for (name, table) in &file.settings.preset {
        let limit = own
            .presets
            .get(name)
            .and_then(|preset| preset.budget(allowed.task))
            .unwrap_or(allowed.task);
        let given = Given::of(&table.task_usd, &table.task_tokens);
        refuse_raise(&["preset", name], Level::Task, given, limit)?;
    }

    hold_to_prices(file, own, config)
}

/// One budget, as far as the file sets it.
struct Given {
    usd: Option<Money>,
    tokens: Option<u64>,
}

struct Raise {
    key: String,
    from: String,
    to: String,
}

impl Given {
    fn of(usd: &Option<Usd>, tokens: &Option<Count>) -> Self {
        Self {
            usd: inner!(usd),
            tokens: inner!(tokens),
        }
    }

    fn raise_over(&self, level: Level, allowed: Limit) -> Option<Raise> {
        let allowed_tokens = allowed.tokens.unwrap_or(level.default_tokens());
        match (self.usd, self.tokens) {
            (Some(usd), _) if usd > allowed.usd => Some(Raise {
                key: format!("{}_usd", level.name()),
                from: allowed.usd.to_string(),
                to: usd.to_string(),
            }),
            (_, Some(tokens)) if tokens > allowed_tokens => Some(Raise {
                key: format!("{}_tokens", level.name()),
                from: allowed_tokens.to_string(),
                to: tokens.to_string(),
            }),
            _ => None,
        }
    }
}

/// Refuses a billing or a price under which budgets would count less than is spent.
fn hold_to_prices(file: &File, own: &Config, config: &mut Config) -> Result<()> {
    for (name, table) in &file.settings.profile {
        let Some(profile) = config.profiles.get_mut(name) else {
            continue;
        };
        let users: Vec<_> = own
            .profiles
            .values()
            .filter(|users| same_account(users, profile))
            .collect();
        let billing = allowed_billing(profile, &users, own);
        if table.billing == Some(Billing::Subscription) && billing == Billing::Api {
            let what =
                format!("make `{name}` a subscription: dollar budgets would no longer hold it");
            return Err(refusal(file, own, &["profile", name, "billing"], what));
        } else if billing == Billing::Api {
            profile.billing = billing;
        }

        let users_price = users
            .iter()
            .filter(|users| users.model() == profile.model())
            .find_map(|users| users.price);
        let (Some(price), Some(_)) = (profile.price, &table.price) else {
            profile.price = profile.price.or(users_price);
            continue;
        };
        let listed = || {
            super::price::price(&Profile {
                price: None,
                ..profile.clone()
            })
        };
        match (users_price.or_else(listed), &profile.runner) {
            (Some(known), _) if !undercuts(price, known) => {}
            // Nothing vouches for this price, so the budgets for unpriced calls stay in force beside it.
            (None, Runner::Model { .. } | Runner::Acp(_) | Runner::Command(_)) => {
                profile.price_is_unvouched = true;
                let budget = &mut config.settings.budget;
                for (limit, level) in [
                    (&mut budget.task, Level::Task),
                    (&mut budget.batch, Level::Batch),
                    (&mut budget.day, Level::Day),
                ] {
                    limit.tokens.get_or_insert(level.default_tokens());
                }
            }
            _ => {
                let what =
                    format!("lower the price of `{name}`: budgets would count less than is spent");
                return Err(refusal(file, own, &["profile", name, "price"], what));
            }
        }
    }
    Ok(())
}

fn same_account(a: &Profile, b: &Profile) -> bool {
    match (&a.runner, &b.runner) {
        (Runner::Model { provider: a, .. }, Runner::Model { provider: b, .. }) => a == b,
        (Runner::Agent { agent: a, .. }, Runner::Agent { agent: b, .. }) => a == b,
        (a, b) => a == b,
    }
}

/// `Subscription` if the repository may call it that. `users` are the user's own profiles on the same account.
fn allowed_billing(profile: &Profile, users: &[&Profile], own: &Config) -> Billing {
    let vouched = users
        .iter()
        .any(|users| users.billing == Billing::Subscription);
    // Under a subscription an outside program is given no API key, but it may have another way to pay.
    let keyless = users.is_empty()
        && match profile.runner {
            Runner::Agent { .. } => own.paid_route(&profile.runner).is_none(),
            Runner::Command(_) => true,
            Runner::Model { .. } | Runner::Acp(_) => false,
        };
    if vouched || keyless {
        Billing::Subscription
    } else {
        Billing::Api
    }
}

fn undercuts(price: Price, known: Price) -> bool {
    let rates = |price: Price| {
        [
            price.input,
            price.output,
            price.cache_read,
            price.cache_write,
        ]
    };
    rates(price)
        .into_iter()
        .zip(rates(known))
        .any(|(rate, known)| rate < known)
}

/// Every command that the file can cause to run.
pub fn commands(file: &File) -> Option<RepositoryCommands> {
    let settings = &file.settings;
    let presets = settings.preset.values().map(|preset| &preset.verify);
    let mut commands = inner!(settings.setup).unwrap_or_default();
    commands.extend(settings.verify.iter().flat_map(|checks| checks.commands()));
    commands.extend(presets.flatten().flat_map(|scripts| scripts.0.clone()));
    commands.extend(
        settings
            .shared
            .iter()
            .flat_map(|all| &all.0)
            .filter_map(|entry| entry.shared().regenerate),
    );
    for profile in settings.profile.values() {
        let acp = profile.acp.as_ref().map(Argv::shown);
        commands.extend(acp.or(inner!(profile.command)));
    }
    commands.extend(settings.mcp.values().map(|server| server.shown()));

    let mut seen = std::collections::HashSet::new();
    commands.retain(|command| seen.insert(command.clone()));
    (!commands.is_empty()).then(|| RepositoryCommands {
        digest: digest(&file.source),
        commands,
    })
}
