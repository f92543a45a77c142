//! What a task is expected to use, for the card.

use crate::config::{Billing, Config, Profile, Runner, price};
use crate::plan::money::{Money, Tokens, Usage};
use crate::plan::packet::{Kind, Size};
use crate::plan::state::State;
use crate::plan::task::Spec;

/// A guess at a medium task of some fifteen steps, until this repository has a history.
const USUAL: Tokens = Tokens {
    input: 20_000,
    cache_read: 150_000,
    cache_write: 15_000,
    output: 5_000,
};
const REVIEW: Tokens = Tokens {
    input: 8_000,
    cache_read: 0,
    cache_write: 0,
    output: 600,
};

pub fn of(spec: &Spec, config: &Config, state: &State) -> Usage {
    let priced = |name: &str, tokens: Tokens| {
        let Ok(profile) = config.profile(name, None) else {
            return Usage::default();
        };
        let cost = price::price(&profile).map(|price| price.of(tokens));
        let mut usage = price::usage(&profile, tokens, cost);
        if profile.billing == Billing::Subscription {
            usage = usage.under_subscription();
        }
        usage.estimated = true;
        usage
    };
    let review = spec
        .reviewer
        .as_deref()
        .map(|reviewer| priced(reviewer, REVIEW))
        .unwrap_or_default();
    let Some(rung) = spec.ladder.first() else {
        return review;
    };

    let scale = |tokens: Tokens, times: u64, parts: u64| {
        tokens.zip(tokens, |count, _| count.saturating_mul(times) / parts)
    };
    let halves = match (spec.packet.size, spec.packet.kind) {
        (Some(Size::Large), _) => 6,
        (Some(Size::Small), _) | (None, Kind::Explore) => 1,
        _ => 2,
    };
    let guess = priced(&rung.profile, scale(USUAL, halves, 2)) + review;
    let Some((tasks @ 1.., used)) = state.ledger.history.get(&rung.profile) else {
        return guess;
    };

    // The history has reviews, fix rounds and escalations in it, at what they cost. The profile may name a dearer
    // model by now, so that is only a floor. An agent has no price but the costs that it reports.
    let mut mean = priced(&rung.profile, scale(used.tokens, 1, *tasks));
    if !used.unpriced && !used.subscription && !mean.subscription {
        let is_agent = |profile: Profile| !matches!(profile.runner, Runner::Model { .. });
        mean.cost.0 = mean.cost.0.max(used.cost.0 / tasks);
        mean.unpriced &=
            mean.cost == Money::ZERO || !config.profile(&rung.profile, None).is_ok_and(is_agent);
        if mean.unpriced != guess.unpriced {
            mean.ceiling = Money::ZERO;
        }
    }

    if spec.packet.size == Some(Size::Large) && is_dearer(&guess, &mean) && !guess.unpriced {
        guess
    } else {
        mean
    }
}

pub fn is_dearer(new: &Usage, old: &Usage) -> bool {
    new.cost > old.cost || new.unpriced && !old.unpriced
}
