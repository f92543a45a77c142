//! What was spent and what it bought, by day, profile, role and task. Every charge in the journal counts once in each
//! of the four, so their sums are equal. docs/models.md defines the figures.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::Result;
use crate::plan::brief::Spend;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::money::{Money, Usage};
use crate::plan::outcome::Payer;
use crate::plan::packet::Kind;
use crate::plan::settings::Role;
use crate::plan::task::Phase;
use crate::store::journal::{self, Cursor};
use crate::store::layout::Layout;
use crate::text;

/// The row for the calls that no task caused. No id can be mistaken for it.
const NO_TASK: &str = "(no task)";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    Day,
    Profile,
    Role,
    Task,
}

impl Group {
    pub const ALL: [Self; 4] = [Self::Day, Self::Profile, Self::Role, Self::Task];

    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Profile => "profile",
            Self::Role => "role",
            Self::Task => "task",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Row {
    pub calls: u64,
    pub usage: Usage,
    pub landed: u64,
    /// Edit tasks that landed or failed, and those of them that landed on their first attempt.
    pub tried: u64,
    pub first_try: u64,
    /// The part of `usage` that went to tasks which failed or were cancelled.
    pub never_landed: Usage,
}

#[derive(Debug, Clone, Default)]
pub struct Stats {
    pub total: Row,
    rows: [BTreeMap<String, Row>; 4],
    /// Output tokens of the workers that brought their tasks to success.
    pub worker_output: u64,
    /// All tokens of the coordinator and the mastermind.
    pub coordinator_traffic: u64,
}

/// A task, as far as the figures need it.
#[derive(Default)]
struct TaskHistory {
    id: String,
    edits: bool,
    /// One an attempt.
    profiles: Vec<String>,
    phase: Phase,
    /// When it entered that phase.
    date: String,
}

struct Charge {
    date: String,
    payer: Payer,
    usage: Usage,
}

impl Row {
    /// `None` with no slice, or where a price is unknown.
    pub fn cost_per_slice(&self) -> Option<Money> {
        self.usage.value()?.0.checked_div(self.landed).map(Money)
    }

    pub fn first_try_rate(&self) -> Option<f64> {
        share(self.first_try, self.tried)
    }

    pub fn cache_hit_rate(&self) -> Option<f64> {
        share(self.usage.tokens.cache_read, self.usage.tokens.prompt())
    }

    pub fn json(&self) -> Value {
        json!({
            "calls": self.calls,
            "usage": Spend::from(self.usage),
            "landed": self.landed,
            "cost_per_landed_usd": self.cost_per_slice().map(Money::usd),
            "first_try_rate": self.first_try_rate(),
            "cache_hit_rate": self.cache_hit_rate(),
            "never_landed_usd": self.never_landed.value().map(Money::usd),
        })
    }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| (part as f64 / whole as f64 * 1e4).round() / 1e4)
}

impl Stats {
    /// `since` is the first local date that counts.
    pub fn read(layout: &Layout, since: Option<jiff::civil::Date>) -> Result<Self> {
        let mut tasks = BTreeMap::<TaskKey, TaskHistory>::new();
        let mut charges = Vec::new();
        let zone = jiff::tz::TimeZone::system();
        journal::read(layout, &mut { Cursor::START }, |line| {
            let at = line.time()?;
            let date = || zone.to_datetime(at).date().to_string();
            for event in line.events {
                match (event.task().map(|key| tasks.entry(key).or_default()), event) {
                    (_, Event::Charged { payer, usage, .. }) => charges.push(Charge {
                        date: date(),
                        payer,
                        usage,
                    }),
                    (Some(task), Event::Added { spec, .. }) => {
                        task.edits = spec.packet.kind == Kind::Edit;
                        task.id = spec.packet.id;
                    }
                    (Some(task), Event::Attempted { attempt, .. }) => {
                        task.profiles.push(attempt.profile)
                    }
                    (Some(task), Event::Reported { profile, .. }) => {
                        *task.profiles.last_mut()? = profile
                    }
                    (Some(task), Event::Moved { phase, .. }) => {
                        // An operator's word on a slice doesn't move the day on which it landed.
                        if task.phase.commit().is_none() {
                            task.date = date();
                        }
                        task.phase = phase;
                    }
                    _ => {}
                }
            }
            Some(())
        })?;

        let mut stats = Self::default();
        let since = since.map(|date| date.to_string()).unwrap_or_default();
        // A reservation that came to nothing is closed with an empty charge.
        for Charge { date, payer, usage } in charges {
            if date >= since && usage != Usage::default() {
                let task = payer.task.and_then(|key| tasks.get(&key));
                stats.charge(&date, &payer, usage, task);
            }
        }
        for task in tasks.values().filter(|task| task.date >= since) {
            stats.conclude(task);
        }
        Ok(stats)
    }

