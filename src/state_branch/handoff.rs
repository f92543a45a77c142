//! The text that starts a fresh thread or another agent. It is cut to fit, and says how much it leaves out.

use super::page;
use super::plan::Record;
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

impl Handoff<'_> {
    pub fn text(&self) -> String {
        // How many finished and unfinished tasks get a line, and the bytes for a piece of free text.
        let sizes = [
            (30, 30, 240),
            (12, 14, 120),
            (10, 10, 70),
            (0, 10, 70),
            (0, 6, 60),
            (0, 3, 50),
        ];
        let mut texts = sizes
            .into_iter()
            .map(|(done, left, room)| self.within(done, left, room));
        texts
            .find(|text| text.len() <= BYTES)
            .unwrap_or_else(|| self.within(0, 1, 40))
    }

    pub fn reading_order(&self) -> Vec<String> {
        let mut order: Vec<_> = self.guides.iter().map(|guide| guide.to_string()).collect();
        for record in self.report.plan.current() {
            let listed = record
                .origin
                .listing
                .as_ref()
                .map(|listing| &listing.path)
                .filter(|it| !it.starts_with('/'));
            let named = if let Source::File(name) = &record.origin.source {
                Some(name)
            } else {
                None
            };
            let files = listed
                .or(named)
                .into_iter()
                .chain(record.packet.updates.iter());
            for file in files.filter(|file| {
                !file.starts_with(['/', '.']) && !self.settings.archive.contains(file)
            }) {
                if !order.contains(file) && order.len() < 6 {
                    order.push(file.clone());
                }
            }
        }
        order.retain(|file| !self.settings.archive.contains(file));
        order.extend(
            self.state_ref
                .iter()
                .map(|name| format!("`git show {name}:STATE.md`")),
        );
        order
    }

    /// Each kind of path that is off limits, with its entries.
    pub fn off_limits(&self) -> Vec<(&'static str, Vec<String>)> {
        let busy = |it: &&Record| {
            matches!(
                it.state,
                Status::Working | Status::Checking | Status::Reviewing
            )
        };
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
                    .filter(busy)
                    .flat_map(|it| it.packet.write.to_vec())
                    .collect(),
            ),
        ];
        kinds
            .into_iter()
            .filter(|(_, paths)| !paths.is_empty())
            .collect()
    }

    fn within(&self, most_done: usize, most_left: usize, room: usize) -> String {
        let (plan, cut) = (&self.report.plan, |words: &str, bytes| {
            text::clip(&text::one_line(words), bytes)
        });
        let mut lines = vec![format!(
            "# Handoff: {} at {}",
            cut(&plan.branch, 100),
            self.report.tip.short()
        )];
        lines.extend(
            plan.goal()
                .map(|goal| format!("Goal: {}", cut(goal, 3 * room))),
        );
        lines.push(page::progress(plan));
        let order = (1..)
            .zip(self.reading_order())
            .map(|(n, what)| format!("{n}. {}", cut(&what, 80)));
        let mut section = |title: &str, items: Vec<String>| {
            lines
                .extend((!items.is_empty()).then(|| format!("\n## {title}\n{}", items.join("\n"))));
        };
        section("Read in this order", order.collect());

        let (done, left): (Vec<_>, Vec<_>) = plan
            .current()
            .partition(|it| matches!(it.state, Status::Landed | Status::Answered));
        let line = |record: &&Record| {
            let proof = record
                .answer
                .as_deref()
                .map_or_else(|| record.tally(), |answer| cut(answer, room));
            let commit = record
                .commit
                .as_ref()
                .map_or("answered", |commit| commit.short());
            format!(
                "- {} {commit}: {} ({proof})",
                cut(record.id(), 100),
                cut(&record.packet.subject(), room / 2)
            )
        };
        let hidden = done.len().saturating_sub(most_done);
        let rest =
            (hidden > 0).then(|| format!("- {}; evidence in STATE.md", ids(&done[..hidden], room)));
        section(
            "Done, not to be redone",
            rest.into_iter()
                .chain(done[hidden..].iter().map(line))
                .collect(),
        );

        // What needs a person is never crowded out by what is only queued.
        let mut left = left;
        left.sort_by_key(|record| {
            matches!(
                record.state,
                Status::Queued | Status::Blocked | Status::Cancelled
            )
        });
        let (shown, hidden) = left.split_at(most_left.min(left.len()));
        let rest =
            (!hidden.is_empty()).then(|| format!("- {}; see `fanout status`", ids(hidden, room)));
        section(
            "Next",
            shown
                .iter()
                .map(|record| unfinished(record, room))
                .chain(rest)
                .collect(),
        );

        let limit = |(kind, paths): (_, Vec<_>)| {
            format!(
                "- {kind}: {}",
                text::clip(&text::some_of(paths, room / 12), 2 * room)
            )
        };
        let own = format!("- the branch {STATE_BRANCH}, which fanout writes");
        section(
            "Off limits",
            self.off_limits()
                .into_iter()
                .map(limit)
                .chain([own])
                .collect(),
        );
        let hidden = plan.instructions.len().saturating_sub(most_left);
        let rest = (hidden > 0).then(|| format!("- {hidden} more in STATE.md"));
        let rules = plan.instructions[hidden..]
            .iter()
            .map(|rule| format!("- {}", cut(rule, 2 * room)));
        section("Standing instructions", rules.chain(rest).collect());
        lines.join("\n") + "\n"
    }
}

fn ids(records: &[&Record], room: usize) -> String {
    let ids = text::some_of(
        records.iter().map(|record| text::clip(record.id(), 24)),
        room / 7,
    );
    format!("{}: {ids}", text::count(records.len(), "task"))
}

fn unfinished(record: &Record, room: usize) -> String {
    let cut = |words: &str, bytes| text::clip(&text::one_line(words), bytes);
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
        _ => parts.extend(record.reason.as_deref().map(|reason| cut(reason, room))),
    }
    parts.extend(
        record
            .handoff
            .notes
            .as_deref()
            .map(|notes| format!("Notes: {}", cut(notes, room))),
    );
    if let Some(step) = &record.next {
        let (owner, action) = (
            record.handoff.owner.as_ref().unwrap_or(&step.owner),
            record.handoff.next_action.as_ref(),
        );
        let action = action.or((record.state != Status::Queued).then_some(&step.action));
        let action = action
            .map(|action| format!("{} ", cut(action, room)))
            .unwrap_or_default();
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
                (record.packet.id, record.packet.goal) = (format!("task-{n}"), words.clone());
                (record.origin.goal, record.handoff.notes) = (Some(words.clone()), Some(words.clone()));
                record.enter([Status::Failed, Status::Landed, Status::Queued][n % 3], None, Some(words.clone()));
                record
            };
            let plan = Plan { tasks: (0..count).map(record).collect(), instructions: vec![words.clone(); count % 20], ..Plan::new("main", "a@b") };
            let report = PlanReport { plan, tip: Oid::default(), others: Vec::new() };
            let text = Handoff { report: &report, settings: &BatchSettings::default(), guides: GUIDES.into(), state_ref: None }.text();
            prop_assert!(text.len() <= BYTES && !text.contains('\u{1b}'), "{} bytes: {text}", text.len());
            prop_assert!(text.contains(&format!("{} of {count} task", (count + 1) / 3)), "{text}");
            prop_assert!(text.contains("- task-0 failed"), "{text}");
        }
    }
}
