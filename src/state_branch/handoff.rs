//! The text that starts a fresh thread or another agent. It is cut to fit, and says how much it leaves out.

use super::page;
use super::record::Record;
use super::report::PlanReport;
use crate::git::STATE_BRANCH;
use crate::plan::batch::Source;
use crate::plan::gate::CONFIG_FILE;
use crate::plan::settings::BatchSettings;
use crate::plan::view::Status;
use crate::text;

const BYTES: usize = 2_000;
/// Those that the repository has come first in the reading order.
pub const GUIDES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "README.md"];

pub struct Handoff<'a> {
    pub report: &'a PlanReport,
    pub settings: &'a BatchSettings,
    pub guides: Vec<&'a str>,
    /// The ref by which this clone can read the state branch.
    pub state_ref: Option<String>,
}

/// How much one try at the text shows.
#[derive(Clone, Copy)]
struct Size {
    /// How many finished tasks get a line.
    done: usize,
    /// How many unfinished tasks do, and how many standing instructions.
    left: usize,
    /// The bytes for a piece of free text.
    room: usize,
}

impl Size {
    const fn new(done: usize, left: usize, room: usize) -> Self {
        Self { done, left, room }
    }
}

/// The first that fits is taken.
const SIZES: [Size; 6] = [
    Size::new(30, 30, 240),
    Size::new(12, 14, 120),
    Size::new(10, 10, 70),
    Size::new(0, 10, 70),
    Size::new(0, 6, 60),
    Size::new(0, 3, 50),
];
const SMALLEST: Size = Size::new(0, 1, 40);

impl Handoff<'_> {
    pub fn text(&self) -> String {
        let mut texts = SIZES.into_iter().map(|size| self.within(size));
        texts
            .find(|text| text.len() <= BYTES)
            .unwrap_or_else(|| self.within(SMALLEST))
    }

    pub fn reading_order(&self) -> Vec<String> {
        let archive = &self.settings.archive;
        let mut order: Vec<_> = self.guides.iter().map(|guide| guide.to_string()).collect();
        for record in self.report.plan.current() {
            let origin = &record.origin;
            let plan_file = match (&origin.listing, &origin.source) {
                (Some(listing), _) if !listing.path.starts_with('/') => Some(&listing.path),
                (_, Source::File(name)) => Some(name),
                _ => None,
            };
            for file in plan_file.into_iter().chain(record.packet.updates.iter()) {
                let is_readable = !file.starts_with(['/', '.']) && !archive.contains(file);
                if is_readable && !order.contains(file) && order.len() < 6 {
                    order.push(file.clone());
                }
            }
        }

        order.retain(|file| !archive.contains(file));
        if let Some(name) = &self.state_ref {
            order.push(format!("`git show {name}:STATE.md`"));
        }
        order
    }

    /// Each kind of path that is off limits, with its entries.
    pub fn off_limits(&self) -> Vec<(&'static str, Vec<String>)> {
        let protected = self
            .settings
            .protect
            .entries()
            .iter()
            .cloned()
            .chain([CONFIG_FILE.into()]);
        let kinds = [
            (
                "archived, so don't read",
                self.settings.archive.entries().to_vec(),
            ),
            ("protected", protected.collect()),
            (
                "being changed by workers",
                self.report
                    .plan
                    .current()
                    .filter(|record| record.is_under_way())
                    .flat_map(|record| record.packet.write.to_vec())
                    .collect(),
            ),
        ];
        kinds
            .into_iter()
            .filter(|(_, paths)| !paths.is_empty())
            .collect()
    }

    fn within(&self, size: Size) -> String {
        let plan = &self.report.plan;
        let tip = self.report.tip.short();
        let mut lines = vec![format!("# Handoff: {} at {tip}", cut(&plan.branch, 100))];
        if let Some(goal) = plan.goal() {
            lines.push(format!("Goal: {}", cut(goal, 3 * size.room)));
        }
        lines.push(page::progress(plan));

        let order = (1..).zip(self.reading_order());
        let order = order.map(|(n, what)| format!("{n}. {}", cut(&what, 80)));
        let (done, left): (Vec<_>, Vec<_>) = plan
            .counted()
            .partition(|record| matches!(record.state, Status::Landed | Status::Answered));
        for (title, items) in [
            ("Read in this order", order.collect()),
            ("Done, not to be redone", done_lines(&done, size)),
            ("Next", next_lines(left, size)),
            ("Off limits", self.off_limits_lines(size.room)),
            (
                "Standing instructions",
                instruction_lines(&plan.instructions, size),
            ),
        ] {
            if !items.is_empty() {
                lines.push(format!("\n## {title}\n{}", items.join("\n")));
            }
        }
        lines.join("\n") + "\n"
    }

    fn off_limits_lines(&self, room: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for (kind, paths) in self.off_limits() {
            let paths = text::clip(&text::some_of(paths, room / 12), 2 * room);
            lines.push(format!("- {kind}: {paths}"));
        }
        lines.push(format!("- the branch {STATE_BRANCH}, which fanout writes"));
        lines
    }
}

