//! Prices and window sizes: the profile's own, else the bundled table's, which is decoded on first use.

use genai_prices::{Calculator, PriceCalculation, PriceRequest, UsageKey};

use super::{Profile, Runner};
use crate::plan::money::{Money, Price, Tokens, Usage};

/// The day on which the genai-prices release in Cargo.lock was published. The table itself has no date.
pub const TABLE_DATE: jiff::civil::Date = jiff::civil::date(2026, 10, 30);
const DEFAULT_WINDOW: u64 = 128_000;
/// Larger windows are used only when a profile asks: every call pays for the whole context, often at a higher rate.
const LARGEST_WINDOW: u64 = 200_000;

/// The profile's price for a short context.
pub fn price(profile: &Profile) -> Option<Price> {
    profile.price.or_else(|| {
        let model = profile.model()?;
        // A thousand tokens, as a million would reach the dearer rates for long contexts.
        let rate = |tokens| Money::from_usd(look_up(model, profile, tokens)?.total_price * 1000.0);
        let none = Tokens::default();
        Some(Price {
            input: rate(Tokens {
                input: 1000,
                ..none
            })?,
            cache_read: rate(Tokens {
                cache_read: 1000,
                ..none
            })?,
            cache_write: rate(Tokens {
                cache_write: 1000,
                ..none
            })?,
            output: rate(Tokens {
                output: 1000,
                ..none
            })?,
        })
    })
}

/// What one call to `model` costs, or `None` where its price is unknown.
pub fn cost(model: &str, profile: &Profile, tokens: Tokens) -> Option<Money> {
    match profile.price {
        Some(price) => Some(price.of(tokens)),
        None => Money::from_usd(look_up(model, profile, tokens)?.total_price),
    }
}

/// The use of these tokens, whose `cost` comes from a price.
pub fn usage(profile: &Profile, tokens: Tokens, cost: Option<Money>) -> Usage {
    let mut usage = Usage::new(tokens, cost);
    if profile.price_is_unvouched {
        usage.ceiling = Money(Price::CEILING.of(tokens).0.saturating_sub(usage.cost.0));
    }
    usage
}

/// How many tokens of context the profile works with.
pub fn window(profile: &Profile) -> u64 {
    let listed = || {
        let found = look_up(profile.model()?, profile, Tokens::default())?;
        let provider = Calculator::bundled()
            .find_provider(Some(&found.provider_id), None)
            .ok()??;
        provider
            .models()
            .find(|model| model.id() == found.model_id)?
            .context_window()
    };
    profile
        .context
        .unwrap_or_else(|| listed().map_or(DEFAULT_WINDOW, |window| window.min(LARGEST_WINDOW)))
}

fn look_up(model: &str, profile: &Profile, tokens: Tokens) -> Option<PriceCalculation> {
    let usage = genai_prices::Usage::from([
        (UsageKey::INPUT_TOKENS, tokens.prompt() as f64),
        (UsageKey::CACHE_READ_TOKENS, tokens.cache_read as f64),
        (UsageKey::CACHE_WRITE_TOKENS, tokens.cache_write as f64),
        (UsageKey::OUTPUT_TOKENS, tokens.output as f64),
    ]);
    let calculate = |request: PriceRequest| genai_prices::calculate(&request).ok();
    let at_provider = || match &profile.runner {
        Runner::Model { provider, .. } => {
            calculate(PriceRequest::new(model, &usage).with_provider_api_url(&provider.base_url))
        }
        _ => None,
    };
    // Agents and gateways name a model with its maker, as in anthropic/claude-haiku-4-5.
    let at_maker = || match model.split_once('/') {
        Some((maker, name)) => calculate(PriceRequest::new(name, &usage).with_provider_id(maker)),
        None => calculate(PriceRequest::new(model, &usage)),
    };
    at_provider().or_else(at_maker)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tables_date_is_that_of_the_release_in_use() {
        let dated = "name = \"genai-prices\"\nversion = \"0.2.1\"";
        assert!(
            include_str!("../../Cargo.lock").contains(dated),
            "set TABLE_DATE to the day of the new release"
        );
    }
}
