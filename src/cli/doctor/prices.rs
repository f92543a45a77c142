//! What `doctor` finds of prices and windows: the bundled table's age, and the profiles that it can't speak for.

use crate::config::{Billing, Config, Runner, price};
use crate::link::finding::{Finding, ok, warning};
use crate::plan::budget::GIVE_A_PRICE;
use crate::plan::money::Price;
use crate::text;

const STALE_AFTER_DAYS: i64 = 180;
const OLLAMA_PORT: u16 = 11434;

pub fn findings(config: &Config) -> Vec<Finding> {
    let mut findings = vec![table()];
    for profile in config.profiles.values() {
        let Runner::Model { provider, model } = &profile.runner else {
            continue;
        };
        let name = format!("profile {}", profile.name);
        let is_unknown = price::price(profile).is_none() || profile.price_is_unvouched;
        if is_unknown && profile.billing == Billing::Api {
            let text = format!(
                "the price of {model} is unknown, so budgets count a call with no reported cost at {}",
                Price::CEILING.text()
            );
            findings.push(warning(&name, text, GIVE_A_PRICE));
        }
        let port = provider.url().and_then(|url| url.port());
        if port == Some(OLLAMA_PORT) && profile.context.is_none() {
            findings.push(warning(
                &name,
                "Ollama drops the start of a long prompt in silence, by default from as few as 4,096 tokens",
                "Start it with OLLAMA_CONTEXT_LENGTH=32768 or more, and set the profile's `context` to the same.",
            ));
        }
    }
    findings
}

fn table() -> Finding {
    let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let days = now.date().duration_since(price::TABLE_DATE).as_hours() / 24;
    let text = format!(
        "the table is from {}, {} old",
        price::TABLE_DATE,
        text::count(days.max(0) as usize, "day")
    );
    if days > STALE_AFTER_DAYS {
        let mend = "Upgrade fanout, or give your profiles a `price`.";
        warning("prices", text, mend)
    } else {
        ok("prices", text)
    }
}
