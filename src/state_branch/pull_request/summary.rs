//! What a reviewer reads first: the goal, each commit in its own words, and what needs their attention.

use std::collections::BTreeSet;

use super::{Contents, Extent, Row, within};
use crate::git::is_read_as_a_record;
use crate::plan::view::Status;
use crate::state_branch::page::{self, add_titled, code};
use crate::state_branch::plan::Plan;
use crate::state_branch::record::Record;
use crate::text;
use crate::text::prose::{self, Block};

/// With the evidence and a template, all of it stays within GitHub's 65,536 characters.
const GOALS_BYTES: usize = 3_000;
const COMMITS_BYTES: usize = 10_000;
const LIST_BYTES: usize = 5_000;
const COMMIT_BYTES: usize = 700;
/// Of more commits, only the subjects are given.
const MOST_DESCRIBED: usize = 12;

pub(super) fn of(contents: &Contents, rows: &[Row], title: &str) -> String {
    let mut parts = Vec::new();
    if let Extent::Layer { needs, .. } = contents.extent
        && !needs.is_empty()
    {
        parts.push(format!("Merge {} first.\n", needs.join(" and ")));
    }
    parts.push(within(goals(contents, rows, title), GOALS_BYTES));

    let changes = rows.iter().filter(|row| !row.cancels_out);
    let (follow_ups, commits): (Vec<_>, Vec<_>) = changes.partition(|row| row.is_follow_up());
    parts.push(match commits[..] {
        [only] => markdown(&prose::opening(body(only), COMMITS_BYTES), ""),
        _ => list(&commits, COMMITS_BYTES),
    });
    let follow_ups = list(&follow_ups, LIST_BYTES);
    add_titled(&mut parts, "### After CI and review", [follow_ups]);

    let records = rows.iter().filter_map(|row| row.record);
    let mut remarks = Vec::new();
    for record in records.clone() {
        for remark in &record.remarks {
            let remark = page::prose(remark, 1_500);
            remarks.push(format!("- {}: {remark}\n", code(record.id())));
        }
    }
    let remarks = within(remarks, LIST_BYTES);
    add_titled(&mut parts, "### Look closely", [remarks]);

    if let Extent::Branch(_) = contents.extent {
        let open = not_done(contents.plan).map(unfinished).collect();
        let open = within(open, LIST_BYTES);
        add_titled(&mut parts, "### Not done", [open]);
    }
    let commands = within(records.filter_map(page::operator).collect(), LIST_BYTES);
    add_titled(&mut parts, "### For an operator", [commands]);

    let parts = parts.iter().map(|part| part.trim_end());
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    if parts.is_empty() {
        return format!("{}.", inline(title.trim_end_matches('.')));
    }
    parts.join("\n\n")
}

/// Each once. The title's is left out only if there is no other, which would then pass for the goal of the whole.
fn goals_to_tell<'a>(all: impl Iterator<Item = &'a str>, title: &str) -> Vec<&'a str> {
    let bare = |goal: &str| goal.trim_end_matches('.').to_lowercase();
    let mut seen = BTreeSet::new();
    let goals: Vec<_> = all.filter(|goal| seen.insert(bare(goal))).collect();
    match goals[..] {
        [only] if title.to_lowercase().ends_with(&bare(only)) => Vec::new(),
        _ => goals,
    }
}

fn goals(contents: &Contents, rows: &[Row], title: &str) -> Vec<String> {
    let mut goals = Vec::new();
    for goal in goals_to_tell(rows.iter().filter_map(Row::goal), title) {
        let words = markdown(&prose::opening(prose::blocks(goal), GOALS_BYTES / 2), "");
        goals.push(match contents.extent {
            Extent::Branch(_) => format!("{words}\n"),
            Extent::Layer { .. } => format!("One of several changes for this goal: {words}\n"),
        });
    }
    goals
}

/// Where a task was replaced, its successor says whether the work is done.
fn not_done(plan: &Plan) -> impl Iterator<Item = &Record> {
    let packets = plan.counted().map(|record| &record.packet);
    let replaced: BTreeSet<_> = packets
        .filter_map(|packet| packet.replaces.as_deref().filter(|id| *id != packet.id))
        .collect();
    plan.current().filter(move |record| match record.state {
        Status::Cancelled => !replaced.contains(record.id()),
        state => !state.is_success(),
    })
}

fn unfinished(record: &Record) -> String {
    let subject = page::prose(&record.packet.subject(), 120);
    let state = record.state.name();
    format!("- {} {subject}: {state}\n", code(record.id()))
}