fn cut(words: &str, bytes: usize) -> String {
    text::clip(&text::one_line(words), bytes)
}

fn done_lines(done: &[&Record], size: Size) -> Vec<String> {
    let (hidden, shown) = done.split_at(done.len().saturating_sub(size.done));
    let mut lines = Vec::new();
    if !hidden.is_empty() {
        lines.push(format!(
            "- {}; evidence in STATE.md",
            ids(hidden, size.room)
        ));
    }
    for record in shown {
        let proof = match &record.answer {
            Some(answer) => cut(answer, size.room),
            None => record.tally(),
        };
        let commit = record
            .commit
            .as_ref()
            .map_or("answered", |commit| commit.short());
        let subject = cut(&record.packet.subject(), size.room / 2);
        let id = cut(record.id(), 100);
        lines.push(format!("- {id} {commit}: {subject} ({proof})"));
    }
    lines
}

fn next_lines(mut left: Vec<&Record>, size: Size) -> Vec<String> {
    // What needs a person is never crowded out by what is only queued.
    left.sort_by_key(|record| {
        matches!(
            record.state,
            Status::Queued | Status::Blocked | Status::Cancelled
        )
    });
    let (shown, hidden) = left.split_at(size.left.min(left.len()));
    let mut lines: Vec<_> = shown
        .iter()
        .map(|record| unfinished(record, size.room))
        .collect();
    if !hidden.is_empty() {
        lines.push(format!("- {}; see `fanout status`", ids(hidden, size.room)));
    }
    lines
}

fn instruction_lines(instructions: &[String], size: Size) -> Vec<String> {
    let hidden = instructions.len().saturating_sub(size.left);
    let mut lines = Vec::new();
    for words in &instructions[hidden..] {
        lines.push(format!("- {}", cut(words, 2 * size.room)));
    }
    if hidden > 0 {
        lines.push(format!("- {hidden} more in STATE.md"));
    }
    lines
}

fn ids(records: &[&Record], room: usize) -> String {
    let ids = text::some_of(
        records.iter().map(|record| text::clip(record.id(), 24)),
        room / 7,
    );
    format!("{}: {ids}", text::count(records.len(), "task"))
}

fn unfinished(record: &Record, room: usize) -> String {
    let mut parts = vec![format!(
        "- {} {}: {}.",
        cut(record.id(), 100),
        record.state.name(),
        cut(record.packet.subject().trim_end_matches('.'), room / 2)
    )];
    match record.state {
        Status::PendingOperator => {
            // A command that is cut short would be a wrong one.
            let commands = text::some_of(record.packet.operator.iter(), 20);
            parts.push(if commands.len() <= 2 * room {
                format!("Run: {commands}")
            } else {
                "Its commands are in STATE.md.".into()
            });
        }
        _ if record.evidence.iter().any(|run| !run.passed) => {
            parts.push(format!("Check {}.", cut(&record.tally(), room)))
        }
        Status::Queued => {}
        _ => {
            if let Some(reason) = &record.reason {
                parts.push(cut(reason, room));
            }
        }
    }
    if let Some(notes) = &record.handoff.notes {
        parts.push(format!("Notes: {}", cut(notes, room)));
    }

    if let Some(step) = &record.next {
        let owner = record.handoff.owner.as_ref().unwrap_or(&step.owner);
        let action = match &record.handoff.next_action {
            Some(action) => format!("{} ", cut(action, room)),
            None if record.state == Status::Queued => String::new(),
            None => format!("{} ", cut(&step.action, room)),
        };
        parts.push(format!(
            "({}) {action}`{}`",
            cut(owner, 30),
            cut(&step.command, 160)
        ));
    }
    parts.join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::id::Oid;
    use crate::state_branch::Plan;

    proptest! {
        #![proptest_config(crate::plan::seeded(32))]

        #[test]
        fn a_handoff_fits_and_counts_every_task(count in 1usize..400, words in "[a-z한 \n\u{1b}]{1,600}") {
            let record = |n: usize| {
                let mut record = Record::default();
                record.packet.id = format!("task-{n}");
                record.packet.goal = words.clone();
                record.origin.goal = Some(words.clone());
                record.handoff.notes = Some(words.clone());
                record.enter([Status::Failed, Status::Landed, Status::Queued][n % 3], None, Some(words.clone()));
                record
            };
            let plan = Plan { tasks: (0..count).map(record).collect(), instructions: vec![words.clone(); count % 20], ..Plan::new("main", "a@b") };
            let report = PlanReport { plan, tip: Oid::default(), others: Vec::new(), doubles: Vec::new() };
            let text = Handoff { report: &report, settings: &BatchSettings::default(), guides: GUIDES.into(), state_ref: None }.text();
            prop_assert!(text.len() <= BYTES && !text.contains('\u{1b}'), "{} bytes: {text}", text.len());
            prop_assert!(text.contains(&format!("{} of {count} task", (count + 1) / 3)), "{text}");
            prop_assert!(text.contains("- task-0 failed"), "{text}");
        }
    }
}
