//! Tokens and what they cost. Money is an integer, and an unknown price is never zero.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

/// Billionths of a US dollar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Money(pub u64);

impl Money {
    pub const ZERO: Self = Self(0);

    /// `None` for an amount that is negative or not a number.
    pub fn from_usd(usd: f64) -> Option<Self> {
        (usd.is_finite() && usd >= 0.0).then(|| Self((usd * 1e9).round() as u64))
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl Add for Money {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = if self.0 > 0 && self.usd() < 0.1 && !self.0.is_multiple_of(10_000_000) {
            4
        } else {
            2
        };
        f.pad(&format!("${:.digits$}", self.usd()))
    }
}

/// Four counts that never overlap. `output` includes reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Tokens {
    pub fn prompt(self) -> u64 {
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
    }

    pub fn total(self) -> u64 {
        self.prompt().saturating_add(self.output)
    }

    /// Combines the counts pair by pair.
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            input: combine(self.input, other.input),
            cache_read: combine(self.cache_read, other.cache_read),
            cache_write: combine(self.cache_write, other.cache_write),
            output: combine(self.output, other.output),
        }
    }
}

/// "950", "12.3k", "4.1M".
pub fn short_count(n: u64) -> String {
    match n {
        0..1_000 => n.to_string(),
        1_000..999_950 => format!("{:.1}k", n as f64 / 1e3),
        _ => format!("{:.1}M", n as f64 / 1e6),
    }
}

/// Reads "5", "$2.50", "1,000,000", "500k" or "2M". A comma that may be a decimal one is refused.
pub fn amount(words: &str) -> Option<f64> {
    let words = words.trim().trim_start_matches('$').to_lowercase();
    let scale = [("k", 1e3), ("m", 1e6)]
        .into_iter()
        .find_map(|(unit, scale)| Some((words.strip_suffix(unit)?, scale)));
    let (digits, scale) = scale.unwrap_or((&words, 1.0));
    let amount = digits.trim().replace(',', "").parse::<f64>().ok()? * scale;
    (commas_group_thousands(digits) && amount.is_finite() && amount >= 0.0).then_some(amount)
}

fn commas_group_thousands(digits: &str) -> bool {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_grouped = whole.split_once(',').is_none_or(|(first, later)| {
        first.contains(|digit| matches!(digit, '1'..='9'))
            && later.split(',').all(|group| group.len() == 3)
    });
    is_grouped && !fraction.contains(',')
}

/// The price of a million tokens of each kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    pub input: Money,
    pub cache_read: Money,
    pub cache_write: Money,
    pub output: Money,
}

impl Price {
    /// What dollar budgets count for a model whose price is unknown: the dearest rates of today's flagship models.
    pub const CEILING: Self = Self {
        input: Money(20_000_000_000),
        cache_read: Money(2_000_000_000),
        cache_write: Money(25_000_000_000),
        output: Money(75_000_000_000),
    };

    /// "$20.00 a million tokens in and $75.00 out".
    pub fn text(&self) -> String {
        format!("{} a million tokens in and {} out", self.input, self.output)
    }

    pub fn of(&self, tokens: Tokens) -> Money {
        let parts = [
            (tokens.input, self.input),
            (tokens.cache_read, self.cache_read),
            (tokens.cache_write, self.cache_write),
            (tokens.output, self.output),
        ];
        let millionths = parts.iter().fold(0u128, |sum, (n, rate)| {
            sum.saturating_add(*n as u128 * rate.0 as u128)
        });
        Money(
            millionths
                .div_ceil(1_000_000)
                .try_into()
                .unwrap_or(u64::MAX),
        )
    }
}

