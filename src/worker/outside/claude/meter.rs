//! What Claude Code used. A reply whose tokens it did not count is charged as incomplete, and never as free.
//!
//! Tokens are charged call by call from the stream. Their cost follows from Claude Code's own running total, as it
//! knows new models and cache lifetimes that the price table doesn't.

use super::messages::{ByModel, CostBasis, ReplyEnd};
use crate::model::anthropic::ApiUsage;
use crate::model::lenient::OrDefault;
use crate::plan::money::{Money, Tokens, Usage};
use crate::worker::outside::turn::Turn;

#[derive(Default)]
pub struct Meter {
    pub model: String,
    /// What the call that is streaming said at its start.
    call: Option<ApiUsage>,
    /// What has been charged since the last reply's end.
    tokens: Tokens,
    cost: Money,
    streamed: Streamed,
    /// Tokens that are charged, but not yet their cost.
    uncosted: Tokens,
}

/// How well the stream has counted the calls of this reply.
#[derive(Default, PartialEq)]
enum Streamed {
    #[default]
    NoCall,
    Whole,
    Lacking,
}

impl Meter {
    pub async fn begin_call(&mut self, usage: ApiUsage, turn: &mut Turn<'_>) {
        self.charge_cut_call(turn).await;
        self.call = Some(usage);
    }

    /// Charges the call, and gives its tokens.
    pub async fn end_call(&mut self, end: ApiUsage, turn: &mut Turn<'_>) -> Option<Tokens> {
        let start = self.call.take()?;
        let has_input = start.input_tokens.or(end.input_tokens).is_some();
        if !has_input || end.output_tokens.is_none() {
            self.streamed = Streamed::Lacking;
        } else if self.streamed == Streamed::NoCall {
            self.streamed = Streamed::Whole;
        }

        let tokens = start.reported().zip(end.reported(), u64::max);
        let usage = self.count(tokens, turn);
        turn.charge(usage).await;
        Some(tokens)
    }

    /// A call that was cut off has said little of its output.
    async fn charge_cut_call(&mut self, turn: &mut Turn<'_>) {
        if let Some(start) = self.call.take() {
            let usage = Usage {
                incomplete: true,
                ..self.count(start.reported(), turn)
            };
            turn.charge(usage).await;
        }
    }

    /// What to charge for these tokens now. Unless the profile has a price, their cost comes later.
    fn count(&mut self, tokens: Tokens, turn: &Turn) -> Usage {
        self.tokens = self.tokens.zip(tokens, u64::saturating_add);
        let mut usage = Usage {
            tokens,
            ..Usage::default()
        };
        match turn.profile.price {
            Some(price) => usage.cost = price.of(tokens),
            None => self.uncosted = self.uncosted.zip(tokens, u64::saturating_add),
        }
        usage
    }

    /// `total` runs over the whole conversation, but may have lost a process that was killed. `least` can't have.
    pub async fn charge_cost(
        &mut self,
        total: Option<f64>,
        models: &ByModel,
        least: Money,
        turn: &mut Turn<'_>,
    ) {
        if turn.profile.price.is_some() {
            return;
        }
        let Some(total) = total.and_then(Money::from_usd) else {
            return;
        };
        let before = turn
            .session
            .update(|memory| std::mem::replace(&mut memory.cost, total));
        let growth = total.0.saturating_sub(before.0);
        let cost = Money(growth.max(least.0.saturating_sub(self.cost.0)));
        self.cost = self.cost + cost;

        let uncosted = std::mem::take(&mut self.uncosted);
        let usage = if guesses_a_price(models) {
            Usage {
                tokens: Tokens::default(),
                ..turn.priced(&self.model, uncosted)
            }
        } else {
            Usage::new(Tokens::default(), Some(cost))
        };
        turn.charge(usage).await;
    }

    pub async fn end_reply(&mut self, end: &ReplyEnd, turn: &mut Turn<'_>) {
        self.charge_cut_call(turn).await;

        // The stream leaves out side calls, and calls that were not streamed.
        let models = &end.model_usage_since_last_result;
        let mut tokens = Tokens::default();
        let mut cost = Money::ZERO;
        let mut counted_by_model = !models.is_empty();
        for OrDefault(model) in models.values() {
            tokens = tokens.zip(model.counts().reported(), u64::saturating_add);
            cost = cost + model.cost_usd.and_then(Money::from_usd).unwrap_or_default();
            counted_by_model &= model.counts().is_whole();
        }
        let unstreamed = tokens
            .zip(end.usage.reported(), u64::max)
            .zip(self.tokens, u64::saturating_sub);
        let usage = self.count(unstreamed, turn);
        turn.charge(usage).await;

        let lacking = match std::mem::take(&mut self.streamed) {
            _ if counted_by_model || end.usage.is_whole() => false,
            Streamed::NoCall => !end.is_error,
            Streamed::Whole => false,
            Streamed::Lacking => true,
        };
        if lacking || self.tokens != Tokens::default() {
            self.charge_cost(end.total_cost_usd, &end.model_usage, cost, turn)
                .await;
        }
        if lacking {
            let mut usage = turn.uncounted();
            if self.cost > Money::ZERO && !guesses_a_price(&end.model_usage) {
                usage.unpriced = false;
            }
            turn.charge(usage).await;
        }
        self.tokens = Tokens::default();
        self.cost = Money::ZERO;
    }

    /// Charges what is known of a reply that never ended.
    pub async fn settle(&mut self, turn: &mut Turn<'_>) {
        self.charge_cut_call(turn).await;
        let priced = turn.priced(&self.model, std::mem::take(&mut self.uncosted));
        let usage = Usage {
            tokens: Tokens::default(),
            estimated: priced.cost > Money::ZERO,
            ..priced
        };
        turn.charge(usage).await;
        if self.streamed == Streamed::Lacking {
            turn.charge(turn.uncounted()).await;
        }
    }
}

/// It prices a model that it doesn't know as if it were its default.
fn guesses_a_price(models: &ByModel) -> bool {
    let mut models = models.values();
    models.any(|OrDefault(model)| model.cost_basis == CostBasis::Unknown)
}
