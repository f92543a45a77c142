//! Budgets. A call is granted only if it fits beside everything spent and everything reserved.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::money::{Money, Price, Usage, short_count};
use super::outcome::Payer;
use super::settings::Limit;
use super::state::{Ledger, State};
use super::task::Task;

pub const GIVE_A_PRICE: &str = "Give its profile a `price` in your own config, 0 if it is free.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Task,
    Batch,
    Day,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Billionths of a dollar.
    Usd,
    Tokens,
}

/// Limits that a person has set in place of the config's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Raise {
    pub usd: Option<Money>,
    pub tokens: Option<u64>,
}

/// A budget with no room for the next call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrun {
    pub level: Level,
    pub unit: Unit,
    pub limit: u64,
    pub spent: u64,
    /// The most that the call could use.
    pub worst: Usage,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub payer: Payer,
    pub worst: Usage,
}

/// What is held against a budget beside the next call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    Spent,
    SpentAndReserved,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Batch => "batch",
            Self::Day => "day",
        }
    }

    /// Holds calls whose cost is unknown or not billed: the default dollar budget at one dollar a million tokens.
    pub fn default_tokens(self) -> u64 {
        match self {
            Self::Task => 5_000_000,
            Self::Batch => 25_000_000,
            Self::Day => 100_000_000,
        }
    }

    /// The token budget that holds calls like `usage`, if any does.
    pub fn token_limit(self, limit: Limit, usage: Usage) -> Option<u64> {
        if usage.unpriced || usage.subscription {
            return Some(limit.tokens.unwrap_or(self.default_tokens()));
        }
        limit.tokens
    }

    /// The first of its two limits that a call would pass.
    fn overrun(self, limit: Limit, used: Usage, worst: Usage) -> Option<Overrun> {
        let mut limits = Vec::new();
        if !worst.subscription {
            limits.push((Unit::Usd, limit.usd.0));
        }
        if let Some(tokens) = self.token_limit(limit, worst) {
            limits.push((Unit::Tokens, tokens));
        }

        for (unit, limit) in limits {
            let spent = unit.of(&used);
            // An unknown price may be any price, so it never fits a dollar budget that has nothing left.
            let unknown = u64::from(unit == Unit::Usd && worst.unpriced);
            if spent.saturating_add(unit.of(&worst).max(unknown)) > limit {
                return Some(Overrun {
                    level: self,
                    unit,
                    limit,
                    spent,
                    worst,
                });
            }
        }
        None
    }
}

impl Unit {
    fn of(self, usage: &Usage) -> u64 {
        match self {
            Self::Usd => usage.budgeted().0,
            Self::Tokens => usage.tokens.total(),
        }
    }

    pub fn text(self, amount: u64) -> String {
        match self {
            Self::Usd => Money(amount).to_string(),
            Self::Tokens => format!("{} tokens", short_count(amount)),
        }
    }
}

impl Raise {
    pub fn over(self, limit: Limit) -> Limit {
        Limit {
            usd: self.usd.unwrap_or(limit.usd),
            tokens: self.tokens.or(limit.tokens),
        }
    }

    pub fn set(&mut self, unit: Unit, amount: u64) {
        match unit {
            Unit::Usd => self.usd = Some(Money(amount)),
            Unit::Tokens => self.tokens = Some(amount),
        }
    }
}

impl Overrun {
    /// The limit that `raise` sets unless a person names another.
    pub fn suggestion(&self) -> u64 {
        let (floor, step) = match self.unit {
            Unit::Usd => (100_000_000, 10_000_000),
            Unit::Tokens => (10_000, 1_000),
        };
        let enough = self
            .spent
            .saturating_add(self.unit.of(&self.worst))
            .max(self.limit)
            .saturating_mul(2);
        enough
            .max(floor)
            .checked_next_multiple_of(step)
            .unwrap_or(u64::MAX)
    }

