//! A reply while it streams, whatever its API. A piece costs its own length, never that of the reply so far.

use serde::Deserialize;
use serde_json::{Map, Value};
use serde_with::apply;

use super::ending::Ending;
use super::lenient::{self, or_default};
use super::message::Reply;
use crate::plan::money::{Money, Tokens};

/// Reads the events of one API.
pub(super) trait Reader: Send {
    fn take(&mut self, event: &Value, draft: &mut Draft);

    /// The stream has ended well.
    fn finish(&mut self, _: &mut Draft) {}
}

#[derive(Default)]
pub(super) struct Draft {
    pub reply: Reply,
    pub ending: Ending,
    pub counts: Counts,
    /// What the provider says that the call cost.
    pub cost: Option<Money>,
    /// The bytes of text, reasoning and arguments so far.
    pub written: usize,
    /// The provider has said that the reply is whole.
    pub closed: bool,
    /// The provider may have begun work that it will charge for.
    pub billed: bool,
}

/// What the provider has said of a call's tokens.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counts {
    /// Without the cache's.
    pub input: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    pub output: Option<u64>,
    /// `output` is the provider's last word, and not a count so far.
    pub output_is_final: bool,
}

/// The cache's share of a prompt, in both of OpenAI's APIs.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub(super) struct PromptDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl Counts {
    /// The tokens that were reported, which are too few unless `whole` gives them too.
    pub fn reported(&self) -> Tokens {
        Tokens {
            input: self.input.unwrap_or(0),
            cache_read: self.cache_read.unwrap_or(0),
            cache_write: self.cache_write.unwrap_or(0),
            output: self.output.unwrap_or(0),
        }
    }

    /// Some gateways send zeros in place of counts. No call is that small, and no budget would ever hold such calls.
    pub fn is_blank(&self) -> bool {
        self.reported().total() == 0
    }

    /// The call's tokens, if no count is missing. A server with no cache says nothing of one.
    pub fn whole(&self) -> Option<Tokens> {
        let whole = self.input.is_some() && self.output_is_final && !self.is_blank();
        whole.then(|| self.reported())
    }

    /// Takes a report as OpenAI's APIs give it, where the prompt's count includes the cache's.
    pub fn take_openai(
        &mut self,
        prompt: Option<u64>,
        details: &PromptDetails,
        output: Option<u64>,
    ) {
        if let Some(prompt) = prompt {
            let read = details.cached_tokens.unwrap_or(0).min(prompt);
            let written = details.cache_write_tokens.unwrap_or(0).min(prompt - read);
            self.input = Some(prompt - read - written);
            self.cache_read = Some(read);
            self.cache_write = Some(written);
        }
        if prompt.is_some() || output.is_some() {
            self.output = output.or(self.output);
            self.output_is_final = output.is_some();
        }
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct ReportedCost {
    /// In dollars, from OpenRouter and other gateways.
    cost: Option<f64>,
    is_byok: bool,
    cost_details: CostDetails,
    /// From xAI. A dollar has ten billion.
    cost_in_usd_ticks: Option<u64>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct CostDetails {
    upstream_inference_cost: Option<f64>,
}

/// What a report of usage, in any of the APIs, says that the call cost.
pub(super) fn reported_cost(usage: &Value) -> Option<Money> {
    let report: ReportedCost = lenient::read(usage);
    match report.cost {
        // With the user's own key at OpenRouter, `cost` is only the fee on top of the maker's bill.
        Some(fee) if report.is_byok => {
            Money::from_usd(fee + report.cost_details.upstream_inference_cost?)
        }
        Some(cost) => Money::from_usd(cost),
        None => Some(Money(report.cost_in_usd_ticks?.div_ceil(10))),
    }
}

/// Adds a streamed piece to a string field of a block that is kept for replay.
pub(super) fn extend(block: &mut Map<String, Value>, field: &str, piece: &str) {
    if let Some(Value::String(text)) = block.get_mut(field) {
        text.push_str(piece);
    } else {
        block.insert(field.into(), piece.into());
    }
}
