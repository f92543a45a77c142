//! What an ACP agent used. None reports every call, so every charge is marked incomplete. Where a
//! count is missing and no cost is given, the price is unknown.
//!
//! OpenCode and Kilo give the tokens of a reply's last call, and a cost that runs over the session. Gemini CLI gives
//! the tokens of a whole reply with no cost, and only its size after each call.

use super::messages::{Cost, Counts, ReplyEnd, StopReason, UsageUpdate};
use crate::agent::PaneEvent;
use crate::config::Agent;
use crate::plan::money::{Money, Tokens, Usage};
use crate::worker::outside::program;
use crate::worker::outside::turn::Turn;

#[derive(Default)]
pub struct Meter {
    model: String,
    /// A reply is under way, and not yet charged.
    open: bool,
    /// Gemini CLI's calls in this reply, and their tokens of all kinds.
    calls: u64,
    sizes: u64,
}

impl Meter {
    pub fn new(model: String) -> Self {
        Self {
            model,
            ..Self::default()
        }
    }

    pub fn begin(&mut self) {
        self.open = true;
        self.calls = 0;
        self.sizes = 0;
    }

    pub async fn update(&mut self, usage: UsageUpdate, turn: &mut Turn<'_>) {
        if let Some((used, size)) = usage.used.zip(usage.size) {
            turn.host.show(PaneEvent::Context(used, size));
        }
        if let Cost::Dollars { amount } = usage.cost
            && let Some(total) = amount.and_then(Money::from_usd)
        {
            let before = turn
                .session
                .update(|memory| std::mem::replace(&mut memory.cost, total));
            // A total that has fallen was started again.
            let cost = Money(total.0.checked_sub(before.0).unwrap_or(total.0));
            turn.charge(Usage {
                cost,
                incomplete: cost > Money::ZERO,
                ..Usage::default()
            })
            .await;
        }

        if program::agent_of(turn.profile) == Some(Agent::Gemini)
            && let Some(used) = usage.used
        {
            self.calls += 1;
            self.sizes = self.sizes.saturating_add(used);
            // At the lowest rate, so that it is stopped only once the budget is certainly passed.
            let least = Tokens {
                cache_read: self.sizes,
                ..Tokens::default()
            };
            if let Err(halt) = turn.afford(self.priced(least, turn)).await {
                turn.stop(halt);
            }
        }
    }

    /// `end` is empty for a reply that failed or never came.
    pub async fn reply(&mut self, end: &ReplyEnd, turn: &mut Turn<'_>) {
        if !std::mem::take(&mut self.open) {
            return;
        }
        if let Some(model) = end.model() {
            turn.session
                .update(|memory| memory.model = Some(model.to_owned()));
        }

        let mut tokens = tokens(&end.usage, program::agent_of(turn.profile));
        let unreported = self.sizes.saturating_sub(tokens.total());
        tokens.input = tokens.input.saturating_add(unreported);

        // It says 0 for a model whose price it doesn't know.
        let cost_is_charged = turn.session.get(|memory| memory.cost > Money::ZERO);
        let lacks_a_count = end.usage.input_tokens.is_none() || end.usage.output_tokens.is_none();
        let finished = end.stop_reason == StopReason::EndTurn;
        let usage = if cost_is_charged {
            Usage::new(tokens, Some(Money::ZERO))
        } else if finished && tokens == Tokens::default() {
            Usage::new(tokens, None)
        } else if lacks_a_count && unreported == 0 && tokens != Tokens::default() {
            self.priced(tokens, turn) + turn.uncounted()
        } else {
            self.priced(tokens, turn)
        };
        turn.charge(Usage {
            incomplete: true,
            estimated: unreported > 0,
            ..usage
        })
        .await;
    }

    /// Rates rise with the size of one call, so a sum is priced as so many average calls.
    fn priced(&self, tokens: Tokens, turn: &Turn) -> Usage {
        let calls = if turn.profile.price.is_some() {
            1
        } else {
            self.calls.max(1)
        };
        let model = turn
            .session
            .get(|memory| memory.model.clone())
            .unwrap_or_else(|| self.model.clone());
        let average = turn.priced(&model, tokens.zip(tokens, |count, _| count.div_ceil(calls)));
        Usage {
            tokens,
            cost: Money(average.cost.0.saturating_mul(calls)),
            ceiling: Money(average.ceiling.0.saturating_mul(calls)),
            ..average
        }
    }
}

/// The total shows which counts overlap. Gemini CLI leaves thinking out of both its output and its total.
fn tokens(counts: &Counts, agent: Option<Agent>) -> Tokens {
    let mut tokens = Tokens {
        input: counts.input_tokens.unwrap_or(0),
        cache_read: counts.cached_read_tokens.unwrap_or(0),
        cache_write: counts.cached_write_tokens.unwrap_or(0),
        output: counts.output_tokens.unwrap_or(0),
    };
    let total = counts.total_tokens.unwrap_or(0);
    if total > 0 && tokens.total() > total {
        let cached = tokens.cache_read.saturating_add(tokens.cache_write);
        tokens.input = tokens.input.saturating_sub(cached);
    }
    if let Some(thought) = counts.thought_tokens
        && (agent == Some(Agent::Gemini) || tokens.total() < total)
    {
        tokens.output = tokens.output.saturating_add(thought);
    }
    tokens
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_same_usage_in_each_agents_shape_gives_the_same_counts() {
        let read = |input, output, total, agent| {
            let usage = json!({"inputTokens": input, "cachedReadTokens": 600, "outputTokens": output, "thoughtTokens": 20, "totalTokens": total});
            tokens(&crate::model::lenient::read(&usage), agent)
        };
        let expected = Tokens {
            input: 400,
            cache_read: 600,
            cache_write: 0,
            output: 50,
        };
        let shapes = [
            read(400, 30, 1050, None),
            read(400, 50, 1050, None),
            read(1000, 50, 1050, None),
            read(1000, 30, 1030, Some(Agent::Gemini)),
        ];
        assert_eq!(shapes, [expected; 4]);
    }
}