    pub fn text(&self) -> String {
        let [limit, spent, raised] =
            [self.limit, self.spent, self.suggestion()].map(|amount| self.unit.text(amount));
        let why = match self.spent.checked_sub(self.limit) {
            _ if self.limit == 0 => "allows nothing".to_owned(),
            Some(over @ 1..) => format!("was passed by {}", self.unit.text(over)),
            _ => format!("has no room for the next call ({spent} used)"),
        };
        let mut text = format!(
            "The {} budget of {limit} {why}. Raising it sets it to {raised}.",
            self.level.name()
        );
        if self.unit == Unit::Usd && (self.worst.unpriced || self.worst.ceiling > Money::ZERO) {
            text += &format!(
                " The model's price is unknown, so its calls count at {}. {GIVE_A_PRICE}",
                Price::CEILING.text()
            );
        }
        text
    }
}

impl Ledger {
    pub fn day_limit(&self, configured: Limit) -> Limit {
        let own = self
            .raised_over
            .iter()
            .find(|(over, _)| *over == configured)
            .map(|(_, raise)| *raise);
        own.unwrap_or_default().over(self.raise.over(configured))
    }

    /// `configured` is missing from older journals.
    pub fn raise_over(&mut self, configured: Option<Limit>) -> &mut Raise {
        let Some(configured) = configured else {
            return &mut self.raise;
        };
        let at = self
            .raised_over
            .iter()
            .position(|(over, _)| *over == configured)
            .unwrap_or_else(|| {
                self.raised_over.push((configured, Raise::default()));
                self.raised_over.len() - 1
            });
        &mut self.raised_over[at].1
    }

    /// Whether its day is over. A time zone further west shows a date up to two days back, which is no new day.
    pub fn is_over_on(&self, date: &str) -> bool {
        if self.date == date {
            return false;
        }
        let (Ok(own), Ok(now)) = (self.date.parse::<Date>(), date.parse::<Date>()) else {
            return true;
        };
        now > own || own.duration_since(now).as_hours() > 48
    }
}

impl Batch {
    pub fn limit(&self) -> Limit {
        self.raise.over(self.settings.budget.batch)
    }
}

impl State {
    /// Whether the task's own budget, or its batch's, refused a call and still would.
    pub fn is_stopped_by_budget(&self, task: &Task) -> bool {
        let again = task.overrun.and_then(|overrun| {
            self.overrun(Some(task), overrun.worst, Limit::default(), Counted::Spent)
        });
        !task.phase.is_success() && again.is_some_and(|overrun| overrun.level != Level::Day)
    }

    pub fn task_limit(&self, task: &Task) -> Limit {
        task.raise.over(
            task.spec
                .budget
                .unwrap_or(self.batch_of(task).settings.budget.task),
        )
    }

    /// The first budget that `worst` would pass. `day` is the day's limit for a payer with no task.
    pub fn overrun(
        &self,
        task: Option<&Task>,
        worst: Usage,
        day: Limit,
        counted: Counted,
    ) -> Option<Overrun> {
        let mut task_used = task.map(|task| task.usage).unwrap_or_default();
        let mut batch_used = task
            .map(|task| self.batch_of(task).usage)
            .unwrap_or_default();
        let mut day_used = self.ledger.today;
        if counted == Counted::SpentAndReserved {
            for call in self.reservations.values() {
                day_used += call.worst;
                let payer = call.payer.task.and_then(|key| self.tasks.get(&key));
                let Some((payer, task)) = payer.zip(task) else {
                    continue;
                };
                if payer.batch == task.batch {
                    batch_used += call.worst;
                }
                if payer.key == task.key {
                    task_used += call.worst;
                }
            }
        }

        let Some(task) = task else {
            return Level::Day.overrun(self.ledger.day_limit(day), day_used, worst);
        };
        let batch = self.batch_of(task);
        let day = self.ledger.day_limit(batch.settings.budget.day);
        Level::Task
            .overrun(self.task_limit(task), task_used, worst)
            .or_else(|| Level::Batch.overrun(batch.limit(), batch_used, worst))
            .or_else(|| Level::Day.overrun(day, day_used, worst))
    }
}
