//! What a person sees before a batch spends anything, and whether the timer may start it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Source};
use super::budget::{GIVE_A_PRICE, Level};
use super::id::{BatchId, Oid, TaskKey};
use super::missed::{self, MissedFile};
use super::money::{Money, Price, Usage, short_count};
use super::packet::{Kind, Packet};
use super::scope_index::ScopeIndex;
use super::script::hidden_status;
use super::settings::Limit;
use super::state::State;
use super::task::Task;
use super::view::TaskView;
use crate::text;

pub const DODGES_BUDGET: &str = "it repeats a task that a budget stopped";
pub const AMENDS_TASK: &str = "a model widens a task's scope or alters its commands";
const GOAL_BYTES: usize = 400;
const MOST_CHECK_WARNINGS: usize = 5;
const WIDENS_FREELY: &str =
    "Scopes widen unasked, to any path that is not protected and that no open task holds.";

/// Every text but those in `packet` is free of terminal codes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// The id to answer. It names this revision of the batch.
    pub request: String,
    pub batch: BatchId,
    pub goal: Option<String>,
    pub branch: String,
    pub base: Oid,
    /// The tasks that are still open, in plan order.
    pub tasks: Vec<CardTask>,
    /// Ids of the tasks that had landed or been answered already.
    pub done: Vec<String>,
    pub review: Option<String>,
    pub warnings: Vec<String>,
    /// Commands from the repository's config that approving will trust.
    pub untrusted: Vec<String>,
    pub estimate: Usage,
    pub budget: Limit,
    /// Its level, or `off`.
    #[serde(default)]
    pub sandbox: String,
    pub countdown_secs: u64,
    /// Why the clock does not run, if it does not.
    pub no_timer: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CardTask {
    pub view: TaskView,
    /// As written, for reading and editing.
    pub packet: Packet,
    /// It has no check, so it will need a person before it lands.
    pub unchecked: bool,
    /// The nearest earlier task whose scope overlaps its own.
    pub behind: Option<String>,
    /// The task whose place it takes, and what becomes of that one's work.
    #[serde(default)]
    pub replaces: Option<String>,
    pub estimate: Usage,
    /// Files that its scope probably misses.
    #[serde(default)]
    pub missed: Vec<MissedFile>,
}

impl CardTask {
    /// What its goal says beyond its title, on one line.
    pub fn goal(&self) -> Option<String> {
        let goal = self.packet.goal.trim();
        let (first, later) = goal.split_once('\n').unwrap_or((goal, ""));
        let is_title =
            text::one_line(first).trim_end_matches('.') == self.view.title.trim_end_matches('.');
        let rest = text::one_line(if is_title { later } else { goal });
        (!rest.is_empty()).then(|| text::clip(&rest, GOAL_BYTES))
    }
}

impl Card {
    /// The checks that every edit task has, where there are several such tasks.
    pub fn common_checks(&self) -> Vec<String> {
        let edits = self
            .tasks
            .iter()
            .filter(|task| task.view.kind == Kind::Edit);
        let checks: Vec<_> = edits.map(|task| &task.view.checks).collect();
        let [first, _, ..] = checks[..] else {
            return Vec::new();
        };
        let is_common = |check: &&String| checks.iter().all(|own| own.contains(check));
        first.iter().filter(is_common).cloned().collect()
    }

    pub fn missed(&self) -> impl Iterator<Item = &MissedFile> {
        self.tasks.iter().flat_map(|task| &task.missed)
    }

    /// With a sentence for each of the first files that scopes probably miss.
    pub fn all_warnings(&self) -> Vec<String> {
        [self.warnings.clone(), missed::warnings(self.missed())].concat()
    }
}