    fn charge(&mut self, date: &str, payer: &Payer, usage: Usage, task: Option<&TaskHistory>) {
        let lost = task.is_some_and(|task| task.phase.is_settled() && !task.phase.is_success());
        self.add(
            [
                date,
                &payer.profile,
                payer.role.name(),
                task.map_or(NO_TASK, |task| &task.id),
            ],
            |row| {
                row.calls += 1;
                row.usage += usage;
                if lost {
                    row.never_landed += usage;
                }
            },
        );
        let succeeded = task.is_some_and(|task| {
            task.phase.is_success() && task.profiles.last() == Some(&payer.profile)
        });
        match payer.role {
            Role::Worker | Role::Explorer if succeeded => self.worker_output += usage.tokens.output,
            Role::Coordinator | Role::Mastermind => {
                self.coordinator_traffic += usage.tokens.total()
            }
            _ => {}
        }
    }

    /// A slice goes to the profile that finished it, and a first try to the one that began.
    fn conclude(&mut self, task: &TaskHistory) {
        let (Some(first), Some(last)) = (task.profiles.first(), task.profiles.last()) else {
            return;
        };
        let landed = task.phase.commit().is_some();
        if landed {
            self.add([&task.date, last, Role::Worker.name(), &task.id], |row| {
                row.landed += 1
            });
        }
        if landed || matches!(task.phase, Phase::Failed { .. }) && task.edits {
            self.add([&task.date, first, Role::Worker.name(), &task.id], |row| {
                row.tried += 1;
                row.first_try += u64::from(landed && task.profiles.len() == 1);
            });
        }
    }

    fn add(&mut self, names: [&str; 4], change: impl Fn(&mut Row)) {
        change(&mut self.total);
        for (rows, name) in self.rows.iter_mut().zip(names) {
            change(rows.entry(text::one_line(name)).or_default());
        }
    }

    /// Days newest first, and the others dearest first.
    pub fn rows(&self, group: Group) -> Vec<(&str, &Row)> {
        let mut rows: Vec<_> = self.rows[group as usize]
            .iter()
            .map(|(name, row)| (name.as_str(), row))
            .collect();
        match group {
            Group::Day => rows.reverse(),
            _ => rows.sort_by_key(|(_, Row { usage, .. })| {
                std::cmp::Reverse((usage.cost + usage.list_cost, usage.tokens.total()))
            }),
        }
        rows
    }

    pub fn tokens_avoided(&self) -> u64 {
        self.worker_output.saturating_sub(self.coordinator_traffic)
    }

    /// The totals, and the first `most` rows of each group.
    pub fn json(&self, groups: &[Group], most: usize) -> Value {
        let mut json = self.total.json();
        json["coordinator_tokens_avoided"] = json!({
            "label": "ESTIMATE",
            "tokens": self.tokens_avoided(),
            "worker_output": self.worker_output,
            "coordinator_traffic": self.coordinator_traffic,
        });

        for group in groups {
            let rows = self.rows(*group);
            let named = |(name, row): &(&str, &Row)| {
                let mut json = row.json();
                if let Some(fields) = json.as_object_mut() {
                    fields.shift_insert(0, group.name().into(), (*name).into());
                }
                json
            };
            json[format!("by_{}", group.name())] = rows.iter().take(most).map(named).collect();
            if rows.len() > most {
                json["rows_left_out"] = (rows.len() - most).into();
            }
        }
        json
    }
}
