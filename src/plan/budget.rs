//! Budgets. A call is granted only if it fits beside everything spent and everything reserved.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::money::{Money, Usage, short_count};
use super::outcome::Payer;
use super::settings::Limit;
use super::state::{Ledger, State};
use super::task::Task;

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

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Batch => "batch",
            Self::Day => "day",
        }
    }

    /// Holds calls that dollars can't: the default dollar budget at one dollar a million tokens.
    pub fn default_tokens(self) -> u64 {
        match self {
            Self::Task => 5_000_000,
            Self::Batch => 25_000_000,
            Self::Day => 100_000_000,
        }
    }

    /// The token budget that holds calls like `usage`, if any does.
    pub fn token_limit(self, limit: Limit, usage: Usage) -> Option<u64> {
        limit
            .tokens
            .or((usage.unpriced || usage.subscription).then(|| self.default_tokens()))
    }
}

impl Unit {
    fn of(self, usage: &Usage) -> u64 {
        match self {
            Self::Usd => usage.cost.0,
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
        format!(
            "The {} budget of {limit} {why}. Raising it sets it to {raised}.",
            self.level.name()
        )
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
        let again = task
            .overrun
            .and_then(|overrun| self.overrun(Some(task), overrun.worst, Limit::default(), false));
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
        with_reserved: bool,
    ) -> Option<Overrun> {
        let reserved = |counts: &dyn Fn(Option<&Task>) -> bool| -> Usage {
            let open = self.reservations.values().filter(|_| with_reserved);
            open.filter(|call| counts(call.payer.task.and_then(|key| self.tasks.get(&key))))
                .map(|call| call.worst)
                .sum()
        };
        let mut levels = Vec::new();
        let mut day = day;
        if let Some(task) = task {
            let batch = self.batch_of(task);
            day = batch.settings.budget.day;
            let own = reserved(&|other| other.is_some_and(|other| other.key == task.key));
            let sibling = reserved(&|other| other.is_some_and(|other| other.batch == task.batch));
            levels.push((Level::Task, self.task_limit(task), task.usage + own));
            levels.push((Level::Batch, batch.limit(), batch.usage + sibling));
        }
        levels.push((
            Level::Day,
            self.ledger.day_limit(day),
            self.ledger.today + reserved(&|_| true),
        ));

        levels.into_iter().find_map(|(level, limit, used)| {
            let dollars = (!worst.subscription).then_some(limit.usd.0);
            let tokens = level.token_limit(limit, worst);
            [(Unit::Usd, dollars), (Unit::Tokens, tokens)]
                .into_iter()
                .find_map(|(unit, limit)| {
                    let (limit, spent) = (limit?, unit.of(&used));
                    // An unknown price may be any price, so it never fits a dollar budget that has nothing left.
                    let unknown = u64::from(unit == Unit::Usd && worst.unpriced);
                    let needed = spent.saturating_add(unit.of(&worst).max(unknown));
                    (needed > limit).then_some(Overrun {
                        level,
                        unit,
                        limit,
                        spent,
                        worst,
                    })
                })
        })
    }
}
