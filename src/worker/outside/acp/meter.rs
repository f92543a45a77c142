//! What an ACP agent used. None reports every call, so every charge is marked incomplete.
//!
//! OpenCode and Kilo give the tokens of a reply's last call, and a cost that runs over the session. Gemini CLI gives
//! the tokens of a whole reply with no cost, and only its size after each call.

use agent_client_protocol::v1::schema::UsageUpdate;
use serde_json::Value;

use crate::agent::PaneEvent;
use crate::config::Agent;
use crate::json::{list, number, string};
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
        (self.open, self.calls, self.sizes) = (true, 0, 0);
    }

    pub async fn update(&mut self, usage: UsageUpdate, turn: &mut Turn<'_>) {
        turn.host.show(PaneEvent::Context(usage.used, usage.size));
        if let Some(total) = usage
            .cost
            .filter(|cost| cost.currency == "USD")
            .and_then(|cost| Money::from_usd(cost.amount))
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
        if program::agent_of(turn.profile) == Some(Agent::Gemini) {
            (self.calls, self.sizes) = (self.calls + 1, self.sizes.saturating_add(usage.used));
            // At the lowest rate, so that it is stopped only once the budget is certainly passed.
            if let Err(halt) = turn
                .afford(self.priced(
                    Tokens {
                        cache_read: self.sizes,
                        ..Tokens::default()
                    },
                    turn,
                ))
                .await
            {
                turn.stop(halt);
            }
        }
    }

    /// `result` is null for a reply that failed or never came.
    pub async fn reply(&mut self, result: &Value, turn: &mut Turn<'_>) {
        if !std::mem::take(&mut self.open) {
            return;
        }
        let models = list(&result["_meta"]["quota"]["model_usage"])
            .iter()
            .map(|usage| string(&usage["model"]));
        if let Some(model) = models.into_iter().find(|model| !model.starts_with("auto")) {
            turn.session
                .update(|memory| memory.model = Some(model.to_owned()));
        }
        let reported = tokens(
            &result["usage"],
            program::agent_of(turn.profile) == Some(Agent::Gemini),
        );
        let unreported = self.sizes.saturating_sub(reported.total());
        let tokens = Tokens {
            input: reported.input.saturating_add(unreported),
            ..reported
        };
        // It says 0 for a model whose price it doesn't know.
        let usage = match turn.session.get(|memory| memory.cost > Money::ZERO) {
            true => Usage::new(tokens, Some(Money::ZERO)),
            false if tokens == Tokens::default() && result["stopReason"] == "end_turn" => {
                Usage::new(tokens, None)
            }
            false => self.priced(tokens, turn),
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
            ..average
        }
    }
}

/// The total shows which counts overlap. Gemini CLI leaves thinking out of both its output and its total.
fn tokens(usage: &Value, thinks_apart: bool) -> Tokens {
    let [input, cache_read, cache_write, output, thought, total] = [
        "inputTokens",
        "cachedReadTokens",
        "cachedWriteTokens",
        "outputTokens",
        "thoughtTokens",
        "totalTokens",
    ]
    .map(|name| number(&usage[name]));
    let mut tokens = Tokens {
        input,
        cache_read,
        cache_write,
        output,
    };
    if total > 0 && tokens.total() > total {
        tokens.input = input.saturating_sub(cache_read).saturating_sub(cache_write);
    }
    if thinks_apart || tokens.total() < total {
        tokens.output = output.saturating_add(thought);
    }
    tokens
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_same_usage_in_each_agents_shape_gives_the_same_counts() {
        let read = |input, output, total, thinks_apart| {
            let usage = json!({"inputTokens": input, "cachedReadTokens": 600, "outputTokens": output, "thoughtTokens": 20, "totalTokens": total});
            tokens(&usage, thinks_apart)
        };
        let expected = Tokens {
            input: 400,
            cache_read: 600,
            cache_write: 0,
            output: 50,
        };
        let shapes = [
            read(400, 30, 1050, false),
            read(400, 50, 1050, false),
            read(1000, 50, 1050, false),
            read(1000, 30, 1030, true),
        ];
        assert_eq!(shapes, [expected; 4]);
    }
}