impl State {
    pub fn card(&self, batch: &Batch) -> Card {
        let behind = self.overlap_order();
        let estimate = self.estimate(batch);
        let task = |task: &Task| CardTask {
            view: self.view(task),
            packet: task.spec.packet.clone(),
            unchecked: !task.is_explore() && self.checks(task).is_empty(),
            behind: behind.get(&task.key).map(|earlier| earlier.id().to_owned()),
            replaces: self.describe_replacement(task),
            estimate: task.spec.estimate,
            missed: self.missed_on_card(batch, task).cloned().collect(),
        };
        Card {
            request: self
                .card_of(batch.id)
                .map(|request| request.id.clone())
                .unwrap_or_default(),
            batch: batch.id,
            goal: batch.header.goal.as_deref().map(text::one_line),
            branch: batch.header.branch.clone(),
            base: batch.header.base.clone(),
            tasks: self.still_open(batch).map(task).collect(),
            done: self
                .tasks_of(batch)
                .filter(|task| task.phase.is_success())
                .map(|task| task.id().into())
                .collect(),
            review: batch.header.review.as_deref().map(text::one_line),
            warnings: self.card_warnings(batch, estimate),
            untrusted: batch
                .untrusted
                .iter()
                .flat_map(|untrusted| &untrusted.commands)
                .map(|c| text::visible(c))
                .collect(),
            estimate,
            budget: batch.limit(),
            sandbox: if batch.header.unconfined {
                "off".into()
            } else {
                batch.settings.sandbox.name().into()
            },
            countdown_secs: batch.settings.approval.countdown_secs,
            no_timer: self.why_no_timer(batch),
        }
    }

    /// A card's own warnings, with no view of each task.
    pub fn warnings_of(&self, batch: &Batch) -> Vec<String> {
        self.card_warnings(batch, self.estimate(batch))
    }

