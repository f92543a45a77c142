//! What an agent's provider refuses for the whole account, so that waiting can't mend it.

use super::program::{agent_of, name, shorten};
use crate::agent::Halt;
use crate::config::{Agent, Billing, Profile};
use crate::error::Error;

const NO_MONEY: [&str; 11] = [
    "spend limit",
    "spending limit",
    "spend cap",
    "spending cap",
    "api usage limits",
    "billing hard limit",
    "budget has been exceeded",
    "insufficient quota",
    "credit balance",
    "insufficient credit",
    "insufficient balance",
];

/// Agents pass on a spending cap as a rate limit, so only the provider's words tell the two apart.
pub fn says_no_money(said: &str) -> bool {
    let said = said.to_lowercase().replace(['_', '-'], " ");
    NO_MONEY.iter().any(|sign| said.contains(sign))
}

pub fn no_money(profile: &Profile, said: &str) -> Halt {
    let error = Error::new(format!("{}: {}", name(profile), shorten(said)));
    error
        .hint("Add credit or raise the limit, or use another profile.")
        .into()
}

/// `how` is the agent's own advice, if it gave any.
pub fn not_logged_in(profile: &Profile, said: &str, how: Option<&str>) -> Halt {
    let login = match agent_of(profile) {
        Some(Agent::Claude) => "Run `claude auth login`",
        Some(Agent::Codex) => "Run `codex login`",
        Some(Agent::Opencode) => "Run `opencode auth login`",
        Some(Agent::Kilo) => "Run `kilo auth login`",
        Some(Agent::Gemini) => "Run `gemini` and sign in",
        None => how
            .unwrap_or("Log in with its own command")
            .trim_end_matches('.'),
    };
    let keys = match profile.billing {
        Billing::Subscription => {
            "API keys are withheld from a subscription: to use one, set billing = \"api\""
        }
        Billing::Api => "If it uses an API key, check that key",
    };
    let error = Error::new(format!(
        "{} is not logged in ({})",
        name(profile),
        shorten(said)
    ));
    error
        .hint(format!("{}, then retry. {keys}.", shorten(login)))
        .into()
}