/// What stands between the subject and the trailers.
fn body(row: &Row) -> Vec<Block> {
    let is_trailer = |line: &str| {
        let key = line.split_once(": ").map(|(key, _)| key);
        line.starts_with(' ') || key.is_some_and(|key| key.contains('-') && !key.contains(' '))
    };
    let is_words = |paragraph: &&str| {
        let is_record = paragraph.lines().any(is_read_as_a_record);
        !is_record && (paragraph.starts_with(' ') || !paragraph.lines().all(is_trailer))
    };
    let paragraphs = row.message.trim().split("\n\n").skip(1).filter(is_words);
    prose::blocks(&paragraphs.collect::<Vec<_>>().join("\n\n"))
}

fn list(rows: &[&Row], bytes: usize) -> String {
    let item = |row: &&Row| {
        let subject = inline(&prose::inert(&text::one_line(row.subject())));
        let words = prose::opening(body(row), COMMIT_BYTES);
        if words.is_empty() || rows.len() > MOST_DESCRIBED {
            format!("- {subject}\n")
        } else {
            format!("- **{subject}**\n\n{}\n", markdown(&words, "  "))
        }
    };
    within(rows.iter().map(item).collect(), bytes)
}

fn markdown(blocks: &[Block], indent: &str) -> String {
    let mut lines = Vec::new();
    let mut follows_item = false;
    for block in blocks {
        let is_item = matches!(block, Block::Item(_));
        let goes_on = is_item && follows_item;
        if !lines.is_empty() && !goes_on {
            lines.push("\n".to_owned());
        }
        follows_item = is_item;
        let words = match block {
            Block::Paragraph(words) => inline(words),
            Block::Item(words) => format!("- {}", inline(words)),
            Block::Code(code) => text::fenced("", &code.join("\n")),
        };
        lines.extend(words.lines().map(|line| format!("{indent}{line}\n")));
    }
    lines.concat()
}

/// One line, in which code spans stay what they are.
pub(super) fn inline(words: &str) -> String {
    // `__eq__` would be a bold "eq".
    let escaped = |words: &str| page::escaped(words).replace("__", r"\_\_");
    let pieces: Vec<_> = words.split('`').collect();
    let is_balanced = pieces.len() % 2 == 1 && !words.contains("``");
    let line = if is_balanced {
        let piece = |(at, piece): (usize, &str)| match at % 2 {
            0 => escaped(piece),
            _ => format!("`{piece}`"),
        };
        pieces.into_iter().enumerate().map(piece).collect()
    } else {
        escaped(words)
    };
    // GitLab would run `/merge`, and `~~~` would start a block of code.
    if line.starts_with(['/', '~']) {
        format!("\u{2060}{line}")
    } else {
        line
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Parser, Tag};

    use super::*;

    #[test]
    fn the_goal_in_the_title_is_told_again_only_beside_others() {
        let told = |goals: &[&'static str]| goals_to_tell(goals.iter().copied(), "feat: add a");
        assert!(told(&["Add a.", "Add a"]).is_empty());
        assert_eq!(told(&["Add b"]), ["Add b"]);
        assert_eq!(told(&["Add a", "Mend it", "Add a"]), ["Add a", "Mend it"]);
    }

    #[test]
    fn a_task_that_was_replaced_is_not_listed_as_not_done() {
        let record = |id: &str, state, replaces: Option<&str>| {
            let mut record = Record {
                state,
                ..Record::default()
            };
            record.packet.id = id.into();
            record.packet.replaces = replaces.map(String::from);
            record
        };
        let plan = Plan {
            tasks: vec![
                record("a", Status::Cancelled, None),
                record("a2", Status::Landed, Some("a")),
                record("b", Status::Cancelled, Some("b")),
                record("c", Status::Failed, None),
            ],
            ..Plan::default()
        };
        assert_eq!(Vec::from_iter(not_done(&plan).map(Record::id)), ["b", "c"]);
    }

    #[test]
    fn a_name_in_double_underscores_is_not_made_bold() {
        assert_eq!(inline("__eq__ `__ne__` a_b"), r"\_\_eq\_\_ `__ne__` a_b");
    }

    proptest! {
        #![proptest_config(crate::plan::seeded(256))]

        #[test]
        fn a_report_adds_no_html_link_mention_or_command(
            report in r"(a| |\n|\n\n|    |- |`|```|~~~|\\|<b>|\[a\]\(b\)|@all|#1|/merge|> ){0,24}",
        ) {
            let written = markdown(&prose::blocks(&report), "");
            let mut in_code = false;
            for event in Parser::new(&written) {
                match event {
                    Event::Start(Tag::CodeBlock(_)) => in_code = true,
                    Event::End(_) => in_code = false,
                    Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. }) => prop_assert!(false, "{written}"),
                    Event::Text(words) if !in_code => prop_assert!(!words.contains("@all") && !words.contains("#1"), "{written}"),
                    _ => {}
                }
            }
            prop_assert!(written.contains("```") || !written.lines().any(|line| line.starts_with('/')), "{written}");
        }
    }
}