    fn missed_on_card<'a>(
        &'a self,
        batch: &'a Batch,
        task: &'a Task,
    ) -> impl Iterator<Item = &'a MissedFile> {
        self.missed_by(batch, task).filter(|_| !task.approved)
    }

    fn card_warnings(&self, batch: &Batch, estimate: Usage) -> Vec<String> {
        let mut warnings: Vec<_> = batch
            .header
            .warnings
            .iter()
            .map(|warning| text::one_line(warning))
            .collect();
        let brought =
            |instruction: &String| format!("A standing instruction comes with it: {instruction}");
        warnings.extend(batch.header.instructions.iter().map(brought));
        warnings.extend(self.check_warnings(batch));
        if batch.settings.widens_freely() {
            warnings.push(WIDENS_FREELY.into());
        }
        if self.has_unknown_price(batch) {
            warnings.push(format!(
                "A model's price is unknown. Unless they report a cost, budgets count its calls at {}. {GIVE_A_PRICE}",
                Price::CEILING.text()
            ));
        }
        if estimate.subscription {
            let budget = batch.limit();
            let tokens = short_count(budget.tokens.unwrap_or(Level::Batch.default_tokens()));
            warnings.push(format!(
                "A subscription pays for some tasks, so a budget of {tokens} tokens holds the batch."
            ));
        }
        warnings
    }

    /// A sentence, with the next step, for each check of the open tasks that is red already or hides an exit status.
    pub fn check_warnings(&self, batch: &Batch) -> Vec<String> {
        let checks: BTreeSet<_> = self
            .still_open(batch)
            .flat_map(|task| self.checks(task))
            .collect();
        let mut warnings = Vec::from_iter(self.red_branch_warning(batch, &checks));
        let mut hiding = checks
            .into_iter()
            .filter_map(|check| Some((check, hidden_status(check)?)));
        for (check, hidden) in hiding.by_ref().take(MOST_CHECK_WARNINGS) {
            warnings.push(format!("{} {}", hidden.sentence(check), hidden.mend()));
        }
        match hiding.count() {
            0 => {}
            more => warnings.push(format!(
                "{} can hide a failure too.",
                text::count(more, "more check")
            )),
        }
        warnings
    }

    fn red_branch_warning(&self, batch: &Batch, checks: &BTreeSet<&str>) -> Option<String> {
        let header = &batch.header;
        let red = self.red_branches.get(&header.branch)?;
        let is_due = |check: &&String| checks.contains(check.as_str());
        let named = red.checks.iter().filter(is_due);
        let named = text::some_of(
            named.map(|check| format!("`{}`", text::clip(check, 200))),
            3,
        );
        if red.commit != header.base || named.is_empty() || header.mends_branch {
            return None;
        }
        Some(format!(
            "{} is already red at {}, on {named}. A task that doesn't mend that will wait for you.",
            text::visible(&header.branch),
            red.commit.short()
        ))
    }

    /// Whether a model has proposed anew, and so with fresh budgets, what a budget stopped.
    pub fn dodges_budget(&self, batch: &Batch) -> bool {
        let mut stopped = self
            .tasks
            .values()
            .filter(|old| old.phase.is_settled() && !old.replaced);
        let own = || self.still_open(batch).filter(|new| new.batch == batch.id);
        let is_repeated =
            |old: &Task| own().any(|new| (new.id(), &new.spec.hash) == (old.id(), &old.spec.hash));
        let mut replaced = own()
            .filter(|new| !new.approved)
            .filter_map(|new| self.tasks.get(&new.spec.replaces?));
        batch.header.source.is_model()
            && (stopped.any(|old| self.is_stopped_by_budget(old) && is_repeated(old))
                || replaced.any(|old| self.is_stopped_by_budget(old)))
    }

    pub fn why_no_timer(&self, batch: &Batch) -> Option<String> {
        let approval = batch.settings.approval;
        let estimate = self.estimate(batch);
        let any =
            |test: fn(&Packet) -> bool| self.still_open(batch).any(|task| test(&task.spec.packet));
        let why = if approval.require_operator {
            "only an operator may approve"
        } else if approval.countdown_secs == 0 {
            "the countdown is turned off"
        } else if batch.header.source == Source::Supervisor {
            "a supervisor's batch waits for a person"
        } else if self.loosens_a_task(batch) {
            AMENDS_TASK
        } else if batch.header.recalled {
            "its tasks were read from git"
        } else if batch.header.from_forge {
            "its tasks quote a pull request"
        } else if batch.untrusted.is_some() {
            "this repository's commands are not trusted yet"
        } else if any(|packet| packet.irreversible) {
            "a task is irreversible"
        } else if batch.header.source.is_model() && any(|packet| packet.run.is_some()) {
            "a model wrote a `run` command"
        } else if self.dodges_budget(batch) {
            DODGES_BUDGET
        } else if self.has_unknown_price(batch) {
            "a model's price is unknown"
        } else if estimate.cost > approval.timer_max {
            return Some(format!("the estimate is over {}", approval.timer_max));
        } else if batch.clock_stopped {
            "the clock was stopped"
        } else {
            return None;
        };
        Some(why.into())
    }

    fn has_unknown_price(&self, batch: &Batch) -> bool {
        self.still_open(batch).any(|task| {
            let estimate = task.spec.estimate;
            estimate.ceiling > Money::ZERO || estimate.unpriced && !estimate.subscription
        })
    }

    pub fn estimate(&self, batch: &Batch) -> Usage {
        self.still_open(batch).map(|task| task.spec.estimate).sum()
    }

    pub fn still_open<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = &'a Task> {
        self.tasks_of(batch).filter(|task| !task.phase.is_settled())
    }

    /// For each open task, the nearest earlier one for its branch that it overlaps.
    fn overlap_order(&self) -> BTreeMap<TaskKey, &Task> {
        let mut earlier = ScopeIndex::default();
        let mut behind = BTreeMap::new();
        for task in self.open_tasks() {
            let nearest_of_each = earlier.near(task).filter_map(|keys| {
                let mut newest_first = keys.iter().rev().map(|key| &self.tasks[key]);
                newest_first.find(|other| {
                    self.branch_of(other) == self.branch_of(task)
                        && task.spec.replaces != Some(other.key)
                        && other.scope.overlaps(&task.scope)
                })
            });
            if let Some(nearest) = nearest_of_each.max_by_key(|other| other.key) {
                behind.insert(task.key, nearest);
            }
            earlier.insert(task);
        }
        behind
    }
}