/// What one call, or any sum of calls, used. It is priced when it is charged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub tokens: Tokens,
    /// Money billed, as far as prices are known.
    pub cost: Money,
    /// What more may have been billed, at `Price::CEILING`, where they are not. It is never shown as a cost.
    #[serde(skip_serializing_if = "is_default")]
    pub ceiling: Money,
    /// What calls under a subscription would have cost at list price.
    #[serde(skip_serializing_if = "is_default")]
    pub list_cost: Money,
    /// Some call had no known price.
    #[serde(skip_serializing_if = "is_default")]
    pub unpriced: bool,
    /// Some count is fanout's guess, because the provider reported none.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
    /// An agent left some of its calls unreported.
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: bool,
    /// Some call ran under a subscription, which only token budgets hold.
    #[serde(skip_serializing_if = "is_default")]
    pub subscription: bool,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Usage {
    /// `cost` is `None` where the price is unknown.
    pub fn new(tokens: Tokens, cost: Option<Money>) -> Self {
        Self {
            tokens,
            cost: cost.unwrap_or_default(),
            ceiling: match cost {
                Some(_) => Money::ZERO,
                None => Price::CEILING.of(tokens),
            },
            unpriced: cost.is_none(),
            ..Self::default()
        }
    }

    /// The same use, paid for by a subscription: its cost becomes a list-price equivalent.
    pub fn under_subscription(self) -> Self {
        Self {
            cost: Money::ZERO,
            ceiling: Money::ZERO,
            list_cost: self.list_cost + self.cost,
            subscription: true,
            ..self
        }
    }

    /// What dollar budgets count.
    pub fn budgeted(&self) -> Money {
        self.cost + self.ceiling
    }

    /// Billed cost plus list-price equivalents, or `None` where a price is unknown.
    pub fn value(&self) -> Option<Money> {
        (!self.unpriced).then_some(self.cost + self.list_cost)
    }

    /// The cost with its marks, such as "~$0.42 (list price)".
    pub fn cost_text(&self) -> String {
        let known = self.cost + self.list_cost;
        let about = if self.estimated { "~" } else { "" };
        let mut text = match (self.unpriced, known) {
            (true, Money::ZERO) => "price unknown".to_owned(),
            (true, known) => format!("{about}{known} + unknown"),
            (false, known) => format!("{about}{known}"),
        };
        if self.list_cost > Money::ZERO {
            text += &if self.cost > Money::ZERO {
                format!(" ({} at list price)", self.list_cost)
            } else {
                " (list price)".into()
            };
        }
        if self.incomplete {
            text += " (incomplete)";
        }
        text
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} tokens, {}",
            short_count(self.tokens.total()),
            self.cost_text()
        )
    }
}

impl Add for Usage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.zip(other.tokens, u64::saturating_add),
            cost: self.cost + other.cost,
            ceiling: self.ceiling + other.ceiling,
            list_cost: self.list_cost + other.list_cost,
            unpriced: self.unpriced || other.unpriced,
            estimated: self.estimated || other.estimated,
            incomplete: self.incomplete || other.incomplete,
            subscription: self.subscription || other.subscription,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let usd = |amount| Money::from_usd(amount).unwrap();
        let price = Price {
            input: usd(1.0),
            output: usd(5.0),
            cache_read: usd(0.1),
            cache_write: usd(1.25),
        };
        assert_eq!(
            price
                .of(Tokens {
                    input: 1200,
                    cache_read: 9000,
                    cache_write: 0,
                    output: 450
                })
                .usd(),
            0.00435
        );
    }

    #[test]
    fn an_amount_is_read_as_people_write_it_or_not_at_all() {
        assert_eq!(
            ["$2.50", "1,000,000", "500k", "2M"].map(amount),
            [2.5, 1e6, 5e5, 2e6].map(Some)
        );
        assert_eq!(["2,50", "-1", "inf", "five"].map(amount), [None; 4]);
    }

    #[test]
    fn a_decimal_comma_is_not_taken_for_one_that_groups_thousands() {
        assert_eq!(["0,500", ",500", "1.000,50"].map(amount), [None; 3]);
        assert_eq!(amount("1,000.50"), Some(1000.5));
    }

    #[test]
    fn an_unknown_price_stays_unknown_in_a_sum() {
        let sum = Usage::new(Tokens::default(), Some(Money(500_000_000)))
            + Usage::new(Tokens::default(), None);
        assert_eq!(
            (sum.value(), sum.cost_text().as_str()),
            (None, "$0.50 + unknown")
        );
    }
}
